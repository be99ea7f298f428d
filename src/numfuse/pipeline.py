"""From a graph to something that runs: the list of passes, and the cache of their results."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from numfuse.backends.cpu.tables import Procedure, write_procedure
from numfuse.caches import Cache
from numfuse.graph.listing import Listing
from numfuse.graph.nodes import Graph
from numfuse.graph.sizes import Tape, resolve
from numfuse.schedule.exprs import Exprs
from numfuse.schedule.loops import simplify_loops
from numfuse.schedule.merging import merge_nests
from numfuse.schedule.nests import HostStep, Nest
from numfuse.schedule.placement import place
from numfuse.schedule.plan import Launch, Plan, plan_buffers
from numfuse.schedule.snapshots import repack
from numfuse.schedule.stages import build_stages
from numfuse.schedule.tasks import cut_into_tasks

_VARIANTS = 16  # plans kept for one graph, each for the sizes that lead to the same choices
_compiling = threading.RLock()  # threads that start cold together compile once
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


def _cut_for_cpu(nest: Nest, exprs: Exprs) -> list[Launch]:
    return [Launch.of(cut_into_tasks(nest, exprs))]


def schedule(graph: Graph, cut: Callable[[Nest, Exprs], list[Launch]] = _cut_for_cpu) -> Plan:
    exprs = Exprs()
    placement = place(graph)
    stages, buffers = build_stages(graph, placement, exprs)
    steps: list[Launch | HostStep] = []
    for step in merge_nests(stages, {buffers[node] for node in graph.outputs}, exprs):
        if isinstance(step, Nest):
            nests = [simplify_loops(nest, exprs) for nest in repack(step, exprs)]
            steps += [launch for nest in nests for launch in cut(nest, exprs)]
        else:
            steps.append(step)
    return plan_buffers(graph, steps, buffers)


class Executable(NamedTuple):
    """A procedure for particular sizes."""

    table: bytes
    work: int
    procedure: Procedure


class Planner:
    """Plans one graph for any sizes, scheduling it again only when they change a choice."""

    def __init__(self, general: Listing) -> None:
        self._general = general
        self._variants: deque[tuple[Tape, Procedure]] = deque(maxlen=_VARIANTS)

    def executable(self, sizes: Sequence[int]) -> Executable:
        procedure, values = self._procedure(sizes)
        return Executable(procedure.table.pack(values), resolve(procedure.work, values), procedure)

    def _procedure(self, sizes: Sequence[int]) -> tuple[Procedure, list[int]]:
        for tape, procedure in tuple(self._variants):
            if (values := tape.run(sizes)) is not None:
                return procedure, values
        tape = Tape()
        graph = self._general.specialised([tape.input(size) for size in sizes]).graph()
        with _compiling:
            procedure = write_procedure(schedule(graph), tape)
        self._variants.appendleft((tape, procedure))
        return procedure, tape.values


_planners: Cache[Planner] = Cache(512)


def planner_for(general: Listing) -> Planner:
    return _planners.get(general) or _planners.put(general, Planner(general))
