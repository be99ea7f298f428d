"""Activations. Each keeps the dtype of its argument."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from numfuse.arrays.intrinsics import operation
from numfuse.nn.options import Tensor, floats, working
from numfuse.tracing.jit import jit

Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None


def _rounded_once(name: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    x = floats(name, x)
    return function(working(x)).astype(x.dtype)


def _expit(x: Tensor) -> Tensor:
    return operation("expit", x.dtype, x)


@jit
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`. Its derivative at zero is zero."""
    return _rounded_once("relu", x, lambda x: np.where(x <= 0, 0, x))


@jit
def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    """`x`, or `slope * x` where that is negative."""
    return _rounded_once("leaky_relu", x, lambda x: np.where(x > 0, x, x * slope))


@jit
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x`, or `alpha * (exp(x) - 1)` where that is negative."""
    return _rounded_once("elu", x, lambda x: np.where(x > 0, x, alpha * np.expm1(x)))


@jit
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function, or with `approximate` its tanh form."""
    if approximate:
        return _rounded_once("gelu", x, lambda x: x * _expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    return _rounded_once("gelu", x, lambda x: x * operation("ndtr", x.dtype, x))


@jit
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _rounded_once("sigmoid", x, _expit)


@jit
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return _rounded_once("silu", x, lambda x: x * _expit(x))


@jit
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    return _rounded_once("softplus", x, lambda x: np.logaddexp(x, 0))


@jit
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _rounded_once("mish", x, lambda x: x * np.tanh(np.logaddexp(x, 0)))


@jit
def hardswish(x: Tensor) -> Tensor:
    """`x * clip(x + 3, 0, 6) / 6`. Its derivative is 0 at -3, and 1 at 3."""
    return _rounded_once(
        "hardswish", x, lambda x: x * np.where(x <= -3, 0, np.where(x >= 3, 6, x + 3)) * (1 / 6)
    )


@jit
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _rounded_once("tanh", x, np.tanh)


_BY_NAME = {
    f.__wrapped__.__name__: f
    for f in (relu, leaky_relu, elu, gelu, sigmoid, silu, softplus, mish, hardswish, tanh)
}


def activate(name: str, x: Tensor, activation: Activation) -> Tensor:
    if not isinstance(activation, str):
        return x if activation is None else activation(x)
    if activation.lower() not in _BY_NAME:
        raise ValueError(
            f"{name}: {activation!r} is not an activation. Pass a function, or one of {[*_BY_NAME]}."
        )
    return _BY_NAME[activation.lower()](x)
