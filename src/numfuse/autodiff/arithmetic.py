"""The backward rules of element-wise operations, reductions and scans."""

from __future__ import annotations

from collections.abc import Iterator

from numfuse.arrays.array import Array
from numfuse.arrays.forms import xp
from numfuse.arrays.operands import as_typed, constant
from numfuse.arrays.primitives import copy, iota, scan
from numfuse.arrays.shapes import expand_dims, flip, narrow, reshape, stretch
from numfuse.autodiff.cotangents import Cotangent, Sums, summed, unbroadcast
from numfuse.autodiff.journal import Step
from numfuse.autodiff.movement import add_along
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, product
from numfuse.ops.derivatives import CHOOSING, LINEAR, SMOOTH


def backward_map(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    for operand, contribution in _contributions(sums, step, cotangent._replace(is_owned=False)):
        sums.add(operand, unbroadcast(contribution, step.node.shape, operand))


def _contributions(sums: Sums, step: Step, cotangent: Cotangent) -> Iterator[tuple[Node, Cotangent]]:
    name, value, (g, mask, factor, *_) = step.attr, sums.journal.value, cotangent
    if (z := _squared_magnitude_of(sums, step)) is not None:
        yield z, Cotangent((g + g) * xp.conjugate(value(z)), mask, factor)
        return
    partials = LINEAR.get(name) or CHOOSING.get(name) or SMOOTH.get(name)
    if partials is None:
        raise step.refusal(f"{name} of {step.operands[0].dtype} has no derivative")
    for operand, partial in zip(step.operands, partials):
        if partial is None or not sums.wants(operand):
            continue
        if name in LINEAR:
            yield operand, cotangent._replace(value=partial(g))
        elif name in SMOOTH:
            yield operand, Cotangent(partial(g, value(step.node), *map(value, step.operands)), mask, factor)
        else:
            share, is_chosen = partial(g, *map(value, step.operands))
            yield (
                operand,
                _chosen(
                    cotangent._replace(value=share),
                    is_chosen,
                    name == "where" or operand in sums.scope.singular,
                ),
            )


def _chosen(cotangent: Cotangent, is_chosen: Array, as_mask: bool) -> Cotangent:
    """A mask has a cost further on, so a maximum starts one only above a derivative that may be infinite."""
    if not as_mask:
        return cotangent._replace(value=xp.where(is_chosen, cotangent.value, 0), is_owned=False)
    mask = copy(is_chosen) if cotangent.mask is None else cotangent.mask & is_chosen
    return Cotangent(cotangent.value, mask, cotangent.factor)


def _squared_magnitude_of(sums: Sums, step: Step) -> Node | None:
    """The complex `z` in `abs(z) ** 2`, which is smooth at zero, and needs no root and no division."""
    if step.attr not in ("square", "multiply"):
        return None
    factors = [sums.journal.steps.get(operand) for operand in step.operands]
    inners = {f.operands[0] if f and f.kind == "map" and f.attr == "absolute" else None for f in factors}
    z = inners.pop()
    return z if z is not None and not inners and z.dtype.kind == "c" else None


def backward_reduce(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    (reducer, axes), (operand,) = step.attr, step.operands

    def spread(array: Array) -> Array:
        return expand_dims(stretch(array, step.node.shape), axes) if array.ndim else array

    if step.node.layout.size == 1 and step.node.dtype.kind == "f" and operand.layout.size != 1:
        factor = reshape(cotangent.total(), ())
        cotangent = Cotangent(constant(1, operand.dtype), cotangent.mask, factor)
    g, mask = spread(cotangent.value), None if cotangent.mask is None else spread(cotangent.mask)
    result = Cotangent(g, mask, cotangent.factor, cotangent.is_clean)
    if reducer == "multiply":
        others = _product_of_the_others(sums.journal.value(operand), axes)
        result = Cotangent(g * others, mask, cotangent.factor)
    elif reducer != "add":
        x = sums.journal.value(operand)
        wins = _wins(reducer, x, spread(sums.journal.value(step.node)))
        ties = xp.maximum(summed(as_typed(wins, xp.dtype(int)), axes), 1)
        result = _chosen(
            result._replace(value=g / as_typed(ties, g.dtype)), wins, operand in sums.scope.singular
        )
    sums.add(operand, result)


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
    others = _product_before(lines, 0) * flip(_product_before(flip(lines, 0), 0), 0)
    return xp.moveaxis(reshape(others, moved.dims), front, axes)


def backward_scan(sums: Sums, step: Step, cotangent: Cotangent) -> None:
    (op, axis), (operand,), value = step.attr, step.operands, sums.journal.value

    def sums_from_the_end(array: Array) -> Array:
        reversed_sums = scan(
            "logical_or" if array.dtype.kind == "b" else "add",
            flip(stretch(array, operand.shape), axis),
            axis,
        )
        return flip(reversed_sums, axis)

    if op == "add":
        sums.add(operand, cotangent.moved(sums_from_the_end))
    elif op == "multiply":
        sums.add(
            operand,
            cotangent.mapped(lambda g: _through_products(stretch(g, operand.shape), value(operand), axis)),
        )
    else:  # each result is the latest element that has equalled it
        positions = expand_dims(iota(operand.shape[axis]), tuple(range(1, len(operand.shape) - axis)))
        winners = scan("maximum", xp.where(_wins(op, value(operand), value(step.node)), positions, 0), axis)
        add_along(sums, operand, cotangent, winners, axis)


def _through_products(g: Array, x: Array, axis: int) -> Array:
    """It takes `s[i] = g[i] + x[i + 1] * s[i + 1]`, which is solved by doubling the reach of each element."""
    total, links, reach = g, _shifted(x, axis, -1, 0), 1
    while reach < x.dims[axis]:
        total = total + links * _shifted(total, axis, -reach, 0)
        links, reach = links * _shifted(links, axis, -reach, 0), 2 * reach
    return total * _product_before(x, axis)
