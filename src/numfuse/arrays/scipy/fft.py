"""The rules of `scipy.fft` and `scipy.fftpack`. Their Fourier transforms are the same steps as NumPy's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import fft

from numfuse.arrays.array import Array
from numfuse.arrays.library_calls import frozen, like_vector, record_call, sample, stepping
from numfuse.arrays.numpy.fourier import along_one, along_several
from numfuse.arrays.numpy.shapes import c_order
from numfuse.arrays.operands import as_array, as_axes, as_axis, as_size
from numfuse.arrays.primitives import cast
from numfuse.arrays.rules import lazy, lazy_classes, xp
from numfuse.backends.cpu.device import get_num_threads
from numfuse.errors import Unsupported
from numfuse.graph.layout import dense
from numfuse.ops.dtypes import F32, F64

_WORTH_THREADS = 1 << 15  # elements

lazy_classes(type(fft.fft))


def _in_c_order(x: Any, workers: Any) -> Array:
    """In the type that SciPy transforms. `overwrite_x` only allows it to be destroyed, so it is ignored."""
    x = as_array(x)
    if workers is not None and (as_size(workers) == 0 or as_size(workers) < -1):
        raise Unsupported("`workers` is neither positive nor -1")
    return cast(x, F32 if x.dtype.char == "e" else x.dtype if x.dtype.kind in "fc" else F64, c_order(x))


def _along_one(
    name: str,
    x: Any,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Array:
    return along_one(name, False, _in_c_order(x, workers), n, axis, norm)


def _lengths_and_axes(x: Array, s: Any, axes: Any) -> tuple[list[Any], tuple[int, ...]]:
    s = s if s is None or isinstance(s, tuple | list) else [s]
    axes = as_axes(range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    if not axes or (s is not None and any(as_size(n) < 1 for n in s)):
        raise Unsupported("there are no axes, or a length is not positive")
    return [None] * len(axes) if s is None else list(s), axes


def _along_several(
    name: str,
    default: Any,
    x: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Array:
    x = _in_c_order(x, workers)
    return along_several(
        name, False, None, x, *_lengths_and_axes(x, s, default if axes is ... else axes), norm
    )


for _name in ("fft", "ifft", "rfft", "irfft"):
    stepping(f"scipy.fft.{_name}")(functools.partial(_along_one, _name))
    stepping(f"scipy.fft.{_name}2")(functools.partial(_along_several, _name, (-2, -1)))
    stepping(f"scipy.fft.{_name}n")(functools.partial(_along_several, _name, None))


def _legacy_along_one(name: str, x: Any, n: Any = None, axis: Any = -1, overwrite_x: Any = False) -> Array:
    return _along_one(name, x, n, axis)


def _legacy_along_several(
    name: str, default: Any, x: Any, shape: Any = None, axes: Any = ..., overwrite_x: Any = False
) -> Array:
    if shape is not None:
        raise Unsupported("it is compiled without `shape`")
    return _along_several(name, default, x, None, axes)


for _name in ("fft", "ifft"):
    stepping(f"scipy.fftpack.{_name}")(functools.partial(_legacy_along_one, _name))
    stepping(f"scipy.fftpack.{_name}2")(functools.partial(_legacy_along_several, _name, (-2, -1)))
    stepping(f"scipy.fftpack.{_name}n")(functools.partial(_legacy_along_several, _name, None))

lazy("scipy.fft.fftshift")(lambda x, axes=None: xp.fft.fftshift(as_array(x), axes))
lazy("scipy.fft.ifftshift")(lambda x, axes=None: xp.fft.ifftshift(as_array(x), axes))


@lazy("scipy.fft.fftfreq", "scipy.fft.rfftfreq")
def _frequencies(n: Any, d: Any = 1.0) -> Array:
    """Having a rule lets a trace compute them from numbers."""
    raise Unsupported("the spacing is an array")


# Cosine and sine transforms


def _real_transform(x: Any, family: str, axis: tuple[int], **options: Any) -> Any:
    workers = get_num_threads() if x.size >= _WORTH_THREADS else 1
    return getattr(fft, family)(x, axis=axis[0], workers=workers, **options)


@stepping(_real_transform)
def real_transform(x: Array, **options: Any) -> Array:
    (axis,), n = options["axis"], options["n"]
    shape = (*x.dims[:axis], x.dims[axis] if n is None else n, *x.dims[axis + 1 :])
    if shape[axis] < 1 + (options["type"] == 1) or options["type"] not in (1, 2, 3, 4):
        raise Unsupported("there are too few points, or the type is unknown")
    sample(_real_transform, frozen(options | {"axis": (0,), "n": None}), like_vector(np.dtype(float)))
    return record_call(_real_transform, [x], frozen(options), [(x.dtype, dense(shape, x.itemsize))])[0]


def _real_along_one(
    name: str,
    x: Any,
    type: Any = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Array:
    x, kind = _in_c_order(x, workers), int(as_size(type))
    if name.startswith("i"):  # an inverse is another type's transform, with the other scale
        kind, norm = (
            {2: 3, 3: 2}.get(kind, kind),
            {None: "forward", "backward": "forward", "forward": None}.get(norm, norm),
        )
    options = {"type": kind, "n": n if n is None else int(as_size(n)), "axis": (as_axis(axis, x.ndim),)}
    orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
    return real_transform(x, family=name[-3:], norm=norm, orthogonalize=orthogonalize, **options)


def _real_along_several(
    name: str,
    x: Any,
    type: Any = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Array:
    x = as_array(x)
    for n, axis in zip(*_lengths_and_axes(x, s, axes), strict=True):
        x = _real_along_one(name, x, type, n, axis, norm, False, workers, orthogonalize)
    return x


for _name in ("dct", "idct", "dst", "idst"):
    stepping(f"scipy.fft.{_name}")(functools.partial(_real_along_one, _name))
    stepping(f"scipy.fft.{_name}n")(functools.partial(_real_along_several, _name))
