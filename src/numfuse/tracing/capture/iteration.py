"""The iterators of a trace. One that knows its length and its items by position can be rolled."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GeneratorType
from typing import Any

import numpy as np

from numfuse.arrays import integers, unions, varying
from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require
from numfuse.arrays.operands import as_array, as_size
from numfuse.arrays.padding import Padded
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import Symbol, derive, is_union, is_varying, peek, specialise
from numfuse.graph import sizes
from numfuse.graph.sizes import Int, Size, larger, smaller
from numfuse.tracing.argument_protocol import Foreign
from numfuse.tracing.capture.items import schema_of
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.number_lists import ListArray, NumberList, is_index
from numfuse.tracing.capture.refusals import Refusal
from numfuse.tracing.proxies import Handler, Proxy, StandIn, is_container

_FAR = 1 << 61  # from here on, the length of a range may not fit 64 bits
_SIZED: tuple[Iterable[Any], ...] = ([], (), range(0), {}, {}.values(), {}.items())
_SIZED_ITERATORS = {type(iter(each)) for each in _SIZED}
_BLOCK = 4  # items, in a step
_SAMPLE = 4  # items of an outside list, which show whether it is one of numbers


class Iteration:
    """An iterator. Nothing is read from its source, and no size is specialised, until it is advanced.

    One that `nests` stands for a nest of loops: its items are the iterations of the inner one.
    """

    def __init__(
        self,
        start: Callable[[], Iterator[Any]],
        count: Any = None,
        item: Callable[[Any], Any] | None = None,
        sources: Sequence[Iteration] = (),
    ) -> None:
        """`count` may be a function, if that depends on the present length of a list."""
        self._start, self._iterator = start, start() if count is None else None
        self._count, self._item, self.sources = count, item, sources
        self.position = 0  # as one way through the code has it
        self._reached = 0  # by any of them
        self.pending: list[Any] = []
        self.items: Any = None  # the list or tuple that it goes through
        self.on_resize: Callable[[], None] | None = None
        self.forecast: Callable[[int, int], None] | None = None
        self.nests: Any = None  # the number of rounds of the whole nest, at most
        self.is_endless = False
        self.span: tuple[Any, Any, int] | None = None  # the bounds of its range
        self.generator: Any = self._iterator  # that it goes through, if it is one
        self.first_number: Any = None  # if it enumerates that

    @property
    def count(self) -> Any:
        return self._count() if callable(self._count) else self._count

    @property
    def is_counted(self) -> bool:
        return self._count is not None and self._iterator is None and not self._reached

    @property
    def ends_short(self) -> bool:
        """Whether it goes through a range in long steps, of which the last does not fit."""
        if not self.span:
            return any(source.ends_short for source in self.sources)
        start, stop, step = self.span
        return step >= _BLOCK and bool(as_size(stop - start) % step != 0)

    def over_lists(self) -> list[Iteration]:
        inner = [each for source in self.sources for each in source.over_lists()]
        return inner if self.items is None else [self]

    def lengths(self) -> list[Any]:
        """What changes when one of its `NumberList`s gets longer or shorter."""
        return [x for each in self.over_lists() for x in _marks_of(each.items)]

    def item(self, position: Any) -> Any:
        assert self._item
        return self._item(position)

    def go_to(self, position: Any) -> None:
        """Give that item next."""
        self.pending = [position]

    def give(self, item: Any) -> None:
        self._item, self.pending = lambda given: given, [item]

    def use_up(self) -> None:
        """A rolled loop has taken some of its items."""
        self._reached = -1
        for source in self.sources:
            source.use_up()

    def __iter__(self) -> Iteration:
        return self

    def __next__(self) -> Any:
        if self.pending:
            return self.item(self.pending.pop())
        if self.position != self._reached:
            return self._again()
        if self.on_resize:
            self.on_resize()
        self._iterator = self._iterator or self._start()
        if self.forecast and self.position.bit_count() == 1:
            self.forecast(self.position, self._left())
        self.position = self._reached = self.position + 1
        return next(self._iterator)

    def _left(self) -> int:
        """0 if that is not known."""
        if type(self._iterator) in _SIZED_ITERATORS:
            return operator.length_hint(self._iterator)
        is_sized = type(self._count) in (int, Size) and not self.is_endless
        return sizes.current(self._count) - self.position if is_sized else 0

    def _again(self) -> Any:
        """The next item on this way through the code, when another way has been further."""
        is_fixed = type(self._count) is int and not self.sources and type(self.items) in (tuple, type(None))
        if not (is_fixed and self._item and type(self.position) is int and self.position < self._reached):
            raise Refusal("an iterator is advanced by a number of items that depends on the data")
        self.position += 1
        if self.position > self._count:
            raise StopIteration
        return self.item(self.position - 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)  # `yield from` looks for `send`, `throw` and `close`


class Range(StandIn):
    """A range whose bounds are symbols. Any use but a loop's specialises them."""

    __slots__ = ("bounds",)

    def __init__(self, handler: Handler, bounds: Sequence[Any]) -> None:
        super().__init__(handler, range(0), None)
        self.bounds = bounds

    def concrete(self) -> range:
        return range(*map(specialise, self.bounds))

    def parts(self) -> Sequence[Any]:
        return self.bounds

    def length(self) -> Any:
        count = counted(self).count  # type: ignore[union-attr]
        return current.get().symbols.extent(count) if type(count) is Size else count


def make_range(handler: Handler, is_constant: Callable[[Array], bool], *bounds: Any) -> Any:
    is_lazy = any(type(bound) in (Symbol, Array) for bound in bounds)
    if (
        not is_lazy
        or not 1 <= len(bounds) <= 3
        or not all(_is_integer(bound, is_constant) for bound in bounds)
    ):
        return NotImplemented
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    step = _as_int(step) if varying.varies(step) else int(step)
    if is_varying(step):
        with varying.composing():
            require(as_array(step != 0), ValueError, "range() arg 3 must not be zero")
    elif not step:
        return NotImplemented
    return Range(handler, (_as_int(start), _as_int(stop), step))


def _is_integer(value: Any, is_constant: Callable[[Array], bool]) -> bool:
    if type(value) is Array:
        return value.scalar and value.dtype.kind in "iu" and not is_constant(value)
    if is_union(value):
        return is_index(value)
    return type(peek(value)) is int or isinstance(peek(value), np.integer)


def _as_int(value: Any) -> Any:
    return (
        unions.evaluate(int, [value], {})
        if type(value) is Array or is_union(value)
        else value
        if type(peek(value)) is int
        else derive(int, value)
    )


def counted(iterable: Any) -> Iteration | None:
    """An iteration that can be rolled, if it is a range, an array or made of them."""
    if type(iterable) is Iteration:
        return iterable if iterable.is_counted else None
    if type(iterable) is Array and iterable.ndim:
        return Iteration(functools.partial(iter, iterable), iterable.dims[0], iterable.__getitem__)
    if type(iterable) is Selection:
        return Iteration(functools.partial(iter, iterable), iterable.shape[0], iterable.__getitem__)
    if type(iterable) is Padded and (span := iterable.spans[0]):
        return Iteration(functools.partial(iter, iterable), span.length, iterable.__getitem__)
    if type(iterable) is range and abs(iterable.start) + abs(iterable.stop) < 1 << 62:
        start, step = iterable.start, iterable.step
        made = Iteration(iterable.__iter__, len(iterable), lambda position: nth(start, step, position))
        made.span = start, iterable.stop, step
        return made
    if type(iterable) is GrowingList:
        return Iteration(iterable.concrete, *iterable.by_position())
    if type(iterable) is ListArray:
        return Iteration(iterable.__iter__, iterable.length(), iterable.parts()[0].__getitem__)
    if is_container(iterable) and type(iterable._real) is list and schema_of(iterable._real[:_SAMPLE]):
        return counted(_tracer().effects.containers.items_of(iterable))
    if type(iterable) is list:
        _tracer().capture.before_using_all(iterable)
    if type(iterable) is NumberList or (
        type(iterable) in (list, tuple, bytes) and iterable and schema_of(iterable)
    ):
        return _over_list(iterable)
    if isinstance(iterable, Foreign):
        return Iteration(iterable.__iter__, *iterable.by_position())
    if found := over_rows(iterable):
        return found
    if type(iterable) is Range:
        start, stop, step = iterable.bounds
        if is_varying(step) or not all(varying.index_of(x).lies_in(-_FAR, _FAR) for x in (start, stop)):
            return _range_from_data(iterable)
        length = _ceil_div(stop - start if step > 0 else start - stop, abs(step))
        count = varying.evaluate(max, [length, 0], {}) if is_varying(length) else larger(as_size(length), 0)
        if is_varying(start) or is_varying(stop):  # it cannot be unrolled, even if its length is known
            with varying.composing():
                count = varying.as_varying(count)
        made = Iteration(
            lambda: iter(iterable.concrete()), count, lambda position: nth(start, step, position)
        )
        made.span = None if is_varying(count) else (start, stop, step)
        return made
    return None


def over_rows(items: Any) -> Iteration | None:
    """Of a record array, or of a list of like objects that is a table. Its length cannot change."""
    if is_container(items) and _tracer().effects.containers.has_like_objects(items):
        items = _tracer().effects.containers.items_of(items)
    if not isinstance(items, StandIn) or (rows := items.rows()) is None:
        return None
    return Iteration(functools.partial(iter, items), rows, functools.partial(operator.getitem, items))


def _tracer() -> Any:
    return current.get()


def _length(items: Any) -> Any:
    length = items.length() if isinstance(items, StandIn) else len(items)
    return length if is_varying(length) else as_size(length)


def _marks_of(items: Any) -> list[Any]:
    return [items.slots["first"], items.slots["end"]] if type(items) is NumberList else []


def _over_list(items: Any) -> Iteration:
    lists = _tracer().capture.regions.lists
    made: Iteration = Iteration(
        lambda: iter(made.items), lambda: _length(made.items), lambda k: lists.item(made.items, k)
    )
    made.items = items
    return made


def _range_from_data(iterable: Range) -> Iteration:
    loops = varying.loops_of(iterable.bounds)
    with varying.composing(iterable.bounds):
        count, at = integers.range_of(*iterable.bounds)

    def item(position: Any) -> Symbol:
        made = at(position)
        made.loops = loops | varying.loops_of([position])
        return made

    count.loops = loops
    return Iteration(lambda: iter(iterable.concrete()), count, item)


def rest(count: Int, item: Callable[[Any], Any]) -> Iteration:
    """What is left of an iterator, for a loop that is certain to be rolled."""
    return Iteration(lambda: iter(()), count, item)


def nth(start: Any, step: int, position: Any) -> Any:
    offset = position if step == 1 else position * step
    return offset if type(start) is int and not start else offset + start


def _ceil_div(length: Any, step: int) -> Any:
    return length if step == 1 else (length + (step - 1)) // step


def iterate(iterable: Any) -> Iteration:
    if type(iterable) is Iteration:
        return iterable
    return counted(iterable) or Iteration(functools.partial(iter, iterable))


def _sources(iterables: Sequence[Any]) -> list[Iteration] | None:
    """Their iterations, if all are counted. An iterator given twice is advanced twice in a round."""
    found = [each for each in map(counted, iterables) if each and each.nests is None and not each.is_endless]
    return found if found and len(set(found)) == len(iterables) else None


def zipped(*iterables: Any, **options: Any) -> Any:
    if options.keys() - {"strict"} or not (sources := _sources(iterables)):
        return NotImplemented
    counts = [source.count for source in sources]
    if options.get("strict") and (
        any(each.over_lists() for each in sources) or any(is_varying(n) or n != counts[0] for n in counts)
    ):
        return NotImplemented

    def count() -> Any:
        return functools.reduce(_shorter, [source.count for source in sources])

    return Iteration(lambda: zip(*sources), count, lambda k: tuple(each.item(k) for each in sources), sources)


def _shorter(one: Any, other: Any) -> Any:
    return (
        varying.evaluate(min, [one, other], {})
        if is_varying(one) or is_varying(other)
        else smaller(one, other)
    )


def enumerated(iterable: Any, start: Any = 0) -> Any:
    if type(peek(start)) is int and type(iterable) in (GeneratorType, Proxy) and not is_container(iterable):
        made = Iteration(functools.partial(enumerate, generator := iter(iterable), start))
        made.generator, made.first_number = generator, start
        return made
    if type(peek(start)) is not int or not (source := counted(iterable)) or source.nests is not None:
        return NotImplemented
    return Iteration(
        lambda: enumerate(source, start),
        lambda: source.count,
        lambda k: (nth(start, 1, k), source.item(k)),
        [source],
    )


def _flipped(rows: Iteration) -> Iteration:
    count = _tracer().symbols.extent(rows.count) if type(rows.count) is Size else rows.count

    def item(position: Any) -> Any:
        return rows.item(count - 1 - position)

    return Iteration(lambda: map(item, range(count)), rows.count, item)


def backwards(sequence: Any) -> Any:
    if type(sequence) is Array and sequence.ndim:
        return counted(sequence[::-1])
    if type(sequence) is GrowingList:
        count, item = sequence.by_position()
        return Iteration(sequence.concrete, count, lambda position: item(-1 - position))
    if type(sequence) is NumberList:
        last = _length(sequence) - 1
        return Iteration(sequence.concrete, last + 1, lambda k: sequence.special("__getitem__", [last - k]))
    if type(sequence) is range:
        return counted(sequence[::-1]) or NotImplemented
    if (rows := over_rows(sequence)) and not is_varying(rows.count):
        return _flipped(rows)
    if type(sequence) is not Range:
        return NotImplemented
    start, stop, step = sequence.bounds
    if is_varying(step):
        forwards = _range_from_data(sequence)
        return Iteration(
            lambda: reversed(sequence.concrete()),
            forwards.count,
            lambda k: forwards.item(forwards.count - 1 - k),
        )
    last = stop - step if abs(step) == 1 else start + (stop - start - (1 if step > 0 else -1)) // step * step
    return counted(Range(sequence._handler, (last, start - (1 if step > 0 else -1), -step)))
