"""Sorts the functions that a jitted function calls: the user's own, those known to be pure, and the rest."""

from __future__ import annotations

import builtins
import cmath
import collections
import functools
import itertools
import logging
import math
import operator
import re
import sys
import sysconfig
import warnings
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from numfuse.arrays.forms import form_of
from numfuse.frames import user_frames
from numfuse.tracing.instrument import Hooks, instrument


class Inlined:
    """A callable that a trace looks through, to the function in `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Any

    def can_join(self, recorder: Any) -> bool:
        """Whether its work may become part of that recorder's."""
        raise NotImplementedError

    def called_from(self, recording: Any) -> Any:
        """What a recording calls in its place, if it does not join."""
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
CALL_BACK = _members(builtins, "filter iter map max min sorted") | _members(itertools) | {functools.reduce}
CONTAINERS = (list, tuple, dict, set, frozenset, str)
MUTATORS = {"append", "extend", "insert", "pop", "popitem", "remove", "clear", "reverse", "sort", "update"}
MUTATORS |= {"setdefault", "add"}
INDEX_BUILDERS = frozenset(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))
# With these, a class does more than run the user's Python on attributes that are simply stored.
_MAGIC = ("__getattr__", "__getattribute__", "__del__", "__new__", "__array_ufunc__", "__array_function__")
_sample = collections.namedtuple("_sample", ())
_OF_NAMED_TUPLES = (_sample._replace.__code__, _sample._asdict.__code__, _sample._make.__code__)
_GENERATED = ("__new__", "__repr__", "__getnewargs__", "__replace__", "__annotate_func__")  # for named tuples
_WRITTEN_AS_USERS = ("numfuse.nn", "numfuse.torch")  # packages of ours that are plain NumPy code

_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.lib.array_utils")
# These read files, settings or addresses, or give objects that have a state.
_IMPURE_NUMPY = re.compile(
    "load|save|genfrom|from(file|regex|buffer|_dlpack|iter)|set(err|buf|_print)|get|print|show|info|test|memmap"
    "|array(2string|_repr|_str)|as_strided|(may_)?shares?_memory|nd(array|iter|enumerate)|errstate"
)


def is_pure(function: Any) -> bool:
    """Whether it is a library function whose result depends on its arguments alone."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.generic | np.dtype | np.ufunc) or type(owner) in (int, float, complex):
        return is_pure(owner) if isinstance(owner, np.ufunc) else function.__name__ not in ("tofile", "dump")
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return any(
            getattr(sys.modules.get(home), name, None) is function for home in ("numpy", "scipy.special")
        )
    module = str(getattr(function, "__module__", ""))
    return module.startswith("numpy.polynomial.") or (
        module in _NUMPY_MODULES and not _IMPURE_NUMPY.match(name)
    )


def is_transparent(function: Any) -> bool:
    kind = type(function)
    if kind is FunctionType:
        return function.__code__ in _OF_NAMED_TUPLES
    is_builtin = kind in (BuiltinFunctionType, type)
    return kind is operator.itemgetter or (
        is_builtin and (function in TRANSPARENT or is_container_method(function))
    )


def is_container_method(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and isinstance(function.__self__, CONTAINERS)


def is_mutator(function: Any) -> bool:
    return is_container_method(function) and function.__name__ in MUTATORS


def looks_at_its_caller(function: Any) -> bool:
    """Whether it reports its caller's line, or reads its variables as pandas' `query` and numexpr do."""
    if type(function) is not FunctionType:
        return function is warnings.warn
    return function.__globals__ is vars(logging) or function.__name__ in ("query", "eval", "evaluate")


def is_simple_class(kind: type) -> bool:
    """Whether it is a named tuple, or one of Python's exceptions."""
    is_named_tuple = (getattr(kind.__new__, "__module__", "") or "").startswith("namedtuple_")
    return is_named_tuple or (issubclass(kind, Exception) and kind.__module__ == "builtins")


@functools.lru_cache(maxsize=256)
def keeps_tuple_protocol(kind: Any) -> bool:
    """Whether none of its operators is Python code, which would run without hooks."""
    members = [member for base in kind.__mro__ for member in vars(base).items()]
    in_python = [name for name, member in members if type(member) is FunctionType]
    return not any(name.startswith("__") and name not in _GENERATED for name in in_python)


def is_plain_class(kind: type, own_package: str) -> bool:
    """Whether all that its instances do is the user's Python, on attributes that are simply stored."""
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    are_plain = all(is_users(base, own_package) and vars(base).keys().isdisjoint(_MAGIC) for base in bases)
    return are_plain and bool(bases) and type(kind).__module__ in ("builtins", "abc")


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
        return module.startswith(_WRITTEN_AS_USERS)
    return (package == own_package or not _is_installed(package)) and form_of(thing) is None


@functools.lru_cache(maxsize=1024)
def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None or package == "__main__":
        return package in sys.stdlib_module_names
    return "site-packages" in file or "dist-packages" in file or file.startswith(sysconfig.get_path("stdlib"))


def with_hooks(function: FunctionType, hooks: Hooks) -> FunctionType | None:
    """A twin of `function`, on the same globals and closure, that runs through `hooks`."""
    code = instrument(function.__code__, function.__code__.co_filename, hooks)
    if code is None:
        return None
    twin = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def is_callback(value: Any) -> bool:
    return callable(value) and not hasattr(type(value), "__iter__")


def hooked_callbacks(call: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a function such as `map`, with each function among them called through `call`."""

    def hooked(value: Any) -> Any:
        return functools.partial(call, value) if is_callback(value) else value

    return list(map(hooked, args)), {name: hooked(value) for name, value in kwargs.items()}


def implicit_super_arguments() -> tuple[Any, Any]:
    """What `super()` would find in the user's frame."""
    frame = next(user_frames())
    return frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]


def contents_of(cell: CellType) -> list[Any]:
    """What a closure's variable holds, unless it is unbound."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def class_attribute(kind: type, name: str, default: Any = None) -> Any:
    """The attribute as it is in the class, before any descriptor has run."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return default


error_state = _extobj_contextvar.get


def errors_matter() -> bool:
    """Whether NumPy has been told to do more about floating-point errors than warn, which kernels cannot."""
    return _errors_matter(error_state())


@functools.lru_cache(maxsize=8)
def _errors_matter(state: object) -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())
