"""Decides when a long loop is not worth tracing. It counts, and never times, so it always decides alike."""

from __future__ import annotations

from collections.abc import Sequence

from numfuse.graph.layout import Layout, cached
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import current

SMALL = 1 << 14  # elements, below which an operation is over before it could be recorded
# Rough costs, in nanoseconds.
_TRACING_A_NODE = 4_000
_PLANNING_A_REGION = 60_000  # one that no earlier iteration has used
_NUMPY_CALL = 500
_ELEMENTS_A_NANOSECOND = 2
_ALLOWANCE = 50_000_000  # for any function
_FIRST_CALL_FACTOR = 5  # beyond that, a first call may take this many times NumPy's time
_MOST_NODES = 500_000  # bounds a trace's memory
_FREE_NODES = 512


class Budget:
    def __init__(self, strict: bool) -> None:
        self.nodes = 0
        self._strict = strict
        self._elements = 0
        self._regions: set[Layout | None] = set()

    def spend(self, stretch: Sequence[Node]) -> tuple[str, str] | None:
        """Count a stretch. If tracing should stop, give the reason and the mode to use instead."""
        self.nodes += len(stretch)
        if self.nodes <= _FREE_NODES:
            return None
        self._regions.update(node.region for node in stretch)
        for node in stretch:
            self._elements += _magnitude(node.region if node.kind == "update" else node.layout)
        numpy = self.nodes * _NUMPY_CALL + self._elements // _ELEMENTS_A_NANOSECOND
        ours = self.nodes * _TRACING_A_NODE + len(self._regions) * _PLANNING_A_REGION
        if self.nodes <= _MOST_NODES and (self._strict or ours <= _ALLOWANCE + _FIRST_CALL_FACTOR * numpy):
            return None
        if self._strict or self._elements > self.nodes * SMALL:
            return "it has too many operations to trace at once", "record"
        return (
            "it loops over single elements or tiny slices, which is quicker in NumPy than to compile",
            "numpy",
        )


@cached
def _magnitude(layout: Layout) -> int:
    """The size, to within a factor of two, so that the trace still serves the sizes nearby."""
    magnitude = 1 << current(layout.size).bit_length()
    assert magnitude // 2 <= layout.size < magnitude
    return magnitude * 3 // 4
