"""Unroll light loops over large arrays, so that several rounds share one pass through memory.

A loop becomes a row of loops with fewer and fewer rounds in their bodies. So the code is the same for every
count, and no count takes many more passes than if it were unrolled in full. A loop that counters end chooses
in each round between a long body and a short one.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from numfuse.graph.draws import is_state
from numfuse.graph.layout import SCALAR
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import (
    UNBOUNDED,
    Loop,
    alias_root,
    argument_like,
    captured_by,
    consumed,
    is_unbounded,
    known_count,
    loop_index,
)
from numfuse.graph.sizes import Int, Size, larger
from numfuse.graph.traversal import reachable
from numfuse.loops.costs import HUGE, LARGE, element_cost
from numfuse.loops.rewriting import (
    append_control,
    append_loop,
    append_round,
    constant,
    integer,
    keep,
    rewrite_controls,
    scalar,
    with_regions,
)
from numfuse.ops.dtypes import BOOL

_WHOLE = (Opcode.MAP, Opcode.UPDATE)  # what a round makes a carried array with, if it walks all of it
_BALANCED = 32  # vector instructions for each element, which take as long as its trip to memory and back
_REDUCTION_COST = 2  # it ends a kernel, but what follows it shares the next with the next round
_MOST_ROUNDS = 8
_MOST_NODES = 128


def unroll_loops(program: Region) -> Region:
    return rewrite_controls(program, _unroll)


def _unroll(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
    is_open = node.opcode is Opcode.LOOP and _can_look_ahead(node)
    if is_open and (rounds := _rounds_at_once(node.regions[0])) > 1:
        node = _with_own_counter(node, nodes)
        own = [node.operands[0], *consumed(node)]
        return keep(with_regions(node, own, [_looking_ahead(node, rounds)]), results, nodes)
    count = known_count(node) if node.opcode is Opcode.LOOP else None
    if count is None or (rounds := _rounds_at_once(node.regions[0])) == 1:
        return keep(node, results, nodes)
    values: Sequence[Node] = consumed(node)
    done: Int = 0
    count = larger(count, 0)
    if _starts_with_a_pass(node, nodes) and count >= rounds:
        values, done = _append_rounds(node, scalar(0), rounds, values, nodes), rounds
    for size in dict.fromkeys((rounds, max(rounds // 4, 1), 1)):
        repeats, index = (count - done) // size, loop_index()
        if isinstance(repeats, Size) or repeats or not count:
            values = append_loop(
                node, repeats, values, _repeated(node, index, done, size), Loop(index), nodes
            )
        done = done + repeats * size
    return dict(enumerate(values))


def _can_look_ahead(loop: Node) -> bool:
    """Whether it is left as by `while t < end` or `if step % 100 == 0`: by arithmetic that cannot raise."""
    (body,) = loop.regions
    if not loop.attr.exits or loop.raises or len(body.results) > len(body.arguments) + 1:
        return False
    sources = {node: node.operands for node in body.nodes}
    sources |= {argument: (result,) for argument, result in zip(body.arguments, body.results)}
    deciding = filter(sources.__contains__, reachable(body.results[-1:], lambda node: sources.get(node, ())))
    return all(node.opcode in (Opcode.MAP, Opcode.ARGUMENT) and not node.shape for node in deciding)


def _with_own_counter(loop: Node, nodes: list[Node]) -> Node:
    """The loop with its index as one more carried value, so that a body may do any number of rounds."""
    (body,), count, index = loop.regions, loop.operands[0], loop.attr.index
    is_endless = count.opcode == Opcode.CONST and count.attr == constant(UNBOUNDED).attr
    if is_endless and not any(index in node.operands for node in body.nodes):
        return loop
    *arguments, position = map(argument_like, (*body.arguments, index))
    inner: list[Node] = []
    *values, goes_on = append_round(loop, position, arguments, inner)
    inner.append(following := integer("add", position, constant(1)))
    inner.append(has_more := Node(Opcode.MAP, "less", (following, count), BOOL, SCALAR))
    inner.append(Node(Opcode.MAP, "logical_and", (goes_on, has_more), BOOL, SCALAR))
    nodes.append(first := integer("cast", constant(0)))
    region = Region((*arguments, position), (tuple(inner),), (*values, following, inner[-1]))
    return with_regions(loop, [count, *consumed(loop), first], [region])


def _looking_ahead(loop: Node, rounds: int) -> Region:
    """A body that does `rounds` rounds if that many are to come, and else one. It needs pruning."""
    (body,) = loop.regions
    arguments = tuple(map(argument_like, body.arguments))
    nodes: list[Node] = []
    values, goes_on = list(arguments), Node(Opcode.CONST, b"\1", (), BOOL, SCALAR)
    for _ in range(rounds - 1):
        values = append_round(loop, loop.attr.index, values, nodes)
        nodes.append(goes_on := Node(Opcode.MAP, "logical_and", (goes_on, values[-1]), BOOL, SCALAR))
    arms = [_repeated(loop, loop.attr.index, 0, size) for size in (rounds, 1)]
    operands = (goes_on, *arguments, *captured_by(arms))
    branch = Node(Opcode.IF, None, operands, BOOL, SCALAR, None, loop.source, tuple(arms))
    results = append_control(branch, {k: (n.dtype, n.layout) for k, n in enumerate(body.results)}, nodes)
    return Region(arguments, (tuple(nodes),), tuple(results.values()))


def _rounds_at_once(body: Region) -> int:
    nodes = [node for node in body.nodes if not is_state(node)]
    if len(body.subgraphs) != 1 or any(map(is_unbounded, body.arguments)):
        return 1
    large = [n for n in body.results if n.opcode in _WHOLE and not is_state(n) and n.layout.size >= LARGE]
    if not large or any(node.regions for node in nodes):
        return 1
    inside = {*body.arguments, *nodes}
    if not all(_fuses(node, inside) for node in nodes if node.opcode in (Opcode.GATHER, Opcode.SCATTER)):
        return 1
    if any(node.opcode == Opcode.VIEW and node.shape and node.operands[0] in inside for node in nodes):
        # Neighbours come from the round before. Two steps in place take turns with a second buffer.
        writes = any(map(_overwrites_grid, nodes))
        return 2 if writes and len(nodes) * 2 <= _MOST_NODES and not any(n.raises for n in nodes) else 1
    cost, rounds = sum(map(_cost, nodes)), 1
    while rounds < _MOST_ROUNDS and rounds * cost < _BALANCED and 2 * rounds * len(nodes) <= _MOST_NODES:
        rounds *= 2
    return rounds


def _overwrites_grid(node: Node) -> bool:
    """Whether it replaces most of an array that had values, unlike the pieces of `np.roll` or `np.pad`."""
    is_most = node.opcode == Opcode.UPDATE and node.where.size * 2 > node.layout.size
    return is_most and alias_root(node).opcode != Opcode.EMPTY


def _fuses(access: Node, inside: Container[Node]) -> bool:
    """Whether a gather or scatter is a plain walk along a row, which no earlier round has to store."""
    is_gather = access.opcode == Opcode.GATHER
    indices = access.operands[1 if is_gather else 2 :]
    strides = access.where.strides[: -len(indices)]
    if any(index.shape for index in indices) or (is_gather and access.operands[0] in inside):
        return False
    return not strides or access.dtype.itemsize in strides


def _cost(node: Node) -> int:
    is_huge_sum = node.opcode == Opcode.REDUCE and node.operands[0].layout.size >= HUGE
    return _REDUCTION_COST if is_huge_sum else element_cost(node)


def _starts_with_a_pass(loop: Node, before: Sequence[Node]) -> bool:
    """Whether an initial value, if only a copy, takes a trip to memory that the first rounds could share."""
    return any(
        node.opcode == Opcode.MAP and node in before and node.layout.size >= HUGE for node in consumed(loop)
    )


def _repeated(loop: Node, index: Node, start: Int, rounds: int) -> Region:
    """A body that does `rounds` rounds of the loop, from `start + index * rounds` on."""
    scaled = integer("multiply", index, constant(rounds))
    nodes = [scaled, integer("add", scaled, scalar(start))]
    arguments = tuple(map(argument_like, loop.regions[0].arguments))
    values = _append_rounds(loop, nodes[-1], rounds, arguments, nodes)
    return Region(arguments, (tuple(nodes),), tuple(values))


def _append_rounds(
    loop: Node, first: Node, rounds: int, values: Sequence[Node], nodes: list[Node]
) -> Sequence[Node]:
    for step in range(rounds):
        nodes.append(integer("add", first, constant(step)))
        values = append_round(loop, nodes[-1], values, nodes)
    return values
