"""Cotangents, and their sums for each node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.shapes import broadcast, expand_dims
from numfuse.arrays.operands import constant
from numfuse.arrays.primitives import cast, compute, read, reduce
from numfuse.arrays.rules import xp
from numfuse.autodiff.chain import times
from numfuse.autodiff.tape import Scope, Tape, laid_out
from numfuse.graph.layout import Layout, elementwise
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import DType, component


class Cotangent(NamedTuple):
    """`factor * value`, which broadcasts to the node's shape. It is zero where the node has no influence."""

    value: Array
    # A real number that is applied last. If it comes from a sum, as in log(x.sum()), the derivative's own
    # sums then need not wait for that one, and share its pass over the data.
    factor: Array | None = None
    is_owned: bool = False  # the value lies in memory as the node does, and may be written

    def total(self) -> Array:
        if self.factor is None:
            return self.value
        return times(self.value, converted(self.factor, component(self.value.dtype)))

    def without_factor(self) -> Cotangent:
        return self if self.factor is None else Cotangent(self.total())

    def mapped(self, linear: Callable[[Array], Array]) -> Cotangent:
        return Cotangent(linear(self.value), self.factor)


def part_of(array: Array, name: str = "real") -> Array:
    dtype = component(array.dtype)
    return compute(name, (read(array),), dtype, elementwise(dtype.itemsize, array.layout))


def converted(array: Array, dtype: DType) -> Array:
    if array.dtype.kind == "c" and dtype.kind != "c":
        array = part_of(array)
    return array if array.dtype == dtype else cast(array, dtype)


def rescaled(layout: Layout, old: int, new: int) -> Layout:
    """The same elements in memory whose items have `new` bytes instead of `old`."""
    if old == new:
        return layout
    return Layout(
        layout.shape, tuple(stride // old * new for stride in layout.strides), layout.offset // old * new
    )


def like(node: Node, array: Array) -> Array:
    """A copy of `array` whose elements lie in the order of the node's."""
    return laid_out(array, rescaled(node.layout, node.dtype.itemsize, array.itemsize))


def summed(array: Array, axes: tuple[int, ...]) -> Array:
    """Keeps the axes."""
    if not axes:
        return array
    wide = array if array.itemsize >= 4 else cast(array, xp.dtype("f4"))
    return expand_dims(converted(reduce("add", wide, axes), array.dtype), axes)


def unbroadcast(cotangent: Cotangent, shape: Shape, operand: Node) -> Cotangent:
    """The cotangent of an operand that was broadcast to `shape`."""
    added = len(shape) - len(operand.shape)
    padded = (1,) * added + operand.shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent == 1 and shape[axis] != 1)
    if not axes and not added:
        return cotangent
    return cotangent.mapped(lambda array: summed(broadcast(array, shape), axes)[(0,) * added + (...,)])


class Sums:
    """The cotangents that have reached each node so far."""

    def __init__(self, tape: Tape, scope: Scope) -> None:
        self.tape, self.scope = tape, scope
        self.of_customs: dict[Node, Array] = {}  # kept until all outputs of the call have theirs
        self.of_squares: dict[Node, list[Cotangent]] = {}  # of the squares of lengths
        self.results: dict[Node, list[Node]] = {}  # of each node with several, those that have a cotangent
        self.lengths: dict[Node, int | None] = {}  # each with the operand that it scales, if any
        self.sums_of_squares: set[Node] = set()
        self._cotangents: dict[Node, Cotangent] = {}

    def wants(self, node: Node) -> bool:
        return node in self.scope.dependent

    def has(self, node: Node) -> bool:
        return node in self._cotangents

    def pop(self, node: Node) -> Cotangent | None:
        return self._cotangents.pop(node, None)

    def whole(self, node: Node) -> Array:
        """The node's cotangent so far, as a new array."""
        cotangent = self._cotangents.get(node)
        return like(node, constant(0, node.dtype) if cotangent is None else cotangent.total())

    def peek(self, node: Node) -> list[Array]:
        """What its cotangent is the product of."""
        return [each for each in self._cotangents.get(node, ())[:2] if isinstance(each, Array)]

    def take(self, node: Node) -> Node:
        """Remove the node's cotangent, and give it as a node that may be consumed."""
        cotangent = self._cotangents.get(node)
        is_ready = cotangent and cotangent.is_owned and cotangent.factor is None
        array = cotangent.value if cotangent and is_ready else self.whole(node)
        self.pop(node)
        return array.cell.value

    def add(self, node: Node, new: Cotangent) -> None:
        new = new._replace(value=converted(new.value, node.dtype))
        old = self._cotangents.get(node)
        if old is None:
            self._cotangents[node] = new
            return
        if old.factor is not new.factor:
            old, new = old.without_factor(), new.without_factor()
        self._cotangents[node] = Cotangent(old.value + new.value, old.factor)

    def add_in_place(self, node: Node, new: Cotangent, add: Callable[[Array, Array], Any]) -> None:
        """Have `add(sum, value)` change a few elements, at a cost that does not grow with the others."""
        old = self._cotangents.get(node) or Cotangent(constant(0, node.dtype), factor=new.factor)
        if old.factor is not new.factor:
            old, new = old.without_factor(), new.without_factor()
        total = old.value if old.is_owned else like(node, old.value)
        add(total, new.value)
        self._cotangents[node] = Cotangent(total, old.factor, is_owned=True)
