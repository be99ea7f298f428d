"""The arguments that the functions share, and their checks."""

import enum
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from numfuse.arrays.array import Array

Tensor: TypeAlias = Any  # a NumPy array or an `nf.Array`
Sizes: TypeAlias = int | Sequence[int]
E = TypeVar("E", bound=enum.IntEnum)


class NormAlgo(enum.IntEnum):
    STANDARD = 0  # one kernel computes the statistics, and another applies them
    PERSIST = 1  # each group stays on chip in between; what does not fit is read again


class NormMode(enum.IntEnum):
    PER_ACTIVATION = 0  # statistics over the batch
    PER_CHANNEL = 1  # and over the positions too


def member(name: str, kind: type[E], given: E | int | str) -> E:
    if isinstance(given, kind):
        return given
    for each in kind:
        if each.name == given.upper() if isinstance(given, str) else each.value == given:
            return each
    raise ValueError(f"{name}: {given!r} is not a {kind.__name__}. Use {' or '.join(kind.__members__)}.")


def floats(name: str, x: Tensor) -> Tensor:
    """`x` as an array of real floats. Integers become float64."""
    x = np.asarray(x)
    if x.dtype.kind in "biu":
        return x.astype(np.float64)
    if x.dtype.kind != "f" and x.dtype.name != "bfloat16":
        raise TypeError(f"{name}: x has the dtype {x.dtype}, but must hold real numbers")
    return x


def working(x: Tensor) -> Tensor:
    """Half precision is computed in float32, and rounded once at the end."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 else x


def dims(x: Tensor) -> tuple[Any, ...]:
    """The shape, for a lowering rule that also runs as plain NumPy."""
    return x.dims if isinstance(x, Array) else x.shape


def axis_of(name: str, x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(f"{name}: axis {axis} is out of range for x {x.shape}")
    return range(x.ndim)[axis]


def position_axes(name: str, x: Tensor, axis: int) -> list[int]:
    """The axes other than the batch's, which is the first, and the channels'."""
    if x.ndim < 2 or axis_of(name, x, axis) == 0:
        raise ValueError(
            f"{name}: x {x.shape} needs a batch on axis 0 and channels on another, not on {axis}"
        )
    return [k for k in range(1, x.ndim) if k != axis_of(name, x, axis)]


def listed(given: Any, count: int = 1) -> list[Any]:
    return list(given) if isinstance(given, (tuple, list)) else [given] * count


def per_axis(name: str, option: str, given: Sizes, count: int, least: int) -> list[int]:
    sizes = listed(given, count)
    if len(sizes) != count or not all(isinstance(n, (int, np.integer)) and n >= least for n in sizes):
        raise ValueError(
            f"{name}: {option} is {given!r}, but must be 1 or {count} integers of at least {least}"
        )
    return sizes


def along(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(slice(None),) * axis + (part,)]
