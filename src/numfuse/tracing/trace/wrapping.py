"""Wraps the values that a trace reads from outside, and guards each by its *path*.

A path is the variable of the guards that holds the value on each call. Arrays become lazy arrays, numbers
symbols, the user's functions clones, and mutable objects proxies. Anything else is guarded to stay the same.
"""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections import Counter
from collections.abc import Container, Hashable
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.eager import Eager
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.arrays.primitives import copy, view
from numfuse.arrays.rules import is_library_class, rule_of
from numfuse.arrays.symbols import Symbol
from numfuse.autodiff.transformation import Transformation
from numfuse.errors import Unsupported
from numfuse.nested import PLAIN, is_named_tuple, leaves, map_nested
from numfuse.ops.dtypes import CANONICAL, SUPPORTED, is_bfloat16
from numfuse.tracing import numba_code
from numfuse.tracing.argument_protocol import ArgumentProtocol
from numfuse.tracing.callables import INDEX_BUILDERS, INDEX_TRICKS, Inlined, contents_of, is_random, is_users
from numfuse.tracing.classes import ITERATION, is_plain_class, overrides
from numfuse.tracing.guards import fill, listed
from numfuse.tracing.proxies import CONTAINERS, JittedFunction, Opaque, Proxy
from numfuse.tracing.trace.buffers import Buffers
from numfuse.tracing.trace.class_guards import ClassGuards
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.inputs import Inputs

MOST_ITEMS = 4096  # in a container whose items are each guarded
_SYMBOLIC = frozenset({int, float, complex, *(dtype.type for dtype in SUPPORTED if dtype.kind != "b")})
_KEYS = PLAIN | _SYMBOLIC | {np.str_}
# These are guarded by their identity.
_LASTING = (types.ModuleType, type, enum.Enum, np.ufunc, np.finfo, types.FunctionType, type(np.sum))
_LASTING += (type(sys.float_info),)  # type: ignore[assignment]
_LASTING += (Transformation, types.WrapperDescriptorType, types.MethodDescriptorType)  # type: ignore[assignment]


class OutsideCell(NamedTuple):
    """An enclosing function's variable. The clone keeps what it held before the call."""

    real: types.CellType
    path: str


class Wrapper:
    def __init__(
        self, trace: Trace, inputs: Inputs, classes: ClassGuards, hints: Container[Hashable]
    ) -> None:
        self._trace, self._inputs, self._classes = trace, inputs, classes
        self.buffers = Buffers(trace, inputs, self, hints)
        self.paths: dict[int, str] = {}  # of what the traced code holds, by its id
        self.cells: dict[int, OutsideCell] = {}  # by the id of the clone
        self._clones: list[types.CellType] = []  # so that those ids stay taken
        self._wrapped: dict[str, Any] = {}  # by path
        self._first_paths: dict[int, tuple[str, Any]] = {}  # by the outside object's id
        self._originals: dict[int, Any] = {}
        self._functions: dict[types.CodeType, list[str]] = {}  # the paths of the outside ones

    def wrap(self, value: Any, path: str) -> Any:
        """What the traced code gets in place of `value`."""
        if path not in self._wrapped:
            if type(value) in _SYMBOLIC or type(value) in PLAIN or _is_immutable(type(value)):
                self._wrapped[path] = self._wrap_immutable(value, path)
            elif (first := self._first_paths.setdefault(id(value), (path, value))[0]) in self._wrapped:
                self._trace.guards.require("{} is {}", path, first)
                self._wrapped[path] = self._wrapped[first]
            else:
                with self._trace.descending():
                    wrapped = self._wrapped[path] = self._wrap_object(value, path)
                self.paths[id(wrapped)], self._originals[id(wrapped)] = path, value
        return self._wrapped[path]

    def symbol(self, value: Any, path: str) -> Symbol:
        return self._wrapped.setdefault(path, Symbol(self._trace.symbols, path, value))

    def original(self, wrapped: Any) -> Any:
        """The outside object that `wrapped` stands for."""
        return self._originals.get(id(wrapped), wrapped)

    def _wrap_immutable(self, value: Any, path: str) -> Any:
        guards = self._trace.guards
        if value is None or value is NotImplemented or type(value) is bool:
            guards.require_same(path, value)
            return value
        guards.require_type(path, value)
        # NumPy picks another dtype for an int that outgrows 64 bits.
        if type(value) in _SYMBOLIC and (type(value) is not int or -(1 << 63) <= value < 1 << 63):
            return self.symbol(value, path)
        if type(value) is range:  # equal ones may have other bounds
            bounds = guards.constant((value.start, value.stop, value.step))
            guards.require("({0}.start, {0}.stop, {0}.step) == {1}", path, bounds)
        else:
            guards.require("{} == {}", path, guards.constant(value))
        return value

    def _wrap_object(self, value: Any, path: str) -> Any:
        trace, guards, classes = self._trace, self._trace.guards, self._classes
        kind: Any = type(value)
        if kind is np.ndarray and _is_compiled(value.dtype):
            return self.buffers.array(value, path)  # the native call checks its type
        if kind is Array and isinstance(value.owner, Eager):
            return self._inputs.borrow(value, value.owner, path)
        if kind is types.FunctionType and is_users(value, trace.package):
            return self._clone_function(value, path)
        is_librarys = is_library_class(kind)
        is_function = _is_lasting_builtin(value) or is_random(value) or (is_librarys and rule_of(value))
        if issubclass(kind, _LASTING + INDEX_TRICKS) or is_function:
            guards.require_same(path, value)
            if issubclass(kind, enum.EnumType):  # its members can be had without a hook
                classes.guard(value)
                for member in list(vars(value)["_member_map_"].values())[:1]:
                    classes.admit(member)
            if issubclass(kind, enum.Enum | type):
                return classes.admit(value)
            return Proxy(trace.objects, value, path) if kind in INDEX_BUILDERS else value
        guards.require_type(path, value)
        if issubclass(kind, ArgumentProtocol):
            return Opaque(trace.objects, value, path) if trace.is_piece else value.stand_in(trace, path)

        def part(name: str) -> Any:
            return self.wrap(getattr(value, name), guards.attribute(path, name))

        if kind is np.memmap:
            array = self.wrap(np.asarray(value), guards.call(np.asarray, path))
            self._inputs.mapped.update([array.cell] if type(array) is Array else [])
            return array
        if kind is tuple:
            return tuple(self.wrap_items(value, path))
        if is_named_tuple(value) and not (getattr(value, "__dict__", None) or overrides(value) & ITERATION):
            if kind.__dictoffset__:
                guards.require("not {}.__dict__", path)
            return classes.admit(tuple.__new__(kind, self.wrap_items(value, path)))
        if kind is slice:
            return slice(part("start"), part("stop"), part("step"))
        if kind is types.MethodType:
            return types.MethodType(part("__func__"), part("__self__"))
        if kind is types.BuiltinFunctionType and isinstance(value.__self__, np.ufunc):
            return getattr(part("__self__"), part("__name__"))
        if kind is types.BuiltinFunctionType and is_random(type(value.__self__)):
            return trace.objects.attribute(part("__self__"), part("__name__"))
        if is_random(kind):
            from numfuse.tracing.trace import generators

            if proxy := generators.wrap(trace, self.wrap, self._inputs.locks, value, path):
                return proxy
        if kind is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        if issubclass(kind, Inlined) and value.can_join(self._inputs.recorder):
            return JittedFunction(trace.objects, kind, part("__wrapped__"))
        if numba_code.is_compiled(kind):
            return JittedFunction(trace.objects, kind, functools.partial(numba_code.call, part("py_func")))
        if kind is types.CellType:
            return self.wrap_cell(value, path)
        if issubclass(kind, np.ndarray) and value.dtype.names and kind in (np.ndarray, np.recarray):
            from numfuse.tracing.trace import records

            if (wrapped := records.wrap(trace, value, path)) is not None:  # type: ignore[arg-type]
                return wrapped
        if kind is np.ndarray:
            guards.require("{}.dtype == {}", path, guards.constant(value.dtype))
        is_known = is_librarys or kind in (*CONTAINERS, types.SimpleNamespace, np.iinfo, np.vectorize)
        if is_known or is_plain_class(kind, trace.package):
            classes.guard(kind)
            return Proxy(trace.objects, value, path)
        extension = self._inputs.recorder.extension
        wrapped = extension.wrap(value, path) if extension else NotImplemented
        return Opaque(trace.objects, value, path) if wrapped is NotImplemented else wrapped

    def wrap_items(self, items: Any, path: str) -> list[Any]:
        if len(items) > MOST_ITEMS:
            self._trace.guards.require("len({}) > {}", path, MOST_ITEMS)
            self._trace.restart(f"a container has more than {MOST_ITEMS} items, too many to guard")
        wrapped = list(map(self.wrap, items, self._trace.guards.unpack(path, len(items))))
        self._trace.symbols.counters.note_items(wrapped, items)
        return wrapped

    def wrap_dict(self, items: dict[Any, Any], path: str) -> dict[Any, Any]:
        guards = self._trace.guards
        if not items:
            guards.require("not {}", path)
            return {}
        for key in items:
            for part in key if type(key) is tuple else [key]:
                if type(part) not in _KEYS and not isinstance(self._classes.admit(part), enum.Enum | type):
                    self._trace.restart(f"a dict has a {type(part).__name__} as a key, which is not guarded")
        values = self.wrap_items(items.values(), guards.let("{}.values()", path))
        keys = guards.constant([(type(key), key) for key in items])
        guards.require("[*zip(map(type, {0}), {0})] == {1}", path, keys)
        if parts := [type(part) for key in items if type(key) is tuple for part in key]:  # as 1 equals 1.0
            test = "[type(x) for key in {} if type(key) is tuple for x in key] == {}"
            guards.require(test, path, guards.constant(parts))
        return dict(zip(items, values))

    # Functions

    def _clone_function(self, function: types.FunctionType, path: str) -> types.FunctionType:
        """A copy with cells and defaults of its own. Another closure of the same code passes its guards."""
        guards = self._trace.guards
        guards.require_same(guards.attribute(path, "__code__"), function.__code__)
        if not guards.is_constant(function, path):  # a function's globals cannot be replaced
            guards.require_same(guards.attribute(path, "__globals__"), function.__globals__)
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        clone = types.FunctionType(function.__code__, function.__globals__, None, None, cells)
        self._wrapped[path] = clone  # it may refer to itself
        self._functions.setdefault(function.__code__, []).append(path)
        for position, (ours, theirs) in enumerate(zip(cells, function.__closure__ or ())):
            self._fill(ours, theirs, fill("{}.__closure__[{}]", path, position))
        if function.__defaults__:
            clone.__defaults__ = self.wrap(function.__defaults__, guards.attribute(path, "__defaults__"))
        if keywords := function.__kwdefaults__:
            clone.__kwdefaults__ = self.wrap_dict(keywords, guards.attribute(path, "__kwdefaults__"))
        return clone

    def wrap_cell(self, cell: types.CellType, path: str) -> types.CellType:
        """A clone, by which the hooks know the cell. Stores into it go to the log."""
        return self._fill(types.CellType(), cell, path)

    def _fill(self, clone: types.CellType, cell: types.CellType, path: str) -> types.CellType:
        self.cells[id(clone)] = OutsideCell(cell, path)
        self._clones.append(clone)
        for contents in contents_of(cell):
            clone.cell_contents = self.wrap(contents, self._trace.guards.let("{}.cell_contents", path))
        return clone

    def guard_distinct_functions(self) -> None:
        """Their clones are distinct, and `==` and `in` compare those."""
        for paths in self._functions.values():
            if len(paths) > 1:
                self._trace.guards.require("len({{{}}}) == {}", listed(paths), len(paths))

    # Results of pure functions

    def wrap_result(self, value: Any, path: str, views: Container[int] | None = None) -> Any:
        """A result that the guards make anew on each call."""
        views = _views_in(value) if views is None else views
        if type(value) in (tuple, list) or is_named_tuple(value):
            paths = self._trace.guards.unpack(path, len(value))
            items = [self.wrap_result(*pair, views) for pair in zip(value, paths)]
            return items if type(value) is list else tuple.__new__(type(value), items)
        made = self.wrap(value, path)
        return copy(made) if type(made) is Array and made.writeable and id(value) not in views else made

    def wrap_constants(self, value: Any) -> Any:
        """A result that is kept for all calls."""
        if type(value) in PLAIN or not (views := _views_in(value)):
            return map_nested(value, self._constant)
        bases = {id(base): base for base in views.values()}
        flat = {key: self._constant(base.ravel("K")) for key, base in bases.items()}

        def wrap_leaf(leaf: Any) -> Any:
            if (base := views.get(id(leaf))) is None:
                return self._constant(leaf)
            offset, dtype = leaf.ctypes.data - base.ctypes.data, CANONICAL[leaf.dtype]
            array = view(flat[id(base)], leaf.shape, leaf.strides, offset, dtype)
            array.writeable = leaf.flags.writeable
            return array

        return map_nested(value, wrap_leaf)

    def _constant(self, value: Any) -> Any:
        if type(value) in PLAIN or (isinstance(value, np.generic) and type(value) is not np.void):
            return value
        if type(value) in REAL_ARRAYS:
            try:
                array = self._inputs.constant(value)
            except Unsupported as refusal:
                self._trace.restart(str(refusal))
            return copy(array) if value.flags.writeable else array
        if not isinstance(value, (*_LASTING, np.dtype, np.iinfo)):  # each call would get the same one
            self._trace.restart(f"it makes a {type(value).__name__}")
        return self.wrap(value, self._trace.guards.constant(value))


def _views_in(result: Any) -> dict[int, Any]:
    """The base of each array, by its id, that a copy would give other strides or part from the others."""
    arrays = [x for x in leaves(result) if type(x) is np.ndarray and x.dtype in CANONICAL and x.size]
    pairs = [(array, base) for array in arrays if (base := _base_of(array)) is not None]
    users = Counter(id(base) for _, base in pairs)
    return {id(x): base for x, base in pairs if users[id(base)] > 1 or x.strides != np.empty_like(x).strides}


def _base_of(array: Any) -> Any:
    """The array that owns its memory, if one does."""
    while getattr(array, "base", None) is not None:
        array = array.base
    return array if type(array) is np.ndarray and array.flags.owndata else None


def _is_immutable(kind: type) -> bool:
    return kind in (np.bool_, np.str_, types.NotImplementedType) or issubclass(kind, np.dtype)


def _is_compiled(dtype: Any) -> bool:
    return (dtype.kind in "biufc" and dtype.char not in "gG") or is_bfloat16(dtype)


def _is_lasting_builtin(value: Any) -> bool:
    is_builtin = type(value) is types.BuiltinFunctionType
    return is_builtin and isinstance(value.__self__, types.ModuleType | type | None)
