"""Cotangents, and their sums for each node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numfuse.arrays.array import Array
from numfuse.arrays.forms import xp
from numfuse.arrays.operands import constant
from numfuse.arrays.primitives import cast, compute, read, reduce
from numfuse.arrays.shapes import expand_dims, stretch
from numfuse.autodiff.journal import Journal, Scope, laid_out
from numfuse.graph.layout import Layout, elementwise
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Shape
from numfuse.ops.dtypes import BOOL, DType, component


class Cotangent(NamedTuple):
    """`factor * where(mask, value, 0)`. Its parts broadcast to the node's shape."""

    value: Array
    # Outside the mask, the node has no influence. That stays so whatever it is multiplied by, even NaN.
    mask: Array | None = None
    # A real number that is applied last. If it comes from a sum, as in log(x.sum()), the derivative's own
    # sums then need not wait for that one, and share its pass over the data.
    factor: Array | None = None
    is_clean: bool = False  # the value is zero outside the mask
    is_owned: bool = False  # the value lies in memory as the node does, and may be written

    def masked(self) -> Array:
        return self.value if self.mask is None or self.is_clean else xp.where(self.mask, self.value, 0)

    def total(self) -> Array:
        if self.factor is None:
            return self.masked()
        scaled = self.value * converted(self.factor, component(self.value.dtype))
        return Cotangent(scaled, self.mask).masked()

    def without_factor(self) -> Cotangent:
        return self if self.factor is None else Cotangent(self.total(), self.mask, is_clean=True)

    def moved(self, move: Callable[[Array], Array]) -> Cotangent:
        """With a rearrangement or a sum of its elements done to the value and the mask alike."""
        return Cotangent(
            move(self.masked()), None if self.mask is None else move(self.mask), self.factor, True
        )

    def mapped(self, linear: Callable[[Array], Array]) -> Cotangent:
        """Through a linear function that mixes the elements, and so ends the mask."""
        return Cotangent(linear(self.masked()), None, self.factor)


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
    """Keeps the axes. Masks are joined."""
    if not axes:
        return array
    if array.dtype == BOOL:
        return expand_dims(reduce("logical_or", array, axes), axes)
    wide = array if array.itemsize >= 4 else cast(array, xp.dtype("f4"))
    return expand_dims(converted(reduce("add", wide, axes), array.dtype), axes)


def unbroadcast(cotangent: Cotangent, shape: Shape, operand: Node) -> Cotangent:
    """The cotangent of an operand that was broadcast to `shape`."""
    added = len(shape) - len(operand.shape)
    padded = (1,) * added + operand.shape
    axes = tuple(axis for axis, extent in enumerate(padded) if extent == 1 and shape[axis] != 1)
    if not axes and not added:
        return cotangent
    return cotangent.moved(lambda array: summed(stretch(array, shape), axes)[(0,) * added + (...,)])


class Sums:
    """The cotangents that have reached each node so far."""

    def __init__(self, journal: Journal, scope: Scope) -> None:
        self.journal, self.scope = journal, scope
        self.parts: dict[Node, dict[bool, Array]] = {}  # of a packed node, by whether it is the first
        self.of_customs: dict[Node, Array] = {}  # kept until all outputs of the call have theirs
        self._cotangents: dict[Node, Cotangent] = {}

    def wants(self, node: Node) -> bool:
        return node in self.scope.dependent

    def wants_mask(self, node: Node, cotangent: Cotangent) -> bool:
        """Whether the elements that a slice or a gather leaves out have to be masked."""
        return node in self.scope.singular or (cotangent.mask is not None and node not in self.scope.sources)

    def has(self, node: Node) -> bool:
        return node in self._cotangents

    def pop(self, node: Node) -> Cotangent | None:
        return self._cotangents.pop(node, None)

    def whole(self, node: Node) -> Array:
        """The node's cotangent so far, as a new array."""
        cotangent = self._cotangents.get(node)
        return like(node, constant(0, node.dtype) if cotangent is None else cotangent.total())

    def add(self, node: Node, new: Cotangent) -> None:
        new = new._replace(value=converted(new.value, node.dtype))
        old = self._cotangents.get(node)
        if old is None:
            self._cotangents[node] = new
            return
        if old.factor is not new.factor:
            old, new = old.without_factor(), new.without_factor()
        if old.mask is new.mask:
            total = Cotangent(old.value + new.value, old.mask, old.factor, old.is_clean and new.is_clean)
        else:
            mask = None if old.mask is None or new.mask is None else old.mask | new.mask
            total = Cotangent(old.masked() + new.masked(), mask, old.factor, True)
        self._cotangents[node] = total

    def add_in_place(self, node: Node, new: Cotangent, add: Callable[[Array, Array], Any]) -> None:
        """Have `add(sum, value)` change a few elements, at a cost that does not grow with the others."""
        old = self._cotangents.get(node) or Cotangent(constant(0, node.dtype), factor=new.factor)
        if old.factor is not new.factor:
            old, new = old.without_factor(), new.without_factor()
        total = old.value if old.is_owned else like(node, old.masked())
        add(total, new.masked())
        self._cotangents[node] = Cotangent(total, None, old.factor, is_owned=True)
