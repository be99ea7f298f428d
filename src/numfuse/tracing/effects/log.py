"""The log of stores. Loads consult it, and loops and branches merge it like any other mutable object.

A location may hold values of different kinds, depending on the data: None or an array, one string or another,
or whatever it held before the call. So it has one slot for each kind, and one for a *tag* that says which of
them counts. A variable that is only stored into therefore never keeps a loop or a branch from being compiled.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Container, Hashable
from typing import Any, NoReturn, Protocol

from numfuse.arrays import varying
from numfuse.arrays.array import Array, Cell, Selection
from numfuse.arrays.checks import expect
from numfuse.arrays.primitives import scalar_on
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import Symbol, is_varying
from numfuse.graph import sizes
from numfuse.nested import PLAIN
from numfuse.tracing.capture.identities import ROUNDS, Identities
from numfuse.tracing.capture.phis import describe, is_datum
from numfuse.tracing.capture.refusals import Mismatch, Retrace
from numfuse.tracing.effects.locations import ABSENT, UNREAD, Location
from numfuse.tracing.effects.views import View, as_view
from numfuse.tracing.proxies import Proxy
from numfuse.tracing.trace.context import Trace

Slots = dict[Hashable, Any]
_FIRST_TAG = 1000  # Python shares smaller ints, and a loop would carry a tag and a counter as one at first


class Watcher(Protocol):
    cells: set[Cell]

    def introduce(self, log: Log, slots: Slots) -> None: ...


class Log:
    """The key of a tag's slot is the location, and that of an option's is the location and its tag."""

    def __init__(self, trace: Trace, hints: Collection[Hashable], outside: Container[int]) -> None:
        self._trace, self.hints, self._outside = trace, hints, outside
        self.identities = Identities() if self.has_hint("identities") else None
        self.slots: Slots = {ROUNDS: 0} if self.identities else {}
        self.snapshots: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self.changed: list[Location] = []  # in the order of their first stores
        self.has_store_in_region = False
        self._tags: dict[Hashable, int] = {}  # by the kind of value
        self._values: list[Any] = []  # whose ids have to stay taken
        self._views: dict[int, tuple[View, Any, list[Any]]] = {}  # by the id of the `View`
        self._holders: dict[int, Location] = {}  # of each of those views, by its id
        self._selections: list[Selection] = []  # among those

    def introduce(self, slots: Slots) -> None:
        """Add slots as if they had been there from the start of the call."""
        self.slots.update(slots)
        for snapshot in list(self.snapshots):
            snapshot.introduce(self, slots)

    def has_hint(self, *hint: Hashable) -> bool:
        return hint in self.hints

    def retrace_with(self, *hint: Hashable) -> NoReturn:
        """Trace again, knowing from the start what has turned out only now."""
        if hint in self.hints:
            self._trace.restart("it changes a dict both directly and through the attributes that it holds")
        self._trace.stop(Retrace(frozenset({hint}), "it reads what it has stored"))

    def options(self, location: Location) -> dict[int, Any]:
        """What it may hold now, by tag."""
        tag = self.slots[location]
        tags = self._tags.values() if is_varying(tag) else [tag]
        return {each: self.slots[location, each] for each in tags if (location, each) in self.slots}

    def is_never_none(self, location: Location) -> bool:
        return all(each is not None for each in self.options(location).values())

    def count_round(self) -> None:
        if self.identities:
            self.slots[ROUNDS] += 1

    def original(self, value: Any) -> Any:
        """The view that a `View` stands for, if that has been made in a region which is still open."""
        _, view, regions = self._views.get(id(value), (None, value, []))
        return view if self._trace.capture.regions.open[: len(regions)] == regions else value

    def load(self, location: Location) -> Any:
        if type(value := self.original(self._held(location))) is not View:
            return value
        if value.is_selection:  # each load would give another copy
            raise Mismatch(f"the length of {location.name} depends on the data")
        self._pair(value, view := value.base[value.subscript])
        self._holders[id(view)] = location
        self._values.append(view)
        return view

    def _pair(self, stored: View, view: Any) -> None:
        self._views[id(stored)] = stored, view, [*self._trace.capture.regions.open]

    def _held(self, location: Location) -> Any:
        if not location.is_changed:
            value = location.before_call()
            if _is_int(value) and self.has_hint(*_hint("counter", location)):
                self._trace.symbols.counters.names.add(value.name)
            return value
        options = self.options(location)
        stored = {tag: value for tag, value in options.items() if value is not UNREAD}
        if len(options) == 1:
            return stored.popitem()[1] if stored else location.before_call()
        if len(stored) < len(options) and location.exists:
            self.retrace_with(*_hint("read", location))
        if len(stored) > 1:
            kinds = " or ".join("nothing" if each is ABSENT else describe(each) for each in stored.values())
            raise Mismatch(f"{location.name} holds {kinds}, depending on the data")
        location.before_call()  # it guards that there is none, so Python would raise unless it was stored
        tag, value = stored.popitem()
        expect(scalar_on(varying.truth(self.slots[location] == tag)))
        current.get().run_checks()
        self._set(location, value)
        return value

    def before_store(self, name: str) -> None:
        self._trace.before_effect(name)
        self.has_store_in_region |= self._trace.is_in_region

    def store(self, location: Location, value: Any) -> None:
        if not location.is_changed and value is location.initial:  # as after `self.u += ...`
            return
        self.before_store(location.name)
        if not location.is_changed:
            initial = location.before_call() if self.has_hint(*_hint("read", location)) else location.initial
            if _is_int(initial) and self._trace.is_in_region:
                self._trace.symbols.counters.names.add(initial.name)
            tag = self._tag_of(initial)
            self.introduce({location: tag, (location, tag): initial})
            location.is_changed = location.storage.is_changed = True
            self.changed.append(location)
        if (
            self._trace.is_in_region
            and not self.has_hint("no views")
            and (view := as_view(value, self._is_older))
        ):
            if self._holders.setdefault(id(value), location) is not location:  # each would get its own
                self.retrace_with("no views")
            self._pair(view, value)
            self._values.append(value)
            self._selections += [value] * view.is_selection
            value = view
        self._set(location, value)

    def check_selections(self, written: Container[Cell]) -> None:
        """A write to the packed form of one would not reach its `View`."""
        for selection in self._selections:
            packed = self._trace.packer.resolved(selection)
            if packed is not selection and getattr(packed, "values", packed).cell in written:
                self.retrace_with("no views")

    def find_counters(self) -> None:
        """Trace again if an int that the call changes has been taken for a size."""
        was_missed = self._trace.symbols.counters.was_missed
        ints = [each for each in self.changed if _is_int(each.initial) and was_missed(each.initial)]
        if hints := frozenset(hint for each in ints if not self.has_hint(*(hint := _hint("counter", each)))):
            self._trace.stop(Retrace(hints, "an index changes on each call"))

    def _is_older(self, cell: Cell) -> bool:
        return cell.fixed or any(cell in snapshot.cells for snapshot in self.snapshots)

    def _set(self, location: Location, value: Any) -> None:
        tag = self._tag_of(value)
        for other in self._tags.values() if self.slots[location] is not tag else ():
            self.slots.pop((location, other), None)
        self.slots.update({location: tag, (location, tag): value})

    def _tag_of(self, value: Any) -> int:
        return self._tags.setdefault(self._kind(value), _FIRST_TAG + len(self._tags))

    def _kind(self, value: Any) -> Any:
        """Values of one kind can be merged into one."""
        kind = type(value)
        if kind is Array and not value.scalar:
            return value.dtype, *map(sizes.current, value.dims)
        if is_datum(value):
            return "scalar"
        if issubclass(kind, tuple):
            return kind, *map(self._kind, tuple.__iter__(value))
        if kind in PLAIN:
            return kind, repr(value)
        if kind in (list, dict, set):
            return kind, len(value)
        if issubclass(kind, Array | Proxy) and id(value) not in self._outside:
            return kind, type(value._real) if kind is Proxy else None
        self._values.append(value)
        return id(value)


def _hint(what: str, location: Location) -> tuple[Hashable, ...]:
    return what, id(location.storage.real), location.key


def _is_int(value: Any) -> bool:
    return type(value) is Symbol and type(value.value) is int
