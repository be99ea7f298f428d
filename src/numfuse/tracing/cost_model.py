"""Cost models that say when tracing or recording does not pay. They never time, so they decide alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from numfuse.graph.layout import Layout, cached
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import current
from numfuse.graph.subgraphs import GraphKey, Subgraph
from numfuse.ops import reducers
from numfuse.ops.records import OPS

SMALL = 1 << 14  # elements, below which an operation is over before it could be recorded
TINY_LOOP = "it loops over single elements or tiny slices, which is quicker in NumPy than to compile"

# Rough costs, in nanoseconds.
_TRACING_A_NODE = 6_000
_PLANNING_A_WINDOW = 60_000  # one that no earlier iteration has used
_NUMPY_CALL = 500
_ELEMENTS_A_NANOSECOND = 2
_ALLOWANCE = 50_000_000  # for any function
_FIRST_CALL_FACTOR = 5  # beyond that, a first call may take this many times NumPy's time
_MOST_NODES = 500_000  # bounds a trace's memory
_FREE_NODES = 512
_FREE_ROUNDS = 5_000  # of loops that record nothing


class TracingCostModel:
    """Weighs the time to trace and plan, which is spent once, against NumPy's time for the same work."""

    def __init__(self, strict: bool) -> None:
        self.nodes = 0
        self.is_unlimited = strict  # NumPy cannot take over, so only memory counts
        self._elements = 0
        self._rounds = 0
        self._windows: set[Layout | None] = set()

    def spend_round(self) -> str | None:
        """Count a round of a loop. If tracing should stop, give the reason."""
        self._rounds += 1
        is_idle = self._rounds > _FREE_ROUNDS + self.nodes and not self.is_unlimited
        return "it runs a long loop of plain Python" if is_idle else None

    def spend(self, subgraph: Sequence[Node]) -> str | None:
        """Count a subgraph. If tracing should stop, give the reason."""
        self.nodes += len(subgraph)
        if self.nodes <= _FREE_NODES:
            return None
        self._windows.update([node.window for node in subgraph])
        self._elements += sum(
            [_magnitude(n.where if n.opcode == Opcode.UPDATE else n.layout) for n in subgraph]
        )
        numpy = self.nodes * _NUMPY_CALL + self._elements // _ELEMENTS_A_NANOSECOND
        ours = self.nodes * _TRACING_A_NODE + len(self._windows) * _PLANNING_A_WINDOW
        if self.nodes <= _MOST_NODES and (
            self.is_unlimited or ours <= _ALLOWANCE + _FIRST_CALL_FACTOR * numpy
        ):
            return None
        is_large = self.is_unlimited or self._elements > self.nodes * SMALL
        return "it has too many operations to trace at once" if is_large else TINY_LOOP


@cached
def _magnitude(layout: Layout) -> int:
    """The size, to within a factor of two, so that the trace still serves the sizes nearby."""
    magnitude = 1 << current(layout.size).bit_length()
    assert magnitude // 2 <= layout.size < magnitude
    return magnitude * 3 // 4


_HOOKED_CALL = 8_000
_HOOKED_ROUND = 2_000
_RECORDING_A_NODE = 5_000
_RUNNING_A_SUBGRAPH = 40_000
_PLANNING_A_SUBGRAPH = 300_000  # in a loop whose sizes keep changing
_SAVED_ELEMENTS_A_NANOSECOND = 2
_COST_OF_A_PASS = 8  # in vector instructions
_LONG_SUBGRAPH = 80_000
_FREE_SUBGRAPHS = 32
_FIRST_CREDIT = 200_000


class RecordingCostModel:
    """Estimates the time that record mode has saved against NumPy. Its overhead recurs on every call."""

    def __init__(self) -> None:
        self.exact = True  # every kernel so far has given NumPy's very bits
        self._has_long_kernel = False  # which threads speed up, even if nothing is fused
        self._balance = 0
        self._reserve = -_FIRST_CREDIT  # a loop may use up the balance down to this
        self._seen: set[int] = set()

    @property
    def is_wasted(self) -> bool:
        return self._balance <= 0 and self.exact and not self._has_long_kernel

    def charge_call(self) -> None:
        self._balance -= _HOOKED_CALL

    def charge_round(self) -> bool:
        """Count a round of a loop, and say whether the loop has lost more time than it may."""
        self._balance -= _HOOKED_ROUND
        return self._balance < self._reserve

    def confirm_exhausted(self) -> bool:
        """Whether the loop has still lost more time than it may. If so, later loops may lose no more."""
        if self._balance >= self._reserve:
            return False
        self._reserve = self._balance
        return True

    def credit(self, subgraph: Subgraph) -> None:
        saving, is_exact, is_long, identity = _estimate(subgraph.graph_key)
        self._has_long_kernel |= is_long
        self.exact = self.exact and is_exact
        if len(self._seen) < _FREE_SUBGRAPHS:
            self._seen.add(identity)
        elif identity not in self._seen:
            saving -= _PLANNING_A_SUBGRAPH
        self._balance += saving
        self._reserve += max(saving, 0) * 7 // 8  # most of what is gained is kept


class _Estimate(NamedTuple):
    saving: int
    is_exact: bool  # it gives NumPy's very bits
    is_long: bool
    identity: int


@functools.lru_cache(maxsize=256)
def _estimate(graph_key: GraphKey) -> _Estimate:
    graph = graph_key.graph()
    computed = [node for node in graph.nodes if node.operands]
    stored = sum(int((node.window or node.layout).size) for node in graph.outputs)  # as NumPy would
    saving = sum(map(_saving, computed)) - stored // _SAVED_ELEMENTS_A_NANOSECOND
    saving -= len(computed) * _RECORDING_A_NODE + _RUNNING_A_SUBGRAPH
    is_long = sum(map(_saving, computed)) > _LONG_SUBGRAPH
    return _Estimate(saving, all(map(_is_exact, computed)), is_long, hash(graph_key))


def _saving(node: Node) -> int:
    """NumPy makes a pass through memory for each operation, and a math function takes it several."""
    cost = OPS[node.attr].cost(node.operands[0].dtype) if node.opcode == Opcode.MAP else 1
    is_free = node.opcode == Opcode.VIEW or (node.attr == "cast" and node.dtype == node.operands[0].dtype)
    passes = 0 if is_free else 1 + cost // _COST_OF_A_PASS
    walked = node.operands[0].layout if node.opcode == Opcode.REDUCE else node.window or node.layout
    speed = _SAVED_ELEMENTS_A_NANOSECOND * (2 if node.dtype.kind == "b" else 1)  # a mask is quickly written
    return int(walked.size) * passes // speed


def _is_exact(node: Node) -> bool:
    if node.opcode == Opcode.MAP:  # a square or a root may be part of a power, which NumPy computes otherwise
        return OPS[node.attr].exact(node.operands[0].dtype) and node.attr not in ("square", "sqrt")
    if node.opcode == Opcode.REDUCE:
        return not reducers.rounds(node.attr[0], node.dtype)
    return node.opcode in (Opcode.VIEW, Opcode.UPDATE, Opcode.GATHER, Opcode.SEARCH)
