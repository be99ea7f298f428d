"""Counter-based random numbers. An element depends on the seed and its position alone, so draws fuse."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from numfuse.arrays.intrinsics import ensure, operation
from numfuse.nn.options import Tensor, floats, listed, working
from numfuse.ops.draws import STEP
from numfuse.tracing.jit import jit

Seed: TypeAlias = int | Sequence[int]
Shape: TypeAlias = int | Sequence[int] | None
_LARGEST_MEAN = 1e12  # beyond this, rounding would show in the test that accepts a Poisson draw


def _states(name: str, seed: Seed, shape: Shape, *parameters: Any) -> Tensor:
    """The generator's state for each element, in C order."""
    shapes = [np.shape(parameter) for parameter in parameters]
    shape = np.broadcast_shapes(*shapes) if shape is None else np.broadcast_shapes(shape)
    if np.broadcast_shapes(shape, *shapes) != shape:
        raise ValueError(f"{name}: parameters of shapes {shapes} do not broadcast to {shape}")
    key: Any = np.zeros((), np.uint64)
    for part in listed(seed):
        if not isinstance(part, (int, np.integer)) or (isinstance(part, int) and not 0 <= part < 2**64):
            raise ValueError(
                f"{name}: the seed is {seed!r}, but must be one or more integers in range(2**64)"
            )
        number = np.full((), part, np.uint64 if isinstance(part, int) else None).astype(np.uint64)
        key = operation("random_bits", np.uint64, np.add(np.add(key, number), np.uint64(STEP)))
    steps = np.arange(1, math.prod(shape) + 1).astype(np.uint64)
    return (key + steps * np.uint64(STEP)).reshape(shape)


def _float_type(name: str, dtype: Any) -> Any:
    if np.dtype(dtype) not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise TypeError(f"{name}: dtype is {np.dtype(dtype)}, but must be float32 or float64")
    return np.dtype(dtype)


@jit
def uniform(
    seed: Seed, shape: Shape = None, low: Any = 0.0, high: Any = 1.0, dtype: Any = np.float64
) -> Tensor:
    """Uniform from `low` up to `high`."""
    fractions = operation(
        "random_uniform", _float_type("uniform", dtype), _states("uniform", seed, shape, low, high)
    )
    return (low + (high - low) * fractions).astype(dtype)


@jit
def normal(
    seed: Seed, shape: Shape = None, loc: Any = 0.0, scale: Any = 1.0, dtype: Any = np.float64
) -> Tensor:
    """Normal, with mean `loc` and standard deviation `scale`."""
    ensure(scale >= 0, "normal: scale must not be negative or NaN")
    draws = operation(
        "random_normal", _float_type("normal", dtype), _states("normal", seed, shape, loc, scale)
    )
    return (loc + scale * draws).astype(dtype)


@jit
def exponential(seed: Seed, shape: Shape = None, scale: Any = 1.0, dtype: Any = np.float64) -> Tensor:
    """Exponential, with mean `scale`."""
    ensure(scale >= 0, "exponential: scale must not be negative or NaN")
    states = _states("exponential", seed, shape, scale)
    return (scale * operation("random_exponential", _float_type("exponential", dtype), states)).astype(dtype)


@jit
def gamma(
    seed: Seed, shape: Shape = None, alpha: Any = 1.0, scale: Any = 1.0, dtype: Any = np.float64
) -> Tensor:
    """Gamma, with the shape parameter `alpha` and mean `alpha * scale`."""
    ensure((alpha >= 0) & (scale >= 0), "gamma: alpha and scale must not be negative or NaN")
    states, alphas = _states("gamma", seed, shape, alpha, scale), np.full(np.shape(alpha), alpha, np.float64)
    return (scale * operation("random_gamma", np.float64, states, alphas)).astype(_float_type("gamma", dtype))


@jit
def poisson(seed: Seed, shape: Shape = None, lam: Any = 1.0) -> Tensor:
    """Poisson counts with mean `lam`, as int64."""
    ensure((lam >= 0) & (lam <= _LARGEST_MEAN), "poisson: lam must be from 0 to 1e12")
    states, means = _states("poisson", seed, shape, lam), np.full(np.shape(lam), lam, np.float64)
    return operation("random_poisson", np.float64, states, means).astype(np.int64)


@jit
def integers(seed: Seed, shape: Shape = None, low: Any = 0, high: Any = 2, dtype: Any = np.int64) -> Tensor:
    """Uniform on `range(low, high)`."""
    limits = np.iinfo(dtype)
    ensure(
        (limits.min <= low) & (low < high) & (high - 1 <= limits.max),
        "integers: range(low, high) is empty, or does not fit the dtype",
    )
    states = _states("integers", seed, shape, low, high)
    first, last = [np.full((1, *np.shape(n)), n, dtype).astype(np.uint64) for n in (low, high - 1)]
    first, span = first[0, ...], (last - first + np.uint64(1))[0, ...]
    everything = operation("random_bits", np.uint64, states)  # for when the span, 2**64, has wrapped to zero
    draws = np.where(span == 0, everything, operation("random_below", np.uint64, states, span))
    return np.add(first, draws).astype(dtype)


@jit
def dropout(x: Tensor, rate: float, seed: Seed, *, training: bool = True) -> Tensor:
    """In training, an element is zero with probability `rate`; the others are scaled to keep the mean."""
    x = floats("dropout", x)
    if not 0 <= rate <= 1:
        raise ValueError(f"dropout: rate is {rate}, but must be from 0 to 1")
    if not training:
        return x
    kept = operation("random_uniform", np.float32, _states("dropout", seed, x.shape)) >= rate
    return np.where(kept, working(x) * (1 / (1 - rate) if rate < 1 else 0.0), 0).astype(x.dtype)
