"""The replays of the piece that starts at one statement. They last from one call to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numfuse.arrays.recorder import LOOP_SUBGRAPH
from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.graph.blocks import Step, subgraphs_in, walk_steps
from numfuse.graph.opcodes import Opcode
from numfuse.graph.subgraphs import Subgraph
from numfuse.runtime.work import Work, work_of
from numfuse.tracing.pieces.breaks import Breaks, Failure
from numfuse.tracing.pieces.tracing import TracedPiece
from numfuse.tracing.replays import Replay, Replays

Trace = Callable[[tuple[Any, ...]], TracedPiece | None]
_SMALL = 4096  # elements. Loops over no more may be one kernel, in which nothing is shared
_A_GUARD, _A_CALL_BACK = 100, 6_000  # nanoseconds
_AN_ITEM = 80  # passes over an element, for which a list's item is put into an array
DECLINED = object()  # the statement has to run plainly this time


class Variant(NamedTuple):
    """What is kept with each cache entry."""

    work: Work | None  # None if the first statement is a break
    size: int  # nodes
    extra: Work  # its guards, calling back to NumPy, converting lists, and saving arrays to put back
    covered: frozenset[int]
    breaks: Breaks
    failures: Sequence[Failure]
    rolls: bool  # the loop at whose head it starts
    stops_early: bool
    is_transient: bool
    steps: Sequence[Step]  # when explaining

    @property
    def is_one_loop(self) -> bool:
        return bool(self.work and self.rolls and not any(body.loops for _, body in self.work.loops))

    @property
    def is_known(self) -> bool:
        """Whether its estimate for one visit, or for one round of its own loop, is more than a guess."""
        parts = [body for _, body in self.work.loops] if self.work and self.rolls else [self.work]
        return all(each and each.is_known for each in parts)


class Estimate(NamedTuple):
    variant: Variant
    nanoseconds: float  # NumPy's, less our extra work
    extra: float
    sizes: tuple[int, ...]


class Piece:
    def __init__(self, counted: Callable[..., Any]) -> None:
        self.replays = Replays(lambda args, kwargs: MISS, counted)
        self._latest: Estimate | None = None

    def estimate(self, args: tuple[Any, ...], trace: Trace) -> Estimate | None:
        """For the variant that serves these arguments. Nothing is compiled or run."""
        found = self.replays.find(args) or ((replay := self._add(args, trace)) and replay.find(args))
        if not found:
            return None
        variant, values = found
        latest, sizes = self._latest, tuple(values)
        if not (latest and latest.variant is variant and latest.sizes == sizes):
            extra = variant.extra.nanoseconds(values)
            gain = variant.work.nanoseconds(values) - extra if variant.work else 0.0
            latest = self._latest = Estimate(variant, gain, extra, sizes)
        return latest

    def run(self, args: tuple[Any, ...], trace: Trace) -> Any:
        outcomes = self.replays.attempt(args, {})
        if outcomes is MISS and (replay := self._add(args, trace)):
            outcomes = replay.attempt(*args)
        return DECLINED if outcomes is MISS else outcomes

    def _add(self, args: tuple[Any, ...], trace: Trace) -> Replay | None:
        if not (traced := trace(args)):
            return None
        compiled, tracer, covered, breaks, failures, rolls, stops_early, is_transient = traced
        containers = tracer.effects.containers
        is_on_lists = bool(containers.tables and containers.tables.items)
        work = None if tracer.stopped else work_of(compiled.subgraphs, is_on_lists=is_on_lists)
        extra = _A_GUARD * compiled.source.count("\n") + _A_CALL_BACK * _calls_back(compiled.subgraphs)
        converted = [*containers.converted, *(containers.tables.converted if containers.tables else ())]
        converted *= not tracer.stopped  # whose sizes are not kept
        variant = Variant(
            work,
            _size_of(compiled.subgraphs),
            Work(
                extra,
                [*((node.shape, 1) for node in compiled.saved), *((x, _AN_ITEM) for x in converted)],
                [],
            ),
            covered,
            breaks,
            failures,
            rolls,
            stops_early,
            is_transient,
            compiled.subgraphs if tracer.explaining else (),
        )
        tracer.release()
        compiled = compiled._replace(entry=compiled.entry._replace(note=variant))
        return self.replays.add(compiled, lambda *_: DECLINED)


def _calls_back(steps: Sequence[Step]) -> int:
    nodes = (node for step in subgraphs_in(steps) for node in step.nodes)
    return sum(node.opcode is Opcode.OPAQUE and node.attr.name != "matmul" for node in nodes)


def _size_of(steps: Sequence[Step]) -> int:
    """The nodes that have to be compiled. Like subgraphs on large arrays share their kernels."""
    size, seen = 0, set()
    for step in walk_steps(steps):
        key = (
            step.graph_key.generalised()[0]
            if isinstance(step, Subgraph) and len(step.nodes) >= LOOP_SUBGRAPH
            else id(step)
        )
        is_shared = key in seen and any(node.layout.size > _SMALL for node in step.outputs)
        size += 0 if is_shared else len(step.nodes)
        seen.add(key)
    return size
