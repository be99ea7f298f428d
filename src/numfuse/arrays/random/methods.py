"""The rules for the methods of `Generator`, `RandomState` and `random.Random`.

Where a kernel can make a draw, its rule checks the parameters, and leaves the arithmetic on the standard
distribution to ordinary nodes, which fuse and have derivatives.
"""

from __future__ import annotations

import functools
import inspect
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from numfuse.arrays import integers, padding, varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect, require
from numfuse.arrays.numpy.indexing import getitem, pick, setitem
from numfuse.arrays.numpy.masks import require_cheap
from numfuse.arrays.numpy.searching import searchsorted
from numfuse.arrays.numpy.selections import original
from numfuse.arrays.numpy.shapes import c_order
from numfuse.arrays.operands import as_array, as_axis, as_dtype, as_shape, as_target, as_typed, constant
from numfuse.arrays.padding import Padded, Span
from numfuse.arrays.primitives import as_scalar, assign, copy, opaque, read
from numfuse.arrays.random import streams
from numfuse.arrays.random.streams import Stream, draw_by_library, draw_natively
from numfuse.arrays.recorder import current
from numfuse.arrays.repetition import repeat, window_at
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import NUMBERS, derive, is_varying, peek, specialise
from numfuse.errors import Unsupported
from numfuse.graph.indices import Index
from numfuse.graph.layout import broadcast_shapes, dense, is_contiguous
from numfuse.graph.nodes import HostCall
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Shape, Size
from numfuse.ops.dtypes import BOOL, F32, F64, I64, DType

Arguments = dict[str, Any]
_FEW = 64  # that are chosen without replacement, each compared with those before
_MOST_ROWS = 2048
_LONG = np.dtype("long")
_MOST_EVENTS = float(np.iinfo(_LONG).max) - 10 * math.sqrt(np.iinfo(_LONG).max)  # of a Poisson distribution
_DISCRETE = [
    "binomial",
    "geometric",
    "hypergeometric",
    "logseries",
    "negative_binomial",
    "poisson",
    "zipf",
    "multinomial",
]
_DISCRETE += ["multivariate_hypergeometric"]
_UNCHECKED = "hypergeometric logseries negative_binomial noncentral_chisquare noncentral_f triangular zipf"


def call(stream: Stream, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if stream.owner is random.Random:
        if method not in _OF_PYTHON or kwargs:
            raise Unsupported(f"random.{method} is not compiled")
        return _OF_PYTHON[method](stream, *args)
    if method in ("rand", "randn") and not kwargs:
        method, args = "random" if method == "rand" else "standard_normal", [tuple(args) or None]
    if method not in _RULES:
        raise Unsupported(f"{stream.owner.__name__}.{method} is not compiled")
    bound = _signature(stream.owner, method).bind(stream, *args, **kwargs)
    bound.apply_defaults()
    _, *arguments = bound.arguments.items()
    size = bound.arguments.get("size")
    sizes = size if isinstance(size, tuple | list) else [size]
    if sizes and (most := _most(sizes[0])) is not None:
        return _padded(stream, method, dict(arguments), sizes, most)
    if sizes and varying.varies(sizes[0]) and current.get().is_in_loop():
        return _row_by_row(stream, method, dict(arguments), sizes)
    return _RULES[method](stream, method, dict(arguments))


def _most(count: Any) -> Int | None:
    """The bound of a small count that varies, or the places of the mask whose true ones it counts."""
    if type(count) is Array and count.scalar:
        node = read(count)
    elif (
        is_varying(count)
        and count.index
        and current.get().is_in_loop()
        and count.index.lies_in(0, _MOST_ROWS)
    ):
        return count.index.high
    elif is_varying(count):
        node = count.node
    else:
        return None
    node = original(node)
    if node.opcode is not Opcode.REDUCE or node.attr[0] != "add" or node.dtype != I64:
        return None
    terms = node.operands[0]
    is_mask = terms.opcode is Opcode.MAP and terms.attr == "cast" and terms.operands[0].dtype == BOOL
    return terms.layout.size if is_mask else None


def _padded(stream: Stream, method: str, arguments: Arguments, sizes: Sequence[Any], most: Int) -> Padded:
    given = [each for name, each in arguments.items() if name != "size"]
    if method == "choice":
        is_plain = arguments["replace"] is True and not arguments.get("axis") and streams.has_kernels(stream)
    elif _RULES[method] is _integers:
        is_plain = not any(isinstance(each, Array | list | tuple) or is_varying(each) for each in given)
    else:
        ranks = [as_array(each).ndim for each in given if isinstance(each, Array | list | tuple)]
        is_plain = _RULES[method] is not _vectors and all(rank < len(sizes) for rank in ranks)
    if not is_plain:
        raise Unsupported("how many numbers it draws depends on the data")
    require_cheap(most)
    rows = as_typed(sizes[0], I64)
    values = _RULES[method](stream._replace(rows=rows), method, arguments | {"size": (most, *sizes[1:])})
    span = Span(varying.as_varying(0), varying.number_of(rows, Index.between(0, most)))
    return Padded(values, [span, *[None] * (values.ndim - 1)])


def _row_by_row(stream: Stream, method: str, arguments: Arguments, sizes: Sequence[Any]) -> Array:
    """For a count with no bound. The stream is the same however the numbers are grouped."""
    given = [each for name, each in arguments.items() if name not in ("size", "dtype", "method", "out")]
    is_plain = method in _DISTRIBUTIONS and arguments.get("out") is None
    if not is_plain or any(as_array(each).ndim for each in given) or current.get().device:
        raise Unsupported("how many numbers it draws depends on the data")
    dtype = as_dtype(arguments.get("dtype", _dtype_of(stream, method)))
    made = padding.call(np.empty, (tuple(sizes),), {"dtype": dtype})

    def draw(row: Array) -> None:
        values = _RULES[method](stream, method, arguments | {"size": tuple(sizes[1:])})
        assign(window_at(made.values, 0, row), values)

    for (name, value), constraint in zip(arguments.items(), _DISTRIBUTIONS[method]):
        _checked(name, value, constraint)  # even if there is no row
    repeat(made.spans[0].stop, draw, written=[made.values, *stream.states])
    return made


@functools.cache
def _signature(owner: type, method: str) -> inspect.Signature:
    return inspect.signature(getattr(owner, method))


# Parameters and results


def _is_known(value: Any) -> bool:
    """Whether it is a number that the guards have, before the program runs."""
    return isinstance(value, (*NUMBERS, Size)) and not is_varying(value)


def _real(value: Any) -> Any:
    if type(value) is Size or not _is_known(value):
        return as_typed(as_array(value), F64)
    if isinstance(peek(value), complex | np.complexfloating):
        raise Unsupported("a parameter is complex")
    return derive(float, value)


def _operand(value: Any, dtype: DType) -> Array:
    """A loop's kernel has its constants built in. Other kernels are shared, and are passed them."""
    is_constant = type(value) in (int, float) and current.get().is_in_loop()
    return constant(value, dtype) if is_constant else as_typed(value, dtype)


def _ensure(holds: Any, message: str, error: type[Exception] = ValueError) -> None:
    if isinstance(holds, Array) or is_varying(holds):
        require(as_array(holds), error, message)
    elif not holds:
        raise Unsupported(message)


def _has_no_sign(x: Any) -> Any:
    if isinstance(x, Array):
        return ~xp.signbit(x) | (x != x)
    return derive(_has_no_sign, x) if type(x) is not float else x != x or math.copysign(1.0, x) > 0


def _is_positive(x: Any) -> Any:
    return ~(x <= 0) if isinstance(x, Array) else x > 0


def _is_finite(x: Any) -> Any:
    return abs(x) < math.inf


_CONSTRAINTS: dict[str, tuple[Callable[[Any], Any], str] | None] = {
    "*": None,
    "+": (_is_positive, "{} <= 0"),
    "0": (_has_no_sign, "{} < 0"),
    "p": (lambda p: (p >= 0) & (p <= 1), "{0} < 0, {0} > 1 or {0} is NaN"),
    "P": (lambda p: (p > 0) & (p <= 1), "{0} <= 0, {0} > 1 or {0} is NaN"),
    "l": (lambda lam: (lam >= 0) & (lam <= _MOST_EVENTS), "{0} < 0, {0} is too large or {0} is NaN"),
}
# For each distribution of real parameters, the constraint on each.
_DISTRIBUTIONS = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ""),
    **dict.fromkeys(("normal", "lognormal", "laplace", "gumbel", "logistic", "vonmises"), "*0"),
    **dict.fromkeys(("exponential", "standard_gamma", "rayleigh", "weibull"), "0"),
    **dict.fromkeys(("chisquare", "standard_t", "pareto", "power"), "+"),
    **dict.fromkeys(("beta", "f", "wald"), "++"),
    **{"uniform": "**", "gamma": "00", "poisson": "l", "geometric": "P"},
}


def _checked(name: str, value: Any, constraint: str) -> Any:
    value = _real(value)
    if found := _CONSTRAINTS[constraint]:
        _ensure(found[0](value), found[1].format(name))
    return value


def _shape(size: Any, parameters: Sequence[Any] = ()) -> Shape:
    shapes = [each.dims for each in parameters if isinstance(each, Array)]
    shape = broadcast_shapes((), *shapes) if size is None else as_shape(size)
    if broadcast_shapes(shape, *shapes) != shape:
        raise Unsupported("its parameters do not broadcast to its size")
    return shape


def _result(values: Array, size: Any, index: Index | None = None) -> Any:
    """Without a size, one number is Python's own."""
    if values.ndim or size is not None:
        values = values if is_contiguous(values.layout, values.itemsize) else copy(values, c_order(values))
        values.scalar = False
        return values
    return varying.number_of(as_typed(values, I64 if values.dtype.kind in "iu" else F64), index)


def _dtype_of(stream: Stream, method: str) -> DType:
    return F64 if method not in _DISCRETE else as_dtype(_LONG) if stream.owner is RandomState else I64


# Distributions


def _by_library(stream: Stream, method: str, arguments: Arguments, **keywords: Any) -> Any:
    size, dtype = arguments.pop("size"), as_dtype(arguments.pop("dtype", _dtype_of(stream, method)))
    parameters = [as_array(each) for each in arguments.values()]
    return _result(
        draw_by_library(stream, method, _shape(size, parameters), dtype, *parameters, **keywords), size
    )


def _distribution(stream: Stream, method: str, arguments: Arguments) -> Any:
    method = "random" if method == "random_sample" else method
    if (out := arguments.pop("out", None)) is not None:
        target, dtype = as_target(out), as_dtype(arguments["dtype"])
        fits = arguments["size"] is None or as_shape(arguments["size"]) == target.dims
        if not fits or target.dtype != dtype or not is_contiguous(target.layout, target.itemsize):
            raise Unsupported("`out` is not a C-contiguous array of the draws' size and dtype")
        assign(target, _distribution(stream, method, arguments | {"size": target.dims}))
        return out
    dtype = as_dtype(arguments.get("dtype", _dtype_of(stream, method)))
    algorithm = arguments.pop("method", "zig")
    if ("dtype" in arguments and dtype not in (F32, F64)) or algorithm not in ("zig", "inv"):
        raise Unsupported("its dtype or method is not one of NumPy's")
    standard, transform = _TRANSFORMED.get(method, (method, None))
    if algorithm != "zig" or not streams.is_native(stream, standard, dtype):
        return _by_library(stream, method, arguments, **{"method": algorithm} if algorithm != "zig" else {})
    size, _ = arguments.pop("size"), arguments.pop("dtype", None)
    parameters = [_checked(*pair, each) for pair, each in zip(arguments.items(), _DISTRIBUTIONS[method])]
    shape = _shape(size, parameters)

    def draw(*own: Any) -> Array:
        return draw_natively(stream, standard, shape, dtype, *(_operand(each, F64) for each in own))

    if method == "uniform":
        parameters[1] = parameters[1] - parameters[0]
        _ensure(_is_finite(parameters[1]), "high - low range exceeds valid bounds", OverflowError)
        _checked("high - low", parameters[1], "0" if stream.owner is Generator else "*")
    return _result(transform(draw, *parameters) if transform else draw(*parameters), size)


_TRANSFORMED: dict[str, tuple[str, Callable[..., Array]]] = {
    "uniform": ("random", lambda draw, low, width: draw() * width + low),
    "normal": ("standard_normal", lambda draw, loc, scale: draw() * scale + loc),
    "exponential": ("standard_exponential", lambda draw, scale: draw() * scale),
    "gamma": ("standard_gamma", lambda draw, shape, scale: draw(shape) * scale),
    "chisquare": ("standard_gamma", lambda draw, df: draw(df / 2.0) * 2.0),
}


def _whole(value: Any) -> Any:
    """An int, or an array of them that int64 holds. None for anything else."""
    if varying.scalar_type(value) is int:
        return value if is_varying(value) or varying.INT64[0] <= value < varying.INT64[1] else None
    array = as_array(value)
    if array.dtype.kind not in "iu" or not np.can_cast(array.dtype, I64):
        return None
    return derive(int, value) if _is_known(value) else as_typed(array, I64)


def _binomial(stream: Stream, method: str, arguments: Arguments) -> Any:
    count, size = _whole(arguments["n"]), arguments["size"]
    if count is None or not streams.is_native(stream, method, _dtype_of(stream, method)):
        return _by_library(stream, method, arguments)
    chance = _checked("p", arguments["p"], "p")
    _ensure(count >= 0, "n < 0")
    parameters = _operand(count, I64), _operand(chance, F64)
    return _result(draw_natively(stream, method, _shape(size, parameters), I64, *parameters), size)


def _between(stream: Stream, low: Any, high: Any, shape: Shape) -> Array:
    """Integers from `low` up to `high`, which is greater."""
    method = "integers" if stream.owner is Generator else "randint"
    return draw_natively(stream, method, shape, I64, _operand(low, I64), _operand(high, I64))


def _bounds(low: Any, high: Any) -> Index | None:
    if isinstance(low, Array) or isinstance(high, Array):
        return None
    return Index.between(varying.index_of(low), varying.index_of(high) - Index(1))


def _integers(stream: Stream, method: str, arguments: Arguments) -> Any:
    given, size, kind = [arguments["low"], arguments["high"]], arguments["size"], arguments["dtype"]
    given, dtype = [0, given[0]] if given[1] is None else given, as_dtype(_LONG if kind is int else kind)
    is_closed, (low, high) = bool(arguments.get("endpoint")), map(_whole, given)
    if dtype.kind not in "biu":
        raise Unsupported("its dtype is not one of integers")
    are_known = _is_known(low) and _is_known(high)
    if (
        low is None
        or high is None
        or dtype.itemsize < 4
        or not (are_known or (dtype == I64 and not is_closed))
    ):
        parameters, keywords = [*map(as_array, given)], {"endpoint": True} if is_closed else {}
        values, index = (
            draw_by_library(stream, method, _shape(size, parameters), dtype, *parameters, **keywords),
            None,
        )
    else:
        high = high + 1 if is_closed else high
        limits: Any = np.iinfo(dtype)
        if dtype != I64:
            _ensure(limits.min <= low and high <= limits.max + 1, "a bound is out of range")
        _ensure(low < high, "low >= high")
        values = as_typed(_between(stream, low, high, _shape(size, (low, high))), dtype)
        index = _bounds(low, high) if size is None and kind is int else None
    if values.ndim or size is not None or kind is int:
        return _result(values, size, index)
    return varying.number_of(values) if kind is bool else as_scalar(values)


def _vectors(stream: Stream, method: str, arguments: Arguments) -> Array:
    """A draw is a vector as long as the one among the parameters."""
    size, dtype = arguments.pop("size"), _dtype_of(stream, method)
    keywords = {
        key: specialise(arguments.pop(key)) for key in ("check_valid", "tol", "method") if key in arguments
    }
    parameters = [as_array(each) for each in arguments.values()]
    ranks = [each.ndim for each in parameters]
    if ranks != {"dirichlet": [1], "multinomial": [0, 1], "multivariate_normal": [1, 2]}.get(method, [1, 0]):
        raise Unsupported("it is compiled for one set of parameters")
    shape = (*_shape(size), *parameters[ranks.index(1)].dims)
    is_real = all(each.dtype.kind in "iu" or each.dtype == F64 for each in parameters)
    rule = (
        _BY_KERNELS.get(method)
        if is_real and streams.has_kernels(stream) and not current.get().tape
        else None
    )
    if rule and (made := rule(stream, shape, *parameters, **keywords)) is not None:
        return made
    return draw_by_library(stream, method, shape, dtype, *parameters, **keywords)


def _multinomial(stream: Stream, shape: Shape, count: Array, chances: Array) -> Array | None:
    if len(shape) > 1 or _whole(count) is None:
        return None
    chances = as_typed(chances, F64)
    is_valid = ((chances >= 0) & (chances <= 1)).all() & (chances[:-1].sum() <= 1 + 1e-12) & (count >= 0)
    require(is_valid, ValueError, "n < 0, pvals < 0, pvals > 1, pvals contains NaNs or sum(pvals[:-1]) > 1.0")
    return draw_natively(stream, "multinomial", shape, I64, as_typed(count, I64), chances)


def _dirichlet(stream: Stream, shape: Shape, alpha: Array) -> Array:
    alpha = as_typed(alpha, F64)
    # Where all are small, a `Generator` has another method.
    expect((alpha > 0).all() & ((alpha >= 0.1).any() | (stream.owner is RandomState)))
    gammas = draw_natively(stream, "standard_gamma", shape, F64, alpha)
    return gammas * (1 / gammas.cumsum(-1)[..., -1:])


def _multivariate_normal(
    stream: Stream, shape: Shape, mean: Array, cov: Array, **options: Any
) -> Array | None:
    """The factor is a step of its own, which a loop with one covariance takes once."""
    is_usual = options.get("method", "svd") == "svd" and options["check_valid"] == "warn"
    if cov.dims != mean.dims * 2 or not is_usual or not current.get().is_in_loop():
        return None
    call = HostCall("multivariate_normal", _factor, (stream.owner is Generator, options["tol"]))
    factor = opaque(call, [as_typed(cov, F64)], F64, dense(cov.dims, F64.itemsize))
    expect(xp.isfinite(factor))
    return draw_natively(stream, "standard_normal", shape, F64) @ factor + mean


def _factor(result: Any, cov: Any, is_left: bool, tolerance: float) -> None:
    """NaN where NumPy would warn or raise."""
    result.fill(np.nan)
    if np.isfinite(cov).all():
        left, values, right = np.linalg.svd(cov)
        if (abs(right.T * values @ right - cov) <= tolerance * (1 + abs(cov))).all():
            result[...] = np.sqrt(values)[:, None] * (left.T if is_left else right)


_BY_KERNELS: dict[str, Callable[..., Array | None]] = {
    "multinomial": _multinomial,
    "dirichlet": _dirichlet,
    "multivariate_normal": _multivariate_normal,
}


# Sampling and shuffling


def _population(stream: Stream, a: Any, axis: Any) -> tuple[Array | None, Any, int]:
    """The array if it is one, how many there are to choose from, and along which axis."""
    if isinstance(a, (*NUMBERS, Size)) or not as_array(a).ndim:
        if (count := _whole(a)) is None:
            raise Unsupported("it is given a number that is not an integer")
        return None, count, 0
    array = as_array(a)
    axis = as_axis(axis, array.ndim)
    return array, array.dims[axis], axis


def _choice(stream: Stream, method: str, arguments: Arguments) -> Any:
    array, count, axis = _population(stream, arguments["a"], arguments.get("axis", 0))
    size, chances = arguments["size"], None if arguments["p"] is None else as_array(arguments["p"])
    if array is not None and array.ndim > 1 and (stream.owner is RandomState or size == ()):
        raise Unsupported("it is compiled for a vector")
    _ensure(count > 0, "a must be greater than 0 unless no samples are taken")
    if chances is not None and chances.dims != as_shape(count):
        raise Unsupported("a and p have different sizes")
    shape, dtype = _shape(size), as_dtype(_LONG) if stream.owner is RandomState else I64
    is_few = len(shape) == 1 and chances is None and not arguments["replace"]
    if is_few and stream.owner is Generator and is_varying(count):
        _ensure(count >= shape[0], "Cannot take a larger sample than population when replace is False")
        most = _FEW
    else:
        most = (count if stream.owner is RandomState else min(count, _FEW)) if _is_known(count) else 0
    if is_few and streams.has_kernels(stream) and shape[0] <= most and arguments.get("shuffle", True):
        if stream.owner is RandomState:
            picked = draw_natively(stream, "permutation", as_shape(count), dtype)[: shape[0]]
        else:
            picked = draw_natively(stream, method, shape, dtype, _operand(count, I64))
    elif not arguments["replace"] or not streams.has_kernels(stream):
        keywords = {key: bool(arguments[key]) for key in ("replace", "shuffle") if key in arguments}
        given = [as_typed(count, I64), *([] if chances is None else [chances])]
        picked = draw_by_library(stream, method, shape, dtype, *given, **keywords)
    elif chances is None:
        picked = _between(stream, 0, count, shape)
    else:
        picked = _weighted(stream, chances, shape)
    if array is None:
        return _result(picked, size, _bounds(0, count) if size is None else None)
    values = pick(array, axis, as_typed(picked, I64))
    return values if size is None else _result(values, size)


def _weighted(stream: Stream, chances: Array, shape: Shape) -> Array:
    tolerance = math.sqrt(np.finfo(chances.dtype if chances.dtype.kind == "f" else F64).eps)
    chances = as_typed(chances, F64)
    is_valid = (abs(chances.sum() - 1.0) <= tolerance) & (chances.min() >= 0)
    require(is_valid, ValueError, "probabilities are negative, contain NaN or do not sum to 1")
    sums = chances.cumsum()
    found = searchsorted(sums / sums[-1], draw_natively(stream, "random", shape, F64), "right")
    return as_scalar(xp.minimum(found, chances.dims[0] - 1))


def _permutation(stream: Stream, method: str, arguments: Arguments) -> Any:
    """The swaps do not depend on what is shuffled."""
    array, count, axis = _population(stream, arguments["x"], arguments.get("axis", 0))
    if method == "shuffle":
        array = as_target(arguments["x"])
    elif array is None and isinstance(arguments["x"], Array) and not arguments["x"].scalar:
        raise Unsupported("the array has no axes")
    dtype = as_dtype(_LONG) if stream.owner is RandomState else I64
    order = draw_natively(stream, "permutation", as_shape(count), dtype)
    if array is None:
        return order
    shuffled = getitem(array, (*[slice(None)] * axis, order))
    return setitem(array, ..., shuffled) if method == "shuffle" else shuffled


def seed(stream: Stream, number: Any = None) -> None:
    if number is not None and (whole := _whole(number)) is None:
        raise Unsupported("its seed is neither an integer nor None")
    if number is not None:
        is_plain = type(whole) is int and 0 <= whole < 1 << 32
        number = whole if is_plain else as_typed(whole, I64)
        if isinstance(number, Array) and number.ndim and stream.owner is not Generator:
            raise Unsupported("its seed is an array")
    streams.seed(stream, number)


def _seed(stream: Stream, method: str, arguments: Arguments) -> None:
    if stream.bits is not np.random.MT19937:
        raise Unsupported("only a Mersenne Twister can be seeded again")
    seed(stream, arguments["seed"])


_RULES: dict[str, Callable[[Stream, str, Arguments], Any]] = {
    **dict.fromkeys((*_DISTRIBUTIONS, "random_sample"), _distribution),
    **dict.fromkeys(_UNCHECKED.split(), _by_library),
    **dict.fromkeys(streams.VECTOR_VALUED, _vectors),
    **dict.fromkeys(("integers", "randint"), _integers),
    **dict.fromkeys(("permutation", "shuffle"), _permutation),
    **{"binomial": _binomial, "choice": _choice, "seed": _seed},
}


# Python's own, whose arithmetic is that of Python's numbers


def _random(stream: Stream) -> Any:
    return varying.number_of(draw_natively(stream, "random", (), F64))


def _randrange(stream: Stream, start: Any, stop: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(varying.scalar_type(each) is not int for each in (start, stop)):
        raise Unsupported("it is compiled for Python's ints")
    count = stop - start
    _ensure(count > 0, "empty range for randrange()")
    if is_varying(count):
        integers.expect_within(count, 0, (1 << 32) - 1)
    _ensure(is_varying(count) or count < 1 << 32, "its range has more than 32 bits")
    found = draw_natively(stream, "randrange", (), I64, _operand(count, I64))
    return start + varying.number_of(found, _bounds(0, count))


def _expovariate(stream: Stream, rate: Any = 1.0) -> Any:
    return varying.number_of(draw_natively(stream, "expovariate", (), F64)) / rate


def _gaussian(method: str, stream: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + varying.number_of(draw_natively(stream, method, (), F64)) * sigma


_OF_PYTHON: dict[str, Callable[..., Any]] = {
    "random": _random,
    "uniform": lambda stream, a, b: a + (b - a) * _random(stream),
    "randrange": _randrange,
    "randint": lambda stream, a, b: _randrange(stream, a, b + 1),
    "expovariate": _expovariate,
    **{name: functools.partial(_gaussian, name) for name in ("gauss", "normalvariate")},
    "seed": seed,
}
