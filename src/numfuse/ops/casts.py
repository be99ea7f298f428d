"""Conversions between the element types, as `astype` and `view` make them."""

from numfuse.ops import halves
from numfuse.ops.comparisons import truth
from numfuse.ops.dtypes import BOOL, F16, F32, F64, I32, I64, U8, U64, DType, component
from numfuse.ops.floats import bits_of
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
    features = x.builder.features
    if (x.dtype, dtype) == (I64, F64) and not (features.long_converts or features.divides):
        return _from_halves(x)
    return x.convert(dtype)


def _from_halves(x: Value) -> Value:
    """int64 to float64 with no instruction for it. Each half becomes the fraction of a large float."""
    bits = x.bitcast(U64)
    low = ((bits & 0xFFFFFFFF) | bits_of(x.builder.const(2.0**52, F64))).bitcast(F64)
    high = ((bits >> 32) ^ bits_of(x.builder.const(2.0**84 + 2.0**63, F64))).bitcast(F64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


def bitcast(x: Value, dtype: DType) -> Value:
    if x.dtype == BOOL:
        x = x.convert(U8)
    return x.ne(0) if dtype == BOOL else x.bitcast(dtype)
