"""A finished trace as a Python function: guards, one native call, and the result put together."""

from __future__ import annotations

import enum
import gc
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.checks import can_give_up
from numfuse.arrays.padding import Padded
from numfuse.arrays.primitives import as_window
from numfuse.arrays.recorder import view_of
from numfuse.arrays.symbols import Symbol, is_union
from numfuse.arrays.unions import KINDS
from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.backends.gpu.residents import Resident, offset_of
from numfuse.caches import Cache
from numfuse.frames import GENERATED
from numfuse.graph.blocks import Step, list_steps, subgraphs_in
from numfuse.graph.indices import Offset
from numfuse.graph.layout import Layout, overlaps_itself
from numfuse.graph.nodes import Node, Region
from numfuse.graph.sizes import ShapeEnv
from numfuse.nested import PLAIN, is_named_tuple
from numfuse.runtime.pipeline import transform_loops
from numfuse.runtime.programs import Program, Result, Signature, copies, link
from numfuse.runtime.programs.copies import layout_of
from numfuse.runtime.programs.linking import resolved
from numfuse.runtime.programs.rollback import UNDONE, RollbackProgram
from numfuse.signals import reraise_interrupt
from numfuse.tracing.guards import Statement
from numfuse.tracing.lazy_values import state_of
from numfuse.tracing.proxies import Proxy, StandIn
from numfuse.tracing.tracer import Tracer

Runner = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_SHORT_TRACE = 160  # nodes
_MOST_ENTRIES = 32
_BINDINGS = 256


class CacheEntry(NamedTuple):
    """The program of one trace, for all the sizes that its shape environment accepts."""

    kinds: tuple[Any, ...]  # of each array: its dtype, its rank, and its offset if it is on a GPU
    shape_env: ShapeEnv
    order: list[int]  # where each input of `shape_env` is, among the arrays' sizes and then the indices
    program: Program | None  # None if the trace ended in a restart
    views: list[Layout]


class Binding(NamedTuple):
    """A cache entry for particular sizes."""

    native: Callable[..., Any]
    indices: tuple[int, ...] | None
    views: Sequence[Any]


class CompiledTrace(NamedTuple):
    """A finished trace: the Python source of its guards and result, and its cache entry."""

    source: str
    constants: list[Any]
    entry: CacheEntry
    subgraphs: list[Step]


def _always_miss(*arguments: Any) -> Any:
    return MISS


def _rejoined(subgraphs: list[list[Node]]) -> list[list[Node]]:
    """Loops that turned out short gain nothing from their cuts, which send values through memory."""
    is_short = sum(map(len, subgraphs)) <= _SHORT_TRACE
    return [[node for subgraph in subgraphs for node in subgraph]] if is_short else subgraphs


def _steps(tracer: Tracer, results: list[Result], written: list[Node]) -> tuple[list[Step], list[Result]]:
    """The program's steps, and the results as those name them."""
    wanted = (*(node for each in results for node in (each.node, each.length) if node), *written)
    program = transform_loops(Region((), tuple(map(tuple, _rejoined(tracer.graph.subgraphs))), wanted))
    new = dict(zip(wanted, program.results))
    results = [
        each._replace(node=new[each.node], length=each.length and new[each.length]) for each in results
    ]
    return list_steps(program), results


def compile_trace(tracer: Tracer, function: Any, result: Any) -> CompiledTrace:
    template = _Template(tracer)
    returned = template.emit(result)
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
    device = tracer.device
    memories = [copies.mirror(device, each) if device else each for each in map(tracer.memory_of, constants)]
    resident = {*constants, *(node for node in arrays if type(tracer.memory_of(node)) is Resident)}
    signature = Signature(
        arrays,
        scalars,
        results,
        {node for node, _ in written},
        resident,
        stays=bool(tracer.arrays.device_owner),
    )
    planner = tracer.planner
    arguments = [*(planner.arguments if planner else ()), *(path for path, _, _ in tracer.arrays.given)]
    arguments += map(tracer.guards.constant, memories)
    call = f"native({', '.join(arguments + [node.attr.name for node in scalars])})"
    count = len(template.results)
    can_undo = (tracer.errors.watch and tracer.graph.effects and not planner) or can_give_up(
        tracer.graph.effects
    )
    lines = [
        "native, indices, views = latest[0]",
        f"results = {call}"
        + (f" if indices == {_indices(tracer)} else MISS" if tracer.shapes.indices else ""),
        "if results is MISS:",
        f"    binding = bind({_arrays(tracer)}, {_indices(tracer)})",
        "    if binding is None: return otherwise(args, kwargs)",
        "    native, indices, views = binding",
        f"    results = {call}",
        "    if results is MISS: return record(args, kwargs)",  # arrays overlap, or are read-only
        *([f"if results is UNDONE: return {_plain_call(tracer, function)}"] if can_undo else []),
        f"[{', '.join(f'r{k}' for k in range(count))}] = results" if count != 1 else "r0 = results",
        *template.lines,
        f"return {returned}",
    ]
    program = (
        planner.link(subgraphs_in(subgraphs), signature)
        if planner
        else link(subgraphs, signature, tracer.shapes.shape_env, device)
    )
    entry = _cache_entry(tracer, RollbackProgram(program, signature) if can_undo else program, template.views)
    return CompiledTrace(
        _function(tracer.guards.statements, lines), tracer.guards.constants, entry, subgraphs
    )


def compile_restart(tracer: Tracer) -> CompiledTrace:
    """A cache entry that goes straight to record mode: under the same guards, a trace would fail alike."""
    lines = [
        f"binding = bind({_arrays(tracer)}, {_indices(tracer)})",
        "return otherwise(args, kwargs) if binding is None else record(args, kwargs)",
    ]
    kept = [*(path for path, _, _ in tracer.arrays.given), *tracer.shapes.indices]
    source = _function(tracer.guards.only_guards(kept), lines)
    return CompiledTrace(source, tracer.guards.constants, _cache_entry(tracer, None, []), [])


def _plain_call(tracer: Tracer, traced: Any) -> str:
    if not tracer.errors.heeds_filters:  # such as a gradient, which plain Python cannot compute
        return "record(args, kwargs)"
    function = tracer.guards.constant(traced)
    if tracer.arrays.device_owner:
        return (
            f"{tracer.guards.constant(tracer.arrays.device_owner)}.on_real_arrays({function}, args, kwargs)"
        )
    return f"{function}(*args, **kwargs)"


def _arrays(tracer: Tracer) -> str:
    return f"({''.join(f'{path}, ' for path, _, _ in tracer.arrays.given)})"


def _indices(tracer: Tracer) -> str:
    return f"({''.join(f'{name}, ' for name in tracer.shapes.indices)})"


def _cache_entry(tracer: Tracer, program: Program | None, views: list[Layout]) -> CacheEntry:
    kinds = tuple(_kind(tracer.memory_of(node)) for _, _, node in tracer.arrays.given)
    indices = [*tracer.shapes.indices.values()]
    slots = [slot for slot in tracer.shapes.shape_env.inputs if slot not in indices] + indices
    return CacheEntry(
        kinds, tracer.shapes.shape_env, sorted(range(len(slots)), key=slots.__getitem__), program, views
    )


def _kind(memory: Any) -> tuple[Any, ...]:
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


class _Template:
    """Source that builds the function's result from the native call's."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.results: list[Result] = []
        self.views: list[Layout] = []
        self.lines: list[str] = []
        self._names: dict[int, str] = {}
        self._memories: dict[Cell, str] = {array.cell: path for path, array, _ in tracer.arrays.given}
        self._owned = dict(tracer.arrays.lent)  # the variable that holds an `nf.Array` on each cell

    def emit(self, value: Any) -> str:
        tracer = self.tracer
        if is_union(value):
            options = "".join(f"{KINDS.index(kind)}: {self.emit(x)}, " for kind, x in value.options.items())
            return f"{{{options}}}[{self.emit(value.tag)}]"
        if type(value) is Symbol:
            return self._number(value.node) if value.node else value.name
        if id(value) in tracer.wrapper.paths:
            return tracer.wrapper.paths[id(value)]
        if type(value) in PLAIN or isinstance(value, np.generic | np.dtype | type | enum.Enum):
            return tracer.guards.constant(value)
        if id(value) not in self._names:
            with tracer.descending():  # which also ends a cycle
                expression = self._aliased(value) if isinstance(value, Array) else self._container(value)
            self._names[id(value)] = expression if expression.isidentifier() else f"t{len(self.lines)}"
            self.lines += [] if expression.isidentifier() else [f"{self._names[id(value)]} = {expression}"]
        return self._names[id(value)]

    def rows(self, stack: Node, length: Node) -> str:
        """The array `stack[:length]`, for an int64 with no axes that is at most the number of rounds."""
        if id(stack) in self._names:  # its memory can be handed over only once
            return self._names[id(stack)]
        name = self._names[id(stack)] = f"r{len(self.results)}"
        self.results.append(Result(stack, stack.layout, stack.dtype, length=length))
        if self.tracer.arrays.device_owner:
            device_owner, dtype, layout = map(
                self.tracer.guards.constant, (self.tracer.arrays.device_owner, stack.dtype, layout_of)
            )
            self.lines.append(f"{name} = {device_owner}.own({name}, {layout}({name}), {dtype})")
        return name

    def _aliased(self, array: Array) -> str:
        """The array, or the caller's own where a region has passed on a copy of that."""
        aliases = self.tracer.capture.regions.aliases
        if type(array) is not Array or array.cell.fixed or not (others := aliases.of(array.cell)):
            return self._array(array)
        origins = aliases.origins(array).values()
        known = {each.source.cell for each in origins}
        if any(cell not in known and (cell.fixed or cell in self._memories) for cell in others):
            self.tracer.refuse("which of its results share memory depends on the data", None)
        choices = [f"{self.emit(source)} if {self.emit(flag)} else " for source, flag in origins]
        return "".join(choices) + self._array(array)

    def _number(self, node: Node) -> str:
        if id(node) not in self._names:
            scalar = self._array(Array(self.tracer, Cell(node), node.layout, node.dtype, scalar=True))
            self._names[id(node)] = f"{scalar}.item()"
        return self._names[id(node)]

    def _container(self, value: Any) -> str:
        constant = self.tracer.guards.constant
        if type(value) is dict:
            items = ", ".join(f"{self.emit(key)}: {self.emit(item)}" for key, item in value.items())
            return f"{{{items}}}"
        if isinstance(value, StandIn):
            return value.source(
                self.emit, lambda part, k: self.rows(part.stacks[k].cell.value, part.length), constant
            )
        if type(value) is Proxy:
            state = self._container(state_of(value._real))
            return f"{constant(_instance)}({constant(type(value._real))}, {state})"
        if type(value) not in (list, tuple) and not is_named_tuple(value):
            self.tracer.restart(f"it returns a {type(value).__name__}")
        items = "".join(f"{self.emit(item)}, " for item in value)
        if is_named_tuple(value):
            return f"tuple.__new__({constant(type(value))}, ({items}))"
        return f"[{items}]" if type(value) is list else f"({items})"

    def _array(self, array: Array) -> str:
        if isinstance(array, Padded):
            if array.has_gaps:
                self.tracer.restart("it returns a new array whose rows' length depends on the data")
            parts = [":".join(map(self.emit, span[:2])) if span else ":" for span in array.spans]
            return f"{self.emit(array.values)}[{', '.join(parts)}]"
        if isinstance(array, Selection):
            self.tracer.restart("it returns a[mask], whose length depends on the data")
        cell, node, layout = array.cell, array.cell.value, array.layout
        if isinstance(layout.offset, Offset):
            window, positions = as_window(layout)
            rows = self._array(Array(array.owner, cell, window, array.dtype, writeable=array.writeable))
            return f"{rows}[..., {', '.join(map(self._number, positions))}]"
        if cell in self.tracer.arrays.mapped or (cell.fixed and cell not in self._memories):
            self.tracer.restart("it returns a view of a memory-mapped array")
        if self.tracer.arrays.device_owner and (cell in self._owned or cell not in self._memories):
            return self._resident(array, self.tracer.guards.constant(self.tracer.arrays.device_owner))
        if cell not in self._memories:
            self._memories[cell] = f"r{len(self.results)}"
            covers = layout is node.layout or (
                layout.offset == 0
                and layout.size == node.layout.size
                and all(s >= 0 for s in layout.strides)
                and not overlaps_itself(layout, array.itemsize)
            )
            if covers and array.dtype == node.dtype and (array.writeable or array.scalar):
                self.results.append(Result(node, layout, array.dtype, array.scalar))
                return self._memories[cell]
            self.results.append(Result(node, node.layout, node.dtype))
        self.views.append(layout)
        constant = self.tracer.guards.constant
        arguments = f"{self._memories[cell]}, views[{len(self.views) - 1}], {constant(array.dtype)}"
        writeable = array.writeable or (cell.fixed and not _came_writeable(self.tracer, cell))
        return f"{constant(view_of)}({arguments}, {writeable})" + "[()]" * array.scalar

    def _resident(self, array: Array, device_owner: str) -> str:
        """An `nf.Array`: a new one, or a view of one that has been given or made."""
        cell, node, constant = array.cell, array.cell.value, self.tracer.guards.constant
        if cell not in self._owned:
            is_whole = array.layout is node.layout and array.dtype == node.dtype and array.writeable
            self.views.append(node.layout)
            name = self._owned[cell] = f"r{len(self.results)}"
            self.results.append(Result(node, node.layout, node.dtype))
            details = f"views[{len(self.views) - 1}], {constant(node.dtype)}, {is_whole and array.scalar}"
            self.lines.append(f"{name} = {device_owner}.own({name}, {details})")
            if is_whole:
                return name
        self.views.append(array.layout)
        details = f"views[{len(self.views) - 1}], {constant(array.dtype)}, {array.writeable}, {array.scalar}"
        return f"{device_owner}.view({self._owned[cell]}, {details})"


def _came_writeable(tracer: Tracer, cell: Cell) -> bool:
    return next(array.writeable for _, array, _ in tracer.arrays.given if array.cell is cell)


def _instance(kind: Any, state: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance


def _are_alike(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is types.MappingProxyType:  # of a class
        return gc.get_referents(a)[0] is gc.get_referents(b)[0]
    if type(a) in (tuple, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    return a.hex() == b.hex() and a == b if type(a) is float else type(a) in (int, str) and a == b


class Replay:
    """The traces of a function that have the same source, and so differ only in their arrays."""

    def __init__(
        self, traced: CompiledTrace, otherwise: Runner, record: Runner, counted: Callable[..., Any]
    ) -> None:
        self.source, self.constants = traced.source, list(traced.constants)
        self.entries: deque[CacheEntry] = deque([traced.entry], maxlen=_MOST_ENTRIES)
        self._bindings: Cache[Binding] = Cache(_BINDINGS)
        self._latest = [Binding(_always_miss, None, ())]
        self._counted = counted
        namespace = {f"c{number}": value for number, value in enumerate(self.constants)}
        namespace |= {"MISS": MISS, "latest": self._latest, "bind": self._bind, "record": record}
        namespace |= {"UNDONE": UNDONE, "reraise_interrupt": reraise_interrupt}
        exec(compile(self.source, GENERATED, "exec"), namespace)
        self.call = namespace["make"](otherwise)
        self.attempt = namespace["make"](_always_miss)

    def has_same_guards(self, traced: CompiledTrace) -> bool:
        pairs = zip(self.constants, traced.constants)
        return self.source == traced.source and all(_are_alike(a, b) for a, b in pairs)

    def _bind(self, arrays: tuple[Any, ...], indices: tuple[int, ...]) -> Binding | None:
        for array in arrays:
            if type(array) is not np.ndarray and type(array) is not Resident:
                return None
        key = (indices, *[(array.dtype, array.shape, array.strides, offset_of(array)) for array in arrays])
        binding = self._bindings.get(key)
        if binding is None:
            kinds = tuple(map(_kind, arrays))
            sizes = [*[size for array in arrays for size in array.shape + array.strides], *map(int, indices)]
            for entry in tuple(self.entries):
                values = (
                    entry.shape_env.run([sizes[k] for k in entry.order]) if entry.kinds == kinds else None
                )
                if values is not None:
                    break
            else:
                return None
            native = self._counted(entry.program.bind, values) if entry.program else _always_miss
            views = [resolved(view, values) for view in entry.views]
            binding = self._bindings.put(key, Binding(native, indices, views))
        self._latest[0] = binding
        return binding
