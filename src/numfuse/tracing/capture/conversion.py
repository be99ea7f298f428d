"""Turns lists into `NumberList`s or histories, ahead of the outermost region that they pass through."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

from numfuse.arrays import unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_size
from numfuse.arrays.symbols import is_varying
from numfuse.graph.indices import Index
from numfuse.tracing.capture import items as item_rows
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.histories import History, Item
from numfuse.tracing.capture.items import Schema, schema_of
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.number_lists import Need, NumberList, position_in
from numfuse.tracing.capture.refusals import Refusal
from numfuse.tracing.proxies import Handler, Opaque, StandIn

_FEW, _MOST_CHOICES = 4, 32  # items, among which one is selected without a table


class NeedsTable(BaseException):
    """The construct that began with `holder` has to convert a list, and be recorded again."""

    def __init__(self, holder: Heap, items: Any, need: Need | Item) -> None:
        self.holder, self.items, self.need = holder, items, need


class Lists:
    def __init__(
        self,
        handler: Callable[[], Handler],
        call_model: Callable[..., Any],
        can_convert: Callable[[], bool],
        seal: Callable[..., None],
        retrace_with: Callable[..., NoReturn],
    ) -> None:
        self.seal, self.retrace_with = seal, retrace_with
        self._handler, self.call_model, self.can_convert = handler, call_model, can_convert
        self._holders: list[Heap] = []
        self.hints: dict[int, tuple[Any, list[Any]]] = {}  # that have a list made as a stand-in, by its id
        self.stand_ins: dict[int, tuple[list[Any], NumberList | History]] = {}  # by the id of the list

    @contextlib.contextmanager
    def holding(self, heap: Heap) -> Iterator[None]:
        self._holders.append(heap)
        try:
            yield
        finally:
            self._holders.pop()

    def _holder(self, items: Any) -> Heap | None:
        return next((heap for heap in self._holders if id(items) in heap.objects), None)

    def is_held_outside(self, items: Any) -> bool:
        """Whether it passes through more than the innermost construct."""
        return self._holder(items) not in (None, self._holders[-1])

    def takes(self, items: Sequence[Any]) -> bool:
        return self.can_convert() and schema_of(items) is not None

    def require(self, items: Any, need: Need) -> None:
        if type(items) is list:
            need = Need(need.schema and need.schema.joined(schema_of(items)), need.grows)
        if need.schema is None or not self.can_convert():
            self._handler().refuse(
                "a list that changes with the data holds more than numbers, or tuples of them",
                getattr(items, "loops", None),
            )
        if holder := self._holder(items):
            raise NeedsTable(holder, items, need)
        if id(items) in self.hints:
            self.retrace_with(*self.hints[id(items)][0])
        if type(items) is list:
            raise Refusal("it changes a list at a place that depends on the data")
        items.rebuild(need)

    def is_in_construct(self, items: Any) -> bool:
        return self._holder(items) is not None

    def require_history(self, items: Any, sample: Item) -> None:
        if self.can_convert() and (holder := self._holder(items)):
            raise NeedsTable(holder, items, sample)

    def convert(self, items: list[Any], need: Need | Item, loops: frozenset[Hashable]) -> StandIn:
        made: NumberList | History
        if isinstance(need, Item):
            (made := History(self._handler(), self, loops, items.copy())).rebuild(need)
        else:
            made = NumberList(self._handler(), self, loops)
            made.fill(Need(need.schema, need.grows or not items), items.copy())
        self.stand_ins[id(items)] = items, made
        # An iterator of Python's own may still have it, and must not take it for the list.
        items[:] = [Opaque(self._handler(), [], None)] * (len(items) + 1)
        return made

    def on_arrays(self, arrays: Sequence[Array], kind: type | tuple[type, ...], key: Hashable) -> NumberList:
        """An outside list, of whose items the guards have made an array for each place."""
        made, kinds = (
            NumberList(self._handler(), self, frozenset({key})),
            kind if isinstance(kind, tuple) else (kind,),
        )
        schema = Schema(tuple(frozenset({each}) for each in kinds), isinstance(kind, tuple))
        made.hold(Need(schema), {(k, each.dtype): each for k, each in enumerate(arrays)}, arrays[0].dims[0])
        return made

    def growing(self, items: list[Any], key: Hashable) -> NumberList:
        made = NumberList(self._handler(), self, frozenset({key}))
        made.fill(Need(schema_of(items), grows=True), items)
        return made

    def repeated(self, item: Any, times: Any, key: Hashable) -> NumberList:
        """`[item] * times`."""
        made = NumberList(self._handler(), self, frozenset({key}))
        count = (
            varying.evaluate(max, [varying.as_python(times), 0], {})
            if varying.varies(times)
            else as_size(times)
        )
        made.fill(Need(schema_of([item]), is_varying(count)), [item], count)
        return made

    # Python's own sequences, at an index that is known only at run time

    def pick(self, items: Sequence[Any], index: Any) -> Any:
        position = position_in(
            len(items), index, f"{type(items).__name__} index out of range".removeprefix("bytes ")
        )
        return self.item(items, position)

    def item(self, items: Any, position: Any) -> Any:
        """Of any list or tuple, at a position that is in range."""
        if isinstance(items, GrowingList):
            return items.by_position()[1](position)
        if isinstance(items, NumberList):
            return items.item(position)
        if (schema := schema_of(items)) is None:
            self._handler().refuse(
                f"it picks from a {type(items).__name__} that holds more than numbers", None
            )
        is_known = item_rows.are_known(schema, items)
        if (
            not is_known
            and len(items) > _FEW
            and type(items) is list
            and self._holder(items)
            and self.can_convert()
        ):
            self.require(items, Need(schema))
        with varying.composing():
            if not items or (is_known and len(items) > _FEW):
                item = item_rows.load(schema, item_rows.known_columns(schema, items), as_array(position))
            elif len(items) <= _MOST_CHOICES:
                item = items[-1]
                for k in reversed(range(len(items) - 1)):
                    item = _choose(as_array(position) == k, items[k], item)
            else:
                raise Refusal(
                    f"it picks from a long {type(items).__name__} at a place that depends on the data"
                )
        for place, part in enumerate(schema.parts(item) if items else ()):
            values = [schema.parts(each)[place] for each in items]
            if is_varying(part):
                part.loops |= varying.loops_of([position])
            if is_varying(part) and all(type(value) is int for value in values):
                part.index = Index.between(min(values), max(values))
        return item

    def put(self, items: list[Any], index: Any, item: Any) -> None:
        if self._holder(items) or len(items) > _MOST_CHOICES or not self.takes([*items, item]):
            self.require(items, Need(schema_of([item])))
        position = position_in(len(items), index, "list assignment index out of range")
        with varying.composing():
            items[:] = [_choose(position == k, item, old) for k, old in enumerate(items)]


def _choose(condition: Any, one: Any, other: Any) -> Any:
    if type(one) is tuple:
        return tuple(unions.choose(condition, *pair) for pair in zip(one, other))
    return unions.choose(condition, one, other)
