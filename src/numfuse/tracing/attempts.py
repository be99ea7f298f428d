"""Traces a call, again with more loops unrolled if need be, and compiles what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from numfuse import signals
from numfuse.tracing.capture.refusals import Retrace
from numfuse.tracing.collector import without_collections
from numfuse.tracing.replay import CompiledTrace, compile_restart, compile_trace
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.trace.hooks import HOOKS
from numfuse.tracing.tracer import Options, Tracer


@signals.isolated
@signals.delivered()  # a trace catches whatever the user's code raises
@without_collections()
def trace_and_compile(
    options: Options, run: Callable[[Tracer], Any], repeat: Callable[..., Any]
) -> tuple[CompiledTrace, Tracer]:
    """`run` makes the call on a tracer. A replay that has been rolled back calls `repeat` instead."""
    unrolled: frozenset[Hashable] = frozenset()
    while True:
        tracer = Tracer(options, HOOKS, unrolled)
        try:
            return compile_trace(tracer, repeat, tracer.trace(run)), tracer
        except Retrace as retrace:
            unrolled |= retrace.loops
        except Restart as restart:
            planner, reason = tracer.planner, f"{restart.reason} ({restart.source})"
            if planner and (other_way := planner.give_up(reason, restart.__context__)):
                unrolled |= {other_way}
                continue
            restart.__traceback__ = restart.__context__ = None  # its frames hold the arguments
            return compile_restart(tracer), tracer
