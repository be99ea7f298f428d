"""Records both arms of a branch on a lazy value, and merges what they leave."""

from __future__ import annotations

import dis
from collections.abc import Callable, Sequence
from typing import Any

from numfuse.arrays import varying
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.checks import expect, raise_if
from numfuse.arrays.control import branch
from numfuse.arrays.primitives import record, scalar_on
from numfuse.arrays.rules import xp
from numfuse.errors import Source
from numfuse.frames import is_ours, user_source
from numfuse.graph.layout import SCALAR
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.nested import PLAIN
from numfuse.ops.dtypes import BOOL
from numfuse.signals import reraise_interrupt
from numfuse.tracing import models
from numfuse.tracing.capture.aliases import Origin
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.merging import Merger, Paths, Snapshot
from numfuse.tracing.capture.phis import MISSING, Type, common_type, is_array, is_invariant
from numfuse.tracing.capture.recording import Body, Regions
from numfuse.tracing.capture.refusals import GiveUp, Mismatch, Refusal

Arm = Callable[[], Paths]


class BranchRecorder:
    def __init__(self, regions: Regions, condition: Any, before: Heap, held: Heap) -> None:
        self._regions, self._before, self._held = regions, before, held
        self._condition = varying.truth(condition)
        self._pairs: dict[tuple[int, int], tuple[Any, Any, Type]] = {}  # that the node gives results for
        self._copies: dict[tuple[int, Cell], list[Cell]] = {}  # of a cell that one arm leaves
        self._results: dict[tuple[int, int], Node] = {}

    def record(self, site: tuple[Any, int], source: Source, arms: Sequence[Arm]) -> Paths | int:
        """What the arms leave. If one only raises, a check stands for it, and this says which arm goes on."""
        self._code, self._source = site[0], source
        return self._regions.with_writes(site, self._before, lambda written: self._attempt(written, arms))

    def _attempt(self, written: list[Cell], arms: Sequence[Arm]) -> Paths | int:
        bodies, sides = [Body(self._regions, written) for _ in arms], []
        for position, (body, arm) in enumerate(zip(bodies, arms)):
            try:
                sides.append(body.record(self._before, arm))
            except Exception as error:
                reraise_interrupt(error)
                check = _check_for(error)
                if body.region.is_empty:
                    check(scalar_on(self._negated() if position else self._condition))
                    self._regions.host.run_checks()
                    return 1 - position
                with body.entered():
                    check(scalar_on(varying.node_of(True)))
                sides.append(Snapshot(Paths({}, {}), self._before))
        return self._merge(bodies, sides)

    def _negated(self) -> Node:
        return record(Opcode.MAP, "logical_not", (self._condition,), BOOL, SCALAR)

    def _merge(self, bodies: list[Body], sides: list[Snapshot]) -> Paths:
        def merger(phi: Callable[[Any, Any], Any]) -> Merger:
            held = self._held.values
            return Merger(sides[0], sides[1], self._before, phi, self._leaves_loop, is_branch=True, held=held)

        survey = merger(self._note)
        survey.merge()
        for pair in survey.replaced:
            if any(
                uses[id(each)] > 1 or id(each) in self._held.values for uses, each in zip(survey.uses, pair)
            ):
                raise Mismatch("which of two containers a variable holds depends on the data")
        self._results = dict(zip(self._pairs, self._emit(bodies)))
        self._uses = survey.uses
        return merger(self._result).merge()

    def _leaves_loop(self, value: Any, side: Snapshot) -> bool:
        """Whether it is a growing list, and the side leaves its loop. Then that may append less."""
        code, exits = (value.past.exits if type(value) is GrowingList else None) or (None, ())
        return code is self._code and all(site in exits for site in side.paths.exits)

    def _needs_no_result(self, one: Any, other: Any) -> bool:
        if one is MISSING or other is MISSING:
            value = other if one is MISSING else one
            return is_invariant(value) or self._before.holds(value)
        return type(one) is bool and type(other) is bool

    def _note(self, one: Any, other: Any) -> Any:
        if not self._needs_no_result(one, other):
            self._pairs[id(one), id(other)] = one, other, common_type(one, other)
            for _, *flags in self._origins(one, other):
                if flags[0] is not flags[1]:
                    self._note(*flags)
        return other if one is MISSING else one

    def _origins(self, one: Any, other: Any) -> list[tuple[Array, Any, Any]]:
        """Each array of the caller's that either may be, and whether each is."""
        found = [self._regions.aliases.origins(x) if is_array(x) else {} for x in (one, other)]
        sources = [each.source for each in (found[0] | found[1]).values()]
        return [(x, *[side[id(x)].flag if id(x) in side else False for side in found]) for x in sources]  # type: ignore[misc]

    def _emit(self, bodies: list[Body]) -> list[Node]:
        exported = []
        for position, body in enumerate(bodies):
            with body.entered():
                exported.append([pair[2].node_of(pair[position]) for pair in self._pairs.values()])
        if all(body.region.is_empty for body in bodies) and not any(node.shape for node in exported[0]):
            choices = [(self._condition, *pair) for pair in zip(*exported)]
            return [record(Opcode.MAP, "where", each, each[1].dtype, SCALAR) for each in choices]
        regions = [body.region.finish([*body.memory, *nodes]) for body, nodes in zip(bodies, exported)]
        written, self._regions.host.graph.source = bodies[0].written, self._source
        results = branch(self._condition, [cell.value for cell in written], *regions)
        for cell, result in zip(written, results):
            cell.value = result
        return results[len(written) :]

    def _result(self, one: Any, other: Any) -> Any:
        if one is other or (self._needs_no_result(one, other) and (one is MISSING or other is MISSING)):
            return other if one is MISSING else one
        if type(one) is bool and type(other) is bool:
            return varying.merged(self._condition if one else self._negated(), one, other)
        node, kind = self._results[id(one), id(other)], self._pairs[id(one), id(other)][2]
        if kind.number:
            return varying.merged(
                node, *[x if x is not MISSING else y for x, y in ((one, other), (other, one))]
            )
        array, aliases = kind.array(node), self._regions.aliases
        aliases.note_copy(array.cell, (one, other))
        for uses, source in zip(self._uses, (one, other)):
            if is_array(source):
                cell = source.cell
                is_shared = cell.fixed or cell in self._held.cells or uses[cell] > 1
                copies = self._copies.setdefault((id(uses), cell), [])
                aliases.link(array.cell, {*aliases.of(cell), *copies, *([cell] if is_shared else [])})
                copies.append(array.cell)
        aliases.set_origins(
            array, [Origin(x, self._result(*flags)) for x, *flags in self._origins(one, other)]
        )
        return array


def raise_statement(error: BaseException | None) -> Source | None:
    """Where the user's code has raised it. Any other error may be an effect of tracing what never runs."""
    entry = error.__traceback__ if error else None
    while entry and entry.tb_next:
        entry = entry.tb_next
    if (
        entry is None
        or dis.opname[(code := entry.tb_frame.f_code).co_code[entry.tb_lasti]] != "RAISE_VARARGS"
    ):
        return None
    if entry.tb_frame.f_globals is vars(models):
        return user_source()
    return None if is_ours(code) else Source(code.co_filename, entry.tb_lineno)


def _check_for(error: Exception) -> Callable[[Array], None]:
    """What stands for an arm that raises it."""
    source = raise_statement(error)
    if source and not error.__cause__ and PLAIN.issuperset(map(type, error.args)):
        return lambda condition: raise_if(condition, error, source)
    if source or type(error) is GiveUp:
        return lambda condition: expect(xp.logical_not(condition))
    kind = Mismatch if type(error) is UnboundLocalError else Refusal  # a later round may have it
    raise kind(f"one arm of a branch raises {type(error).__name__}: {error}") from None
