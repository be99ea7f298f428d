"""`explain`: how a call runs, kernel by kernel."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numfuse.arrays import tensors
from numfuse.arrays.eager import find_owner
from numfuse.arrays.error_modes import errors_matter
from numfuse.backends.cpu.device import compile_kernel, target
from numfuse.errors import NOWHERE, Source
from numfuse.explain.entries import Break, KernelReport, RegionReport
from numfuse.explain.report import Report
from numfuse.graph.blocks import Control, Step, segments_in, walk_steps
from numfuse.graph.listing import Listing, Segment
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import LEAVES, Opcode
from numfuse.graph.printer import format_graph
from numfuse.graph.regions import known_count
from numfuse.graph.sizes import current, product
from numfuse.lower.cpu_packets import packet_width
from numfuse.nested import leaves
from numfuse.pipeline import schedule
from numfuse.schedule.alignment import nest_is_aligned
from numfuse.schedule.nests import HostStep, Nest
from numfuse.schedule.plan import Launch
from numfuse.tracing.budget import TINY_LOOP
from numfuse.tracing.bytecode.opcodes import CAN_REWRITE, TOO_NEW
from numfuse.tracing.jit import Compiled, Jitted, jit
from numfuse.tracing.record.collector import Stretch
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.transforms import Transformed

_MOST_LISTINGS = 64  # distinct stretches of a long loop that are planned for the report


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Report how `function(*args, **kwargs)` runs. No argument is changed.

    A function that is not replayed has to be run, on copies of the arguments, so its other effects do happen.
    """
    args, kwargs = tensors.as_arrays((args, kwargs))
    if isinstance(getattr(function, "__func__", None), Compiled):
        function, args = function.__func__, (function.__self__, *args)
    if isinstance(function, Transformed):
        function, args = function.jitted, (function.function, *args)
    jitted = function if isinstance(function, Jitted) else jit(function)
    if not CAN_REWRITE:
        return Report("numpy", TOO_NEW, [], [], [], [])
    if errors_matter() and jitted.can_run_plainly:
        return Report("numpy", "np.errstate asks for floating-point errors", [], [], [], [])
    return jitted.counted(_explain, jitted, args, kwargs)


def _explain(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    draft, tracer = jitted.draft(args, kwargs, explaining=True)
    if not tracer.stopped and not tracer.arrays.writes_shared_memory():
        steps, device, notes = (
            tracer.planner.account() if tracer.planner else (draft.segments, tracer.device, ())
        )
        return replace(_replayed(steps, device, tracer.memory_of), notes=tuple(notes))
    stopped = tracer.stopped or Restart("an array that it writes overlaps another", NOWHERE)
    recording = jitted.recording(tracer.arrays.home or find_owner((args, kwargs)), explaining=True)
    recording.record(*_copied((jitted.__wrapped__, args, kwargs)))
    breaks = [Break(*at, why) for at, why in recording.recorder.breaks or [(stopped.source, stopped.reason)]]
    if recording.recorder.is_wasted:
        too_small = ", and it has no compiled operations large enough to repay recording"
        return Report("numpy", stopped.reason + too_small * (stopped.reason != TINY_LOOP), breaks, [], [], [])
    runs = Counter(stretch.listing for stretch in recording.recorder.stretches)
    report, _ = _report(recording.recorder.stretches, runs, recording.recorder.device)
    return replace(report, mode="record", reason=stopped.reason, breaks=breaks)


def _replayed(steps: Sequence[Step], device: Any, memory_of: Callable[[Node], Any]) -> Report:
    segments = segments_in(steps)
    concrete = {each: each.with_sizes(current, current) for each in {segment.listing for segment in segments}}
    stretches = [
        Stretch.of(segment, map(memory_of, segment.inputs))._replace(listing=concrete[segment.listing])
        for segment in segments
    ]
    runs: Counter[Listing] = Counter()
    for segment, count in _runs(steps, 1):
        runs[concrete[segment.listing]] += count
    report, numbers = _report(stretches, runs, device)
    inside: dict[tuple[str, Source, str], set[int]] = {}  # an unrolled loop has several nodes
    for step in (each for each in walk_steps(steps) if isinstance(each, Control)):
        kernels = (k for each in segments_in([step]) for k in numbers.get(concrete[each.listing], ()))
        kind = "loop" if step.node.kind is Opcode.LOOP else "branch"
        inside.setdefault((kind, step.node.source, _how(step, device)), set()).update(kernels)
    loops = {source for kind, source, _ in inside if kind == "loop"}  # a branch on their line is part of them
    shown = [key for key in inside if key[0] == "loop" or key[1] not in loops]
    regions = tuple(RegionReport(*key, tuple(sorted(inside[key]))) for key in shown)
    return replace(report, regions=regions, program=_program_text(steps) if regions else "")


def _runs(steps: Sequence[Step], count: int) -> Iterator[tuple[Segment, int]]:
    """How often each segment runs. A loop counts once if its rounds depend on the data."""
    for step in steps:
        if isinstance(step, Control):
            rounds = known_count(step.node) if step.node.kind is Opcode.LOOP else None
            for block in step.blocks:
                yield from _runs(block.steps, count * (1 if rounds is None else max(current(rounds), 0)))
        else:
            yield step, count


def _how(step: Control, device: Any) -> str:
    if not device:
        return "runs natively"
    is_read = step.node.operands[0].kind not in LEAVES or (step.node.attr and step.node.attr.exits)
    return "runs from the host" + ", which reads one number from the device" * bool(is_read)


def _program_text(steps: Sequence[Step]) -> str:
    made = [node for step in steps for node in (*step.nodes, *step.outputs) if node.operands]
    used = {node for step in steps for node in step.inputs}
    results = [n for step in steps for n in step.outputs if n not in used and n.has_value]
    return format_graph(Graph(list(dict.fromkeys(made)), results))


def _copied(call: tuple[Any, tuple[Any, ...], dict[str, Any]]) -> Any:
    """The call on copies. What cannot be copied, such as a module or a file, is passed as it is."""
    copies: dict[int, Any] = {}
    for value in leaves(call):
        try:
            copy.deepcopy(value, copies)
        except TypeError:
            copies[id(value)] = value
    return copy.deepcopy(call, copies)


def _report(
    stretches: list[Stretch], runs: Mapping[Listing, int], device: Any
) -> tuple[Report, dict[Listing, list[int]]]:
    """The report of a replayed call, and the numbers of each listing's kernels."""
    numbers: dict[Listing, list[int]] = {}
    firsts = list({stretch.listing: stretch for stretch in reversed(stretches)}.values())
    order = {listing: position for position, listing in enumerate(runs)}
    kernels: dict[Any, KernelReport] = {}
    steps, graphs = [], []
    for stretch in sorted(firsts, key=lambda each: order[each.listing])[:_MOST_LISTINGS]:
        graphs.append(graph := stretch.listing.graph(stretch.sources))
        for step in _steps(graph, stretch.addresses, device):
            if isinstance(step, Node):
                steps.append(f"{step.attr.name} at {step.source}")
                continue
            same = kernels.get(key := (step.code, step.lines))
            kernels[key] = replace(same or step, runs=runs[stretch.listing] + (same.runs if same else 0))
            numbers.setdefault(stretch.listing, []).append(list(kernels).index(key))
    listed = list(kernels.values()), list(dict.fromkeys(steps))
    return Report("replay", "", [], *listed, graphs, str(device or "cpu")), numbers


def _steps(graph: Graph, given: Sequence[int], device: Any) -> Iterator[KernelReport | Node]:
    plan = schedule(graph, device)
    addresses = dict(zip(plan.parameters, given))
    for action in plan.actions:
        if isinstance(action, HostStep) and action.node.kind == Opcode.OPAQUE:
            yield action.node
        elif isinstance(action, Launch) and device:
            yield _on_gpu(action, device)
        elif isinstance(action, Launch):
            nest = action.phases[0]
            yield KernelReport(
                compile_kernel(action.blueprint).code,
                tuple(sorted({node.source for node in nest.nodes} - {NOWHERE})),
                packet_width(action.blueprint[0], target),
                nest_is_aligned(nest, lambda buffer: addresses.get(buffer, 0), target.vector_bytes),
                sum(map(_bytes_moved, action.phases)),
                nest.reasons,
            )


def _on_gpu(launch: Any, device: Any) -> KernelReport:
    nests = launch.phases  # a pass of a sort has none
    return KernelReport(
        device.compile(launch.recipe).code.source,
        tuple(sorted({node.source for nest in nests for node in nest.nodes} - {NOWHERE})),
        launch.packet_width,
        launch.aligned,
        sum(map(_bytes_moved, nests)) if nests else sum(int(buffer.nbytes) for buffer in launch.buffers),
        nests[0].reasons if nests else (),
        notes=launch.notes,
    )


def _bytes_moved(nest: Nest) -> int:
    total = 0
    for accesses in (set(nest.loads), {store.access for store in nest.stores}):
        moved: Counter[Any] = Counter()
        for access in accesses:
            axes = nest.axes if access.picks else access.address.axes
            moved[access.buffer] += int(product(axis.extent for axis in axes)) * access.dtype.itemsize
        total += sum(min(count, int(buffer.nbytes)) for buffer, count in moved.items())
    return total
