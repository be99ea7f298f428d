"""Records a loop's body once, with arguments in place of whatever changes from round to round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numfuse.arrays import varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.control import array_on, copy_of, loop
from numfuse.arrays.symbols import Symbol
from numfuse.errors import Source
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED, Loop, loop_index
from numfuse.nested import map_nested
from numfuse.tracing.capture.aliases import Origin
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.lists import GrowingList, Past, Rows, appended
from numfuse.tracing.capture.merging import MISSING, Merger, Paths, Side
from numfuse.tracing.capture.phis import Type, common_type, is_array, is_invariant, type_of
from numfuse.tracing.capture.recording import Body, Regions
from numfuse.tracing.capture.refusals import Aliased, Grown, Mismatch, Refusal

_MOST_PASSES = 8
_SHORT = 160  # nodes, up to which the rounds of a constant loop fuse with each other and with what is around


class Short(BaseException):
    """The loop is better unrolled."""


class Course(NamedTuple):
    key: tuple[Any, int]  # the code, and the site of the loop's head
    source: Source
    exits: frozenset[int]
    count: Any
    has_a_round: bool  # whatever the data are
    may_unroll: bool = True


class _Carried(NamedTuple):
    initial: Any  # MISSING if only the code after the loop needs it
    kind: Type
    argument: Node
    value: Any  # that stands for it in the body
    origins: dict[int, tuple[Array, _Carried]]  # with the flag of each


class Roller:
    def __init__(self, regions: Regions, course: Course, start: Side, held: Heap) -> None:
        self._regions, self._course, self._start, self._held = regions, course, start, held
        self._key, self._count, self._has_a_round = course.key, course.count, course.has_a_round
        (self._head,) = start.paths.exits
        self._listed: set[Cell] = set()  # stand for the rows of stacks

    def record(self, round_from: Callable[[Paths, Symbol], Paths]) -> Paths:
        """The paths after the last round. They stop at the head if the count has run out."""
        before = self._start.heap
        for value, _ in before.objects.values():
            if type(value) is GrowingList and self._key in value.past.loops:
                value.open(self._exits)
        self._start = Side(self._start.paths, Heap(before.values.values()))
        try:
            return self._regions.with_writes(self._key, before, lambda w: self._attempt(w, round_from))
        except BaseException:
            before.restore()
            raise

    def _attempt(self, written: list[Cell], round_from: Callable[[Paths, Symbol], Paths]) -> Paths:
        start, aliases, end = self._start, self._regions.aliases, None
        self._rows: list[tuple[GrowingList, Any]] = []  # each with the item that a round appends
        replaced: list[tuple[Any, Any]]
        for _ in range(_MOST_PASSES):
            self._regions.aliases = aliases.copy()
            self._body, self._index = Body(self._regions, written), loop_index()
            self._carried: dict[int, _Carried] = {}  # by the id of the value
            try:
                begin, replaced = self._generalised(end) if end else (start, [])
                position = varying.induction(self._index, self._count, self._key)
                end = self._body.record(begin.heap, lambda: round_from(begin.paths, position))  # noqa: B023
                if self._head not in end.paths.exits:
                    raise Mismatch("the loop ends in its first round")
                if self._is_short(end):
                    raise Short
                if grown := self._grown(begin, end):
                    raise Grown(grown)
                end = self._without_rows(begin, end)
                if self._is_settled(begin, end, replaced):
                    return self._emit(begin, end)
            except BaseException:
                start.heap.restore()
                self._regions.aliases = aliases
                raise
            start.heap.restore()
        raise Refusal("what the loop carries keeps changing")

    def _is_short(self, end: Side) -> bool:
        is_constant = self._course.may_unroll and type(self._count) is int and len(end.paths.exits) == 1
        return is_constant and self._count * self._body.region.weight <= _SHORT

    # Lists

    def _grown(self, begin: Side, end: Side) -> list[Any]:
        """The lists that a round appends to, unless they are growing already."""
        found = []
        for value, old in begin.heap.objects.values():
            new = end.heap.objects[id(value)][1]
            is_new = type(value) is list or (type(value) is GrowingList and value.past.exits != self._exits)
            if is_new and len(new) > len(old):
                is_kept = all(new[key] is item for key, item in old.items() if type(key) is int)
                is_nested = type(value) is GrowingList and (
                    value.past.exits or new["past"] is not old["past"]
                )
                if not is_kept or is_nested:
                    raise Refusal("the loop changes a list that it appends to")
                found.append(value)
        return found

    @property
    def _exits(self) -> tuple[Any, frozenset[int]]:
        return self._course.key[0], self._course.exits

    def _without_rows(self, begin: Side, end: Side) -> Side:
        """Take the items of this round out of the growing lists."""
        self._rows = []
        for value, _ in begin.heap.objects.values():
            if type(value) is GrowingList and value.past.exits == self._exits:
                slots = end.heap.objects[id(value)][1]
                if not appended(slots):
                    continue
                if len(items := appended(slots)) != 1:
                    raise Refusal("a round does not append one item")
                self._rows.append((value, slots.pop(0)))
                for item in filter(is_array, _columns(items[0])):
                    if self._is_outside(item.cell):
                        raise Refusal("the loop appends an array that is not new")
                    if any(map(self._is_outside, self._regions.aliases.of(item.cell))):
                        raise Mismatch("the loop appends an array that is not new in its first round")
        return end

    def _is_outside(self, cell: Cell) -> bool:
        return cell.fixed or cell in self._held.cells or cell in self._start.heap.cells

    def _finish_lists(self, stacks: list[Node], before: dict[int, Any]) -> None:
        for value, item in self._rows:
            columns = _columns(item)
            arrays = [array_on(stacks.pop(0)) for _ in columns]
            length = varying.node_of(value.length() - before[id(value)])
            rows = Rows(arrays, [bool(type_of(each).number) for each in columns], type(item) is tuple, length)
            value.slots["past"] = Past((*value.past.parts, rows), value.past.loops)
            self._hold_last(value)

    def _hold_last(self, value: GrowingList) -> None:
        """The stack has a copy of the last item, so that must not be written."""
        for item in filter(is_array, _columns(value.slots.get("last"))):
            self._listed.add(row := Cell(item.cell.value))
            self._regions.aliases.link(item.cell, [row])

    # The start of a round

    def _generalised(self, end: Side) -> tuple[Side, list[tuple[Any, Any]]]:
        """The state at the start, with an argument for each value that differs at the `end` of a round."""
        start = self._start
        names = start.paths.exits[self._head].names
        again = Paths({name: end.paths.variables.get(name, MISSING) for name in names}, start.paths.exits)
        merger = Merger(start, Side(again, end.heap), start.heap, self._argument, _is_growing)
        paths = merger.merge()
        for value, item in self._rows:
            if "last" not in start.heap.objects[id(value)][1]:  # a round may end before it appends
                value.slots["last"] = map_nested(item, lambda x: self._carry(MISSING, type_of(x), x).value)
            self._hold_last(value)
        aliases, arrays = (
            self._regions.aliases,
            [each for each in self._carried.values() if is_array(each.initial)],
        )
        origins = {key: origin for each in arrays for key, origin in aliases.origins(each.initial).items()}
        for each in arrays:
            cell, own = each.initial.cell, aliases.origins(each.initial)
            is_shared = cell.fixed or cell in self._held.cells or merger.uses[0][cell] > 1
            aliases.link(each.value.cell, {*aliases.of(cell), *([cell] if is_shared else [])})
            for key, (source, _) in origins.items():
                if is_invariant(source):
                    flag = self._argument(own[key].flag if key in own else False, False)
                    each.origins[key] = source, self._carried[id(flag)]
            aliases.set_origins(
                each.value, [Origin(source, flag.value) for source, flag in each.origins.values()]
            )
        heap = Heap([*paths.roots(), *(value for value, _ in start.heap.objects.values())])
        return Side(paths, heap), merger.replaced

    def _argument(self, initial: Any, last: Any) -> Any:
        if initial is MISSING or last is MISSING:
            return initial
        return self._carry(initial, common_type(initial, last)).value

    def _carry(self, initial: Any, kind: Type, like: Any = MISSING) -> _Carried:
        argument = Node(Opcode.ARGUMENT, None, (), kind.dtype, kind.layout)
        self._body.region.arguments.append(argument)
        model = like if initial is MISSING else initial
        value = varying.carried(argument, model, self._key) if kind.number else kind.array(argument)
        self._carried[id(value)] = carried = _Carried(initial, kind, argument, value, {})
        return carried

    # The end of a round

    def _ending(self, begin: Side, end: Side, phi: Callable[[Any, Any], Any]) -> Merger:
        """Walks the end of a round, beside what each of its values takes the place of."""
        exits = {site: each._replace(flag=MISSING, stack=MISSING) for site, each in end.paths.exits.items()}
        return Merger(
            Side(Paths(begin.paths.variables, exits), begin.heap), end, begin.heap, phi, _is_growing
        )

    def _is_settled(self, begin: Side, end: Side, replaced: list[tuple[Any, Any]]) -> bool:
        """Whether every value that a round changes is an argument. Finds the next value of each."""
        self._next: dict[int, Any] = {}
        self._outputs: dict[int, Any] = {}
        is_settled = True

        def note(old: Any, new: Any) -> Any:
            nonlocal is_settled
            if old is MISSING:
                if not is_invariant(new) and id(new) not in self._start.heap.values:
                    self._outputs[id(new)] = new
                if not self._has_a_round and new is not MISSING and not self._is_flag(new, end):
                    raise Mismatch("a variable is bound only if the loop has a round")
            elif new is not MISSING:
                common_type(old, new)
                is_settled &= id(old) in self._carried and self._next.setdefault(id(old), new) is new
            return new

        merger = self._ending(begin, end, note)
        merger.merge()
        self._uses = merger.uses[1]
        is_settled &= len(merger.replaced) == len(replaced)
        for old, new in merger.replaced if is_settled else ():
            is_shared = merger.uses[1][id(new)] > 1 or id(new) in begin.heap.values
            if is_shared or begin.heap.has_changed(old, end.heap):
                raise Mismatch("a container is both changed and replaced in the loop")
        if is_settled and any(begin.heap.has_changed(old, end.heap) for old, _ in replaced):
            raise Mismatch("a container is both changed and replaced in the loop")
        return is_settled

    @staticmethod
    def _is_flag(value: Any, end: Side) -> bool:
        return any(value is each.flag for each in end.paths.exits.values())

    def _emit(self, begin: Side, end: Side) -> Paths:
        aliases, body = self._regions.aliases, self._body
        nexts = {key: self._next.get(key, each.value) for key, each in self._carried.items()}
        for key, each in list(self._carried.items()):
            found = aliases.origins(nexts[key]) if each.origins else {}
            for source, (_, flag) in each.origins.items():
                nexts[id(flag.value)] = found[source].flag if source in found else False
        go_on = end.paths.exits[self._head].flag
        for value in self._outputs.values():
            if not any(value is each for each in nexts.values()) or not self._has_a_round:
                initial = value is go_on if self._is_flag(value, end) else MISSING
                nexts[id(self._carry(initial, type_of(value), value).value)] = value
        others = self._others(nexts)
        carried = list(self._carried.values())
        with body.entered():
            for each in carried:
                if each.kind.number and not varying.closes(each.value, nexts[id(each.value)]):
                    raise Refusal("an int may outgrow 64 bits")
            results = [each.kind.node_of(nexts[id(each.value)]) for each in carried]
            rows = [each for _, item in self._rows for each in _columns(item)]
            results += [type_of(each).node_of(each) for each in rows]
            results += [] if go_on is True else [varying.truth(go_on)]
        region = body.region.finish([*body.memory, *results])
        initial = [
            copy_of(x.kind.node_of(x.initial)) if x.initial is not MISSING else x.kind.undefined()
            for x in carried
        ]
        initial = [*(cell.value for cell in body.written), *initial]
        self._regions.host.source = self._course.source
        rounds = self._count if go_on is True and type(self._count) is not Symbol else UNBOUNDED
        nodes = loop(
            varying.node_of(self._count),
            initial,
            region,
            Loop(self._index, len(rows), go_on is not True),
            rounds,
        )
        for cell, node in zip(body.written, nodes):
            cell.value = node
        after = self._after(nexts, dict(zip(self._carried, nodes[len(body.written) :])), others)
        by_last = {id(nexts[key]): value for key, value in after.items()}

        def result(old: Any, new: Any) -> Any:
            return (
                after[id(old)] if id(old) in after else by_last[id(new)] if id(new) in self._outputs else new
            )

        paths = self._ending(begin, end, result).merge()
        lengths = {id(value): self._start.heap.objects[id(value)][1]["length"] for value, _ in self._rows}
        for value, _ in begin.heap.objects.values():
            if type(value) is GrowingList and value.past.exits == self._exits:
                value.slots["past"] = Past(value.past.parts, value.past.loops)
        self._finish_lists(nodes[len(initial) :], lengths)
        return paths

    def _others(self, nexts: dict[int, Any]) -> dict[int, set[Cell]]:
        """For each carried array, the cells that it may share memory with in a later round."""
        aliases, others = self._regions.aliases, {}
        arrays = {key: each for key, each in self._carried.items() if is_array(each.value)}
        for key, each in arrays.items():
            cell = nexts[key].cell
            others[key] = {
                *aliases.of(cell),
                *([cell] if self._is_outside(cell) or self._uses[cell] > 1 else []),
            }
            others[key] -= self._listed
            others[key] |= set() if self._has_a_round else aliases.of(each.value.cell)
        own = {each.value.cell for each in arrays.values()}
        if any(others.values()):
            is_written = {key: each.value.cell.value is not each.argument for key, each in arrays.items()}
            passed_on = [key for key in arrays if others[key] or nexts[key].cell in own]
            if any(map(is_written.get, passed_on)) or any(
                map(set(self._body.written).intersection, others.values())
            ):
                raise Aliased("the loop writes an array that shares memory with another in some rounds")
            for key in passed_on:  # in any number of rounds it may have come from any of them
                if nexts[key].cell in own or not own.isdisjoint(others[key]):
                    others[key] = others[key].union(*others.values())
        return others

    def _after(
        self, nexts: dict[int, Any], nodes: dict[int, Node], others: dict[int, set[Cell]]
    ) -> dict[int, Any]:
        """What stands for each carried value after the loop."""
        aliases = self._regions.aliases
        after: dict[int, Any] = {}
        made: dict[int, Any] = {}  # by the last value, which two variables may share
        for key, each in self._carried.items():
            last = nexts[key]
            if self._has_a_round and (is_invariant(last) or id(last) in self._start.heap.values):
                after[key] = last
            elif self._has_a_round and id(last) in made:
                after[key] = made[id(last)]
            elif each.kind.number:
                after[key] = made[id(last)] = varying.after_loop(nodes[key], each.value, last, self._key)
            else:
                after[key] = made[id(last)] = each.kind.array(nodes[key])
        fresh = {key: cells for key, cells in others.items() if after[key].cell.value is nodes[key]}
        for key, cells in fresh.items():
            twins = [after[other].cell for other in fresh if not cells.isdisjoint(fresh[other])]
            aliases.link(after[key].cell, [*twins, *filter(self._is_outside, cells)])
            flags = self._carried[key].origins.values()
            aliases.set_origins(after[key], [Origin(source, after[id(flag.value)]) for source, flag in flags])
        return after


def _columns(item: Any) -> list[Any]:
    return list(item) if type(item) is tuple else [item]


def _is_growing(value: Any, side: Side) -> bool:
    return type(value) is GrowingList
