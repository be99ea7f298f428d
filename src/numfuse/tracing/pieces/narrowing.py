"""Finds the round at which a compiled loop has to be left, so that plain Python runs that round alone.

A failed check, as of an int that outgrows 64 bits, undoes all the rounds of that run. A loop that could stop
at any check with Python's variables at hand could not be in lanes or across cores. So after a failure the
loop takes fewer rounds at a time: half of those among which one is known to fail, or else ever more.
"""

from __future__ import annotations

from dataclasses import dataclass

_GROWTH = 16
_FREE_RUNS = 64  # enough to find one round, before any have been gained


@dataclass(slots=True)
class Narrowing:
    _suspects: int | None = None  # so many rounds from here have a failure among them
    _stride: int = 1
    _credit: float = _FREE_RUNS

    @property
    def is_losing(self) -> bool:
        """Whether failures come too often for the rounds between them to repay the search."""
        return self._credit < 0

    def next_length(self) -> int:
        """How many rounds to try. 0 leaves the next one to Python."""
        if self._suspects is None:
            return self._stride
        if self._suspects > 1:
            return self._suspects // 2
        self._suspects, self._stride = None, _GROWTH
        return 0

    def failed(self, length: int) -> None:
        self._suspects, self._credit = length, self._credit - 1

    def passed(self, length: int, worth: float) -> None:
        """`worth` is NumPy's time for those rounds, as a multiple of what it costs to start a run."""
        self._credit += worth - 1
        if self._suspects is None:
            self._stride = length * _GROWTH
        else:
            self._suspects -= length

    def left(self) -> None:
        """The loop has ended, or has taken a side exit of its own."""
        self._suspects = None
