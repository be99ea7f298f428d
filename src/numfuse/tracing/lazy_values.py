"""How a lazy array answers questions about itself: as the real one would."""

from __future__ import annotations

import operator
import types
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.forms import Attribute, Method
from numfuse.nested import PLAIN


def real_type(value: Any) -> type:
    if not isinstance(value, Array):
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


def realize(value: Any, seen: set[int] | None = None) -> Any:
    """`value` with real arrays in place of lazy ones. Lists, dicts and closures are changed in place."""
    kind = type(value)
    if kind in PLAIN or kind is np.ndarray:
        return value
    if isinstance(value, Array):
        return value.owner.real(value) if value.owner.is_hidden else value
    if isinstance(value, tuple):
        items = [realize(item, seen) for item in value]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
    if kind is slice:
        return slice(*realize((value.start, value.stop, value.step), seen))
    if kind is types.MethodType and isinstance(value.__self__, Array):
        return lambda *args, **kwargs: realize(value(*args, **kwargs))
    seen = set() if seen is None else seen
    if id(value) not in seen:
        seen.add(id(value))
        if kind is list or kind is dict:
            if not PLAIN.issuperset(map(type, value if kind is list else value.values())):
                for key, item in list(enumerate(value) if kind is list else value.items()):
                    if (real := realize(item, seen)) is not item:
                        value[key] = real
        elif kind is types.FunctionType:
            value.__defaults__ = realize(value.__defaults__, seen)
            for cell in value.__closure__ or ():
                if cell != types.CellType():
                    cell.cell_contents = realize(cell.cell_contents, seen)
    return value
