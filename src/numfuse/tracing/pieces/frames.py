"""Says at each statement of a plain frame whether a piece runs in its place, and hands the frame over."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

from numfuse.arrays.error_modes import errors_matter
from numfuse.runtime.work import USUAL_ROUNDS
from numfuse.tracing.bytecode.plain import PlainHooks, assign
from numfuse.tracing.capture.choices import UNBOUND
from numfuse.tracing.cost_model import TOO_LONG
from numfuse.tracing.pieces.breaks import Break
from numfuse.tracing.pieces.narrowing import Narrowing
from numfuse.tracing.pieces.piece import DECLINED, Variant
from numfuse.tracing.pieces.progress import BINDING, FIRST_WAIT, Budget, Progress
from numfuse.tracing.pieces.rounds import Rounds, rounds_of, skip
from numfuse.tracing.pieces.routines import Routine
from numfuse.tracing.pieces.tracing import UNDONE, TracedPiece

_IDLE_ROUNDS = 64
_IDLE_CALLS_OF_A_CALLBACK = 3000  # that it makes


class Idleness(dict[Any, tuple[int, int]]):
    """Finds the loops and the helpers that keep running with no piece."""

    def is_idle(self, key: Any, activity: int, limit: int = _IDLE_ROUNDS) -> bool:
        before, count = self.get(key, (activity, 0))
        if count < limit:
            self[key] = activity, count + 1 if before == activity else 0
        return count >= limit


class Frames:
    """All the frames of one function within one outermost call."""

    def __init__(self, routine: Routine, budget: Budget, resolve: Callable[[Any], Any]) -> None:
        self.routine, self._budget, self._resolve = routine, budget, resolve
        self.statements = routine.copy.statements
        self.breaks: dict[int, Break] = dict(routine.foreseen)
        self._starts = set(routine.starts)  # where a piece may yet start
        self.armed = set(self._starts)
        self._waiting: set[int] = set()  # the statements of pieces that are not ripe
        self._progress: dict[int, Progress] = {}
        self._loops = Idleness()
        self._failures_seen = 0
        self.activity = 0  # as the budget's, of its own pieces and of the helpers that it calls with hooks
        self.callbacks: list[types.FunctionType] = []  # clones that a solver holds, and does not resolve anew
        self.hooks = tuple(
            map(types.CellType, PlainHooks(self.armed, self.enter, self.resolve, self.is_idle))
        )

    # The hooks

    def resolve(self, function: Any, site: int | None) -> Any:
        """The helpers of a piece that is not ripe would be no riper, so they need not be traced."""
        resolved = function if site in self._waiting else self._resolve(function)
        self.activity += resolved is not function
        if self.callbacks and self._loops.is_idle(None, self.activity, _IDLE_CALLS_OF_A_CALLBACK):
            while self.callbacks:
                self.callbacks.pop().__code__ = self.routine.copy.bare_code
        return resolved

    def is_idle(self, head: int) -> bool:
        return self._loops.is_idle(head, self._budget.activity)

    def enter(self, iterator: Any, site: int, frame: types.FrameType | None = None) -> Any:
        progress = self._progress.get(site) or self._progress.setdefault(site, Progress())
        if progress.wait:
            progress.wait -= 1
            self._budget.activity += progress.gains
            self.activity += progress.gains
            return None
        self.activity += 1
        if iterator is None:
            rounds = None
        elif not (rounds := rounds_of(iterator)):
            return self._disarm(site)
        elif not rounds.length:
            return None
        else:
            progress.longest = max(progress.longest, rounds.length)
            rounds = rounds._replace(longest=progress.longest)
        if narrowing := progress.narrowing:
            if not (length := narrowing.next_length()):
                return None
            if not rounds or length < rounds.length:
                rounds = (rounds or Rounds(0))._replace(length=length, pauses=True)
        frame = frame or sys._getframe(1)
        variables, changed = frame.f_locals, {}
        try:
            args = (variables, rounds)
            if not (progress.is_ripe or self._ripen(site, progress, args)):
                return None
            if (outcomes := self.run(site, progress, args)) is DECLINED:
                return None
            if outcomes is UNDONE:
                return self._narrow(site, progress, rounds)
            _, target, changed, result = next(outcome for outcome in outcomes if outcome[0])
            if narrowing:
                self._note_gain(site, narrowing, args, target == site)
        finally:
            assign(frame, variables, {name: x for name, x in changed.items() if x is not UNBOUND})
        if target is None:
            return [result]
        if result is not None and not narrowing and not (rounds and rounds.pauses):
            sizes = self.routine.piece(site).replays.latest_sizes
            if progress.is_often_left(result, rounds.length if rounds else 0, sizes):
                self._disarm(site)
        if not rounds or iterator is None or (result is None and target != site):
            return target
        if result is None and not narrowing:
            progress.count_rounds(rounds.length)
        skip(iterator, result or rounds.length)
        return None if target == site and not rounds.pauses else target

    # Pieces

    def run(self, site: int, progress: Progress, args: tuple[Any, ...]) -> Any:
        piece = self.routine.piece(site)
        outcomes = piece.run(args, lambda args: self._trace(site, args))
        if (entry := piece.replays.latest) and progress.keeps_changing(entry.note):
            self.give_up(site, entry.note, is_undone=False)
        self._budget.activity += outcomes is not DECLINED
        return outcomes

    def _narrow(self, site: int, progress: Progress, rounds: Rounds | None) -> int | None:
        """Where to go on after a piece has been undone. A loop is tried again, for fewer rounds."""
        variant = self.routine.piece(site).replays.latest.note
        if variant.rolls:
            narrowing = progress.narrowing = progress.narrowing or Narrowing()
            if rounds:
                narrowing.failed(rounds.length)
            if not narrowing.is_losing:
                return site
        self.give_up(site, variant, is_undone=True)
        return None

    def _note_gain(self, site: int, narrowing: Narrowing, args: tuple[Any, ...], is_whole: bool) -> None:
        estimate = self.routine.piece(site).estimate(args, lambda args: None) if is_whole else None
        if estimate:
            narrowing.passed(args[1].length, estimate.nanoseconds / (estimate.extra + BINDING))
        else:
            narrowing.left()

    def give_up(self, site: int, variant: Variant, is_undone: bool) -> None:
        if not is_undone:  # or else its loops can find the round that has failed
            self._starts -= variant.covered
        self._leave_to_loops(site, variant)

    def _leave_to_loops(self, site: int, variant: Variant) -> None:
        """Of the statements of a piece, only its loops may start pieces from now on."""
        self._starts -= variant.covered.difference(self.statements.bodies)
        self._disarm(site)

    def _trace(self, site: int, args: tuple[Any, ...]) -> TracedPiece | None:
        return None if errors_matter() else self.routine.trace(site, self.breaks, args, self._budget.tracing)

    def _ripen(self, site: int, progress: Progress, args: tuple[Any, ...]) -> bool:
        self._learn_from_failures()
        if site not in self._starts:
            return False
        estimate = self.routine.piece(site).estimate(args, lambda args: self._trace(site, args))
        variant = estimate.variant if estimate else None
        found = (
            {key: each for key, each in variant.breaks.items() if key not in self.breaks} if variant else {}
        )
        self.breaks |= variant.breaks if variant else {}
        self._budget.failures += variant.failures if variant and found else ()
        self._budget.tracing /= 2 ** sum(each.reason == TOO_LONG for each in found.values())
        loops = self.statements.bodies
        is_in_body = any(site in body for body in loops.values())
        if not variant and errors_matter():
            progress.wait = FIRST_WAIT
        elif not estimate or not variant or not variant.work:
            self._disarm(site)
        elif progress.keeps_changing(variant):
            self.give_up(site, variant, is_undone=False)
        elif variant.work.loops and not variant.is_one_loop and self._budget.splits(estimate, is_in_body):
            self._leave_to_loops(site, variant)
        elif progress.skips_first(estimate, args[1].length if args[1] else None):
            self._rearm()
        else:
            is_in_loop = is_in_body and not variant.work.loops
            is_set_up = bool(loops) and not is_in_loop and not variant.work.loops
            repeats = is_in_loop or not variant.work.is_known
            progress.ripen(self._budget, estimate, repeats, is_set_up)
            progress.note_rounds(estimate, args[1].length if args[1] else USUAL_ROUNDS)
            if (rounds := args[1]) and not progress.is_ripe and not variant.stops_early:
                # The head of a `for` is visited in each round, and the estimate was for all of them.
                progress.wait = (progress.wait + 1) * (rounds.length + 1) - 1
            if progress.is_hopeless and not variant.work.loops:
                self._starts.discard(site)  # it still covers its statements
            self._rearm()
        return progress.is_ripe

    def _learn_from_failures(self) -> None:
        failures = self._budget.failures[self._failures_seen :]
        self._failures_seen += len(failures)
        for failure in (each for each in failures if each.at.file == self.routine.code.co_filename):
            if (site := failure.site_among(self.statements)) is not None:
                self.breaks.setdefault(site, failure.found)
                if not failure.may_start:
                    self._starts.discard(site)
                    self.armed.discard(site)

    def _disarm(self, site: int) -> None:
        self._starts.discard(site)
        self._progress[site].waiting_for = None
        self._rearm()

    def _rearm(self) -> None:
        """No piece starts inside one that is waiting, except at a loop of which that has only a guess."""
        covered: set[int] = set()
        self._waiting = set()
        for site, progress in list(self._progress.items()):
            if (variant := progress.waiting_for) and variant.work:
                covered |= variant.covered.difference(
                    [site], () if variant.is_known else self.statements.bodies
                )
                self._waiting.update(variant.covered if variant.is_known else ())
        self.armed.clear()
        self.armed.update(self._starts - covered)
