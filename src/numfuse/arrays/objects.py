"""Objects as rules and transformations meet them: proxies in a trace, or else the objects themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.recorder import Interpreter, current
from numfuse.errors import Unsupported


def _interpreter() -> Interpreter | None:
    return getattr(current.get(), "interpreter", None)  # eager arrays have none


def class_of(instance: Any) -> type:
    interpreter = _interpreter()
    return interpreter.type_of(instance) if interpreter else type(instance)


def is_real(instance: Any) -> bool:
    """Whether it is no proxy."""
    return class_of(instance) is type(instance)


def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As the user's code would."""
    interpreter = _interpreter()
    return interpreter.invoke(function, args, kwargs) if interpreter else function(*args, **kwargs)


def attribute(instance: Any, name: str) -> Any:
    return invoke(getattr, instance, name)


def unwrapped(value: Any) -> Any:
    """An attribute with lists and dicts in place of the proxies for them."""
    interpreter = _interpreter()
    return interpreter.unwrapped(value) if interpreter else value


def as_data(value: Any) -> Any:
    """An argument that a library passes to `np.asarray`. Under a transformation it may be a Series, say."""
    is_foreign = is_real(value) and not isinstance(value, Array | np.generic)
    converts = current.get().tape and is_foreign and hasattr(type(value), "__array__")
    return np.asarray(value) if converts and type(value) is not np.ndarray else unwrapped(value)


def make(kind: type, /, **attributes: Any) -> Any:
    """An instance that is not initialised beyond these attributes."""
    interpreter = _interpreter()
    if not interpreter:
        raise Unsupported("the object would hold arrays of numfuse")
    instance = interpreter.new_instance(kind)
    for name, value in attributes.items():
        interpreter.invoke(object.__setattr__, (instance, name, value), {})
    return instance


class Unfinished:
    """Among the attributes of an object that a trace makes only in part. One that returns it is recorded."""
