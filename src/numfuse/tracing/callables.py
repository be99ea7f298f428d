"""Sorts the functions that a jitted function calls: the user's own, those known to be pure, and the rest."""

from __future__ import annotations

import builtins
import cmath
import functools
import itertools
import math
import operator
import re
import sys
import sysconfig
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from numfuse.frames import user_frames
from numfuse.tracing.instrument import Hooks, instrument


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

_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.lib.array_utils")
# These read files, settings or addresses, or give objects that have a state.
_IMPURE_NUMPY = re.compile(
    "load|save|genfrom|from(file|regex|buffer|_dlpack|iter)|set(err|buf|_print)|get|print|show|info|test|memmap"
    "|array(2string|_repr|_str)|as_strided|(may_)?shares?_memory|nd(array|iter|enumerate)|errstate"
)


def is_pure(function: Any) -> bool:
    """Whether it is a library function whose result depends on its arguments alone."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.generic | np.dtype | np.ufunc):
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
    return type(function) in (BuiltinFunctionType, type) and (
        function in TRANSPARENT or is_container_method(function)
    )


def is_container_method(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and isinstance(function.__self__, CONTAINERS)


def package_of(thing: Any) -> str:
    """The top-level package whose code a function or class is."""
    module = (
        thing.__globals__.get("__name__") if type(thing) is FunctionType else getattr(thing, "__module__", "")
    )
    return str(module).partition(".")[0]


def is_users(thing: Any, own_package: str) -> bool:
    """Whether a function or class is in the jitted function's package, or outside all installed ones."""
    package = package_of(thing)
    return package not in ("numfuse", "numpy", "builtins") and (
        package == own_package or not _is_installed(package)
    )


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


def hooked_callbacks(call: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a function such as `map`, with each function among them called through `call`."""

    def hooked(value: Any) -> Any:
        return (
            functools.partial(call, value)
            if callable(value) and not hasattr(type(value), "__iter__")
            else value
        )

    return list(map(hooked, args)), {name: hooked(value) for name, value in kwargs.items()}


def implicit_super_arguments() -> tuple[Any, Any]:
    """What `super()` would find in the user's frame."""
    frame = next(user_frames())
    return frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]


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
