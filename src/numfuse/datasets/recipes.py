"""Recipes: what a pass computes, as plain data that any process can compile for a block of any length."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.caches import Cache
from numfuse.datasets.graphs import Builder, Dims, Item, Packing, call_of, segments_of
from numfuse.datasets.rows import Row, Window, cone, reducer_of
from numfuse.errors import Source
from numfuse.graph.layout import SCALAR, Layout, dense
from numfuse.graph.listing import Segment
from numfuse.graph.nodes import Node, Scatter
from numfuse.ops.dtypes import BOOL, I64, DType, component
from numfuse.ops.reducers import may_overflow
from numfuse.programs import Result, Signature

_LONGEST = 4000  # nodes that are planned together
NARROW = 16  # elements; below this, a row does not fill enough packets


class Step(NamedTuple):
    """A `Row`, with its operands by position."""

    kind: str
    attr: Any
    operands: tuple[int, ...]
    dtype: DType
    shape: Dims
    varies: bool


class Recipe:
    """Its program takes the columns, terms, slices, packed givens, carried packs and first row's number."""

    def __init__(self, results: Sequence[Row], rows_innermost: bool = False, is_packed: bool = True) -> None:
        rows = cone(results)
        positions = {row: position for position, row in enumerate(rows)}
        self.steps = [
            Step(
                row.kind,
                None if row.kind in ("given", "sliced") else row.attr,
                tuple(positions[operand] for operand in row.operands),
                row.dtype,
                row.shape,
                row.varies,
            )
            for row in rows
        ]
        self.sources: list[Source] = [row.source for row in rows]
        self.results = [positions[result] for result in results]
        self.rows_innermost = rows_innermost
        self.columns = {step.attr: _bytes(step) for step in self.steps if step.kind == "column"}  # a row
        self.term_bytes = sum(_bytes(step) for step in self.steps if step.kind == "term")
        computed = [
            step
            for step in self.steps
            if step.varies and step.shape and step.operands and step.kind != "view"
        ]
        self.scratch_bytes = self.term_bytes + max(map(_bytes, computed), default=0)
        self.slices = sum(row.kind == "sliced" for row in rows)
        self.givens = Packing([Item(row.dtype, row.shape) for row in rows if row.kind == "given"])
        self.packing = Packing([_item(result, is_packed) for result in results])
        self.ufuncs: list[Any] = [pack.group and getattr(np, str(pack.group)) for pack in self.packing.packs]
        self.digest = hashlib.sha256(
            repr((self.steps, self.results, rows_innermost, is_packed)).encode()
        ).digest()

    @functools.cached_property
    def carried(self) -> list[int]:
        """The packs of products. Each block goes on from the one before, and so overflows as NumPy does."""
        return [k for k, pack in enumerate(self.packing.packs) if may_overflow(str(pack.group), pack.dtype)]

    def program(self, length: int, device: Any) -> Callable[..., Any]:
        """It returns its one pack, or a tuple of them. On a GPU all its arrays are resident."""
        key = (self.digest, length, device)
        return _programs.get(key) or _programs.put(key, call_of(*self.graph(length), device))

    def graph(self, length: int) -> tuple[list[Segment], Signature]:
        builder = Builder()
        packs = [builder.input(pack.dtype, pack.shape) for pack in self.givens.packs]
        givens = [
            builder.view(packs[k], self.givens.region(n)) for n, (k, _) in enumerate(self.givens.places)
        ]
        block = Block(builder, length, givens, self.rows_innermost)
        carried = {k: builder.input(*self.packing.packs[k][:2]) for k in self.carried}
        earlier = {
            self.results[n]: builder.view(carried[k], self.packing.region(n))
            for n, (k, _) in enumerate(self.packing.places)
            if k in carried
        }
        values = block.build(self, earlier)
        outputs = self.packing.pack(builder, values)
        # Nests along different axes cannot be chained into one pass if they write to one array.
        has_axes = any(step.varies and step.shape and step.kind != "column" for step in self.steps)
        packs_made = (node for node, pack in zip(outputs, self.packing.packs) if not pack.is_solitary)
        packing = set(builder.cone(packs_made, set(values)))
        outputs = [node if node in packing else builder.copy(node, node.layout) for node in outputs]
        segments, twins = segments_of(
            builder.cone(outputs), outputs, _LONGEST, last=packing if has_axes else ()
        )
        inputs = block.inputs
        terms = [node for _, node in sorted(inputs["term"], key=lambda pair: pair[0])]
        arrays = [*(node for _, node in inputs["column"]), *terms, *(n for _, n in inputs["sliced"]), *packs]
        arrays += carried.values()
        results = [Result(twins[node], node.layout, node.dtype) for node in outputs]
        return segments, Signature(arrays, [block.start], results, None, arrays, stays=True)


_programs: Cache[Callable[..., Any]] = Cache(4096)


def _item(result: Row, is_packed: bool) -> Item:
    """Its group is the ufunc that combines blocks."""
    reducer = reducer_of(result)
    return Item(result.dtype, result.shape, reducer, is_solitary=not (is_packed and reducer))


def _bytes(step: Step) -> int:
    return math.prod(step.shape) * step.dtype.itemsize


def operands_of(results: Sequence[Row], kind: str) -> list[Node]:
    """The shared nodes that the recipe of `results` takes as its givens or slices."""
    return [row.attr for row in cone(results) if row.kind == kind]


class Block:
    """Builds the graph for `length` rows. They are the first axis of each value that differs among them."""

    def __init__(
        self, builder: Builder, length: int, givens: Sequence[Node], rows_innermost: bool = False
    ) -> None:
        self.builder, self.length = builder, length
        self.inputs: dict[str, list[tuple[Any, Node]]] = {"column": [], "term": [], "sliced": []}
        self.start = builder.fresh("scalar", None, (), I64, SCALAR)
        self._givens = iter(givens)
        self._rows_innermost = rows_innermost

    def build(self, recipe: Recipe, earlier: Mapping[int, Node] = {}) -> list[Node]:
        """`earlier` has the products of the rows before these, by their steps."""
        nodes: list[Node] = []
        for position, (step, source) in enumerate(zip(recipe.steps, recipe.sources)):
            self.builder.source = source
            operands = [(nodes[k], recipe.steps[k].varies) for k in step.operands]
            if position in earlier and step.kind == "tally":
                operands[0] = earlier[position], False
            elif position in earlier:
                operands[0] = (
                    self._continued(self._repeated(operands[0]), step.attr[1], earlier[position]),
                    True,
                )
            nodes.append(self._node(step, operands))
        return [nodes[position] for position in recipe.results]

    def _continued(self, factors: Node, trailing: Dims, earlier: Node) -> Node:
        """`factors` in C order, with the first along the rows and the `trailing` axes times `earlier`."""
        builder, dtype, axes = self.builder, factors.dtype, (0, *(axis + 1 for axis in trailing))
        extents = tuple(extent if axis in axes else 1 for axis, extent in enumerate(factors.shape))
        numbers = builder.add("iota", None, (), I64, dense((math.prod(extents),), I64.itemsize))
        numbers = builder.view(numbers, dense(extents, I64.itemsize))
        kept = iter(zip(*earlier.layout[:2]))
        shape, strides = zip(*((1, 0) if axis in axes else next(kept) for axis in range(len(extents))))
        first = builder.map("multiply", dtype, builder.view(earlier, Layout(shape, strides)), factors)
        is_first = builder.map("equal", BOOL, numbers, builder.constant(0, I64))
        return builder.add(
            "map", "where", [is_first, first, factors], dtype, dense(factors.shape, dtype.itemsize)
        )

    def _layout(self, shape: Dims, dtype: DType, varies: bool) -> Layout:
        if not varies:
            return dense(shape, dtype.itemsize)
        is_innermost = self._rows_innermost or math.prod(shape) < NARROW
        order = (*range(1, len(shape) + 1), 0) if is_innermost else None
        return dense((self.length, *shape), dtype.itemsize, order)

    def _aligned(self, operand: tuple[Node, bool], rank: int) -> Node:
        """An operand that broadcasts to the rows and `rank` more axes."""
        node, varies = operand
        shape, strides, _ = node.layout
        missing = rank + 1 - len(shape) if varies else 0
        region = Layout(shape[:1] + (1,) * missing + shape[1:], strides[:1] + (0,) * missing + strides[1:])
        return self.builder.view(node, region)

    def _repeated(self, operand: tuple[Node, bool]) -> Node:
        """An operand with a row axis, even if it is the same for all rows."""
        node, varies = operand
        region = Layout((self.length, *node.shape), (0, *node.layout.strides))
        return node if varies else self.builder.view(node, region)

    def _region(self, window: Window, array: tuple[Node, bool], varies: bool) -> Layout:
        node, has_rows = array
        steps: list[Any] = [0] * len(window.shape)
        offset: Any = 0
        for coordinate, stride in zip(window.coordinates, node.layout.strides[has_rows:]):
            offset += coordinate.start * stride
            for axis, step in coordinate.steps:
                steps[axis] += step * stride
        if not varies:
            return Layout(window.shape, tuple(steps), offset)
        return Layout(
            (self.length, *window.shape), (node.layout.strides[0] if has_rows else 0, *steps), offset
        )

    def _node(self, step: Step, operands: list[tuple[Node, bool]]) -> Node:
        builder, (kind, attr, _, dtype, shape, varies) = self.builder, step
        layout = self._layout(shape, dtype, varies)
        match kind:
            case "column" | "term" | "sliced":
                self.inputs[kind].append((attr, builder.input(dtype, (self.length, *shape))))
                return self.inputs[kind][-1][1]
            case "given":
                return next(self._givens)
            case "const" | "empty":
                return builder.add(kind, attr, (), dtype, layout)
            case "number":
                return builder.map("add", I64, builder.add("iota", None, (), I64, layout), self.start)
            case "map" if attr == "squared_size":
                return self._squared_size(operands[0][0])
            case "map":
                return builder.add(
                    "map", attr, [self._aligned(x, len(shape)) for x in operands], dtype, layout
                )
            case "view":
                return builder.view(operands[0][0], self._region(attr, operands[0], varies))
            case "flat":
                return builder.view(builder.in_c_order(operands[0][0]), dense(layout.shape, dtype.itemsize))
            case "reduce":
                rank = len(shape) + len(attr[1])
                values = self._repeated(operands[0]) if varies else operands[0][0]
                axes = tuple(axis + varies for axis in attr[1])
                indices = [self._aligned(operand, rank) for operand in operands[1:]]
                return builder.add(kind, (attr[0], axes), [values, *indices], dtype, layout)
            case "total":
                axes = (0, *(axis + 1 for axis in attr[1]))
                return builder.add("reduce", (attr[0], axes), [self._repeated(operands[0])], dtype, layout)
            case "collect":
                whole = self._repeated(operands[0])
                (_, *rest), (stride, *strides), _ = whole.layout
                return builder.view(
                    whole, Layout((-(-self.length // attr), *rest), (stride * attr, *strides))
                )
            case "scan":
                return builder.add(kind, (attr[0], attr[1] + varies), [operands[0][0]], dtype, layout)
            case "search":
                table = builder.in_c_order(operands[0][0])
                return builder.add(kind, attr, [table, operands[1][0]], dtype, layout)
            case "gather":
                indices = [self._aligned(operand, len(shape)) for operand in operands[1:]]
                region = self._region(attr, operands[0], varies)
                return builder.add(kind, None, [operands[0][0], *indices], dtype, layout, region)
            case "opaque":
                return self._opaque(step, operands)
        return self._write(step, operands, layout)

    def _write(self, step: Step, operands: list[tuple[Node, bool]], layout: Layout) -> Node:
        builder, window, (old, has_rows) = self.builder, step.attr, operands[0]
        if old.kind == "empty":
            old = builder.add("empty", None, (), old.dtype, layout)
        elif has_rows != step.varies or old.layout != layout:
            old = builder.add("map", "cast", [old], old.dtype, layout)
        region = self._region(window, (old, step.varies), step.varies or step.kind == "tally")
        others = [self._aligned(operand, len(window.shape) - len(operands) + 2) for operand in operands[1:]]
        kind, attr = ("update", None) if step.kind == "update" else ("scatter", Scatter(window.combine))
        return builder.add(kind, attr, [old, *others], old.dtype, layout, region)

    def _squared_size(self, z: Node) -> Node:
        builder, dtype = self.builder, component(z.dtype)
        squares = [builder.map("square", dtype, builder.map(part, dtype, z)) for part in ("real", "imag")]
        infinity = builder.constant(math.inf, dtype)  # the size is infinite even if the other part is NaN
        is_infinite = builder.map("equal", BOOL, builder.map("fmax", dtype, *squares), infinity)
        return builder.map("where", dtype, is_infinite, infinity, builder.map("add", dtype, *squares))

    def _opaque(self, step: Step, operands: list[tuple[Node, bool]]) -> Node:
        builder, (call, (*axes, axis)) = self.builder, step.attr
        arranged = []
        for operand, position in zip(operands, axes):
            node = builder.in_c_order(operand[0] if position is None else self._repeated(operand))
            arranged.append(node if position is None else builder.view(node, _moved(node.layout, position)))
        if axis is None:
            return builder.add("opaque", call, arranged, step.dtype, dense(step.shape, step.dtype.itemsize))
        shape = (*step.shape[:axis], self.length, *step.shape[axis:])
        node = builder.add("opaque", call, arranged, step.dtype, dense(shape, step.dtype.itemsize))
        return builder.view(node, node.layout.take_axes([axis, *(k for k in range(len(shape)) if k != axis)]))


def _moved(layout: Layout, position: int) -> Layout:
    axes = [*range(1, len(layout.shape))]
    axes.insert(position, 0)
    return layout.take_axes(axes)
