"""Why capture gives up. What passes through the user's code is no `Exception`, which that might catch."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from numfuse.arrays.array import Cell


class Refusal(BaseException):
    """What the code does cannot be put into a region."""


class Mismatch(Refusal):
    """Two ways through the code leave a variable with different types, shapes or aliases."""


class Aliased(Mismatch):
    """An array is written that shares memory with another or not, depending on the data."""


class Growth(NamedTuple):
    items: Any  # a list, or its stand-in
    seen: list[Any]  # what it has held
    appended: int | None = None  # by a round, if that has done nothing else to it
    is_conditional: bool = False  # the two ways go on alike, so that only some rounds append


class Grown(Mismatch):
    """Two ways through the code leave these lists with different lengths."""

    def __init__(self, growths: list[Growth]) -> None:
        super().__init__("a list's length depends on the data")
        self.growths = growths


class Resized(Refusal):
    """A round changes the length of a list that its loop goes through."""


class GiveUp(Exception):
    """An arm is left to plain Python: a call that takes it is undone and repeated."""


class FirstWrite(BaseException):
    """A region writes arrays from outside, which it has to be given as arguments."""

    def __init__(self, cells: list[Cell], end: Any) -> None:
        self.cells, self.end = cells, end  # how the pass has ended, if it has, which still shows the types


class Retrace(BaseException):
    """The trace has to start again, with these loops unrolled."""

    def __init__(self, loops: frozenset[Hashable], reason: str) -> None:
        self.loops, self.reason = loops, reason


def long_hint(loop: Hashable) -> Hashable:
    """Has the next trace roll a loop that seemed short, such as a `while` on Python's numbers alone."""
    return "is long", loop
