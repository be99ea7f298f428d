"""Order and truth for every kind of number. Complex numbers are ordered by real part, then imaginary."""

from numfuse.ops.dtypes import BOOL, U64
from numfuse.ops.floats import isnan
from numfuse.ops.values import Complex, Number, Value, greater, lesser, select, select_number


def truth(x: Number) -> Value:
    if isinstance(x, Complex):
        return x.re.ne(0) | x.im.ne(0)
    return x if x.dtype == BOOL else x.ne(0)


def equal(a: Value, b: Value) -> Value:
    if a.dtype == b.dtype:
        return a.eq(b)
    return a.convert(U64).eq(b.convert(U64)) & ((a if a.dtype.kind == "i" else b) >= 0)


def _compare(op: str, a: Value, b: Value) -> Value:
    """The native "lt" or "le", extended to int64 beside uint64."""
    if a.dtype == b.dtype:
        return a.builder.emit(op, BOOL, a, b)
    as_unsigned = _compare(op, a.convert(U64), b.convert(U64))
    return as_unsigned | (a < 0) if a.dtype.kind == "i" else as_unsigned & (b >= 0)


def less(a: Value, b: Value) -> Value:
    return ~a & b if a.dtype == BOOL else _compare("lt", a, b)


def less_equal(a: Value, b: Value) -> Value:
    return ~a | b if a.dtype == BOOL else _compare("le", a, b)


def maximum(a: Value, b: Value) -> Value:
    return select(isnan(a), a, greater(a, b))


def minimum(a: Value, b: Value) -> Value:
    return select(isnan(a), a, lesser(a, b))


def fmax(a: Value, b: Value) -> Value:
    return select(isnan(b), a, greater(a, b))


def fmin(a: Value, b: Value) -> Value:
    return select(isnan(b), a, lesser(a, b))


def clip(x: Value, low: Value, high: Value) -> Value:
    """A zero that equals a bound keeps its sign, as it does in NumPy when the bounds are scalars."""
    return minimum(high, maximum(low, x))


def complex_isnan(z: Complex) -> Value:
    return isnan(z.re) | isnan(z.im)


def complex_equal(a: Complex, b: Complex) -> Value:
    return a.re.eq(b.re) & a.im.eq(b.im)


def _real_part_decides(a: Complex, b: Complex) -> Value:
    return (a.re < b.re) & a.im.eq(a.im) & b.im.eq(b.im)


def complex_less(a: Complex, b: Complex) -> Value:
    return _real_part_decides(a, b) | (a.re.eq(b.re) & (a.im < b.im))


def complex_less_equal(a: Complex, b: Complex) -> Value:
    return _real_part_decides(a, b) | (a.re.eq(b.re) & (a.im <= b.im))


def complex_maximum(a: Complex, b: Complex) -> Number:
    return select_number(complex_isnan(a) | complex_less_equal(b, a), a, b)


def complex_minimum(a: Complex, b: Complex) -> Number:
    return select_number(complex_isnan(a) | complex_less_equal(a, b), a, b)


def complex_fmax(a: Complex, b: Complex) -> Number:
    return select_number(complex_isnan(b) | complex_less_equal(b, a), a, b)


def complex_fmin(a: Complex, b: Complex) -> Number:
    return select_number(complex_isnan(b) | complex_less_equal(a, b), a, b)


def complex_clip(z: Complex, low: Complex, high: Complex) -> Number:
    def before(a: Complex, b: Complex) -> Value:  # unlike `complex_less`, blind to a NaN imaginary part
        return select(a.re.eq(b.re), a.im < b.im, a.re < b.re)

    raised = select_number(complex_isnan(z) | before(low, z), z, low)
    assert isinstance(raised, Complex)
    return select_number(complex_isnan(raised) | before(raised, high), raised, high)
