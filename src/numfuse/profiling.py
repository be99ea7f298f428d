"""`profile`: where a call's time goes, line by line, and what keeps each line from being compiled."""

from __future__ import annotations

import contextlib
import random
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from numfuse.arrays.interop import tensors
from numfuse.errors import NOWHERE, Source
from numfuse.explain.agreement import disagreement
from numfuse.explain.analysis import as_jitted, copied, explain
from numfuse.explain.entries import Break
from numfuse.explain.observing import COMPILING, Observer, observe
from numfuse.explain.profiles import Profile, ProfileRow
from numfuse.pickling import publish
from numfuse.scripts import OPTIONS, Runner
from numfuse.tracing.jit import Jitted
from numfuse.tracing.pieces.progress import IN_A_SCRIPT


def profile(function: Any, /, *args: Any, **kwargs: Any) -> Profile:
    """Time `function(*args, **kwargs)` by source line under `jit`, and compare it with plain NumPy.

    It is called several times, on copies of the arguments and from the same state of the global random
    generators. Its other effects happen each time.
    """
    given, args, kwargs = as_jitted(function, *tensors.as_arrays((args, kwargs)))
    if type(method := given.__wrapped__) is types.MethodType:  # its object is an argument like the others
        given, args = type(given)(method.__func__, given.strict, given.device), (method.__self__, *args)
    original = (given.__wrapped__, args, kwargs)
    with _same_draws() as rewind:

        def timed(call: Callable[..., Any]) -> tuple[float, Any]:
            """The seconds, and the result with what has become of the arguments."""
            rewind()
            inner, own_args, own_kwargs = copied(original)
            start = time.perf_counter()
            result = call(inner, own_args, own_kwargs)
            return time.perf_counter() - start, (result, own_args, own_kwargs)

        jitted = type(given)(given.__wrapped__, given.strict, given.device)  # which has traced nothing yet
        first, result = timed(lambda _, args, kwargs: jitted(*args, **kwargs))
        later, _ = timed(lambda _, args, kwargs: jitted(*args, **kwargs))
        _, (found, *_) = timed(lambda _, args, kwargs: _by_line(jitted, later, args, kwargs))
        found = replace(found, first_call=first, seconds=later)
        if not jitted.can_run_plainly:
            return found
        plain, expected = timed(lambda inner, args, kwargs: inner(*args, **kwargs))
    difference = disagreement(result, expected)
    return replace(found, numpy_seconds=plain, agrees=not difference, difference=difference)


def profile_script(run_script: Callable[[Runner], Any], show: Callable[[Profile], Any]) -> None:
    """Show the profile of top-level code, which runs once, even if that exits or is interrupted."""
    observer = Observer(OPTIONS, lambda function, *args: function(*args))
    start = time.perf_counter()
    observer.move_to(_IMPORTS)

    def run(function: types.FunctionType) -> None:
        with observer.within(COMPILING):
            observer.call(IN_A_SCRIPT).run(function, (), {})

    try:
        run_script(run)
    finally:
        observer.move_to(_IMPORTS)
        seconds = time.perf_counter() - start
        show(replace(_observed(observer), seconds=seconds, compiling=observer.seconds[COMPILING]))


_IMPORTS = COMPILING._replace(last=-1)


def _by_line(
    jitted: Jitted[..., Any], seconds: float, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Profile:
    _, tracer = jitted.trace_call(args, kwargs)
    if tracer.stopped and jitted.runs_in_pieces and not tracer.arrays.device_owner:
        return _observed(observe(jitted, tracer.stopped, jitted.__wrapped__, args, kwargs))
    report = explain(jitted, *args, **kwargs)
    lines = sorted({line for kernel in report.kernels for line in kernel.lines})
    code = getattr(getattr(jitted.__wrapped__, "__func__", jitted.__wrapped__), "__code__", None)
    own = [line for line in lines if not code or line.file == code.co_filename] or lines or [NOWHERE]
    row = ProfileRow(own[0], own[-1].line, seconds, bool(report.kernels), report.reason)
    return Profile((row,), tuple(report.breaks))


def _observed(observer: Observer) -> Profile:
    def why(source: Source) -> str:
        return cause.reason if (cause := observer.causes.get(source)) else ""

    rows = [
        ProfileRow(
            span.first, span.last, seconds, span.is_compiled, "" if span.is_compiled else why(span.first)
        )
        for span, seconds in observer.seconds.items()
        if span != COMPILING
    ]
    return Profile(tuple(sorted(rows)), tuple(Break(*source, reason) for source, reason in observer.breaks))


@contextlib.contextmanager
def _same_draws() -> Iterator[Callable[[], None]]:
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()

    def rewind() -> None:
        np.random.set_state(numpys)
        random.setstate(pythons)

    try:
        yield rewind
    finally:
        rewind()


publish("numfuse", [profile, Profile, ProfileRow, Break])
