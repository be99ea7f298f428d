"""The walks over a graph. Most serve any IR whose values have `operands`, and none of them recurses."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Reversible
from typing import Any, Protocol, TypeVar

from numfuse.graph.nodes import Graph, Node


class _HasOperands(Protocol):
    @property
    def operands(self) -> tuple[Any, ...]: ...


_Value = TypeVar("_Value", bound=_HasOperands)
_Item = TypeVar("_Item", bound=Hashable)


def reachable(roots: Iterable[_Item], successors: Callable[[_Item], Iterable[_Item]]) -> Iterator[_Item]:
    """The roots and all that they lead to, each once. It goes only as far as it is iterated."""
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    while pending:
        yield (item := pending.pop())
        for successor in successors(item):
            if successor not in seen:
                seen.add(successor)
                pending.append(successor)


def postorder(roots: Iterable[_Value], known: Container[_Value] = ()) -> list[_Value]:
    """All that `roots` are made of, operands first, stopping at what is `known`."""
    seen: set[_Value] = set()
    order, path = [], []
    pending = [iter(roots)]  # for each value on the path, the operands that are still to come
    while True:
        for value in pending[-1]:
            if value not in seen and value not in known:
                seen.add(value)
                if operands := value.operands:
                    path.append(value)
                    pending.append(iter(operands))
                    break
                order.append(value)
        else:
            if not path:
                return order
            pending.pop()
            order.append(path.pop())


def backward_slice(nodes: Reversible[Node], needed: set[Node]) -> list[Node]:
    """Those of `nodes` that the `needed` are made of, in order. Their operands are added to that set."""
    live = []
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.operands)
            live.append(node)
    live.reverse()
    return live


def rewrite(
    roots: Iterable[_Value], change: Callable[[_Value, tuple[_Value, ...]], _Value]
) -> dict[_Value, _Value]:
    """Map each value under `roots` to `change(value, its changed operands)`."""
    return rewrite_in_order(postorder(roots), change)


def rewrite_in_order(
    values: Iterable[_Value], change: Callable[[_Value, tuple[_Value, ...]], _Value]
) -> dict[_Value, _Value]:
    """The same for all that `postorder` has given."""
    changed: dict[_Value, _Value] = {}
    for value in values:
        changed[value] = change(value, tuple([changed[operand] for operand in value.operands]))
    return changed


def rewrite_graph(graph: Graph, change: Callable[[Node, Node, list[Node]], Node]) -> Graph:
    """Replace each node with `change(original, node on the new operands, nodes so far)`.

    That gives an earlier node or a new one, and adds any others that it needs. The leaves all stay.
    """
    nodes: list[Node] = []
    changed: dict[Node, Node] = {}
    for original in graph.nodes:
        nodes.append(change(original, renamed_operands(original, changed), nodes))
        if nodes[-1] is not original:
            changed[original] = nodes[-1]
    if not changed:
        return graph
    outputs = [changed.get(output, output) for output in graph.outputs]
    needed = {*outputs, *(node for node in nodes if not node.operands)}
    return Graph(backward_slice(dict.fromkeys(nodes), needed), outputs)


def renamed_operands(node: Node, renamed: dict[Node, Node]) -> Node:
    """The node, or a copy of it if any of its operands has been replaced."""
    if renamed.keys().isdisjoint(node.operands):
        return node
    return node.with_operands([renamed.get(operand, operand) for operand in node.operands])
