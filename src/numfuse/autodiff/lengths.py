"""Squares of lengths, such as `abs(r) ** 2` and `norm(v) ** 2`.

A length has a kink at zero, where the chain rule loses what is left of it in the square. The square itself is
a polynomial. So it gets a cotangent of its own, which goes past the root to the operands.
"""

from __future__ import annotations

import operator
from typing import Any

from numfuse.arrays.array import Array
from numfuse.arrays.rules import xp
from numfuse.autodiff.chain import through, times
from numfuse.autodiff.cotangents import Cotangent, Sums, unbroadcast
from numfuse.autodiff.movement import backward_gather, backward_view
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode

_LENGTHS = ("absolute", "fabs", "hypot", "sqrt")
_MOVES = {Opcode.VIEW: backward_view, Opcode.GATHER: backward_gather}
# These can pass a length on in proportion, by one of their first so many operands.
_SCALINGS = {"cast": 1, "positive": 1, "negative": 1, "divide": 1, "clip": 1, "where": 3}
_SCALINGS |= dict.fromkeys(("multiply", "minimum", "maximum", "fmin", "fmax"), 2)
_LONGEST_PATH = 6
_definition = operator.attrgetter("dtype", "layout", "opcode", "attr", "operands", "window")

Path = list[tuple[Node, int]]  # element-wise nodes, from the last, each with the operand that it scales


def find_lengths(sums: Sums) -> None:
    """Note the lengths, their views, and whatever is in proportion to one of them."""
    lengths = sums.lengths
    for node in sums.scope.nodes:
        if node.dtype.kind != "f" or node in sums.tape.customs:
            continue
        if _is_sum_of_squares(sums, node):
            sums.sums_of_squares.add(node)
        if node.opcode in _MOVES:
            if node.operands[0] in lengths:
                lengths[node] = None
        elif node.opcode == Opcode.MAP and node.attr in _LENGTHS:
            lengths[node] = None
        elif node.opcode == Opcode.MAP:
            found = [k for k, x in enumerate(node.operands[: _SCALINGS.get(node.attr, 0)]) if x in lengths]
            if len(found) == 1 and len(_origin(sums, node.operands[found[0]])[1]) < _LONGEST_PATH:
                lengths[node] = found[0]


def _is_sum_of_squares(sums: Sums, node: Node) -> bool:
    found = [operand in sums.sums_of_squares for operand in node.operands]
    if node.opcode != Opcode.MAP:
        return found[0] and (
            node.opcode in _MOVES or (node.opcode == Opcode.REDUCE and node.attr[0] == "add")
        )
    if node.attr == "square" or (node.attr == "multiply" and node.operands[0] is node.operands[1]):
        return True
    if node.attr in ("cast", "multiply", "where") or (node.attr == "divide" and found[0]):
        return all(is_sum or not sums.wants(x) for is_sum, x in zip(found, node.operands))
    return node.attr == "add" and all(found)


def without_kink(sums: Sums, node: Node, cotangent: Cotangent) -> Cotangent:
    """The root of a sum of squares has the slope 0 at zero, as `hypot` has, and not an infinite one."""
    if node.attr != "sqrt" or node.operands[0] not in sums.sums_of_squares:
        return cotangent
    return cotangent.mapped(lambda g: xp.where(sums.tape.value(node) == 0, 0, g))


def _origin(sums: Sums, node: Node) -> tuple[Node, Path]:
    """The length or the view that a node is in proportion to, and the way back to it."""
    path = []
    while (position := sums.lengths[node]) is not None:
        path.append((node, position))
        node = node.operands[position]
    return node, path


def _are_alike(sums: Sums, first: Node, second: Node) -> bool:
    if first.opcode == second.opcode == Opcode.VIEW and _elements(first) == _elements(second):
        (a, first_path), (b, second_path) = (_origin(sums, view.operands[0]) for view in (first, second))
        return first.operands == second.operands or (not first_path + second_path and _are_alike(sums, a, b))
    return _definition(first) == _definition(second)


def _elements(node: Node) -> tuple[Any, ...]:
    shape, strides, offset = node.where
    return shape, [stride for extent, stride in zip(shape, strides) if extent != 1], offset


def takes_square(sums: Sums, node: Node, cotangent: Cotangent) -> bool:
    """Deal with a node that squares a length. True if that leaves nothing for the ordinary rule."""
    if node.attr in ("square", "multiply"):
        return _of_product(sums, node, node.operands[0], node.operands[-1], cotangent)
    base = node.operands[0]
    if node.attr in ("power", "float_power") and base in sums.lengths and _shows_at_zero(sums, base):
        is_square = sums.tape.value(node.operands[1]) == 2
        _add_at_zero(sums, node, base, base, cotangent.mapped(lambda g: xp.where(is_square, g, 0)))
    return False


def _of_product(sums: Sums, product: Node, a: Node, b: Node, cotangent: Cotangent) -> bool:
    if a not in sums.lengths or b not in sums.lengths:
        return False
    (origin, first), (other, second) = _origin(sums, a), _origin(sums, b)
    if not _are_alike(sums, origin, other):
        return False
    is_direct = not first and not second and origin.opcode == Opcode.MAP
    if is_direct:
        _add(sums, origin, cotangent, product)
    elif _shows_at_zero(sums, origin):
        _add_at_zero(sums, product, a, b, cotangent)
    return is_direct


def _shows_at_zero(sums: Sums, node: Node) -> bool:
    """The square of a root has a slope at zero. Those of other lengths differ only in higher derivatives."""
    while (node := _origin(sums, node)[0]).opcode in _MOVES:
        node = node.operands[0]
    has_slope = node.attr == "sqrt" and node.operands[0] not in sums.sums_of_squares
    return has_slope or any(node in scope.dependent for scope in sums.tape.scopes)


def _add_at_zero(sums: Sums, product: Node, a: Node, b: Node, cotangent: Cotangent) -> None:
    """Add what the ordinary rule loses of `a * b`, where both are zero because their origin is."""
    (origin, first), (_, second), value = _origin(sums, a), _origin(sums, b), sums.tape.value
    is_zero = (value(origin) == 0) & (value(a) == 0) & (value(b) == 0)
    g = cotangent.value
    for node, position in first + second:
        g = through(node, position, g)
    _add(sums, origin, Cotangent(xp.where(is_zero, g, 0), cotangent.factor), product)


def _add(sums: Sums, origin: Node, cotangent: Cotangent, user: Node) -> None:
    cotangent = unbroadcast(cotangent._replace(is_owned=False), user.shape, origin)
    sums.of_squares.setdefault(origin, []).append(cotangent)


def backward_square(sums: Sums, node: Node, cotangent: Cotangent) -> None:
    """Pass on a cotangent of the square of a length, or of the square of a view of one."""
    if node.opcode in _MOVES:
        source, moved = node.operands[0], Sums(sums.tape, sums.scope)
        _MOVES[node.opcode](moved, node, cotangent)
        if of_source := moved.pop(source):
            _add_at_zero(sums, source, source, source, of_source)
        return
    for operand in filter(sums.wants, node.operands):
        g: Array = cotangent.value
        if node.attr != "sqrt":
            x = sums.tape.value(operand)
            g = times(g + g, x.conj())
        sums.add(operand, unbroadcast(Cotangent(g, cotangent.factor), node.shape, operand))
