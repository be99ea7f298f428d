"""From a graph to something that runs: the list of passes, and the cache of their results."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from numfuse.backends.cpu import device as cpu
from numfuse.backends.cpu.tables import write_procedure
from numfuse.caches import Cache
from numfuse.graph.nodes import Graph, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import ShapeEnv
from numfuse.graph.subgraphs import GraphKey
from numfuse.ops.dtypes import arithmetic
from numfuse.schedule.copies import drop_copies
from numfuse.schedule.cpu.shortcuts import take_shortcuts
from numfuse.schedule.cpu.tasks import (
    finish_rows_apart,
    fuse_tiles,
    launch_on_cpu,
    mark_optimised_for_size,
    specialise_to_cache,
    transpose_packets,
)
from numfuse.schedule.cpu.tile_fusion import find_tile_fusions
from numfuse.schedule.cpu.totals import share_rows
from numfuse.schedule.exprs import Buffer, Exprs
from numfuse.schedule.loops import simplify_loops
from numfuse.schedule.merging import merge_nests
from numfuse.schedule.nests import HostStep, Nest
from numfuse.schedule.ordered_products import checked_scan
from numfuse.schedule.placement import place
from numfuse.schedule.plan import Launch, Plan, plan_buffers
from numfuse.schedule.reshapes import sink_reshapes
from numfuse.schedule.snapshots import deinterleave, repack
from numfuse.schedule.sparse import multiply_sparse_rows
from numfuse.schedule.stacks import solve_in_lanes
from numfuse.schedule.stages import build_stages
from numfuse.system import system

if TYPE_CHECKING:  # the GPU's passes are imported on first use, which keeps `import numfuse` quick
    from numfuse.backends.gpu.device import Gpu

_P = ParamSpec("_P")
_IR = TypeVar("_IR")
_MOST_ENTRIES = 16  # plans kept for one graph, each for the sizes that lead to the same choices
_compiling = threading.RLock()  # threads that start cold together compile once
system.at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


def transform_loops(program: Region) -> Region:
    """The passes over a whole program. Those of `schedule` follow, for each subgraph in it."""
    if not any(node.regions for node in program.nodes):
        return program
    from numfuse.graph.verifier import verify_regions  # only programs with loops pay for these imports
    from numfuse.loops.passes import PASSES

    made: dict[Any, Region] = {}  # a pass finds nothing to do in its own result
    for transform in PASSES:
        if made.get(transform) is not program:
            program = made[transform] = _run(transform, program)
    verify_regions(program)
    return program


def schedule(graph: Graph, device: Gpu | None = None) -> Plan:
    """The passes over one subgraph: from nodes to loop nests, and from those to launches."""
    exprs = Exprs()
    graph = _run(drop_copies, graph)
    graph = _run(sink_reshapes, graph)
    graph = graph if device else _run(take_shortcuts, graph)
    graph = graph if device else _with_tiled_products(graph)
    placement = _run(place, graph)
    steps, buffers = _run(build_stages, graph, placement, exprs)
    kept = {buffers[node] for node in graph.outputs if node.has_value}
    steps = _on_each(HostStep, multiply_sparse_rows, steps, exprs)
    steps = _run(merge_nests, steps, kept, exprs)
    launches = _for_gpu(steps, graph, kept, exprs, device) if device else _for_cpu(steps, kept, exprs)
    return _run(plan_buffers, graph, launches, buffers)


def _for_cpu(steps: list[Any], kept: set[Buffer], exprs: Exprs) -> list[Launch | HostStep]:
    cheap_masks = cpu.target.cheap_masks
    steps = _on_each(Nest, repack, steps, exprs)
    steps = _on_each(HostStep, solve_in_lanes, steps, exprs, False)
    steps = _on_each(Nest, simplify_loops, steps, exprs)
    steps = _run(share_rows, steps, kept, exprs)
    steps = _on_each(Nest, deinterleave, steps, exprs)
    steps = _on_each(Nest, finish_rows_apart, steps, exprs, cheap_masks)
    steps = _run(mark_optimised_for_size, steps)
    steps = _run(specialise_to_cache, steps)
    steps = _run(find_tile_fusions, steps)
    steps = _run(fuse_tiles, steps, kept, exprs, cheap_masks)
    steps = _on_each(Nest, transpose_packets, steps, cheap_masks)
    if any(isinstance(step, HostStep) and step.call.name == "matmul" for step in steps):
        from numfuse.schedule.cpu.epilogues import fuse_epilogues

        steps = _run(fuse_epilogues, steps, kept, exprs)
    return _on_each(Nest, launch_on_cpu, steps, exprs)


def _with_tiled_products(graph: Graph) -> Graph:
    if all(node.attr.name != "matmul" for node in graph.with_opcode(Opcode.OPAQUE)):
        return graph
    from numfuse.schedule.cpu.products import Blocking, tile_products

    if "apple" in cpu.compiler.processor.triple and cpu.compiler.processor.is_arm:
        return graph  # Accelerate has a matrix unit to itself
    blocking = Blocking.of(cpu.target.registers, cpu.target.vector_bytes)
    threads = max(cpu.get_num_threads(), cpu.DEFAULT_THREADS)  # a plan outlasts `set_num_threads`
    return _run(tile_products, graph, blocking, threads)


def _for_gpu(
    steps: list[Any], graph: Graph, kept: set[Buffer], exprs: Exprs, device: Gpu
) -> list[Launch | HostStep]:
    from numfuse.schedule.gpu.matrices import cut_product, suits_library
    from numfuse.schedule.gpu.products import Product, fuse_products
    from numfuse.schedule.gpu.scatters import order_scatter
    from numfuse.schedule.gpu.sorts import sort_on_device
    from numfuse.schedule.gpu.tasks import launch_on_gpu, round_scalars, snapshot_indices

    limits = device.driver.target.limits
    scalar_types = [arithmetic(node.dtype) for node in graph.with_opcode(Opcode.SCALAR)]
    steps = _on_each(Nest, round_scalars, steps, scalar_types, exprs)
    steps = _run(fuse_products, steps, kept, exprs, lambda product: suits_library(product, limits))
    steps = _on_each(Product, cut_product, steps, exprs, limits)
    steps = _on_each(Nest, checked_scan, steps, exprs)
    steps = _on_each(Nest, repack, steps, exprs)
    if limits.has_float64:
        steps = _on_each(HostStep, solve_in_lanes, steps, exprs, True)
    steps = _on_each(Nest, simplify_loops, steps, exprs)
    steps = _on_each(Nest, snapshot_indices, steps, exprs)
    steps = _on_each(Nest, order_scatter, steps, exprs, limits.workgroup)
    steps = _on_each(HostStep, sort_on_device, steps, exprs, limits.workgroup)
    return _on_each(Nest, launch_on_gpu, steps, exprs, limits)


def _run(compiler_pass: Callable[_P, _IR], *args: _P.args, **kwargs: _P.kwargs) -> _IR:
    return _printed(compiler_pass.__name__, compiler_pass(*args, **kwargs))


def _on_each(kind: type, compiler_pass: Callable[..., Any], steps: list[Any], *args: Any) -> list[Any]:
    """Run a pass that makes one step, or a list of them, out of each step of one kind."""
    made = [compiler_pass(step, *args) if isinstance(step, kind) else step for step in steps]
    return _printed(compiler_pass.__name__, [s for x in made for s in (x if isinstance(x, list) else [x])])


def _printed(name: str, ir: _IR) -> _IR:
    if not {name, "all"}.isdisjoint(os.environ.get("NUMFUSE_PRINT_AFTER", "").replace(",", " ").split()):
        from numfuse.schedule.printer import format_ir

        sys.stderr.write(f"# after {name}\n{format_ir(ir)}\n\n")
    return ir


@contextlib.contextmanager
def compiling_together() -> Iterator[None]:
    """LLVM works on other cores meanwhile, so the addresses of new kernels are best asked for afterwards."""
    with _compiling, cpu.background.working(cpu.get_num_threads()):
        yield


class Planner:
    """Plans one graph for any sizes, scheduling it again only when they change a choice."""

    def __init__(self, general: GraphKey, device: Gpu | None) -> None:
        self._general = general
        self._device = device
        self._entries: deque[tuple[ShapeEnv, Any]] = deque(maxlen=_MOST_ENTRIES)

    def procedure(self, sizes: Sequence[int]) -> tuple[Any, list[int]]:
        """The device's procedure that serves `sizes`, and its shape environment's values for them."""
        for shape_env, procedure in tuple(self._entries):
            if (values := shape_env.run(sizes)) is not None:
                return procedure, values
        shape_env = ShapeEnv()
        graph = self._general.specialised([shape_env.input(size) for size in sizes]).graph()
        with compiling_together():
            procedure = self._write(schedule(graph, self._device), shape_env)
        self._entries.appendleft((shape_env, procedure))
        return procedure, shape_env.values

    def _write(self, plan: Plan, shape_env: ShapeEnv) -> Any:
        if self._device is None:
            return write_procedure(plan, shape_env)
        from numfuse.backends.gpu.procedures import GpuProcedure

        return GpuProcedure(plan, self._device)


_planners: Cache[Planner] = Cache(512)


def planner_for(general: GraphKey, device: Gpu | None = None) -> Planner:
    return _planners.get((general, device)) or _planners.put((general, device), Planner(general, device))
