"""The threads that share a row: they combine by exchanges within a subgroup, and shared memory beyond it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.lower.accumulators import Accumulators, Partials, mapped
from numfuse.lower.points import flatten, unflatten
from numfuse.ops.values import Value, select
from numfuse.schedule.gpu.mappings import ThreadMapping

_SHARED_BYTES = 4096  # more partial results than fit in this take turns


def log2(power: int) -> int:
    return power.bit_length() - 1


def chosen(condition: Value, yes: Partials, no: Partials) -> Partials:
    return unflatten(yes, map(functools.partial(select, condition), flatten(yes), flatten(no)))


class Team:
    def __init__(self, builder: KernelBuilder, mapping: ThreadMapping, along: bool, subgroup: int) -> None:
        """The members are neighbours if the row runs `along` memory. Otherwise the teams are."""
        self.builder = builder
        self.count = mapping.threads // mapping.team  # teams in a task
        thread = builder.thread()
        self._spacing = 1 if along else self.count
        self.member = (
            (thread >> log2(self._spacing)) & (mapping.team - 1) if mapping.team > 1 else thread.like(0)
        )
        self.number = thread >> log2(mapping.team) if along else thread & (self.count - 1)
        self._near = min(mapping.team, max(subgroup // self._spacing, 1))  # members in one subgroup
        self._groups = mapping.team // self._near
        self._slots: dict[tuple[Any, ...], Value] = {}

    def reduce(self, sums: Accumulators, partials: Partials) -> Partials:
        """All the members' results combined, for each of them."""
        return self._in_turns(self._reduce, sums, partials)

    def scan(self, sums: Accumulators, identities: Partials, partials: Partials) -> tuple[Partials, Partials]:
        """The results of the members before this one combined, and those of all."""
        pairs = self._in_turns(self._scan, sums, identities, partials)
        return [before for before, _ in pairs], [total for _, total in pairs]

    def _in_turns(
        self, combine: Callable[..., Partials], sums: Accumulators, *operands: Partials
    ) -> Partials:
        if not sums.instructions:
            return []
        each = max(sum(max(v.dtype.itemsize, 4) * lanes_of(v) for v in flatten(p)) for p in operands[0])
        step = max(1, _SHARED_BYTES // (each * self.count * self._groups))
        turns = [slice(at, at + step) for at in range(0, len(sums.instructions), step)]
        return [
            result
            for turn in turns
            for result in combine(
                Accumulators(self.builder, sums.instructions[turn]), *(o[turn] for o in operands)
            )
        ]

    def _exchanged(self, partials: Partials, bit: int) -> Partials:
        return mapped(partials, lambda value: self.builder.exchange(value, self._spacing << bit))

    def _butterfly(self, sums: Accumulators, partials: Partials, members: int) -> Partials:
        for bit in range(log2(members)):
            partials = sums.combine(partials, self._exchanged(partials, bit))
        return partials

    def _reduce(self, sums: Accumulators, partials: Partials) -> Partials:
        partials = self._butterfly(sums, partials, self._near)
        if self._groups == 1:
            return partials
        published, readers = self._publish(partials), min(self._near, self._groups)
        shares = [published((self.member & (readers - 1)) + k) for k in range(0, self._groups, readers)]
        return self._butterfly(sums, functools.reduce(sums.combine, shares), readers)

    def _scan(self, sums: Accumulators, identities: Partials, total: Partials) -> Partials:
        before = identities
        for bit in range(log2(self._near)):
            other, later = self._exchanged(total, bit), (self.member & (1 << bit)).ne(0)
            before = chosen(later, sums.combine(other, before), before)
            total = sums.combine(total, other)
        if self._groups > 1:
            published, group = self._publish(total), self.member >> log2(self._near)
            earlier, total = identities, published(0)
            for k in range(1, self._groups):
                earlier = chosen(group.eq(k), total, earlier)
                total = sums.combine(total, published(k))
            before = sums.combine(earlier, before)
        return list(zip(before, total))

    def _publish(self, partials: Partials) -> Callable[[Value | int], Partials]:
        """Put each subgroup's results in shared memory, and return what reads those of a given one."""
        builder, values = self.builder, flatten(partials)
        seen: Counter[Any] = Counter()
        slots = []
        for value in values:
            kind = (value.dtype, lanes_of(value))
            seen[kind] += 1
            if (key := (*kind, seen[kind])) not in self._slots:
                length = builder.index(self.count * self._groups * lanes_of(value))
                self._slots[key] = builder.scratch(length, value.dtype)
            slots.append(self._slots[key])

        def location(group: Value | int, value: Value) -> Value:
            return (builder.index(group) * self.count + self.number) * lanes_of(value)

        def store() -> None:
            for slot, value in zip(slots, values):
                builder.store(slot, location(self.member >> log2(self._near), value), value)

        builder.barrier()  # what was published before has been read
        builder.branch((self.member & (self._near - 1)).eq(0), store)
        builder.barrier()
        return lambda group: unflatten(
            partials, [builder.load(slot, location(group, v), lanes_of(v)) for slot, v in zip(slots, values)]
        )
