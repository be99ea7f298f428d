"""The array of a list that a loop has filled with a number of rows that the data decide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import expect
from numfuse.arrays.operands import as_array
from numfuse.arrays.padded.joining import concatenate
from numfuse.arrays.recorder import current
from numfuse.errors import Unsupported
from numfuse.tracing.proxies import StandIn

_AHEAD = "arrays of lists"  # a hint, which has them made where the code asks for them


class ReturnedArray(StandIn):
    """If it is only returned, NumPy makes it after the native call. Any other use gets a padded array."""

    __slots__ = ("_array", "_list", "_regions", "_runs")

    def __init__(self, items: StandIn, runs: Callable[[], Sequence[Any]]) -> None:
        """Each of the `runs` is a list, or the array of one."""
        super().__init__(items._handler, np.empty(0), None)
        tracer: Any = current.get()
        self._list, self._runs, self._regions = items, runs, [*tracer.capture.regions.open]
        self._array: Any = _joined(runs) if tracer.effects.log.has_hint(_AHEAD) else None

    def _padded(self) -> Any:
        tracer: Any = current.get()
        if self._array is None and not tracer.effects.log.has_hint(_AHEAD):
            if tracer.capture.regions.open != self._regions:  # it would be out of scope afterwards
                tracer.effects.log.retrace_with(_AHEAD)
            self._array = _joined(self._runs)
        return self._list.concrete() if self._array is None else self._array

    def concrete(self) -> Any:
        length = self.length()
        with varying.composing():
            expect(as_array(length) > 0)  # or else it has another shape
        return self._array

    def length(self) -> Any:
        return self._padded().rows

    def attribute(self, name: str) -> Any:
        return self._handler.attribute(self.concrete(), name)

    def parts(self) -> Sequence[Any]:
        return (self._array,)

    def deferred(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        raise NotImplementedError

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        if self._array is None:
            return self.deferred(emit, rows, constant)
        return f"({emit(self._array)} if {emit(self.length())} else {constant(np.array)}([]))"


def _joined(runs: Callable[[], Sequence[Any]]) -> Array | None:
    recorder = current.get()
    if recorder.tape or recorder.device:
        return None
    with varying.composing():
        try:
            pieces = [recorder.call(np.array, [x], NO_KEYWORDS) if type(x) is list else x for x in runs()]
            return concatenate(None, pieces) if len({each.dtype for each in pieces}) == 1 else None
        except (Unsupported, ValueError):
            return None
