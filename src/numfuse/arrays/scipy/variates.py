"""Random variates of `scipy.stats`. They take from the generator's stream just what SciPy takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect
from numfuse.arrays.objects import attribute, class_of, invoke
from numfuse.arrays.operands import as_array, as_shape
from numfuse.arrays.primitives import as_scalar, cast
from numfuse.arrays.rules import xp
from numfuse.arrays.scipy.distributions import Distribution
from numfuse.arrays.symbols import peek
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import F64, I64

# At location 0 and scale 1: the generator's method with its first arguments, or a formula that draws.
_DRAWS: dict[str, Any] = {
    "norm": ("standard_normal",),
    "uniform": ("uniform", 0.0, 1.0),
    "expon": ("standard_exponential",),
    "gamma": ("standard_gamma",),
    "beta": ("beta",),
    "chi2": ("chisquare",),
    "t": ("standard_t",),
    "laplace": ("laplace", 0, 1),
    "logistic": ("logistic",),
    "poisson": ("poisson",),
    "binom": ("binomial",),
    "bernoulli": ("binomial", 1),
    "nbinom": ("negative_binomial",),
    "lognorm": lambda draw, s: xp.exp(s * draw("standard_normal")),
    "halfnorm": lambda draw: abs(draw("standard_normal")),
    "chi": lambda draw, df: xp.sqrt(draw("chisquare", df)),
    "rayleigh": lambda draw: xp.sqrt(draw("chisquare", 2)),
}


def variates(
    formulas: type[Distribution], given: Mapping[str, Array], size: Any, state: Any, is_discrete: bool
) -> Any:
    if (recipe := _DRAWS.get(formulas.__name__)) is None:
        raise Unsupported(f"SciPy draws from {formulas.__name__} in a way of its own")
    shapes = dict(given)
    loc, scale = (
        shapes.pop(name) if name in given else as_array(x) for name, x in (("loc", 0), ("scale", 1))
    )
    if formulas.__name__ == "binom" and shapes["n"].dtype.kind == "f":
        raise Unsupported("the number of trials is a float")
    dims = _dims_of([loc, scale, *shapes.values()], size)
    if shapes or "scale" in given:  # SciPy raises, or draws nothing where the scale is zero
        is_valid = formulas(**{name: cast(shape, F64) for name, shape in shapes.items()}).is_valid()
        expect(((scale >= 0) & is_valid).all() & (scale != 0).any())
    draw = functools.partial(_draw, state, dims)
    standard = recipe(draw, *shapes.values()) if callable(recipe) else draw(*recipe, *shapes.values())
    values = standard * scale + loc
    if not is_discrete:
        return as_scalar(values)
    return cast(values, I64) if dims else varying.as_python(as_scalar(cast(values, I64)))


def _dims_of(parameters: list[Array], size: Any) -> tuple[Any, ...]:
    common = xp.broadcast_arrays(*parameters)[0]
    dims = common.dims if size is None else as_shape(size)
    if common.ndim and (common.dims[0] == 1 or common.dims != dims[len(dims) - common.ndim :]):
        raise Unsupported("the parameters do not have the last axes of the result")
    return dims


def _draw(state: Any, dims: tuple[Any, ...], name: str, *args: Any) -> Array:
    method: Callable[..., Any] = attribute(state, name)
    return as_array(
        invoke(method, *(as_scalar(x) if type(x) is Array else x for x in args), size=dims or None)
    )


def generator_of(random_state: Any, default: Callable[[], Any]) -> Any:
    if random_state is None:
        return default()
    if isinstance(peek(random_state), int | np.integer):
        return invoke(np.random.RandomState, random_state)
    if random_state is not np.random and class_of(random_state) not in (
        np.random.RandomState,
        np.random.Generator,
    ):
        raise Unsupported("`random_state` is neither a seed nor a generator")
    return random_state
