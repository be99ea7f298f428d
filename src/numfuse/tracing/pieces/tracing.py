"""Traces one piece: from a statement of a running function, on its variables, up to the next breaks.

The replay is called with the frame's variables, and at the head of a loop with the `Rounds` to run. It
gives a tuple of `Outcome`s, of which one has happened.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from numfuse.arrays.array import Array
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import Symbol, is_union, peek
from numfuse.graph.sizes import Int
from numfuse.tracing.attempts import trace_and_compile
from numfuse.tracing.bytecode.opcodes import ITERATOR_SLOTS, literal_ids
from numfuse.tracing.bytecode.plain import CELLS, PlainCopy
from numfuse.tracing.bytecode.resumable import Flow, Kind, Returned, Slot, State
from numfuse.tracing.capture import iteration
from numfuse.tracing.capture.conversion import NeedsTable
from numfuse.tracing.capture.merging import RETURN, Paths
from numfuse.tracing.cost_model import TOO_LONG
from numfuse.tracing.guards import ARGS
from numfuse.tracing.pieces.breaks import Break, Breaks, Failure
from numfuse.tracing.pieces.extent import Extent, extent_of
from numfuse.tracing.pieces.rounds import Form
from numfuse.tracing.replay import CompiledTrace
from numfuse.tracing.results import Template
from numfuse.tracing.trace.hooks import HOOKS
from numfuse.tracing.tracer import Options, Tracer

_MOST_ATTEMPTS = 8  # each finds one more break
UNDONE = object()  # what the replay gives if it has raised, and its writes have been rolled back

Outcome = tuple[Any, int | None, dict[str, Any], Any]
"""Whether it has happened; the statement to go on at, or None to return; the variables that have changed;
and the result, or the number of rounds that have been begun."""


class TracedPiece(NamedTuple):
    compiled: CompiledTrace  # it has no program if the first statement is a break
    tracer: Tracer
    covered: frozenset[int]  # the statements that it has run through
    breaks: Breaks  # that it has found
    failures: Sequence[Failure]
    rolls: bool
    stops_early: bool  # in the first rounds of the `for` at which it starts, whatever the data are
    is_transient: bool  # it leaves a variable with another type, and so may not serve its next visit


def trace_piece(
    copy: PlainCopy,
    namespace: dict[str, Any],
    start: int,
    known: Breaks,
    options: Options,
    args: tuple[Any, ...],
) -> TracedPiece | None:
    """None if the `known` breaks leave no piece there."""
    found: dict[int, Break] = {}
    failures: list[Failure] = []
    traced = None
    for _ in range(_MOST_ATTEMPTS):
        if not (extent := extent_of(copy.statements, start, known.keys() - {start} | found.keys())):
            break
        attempt = _Attempt(copy, namespace, start, extent, args)
        compiled, tracer = trace_and_compile(options, attempt.run, lambda *_: UNDONE)
        covered = frozenset(attempt.flow.trail) - extent.stops
        traced = TracedPiece(
            compiled,
            tracer,
            covered,
            found,
            failures,
            extent.rolls,
            attempt.stops_early,
            attempt.is_transient(tracer),
        )
        if not (restart := tracer.stopped):
            break
        site, cause = attempt.blame(tracer), Break(restart.source, restart.reason)
        found[start if site in found else site] = cause
        failures += Failure.along(restart, is_piece=True)
    return traced


class _WatchedFlow(Flow):
    """It notes the statements that it comes to, so as to know which one has failed."""

    def __init__(self, copy: PlainCopy, namespace: dict[str, Any]) -> None:
        super().__init__(copy.resumable(HOOKS), namespace)
        self._statements = copy.statements
        self.trail: dict[int, None] = {}  # the latest last
        self.failure: int | None = None
        self.is_merge = False  # what has failed is that of a branch's arms

    def run(self, state: State, stops: Container[int]) -> State | Returned:
        self.failure, self.is_merge, self._stops = None, False, stops
        self._note(self._statements.at[abs(state.site)])
        try:
            return super().run(state, self)
        except NeedsTable:  # which is no failure
            raise
        except BaseException:
            self.failure = next(reversed(self.trail))
            raise

    def __contains__(self, site: Any) -> bool:
        if site in self._stops:
            return True
        if site in self._statements:
            self._note(site)
        return False

    def _note(self, site: int) -> None:
        self.trail.pop(site, None)
        self.trail[site] = None

    def blame(self, site: int) -> None:
        if self.failure is None:
            is_loop = -site in self._statements.bodies  # a comprehension is only a part of a statement
            self.failure, self.is_merge = site if is_loop else self._statements.at[abs(site)], site > 0


class _Attempt:
    def __init__(
        self, copy: PlainCopy, namespace: dict[str, Any], start: int, extent: Extent, args: tuple[Any, ...]
    ) -> None:
        self.flow, self._statements = _WatchedFlow(copy, namespace), copy.statements
        self._namespace = namespace
        self._outcomes: tuple[Outcome, ...] = ()
        self._start, self._extent, (self._variables, self._rounds) = start, extent, args

    def run(self, tracer: Tracer) -> tuple[Outcome, ...]:
        self.flow.trail.clear()
        self.flow.failure, self._outcomes = None, ()
        tracer.interpreter.literals.update(literal_ids(self.flow.code))
        tracer.is_piece, tracer.undoes_errors = True, self._statements.is_protected(self._start)
        variables, rounds = tracer.guards.unpack(ARGS, 2)
        state, limit = self._state(tracer, variables), None
        if self._rounds:
            state, limit = self._with_rounds(tracer, state, rounds)
        elif self._extent.rolls:
            tracer.guards.require("{} is None", rounds)
        paths = tracer.capture.run_piece(self.flow, state, self._extent.stops, limit)
        self._outcomes = tuple(self._ends(tracer, state, paths))
        return self._outcomes

    def _state(self, tracer: Tracer, variables: str) -> State:
        """Only the variables that the piece names are guarded."""
        guards, wrapper, code = tracer.guards, tracer.wrapper, self.flow.code
        named, values = self._statements.variables(self._extent.statements), {}
        named.update((*code.co_varnames[:1], "__class__") if "super" in code.co_names else ())
        cells = {name: types.CellType() for name in self.flow.cells}
        for position, name in enumerate(cells):
            if name in named:
                path = guards.item(guards.item(variables, CELLS), position)
                cells[name] = wrapper.wrap_cell(self._variables[CELLS][position], path)
        for name in self.flow.live_at(self._start):
            if name in named and name not in cells and name in self._variables:
                values[name] = wrapper.wrap(self._variables[name], guards.item(variables, name))
            elif name in named and name not in cells and self._may_read(name):
                guards.require("{} not in {}", guards.constant(name), variables)
        self._mark_counters(tracer, values)
        values |= self.flow.latest(cells)
        stack: list[Any] = [None] * self._statements.graph.depths[self._start]  # it stops before it uses one
        if self._statements.is_for(self._start):
            stack[-ITERATOR_SLOTS:] = [Slot.EMPTY] * ITERATOR_SLOTS
        return State(
            self._start, Kind.LOOP if self._extent.rolls else Kind.BLOCK, values, tuple(stack), cells, []
        )

    def _may_read(self, name: str) -> bool:
        """If not, the trace for an unbound variable also serves once a round has bound it."""
        return self._statements.reads_first(self._start, self._extent.statements, name)

    def _mark_counters(self, tracer: Tracer, values: dict[str, Any]) -> None:
        """The ints that a plain loop around the piece changes must not bind it anew in each round."""
        statements, effects = self._statements, tracer.effects
        around = {site for body in statements.bodies.values() if self._start in body for site in body}
        changing = [values.get(name) for site in around for name in statements.assigned(site)]
        stored = statements.globals(around, "STORE") & statements.globals(self._extent.statements, "LOAD")
        for name in (name for name in sorted(stored) if type(self._namespace.get(name)) is int):
            changing.append(effects.log.load(effects.attributes.of_namespace(self._namespace, name)))
        tracer.symbols.counters.names.update(each.name for each in changing if type(each) is Symbol)

    def _with_rounds(self, tracer: Tracer, state: State, path: str) -> tuple[State, Int | None]:
        """The state with its iterator, and the number of rounds after which the loop pauses."""
        guards, (length, form, sources, pauses, longest) = tracer.guards, self._rounds
        paths = guards.unpack(path, len(self._rounds))
        guards.require("{} == {} and {} is {}", paths[1], guards.constant(form), paths[3], pauses)
        count = tracer.symbols.size(tracer.wrapper.symbol(length, paths[0]))
        if form is not None:
            usual = tracer.symbols.size(tracer.wrapper.symbol(longest, paths[4]))
            tracer.capture.usual_counts[self.flow.code, self._start] = usual
            wrapped = map(tracer.wrapper.wrap, sources, guards.unpack(paths[2], len(sources)))
            rest = iteration.rest(count, _items(form, wrapped))
            state = state._replace(stack=self.flow.with_iterator(state.stack, rest))
        return state, count if pauses else None

    def _ends(self, tracer: Tracer, state: State, paths: Paths) -> Iterator[Outcome]:
        assigned = set().union(*map(self._statements.assigned, self.flow.trail))
        for site, (flag, stack, names) in paths.exits.items():
            if site is RETURN:
                yield flag, None, {}, stack[0]
                continue
            if len(stack) > len(state.stack) + (self._start in self._statements.bodies):
                tracer.restart("it ends inside a block that it has entered")
            values = {name: paths.variables[name] for name in names if name in paths.variables}
            changed = {name: x for name, x in values.items() if x is not state.variables.get(name, self)}
            for name in assigned.difference(self.flow.live_at(site), state.cells):
                changed[name] = None  # its old value is to be freed, and the new one is not needed
                if _shows_when_freed(self._variables.get(name)) and name.isidentifier():
                    self.flow.failure = self._last_to_assign(name)
                    tracer.restart(f"it lets go of the {type(self._variables[name]).__name__} in {name}")
            is_exhausted = len(stack) < len(state.stack)
            begun = stack[-1] if len(stack) > len(state.stack) else None
            yield flag, self._start if is_exhausted else abs(site), changed, begun

    @property
    def stops_early(self) -> bool:
        return self._statements.is_for(self._start) and all(
            type(begun) is int for *_, begun in self._outcomes
        )

    def is_transient(self, tracer: Tracer) -> bool:
        """As where `t = 0` becomes a float, or an optimiser's state stops being None.

        A loop that runs to its end has no next visit, but may peel.
        """
        if (self.flow.code, self._start) in tracer.capture.regions.peeled:
            return True
        log = tracer.effects.log
        fills_state = any(x.initial is None and log.is_never_none(x) for x in log.changed)
        around = [body for body in self._statements.bodies.values() if self._start in body]
        for _, site, changed, _ in self._outcomes:
            if any(site in body for body in around):
                ints = (x for name, x in changed.items() if type(self._variables.get(name)) is int)
                if fills_state or tracer.capture.regions.with_twins or any(map(_is_real, ints)):
                    return True
        return False

    def blame(self, tracer: Tracer) -> int:
        """The statement to make a break of."""
        match tracer.stopped and tracer.stopped.better_start:
            case code, head if code is self.flow.code and abs(head) != self._start:
                return abs(head)
        if (site := self.flow.failure) is not None:
            if tracer.stopped and (rare := self._side_exit(site, tracer.stopped.reason)):
                return rare
            bodies = self._statements.bodies
            around = [head for head in bodies if site in bodies[head] and head in self._extent.statements]
            is_nest = len(around) > 1 and tracer.stopped is not None and tracer.stopped.reason == TOO_LONG
            return (
                -max(around, key=lambda head: len(bodies[head])) if is_nest else site
            )  # an inner one may roll
        values = (item for _, _, changed, _ in self._outcomes for item in changed.items())
        name = next((name for name, value in values if not _can_return(tracer, value)), "")
        return self._last_to_assign(name)

    def _side_exit(self, failure: int, reason: str) -> int | None:
        """A statement that few rounds may run, and without which the loop around it may yet be rolled."""
        statements, traced = self._statements, self._extent.statements
        heads = [head for head, body in statements.bodies.items() if abs(failure) in body and head in traced]
        if not heads:
            return None
        body = statements.bodies[head := max(heads)] & traced
        if failure < 0:  # as where it keeps snapshots
            sites = [*filter(statements.appends, body)] if "list" in reason else []
        else:  # the arm of an `if` with no `else`
            join = statements.graph.join(max(statements[failure].positions))
            ways = statements[failure].successors & body - {abs(join or 0)}
            arms = {site for site in ways if not statements.only_jumps(site)}
            sites = [*arms] if self.flow.is_merge and len(arms) == 1 else []
        return min((site for site in sites if statements.goes_round(head, [site])), default=None)

    def _last_to_assign(self, name: str) -> int:
        trail = list(self.flow.trail) or [self._start]
        return next((site for site in trail[::-1] if name in self._statements.assigned(site)), trail[-1])


def _items(form: Form, sources: Iterator[Any]) -> Callable[[Any], Any]:
    """A function for the item at each position."""
    if isinstance(form, tuple):
        parts = [_items(each, sources) for each in form]
        return lambda position: tuple(part(position) for part in parts)
    if isinstance(form, int):
        return functools.partial(iteration.nth, next(sources), form)
    array, first = next(sources), next(sources)
    return lambda position: array[iteration.nth(first, 1, position)]


def _is_real(value: Any) -> bool:
    return is_union(value) or type(value) is Array or type(peek(value)) is float


def _shows_when_freed(value: Any) -> bool:
    return hasattr(type(value), "__del__") or weakref.getweakrefcount(value) > 0


def _can_return(tracer: Tracer, value: Any) -> bool:
    token = current.set(tracer)
    try:
        Template(tracer).emit(value)
    except BaseException as signal:
        if signal is not tracer.stopped:
            raise
        return False
    finally:
        current.reset(token)
    return True
