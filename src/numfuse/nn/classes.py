"""Probabilities over classes, and their loss."""

from typing import Any

import numpy as np

from numfuse.arrays.intrinsics import ensure
from numfuse.nn.options import Tensor, axis_of, floats, working
from numfuse.tracing.jit import jit
from numfuse.tracing.transforms import stop_gradient


def _shifted(name: str, x: Tensor, axis: int) -> Tensor:
    x = working(x)
    return x - stop_gradient(x.max(axis_of(name, x, axis), keepdims=True, initial=-np.inf))


@jit
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to one along `axis`."""
    x = floats("softmax", x)
    weights = np.exp(_shifted("softmax", x, axis))
    return (weights * (1 / weights.sum(axis, keepdims=True))).astype(x.dtype)


@jit
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    x = floats("log_softmax", x)
    shifted = _shifted("log_softmax", x, axis)
    return (shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))).astype(x.dtype)


def _matches(name: str, labels: Tensor, classes: int, axis: int, ignored: Any = False) -> Tensor:
    if labels.dtype.kind not in "iu":
        raise TypeError(f"{name}: the labels have the dtype {labels.dtype}, but must be integers")
    ensure(((labels >= 0) & (labels < classes)) | ignored, f"{name}: a label is not in range({classes})")
    labels = np.expand_dims(labels.astype(np.int32), axis)
    numbers = np.arange(classes).astype(np.int32)
    return labels == numbers.reshape((classes,) + (1,) * (labels.ndim - 1 - axis_of(name, labels, axis)))


@jit
def one_hot(labels: Tensor, classes: int, axis: int = -1, dtype: Any = np.float32) -> Tensor:
    """A new axis of `classes` entries, which are 1 at each label and 0 elsewhere."""
    return _matches("one_hot", np.asarray(labels), classes, axis).astype(dtype)


@jit
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    axis: int = -1,
    *,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Tensor:
    """The loss of `logits` against integer labels, or against probabilities of the same shape as they.

    `reduction` is "mean", "sum" or "none". Labels equal to `ignore_index` do not count.
    """
    name, logits, labels = "cross_entropy", floats("cross_entropy", logits), np.asarray(labels)
    axis = axis_of(name, logits, axis)
    classes, cases = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction is {reduction!r}, but must be 'mean', 'sum' or 'none'")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing is {label_smoothing}, but must be from 0 to 1")
    if labels.shape not in (cases, logits.shape):
        raise ValueError(
            f"{name}: the labels have shape {labels.shape}, but logits {logits.shape} with classes on axis "
            f"{axis} need {cases}, or {logits.shape} for probabilities"
        )
    shifted = _shifted(name, logits, axis)
    log_total = np.log(np.exp(shifted).sum(axis))
    ignored = None if ignore_index is None or labels.shape != cases else labels == ignore_index
    if labels.shape == cases:
        chosen = _matches(name, labels, classes, axis, False if ignored is None else ignored)
        losses = log_total - np.where(chosen, shifted, 0).sum(axis)
    else:
        labels = labels.astype(shifted.dtype)
        losses = log_total * labels.sum(axis) - np.where(labels == 0, 0, labels * shifted).sum(axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * (log_total - shifted.mean(axis))
    if ignored is not None:
        losses = np.where(ignored, 0, losses)
    if reduction == "mean":
        losses = losses.sum() / (losses.size if ignored is None else (~ignored).sum())
    return (losses.sum() if reduction == "sum" else losses).astype(logits.dtype)
