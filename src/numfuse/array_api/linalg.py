"""The linear algebra extension, on stacks of matrices. NumPy computes decompositions on the host."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from numfuse.array_api._calls import Axes, DType, call
from numfuse.array_api._products import matmul, matrix_transpose, tensordot, vecdot
from numfuse.arrays.array import Array

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower, or upper, Cholesky factor of each positive definite matrix."""
    return call(np.linalg.cholesky, x, upper=upper)


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of length 3 along `axis`."""
    moved = [call(np.moveaxis, x, axis, -1) for x in (x1, x2)]
    return call(np.moveaxis, call(np.linalg.cross, *moved), -1, axis)


def det(x: Array, /) -> Array:
    """The determinant of each matrix."""
    return call(np.linalg.det, x)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A read-only view of each matrix's diagonal."""
    return call(np.linalg.diagonal, x, offset=offset)


def _as_complex(x: Array) -> Array:
    """NumPy gives real eigenvalues a real dtype, but the standard's does not depend on the data."""
    return call(np.astype, x, np.result_type(x.dtype, np.complex64), copy=False)


def eig(x: Array, /) -> EigResult:
    """The complex eigenvalues of each matrix, and its eigenvectors as columns."""
    return EigResult(*map(_as_complex, call(np.linalg.eig, x)))


def eigh(x: Array, /) -> tuple[Array, Array]:
    """The rising `eigenvalues` of each Hermitian matrix, and its `eigenvectors` as columns."""
    return call(np.linalg.eigh, x)


def eigvals(x: Array, /) -> Array:
    """The complex eigenvalues of each matrix."""
    return _as_complex(call(np.linalg.eigvals, x))


def eigvalsh(x: Array, /) -> Array:
    """The rising eigenvalues of each Hermitian matrix."""
    return call(np.linalg.eigvalsh, x)


def inv(x: Array, /) -> Array:
    """The inverse of each matrix."""
    return call(np.linalg.inv, x)


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Array:
    """The norm of each matrix."""
    return call(np.linalg.matrix_norm, x, keepdims=keepdims, ord=ord)


def matrix_power(x: Array, n: int, /) -> Array:
    """Each square matrix to the whole power `n`."""
    return call(np.linalg.matrix_power, x, n)


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values of each matrix exceed `rtol` times its largest."""
    return call(np.linalg.matrix_rank, x, rtol=rtol)


def outer(x1: Array, x2: Array, /) -> Array:
    """The outer product of two vectors."""
    return call(np.linalg.outer, x1, x2)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse of each matrix. Singular values up to `rtol` times the largest count as zero."""
    return call(np.linalg.pinv, x, rtol=rtol)


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> tuple[Array, Array]:
    """`Q` with orthonormal columns and upper triangular `R`, whose product is each matrix."""
    return call(np.linalg.qr, x, mode=mode)


def slogdet(x: Array, /) -> tuple[Array, Array]:
    """The `sign` of each determinant, and `logabsdet`, the logarithm of its size."""
    return call(np.linalg.slogdet, x)


def solve(x1: Array, x2: Array, /) -> Array:
    """The solution of `x1 @ solution == x2`."""
    return call(np.linalg.solve, x1, x2)


def svd(x: Array, /, *, full_matrices: bool = True) -> tuple[Array, Array, Array]:
    """The singular value decomposition of each matrix, as `U`, `S` and `Vh`."""
    return call(np.linalg.svd, x, full_matrices=full_matrices)


def svdvals(x: Array, /) -> Array:
    """The falling singular values of each matrix."""
    return call(np.linalg.svdvals, x)


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of each matrix's diagonal."""
    return call(np.linalg.trace, x, offset=offset, dtype=dtype)


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of the vectors along `axis`, by default of all the elements."""
    return call(np.linalg.vector_norm, x, axis=axis, keepdims=keepdims, ord=ord)
