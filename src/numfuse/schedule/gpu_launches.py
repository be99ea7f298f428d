"""GPU launches, and the recipes of their kernels. A recipe is all that lowering sees, and so its key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from numfuse.graph.sizes import Int, ceil_div, product
from numfuse.ops.dtypes import DType, component
from numfuse.schedule.blueprint import Argument, Param, Phase, draw_blueprint
from numfuse.schedule.gpu_forms import PACKET_BYTES, TILE, Form, alignment, count_of, inner_axes
from numfuse.schedule.nests import Nest
from numfuse.schedule.plan import Launch


@dataclass(frozen=True)
class Walk:
    """A nest, in a form."""

    phase: Phase
    form: Form
    alignments: tuple[tuple[int, int], ...]  # of each pointer, by position
    rows: Param  # each block of a split row counts as one
    items: Param  # in a row
    chunk: Param  # items in a block: a whole number of steps

    @property
    def aligned(self) -> bool:
        places = [row.attr for row in self.phase.rows if row.kind == "load"]
        places += [write.place for write in self.phase.writes]
        packed = [p for p in places if p.address.stride(self.phase.rank - 1) != 0 and not p.picks]
        widths = [(p.pointer.position, self.form.width * component(p.dtype).itemsize) for p in packed]
        return all(dict(self.alignments)[at] >= min(width, PACKET_BYTES) for at, width in widths)

    def notes(self, tasks: int) -> tuple[str, ...]:
        form = self.form
        notes = [f"{tasks:,} workgroups of {form.threads} threads"]
        if form.across is not None:
            notes.append(f"tiles of {TILE}x{TILE} are transposed through shared memory")
        elif self.phase.inner and not self.phase.scatter:
            notes.append(f"{form.team} threads share a row" + ", and hold it in registers" * form.held)
        return tuple(notes)


@dataclass(frozen=True)
class Sorting:
    """One pass of a merge sort. Its parameters are the fields of `gpu_sorts.SortWords`."""

    dtype: DType
    threads: int
    merges: bool  # as opposed to sorting the first short runs
    indexed: bool  # the keys' first positions move with them
    aligned: bool

    def notes(self, tasks: int) -> tuple[str, ...]:
        return (f"a sort, {'merging runs' if self.merges else 'making short runs'}",)


Recipe: TypeAlias = Walk | Sorting


@dataclass(frozen=True, eq=False)
class GpuLaunch(Launch):
    """A launch of one phase, since a GPU's tasks cannot wait for each other."""

    recipe: Recipe

    @property
    def packet_width(self) -> int:
        return self.recipe.form.width if isinstance(self.recipe, Walk) else 1

    @property
    def aligned(self) -> bool:
        """Whether every packet is moved by one instruction."""
        return self.recipe.aligned

    @property
    def notes(self) -> tuple[str, ...]:
        """How it uses the device, for `explain`."""
        return self.recipe.notes(int(self.tasks[0]))

    @staticmethod
    def sorting(recipe: Sorting, arguments: Sequence[Argument], tasks: Int) -> GpuLaunch:
        return GpuLaunch([], (), list(arguments), [tasks], [0], recipe)

    @staticmethod
    def walking(nest: Nest, form: Form) -> GpuLaunch:
        (phase,), arguments = draw_blueprint([nest])
        vector = nest.axes[-1] if nest.axes else None
        places = [
            row.attr if row.kind == "load" else row.attr[0]
            for row, e in zip(phase.rows, nest.exprs)
            if e.access
        ]
        alignments: dict[int, int] = {}
        for place, access in zip([*places, *(write.place for write in phase.writes)], nest.accesses):
            start = access.address._replace(offset=arguments[place.pointer.position].number)
            alignments[place.pointer.position] = alignment(access._replace(address=start), vector, form.width)
        blocks = product(counter.extent for counter in nest.counters.values())
        rows = count_of(nest.outer, nest, form.width) * blocks
        items = count_of(inner_axes(nest), nest, form.width)
        chunk = ceil_div(items, blocks * form.stride) * form.stride
        if form.across is not None:
            sides = (nest.axes[form.across], vector)
            tasks = product(ceil_div(a.extent, TILE) if a in sides else a.extent for a in nest.axes)
        else:
            tasks = ceil_div(rows, form.threads // form.team * (1 if nest.inner else form.packets))
        counts = [Param(len(arguments) + k) for k in range(3)]
        arguments += [Argument(None, count) for count in (rows, items, chunk)]
        recipe = Walk(phase, form, tuple(alignments.items()), *counts)
        return GpuLaunch([nest], (phase,), arguments, [tasks], [0], recipe)
