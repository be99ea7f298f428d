"""The calls of one jitted function that are not replayed whole."""

from __future__ import annotations

import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numfuse.caches import Cache
from numfuse.tracing.callables import contents_of
from numfuse.tracing.footprint import LARGE, Footprint
from numfuse.tracing.pieces.breaks import Failure
from numfuse.tracing.pieces.call import PiecewiseCall
from numfuse.tracing.pieces.progress import IN_A_PROGRAM, IN_A_SCRIPT, IN_A_STEP
from numfuse.tracing.pieces.routines import Routines
from numfuse.tracing.tracer import Options

_OUTGROWN = 8  # a call that takes this many times as long as when it was judged too small is judged again


class Piecewise:
    def __init__(self, function: Any, options: Options, counted: Callable[..., Any]) -> None:
        self._function, self.routines = function, Routines(options, counted)
        self._footprint: Footprint | None = None
        # The seconds that such a call took, and its ints if others might have made a piece worth compiling.
        self._too_small: Cache[tuple[float, list[int] | None]] = Cache(256)
        self._is_running_plainly = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], failures: Sequence[Failure]) -> Any:
        """Run in pieces, unless a call like it had none."""
        key, ints = (self._footprint and self._footprint.key(self._function, args, kwargs)) or (None, [])
        (seconds, only_for), start = self._too_small.get(key) or (None, None), time.perf_counter()
        seconds = seconds if only_for in (None, ints) else None
        if seconds is not None and not self._is_running_plainly:  # recursion in pieces adds no frames
            self._is_running_plainly = True
            try:
                result = self._function(*args, **kwargs)
            finally:
                self._is_running_plainly = False
            if time.perf_counter() - start > _OUTGROWN * seconds:
                self._too_small.discard(key)
            return result
        call = PiecewiseCall(self.routines, patience_for(self._function, self.routines, args, kwargs))
        call.budget.failures += failures
        result = call.run(self._function, args, kwargs)
        if not call.budget.compiled:
            self._footprint = self._footprint or Footprint(self.routines.options.package)
            if self._footprint.learn((each.code, each.namespace) for each in call.routines):
                self._too_small.clear()
            elif key is not None:
                self._too_small.put(
                    key, (time.perf_counter() - start, ints if call.budget.was_close else None)
                )
        return result


def script_runner(options: Options) -> Callable[[types.FunctionType], Any]:
    routines = Routines(options, lambda function, *args: function(*args))
    return lambda function: PiecewiseCall(routines, IN_A_SCRIPT).run(function, (), {})


def patience_for(function: Any, routines: Routines, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """A program's step names a large array, or has arguments and no loop. A whole program makes its own."""
    given = [*args, *kwargs.values(), *[function] * (type(function) is types.MethodType)]
    function, has_loops = getattr(function, "__func__", function), False
    named: list[Any] = []
    if type(function) is types.FunctionType and (routine := routines.of(function)):
        named += map(routine.namespace.get, routine.code.co_names)
        named += (value for cell in function.__closure__ or () for value in contents_of(cell))
        has_loops = bool(routine.copy.statements.bodies)
    has_large = any(
        type(value) is np.ndarray and value.size >= LARGE for value in given + named * (not has_loops)
    )
    return IN_A_STEP if has_large or (given and not has_loops) else IN_A_PROGRAM
