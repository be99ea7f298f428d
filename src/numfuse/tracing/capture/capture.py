"""Decides which loops to roll, and which to unroll in a new trace when capture has had to give up."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from numfuse.arrays.array import Array
from numfuse.arrays.recorder import Check
from numfuse.arrays.symbols import Symbol, is_varying
from numfuse.errors import Source
from numfuse.frames import user_source
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int
from numfuse.signals import reraise_interrupt
from numfuse.tracing.bytecode.resumable import Flow, Form, IsNone, State
from numfuse.tracing.capture import catching
from numfuse.tracing.capture.choices import Choice
from numfuse.tracing.capture.generators import Call, Generators, held_by_consumer
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.histories import History
from numfuse.tracing.capture.items import schema_of
from numfuse.tracing.capture.iteration import Iteration
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.merging import Paths
from numfuse.tracing.capture.number_lists import NumberList
from numfuse.tracing.capture.recording import Host, Regions, held_by_callers
from numfuse.tracing.capture.refusals import Refusal, Retrace, long_hint
from numfuse.tracing.cost_model import TOO_LONG, can_unroll
from numfuse.tracing.proxies import is_container
from numfuse.tracing.tables.likeness import are_made_alike
from numfuse.tracing.trace.context import Restart

if TYPE_CHECKING:
    from numfuse.tracing.capture.driver import Driver

FEWEST_ROUNDS = 8  # of a `for` that is rolled
_MOST_UNROLLED, _MOST_PLAIN_ROUNDS = 64, 32
_HEAVY = 12_000_000  # nanoseconds of tracing, for all the later rounds of a short loop
_COMPILING = 4  # times the tracing, for each copy of a rolled loop
_LITTLE = 5  # times what came before a loop, if that hardly counts in the trace
_TWINS = "twins"  # given up beside the loops
_UNROLLED_NESTS = "unrolled nests"  # likewise


class Capture:
    def __init__(self, host: Host, unrolled: frozenset[Hashable], has_pieces: bool) -> None:
        self.regions = Regions(host)
        self.regions.may_try_twins = _TWINS not in unrolled
        self.generators, self.is_used = Generators(), False
        self.raised: Exception | None = None  # by the latest check that was made a branch
        self._foreseen_error: Exception | None = None
        self.rolled: dict[Hashable, None] = {}  # the one that has begun latest is last
        self._host, self._unrolled = host, unrolled
        self._open: list[Hashable] = []
        self.has_pieces = has_pieces
        self._counts: dict[Hashable, Any] = {}  # of the rolled loops
        self.usual_counts: dict[Hashable, Int] = {}  # that stand for those which shrink from call to call
        self._efforts: dict[Hashable, int] = {}  # of rolling each; while it is open, less that at its start
        self._plain_while: tuple[Any, int] | None = None  # the latest that is unrolled, having no nodes
        self._plain_rounds: Counter[Hashable] = Counter()  # of the loops of its function since then
        self._unrolling: dict[Hashable, tuple[Iteration, int]] = {}  # short loops, and the effort before each
        self._sources: dict[Hashable, Source] = {}  # of the latest outermost rolled loop, and those in it
        self._is_own_doing = False  # the latest refusal was of a value that only those make unknown
        self._nests: set[Hashable] = set()  # the rolled loops that have others inside
        self._short_nests: Counter[Hashable] = Counter()  # how often each was unrolled, outside rolled loops

    @property
    def open_counts(self) -> list[Any]:
        return [self._counts[key] for key in self._open]

    @property
    def is_in_first_pass(self) -> bool:
        """Whether what is traced now will be traced again."""
        return any(self.regions.passes[key] == 1 for key in self._open)

    def has_given_up(self, key: Hashable) -> bool:
        """Whether an earlier trace of this call has."""
        return key in self._unrolled

    def wants_loop(self, key: Hashable, iterator: Any, form: Form = Form.BRANCHING) -> bool:
        if key in self._unrolled or not self._host.can_run_regions:
            return False
        if iterator is None:
            return True
        if type(iterator) is not Iteration or not iterator.is_counted:
            return type(iterator) is Iteration and self.feeder(iterator) is not None
        if self.must_roll(key, iterator, form):
            return True
        self._unrolling[key] = iterator, self._host.effort
        for each in iterator.over_lists():
            each.on_resize = functools.partial(self._check_length, key, each, each.items, each.count)
        if form is not Form.BRANCHING or self._host.tape or key in self.regions.short or iterator.count <= 1:
            return False
        if self._open or self.has_given_up(_UNROLLED_NESTS):
            return True
        self._short_nests[key] += 1
        return False

    def feeder(self, iterator: Iteration) -> Call | None:
        """The call of its generator, as a function that feeds a loop."""
        from numfuse.tracing.bytecode.feeding import feeding, has_loop

        call = self.generators.call_of(iterator.generator)
        if not call or self._host.tape or not has_loop(call.function.__code__):
            return None
        if "arange" in call.function.__code__.co_names:  # its items would give slices of any length
            return None
        return (fed := feeding(call.function, ends_early=False)) and call._replace(function=fed)

    def note_unrolled(self, key: tuple[Any, int], is_while: bool) -> None:
        if is_while:
            self._plain_while, self._plain_rounds = key, Counter()

    def count_round(self, site: tuple[str, int]) -> None:
        """A short `while` on Python's numbers may find a size, which must stay known. A long one rolls."""
        if (key := self._plain_while) and key[0].co_name == site[0]:
            self._plain_rounds[site] += 1
            if self._plain_rounds[site] > _MOST_PLAIN_ROUNDS and not self.has_given_up(long_hint(key)):
                self._host.stop(Retrace(frozenset({long_hint(key)}), "its `while` loop is long"))

    def roll_short_nests(self) -> None:
        """For a trace that has grown too long: start again if short loops within short loops may be why."""
        if max(self._short_nests.values(), default=0) > 1:
            self._host.stop(Retrace(frozenset({_UNROLLED_NESTS}), "its short loops are deeply nested"))

    def must_roll(self, key: Hashable, iterator: Iteration, form: Form = Form.BRANCHING) -> bool:
        """What is done with the items of a short list, or the result of a comprehension, often needs them."""
        lists = iterator.over_lists()
        if long_hint(key) in self._unrolled:
            return True
        if lists and (
            ("grows", key) in self._unrolled or any(type(each.items) is NumberList for each in lists)
        ):
            return True
        is_comprehension = form is Form.COMPREHENSION
        if is_comprehension and not lists and (self._open or self._host.is_piece):  # each round adds code
            return self.is_long(iterator, 2 * FEWEST_ROUNDS)
        return self.is_long(iterator, _MOST_UNROLLED + 1 if lists or is_comprehension else FEWEST_ROUNDS)

    @staticmethod
    def is_long(iterator: Iteration, fewest: int = FEWEST_ROUNDS) -> bool:
        rounds = iterator.count if iterator.nests is None else iterator.nests
        return iterator.is_counted and (type(rounds) is Symbol or rounds >= fewest)

    def _check_length(self, key: Hashable, iterator: Iteration, items: Any, length: int) -> None:
        """A work list may start with one item, and so its loop is unrolled at first."""
        if iterator.items is not items or (len(items) > length and schema_of(items)):
            self.refuse("the loop appends to the list that it goes through", frozenset({("grows", key)}))

    def before_using_all(self, items: list[Any]) -> None:
        """To a piece that starts at the loop, like objects that this trace has made can be a table."""
        if not self.has_pieces or not self._open or not self.regions.open or self._host.tape:
            return
        if are_made_alike(items, self._host.package) and id(items) in self.regions.open[0].before.values:
            reason = "its loop goes through many objects that it has made"
            self._host.stop(Restart(reason, user_source(), self._open[0]))

    def wants_branch(self, value: Any) -> bool:
        kind = type(value)
        if kind is IsNone:
            return type(value.value) is Choice and is_varying(value.value.is_(None))
        if kind in (NumberList, GrowingList, History):
            return is_varying(value.length())
        if is_container(value):
            return is_varying(self._host.objects.length(value))
        if kind is not Array:
            return kind is Choice or is_varying(value)
        is_lazy = self._host.can_run_regions and value.layout.size == 1
        return is_lazy and (bool(self.regions.open) or not self._host.folder.is_constant(value))

    def attempt(self, record: Callable[[], Paths]) -> Paths | None:
        """None if it would end the trace. What it has recorded must be in a region of its own."""
        try:
            return record()
        except (Refusal, Retrace, Restart):
            self._host.stopped = None
            return None

    def catches(self, check: Check) -> bool:
        """Whether a check inside `try` is made a branch. On this way through it, `raised` is its error."""
        if not self._open or not check.call.stops or check.call.undoes or self._host.tape:
            return False
        if not self.has_given_up(catching.HINT):
            self._host.stop(
                Retrace(frozenset({catching.HINT}), "it catches an error that depends on the data")
            )
        run = self.regions.run
        if not run or not run.can_repeat or run.depth != self._host.graph.depth:
            return False
        self.raised = run.decide(check, self._host.objects)
        return True

    def as_in_python(self, error: Exception) -> Exception:
        """The guards make sure that Python raises this too, as for a missing key, so a handler may run."""
        self._foreseen_error = error
        return error

    def may_handle(self, error: BaseException | None) -> bool:
        """Whether Python would raise it too, on this way through the code."""
        from numfuse.tracing.capture.branches import raise_statement

        if error is self._foreseen_error:
            return True
        return bool(self._open) and (error is self.raised or raise_statement(error) is not None)

    def before_is(self, one: Any, other: Any) -> None:
        """Regions pass on copies, so two arrays that are distinct in the trace may be one in Python."""
        are_arrays = type(one) is type(other) is Array and one is not other
        if are_arrays and (tables := self._host.effects.containers.tables):
            tables.before_identity(one.cell)
            tables.before_identity(other.cell)
        if self.is_used and are_arrays and not (one.cell.fixed and other.cell.fixed):
            self.refuse("it asks whether two arrays are the same object", None)

    def take_over(self, flow: Flow, state: State) -> Any:
        """The result of the function that has stopped in `state`."""
        is_outermost, self.is_used = not self.regions.open and not self._open, True
        try:
            held = held_by_consumer(state.token) or held_by_callers(
                self._host.outermost, flow.code, [*state.token, *self._host.effects.held()]
            )
            return self._driver(flow, state, held).result()
        except Refusal as refusal:
            if not is_outermost:
                raise
            self.refuse(refusal.args[0], None, *refusal.args[1:])

    def run_piece(self, flow: Flow, state: State, stops: frozenset[int], limit: Int | None) -> Paths:
        """The ways from `state` to `stops`. A loop at which it starts is never unrolled.

        After a `limit` of rounds that loop pauses, which is a way to its preheader.
        """
        self.is_used, self._unrolled = True, self._unrolled | {(flow.code, state.site)}
        try:
            return self._driver(flow, state, Heap([]), stops).paths(limit)
        except Refusal as refusal:
            self.refuse(refusal.args[0], None, *refusal.args[1:])

    def _driver(self, flow: Flow, state: State, held: Heap, stops: frozenset[int] = frozenset()) -> Driver:
        from numfuse.tracing.capture.driver import Driver  # straight-line code never needs it

        return Driver(self.regions, self, flow, state, held, stops)

    @contextlib.contextmanager
    def rolling(self, key: Hashable, count: Any, source: Source) -> Iterator[None]:
        self._sources = (self._sources if self._open else {}) | {key: source}
        self._nests.update(self._open)
        self._open.append(key)
        self._counts[key] = self.usual_counts.get(key, count)
        self.rolled[key] = self.rolled.pop(key, None)
        self._efforts[key], self.regions.passes[key] = -self._host.effort, 0
        try:
            yield
        except (Refusal, Exception) as error:
            reraise_interrupt(error)
            is_ours = isinstance(error, Refusal)
            reason = error.args[0] if is_ours else f"it raises {type(error).__name__}: {error}"
            self._try_without_twins(reason)
            self.refuse(reason, frozenset({key}), error.args[1] if is_ours and error.args[1:] else source)
        finally:
            self._open.pop()
            self.regions.latest_pass.pop(key, None)
            self._efforts[key] += self._host.effort
        self._roll_heavy_loop()

    def _roll_heavy_loop(self) -> None:
        """Start again if a short loop around a rolled one would have much traced and compiled once more."""
        for key, (iteration, before) in self._unrolling.items() if not self._host.tape else ():
            fewest = max(_HEAVY // (self._host.effort - before + 1), 1) + 2
            if type(iteration.position) is int and iteration.position == 1 and iteration.count >= fewest:
                self._host.stop(Retrace(frozenset({long_hint(key)}), "its short loop has a long body"))

    def refuse(
        self,
        reason: str,
        loops: frozenset[Hashable] | None,
        source: Source | None = None,
        is_of_value: bool = False,
    ) -> NoReturn:
        """Trace again with `loops` unrolled, or all for None. Without any, the call is not replayed."""
        self._is_own_doing = bool(loops) and is_of_value and self._sources.keys() >= loops  # type: ignore[operator]
        if not loops or not loops.isdisjoint(self.regions.with_twins):
            self._try_without_twins(reason)
        if unrolled := self.to_unroll(frozenset(self.rolled if loops is None else loops), is_refused=True):
            self._host.stop(Retrace(unrolled, reason))
        if tables := self._host.effects.containers.tables:  # without, the members' numbers are known
            tables.give_up_any(_MOST_UNROLLED if self.has_pieces else math.inf)
        if self.has_pieces and loops and loops.isdisjoint(self._open):  # so the open ones are not to blame
            self._host.stop(Restart(reason, source or user_source(), self._begun_after(loops)))
        self._host.restart(reason, source)

    def _begun_after(self, loops: frozenset[Hashable]) -> Hashable | None:
        """The outermost open loop that has begun since those ended."""
        later = {*itertools.takewhile(lambda key: key not in loops, reversed(self.rolled))}
        is_known = len(later) < len(self.rolled)
        return next((key for key in self._open if key in later and is_known), None)

    def _try_without_twins(self, reason: str) -> None:
        if self.regions.with_twins and self.regions.may_try_twins:
            self._host.stop(Retrace(frozenset({_TWINS}), reason))

    def to_unroll(self, loops: frozenset[Hashable], is_refused: bool) -> frozenset[Hashable]:
        """Those for which that is worth a try. Pieces serve a long loop better."""

        def is_short(key: Hashable) -> bool:
            count = self._counts.get(key, 0)
            if count is UNBOUNDED:
                is_open_ended = key in self.regions.ended_by_data and key not in self._open
                return is_refused and not is_open_ended and not self.has_given_up(long_hint(key))
            if type(count) is Symbol:
                return True
            effort = self._efforts.get(key, 0) + self._host.effort * (key in self._open)
            effort = effort * (_COMPILING if key in self._nests else 1) // max(self.regions.passes[key], 1)
            return count <= _MOST_UNROLLED and (key in self._open[1:] or can_unroll(count, effort))

        return frozenset(key for key in loops - self._unrolled if not self.has_pieces or is_short(key))

    def loop_to_blame(self, reason: str) -> Source | None:
        """The outermost open loop, if the trace ends for something that its own rounds have made."""
        if not self._open:
            return None
        key = self._open[0]
        if reason == TOO_LONG:
            return self._sources[key] if -self._efforts[key] * _LITTLE < self._host.effort else None
        return self._sources[key] if self.regions.passes[key] > 1 or self._is_own_doing else None

    def to_blame(self, is_strict: bool) -> frozenset[Hashable]:
        """The loops whose unrolling may let a trace go on that has to end here."""
        return frozenset(self.rolled if is_strict and not self._open else self._open)
