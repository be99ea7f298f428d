"""Control flow: the nodes that have regions, and who owns the memory that passes through them.

A region owns its arguments, and may write them. It uses nodes from outside directly, and never writes those.
They are listed last among the operands of its node, so that a pass need not look inside to see them.

A region's results are distinct nodes that it owns: its arguments, or nodes of its own. So passing one on
takes no copy. A result is *in place* if it comes from the argument in the same position by writes alone.
Only such a one may lie in memory that the caller of the program knows.

**loop.** The body runs for each `index` in `range(count)`, which is an int64 with no axes. The node consumes
the initial values, which become the first round's arguments. The body's results are

1. the next round's arguments, with the same dtypes and layouts;
2. `stacked` rows, which are collected from every round;
3. if it `exits`, a bool that says whether to go on. That round's other results still count.

The node's results are the last carried values, and then the stacks, with the rounds along a new first axis.

A *buffer* is an `empty` with an unbounded first axis and the attr `BUFFER`. It is always passed in place.
A loop that `reserves` has no rounds: it makes room for `count + 1` rows in the buffers that it is given.

**if.** The node consumes the given values, which become the arguments of the region that runs. The two
regions' results have the same dtypes and layouts.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from numfuse.graph.layout import SCALAR, Layout
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import CONST, CONTROL, RESULT, WRITES, Opcode
from numfuse.graph.sizes import Int, Size
from numfuse.ops.dtypes import I64

# The count of a `while` loop. It is also the extent of a stack whose length is known only at run time, which
# can be gathered from or returned, and which the executor grows.
UNBOUNDED = 1 << 40
BUFFER = "buffer"
_operands_of = operator.attrgetter("operands")


class LoopIndex:
    """The attr of the scalar that counts a loop's rounds. The executor gives it its values."""


class Loop(NamedTuple):
    index: Node  # type: ignore[assignment]
    stacked: int = 0
    exits: bool = False
    reserves: bool = False
    is_one_call: bool = False  # in NumPy, as opposed to a loop in Python


def loop_index() -> Node:
    return Node(Opcode.SCALAR, LoopIndex(), (), I64, SCALAR)


def is_loop_index(node: Node) -> bool:
    return type(node.attr) is LoopIndex


def argument_like(node: Node) -> Node:
    return Node(Opcode.ARGUMENT, None, (), node.dtype, node.layout)


def stack_layout(row: Node, rounds: Int) -> Layout:
    """Each row lies in memory as it did by itself."""
    shape, strides, _ = row.layout
    return Layout((rounds, *shape), (row.layout.size * row.dtype.itemsize, *strides))


def known_count(loop: Node) -> Int | None:
    """How many rounds it runs, if that is known before the program starts."""
    return None if loop.attr.exits else most_rounds(loop)


def most_rounds(loop: Node) -> Int | None:
    """Its count, if that is known before the program starts."""
    count = loop.operands[0]
    if count.opcode == Opcode.CONST:
        return int.from_bytes(count.attr, "little", signed=True)
    return count.attr if count.opcode == Opcode.SCALAR and isinstance(count.attr, int | Size) else None


def is_unbounded(node: Node) -> bool:
    """Whether it is a stack whose length is known only at run time."""
    return bool(node.shape) and type(node.shape[0]) is int and node.shape[0] == UNBOUNDED


def is_stack(node: Node) -> bool:
    """Whether it is the start of a stack, which the loop that consumes it grows by a row in each round."""
    return node.opcode is Opcode.EMPTY and node.attr is None and is_unbounded(node)


def is_reservation(node: Node) -> bool:
    return node.opcode is Opcode.LOOP and node.attr.reserves


def is_control_result(node: Node) -> bool:
    return node.opcode is RESULT and bool(node.operands[0].regions)


def results_by_node(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The results of each node that has several, as far as they are among `nodes`."""
    results: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.opcode is RESULT:
            results.setdefault(node.operands[0], []).append(node)
    return results


def consumed(node: Node) -> tuple[Node, ...]:
    """The operands whose memory it takes over."""
    if node.opcode in CONTROL:
        return node.operands[1 : 1 + len(node.regions[0].arguments)]
    return node.operands[:1] if node.opcode in WRITES else ()


def alias_root(node: Node) -> Node:
    """The first value of the memory that a node lies in, which it comes from by writes alone."""
    while True:
        if node.opcode in WRITES:
            node = node.operands[0]
        elif node.opcode is Opcode.RESULT and is_in_place(node.operands[0], node.attr):
            node = node.operands[0].operands[1 + node.attr]
        else:
            return node


def is_in_place(node: Node, position: object) -> bool:
    """Whether that result lies in the memory of the operand that the node consumes for it."""
    if type(position) is not int:  # it is `Saved`
        return False
    return bool(node.regions) and all(
        position < min(len(region.arguments), len(region.results))
        and alias_root(region.results[position]) is region.arguments[position]
        for region in node.regions
    )


def captured_by(regions: Sequence[Region], index: Node | None = None) -> tuple[Node, ...]:
    """What the regions use from outside, the indices of outer loops and other scalars included."""
    found: dict[Node, None] = {}
    for region in regions:
        nodes = region.nodes
        own = {index, *region.arguments, *nodes}
        used = itertools.chain(*map(_operands_of, nodes), region.results)
        found |= {
            node: None for node in itertools.filterfalse(own.__contains__, used) if node.opcode != CONST
        }
    return tuple(found)


def read_inputs(nodes: Iterable[Node], roots: dict[Node, Node] | None = None) -> set[Node]:
    """The inputs whose memory the nodes read, as opposed to only writing it or passing it on."""
    roots, found = {} if roots is None else roots, set()
    for node in nodes:
        given = [roots.get(each, each) for each in consumed(node)]
        for region in node.regions:
            roots.update(zip(region.arguments, given))
            found |= read_inputs(region.nodes, roots)
        if is_control_result(node) and is_in_place(node.operands[0], node.attr):
            roots[node] = roots[node.operands[0].regions[0].arguments[node.attr]]
        elif node.opcode in WRITES:
            roots[node] = given[0]
        skipped = len(given) * (not getattr(node.attr, "combine", None))
        found.update(roots.get(each, each) for each in node.operands[skipped:] if not node.regions)
    return {node for node in found if node.opcode is Opcode.INPUT}


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all that are in their regions."""
    for node in nodes:
        yield node
        for region in node.regions:
            yield from walk(region.nodes)
