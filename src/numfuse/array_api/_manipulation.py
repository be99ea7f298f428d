"""Manipulation and indexing functions. Those that NumPy answers with a view give one too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numfuse.array_api._calls import Axes, call
from numfuse.arrays.array import Array


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of the arrays, all with their common shape."""
    return call(np.broadcast_arrays, *arrays) if arrays else ()


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that all of these broadcast to."""
    return np.broadcast_shapes(*shapes)


def broadcast_to(x: Array, /, shape: tuple[int, ...]) -> Array:
    """A read-only view of `x` with `shape`."""
    return call(np.broadcast_to, x, shape)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis that they have. `axis=None` flattens them first."""
    return call(np.concatenate, arrays, axis)


def expand_dims(x: Array, /, axis: int | tuple[int, ...] = 0) -> Array:
    """`x` with new axes of length 1."""
    return call(np.expand_dims, x, axis)


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """`x` reversed along `axis`, by default along all."""
    return call(np.flip, x, axis)


def moveaxis(x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Array:
    """`x` with some axes moved, and the others in their order."""
    return call(np.moveaxis, x, source, destination)


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """`x` with its axes in the order `axes`."""
    return call(np.transpose, x, axes)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Each element along `axis`, `repeats` times in a row."""
    counts = call(np.astype, repeats, np.int64) if isinstance(repeats, Array) else repeats
    return call(np.repeat, x, counts, axis)


def reshape(x: Array, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    """The same elements in C order under `shape`, in which one length may be -1."""
    return call(np.reshape, x, shape, copy=copy)


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """`x` shifted along `axis`. What leaves at one end comes back at the other."""
    return call(np.roll, x, shift, axis)


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """`x` without `axis`, which has length 1."""
    return call(np.squeeze, x, axis)


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """The arrays joined along a new axis."""
    return call(np.stack, arrays, axis)


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """All of `x`, repeated along each axis."""
    return call(np.tile, x, repetitions)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`."""
    return call(np.unstack, x, axis=axis)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices of `x` at `indices` along `axis`."""
    return call(np.take, x, indices, axis)


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """From each line of `x` along `axis`, the elements that the same line of `indices` names."""
    return call(np.take_along_axis, x, indices, axis)
