"""`explain`: how a call runs, kernel by kernel."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numfuse.arrays.eager import find_owner
from numfuse.arrays.error_modes import errors_matter
from numfuse.arrays.interop import tensors
from numfuse.backends.cpu.device import compile_kernel, target
from numfuse.errors import NOWHERE, Source
from numfuse.explain.entries import WHOLE, Break, KernelReport, RegionReport
from numfuse.explain.report import Report
from numfuse.graph.blocks import Control, Step, walk_steps
from numfuse.graph.nodes import Graph, Node
from numfuse.graph.opcodes import LEAVES, Opcode
from numfuse.graph.printer import format_graph
from numfuse.graph.regions import is_unbounded, known_count
from numfuse.graph.sizes import ShapeEnv, current, product
from numfuse.graph.subgraphs import GraphKey, Subgraph
from numfuse.lower.cpu.packets import packet_width
from numfuse.nested import leaves
from numfuse.runtime.pipeline import schedule
from numfuse.runtime.programs.sequential import as_one_kernel
from numfuse.schedule.alignment import nest_is_aligned
from numfuse.schedule.nests import HostStep, Nest
from numfuse.schedule.plan import Launch
from numfuse.tracing.jit import Compiled, Jitted, jit
from numfuse.tracing.obstacles import find_obstacle
from numfuse.tracing.record.collector import SubgraphRecord
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.transforms import Transformed

_MOST_GRAPHS = 64  # distinct subgraphs of a long loop that are planned for the report


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Report how `function(*args, **kwargs)` runs. No argument is changed.

    A function that is not replayed has to be run, on copies of the arguments, so its other effects do happen.
    """
    jitted, args, kwargs = as_jitted(function, *tensors.as_arrays((args, kwargs)))
    if obstacle := find_obstacle():
        return Report("numpy", obstacle, [], [], [], [])
    if errors_matter() and jitted.can_run_plainly:
        return Report("numpy", "np.errstate asks for floating-point errors", [], [], [], [])
    return jitted.counted(_explain, jitted, args, kwargs)


def as_jitted(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Jitted[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The call of a `Jitted` that this one comes to."""
    if isinstance(getattr(function, "__func__", None), Compiled):
        function, args = function.__func__, (function.__self__, *args)
    if isinstance(function, Transformed):
        function, args = function.jitted, (function.function, *args)
    return function if isinstance(function, Jitted) else jit(function), args, kwargs


def _explain(jitted: Jitted[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    traced, tracer = jitted.trace_call(args, kwargs, explaining=True)
    if not tracer.stopped and not tracer.arrays.writes_shared_memory():
        steps, device, notes = (
            tracer.planner.summary() if tracer.planner else (traced.subgraphs, tracer.device, ())
        )
        return replace(_replayed(steps, device, tracer.memory_of), notes=tuple(notes))
    stopped = tracer.stopped or Restart("an array that it writes overlaps another", NOWHERE)
    owner, call = tracer.arrays.device_owner or find_owner((args, kwargs)), (jitted.__wrapped__, args, kwargs)
    if jitted.runs_in_pieces and not owner:
        return _in_pieces(jitted, stopped, *copied(call))
    recording = jitted.recording(owner, explaining=True)
    recording.record(*copied(call))
    breaks = [Break(*at, why) for at, why in recording.recorder.breaks or [(stopped.source, stopped.reason)]]
    runs = Counter(record.graph_key for record in recording.recorder.records)
    report, _ = _report(recording.recorder.records, runs, recording.recorder.device)
    return replace(report, mode="record", reason=stopped.reason, breaks=breaks)


def _in_pieces(
    jitted: Jitted[..., Any], stopped: Restart, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Report:
    from numfuse.explain.observing import observe

    observer = observe(jitted, stopped, function, args, kwargs)
    found = observer.breaks or [(stopped.source, stopped.reason)]
    report = Report("pieces", stopped.reason, [Break(*at, why) for at, why in found], [], [], [])
    for key, variant in observer.variants.items():
        part, before = _replayed(variant.steps, None, lambda node: None), len(report.kernels)
        report.kernels.extend(replace(each, runs=each.runs * observer.runs[key]) for each in part.kernels)
        report.steps.extend(part.steps)
        report.graphs.extend(part.graphs)
        regions = (each._replace(kernels=tuple(k + before for k in each.kernels)) for each in part.regions)
        report = replace(report, regions=(*report.regions, *regions))
    if observer.variants:
        return report
    return replace(
        report, mode="numpy", reason=f"{stopped.reason}, and no piece of it is large enough to compile"
    )


def _replayed(steps: Sequence[Step], device: Any, memory_of: Callable[[Node], Any]) -> Report:
    as_whole: Callable[[Control], Any] = as_one_kernel
    if device:
        from numfuse.runtime.programs.gpu_loops import ElementLoops

        as_whole = ElementLoops(device, ShapeEnv())
    wholes = _Wholes(as_whole)
    launched = list(_runs(steps, 1, wholes))
    subgraphs = [step for step, _ in launched if isinstance(step, Subgraph)]
    concrete = {
        each: each.with_sizes(current, current) for each in {subgraph.graph_key for subgraph in subgraphs}
    }
    records = [
        SubgraphRecord.of(subgraph, map(memory_of, subgraph.inputs))._replace(
            graph_key=concrete[subgraph.graph_key]
        )
        for subgraph in subgraphs
    ]
    runs: Counter[GraphKey] = Counter()
    for step, count in launched:
        if isinstance(step, Subgraph):
            runs[concrete[step.graph_key]] += count
    report, numbers = _report(records, runs, device)
    holders: dict[Node, int] = {}  # for the loops and branches in a sequential kernel, its number
    placements: dict[Hashable, str] = {}
    for step, count in launched:
        if isinstance(step, Control):
            holders |= {each.node: len(report.kernels) for each in _controls_in([step])}
            placements |= wholes.of(step).placements
            report.kernels.append(_whole(wholes.of(step), step, count))
    inside: dict[tuple[str, Source, str, str], set[int]] = {}  # an unrolled loop has several nodes
    for step in _controls_in(steps):
        kernels = {holders[each.node] for each in _controls_in([step]) if each.node in holders}
        if step.node not in holders:
            own = (each for each, _ in _runs([step], 1, wholes) if isinstance(each, Subgraph))
            kernels.update(k for each in own for k in numbers.get(concrete[each.graph_key], ()))
        opcode = "loop" if step.node.opcode is Opcode.LOOP else "branch"
        how = WHOLE if step.node in holders else _how(step, device)
        inside.setdefault((opcode, step.node.source, how, placements.get(step.node, "")), set()).update(
            kernels
        )
    # a branch on their line is part of them
    loops = {source for opcode, source, *_ in inside if opcode == "loop"}
    shown = [key for key in inside if key[0] == "loop" or key[1] not in loops]
    regions = tuple(RegionReport(*key[:3], tuple(sorted(inside[key])), key[3]) for key in shown)
    return replace(report, regions=regions, program=_program_text(steps) if regions else "")


def _controls_in(steps: Sequence[Step]) -> list[Control]:
    return [step for step in walk_steps(steps) if isinstance(step, Control)]


class _Wholes(dict[Node, Any]):
    """What runs each loop in one call, if anything does."""

    def __init__(self, find: Callable[[Control], Any]) -> None:
        self._find = find

    def of(self, control: Control) -> Any:
        return (
            self[control.node] if control.node in self else self.setdefault(control.node, self._find(control))
        )


def _whole(piece: Any, control: Control, runs: int) -> KernelReport:
    kernels = [piece.kernel, *(each.attr for each in piece.kernel.body.walk() if each.op == "entry")]
    nodes = [node for step in walk_steps([control]) for node in step.nodes if node not in step.inputs]
    arrays = [node for node in (*control.inputs, *control.outputs) if not is_unbounded(node)]
    return KernelReport(
        piece.code,
        tuple(sorted({node.source for node in nodes} - {NOWHERE})),
        packet_width=max(instr.lanes for kernel in kernels for instr in kernel.body.walk()),
        aligned=False,
        bytes_moved=sum(current(node.layout.size) * node.dtype.itemsize for node in arrays),
        reasons=(),
        runs=runs,
        notes=(piece.note,),
    )


def _runs(steps: Sequence[Step], count: int, wholes: _Wholes) -> Iterator[tuple[Step, int]]:
    """How often each subgraph or sequential kernel runs. A loop counts once if the data decide its rounds."""
    for step in steps:
        if isinstance(step, Control) and not wholes.of(step):
            rounds = known_count(step.node) if step.node.opcode is Opcode.LOOP else None
            for block in step.blocks:
                yield from _runs(
                    block.steps, count * (1 if rounds is None else max(current(rounds), 0)), wholes
                )
        else:
            yield step, count


def _how(step: Control, device: Any) -> str:
    if not device:
        return "runs natively"
    is_read = step.node.operands[0].opcode not in LEAVES or (step.node.attr and step.node.attr.exits)
    return "runs from the host" + ", which reads one number from the device" * bool(is_read)


def _program_text(steps: Sequence[Step]) -> str:
    made = [node for step in steps for node in (*step.nodes, *step.outputs) if node.operands]
    used = {node for step in steps for node in step.inputs}
    results = [n for step in steps for n in step.outputs if n not in used and n.has_value]
    return format_graph(Graph(list(dict.fromkeys(made)), results))


def copied(call: tuple[Any, tuple[Any, ...], dict[str, Any]]) -> Any:
    """The call on copies. What cannot be copied, such as a module or a file, is passed as it is."""
    copies: dict[int, Any] = {}
    for value in leaves(call):
        try:
            copy.deepcopy(value, copies)
        except TypeError:
            copies[id(value)] = value
        except RecursionError:
            raise ValueError(
                f"The function has to run on a copy of its {type(value).__name__}, which copy.deepcopy "
                "cannot make. A __getattr__ that delegates needs a __setstate__ beside it."
            ) from None
    return copy.deepcopy(call, copies)


def _report(
    records: list[SubgraphRecord], runs: Mapping[GraphKey, int], device: Any
) -> tuple[Report, dict[GraphKey, list[int]]]:
    """The report of a replayed call, and the numbers of each graph key's kernels."""
    numbers: dict[GraphKey, list[int]] = {}
    firsts = list({record.graph_key: record for record in reversed(records)}.values())
    order = {graph_key: position for position, graph_key in enumerate(runs)}
    kernels: dict[Any, KernelReport] = {}
    steps, graphs = [], []
    for record in sorted(firsts, key=lambda each: order[each.graph_key])[:_MOST_GRAPHS]:
        graphs.append(graph := record.graph_key.graph(record.sources))
        for step in _steps(graph, record.addresses, device):
            if isinstance(step, Node):
                steps.append(f"{step.attr.name} at {step.source}")
                continue
            same = kernels.get(key := (step.code, step.lines))
            kernels[key] = replace(same or step, runs=runs[record.graph_key] + (same.runs if same else 0))
            numbers.setdefault(record.graph_key, []).append(list(kernels).index(key))
    listed = list(kernels.values()), list(dict.fromkeys(steps))
    return Report("replay", "", [], *listed, graphs, str(device or "cpu")), numbers


def _steps(graph: Graph, given: Sequence[int], device: Any) -> Iterator[KernelReport | Node]:
    plan = schedule(graph, device)
    addresses = dict(zip(plan.parameters, given))
    for action in plan.actions:
        if isinstance(action, HostStep) and action.call.name == "matmul" and action.has_kernel:
            yield _with_product(KernelReport("", (), 0, False, 0, ()), action)
        elif isinstance(action, HostStep) and action.node.opcode == Opcode.OPAQUE and not action.amends:
            yield from [action.node] * bool(device or not action.has_kernel)
        elif isinstance(action, Launch) and device:
            yield _on_gpu(action, device)
        elif isinstance(action, Launch):
            nest = action.phases[0]
            report = KernelReport(
                compile_kernel(action.spec).code,
                tuple(sorted({node.source for node in nest.nodes} - {NOWHERE})),
                packet_width(action.spec[0], target),
                nest_is_aligned(nest, lambda buffer: addresses.get(buffer, 0), target.vector_bytes),
                sum(map(_bytes_moved, action.phases)),
                nest.reasons,
            )
            yield _with_product(report, action.product) if action.product else report


def _with_product(epilogue: KernelReport, step: HostStep) -> KernelReport:
    from numfuse.backends.cpu.products import describe, launches

    factors = sum(int(each.buffer.nbytes) for each in step.operands[bool(epilogue.code) :])
    return replace(
        epilogue,
        code=epilogue.code or launches(step, 0)[0][0].code,
        lines=tuple(sorted({*epilogue.lines, step.node.source} - {NOWHERE})),
        packet_width=epilogue.packet_width or target.vector_bytes // step.node.dtype.itemsize,
        bytes_moved=epilogue.bytes_moved + factors,
        notes=(describe(step),),
    )


def _on_gpu(launch: Any, device: Any) -> KernelReport:
    nests = launch.phases  # a pass of a sort has none
    return KernelReport(
        device.compile(launch.gpu_spec).code.source,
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
