"""Makes one state of a frame from two: those after the arms of a branch, or before and after a round."""

from __future__ import annotations

import operator
import types
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import unions
from numfuse.arrays.array import Array
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import Symbol, is_union
from numfuse.nested import PLAIN
from numfuse.tracing.capture import choices, either
from numfuse.tracing.capture.choices import Choice
from numfuse.tracing.capture.either import EitherList
from numfuse.tracing.capture.heap import Contents, Heap, blank_like, contents, fill
from numfuse.tracing.capture.lists import DeferredArray, EarlierItems, GrowingList
from numfuse.tracing.capture.number_lists import Need
from numfuse.tracing.capture.phis import MISSING, describe, is_array, is_datum, is_invariant
from numfuse.tracing.capture.refusals import Grown, Growth, Mismatch
from numfuse.tracing.effects.log import Log
from numfuse.tracing.proxies import Indexed, Proxy

RETURN = None  # as a site
Uses = defaultdict[Any, int]
_MERGED = (tuple, Array, EarlierItems, Need, Indexed, EitherList)
_ATOMS = PLAIN | {Array, Symbol}  # nothing in them can change


class Exit(NamedTuple):
    """One place at which the code may have stopped."""

    flag: Any  # whether it has: a bool, or a symbol for one
    stack: tuple[Any, ...]
    names: frozenset[str]  # the variables that are needed there


class Paths(NamedTuple):
    """All the ways through some code, merged. It has no exits if each of them raises."""

    variables: dict[str, Any]
    exits: dict[int | None, Exit]

    def roots(self) -> list[Any]:
        return [*self.variables.values(), *[each[:2] for each in self.exits.values()]]

    def only(self, sites: Container[int | None]) -> Paths:
        exits = {site: each for site, each in self.exits.items() if site in sites}
        names = frozenset().union(*[each.names for each in exits.values()])
        if len(exits) == 1:
            exits = {site: each._replace(flag=True) for site, each in exits.items()}
        return Paths({name: value for name, value in self.variables.items() if name in names}, exits)


class Snapshot(NamedTuple):
    """A frame's variables and the objects that they reach: one side of a merge."""

    paths: Paths
    heap: Heap


class Leeway(NamedTuple):
    """What a loop carries although its first round has another type, and so need not peel that round for."""

    twins: bool = False  # the unions that have one
    numbers: bool = False  # those of Python's ints and floats
    attributes: Container[tuple[int, str]] = ()  # None or absent at first, by the id of their object


_NO_LEEWAY = Leeway()


def _are_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is Array:
        same_view = (one.layout, one.dtype, one.scalar) == (other.layout, other.dtype, other.scalar)
        return one.cell is other.cell and same_view and one.writeable == other.writeable
    if type(one) is DeferredArray:
        ours, theirs = one.items.slots, other.items.slots
        return ours.keys() == theirs.keys() and all(ours[key] is theirs[key] for key in ours)
    if type(one) in PLAIN or isinstance(one, np.generic):
        return one == other and repr(one) == repr(other)
    return type(one) in (slice, np.dtype) and one == other


class Merger:
    """Walks two sides together. `phi` gives what stands for two data that differ, once for each such pair."""

    def __init__(
        self,
        one: Snapshot,
        other: Snapshot,
        kept: Heap,
        phi: Callable[[Any, Any], Any],
        may_differ: Callable[[Any, Snapshot], bool] = lambda value, side: False,
        arguments: Container[int] = (),
        is_branch: bool = False,
        leeway: Leeway = _NO_LEEWAY,
        held: Container[int] = (),
    ) -> None:
        """`may_differ` says whether a growing list may lack slots on that side. The `arguments` of a
        loop, by id, go to `phi` even if they are the same on both sides. The callers have those `held`."""
        self._arguments, self._held = arguments, held
        self._is_branch = is_branch  # it makes unions of scalars, where a loop would peel a round
        self._leeway = leeway
        self.has_twins = False
        self._sides, self._kept, self._phi, self._may_differ = (one, other), kept, phi, may_differ
        self._done: dict[tuple[int, int], Any] = {}
        self.replaced: list[tuple[Any, Any]] = []  # the pairs of objects that a new one stands for
        # Of each cell or object, by distinct pairs.
        self.uses: tuple[Uses, Uses] = defaultdict(int), defaultdict(int)
        self._absorbed: set[int] = set()  # the ids of the lists that an `EitherList` stands for

    def merge(self) -> Paths:
        """The merged variables. The objects that were there before get their merged contents."""
        one, other = (side.paths for side in self._sides)
        variables = self._slots(one.variables, other.variables)
        exits = {}
        for site in one.exits | other.exits:
            ours, theirs = one.exits.get(site), other.exits.get(site)
            if ours and theirs and ours.names != theirs.names:
                raise Mismatch(f"{min(ours.names ^ theirs.names)} may be unbound")
            flag = self.value(
                *[
                    x.flag if x else False if side.exits else MISSING
                    for x, side in ((ours, one), (theirs, other))
                ]
            )
            stack = self.value(ours.stack if ours else MISSING, theirs.stack if theirs else MISSING)
            exits[site] = Exit(flag, stack, (ours or theirs).names)  # type: ignore[union-attr]
        for value, _ in self._kept.objects.values():
            self.value(*(value if side.paths.exits else MISSING for side in self._sides))
        paths = Paths(variables, exits).only(exits)
        if self._absorbed:
            others = (value for key, (value, _) in self._kept.objects.items() if key not in self._absorbed)
            reached = Heap([*paths.roots(), *others]).values
            if any(key in reached or key in self._held for key in self._absorbed):
                raise Mismatch(either.UNKNOWN)
        return paths

    def _slots(self, one: Contents, other: Contents) -> Contents:
        return {key: self.value(one.get(key, MISSING), other.get(key, MISSING)) for key in one | other}

    def value(self, one: Any, other: Any) -> Any:
        key = id(one), id(other)
        if (done := self._done.get(key)) is None:
            ours, theirs = self.uses
            ours[one.cell if type(one) is Array else key[0]] += 1
            theirs[other.cell if type(other) is Array else key[1]] += 1
            is_untouched = one is other and type(one) in _ATOMS and key[0] not in self._arguments
            merged = one if is_untouched else self._merged(one, other, key)
            done = self._done[key] = merged, one, other  # which keeps the ids taken
        return done[0]

    def _merged(self, one: Any, other: Any, key: tuple[int, int]) -> Any:
        given = [value for value in (one, other) if value is not MISSING]
        if not given:
            return MISSING
        first = given[0]
        if self._is_either(given):
            return self._either(one, other)
        if Choice in map(type, given) or (self._is_branch and self._need_choice(one, other)):
            return self._choice(one, other)
        if all(map(is_datum, given)):
            if unions.can_hold(*given) and self._makes_union(given):
                return self._union(one, other)
            is_same = len(given) == 2 and id(one) not in self._arguments and _are_same(one, other)
            result = first if is_same else self._phi(one, other)
            if self._kept.identities and not is_same and all(map(is_array, given)):
                self._kept.identities.merge(one, other, result, self.value)
            return result
        if all(isinstance(each, Indexed) and each.table is first.table for each in given):
            return first.at(self.value(*(each if each is MISSING else each.index for each in (one, other))))
        if len(given) == 1 and id(first) in self._kept.objects and all(x.paths.exits for x in self._sides):
            return first  # its contents are merged from both sides
        if len({type(value) for value in given}) == 1:
            if isinstance(first, tuple):
                return self._tuple(one, other, given)
            if id(first) in self._sides[one is MISSING].heap.objects:
                return self._object(one, other, key)
        is_old = id(first) in self._kept.values or not self.is_made(first)
        if _are_same(one, other) or (len(given) == 1 and is_old):
            return first
        if EarlierItems in map(type, given):
            raise Mismatch("which items a list holds depends on the data")
        kinds = [*map(describe, given)]
        held = f"one {kinds[0]} or another" if kinds[1:] == kinds[:1] else " or ".join(kinds)
        raise Mismatch(f"a variable holds {held}, depending on the data")

    @staticmethod
    def _is_either(given: list[Any]) -> bool:
        kinds = set(map(type, given))
        return (EitherList in kinds or kinds == {list, Proxy}) and all(map(either.is_short_list, given))

    def _either(self, one: Any, other: Any) -> EitherList:
        sides = [*map(self._items_of_either, (one, other), self._sides)]
        if len(lengths := {len(each) for each in sides if each}) > 1:
            raise Mismatch("the length of a variable's list depends on the data")
        items = [*map(self.value, *(each or [MISSING] * max(lengths) for each in sides))]
        is_kept = type(one) is EitherList and all(map(operator.is_, items, one.items))
        return one if is_kept else EitherList(items)

    def _items_of_either(self, value: Any, side: Snapshot) -> Sequence[Any]:
        if type(value) is not list:
            return () if value is MISSING else either.frozen_items(value)
        self._absorbed.add(id(value))
        return [*side.heap.objects[id(value)][1].values()]

    @staticmethod
    def is_made(value: Any) -> bool:
        """Whether it may hold values of the region that it was made in."""
        return len(Heap([value]).values) > 1 or Heap([value]).has_iterator

    def _need_choice(self, one: Any, other: Any) -> bool:
        has_constant = choices.is_constant(one) or choices.is_constant(other)
        if one is MISSING or other is MISSING or _are_same(one, other):
            return False
        if has_constant:
            return True
        if not self._is_item(one) or not self._is_item(other):
            return False
        return any(contents(x) is None or id(x) in self._held or self._stays(x) for x in (one, other))

    def _is_older(self, value: Any) -> bool:
        """Whether it is the same object in every round and arm."""
        if self._kept.holds(value) or id(value) in current.get().wrapper.paths:  # type: ignore[attr-defined]
            return True
        return is_invariant(value) if is_array(value) else contents(value) is None and not self.is_made(value)

    def _is_item(self, value: Any) -> bool:
        """Whether a choice can tell it by its identity. Data and tuples are merged instead."""
        is_merged = is_datum(value) or isinstance(value, _MERGED)
        return not is_merged and self._is_older(value)

    def _stays(self, value: Any) -> bool:
        """Whether both sides have it in one place, so that no new object can stand for it."""
        one, other = self._sides
        places = [(one.paths.variables, other.paths.variables)]
        places += [
            (x[1], other.heap.objects[key][1])
            for key, x in one.heap.objects.items()
            if key in other.heap.objects
        ]
        kept = (x for ours, theirs in places for key, x in ours.items() if theirs.get(key) is x)
        return any(x is value or (type(x) is tuple and id(value) in map(id, x)) for x in kept)

    def _choice(self, one: Any, other: Any) -> Any:
        if one is other and (self._is_branch or id(one.tag) not in self._arguments):
            return one
        objects = {id(x): x for each in (one, other) if type(each) is Choice for x in each.objects}
        if not all(map(self._is_older, objects.values())):
            raise Mismatch("which of its new objects a variable holds depends on the data")
        (tag, constants, value), (other_tag, others, other_value) = (
            choices.parts_of(each, lambda x: id(x) in objects or self._is_item(x)) for each in (one, other)
        )
        is_new = others.keys() - constants.keys() or (value is MISSING and other_value is not MISSING)
        if is_new and one is not MISSING and not self._is_branch:
            self._phi(True, False)  # a loop has to notice that
        # An arm may leave an array undefined. Other values are looked at when the result is put together.
        if one is not MISSING and value is MISSING and other_value is not MISSING:
            value = MISSING if self._is_branch and is_array(other_value) else choices.spare_for(other_value)
        elif other is not MISSING and other_value is MISSING and value is not MISSING and self._is_branch:
            other_value = MISSING if is_array(value) else choices.spare_for(value)
        return choices.choice(self.value(tag, other_tag), constants | others, self.value(value, other_value))

    def _makes_union(self, given: list[Any]) -> bool:
        if self._is_branch or any(map(is_union, given)):
            return True
        is_carried = bool(self._leeway.twins and unions.twin_type(*given)) or (
            self._leeway.numbers and [*map(unions.kind_of, given)] == [int, float]
        )
        self.has_twins |= is_carried
        return is_carried

    def _union(self, one: Any, other: Any) -> Any:
        if one is other:
            return one
        if one is MISSING or other is MISSING:
            given = other if one is MISSING else one
            parts = [given.tag, *given.options.values()]
            tag, *options = (
                self.value(*(x if x is MISSING else part for x in (one, other))) for part in parts
            )
            return unions.union(tag, dict(zip(given.options, options)), unions.twin_type(given, given))
        tag = self.value(unions.tag_of(one), unions.tag_of(other))
        # A loop has to notice a new option, even one that is a constant.
        known = unions.KINDS if self._is_branch else unions.options_of(one)
        pairs, twin = unions.pairs_of(one, other).items(), unions.twin_type(one, other)
        if not self._is_branch and is_union(one) and one.twin is not None and not twin:
            self._phi(True, False)  # and that there is no twin in later rounds
        return unions.union(
            tag, {k: (self.value if k in known else self._phi)(*pair) for k, pair in pairs}, twin
        )

    def _tuple(self, one: Any, other: Any, given: list[Any]) -> Any:
        first = given[0]
        if len(first) != len(given[-1]):
            raise Mismatch("a tuple's length depends on the data")
        columns = [
            [MISSING] * len(first) if each is MISSING else tuple.__iter__(each) for each in (one, other)
        ]
        items = list(map(self.value, *columns))
        is_kept = all(new is old for new, old in zip(items, tuple.__iter__(first)))
        return first if is_kept else tuple.__new__(type(first), items)

    def _with_later_attributes(self, owner: Proxy, first: Contents, last: Contents) -> Contents:
        """The `first` slots, with a choice for each attribute that a round stores before it reads it."""
        later = {
            name: choices.only(first.get(name, choices.UNBOUND))
            for name, value in last.items()
            if (id(owner), name) in self._leeway.attributes
            and first.get(name) is None
            and choices.can_spare(value)
        }
        self.has_twins |= bool(later)
        return first | later

    def _object(self, one: Any, other: Any, key: tuple[int, int]) -> Any:
        given = [(value, side) for value, side in zip((one, other), self._sides) if value is not MISSING]
        slots = [side.heap.objects[id(value)][1] for value, side in given]
        target = given[0][0]
        if target is not given[-1][0]:
            self.replaced.append((one, other))
            target = blank_like(target)
            if target is None or (type(one) is Proxy and type(one._real) is not type(other._real)):
                raise Mismatch(f"which {describe(one)} a variable holds depends on the data")
        if one is other and type(one) is Proxy:
            slots[0] = self._with_later_attributes(one, *slots)
        shorter = given[len(slots[-1]) < len(slots[0])][1]
        may_differ = type(target) in (types.CellType, Log) or self._may_differ(target, shorter)
        if list(slots[0]) != list(slots[-1]) and not may_differ:
            if type(one) is GrowingList and one.holds_numbers:
                one.concrete()
            if one is other and (type(one) is list or (type(one) is GrowingList and not one.past.exits)):
                seen, (ours, theirs) = [x for side in slots for x in side.values()], self._sides
                raise Grown(
                    [Growth(one, seen, is_conditional=ours.paths.exits.keys() == theirs.paths.exits.keys())]
                )
            raise Mismatch(f"what a {describe(target)} holds depends on the data")
        if type(target) is types.CellType and self._is_branch and not all(slots):
            slots = [{} for _ in slots]  # it may be unbound, so reading it must end the trace
        self._done[key] = target, one, other  # it may hold itself
        fill(target, self._slots(*([{}] * (one is MISSING)), *slots, *([{}] * (other is MISSING))))
        return target
