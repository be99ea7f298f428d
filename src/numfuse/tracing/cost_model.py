"""Says when tracing does not pay. It counts and never times, so it decides alike in every call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numfuse.graph.layout import SCALAR, Layout, cached
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int, Size, current

TOO_LONG = "it has too many operations to trace at once"
TOO_HEAVY = "its rounds are so long that they are compiled without the loop"

# Rough costs, in nanoseconds.
_TRACING_A_NODE = 30_000
_PLANNING_A_WINDOW = 60_000  # one that no earlier iteration has used
_TRACING_A_GUARD = 15_000
_TRACING_A_ROUND = 10_000
_TRACING_AN_EVENT = 5_000  # a load, a call or an operator
_RECORDING_A_REGION, _MERGING_A_VALUE = 300_000, 10_000
_PASSES = 3  # over a rolled loop's body, as a rule
_USUAL_ROUNDS = 10  # of a rolled loop whose count the data decide
_NUMPY_CALL = 500
_ELEMENTS_A_NANOSECOND = 2
_ALLOWANCE = 100_000_000  # for any function
DEAR = 15_000_000  # a trace that is too long to repeat on the chance that it then gets further
_MARGIN = 2  # by which a forecast may be too high
_SHARE = 4  # beyond that, tracing may take NumPy's time divided by this
_MOST_NODES = 500_000  # bounds a trace's memory
_FREE_NODES = 512
FREE_ROUNDS = 5_000  # of loops that record nothing
_FEW_ROUNDS, _EVENTS_FOR_A_NODE = 32, 16


class TracingCostModel:
    """Weighs the time to trace and plan, which is spent once, against NumPy's time for the same work."""

    def __init__(self, strict: bool, share: float) -> None:
        self._allowance = int(_ALLOWANCE * share)
        self.nodes = 0
        self.is_unlimited = strict  # NumPy cannot take over, so only memory counts
        self.events = 0
        self._regions = 0  # the time for them
        self._numpy = 0
        self._unweighed: list[tuple[list[Layout], Sequence[Any]]] = []  # nodes, and the loops around them
        self._rounds = 0
        self._windows: set[Layout | None] = set()

    def spend_round(self) -> str | None:
        """Count a round of a loop, or a call. If tracing should stop, give the reason."""
        self._rounds += 1
        plain = (self.events - _EVENTS_FOR_A_NODE * self.nodes) * _TRACING_AN_EVENT
        is_idle = self._rounds > FREE_ROUNDS + self.nodes or (
            plain > _ALLOWANCE and self._rounds > _FEW_ROUNDS
        )
        return "it runs plain Python for long" if is_idle and not self.is_unlimited else None

    def spend_on_region(self, nodes: Sequence[Node], values: int, counts: Sequence[Any]) -> str | None:
        """Count a pass over a loop's body or an arm, which has so many `values` within reach."""
        self._regions += _RECORDING_A_REGION + values * _MERGING_A_VALUE + len(nodes) * _TRACING_A_NODE
        self._unweighed.append(([*map(_walked, nodes)], counts))
        return None if self._repays(self._for_nodes(0) + self._regions // _MARGIN, (), 1) else TOO_LONG

    def spend(self, subgraph: Sequence[Node], counts: Sequence[Any]) -> str | None:
        """Count a subgraph in rolled loops of those `counts`. If tracing should stop, give the reason."""
        self.nodes += len(subgraph)
        self._unweighed.append(([*map(_walked, subgraph)], counts))
        if self.nodes <= _FREE_NODES:
            return None
        self._windows.update([node.window for node in subgraph])
        return None if self.nodes <= _MOST_NODES and self._repays(self._for_nodes(0), (), 1) else TOO_LONG

    def effort(self, pending: int, guards: int) -> int:
        """The time so far. That many `pending` nodes are in no subgraph yet."""
        python = guards * _TRACING_A_GUARD + self._rounds * _TRACING_A_ROUND + self.events * _TRACING_AN_EVENT
        return self._for_nodes(pending) + python + self._regions

    def foresee(self, effort: int, to_come: int, pending: Sequence[Node]) -> str | None:
        """Stop now if the rest of an unrolled loop would end the trace anyway."""
        least = (effort + to_come) // _MARGIN
        return None if self._repays(least, pending, 1 + to_come / effort) else TOO_LONG

    def affords_passes(self, nodes: int) -> bool:
        """Whether two more passes over a loop's body of that size would stay within the limit."""
        return self._repays(self._for_nodes(2 * nodes), (), 1)

    def _for_nodes(self, more: int) -> int:
        return (self.nodes + more) * _TRACING_A_NODE + len(self._windows) * _PLANNING_A_WINDOW

    def _repays(self, ours: int, pending: Sequence[Node], growth: float) -> bool:
        if self.is_unlimited or ours <= self._allowance:
            return True  # whatever the sizes are, so it needs no guards on them
        while self._unweighed:
            layouts, counts = self._unweighed.pop()
            self._numpy += _in_numpy(layouts) * math.prod(map(_rounds_for_a_pass, counts))
        numpy = self._numpy + _in_numpy([*map(_walked, pending)])
        return ours <= self._allowance + numpy * growth // _SHARE


def can_unroll(count: Int, effort: int) -> bool:
    """For a loop with that `effort` for each round. Otherwise its body is better off as pieces."""
    return bool(count <= _MARGIN * _ALLOWANCE // (effort + 1))


def _walked(node: Node) -> Layout:
    if node.opcode is Opcode.VIEW:
        return SCALAR
    if node.opcode is Opcode.SCATTER:
        return node.operands[1].layout
    return node.where if node.opcode == Opcode.UPDATE else node.layout


def _in_numpy(layouts: Sequence[Layout]) -> int:
    return len(layouts) * _NUMPY_CALL + sum(map(_elements, layouts)) // _ELEMENTS_A_NANOSECOND


def _rounds_for_a_pass(count: Any) -> int:
    is_known = type(count) is Size or (type(count) is int and count != UNBOUNDED)
    return max((_magnitude(count) if is_known else _USUAL_ROUNDS) // _PASSES, 1)


@cached
def _elements(layout: Layout) -> int:
    return _USUAL_ROUNDS if current(layout.size) >= UNBOUNDED else _magnitude(layout.size)


def _magnitude(size: Int) -> int:
    """To within a factor of two, so that the trace still serves the sizes nearby."""
    magnitude = 1 << current(size).bit_length()
    assert magnitude // 2 <= size < magnitude
    return magnitude * 3 // 4
