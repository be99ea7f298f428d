"""Record mode: the user's Python runs on every call, through hooks that keep its large arrays lazy."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import functools
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import NO_KEYWORDS, Array, Selection
from numfuse.arrays.forms import Method, form_of
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.arrays.recorder import LOOP_STRETCH, current
from numfuse.autodiff.transformations import Transformation
from numfuse.frames import hide_plumbing, user_source
from numfuse.nested import PLAIN, is_named_tuple
from numfuse.tracing import callables
from numfuse.tracing.budget import TINY_LOOP
from numfuse.tracing.callables import INDEX_BUILDERS, Inlined, class_attribute
from numfuse.tracing.collector import SCALARS, STORES, Collector
from numfuse.tracing.guests import Guest
from numfuse.tracing.instrument import Hooks, replace_locals
from numfuse.tracing.lazy_values import array_attribute, real_type
from numfuse.tracing.substitutes import Substitutes

_ARRAYS = frozenset({Array, Selection, *REAL_ARRAYS})
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, str})
_DICT_VIEWS = frozenset(map(type, ({}.keys(), {}.values(), {}.items())))
# Using one of these runs no foreign code.
_INERT = SCALARS | _ARRAYS | _CONTAINERS | _DICT_VIEWS | {slice, type, types.FunctionType}
_INERT_OBJECTS = _INERT - _ARRAYS
_STORED_PLAINLY = (types.FunctionType, types.MemberDescriptorType)
_HARMLESS_PACKAGES = ("builtins", "numpy", "collections", "enum")  # whose descriptors write no array
_SHORT_WAY = {operator.add: "add", operator.sub: "subtract", operator.mul: "multiply"}
_LAZY_METHODS = ("numfuse.arrays.array", "numfuse.tracing.lazy_values")  # the modules that make them


class Recording(Collector):
    def __init__(self, package: str, strict: bool = False, explaining: bool = False) -> None:
        super().__init__(strict, explaining)
        self.package = package
        self.literals: set[int] = set()
        self._harmless: deque[Any] = deque(maxlen=4)  # the latest iterators that run no foreign code
        self._unhooked: int | None = None  # the scope of the loop that has dropped its hooks

    def record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tokens = current.set(self), _active.set(self)
        try:
            result = self.invoke(function, args, kwargs)
            self.finish()
            return self.realized(result)
        except Exception as error:
            hide_plumbing(error)
            with contextlib.suppress(Exception):  # the first error is the one that NumPy would raise
                self.finish()
            raise
        finally:
            self.plain = True
            current.reset(tokens[0])
            _active.reset(tokens[1])

    def finish(self) -> None:
        """What a suspended generator still holds is computed before the caller can change its inputs."""
        self.flush()

    # Calls

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kind = type(function)
        if self.plain:
            return self._plainly(function, args, kwargs)
        if kind is types.MethodType:
            return self.invoke(function.__func__, (function.__self__, *args), kwargs)
        if kind is types.BuiltinFunctionType and type(function.__self__) in REAL_ARRAYS:
            return self.call(Method(function.__name__), (function.__self__, *args), kwargs)
        if kind is functools.partial:
            return self.invoke(function.func, (*function.args, *args), function.keywords | dict(kwargs))
        substitute = _SUBSTITUTES.find(function)
        if substitute and (result := substitute(self, *args, **kwargs)) is not NotImplemented:
            return result
        if kind is types.FunctionType:
            return self._invoke_python(function, args, kwargs)
        if kind is Transformation:
            return function(*args, **kwargs)
        if isinstance(function, Inlined):
            return self._invoke_jitted(function, args, kwargs)
        if callables.is_transparent(function) and not (
            args and type(args[0]) in _ARRAYS and form_of(function)
        ):
            return self._transparent(function, args, kwargs)
        if isinstance(function, type) and callables.is_simple_class(function):
            return self._build(function, args, kwargs)
        if isinstance(function, type) and callables.is_plain_class(function, self.package):
            instance: Any = object.__new__(function)
            self.invoke(instance.__init__, args, kwargs)
            return instance
        if method := self._users_method(function, "__call__"):
            return self.invoke(method, (function, *args), kwargs)
        return self.call(function, args, kwargs)

    def _invoke_python(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function.__module__ in _LAZY_METHODS or callables.is_transparent(function):
            return function(*args, **kwargs)
        if callables.is_users(function, self.package) and (twin := callables.with_hooks(function, HOOKS)):
            return self._run_hooked(twin, args, kwargs)
        return self.call(function, args, kwargs)

    def _run_hooked(self, twin: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.literals.update(map(id, twin.__code__.co_consts))
        try:
            return twin(*args, **kwargs)
        finally:
            self.resume(self._unhooked)

    def _invoke_jitted(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        may_fuse = self.nodes and getattr(function, "package", None) != "numfuse"  # ours always replay
        if function.can_join(self) and (self.explaining or self.strict or self.journal or may_fuse):
            self.ledger.exact = False  # by itself it would compile its small operations too
            return self.invoke(function.__wrapped__, args, kwargs)
        return self._foreign(function.called_from(self), args, kwargs)  # by itself it may be replayed

    def _users_method(self, owner: Any, name: str) -> Any:
        method = class_attribute(type(owner), name)
        is_users = type(method) is types.FunctionType and callables.is_users(method, self.package)
        return method if is_users else None

    def _build(self, kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A named tuple, which holds lazy arrays as any tuple does, or an exception."""
        return kind(*args, **kwargs) if issubclass(kind, tuple) else self._plainly(kind, args, kwargs)

    def _transparent(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if callables.is_mutator(function):
            return self._mutate(function, args, kwargs)
        calls_back = function in callables.CALL_BACK
        if not all(self._is_inert(value) or (calls_back and callables.is_callback(value)) for value in args):
            return self._foreign(function, args, kwargs)
        if calls_back:
            args, kwargs = callables.hooked_callbacks(HOOKS.call, args, kwargs)
        result = function(*args, **kwargs)
        if function in callables.ITERATORS:
            self._harmless.append(result)
        return result

    def _mutate(self, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Change a container, which may be anyone's."""
        stores_as_given = method.__name__ in ("append", "insert", "setdefault")
        if stores_as_given or (_INERT.issuperset(map(type, args)) and not kwargs):
            return method(*self.stored(tuple(args), method.__self__), **kwargs)
        return self._foreign(method, args, kwargs)

    def _is_inert(self, value: Any) -> bool:
        """Whether using it runs no foreign code."""
        if type(value) is types.GeneratorType:
            return any(constant is HOOKS.emit for constant in value.gi_code.co_consts)
        is_harmless = type(value) in _INERT or isinstance(value, tuple | np.dtype | enum.Enum | enum.EnumType)
        return is_harmless or any(value is each for each in self._harmless)

    # Operators

    def operate(self, function: Any, args: tuple[Any, ...]) -> Any:
        first: Any = type(args[0])
        last = type(args[-1])
        if self.plain:
            return self._plainly(function, args, NO_KEYWORDS) if self.has_lazy_arrays else function(*args)
        is_container = first in _CONTAINERS or (
            is_named_tuple(args[0]) and callables.keeps_tuple_protocol(first)
        )
        if is_container and (last not in _ARRAYS or function in (operator.getitem, operator.setitem)):
            if function not in STORES:
                return function(*args)
            if function is operator.setitem or last in _INERT:
                return function(args[0], *self.stored(args[1:], args[0]))
        elif self._needs_no_hooks(function, *args):
            return function(*args)
        elif first in INDEX_BUILDERS and function is operator.getitem:
            function = first.__getitem__
        elif first not in _INERT or last not in _INERT:
            result = self._users_operator(function, args)
            if result is not NotImplemented:
                return result
        return self.call(function, args, NO_KEYWORDS)

    def _needs_no_hooks(self, function: Any, first: Any, *others: Any) -> bool:
        if function is not operator.getitem:
            return type(first) in SCALARS and all(type(other) in _INERT_OBJECTS for other in others)
        return isinstance(first, Guest) or (type(first) is np.ndarray and _is_basic(others[0]))

    def _users_operator(self, function: Any, args: tuple[Any, ...]) -> Any:
        name = function.__name__.strip("_")
        is_reflected = type(args[0]) in SCALARS and not isinstance(args[0], np.generic)
        if is_reflected and (method := self._users_method(args[-1], f"__r{name}__")):
            return self.invoke(method, args[::-1], NO_KEYWORDS)
        method = self._users_method(args[0], f"__{name}__")
        if function in STORES and not hasattr(type(args[0]), f"__{name}__"):
            method = self._users_method(args[0], f"__{name[1:]}__")
        # Python would let a subclass on the right go first.
        yields = len(args) == 2 and type(args[0]) in type(args[1]).__mro__[1:]
        return self.invoke(method, args, NO_KEYWORDS) if method and not yields else NotImplemented

    # Attributes and stores

    type_of = staticmethod(real_type)

    def unwrapped(self, value: Any) -> Any:
        """A trace has stand-ins for outside containers. Record mode has the containers themselves."""
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Array):
            if not owner.owner.is_hidden:
                return getattr(owner, name)
            if owner.twin is not None:
                return getattr(owner.twin, name)
            return getattr(owner.owner.real(owner), name) if self.plain else array_attribute(owner, name)
        if self.plain or type(owner) in _INERT or type(owner) is types.ModuleType:
            return getattr(owner, name)
        rule, fallback = (class_attribute(type(owner), each) for each in (name, "__getattr__"))
        if type(rule) is property and callables.is_users(rule.fget, self.package) and fallback is None:
            return self.invoke(rule.fget, (owner,), NO_KEYWORDS)
        is_computed = hasattr(type(rule), "__get__") and type(rule) not in _STORED_PLAINLY
        code = _code_of(rule) if is_computed else fallback
        if code is not None and callables.package_of(code) not in _HARMLESS_PACKAGES:
            self.expect_foreign_code()
        return getattr(owner, name)

    def store_attribute(self, owner: Any, name: str, value: Any) -> None:
        rule = class_attribute(type(owner), name)
        runs_code = hasattr(type(rule), "__set__") and type(rule) is not types.MemberDescriptorType
        runs_code = runs_code or type(class_attribute(type(owner), "__setattr__")) is types.FunctionType
        if runs_code or isinstance(owner, Array):
            self._foreign(setattr, (owner, name, value), NO_KEYWORDS)
        else:
            setattr(owner, name, self.stored(value, owner))

    def stored(self, value: Any, holder: Any) -> Any:
        """`value` as it may go into `holder`, which others can reach."""
        return self.realized(value)

    def store_global(self, value: Any, name: str | None, namespace: dict[str, Any]) -> Any:
        return self.realized(value)

    def store_cell(self, value: Any, is_enclosing: bool) -> Any:
        return self.realized(value) if is_enclosing or self.realizer.has_seen_closure else value

    # Loops and `with`

    def iterate(self, iterable: Any) -> Any:
        if type(iterable) in (range, np.ndarray) or self.plain:
            return iterable
        if not self._is_inert(iterable):
            return _Steps(self, self._foreign(iter, (iterable,), NO_KEYWORDS), is_foreign=True)
        may_hold_lazy_arrays = self.has_lazy_arrays and type(iterable) is not types.GeneratorType
        return _Steps(self, iter(iterable), is_foreign=False) if may_hold_lazy_arrays else iterable

    def repeat(self, scope: int | None, frame: types.FrameType) -> bool:
        """Cut a long loop where it goes round. Tell one that gains nothing to drop its hooks."""
        if self.plain:  # foreign code drains a generator, or `np.errstate` has NumPy do everything
            return frame.f_code.co_name == "<genexpr>" and not self.has_lazy_arrays
        may_drop = self.ledger.charge_round() and scope is not None and self.small > 0
        if may_drop or len(self.nodes) >= LOOP_STRETCH:
            self.flush()
        if not may_drop or not self.ledger.write_off():
            return False
        if self.explaining:
            self.breaks[user_source(), TINY_LOOP] = None
        if self.has_lazy_arrays:
            replace_locals(frame, self.realizer)
        self.plain, self._unhooked = True, scope
        return True

    def resume(self, scope: int | None) -> bool:
        if scope is None or scope != self._unhooked:
            return False
        self.plain, self._unhooked = self.errors_matter(), None
        return True

    def manage(self, manager: Any, name: str, *args: Any) -> Any:
        """Enter or leave a `with` block."""
        method = getattr(type(manager), name)
        if not isinstance(manager, np.errstate):
            return self._foreign(method, (manager, *args), NO_KEYWORDS)
        mattered = self.errors_matter()
        result = method(manager, *args)
        if mattered != self.errors_matter() and self is _active.get() and self._unhooked is None:
            self.flush()
            self.plain = not mattered
        return result


def _code_of(descriptor: Any) -> Any:
    return getattr(descriptor, "fget", None) or type(descriptor)


def _is_basic(key: Any) -> bool:
    """Whether it is a subscript of ints and slices, which NumPy answers at once."""
    for item in key if type(key) is tuple else (key,):
        parts = (item.start, item.stop, item.step) if type(item) is slice else (item,)
        if not PLAIN.issuperset(map(type, parts)):
            return False
    return True


class _Steps:
    """An iterator. A foreign one may refill the very buffer that pending work reads, and any other may hold
    lazy arrays when its loop drops its hooks."""

    def __init__(self, recording: Recording, iterator: Iterator[Any], is_foreign: bool) -> None:
        self._recording, self._iterator, self._is_foreign = recording, iterator, is_foreign

    def __iter__(self) -> _Steps:
        return self

    def __next__(self) -> Any:
        recording = self._recording
        if self._is_foreign and not recording.plain:
            recording.expect_foreign_code()
        return recording.realized(next(self._iterator)) if recording.plain else next(self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)  # `yield from` looks for `send`, `throw` and `close`


class _Manager:
    def __init__(self, recording: Recording, manager: Any) -> None:
        self._manage = functools.partial(recording.manage, manager)

    def __enter__(self) -> Any:
        return self._manage("__enter__")

    def __exit__(self, *details: Any) -> Any:
        return self._manage("__exit__", *details)


# The hooks


def _is_instance(_: Recording, value: Any, kinds: Any) -> bool:
    is_hidden = isinstance(value, Array) and value.owner.is_hidden
    return issubclass(real_type(value), kinds) if is_hidden else isinstance(value, kinds)


def _set_directly(recording: Recording, owner: Any, name: str, value: Any) -> None:
    object.__setattr__(owner, name, recording.stored(value, owner))


_SUBSTITUTES = Substitutes().of(
    {
        isinstance: _is_instance,
        setattr: Recording.store_attribute,
        object.__setattr__: _set_directly,
        super: lambda _, *args: super(*args or callables.implicit_super_arguments()),
        np.errstate: lambda _, **modes: np.errstate(**modes),
    }
)

# A generator may outlive the call that made it, and then runs with this one.
_finished = Recording("")
_finished.plain = _finished._has_run = True
_active: contextvars.ContextVar[Recording] = contextvars.ContextVar("recording", default=_finished)


@functools.cache
def _operator_hook(function: Any) -> Callable[..., Any]:
    """These run for every operator, so the commonest operands take a short way."""
    op = _SHORT_WAY.get(function)

    def binary(left: Any, right: Any) -> Any:
        kind, other = type(left), type(right)
        if kind in SCALARS and other in SCALARS:
            return function(left, right)
        recording = _active.get()
        is_pending = kind is Array and left.owner is recording and left.cell.value.kind != "input"
        if op and is_pending and not (recording.plain or recording.explaining):
            result = recording.combine(op, left, right)
            if result is not None:
                return result
        return recording.operate(function, (left, right))

    if function in (operator.setitem, operator.neg, operator.pos, operator.invert):
        return lambda *args: _active.get().operate(function, args)
    return binary


def _same(left: Any, right: Any) -> bool:
    left, right = (x.twin if isinstance(x, Array) and x.twin is not None else x for x in (left, right))
    return left is right


def _emit(value: Any) -> Any:
    recording = _active.get()
    return recording.realized(value) if recording.plain else value


HOOKS = Hooks(
    call=lambda function, /, *args, **kwargs: _active.get().invoke(function, args, kwargs),
    load_attr=lambda owner, name: _active.get().attribute(owner, name),
    store_attr=lambda value, owner, name: _active.get().store_attribute(owner, name, value),
    store_global=lambda value, name: _active.get().store_global(value, name, sys._getframe(1).f_globals),
    store_cell=lambda value, is_enclosing: _active.get().store_cell(value, is_enclosing),
    same=_same,
    manage=lambda manager: _Manager(_active.get(), manager) if hasattr(manager, "__enter__") else manager,
    repeat=lambda site, scope: _active.get().repeat(scope, sys._getframe(1)),
    resume=lambda scope: _active.get().resume(scope),
    operate=_operator_hook,
    iterate=lambda iterable: _active.get().iterate(iterable),
    emit=_emit,
    forget=lambda value: None if isinstance(value, Array) else value,
)
