"""Steps through a function from one loop or branch to the next, and hands each over to be recorded."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol, cast

from numfuse.arrays import varying
from numfuse.arrays.checks import expect
from numfuse.arrays.primitives import scalar_on
from numfuse.arrays.recorder import Check
from numfuse.arrays.symbols import Symbol
from numfuse.errors import Source
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int
from numfuse.signals import reraise_interrupt
from numfuse.tracing.bytecode.resumable import Flow, IsNone, Kind, Returned, State
from numfuse.tracing.capture import catching
from numfuse.tracing.capture.branches import BranchRecorder
from numfuse.tracing.capture.catching import Run, Undecided
from numfuse.tracing.capture.choices import UNBOUND, Choice
from numfuse.tracing.capture.conversion import NeedsTable
from numfuse.tracing.capture.generators import Call, Consumer, Frame
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.iteration import Iteration
from numfuse.tracing.capture.lists import table_hint
from numfuse.tracing.capture.loops import LoopInfo, LoopRecorder, PreferUnrolled
from numfuse.tracing.capture.merging import RETURN, Exit, Paths, Snapshot
from numfuse.tracing.capture.number_lists import NumberList
from numfuse.tracing.capture.recording import Regions
from numfuse.tracing.capture.refusals import Aliased, GiveUp, Grown, Mismatch, Refusal, Resized, long_hint
from numfuse.tracing.capture.swapping import ListSwapper, variables_of
from numfuse.tracing.cost_model import TOO_HEAVY
from numfuse.tracing.proxies import Proxy, StandIn
from numfuse.tracing.trace.context import Restart


class Loops(Protocol):
    """Says which loops to roll, and learns of those that cannot be."""

    has_pieces: bool

    def wants_loop(self, key: Hashable, iterator: Any) -> bool: ...

    def must_roll(self, key: Hashable, iterator: Iteration) -> bool: ...

    def feeder(self, iterator: Iteration) -> Call | None: ...

    def has_given_up(self, key: Hashable) -> bool: ...

    def note_unrolled(self, key: tuple[Any, int], is_while: bool) -> None: ...

    def attempt(self, record: Callable[[], Paths]) -> Paths | None: ...

    def rolling(
        self, key: Hashable, count: Any, source: Source
    ) -> contextlib.AbstractContextManager[None]: ...


Arm = tuple[Paths, Callable[[Paths], Paths]]  # where it starts, and how it goes on from there
Stops = frozenset[Any]  # sites, and RETURN
_STACK = ".stack"
_MOST_PEELED = 3  # rounds that are recorded ahead of a loop, until its types and aliases stay as they are


class Driver:
    """For the rest of one call of one function, or as far as the `ends` of a piece."""

    def __init__(
        self, regions: Regions, loops: Loops, flow: Flow, state: State, held: Heap, ends: Stops = frozenset()
    ) -> None:
        self._regions, self._loops, self._flow, self._first, self._held = regions, loops, flow, state, held
        self._rounds: list[tuple[dict[str, Any], Stops]] = []  # the open ones: first values, and ends
        self._catches = loops.has_given_up(catching.HINT)
        self._ends, self._lists = ends, ListSwapper(regions, held)

    def paths(self, limit: Int | None = None) -> Paths:
        """With a `limit` of rounds, the loop at which it starts pauses after those."""
        self._limit = limit
        pauses = set() if limit is None else {-self._first.site}
        paths = self._advance(self._first, self._ends | {RETURN, *pauses})
        if not paths.exits:
            raise Refusal("every way through it raises")
        return paths._replace(variables=_bound(paths.variables))

    def result(self) -> Any:
        return self.paths().exits[RETURN].stack[0]

    def _paths(self, state: State | Returned) -> Paths:
        if isinstance(state, Returned):
            return Paths({}, {RETURN: Exit(True, (state.value,), frozenset())})
        unbound = (name for name in self._flow.live_at(state.site) if name not in state.cells)
        variables = dict.fromkeys(unbound, UNBOUND) | state.variables
        return Paths(variables, {state.site: Exit(True, state.stack, frozenset(variables))})

    def _state(self, paths: Paths, kind: Kind = Kind.BLOCK) -> State:
        ((site, only),) = paths.exits.items()
        return self._first._replace(
            site=cast(int, site), kind=kind, variables=_bound(paths.variables), stack=only.stack
        )

    def _heap(self, paths: Paths, with_rounds: bool = True) -> Heap:
        """It has the lists that the open rounds began with, since those may yet be refilled."""
        first = [
            x for before, _ in self._rounds * with_rounds for x in before.values() if type(x) is NumberList
        ]
        heap = Heap([*paths.roots(), *first, *self._first.cells.values(), self._regions.host.effects.log])
        if heap.has_iterator:
            raise Refusal("a variable holds an iterator")
        return heap

    def _advance(self, state: State, stops: Stops) -> Paths:
        """Follow every way from `state` to one of `stops`."""
        while True:
            if state.kind is Kind.BLOCK:
                stopped = self._run(state, stops) if self._catches else self._flow.run(state, stops)
                if isinstance(stopped, Paths):
                    return stopped
                if isinstance(stopped, Returned) or stopped.kind is Kind.BLOCK:
                    return self._paths(stopped)
                state = stopped
            inner = stops | {self._flow.join(state.site)}
            paths = self._branch(state, inner) if state.kind is Kind.BRANCH else self._loop(state)
            if state.kind is Kind.LOOP:
                paths = self._proceed(paths, inner if len(paths.exits) > 1 else frozenset(paths.exits))
            if len(paths.exits) != 1 or stops.issuperset(paths.exits):
                return self._proceed(paths, stops)
            state = self._state(paths)

    def _proceed(self, paths: Paths, stops: Stops) -> Paths:
        """Go on from each exit that is not yet at one of `stops`."""
        site = next((site for site in paths.exits if site not in stops), RETURN)
        if site is RETURN:
            return paths
        return self._split(paths, site, lambda one: self._advance(self._state(one), stops), stops)

    def _split(self, paths: Paths, site: int, go_on: Callable[[Paths], Paths], stops: Stops) -> Paths:
        """Take one exit in one way, and the others to `stops`."""
        if len(paths.exits) == 1:
            return go_on(paths)
        others = paths.only(paths.exits.keys() - {site})
        flag, one = paths.exits[site].flag, paths.only({site})
        return self._fork(site, flag, paths, (one, go_on), (others, lambda each: self._proceed(each, stops)))

    def _fork(self, site: int, condition: Any, paths: Paths, *arms: Arm) -> Paths:
        source = self._regions.host.graph.source = self._flow.source(site)
        key, ways = (self._flow.code, site), [functools.partial(self._take, *arm) for arm in arms]
        start = Snapshot(paths, self._heap(paths))
        try:
            with self._regions.branching(key), self._regions.lists.holding(start.heap):
                try:
                    merged = BranchRecorder(self._regions, condition, start.heap, self._held).record(
                        key, source, ways
                    )
                except Grown as grown:
                    self._lists.ask_for_tables(grown, may_stack=False)
                    raise
        except NeedsTable as need:
            loops = frozenset((self._flow.code, head) for head in self._flow.loops_at(site))
            return self._fork(site, condition, self._lists.converted(need, start, loops), *arms)
        except Refusal as refusal:
            refusal.args = (*refusal.args, source)[:2]
            self._flow.blame(site)
            raise
        return ways[merged]() if isinstance(merged, int) else merged

    def _take(self, paths: Paths, go_on: Callable[[Paths], Paths]) -> Paths:
        """An arm that only raises may do so in any way, as with a message made of the data."""
        paths, flow = self._lists.swapped(paths), self._flow
        if not all(
            site is not RETURN and flow.only_raises(site) and not flow.loops_at(site) for site in paths.exits
        ):
            return self._lists_in_place(go_on(paths))
        if (ended := self._loops.attempt(lambda: go_on(paths))) is None:
            raise GiveUp
        return ended

    def _lists_in_place(self, paths: Paths) -> Paths:
        """Each way through a round has to end with the lists that it began with."""
        before, stops = self._rounds[-1] if self._rounds else ({}, frozenset())
        if not paths.exits or not stops.issuperset(paths.exits):
            return paths
        reach = functools.partial(self._heap, with_rounds=False)
        return self._lists.kept_in_place(before, paths, self._first.cells, reach)

    def _branch(self, state: State, stops: Stops) -> Paths:
        condition, *states = self._flow.arms(state)
        condition, states = _narrowed(condition, states)
        if (
            states[0].site not in stops
            and self._enters_while(states[0])
            and len(states[0].stack) == len(states[1].stack)
        ):
            return self._proceed(self._guarded_loop(condition, *states), stops)
        alarms = [self._flow.is_alarm(each.site) for each in states]
        if self._loops.has_pieces and not self._ends and alarms.count(True) == 1:
            # It would be a break in all the callers. If it is taken after all, their pieces see to it.
            with varying.composing():
                holds = scalar_on(varying.truth(condition))
                expect(~holds if alarms[0] else holds)
            return self._proceed(self._paths(states[alarms[0]]), stops)
        arms = [(self._paths(each), functools.partial(self._proceed, stops=stops)) for each in states]
        return self._fork(state.site, condition, self._paths(state), *arms)

    # Exceptions

    def _run(self, state: State, stops: Stops, outcomes: tuple[bool, ...] = ()) -> State | Returned | Paths:
        """As `Flow.run`. If it comes to a check inside `try`, it gives the paths from there to `stops`."""
        regions, outer = self._regions, self._regions.run
        while True:
            paths = self._paths(state)
            heap = Heap([*paths.roots(), *self._first.cells.values(), regions.host.effects.log])
            regions.run = run = Run(outcomes, regions.host.graph.depth, heap.cells)
            run.can_repeat = not heap.has_iterator
            positions = [
                (each, each.pending.copy()) for each, _ in heap.objects.values() if type(each) is Iteration
            ]
            try:
                stopped = self._flow.run(state, stops | self._flow.pauses)
            except Undecided as undecided:
                check = undecided.check
                break
            finally:
                regions.run = outer
                if outer:
                    outer.can_repeat &= run.can_repeat
            if (
                isinstance(stopped, Returned)
                or stopped.kind is not Kind.BLOCK
                or stopped.site in stops
                or outcomes[-1:] == (True,)
            ):
                return stopped
            state, outcomes = stopped, ()
        heap.restore()
        return self._catch(check, state, stops, outcomes, positions)

    def _catch(
        self, check: Check, state: State, stops: Stops, outcomes: tuple[bool, ...], positions: list[Any]
    ) -> Paths:
        joins: set[int | None] = set()  # where the handler comes back to the code that the flow graph knows

        def resume(paths: Paths, stops: Stops, fails: bool) -> Paths:
            for iteration, pending in positions:
                iteration.pending = pending.copy()
            stopped = self._run(self._state(paths), stops, (*outcomes, fails))
            if isinstance(stopped, State) and stopped.kind is not Kind.BLOCK:
                return self._advance(stopped, stops)
            return stopped if isinstance(stopped, Paths) else self._paths(stopped)

        def handled(paths: Paths) -> Paths:
            try:
                ended = self._loops.attempt(lambda: resume(paths, self._flow.sites | {RETURN}, True))
            except Exception as error:
                reraise_interrupt(error)
                raise GiveUp from None
            known = self._flow.loops_at(state.site)
            if not ended or any(
                x not in stops and (x is RETURN or self._flow.loops_at(x) != known) for x in ended.exits
            ):
                raise GiveUp
            joins.update(ended.exits)
            return ended

        paths, condition = self._paths(state), varying.truth(check.offender)
        arms = (paths, handled), (paths, lambda each: resume(each, stops | joins, False))
        return self._proceed(self._fork(state.site, scalar_on(condition), paths, *arms), stops)

    # Loops

    def _loop(self, state: State) -> Paths:
        """The paths to the loop's exits, or the state as it is if the loop is to be unrolled."""
        head, iteration = state.site, self._flow.iterator(state)
        if iteration and not iteration.is_counted and head != self._first.site * bool(self._ends):
            return self._fed(state, iteration)
        self._foresee_writes(head, state.variables)
        limit = self._limit if head == self._first.site else None
        count = iteration.count if iteration else UNBOUNDED if limit is None else limit
        key, source, exits = (self._flow.code, head), self._flow.source(head), self._exits(head)
        start, info = self._paths(state), LoopInfo(key, source, exits, count, type(count) is not Symbol)
        if (self._ends and head == self._first.site) or self._loops.has_given_up(long_hint(key)):
            info = info._replace(may_unroll=False)
        if limit is not None:  # a `for` pauses where it would end, and a `while` has one more way out
            info = info._replace(pauses=True, exits=exits if iteration else exits | {-head})
        try:
            if (
                iteration
                and len(exits) == 1
                and head != self._first.site * bool(self._ends)
                and not self._loops.must_roll(key, iteration)
            ):
                paths = self._optional(start, info._replace(is_optional=True))
            elif iteration and len(exits) == 1 and self._flow.has_slice(head) and iteration.ends_short:
                with self._rolling(head, count):
                    paths = self._with_last_apart(start, info)
            else:
                nests = iteration.nests if iteration else None
                with self._rolling(head, count if nests is None else nests):
                    paths = self._rest(
                        start,
                        self._with_count(info)
                        if nests is not None or (iteration and iteration.over_lists())
                        else info,
                    )
        except PreferUnrolled:
            self._loops.note_unrolled(key, is_while=not iteration)
            return self._lists.swapped(start)
        if iteration:
            iteration.use_up()
        return paths

    def _fed(self, state: State, iteration: Iteration) -> Paths:
        """The paths after a loop over a generator, or the state as it is if the generator has to stay one."""
        head, start, call = state.site, self._paths(state), self._loops.feeder(iteration)
        exits, reached = self._exits(head), Heap([*start.roots(), *state.cells.values()]).values
        if not call or len(exits) != 1 or id(iteration.generator) in reached | self._held.values:
            return start

        def state_of(frame: Frame) -> State:
            stack = frame.pop(_STACK)
            return state._replace(kind=Kind.BLOCK, variables=_bound(frame), stack=stack)

        def one_round(frame: Frame, item: Any, held: Heap) -> Frame:
            iteration.give(item)
            driver = Driver(self._regions, self._loops, self._flow, self._first, held)
            paths = driver._advance(state_of(frame), exits | {head, RETURN})
            if paths.exits.keys() != {head}:
                raise Refusal("a loop over a generator raises in every round")
            return paths.variables | {_STACK: paths.exits[head].stack}

        frame, cells = start.variables | {_STACK: state.stack}, tuple(state.cells.values())
        consumer = Consumer(one_round, self._held)
        frame = consumer.run(self._regions.host.invoke, call, frame, cells, iteration.first_number)
        iteration.use_up()
        return self._paths(self._flow.exhausted(state_of(frame)))

    def _with_last_apart(self, paths: Paths, info: LoopInfo) -> Paths:
        """The other rounds then have slices of one length, as the mini-batches of an epoch do."""
        head, last = info.key[1], info.count - 1
        paths = self._rest(paths, self._with_count(info._replace(count=last, pauses=True)))
        paths = Paths(paths.variables, {head: paths.exits[-head]})
        return self._left(self._round(info, paths, self._regions.host.symbols.extent(last)), info)

    def _foresee_writes(self, head: int, variables: dict[str, Any]) -> None:
        arrays = (variables.get(name) for name in self._flow.stored_into(head))
        self._regions.foresee_writes((self._flow.code, head), arrays)

    def _optional(self, paths: Paths, info: LoopInfo) -> Paths:
        def roll() -> Paths:
            with self._loops.rolling(info.key, info.count, info.source):
                rolled = LoopRecorder(self._regions, info, Snapshot(paths, self._heap(paths)), self._held)
                return self._left(rolled.record(functools.partial(self._round, info)), info)

        if (rolled := self._loops.attempt(roll)) is None:
            self._regions.short.add(info.key)
            raise PreferUnrolled
        return rolled

    @staticmethod
    def _with_count(info: LoopInfo) -> LoopInfo:
        """For a loop that is rolled however short it is."""
        return info._replace(has_a_round=type(info.count) is not Symbol and info.count > 0, may_unroll=False)

    @contextlib.contextmanager
    def _rolling(self, head: int, count: Any) -> Iterator[None]:
        with self._loops.rolling((self._flow.code, head), count, self._flow.source(head)):
            try:
                yield
            except Refusal:
                self._flow.blame(-head)
                raise
            except Restart as restart:
                if restart.reason == TOO_HEAVY and restart.source == self._flow.source(head):
                    self._flow.blame(-head)
                raise

    def _enters_while(self, state: State) -> bool:
        head = state._replace(site=-state.site)
        return (
            state.site < 0
            and not self._flow.iterator(head)
            and self._loops.wants_loop((self._flow.code, head.site), None)
        )

    def _guarded_loop(self, condition: Any, entry: State, skip: State) -> Paths:
        """Some Pythons copy the test of a `while` ahead of it. That gives a count of none or any."""
        head = -entry.site
        self._foresee_writes(head, entry.variables)
        count = varying.merged(varying.truth(condition), True, False) * UNBOUNDED
        info = LoopInfo(
            (self._flow.code, head), self._flow.source(head), self._exits(head), count, False, skip=skip
        )
        with self._rolling(head, UNBOUNDED):
            return self._rest(
                self._paths(entry._replace(site=head, variables=skip.variables | entry.variables)), info
            )

    def _exits(self, head: int) -> frozenset[int]:
        """A way out that only raises is a check inside the loop."""
        exits = frozenset(site for site in self._flow.exits(head) if not self._flow.only_raises(site))
        return exits | {site for site in self._ends if self._is_side_exit(site, head)}

    def _is_side_exit(self, site: int | None, head: int) -> bool:
        """Whether a piece ends there, in a round of the loop at which it has started."""
        is_own = head == self._first.site and site in self._ends
        return is_own and site is not None and self._flow.is_inside(site, head)

    def _round(self, info: LoopInfo, paths: Paths, position: Any) -> Paths:
        before = variables_of(paths, self._first.cells)
        self._regions.host.effects.log.count_round()
        state = self._state(paths)
        if (iteration := self._flow.iterator(state)) and iteration.nests is not None:
            return self._inner_loop(state, iteration.item(position), info)
        lengths = iteration.lengths() if iteration else []
        if iteration:
            iteration.go_to(position)
        self._rounds.append((before, stops := self._exits(state.site) | {state.site, RETURN}))
        try:
            paths = self._lists_in_place(self._advance(state, stops))
        finally:
            self._rounds.pop()
        if any(type(x) is Iteration and x is not before.get(name) for name, x in paths.variables.items()):
            raise Refusal("a variable holds an iterator")  # over values of this round
        if state.site in paths.exits:
            if info.recounts:
                paths = self._ended_unless(position + 1 < iteration.count, paths, state.site)
            elif iteration and any(map(operator.is_not, lengths, iteration.lengths())):
                raise Resized("the loop changes the length of the list that it goes through")
        for site, each in paths.exits.items():
            # Plain Python has to know where the iterator is. After a `break` too, as a variable may hold it.
            is_counted = iteration or self._is_side_exit(site, state.site)
            if is_counted and site in self._ends and state.site == self._first.site != site:
                paths = paths._replace(
                    exits=paths.exits | {site: each._replace(stack=(*each.stack, position + 1))}
                )
        return paths

    def _rest(self, paths: Paths, info: LoopInfo, done: int = 0) -> Paths:
        """The rounds after the first `done`. Those that differ from the later ones are recorded ahead."""
        while True:
            start = Snapshot(paths, self._heap(paths))
            try:
                return self._roll_or_peel(start, info, done)
            except NeedsTable as need:
                paths = self._lists.converted(need, start, frozenset({info.key}))

    def _roll_or_peel(self, start: Snapshot, info: LoopInfo, done: int) -> Paths:
        head, paths = info.key[1], start.paths
        try:
            return self._left(self._roll(start, info, lambda k: [k + done if done else k]), info)
        except Resized:
            has_any = self._flow.iterator(self._state(paths)).count > done
            count = (
                UNBOUNDED
                if has_any is True
                else varying.merged(varying.truth(has_any), True, False) * UNBOUNDED
            )
            info = info._replace(count=count, has_a_round=has_any is True, may_unroll=False, recounts=True)
            return self._rest(paths, info, done)
        except Grown as grown:
            paths = self._lists.with_growing_lists(start, grown, info.key)
            return self._rest(paths, info._replace(may_unroll=False), done)
        except Mismatch as mismatch:
            if type(mismatch) is Aliased and (swapped := self._with_swapped_buffers(start, info, done)):
                return swapped
            if done >= _MOST_PEELED:
                raise
        if not info.has_a_round:
            return self._fork(
                head,
                info.count > 0,
                paths,
                (paths, lambda each: self._rest(each, info.entered(), done)),
                (paths, lambda each: self._left(each, info)),
            )
        self._regions.before_starting_over(info.key, info.source)
        self._regions.peeled.add(info.key)
        peeled = self._round(info, paths, done)
        if head not in peeled.exits:
            return peeled
        count = UNBOUNDED if info.count is UNBOUNDED or info.recounts else info.count - 1
        rest = info._replace(
            count=count, has_a_round=type(count) is not Symbol and count > 0, may_unroll=False, is_peeled=True
        )
        return self._split(peeled, head, lambda again: self._rest(again, rest, done + 1), info.exits)

    def _roll(self, start: Snapshot, info: LoopInfo, positions: Callable[[Any], list[Any]]) -> Paths:
        roller = LoopRecorder(self._regions, info, start, self._held)
        one_round = functools.partial(self._round, info)
        with self._regions.lists.holding(start.heap):
            try:
                return roller.record(
                    lambda begin, index: functools.reduce(one_round, positions(index), begin)
                )
            except Grown as grown:
                is_stacked = not self._loops.has_given_up(table_hint(info.key))
                is_inner = self._regions.open and (
                    info.count is UNBOUNDED or type(info.count) is Symbol or len(info.exits) > 1
                )
                self._lists.ask_for_tables(grown, may_stack=is_stacked and not is_inner)
                raise

    def _with_swapped_buffers(self, start: Snapshot, info: LoopInfo, done: int) -> Paths | None:
        """Two buffers that change places in each round are back where they were after two."""
        try:
            if info.count is UNBOUNDED or type(info.count) is Symbol or len(info.exits) > 1:
                return self._left(self._roll(start, info._replace(borrows=True), lambda k: [k + done]), info)
            halved = info._replace(count=info.count // 2, may_unroll=False)
            paths = self._roll(start, halved, lambda k: [2 * k + done, 2 * k + (done + 1)])
        except Mismatch:
            return None
        if info.count % 2:
            paths = self._round(info, paths, self._regions.host.symbols.extent(info.count + (done - 1)))
        return self._left(paths, info)

    def _inner_loop(self, state: State, inner: Iteration, outer: LoopInfo) -> Paths:
        """A round of one loop of a nest that a single `for` stands for."""
        iteration, stack = self._flow.iterator(state), self._flow.with_iterator(state.stack, inner)
        info = LoopInfo((*outer.key, "inner"), outer.source, outer.exits, inner.count, False, is_inner=True)
        paths = self._rest(self._paths(state._replace(stack=stack)), self._with_count(info))
        exits = {
            site: each._replace(stack=tuple(iteration if x is inner else x for x in each.stack))
            for site, each in paths.exits.items()
        }
        return Paths(paths.variables, exits)

    def _ended_unless(self, goes_on: Any, paths: Paths, head: int) -> Paths:
        again = paths.exits[head]
        ended = self._left_by(
            paths._replace(exits=paths.exits | {head: again._replace(flag=again.flag & (goes_on ^ True))}),
            head,
            None,
        )
        return Paths(paths.variables, ended | {head: again._replace(flag=again.flag & goes_on)})

    def _left(self, paths: Paths, info: LoopInfo) -> Paths:
        """After the last round, the way back to the head is the way out for a count that has run out."""
        if info.is_inner:
            return paths
        head = info.key[1]
        if info.pauses:
            return Paths(paths.variables, {-head if at == head else at: x for at, x in paths.exits.items()})
        exits = self._left_by(paths, head, info.skip)
        return Paths(paths.variables, exits).only(exits)

    def _left_by(self, paths: Paths, head: int, skip: State | None) -> dict[int | None, Exit]:
        exits = {site: each for site, each in paths.exits.items() if site != head}
        state, flag = self._state(paths.only({head})), paths.exits[head].flag
        iteration = self._flow.iterator(state)
        if ended := (None if iteration.is_endless else self._flow.exhausted(state)) if iteration else skip:
            flag = flag | exits[ended.site].flag if ended.site in exits else flag
            exits[ended.site] = Exit(flag, ended.stack, frozenset(self._paths(ended).variables))
        return exits


def _bound(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if value is not UNBOUND}


def _narrowed(condition: Any, states: list[State]) -> tuple[Any, list[State]]:
    """The condition as a number or an array, and the arms' states with what each then knows."""
    tested = condition.value if type(condition) is IsNone else condition
    if type(tested) is not Choice:
        return (tested._handler.length(tested) if isinstance(tested, Proxy) else tested), states
    known = (None, tested.without(None)) if type(condition) is IsNone else (tested.without(None), tested)

    def knowing(state: State, value: Any) -> State:
        variables = {name: value if x is tested else x for name, x in state.variables.items()}
        return state._replace(
            variables=variables, stack=tuple(value if x is tested else x for x in state.stack)
        )

    flag = tested.is_(None) if type(condition) is IsNone else tested.test(_truth)
    return flag, [*map(knowing, states, known)]


def _truth(value: Any) -> Any:
    return value.length() if isinstance(value, StandIn) else value
