"""The backward rules of `scipy.linalg`. This is imported when one is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from numfuse.arrays.array import Array
from numfuse.arrays.library_calls import by_library, stepping
from numfuse.arrays.numpy.shapes import broadcast, expand_dims, narrow
from numfuse.arrays.rules import xp
from numfuse.arrays.scipy.linalg import eigenproblem, expm_frechet, lu_factor, solving
from numfuse.autodiff import decompositions
from numfuse.autodiff.chain import times
from numfuse.autodiff.cholesky import pull_cholesky
from numfuse.autodiff.matrices import (
    Call,
    Rule,
    adjoint,
    as_row,
    below_diagonal,
    conjugated,
    dot,
    lower_half,
    of_one_triangle,
    solved,
    zero_for_zero,
)
from numfuse.graph.layout import broadcast_shapes


def _again(call: Call, b: Array, **changes: Any) -> Array:
    """The call's solution for another right-hand side."""
    options = call.options | changes | {"check_finite": False}
    return zero_for_zero(
        solving(call.node.attr.options[0], *call.operands[:-1], b, raises=False, **options), b
    )


def _triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    return xp.tril(a, -int(strict)) if lower else xp.triu(a, int(strict))


@conjugated
def _cholesky(call: Call, g: Array) -> Sequence[Array]:
    return [pull_cholesky(call.result, g, not call.options["lower"])]


def _cho_factor(call: Call, g: Array) -> Sequence[Array | None]:
    """Up to version 1.17, SciPy leaves the other triangle as it was."""
    if not linalg.cho_factor(np.eye(2) + 1)[0][1, 0]:
        return _cholesky(call, g)
    return [_cholesky(call, g)[0] + _triangle(g, not call.options["lower"], strict=True)]


@conjugated
def _cho_solve(call: Call, g: Array) -> Sequence[Array]:
    is_lower, x, of_b = call.options["lower"], call.result, _again(call, g)
    lower = xp.tril(call.operands[0] if is_lower else adjoint(call.operands[0]))
    of_lower = -xp.tril(dot(of_b, dot(adjoint(x), lower)) + dot(x, dot(adjoint(of_b), lower)))
    return of_lower if is_lower else adjoint(of_lower), of_b


def _through_system(call: Call, g: Array) -> tuple[Array, Array]:
    """The conjugate cotangents of the matrix and the right-hand side, for a solver that takes `trans`."""
    trans = call.options["trans"]
    of_b = _again(call, g.conj(), trans=0).conj() if trans == 1 else _again(call, g, trans=2 - trans)
    of_matrix = -dot(of_b, adjoint(call.result))
    return (of_matrix, of_matrix.mT, adjoint(of_matrix))[trans], of_b


@conjugated
def _solve_triangular(call: Call, g: Array) -> Sequence[Array]:
    of_a, of_b = _through_system(call, g)
    return _triangle(of_a, call.options["lower"], call.options["unit_diagonal"]), of_b


# LU factors


def _rows_of_pivots(pivots: Any) -> Any:
    """For each row of the factors, the row of the matrix that it came from. Both are columns."""
    rows = np.empty(pivots.shape, np.intp)
    for index in np.ndindex(pivots.shape[:-2]):
        order = list(range(pivots.shape[-2]))
        for k, other in enumerate(pivots[index][:, 0].tolist()):
            order[k], order[other] = order[other], order[k]
        rows[index][:, 0] = order
    return rows


@stepping(_rows_of_pivots)
def _rows(pivots: Array) -> Array:
    return by_library(_rows_of_pivots, [pivots], {}, [pivots.dims])


def _picked(a: Array, rows: Array) -> Array:
    shape = broadcast_shapes(a.dims, rows.dims)
    return xp.take_along_axis(broadcast(a, shape), broadcast(rows, (*shape[:-1], 1)), -2)


def _factors(lu: Array) -> tuple[Array, Array]:
    return xp.where(below_diagonal(*lu.dims[-2:]) == 0, 1, xp.tril(lu)), xp.triu(lu)


@conjugated
def _lu_solve(call: Call, g: Array) -> Sequence[Array | None]:
    (lu, pivots, _), (of_a, of_b) = call.operands, _through_system(call, g)
    (lower, upper), of_product = _factors(lu), _picked(of_a, _rows(pivots))
    return xp.tril(dot(of_product, adjoint(upper)), -1) + xp.triu(dot(adjoint(lower), of_product)), None, of_b


@conjugated
def _lu_factor(call: Call, g: Array, _: None = None) -> Sequence[Array]:
    (lu,), pivots = call.results, lu_factor(call.operands[0], check_finite=False, raises=False)[1]
    lower, upper = _factors(lu)
    middle = xp.tril(dot(adjoint(lower), xp.tril(g, -1)), -1) + xp.triu(dot(xp.triu(g), adjoint(upper)))
    options = {"raises": False, "check_finite": False}
    left = solving(linalg.solve_triangular, lu, middle, trans=2, lower=True, unit_diagonal=True, **options)
    both = solving(
        linalg.solve_triangular, lu, adjoint(left), trans=0, lower=False, unit_diagonal=False, **options
    )
    return [_picked(adjoint(both), xp.argsort(_rows(expand_dims(pivots, -1)), -2))]


# The general solver

_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "upper triangular": (0, None),
    "lower triangular": (None, 0),
}
_HERMITIAN, _SYMMETRIC = ("pos", "positive definite", "her", "hermitian"), ("sym", "symmetric")


def _in_band(a: Array, below: int | None, above: int | None) -> Array:
    a = a if below is None else xp.triu(a, -below)
    return a if above is None else xp.tril(a, above)


@conjugated
def _solve(call: Call, g: Array) -> Sequence[Array]:
    """Only the part of the matrix that `assume_a` has SciPy read gets a cotangent."""
    structure, is_lower, is_transposed = map(call.options.get, ("assume_a", "lower", "transposed"))
    band, a = _BANDS.get(str(structure), (None, None)), call.operands[0]
    mirrored = adjoint if structure in _HERMITIAN else lambda x: x.mT
    if is_mirrored := structure in _HERMITIAN + _SYMMETRIC:
        half = lower_half(a) if is_lower else lower_half(a.mT).mT
        a = half + mirrored(half)
    a = _in_band(a, *band)
    of_b = solved(a.conj() if is_transposed else adjoint(a), g)
    of_a = -dot(of_b, adjoint(call.result))
    of_a = _in_band(of_a.mT if is_transposed else of_a, *band)
    if is_mirrored:
        of_a = of_a + mirrored(of_a)
        of_a = lower_half(of_a) if is_lower else lower_half(of_a.mT).mT
    return of_a, of_b


# The exponential


def _expm(call: Call, g: Array) -> Sequence[Array]:
    return [expm_frechet(call.operands[0].mT, g)]


def _expm_frechet(call: Call, g: Array) -> Sequence[Array]:
    """The derivative along `e` is the upper right block of the exponential of `[[a, e], [0, a]]`."""
    a, e, g = xp.broadcast_arrays(*call.operands, g)
    side, zero = a.dims[-1], xp.zeros_like(g)

    def blocks(*rows: list[Array]) -> Array:
        return xp.concatenate([xp.concatenate(row, -1) for row in rows], -2)

    both = expm_frechet(blocks([a, e], [zero, a]).mT, blocks([zero, g], [zero, zero]))
    return both[..., :side, :side] + both[..., side:, side:], expm_frechet(a.mT, g)


# Eigenvalues


@conjugated
def _eigh(call: Call, of_values: Array | None, of_vectors: Array | None = None) -> Sequence[Array]:
    subset, is_upper = call.options["subset"], not call.options["lower"]
    options = call.options | {"eigvals_only": False, "check_finite": False, "raises": False}
    values, vectors = call.results if call.node.has_results else eigenproblem(*call.operands, **options)
    if subset and of_vectors is not None:  # they turn towards the other eigenvectors too
        last, side = vectors.ndim - 1, vectors.dims[-2]
        options.update(subset=None, driver=None)
        values, others = eigenproblem(*call.operands, **options)
        before, after = (
            narrow(others, last, 0, subset[0]),
            narrow(others, last, subset[1] + 1, side - subset[1] - 1),
        )
        vectors = xp.concatenate([before, vectors, after], -1)
        of_values, of_vectors = (
            g if g is None else xp.pad(g, [*[(0, 0)] * (g.ndim - 1), (subset[0], side - subset[1] - 1)])
            for g in (of_values, of_vectors)
        )
    middles = [decompositions.eigen_middle(call, values, vectors, of_values, of_vectors)]
    if len(call.operands) == 2:
        middles.append(-times(middles[0], as_row(values)))
        if of_vectors is not None:  # their lengths are measured with the second matrix
            stretches = as_row(times(vectors.conj(), of_vectors).sum(-2)) * 0.5
            middles[1] = middles[1] - xp.where(below_diagonal(*middles[1].dims[-2:]) == 0, stretches, 0)
    return [of_one_triangle(dot(vectors, middle, adjoint(vectors)), is_upper) for middle in middles]


RULES: dict[str, Rule] = {
    "cholesky": _cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "solve_triangular": _solve_triangular,
    "lu_factor": _lu_factor,
    "lu_solve": _lu_solve,
    "solve": _solve,
    "inv": decompositions.RULES["inv"],
    "det": decompositions.RULES["det"],
    "expm": _expm,
    "expm_frechet": _expm_frechet,
    "eigh": _eigh,
}
