"""The lowering rules of `scipy.stats`: what all distributions of one variable have in common."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.numpy import selections
from numfuse.arrays.numpy.shapes import c_order
from numfuse.arrays.objects import Unfinished, as_data, class_of, invoke, is_real, make, unwrapped
from numfuse.arrays.operands import as_array, as_operand
from numfuse.arrays.primitives import as_scalar, cast, copy
from numfuse.arrays.rules import Role, lazy, lazy_classes, xp
from numfuse.arrays.scipy import discrete, multivariate  # noqa: F401
from numfuse.arrays.scipy.distributions import FORMULAS, Distribution
from numfuse.arrays.scipy.variates import generator_of, variates
from numfuse.arrays.symbols import specialise
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import F64

# What each method gives below the support, and above it.
_OUTSIDE: dict[str, tuple[float, float]] = {
    "pdf": (0, 0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0, 1),
    "logcdf": (-math.inf, 0),
    "sf": (1, 0),
    "logsf": (0, -math.inf),
}
_METHODS = {name: name for name in (*_OUTSIDE, "ppf", "isf")} | {"pmf": "pdf", "logpmf": "logpdf"}
_FROZEN = {stats.rv_continuous: type(stats.norm()), stats.rv_discrete: type(stats.poisson(1))}
DISTRIBUTIONS = {
    type(each): FORMULAS[type(each).__name__]
    for each in vars(stats).values()
    if isinstance(each, tuple(_FROZEN)) and type(each).__name__ in FORMULAS
}
lazy_classes(*DISTRIBUTIONS, *_FROZEN.values())


class Member(NamedTuple):
    """A distribution with its parameters."""

    formulas: Distribution
    low: Any
    high: Any
    loc: Array | None
    scale: Array | None  # NaN wherever any parameter is bad, which makes the result so
    is_scaled: bool  # else the scale is 1 or NaN

    def standardised(self, x: Array) -> Array:
        """It is rounded as SciPy's is, since that decides the ends of the support."""
        x = cast(x, F64) if self.loc is None and x.dtype != F64 else x
        x = x if self.loc is None else x - self.loc
        if self.scale is not None:
            x = x / self.scale if self.is_scaled else x * self.scale
        return x if x.dtype == F64 else cast(x, F64)


@functools.cache
def _signature(kind: type) -> inspect.Signature:
    if kind not in DISTRIBUTIONS:
        raise Unsupported(f"there are no formulas for {kind.__name__.removesuffix('_gen')}")
    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    shapes = [parameter(field.name) for field in dataclasses.fields(DISTRIBUTIONS[kind])]  # type: ignore[arg-type]
    optional = ("loc",) if issubclass(kind, stats.rv_discrete) else ("loc", "scale")
    return inspect.Signature([*shapes, *[parameter(name, default=None) for name in optional]])


def _bound(kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return _signature(kind).bind(*args, **kwargs).arguments


def _real(value: Any) -> Array:
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise Unsupported(f"it is compiled for real numbers, and is given {array.dtype}")
    return array


def _member(dist: Any, kind: type, given: Mapping[str, Any]) -> Member:
    if not math.isnan(specialise(dist.badvalue)):
        raise Unsupported("the distribution has a `badvalue` of its own")
    arrays = {name: _real(value) for name, value in given.items()}
    loc, scale = arrays.pop("loc", None), arrays.pop("scale", None)
    formulas = DISTRIBUTIONS[kind](**{name: cast(shape, F64) for name, shape in arrays.items()})
    low, high = formulas.support() or (specialise(dist.a), specialise(dist.b))
    is_valid = formulas.is_valid()
    if scale is not None:
        return Member(formulas, low, high, loc, xp.where((scale > 0) & is_valid, scale, math.nan), True)
    return Member(formulas, low, high, loc, xp.where(is_valid, 1.0, math.nan) if arrays else None, False)


def _density(member: Member, method: str, z: Array, is_discrete: bool) -> Array:
    result, fill = getattr(member.formulas, method)(z), _OUTSIDE[method][0]
    if member.is_scaled:
        result = result / member.scale if method == "pdf" else result - xp.log(cast(member.scale, F64))  # type: ignore[arg-type]
    if is_discrete:
        result = xp.where(xp.floor(z) < z, fill, xp.minimum(result, 1) if method == "pdf" else result)
    if member.formulas.is_open:
        return xp.where((z <= member.low) | (z >= member.high), fill, result)
    for end, is_beyond in ((member.low, xp.less), (member.high, xp.greater)):
        if isinstance(end, Array) or math.isfinite(end):
            result = xp.where(is_beyond(z, end), fill, result)
    return result


def _probability(member: Member, method: str, z: Array, is_discrete: bool) -> Array:
    below, above = _OUTSIDE[method]
    inside = getattr(member.formulas, method)(xp.floor(z) if is_discrete else z)
    is_below = z < member.low if is_discrete else z <= member.low
    return xp.where(is_below, below, xp.where(z >= member.high, above, inside))


def _quantile(member: Member, method: str, q: Array, is_discrete: bool) -> Array:
    q = cast(q, F64)
    below, above = (q, 1 - q) if method == "ppf" else (1 - q, q)
    ends = xp.where(below == 0, member.low - is_discrete, xp.where(above == 0, member.high, math.nan))
    z = xp.where((q > 0) & (q < 1), member.formulas.quantile(below, above), ends)
    z = z if member.scale is None else z * member.scale
    return z if member.loc is None else z + member.loc


def _evaluate(method: str, dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = class_of(dist)
    x, *rest = args or [kwargs.pop(name) for name in "xkq" if name in kwargs]
    given, is_discrete = _bound(kind, rest, kwargs), issubclass(kind, stats.rv_discrete)

    def on_arrays(x: Any, *values: Any) -> Array:
        member = _member(dist, kind, dict(zip(given, values)))
        if method not in _OUTSIDE:
            result = _quantile(member, method, _real(x), is_discrete)
        else:
            rule = _density if "pdf" in method else _probability
            result = rule(member, method, member.standardised(_real(x)), is_discrete)
        return as_scalar(copy(result, c_order(result)))

    operands = [as_operand(as_data(value)) for value in (x, *given.values())]
    return selections.each(on_arrays, operands) if Selection in map(type, operands) else on_arrays(*operands)


def _evaluate_frozen(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    (x,) = *args, *kwargs.values()  # whose name differs, and has been checked
    shapes, keywords = unwrapped((frozen.args, frozen.kwds))
    return _evaluate(method, frozen.dist, x, *shapes, **keywords)


@lazy(stats.rv_continuous.__call__, stats.rv_continuous.freeze, role=Role.METHOD)
def _freeze(dist: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy copies the distribution, which takes far longer than most kernels. A trace does without."""
    kind = class_of(dist)
    given = _bound(kind, args, kwargs)
    attributes: dict[str, Any] = {"args": args, "kwds": kwargs}
    if is_real(dist):
        ends = dist._get_support(*[value for name, value in given.items() if name not in ("loc", "scale")])
        attributes |= {"dist": kind(**dist._updated_ctor_param()), "a": ends[0], "b": ends[1]}
    else:
        attributes |= {"dist": dist, "_unfinished": Unfinished()}
    return make(next(_FROZEN[base] for base in _FROZEN if issubclass(kind, base)), **attributes)


def _rvs(dist: Any, /, *args: Any, size: Any = None, random_state: Any = None, **kwargs: Any) -> Any:
    if is_real(dist):
        raise Unsupported("it draws random numbers")
    kind = class_of(dist)
    if len(args) > (count := len(_signature(kind).parameters)) and size is None:
        args, (size,) = args[:count], args[count:]
    given = {name: _real(as_data(value)) for name, value in _bound(kind, args, kwargs).items()}
    state = generator_of(random_state, lambda: dist._random_state)
    return variates(DISTRIBUTIONS[kind], given, as_data(size), state, issubclass(kind, stats.rv_discrete))


@lazy(type(stats.norm()).rvs, role=Role.METHOD)
def _rvs_frozen(frozen: Any, /, size: Any = None, random_state: Any = None) -> Any:
    if random_state is None and invoke(hasattr, frozen, "_unfinished"):  # SciPy's copy would have its own
        if frozen.dist._ctor_param["seed"] is not None:
            raise Unsupported("the distribution has a seed of its own")
        random_state = np.random
    shapes, keywords = unwrapped((frozen.args, frozen.kwds))
    return _rvs(frozen.dist, *shapes, **keywords, size=size, random_state=random_state)


for _base, _frozen in _FROZEN.items():
    lazy(_base.rvs, role=Role.METHOD)(_rvs)
    for _name, _method in _METHODS.items():
        if hasattr(_base, _name):
            lazy(getattr(_base, _name), role=Role.METHOD)(functools.partial(_evaluate, _method))
            lazy(getattr(_frozen, _name), role=Role.METHOD)(functools.partial(_evaluate_frozen, _method))
