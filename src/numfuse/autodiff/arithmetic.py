"""The backward rules of element-wise operations, reductions and scans."""

from __future__ import annotations

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.shapes import broadcast, expand_dims, flip, narrow, reshape
from numfuse.arrays.operands import as_typed, constant
from numfuse.arrays.primitives import iota, scan
from numfuse.arrays.rules import xp
from numfuse.autodiff.chain import partials_of, through, times
from numfuse.autodiff.cotangents import Cotangent, Sums, summed, unbroadcast
from numfuse.autodiff.lengths import takes_square, without_kink
from numfuse.autodiff.movement import add_along
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, product


def backward_map(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    if takes_square(sums, node, cotangent):
        return
    cotangent = without_kink(sums, node, cotangent)
    for position, (operand, partial) in enumerate(zip(node.operands, partials_of(node))):
        if partial is not None and sums.wants(operand):
            contribution = Cotangent(through(node, position, cotangent.value), cotangent.factor)
            sums.add(operand, unbroadcast(contribution, node.shape, operand))


def backward_reduce(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    (reducer, axes), (operand,) = node.attr, node.operands

    def spread(array: Array) -> Array:
        return expand_dims(broadcast(array, node.shape), axes) if array.ndim else array

    if node.layout.size == 1 and node.dtype.kind == "f" and operand.layout.size != 1:
        factor = reshape(cotangent.total(), ())
        cotangent = Cotangent(constant(1, operand.dtype), factor)
    g = spread(cotangent.value)
    if reducer == "multiply":
        g = times(g, _product_of_the_others(sums.tape.value(operand), axes))
    elif reducer != "add":
        wins = _wins(reducer, sums.tape.value(operand), spread(sums.tape.value(node)))
        ties = xp.maximum(summed(as_typed(wins, xp.dtype(int)), axes), 1)
        g = xp.where(wins, g / as_typed(ties, g.dtype), 0)
    sums.add(operand, Cotangent(g, cotangent.factor))


def _wins(reducer: str, x: Array, best: Array) -> Array:
    return x == best if reducer in ("fmax", "fmin") else (x == best) | xp.isnan(x)


def _shifted(x: Array, axis: int, distance: Int, fill: int) -> Array:
    """`x` moved forward along an axis, or back by a negative distance."""
    widths: list[tuple[Int, Int]] = [(0, 0)] * x.ndim
    widths[axis] = (distance, 0) if distance > 0 else (0, -distance)
    kept = narrow(x, axis, 0 if distance > 0 else -distance, x.dims[axis] - abs(distance))
    return xp.pad(kept, widths, constant_values=fill)


def _product_before(x: Array, axis: int) -> Array:
    return scan("multiply", _shifted(x, axis, 1, 1), axis)


def _product_of_the_others(x: Array, axes: tuple[int, ...]) -> Array:
    """Without a division, so that it is right at zeros."""
    front = tuple(range(len(axes)))
    moved = xp.moveaxis(x, axes, front)
    lines = reshape(moved, (product(moved.dims[: len(axes)]), *moved.dims[len(axes) :]))
    others = times(_product_before(lines, 0), flip(_product_before(flip(lines, 0), 0), 0))
    return xp.moveaxis(reshape(others, moved.dims), front, axes)


def backward_scan(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    (op, axis), (operand,), value = node.attr, node.operands, sums.tape.value

    def sums_from_the_end(array: Array) -> Array:
        return flip(scan("add", flip(broadcast(array, operand.shape), axis), axis), axis)

    if op == "add":
        sums.add(operand, cotangent.mapped(sums_from_the_end))
    elif op == "multiply":
        sums.add(
            operand,
            cotangent.mapped(lambda g: _through_products(broadcast(g, operand.shape), value(operand), axis)),
        )
    else:  # each result is the latest element that has equalled it
        positions = expand_dims(iota(operand.shape[axis]), tuple(range(1, len(operand.shape) - axis)))
        winners = scan("maximum", xp.where(_wins(op, value(operand), value(node)), positions, 0), axis)
        add_along(sums, operand, cotangent, winners, axis)


def _through_products(g: Array, x: Array, axis: int) -> Array:
    """It takes `s[i] = g[i] + x[i + 1] * s[i + 1]`, which is solved by doubling the reach of each element."""
    total, links, reach = g, _shifted(x, axis, -1, 0), 1
    while reach < x.dims[axis]:
        total = total + times(links, _shifted(total, axis, -reach, 0))
        links, reach = times(links, _shifted(links, axis, -reach, 0)), 2 * reach
    return times(total, _product_before(x, axis))
