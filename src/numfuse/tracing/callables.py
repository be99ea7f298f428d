"""Sorts the functions that a jitted function calls: the user's own, those known to be pure, and the rest."""

from __future__ import annotations

import builtins
import cmath
import collections
import enum
import functools
import itertools
import math
import operator
import re
import sys
import sysconfig
import typing
import warnings
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, CellType, FunctionType, MethodDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from numfuse.arrays.recorder import Recorder
from numfuse.arrays.rules import rule_of
from numfuse.frames import EVALUATORS, user_frames

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu


class Inlined:
    """A callable that a trace looks through, to the function in `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Any
    runs_in_pieces = False  # where it cannot be replayed whole. Otherwise it is recorded

    def can_join(self, recorder: Recorder) -> bool:
        """Whether its work may become part of that recorder's."""
        raise NotImplementedError

    def called_from(self, strict: bool, device: Gpu | None) -> Any:
        """What a recording with those options calls in its place, if it does not join."""
        return self


def _members(module: ModuleType, names: str = "") -> set[Any]:
    public = (name for name in dir(module) if not name.startswith("_"))
    return {found for name in names.split() or public if callable(found := getattr(module, name))}


# Pure functions of numbers.
ON_NUMBERS = _members(builtins, "abs bool complex divmod float int max min pow round")
ON_NUMBERS |= _members(math) | _members(cmath)
# These only pass values around, or use their operators, so they may be given lazy arrays.
ITERATORS = _members(builtins, "enumerate filter iter map reversed zip") | _members(itertools) | {np.ndindex}
TRANSPARENT = _members(
    builtins, "all any dict format frozenset issubclass len list next range repr set slice"
)
TRANSPARENT |= _members(builtins, "sorted str sum tuple") | ON_NUMBERS | ITERATORS
TRANSPARENT |= {functools.reduce, functools.partial, operator.itemgetter, operator.index}
# Of those, these never look at the items that they pass on.
MOVERS = (ITERATORS - {filter, itertools.compress, itertools.accumulate, itertools.groupby}) | {
    functools.reduce
}
MOVERS |= _members(builtins, "dict len list next slice tuple") | {functools.partial, operator.itemgetter}
_THROUGH_ITEMS = (
    (ITERATORS - MOVERS) | _members(builtins, "all any frozenset set sorted") | {math.prod, math.fsum}
)
_CALL_FIRST = {filter, map, functools.reduce} | _members(itertools, "dropwhile filterfalse starmap takewhile")
_BY_KEY = {max, min, sorted, itertools.accumulate, itertools.groupby}
CONTAINERS = (list, tuple, dict, set, frozenset, str)
MUTATORS = {"append", "extend", "insert", "pop", "popitem", "remove", "clear", "reverse", "sort", "update"}
MUTATORS |= {"setdefault", "add", "discard"}
MUTATORS |= {f"{name}_update" for name in ("difference", "intersection", "symmetric_difference")}
INDEX_BUILDERS = frozenset(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))
INDEX_TRICKS = (*INDEX_BUILDERS, type(np.s_))
_sample = collections.namedtuple("_sample", ())
_OF_NAMED_TUPLES = (_sample._replace.__code__, _sample._asdict.__code__, _sample._make.__code__)
_GETS_CALLER = frozenset({"_getframe", "_getframemodulename", "currentframe", "_caller"})
_TYPING_CLASSES = frozenset(map(id, (typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple, typing.NewType)))
_WRITTEN_AS_USERS = (  # ours, but plain code
    "numfuse.datasets.tracing.selected_items",
    "numfuse.nn",
    "numfuse.torch",
    "numfuse.tracing.models",
)

_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.lib.array_utils")
# These read files, settings or addresses, or give objects that have a state.
_IMPURE_NUMPY = re.compile(
    "load|save|genfrom|from(file|regex|buffer|_dlpack|iter)|set(err|buf|_print)|get|print|show|info|test|memmap"
    "|array(2string|_repr|_str)|as_strided|(may_)?shares?_memory|nd(array|iter|enumerate)|errstate|bmat"
)


def is_pure(function: Any) -> bool:
    """Whether it is a library function whose result depends on its arguments alone."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.generic | np.dtype | np.ufunc) or type(owner) in (int, float, complex):
        return is_pure(owner) if isinstance(owner, np.ufunc) else function.__name__ not in ("tofile", "dump")
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return any(
            getattr(sys.modules.get(module_name), name, None) is function
            for module_name in ("numpy", "scipy.special")
        )
    module = str(getattr(function, "__module__", ""))
    return module.startswith("numpy.polynomial.") or (
        module in _NUMPY_MODULES and not _IMPURE_NUMPY.match(name)
    )


def is_random(thing: Any) -> bool:
    """Whether it is a class of `numpy.random` or `random`, or one of their functions or methods."""
    kind = type(thing)
    if kind is MethodDescriptorType:
        return is_random(thing.__objclass__)
    if issubclass(kind, type) or kind is FunctionType or kind.__name__ == "cython_function_or_method":
        return module_of(thing).startswith("numpy.random") or module_of(thing) in ("random", "_random")
    return False


def reads_the_clock(value: Any) -> bool:
    """Whether NumPy would take it for the time of day, if it makes a date of it."""
    return isinstance(value, str | bytes) and value.strip().lower() in ("now", "today", b"now", b"today")


def is_transparent(function: Any) -> bool:
    kind = type(function)
    if kind is FunctionType:
        return function.__code__ in _OF_NAMED_TUPLES
    is_builtin = kind in (BuiltinFunctionType, type)
    return kind is operator.itemgetter or (
        is_builtin and (function in TRANSPARENT or is_container_method(function))
    )


def is_container_method(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and issubclass(type(function.__self__), CONTAINERS)


def is_mutator(function: Any) -> bool:
    return is_container_method(function) and function.__name__ in MUTATORS


def looks_at_its_caller(function: Any, count: int) -> bool:
    """Whether a call with `count` arguments reads its caller's line, module or variables."""
    if type(function) is FunctionType:
        gets_frame = not _GETS_CALLER.isdisjoint(function.__code__.co_names)
        return gets_frame or module_of(function) == "logging" or function.__name__ in EVALUATORS
    if issubclass(type(function), type):  # what it makes belongs to the caller's module
        makes_class = count > 1 and issubclass(function, (type, enum.Enum))
        return makes_class or id(function) in _TYPING_CLASSES
    return function is warnings.warn or (function is dir and not count)


def reads_callers_variables(function: Any) -> bool:
    if type(function) is not FunctionType:
        return function is dir
    return function.__name__ in EVALUATORS or "f_locals" in function.__code__.co_names


def module_of(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    is_function = type(thing) is FunctionType
    return str(thing.__globals__.get("__name__") if is_function else getattr(thing, "__module__", ""))


def package_of(thing: Any) -> str:
    """The top-level package whose code a function or class is."""
    return module_of(thing).partition(".")[0]


def is_users(thing: Any, own_package: str) -> bool:
    """Whether a function, class or module is in the jitted function's package, or in no installed one."""
    module = module_of(thing)
    package = module.partition(".")[0]
    if package in ("numfuse", "numpy", "builtins"):
        return module.startswith(_WRITTEN_AS_USERS) and rule_of(thing) is None
    return (package == own_package or not _is_installed(package)) and rule_of(thing) is None


def is_followed(method: Any, own_package: str) -> bool:
    """Whether a class's special method is the user's Python, or a library's that has a lowering rule."""
    return type(method) is FunctionType and (is_users(method, own_package) or rule_of(method) is not None)


@functools.lru_cache(maxsize=1024)
def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None or package == "__main__":
        return package in sys.stdlib_module_names
    return "site-packages" in file or "dist-packages" in file or file.startswith(sysconfig.get_path("stdlib"))


def hooked_callbacks(
    call: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a function such as `map`, with the function among them called through `call`."""
    position = callback_position(function, len(args))

    def hooked(value: Any) -> Any:
        return None if value is None else functools.partial(call, value)

    keywords = ("key", "func") if function in _BY_KEY or is_mutator(function) else ()
    return (
        [hooked(value) if k == position else value for k, value in enumerate(args)],
        {name: hooked(value) if name in keywords else value for name, value in kwargs.items()},
    )


def goes_through_items(function: Any, count: int) -> bool:
    """Whether a builtin that is given so many arguments takes them as iterables, and looks at their items."""
    return function in _THROUGH_ITEMS or (function in (min, max) and count == 1)


def callback_position(function: Any, count: int) -> int | None:
    if function in _CALL_FIRST or (function is iter and count == 2):
        return 0
    return 1 if function in (itertools.accumulate, itertools.groupby) else None


def implicit_super_arguments() -> tuple[Any, Any]:
    """What `super()` would find in the user's frame, with Python's errors."""
    frame = next(user_frames())
    code, variables = frame.f_code, frame.f_locals
    if not code.co_argcount:
        raise RuntimeError("super(): no arguments")
    if code.co_varnames[0] not in variables:
        raise RuntimeError("super(): arg[0] deleted")
    if "__class__" not in variables:
        problem = "empty __class__ cell" if "__class__" in code.co_freevars else "__class__ cell not found"
        raise RuntimeError(f"super(): {problem}")
    return variables["__class__"], variables[code.co_varnames[0]]


def contents_of(cell: CellType) -> list[Any]:
    """What a closure's variable holds, unless it is unbound."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
