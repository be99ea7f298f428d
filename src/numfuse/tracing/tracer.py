"""The first attempt at a call: trace it with no effect at all, so that later calls need no Python.

It is a whitelist. Whatever is not known to be pure ends the attempt, and the call starts again, recorded.
"""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import importlib.util
import inspect
import itertools
import operator
import re
import sys
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import error_modes, padding, unions, varying
from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.checks import only_warns
from numfuse.arrays.float_errors import Watch
from numfuse.arrays.forms import Form, Role, form_of, name_of, xp
from numfuse.arrays.primitives import read, record
from numfuse.arrays.recorder import LONGEST_STRETCH, LOOP_STRETCH, current, view_of
from numfuse.arrays.symbols import NUMBERS, Symbol, is_union, is_varying, peek, pin
from numfuse.autodiff.transformations import Transformation
from numfuse.backends.gpu.residents import may_overlap
from numfuse.errors import Source
from numfuse.frames import has_handlers, in_try, user_source
from numfuse.graph.indices import Offset
from numfuse.graph.layout import SCALAR, Layout
from numfuse.graph.listing import Segment, list_segments
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import is_loop_index
from numfuse.graph.sizes import Int, Size
from numfuse.graph.traversal import reachable
from numfuse.nested import PLAIN, is_named_tuple, leaves, map_nested
from numfuse.ops.dtypes import I64
from numfuse.programs import run_segment
from numfuse.tracing import callables, classes, operators
from numfuse.tracing.adoption import INDEX_TRICKS
from numfuse.tracing.budget import Budget
from numfuse.tracing.bytecode.hooks import Hooks
from numfuse.tracing.bytecode.instrument import with_hooks
from numfuse.tracing.capture import iteration
from numfuse.tracing.capture.capture import Capture
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.refusals import Refusal, Retrace
from numfuse.tracing.classes import overrides
from numfuse.tracing.lazy_values import LazyMethod
from numfuse.tracing.objects import ObjectTracer, Super
from numfuse.tracing.proxies import Proxy
from numfuse.tracing.substitutes import Substitutes

_SCRIPT_LINES = 2000  # beyond these, and one for each node, scalar arithmetic is pinned rather than repeated
_MOST_EVALUATIONS = 64
_TRANSFORMED_AT_ONCE = 200  # nodes before a loop is cut, which would store what the derivatives need
_KEEP_THEIR_TYPE = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, float, int)


class Tracer(ObjectTracer):
    def __init__(self, package: str, strict: bool, explaining: bool, unrolled: frozenset[Hashable]) -> None:
        super().__init__(package)
        self.capture: Capture = Capture(self, unrolled)
        self.strict = strict
        self.explaining = explaining
        self.indices: list[str] = []  # the variables of the script that are inputs of the tape
        self.index_slots: list[int] = []
        self.literals: set[int] = set()
        self.heeds_filters = False
        self.warnings: Watch | None = None  # while they may raise
        self.function: Any = None
        self._budget = Budget(strict)
        self._values: dict[Node, Any] = {}
        self._cut_loop: Any = None
        self._written_outside: list[Cell] = []  # by the latest operation, if there is a journal
        self.outermost = sys._getframe(1)

    def trace(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call's result, made of lazy arrays and symbols."""
        script = self.script
        self.outermost = sys._getframe()
        self.function, previous = function, current.get()
        try:
            current.set(self)
            self._guard_error_modes()
            arguments = self.adopt_items(args, "args"), self.adopt_dict(kwargs, "kwargs")
            result = self.invoke(self.adopt(function, script.constant(function)), *arguments)
            if self.stopped:
                raise self.stopped
            if self.capture.is_used and not self.can_run_regions:
                self.refuse("it branches on the values of an array", None)
            self.guard_distinct_functions()
            if self.warnings and not self.planner:
                self.warnings.finish()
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

    def _guard_error_modes(self) -> None:
        script, constant = self.script, self.script.constant
        modes = error_modes.raising_modes() if self.heeds_filters else None
        is_usual = f"{constant(error_modes.error_state)}() is {constant(error_modes.error_state())}"
        is_alike = f"not {constant(error_modes.errors_matter)}()"
        if self.heeds_filters:
            is_usual += f" and {constant(warnings)}.filters == {constant(error_modes.quiet_filters)}"
            is_alike += f" and {constant(error_modes.raising_modes)}() == {constant(modes)}"
        script.require(is_alike if modes else f"({is_usual}) or ({is_alike})")
        self.warnings = Watch(modes, at_once=False) if modes else None

    def assume(self, setting: Callable[[], bool]) -> bool:
        self.script.require(f"{self.script.constant(setting)}() is {(value := setting())}")
        return value

    def writes_shared_memory(self) -> bool:
        written = [node for _, array, node in self.arrays if array.cell.value is not node]
        pairs = ((one, other) for one in written for _, _, other in self.arrays if other is not one)
        return any(may_overlap(self.memory_of(one), self.memory_of(other)) for one, other in pairs)

    def release(self) -> None:
        """Let go of the arguments now. The trace's cycles would keep them until a collection."""
        for _, array, node in self.arrays:
            array.twin = None
            self.move(node, None)
        vars(self).clear()

    # Calls

    def resolve(self, function: Any) -> Any:
        is_method = type(function) is types.MethodType
        target = function.__func__ if is_method else function
        if (
            self.stopped
            or type(target) is not types.FunctionType
            or not callables.is_users(target, self.package)
        ):
            return functools.partial(HOOKS.call, function)
        return types.MethodType(self._twin(target), function.__self__) if is_method else self._twin(target)

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kind = type(function)
        if self.stopped:
            raise self.stopped
        if kind is types.MethodType:
            return self.invoke(function.__func__, (function.__self__, *args), kwargs)
        if kind is functools.partial:
            return self.invoke(function.func, (*function.args, *args), function.keywords | dict(kwargs))
        if kind is types.FunctionType and callables.is_users(function, self.package):
            with self.descending():
                return self._twin(function)(*args, **kwargs)
        if kind is types.BuiltinFunctionType and function in operators.OPERATORS and args and not kwargs:
            return self.operate(function, *args)
        if kind is LazyMethod and not args and varying.takes(function.method, [function.__self__]):
            return varying.evaluate(function.method, [function.__self__], kwargs)
        if kind is Transformation or kind is LazyMethod:
            return function(*args, **kwargs)
        if isinstance(function, callables.Inlined):  # one that the trace itself has made
            return self.invoke(function.__wrapped__, args, kwargs)
        is_ours = kind is types.FunctionType and callables.package_of(function) == "numfuse"
        if isinstance(function, Proxy) or (is_ours and id(function) not in self.paths):  # a stand-in's method
            return function(*args, **kwargs)
        substitute = SUBSTITUTES.find(function)
        if substitute and (result := substitute(self, *args, **kwargs)) is not NotImplemented:
            return result
        if "__call__" in overrides(function):
            return self.invoke(self._from_class(function, "__call__"), args, kwargs)
        if function in callables.ON_NUMBERS and args and all(isinstance(x, NUMBERS) for x in args):
            return self.evaluate(function, *args, **kwargs)
        if function in callables.ON_NUMBERS and not kwargs and varying.takes(function, args):
            return unions.evaluate(function, args, kwargs)
        is_class = isinstance(function, type)
        if callables.is_transparent(function):
            return self._transparent(function, args, kwargs)
        if is_class and classes.is_builtin_exception(function):
            return function(*args, **kwargs)
        if is_class and classes.is_named_tuple_class(function):
            return self._named_tuple(function, args, kwargs)
        if function is types.SimpleNamespace or (is_class and classes.is_plain_class(function, self.package)):
            return self.instantiate(function, args, kwargs)
        if args and type(args[0]) is GrowingList:
            return self._on_growing_list(function, args, kwargs)
        return self._library(function, *self.unwrapped((tuple(args), dict(kwargs))))

    def _on_growing_list(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        items, *rest = args
        if not (form_of(function) or callables.is_pure(function)):
            self.restart(f"it calls {name_of(function)}")
        array = items.as_array(function, is_alone=not rest and not kwargs)
        if type(array) is not Array:
            return array
        if function is np.stack and len(rest) <= 1 and kwargs.keys() <= {"axis"}:  # which would go row by row
            return xp.moveaxis(array, 0, rest[0] if rest else kwargs.get("axis", 0)).copy()
        return self.invoke(function, (array, *rest), kwargs)

    def _twin(self, function: Any) -> Any:
        twin, code = with_hooks(function, HOOKS), function.__code__
        if twin is None:
            self.restart(f"{name_of(function)} looks at its own frame, or matches on types")
        if code.co_flags & inspect.CO_GENERATOR and has_handlers(code):  # they could run at any later time
            self.restart("a generator has a `try` or `with` block")
        self.literals.update(map(id, twin.__code__.co_consts))
        return twin

    def _named_tuple(self, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        new = kind.__new__
        if new.__defaults__ and len(args) + len(kwargs) < len(kind._fields):  # they are outside values
            path = self.script.attribute(self.script.constant(new), "__defaults__")
            new = types.FunctionType(new.__code__, new.__globals__, None, self.adopt(new.__defaults__, path))
        return self.held(new(kind, *args, **kwargs))

    def _transparent(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        callback = callables.callback_position(function, len(args))
        args, kwargs = callables.hooked_callbacks(HOOKS.call, function, args, kwargs)
        owner = function.__self__ if callables.is_container_method(function) else None
        if function in callables.MOVERS or (owner is not None and function.__name__ in _MOVING_METHODS):
            for value in args:
                self.use(value, classes.ITERATION)
        elif type(owner) is str and function.__name__.startswith("format") and _READS_ATTRIBUTE.search(owner):
            self.restart("a format string reads an attribute")
        elif kwargs.get("key") is None:
            self.require_inert((owner, kwargs))
            args = [value if k == callback else self._with_inert_items(value) for k, value in enumerate(args)]
        else:
            kwargs["key"] = functools.partial(lambda key, item: self.require_inert(key(item)), kwargs["key"])
        return function(*args, **kwargs)

    def _with_inert_items(self, value: Any) -> Any:
        return map(self.require_inert, value) if isinstance(value, Iterator) else self.require_inert(value)

    def require_inert(self, value: Any) -> Any:
        """It is about to be used in ways that no hook sees."""
        if self.has_overrides and classes.holds_overrides(value):
            self.restart("an operator of a named tuple, an enum or a class would run unseen")
        return value

    def use(self, value: Any, names: frozenset[str]) -> None:
        if self.has_overrides:
            if special := names & overrides(value):
                self.restart(f"{type(value).__name__} has a {min(special)} of its own")
            if names is classes.FORMATTING and isinstance(value, tuple | list | dict | set):
                self.require_inert(value)

    def operate(self, function: Any, *args: Any) -> Any:
        if type(args[0]) in _DIRECT_OPERANDS and type(args[-1]) in _DIRECT_OPERANDS:
            return function(*args)
        if type(args[0]) is list and function in (operator.iadd, operator.imul):
            return function(
                args[0], pin(self.opened(args[1]))
            )  # a stand-in's reflected method makes a new list
        return operators.dispatch(self, function, args, lambda: self._operate_natively(function, args))

    def _operate_natively(self, function: Any, args: Sequence[Any]) -> Any:
        if self.has_overrides:
            name = function.__name__.rstrip("_")
            for value in args[1:] if function is not operator.setitem else ():
                self.use(value, classes.ITERATION | {f"__r{name}__", f"__r{name[1:]}__"})
            self.use(args[0], classes.ITERATION | {f"__{name}__", f"__{name[1:]}__", "__class_getitem__"})
            if function in (operator.mod, operator.lt, operator.le, operator.gt, operator.ge):
                self.require_inert(args)
        return function(*args)

    def add_up(self, items: Iterable[Any], /, start: Any = 0) -> Any:
        """`sum` calls operators that no hook would see, and from Python 3.12 on compensates real floats."""
        self.use(items, classes.ITERATION)
        if isinstance(start, str | bytes) or type(items) is range:
            return NotImplemented
        numbers, rest = [start], iter(items)
        for item in rest:
            if not isinstance(item, NUMBERS) or not isinstance(start, NUMBERS):
                rest = itertools.chain([item], rest)
                break
            numbers.append(item)
        total = self.evaluate(sum, numbers[1:], start) if len(numbers) > 1 else start
        return functools.reduce(functools.partial(self.operate, operator.add), rest, total)

    def is_instance(self, value: Any, kinds: Any) -> bool:
        kind, tried = self.type_of(value), list(classes.classes_in(kinds))
        is_disguised = classes.class_attribute(kind, "__class__") is not vars(object)["__class__"]
        if is_disguised or not all(map(classes.asks_only_the_type, tried)):
            self.restart("isinstance runs code of the class's own")
        answer = issubclass(kind, kinds)
        if self.is_mapped(value) and answer != issubclass(np.memmap, kinds):
            self.restart("it asks for the type of a memory-mapped array")
        if not answer and any(isinstance(each, abc.ABCMeta) for each in tried):  # until it is registered
            self.script.require(f"not issubclass({self.script.constant(kind)}, {self.spell(tuple(tried))})")
        return answer

    def before_import(self, level: int, name: str, package: str | None) -> None:
        if (module := importlib.util.resolve_name("." * level + name, package)) not in sys.modules:
            self.script.require(f"{self.script.constant(module)} not in {self.script.constant(sys.modules)}")
            self.restart(f"it imports {module} for the first time")

    def _library(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        form = form_of(function)
        if form is None and not callables.is_pure(function):
            self.restart(f"it calls {name_of(function)}")
        if (form and form.role is Role.CREATES) or any(isinstance(x, Array) for x in leaves((args, kwargs))):
            return self.enter(function, form, args, kwargs)
        return self.evaluate(function, *args, **kwargs)

    def enter(self, function: Any, form: Form | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.explaining or self.journal:
            self.graph.source = user_source()
        if len(self.graph.nodes) > LONGEST_STRETCH:
            self.cut()
        for operand in args:
            if type(operand) not in _DIRECT_OPERANDS:
                args = self.unwrapped(tuple(args))
                for value in args:
                    self.use(value, classes.ITERATION | {"__getitem__"})
                break
        # NumPy cannot take over the work of a transformation or on a dataset.
        self.watch = None if self.planner or (self.journal and self.journal.scopes) else self.warnings
        result = super().enter(function, form, args, kwargs)
        if self.checks:
            self.run_checks()
        if self._written_outside and self.journal.scopes_of([self._written_outside.pop().value]):
            self.restart("a transformed value is written into an outside array")
        return result

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        """NumPy can still run it now, if its arrays are made of constants."""
        if any(map(is_union, leaves(tuple(args)))):
            return unions.evaluate(function, args, kwargs)
        if padding.takes(function, args):
            return padding.call(function, args, kwargs)
        if numbers := [*filter(is_varying, leaves((tuple(args), dict(kwargs))))]:
            self.refuse(reason, varying.loops_of(numbers))
        given = map_nested(
            (tuple(args), dict(kwargs)), lambda x: self._known(x, reason) if isinstance(x, Array) else x
        )
        operands = [x for x in leaves(given) if type(x) is np.ndarray]
        try:
            result = self._run_pure(function, *self._pinned(given))
        except Exception:
            self.restart(reason)
        if any(type(x) is np.ndarray and np.may_share_memory(x, y) for x in leaves(result) for y in operands):
            self.restart(reason)
        return self.adopt_made(result, None)

    def _run_pure(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.require_inert((args, kwargs))
        for value in leaves((args, kwargs)):
            is_users_class = isinstance(value, type) and callables.is_users(value, self.package)
            if is_users_class or not (type(value) in PLAIN or isinstance(value, _PURE_ARGUMENTS)):
                self.restart(f"{name_of(function)} is given a {self.type_of(value).__name__}")
            if callables.reads_the_clock(value):
                self.restart(f"{name_of(function)} is given {value!r}, which may be the time")
            if type(value) is np.ndarray and function in (str, repr, format, operator.mod):
                self.restart("it formats an array, which NumPy's print options affect")
        result = function(*args, **kwargs)
        if type(result) in (list, dict) and any(result is value for value in args):
            self.restart(f"{name_of(function)} returns the {type(result).__name__} that it is given")
        return result

    # Symbols

    def evaluate(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Call a pure function now, and again in the script if it is given symbols."""
        symbols = [x for x in leaves((args, kwargs)) if type(x) is Symbol]
        if any(map(is_varying, symbols)):
            return unions.evaluate(function, args, kwargs)
        try:
            result = self._run_pure(function, *map_nested((args, kwargs), peek))
        except Exception:
            self._pinned(symbols)
            raise
        may_warn = isinstance(result, np.floating) and np.isnan(result)  # as `np.mean([])` does, on each call
        if not (symbols or may_warn) or len(self.script.lines) > _SCRIPT_LINES + self._budget.nodes:
            self._pinned(symbols)
            return self.adopt_made(result, None)
        keywords = [f"**{self.spell(kwargs)}"] if kwargs else []
        path = self.script.call(function, *map(self.spell, args), *keywords)
        if function in _KEEP_THEIR_TYPE and type(result) in (int, float):
            return self.symbol(result, path)
        return self.adopt_made(result, path)

    def spell(self, value: Any) -> str:
        """Source for symbols and constants, and for containers of them."""
        if type(value) in (tuple, list):
            items = "".join(f"{self.spell(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict:
            items = ", ".join(f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{items}}}"
        if type(value) is slice or is_named_tuple(value):
            return self.script.constant(self._pinned(value))
        return value.name if type(value) is Symbol else self.script.constant(value)

    def _pinned(self, values: Any) -> Any:
        return map_nested(values, pin)

    def pin(self, symbol: Symbol) -> Any:
        value, script = symbol.value, self.script
        if symbol.name in self.sizes and type(value) is int:
            return int(self.sizes[symbol.name])
        is_ordinary_float = not np.iscomplexobj(value) and value == value and value != 0
        if isinstance(value, int | np.integer) or is_ordinary_float:
            script.require(f"{symbol.name} == {script.constant(value)}")
        else:  # NaN is unequal to itself, and the two zeros are equal
            script.require(f"repr({symbol.name}) == {script.constant(repr(value))}")
        return value

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        self.capture.refuse(reason, loops)

    def restart(self, reason: str, source: Source | None = None) -> NoReturn:
        if loops := self.capture.to_blame(self.strict):
            self.stop(Retrace(loops, reason))
        super().restart(reason, source)

    def guard_nan_identity(self, symbol: Symbol, other: Any) -> None:
        if type(other) is Symbol or other != other:
            name = self.spell(other)
            condition = f"{symbol.name} is not {name} or {name} == {name}"
            if symbol.value is peek(other) and symbol.value != symbol.value:
                self.script.require(f"not ({condition})")
                self.restart("it compares a NaN with itself, which a container would find equal")
            self.script.require(condition)

    def size(self, symbol: Symbol) -> Int:
        if symbol.name not in self.sizes:
            if abs(symbol.value) >= 1 << 62 or len(self.indices) >= _MOST_EVALUATIONS:
                return int(self.pin(symbol))
            size = self.sizes[symbol.name] = self.tape.input(int(symbol.value))
            self.indices.append(symbol.name)
            if type(symbol.value) is int:
                self.size_names[size.slot] = symbol.name
            self.index_slots.append(size.slot)
        return self.sizes[symbol.name]

    # The graph

    @property
    def can_run_regions(self) -> bool:
        return self.planner is None

    def owns(self, node: Node) -> bool:
        return node in self.graph

    def is_constant(self, array: Array) -> bool:
        def is_unknown(node: Node) -> bool:
            is_given = node.kind == Opcode.INPUT and node not in self.constants
            is_inner = node.kind == Opcode.ARGUMENT or is_loop_index(node)
            return is_given or is_inner or type(node.attr) is Symbol or bool(node.regions)

        nodes = reachable([array.cell.value], lambda node: node.operands)
        return not isinstance(array.layout.offset, Offset) and not any(map(is_unknown, nodes))

    def defers(self, array: Array) -> bool:
        return self.capture.is_used and type(array) is Array and not self.is_constant(array)

    def is_in_loop(self) -> bool:
        return bool(self.capture.to_blame(is_strict=False))

    @contextlib.contextmanager
    def watching_apart(self) -> Iterator[None]:
        outer = self.warnings
        self.warnings = outer and Watch(outer.modes, at_once=False)
        try:
            yield
            if self.warnings:
                self.warnings.finish()
        finally:
            self.warnings = outer

    def before_write(self, cell: Cell) -> None:
        self.capture.regions.before_write(cell)
        self.run_checks()
        if self.journal:
            if cell.fixed:
                self._written_outside.append(cell)
            self.journal.before_write(cell)

    def run_checks(self) -> None:
        checks, self.checks = self.checks, []
        for call, offender, sizes in checks:
            self.add_step(
                record(Opcode.CHECK, call, (read(offender),), I64, SCALAR, Layout(sizes, (0,) * len(sizes)))
            )

    def add_step(self, node: Node) -> None:
        if not only_warns(node) and in_try(self.outermost):
            self.restart("an operation that can raise on its data is inside `try` or `with`")
        self.graph.effects.append(node)

    def repeat(self, loop: Any) -> None:
        """Cut a long loop where it goes round, and then the loop around it, so that iterations look alike."""
        if reason := self._budget.spend_round():
            self.restart(reason)
        scopes = self.journal.scopes if self.journal else ()
        if scopes and not scopes[0].cuts and len(self.graph.nodes) < _TRANSFORMED_AT_ONCE:
            return
        if len(self.graph.nodes) >= LOOP_STRETCH:
            self.cut()
            self._cut_loop = loop
        elif self._cut_loop not in (None, loop):
            self.cut()
            self._cut_loop = None

    def cut(self) -> None:
        if self.warnings:
            self.warnings.reduce()
        if self.journal:
            self.journal.end_stretch()
            self._budget.is_unlimited = True
        if self.graph.nodes and (reason := self._budget.spend(self.graph.nodes)):
            self.restart(reason)
        self.graph.end_subgraph()
        self.cells = []

    def real(self, array: Array) -> Any:
        return self._known(array, "it needs the values of an array")

    value = real

    def _known(self, array: Array, reason: str) -> Any:
        """The values of an array that is made of constants alone, read-only."""
        if isinstance(array, Selection):
            return self._known(array.values, reason)[self._known(array.mask, reason)]
        if self.defers(array) or (self.journal and self.journal.scopes_of([array.cell.value])):
            self.restart(reason)
        node, layout = _element_of(array)
        if node not in self._values:
            self._values[node] = (
                self.memory_of(node) if node in self.constants else self._compute(node, reason)
            )
        shape, strides = (tuple(map(int, sizes)) for sizes in layout[:2])
        memory = view_of(self._values[node], (shape, strides, int(layout.offset)), array.dtype, False)
        return memory[()] if array.scalar else memory

    def _compute(self, node: Node, reason: str) -> Any:
        segments = list_segments([self.graph.all_nodes], [node])
        if (
            not segments
            or len(self._values) > _MOST_EVALUATIONS
            or not all(map(only_warns, self.graph.effects))
        ):
            self.restart(reason)
        (segment,) = segments
        has_symbols = any(type(scalar.attr) is Symbol for scalar in segment.scalars)
        if has_symbols or not set(segment.inputs) <= set(self.constants):
            self.restart(reason)
        listing = segment.listing.with_sizes(int, int)
        graph = listing.graph()
        scalars = [
            Node(each.kind, int(each.attr), (), each.dtype, SCALAR) if type(each.attr) is Size else each
            for each in segment.scalars
        ]
        concrete = Segment(listing, graph.nodes, graph.of_kind(Opcode.INPUT), scalars, graph.outputs)
        return run_segment(concrete, [*map(self.memory_of, segment.inputs)])[0]


_DIRECT_OPERANDS = frozenset({Array, Symbol, slice, *PLAIN})
_MOVING_METHODS = frozenset(
    {"append", "extend", "insert", "pop", "reverse", "clear", "copy", "update", "get"}
)
_MOVING_METHODS |= {"setdefault", "popitem", "keys", "values", "items"}
_READS_ATTRIBUTE = re.compile(r"{[^{}:]*\.")
_PURE_ARGUMENTS = (np.ndarray, np.generic, np.dtype, type, enum.IntEnum, *INDEX_TRICKS)


def _element_of(array: Array) -> tuple[Node, Layout]:
    """The array that a scalar was read from, and where: its other elements then need no run of their own."""
    node = array.cell.value
    if array.scalar and node.kind == Opcode.MAP and node.attr == "cast":
        (source,) = node.operands
        if source.kind == Opcode.VIEW and source.dtype == node.dtype:
            return source.operands[0], source.where
    return node, array.layout


class _ErrorState:
    """An `np.errstate` that only turns warnings on or off."""

    def __init__(self, tracer: Tracer, **modes: str) -> None:
        if "all" in modes:
            modes = dict.fromkeys(np.geterr(), modes.pop("all")) | modes
        if modes.keys() - np.geterr().keys() or error_modes.needs_numpy(modes):
            tracer.restart("np.errstate asks for floating-point errors, which only NumPy detects")
        self._tracer, self._modes = tracer, modes

    def __enter__(self) -> None:
        if watch := self._tracer.warnings:
            self._outer, watch.modes = watch.modes, {**watch.modes, **self._modes}

    def __exit__(self, *_: Any) -> None:
        if watch := self._tracer.warnings:
            watch.modes = self._outer


SUBSTITUTES = Substitutes().of(
    {
        isinstance: Tracer.is_instance,
        sum: Tracer.add_up,
        len: Tracer.length,
        range: iteration.make_range,
        zip: lambda tracer, *args, **kwargs: iteration.zipped(*args, **kwargs),
        enumerate: lambda tracer, *args, **kwargs: iteration.enumerated(*args, **kwargs),
        reversed: lambda tracer, sequence: iteration.backwards(sequence),
        type: lambda tracer, *args: tracer.class_of(*args) if len(args) == 1 else NotImplemented,
        setattr: Tracer.store_attribute,
        object.__setattr__: functools.partial(Tracer.store_attribute, direct=True),
        object.__init__: lambda tracer, instance: None,
        super: lambda tracer, *args: Super(*args or callables.implicit_super_arguments()),
        np.errstate: _ErrorState,
    }
)


def _tracer() -> Tracer:
    tracer = current.get()
    assert isinstance(tracer, Tracer)
    return tracer


def _load_global(value: Any, name: str) -> Any:
    tracer, frame = _tracer(), sys._getframe(1)
    script, home = tracer.script, frame.f_globals
    if name not in home:
        script.require(f"{script.constant(name)} not in {script.constant(home)}")
        home = frame.f_builtins
    return tracer.adopt(value, script.item(script.constant(home), name))


def _iterate(iterable: Any) -> Any:
    _tracer().use(iterable, classes.ITERATION)
    return iteration.iterate(iterable)


def _handle(_: bool) -> None:
    if not isinstance(error := sys.exception(), Exception | None):  # ours, which the user's code must not see
        raise error
    _tracer().restart("an exception is raised inside `try` or `with`")


def _manage(manager: Any) -> Any:
    return manager if type(manager) is _ErrorState else _tracer().restart("it enters a `with` block")


HOOKS = Hooks(
    call=lambda function, /, *args, **kwargs: _tracer().invoke(function, args, kwargs),
    load_attr=lambda owner, name: _tracer().attribute(owner, name),
    store_attr=lambda value, owner, name: _tracer().store_attribute(owner, name, value),
    store_global=lambda value, name: _tracer().restart("it changes a global or an attribute"),
    store_cell=lambda value, name: _tracer().store_cell(value, name, sys._getframe(1).f_code),
    resolve=lambda function: _tracer().resolve(function),
    use=lambda value, names: _tracer().use(value, names),
    imports=lambda level, name: _tracer().before_import(
        level, name, sys._getframe(1).f_globals.get("__package__")
    ),
    operate=lambda function: lambda *args: _tracer().operate(function, *args),
    iterate=_iterate,
    same=lambda left, right: _tracer().same(left, right),
    manage=_manage,
    repeat=lambda site, scope: _tracer().repeat(site),
    load_global=_load_global,
    handle=_handle,
    entered=lambda: None,
    at_loop=lambda key, iterator: _tracer().capture.wants_loop(key, iterator),
    is_lazy=lambda value: type(value) in (Array, Symbol) and _tracer().capture.wants_branch(value),
    take_over=lambda flow, state: _tracer().capture.take_over(flow, state),
)
