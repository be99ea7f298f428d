"""A graph as text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from numfuse.graph.nodes import Graph, HostCall, Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED


def format_graph(graph: Graph, comments: Mapping[Node, str] | None = None) -> str:
    return "\n".join(_Printer(comments or {}).block(graph.nodes, "return", graph.outputs))


def format_program(program: Region) -> str:
    return format_graph(Graph(program.nodes, list(program.results)))


class _Printer:
    def __init__(self, comments: Mapping[Node, str]) -> None:
        self._comments = comments
        self._names: defaultdict[Node, str] = defaultdict(lambda: f"%{len(self._names)}")

    def block(self, nodes: Iterable[Node], ending: str, results: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            yield from self._node(node)
        yield f"{ending} {self._list(results)}"

    def _node(self, node: Node) -> Iterator[str]:
        """An operand that no list holds, such as a constant, comes just before its first use."""
        for operand in node.operands:
            if operand not in self._names and not operand.operands:
                yield from self._node(operand)
        words = [
            node.opcode,
            _attribute(node),
            self._list(node.operands),
            node.window and f"at {node.window}",
        ]
        head = self._names[node] if node.has_results else self._typed(node)
        words.append(self._comments.get(node) and f" # {self._comments[node]}")
        yield f"{head} = {' '.join(filter(None, words))}"
        for title, region in zip(("body",) if node.opcode == Opcode.LOOP else ("then", "else"), node.regions):
            given = [node.attr.index] if node.opcode == Opcode.LOOP else []
            yield f"  {title}({', '.join(map(self._typed, (*given, *region.arguments)))}):"
            yield from (f"    {line}" for line in self.block(region.nodes, "yield", region.results))

    def _typed(self, node: Node) -> str:
        shape = ", ".join("?" if text == str(UNBOUNDED) else text for text in map(str, node.shape))
        return f"{self._names[node]}: {node.dtype}[{shape}]"

    def _list(self, nodes: Iterable[Node]) -> str:
        return ", ".join(self._names[node] for node in nodes)


def _attribute(node: Node) -> str:
    if node.opcode == Opcode.CONST:
        return str(np.frombuffer(node.attr, node.dtype)[0])
    if node.opcode == Opcode.LOOP:
        return " ".join(
            [f"stacking {node.attr.stacked}"] * bool(node.attr.stacked) + ["exits"] * node.attr.exits
        )
    if isinstance(node.attr, HostCall):
        return node.attr.name
    return "" if node.attr is None or node.opcode in (Opcode.INPUT, Opcode.SCALAR) else str(node.attr)
