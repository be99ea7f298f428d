"""Have each loop and branch give the values that a backward pass has asked of it, as ordinary results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from numfuse.graph.dataflow import Saved, is_saved, packed_layout
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import argument_like, consumed, walk
from numfuse.loops.rewriting import (
    append_control,
    constant,
    integer,
    keep,
    rewrite_controls,
    scalar,
    with_regions,
)
from numfuse.loops.stacks import write_row


def add_saved_results(program: Region) -> Region:
    requests: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in walk(program.nodes):
        request: Node | None = node
        while request and is_saved(request):
            requests[request.operands[0]].append(request)
            request = request.attr.node
    renamed: dict[Node, Node] = {}

    def change(node: Node, results: Sequence[Node], nodes: list[Node]) -> dict[int, Node]:
        asked = requests.get(results[0].operands[0]) if results else None
        if not asked:
            return keep(node, results, nodes)
        saved = {each.attr: each for each in asked}
        extend = _extended_loop if node.opcode is Opcode.LOOP else _extended_branch
        extended, positions = extend(node, saved, lambda each: renamed.get(each, each), nodes)
        types = {positions[each.attr]: (each.dtype, each.layout) for each in (*results, *asked)}
        new = append_control(extended, types, nodes)
        renamed.update((each, new[positions[each.attr]]) for each in (*results, *asked))
        return {}

    return rewrite_controls(program, change, renamed) if requests else program


_Positions = dict[Saved | int, int]  # among the new node's results


def _extended_loop(
    node: Node, saved: dict[Saved, Node], now: Callable[[Node], Node], nodes: list[Node]
) -> tuple[Node, _Positions]:
    (body,), loop = node.regions, node.attr
    followers: defaultdict[Node | None, list[Node]] = defaultdict(list)
    initial, arguments, carried, rows = [], [], {}, {}
    for what, result in saved.items():
        source = what.node and now(what.node)
        steps = followers[source]
        if source and what.every is None:
            steps.append(_copy(source))
            rows[what] = steps[-1]
            continue
        arguments.append(argument_like(result))
        if (
            source and what.every is not None
        ):  # of the rounds that write a row, the last is the one that is wanted
            initial.append(Node(Opcode.EMPTY, None, (), result.dtype, result.layout))
            steps.append(integer("add", loop.index, scalar(what.every - 1)))
            steps.append(integer("floor_divide", steps[-1], scalar(what.every)))
            steps.append(write_row(arguments[-1], source, steps[-1]))
        else:
            initial.append(integer("cast", constant(0)))
            steps.append(integer("add", loop.index, constant(1)))
        carried[what] = steps[-1]
    count, old = len(body.arguments), dict(enumerate(body.results))
    results = dict(enumerate(body.results[:count])) | carried
    results |= {k: old[k] for k in range(count, count + loop.stacked)} | rows
    last = (*results.values(), *body.results[count + loop.stacked :])
    body = Region((*body.arguments, *arguments), _inserted(body, followers), last)
    nodes += initial
    own, loop = [node.operands[0], *consumed(node), *initial], loop._replace(stacked=loop.stacked + len(rows))
    return with_regions(node, own, [body], loop), {key: k for k, key in enumerate(results)}


def _extended_branch(
    node: Node, saved: dict[Saved, Node], now: Callable[[Node], Node], nodes: list[Node]
) -> tuple[Node, _Positions]:
    arms = []
    for arm in node.regions:
        own, results = {*arm.arguments, *arm.nodes}, []
        followers: defaultdict[Node | None, list[Node]] = defaultdict(list)
        for what, result in saved.items():
            source = now(what.node) if what.node and now(what.node) in own else None
            results.append(
                _copy(source) if source else Node(Opcode.EMPTY, None, (), result.dtype, result.layout)
            )
            followers[source].append(results[-1])
        arms.append(Region(arm.arguments, _inserted(arm, followers), (*arm.results, *results)))
    keys = [*range(len(node.regions[0].results)), *saved]
    return with_regions(node, [node.operands[0], *consumed(node)], arms), {k: n for n, k in enumerate(keys)}


def _inserted(region: Region, followers: dict[Node | None, list[Node]]) -> tuple[tuple[Node, ...], ...]:
    """A copy comes right after its node, which may be overwritten later. Those under None come first."""
    first = [each for node in (None, *region.arguments) for each in followers.get(node, ())]
    head, *rest = [
        tuple(each for node in subgraph for each in (node, *followers.get(node, ())))
        for subgraph in region.subgraphs or [()]
    ]
    return (*first, *head), *rest


def _copy(node: Node) -> Node:
    return Node(Opcode.MAP, "cast", (node,), node.dtype, packed_layout(node), None, node.source)
