"""`vmap` through loops and branches.

Where the examples go different ways, each region runs for all of them, under a mask. A masked example
keeps its values, raises nothing, and indexes nothing out of range.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numfuse.arrays.array import Array
from numfuse.arrays.control import array_on, branch, copy_of, loop, open_region
from numfuse.arrays.numpy.shapes import broadcast, expand_dims
from numfuse.arrays.operands import constant
from numfuse.arrays.primitives import copy, gather, read, record, scalar_on, view
from numfuse.arrays.rules import xp
from numfuse.autodiff.batching import Batcher
from numfuse.autodiff.copying import Copier, rounds_of
from numfuse.autodiff.tape import Custom, Scope, Tape, laid_out, unroll
from numfuse.graph.dataflow import deciders, is_saved, saved_result
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node, Region
from numfuse.graph.opcodes import WRITES, Opcode
from numfuse.graph.regions import (
    alias_root,
    consumed,
    is_control_result,
    is_in_place,
    is_unbounded,
    loop_index,
    walk,
)
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64


class _Mapped(NamedTuple):
    """What has become of a loop or branch."""

    results: list[Node]
    rows: dict[Node, tuple[Node, Node]]  # for a node that is saved, the new control node and its batch there
    rounds: Node | None = None  # that each example has run


class ControlBatcher(Batcher):
    """There is one for the function, and one for each region in it."""

    def __init__(self, tape: Tape, size: Int, batches: dict[Node, Array]) -> None:
        super().__init__(tape, size, batches)
        self._mask: Array | None = None
        self._copier: Copier | None = None  # in a region, where the other nodes must be recorded again too
        self._saved: dict[Node, None] = {}  # the nodes that a backward pass has asked for
        self._stacks: dict[Node, Node] = {}  # with the rounds first, and then the examples
        self._rows: dict[Node, Node] = {}

    def run(self, scope: Scope, outputs: list[Node]) -> None:
        self._scope = scope
        if self._copier is None:
            for node in walk(scope.nodes):
                while is_saved(node) and node.attr.node:
                    self._saved[node := node.attr.node] = None
        super().run(scope, outputs)

    def apply(self, node: Node) -> None:
        if self._copier and node not in self._scope.dependent:
            self._copier.node(node)
        elif node.regions:
            copier = self._copier or Copier(self.tape, node, raises=True)
            self.batches[node] = (self._loop if node.opcode is Opcode.LOOP else self._branch)(node, copier)
        elif is_control_result(node):
            self.batches[node] = self._control_result(node, self.batches[node.operands[0]])
        elif node.opcode == Opcode.GATHER and (window := self._window_on_stack(node)) is not None:
            picks = [self._masked(pick, len(node.shape)) for pick in node.operands[1:]]
            self.batches[node] = gather(window, picks)
        else:
            self._guarded(node)
        self._keep(node)

    # Nodes under a mask

    def _guarded(self, node: Node) -> None:
        replaced = {} if self._mask is None else self._harmless_operands(node, self._mask)
        operands = tuple(replaced.get(k, operand) for k, operand in enumerate(node.operands))
        self.batches[node] = self._marked(node, self.rule(node.with_operands(operands)))

    def _harmless_operands(self, node: Node, mask: Array) -> dict[int, Node]:
        operands, opcode = node.operands, node.opcode
        first_pick = {Opcode.GATHER: 1, Opcode.SCATTER: 2, Opcode.CHECK: 0}.get(opcode, len(operands))
        batched = [(k, x) for k, x in enumerate(operands) if x in self.batches]
        new = {k: self._masked(x, len(x.shape)) for k, x in batched if k >= first_pick}
        if opcode == Opcode.OPAQUE and node.attr.name != "matmul":  # it may raise, so it gets a live example
            new = {k: _select(mask, self.full(x), _first_live(mask, self.full(x))) for k, x in batched}
        if opcode in WRITES and alias_root(operands[0]).opcode is Opcode.ARGUMENT:
            rank = len(node.where.shape) - len(operands[2:])
            old = view(self.memory(operands[0]), *self.stacked(operands[0], node.where), operands[1].dtype)
            if opcode == Opcode.SCATTER and node.attr.combine in _NEUTRAL:
                old = constant(_NEUTRAL[node.attr.combine], old.dtype)
            elif opcode == Opcode.SCATTER:
                old = gather(old, [self._masked(pick, rank) for pick in operands[2:]])
            new[1] = xp.where(_spread(mask, rank + 1), self.aligned(operands[1], rank), old)
        return {k: self._named(batch) for k, batch in new.items()}

    def _named(self, batch: Array) -> Node:
        """A node for the rules to find `batch` under."""
        node = Node(Opcode.EMPTY, None, (), batch.dtype, Layout(batch.dims[1:], batch.layout.strides[1:]))
        self.batches[node] = batch
        return node

    def _masked(self, node: Node, rank: int) -> Array:
        batch = self.aligned(node, rank)
        if self._mask is None or node not in self.batches:
            return batch
        return _select(self._mask, batch, constant(0, node.dtype))

    # Results

    def _control_result(self, node: Node, mapped: _Mapped) -> Array:
        (control,) = node.operands
        if not is_saved(node):
            new, is_stack = mapped.results[node.attr], node.attr >= len(consumed(control))
        elif node.attr.node is None:
            assert mapped.rounds
            new, is_stack = mapped.rounds, False
        else:
            new = saved_result(
                *mapped.rows[node.attr.node], node.shape[0] if node.shape else 0, node.attr.every
            )
            self.tape.ask_for(new)
            is_stack = True
        if not is_stack or control.opcode is Opcode.IF:
            return array_on(new)
        self._stacks[node] = new
        return xp.swapaxes(array_on(new), 0, 1)

    def _window_on_stack(self, node: Node) -> Array | None:
        """For a gather of rows, which can read them where they are."""
        source, (shape, strides, offset) = node.operands[0], node.where
        if source not in self._stacks:
            return None
        stack, row = self._stacks[source], source.layout.strides[0]
        if shape[-1] == source.shape[0] and strides[-1] == row and offset < row:
            layout = (self.size, *shape), (row, *strides[:-1], stack.layout.strides[0]), offset
            return view(array_on(stack), *layout, node.dtype)
        if is_unbounded(source):
            unroll("a list whose length is not known is indexed under vmap")
        return None

    def _keep(self, node: Node) -> None:
        if self._copier and node in self._saved:
            self._rows[node] = self._in_memory(node)

    def _in_memory(self, node: Node) -> Node:
        return laid_out(self.full(node), self.stacked(node)).cell.value

    # Regions

    def _given(self, control: Node, copier: Copier) -> list[Node]:
        """What the new node consumes. Those that it captures are laid out here, and not in each round."""
        for node in control.operands[1 + len(consumed(control)) :]:
            if isinstance(self.batches.get(node), Array) and not is_unbounded(node):
                self.batches[node] = self.memory(node)
        return [
            self.memory(node, to_write=True).cell.value
            if self._is_batched(arguments)
            else copier.initial(node)
            for node, *arguments in zip(consumed(control), *(each.arguments for each in control.regions))
        ]

    def _is_batched(self, nodes: Iterable[Node]) -> bool:
        return not self._scope.dependent.isdisjoint(nodes)

    def _inside(
        self, region: Region, arguments: Sequence[Node], copier: Copier, mask: Array | None, as_batch: _Choice
    ) -> tuple[list[Node], dict[Node, Node]]:
        """Record a region in the open one. Gives its results, and the batches of the saved nodes."""
        inner = ControlBatcher(self.tape, self.size, dict(self.batches))
        inner._mask, inner._copier, inner._saved, inner._stacks = mask, copier, self._saved, self._stacks
        own = {*region.arguments, *region.nodes}
        saved = [node for node in self._saved if (node.operands[0] if is_saved(node) else node) in own]
        with self.tape.reading(copier):
            for old, new in zip(region.arguments, arguments):
                if old in self._scope.dependent:
                    inner.batches[old] = array_on(new)
                else:
                    copier.copies[old] = new
                inner._keep(old)
            inner.run(self._scope.within(region, saved, everything=True), [*region.results, *saved])
            results = [
                inner.memory(node, to_write=True).cell.value if as_batch(k) else copier.renamed(node)
                for k, node in enumerate(region.results)
            ]
        return results, inner._rows

    def _loop(self, control: Node, copier: Copier) -> _Mapped:
        (region,), how, index = control.regions, control.attr._replace(index=loop_index()), control.attr.index
        initial, head = self._given(control, copier), control.operands[0]
        carried, count, mask = len(initial), copier.renamed(head), self._mask
        copier.copies[index] = how.index
        if diverges := self._is_batched(deciders(control)):
            if self.size == 0:
                unroll("vmap has no examples")
            counts = self.full(head) if mask is None else xp.where(mask, self.full(head), 0)
            count = read(counts.max()) if head in self.batches else count
            initial += [read(counts > 0), read(copy(broadcast(constant(0, I64), (self.size,))))]

        def as_batch(k: int) -> bool:
            return diverges or self._is_batched([region.results[k], *region.arguments[k : k + 1]])

        with open_region(initial) as body:
            old = [array_on(node) for node in body.arguments]
            mask = old[carried] if diverges else mask
            before = {k: copy(old[k]) for k in range(carried) if diverges and not is_in_place(control, k)}
            results, rows = self._inside(region, body.arguments, copier, mask, as_batch)
            if mask is not None and diverges:
                for k, array in before.items():
                    results[k] = laid_out(_select(mask, array_on(results[k]), array), array.layout).cell.value
                alive = mask & (scalar_on(how.index) + 1 < counts)
                if how.exits:
                    alive = alive & array_on(results.pop())
                    results.append(read(alive.any()))
                results[carried:carried] = read(alive), read(old[-1] + mask)
        new = loop(count, initial, body.finish(results), how, rounds_of(control))
        kept = [*new[:carried], *new[len(initial) :]]
        copier.replace(control, kept)
        return _Mapped(kept, _in(new, rows), new[carried + 1] if diverges else None)

    def _branch(self, control: Node, copier: Copier) -> _Mapped:
        given, head = self._given(control, copier), control.operands[0]
        if head in self.batches:
            return self._both_arms(control, given, copier)

        def as_batch(k: int) -> bool:
            return self._is_batched(region.results[k] for region in control.regions)

        arms, rows = [], dict[Node, Node]()
        for region in control.regions:
            with open_region(given) as arm:
                results, saved = self._inside(region, arm.arguments, copier, self._mask, as_batch)
            arms.append(arm.finish(results))
            rows |= saved
        new = branch(copier.renamed(head), given, *arms)
        copier.replace(control, new)
        return _Mapped(new, _in(new, rows))

    def _both_arms(self, control: Node, given: list[Node], copier: Copier) -> _Mapped:
        """One after the other, each only if an example takes it. What is in place passes through both."""
        condition, outcomes = self.full(control.operands[0]), []
        rows: dict[Node, tuple[Node, Node]] = {}
        in_place = [k for k in range(len(given)) if is_in_place(control, k)]
        for region, mask in zip(control.regions, (condition, ~condition)):
            mask = copy(mask) if self._mask is None else mask & self._mask
            own = [node if k in in_place else copy_of(node) for k, node in enumerate(given)]
            with open_region(own) as arm:
                results, saved = self._inside(region, arm.arguments, copier, mask, lambda _: True)
            with open_region(own) as idle:
                unchanged = [
                    idle.arguments[k] if k in in_place else record(Opcode.EMPTY, None, (), x.dtype, x.layout)
                    for k, x in enumerate(results)
                ]
            outcomes.append(branch(read(mask.any()), own, arm.finish(results), idle.finish(unchanged)))
            given = [outcomes[-1][k] if k in in_place else node for k, node in enumerate(given)]
            rows |= _in(outcomes[-1], saved)
        merged = [
            b
            if k in in_place
            else laid_out(_select(condition, array_on(a), array_on(b)), b.layout).cell.value
            for k, (a, b) in enumerate(zip(*outcomes))
        ]
        return _Mapped(merged, rows)

    def _batched(self, custom: Custom) -> Custom:
        return super()._batched(self._copier.custom(custom) if self._copier else custom)


_Choice = Callable[[int], bool]  # whether the result in a position is a batch
_NEUTRAL = {"add": -0.0, "subtract": 0, "multiply": 1, "bitwise_xor": 0}


def _in(results: Sequence[Node], rows: dict[Node, Node]) -> dict[Node, tuple[Node, Node]]:
    return {node: (results[0].operands[0], row) for node, row in rows.items()}


def _spread(mask: Array, rank: int) -> Array:
    return expand_dims(mask, tuple(range(1, rank)))


def _first_live(mask: Array, batch: Array) -> Array:
    return gather(xp.moveaxis(batch, 0, -1), [mask.argmax()])


def _select(mask: Array, batch: Array, other: Array) -> Any:
    return xp.where(_spread(mask, batch.ndim), batch, other)
