"""What a trace does with each kind of call. Whatever is not known to be pure ends the trace."""

from __future__ import annotations

import abc
import copy
import functools
import inspect
import itertools
import operator
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.recorder import Recorder
from numfuse.arrays.rules import Role, name_of, rule_of, xp
from numfuse.arrays.symbols import NUMBERS, Symbol, is_varying, specialise
from numfuse.frames import has_handlers
from numfuse.nested import PLAIN
from numfuse.tracing import callables, classes, operators
from numfuse.tracing.arguments import Arguments
from numfuse.tracing.bytecode.hooks import Hooks
from numfuse.tracing.bytecode.instrument import with_hooks
from numfuse.tracing.bytecode.opcodes import literal_ids
from numfuse.tracing.capture import iteration
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.effects.locations import ABSENT
from numfuse.tracing.interpreter import Args, Interpreter, Keywords
from numfuse.tracing.lazy_values import LazyMethod
from numfuse.tracing.proxies import Proxy, StandIn, is_container, type_of
from numfuse.tracing.substitutes import Substitutes
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.copying import Copier
from numfuse.tracing.trace.error_modes import ErrorModes
from numfuse.tracing.trace.objects import Objects, Super

DIRECT_OPERANDS = frozenset({Array, Symbol, slice, *PLAIN})  # whose operators run none of the user's code
_MOVING_METHODS = {"append", "extend", "insert", "pop", "reverse", "clear", "copy", "update", "get"}
_MOVING_METHODS |= {"setdefault", "popitem", "keys", "values", "items"}
_MAKE_ARRAYS = {np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like}
# These begin by making an array of their first argument.
_CONVERT_FIRST = {np.array, np.asarray, np.sum, np.mean, np.std, np.var, np.min, np.max, np.cumsum, np.diff}
_STEPPING = (operator.add, operator.sub, operator.mul)
_READS_ATTRIBUTE = re.compile(r"{[^{}:]*\.")


class TraceInterpreter(Interpreter):
    substitutes = Substitutes()
    type_of = staticmethod(type_of)

    def __init__(
        self, trace: Trace, recorder: Recorder, objects: Objects, errors: ErrorModes, hooks: Hooks
    ) -> None:
        self._trace, self._recorder, self._objects = trace, recorder, objects
        self._classes, self._symbols, self._errors = objects.classes, objects.symbols, errors
        self.package, self.hooks = trace.package, hooks
        self.literals: set[int] = set()  # the ids of the constants in the code that has run

    def invoke(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if self._trace.stopped:
            raise self._trace.stopped
        return self.dispatch(function, args, kwargs)

    def hooked_clone(self, function: Any) -> Any:
        if function is print:
            self._trace.restart("it calls print")
        if self._trace.stopped or not self.is_users(function):
            return None
        self._trace.foresee(function)
        clone, code = with_hooks(function, self.hooks), function.__code__
        if clone is None:
            self._trace.restart(f"{name_of(function)} looks at its own frame, or matches on types")
        if code.co_flags & inspect.CO_GENERATOR and has_handlers(code):  # they could run at any later time
            self._trace.restart("a generator has a `try` or `with` block")
        self.literals.update(literal_ids(clone.__code__))
        return clone

    def call_python(self, function: types.FunctionType, args: Args, kwargs: Keywords) -> Any:
        if clone := self.hooked_clone(function):
            with self._trace.descending():
                return clone(*args, **kwargs)
        if callables.package_of(function) == "numfuse" and id(function) not in self._objects.wrapper.paths:
            return function(*args, **kwargs)  # a proxy's method
        return self.call_library(function, args, kwargs)

    def call_jitted(self, function: callables.Inlined, args: Args, kwargs: Keywords) -> Any:
        return self.invoke(function.__wrapped__, args, kwargs)

    def call_array_method(self, method: LazyMethod, args: Args, kwargs: Keywords) -> Any:
        array = method.__self__
        if method.method.name == "item" and not args and type(array) is Array and array.ndim:
            array = array[(0,) * array.ndim] if array.layout.size == 1 else array
        if not args and varying.takes(method.method, [array]):
            return varying.evaluate(method.method, [array], kwargs)
        return method(*args, **kwargs)

    def call_library(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if issubclass(type(function), Proxy):
            return function(*args, **kwargs)
        if callables.is_random(function):
            from numfuse.tracing.trace import generators

            return generators.call(self._trace, self._objects.wrapper.wrap, function, args, kwargs)
        rule = rule_of(function)
        if rule is None and not callables.is_pure(function):
            self._trace.restart(f"it calls {name_of(function)}")
        if function in _MAKE_ARRAYS and _may_make_records(args, kwargs):
            from numfuse.tracing.trace import records

            if (made := records.make(self._trace, function, args, kwargs)) is not None:  # type: ignore[arg-type]
                return made
        if args and is_container(args[0]) and (function in _CONVERT_FIRST or type(function) is np.ufunc):
            dtype = args[1] if len(args) > 1 and function in (np.array, np.asarray) else kwargs.get("dtype")
            args = (self._objects.effects.containers.as_operand(args[0], dtype), *args[1:])
        if (
            len(args) > 1
            and type(getattr(function, "__self__", None)) is np.ufunc
            and function.__name__ == "at"
        ):
            args = (args[0], self._objects.as_subscript(args[1]), *args[2:])
        if args and type(args[0]) is GrowingList:
            return self._on_growing_list(function, args, kwargs)
        if rule and rule.role is Role.METHOD and "random_state" in kwargs:  # which has to stay a proxy
            return self._recorder.enter(function, rule, args, kwargs)
        given = Arguments(args, kwargs, self._objects.unwrapped)
        if given.lazy or (rule and rule.role in (Role.CREATES, Role.METHOD)):
            return self._recorder.enter(function, rule, given.args, given.kwargs)
        return self._symbols.evaluate(function, *given.args, **given.kwargs)

    def _on_growing_list(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        items, *rest = args
        array = items.as_array(function, is_alone=not rest and not kwargs)
        if type(array) is not Array:
            return array
        if function is np.stack and len(rest) <= 1 and kwargs.keys() <= {"axis"}:  # which would go row by row
            return xp.moveaxis(array, 0, rest[0] if rest else kwargs.get("axis", 0)).copy()
        return self.invoke(function, (array, *rest), kwargs)

    # Objects

    def make_named_tuple(self, kind: Any, args: Args, kwargs: Keywords) -> Any:
        new, guards = kind.__new__, self._trace.guards
        if new.__defaults__ and len(args) + len(kwargs) < len(kind._fields):  # they are outside values
            path = guards.attribute(guards.constant(new), "__defaults__")
            defaults = self._objects.wrapper.wrap(new.__defaults__, path)
            new = types.FunctionType(new.__code__, new.__globals__, None, defaults)
        return self._classes.admit(new(kind, *args, **kwargs))

    def new_instance(self, kind: type) -> Proxy:
        self._classes.guard(kind)
        return Proxy(self._objects, object.__new__(kind), None)

    def method(self, instance: Any, name: str) -> Any:
        return self._objects.from_class(instance, name)

    def attribute(self, owner: Any, name: str) -> Any:
        return self._objects.attribute(owner, name)

    def unwrapped(self, value: Any) -> Any:
        return self._objects.unwrapped(value)

    # Operators

    def operate(self, function: Any, args: tuple[Any, ...]) -> Any:
        if type(args[0]) in DIRECT_OPERANDS and type(args[-1]) in DIRECT_OPERANDS:
            if type(args[-1]) is Symbol and not is_varying(args[-1]) and function in _STEPPING:
                args = (self._trace.folder.as_number(args[0]), args[1])  # as in `x[i : i + batch]`
            return function(*args)
        if type(args[0]) is list and function in (operator.iadd, operator.imul):
            # a proxy's reflected method would make a new list
            other = specialise(self._objects.opened(args[1]))
            return function(args[0], other)
        return operators.dispatch(
            self._objects, function, args, lambda: self._operate_natively(function, args)
        )

    def _operate_natively(self, function: Any, args: Args) -> Any:
        if self._classes.has_overrides:
            name, use = function.__name__.rstrip("_"), self._classes.use
            for value in args[1:] if function is not operator.setitem else ():
                use(value, classes.ITERATION | {f"__r{name}__", f"__r{name[1:]}__"})
            use(args[0], classes.ITERATION | {f"__{name}__", f"__{name[1:]}__", "__class_getitem__"})
            if function in (operator.mod, operator.lt, operator.le, operator.gt, operator.ge):
                self._classes.require_inert(args)
        return function(*args)

    # Python's builtins

    def call_builtin(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if function in (min, max) and Symbol in map(type, args) and not any(map(is_varying, args)):
            args = [*map(self._trace.folder.as_number, args)]
        if function in callables.ON_NUMBERS:
            if args and all(isinstance(x, NUMBERS) for x in args):
                return self._symbols.evaluate(function, *args, **kwargs)
            if not kwargs and varying.takes(function, args):
                return unions.evaluate(function, args, kwargs)
        callback, inert = callables.callback_position(function, len(args)), self._classes.require_inert
        args, kwargs = callables.hooked_callbacks(self.hooks.call, function, args, kwargs)
        owner = function.__self__ if callables.is_container_method(function) else None
        if function in callables.MOVERS or (owner is not None and function.__name__ in _MOVING_METHODS):
            for value in args:
                self._classes.use(value, classes.ITERATION)
        elif type(owner) is str and function.__name__.startswith("format") and _READS_ATTRIBUTE.search(owner):
            self._trace.restart("a format string reads an attribute")
        elif kwargs.get("key") is None:
            inert((owner, kwargs))
            args = [x if k == callback else self._inert(function, len(args), x) for k, x in enumerate(args)]
        else:
            kwargs["key"] = functools.partial(lambda key, item: inert(key(item)), kwargs["key"])
        return function(*args, **kwargs)

    def _inert(self, function: Any, count: int, value: Any) -> Any:
        """One of a builtin's `count` arguments. Its items must have no operators that would run unseen."""
        require = self._classes.require_inert
        if not isinstance(value, Proxy):  # any proxy would pass for an iterator
            return map(require, value) if isinstance(value, Iterator) else require(value)
        if callables.goes_through_items(function, count):
            return map(require, value)
        if is_container(value) and function is not bool:
            require(self._objects.opened(value))
        return value

    @substitutes.add(sum)
    def _sum(self, items: Iterable[Any], /, start: Any = 0) -> Any:
        """`sum` calls operators that no hook would see, and from Python 3.12 on compensates real floats."""
        self._classes.use(items, classes.ITERATION)
        if isinstance(start, str | bytes) or type(items) is range:
            return NotImplemented
        if type(items) is GrowingList and type(start) is int and start == 0:
            return items.total()
        numbers, rest = [start], iter(items)
        for item in rest:
            if not isinstance(item, NUMBERS) or not isinstance(start, NUMBERS):
                rest = itertools.chain([item], rest)
                break
            numbers.append(item)
        total = self._symbols.evaluate(sum, numbers[1:], start) if len(numbers) > 1 else start
        return functools.reduce(lambda *pair: self.operate(operator.add, pair), rest, total)

    @substitutes.add(pow)
    def _pow(self, base: Any, exp: Any, mod: Any = None) -> Any:
        return self.operate(operator.pow, (base, exp)) if mod is None else NotImplemented

    @substitutes.add(copy.copy)
    def _copy(self, x: Any) -> Any:
        return Copier(self._trace, self._objects, is_deep=False).copy(x)

    @substitutes.add(copy.deepcopy)
    def _deep_copy(self, x: Any, memo: Any = None) -> Any:
        return Copier(self._trace, self._objects, is_deep=True).copy(x) if memo is None else NotImplemented

    @substitutes.add(isinstance)
    def _is_instance(self, value: Any, kinds: Any) -> bool:
        kind, tried, guards = type_of(value), tuple(classes.classes_in(kinds)), self._trace.guards
        is_disguised = classes.class_attribute(kind, "__class__") is not vars(object)["__class__"]
        if is_disguised or not all(map(classes.asks_only_the_type, tried)):
            self._trace.restart("isinstance runs code of the class's own")
        answer = issubclass(kind, kinds)
        if self._objects.inputs.is_mapped(value) and answer != issubclass(np.memmap, kinds):
            self._trace.restart("it asks for the type of a memory-mapped array")
        if not answer and any(isinstance(each, abc.ABCMeta) for each in tried):  # until it is registered
            guards.require("not issubclass({}, {})", guards.constant(kind), self._symbols.emit(tried))
        return answer

    substitutes.of(
        {
            len: lambda self, value: self._objects.length(value),
            range: lambda self, *bounds: iteration.make_range(
                self._objects, self._trace.folder.is_constant, *bounds
            ),
            zip: lambda _, *args, **kwargs: iteration.zipped(*args, **kwargs),
            enumerate: lambda _, *args, **kwargs: iteration.enumerated(*args, **kwargs),
            reversed: lambda _, sequence: iteration.backwards(sequence),
            type: lambda self, *args: self._objects.class_of(*args) if len(args) == 1 else NotImplemented,
            setattr: lambda self, *args: self._objects.store_attribute(*args),
            delattr: lambda self, *args: self._objects.store_attribute(*args, ABSENT),
            object.__delattr__: lambda self, *args: self._objects.store_attribute(*args, ABSENT, direct=True),
            object.__setattr__: lambda self, *args: self._objects.store_attribute(*args, direct=True),
            super: lambda _, *args: Super(*args or callables.implicit_super_arguments()),
            np.errstate: lambda self, **modes: self._errors.errstate(**modes),
            types.SimpleNamespace: lambda self, /, *args, **kwargs: Proxy(
                self._objects, types.SimpleNamespace(*args, **kwargs), None
            ),
        }
    )


def _may_make_records(args: Args, kwargs: Keywords) -> bool:
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    is_like = any(isinstance(each, StandIn) for each in args[:1])
    return is_like or type_of(dtype) is list or bool(isinstance(dtype, np.dtype) and dtype.names)
