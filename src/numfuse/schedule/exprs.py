"""Expressions: the value of one element, in terms of loop indices.

| kind | operands | attr | value |
|---|---|---|---|
| scalar | | position | a number passed at run time |
| const | | bytes | |
| index | | `Linear` | |
| inside | | `Linear`, extent | whether 0 <= index < extent |
| load | guard?, indices... | `Access` | read only where the guard holds |
| apply | any | name of an `Op` | |
| reduce | values, indices? | reducer, axes | a partial result, which only `part` uses |
| part | reduce | position | |
| scan | values | name of an `Op`, axes | the running result |
| matrix | entries | `Routine` | the solution for a small matrix, which only `entry` uses |
| entry | matrix | result, position | or for None, whether the solution can be trusted |
| table | | `Access` with a pick | memory that `sparse_row` reads |
| sparse_row | start, stop, 3 tables | its cost | the sum of `data[k] * x[indices[k]]` over that range |
| search | values | `Access`, length, side | the position in the sorted array at the access |
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import BOOL, DType
from numfuse.ops.records import OPS

TINY = 4  # an axis this short is unrolled, not looped over
SEARCH_COST = 200
GATHER_COST = 12
SHORT_POWER_COST = 12  # a constant exponent is multiplied out
_serial = itertools.count()


@dataclass(eq=False, slots=True)
class Axis:
    extent: Int
    serial: int = field(default_factory=_serial.__next__)

    @property
    def tiny(self) -> bool:
        return self.extent <= TINY


@dataclass(eq=False, slots=True)
class Buffer:
    nbytes: Int
    given: bool = False  # an input's memory; all other buffers are ours, and aligned
    local: bool = False  # each task has its own


class Linear(NamedTuple):
    """`offset + sum(stride * index)`."""

    offset: Int = 0
    terms: tuple[tuple[Axis, Int], ...] = ()

    @staticmethod
    def of(offset: Int, parts: Iterable[tuple[Linear, Int]]) -> Linear:
        """`offset + sum(linear * factor)`."""
        strides: dict[Axis, Int] = {}
        for linear, factor in parts:
            offset = offset + linear.offset * factor
            for axis, stride in linear.terms:
                strides[axis] = strides.get(axis, 0) + stride * factor
        terms = [term for term in strides.items() if term[1] != 0]
        return Linear(offset, tuple(sorted(terms, key=lambda term: term[0].serial)))

    @staticmethod
    def along(axis: Axis) -> Linear:
        return Linear(0, ((axis, 1),))

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for axis, _ in self.terms)

    def stride(self, axis: Axis | None) -> Int:
        return next((stride for each, stride in self.terms if each is axis), 0)

    def substitute(self, indices: Mapping[Axis, Linear]) -> Linear:
        if not any(axis in indices for axis, _ in self.terms):
            return self
        return Linear.of(
            self.offset, ((indices.get(a) or Linear.along(a), stride) for a, stride in self.terms)
        )


class Shift(NamedTuple):
    """What picks add to an address when all elements have the same, as in `x[t + 1]`."""

    bases: tuple[Hashable, ...]  # each pick is what one of these stands for, plus a constant...
    offset: Int  # ...and these are the bytes that the constants add


class Access(NamedTuple):
    buffer: Buffer
    address: Linear  # in bytes
    dtype: DType
    picks: tuple[Int, ...] = ()  # the stride of each index that is computed from data
    shift: Shift | None = None

    def substitute(self, indices: Mapping[Axis, Linear]) -> Access:
        return self._replace(address=self.address.substitute(indices))


@dataclass(eq=False, slots=True)
class Expr:
    kind: str
    attr: Any
    operands: tuple[Expr, ...]
    dtype: DType
    axes: frozenset[Axis]  # the loops whose index it depends on

    @property
    def access(self) -> Access | None:
        return (
            self.attr if self.kind in ("load", "table") else self.attr[0] if self.kind == "search" else None
        )

    @property
    def guard(self) -> Expr | None:
        """A load's guard."""
        return self.operands[0] if len(self.operands) > len(self.attr.picks) else None

    @property
    def cost(self) -> int:
        """Roughly, vector instructions."""
        if self.kind == "apply" and self.attr == "power" and self.operands[1].kind == "const":
            return SHORT_POWER_COST
        if self.kind == "apply":
            return OPS[self.attr].cost(self.operands[0].dtype)
        if self.kind == "sparse_row":
            return self.attr
        if self.kind == "matrix":
            return self.attr.cost * (3 if any(x.dtype.kind == "c" for x in self.operands) else 1)
        if self.kind == "load":
            return GATHER_COST if self.attr.picks and not self.attr.shift else 1
        return {"search": SEARCH_COST, "scalar": 0, "const": 0, "part": 0, "entry": 0}.get(self.kind, 2)


class Exprs:
    """Makes expressions, each distinct one once, and folds what unrolling and padding leave constant."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Expr] = {}
        self.true = self.make("const", b"\1", (), BOOL)
        self.false = self.make("const", b"\0", (), BOOL)

    def make(self, opcode: str, attr: Any, operands: tuple[Expr, ...], dtype: DType) -> Expr:
        key = (opcode, attr, dtype, *operands)
        expr = self._made.get(key)
        if expr is None:
            expr = Expr(opcode, attr, operands, dtype, _free_axes(opcode, attr, operands))
            expr = self._made[key] = self._fold(expr)
        return expr

    def apply(self, op: str, dtype: DType, *operands: Expr) -> Expr:
        return self.make("apply", op, operands, dtype)

    def both(self, left: Expr, right: Expr) -> Expr:
        return self.apply("logical_and", BOOL, left, right)

    def _fold(self, expr: Expr) -> Expr:
        operands = expr.operands
        if expr.kind == "inside":
            linear, extent = expr.attr
            low, high = bounds(linear)
            return (
                self.true if low >= 0 and high < extent else self.false if high < 0 or low >= extent else expr
            )
        if expr.kind == "load" and expr.guard is self.true:
            return self.make("load", expr.attr, operands[1:], expr.dtype)
        if expr.kind != "apply":
            return expr
        if expr.attr == "cast" and operands[0].dtype == expr.dtype:
            return operands[0]
        if expr.attr == "where" and operands[0] in (self.true, self.false):
            return operands[1] if operands[0] is self.true else operands[2]
        if expr.attr == "logical_not" and operands[0] in (self.true, self.false):
            return self.false if operands[0] is self.true else self.true
        if expr.attr == "logical_and" and self.false in operands:
            return self.false
        if expr.attr == "logical_and" and self.true in operands:
            return operands[1] if operands[0] is self.true else operands[0]
        return (expr.dtype.kind == "f" and self._mirrored(expr)) or expr

    def _mirrored(self, expr: Expr) -> Expr | None:
        """Work on `a - b` reuses the same on `b - a`, so that the two forces of a pair share theirs."""
        op, dtype, first, last = expr.attr, expr.dtype, expr.operands[0], expr.operands[-1]
        if op == "add" and first is last and first.attr == "negative":
            return self.apply("negative", dtype, self.apply(op, dtype, *first.operands * 2))
        if op == "negative" and first.attr == "negative":
            return first.operands[0]
        if op not in ("square", "multiply", "strong_multiply") or last.attr != "subtract":
            return None
        mirror = self._made.get(("apply", "subtract", dtype, *last.operands[::-1]))
        if first is last:
            return self._made.get(("apply", op, dtype, *[mirror] * len(expr.operands)))
        # The sign of a zero may change, which only a derivative can afford.
        known = self._made.get(("apply", op, dtype, first, mirror)) if op == "strong_multiply" else None
        return known and self.apply("negative", dtype, known)

    def substitute(self, expr: Expr, operands: tuple[Expr, ...], indices: Mapping[Axis, Linear]) -> Expr:
        """`expr` on other operands and indices. A reduction keeps the axes that its own turn into."""
        attr = expr.attr
        if expr.kind in ("load", "table", "index"):
            attr = attr.substitute(indices)
        elif expr.kind == "inside":
            attr = (attr[0].substitute(indices), attr[1])
        elif expr.kind in ("reduce", "scan"):
            attr = (attr[0], tuple(new for axis in attr[1] for new in renamed(axis, indices)))
        return self.make(expr.kind, attr, operands, expr.dtype)


def renamed(axis: Axis, indices: Mapping[Axis, Linear]) -> list[Axis]:
    return [new for new, _ in indices[axis].terms] if axis in indices else [axis]


def bounds(linear: Linear) -> tuple[Int, Int]:
    """The lowest and the highest value that `linear` takes."""
    low = high = linear.offset
    for axis, stride in linear.terms:
        if stride < 0:
            low = low + stride * (axis.extent - 1)
        else:
            high = high + stride * (axis.extent - 1)
    return low, high


def _free_axes(kind: str, attr: Any, operands: tuple[Expr, ...]) -> frozenset[Axis]:
    axes = frozenset[Axis]().union(*[operand.axes for operand in operands])
    if kind in ("load", "table", "index", "inside"):
        return axes | (attr if kind == "index" else attr[0] if kind == "inside" else attr.address).axes
    if kind == "reduce":
        return axes.difference(attr[1])
    return axes.union(attr[1]) if kind == "scan" else axes
