"""A list that gains an item in each round of a rolled loop. Those items are the rows of a stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import padding, varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.checks import require
from numfuse.arrays.lines import Line
from numfuse.arrays.padding import Padded, Span
from numfuse.arrays.primitives import scalar_on
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import is_union, is_varying, specialise
from numfuse.graph.indices import Index, Offset
from numfuse.graph.nodes import Node
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Int
from numfuse.tracing.capture.aliases import Aliases
from numfuse.tracing.capture.histories import Item
from numfuse.tracing.capture.number_lists import NumberList, is_index
from numfuse.tracing.capture.phis import Type, is_array, is_datum, is_scalar, type_of
from numfuse.tracing.capture.returned import ReturnedArray
from numfuse.tracing.proxies import Handler, StandIn


class ShortList(tuple[Any, ...]):
    """Stands for an appended list of a few numbers."""

    __slots__ = ()


class LongList(tuple[Any, ...]):
    """Stands for an appended list that a loop has filled. It holds the array of that."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Rows:
    """The items that one loop has appended."""

    stacks: list[Array]  # one, or one for each item of a tuple
    types: list[Type]  # of their rows
    form: type | None  # that of the tuple, if it is one
    length: Node
    is_shared: bool  # whether in Python an item may share memory with another, or with an older array

    def array(self) -> Array:
        return xp.stack(self.stacks, 1) if self.has_columns else self.stacks[0]

    @property
    def has_columns(self) -> bool:
        return self.form in (tuple, ShortList)

    def padded(self) -> Padded:
        """The array, if its length is known only at run time."""
        span = Span(
            varying.as_varying(0), varying.symbol_on(self.length, index=Index.between(0, UNBOUNDED)), False
        )
        stacks = [Padded(each, [span, *[None] * (each.ndim - 1)]) for each in self.stacks]
        if not self.has_columns:
            return stacks[0]
        rank = stacks[0].ndim
        found, span, extent = padding.as_lines(stacks, -rank)
        line = Line(lambda k, _: xp.stack([each.at(k, None) for each in found]), -rank - 1, [])
        return padding.from_line(line, span, extent)

    @property
    def has_size(self) -> bool:
        return self.stacks[0].dims[0] is not UNBOUNDED


@dataclass(frozen=True, eq=False)
class EarlierItems:
    """The items from before the present round."""

    parts: tuple[list[Any] | Rows, ...]
    loops: frozenset[Hashable]
    exits: tuple[Any, frozenset[int]] | None = None  # inside a loop, its code and the sites that follow it


class GrowingList(StandIn):
    """Its `slots` are "past", "length", "last" and the positions of the items that follow the past."""

    __slots__ = ("aliases", "holds_numbers", "slots", "sources")

    def __init__(self, handler: Handler, aliases: Callable[[], Aliases], slots: dict[Any, Any]) -> None:
        super().__init__(handler, [], None)
        self.aliases, self.slots = aliases, slots
        self.holds_numbers = False  # so that a `NumberList` could take its place
        # The arrays of which it has copied views, with their values then. A write to one ends its use.
        self.sources: dict[Cell, Node] = {}

    @property
    def past(self) -> EarlierItems:
        return self.slots["past"]

    @property
    def runs(self) -> list[list[Any] | Rows]:
        return [part for part in (*self.past.parts, appended(self.slots)) if part]

    @property
    def has_size(self) -> bool:
        """Whether its length is known before the program runs."""
        return all(isinstance(part, list) or part.has_size for part in self.runs)

    def open(self, exits: tuple[Any, frozenset[int]]) -> None:
        """Begin a round of the loop that appends to it."""
        if self.past.exits:
            self.concrete()
        kept = {key: value for key, value in self.slots.items() if type(key) is str}
        if type(kept.get("last")) in (list, GrowingList, NumberList):  # the stack's rows will stand for such
            del kept["last"]
        self.slots = kept | {"past": EarlierItems(tuple(self.runs), self.past.loops, exits)}

    def concrete(self) -> NoReturn:
        loops = self.past.loops
        hints = frozenset(map(table_hint, loops)) if self.holds_numbers else loops
        self._handler.refuse("it uses a list that a loop has appended to", hints)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        slots = self.slots
        if name == "append":
            item = self._as_row(args[0]) if self.past.exits else args[0]
            slots.update({len(appended(slots)): item, "last": item, "length": slots["length"] + 1})
            return None
        if name == "__getitem__" and is_index(args[0]) and type(slots.get("last")) not in _LISTS:
            key = None if type(args[0]) is Array or is_varying(args[0]) else specialise(args[0])
            first = self.runs[0] if self.runs else None
            if key == -1 and "last" in slots:
                if (has_any := slots["length"] > 0) is not True:
                    require(scalar_on(varying.truth(has_any)), IndexError, "list index out of range")
                    current.get().run_checks()
                return self._handed_out(slots["last"])
            if isinstance(first, list) and key is not None and 0 <= key < len(first) and self.past.parts:
                return first[key]
            return self.by_position()[1](args[0])
        return self.concrete()

    def _as_row(self, item: Any) -> Any:
        """A list goes into the stack as a copy, so nothing else may keep or change it."""
        row: tuple[Any, ...]
        if type(item) is list and item and all(map(is_scalar, item)):
            row = ShortList(item)
        elif type(item) in (GrowingList, NumberList) and type(array := array_of(item)) is Array:
            row = LongList([array])
        else:
            return self._copy_of_view(item) if is_array(item) else item
        current.get().capture.regions.lists.seal(Item(None, (), [], [item]))  # type: ignore[attr-defined]
        return row

    def _copy_of_view(self, item: Array) -> Array:
        """As in `np.array([x[k] for k in picks])`, after which nothing shares memory with `x` any more."""
        aliases, body = self.aliases(), current.get().capture.regions.open[-1]  # type: ignore[attr-defined]
        is_older = item.cell.fixed or item.cell in body.before.cells
        is_own = aliases.lineage(item.cell) == {item.cell}
        if not is_older or not is_own or not isinstance(item.layout.offset, Offset):
            return item
        self.check_sources()
        self.sources[item.cell] = item.cell.value
        aliases.freeze((row := item.copy("K")).cell)
        return row

    def check_sources(self) -> None:
        if any(cell.value is not value for cell, value in self.sources.items()):
            self._handler.refuse("it writes an array whose views it has appended to a list", self.past.loops)

    def _handed_out(self, item: Any) -> Any:
        self.check_sources()
        if is_array(item):
            self.aliases().link(item.cell, self.sources)
        return item

    def _table(self) -> tuple[Type, Any]:
        """The type that all items must have, and the items as rows."""
        kinds = set()
        for part in self.runs:
            if isinstance(part, list):
                kinds |= {type_of(item) if is_datum(item) else None for item in part}
            else:
                kinds |= {part.types[0] if part.has_size and not part.form else None}
        if len(kinds) != 1 or (kind := kinds.pop()) is None or self.past.exits:
            self.concrete()
        return kind, self.as_array(np.array, True)  # in a loop that reads it, this is hoisted

    def total(self) -> Any:
        """`sum` of it. Python adds its own floats with compensation, and small ints as they are."""
        kind, table = self._table()
        return self.concrete() if kind.number or kind.dtype.kind not in "fc" else 0 + table.cumsum(0)[-1]

    def by_position(self) -> tuple[Int, Callable[[Any], Any]]:
        """The number of items, and a function that gives one."""
        kind, table = self._table()

        def item(position: Any) -> Any:
            row = table[position]
            if row.scalar:
                return varying.as_python(row) if kind.number else row
            self.aliases().freeze((row := row.copy()).cell)
            return self._handed_out(row)

        return table.dims[0], item

    def length(self) -> Any:
        return self.slots["length"]

    def as_array(self, function: Any, is_alone: bool) -> Any:
        """What a NumPy function may take in its place: the array that it would make of it."""
        if self.past.exits:
            self.concrete()
        self.check_sources()
        if not self.has_size:
            return DeferredArray(self) if function in _AS_ARRAY and is_alone else self.concrete()
        call = current.get().call
        pieces = [
            call(np.array, [array_of(part)], {}) if isinstance(part, list) else part.array()
            for part in self.runs
        ]
        return call(np.array, [xp.concatenate(pieces) if len(pieces) > 1 else pieces[0]], {"order": "C"})

    def source(self, emit: Callable[[Any], str], rows: Callable[[Node, Node], str], constant: Any) -> str:
        """An expression for the real list."""
        if self.sources or any(isinstance(part, Rows) and part.is_shared for part in self.runs):
            self._handler.refuse("it returns a list whose items may share memory", self.past.loops)
        last = self.slots.get("last")
        whole = self.copies(emit, rows)
        has_identity = type(last) not in _LISTS and any(map(is_array, columns(last)))
        return f"{constant(_ending_with)}({whole}, {emit(last)})" if has_identity else whole

    def copies(self, emit: Callable[[Any], str], rows: Callable[[Node, Node], str]) -> str:
        """An expression for a list with equal items."""

        def items(part: list[Any] | Rows) -> str:
            if isinstance(part, list):
                return emit(part)
            if part.form is LongList:
                self.concrete()
            each = [
                rows(x.cell.value, part.length) + ".tolist()" * bool(kind.number)
                for x, kind in zip(part.stacks, part.types)
            ]
            items = f"zip({', '.join(each)})" if part.form else each[0]
            return f"map(list, {items})" if part.form is ShortList else items

        return f"[{', '.join(f'*{items(part)}' for part in self.runs)}]"


class DeferredArray(ReturnedArray):
    """The array of a list whose length is known only at run time."""

    __slots__ = ("items",)

    def __init__(self, items: GrowingList) -> None:
        # It may be made only when the call ends, so the items must stay as they are.
        for item in (item for run in items.runs if isinstance(run, list) for item in run):
            for part in item if type(item) is list else columns(item):
                if not is_datum(part) and not is_union(part):
                    items.concrete()
                if is_array(part):
                    items.aliases().freeze(part.cell)
        runs = [[*map(_copy, run)] if isinstance(run, list) else run for run in items.runs]
        self.items = GrowingList(
            items._handler, items.aliases, {"past": EarlierItems(tuple(runs), items.past.loops)}
        )
        super().__init__(
            items,
            lambda: [x if isinstance(x, list) else x.array() if x.has_size else x.padded() for x in runs],
        )

    def deferred(self, emit: Callable[[Any], str], rows: Callable[[Node, Node], str], constant: Any) -> str:
        runs = self.items.runs
        if any(isinstance(part, Rows) and part.has_columns for part in runs):
            return f"{constant(np.array)}({self.items.copies(emit, rows)})"
        parts = (emit(x) if isinstance(x, list) else rows(x.stacks[0].cell.value, x.length) for x in runs)
        return f"{constant(_array_of)}({', '.join(parts)})"


def _copy(item: Any) -> Any:
    return item.copy() if type(item) is list else item


def array_of(items: Any) -> Any:
    """What NumPy may take in place of a list, or of a list of lists, that loops have filled."""
    if type(items) is GrowingList:
        return items.as_array(np.array, True)
    if type(items) is NumberList:
        return items.as_array()
    has_others = type(items) is list and any(type(each) in (GrowingList, NumberList) for each in items)
    return [*map(array_of, items)] if has_others else items


def _array_of(*runs: Any) -> Any:
    """`np.array` of the items of lists and of stacks, without an object for each row."""
    parts = [np.asarray(run) for run in runs if len(run)]
    if parts and all(part.dtype.kind in "biufc" and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.ascontiguousarray(np.concatenate(parts))
    return np.array([item for run in runs for item in run])


_AS_ARRAY = (np.array, np.asarray)
_LISTS = (ShortList, LongList)


def table_hint(loop: Hashable) -> Hashable:
    """Has the next trace make `NumberList`s of the lists that this loop appends to."""
    return "tables", loop


def growing(handler: Handler, aliases: Callable[[], Aliases], items: Any, loop: Hashable) -> GrowingList:
    if isinstance(items, GrowingList):
        items.slots["past"] = EarlierItems(items.past.parts, items.past.loops | {loop})
        return items
    slots = {"past": EarlierItems((items.copy(),) if items else (), frozenset({loop})), "length": len(items)}
    return GrowingList(handler, aliases, slots | ({"last": items[-1]} if items else {}))


def columns(item: Any) -> list[Any]:
    return list(item) if type(item) in (tuple, *_LISTS) and item else [item]


def appended(slots: dict[Any, Any]) -> list[Any]:
    return [item for key, item in slots.items() if type(key) is int]


def _ending_with(items: list[Any], last: Any) -> list[Any]:
    """The last item is also what a variable holds."""
    return [*items[:-1], last] if items else items
