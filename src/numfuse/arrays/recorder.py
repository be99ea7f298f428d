"""Collects the work on lazy arrays, and runs it when a value is needed."""

from __future__ import annotations

import contextvars
import copy
import types
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from numfuse.arrays.arguments import check_call
from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.error_modes import special_errors_matter
from numfuse.arrays.rules import LoweringRule, Method, name_of, rule_of
from numfuse.arrays.symbols import Evaluator
from numfuse.backends.gpu.residents import Resident, may_overlap
from numfuse.errors import Unsupported
from numfuse.graph.builder import GraphBuilder
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import HostCall, Node, new_node
from numfuse.graph.opcodes import INPUT, WRITES
from numfuse.graph.sizes import Shape
from numfuse.graph.subgraphs import Subgraph, extract_subgraphs, list_needed
from numfuse.ops.dtypes import CANONICAL, DType, is_bfloat16, native
from numfuse.runtime.programs import Run, copies
from numfuse.signals import is_interrupt, reraise_interrupt

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

LONGEST_SUBGRAPH = 400  # nodes that are planned together; planning time grows faster beyond it
LOOP_SUBGRAPH = 48  # from this many nodes on, a loop is cut where it repeats
_WRITEABLE = 0x400  # NPY_ARRAY_WRITEABLE

# Set it inside the `try` that restores it, as a signal handler may raise as soon as `set` returns.
current: contextvars.ContextVar[Recorder] = contextvars.ContextVar("recorder", default=None)  # type: ignore[arg-type]


class Interpreter(Protocol):
    """Runs the user's Python through hooks, for a transformation that calls back into it."""

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def type_of(self, value: Any) -> type:
        """The type that the value has in plain Python."""

    def unwrapped(self, value: Any) -> Any:
        """`value` with lists and dicts in place of the proxies for them."""

    def new_instance(self, kind: type) -> Any:
        """One that is not initialised."""


class ErrorWatch(Protocol):
    """Adds tests for floating-point errors to the nodes of a lowering rule."""

    def run(self, function: Any, rule: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def catch_up(self) -> None: ...

    def apart(self) -> ErrorWatch: ...

    def finish(self) -> None: ...


class Observer(Protocol):
    """The tape of the transformations, as the layers below them see it."""

    def inside(self, arguments: list[Node]) -> AbstractContextManager[None]: ...

    def before_write(self, cell: Cell) -> None: ...

    def differentiates(self, array: Array) -> bool: ...

    def scopes_of(self, nodes: Sequence[Node]) -> Sequence[object]: ...


class Extension(Protocol):
    """A higher layer's share in the calls of a trace. Each method may give `NotImplemented`."""

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Any call, before the interpreter looks at it."""

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """One that no lowering rule has taken."""

    def wrap(self, value: Any, path: str) -> Any:
        """An outside object that the trace could not use otherwise."""


class Storage:
    """What an input node knows of its memory. That is the recorder's, which may move it or let go of it."""

    __slots__ = ("memory",)

    def __init__(self, memory: Any) -> None:
        self.memory = memory


def input_on(memory: Any, dtype: DType, layout: Layout) -> Node:
    return new_node(Node, INPUT, Storage(memory), (), dtype, layout)


class Recorder:
    symbols: Evaluator  # only in a trace
    interpreter: Interpreter  # only during a jitted call
    is_hidden = True
    device: Gpu | None = None  # where kernels run, and leave their results until the host needs them
    has_pieces = False  # plain Python can take over a statement that a rule declines
    is_in_branch = False  # of a rolled loop
    strict = False  # what NumPy would have to run is an error
    selects = True  # whether `a[mask]` may stay unpacked
    tape: Observer | None = None  # of the transformations, such as `grad`, that have run in it
    literals: Container[int] = ()  # the ids of numbers that are written in the user's code
    extension: Extension | None = None
    watch: ErrorWatch | None = None  # tests the nodes of the next rule for floating-point errors

    def __init__(self) -> None:
        self._run: Run | None = None  # that a flush is busy with
        self.graph = GraphBuilder()
        self.cells: list[weakref.ref[Cell]] = []  # whose values may be among its nodes
        self.computed: dict[Node, Any] = {}  # the memory of nodes that have run, and are still referred to
        self.checks: list[Check] = []
        self.scalars: dict[tuple[int, DType], Node] = {}
        self.inputs: dict[int, Array] = {}  # outside arrays that are in use, by id
        self.wrote_outside = False
        self._written: list[Cell] = []  # on host memory: their writes must land even if no array is left
        self.in_rule = False

    # Calls

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`function(*args, **kwargs)`: lazily if there is a way, or else by NumPy."""
        rule = rule_of(function)
        if self.in_rule:  # one rule is using another
            if rule is None:
                raise Unsupported(f"it needs {name_of(function)}")
            return rule.function(*args, **kwargs)
        return self.enter(function, rule, args, kwargs)

    def enter(
        self, function: Any, rule: LoweringRule | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if rule is None:
            return self._declined(function, args, kwargs, f"{name_of(function)} needs real values")
        self.in_rule = True
        try:
            check_call(function, rule.function, args, kwargs)
            if self.watch:
                return self.watch.run(function, rule.function, args, kwargs)
            return rule.function(*args, **kwargs)
        except PropagatedError as raised:
            error = raised.args[0]
        except Unsupported as refusal:
            error, reason = None, f"{name_of(function)} is not compiled here: {refusal}"
        except Exception as failure:
            reraise_interrupt(failure)
            error, reason = None, self.rule_failed(function, args, kwargs, failure)
        finally:
            self.in_rule = False
        if error:
            raise error
        return self._declined(function, args, kwargs, reason)

    def _declined(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        result = self.extension.fall_back(function, args, kwargs) if self.extension else NotImplemented
        return self.fall_back(function, args, kwargs, reason) if result is NotImplemented else result

    def rule_failed(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], error: Exception
    ) -> str:
        """The reason for falling back. Unless NumPy rejects the call too it is a bug, as the tests check."""
        return f"numfuse's rule for {name_of(function)} failed with {type(error).__name__}: {error}"

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        raise NotImplementedError

    # What rules need

    def wrap(self, memory: np.ndarray[Any, Any]) -> Array:
        """A lazy array on a real one."""
        array = self.inputs.get(id(memory))
        if array is None:
            layout = Layout(memory.shape, memory.strides)
            array = self.inputs[id(memory)] = self.input(memory, layout)
        return array

    def checked_dtype(self, dtype: DType) -> DType:
        dtype = CANONICAL.get(dtype, dtype)
        if (dtype.kind not in "biufc" or native(dtype) not in CANONICAL) and not is_bfloat16(dtype):
            raise Unsupported(f"kernels do not compute with {dtype}")
        return dtype

    def input(self, memory: Any, layout: Layout) -> Array:
        """A lazy array on host or device memory."""
        dtype = self.checked_dtype(memory.dtype)
        cell = Cell(input_on(memory, dtype, layout), fixed=True)
        writeable = type(memory) is Resident or _is_writeable(memory)
        array = Array(self, cell, layout, dtype, writeable=writeable)
        array.concrete_array = memory
        return array

    def before_access(self, cell: Cell, positions: Sequence[Node], is_write: bool) -> None:
        """To elements of a view that starts at those `positions`."""

    def before_write(self, cell: Cell) -> None:
        """Earlier errors come first. And graphs take their inputs to be disjoint, so whatever reads this
        memory by another name is finished."""
        if self.checks or (cell.fixed and self.reads(self.memory_of(cell.value), besides=cell.value)):
            self.sync()
        self.wrote_outside |= cell.fixed
        if cell.fixed and self.is_on_host(cell.value):
            self._written.append(cell)

    def reads(self, memory: Any, besides: Node | None = None) -> bool:
        """Whether pending work may read `memory`."""
        if memory is None:
            return False
        operands = {operand for node in self.graph.nodes for operand in node.operands}.difference(
            self.graph.nodes
        )
        used = [self.memory_of(node) for node in operands if node is not besides]
        return any(each is not None and may_overlap(memory, each) for each in used)

    def require_quiet_special(self) -> None:
        """Decline while `scipy.special.errstate` asks for errors, unless there is a derivative to keep."""
        if not self.tape and self.assume(special_errors_matter):
            raise Unsupported("scipy.special.errstate asks for errors, which only SciPy detects")

    def assume(self, setting: Callable[[], bool]) -> bool:
        """The value of a setting on which the recorded work depends."""
        return setting()

    def defers(self, array: Array) -> bool:
        """Whether the array stays a node even where a Python number or a subscript is made of it."""
        return False

    def ends(self, array: Array) -> tuple[int, int] | None:
        """The least and the greatest of some integers, if they are constants."""
        return None

    def is_in_loop(self) -> bool:
        """Whether what is recorded now will be repeated."""
        return False

    def keeps_lengths_open(self) -> bool:
        """Whether to make an array whose length has no bound before the program runs."""
        return False

    def add_step(self, node: Node) -> None:
        """Take note of an opaque node that can raise. Only a trace has such nodes."""
        raise Unsupported("it can raise")

    def value(self, array: Array) -> Any:
        """The real array, for a rule that cannot go on without it."""
        self.sync()
        return self.real(array)

    def sync(self) -> None:
        """`flush` from inside a rule. An error of the pending work is not the rule's own refusal."""
        if self.watch:
            self.watch.catch_up()
        try:
            self.flush()
        except Exception as error:
            raise PropagatedError(error) from None

    # Memory

    def memory_of(self, node: Node) -> Any:
        """An `ndarray`, a `Resident` or `FailedValue`. None while the node is pending."""
        return node.attr.memory if type(node.attr) is Storage else self.computed.get(node)

    def move(self, node: Node, memory: Any) -> None:
        """From now on, the node's values are in other memory."""
        if type(node.attr) is Storage:
            node.attr.memory = memory
        else:
            self.computed[node] = memory

    def is_on_host(self, node: Node) -> bool:
        """Whether it has been computed, and can be handed out without a copy."""
        memory = self.memory_of(node)
        return memory is not None and type(memory) is not Resident

    def download(self, node: Node) -> Any:
        """The memory of a computed node. From now on it lives on the host, where others can write it."""
        memory = self.memory_of(node)
        if type(memory) is FailedValue:
            memory.check()
        if type(memory) is Resident:
            self.move(node, memory := copies.download(memory))
        return memory

    def drop_history(self, cells: Iterable[Cell]) -> None:
        """Give the cells that have been computed input nodes, so that what they were made of is freed."""
        computed = self.computed
        for cell in cells:
            node = cell.value
            if node in computed:
                cell.value = input_on(computed[node], node.dtype, node.layout)
        computed.clear()

    # Values

    def flush(self) -> None:
        """Compute every array that is still alive, and raise what the checks find."""
        if self.graph.nodes:
            alive = [cell for reference in self.cells if (cell := reference())]
            try:
                if subgraph := list_needed(self.graph.nodes, {cell.value for cell in alive}):
                    self.computed.update(zip(subgraph.outputs, self.run(subgraph)))
                self.drop_history(alive)
                self.graph.nodes = []
            except BaseException as error:
                self._salvage(error, alive)
                raise
            finally:
                self._run = None
        checks = self.checks
        self.forget()
        for call, offender, sizes in checks:
            if found := self.handed_out(offender):
                call.function(found, *sizes, *call.options)

    def cut(self) -> None:
        """End the open subgraph. Later nodes are scheduled apart from it."""
        self.flush()

    def run_checks(self) -> None:
        self.flush()

    def run(self, subgraph: Subgraph) -> list[Any]:
        memories = []
        for node in subgraph.inputs:
            memories.append(memory := self.memory_of(node))
            if type(memory) is FailedValue:
                memory.check()
        self._run = Run(subgraph, memories, self.device)
        return self._run.execute()

    def _salvage(self, error: BaseException, alive: list[Cell]) -> None:
        """After a failed flush, see to it that no write is made twice, and no failure is met again."""
        run, nodes = self._run, self.graph.nodes
        if run and run.is_done:
            self.computed.update(zip(run.subgraph.outputs, run.outputs()))
            self.drop_history(alive)
            self.graph.nodes = []
            return
        # A GPU has compiled and allocated all that it needs before it writes anything.
        has_begun = run and not (self.device and isinstance(error, MemoryError | TypeError))
        is_untouched = not has_begun or not any(node.opcode in WRITES for node in nodes)
        if is_untouched and is_interrupt(error):
            return  # the work can simply be done later
        self.forget()
        for subgraph in _one_by_one(nodes, {cell.value for cell in alive}):
            memory = FailedValue(
                RuntimeError(f"{type(error).__name__} ended a run that had begun to write in place")
            )
            if is_untouched:
                try:
                    (memory,) = self.run(subgraph)
                except Exception as raised:
                    memory = FailedValue(copy.copy(raised))  # without its frames
            self.computed[subgraph.outputs[0]] = memory
        self.drop_history(alive)

    def forget(self) -> None:
        self.graph.nodes, self.cells, self.checks, self.scalars, self.inputs = [], [], [], {}, {}
        self.wrote_outside, self._written = False, []

    def real(self, array: Array) -> Any:
        """The NumPy array or scalar that `array` stands for, on the same memory."""
        self.flush()
        return self.handed_out(array)

    def lend(self, array: Array) -> Any:
        return self.real(array)

    def to_device(self, array: Array, device: str, stream: None) -> Any:
        return self.call(Method("to_device"), (array, device), {"stream": stream})

    def handed_out(self, array: Array) -> Any:
        """`real` for an array that has been computed."""
        if array.concrete_array is None:
            if isinstance(array, Selection):
                array.concrete_array = self.real(array.values)[self.real(array.mask)]
            else:
                memory = self.download(array.cell.value)
                array.cell.fixed = True
                array.concrete_array = window_on(memory, array)
        return array.concrete_array


def _is_writeable(memory: np.ndarray[Any, Any]) -> bool:
    """Reading `flags.writeable` warns for the results of `np.broadcast_arrays`."""
    return bool(memory.flags.num & _WRITEABLE)


class FailedValue(NamedTuple):
    """Stands for the memory of an array whose computation failed."""

    error: BaseException

    def check(self) -> None:
        error = copy.copy(self.error)
        error.__notes__ = ["This array was lost to that error, when it was to be computed."]
        raise error


def _one_by_one(nodes: list[Node], alive: set[Node]) -> list[Subgraph]:
    """Subgraphs with one output each."""
    stored = set(alive)
    while True:
        ends = [position + 1 for position, node in enumerate(nodes) if node in stored]
        subgraphs = extract_subgraphs([nodes[start:end] for start, end in zip([0, *ends], ends)], alive)
        if all(len(subgraph.outputs) == 1 for subgraph in subgraphs):
            return subgraphs
        stored.update(node for subgraph in subgraphs for node in subgraph.outputs)


class Check(NamedTuple):
    call: HostCall  # raises, given the offender, the sizes and its options
    offender: Array  # an int64, which is zero if all is well
    sizes: Shape


class PropagatedError(BaseException):
    """Carries an error for the user past the handlers that take a rule's exception for a refusal."""


def window_on(memory: Any, array: Array) -> Any:
    """What `array` views of its cell's memory."""
    whole = array.cell.value
    is_owner = array.layout is whole.layout and array.dtype == whole.dtype  # `a[...]` is not `a`
    if not is_owner or array.writeable < _is_writeable(memory):
        memory = view_of(memory, array.layout, array.dtype, array.writeable)
    return memory[()] if array.scalar else memory


def view_of(memory: np.ndarray[Any, Any], layout: Any, dtype: DType, writeable: bool) -> np.ndarray[Any, Any]:
    shape, strides, offset = layout
    if memory.flags.forc and 0 not in shape:
        view = np.ndarray(shape, dtype, memory if memory.flags.c_contiguous else memory.T, offset, strides)
    else:
        address, read_only = memory.__array_interface__["data"]
        interface = {"data": (address + offset, read_only), "shape": shape, "strides": strides}
        interface |= {"typestr": f"|V{dtype.itemsize}", "version": 3}
        view = np.asarray(types.SimpleNamespace(__array_interface__=interface, base=memory)).view(dtype)
    if not writeable:
        view.flags.writeable = False
    return view
