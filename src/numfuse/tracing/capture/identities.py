"""Tells at run time whether two arrays that regions have passed on as copies are one object in Python.

Each array gets a *token*: a number for the place that made it, and the count of rounds begun by then.
Tokens are merged wherever their arrays are. A trace keeps them only if an earlier one has needed them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from numfuse.arrays.array import Array, Cell
from numfuse.tracing.capture.phis import MISSING, is_array

ROUNDS = "rounds"  # the count's slot in the log


class Identities:
    def __init__(self) -> None:
        self._tokens: dict[Cell, tuple[Array, tuple[Any, Any]]] = {}  # with the one array that has it
        self.viewed: set[Cell] = set()  # a region has passed on another array on it

    def token(self, array: Array) -> tuple[Any, Any] | None:
        owner, token = self._tokens.get(array.cell, (None, None))
        return token if owner is array else None

    def note(self, values: Iterable[Any], rounds: Any) -> None:
        """Each array is first seen in the round that made it."""
        for array in filter(is_array, values):
            self.give(array, (len(self._tokens), 0 if array.cell.fixed else rounds))

    def give(self, array: Array, token: tuple[Any, Any]) -> None:
        self._tokens.setdefault(array.cell, (array, token))

    def merge(self, one: Any, other: Any, result: Any, merge: Callable[[Any, Any], Any]) -> None:
        given = [each for each in (one, other) if each is not MISSING]
        self.note(given, 0)  # a spare one, for a side that has no array, is new here
        self.viewed.update(each.cell for each in given if self.token(each) is None)
        token = merge(*(each if each is MISSING else self._tokens[each.cell][1] for each in (one, other)))
        if is_array(result):
            self.give(result, token)

    def carry(self, array: Array, like: Array, carry: Callable[[Any], Any]) -> None:
        """`array` stands for what `like` was in an earlier round."""
        if self.token(like) is None:
            self.viewed.add(like.cell)
        self.give(array, carry(self._tokens[like.cell][1]))
