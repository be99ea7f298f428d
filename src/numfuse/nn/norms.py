"""The normalizations. Each normalizes, scales and shifts, adds a residual, and activates, in that order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.autodiff.state import store_state
from numfuse.nn.activations import Activation, activate
from numfuse.nn.options import (
    NormAlgo,
    NormMode,
    Tensor,
    axis_of,
    floats,
    listed,
    member,
    position_axes,
    working,
)
from numfuse.nn.standardising import normalised, standardised
from numfuse.nn.statistics import Statistics, takes_one_pass
from numfuse.tracing.jit import jit
from numfuse.tracing.transforms import stop_gradient

Algo = NormAlgo | int | str | None


def _checked(name: str, x: Tensor, eps: float, residual: Tensor | None, algo: Algo) -> str | None:
    if not eps >= 0:
        raise ValueError(f"{name}: eps is {eps}, but must not be negative")
    if residual is not None and np.shape(residual) != x.shape:
        raise ValueError(f"{name}: residual has shape {np.shape(residual)}, but x has {x.shape}")
    return None if algo is None else member(name, NormAlgo, algo).name.lower()


def _spread(name: str, role: str, values: Tensor | None, x: Tensor, axes: Sequence[int]) -> Tensor | None:
    """A parameter with one entry for each index of `axes`, as a view that broadcasts against `x`."""
    if values is None:
        return None
    values = np.asarray(values)
    wanted, spread = (
        tuple([x.shape[k] for k in axes]),
        tuple([n if k in axes else 1 for k, n in enumerate(x.shape)]),
    )
    if values.shape in (wanted, spread):
        return values.reshape(spread)
    found = f"{name}: {role} has shape {values.shape}"
    if len(axes) > 1:
        raise ValueError(f"{found}, but axes {tuple(axes)} of x {x.shape} have {wanted}")
    hint = "\nFor channels-last data, pass axis=-1." if values.shape == x.shape[-1:] else ""
    raise ValueError(f"{found}, but axis {axes[0]} of x {x.shape} has {wanted[0]} entries.{hint}")


def _finished(name: str, y: Tensor, x: Tensor, residual: Tensor | None, activation: Activation) -> Tensor:
    y = y if residual is None else y + np.asarray(residual).astype(y.dtype)
    return activate(name, y, activation).astype(x.dtype)


@jit
def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    *,
    training: bool,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
    mode: NormMode | int | str = NormMode.PER_CHANNEL,
    residual: Tensor | None = None,
    activation: Activation = None,
    algo: Algo = None,
    return_stats: bool = False,
) -> Any:
    """Normalize over the batch, which is axis 0, and per channel also over the positions.

    Training uses the batch's statistics, and moves the running ones towards them by `momentum`, in place;
    the running variance is the unbiased one. Inference uses the running statistics. With `return_stats`, the
    result is `(y, mean, inverse_std)`.
    """
    name, x = "batch_norm", floats("batch_norm", x)
    chosen = _checked(name, x, eps, residual, algo)
    positions = position_axes(name, x, axis)
    axes = (0, *positions) if member(name, NormMode, mode) is NormMode.PER_CHANNEL else (0,)
    kept, count = [k for k in range(x.ndim) if k not in axes], math.prod([x.shape[k] for k in axes])
    weight, bias = _spread(name, "weight", weight, x, kept), _spread(name, "bias", bias, x, kept)
    mean, variance = (
        _spread(name, "running_mean", running_mean, x, kept),
        _spread(name, "running_var", running_var, x, kept),
    )
    if training:
        _check_running(running_mean, running_var, count, momentum)
        y, mean, variance, inverse_std, excess = normalised(x, weight, bias, (axes, count), eps, chosen, True)
        mean = mean if excess is None else mean + excess
    elif mean is None or variance is None:
        raise ValueError(
            f"{name}: inference needs running_mean and running_var. Pass them, or training=True."
        )
    else:
        mean, variance = [each.astype(np.result_type(working(each), working(x))) for each in (mean, variance)]
        inverse_std = 1 / np.sqrt(variance + eps)
        y = standardised(working(x), Statistics(mean, variance, inverse_std), weight, bias)
    y = _finished(name, y, x, residual, activation)
    if training and running_mean is not None:
        _move("running_mean", running_mean, mean, momentum)
    if training and running_var is not None:
        _move("running_var", running_var, variance * (count / (count - 1)), momentum)
    if not return_stats:
        return y
    dtype = working(x).dtype
    return y, np.squeeze(mean, axes).astype(dtype), np.squeeze(inverse_std, axes).astype(dtype)


def _check_running(mean: Tensor | None, variance: Tensor | None, count: int, momentum: float) -> None:
    """Whatever can go wrong does so before the first statistic changes."""
    if not 0 <= momentum <= 1:
        raise ValueError(f"batch_norm: momentum is {momentum}, but must be from 0 to 1")
    for role, running, least in (("running_mean", mean, 1), ("running_var", variance, 2)):
        if running is None:
            continue
        if not hasattr(running, "dtype") or running.dtype.kind not in "fV":
            raise TypeError(f"batch_norm: {role} is updated in place, so it must be an array of floats")
        if count < least:
            raise ValueError(
                f"batch_norm: {role} needs at least {least} values per channel, but there is {count}. "
                "Use a larger batch, or training=False."
            )
        running[:0] = 0  # raises if it is read-only


def _move(role: str, running: Tensor, batch: Tensor, momentum: float) -> None:
    moved = (1 - momentum) * working(running) + momentum * stop_gradient(batch).reshape(running.shape)
    store_state(running, moved, role)


def _over_axes(
    name: str, x: Tensor, weight: Any, bias: Any, axis: int | Sequence[int], eps: float, algo: str | None
) -> Tensor:
    axes = tuple(sorted([axis_of(name, x, k) for k in listed(axis)]))
    weight, bias = _spread(name, "weight", weight, x, axes), _spread(name, "bias", bias, x, axes)
    groups = axes, math.prod([x.shape[k] for k in axes])
    return normalised(x, weight, bias, groups, eps, algo, name == "layer_norm")[0]


@jit
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
    algo: Algo = None,
) -> Tensor:
    """Normalize over `axis`, which may be several. The parameters have the shape of those axes."""
    name, x = "layer_norm", floats("layer_norm", x)
    y = _over_axes(name, x, weight, bias, axis, eps, _checked(name, x, eps, residual, algo))
    return _finished(name, y, x, residual, activation)


@jit
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
    algo: Algo = None,
) -> Tensor:
    """Divide by the root of the mean square over `axis`, without centring."""
    name, x = "rms_norm", floats("rms_norm", x)
    y = _over_axes(name, x, weight, bias, axis, eps, _checked(name, x, eps, residual, algo))
    return _finished(name, y, x, residual, activation)


def _in_groups(
    name: str, x: Tensor, size: int, weight: Any, bias: Any, axis: int, eps: float, algo: str | None
) -> Tensor:
    """Each sample normalized over its positions and each run of `size` channels."""
    positions, axis = position_axes(name, x, axis), axis_of(name, x, axis)
    weight, bias = _spread(name, "weight", weight, x, [axis]), _spread(name, "bias", bias, x, [axis])

    def grouped(array: Tensor | None) -> Tensor | None:
        if array is None:
            return None
        return array.reshape((*array.shape[:axis], x.shape[axis] // size, size, *array.shape[axis + 1 :]))

    count = math.prod([x.shape[k] for k in positions])
    if axis == x.ndim - 1 and takes_one_pass(x):  # so that packets run across the groups
        return normalised(x, weight, bias, (tuple(positions), count, size), eps, algo, True)[0]
    groups = tuple(sorted([axis + 1, *[k + (k > axis) for k in positions]])), count * size
    return normalised(grouped(x), grouped(weight), grouped(bias), groups, eps, algo, True)[0].reshape(x.shape)


@jit
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
    algo: Algo = None,
) -> Tensor:
    """Normalize each sample over its positions and each of `groups` runs of the channels on `axis`."""
    name, x = "group_norm", floats("group_norm", x)
    channels = x.shape[axis_of(name, x, axis)]
    if not isinstance(groups, (int, np.integer)) or not 0 < groups <= channels or channels % groups:
        raise ValueError(
            f"{name}: the {channels} channels on axis {axis} of x {x.shape} do not make {groups!r} groups"
        )
    y = _in_groups(
        name, x, channels // int(groups), weight, bias, axis, eps, _checked(name, x, eps, residual, algo)
    )
    return _finished(name, y, x, residual, activation)


@jit
def instance_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = 1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
    algo: Algo = None,
) -> Tensor:
    """Normalize each channel of each sample over its positions."""
    name, x = "instance_norm", floats("instance_norm", x)
    y = _in_groups(name, x, 1, weight, bias, axis, eps, _checked(name, x, eps, residual, algo))
    return _finished(name, y, x, residual, activation)
