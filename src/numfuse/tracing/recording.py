"""Record mode: the Python runs on every call, and its large operations are collected into kernels.

Real arrays stay real, and their memory is always up to date, since a write to it lands at once. So the only
pending work is the reading of it, which is finished before anything else can write there.
"""

from __future__ import annotations

import contextvars
import functools
import math
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import NO_KEYWORDS, Array, Selection
from numfuse.arrays.forms import Attribute, Form, Method, Role, form_of, name_of
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.arrays.recorder import LONGEST_STRETCH, LOOP_STRETCH, Recorder, current
from numfuse.errors import Source, StrictError
from numfuse.frames import user_source
from numfuse.graph.listing import Listing, Segment
from numfuse.nested import PLAIN, leaves, map_nested
from numfuse.ops import reducers
from numfuse.ops.dtypes import SUPPORTED
from numfuse.ops.records import OPS
from numfuse.tracing import callables
from numfuse.tracing.adoption import Inlined
from numfuse.tracing.budget import SMALL
from numfuse.tracing.instrument import Hooks
from numfuse.tracing.lazy_values import array_attribute, real_type, realize

_SCALARS = PLAIN | {dtype.type for dtype in SUPPORTED}
_INERT = _SCALARS | {
    list,
    tuple,
    dict,
    set,
    frozenset,
    slice,
    type,
    types.FunctionType,
    np.ndarray,
    Array,
    Selection,
}
_INERT |= {type({}.keys()), type({}.values()), type({}.items())}
_STORES = {
    operator.setitem,
    *(
        getattr(operator, name)
        for name in dir(operator)
        if name[:3] == "__i" and name[3:-2] not in ("nv", "nvert", "ndex")
    ),
}
_READS = {
    getattr(operator, name)
    for name in dir(operator)
    if name[:2] == "__" and callable(getattr(operator, name))
} - _STORES
# The balance is kept in rough nanoseconds.
_HOOK_COST, _NODE_COST, _ELEMENTS_A_NANOSECOND = 600, 4_000, 3
_HOPELESS = -10_000_000


class Recording(Recorder):
    def __init__(self, package: str, strict: bool = False, explaining: bool = False) -> None:
        super().__init__()
        self.package, self.strict, self.explaining = package, strict, explaining
        self.small = 0 if strict else SMALL
        self.plain = False  # NumPy does everything: foreign code is running, or recording does not pay
        self.balance = 0  # the time that recording has saved
        self.exact = True  # every kernel so far has given NumPy's very bits
        self.breaks: dict[tuple[Source, str], None] = {}
        self.stretches: list[tuple[Listing, list[Source], list[Any]]] = []  # when explaining
        self.literals: set[int] = set()
        self._harmless: deque[Any] = deque(maxlen=4)  # the latest iterators that run no foreign code

    def record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tokens = current.set(self), _active.set(self)
        try:
            return self.realized(self.invoke(function, args, kwargs))
        finally:
            self.plain = True
            current.reset(tokens[0])
            _active.reset(tokens[1])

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
        if (builtin := _BUILTINS.get(id(function))) is not None:
            return builtin(self, *args, **kwargs)
        if kind is types.FunctionType and callables.is_users(function, self.package):
            if twin := callables.with_hooks(function, HOOKS):
                self.literals.update(map(id, twin.__code__.co_consts))
                return twin(*args, **kwargs)
        elif kind is types.FunctionType and function.__module__ in _OUR_MODULES:
            return function(*args, **kwargs)
        elif isinstance(function, Inlined):
            if self.explaining or self.strict or self.nodes:
                return self.invoke(function.__wrapped__, args, kwargs)  # type: ignore[attr-defined]
            return self._foreign(function, args, kwargs)  # by itself it may be replayed
        elif type(
            method := callables.class_attribute(kind, "__call__")
        ) is types.FunctionType and callables.is_users(method, self.package):
            return self.invoke(method, (function, *args), kwargs)
        elif callables.is_transparent(function) and not (
            args and type(args[0]) in _ARRAYS and form_of(function)
        ):
            return self._transparent(function, args, kwargs)
        return self.call(function, args, kwargs)

    def _transparent(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if getattr(function, "__name__", "") in callables.MUTATORS and callables.is_container_method(
            function
        ):
            args, kwargs = self.realized((tuple(args), dict(kwargs)))  # the container may be anyone's
        if not all(map(self._is_inert, args)):
            return self._foreign(function, args, kwargs)
        if function in callables.CALL_BACK:
            args, kwargs = callables.hooked_callbacks(HOOKS.call, args, kwargs)
        result = function(*args, **kwargs)
        if function in callables.ITERATORS:
            self._harmless.append(result)
        return result

    def _is_inert(self, value: Any) -> bool:
        """Whether using it runs no foreign code."""
        if type(value) is types.GeneratorType:
            return any(constant is HOOKS.repeat for constant in value.gi_code.co_consts)
        return (
            type(value) in _INERT or isinstance(value, tuple) or any(value is each for each in self._harmless)
        )

    def operate(self, function: Any, args: tuple[Any, ...]) -> Any:
        """An operator."""
        if self.plain:
            return self._plainly(function, args, NO_KEYWORDS)
        first = args[0]
        is_container = type(first) in (list, tuple, dict, str, set)
        if is_container and (
            function in (operator.getitem, operator.setitem) or type(args[-1]) not in _ARRAYS
        ):
            return function(first, *self.realized(args[1:])) if function in _STORES else function(*args)
        if type(first) in _SCALARS and type(args[-1]) not in _ARRAYS and type(args[-1]) in _INERT:
            return function(*args)
        return self.call(function, args, NO_KEYWORDS)

    def enter(self, function: Any, form: Form | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.plain or current.get(None) is not self:
            return self._plainly(function, args, kwargs)
        reals: list[Any] = []
        others: list[Any] = []

        def settle(value: Any) -> Any:
            if isinstance(value, Array) and value.owner is self and not _is_pending(value):
                value = self.handed_out(value)
            if type(value) not in _SCALARS:
                (reals if type(value) in REAL_ARRAYS else others).append(value)
            return value

        args = [value if type(value) in _SCALARS else map_nested(value, settle) for value in args]
        kwargs = kwargs and map_nested(dict(kwargs), settle)
        is_lazy = others and any(isinstance(value, Array) for value in others)
        if form is None or form.role is Role.OPAQUE:
            is_small = not is_lazy and all(array.size < self.small for array in reals)
            needs_no_array = not reals and not others and callables.is_pure(function)
            if (
                form
                or (is_small and (type(function) in (Method, Attribute) or callables.is_pure(function)))
                or needs_no_array
            ):
                return (
                    self._foreign(function, args, kwargs)
                    if others
                    else self._in_numpy(function, args, kwargs, reals)
                )
        elif not is_lazy and not self._is_worth_recording(function, form, args, reals):
            if all(isinstance(value, type | np.dtype) for value in others):
                return self._in_numpy(function, args, kwargs, reals)
            return self.fall_back(
                function, args, kwargs, f"{name_of(function)} is given a {type(others[0]).__name__}"
            )
        if self.explaining:
            self.source = user_source()
        result = super().enter(function, form, args, kwargs)
        if (
            form
            and form.role is Role.CREATES
            and not is_lazy
            and type(result) is Array
            and result.size < self.small
        ):
            return self._in_numpy(function, args, kwargs, reals)
        if self.wrote_outside or self.checks or len(self.nodes) > LONGEST_STRETCH:
            self.flush()
        return result

    def _is_worth_recording(self, function: Any, form: Form, args: Sequence[Any], reals: list[Any]) -> bool:
        if form.role is Role.VIEWS:
            reals = (
                [x for x in leaves(args[1]) if type(x) is np.ndarray]
                if function in (operator.getitem, operator.setitem) and len(reals) > 1
                else []
            )
        if not reals:
            return form.role is Role.CREATES
        if (
            len(reals) == 2
            and reals[0].shape != reals[1].shape
            and reals[0].size * reals[1].size >= self.small
        ):
            if function in _READS or isinstance(
                function, np.ufunc
            ):  # they may broadcast to much more than either
                return (
                    math.prod(map(max, zip(*[(array.shape[::-1] + (1,) * 8)[:8] for array in reals])))
                    >= self.small
                )
            if getattr(function, "__name__", "") == "outer":
                return True
        return max(array.size for array in reals) >= self.small

    def _in_numpy(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reals: list[Any]
    ) -> Any:
        """Run one of NumPy's own functions on real arrays, any of which it may write."""
        if self.nodes and function not in _READS:
            form = form_of(function)
            written = reals[:1] if function in _STORES else [] if form and form.role is Role.VIEWS else reals
            if any(map(self.reads, written)):
                self.flush()
        self.balance -= _HOOK_COST
        return function(*args, **kwargs)

    def fall_back(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        result = self._foreign(function, args, kwargs)  # NumPy's own error comes first
        if self.strict:
            raise StrictError(f"{user_source()}: {reason}. Without strict=True, this part runs in NumPy.")
        if self.explaining:
            self.breaks[user_source(), reason] = None
        return result

    def _foreign(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.flush()
        self.balance -= _HOOK_COST
        self.plain = True
        try:
            return self._plainly(function, args, kwargs)
        finally:
            self.plain = callables.errors_matter()

    def _plainly(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.has_lazy_arrays:
            function, args, kwargs = realize((function, tuple(args), dict(kwargs)))
        if function is super and not args:
            args = callables.implicit_super_arguments()
        return function(*args, **kwargs)

    def realized(self, value: Any) -> Any:
        return realize(value) if self.has_lazy_arrays else value

    @property
    def has_lazy_arrays(self) -> bool:
        return self.has_run or bool(self.nodes)

    has_run = False

    @property
    def is_wasted(self) -> bool:
        """Whether plain NumPy would have been quicker, and have given the same bits."""
        return self.balance <= 0 and self.exact and not self.strict

    def flush(self) -> None:
        if self.nodes:
            self.has_run = True
        super().flush()

    def run(self, segment: Segment) -> list[Any]:
        for node in segment.nodes:
            if node.operands:
                self.balance += int((node.region or node.layout).size) // _ELEMENTS_A_NANOSECOND - _NODE_COST
                self.exact = self.exact and _is_exact(node)
        if self.explaining:
            sources, memories = [n.source for n in segment.nodes], [n.attr for n in segment.inputs]
            self.stretches.append((segment.listing, sources, memories))
        return super().run(segment)

    # The other hooks

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Array):
            return (
                getattr(self.real(owner), name)
                if self.plain or owner.twin is not None
                else array_attribute(owner, name)
            )
        if self.plain or type(owner) in _INERT or type(owner) is types.ModuleType:
            return getattr(owner, name)
        rule = callables.class_attribute(type(owner), name)
        if (
            type(rule) is property
            and callables.is_users(rule.fget, self.package)
            and not hasattr(owner, "__getattr__")
        ):
            return self.invoke(rule.fget, (owner,), NO_KEYWORDS)
        is_simple = not hasattr(type(rule), "__get__") or type(rule) in (
            types.FunctionType,
            types.MemberDescriptorType,
        )
        if (
            self.nodes
            and (hasattr(type(owner), "__getattr__") or not is_simple)
            and callables.package_of(type(owner)) not in ("builtins", "numpy", "collections")
        ):
            self.flush()
        return getattr(owner, name)

    def store_attribute(self, owner: Any, name: str, value: Any) -> None:
        rule = callables.class_attribute(type(owner), name)
        is_simple = (
            rule is None or type(rule) is types.MemberDescriptorType or not hasattr(type(rule), "__set__")
        )
        if (
            self.plain
            or isinstance(owner, Array)
            or not is_simple
            or type(type(owner).__setattr__) is types.FunctionType
        ):
            self._plainly(setattr, (owner, name, value), NO_KEYWORDS) if self.plain else self._foreign(
                setattr, (owner, name, value), NO_KEYWORDS
            )
        else:
            setattr(owner, name, self.realized(value))

    def iterate(self, iterable: Any) -> Any:
        return (
            iterable
            if self.plain or self._is_inert(iterable)
            else self._stepping(self._foreign(iter, (iterable,), NO_KEYWORDS))
        )

    def _stepping(self, iterator: Iterator[Any]) -> Iterator[Any]:
        """A foreign iterator may refill the very buffer that pending work reads."""
        for item in iterator:
            yield item
            self.flush()

    def repeat(self, loop: Any) -> None:
        if len(self.nodes) >= LOOP_STRETCH:
            self.flush()
        if self.balance < _HOPELESS and not self.strict and not self.plain:
            self.flush()
            self.plain = True


def _is_pending(array: Array) -> bool:
    return array.twin is None and (type(array) is Selection or array.cell.value.kind != "input")


def _is_exact(node: Any) -> bool:
    if node.kind == "map":
        return OPS[node.attr].exact(node.operands[0].dtype) and node.attr not in ("square", "sqrt")
    return node.kind in ("view", "update", "gather", "search") or (
        node.kind == "reduce" and not reducers.rounds(node.attr[0], node.dtype)
    )


class _Manager:
    """Lets a context manager's two methods run as foreign code."""

    def __init__(self, recording: Recording, manager: Any) -> None:
        self.recording, self.manager = recording, manager

    def __enter__(self) -> Any:
        return self._run("__enter__")

    def __exit__(self, *details: Any) -> Any:
        return self._run("__exit__", *details)

    def _run(self, name: str, *args: Any) -> Any:
        recording = self.recording
        method = getattr(type(self.manager), name)
        if isinstance(self.manager, np.errstate):
            result = method(self.manager, *args)
            if recording.plain != callables.errors_matter() and recording is _active.get():
                recording.flush()
                recording.plain = callables.errors_matter()
            return result
        return (recording._plainly if recording.plain else recording._foreign)(
            method, (self.manager, *args), NO_KEYWORDS
        )


_ARRAYS = frozenset({Array, Selection, *REAL_ARRAYS})
_OUR_MODULES = ("numfuse.arrays.array", "numfuse.tracing.lazy_values", __name__)


def _get_attribute(recording: Recording, owner: Any, name: str, *default: Any) -> Any:
    try:
        return recording.attribute(owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


_BUILTINS: dict[int, Any] = {
    id(function): version
    for function, version in {
        isinstance: lambda _, value, kinds: (
            issubclass(real_type(value), kinds) if isinstance(value, Array) else isinstance(value, kinds)
        ),
        type: lambda _, *args: real_type(args[0]) if len(args) == 1 else type(*args),
        getattr: _get_attribute,
        hasattr: lambda recording, owner, name: _get_attribute(recording, owner, name, math) is not math,
        setattr: Recording.store_attribute,
        super: lambda _, *args: super(*args or callables.implicit_super_arguments()),
        np.errstate: lambda _, **modes: np.errstate(**modes),
    }.items()
}

_finished = Recording("")
_finished.plain = _finished.has_run = True
_active: contextvars.ContextVar[Recording] = contextvars.ContextVar("recording", default=_finished)


@functools.cache
def _operator_hook(function: Any) -> Callable[..., Any]:
    def binary(left: Any, right: Any) -> Any:
        if type(left) in _SCALARS and type(right) in _SCALARS:
            return function(left, right)
        return _active.get().operate(function, (left, right))

    if function in (operator.setitem, operator.neg, operator.pos, operator.invert):
        return lambda *args: _active.get().operate(function, args)
    return binary


def _same(left: Any, right: Any) -> bool:
    left, right = (x.twin if isinstance(x, Array) and x.twin is not None else x for x in (left, right))
    return left is right


def _manage(manager: Any) -> Any:
    return _Manager(_active.get(), manager) if hasattr(type(manager), "__enter__") else manager


HOOKS = Hooks(
    call=lambda function, /, *args, **kwargs: _active.get().invoke(function, args, kwargs),
    load_attr=lambda owner, name: _active.get().attribute(owner, name),
    store_attr=lambda value, owner, name: _active.get().store_attribute(owner, name, value),
    store_outside=lambda value: _active.get().realized(value),
    store_enclosed=lambda value: _active.get().realized(value),
    same=_same,
    manage=_manage,
    repeat=lambda loop: _active.get().repeat(loop),
    operate=_operator_hook,
    iterate=lambda iterable: _active.get().iterate(iterable),
    forget=lambda value: None if isinstance(value, Array) else value,
)
