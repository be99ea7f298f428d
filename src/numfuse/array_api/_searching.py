"""Searching, sorting and set functions."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from numfuse.array_api._calls import Axes, Operand, call
from numfuse.arrays.array import Array


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Where the first largest element is, along `axis` or in the flattened array."""
    return call(np.argmax, x, axis=axis, keepdims=keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Where the first smallest element is, along `axis` or in the flattened array."""
    return call(np.argmin, x, axis=axis, keepdims=keepdims)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements along `axis` are not zero."""
    return call(np.count_nonzero, x, axis=axis, keepdims=keepdims)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The coordinates of the elements that are not zero, one vector for each axis."""
    return call(np.nonzero, x)


def searchsorted(
    x1: Array, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    """Where each of `x2` belongs in the vector `x1`, which is sorted, or which `sorter` sorts."""
    return call(np.searchsorted, x1 if sorter is None else x1[sorter], x2, side)


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return call(np.where, condition, x1, x2)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along `axis`. If it is `stable`, equal elements keep their order."""
    if not descending:
        return call(np.argsort, x, axis, stable=stable)
    from_the_end = call(np.argsort, call(np.flip, x, axis), axis, stable=stable)
    return x.shape[axis] - 1 - call(np.flip, from_the_end, axis)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy that is sorted along `axis`."""
    if not descending:
        return call(np.sort, x, axis, stable=stable)
    return call(np.flip, call(np.sort, call(np.flip, x, axis), axis, stable=stable), axis).copy()


def isin(x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`."""
    return call(np.isin, x1, x2, invert=invert)


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct elements in order, where each first is, which each element is, and their counts."""
    return UniqueAll(*call(np.unique, x, True, True, True, equal_nan=False))


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct elements in order, and how often each occurs."""
    return UniqueCounts(*call(np.unique, x, return_counts=True, equal_nan=False))


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct elements in order, and the indices into them that give `x` back."""
    return UniqueInverse(*call(np.unique, x, return_inverse=True, equal_nan=False))


def unique_values(x: Array, /) -> Array:
    """The distinct elements. They are sorted, which scikit-learn relies on."""
    return call(np.unique, x, equal_nan=False)
