"""Elementary functions of complex numbers, with the branch cuts and special values of C99."""

import math
from collections.abc import Sequence

from numfuse.ops import complexes
from numfuse.ops.dtypes import F32, F64, I32
from numfuse.ops.floats import copysign, flip_sign, isfinite, isinf, isnan, sign_bit
from numfuse.ops.math import exponential, logarithm, powers, trigonometric
from numfuse.ops.math.exponential import LN2, Scaled
from numfuse.ops.math.precision import exact_product, exact_sum, fma, or_zero
from numfuse.ops.values import Complex, Operand, Value, select

_MULTIPLIED_BELOW = 100  # NumPy multiplies out whole exponents below this


def _choose(condition: Value, re: Operand, im: Operand, otherwise: Complex) -> Complex:
    return Complex(select(condition, re, otherwise.re), select(condition, im, otherwise.im))


def _rescaled(z: Complex) -> tuple[Complex, powers.Rescaling]:
    scaling = powers.rescaling(*z)
    return Complex(z.re * scaling.factor(), z.im * scaling.factor()), scaling


def absolute(z: Complex) -> Value:
    return powers.hypot(*z)


def sign(z: Complex) -> Complex:
    (x, y), _ = _rescaled(z)
    size = powers.length(x, y)
    unit = _choose(size.eq(0), 0, 0, Complex(x / size, y / size))
    unit = _choose(isinf(y), 0, copysign(1, y), _choose(isinf(x), copysign(1, x), 0, unit))
    return _choose(isinf(x) & isinf(y), math.nan, math.nan, unit)


def sqrt(z: Complex) -> Complex:
    (x, y), scaling = _rescaled(z)
    large = ((abs(x) + powers.length(x, y)) * 0.5).native("sqrt") * scaling.factor(-0.5)
    small = select(large.eq(0), 0, abs(z.im) / (large + large))
    root = Complex(select(z.re < 0, small, large), copysign(select(z.re < 0, large, small), z.im))
    return _choose(isinf(z.im), math.inf, z.im, root)


def _unbounded(size: Scaled, x: Value) -> Scaled:
    """`size`, which was computed from a limited `x`, made infinite where no factor can bring it back."""
    return size._replace(mantissa=select(x > exponential.limited(x), math.inf, size.mantissa))


def exp(z: Complex) -> Complex:
    size = _unbounded(exponential.scaled_exp(exponential.limited(z.re)), z.re)
    sine, cosine = trigonometric.sin_cos(z.im)
    result = Complex(size.times(cosine), select(z.im.eq(0), z.im, size.times(sine)))
    aimless = isinf(z.re) & isnan(sine)
    return _choose(aimless, select(z.re > 0, z.re, 0), select(z.re > 0, sine, 0), result)


def log(z: Complex) -> Complex:
    (x, y), scaling = _rescaled(z)
    first, second = exact_product(x, x), exact_product(y, y)  # near the unit circle every digit counts
    square = exact_sum(first.high, second.high)
    extra = or_zero((square.low + first.low + second.low) / square.high)
    undone = scaling.choose(scaling.octaves * LN2, -scaling.octaves * LN2, 0)
    re = fma(logarithm.log(square.high, extra), 0.5, undone)
    return Complex(select(isinf(x) | isinf(y), math.inf, re), trigonometric.arctan2(z.im, z.re))


def log2(z: Complex) -> Complex:
    return Complex(*(part * (1 / LN2) for part in log(z)))


def log10(z: Complex) -> Complex:
    return Complex(*(part * math.log10(math.e) for part in log(z)))


def _whole_power(z: Complex, exponent: Value) -> Complex:
    """By squaring and multiplying, which keeps powers of small Gaussian integers exact."""

    def step(bit: Value, state: list[Value]) -> Sequence[Value]:
        result, square = Complex(*state[:2]), Complex(*state[2:])
        mask = count.like(1) << bit.convert(I32)
        is_first = (count & (mask - 1)).eq(0)  # multiplying by 1 would turn infinities into NaN
        product = _choose(is_first, *square, complexes.multiply(result, square))
        return [*_choose((count & mask).ne(0), *product, result), *complexes.multiply(square, square)]

    count = abs(exponent).convert(I32)
    result = Complex(*exponent.builder.loop(0, _MULTIPLIED_BELOW.bit_length(), 1, [*z, *z], step)[:2])
    return _choose(exponent < 0, *complexes.reciprocal(result), result)


def power(z: Complex, w: Complex) -> Complex:
    if (
        z.re.dtype == F32
    ):  # the exponent magnifies the logarithm's error, so take more digits where there are any
        wide = power(*(Complex(x.re.convert(F64), x.im.convert(F64)) for x in (z, w)))
        return Complex(wide.re.convert(F32), wide.im.convert(F32))
    whole = w.im.eq(0) & powers.is_whole(w.re) & (abs(w.re) < _MULTIPLIED_BELOW)
    result = _choose(whole, *_whole_power(z, w.re), exp(complexes.multiply(w, log(z))))
    of_zero = select(w.re > 0, w.re.like(0), math.nan)
    result = _choose(z.re.eq(0) & z.im.eq(0), of_zero, of_zero, result)
    return _choose(w.re.eq(0) & w.im.eq(0), 1, 0, result)


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """sinh(z) if `odd`, and else cosh(z)."""
    x, y = z
    sinh, cosh = (_unbounded(size, abs(x)) for size in exponential.scaled_sinh_cosh(x))
    sinh = sinh._replace(mantissa=flip_sign(sinh.mantissa, sign_bit(x)))
    sine, cosine = trigonometric.sin_cos(y)
    first, second = (sinh, cosh) if odd else (cosh, sinh)
    re = select(isinf(x) & isnan(sine), math.inf, first.times(cosine))
    im = select(y.eq(0), y if odd else flip_sign(y, sign_bit(x)), second.times(sine))
    vanishes = x.eq(0) & isnan(sine)  # zero times a sine or cosine, even an unknown one
    return Complex(select(vanishes, x, re), im) if odd else Complex(re, select(vanishes, 0, im))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=True)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=False)


def tanh(z: Complex) -> Complex:
    """(h + i t) / (1 + i h t) for h = tanh(x) and t = tan(y): no error in either is magnified."""
    x, y = z
    h, t = exponential.tanh(x), trigonometric.tan(y)
    secant = 1 / exponential.cosh(x)
    flatness = select(abs(x) < 1, fma(-h, h, 1), secant * secant)
    product = h * t
    bottom = fma(product, product, 1)
    re, im = fma(product, t, h) / bottom, t * flatness / bottom
    re = select(isinf(x) | x.eq(0), h, re)
    return Complex(re, select(y.eq(0) | (isinf(x) & ~isfinite(y)), copysign(0, y), im))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.im, z.re)


def _over_i(z: Complex) -> Complex:
    return Complex(z.im, -z.re)


def sin(z: Complex) -> Complex:
    return _over_i(sinh(_times_i(z)))


def cos(z: Complex) -> Complex:
    return cosh(_times_i(z))


def tan(z: Complex) -> Complex:
    return _over_i(tanh(_times_i(z)))
