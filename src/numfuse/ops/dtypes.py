"""The element types that kernels compute with."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
C64: DType = np.dtype(np.complex64)
C128: DType = np.dtype(np.complex128)

SUPPORTED = frozenset({BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, C64, C128})


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder()


def signed(dtype: DType) -> DType:
    """The signed integer type as wide as `dtype`."""
    return np.dtype(f"i{dtype.itemsize}")


def unsigned(dtype: DType) -> DType:
    """The unsigned integer type as wide as `dtype`."""
    return np.dtype(f"u{dtype.itemsize}")


def component(dtype: DType) -> DType:
    """The type of a complex number's parts; a real type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


# NumPy has several equal instances of some dtypes. This gives the one that `is` can compare.
CANONICAL = {dtype: dtype for dtype in SUPPORTED}


def is_bfloat16(dtype: DType) -> bool:
    """ml_dtypes is slow to import, so its type is known by name. Whoever has such an array has the module."""
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16" and dtype.isnative


def storage(dtype: DType) -> DType:
    """The type that kernels move. They have no bfloat16: it is held as its bits, and computed in float32."""
    return U16 if is_bfloat16(dtype) else dtype


def arithmetic(dtype: DType) -> DType:
    """The type that kernels compute in."""
    return F32 if is_bfloat16(dtype) else dtype
