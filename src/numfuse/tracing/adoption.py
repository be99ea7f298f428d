"""Takes outside values into a trace, guarding each by the path that it was reached through."""

from __future__ import annotations

import contextlib
import enum
import functools
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.eager import Eager, owner_of
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.arrays.primitives import copy
from numfuse.arrays.recorder import Recorder
from numfuse.arrays.symbols import Symbol
from numfuse.autodiff.transformations import Transformation
from numfuse.backends.gpu.residents import offset_of
from numfuse.errors import Source, Unsupported
from numfuse.frames import user_source
from numfuse.graph.layout import Layout, dense, fortran_order
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, Tape
from numfuse.nested import PLAIN, is_named_tuple, map_nested
from numfuse.ops.dtypes import SUPPORTED, is_bfloat16
from numfuse.tracing.callables import INDEX_BUILDERS, Inlined, contents_of, is_users
from numfuse.tracing.classes import ITERATION, PERVASIVE, is_plain_class, open_bases, overrides
from numfuse.tracing.guests import Guest, Planner
from numfuse.tracing.proxies import Opaque, Proxy
from numfuse.tracing.script import Script

MOST_ITEMS = 4096  # in a container whose items are each guarded
DEEPEST = 100  # containers inside each other, and calls that pass through the hooks' own frames
_SYMBOLIC = frozenset({int, float, complex, *(dtype.type for dtype in SUPPORTED if dtype.kind != "b")})
_LASTING = (types.ModuleType, type, enum.Enum, np.ufunc, np.finfo, types.FunctionType, type(np.sum))
_LASTING += (Transformation, types.WrapperDescriptorType, types.MethodDescriptorType)  # type: ignore[assignment]
INDEX_TRICKS = (*INDEX_BUILDERS, type(np.s_))


class Restart(BaseException):
    """The trace cannot be replayed. It has had no effect, so the call starts again in record mode."""

    def __init__(self, reason: str, source: Source) -> None:
        self.reason, self.source = reason, source


class Adopter(Recorder):
    def __init__(self, package: str) -> None:
        super().__init__()
        self.package = package
        self.script = Script()
        self.tape = Tape()
        self.arrays: list[tuple[str, Array, Node]] = []  # the path, and the array and its value as it came in
        self.constants: list[Node] = []
        self.mapped: set[Cell] = set()  # of memory-mapped arrays, whose views have a class of their own
        self.paths: dict[int, str] = {}  # of what the user's code holds, by its id
        self.has_overrides = False  # the user's code holds something as it is that has operators of its own
        self.depth = 0
        self.size_names: dict[int, str] = {}  # of the inputs of the tape, as the script has them
        self.sizes: dict[str, Int] = {}  # that symbols stand for, by name
        self.home: Eager | None = None  # the owner of the `nf.Array`s that it has met, and so of the results
        self.lent: dict[Cell, str] = {}  # the paths of those arrays
        self.is_placed = False  # its device was asked for, and does not follow the arrays
        self.planner: Planner | None = None  # of a guest among the values, which then runs the call
        self.stopped: Restart | None = None
        self._adopted: dict[Any, Any] = {}  # by path
        self._first_paths: dict[int, tuple[str, Any]] = {}  # by the outside object's id
        self._originals: dict[int, Any] = {}
        self._extents: dict[int, Int] = {}
        self._functions: dict[types.CodeType, list[str]] = {}  # the paths of the outside ones
        self._classes: set[int] = set()

    def restart(self, reason: str, source: Source | None = None) -> NoReturn:
        self.stop(Restart(reason, source or user_source()))

    def stop(self, signal: Any) -> NoReturn:
        self.stopped = self.stopped or signal  # a bare `except` cannot undo it
        raise self.stopped

    def adopt(self, value: Any, path: str) -> Any:
        """What the user's code gets in place of `value`."""
        if path not in self._adopted:
            if type(value) in _SYMBOLIC or type(value) in PLAIN or _is_immutable(type(value)):
                self._adopted[path] = self._adopt_immutable(value, path)
            elif (first := self._first_paths.setdefault(id(value), (path, value))[0]) in self._adopted:
                self.script.require(f"{path} is {first}")
                self._adopted[path] = self._adopted[first]
            else:
                with self.descending():
                    adopted = self._adopted[path] = self._adopt_object(value, path)
                self.paths[id(adopted)], self._originals[id(adopted)] = path, value
        return self._adopted[path]

    @contextlib.contextmanager
    def descending(self) -> Iterator[None]:
        """Python's limit may have been raised beyond what the C stack can hold."""
        if self.depth >= DEEPEST:
            self.restart(f"its data or its calls are nested more than {DEEPEST} deep")
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def guard_class(self, kind: type) -> None:
        """What the class lacks counts too: Python would call a new operator, or find a new default."""
        for base in open_bases(kind) if id(kind) not in self._classes else ():
            if is_users(base, self.package):
                self.script.require(f"len({self.script.constant(vars(base))}) == {len(vars(base))}")
        self._classes.add(id(kind))

    def held(self, value: Any) -> Any:
        """A named tuple, an enum's member or a class, which the user's code gets without a stand-in."""
        self.guard_class(type(value))
        if special := overrides(value):
            self.has_overrides = True
            if hidden := special & PERVASIVE:
                self.restart(f"{type(value).__name__} has a {min(hidden)} of its own")
        return value

    def store_cell(self, value: Any, name: str | None, writer: types.CodeType) -> Any:
        """The twin of an outside function has cells of its own, which it shares with its inner functions."""
        for code in self._functions if name else ():
            if name in code.co_freevars and f"{writer.co_qualname}.".startswith(f"{code.co_qualname}."):
                self.restart("it assigns to a variable of an enclosing function")
        return value

    def guard_distinct_functions(self) -> None:
        """Their twins are distinct, and `==` and `in` compare those."""
        for paths in self._functions.values():
            if len(paths) > 1:
                self.script.require(f"len({{{', '.join(paths)}}}) == {len(paths)}")

    def symbol(self, value: Any, path: str) -> Symbol:
        return self._adopted.setdefault(path, Symbol(self, path, value))  # type: ignore[arg-type]

    def original(self, adopted: Any) -> Any:
        """The outside object that `adopted` stands for."""
        return self._originals.get(id(adopted), adopted)

    def _adopt_immutable(self, value: Any, path: str) -> Any:
        if value is None or value is NotImplemented or type(value) is bool:
            self.script.require_same(path, value)
            return value
        self.script.require_type(path, value)
        # NumPy picks another dtype for an int that outgrows 64 bits.
        if type(value) in _SYMBOLIC and (type(value) is not int or -(1 << 63) <= value < 1 << 63):
            return self.symbol(value, path)
        if type(value) is range:  # equal ones may have other bounds
            bounds = self.script.constant((value.start, value.stop, value.step))
            self.script.require(f"({path}.start, {path}.stop, {path}.step) == {bounds}")
        else:
            self.script.require(f"{path} == {self.script.constant(value)}")
        return value

    def _adopt_object(self, value: Any, path: str) -> Any:
        script = self.script
        kind: Any = type(value)
        if kind is np.ndarray and _is_compiled(value.dtype):
            return self._adopt_array(value, path)  # the native call checks its type
        if kind is Array and isinstance(value.owner, Eager):
            return self._borrow(value, value.owner, path)
        if kind is types.FunctionType and is_users(value, self.package):
            return self._adopt_function(value, path)
        if issubclass(kind, _LASTING + INDEX_TRICKS) or _is_lasting_builtin(value):
            script.require_same(path, value)
            if issubclass(kind, enum.EnumType):  # its members can be had without a hook
                self.guard_class(value)
                for member in list(vars(value)["_member_map_"].values())[:1]:
                    self.held(member)
            if issubclass(kind, enum.Enum | type):
                return self.held(value)
            return Proxy(self, value, path) if kind in INDEX_BUILDERS else value  # type: ignore[arg-type]
        script.require_type(path, value)
        if issubclass(kind, Guest):
            return value.stand_in(self, path)

        def part(name: str) -> Any:
            return self.adopt(getattr(value, name), script.attribute(path, name))

        if kind is np.memmap:
            array = self.adopt(np.asarray(value), script.call(np.asarray, path))
            self.mapped.update([array.cell] if type(array) is Array else [])
            return array
        if kind is tuple:
            return tuple(self.adopt_items(value, path))
        if (
            is_named_tuple(value)
            and not getattr(value, "__dict__", None)
            and not overrides(value) & ITERATION
        ):
            if kind.__dictoffset__:
                script.require(f"not {path}.__dict__")
            return self.held(tuple.__new__(kind, self.adopt_items(value, path)))
        if kind is slice:
            return slice(part("start"), part("stop"), part("step"))
        if kind is types.MethodType:
            return types.MethodType(part("__func__"), part("__self__"))
        if kind is types.BuiltinFunctionType and isinstance(value.__self__, np.ufunc):
            return getattr(part("__self__"), part("__name__"))
        if kind is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        if issubclass(kind, Inlined) and value.can_join(self):
            return part("__wrapped__")
        if kind is np.ndarray:
            script.require(f"{path}.dtype == {script.constant(value.dtype)}")
        if kind in (list, dict, types.SimpleNamespace, np.iinfo) or is_plain_class(kind, self.package):
            self.guard_class(kind)
            return Proxy(self, value, path)  # type: ignore[arg-type]
        return Opaque(self, value, path)  # type: ignore[arg-type]

    def adopt_items(self, items: Any, path: str) -> list[Any]:
        if len(items) > MOST_ITEMS:
            self.script.require(f"len({path}) > {MOST_ITEMS}")
            self.restart(f"a container has more than {MOST_ITEMS} items, too many to guard")
        return list(map(self.adopt, items, self.script.unpack(path, len(items))))

    def adopt_dict(self, items: dict[Any, Any], path: str) -> dict[Any, Any]:
        if not items:
            self.script.require(f"not {path}")
            return {}
        for key in items:
            if type(key) not in PLAIN and not issubclass(type(self.held(key)), enum.Enum):
                self.restart("a dict has keys that cannot be guarded")
        values = self.adopt_items(items.values(), self.script.let(f"{path}.values()"))
        keys = self.script.constant([(type(key), key) for key in items])
        self.script.require(f"[*zip(map(type, {path}), {path})] == {keys}")
        return dict(zip(items, values))

    def _adopt_function(self, function: types.FunctionType, path: str) -> types.FunctionType:
        """A copy with cells and defaults of its own. Another closure of the same code passes its guards."""
        script = self.script
        script.require_same(script.attribute(path, "__code__"), function.__code__)
        script.require_same(script.attribute(path, "__globals__"), function.__globals__)
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        twin = types.FunctionType(function.__code__, function.__globals__, None, None, cells)
        self._adopted[path] = twin  # it may refer to itself
        self._functions.setdefault(function.__code__, []).append(path)
        for position, (ours, theirs) in enumerate(zip(cells, function.__closure__ or ())):
            for contents in contents_of(theirs):
                variable = script.let(f"{path}.__closure__[{position}].cell_contents")
                ours.cell_contents = self.adopt(contents, variable)
        if function.__defaults__:
            twin.__defaults__ = self.adopt(function.__defaults__, script.attribute(path, "__defaults__"))
        if keywords := function.__kwdefaults__:
            twin.__kwdefaults__ = self.adopt_dict(keywords, script.attribute(path, "__kwdefaults__"))
        return twin

    def _borrow(self, array: Array, owner: Eager, path: str) -> Array:
        """An input on the memory of an `nf.Array`. The call runs where that is."""
        script = self.script
        script.require(
            f"type({path}) is {script.constant(Array)} and {path}.owner is {script.constant(owner)} "
            f"and {path}.scalar is {array.scalar} and {path}.writeable is {array.writeable}"
        )
        if (self.home or self.is_placed) and owner.device is not self.device:
            self.home = self.home or owner_of(self.device)
            self.restart(f"it runs on {self.device or 'cpu'}, but uses an array on {owner.name}")
        self.home, self.device = owner, owner.device
        borrowed = self._adopt_array(owner.lend(array), script.let(f"{script.constant(owner)}.lend({path})"))
        borrowed.scalar, borrowed.writeable = array.scalar, array.writeable
        self.lent[borrowed.cell] = path
        return borrowed

    def _adopt_array(self, memory: Any, path: str) -> Array:
        """An input whose sizes are symbols. Equal extents share one, and dense strides follow from them."""
        extents, given = ([self.tape.input(n) for n in sizes] for sizes in (memory.shape, memory.strides))
        shape = tuple(int(n) if n <= 1 else self._extents.setdefault(n.value, n) for n in extents)
        for order in (None, fortran_order(memory.ndim)):
            strides = dense(shape, memory.itemsize, order).strides
            if tuple(given) == strides:
                break
        else:
            strides = tuple(int(stride) if abs(stride) <= 4 * memory.itemsize else stride for stride in given)
        assert tuple(extents) == shape  # which guards that they stay so
        if type(memory) is np.ndarray:
            self.size_names |= {extent.slot: f"{path}.shape[{axis}]" for axis, extent in enumerate(extents)}
        array = self.input(memory, Layout(shape, strides, offset_of(memory) or 0))
        self.arrays.append((path, array, array.cell.value))
        return array

    def wrap(self, memory: np.ndarray[Any, Any]) -> Array:
        """A real array can only be one that the trace has made from constants."""
        array = self.input(memory.copy(order="K"), Layout(memory.shape, np.empty_like(memory).strides))
        array.writeable = False
        self.constants.append(array.cell.value)
        return array

    def adopt_made(self, value: Any, path: str | None) -> Any:
        """The result of a pure function. With a path it is made anew on each call, and is otherwise kept."""
        if path is None:
            return map_nested(value, self._constant)
        if type(value) in (tuple, list) or is_named_tuple(value):
            items = list(map(self.adopt_made, value, self.script.unpack(path, len(value))))
            return items if type(value) is list else tuple.__new__(type(value), items)
        made = self.adopt(value, path)
        return copy(made) if type(made) is Array and made.writeable else made

    def _constant(self, value: Any) -> Any:
        if type(value) in PLAIN or (isinstance(value, np.generic) and type(value) is not np.void):
            return value
        if type(value) in REAL_ARRAYS:
            try:
                return copy(self.wrap(value)) if value.flags.writeable else self.wrap(value)
            except Unsupported as refusal:
                self.restart(str(refusal))
        if not isinstance(value, (*_LASTING, np.dtype, np.iinfo)):  # each call would get the same one
            self.restart(f"it makes a {type(value).__name__}")
        return self.adopt(value, self.script.constant(value))


def _is_immutable(kind: type) -> bool:
    return kind in (np.bool_, np.str_, types.NotImplementedType) or issubclass(kind, np.dtype)


def _is_compiled(dtype: Any) -> bool:
    return (dtype.kind in "biufc" and dtype.char not in "gG") or is_bfloat16(dtype)


def _is_lasting_builtin(value: Any) -> bool:
    is_builtin = type(value) is types.BuiltinFunctionType
    return is_builtin and isinstance(value.__self__, types.ModuleType | type | None)
