"""A list that gains an item in each round of a rolled loop. Those items are the rows of a stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import require
from numfuse.arrays.forms import xp
from numfuse.arrays.primitives import scalar_on
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import pin
from numfuse.graph.nodes import Node
from numfuse.graph.regions import UNBOUNDED
from numfuse.tracing.proxies import Handler, StandIn


@dataclass(frozen=True, eq=False)
class Rows:
    """The items that one loop has appended."""

    stacks: list[Array]  # one, or one for each item of a tuple
    numbers: list[bool]  # whether each holds Python's numbers
    is_tuple: bool
    length: Node

    def array(self) -> Array:
        return xp.stack(self.stacks, 1) if self.is_tuple else self.stacks[0]

    @property
    def has_size(self) -> bool:
        return self.stacks[0].dims[0] is not UNBOUNDED


@dataclass(frozen=True, eq=False)
class Past:
    """The items from before the present round."""

    parts: tuple[list[Any] | Rows, ...]
    loops: frozenset[Hashable]
    exits: tuple[Any, frozenset[int]] | None = None  # inside a loop, its code and the sites that follow it


class GrowingList(StandIn):
    """Its `slots` are "past", "length", "last" and the positions of the items that follow the past."""

    __slots__ = ("slots",)

    def __init__(self, handler: Handler, slots: dict[Any, Any]) -> None:
        super().__init__(handler, [], None)
        self.slots = slots

    @property
    def past(self) -> Past:
        return self.slots["past"]

    @property
    def parts(self) -> list[list[Any] | Rows]:
        return [part for part in (*self.past.parts, appended(self.slots)) if part]

    def open(self, exits: tuple[Any, frozenset[int]]) -> None:
        """A round of its loop begins."""
        if self.past.exits:
            self.concrete()
        kept = {key: value for key, value in self.slots.items() if type(key) is str}
        self.slots = kept | {"past": Past(tuple(self.parts), self.past.loops, exits)}

    def concrete(self) -> NoReturn:
        self._handler.refuse("it uses a list that a loop has appended to", self.past.loops)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        slots = self.slots
        if name == "append":
            slots.update({len(appended(slots)): args[0], "last": args[0], "length": slots["length"] + 1})
            return None
        if name == "__getitem__" and type(key := pin(args[0])) is int:
            first = self.parts[0] if self.parts else None
            if key == -1 and "last" in slots:
                if (has_any := slots["length"] > 0) is not True:
                    require(scalar_on(varying.truth(has_any)), IndexError, "list index out of range")
                    current.get().run_checks()
                return slots["last"]
            if type(first) is list and 0 <= key < len(first) and self.past.parts:
                return first[key]
        return self.concrete()

    def length(self) -> Any:
        return self.slots["length"]

    def as_array(self, function: Any, is_alone: bool) -> Any:
        """What a NumPy function may take in its place: the array that it would make of it."""
        if self.past.exits:
            self.concrete()
        if not all(isinstance(part, list) or part.has_size for part in self.parts):
            return _Deferred(self) if function in _AS_ARRAY and is_alone else self.concrete()
        call = current.get().call
        pieces = [
            call(np.array, [part], {}) if isinstance(part, list) else part.array() for part in self.parts
        ]
        return call(np.array, [xp.concatenate(pieces) if len(pieces) > 1 else pieces[0]], {"order": "C"})

    def source(self, spell: Callable[[Any], str], rows: Callable[[Rows, int], str], constant: Any) -> str:
        """An expression for the real list."""

        def items(part: list[Any] | Rows) -> str:
            if isinstance(part, list):
                return spell(part)
            columns = [rows(part, k) + ".tolist()" * is_number for k, is_number in enumerate(part.numbers)]
            return f"zip({', '.join(columns)})" if part.is_tuple else columns[0]

        whole = f"[{', '.join(f'*{items(part)}' for part in self.parts)}]"
        last = self.slots.get("last")
        has_identity = type(last) is Array and not last.scalar
        return f"{constant(_ending_with)}({whole}, {spell(last)})" if has_identity else whole


class _Deferred(StandIn):
    """The array of a list whose length is known only at run time. It can only be returned."""

    __slots__ = ("items",)

    def __init__(self, items: GrowingList) -> None:
        super().__init__(items._handler, np.empty(0), None)
        self.items = GrowingList(items._handler, {key: x for key, x in items.slots.items() if key != "last"})

    def concrete(self) -> NoReturn:
        self.items.concrete()

    def source(self, spell: Callable[[Any], str], rows: Callable[[Rows, int], str], constant: Any) -> str:
        return f"{constant(np.array)}({spell(self.items)})"


_AS_ARRAY = (np.array, np.asarray)


def growing(handler: Any, items: list[Any] | GrowingList, loop: Hashable) -> GrowingList:
    if isinstance(items, GrowingList):
        items.slots["past"] = Past(items.past.parts, items.past.loops | {loop})
        return items
    slots = {"past": Past((items.copy(),) if items else (), frozenset({loop})), "length": len(items)}
    return GrowingList(handler, slots | ({"last": items[-1]} if items else {}))


def appended(slots: dict[Any, Any]) -> list[Any]:
    return [item for key, item in slots.items() if type(key) is int]


def _ending_with(items: list[Any], last: Any) -> list[Any]:
    """The last item is also what a variable holds."""
    return [*items[:-1], last] if items else items
