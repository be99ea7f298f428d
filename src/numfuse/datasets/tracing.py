"""How datasets join a trace. It is guarded by their columns and lengths, so it serves any like them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays.array import Array, Cell
from numfuse.datasets.compiler.plans import Plan, Trace
from numfuse.datasets.parts import block_rows
from numfuse.datasets.state import DatasetState
from numfuse.graph.layout import Layout, dense, is_contiguous
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.subgraphs import Subgraph
from numfuse.runtime.programs import Signature
from numfuse.tracing.argument_protocol import PlanSummary
from numfuse.tracing.proxies import Proxy
from numfuse.tracing.tracer import Tracer


class Columns(dict[Any, Array]):
    """What a traced function gets in place of a dataset."""

    def __init__(self, tracer: Tracer, dataset: DatasetState, path: str) -> None:
        self._tracer, self._dataset, self._path = tracer, dataset, path

    def __missing__(self, name: Any) -> NoReturn:
        raise self._dataset.column_error(name)

    def __getattr__(self, name: str) -> Any:
        if name != "stats":
            getattr(self._dataset, name)
            self._tracer.restart(f"it uses the {name} of a prepared dataset")
        path = self._tracer.guards.attribute(self._path, "stats")
        return Proxy(self._tracer.objects, self._dataset.stats, path)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a prepared dataset cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


class DatasetPlanner:
    def __init__(self, tracer: Tracer) -> None:
        self.arguments: list[str] = []
        self._tracer = tracer
        self._datasets: list[DatasetState] = []
        self._columns: dict[Node, tuple[int, Any]] = {}
        tracer.explaining = True  # nodes then know their lines, which an error about streaming names

    def wrap(self, dataset: DatasetState, path: str) -> Columns:
        tracer, length = self._tracer, dataset.length
        tracer.guards.require("{}.signature == {}", path, tracer.guards.constant(dataset.signature))
        arrays = {}
        for name, (dtype, shape) in dataset.schema.items():
            layout = dense((length, *shape), dtype.itemsize)
            if 0 in layout.shape:
                node = Node(Opcode.EMPTY, None, (), dtype, Layout(layout.shape, (0,) * len(layout.shape)))
                tracer.graph.nodes.append(node)
            else:
                node = Node(Opcode.INPUT, None, (), dtype, layout)
                self._columns[node] = (len(self._datasets), name)
            arrays[name] = Array(tracer, Cell(node), node.layout, dtype, writeable=False)
        self.arguments.append(path)
        self._datasets.append(dataset)
        columns = Columns(tracer, dataset, path)
        dict.update(columns, arrays)
        return columns

    def link(self, subgraphs: Sequence[Subgraph], signature: Signature) -> Trace:
        tracer = self._tracer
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
        parameters = tracer.guards.from_arguments()
        settings = {node for node in signature.scalars if node.attr.name not in parameters}
        settings.update(
            node
            for path, _, node in tracer.arrays.given
            if path not in parameters and type(tracer.memory_of(node)) is np.ndarray
        )
        settings.difference_update(signature.written or ())
        lengths = [dataset.length for dataset in self._datasets]
        constants = set(tracer.arrays.constants)
        self._trace = Trace(subgraphs, signature, tracer.device, lengths, self._columns, settings, constants)
        return self._trace

    def summary(self) -> PlanSummary:
        plan = Plan(self._trace, self._tracer.shapes.shape_env.values)
        device = self._datasets[0].holder.local_device
        subgraphs = plan.shared_subgraphs() if device is self._tracer.device else []
        for each in plan.passes:
            if each.is_parametric and not each.collapse:
                length = min(block_rows(each.program, each.terms, device), each.length)
                subgraphs += each.program.graph(length)[0]
        return PlanSummary(subgraphs, device, list(self._notes(plan)))

    def _notes(self, plan: Plan) -> Iterator[str]:
        for number, dataset in enumerate(self._datasets):
            name = "the dataset" if len(self._datasets) == 1 else f"dataset {number + 1}"
            if obstacle := plan.obstacles.get(number):
                yield f"{name} has to be resident, for {obstacle}"
            for each in plan.passes:
                if each.dataset == number:
                    size = each.program.term_bytes * each.length
                    yield from each.describe(name, dataset.holder.could_keep(size))

    def give_up(self, reason: str, error: BaseException | None) -> None:
        """Record mode reads whole columns. If they are not resident, that raises, and has to say why."""
        is_users_error = isinstance(error, Exception) and reason.startswith("it raises")
        for path, dataset in zip(self.arguments, self._datasets):
            if is_users_error and error and not dataset.holder.is_whole:
                raise error from None
            guards = self._tracer.guards
            guards.require("{}.note_recording({})", path, guards.constant(reason))
