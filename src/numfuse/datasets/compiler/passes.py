"""One pass over a dataset: how its sums are made, and what it takes from the shared graph."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from numfuse.datasets.compiler.batching import NARROW, Batcher
from numfuse.datasets.compiler.collapse import Collapse, Moments, find_collapse
from numfuse.datasets.compiler.graphs import Builder, Item, Packing
from numfuse.datasets.compiler.programs import RowProgram
from numfuse.datasets.compiler.rows import Collect, Role, RowBuilder, role_of, width
from numfuse.datasets.compiler.splitting import Split, Sum
from numfuse.datasets.compiler.terms import choose_terms
from numfuse.datasets.compiler.unrolling import can_unroll, unroll, unrolled_size
from numfuse.errors import NOWHERE, Source
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.dtypes import I64

Values: TypeAlias = dict[Any, Any]  # of shared nodes. Under a pass itself is what that has made ready.

_MOST_UNROLLED = 600  # operations in a kernel; beyond that, loops compile sooner and run about as fast
_MOST_EXPANDED = 30_000  # in a collapse, which compiles none of them
_MOST_TOTALS = 64  # elements of one unrolled sum; they have to fit one pack


class Job(NamedTuple):
    """What the holders of the rows are asked to do."""

    program: RowProgram
    values: Sequence[Any]  # its slices, and then its packed uniforms
    terms: RowProgram | None = None
    term_values: Sequence[Any] = ()
    term_key: bytes = b""  # equal keys mean equal terms
    earlier: Sequence[Any] = ()  # the program's carried packs, if other rows came before


class Runner(Protocol):
    length: int  # of the rows

    def run(self, job: Job) -> list[Any]:
        """The job's packs for all the rows."""

    def start_compiling(self, program: RowProgram, terms: RowProgram | None) -> None: ...


class _Ready(NamedTuple):
    term_values: list[Any]
    term_key: bytes
    moments: Moments | None


class Pass:
    def __init__(self, split: Split, sums: Sequence[Sum], is_parametric: bool) -> None:
        shared, self.dataset = split.shared, sums[0].dataset
        rows, length = split.rows[self.dataset], split.lengths[self.dataset]
        self.is_parametric = is_parametric
        results = [each.result for each in sums]
        size = unrolled_size(rows, results)
        is_small = size <= _MOST_EXPANDED and all(width(result) <= _MOST_TOTALS for result in results)
        groups = unroll(rows, results) if is_small and can_unroll(rows, results) else None
        totals = [total for group in groups or () for total in group]
        varying = rows.varying.intersection(rows.backward_slice(results))
        may_collapse = totals and is_parametric and varying.isdisjoint(rows.lists)
        self.collapse: Collapse | None = find_collapse(rows, totals) if may_collapse else None
        is_long = size > _MOST_UNROLLED and any(width(node) > 1 for node in varying)
        # Nothing is gained by taking apart a column whose rows fill packets by themselves.
        is_wide = any(role_of(node) is Role.COLUMN and width(node) >= NARROW for node in varying)
        if groups is None or is_long or is_wide:
            groups = [[result] for result in results]
        results = [result for group in groups for result in group]
        terms, results = choose_terms(rows, results) if is_parametric else ([], results)

        self.program, self.terms = RowProgram(rows, results), RowProgram(rows, terms) if terms else None
        self.term_sources = [term.source for term in terms]
        self._values = _arguments(shared, rows, self.program, results)
        self._term_values = _arguments(shared, rows, self.terms, terms) if self.terms else []
        slots = zip(self.program.packing.slots, (each for each, group in zip(sums, groups) for _ in group))
        lengths = {number: each.length for (number, _), each in slots}
        self._packs = [
            shared.input(dtype, shape if reducer else (lengths[number], *shape))
            for number, (dtype, shape, reducer, _) in enumerate(self.program.packing.packs)
        ]
        position = 0
        for each, group in zip(sums, groups):
            self._define(shared, each, position)
            position += len(group)
        self.needs_first = list(self._term_values)  # of the nodes that do not depend on parameters
        self.needs = list(self._values)
        self.constants: Values = {}
        if self.collapse:
            self._plan_collapse(split, self.collapse, length)

    def _define(self, shared: Builder, each: Sum, position: int) -> None:
        """Make the placeholder of a sum a view of the pack that will hold it."""
        packing, node = self.program.packing, each.node
        pack = self._packs[packing.slots[position][0]]
        shape = (each.length,) * (type(each.result.attr) is Collect) + each.result.shape
        window = packing.window(position, shape).take_axes(each.axes)
        shared.definitions[node] = shared.fresh(Opcode.VIEW, None, (pack,), node.dtype, node.layout, window)

    def _plan_collapse(self, split: Split, collapse: Collapse, length: int) -> None:
        shared, rows = split.shared, split.rows[self.dataset]
        batcher = Batcher(shared, {None: 0}, rows.imports(collapse.factors, Role.UNIFORM))
        for node in rows.backward_slice(collapse.factors):
            shared.source = node.source
            batcher.add(node)
        factors = [batcher.values[node] for node in collapse.factors]
        (self._factors,) = Packing([Item(collapse.dtype, ())] * len(factors)).pack(shared, factors)
        self.constants = {shared.input(I64, table.shape): table.copy() for table in collapse.monomials}
        results = collapse.results([rows.imported(node) for node in self.constants], length)
        self.moments = RowProgram(rows, results, rows_innermost=True, is_packed=False)
        self._moment_values = _arguments(shared, rows, self.moments, results)
        self.needs_first += self._moment_values
        self.needs.append(self._factors)

    def make_ready(self, values: Values, holder: Runner) -> None:
        """Do what does not depend on the parameters."""
        term_values = [np.array(values[node]) for node in self._term_values]
        digest = hashlib.sha256(self.terms.digest if self.terms else b"")
        for array in term_values:
            digest.update(array.tobytes())
        moments = None
        if self.collapse:
            results = holder.run(Job(self.moments, [values[node] for node in self._moment_values]))
            moments = self.collapse.moments(results, holder.length)
        values[self] = _Ready(term_values, digest.digest(), moments)

    def run(self, values: Values, holder: Runner) -> None:
        term_values, term_key, moments = values.get(self) or _Ready([], b"", None)
        if moments and self.collapse:
            totals = self.collapse.evaluate(values[self._factors], moments)
            if totals is not None:
                values.update(self._packed(totals))
                return
        job = Job(self.program, [values[node] for node in self._values], self.terms, term_values, term_key)
        values.update(zip(self._packs, holder.run(job)))

    def _packed(self, totals: Any) -> Iterator[tuple[Node, Any]]:
        """A collapse's parts of totals, as the direct pass would have packed them."""
        packing = self.program.packing
        if len(self._packs) == 1:
            yield self._packs[0], totals.view(self._packs[0].dtype)
            return
        parts = [item.dtype.itemsize // totals.itemsize * int(np.prod(item.shape)) for item in packing.items]
        owners = np.repeat([number for number, _ in packing.slots], parts)
        for number, pack in enumerate(self._packs):
            yield pack, totals[owners == number].view(pack.dtype)

    def describe(self, name: str, length: int, is_kept: bool) -> Iterator[str]:
        """Lines for `explain`. The terms of a streamed dataset are not kept."""
        count = sum(int(np.prod(item.shape)) for item in self.program.packing.items)
        what = f"{count} value{'s' * (count != 1)} over the {length:,} rows of {name}"
        if not self.is_parametric:
            yield f"cached: {what}, made in one pass, on the first call"
        elif self.collapse:
            yield (
                f"collapsed: {what}, from {self.collapse.monomials.shape[1]} sums that are made once. "
                "A call takes the pass if those would lose accuracy"
            )
        else:
            yield f"pass: {what}"
            if self.terms:
                sizes = self.program.term_bytes.items()
                size = " and ".join(f"{n} bytes {'a row' if k is None else 'an item'}" for k, n in sizes)
                terms = f"{len(self.term_sources)} terms of {size}{_lines(self.term_sources)}"
                yield f"cached: {terms}" if is_kept else f"computed for each block, for lack of room: {terms}"


def _arguments(shared: Builder, rows: RowBuilder, program: RowProgram, results: Sequence[Node]) -> list[Node]:
    uniforms = rows.imports(results, Role.UNIFORM)
    return [*rows.imports(results, Role.SLICED), *program.uniforms.pack(shared, uniforms)]


def _lines(sources: Sequence[Source]) -> str:
    known = sorted(set(sources) - {NOWHERE})
    return f", from {', '.join(map(str, known))}" if known else ""
