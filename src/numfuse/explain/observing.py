"""Watches a call that runs in pieces: which of them run, which breaks are met, and where the time goes."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numfuse.errors import NOWHERE, Source
from numfuse.tracing.jit import Jitted
from numfuse.tracing.pieces.breaks import Break, Failure
from numfuse.tracing.pieces.call import PiecewiseCall
from numfuse.tracing.pieces.frames import Frames
from numfuse.tracing.pieces.outermost import patience_for
from numfuse.tracing.pieces.piece import DECLINED, Variant
from numfuse.tracing.pieces.progress import Progress
from numfuse.tracing.pieces.routines import Routine, Routines
from numfuse.tracing.pieces.tracing import UNDONE
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.tracer import Options

_CHANGING = "it was traced again and again, as a value that it is specialised to keeps changing"
_UNDONE = "its compiled code met an error or a number that it cannot hold, and was undone"


class Span(NamedTuple):
    """Lines that time is put down to."""

    first: Source
    last: int
    is_compiled: bool = False


COMPILING = Span(NOWHERE, 0)


class Observer:
    def __init__(self, options: Options, counted: Callable[..., Any]) -> None:
        self.routines = Routines(options._replace(explaining=True), self._compiling(counted))
        self.seconds: defaultdict[Span, float] = defaultdict(float)
        self.runs: Counter[int] = Counter()
        self.variants: dict[int, Variant] = {}
        self.breaks: dict[Break, None] = {}
        self.causes: dict[Source, Break] = {}  # of each statement that is a break
        self._span, self._since = COMPILING, time.perf_counter()

    def call(self, patience: int) -> PiecewiseCall:
        return _ObservedCall(self, patience)

    def move_to(self, span: Span) -> Span:
        """Put the time since the last move down to where that led. Returns that."""
        now, before = time.perf_counter(), self._span
        self.seconds[before] += now - self._since
        self._span, self._since = span, now
        return before

    @contextlib.contextmanager
    def within(self, span: Span | None = None) -> Iterator[None]:
        before = self.move_to(span or self._span)
        try:
            yield
        finally:
            self.move_to(before)

    def _compiling(self, counted: Callable[..., Any]) -> Callable[..., Any]:
        return self.within(COMPILING)(counted)


def observe(
    jitted: Jitted[..., Any], stopped: Restart, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Observer:
    """Make the call as `jitted` would, with traces of its own."""
    observer = Observer(jitted.options(), jitted.counted)
    call = observer.call(patience_for(function, observer.routines, args, kwargs))
    call.budget.failures += Failure.along(stopped, is_piece=False)
    call.run(function, args, kwargs)
    return observer


class _ObservedCall(PiecewiseCall):
    def __init__(self, observer: Observer, patience: int) -> None:
        super().__init__(observer.routines, patience)
        self._observer = observer

    def frames_of(self, routine: Routine) -> Frames:
        return _ObservedFrames(self._observer, self, routine)

    def clone(self, function: types.FunctionType, routine: Routine) -> Any:
        """The time after it returns is its caller's again."""
        with self._observer.within(COMPILING):
            clone = super().clone(function, routine)
        return functools.wraps(function)(self._observer.within()(clone))


class _ObservedFrames(Frames):
    def __init__(self, observer: Observer, call: PiecewiseCall, routine: Routine) -> None:
        super().__init__(routine, call.budget, call.resolve)
        self._observer = observer
        self.hooks = (types.CellType(self.statements), *self.hooks[1:])  # every statement asks

    def _source(self, site: int) -> Source:
        return Source(self.routine.code.co_filename, self.statements[site].line)

    def _span(self, sites: Any, is_compiled: bool = False) -> Span:
        lines = [self.statements[site].line for site in sites]
        return Span(Source(self.routine.code.co_filename, min(lines)), max(lines), is_compiled)

    def is_idle(self, head: int) -> bool:
        if (is_idle := super().is_idle(head)) and head in self.statements.bodies:
            self._observer.move_to(self._span(self.statements.bodies[head]))
        return is_idle

    def enter(self, iterator: Any, site: int, frame: types.FrameType | None = None) -> Any:
        self._observer.move_to(self._span([site]))
        answer = super().enter(iterator, site, sys._getframe(1)) if site in self.armed else None
        if answer is None and (found := self.breaks.get(site) or self.breaks.get(-site)):
            self._note(site, found)
        return answer

    def run(self, site: int, progress: Progress, args: tuple[Any, ...]) -> Any:
        observer, running = self._observer, Span(self._source(site), 0, True)
        with observer.within(running):
            outcomes = super().run(site, progress, args)
        seconds = observer.seconds.pop(running)
        if outcomes is not DECLINED and outcomes is not UNDONE:
            variant = self.routine.piece(site).replays.latest.note
            observer.variants[id(variant)] = variant
            observer.runs[id(variant)] += 1
            observer.seconds[self._span(variant.covered | {site}, True)] += seconds
        return outcomes

    def give_up(self, site: int, variant: Variant, is_undone: bool) -> None:
        super().give_up(site, variant, is_undone)
        self._note(site, Break(self._source(site), _UNDONE if is_undone else _CHANGING))

    def _note(self, site: int, found: Break) -> None:
        self._observer.breaks[found] = None
        self._observer.causes[self._source(site)] = found
