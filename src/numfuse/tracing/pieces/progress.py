"""When a piece is worth compiling.

That is once NumPy has spent long enough on it. All counts start afresh with each outermost call, so what runs
natively, and with that the bits of the results, does not depend on earlier calls. Times are in nanoseconds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from numfuse.runtime.work import USUAL_ROUNDS
from numfuse.tracing.pieces.breaks import Failure
from numfuse.tracing.pieces.narrowing import Narrowing
from numfuse.tracing.pieces.piece import Estimate, Variant

# Patience. Little will do in a function that is called again and again. A script runs only once.
IN_A_STEP, IN_A_PROGRAM, IN_A_SCRIPT = 30_000, 2_000_000, 10_000_000
_SET_UP = 10  # times as much, for what runs once beside the loops of a program
_MOST_CHEAP_PIECES = 8  # of a step
_ALLOWANCE = 250_000_000  # for compiling that the call itself may never repay
_COMPILING_A_PIECE, _COMPILING_A_NODE = 10_000_000, 400_000
_TRACES_IN_A_COMPILE = 4
_FIRST_ROUND = 16  # NumPy's time for one counts so many times, since every later call loses it too
_FEW_VISITS = 2
_LIKELY_VISITS = 300  # to a statement that has more than one
BINDING = 100_000  # to new sizes
HANDING_OVER = 9_000  # a piece that takes NumPy less would lose by it, and by the hooks that it keeps busy

FIRST_WAIT, _BACK_OFF = 8, 4  # visits between two estimates, and by what factor that grows
_HOPELESS_VISITS = 1000
_LONGEST_CYCLE = 32  # of sizes that come back, as the levels of a multigrid do
_MOST_RETRACING, _A_TRACE = 1200, 80  # nodes, and what any trace counts for
_ENTRIES_TO_JUDGE, _FEW_ROUNDS, _MANY_ENTRIES = 16, 8, 200


class Budget:
    """Of one outermost call."""

    def __init__(self, patience: int) -> None:
        self.activity = 0  # grows whenever a piece runs, or comes nearer to being compiled
        self.tracing = 1.0  # of the usual allowance for one trace. Each that has used it up halves it
        self.failures: list[Failure] = []
        self._patience, self._is_step = patience, patience == IN_A_STEP
        self._may_split = not self._is_step
        self._allowance, self.compiled, self._most_repaid = _ALLOWANCE, 0, 0.0

    @property
    def was_close(self) -> bool:
        """Whether a call of much the same sizes might compile a piece."""
        return self.activity * self._most_repaid >= 0.5

    def repays(self, nanoseconds: float, size: int, repeats: bool, is_set_up: bool) -> float:
        """What part of the way to being compiled that much of NumPy's time brings a piece of `size` nodes."""
        patience = self._patience * (_SET_UP if is_set_up and not self._is_step else 1)
        excess = _compiling(size) - max(self._allowance, 0)
        is_repaid = nanoseconds * (_LIKELY_VISITS if repeats else 1) >= excess
        part = nanoseconds / (patience if is_repaid else max(excess, patience))
        self._most_repaid = max(part, self._most_repaid)
        return part

    def splits(self, estimate: Estimate, is_in_loop: bool) -> bool:
        """Whether a piece is left to its loops, as its long visits would not repay compiling it whole.

        The parts of a loop are not split again: they are visited more often than one estimate shows.
        """
        compiling = _compiling(estimate.variant.size)
        excess = compiling - max(self._allowance - compiling // _TRACES_IN_A_COMPILE, 0)
        is_long = estimate.variant.is_known and estimate.nanoseconds > _SET_UP * self._patience
        visits = _FEW_VISITS if estimate.variant.rolls or is_in_loop else 1
        splits = self._may_split and is_long and excess > visits * estimate.nanoseconds
        self._may_split &= not splits or visits == 1
        return splits

    def spend_on_tracing(self, size: int) -> None:
        """It counts even if the trace is from an earlier call."""
        self._allowance -= _compiling(size) // _TRACES_IN_A_COMPILE

    def spend(self, size: int) -> None:
        self._allowance -= _compiling(size)
        self.compiled += 1
        if self.compiled == _MOST_CHEAP_PIECES:
            self._patience = max(self._patience, IN_A_PROGRAM)


def _compiling(size: int) -> int:
    return _COMPILING_A_PIECE + _COMPILING_A_NODE * size


@dataclass(slots=True)
class Progress:
    """Of one piece, within one outermost call."""

    is_ripe: bool = False
    wait: int = 0  # visits until it is looked at again
    gains: bool = False  # by those
    waiting_for: Variant | None = None  # NumPy runs its statements meanwhile
    narrowing: Narrowing | None = None  # once its loop has been undone
    longest: int = 0  # of its loop's `Rounds`
    _credit: float = 0.0
    _next_wait: int = FIRST_WAIT
    _variants: set[int] = field(default_factory=set)  # by id
    _sizes: set[Any] = field(default_factory=set)
    _retracing: int = 0
    _entries: int = 0  # of a loop, and the rounds that they have begun
    _rounds: int = 0
    _gain: float = 0.0  # by those
    _for_a_round: float = 0.0
    _for_an_entry: float = 0.0

    @property
    def is_hopeless(self) -> bool:
        """Whether it has been too small for so long that even counting its visits is a loss."""
        return not self.gains and self._next_wait > _HOPELESS_VISITS

    def keeps_changing(self, variant: Variant) -> bool:
        """Whether something that the piece is specialised to seems to differ each time."""
        if id(variant) not in self._variants:
            self._retracing += bool(self._variants) * (_A_TRACE + variant.size)
            self._variants.add(id(variant))
        repaid = max(self._gain, 0) / _COMPILING_A_NODE
        return self._retracing > _MOST_RETRACING + repaid and len(self._variants) > 2

    def skips_first(self, estimate: Estimate, rounds: int | None) -> bool:
        """Whether NumPy takes a first visit or round, because kernels for its types would serve no other."""
        variant = estimate.variant
        share = 1 / ((rounds or USUAL_ROUNDS) if variant.rolls else 1)
        is_light = variant.is_known and estimate.nanoseconds * share * _FIRST_ROUND < _compiling(variant.size)
        if self.waiting_for or not variant.is_transient or not is_light:
            return False
        self.waiting_for = variant
        return True

    def ripen(self, budget: Budget, estimate: Estimate, repeats: bool, is_set_up: bool) -> None:
        """Count a visit. If that is not enough, count ahead those that need no look."""
        variant, nanoseconds, _, sizes = estimate
        is_new = bool(self._sizes) and sizes not in self._sizes  # as they may be at each visit
        nanoseconds -= BINDING * is_new
        self._sizes.add(sizes)
        if self.waiting_for is not variant:
            budget.spend_on_tracing(variant.size)
        before, self.gains = self.waiting_for, nanoseconds > HANDING_OVER
        repeats |= before is not None
        gain = budget.repays(nanoseconds, variant.size, repeats, is_set_up) if self.gains else 0.0
        self._credit += gain
        budget.activity += self.gains
        # The kernels of a large piece that has changed since the last look may never be used again.
        is_steady = before is None or before is variant or before.stops_early or before.is_transient
        is_affordable = variant.size < _MOST_RETRACING // 4 or nanoseconds > _compiling(variant.size)
        if self._credit >= 1 and (is_steady or is_affordable) and self.gains:
            self.is_ripe, self.waiting_for = True, None
            budget.spend(variant.size)
            return
        if is_new and -BINDING < nanoseconds - HANDING_OVER <= 0 and len(self._sizes) <= _LONGEST_CYCLE:
            self.waiting_for = variant  # the next visit may show that they come back
            return
        needed = max(math.ceil((1 - self._credit) / gain) - 1, 0) if gain else self._next_wait
        self.waiting_for, self.wait = variant, min(needed, self._next_wait)
        self._credit += self.wait * gain
        self._next_wait *= _BACK_OFF

    def note_rounds(self, estimate: Estimate, rounds: int) -> None:
        """The estimate is for that many, if the piece is a loop."""
        self._for_a_round = (estimate.nanoseconds + estimate.extra) / max(rounds, 1)
        self._for_an_entry = estimate.extra + HANDING_OVER

    def count_rounds(self, rounds: int) -> None:
        self._gain += rounds * self._for_a_round - self._for_an_entry
        self._entries += 1
        self._rounds += rounds

    def is_often_left(self, begun: int, left: int, sizes: Any) -> bool:
        """Count an entry that ends early. Most bind the loop to new sizes, so its body may be better off."""
        self.count_rounds(begun)
        self._gain -= self._for_a_round + BINDING * (sizes not in self._sizes)
        self._sizes.add(sizes)
        if self._entries < _ENTRIES_TO_JUDGE:
            return False
        is_often = self._entries == _ENTRIES_TO_JUDGE and self._rounds < _FEW_ROUNDS * self._entries
        return self._gain < 0 or (is_often and left * self._entries > _MANY_ENTRIES * self._rounds)
