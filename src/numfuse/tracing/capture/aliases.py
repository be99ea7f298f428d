"""Arrays that Python would have sharing memory, but that a region has passed on as copies.

`y = x if c else -x` makes `y` a new array. That is right until one of the two is written, or both come out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from numfuse.arrays.array import Array, Cell
from numfuse.graph.sizes import Size
from numfuse.graph.traversal import reachable


class Origin(NamedTuple):
    """The array is the caller's `source` if `flag`, a bool that may be known only at run time."""

    source: Array
    flag: Any


class Aliases:
    def __init__(self) -> None:
        self._others: dict[Cell, frozenset[Cell]] = {}
        self.frozen: set[Cell] = set()
        self.listed: frozenset[Cell] = frozenset()  # a history has a copy, and later rounds may reach them
        self._copied: dict[Cell, list[Cell]] = {}
        self._origins: dict[int, tuple[Array, dict[int, Origin]]] = {}

    def copy(self) -> Aliases:
        made = Aliases()
        made._others, made._origins = dict(self._others), dict(self._origins)
        made.frozen, made._copied = set(self.frozen), dict(self._copied)
        made.listed = self.listed
        return made

    def of(self, cell: Cell) -> frozenset[Cell]:
        """The other cells that it may be."""
        return self._others.get(cell, frozenset())

    def link(self, cell: Cell, others: Iterable[Cell]) -> None:
        for other in others:
            if other is not cell:
                self._others[cell] = self.of(cell) | {other}
                self._others[other] = self.of(other) | {cell}

    def note_copy(self, cell: Cell, values: Iterable[Any]) -> None:
        """In Python it is one of these arrays, whether or not anything else still holds them."""
        self._copied[cell] = [value.cell for value in values if type(value) is Array]

    def lineage(self, cell: Cell) -> set[Cell]:
        """The cell, and all that it may be a copy of."""
        return set(reachable([cell], lambda each: self._copied.get(each, ())))

    def freeze(self, cell: Cell) -> None:
        """A list has a copy of it, which would not see a write."""
        self.frozen.add(cell)

    def is_frozen(self, cell: Cell) -> bool:
        return bool(self.frozen) and not self.frozen.isdisjoint(self.lineage(cell))

    def origins(self, array: Array) -> dict[int, Origin]:
        """By the id of the source."""
        if array.cell.fixed:
            is_invariant = type(array.layout.offset) in (int, Size)
            return {id(array): Origin(array, True)} if is_invariant else {}
        return self._origins.get(id(array), (array, {}))[1]

    def set_origins(self, array: Array, origins: Iterable[Origin]) -> None:
        self._origins[id(array)] = (
            array,
            {id(each.source): each for each in origins if each.flag is not False},
        )
