"""Matrices built from others: triangles, diagonals, Kronecker products and powers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.creation import array, creating, ones, zeros
from numfuse.arrays.numpy.shapes import diagonal, expand_dims, ravel, reshape
from numfuse.arrays.operands import as_array, as_arrays, as_dtype, as_shape, as_size
from numfuse.arrays.primitives import assign, cast, iota
from numfuse.arrays.rules import lazy, xp
from numfuse.errors import Unsupported
from numfuse.ops.dtypes import I64

_MOST_POWERS = 32


def _below_diagonal(rows: Any, columns: Any, k: Any) -> Array:
    """How far each element lies below the k-th diagonal."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    return expand_dims(iota(rows) + as_size(k), 1) - iota(columns)


@creating(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(_below_diagonal(N, M, k) == 0, as_dtype(dtype))


creating(np.identity)(lambda n, dtype=float: eye(n, dtype=dtype))


@creating(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(_below_diagonal(N, M, k) >= 0, as_dtype(dtype))


def _triangle(lower: bool, m: Any, k: Any = 0) -> Array:
    m = as_array(m)
    below = _below_diagonal(m.dims[-min(m.ndim, 2)], m.dims[-1], k)  # a vector is every row of a square
    return xp.where(below >= 0 if lower else below <= 0, m, zeros((), m.dtype))


lazy(np.tril)(functools.partial(_triangle, True))
lazy(np.triu)(functools.partial(_triangle, False))


@lazy(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    (length,) = v.dims
    result = zeros((length + abs(as_size(k)),) * 2, v.dtype)
    line = diagonal(result, k)
    line.writeable = True
    assign(line, v)
    return result


lazy(np.diagflat)(lambda v, k=0: diag(ravel(v), k))


@lazy(np.kron)
def kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return xp.multiply(array(a, copy=None, ndmin=b.ndim), b)
    rank = max(a.ndim, b.ndim)
    blocks, within = ((1,) * (rank - each.ndim) + each.dims for each in (a, b))
    left = reshape(a, [size for extent in blocks for size in (extent, 1)])
    right = reshape(b, [size for extent in within for size in (1, extent)])
    return reshape(left * right, [m * n for m, n in zip(blocks, within)])


@lazy(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    x = as_array(x)
    (length,) = x.dims
    count = int(length if N is None else as_size(N))
    if count > _MOST_POWERS:
        raise Unsupported(f"it is compiled for up to {_MOST_POWERS} columns")
    result = ones((length, count), np.promote_types(x.dtype, I64))
    power = base = cast(x, result.dtype)
    for exponent in range(1, count):
        assign(result[:, exponent if increasing else count - 1 - exponent], power)
        power = power * base
    return result


@lazy(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Array:
    a, exponent = as_array(a), int(as_size(n))
    if exponent < 1 or a.dims[-1] != a.dims[-2]:
        raise Unsupported("it is compiled for positive powers of square matrices")
    if exponent == 3:  # NumPy's order
        return a @ a @ a
    squares = [a]
    while exponent >> len(squares):
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(xp.matmul, [square for bit, square in enumerate(squares) if exponent >> bit & 1])


@lazy(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    factors = as_arrays(arrays)
    if len(factors) not in (2, 3) or any(factor.ndim != 2 for factor in factors):
        raise Unsupported("it is compiled for two or three matrices")
    if len(factors) == 2:
        return xp.dot(*factors)
    a, b, c = factors
    (rows, first), (second, columns) = a.dims, c.dims
    left_is_cheaper = rows * second * (first + columns) < first * columns * (rows + second)
    return xp.dot(xp.dot(a, b), c) if left_is_cheaper else xp.dot(a, xp.dot(b, c))


@lazy(np.linalg.outer)
def _outer(x1: Any, x2: Any) -> Array:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise ValueError("the operands are not vectors")
    return xp.outer(as_array(x1), x2)


lazy(np.linalg.tensordot)(lambda x1, x2, *, axes=2: xp.tensordot(as_array(x1), x2, axes))
