"""The linear algebra of the main namespace."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numfuse.array_api._calls import call
from numfuse.arrays.array import Array


def matmul(x1: Array, x2: Array, /) -> Array:
    """`x1 @ x2`."""
    return call(np.matmul, x1, x2)


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    return call(np.matrix_transpose, x)


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    """The sum of products over paired axes: those listed, or the last of `x1` and the first of `x2`."""
    return call(np.tensordot, x1, x2, axes)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along `axis`."""
    return call(np.vecdot, x1, x2, axis=axis)
