"""What the parts of the tracer share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol

from numfuse.arrays.array import Array
from numfuse.arrays.symbols import Evaluator
from numfuse.errors import Source
from numfuse.frames import CallSite
from numfuse.tracing.guards import GuardBuilder
from numfuse.tracing.proxies import Handler
from numfuse.tracing.trace.counters import Counters


class Restart(BaseException):
    """The trace cannot be replayed. It has had no effect, so the call can start again in another mode."""

    def __init__(self, reason: str, source: Source, better_start: Any = None) -> None:
        self.reason, self.source = reason, source
        self.better_start = better_start  # a loop, at whose head a piece would have the real values
        self.stack: Sequence[CallSite] = ()  # if pieces may follow
        self.loop: Source | None = None  # the outermost, if what came before that is not to blame
        self.effort = 0  # that has gone into the trace


class Folder(Protocol):
    def is_constant(self, array: Array) -> bool: ...

    def value(self, array: Array, reason: str) -> Any: ...

    def as_number(self, operand: Any) -> Any: ...


class Scalars(Evaluator, Protocol):
    counters: Counters


class Trace(Protocol):
    """The tracer, as its parts see it. A part is handed those below it, and reaches those above from here."""

    package: str  # of the traced function, whose code counts as the user's
    guards: GuardBuilder
    stopped: Restart | None
    is_piece: bool
    has_pieces: bool  # plain Python can take over where the trace ends

    @property
    def can_run_regions(self) -> bool: ...

    @property
    def is_in_region(self) -> bool: ...

    @property
    def symbols(self) -> Scalars: ...

    @property
    def objects(self) -> Handler: ...

    @property
    def capture(self) -> Any: ...

    @property
    def packer(self) -> Any: ...

    @property
    def folder(self) -> Folder: ...

    def foresee(self, function: Any) -> None:
        """End the trace if the user's function is certain to."""

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def restart(self, reason: str, source: Source | None = None) -> NoReturn:
        """Abandon the trace."""

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        """Abandon the trace, and try again with those loops unrolled."""

    def stop(self, signal: Any) -> NoReturn: ...

    def before_effect(self, name: str) -> None:
        """Something outside, of that name, is about to be changed."""

    def descending(self) -> AbstractContextManager[None]:
        """Count a level of recursion through the tracer's own frames."""
