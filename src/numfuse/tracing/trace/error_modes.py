"""Guards a trace on NumPy's floating-point error modes, and follows `np.errstate` blocks inside it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from numfuse.arrays import error_modes
from numfuse.arrays.float_errors import FloatErrorWatch
from numfuse.tracing.trace.context import Trace


class ErrorModes:
    def __init__(self, trace: Trace, heeds_filters: bool) -> None:
        self._trace = trace
        self.heeds_filters = heeds_filters  # whether a warnings filter may turn an error into an exception
        modes = error_modes.raising_modes() if heeds_filters else None
        # tests for the errors that would raise
        self.watch = FloatErrorWatch(modes, at_once=False) if modes else None
        constant = trace.guards.constant
        is_usual = f"{constant(error_modes.error_state)}() is {constant(error_modes.error_state())}"
        is_alike = f"not {constant(error_modes.errors_matter)}()"
        if heeds_filters:
            is_usual += f" and {constant(warnings)}.filters == {constant(error_modes.quiet_filters)}"
            is_alike += f" and {constant(error_modes.raising_modes)}() == {constant(modes)}"
        trace.guards.require("{1}" if modes else "({0}) or ({1})", is_usual, is_alike)

    def watching_apart(self) -> contextlib.AbstractContextManager[None]:
        """Keep the tests for errors in the region that they belong to."""
        return self._in_place_of(self.watch) if self.watch else contextlib.nullcontext()

    @contextlib.contextmanager
    def _in_place_of(self, outer: FloatErrorWatch) -> Iterator[None]:
        self.watch = inner = FloatErrorWatch(outer.modes, at_once=False)
        try:
            yield
            inner.finish()
        finally:
            self.watch = outer

    def errstate(self, **modes: str) -> ErrorState:
        if "all" in modes:
            modes = dict.fromkeys(np.geterr(), modes.pop("all")) | modes
        if modes.keys() - np.geterr().keys() or error_modes.needs_numpy(modes):
            self._trace.restart("np.errstate asks for floating-point errors, which only NumPy detects")
        return ErrorState(self, modes)


class ErrorState:
    """An `np.errstate` that only turns warnings on or off."""

    def __init__(self, errors: ErrorModes, modes: dict[str, str]) -> None:
        self._errors, self._modes = errors, modes

    def __enter__(self) -> None:
        if watch := self._errors.watch:
            self._outer, watch.modes = watch.modes, {**watch.modes, **self._modes}

    def __exit__(self, *_: Any) -> None:
        if watch := self._errors.watch:
            watch.modes = self._outer
