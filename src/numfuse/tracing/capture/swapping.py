"""Puts stand-ins in the place of lists, wherever a stopped frame can reach them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from types import CellType
from typing import Any

from numfuse.arrays.symbols import is_union
from numfuse.nested import is_named_tuple, leaves, map_nested
from numfuse.tracing.callables import contents_of
from numfuse.tracing.capture.conversion import NeedsTable
from numfuse.tracing.capture.heap import Heap, fill
from numfuse.tracing.capture.histories import Item, Leaf, Nest, taken_apart
from numfuse.tracing.capture.items import schema_of
from numfuse.tracing.capture.lists import GrowingList, growing
from numfuse.tracing.capture.merging import Paths, Snapshot
from numfuse.tracing.capture.number_lists import Need, NumberList
from numfuse.tracing.capture.recording import Regions
from numfuse.tracing.capture.refusals import Grown, Mismatch, Refusal


class ListSwapper:
    """`held` is what the frame's callers can reach, where nothing can be swapped."""

    def __init__(self, regions: Regions, held: Heap) -> None:
        self._regions, self._held = regions, held

    def ask_for_tables(self, grown: Grown, may_stack: bool) -> None:
        """Lists of numbers need them, unless each round of the outermost loop appends one item."""
        lists = self._regions.lists
        for items, seen, appended, is_conditional in grown.growths:
            if type(items) is GrowingList and items.holds_numbers and (appended != 1 or not may_stack):
                items.concrete()
            is_stacked = may_stack and appended == 1 and not lists.is_held_outside(items)
            if (
                type(items) is list
                and lists.takes(seen + items)
                and (not is_stacked or any(map(is_union, leaves(seen))))
            ):
                lists.require(items, Need(schema_of(seen), grows=True))
            if type(items) is list and (new := _new_item(items, seen)):
                is_in_each_round = not is_conditional and not (appended and lists.is_held_outside(items))
                if not (is_in_each_round and (appended or 1) == 1 and _is_row(new)):
                    lists.require_history(items, new)

    def converted(self, need: NeedsTable, start: Snapshot, loops: frozenset[Hashable]) -> Paths:
        if need.holder is not start.heap:
            raise need
        start.heap.restore()
        if type(need.items) is not list:
            need.items.rebuild(need.need)
            return start.paths
        self._require_own(need.items, start)
        return self._with(start, {id(need.items): self._regions.lists.convert(need.items, need.need, loops)})

    def with_growing_lists(self, start: Snapshot, grown: Grown, loop: Hashable) -> Paths:
        regions, stand_ins = self._regions, {}
        for items, seen, *_ in grown.growths:
            is_known = type(items) is GrowingList and loop in items.past.loops
            if is_known or (type(items) is list and len(seen) <= len(items)):
                raise Refusal(*grown.args)
            self._require_own(items, start)
            made = stand_ins[id(items)] = growing(regions.host.objects, lambda: regions.aliases, items, loop)
            made.holds_numbers = regions.lists.takes(seen) and (type(items) is list or items.holds_numbers)
        return self._with(start, stand_ins)

    def _require_own(self, items: Any, start: Snapshot) -> None:
        if id(items) not in start.heap.objects:
            raise Refusal("a list's length depends on the data")
        if id(items) in self._held.values:
            raise Refusal("it changes a list that its caller holds, in a way that depends on the data")

    def _with(self, start: Snapshot, stand_ins: Mapping[int, Any]) -> Paths:
        for value, slots in Heap(start.heap.values.values()).objects.values():
            fill(value, {key: _swapped(item, stand_ins) for key, item in slots.items()})
        paths = _swapped_paths(start.paths, stand_ins)
        reached = Heap(paths.roots()).values
        if any(key in reached and type(reached[key]) is list for key in stand_ins):
            raise Refusal("it changes a list through a method that a variable holds")
        return paths

    def swapped(self, paths: Paths) -> Paths:
        """With the lists that have been converted since."""
        stand_ins = {key: made for key, (_, made) in self._regions.lists.stand_ins.items()}
        return _swapped_paths(paths, stand_ins) if stand_ins else paths

    def kept_in_place(
        self,
        before: dict[str, Any],
        paths: Paths,
        cells: Mapping[str, CellType],
        heap_of: Callable[[Paths], Heap],
    ) -> Paths:
        """A round has bound a variable to another list, as in `frontier = following`: refill the old one."""
        now = variables_of(paths, cells)
        pairs = {
            name: (old, now[name]) for name, old in before.items() if self._need_table(old, now.get(name))
        }
        if not pairs:
            return paths

        def bound_to(values: dict[str, Any]) -> Paths:
            for name in values.keys() & cells.keys():
                cells[name].cell_contents = values[name]
            return Paths({name: values.get(name, x) for name, x in paths.variables.items()}, paths.exits)

        others = heap_of(bound_to(dict.fromkeys(pairs))).values | self._held.values
        olds, news = ({id(pair[side]) for pair in pairs.values()} for side in (0, 1))
        if min(len(olds), len(news)) < len(pairs) or not others.keys().isdisjoint(olds | news):
            raise Mismatch("which list a variable holds depends on the data")
        for old, new in pairs.values():
            if type(old) is list:
                self._regions.lists.require(
                    old, Need(schema_of(new), True) if type(new) is list else new.need
                )
        for old, new in [(old, new.copy() if id(new) in olds else new) for old, new in pairs.values()]:
            old.assign(new)
        return bound_to({name: old for name, (old, _) in pairs.items()})

    def _need_table(self, old: Any, new: Any) -> bool:
        if type(old) is type(new) is list:
            return len(old) != len(new) and self._regions.lists.takes(old + new)
        return old is not new and {type(old), type(new)} <= {list, NumberList}


def _is_row(item: Item) -> bool:
    """Whether a stack can hold it: it is an array, a tuple of arrays and numbers, or a list of numbers."""
    kind, _, parts = item.structure if type(item.structure) is Nest else (tuple, (), [item.structure])
    allowed = [*Leaf] if kind is tuple else [Leaf.NUMBER] if kind is list else []
    is_flat = bool(parts) and all(type(part) is Leaf and part in allowed for part in parts)
    return is_flat and not any(map(is_union, item.numbers))


def _new_item(items: list[Any], seen: list[Any]) -> Item | None:
    """What has been appended to the list, unless that is a number or no history could hold it."""
    old = set(map(id, items))
    new = [each for each in seen if id(each) not in old]
    return taken_apart(new[-1]) if new and schema_of(new[-1:]) is None else None


def variables_of(paths: Paths, cells: Mapping[str, CellType]) -> dict[str, Any]:
    return paths.variables | {name: value for name, cell in cells.items() for value in contents_of(cell)}


def _swapped(value: Any, stand_ins: Mapping[int, Any]) -> Any:
    if type(value) is tuple or is_named_tuple(value):
        return map_nested(value, lambda x: _swapped(x, stand_ins), known=lambda x: stand_ins.get(id(x), x))
    return stand_ins.get(id(value), value)


def _swapped_paths(paths: Paths, stand_ins: Mapping[int, Any]) -> Paths:
    variables = {name: _swapped(value, stand_ins) for name, value in paths.variables.items()}
    return Paths(
        variables, {k: x._replace(stack=_swapped(x.stack, stand_ins)) for k, x in paths.exits.items()}
    )
