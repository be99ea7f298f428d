"""How a lazy array hides: it answers as the real one would, and gives way to it when it leaves."""

from __future__ import annotations

import functools
import gc
import operator
import types
from collections import deque
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.forms import Attribute, Method
from numfuse.nested import PLAIN, are_scalars
from numfuse.tracing.callables import Inlined, contents_of

_LONG = 32  # items in a container that is worth remembering
_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()))


def real_type(value: Any) -> type:
    if not isinstance(value, Array) or not value.owner.is_hidden:
        return type(value)
    return value.dtype.type if value.scalar else np.ndarray


def array_attribute(array: Array, name: str) -> Any:
    """The attribute, unless only a lazy array has it."""
    if name == "__class__":
        return real_type(array)
    if not hasattr(real_type(array), name):
        raise AttributeError(f"'numpy.{real_type(array).__name__}' object has no attribute {name!r}")
    if not name.startswith("__"):
        return getattr(array, name)
    if callable(getattr(real_type(array), name)):
        return lambda *args, **kwargs: array.owner.call(Method(name), (array, *args), kwargs)
    return array.owner.call(Attribute(name), (array,), {})


def state_of(instance: Any) -> dict[str, Any]:
    """The attributes that are stored in an object."""
    kind = type(instance)
    slots = [name for name in dir(kind) if type(getattr(kind, name, None)) is types.MemberDescriptorType]
    filled = [name for name in slots if hasattr(instance, name) and name != "__dict__"]
    return {name: getattr(instance, name) for name in (*getattr(instance, "__dict__", ()), *filled)}


class Realizer:
    """Puts real arrays in place of lazy ones. Lists, dicts and closures are changed in place."""

    def __init__(self) -> None:
        self.has_seen_closure = False  # whose variables foreign code can read from now on
        # Nothing lazy is ever stored into a container, so one that has been cleaned stays so.
        self._clean: deque[Any] = deque(maxlen=16)

    def __call__(self, value: Any, seen: set[int] | None = None) -> Any:
        kind = type(value)
        if kind in PLAIN or kind is np.ndarray:
            return value
        if isinstance(value, Array):
            return value.owner.real(value) if value.owner.is_hidden else value
        if isinstance(value, tuple):
            items = [self(item, seen) for item in value]
            return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
        if kind is slice:
            return slice(*self((value.start, value.stop, value.step), seen))
        if kind is types.MethodType and isinstance(value.__self__, Array):
            return lambda *args, **kwargs: self(value(*args, **kwargs))
        if kind is functools.partial:
            parts = (value.func, value.args, value.keywords)
            real = self(parts, seen)
            return value if real is parts else functools.partial(real[0], *real[1], **real[2])
        if isinstance(value, Inlined):
            self(value.__wrapped__, seen)
        elif kind in _VIEWS:
            self(gc.get_referents(value), seen)
        elif kind in (list, dict, types.FunctionType) and id(value) not in (seen or ()):
            seen = set() if seen is None else seen
            seen.add(id(value))
            (self._function if kind is types.FunctionType else self._container)(value, seen)
        return value

    def _container(self, container: Any, seen: set[int]) -> None:
        if len(container) > _LONG:
            if any(container is clean for clean in self._clean):
                return
            self._clean.append(container)
        is_list = type(container) is list
        if not are_scalars(container if is_list else container.values()):
            for key, item in list(enumerate(container) if is_list else container.items()):
                if (real := self(item, seen)) is not item:
                    container[key] = real

    def _function(self, function: types.FunctionType, seen: set[int]) -> None:
        if (defaults := self(function.__defaults__, seen)) is not function.__defaults__:
            function.__defaults__ = defaults
        self(function.__kwdefaults__, seen)
        for cell in function.__closure__ or ():
            self.has_seen_closure = True
            for contents in contents_of(cell):
                if (real := self(contents, seen)) is not contents:
                    cell.cell_contents = real
