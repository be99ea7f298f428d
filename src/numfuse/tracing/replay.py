"""A finished trace as a Python function: guards, one native call, and the result put together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numfuse.arrays.checks import can_give_up
from numfuse.arrays.symbols import Symbol
from numfuse.backends.gpu.residents import Resident, offset_of
from numfuse.graph.blocks import Step, list_steps, subgraphs_in
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node, Region
from numfuse.graph.regions import read_inputs
from numfuse.graph.sizes import ShapeEnv
from numfuse.loops.pruning import drop_idle_checks
from numfuse.runtime.pipeline import transform_loops
from numfuse.runtime.programs import Program, Result, Signature, copies, link
from numfuse.runtime.programs.rollback import RollbackProgram
from numfuse.tracing.guards import Statement
from numfuse.tracing.results import Template
from numfuse.tracing.trace.buffers import shared_buffers
from numfuse.tracing.tracer import Tracer

if TYPE_CHECKING:
    from numfuse.tracing.pieces.breaks import Failure

_MOST_RESTART_GUARDS = 400
_SHORT_TRACE = 160  # nodes


class Unlinked:
    """The program of a piece, which may never run. Linking lowers its loops, and adds guards on sizes."""

    def __init__(self, link: Callable[[], Program]) -> None:
        self._link: Callable[[], Program] | None = link

    def link(self) -> bool:
        """Whether that was still to do."""
        if link := self._link:
            self._program, self._link = link(), None
        return bool(link)

    def bind(self, values: list[int]) -> Callable[..., Any]:
        return self._program.bind(values)


class CacheEntry(NamedTuple):
    """The program of one trace, for all the sizes that its shape environment accepts."""

    kinds: tuple[Any, ...]  # of each array: its dtype, its rank, and its offset if it is on a GPU
    shape_env: ShapeEnv
    order: list[int]  # where each input of `shape_env` is, among the arrays' sizes and then the indices
    program: Program | None  # None if the trace ended in a restart
    views: list[Layout]
    note: Any = None  # what its owner keeps with it


class CompiledTrace(NamedTuple):
    """A finished trace: the Python source of its guards and result, and its cache entry."""

    source: str
    constants: list[Any]
    entry: CacheEntry
    subgraphs: list[Step]
    saved: Sequence[Node] = ()  # the arrays that each call first copies, so that it can be undone


def _rejoined(subgraphs: list[list[Node]]) -> list[list[Node]]:
    """Loops that turned out short gain nothing from their cuts, which send values through memory."""
    is_short = sum(map(len, subgraphs)) <= _SHORT_TRACE
    return [[node for subgraph in subgraphs for node in subgraph]] if is_short else subgraphs


def _steps(tracer: Tracer, results: list[Result], written: list[Node]) -> tuple[list[Step], list[Result]]:
    """The program's steps, and the results as those name them."""
    wanted = (*(node for each in results for node in (each.node, each.length) if node), *written)
    program = Region((), tuple(map(tuple, _rejoined(tracer.graph.subgraphs))), wanted)
    program = transform_loops(drop_idle_checks(program, tracer.graph.provisional))
    new = dict(zip(wanted, program.results))
    results = [
        each._replace(node=new[each.node], length=each.length and new[each.length]) for each in results
    ]
    return list_steps(program), results


def compile_trace(tracer: Tracer, function: Any, result: Any) -> CompiledTrace:
    template, effects = Template(tracer), tracer.effects
    returned, stores = template.emit(result), effects.commit(template.emit)
    written = [
        (node, array.cell.value) for _, array, node in tracer.arrays.given if array.cell.value is not node
    ]
    subgraphs, results = _steps(tracer, template.results, [value for _, value in written])
    used = {node for subgraph in subgraphs for node in subgraph.inputs}
    constants = [node for node in tracer.arrays.constants if node in used]
    used_scalars = dict.fromkeys(node for subgraph in subgraphs for node in subgraph.scalars)
    used_scalars |= dict.fromkeys(each.length for each in results if each.length)
    scalars = [node for node in used_scalars if type(node.attr) is Symbol]
    arrays = [*(node for _, _, node in tracer.arrays.given), *constants]
    if device := tracer.device:
        tracer.guards.require("not {}.is_lost", tracer.guards.constant(device))
    memories = [copies.mirror(device, each) if device else each for each in map(tracer.memory_of, constants)]
    resident = {*constants, *(node for node in arrays if type(tracer.memory_of(node)) is Resident)}
    signature = Signature(
        arrays,
        scalars,
        results,
        {node for node, _ in written},
        resident,
        stays=bool(tracer.arrays.device_owner),
        fields=tracer.arrays.fields,
    )
    planner = tracer.planner
    arguments = [*(planner.arguments if planner else ()), *(path for path, _, _ in tracer.arrays.given)]
    arguments += map(tracer.guards.constant, memories)
    call = f"native({', '.join(arguments + [node.attr.name for node in scalars])})"
    holding = _holding(tracer.arrays.locks)
    count = len(template.results)
    is_watched = bool((tracer.errors.watch or tracer.undoes_errors) and tracer.graph.effects and not planner)
    may_give_up = is_watched or can_give_up(n for step in subgraphs for n in step.nodes)
    can_undo = may_give_up or effects.stores_before_errors is None
    given = {node: array.cell for _, array, node in tracer.arrays.given if not may_give_up}
    spared = {node for node, cell in given.items() if cell not in effects.written_before_checks}
    if may_give_up and not is_watched and not tracer.arrays.fields:
        # Plain Python would only make the same writes again.
        spared = {node for node, _ in written} - read_inputs(tracer.graph.all_nodes)
    on_error = () if can_undo else effects.stores_before_errors or ()
    if_bound = f" if indices == {_indices(tracer)} else MISS" if tracer.shapes.indices else ""
    lines = [
        "native, indices, views, _ = latest[0]",
        *_attempted(f"{holding}results = {call}{if_bound}", on_error),
        "if results is MISS:",
        f"    binding = bind({_arrays(tracer)}, {_indices(tracer)})",
        "    if binding is None: return otherwise(args, kwargs)",
        "    native, indices, views, _ = binding",
        *(f"    {line}" for line in _attempted(f"{holding}results = {call}", on_error)),
        f"    if results is MISS: return {_after_overlap(tracer)}(args, kwargs)",
        *([f"if results is UNDONE: return {_plain_call(tracer, function)}"] if can_undo else []),
        f"[{', '.join(f'r{k}' for k in range(count))}] = results" if count != 1 else "r0 = results",
        *template.lines,
        *stores,
        f"return {returned}",
    ]
    shape_env = tracer.shapes.shape_env

    def linked() -> Program:
        program = (
            planner.link(subgraphs_in(subgraphs), signature)
            if planner
            else link(subgraphs, signature, shape_env, device)
        )
        return RollbackProgram(program, signature, spared) if can_undo else program

    entry = _cache_entry(tracer, Unlinked(linked) if tracer.is_piece else linked(), template.views)
    source = _function(tracer.guards.statements, lines)
    saved = [node for node, _ in written if can_undo and node not in spared]
    return CompiledTrace(source, tracer.guards.constants, entry, subgraphs, saved)


def compile_restart(tracer: Tracer) -> CompiledTrace:
    """A cache entry that goes straight to the fallback: under the same guards, a trace would fail alike."""
    record = f"record(args, kwargs, {tracer.guards.constant(failures_of(tracer))})"
    lines = [
        f"binding = bind({_arrays(tracer)}, {_indices(tracer)})",
        f"return otherwise(args, kwargs) if binding is None else {record}",
    ]
    guards = tracer.guards.only_guards(
        [*(path for path, _, _ in tracer.arrays.given), *tracer.shapes.indices]
    )
    entry = _cache_entry(tracer, None, [])
    if tracer.has_pieces and len(guards) + len(entry.kinds) > _MOST_RESTART_GUARDS:
        guards = guards[: _MOST_RESTART_GUARDS // 8]  # they would take longer than pieces could lose
        lines = [f"return otherwise(args, kwargs) if bind((), ()) is None else {record}"]
        entry = CacheEntry((), ShapeEnv(), [], None, [])
    return CompiledTrace(_function(guards, lines), tracer.guards.constants, entry, [])


def failures_of(tracer: Tracer) -> tuple[Failure, ...]:
    """Where the trace of a whole call has ended, which its pieces then need not find again."""
    if not tracer.stopped or not tracer.has_pieces or tracer.is_piece:
        return ()
    from numfuse.tracing.pieces.breaks import Failure  # not every Python can import `bytecode`

    return tuple(Failure.along(tracer.stopped, is_piece=False))


def _plain_call(tracer: Tracer, traced: Any) -> str:
    """Or the fallback, if that can still compile parts, or if plain Python cannot compute a gradient."""
    has_parts = tracer.has_pieces and not (
        tracer.is_piece or tracer.arrays.device_owner or tracer.errors.watch
    )
    if has_parts or not tracer.errors.heeds_filters:
        return "record(args, kwargs)"
    function = tracer.guards.constant(traced)
    if tracer.arrays.device_owner:
        return (
            f"{tracer.guards.constant(tracer.arrays.device_owner)}.on_real_arrays({function}, args, kwargs)"
        )
    return f"{function}(*args, **kwargs)"


def _attempted(statement: str, on_error: Sequence[str]) -> list[str]:
    handler = ["except Exception:", *(f" {line}" for line in on_error), " raise"]
    return ["try:", f" {statement}", *handler] if on_error else [statement]


def _after_overlap(tracer: Tracer) -> str:
    """Arrays overlap, or are read-only. Another trace can take those of one buffer as views of it."""
    _, written, groups = tracer.arrays.memories()
    shared = f"{tracer.guards.constant(shared_buffers)}({_arrays(tracer)}, {written}, {groups})"
    return f"(otherwise if {shared} else record)"


def _holding(locks: list[str]) -> str:
    """The start of a statement that holds them. Two generators may share one."""
    return f"with {locks[0]}: " if len(locks) == 1 else f"with all_of({', '.join(locks)}): " * bool(locks)


def _arrays(tracer: Tracer) -> str:
    return f"({''.join(f'{path}, ' for path, _, _ in tracer.arrays.given)})"


def _indices(tracer: Tracer) -> str:
    return f"({''.join(f'{name}, ' for name in tracer.shapes.indices)})"


def _cache_entry(tracer: Tracer, program: Program | None, views: list[Layout]) -> CacheEntry:
    kinds = tuple(kind_of(tracer.memory_of(node)) for _, _, node in tracer.arrays.given)
    indices = [*tracer.shapes.indices.values()]
    slots = [slot for slot in tracer.shapes.shape_env.inputs if slot not in indices] + indices
    return CacheEntry(
        kinds, tracer.shapes.shape_env, sorted(range(len(slots)), key=slots.__getitem__), program, views
    )


def kind_of(memory: Any) -> tuple[Any, ...]:
    return memory.dtype, memory.ndim, offset_of(memory)


def _function(guards: list[Statement], rest: list[str]) -> str:
    head = [
        "def make(otherwise):",
        " def call(*args, **kwargs):",
        "  try:",
        *(f"   {statement.line}" for statement in guards),
    ]
    tail = [
        "  except Exception as error: reraise_interrupt(error)",
        "  else:",
        *(f"   {line}" for line in rest),
    ]
    return "\n".join([*head, *tail, "  return otherwise(args, kwargs)", " return call"])
