"""Versions of Python's own helpers that go through the hooks, both in a trace and in record mode.

Each is called with the interpreter first. It returns `NotImplemented` to decline a call.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from numfuse.arrays import recorder
from numfuse.arrays.array import Array
from numfuse.arrays.rules import Method

F = TypeVar("F", bound=Callable[..., Any])


class Interpreter(recorder.Interpreter, Protocol):
    def attribute(self, owner: Any, name: str) -> Any: ...


class Substitutes(dict[int, Callable[..., Any]]):
    """By the original's `id`, so that any callable can be looked up, even one that cannot be hashed."""

    def add(self, *originals: Any) -> Callable[[F], F]:
        def register(substitute: F) -> F:
            self.update(dict.fromkeys(map(id, originals), substitute))
            return substitute

        return register

    def of(self, originals: dict[Any, Callable[..., Any]]) -> Substitutes:
        self.update({id(original): substitute for original, substitute in originals.items()})
        return self

    def find(self, function: Any) -> Callable[..., Any] | None:
        return self.get(id(function)) or SHARED.get(id(function))


def call_if_fits(substitute: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """It declines a call that its signature does not take."""
    try:
        inspect.signature(substitute).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return substitute(*args, **kwargs)


SHARED = Substitutes()


@SHARED.add(getattr)
def _get_attribute(interpreter: Interpreter, owner: Any, name: str, *default: Any) -> Any:
    try:
        return interpreter.attribute(owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


@SHARED.add(hasattr)
def _has_attribute(interpreter: Interpreter, owner: Any, name: str) -> bool:
    missing = object()
    return _get_attribute(interpreter, owner, name, missing) is not missing


@SHARED.add(type)
def _type(interpreter: Interpreter, *args: Any, **options: Any) -> Any:
    return interpreter.type_of(args[0]) if len(args) == 1 else NotImplemented


@SHARED.add(callable)
def _is_callable(interpreter: Interpreter, value: Any) -> bool:
    return any("__call__" in vars(base) for base in interpreter.type_of(value).__mro__)


@SHARED.add(object.__init__)
def _initialise(interpreter: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    return None if len(args) == 1 and not kwargs else NotImplemented


@SHARED.add(np.iterable)
def _is_iterable(interpreter: Interpreter, y: Any) -> Any:
    return y.ndim > 0 if isinstance(y, Array) else NotImplemented


@SHARED.add(copy.copy, copy.deepcopy)
def _copy(interpreter: Interpreter, value: Any, *memo: Any) -> Any:
    is_array = isinstance(value, Array) and not memo
    return value.owner.call(Method("__copy__"), (value,), {}) if is_array else NotImplemented


@SHARED.add(dataclasses.replace)
def _replace(interpreter: Interpreter, instance: Any, /, **changes: Any) -> Any:
    kind = interpreter.type_of(instance)
    if not dataclasses.is_dataclass(kind):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(kind) if field.init]
    if names != list(kind.__dataclass_fields__):
        return NotImplemented  # some are not stored, or not given to `__init__`
    kept = {name: interpreter.attribute(instance, name) for name in names if name not in changes}
    return interpreter.invoke(kind, (), kept | changes)
