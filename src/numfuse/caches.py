"""A bounded cache that threads can share."""

import contextlib
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Keeps the `capacity` entries used last. It takes no lock, so it is also safe across a fork."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> T | None:
        if len(self._entries) * 2 > self._capacity:  # until then the order is not worth hashing a graph twice
            try:
                self._entries.move_to_end(key)
            except KeyError:
                return None
        return self._entries.get(key)

    def put(self, key: Hashable, value: T) -> T:
        self._entries[key] = value
        if len(self._entries) > self._capacity:
            with contextlib.suppress(KeyError):  # another thread got there first
                self._entries.popitem(last=False)
        return value

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()
