"""Checks that what a region has appended to a history was its own, and is neither kept nor changed."""

from __future__ import annotations

from typing import Any

from numfuse.arrays.array import Cell
from numfuse.tracing.capture.aliases import Aliases
from numfuse.tracing.capture.heap import Contents, Heap, contents
from numfuse.tracing.capture.histories import History, Item
from numfuse.tracing.capture.refusals import Refusal

_SHARED = "a loop appends to a list what may also be held or changed elsewhere"


class Sealed:
    """The parts of the items that one region has appended."""

    def __init__(self, before: Heap) -> None:
        self._before = before
        self._cells: dict[Cell, History | None] = {}  # with the list, if that may share them
        self._containers: dict[int, tuple[Any, Contents]] = {}

    def add(self, item: Item, aliases: Aliases, lenient: History | None) -> None:
        for cell in (array.cell for array in item.arrays):
            if cell.fixed or cell in self._before.cells or cell in self._cells:
                _share(cell, aliases, lenient, self._cells.get(cell, lenient))
            self._cells[cell] = lenient
            aliases.freeze(cell)
        for each in item.containers:
            if id(each) in self._before.values or id(each) in self._containers:
                raise Refusal(_SHARED)
            self._containers[id(each)] = each, contents(each) or {}

    def check(self, end: Heap, aliases: Aliases) -> None:
        kept = set().union(*map(aliases.lineage, end.cells)) if self._cells else set()
        for cell, lenient in self._cells.items():
            if cell in kept or aliases.of(cell):
                _share(cell, aliases, lenient)
        for each, old in self._containers.values():
            new = contents(each) or {}
            if id(each) in end.values or list(old) != list(new) or any(old[k] is not new[k] for k in old):
                raise Refusal(_SHARED)


def _share(cell: Cell, aliases: Aliases, *holders: History | None) -> None:
    for holder in holders:
        if holder is None or aliases.of(cell):
            raise Refusal(_SHARED)
        holder.is_shared = True
    aliases.listed |= {cell}
