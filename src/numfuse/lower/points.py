"""A point in a kernel's loops, and what has been computed there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numfuse.kernel.builder import KernelBuilder
from numfuse.ops.dtypes import I64
from numfuse.ops.values import Complex, Value
from numfuse.schedule.kernel_spec import Affine, Number


@dataclass(frozen=True)
class Point:
    builder: KernelBuilder
    indices: dict[int, Value] = field(default_factory=dict)
    known: dict[Any, Any] = field(default_factory=dict)  # instructions by number, and packets that they share
    vector: int | None = None  # the axis that the lanes run along, from its index on
    lanes: int = 1
    count: Value | None = None  # how many lanes are in range, unless all are
    shift: Value | None = None  # what the picks of the store at hand add to its index

    def at(self, axis: int, index: Value) -> Point:
        return replace(self, indices=self.indices | {axis: index}, known=self.known.copy())

    def copy(self) -> Point:
        """For the arm of a branch, outside which its values are not known."""
        return replace(self, known=self.known.copy())

    def packet(self, axis: int, index: Value, lanes: int, count: Value | None = None) -> Point:
        return replace(self.at(axis, index), vector=axis, lanes=lanes, count=count)

    @property
    def mask(self) -> Value | None:
        return None if self.count is None else self.builder.between(0, self.count, self.lanes)

    def number(self, number: Number) -> Value:
        return (
            self.builder.index(number)
            if isinstance(number, int)
            else self.builder.param(number.position, I64)
        )

    def first_lane(self, affine: Affine) -> Value:
        """The value of `affine`, summed from the outermost loop in, so that the partial sums are hoisted."""
        total = self.number(affine.offset) if self.shift is None else self.shift + self.number(affine.offset)
        strides = dict(affine.terms)
        for axis, index in self.indices.items():
            if axis in strides:
                total = total + index * self.number(strides[axis])
        return total

    def each_lane(self, affine: Affine) -> Value:
        stride, first = affine.stride(self.vector), self.first_lane(affine)
        return first if stride == 0 else self.builder.ramp(self.lanes) * self.number(stride) + first


def flatten(nested: Iterable[Any]) -> list[Value]:
    """The values in nested tuples, such as partial results with complex numbers in them."""
    return [value for item in nested for value in ([item] if isinstance(item, Value) else flatten(item))]


def unflatten(like: Sequence[Any], values: Iterable[Value]) -> Any:
    """`values`, nested as `like` is."""
    remaining: Iterator[Value] = iter(values)
    items = [next(remaining) if isinstance(item, Value) else unflatten(item, remaining) for item in like]
    return Complex(*items) if isinstance(like, Complex) else tuple(items)
