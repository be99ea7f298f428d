"""Records a loop's body once, with arguments in place of whatever changes from round to round."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from numfuse.arrays import integers, unions, varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.checks import can_fail, expect
from numfuse.arrays.control import copy_of, loop
from numfuse.arrays.primitives import scalar_on
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import Symbol, is_union
from numfuse.errors import Source
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import Opcode
from numfuse.graph.regions import UNBOUNDED, Loop, captured_by, loop_index, walk
from numfuse.graph.sizes import current
from numfuse.tracing.bytecode.resumable import State
from numfuse.tracing.capture.aliases import Origin
from numfuse.tracing.capture.choices import UNBOUND, Choice
from numfuse.tracing.capture.either import is_short_list
from numfuse.tracing.capture.heap import Heap, contents
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.merging import Leeway, Merger, Paths, Snapshot, Uses
from numfuse.tracing.capture.phis import (
    MISSING,
    Type,
    common_type,
    describe,
    is_array,
    is_datum,
    is_invariant,
    type_of,
)
from numfuse.tracing.capture.recording import Body, Regions
from numfuse.tracing.capture.refusals import Aliased, FirstWrite, Mismatch, Refusal
from numfuse.tracing.capture.stacking import StackBuilder
from numfuse.tracing.cost_model import FREE_ROUNDS

_MOST_PASSES = 8
_SHORT_NEST = 400  # nodes, up to which a short loop inside another is unrolled
_HEAVY = 60  # nodes, beside which it costs nothing to ask in each round whether `t = 0` is still an int
_FEW_ELEMENTS = 64
_SHORT = 160  # nodes, up to which the rounds of a constant loop fuse with each other and with what is around


class PreferUnrolled(BaseException):
    """The loop is better unrolled."""


class LoopInfo(NamedTuple):
    """What is known of a loop before its body is recorded."""

    key: tuple[Any, ...]  # the code, and the site of the loop's head
    source: Source
    exits: frozenset[int]
    count: Any
    has_a_round: bool  # whatever the data are
    may_unroll: bool = True
    is_peeled: bool = False
    borrows: bool = False  # it works on copies of others' arrays that it rebinds, and writes them back
    is_optional: bool = False  # it is so short that it is unrolled unless that gives much code
    is_inner: bool = False  # it is one of the loops that a single `for` stands for, and not the outermost
    recounts: bool = False  # each round looks at the length of the list that it goes through
    pauses: bool = False  # its count is only a limit, after which plain Python goes on at its head
    skip: State | None = None  # where a `while` goes on if it has no round

    def entered(self) -> LoopInfo:
        """The same loop, once it is known to run at least one round."""
        return self._replace(count=UNBOUNDED if self.skip else self.count, has_a_round=True, skip=None)


class _Carried(NamedTuple):
    initial: Any  # MISSING if only the code after the loop needs it
    kind: Type
    argument: Node
    value: Any  # that stands for it in the body
    origins: dict[int, tuple[Array, _Carried]]  # with the flag of each


class LoopRecorder:
    def __init__(self, regions: Regions, info: LoopInfo, start: Snapshot, held: Heap) -> None:
        self._regions, self._info, self._start, self._held = regions, info, start, held
        self._key, self._count, self._has_a_round = info.key, info.count, info.has_a_round
        (self._head,) = start.paths.exits
        self._log = regions.host.effects.log
        self._trades = info.borrows  # whether one variable may come to hold the caller's array of another
        self._discovered: Snapshot | None = None  # the end of a pass that has found a write

    def record(self, round_from: Callable[[Paths, Symbol], Paths]) -> Paths:
        """The paths after the last round. They stop at the head if the count has run out."""
        before = self._start.heap
        self._stack_builder = StackBuilder(self._regions, before, self._key, self._info.exits)
        self._start = Snapshot(self._start.paths, Heap(before.values.values()))
        try:
            return self._regions.with_writes(self._key, before, lambda w: self._attempt(w, round_from))
        except BaseException:
            before.restore()
            raise

    def _attempt(self, written: list[Cell], round_from: Callable[[Paths, Symbol], Paths]) -> Paths:
        start, aliases, end = self._start, self._regions.aliases, self._discovered or self._foreseen()
        replaced: list[tuple[Any, Any]]
        is_guessed = bool(end and not self._discovered)
        for _ in range(_MOST_PASSES):
            if not end:
                self._regions.before_starting_over(self._key, self._info.source)
            self._regions.aliases = aliases.copy()
            self._regions.passes[self._key] += 1
            self._body, self._index = Body(self._regions, written, is_loop=True), loop_index()
            self._carried: dict[int, _Carried] = {}  # by the id of the value
            self._borrowed: dict[int, Array] = {}
            try:
                if end and end is self._discovered:
                    self._stack_builder.end_round(start.heap, end.heap)
                begin, replaced = self._generalised(end) if end else (start, [])
                end = self._pass(begin, round_from)
                if self._head not in end.paths.exits:
                    raise Mismatch("the loop ends in its first round")
                self._leeway = self._find_leeway()
                if self._is_short(end):
                    raise PreferUnrolled
                self._stack_builder.end_round(begin.heap, end.heap)
                if self._is_stable(begin, end, replaced):
                    self._remember(begin, end)
                    return self._emit(begin, end)
            except BaseException as error:
                start.heap.restore()
                self._regions.aliases = aliases
                if type(error) is FirstWrite and not self._carried:
                    self._discovered = self._of_use(error.end)
                if not (is_guessed and isinstance(error, Mismatch)):
                    raise
                end, is_guessed = None, False  # the other recording had other types
            start.heap.restore()
        raise Refusal("what the loop carries keeps changing")

    def _pass(self, begin: Snapshot, round_from: Callable[[Paths, Symbol], Paths]) -> Snapshot:
        position, host = varying.induction(self._index, self._count, self._key), self._regions.host
        before, self._accesses = host.cost.nodes, len(host.objects.accesses)

        def one_round() -> Paths:
            paths = round_from(begin.paths, position)
            if len(paths.exits) > 1 and not self._carried:
                self._regions.ended_by_data.add(self._key)
            return paths

        try:
            return self._body.record(begin.heap, one_round)
        finally:
            self._regions.latest_pass[self._key] = host.cost.nodes - before

    def _of_use(self, end: Snapshot | None) -> Snapshot | None:
        """The end of a first pass, if the next can start from it as from any other."""
        if not end or self._head not in end.paths.exits or self._is_short(end):
            return None
        self._leeway = self._find_leeway()
        return end

    def _remember(self, begin: Snapshot, end: Snapshot) -> None:
        """An inner loop is recorded again in each pass over an outer one."""
        old, new, known = self._start.paths.variables, end.paths.variables, self._regions.last_values
        changed = [name for name in old if name in new and begin.paths.variables[name] is not old[name]]
        if self._leeway.twins and all(_is_plain(x[name]) for name in changed for x in (old, new)):
            known[self._key] = {name: new[name] for name in changed}, self._leeway.numbers

    def _foreseen(self) -> Snapshot | None:
        """How a round ends, as far as an earlier recording of this loop shows. Only the types count."""
        start, (known, is_heavy) = self._start, self._regions.last_values.get(self._key, ({}, False))
        variables, self._leeway = start.paths.variables, Leeway(not self._regions.host.tape, is_heavy)
        if not known or not all(_is_plain(variables.get(name)) for name in known):
            return None
        return Snapshot(Paths(variables | known, start.paths.exits), start.heap)

    def _find_leeway(self) -> Leeway:
        """A peeled round is compiled a second time. But not all work on arrays can take a union."""
        regions = self._regions
        if regions.host.tape or not regions.may_try_twins:
            return Leeway(twins=not regions.host.tape and self._works_on_elements())
        first_uses = dict(reversed(regions.host.objects.accesses[self._accesses :]))
        is_heavy = next(itertools.islice(walk(self._body.region.nodes), _HEAVY, None), None) is not None
        return Leeway(True, is_heavy, {key for key, is_store in first_uses.items() if is_store})

    def _works_on_elements(self) -> bool:
        maps = (node for node in walk(self._body.region.nodes) if node.opcode is Opcode.MAP)
        return all(current(node.layout.size) <= _FEW_ELEMENTS for node in maps)

    def _is_short(self, end: Snapshot) -> bool:
        if self._info.is_optional:
            nodes = [*walk(self._body.region.nodes)]
            is_light = self._count * len(nodes) <= _SHORT_NEST and Opcode.LOOP not in (
                n.opcode for n in nodes
            )
            return is_light or not self._works_on_elements()
        is_constant = self._info.may_unroll and type(self._count) is int and len(end.paths.exits) == 1
        if is_constant and FREE_ROUNDS < self._count < UNBOUNDED:
            return False
        return is_constant and self._count * self._body.region.weight <= _SHORT

    def _is_outside(self, cell: Cell) -> bool:
        return cell.fixed or cell in self._held.cells or cell in self._start.heap.cells

    # The start of a round

    def _generalised(self, end: Snapshot) -> tuple[Snapshot, list[tuple[Any, Any]]]:
        """The state at the start, with an argument for each value that differs at the `end` of a round."""
        start = self._start
        names = start.paths.exits[self._head].names
        last = end.paths.variables | dict.fromkeys(_only_written(start, end), UNBOUND)
        again = Paths({name: last.get(name, MISSING) for name in names}, start.paths.exits)
        stored = {key: self._logged(end).pop(key) for key in self._newly_logged(start, end)}
        merger = Merger(
            start,
            Snapshot(again, end.heap),
            start.heap,
            self._argument,
            _is_growing,
            leeway=self._leeway,
        )
        paths = merger.merge()
        self._regions.with_twins.update([self._key] * merger.has_twins)
        self._log.slots |= {key: self._left_by_earlier_round(value) for key, value in stored.items()}
        self._stack_builder.begin_round(lambda row: self._carry(MISSING, type_of(row), row).value)
        self._trace_origins(merger.uses[0])
        heap = Heap([*paths.roots(), *(value for value, _ in start.heap.objects.values())])
        return Snapshot(paths, heap), merger.replaced

    def _logged(self, snapshot: Snapshot) -> dict[Any, Any]:
        return snapshot.heap.objects[id(self._log)][1]

    def _newly_logged(self, begin: Snapshot, end: Snapshot) -> list[Any]:
        return [key for key in self._logged(end) if key not in self._logged(begin)]

    def _left_by_earlier_round(self, value: Any) -> Any:
        """What stands for a stored value that has no counterpart before the first round."""
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._left_by_earlier_round, tuple.__iter__(value)))
        if is_union(value) and not self._start.heap.holds(value):
            tag, *options = map(self._left_by_earlier_round, (value.tag, *value.options.values()))
            return unions.union(tag, dict(zip(value.options, options)), unions.twin_type(value, value))
        if self._start.heap.holds(value) or (is_datum(value) and is_invariant(value)):
            return value
        if is_datum(value):
            carried = self._carry(MISSING, type_of(value), value).value
            if self._log.identities and is_array(value):
                self._log.identities.carry(carried, value, self._left_by_earlier_round)
            return carried
        if Merger.is_made(value) or contents(value) is not None:
            raise Mismatch(f"the loop stores a {describe(value)} that it makes")
        return value

    def _trace_origins(self, uses: Uses) -> None:
        """Note what each carried array is at first, and carry flags that say where that has gone."""
        aliases = self._regions.aliases
        arrays = [each for each in self._carried.values() if is_array(each.initial)]
        origins = {}
        for each in arrays:
            array, cell = each.initial, each.initial.cell
            origins[id(each)] = aliases.origins(array)
            is_held = cell.fixed or cell in self._held.cells
            if self._info.borrows and is_held and uses[cell] == 1 and not aliases.of(cell):
                self._borrowed[id(array)], origins[id(each)] = array, {id(array): Origin(array, True)}
            else:
                aliases.link(
                    each.value.cell, {*aliases.of(cell), *([cell] if is_held or uses[cell] > 1 else [])}
                )
        sources = {key: origin.source for found in origins.values() for key, origin in found.items()}
        for each in arrays:
            own = origins[id(each)]
            for key, source in sources.items():
                if key not in own and not self._trades:  # with all, a network's flags would be thousands
                    continue
                each.origins[key] = (
                    source,
                    self._carry(own[key].flag if key in own else False, type_of(False)),
                )
            aliases.set_origins(
                each.value, [Origin(source, flag.value) for source, flag in each.origins.values()]
            )

    def _check_borrowed(self, region: Region, nexts: dict[int, Any]) -> None:
        """A copy will do if the body reaches the array in no other way, keeps it, and cannot raise."""
        if not self._borrowed:
            return
        # The pass that found what the loop carries wrote the arrays themselves, so they are still passed in.
        passed = dict(zip(self._body.written, zip(region.arguments, region.results)))
        used = {operand for node in walk(region.nodes) for operand in node.operands}
        used.update(region.results[len(passed) :])
        for key, array in self._borrowed.items():
            given, left = passed.get(array.cell) or (array.cell.value,) * 2
            is_reached = left is not given or given in used or array.cell.value in captured_by([region])
            first = next(each for each in self._carried.values() if each.initial is array)
            is_dropped = nexts[id(first.origins[key][1].value)] is False  # a new array takes its place
            if is_reached or is_dropped or can_fail(region.nodes):
                raise Aliased("the loop writes an array that shares memory with another in some rounds")

    def _give_back(self, after: dict[int, Any]) -> None:
        """Write each borrowed array from the copy that has taken its place."""
        holders = [each for each in self._carried.values() if each.origins]
        for key, array in self._borrowed.items():
            copies = [after[id(each.value)] for each in holders]
            flags = [scalar_on(varying.truth(after[id(each.origins[key][1].value)])) for each in holders]
            value: Any = array
            for copy, flag in zip(copies, flags):
                value = xp.where(flag, copy, value) if copy.dims == array.dims else value
            expect(functools.reduce(operator.or_, flags))  # or else the loop has dropped it
            array[...] = value
            self._regions.aliases.link(array.cell, [copy.cell for copy in copies])

    def _argument(self, initial: Any, last: Any) -> Any:
        if initial is MISSING or last is MISSING:
            return initial
        self._trades |= (
            is_array(last) and is_array(initial) and last.cell.fixed and last.cell is not initial.cell
        )
        return self._carry(initial, common_type(initial, last)).value

    def _carry(self, initial: Any, kind: Type, like: Any = MISSING) -> _Carried:
        argument = Node(Opcode.ARGUMENT, None, (), kind.dtype, kind.layout)
        self._body.region.arguments.append(argument)
        model = like if initial is MISSING else initial
        if kind.number:
            value: Any = varying.carried(argument, model, self._key, is_bounded=initial is not MISSING)
        else:
            value = kind.array(argument)
        self._carried[id(value)] = carried = _Carried(initial, kind, argument, value, {})
        return carried

    # The end of a round

    def _ending(self, begin: Snapshot, end: Snapshot, phi: Callable[[Any, Any], Any]) -> Merger:
        """Walks the end of a round, beside what each of its values takes the place of."""
        exits = {site: each._replace(flag=MISSING, stack=MISSING) for site, each in end.paths.exits.items()}
        variables = {k: x for k, x in begin.paths.variables.items() if k not in _only_written(begin, end)}
        return Merger(
            Snapshot(Paths(variables, exits), begin.heap),
            end,
            self._start.heap,
            phi,
            _is_growing,
            self._carried,
            leeway=self._leeway,
        )

    def _is_stable(self, begin: Snapshot, end: Snapshot, replaced: list[tuple[Any, Any]]) -> bool:
        """Whether every value that a round changes is an argument. Finds the next value of each."""
        self._next: dict[int, Any] = {}
        self._outputs: dict[int, Any] = {}
        is_stable, needs_a_round = True, False

        def note(old: Any, new: Any) -> Any:
            nonlocal is_stable, needs_a_round
            if old is MISSING:
                if not is_invariant(new) and id(new) not in self._start.heap.values:
                    self._outputs[id(new)] = new
                needs_a_round |= not self._is_flag(new, end)
            elif new is not MISSING:
                is_stable &= common_type(old, new) == type_of(old)
                is_stable &= id(old) in self._carried and self._next.setdefault(id(old), new) is new
            return new

        merger = self._ending(begin, end, note)
        merger.merge()
        self._uses = merger.uses[1]
        if not self._trades and self._has_traded():
            self._trades, is_stable = True, False
        is_stable &= len(merger.replaced) == len(replaced) and not self._newly_logged(begin, end)
        for old, new in merger.replaced if is_stable else ():
            is_shared = merger.uses[1][id(new)] > 1 or id(new) in begin.heap.values
            if is_shared or begin.heap.has_changed(old, end.heap):
                raise Mismatch("a container is both changed and replaced in the loop")
        if is_stable and any(begin.heap.has_changed(old, end.heap) for old, _ in replaced):
            raise Mismatch("a container is both changed and replaced in the loop")
        if is_stable and needs_a_round and not self._has_a_round:
            raise Mismatch("a variable is bound only if the loop has a round")
        return is_stable

    def _has_traded(self) -> bool:
        """Whether a round leaves a caller's array in a variable that has no flag for it."""
        sources = {key for each in self._carried.values() for key in each.origins}
        ends = ((self._carried[key], x) for key, x in self._next.items() if is_array(x))
        return any(
            (self._regions.aliases.origins(x).keys() & sources) - each.origins.keys() for each, x in ends
        )

    @staticmethod
    def _is_flag(value: Any, end: Snapshot) -> bool:
        return any(value is each.flag for each in end.paths.exits.values())

    def _emit(self, begin: Snapshot, end: Snapshot) -> Paths:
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
        is_shared = self._hold_rows(nexts)
        carried = list(self._carried.values())
        with body.entered():
            for each in carried:
                if each.kind.number is int and each.initial is not MISSING:
                    integers.keep_in_bounds(each.value, nexts[id(each.value)], self._count)
            results = [each.kind.node_of(nexts[id(each.value)]) for each in carried]
            rows = self._stack_builder.rows
            results += [type_of(each).node_of(each) for each in rows]
            results += [] if go_on is True else [varying.truth(go_on)]
        region = body.region.finish([*body.memory, *results])
        self._check_borrowed(region, nexts)
        initial = [
            copy_of(x.kind.node_of(x.initial)) if x.initial is not MISSING else x.kind.undefined()
            for x in carried
        ]
        initial = [*(cell.value for cell in body.written), *initial]
        self._regions.host.graph.source = self._info.source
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
            if new is MISSING and id(old) not in after:  # in the log, it counts if there is no round
                return old
            return (
                after[id(old)] if id(old) in after else by_last[id(new)] if id(new) in self._outputs else new
            )

        paths = self._ending(begin, end, result).merge()
        self._stack_builder.finish(nodes[len(initial) :], is_shared)
        self._give_back(after)
        return paths

    def _hold_rows(self, nexts: dict[int, Any]) -> bool:
        """Keep what the lists hold from being written. Returns whether their items may share memory."""
        aliases = self._regions.aliases
        arrays = {each.value.cell: each for each in self._carried.values() if is_array(each.value)}
        for cell, each in arrays.items():
            aliases.note_copy(cell, (each.initial, nexts[id(each.value)]))
        lineages = [aliases.lineage(row.cell) for row in filter(is_array, self._stack_builder.rows)]
        listed = set().union(*lineages)
        written = [*self._body.written, *(cell for cell, x in arrays.items() if cell.value is not x.argument)]
        held = listed.union(*map(aliases.lineage, aliases.listed))
        if any(held & aliases.lineage(cell) for cell in written):
            raise Aliased("the loop writes an array that it may have appended to a list")
        carried = [arrays[cell] for cell in listed & arrays.keys()]
        repeats = any(each.value.cell in aliases.lineage(nexts[id(each.value)].cell) for each in carried)
        private = {x.initial.cell for x in carried if is_array(x.initial) and not aliases.of(x.value.cell)}
        is_old = any(map(self._is_outside, listed - private))
        if is_old and carried and not repeats and not self._info.is_peeled:
            raise Mismatch("the loop appends an array that is not new in its first round")
        for cell in listed:
            aliases.freeze(cell)
        return repeats or is_old or len(listed) < sum(map(len, lineages))

    def _others(self, nexts: dict[int, Any]) -> dict[int, set[Cell]]:
        """For each carried array, the cells that it may share memory with in a later round."""
        aliases, others = self._regions.aliases, {}
        arrays = {key: each for key, each in self._carried.items() if is_array(each.value)}
        for key, each in arrays.items():
            cell = nexts[key].cell
            is_shared = aliases.of(cell) or self._is_outside(cell) or self._uses[cell] > 1
            others[key] = {*aliases.of(cell), *([cell] if is_shared else [])}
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
                initial = None if each.initial is MISSING else each.initial
                after[key] = made[id(last)] = varying.after_loop(
                    nodes[key], each.value, initial, last, self._count, self._key
                )
            else:
                after[key] = made[id(last)] = each.kind.array(nodes[key])
        fresh = {key: cells for key, cells in others.items() if after[key].cell.value is nodes[key]}
        for key, cells in fresh.items():
            sharers = [after[other].cell for other in fresh if not cells.isdisjoint(fresh[other])]
            aliases.note_copy(
                after[key].cell, [nexts[key] if self._has_a_round else self._carried[key].value]
            )
            aliases.link(after[key].cell, [*sharers, *filter(self._is_outside, cells)])
            flags = self._carried[key].origins.values()
            aliases.set_origins(after[key], [Origin(source, after[id(flag.value)]) for source, flag in flags])
        return after


def _only_written(begin: Snapshot, end: Snapshot) -> list[str]:
    """The variables that each round binds, and does not read before."""
    last = end.paths.variables
    unbound = [name for name, value in begin.paths.variables.items() if value is UNBOUND and name in last]
    return [name for name in unbound if last[name] is not UNBOUND and type(last[name]) is not Choice]


def _is_plain(value: Any) -> bool:
    """Whether its type is all that a merge needs of it."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return is_datum(value) or (type(value) is not list and is_short_list(value))


def _is_growing(value: Any, side: Snapshot) -> bool:
    return type(value) is GrowingList
