"""What the mutable objects within a frame's reach hold, so that it can be compared and put back.

Only objects that the trace has made are among them. One of those is the log of changes to all others.
"""

from __future__ import annotations

import functools
import gc
import operator
import types
from collections.abc import Iterable, Iterator
from typing import Any

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.symbols import Symbol, is_union
from numfuse.graph.indices import Offset
from numfuse.nested import PLAIN
from numfuse.tracing.callables import contents_of
from numfuse.tracing.capture.histories import History
from numfuse.tracing.capture.identities import ROUNDS, Identities
from numfuse.tracing.capture.iteration import Iteration
from numfuse.tracing.capture.lists import DeferredArray, EarlierItems, GrowingList, Rows
from numfuse.tracing.capture.number_lists import NumberList
from numfuse.tracing.capture.phis import is_array
from numfuse.tracing.effects.log import Log
from numfuse.tracing.lazy_values import LazyMethod, state_of
from numfuse.tracing.proxies import JittedFunction, Proxy, StandIn

Contents = dict[Any, Any]
_WITH_SLOTS = (GrowingList, NumberList, History, Log)
_BUILTIN_HOLDERS: tuple[type, ...] = (
    types.BuiltinMethodType,
    *map(type, ({}.keys(), {}.values(), {}.items())),
)
_BUILTIN_HOLDERS += (slice, operator.itemgetter, operator.methodcaller)


def contents(value: Any) -> Contents | None:
    """The slots of a mutable object."""
    kind = type(value)
    if kind is list:
        return dict(enumerate(value))
    if kind is dict:
        return dict(value)
    if kind is set:
        return dict.fromkeys(value)
    if kind is types.CellType:
        return dict(enumerate(contents_of(value)))
    if kind is Iteration:
        return {"position": value.position, "items": value.items, **dict(enumerate(value.sources))}
    if kind in _WITH_SLOTS:
        return dict(value.slots)
    return state_of(value._real) if kind is Proxy and value._path is None else None


def fill(target: Any, slots: Contents) -> None:
    kind = type(target)
    if kind is list:
        target[:] = slots.values()
    elif kind in (dict, set):
        target.clear()
        target.update(slots)
    elif kind is types.CellType:
        if slots:
            target.cell_contents = slots[0]
        else:
            del target.cell_contents
    elif kind in _WITH_SLOTS:
        target.slots = dict(slots)
    elif kind is Iteration:
        target.position, target.items = slots["position"], slots["items"]
    else:
        for name in state_of(target._real).keys() - slots.keys():
            object.__delattr__(target._real, name)
        for name, value in slots.items():
            object.__setattr__(target._real, name, value)


def blank_like(value: Any) -> Any:
    """A new object of the same type, or None if there can be none."""
    if type(value) is Proxy:
        kind: Any = type(value._real)
        return Proxy(value._handler, kind.__new__(kind), None)
    return type(value)() if type(value) in (list, dict, set) else None


def _parts(value: Any) -> Iterable[Any]:
    """What an immutable object holds."""
    kind = type(value)
    if issubclass(kind, tuple):
        return tuple.__iter__(value)
    if kind is types.FunctionType:
        return (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if issubclass(kind, Array):  # a selection or a slice of varying length
        return [getattr(value, name) for name in kind.__slots__]
    if is_union(value):
        return value.tag, *value.options.values()
    if kind is EarlierItems:
        return [part.stacks if isinstance(part, Rows) else part for part in value.parts]
    if kind is DeferredArray:
        return value.items.slots.values()
    if kind is JittedFunction:
        return (value.__wrapped__,)
    if issubclass(kind, BaseException):
        return value.args
    if kind is LazyMethod:
        return (value.__self__,)
    return gc.get_referents(value) if kind in _BUILTIN_HOLDERS else ()


class Heap:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.objects: dict[int, tuple[Any, Contents]] = {}
        self.values: dict[int, Any] = {}  # all that was reached
        self.cells: set[Cell] = set()
        self.has_iterator = False  # whose state cannot be seen
        self.identities: Identities | None = None
        self._reach(roots)

    def holds(self, value: Any) -> bool:
        """Whether it has been reached, or is a view at a fixed place in an array that has."""
        is_view = is_array(value) and value.cell in self.cells and not isinstance(value.layout.offset, Offset)
        return is_view or id(value) in self.values

    def introduce(self, log: Log, slots: Contents) -> None:
        self.objects[id(log)][1].update(slots)
        self._reach(slots.values())

    def _reach(self, roots: Iterable[Any]) -> None:
        stack = list(roots)
        while stack:
            value = stack.pop()
            if type(value) in PLAIN or id(value) in self.values:
                continue
            self.values[id(value)] = value
            if type(value) is Array:
                self.cells.add(value.cell)
            elif type(value) is Symbol and not value.options:
                continue
            elif (slots := contents(value)) is not None:
                self.objects[id(value)] = value, slots
                stack += slots.values()
                if type(value) is Log:
                    value.snapshots.add(self)
                    self.identities, self._rounds = value.identities, slots.get(ROUNDS)
            elif isinstance(value, StandIn):
                stack += value.parts()
            elif not isinstance(value, Proxy):
                self.has_iterator |= isinstance(value, Iterator)
                stack += _parts(value)
        if self.identities:
            self.identities.note(self.values.values(), self._rounds)

    def restore(self) -> None:
        for value, slots in self.objects.values():
            fill(value, slots)

    def has_changed(self, value: Any, later: Heap) -> bool:
        old, new = self.objects[id(value)][1], later.objects[id(value)][1]
        return list(old) != list(new) or any(old[key] is not new[key] for key in old)
