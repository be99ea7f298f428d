"""Conversions between the element types, as `astype` and `view` make them."""

from numfuse.ops import halves
from numfuse.ops.comparisons import truth
from numfuse.ops.dtypes import BOOL, F16, F32, I32, U8, DType, component
from numfuse.ops.values import Complex, Number, Value


def cast(x: Number, dtype: DType) -> Number:
    if not isinstance(x, Complex):
        real = _cast_real(x, component(dtype))
        return Complex(real, real.like(0)) if dtype.kind == "c" else real
    if dtype.kind == "c":
        return Complex(x.re.convert(component(dtype)), x.im.convert(component(dtype)))
    return truth(x) if dtype == BOOL else _cast_real(x.re, dtype)


def _cast_real(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype == F16:
        x = halves.widen(x)
    if dtype == BOOL:
        return truth(x)
    if dtype == F16:
        return halves.narrow(x if x.dtype.kind == "f" else x.convert(F32))
    if x.dtype.kind == "f" and dtype.itemsize < 4:  # as C compilers do it, so that -1.0 wraps to 255 too
        x = x.convert(I32)
    return x.convert(dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    if x.dtype == BOOL:
        x = x.convert(U8)
    return x.ne(0) if dtype == BOOL else x.bitcast(dtype)
