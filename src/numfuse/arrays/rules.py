"""The table from NumPy's functions to their lowering rules, which record a call as nodes of the graph.

A rule raises `Unsupported` for what it cannot do, and anything at all for bad input. NumPy then gets the
original call, and gives the result or the error. Any other exception for a call that NumPy accepts is a bug.
"""

from __future__ import annotations

import enum
import importlib
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

# NumPy as rules call it. Given a lazy array it returns one, which its type stubs do not know.
xp: Any = np
F = TypeVar("F", bound=Callable[..., Any])


class Method(NamedTuple):
    """Stands for a method of arrays and NumPy scalars."""

    name: str

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.name)(*args, **kwargs)


class Attribute(NamedTuple):
    name: str

    def __call__(self, array: Any) -> Any:
        return getattr(array, self.name)


class Role(enum.Enum):
    COMPUTES = enum.auto()
    VIEWS = enum.auto()  # gains nothing on a real array
    CREATES = enum.auto()  # needs no array to start from
    METHOD = enum.auto()  # of a library's object, which may hold all of the arrays
    OPAQUE = enum.auto()  # NumPy computes it, as a step of the plan


class LoweringRule(NamedTuple):
    function: Callable[..., Any]
    role: Role


RULES: dict[Any, LoweringRule] = {}
# The rules of functions in modules that are slow to import. They join RULES once the user has the module.
DEFERRED: dict[str, dict[str, LoweringRule]] = {}
# Our module with the rules of each library. It is imported when a function or class of the library is first
# met, so it may import that library.
LIBRARIES = {
    "numpy.polynomial": "numfuse.arrays.numpy.polynomials",
    "scipy.fft": "numfuse.arrays.scipy.fft",
    "scipy.fftpack": "numfuse.arrays.scipy.fft",
    "scipy.linalg": "numfuse.arrays.scipy.linalg",
    "scipy.ndimage": "numfuse.arrays.scipy.ndimage",
    "scipy.signal": "numfuse.arrays.scipy.signal",
    "scipy.sparse": "numfuse.arrays.scipy.sparse",
    "scipy.spatial.distance": "numfuse.arrays.scipy.distance",
    "scipy.special": "numfuse.arrays.scipy.special",
    "scipy.stats": "numfuse.arrays.scipy.stats",
}
_unloaded = dict(LIBRARIES)
_library_classes: list[type] = []


def lazy(*originals: Any, role: Role = Role.COMPUTES) -> Callable[[F], F]:
    """Make a function the rule of `originals`: functions, `Method`s, or dotted names."""

    def register(function: F) -> F:
        for original in originals:
            if isinstance(original, str):
                module, _, name = original.rpartition(".")
                DEFERRED.setdefault(module, {})[name] = LoweringRule(function, role)
            else:
                RULES[original] = LoweringRule(function, role)
        return function

    return register


def lazy_classes(*classes: type) -> None:
    """Let a trace use instances of exactly these classes, whose methods have rules.

    In a trace a rule gets a proxy for the instance, which guards each stored attribute that is read.
    """
    _library_classes.extend(classes)


def is_library_class(kind: type) -> bool:
    _load_library_of(kind, kind.__name__)
    return any(kind is each for each in _library_classes)  # a metaclass may have no hash


def _load_library_of(thing: Any, name: str) -> None:
    home = f"{thing.__module__}." if issubclass(type(thing), FunctionType | type) else ""
    home = "scipy.fft." if home == "uarray." else home  # the class of its functions
    for library, rules in tuple(_unloaded.items()):
        module = sys.modules.get(library)
        if module and (home.startswith(f"{library}.") or vars(module).get(name) is thing):
            importlib.import_module(rules)
            _unloaded.pop(library, None)


def rule_of(function: Any) -> LoweringRule | None:
    try:
        rule = RULES.get(function)
    except TypeError:  # not hashable
        return None
    if rule is None and isinstance(name := getattr(function, "__name__", None), str):
        _load_library_of(function, name)
        rule = RULES.get(function)
        for module, rules in tuple(DEFERRED.items()):
            if name in rules and getattr(sys.modules.get(module), name, None) is function:
                rule = RULES[function] = rules[name]
    return rule


def name_of(function: Any) -> str:
    """A function as a message names it."""
    if isinstance(function, Method | Attribute):
        return f"ndarray.{function.name}"
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(ufunc)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = str(getattr(function, "__module__", None)).lstrip("_").partition("._")[0]  # as users import it
    if type(function) is np.ufunc and getattr(sys.modules.get("scipy.special"), name, None) is function:
        module = "scipy.special"  # whose ufuncs name no module
    return name if module in ("builtins", "None") else f"{module}.{name}"
