"""The first attempt at a call: trace it with no effect at all, so that later calls need no Python.

Whatever is not known to be pure ends the attempt, and the call starts again in record mode. The tracer itself
records the graph and ends the trace. Its parts, in `trace/`, deal with Python.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from numfuse.arrays import padding, unions, varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.checks import can_fail, only_warns
from numfuse.arrays.primitives import read, record
from numfuse.arrays.recorder import LONGEST_SUBGRAPH, LOOP_SUBGRAPH, Check, PropagatedError, Recorder, current
from numfuse.arrays.rules import LoweringRule
from numfuse.arrays.symbols import is_union, is_varying
from numfuse.autodiff.tape import Tape
from numfuse.backends.gpu.discovery import find_device
from numfuse.errors import Source, Unsupported
from numfuse.frames import call_sites, in_try, user_source
from numfuse.graph.layout import SCALAR, Layout
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.nested import leaves
from numfuse.ops.dtypes import I64
from numfuse.tracing import classes
from numfuse.tracing.argument_protocol import Planner
from numfuse.tracing.bytecode.hooks import Hooks
from numfuse.tracing.capture.capture import Capture
from numfuse.tracing.capture.refusals import Refusal, Retrace
from numfuse.tracing.cost_model import TracingCostModel
from numfuse.tracing.effects.effects import Effects
from numfuse.tracing.guards import ARGS, KWARGS, GuardBuilder
from numfuse.tracing.trace.calls import DIRECT_OPERANDS
from numfuse.tracing.trace.class_guards import ClassGuards
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.trace.error_modes import ErrorModes
from numfuse.tracing.trace.folding import ConstantFolder
from numfuse.tracing.trace.inputs import Inputs
from numfuse.tracing.trace.objects import Objects
from numfuse.tracing.trace.packing import FORESEEN, Packer
from numfuse.tracing.trace.scalars import ScalarEvaluator
from numfuse.tracing.trace.sequence_calls import SequenceInterpreter
from numfuse.tracing.trace.shapes import Shapes
from numfuse.tracing.trace.wrapping import Wrapper

_DEEPEST = 100  # containers inside each other, and calls that pass through the hooks' own frames
_SEQUENCE = classes.ITERATION | {"__getitem__"}
_SUBSCRIPTS = (operator.getitem, operator.setitem)
_TRANSFORMED_AT_ONCE = 200  # nodes before a loop is cut, which would store what the derivatives need


class Options(NamedTuple):
    package: str
    device: str | None
    strict: bool
    heeds_filters: bool
    explaining: bool
    has_pieces: bool  # plain Python can take over where the trace ends
    allowance: float = 1.0  # of the usual time for tracing


class Tracer(Recorder):
    tape: Tape | None = None
    symbols: ScalarEvaluator
    interpreter: SequenceInterpreter

    def __init__(self, options: Options, hooks: Hooks, unrolled: frozenset[Hashable]) -> None:
        super().__init__()
        self.package, self.strict, self.explaining = options.package, options.strict, options.explaining
        self.device = find_device(options.device)
        self.planner: Planner | None = None  # of a dataset among the values, which then runs the call
        self.stopped: Restart | None = None
        self.has_pieces, self.is_piece = options.has_pieces, False
        self._foreseen: set[int] = set()  # by the id of the code
        self.undoes_errors = False  # a call that raises is rolled back, for plain Python to repeat
        self.outermost = sys._getframe(1)
        self._depth = 0
        self._cut_loop: Any = None
        self._written_outside: list[Cell] = []  # by the latest operation, under a transformation

        self.cost = TracingCostModel(options.strict, options.allowance)
        self.guards = GuardBuilder()
        self.shapes = Shapes()
        self.errors = ErrorModes(self, options.heeds_filters)
        self.classes: ClassGuards = ClassGuards(self)
        self.arrays = Inputs(self, self, self.shapes, is_placed=options.device is not None)
        self.wrapper: Wrapper = Wrapper(self, self.arrays, self.classes, unrolled)
        self.symbols = ScalarEvaluator(self, self.wrapper, self.classes, self.shapes, self.cost)
        self.effects: Effects = Effects(self, self.wrapper, unrolled)
        self.objects: Objects = Objects(
            self, self.arrays, self.wrapper, self.classes, self.symbols, self.effects
        )
        self.folder = ConstantFolder(self, self.arrays, self.wrapper, self.symbols)
        self.packer = Packer(self, self.folder)
        self.interpreter = SequenceInterpreter(self, self, self.objects, self.errors, hooks)
        self.capture: Capture = Capture(self, unrolled, options.has_pieces)
        self.interpreter.start(self.capture)
        self.literals = self.interpreter.literals

    def trace(self, run: Callable[[Tracer], Any]) -> Any:
        """What `run` gives, which is made of lazy arrays and symbols."""
        wrapper, previous = self.wrapper, current.get()
        self.outermost = sys._getframe()
        try:
            current.set(self)
            result = run(self)
            if self.stopped:
                raise self.stopped
            if self.capture.is_used and not self.can_run_regions:
                self.refuse("it branches on the values of an array", None)
            wrapper.guard_distinct_functions()
            wrapper.buffers.finish()
            self.effects.finish()
            if self.errors.watch and not self.planner:
                self.errors.watch.finish()
                self.run_checks()
            self.cut()
            return result
        except Refusal as refusal:
            self.refuse(refusal.args[0], None)
        except Exception as error:
            self.restart(f"it raises {type(error).__name__}: {error}")
        finally:
            del self.outermost
            current.set(previous)

    def call_outside(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], unused: Container[int]
    ) -> Any:
        """Make the call that the replay is to stand for. Some of the arguments may be `unused`."""
        wrapper, pairs = self.wrapper, enumerate(zip(args, self.guards.unpack(ARGS, len(args))))
        given = [None if k in unused else wrapper.wrap(*pair) for k, pair in pairs]
        keywords = wrapper.wrap_dict(kwargs, KWARGS)
        return self.invoke(wrapper.wrap(function, self.guards.constant(function)), given, keywords)

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.interpreter.invoke(function, args, kwargs)

    def call_model(self, name: str, items: Any, *args: Any) -> Any:
        return self.interpreter.sequences.call_model(name, items, *args)

    def release(self) -> None:
        """Let go of the arguments now. The trace's cycles would keep them until a collection."""
        self.arrays.release()
        for part in (
            self.arrays,
            self.wrapper.buffers,
            self.wrapper,
            self.symbols,
            self.objects,
            self.effects,
            self.packer,
            self,
        ):
            vars(part).clear()

    # Ending the trace

    def restart(self, reason: str, source: Source | None = None) -> NoReturn:
        loops = self.capture.to_unroll(self.capture.to_blame(self.strict), is_refused=False)
        self.stop(Retrace(loops, reason) if loops else Restart(reason, source or user_source()))

    def foresee(self, function: Any) -> None:
        """Before a call of the user's code. Recursion can be as long as any loop."""
        self._stop_for(self.cost.spend_round())
        if self.has_pieces and id(function.__code__) not in self._foreseen:
            from numfuse.tracing.pieces.breaks import certain_break  # not every Python can import `bytecode`

            if certain := certain_break(function, self.package):
                self.stop(Restart(certain.reason, certain.source))
            self._foreseen.add(id(function.__code__))

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        self.capture.refuse(reason, loops, is_of_value=True)

    def stop(self, signal: Any) -> NoReturn:
        if self.has_pieces and type(signal) is Restart and not (self.stopped or signal.stack):
            signal.stack = call_sites(getattr(self, "outermost", sys._getframe()))
            signal.effort = self.effort
            signal.loop = None if signal.better_start else self.capture.loop_to_blame(signal.reason)
        self.stopped = self.stopped or signal  # a bare `except` cannot undo it
        raise self.stopped

    @contextlib.contextmanager
    def descending(self) -> Iterator[None]:
        if self._depth >= _DEEPEST:  # Python's limit may have been raised beyond what the C stack can hold
            self.restart(f"its data or its calls are nested more than {_DEEPEST} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    # Lowering rules

    def enter(
        self, function: Any, rule: LoweringRule | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if self.explaining or self.tape:
            self.graph.source = user_source()
        if len(self.graph.nodes) > LONGEST_SUBGRAPH:
            self.cut()
        if not DIRECT_OPERANDS.issuperset(map(type, args)) and not _is_plain_subscript(function, args):
            if function in _SUBSCRIPTS:
                args = (args[0], self.objects.as_subscript(args[1]), *args[2:])
            args = self.packer.resolved(self.objects.unwrapped(tuple(args)))
            for value in args:
                self.classes.use(value, _SEQUENCE)
        if (
            function in FORESEEN
            and (result := self.packer.before(function, args, kwargs)) is not NotImplemented
        ):
            return result
        # NumPy cannot take over the work of a transformation or on a dataset.
        self.watch = None if self.planner or (self.tape and self.tape.scopes) else self.errors.watch
        result = super().enter(function, rule, args, kwargs)
        if self.checks:
            self.run_checks()
        tape, written = self.tape, self._written_outside
        if tape and written and tape.scopes_of([written.pop().value]):
            self.restart("a transformed value is written into an outside array")
        return result

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        """NumPy can still run it now, if its arrays are made of constants."""
        if function in _SUBSCRIPTS and any(map(is_union, leaves(args[1]))) and padding.takes(function, args):
            return self.call(function, (args[0], unions.as_subscript(args[1]), *args[2:]), kwargs)
        if any(map(is_union, leaves(tuple(args)))):
            return unions.evaluate(function, args, kwargs)
        if padding.takes_index(function, args):
            return padding.call(function, args, kwargs)
        if not self.planner and (result := self.packer.after(function, args, kwargs)) is not NotImplemented:
            return result
        if padding.takes(function, args):
            return padding.call(function, args, kwargs)
        if numbers := [*filter(is_varying, leaves((tuple(args), dict(kwargs))))]:
            self.refuse(reason, varying.loops_of(numbers))
        return self.folder.call(function, args, kwargs, reason)

    def wrap(self, memory: np.ndarray[Any, Any]) -> Array:
        return self.arrays.constant(memory)  # any other concrete array has been wrapped on its way in

    def real(self, array: Array) -> Any:
        return self.folder.value(array, "it needs the values of an array")

    def value(self, array: Array) -> Any:
        if (found := self.folder.element(array)) is not None:
            return found
        if self.in_rule and array.scalar and self.defers(array) and self.keeps_lengths_open():
            raise Unsupported("it needs a number that is known only at run time")
        return self.real(array)

    def keeps_lengths_open(self) -> bool:
        """Outside loops, the next piece does better with a real array."""
        return self.is_in_region or not self.capture.has_pieces

    def assume(self, setting: Callable[[], bool]) -> bool:
        self.guards.require("{}() is {}", self.guards.constant(setting), value := setting())
        return value

    def defers(self, array: Array) -> bool:
        """Under a transformation it takes a loop or a branch, as record mode cannot follow a float.

        An integer that no transformation follows, such as an index, does not wait for that.
        """
        if type(array) is not Array:
            return False
        is_free = not (self.tape and self.tape.scopes) or (
            array.dtype.kind in "iu" and not self.tape.scopes_of([array.cell.value])
        )
        may = self.capture.is_used or (self.can_run_regions and is_free)
        does = may and not self.folder.is_constant(array)
        self.capture.is_used |= does
        return does

    def ends(self, array: Array) -> tuple[int, int] | None:
        return self.folder.ends(array)

    def is_in_loop(self) -> bool:
        return bool(self.capture.to_blame(is_strict=False))

    # The graph

    @property
    def can_run_regions(self) -> bool:
        return self.planner is None

    @property
    def is_in_region(self) -> bool:
        return bool(self.capture.regions.open)

    @property
    def is_in_branch(self) -> bool:  # type: ignore[override]
        return self.is_in_loop() and self.capture.regions.has_open_branch

    def before_effect(self, name: str) -> None:
        if self.planner or (self.tape and self.tape.scopes):
            self.restart(f"it changes {name}, which outlives the call")

    def before_write(self, cell: Cell) -> None:
        self.capture.regions.before_write(cell)
        self.run_checks()
        self.effects.before_write(cell)
        if self.tape:
            if cell.fixed:
                self._written_outside.append(cell)
            self.tape.before_write(cell)

    def before_access(self, cell: Cell, positions: Sequence[Node], is_write: bool) -> None:
        if positions and (tables := self.effects.containers.tables):
            tables.before_access(cell, positions, is_write)

    def run_checks(self) -> None:
        checks, self.checks = self.checks, []
        for call, offender, sizes in checks:
            if self._is_caught(Check(call, offender, sizes)):
                continue
            self.add_step(
                record(Opcode.CHECK, call, (read(offender),), I64, SCALAR, Layout(sizes, (0,) * len(sizes)))
            )

    def _is_caught(self, check: Check) -> bool:
        is_watched = (
            check.call.stops and not self.undoes_errors and self.is_in_loop() and in_try(self.outermost)
        )
        if not is_watched or not self.capture.catches(check):
            return False
        if error := self.capture.raised:
            raise PropagatedError(error) if self.in_rule else error
        return True

    def add_step(self, node: Node) -> None:
        if can_fail([node]) and not only_warns(node) and not self.undoes_errors and in_try(self.outermost):
            if not self.is_in_loop() or self.tape:
                self.restart("an operation that can raise on its data is inside `try` or `with`")
            self.undoes_errors = True
        self.effects.before_check(node)
        self.graph.effects.append(node)

    def repeat(self, loop: Any) -> None:
        """Cut a long loop where it goes round, and then the loop around it, so that iterations look alike."""
        self.capture.count_round(loop)
        self._stop_for(self.cost.spend_round())
        scopes = self.tape.scopes if self.tape else ()
        if scopes and not scopes[0].cuts and len(self.graph.nodes) < _TRANSFORMED_AT_ONCE:
            return
        if len(self.graph.nodes) >= LOOP_SUBGRAPH:
            self.cut()
            self._cut_loop = loop
        elif self._cut_loop not in (None, loop):
            self.cut()
            self._cut_loop = None

    def cut(self) -> None:
        if self.errors.watch:
            self.errors.watch.reduce()
        if self.tape:
            self.tape.end_subgraph()
            self.cost.is_unlimited = True
        if self.graph.nodes:
            self._stop_for(self.cost.spend(self.graph.nodes, self.capture.open_counts))
        self.graph.end_subgraph()
        self.cells = []

    @property
    def effort(self) -> int:
        return self.cost.effort(len(self.graph.nodes) + self.graph.around, len(self.guards.statements))

    def spend_on_region(self, values: int) -> None:
        excess = self.cost.spend_on_region(self.graph.nodes, values, self.capture.open_counts)
        self._stop_for(excess if self.has_pieces and not self.tape else None)

    def forecast(self) -> Callable[[int, int], None] | None:
        """What an unrolled `for` calls with the number of its rounds that are done, and that are left."""
        first = 0

        def foresee(done: int, left: int) -> None:
            nonlocal first  # that round has the guards, so it says little about the others
            effort = self.effort
            first = effort if done == 1 else first
            if done > 1 and not self.tape:
                passes = 2 if self.capture.is_in_first_pass else 1
                to_come = (effort - first) * left * passes // (done - 1)
                self._stop_for(self.cost.foresee(effort, to_come, self.graph.nodes))

        return foresee if self.has_pieces and not self.planner else None

    def _stop_for(self, excess: str | None) -> None:
        if excess:  # unrolling more would only add to it
            self.capture.roll_short_nests()
            self.stop(Restart(excess, user_source()))


def _is_plain_subscript(function: Any, args: Sequence[Any]) -> bool:
    """As in `a[i, 1:-1]`, where there is nothing to unwrap."""
    is_tuple = function in _SUBSCRIPTS and type(args[1]) is tuple
    return is_tuple and DIRECT_OPERANDS.issuperset(map(type, (args[0], *args[1], *args[2:])))
