"""The backward rules of opaque nodes: matrix products, linear algebra, FFTs and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.opaque import by_numpy
from numfuse.arrays.numpy.products import matrix_product
from numfuse.arrays.numpy.shapes import broadcast, expand_dims, narrow
from numfuse.arrays.operands import as_typed
from numfuse.arrays.primitives import iota
from numfuse.arrays.rules import xp
from numfuse.autodiff.chain import over, times
from numfuse.autodiff.cotangents import Cotangent, Sums, part_of, unbroadcast
from numfuse.autodiff.movement import add_along
from numfuse.autodiff.tape import refusal, tape_now
from numfuse.graph.layout import broadcast_shapes
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int


def backward_opaque(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    name, operand = node.attr.name, node.operands[0]
    if name in _RULES:
        _RULES[name](sums, node, cotangent)
    elif name in _OF_ONE_MATRIX:
        a, y, options = sums.tape.value(operand), sums.tape.value(node), dict(node.attr.options[1])
        rule = _OF_ONE_MATRIX[name]
        sums.add(operand, cotangent.mapped(lambda g: rule(broadcast(g, y.dims), y, a, **options)))
    else:
        raise _no_derivative(node)


def backward_results(sums: Sums, node: Node, results: Sequence[Node]) -> None:
    """For a function with two results, of which `results` have cotangents."""
    name, operand = node.attr.name, node.operands[0]
    if name not in _OF_PAIRS:
        raise _no_derivative(node)
    given = {each.attr: broadcast(g.total(), each.shape) for each in results if (g := sums.pop(each))}
    a, options = sums.tape.value(operand), dict(node.attr.options[1])
    if name == "eigh":
        options["are_multiplied"] = _multiplies_its_results(sums, node)
    sums.add(operand, Cotangent(_OF_PAIRS[name](given.get(0), given.get(1), a, **options)))


def _multiplies_its_results(sums: Sums, pair: Node) -> bool:
    """Whether an array is made of products of the two results, as in `V * f(w)`."""
    parts: dict[Node, set[int]] = {}
    for node in sums.scope.nodes:
        if pair in node.operands:
            parts[node] = {node.attr}
        elif found := [parts[operand] for operand in node.operands if operand in parts]:
            parts[node] = set().union(*found)
            is_product = node.opcode == Opcode.OPAQUE or node.attr in ("multiply", "divide")
            if is_product and len(found) == len(parts[node]) == 2 and node.shape:
                return True
    return False


def _no_derivative(node: Node) -> Exception:
    return refusal(
        node, f"{node.attr.name} has no derivative. Give it one with nf.custom_vjp, or use nf.stop_gradient."
    )


def _dot(a: Array, b: Array) -> Array:
    """A matrix product in each of whose terms zero wins."""
    tape = tape_now()
    is_probed = any(scope.is_probe for scope in tape.scopes_of([a.cell.value, b.cell.value]))
    if is_probed or not tape.recorder.device:  # what a probe passes through is only transposed
        return matrix_product(a, b, strong=True)
    # A GPU's tiles multiply plainly, so they get the finite numbers, and the others are followed apart.
    left, right = (xp.where(xp.isfinite(x), x, 0) for x in (a, b))
    product = matrix_product(left, right, strong=True)
    return xp.where(_spoils(a, b) | _spoils(b.mT, a.mT).mT, np.nan, product)


def _spoils(a: Array, b: Array) -> Array:
    """Where in `a @ b` an infinity or NaN of `b` may have met something other than zero."""
    is_bad = ~xp.isfinite(b)
    return ((a != 0) & is_bad.any(-1)[..., None, :]).any(-1, keepdims=True) & is_bad.any(-2, keepdims=True)


def _matmul(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    (left, right), g = node.operands, broadcast(cotangent.value, node.shape)
    value = sums.tape.value
    for position, operand in enumerate(node.operands):
        if sums.wants(operand):
            result = _dot(value(left).mT, g) if position else _dot(g, value(right).mT)
            sums.add(operand, unbroadcast(Cotangent(result, cotangent.factor), result.dims, operand))


def _solved(a: Array, b: Array) -> Array:
    """The forward pass has shown that `a` is regular, so this is no effect, and is dropped if unused."""
    shape = (*broadcast_shapes(a.dims[:-2], b.dims[:-2]), *b.dims[-2:])
    x = by_numpy(np.linalg.solve, [a, b], {}, [shape])
    return xp.where(xp.isnan(x) & (b == 0).all(-2, keepdims=True), 0, x)  # zero wins here too


def _solve(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    a, b = node.operands
    g, x = broadcast(cotangent.value, node.shape), sums.tape.value(node)
    if is_vector := len(b.shape) == 1:
        g, x = expand_dims(g, -1), expand_dims(x, -1)
    adjoint = _solved(sums.tape.value(a).mT, g)
    for operand, result in ((a, -_dot(adjoint, x.mT)), (b, adjoint[..., 0] if is_vector else adjoint)):
        if sums.wants(operand):
            sums.add(operand, unbroadcast(Cotangent(result, cotangent.factor), result.dims, operand))


def _resized(x: Array, axis: int, length: Int) -> Array:
    if length <= x.dims[axis]:
        return narrow(x, axis, 0, length)
    return xp.pad(x, [(0, length - x.dims[axis] if k == axis else 0) for k in range(x.ndim)])


def _fft(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    """The matrix of a transform is symmetric, so it is its own transpose."""
    (name, given, axis, norm), (operand,) = node.attr.options, node.operands
    extent = operand.shape[axis]

    def transposed(g: Array) -> Array:
        g = broadcast(g, node.shape)
        if name == "rfft":
            g = _resized(g, axis, extent if given is None else given)
        result = getattr(xp.fft, name.replace("r", ""))(g, axis=axis, norm=norm)
        if name == "irfft":  # all but the first and the middle frequency count twice
            length = g.dims[axis]
            frequencies = expand_dims(iota(length // 2 + 1), tuple(range(1, g.ndim - axis)))
            half = narrow(result, axis, 0, length // 2 + 1)
            result = xp.where((frequencies == 0) | (frequencies * 2 == length), half, half + half)
        return _resized(result, axis, extent)

    sums.add(operand, cotangent.mapped(transposed))


def _sort(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    (operand,), axis = node.operands, node.attr.options[0]
    add_along(sums, operand, cotangent, xp.argsort(sums.tape.value(operand), axis, stable=True), axis)


_RULES: dict[str, Callable[[Sums, Node, Cotangent], None]] = {
    "matmul": _matmul,
    "solve": _solve,
    "sort": _sort,
}
_RULES |= dict.fromkeys(("fft", "ifft", "rfft", "irfft"), _fft)


# Functions of one matrix. The Hermitian ones are worked on the conjugate cotangent, as in the textbooks.


def _adjoint(a: Array) -> Array:
    return a.mT.conj()


def _lower_half(a: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return (xp.tril(a) + xp.tril(a, -1)) * 0.5


def _of_one_triangle(gradient: Array, is_upper: bool) -> Array:
    """NumPy reads just one triangle of a Hermitian matrix, so that gets all of the derivative."""
    lower = _lower_half(gradient + _adjoint(gradient))
    return lower.mT if is_upper else lower.conj()


def _inverse(a: Array) -> Array:
    return by_numpy(np.linalg.inv, [a], {}, [a.dims])


def _of_cholesky(g: Array, y: Array, a: Array, upper: bool = False) -> Array:
    lower, conjugate = (_adjoint(y), g.mT) if upper else (y, g.conj())
    middle = _lower_half(_dot(_adjoint(lower), conjugate))
    both_sides = _solved(_adjoint(lower), _adjoint(_solved(_adjoint(lower), middle)))
    return _of_one_triangle(both_sides, upper)


def _of_slogdet(of_sign: Array | None, of_logarithm: Array | None, a: Array) -> Array:
    g = as_typed(0, a.dtype) if of_logarithm is None else of_logarithm
    if of_sign is not None and a.dtype.kind == "c":
        g = g + 1j * part_of(times(of_sign, xp.linalg.slogdet(a)[0]), "imag")
    return times(expand_dims(g, (-2, -1)), _inverse(a).mT)


def _of_eigh(
    of_values: Array | None, of_vectors: Array | None, a: Array, UPLO: str = "L", are_multiplied: bool = False
) -> Array:
    values, vectors = by_numpy(np.linalg.eigh, [a], {"UPLO": UPLO}, [a.dims[:-1], a.dims])
    is_diagonal = expand_dims(iota(a.dims[-1]), 1) == iota(a.dims[-1])
    on_diagonal = as_typed(0, a.dtype) if of_values is None else expand_dims(of_values, -2)
    elsewhere = as_typed(0, a.dtype)
    if of_vectors is not None:
        gaps = expand_dims(values, -2) - expand_dims(values, -1)
        turns = _dot(_adjoint(vectors), of_vectors.conj())
        if of_values is None:
            turns = xp.where(_are_interchangeable(values, gaps, turns), 0, turns)
        elsewhere = over(turns, gaps)
        if are_multiplied:  # a zero may come from f(w), and then hides a term
            counts = broadcast(on_diagonal != 0, gaps.dims)
            elsewhere = xp.where((gaps == 0) & (counts | counts.mT), np.nan, elsewhere)
    middle = xp.where(is_diagonal, on_diagonal, elsewhere)
    return _of_one_triangle(_dot(_dot(vectors, middle), _adjoint(vectors)), UPLO.upper() == "U")


def _are_interchangeable(values: Array, gaps: Array, turns: Array) -> Array:
    """The pairs of eigenvectors with one eigenvalue, whose turning into each other changes nothing.

    If the eigenvalues count too, as in `V @ diag(f(w)) @ V.T`, such a pair adds a term unknown here.
    """
    noise = 64 * float(np.finfo(values.dtype).eps)
    sizes = abs(turns).max(-2, keepdims=True)
    are_equal = abs(gaps) <= noise * expand_dims(abs(values).max(-1), (-2, -1))
    return are_equal & (abs(turns - _adjoint(turns)) <= noise * (sizes + sizes.mT))


def _of_svdvals(g: Array, y: Array, a: Array) -> Array:
    left, _, right = xp.linalg.svd(a, full_matrices=False)
    return _dot(times(left, expand_dims(g, -2)), right).conj()


_OF_ONE_MATRIX: dict[str, Callable[..., Array]] = {
    "inv": lambda g, y, a: -_dot(_dot(y.mT, g), y.mT),
    "det": lambda g, y, a: times(expand_dims(times(g, y), (-2, -1)), _inverse(a).mT),
    "cholesky": _of_cholesky,
    "eigvalsh": lambda g, y, a, **options: _of_eigh(g, None, a, **options),
    "svdvals": _of_svdvals,
}
_OF_PAIRS: dict[str, Callable[..., Array]] = {"slogdet": _of_slogdet, "eigh": _of_eigh}
