"""Data types, which are NumPy's, and what can be asked about them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numfuse.array_api._calls import Device, DType, Operand, call
from numfuse.arrays.array import Array


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Array) else value


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: Device | None = None) -> Array:
    """`x` converted to `dtype`. With `copy=False` it may be `x` itself."""
    converted = call(np.astype, x, dtype, copy=copy)
    return converted if device is None else converted.to_device(device)


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether `to` holds every value of `from_`, by NumPy's rules."""
    return np.can_cast(_dtype_of(from_), to)


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a floating-point type, or of the parts of a complex one."""
    info = np.finfo(_dtype_of(type))
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo._make((info.bits, *limits, info.dtype))


def iinfo(type: DType | Array, /) -> np.iinfo[Any]:
    """The limits of an integer type."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is of a kind such as "integral" or "real floating", or is that very dtype."""
    return np.isdtype(dtype, kind)


def result_type(*arrays_and_dtypes: Operand | DType) -> DType:
    """The dtype that an operation on all of these gives."""
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))
