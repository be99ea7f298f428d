"""`vmap`: a function is run on the first example, and what depends on that is recorded again for all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numfuse.arrays.array import Array
from numfuse.arrays.forms import xp
from numfuse.arrays.operands import constant
from numfuse.arrays.primitives import (
    assign,
    cast,
    check,
    compute,
    copy,
    gather,
    new,
    read,
    reduce,
    scan,
    view,
)
from numfuse.arrays.primitives import search as search_sorted
from numfuse.arrays.products import matrix_product
from numfuse.arrays.recorder import LONGEST_STRETCH, LOOP_STRETCH
from numfuse.arrays.shapes import expand_dims, stretch
from numfuse.autodiff.cotangents import summed
from numfuse.autodiff.journal import Custom, Journal, Scope, Step, journal_now, laid_out
from numfuse.autodiff.movement import write_at
from numfuse.graph.layout import Layout, dense
from numfuse.graph.nodes import WRITES, Node
from numfuse.graph.regions import is_control_result
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64, U64, native

_Function = Callable[[list[Array]], Sequence[Array | None]]


def map_over(
    kind: type[Batcher],
    function: _Function,
    batches: Sequence[Array],
    size: Int,
    known: Mapping[Node, Array] | None = None,
) -> tuple[list[Array | None], list[bool]]:
    """`function` for each entry along the first axis of `batches`, and whether each result varies.

    `known` has the batches of nodes that were recorded before, which `function` may use too.
    """
    journal = journal_now()
    with journal.composing():
        examples = [_first_of(batch) for batch in batches]
    given = {example.cell.value: batch for example, batch in zip(examples, batches)} | dict(known or {})
    with journal.scope(given, is_batch=True) as scope:
        results = function(examples)
        with journal.composing():
            outputs = [result if result is None else journal.marked(result) for result in results]
    del examples, results
    batcher = kind(journal, size, given)
    batcher.run(scope, [node for node in outputs if node])
    with journal.composing():
        mapped = [laid_out(batcher.full(node), batcher.stacked(node)) if node else None for node in outputs]
    return mapped, [node in scope.dependent for node in outputs]


def _first_of(batch: Array) -> Array:
    dtype = native(batch.dtype)
    example = cast(constant(0, dtype) if batch.dims[0] == 0 else batch[0, ...], dtype)
    example = laid_out(example, dense(batch.dims[1:], dtype.itemsize))
    example.scalar = batch.ndim == 1
    return example


class Batcher:
    def __init__(self, journal: Journal, size: Int, batches: dict[Node, Array]) -> None:
        self.journal, self.size = journal, size
        self.batches: dict[Node, Any] = batches  # for a packed node, a tuple of them
        self._customs: dict[int, Custom] = {}

    def run(self, scope: Scope, outputs: list[Node]) -> None:
        needed, last_uses, recorder = set(outputs), {}, self.journal.recorder
        for step in reversed(scope.steps):
            if step.node in needed or step.node in self.journal.customs or _is_effect(step):
                custom = self.journal.customs.get(step.node)
                uses = [*step.operands, *(custom.inputs + custom.residuals if custom else ())]
                last_uses[step.node] = [node for node in dict.fromkeys(uses) if node not in needed]
                needed.update(uses)
        for position, step in enumerate(scope.steps):
            if len(recorder.nodes) > (LOOP_STRETCH if position in scope.cuts else 4 * LONGEST_STRETCH):
                recorder.cut()
            if step.node in last_uses:
                with self.journal.composing(step.node.source):
                    self.apply(step)
                for node in last_uses[step.node]:  # record mode computes all that is still held
                    self.batches.pop(node, None)
                if step.kind == "check":
                    recorder.run_checks()

    def apply(self, step: Step) -> None:
        self.batches[step.node] = self._marked(step.node, self.rule(step))

    def rule(self, step: Step) -> Any:
        return _RULES[step.kind](self, step)

    # Operands

    def stacked(self, node: Node, region: Layout | None = None) -> Layout:
        """The layout of a node's batch, whose examples lie one after another, or of a region in each."""
        shape, strides, offset = region or node.layout
        return Layout((self.size, *shape), (node.layout.size * node.dtype.itemsize, *strides), offset)

    def full(self, node: Node) -> Array:
        return stretch(self.aligned(node, len(node.shape)), (self.size, *node.shape))

    def aligned(self, node: Node, rank: int) -> Array:
        """An operand that broadcasts against batches of `rank` axes each."""
        if node not in self.batches:
            return self.journal.value(node)
        batch = self.batches[node]
        return expand_dims(batch, tuple(range(1, 1 + rank - len(node.shape))))

    def memory(self, node: Node, to_write: bool = False) -> Array:
        """The node's batch, in the layout that regions refer to."""
        batch, layout = self.batches.get(node), self.stacked(node)
        is_ready = batch is not None and batch.layout == batch.cell.value.layout == layout
        is_ours = self.journal.steps.get(node, node).kind in (*WRITES, "argument") or is_control_result(node)
        if is_ready and (is_ours or not to_write):
            return batch  # type: ignore[return-value]
        return laid_out(self.full(node), layout)

    # Rules

    def _map(self, step: Step) -> Array:
        operands = tuple(read(self.aligned(operand, len(step.node.shape))) for operand in step.operands)
        return compute(step.attr, operands, step.node.dtype, self.stacked(step.node))

    def _view(self, step: Step) -> Array:
        (source,), node = step.operands, step.node
        if isinstance(parts := self.batches[source], tuple):
            end = step.region.offset + node.layout.size * node.dtype.itemsize
            return parts[0 if step.region.offset == 0 else -1 if source.shape[0] - end < 16 else 1]
        memory = self.memory(source).cell.value
        return new("view", None, (memory,), node.dtype, self.stacked(node), self.stacked(source, step.region))

    def _reduce(self, step: Step) -> Array:
        (reducer, axes), (values, *indices) = step.attr, step.operands
        numbers = [self.aligned(index, len(values.shape)) for index in indices]
        return reduce(reducer, self.full(values), tuple(axis + 1 for axis in axes), *numbers)

    def _scan(self, step: Step) -> Array:
        return scan(step.attr[0], self.full(step.operands[0]), step.attr[1] + 1)

    def _write(self, step: Step) -> Array:
        old, values, *picks = step.operands
        rank = len(step.region.shape) - len(picks)
        written, *indices = (self.aligned(operand, rank) for operand in (values, *picks))
        whole = self.memory(old, to_write=True)
        window = view(whole, *self.stacked(old, step.region), values.dtype)
        if picks:
            write_at(window, indices, written, step.attr.combine)
        else:
            assign(window, written)
        return whole

    def _gather(self, step: Step) -> Array:
        (source, *picks), node, region = step.operands, step.node, step.region
        if source in self.batches:
            window = view(self.memory(source), *self.stacked(source, region), node.dtype)
        else:
            table = self.journal.value(source)
            if table.layout != source.layout:
                raise step.refusal("vmap: an array that is not contiguous is indexed, and later overwritten")
            layout = Layout((self.size, *region.shape), (0, *region.strides), region.offset)
            window = Array(table.owner, table.cell, layout, node.dtype)
        return gather(window, [self.aligned(pick, len(node.shape)) for pick in picks])

    def _search(self, step: Step) -> Array:
        table, values = step.operands
        if table not in self.batches:
            return search_sorted(self.journal.value(table), self.full(values), step.attr)
        entries = self.aligned(table, len(values.shape) + 1)
        sought = expand_dims(self.full(values), -1)
        is_before = (entries < sought) | (xp.isnan(sought) & ~xp.isnan(entries))
        if step.attr == "right":
            is_before = (entries <= sought) | xp.isnan(sought)
        return is_before.sum(-1)

    def _check(self, step: Step) -> None:
        if self.size != 0:
            worst = reduce("maximum", cast(self.full(step.operands[0]), U64), (0,))
            check(step.attr, cast(worst, I64), step.region.shape)

    def _opaque(self, step: Step) -> Any:
        name, options, first = step.attr.name, step.attr.options, step.operands[0]
        if name in ("matmul", "solve"):
            return self._of_two_matrices(step)
        a = self.full(first)
        if name in ("sort", "argsort"):
            return getattr(xp, name)(a, options[0] + 1, **dict(options[1]))
        if name in ("partition", "argpartition"):
            return options[0](a, options[1], options[2] + 1)
        if name.endswith("fft"):
            return getattr(xp.fft, name)(a, options[1], options[2] + 1, options[3])
        function, keywords = options[0], dict(options[1])
        if "axis" not in keywords:  # linear algebra takes stacks of matrices as it is
            return function(a, **keywords)
        quantiles = len(step.node.shape) + len(keywords["axis"]) - len(first.shape)  # whose axes come first
        return xp.moveaxis(
            function(a, **keywords | {"axis": tuple(k + 1 for k in keywords["axis"])}), quantiles, 0
        )

    def _of_two_matrices(self, step: Step) -> Array:
        (left, right), rank = step.operands, len(step.node.shape)
        if step.attr.name == "matmul":
            return matrix_product(self.aligned(left, rank), self.aligned(right, rank), *step.attr.options)
        if len(right.shape) > 1:
            return xp.linalg.solve(self.aligned(left, rank), self.aligned(right, rank))
        if left not in self.batches and rank == 1:  # one factorisation serves all
            return xp.linalg.solve(self.journal.value(left), self.full(right).T).T
        return xp.linalg.solve(self.aligned(left, rank + 1), expand_dims(self.aligned(right, rank), -1))[
            ..., 0
        ]

    # `stop_gradient` and `custom_vjp`

    def _marked(self, node: Node, batch: Any) -> Any:
        """`batch`, with the mark that `node` has."""
        journal = self.journal
        if node in journal.stops:
            return journal.stop(batch, journal.stops[node])
        if custom := journal.customs.get(node):
            if id(custom) not in self._customs:
                self._customs[id(custom)] = self._batched(custom)
            marked = journal.marked(batch)
            journal.customs[marked] = self._customs[id(custom)]
            self._customs[id(custom)].outputs.append(marked)
            return journal.private(marked, scalar=False)
        return batch

    def _batched(self, custom: Custom) -> Custom:
        journal = self.journal
        residuals = {
            node: journal.marked(self.batches[node]) for node in custom.residuals if node in self.batches
        }
        is_batched = [node in self.batches for node in custom.inputs]
        inputs = [read(self.batches[node]) if node in self.batches else node for node in custom.inputs]
        backward = functools.partial(_batched_backward, type(self), custom, residuals, is_batched, self.size)
        return Custom(custom.scope, inputs, [], [residuals.get(n, n) for n in custom.residuals], backward)


def _batched_backward(
    kind: type[Batcher],
    custom: Custom,
    residuals: dict[Node, Node],
    is_batched: list[bool],
    size: Int,
    cotangents: list[Array],
) -> list[Array | None]:
    journal = journal_now()
    with journal.composing():
        known = {node: journal.private(batch, scalar=False) for node, batch in residuals.items()}
    results, _ = map_over(kind, custom.backward, cotangents, size, known)
    with journal.composing():
        return [
            result if result is None or stays else copy(summed(result, (0,))[0, ...])
            for result, stays in zip(results, is_batched)
        ]


def _is_effect(step: Step) -> bool:
    return step.node.raises if step.node.regions else step.kind in ("opaque", "check") and step.attr.raises


_RULES: dict[str, Callable[[Batcher, Step], Any]] = {
    "map": Batcher._map,
    "view": Batcher._view,
    "reduce": Batcher._reduce,
    "scan": Batcher._scan,
    "update": Batcher._write,
    "scatter": Batcher._write,
    "gather": Batcher._gather,
    "search": Batcher._search,
    "check": Batcher._check,
    "opaque": Batcher._opaque,
}
