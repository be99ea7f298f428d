"""From a graph to something that runs: the list of passes, and the cache of their results."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numfuse.backends.cpu import device as cpu
from numfuse.backends.cpu.tables import write_procedure
from numfuse.caches import Cache
from numfuse.graph.listing import Listing
from numfuse.graph.nodes import Graph, Region
from numfuse.graph.sizes import Tape
from numfuse.graph.verifier import verify_regions
from numfuse.loops.copies import elide_copies
from numfuse.loops.hoisting import hoist_invariants
from numfuse.loops.peeling import peel_last_rounds
from numfuse.loops.pruning import prune
from numfuse.loops.saving import add_saved_results
from numfuse.loops.stacks import carry_stacks
from numfuse.loops.unrolling import unroll_loops
from numfuse.schedule.copies import drop_copies
from numfuse.schedule.cpu_tasks import cut_for_cpu
from numfuse.schedule.exprs import Exprs
from numfuse.schedule.merging import merge_nests
from numfuse.schedule.placement import place
from numfuse.schedule.plan import Plan, plan_buffers
from numfuse.schedule.reshapes import sink_reshapes
from numfuse.schedule.stages import build_stages

if TYPE_CHECKING:  # the GPU's passes are imported on first use, which keeps `import numfuse` quick
    from numfuse.backends.gpu.device import Gpu

_VARIANTS = 16  # plans kept for one graph, each for the sizes that lead to the same choices
_compiling = threading.RLock()  # threads that start cold together compile once
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


_LOOP_PASSES = (
    add_saved_results,
    carry_stacks,
    prune,
    elide_copies,
    hoist_invariants,
    prune,
    peel_last_rounds,
    prune,
    unroll_loops,
)


def transform_loops(program: Region) -> Region:
    """The passes over a whole program. Those of `schedule` follow, for each subgraph in it."""
    if not any(node.regions for node in program.nodes):
        return program
    for transform in _LOOP_PASSES:
        program = transform(program)
    verify_regions(program)
    return program


def schedule(graph: Graph, device: Gpu | None = None) -> Plan:
    exprs = Exprs()
    graph = sink_reshapes(drop_copies(graph))
    placement = place(graph)
    stages, buffers = build_stages(graph, placement, exprs)
    kept = {buffers[node] for node in graph.outputs}
    merged = merge_nests(stages, kept, exprs)
    if device is None:
        steps = cut_for_cpu(merged, kept, exprs, cpu.target.cheap_masks)
    else:
        from numfuse.schedule.gpu_tasks import cut_for_gpu

        steps = cut_for_gpu(graph, merged, kept, exprs, device.driver.target.limits)
    return plan_buffers(graph, steps, buffers)


class Planner:
    """Plans one graph for any sizes, scheduling it again only when they change a choice."""

    def __init__(self, general: Listing, device: Gpu | None) -> None:
        self._general = general
        self._device = device
        self._variants: deque[tuple[Tape, Any]] = deque(maxlen=_VARIANTS)

    def procedure(self, sizes: Sequence[int]) -> tuple[Any, list[int]]:
        """The device's procedure that serves `sizes`, and the run of its tape for them."""
        for tape, procedure in tuple(self._variants):
            if (values := tape.run(sizes)) is not None:
                return procedure, values
        tape = Tape()
        graph = self._general.specialised([tape.input(size) for size in sizes]).graph()
        with _compiling:
            procedure = self._write(schedule(graph, self._device), tape)
        self._variants.appendleft((tape, procedure))
        return procedure, tape.values

    def _write(self, plan: Plan, tape: Tape) -> Any:
        if self._device is None:
            return write_procedure(plan, tape)
        from numfuse.backends.gpu.procedures import GpuProcedure

        return GpuProcedure(plan, self._device)


_planners: Cache[Planner] = Cache(512)


def planner_for(general: Listing, device: Gpu | None = None) -> Planner:
    return _planners.get((general, device)) or _planners.put((general, device), Planner(general, device))
