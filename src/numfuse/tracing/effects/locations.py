"""Where outside objects keep their values, and the guards that say which of those places are the same."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from types import CellType
from typing import Any

from numfuse.tracing.callables import contents_of
from numfuse.tracing.capture.refusals import Refusal
from numfuse.tracing.guards import GuardBuilder, fill, listed


class Nothing(enum.Enum):
    ABSENT = enum.auto()  # there is no such attribute or item
    UNREAD = enum.auto()  # whatever it held before the call


ABSENT, UNREAD = Nothing.ABSENT, Nothing.UNREAD


class Storage:
    """A dict, a list or a deque, or an object with slots. An instance's or a module's is its `__dict__`."""

    def __init__(self, real: Any, path: str) -> None:
        self.real, self.path = real, path
        self.locations: dict[Hashable, Location] = {}
        self.is_changed = False
        self.is_copied = False  # the trace works on a copy of all its items, and not on locations
        self.depends_on_all_keys = False  # and not only on those of its locations, as they are in this call


class Location:
    """An attribute, a global, an enclosing function's variable, or an item."""

    def __init__(self, storage: Storage, key: Any, key_path: str, is_slot: bool) -> None:
        self.storage, self.key, self.key_path, self.is_slot = storage, key, key_path, is_slot
        self.name = repr(key)  # as messages have it
        self.read: Callable[[], Any] = lambda: ABSENT  # wraps and guards what it held before the call
        self.initial: Any = UNREAD
        self.is_changed = False

    @property
    def exists(self) -> bool:
        if type(real := self.storage.real) is CellType:
            return bool(contents_of(real))
        return hasattr(real, self.key) if self.is_slot else type(real) is list or self.key in real

    def before_call(self) -> Any:
        if self.initial is UNREAD:
            self.initial = self.read()
        return self.initial


class Locations:
    """All that a trace has reached. Those that are one in this call are one object here."""

    def __init__(self, guards: GuardBuilder) -> None:
        self._guards = guards
        self._storages: dict[int, Storage] = {}

    def storage(self, real: Any, path: str) -> Storage:
        if id(real) not in self._storages:
            self._storages[id(real)] = Storage(real, path)
        found = self._storages[id(real)]
        if path != found.path:
            self._guards.require("{} is {}", path, found.path)
        return found

    def find(
        self,
        storage: Storage,
        key: Any,
        read: Callable[[], Any],
        *,
        name: str = "",
        key_path: str = "",
        is_slot: bool = False,
    ) -> Location:
        """`key_path` is the expression for a key that may differ from call to call."""
        if storage.is_copied:
            raise Refusal(f"{name} is used both by its name and through the dict that holds it")
        storage.depends_on_all_keys |= bool(key_path)
        if (found := storage.locations.get(key)) is None:
            found = storage.locations[key] = Location(storage, key, key_path, is_slot)
            found.read, found.name = read, name or found.name
        elif key_path != found.key_path:
            self._guards.require("{} == {}", key_path or self._guards.constant(key), self.key_of(found))
        return found

    @property
    def containers(self) -> dict[str, Any]:
        """The dicts and the lists among the storages, by their paths."""
        return {x.path: x.real for x in self._storages.values() if type(x.real) in (dict, list)}

    def key_of(self, location: Location) -> str:
        return location.key_path or self._guards.constant(location.key)

    def guard_distinct(self) -> None:
        """A store must not reach, on a later call, what this one has reached in another way."""
        by_type = defaultdict(list)
        for storage in self._storages.values():
            by_type[type(storage.real)].append(storage)
            places = storage.locations.values()
            if any(each.is_changed for each in places) and any(each.key_path for each in places):
                self._require_different([*map(self.key_of, places)])
        for storages in by_type.values():
            paths = [each.path for each in _may_conflict(storages)]
            if len(paths) == 2:
                self._guards.require("{} is not {}", *paths)
            else:
                self._require_different([fill("id({})", path) for path in paths])

    def _require_different(self, values: list[str]) -> None:
        if len(values) > 1:
            self._guards.require("len({{{}}}) == {}", listed(values), len(values))


def _may_conflict(storages: list[Storage]) -> list[Storage]:
    changed = [each for each in storages if each.is_changed]
    if any(each.depends_on_all_keys for each in changed):
        return storages
    users = Counter(key for each in storages for key in each.locations)
    keys = {key for each in changed for key, at in each.locations.items() if at.is_changed and users[key] > 1}
    wide = [each for each in storages if each.depends_on_all_keys and changed]
    return [
        each
        for each in storages
        if not keys.isdisjoint(each.locations) or (wide and (each.is_changed or each.depends_on_all_keys))
    ]
