"""Gives a trace the arrays of its datasets, and makes the program that passes over their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.primitives import copy
from numfuse.arrays.symbols import Symbol
from numfuse.datasets.compiler.lengths import DatasetProgram
from numfuse.datasets.compiler.lifting import Domain
from numfuse.datasets.compiler.plans import Plan, Trace
from numfuse.datasets.io.columns import ColumnType
from numfuse.datasets.parts import block_rows
from numfuse.datasets.state import DatasetState
from numfuse.graph.layout import Layout, dense, is_contiguous
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Size, current
from numfuse.graph.subgraphs import Subgraph, extract_subgraphs
from numfuse.runtime.programs import Result, Signature
from numfuse.tracing.argument_protocol import PlanSummary
from numfuse.tracing.capture.refusals import Retrace
from numfuse.tracing.guards import variables_of
from numfuse.tracing.tracer import Tracer

# As if it were a loop that is given up: the next trace takes resident columns as arrays like any other, and
# so can have loops and branches.
WHOLE = "passes over the rows"


class Reader(Protocol):
    """Gives the trace the arrays of one dataset."""

    tracer: Tracer

    def read(self, key: Any, kind: ColumnType, lists: Any = None) -> Array:
        """A column, or one that is derived. With a group of `lists`, it has a value for each item."""


class WholeReader:
    def __init__(self, tracer: Tracer, dataset: DatasetState, path: str) -> None:
        self.tracer, self._dataset, self._path = tracer, dataset, path
        tracer.guards.require("{}.holder.is_whole", path)

    def read(self, key: Any, kind: ColumnType, lists: Any = None) -> Array:
        guards = self.tracer.guards
        path = guards.let("{}.whole({})", self._path, guards.constant(key))
        array = self.tracer.wrapper.wrap(self._dataset.whole(key), path)
        array.writeable = False
        return array


class PassReader:
    def __init__(self, planner: DatasetPlanner, dataset: DatasetState, path: str) -> None:
        self.tracer, self._planner, self._dataset, self._path = planner.tracer, planner, dataset, path
        self._rows = planner.add_domain(
            None, None, dataset.length, self.tracer.guards.attribute(path, "length")
        )
        self._domains = {None: self._rows}
        self._arrays: dict[Any, Array] = {}

    def read(self, key: Any, kind: ColumnType, lists: Any = None) -> Array:
        if lists not in self._domains:
            guards = self.tracer.guards
            path = guards.item(guards.attribute(self._path, "item_counts"), lists)
            self._domains[lists] = self._planner.add_domain(
                self._rows, lists, self._dataset.item_counts[lists], path
            )
        if key not in self._arrays:
            self._arrays[key] = self._planner.input(self._domains[lists], key, kind)
        return self._arrays[key]


class Evaluation(NamedTuple):
    call: Callable[..., Any]  # gives `MISS` for other arrays
    paths: list[str]  # of its arguments
    arguments: list[Any]  # in this trace
    reads_rows: bool
    is_fixed: bool  # it depends on no parameter


class DatasetPlanner:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.arguments: list[str] = []
        self.evaluations = 0
        self.fixed: list[
            str
        ] = []  # variables of the guards that come from datasets, and so are no parameters
        self._datasets: list[DatasetState] = []
        self._domains: list[Domain] = []
        self._columns: dict[Node, tuple[int, Any]] = {}
        tracer.explaining = True  # nodes then know their lines, which an error about streaming names

    def reader(self, dataset: DatasetState, path: str) -> PassReader:
        self.arguments.append(path)
        self._datasets.append(dataset)
        return PassReader(self, dataset, path)

    def add_domain(self, dataset: int | None, lists: Any, length: int, path: str) -> int:
        size: Int = self.tracer.symbols.size(self.tracer.wrapper.symbol(length, path))
        number = len(self._domains)
        self._domains.append(
            Domain(number if dataset is None else dataset, lists, int(size) if size <= 1 else size)
        )
        self.fixed.append(path)
        return number

    def input(self, domain: int, key: Any, kind: ColumnType) -> Array:
        layout = dense((self._domains[domain].length, *kind.shape), kind.dtype.itemsize)
        if any(type(extent) is int and not extent for extent in layout.shape):
            node = Node(Opcode.EMPTY, None, (), kind.dtype, Layout(layout.shape, (0,) * len(layout.shape)))
            self.tracer.graph.nodes.append(node)
        else:
            node = Node(Opcode.INPUT, None, (), kind.dtype, layout)
            self._columns[node] = (domain, key)
        return Array(self.tracer, Cell(node), node.layout, kind.dtype, writeable=False)

    def is_length(self, number: Any) -> bool:
        size = self.tracer.shapes.sizes.get(number.name) if type(number) is Symbol else None
        return type(size) is Size and any(size is domain.length for domain in self._domains)

    def is_setting(self, symbol: Symbol) -> bool:
        return self.tracer.guards.from_arguments(self.fixed).isdisjoint(variables_of([symbol.name]))

    @property
    def is_resident(self) -> bool:
        return all(each.holder.is_whole for each in self._datasets)

    @property
    def can_take_whole(self) -> bool:
        return self.is_resident and not any(each.holder.local_device for each in self._datasets)

    def take_whole(self, reason: str) -> NoReturn:
        """End this trace, for something that a pass over the rows cannot do."""
        if self.can_take_whole:
            self.tracer.stop(Retrace(frozenset({WHOLE}), reason))
        self.tracer.restart(reason)

    def evaluation(self, arrays: Sequence[Array]) -> Evaluation:
        """What computes the arrays ahead of the program, so that the guards can use their values."""
        tracer, nodes = self.tracer, [copy(array).cell.value for array in arrays]
        subgraphs = extract_subgraphs([tracer.graph.all_nodes], nodes)
        used = {node for subgraph in subgraphs for node in subgraph.nodes}
        paths = {node: path for path, _, node in tracer.arrays.given if node in used}
        paths |= {
            node: tracer.guards.constant(tracer.memory_of(node)) for node in used & {*tracer.arrays.constants}
        }
        scalars = [node for subgraph in subgraphs for node in subgraph.scalars if type(node.attr) is Symbol]
        results = [Result(node, node.layout, node.dtype, x.scalar) for node, x in zip(nodes, arrays)]
        trace = self._trace_of(subgraphs, Signature(list(paths), scalars, results))
        for node in used:  # the plan is for these sizes alone
            for layout in filter(None, (node.layout, node.window)):
                sizes = (*layout.shape, *layout.strides, layout.offset, node.attr)
                [int(size) for size in sizes if type(size) is Size]
        values = tracer.shapes.shape_env.values
        plan = Plan(trace, values)
        self.evaluations += 1
        return Evaluation(
            plan.bind(values),
            [*self.arguments, *paths.values(), *(node.attr.name for node in scalars)],
            [*self._datasets, *map(tracer.memory_of, paths), *(node.attr.value for node in scalars)],
            not used.isdisjoint(self._columns),
            all(node in trace.settings or node in trace.constants for node in (*paths, *scalars)),
        )

    def link(self, subgraphs: Sequence[Subgraph], signature: Signature) -> DatasetProgram:
        tracer = self.tracer
        for dataset in self._datasets if tracer.arrays.device_owner or tracer.arrays.is_placed else ():
            if dataset.holder.local_device is not tracer.device:
                raise ValueError(
                    f"the function runs on the device {tracer.device or 'cpu'}, but its dataset is "
                    f"prepared for {dataset.stats.device}. Pass NumPy arrays and leave out `device`."
                )
        for node in signature.written or ():
            is_dense = any(is_contiguous(node.layout, node.dtype.itemsize, order) for order in (False, True))
            if not is_dense or node.layout.offset != 0:
                tracer.restart("it takes a dataset, and writes to an array that is not contiguous")
        self._program = DatasetProgram(self._trace_of(subgraphs, signature), tracer.shapes.shape_env)
        if self.can_take_whole and self._program.plan(tracer.shapes.shape_env.values).only_maps_rows:
            self.take_whole("blocks would only cost it time")
        return self._program

    def _trace_of(self, subgraphs: Sequence[Subgraph], signature: Signature) -> Trace:
        tracer = self.tracer
        parameters = tracer.guards.from_arguments(besides=self.fixed)
        settings = {
            node for node in signature.scalars if parameters.isdisjoint(variables_of([node.attr.name]))
        }
        settings.update(
            node
            for path, _, node in tracer.arrays.given
            if path not in parameters and type(tracer.memory_of(node)) is np.ndarray
        )
        settings.difference_update(signature.written or ())
        lengths = [domain.length for domain in self._domains if type(domain.length) is Size]
        related, constants = tracer.shapes.shape_env.relatives(lengths), set(tracer.arrays.constants)
        return Trace(
            subgraphs, signature, tracer.device, self._domains, self._columns, settings, constants, related
        )

    def summary(self) -> PlanSummary:
        plan = self._program.plan(self.tracer.shapes.shape_env.values)
        device = self._datasets[0].holder.local_device
        subgraphs = plan.shared_subgraphs() if device is self.tracer.device else []
        for each in plan.passes:
            if each.is_parametric and not each.collapse:
                size, lengths = block_rows(each.program, each.terms, device), self._lengths(each.dataset)
                most = {None: size.rows} | dict(size.items)
                block = [min(most[lists], lengths[lists]) for lists in (None, *each.program.lists)]
                subgraphs += ((not device and each.program.speculative) or each.program).graph(block)[0]
        return PlanSummary(subgraphs, device, list(self._notes(plan)))

    def _lengths(self, dataset: int) -> dict[Any, int]:
        return {domain.lists: current(domain.length) for domain in self._domains if domain.dataset == dataset}

    def _notes(self, plan: Plan) -> Iterator[str]:
        numbers = dict.fromkeys(domain.dataset for domain in self._domains)
        for count, (number, dataset) in enumerate(zip(numbers, self._datasets), 1):
            name, lengths = "the dataset" if len(numbers) == 1 else f"dataset {count}", self._lengths(number)
            if obstacle := plan.obstacles.get(number):
                yield f"{name} has to be resident, for {obstacle}"
            for each in plan.passes:
                if each.dataset == number:
                    size = sum(lengths[lists] * size for lists, size in each.program.term_bytes.items())
                    yield from each.describe(name, dataset.length, dataset.holder.could_keep(size))

    def give_up(self, reason: str, error: BaseException | None) -> str | None:
        """Record mode reads whole columns. If they are not resident, that raises, and has to say why."""
        is_users_error = isinstance(error, Exception) and reason.startswith("it raises")
        if self.can_take_whole and not is_users_error:
            return WHOLE
        for path, dataset in zip(self.arguments, self._datasets):
            if is_users_error and error and not dataset.holder.is_whole:
                raise error from None
            guards = self.tracer.guards
            guards.require("{}.holder.is_whole is {}", path, dataset.holder.is_whole)
            guards.require("{}.note_recording({})", path, guards.constant(reason))
        return None
