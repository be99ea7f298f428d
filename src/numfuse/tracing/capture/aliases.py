"""Arrays that Python would have sharing memory, but that a region has passed on as copies.

`y = x if c else -x` makes `y` a new array. That is right until one of the two is written, or both come out.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from numfuse.arrays.array import Array, Cell
from numfuse.graph.sizes import Size


class Origin(NamedTuple):
    """The array is the caller's `source` if `flag`, a bool that may be known only at run time."""

    source: Array
    flag: Any


class Aliases:
    def __init__(self) -> None:
        self._others: dict[Cell, frozenset[Cell]] = {}
        self._frozen: set[Cell] = set()
        self._origins: dict[int, tuple[Array, dict[int, Origin]]] = {}

    def copy(self) -> Aliases:
        made = Aliases()
        made._others, made._origins = dict(self._others), dict(self._origins)
        made._frozen = set(self._frozen)
        return made

    def of(self, cell: Cell) -> frozenset[Cell]:
        """The other cells that it may be."""
        return self._others.get(cell, frozenset())

    def link(self, cell: Cell, others: Iterable[Cell]) -> None:
        for other in others:
            if other is not cell:
                self._others[cell] = self.of(cell) | {other}
                self._others[other] = self.of(other) | {cell}

    def freeze(self, cell: Cell) -> None:
        """A list has a copy of it, which would not see a write."""
        self._frozen.add(cell)

    def is_frozen(self, cell: Cell) -> bool:
        return cell in self._frozen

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
