"""Collects what the rounds of one loop append to lists, as rows of that loop's stacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numfuse.arrays import varying
from numfuse.arrays.control import array_on
from numfuse.arrays.symbols import is_union
from numfuse.graph.nodes import Node
from numfuse.nested import leaves, map_nested
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.lists import (
    EarlierItems,
    GrowingList,
    LongList,
    Rows,
    ShortList,
    appended,
    columns,
)
from numfuse.tracing.capture.phis import is_array, type_of
from numfuse.tracing.capture.recording import Regions
from numfuse.tracing.capture.refusals import Grown, Growth, Refusal


class StackBuilder:
    def __init__(self, regions: Regions, before: Heap, key: tuple[Any, int], exits: frozenset[int]) -> None:
        self._regions, self._before = regions, before
        self._lists = [
            value
            for value, _ in before.objects.values()
            if type(value) is GrowingList and key in value.past.loops
        ]
        self._items: dict[int, Any] = {}  # that a round appends, by the id of the list
        for each in self._lists:
            each.open((key[0], exits))

    def _slots_before(self, items: GrowingList) -> dict[Any, Any]:
        return self._before.objects[id(items)][1]

    def begin_round(self, undefined_like: Callable[[Any], Any]) -> None:
        for each in self._lists:
            if id(each) in self._items and "last" not in self._slots_before(each):
                # It is carried all the same, as the last round may end before it appends.
                each.slots["last"] = _like(self._items[id(each)], undefined_like)
            self._hold_last(each)

    def end_round(self, begin: Heap, end: Heap) -> None:
        """Take the round's items out of the lists. Raises `Grown` for those that need a stand-in first."""
        grown, self._items = [], {}
        for value, old in begin.objects.values():
            new = end.objects[id(value)][1]
            if any(value is each for each in self._lists):
                if (
                    len(items := appended(new)) > 1 or any(map(is_union, _leaves(items)))
                ) and value.holds_numbers:
                    value.concrete()
                if len(items) > 1:
                    raise Refusal("a round appends several items to one list")
                if any(is_array(x) and not x.ndim for x in _leaves(items)):  # its row would be a scalar
                    raise Refusal("a round appends an array with no axes to a list")
                self._items |= {id(value): new.pop(0)} if items else {}
            elif type(value) in (list, GrowingList) and len(new) != len(old):
                is_kept = all(new.get(key) is old[key] for key in old if key not in ("last", "length"))
                items = [*new.values()] if type(value) is list else appended(new)
                grown.append(Growth(value, items, len(new) - len(old) if is_kept else None))
        if grown:
            raise Grown(grown)

    @property
    def rows(self) -> list[Any]:
        return [row for item in self._items.values() for row in columns(item)]

    def finish(self, stacks: list[Node], is_shared: bool) -> None:
        """The loop has ended, with one stack for each of `rows`."""
        remaining = iter(stacks)
        for each in self._lists:
            parts = each.past.parts
            if (item := self._items.get(id(each))) is not None:
                arrays = [array_on(next(remaining)) for _ in columns(item)]
                length = varying.node_of(each.length() - self._slots_before(each)["length"])
                parts += (
                    Rows(
                        arrays,
                        [type_of(row) for row in columns(item)],
                        type(item) if isinstance(item, tuple) else None,
                        length,
                        is_shared,
                    ),
                )
            each.slots["past"] = EarlierItems(parts, each.past.loops)
            self._hold_last(each)

    def _hold_last(self, items: GrowingList) -> None:
        for item in filter(is_array, columns(items.slots.get("last"))):
            self._regions.aliases.freeze(item.cell)


def _leaves(items: list[Any]) -> list[Any]:
    return leaves([columns(item) for item in items])


def _like(item: Any, function: Callable[[Any], Any]) -> Any:
    is_list = type(item) in (ShortList, LongList)
    return type(item)(map(function, item)) if is_list else map_nested(item, function)
