"""The source that builds a call's result, and what it stores, from the results of the native call."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.padding import Padded
from numfuse.arrays.primitives import as_window
from numfuse.arrays.recorder import view_of
from numfuse.arrays.repetition import is_buffer
from numfuse.arrays.symbols import Symbol, is_union
from numfuse.arrays.unions import KINDS
from numfuse.frames import is_ours
from numfuse.graph.indices import Offset
from numfuse.graph.layout import Layout, overlaps_itself
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.nested import PLAIN, is_named_tuple
from numfuse.runtime.programs import Result
from numfuse.runtime.programs.copies import layout_of
from numfuse.tracing.callables import contents_of, is_container_method
from numfuse.tracing.capture.choices import UNBOUND
from numfuse.tracing.classes import is_builtin_exception
from numfuse.tracing.lazy_values import LazyMethod, state_of
from numfuse.tracing.proxies import Proxy, StandIn
from numfuse.tracing.tracer import Tracer

_CONSTANTS = (np.generic, np.dtype, type, enum.Enum, types.ModuleType)
_OF_FUNCTIONS = (
    "__defaults__",
    "__kwdefaults__",
    "__annotate__" if sys.version_info >= (3, 14) else "__annotations__",
)


class Template:
    """Source that builds the function's result from the native call's."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.results: list[Result] = []
        self.views: list[Layout] = []
        self.lines: list[str] = []
        self._names: dict[int, str] = {}
        self._kept: list[Any] = []  # so that those ids stay taken
        self._open: set[int] = set()  # the mutable objects that have been entered
        self._memories: dict[Cell, str] = {array.cell: path for path, array, _ in tracer.arrays.given}
        self._owned = dict(tracer.arrays.lent)  # the variable that holds an `nf.Array` on each cell

    def emit(self, value: Any) -> str:
        tracer = self.tracer
        if is_union(value):
            options = "".join(f"{KINDS.index(kind)}: {self.emit(x)}, " for kind, x in value.options.items())
            return f"{{{options}}}.get({self.emit(value.tag)})"  # the tag is undefined if it is not needed
        if type(value) is Symbol:
            return self._number(value.node) if value.node else value.name
        if id(value) in tracer.wrapper.paths:
            return tracer.wrapper.paths[id(value)]
        if id(value) in tracer.wrapper.cells:
            return tracer.wrapper.cells[id(value)].path
        if type(value) in PLAIN or isinstance(value, _CONSTANTS):
            return tracer.guards.constant(value)
        if id(value) not in self._names:
            with tracer.descending():
                expression = self._aliased(value) if isinstance(value, Array) else self._object(value)
            if id(value) not in self._names:  # as it is by now if it holds itself
                self._name(value, expression)
        return self._names[id(value)]

    def rows(self, stack: Node, length: Node) -> str:
        """The array `stack[:length]`, for an int64 with no axes that is at most the number of rounds."""
        if id(stack) in self._names:  # its memory can be handed over only once
            return self._names[id(stack)]
        name = self._names[id(stack)] = f"r{len(self.results)}"
        self.results.append(Result(stack, stack.layout, stack.dtype, length=length))
        if self.tracer.arrays.device_owner:
            device_owner, dtype, layout = map(
                self.tracer.guards.constant, (self.tracer.arrays.device_owner, stack.dtype, layout_of)
            )
            self.lines.append(f"{name} = {device_owner}.own({name}, {layout}({name}), {dtype})")
        return name

    def _aliased(self, array: Array) -> str:
        """The array, or the caller's own where a region has passed on a copy of that."""
        aliases = self.tracer.capture.regions.aliases
        if type(array) is not Array or array.cell.fixed or not (others := aliases.of(array.cell)):
            return self._array(array)
        origins = aliases.origins(array).values()
        known = {each.source.cell for each in origins}
        unknown = [cell for cell in others if cell not in known and (cell.fixed or cell in self._memories)]
        choices = [f"{self.emit(source)} if {self.emit(flag)} else " for source, flag in origins]
        return "".join(choices + self._same_as(array, unknown)) + self._array(array)

    def _same_as(self, array: Array, cells: list[Cell]) -> list[str]:
        """The start of a conditional expression for each earlier result that it may be."""
        log, aliases = self.tracer.effects.log, self.tracer.capture.regions.aliases
        if not cells:
            return []
        if not log.identities:
            log.retrace_with("identities")
        others = [each for each in self._kept if type(each) is Array and each.cell in cells]
        tokens = [log.identities.token(each) for each in (array, *others)]
        is_viewed = any(log.identities.viewed & aliases.lineage(cell) for cell in (array.cell, *cells))
        if is_viewed or len(others) < len(cells) or None in tokens:
            self.tracer.refuse("which of its results share memory depends on the data", None)
        own, *theirs = map(self.emit, tokens)
        return [f"{self.emit(other)} if {own} == {token} else " for other, token in zip(others, theirs)]

    def _number(self, node: Node) -> str:
        if node.opcode is Opcode.CONST:
            return self.tracer.guards.constant(np.frombuffer(node.attr, node.dtype).item())
        if id(node) not in self._names:
            scalar = self._array(Array(self.tracer, Cell(node), node.layout, node.dtype, scalar=True))
            self._names[id(node)] = f"{scalar}.item()"
        return self._names[id(node)]

    def _name(self, value: Any, expression: str) -> str:
        if not expression.isidentifier():
            self.lines.append(f"t{len(self.lines)} = {expression}")
            expression = f"t{len(self.lines) - 1}"
        self._names[id(value)] = expression
        self._kept.append(value)
        return expression

    def _object(self, value: Any) -> str:
        """A mutable one is made empty and then filled if it turns out to hold itself."""
        kind, constant = type(value), self.tracer.guards.constant
        if kind not in (list, dict, set, Proxy, types.CellType):
            return self._immutable(value)
        blank = constant(kind) + "()"
        if kind is Proxy:
            blank = "{0}.__new__({0})".format(constant(type(value._real)))
        if id(value) in self._open:
            return blank
        self._open.add(id(value))
        if kind is Proxy:
            items = self._dict(state_of(value._real))
        else:
            parts = contents_of(value) if kind is types.CellType else value
            items = self._dict(value) if kind is dict else f"[{self._listed(parts)}]"
        if kind in (list, dict) and id(value) not in self._names:
            return items
        self.lines.append(
            f"{constant(_fill)}({self._names.get(id(value)) or self._name(value, blank)}, {items})"
        )
        return self._names[id(value)]

    def _immutable(self, value: Any) -> str:
        kind, constant = type(value), self.tracer.guards.constant
        if isinstance(value, StandIn):
            return value.source(self.emit, self.rows, constant)
        if kind is tuple:
            return f"({self._listed(value)})"
        if is_named_tuple(value) and not kind.__module__.startswith("numfuse.tracing"):  # as for `super()`
            return f"tuple.__new__({constant(kind)}, ({self._listed(tuple.__iter__(value))}))"
        if (recipe := self._recipe(value)) is None:
            self.tracer.restart(f"a {kind.__name__} that it makes outlives the call")
        return f"{constant(recipe[0])}({self._listed(recipe[1:])})"

    def _recipe(self, value: Any) -> tuple[Any, ...] | None:
        """A function that makes it, and the arguments."""
        kind = type(value)
        if kind is slice:
            return slice, value.start, value.stop, value.step
        if kind is frozenset:
            return frozenset, tuple(value)
        if kind is types.MethodType:
            return kind, value.__func__, value.__self__
        if kind is LazyMethod:
            return getattr, value.__self__, value.method.name
        if is_container_method(value):
            return getattr, value.__self__, value.__name__
        if kind is functools.partial and getattr(value.func, "__self__", None) is self.tracer.objects:
            return getattr, *value.args  # a method of an outside container
        if kind is functools.partial:
            return _partial, value.func, value.args, value.keywords
        if kind is types.FunctionType and not is_ours(value.__code__):
            details = {name: getattr(value, name) for name in _OF_FUNCTIONS}
            make = functools.partial(_function, value.__code__, value.__globals__)
            return make, value.__closure__, details
        return (kind, *value.args) if is_builtin_exception(kind) and _has_only_args(value) else None

    def _listed(self, items: Iterable[Any]) -> str:
        return "".join(f"{self.emit(item)}, " for item in items)

    def _dict(self, items: dict[Any, Any]) -> str:
        return "{" + ", ".join(f"{self.emit(key)}: {self.emit(item)}" for key, item in items.items()) + "}"

    def _array(self, array: Array) -> str:
        if isinstance(array, Padded):
            if array.has_gaps:
                self.tracer.restart("it returns a new array whose rows' length depends on the data")
            parts = [":".join(map(self.emit, span[:2])) if span else ":" for span in array.spans]
            values = array.values
            if is_buffer(values) and values.layout == values.cell.value.layout:
                return f"{self.rows(values.cell.value, array.rows.node)}[{', '.join(parts)}]"
            return f"{self.emit(values)}[{', '.join(parts)}]"
        if isinstance(array, Selection):
            return self.tracer.packer.source(array, self.emit, self.tracer.guards.constant)
        if is_buffer(array):
            self.tracer.restart("it returns a view of an array whose length depends on the data")
        cell, node, layout = array.cell, array.cell.value, array.layout
        if tables := self.tracer.effects.containers.tables:
            tables.before_identity(cell)
        if isinstance(layout.offset, Offset):
            window, positions = as_window(layout)
            rows = self._array(Array(array.owner, cell, window, array.dtype, writeable=array.writeable))
            return f"{rows}[..., {', '.join(map(self._number, positions))}]"
        if cell in self.tracer.arrays.mapped or (cell.fixed and cell not in self._memories):
            self.tracer.restart("it returns a view of a memory-mapped array")
        if self.tracer.arrays.device_owner and (cell in self._owned or cell not in self._memories):
            return self._resident(array, self.tracer.guards.constant(self.tracer.arrays.device_owner))
        if cell not in self._memories:
            self._memories[cell] = f"r{len(self.results)}"
            covers = layout is node.layout or (
                layout.offset == 0
                and layout.size == node.layout.size
                and all(s >= 0 for s in layout.strides)
                and not overlaps_itself(layout, array.itemsize)
            )
            if covers and array.dtype == node.dtype and (array.writeable or array.scalar):
                self.results.append(Result(node, layout, array.dtype, array.scalar))
                return self._memories[cell]
            self.results.append(Result(node, node.layout, node.dtype))
        self.views.append(layout)
        constant = self.tracer.guards.constant
        arguments = f"{self._memories[cell]}, views[{len(self.views) - 1}], {constant(array.dtype)}"
        writeable = array.writeable or (cell.fixed and not _came_writeable(self.tracer, cell))
        return f"{constant(view_of)}({arguments}, {writeable})" + "[()]" * array.scalar

    def _resident(self, array: Array, device_owner: str) -> str:
        """An `nf.Array`: a new one, or a view of one that has been given or made."""
        cell, node, constant = array.cell, array.cell.value, self.tracer.guards.constant
        if cell not in self._owned:
            is_whole = array.layout is node.layout and array.dtype == node.dtype and array.writeable
            self.views.append(node.layout)
            name = self._owned[cell] = f"r{len(self.results)}"
            self.results.append(Result(node, node.layout, node.dtype))
            details = f"views[{len(self.views) - 1}], {constant(node.dtype)}, {is_whole and array.scalar}"
            self.lines.append(f"{name} = {device_owner}.own({name}, {details})")
            if is_whole:
                return name
        self.views.append(array.layout)
        details = f"views[{len(self.views) - 1}], {constant(array.dtype)}, {array.writeable}, {array.scalar}"
        return f"{device_owner}.view({self._owned[cell]}, {details})"


def _came_writeable(tracer: Tracer, cell: Cell) -> bool:
    return next(array.writeable for _, array, _ in tracer.arrays.given if array.cell is cell)


def _fill(target: Any, items: Any) -> None:
    if type(target) is list:
        target += items
    elif type(target) in (dict, set):
        target.update(items)
    elif type(target) is types.CellType:
        for target.cell_contents in items:
            pass
    else:
        for name, value in items.items():
            if value is not UNBOUND:
                object.__setattr__(target, name, value)


def _partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return functools.partial(function, *args, **keywords)


def _function(code: types.CodeType, namespace: dict[str, Any], cells: Any, details: dict[str, Any]) -> Any:
    function = types.FunctionType(code, namespace, closure=cells)
    for name, value in details.items():
        setattr(function, name, value)
    return function


def _has_only_args(error: Exception) -> bool:
    extras = (getattr(error, name, None) for name in ("name", "obj", "__cause__", "__context__"))
    return len(error.__reduce__()) == 2 and all(each is None for each in extras)
