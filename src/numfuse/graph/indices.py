"""What is known of integers that change while a program runs.

An `Index` is affine in unknowns, such as the indices of loops, whose own bounds are affine in older unknowns.
Its least and greatest values are sizes. So one guard on those stands for a bounds check in every round.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, NoReturn

from numfuse.errors import Unsupported
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, larger, smaller

_ages, _age_of = itertools.count(), operator.attrgetter("age")
_NO_TERMS: Mapping[_Unknown, int] = {}


class _Unknown:
    __slots__ = ("age", "extremes", "highs", "lows")

    def __init__(self, lows: Sequence[Index], highs: Sequence[Index]) -> None:
        self.lows, self.highs, self.age = lows, highs, next(_ages)
        self.extremes: dict[Hashable, Index] = {}  # in which it is the youngest


class Index:
    """It never changes."""

    __slots__ = ("_high", "_low", "constant", "terms")

    def __init__(self, constant: Int, terms: Mapping[_Unknown, int] = _NO_TERMS) -> None:
        self.constant, self.terms = constant, terms
        self._low: Int | None = None if terms else constant
        self._high = self._low

    @staticmethod
    def between(low: Index | Int, high: Index | Int) -> Index:
        """A new unknown. Both bounds are included."""
        low, high = (bound if isinstance(bound, Index) else Index(bound) for bound in (low, high))
        return Index.unknown([low], [high])

    @staticmethod
    def unknown(lows: Sequence[Index], highs: Sequence[Index]) -> Index:
        """With several bounds on a side, as `max(a, b)` has."""
        return Index(0, {_Unknown(lows, highs): 1})

    @staticmethod
    def spanning(*values: Int) -> Index:
        return Index.between(reduce(smaller, values), reduce(larger, values))

    def extreme_with(self, other: Index, greatest: bool) -> Index:
        """Their `max` or `min`. It is the same unknown each time, so two slices `x[i : i + 4]` are equal."""
        if greatest:
            made = Index.unknown([self, other], [Index(larger(self.high, other.high))])
        else:
            made = Index.unknown([Index(smaller(self.low, other.low))], [self, other])
        youngest = max([*self.terms, *other.terms] or made.terms, key=_age_of)
        operands = frozenset((each.constant, frozenset(each.terms.items())) for each in (self, other))
        return youngest.extremes.setdefault((greatest, operands), made)

    def __add__(self, other: Index) -> Index:
        if not self.terms or not other.terms:
            return Index(self.constant + other.constant, self.terms or other.terms)
        terms = {
            each: self.terms.get(each, 0) + other.terms.get(each, 0) for each in {*self.terms, *other.terms}
        }
        return Index(self.constant + other.constant, {each: k for each, k in terms.items() if k})

    def __sub__(self, other: Index) -> Index:
        rest = Index(0, self.terms) + Index(0, other.terms).scaled(-1) if other.terms else self
        return Index(self.constant - other.constant, rest.terms)

    def __mul__(self, other: Index) -> Index:
        for index, factor in ((self, other), (other, self)):
            if not factor.terms and isinstance(factor.constant, int):
                return index.scaled(factor.constant)
        return Index.spanning(*(a * b for a in self.ends for b in other.ends))

    def scaled(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(self.constant * factor, {each: k * factor for each, k in self.terms.items() if factor})

    @property
    def low(self) -> Int:
        if self._low is None:
            self._low = self._extreme(greatest=False)
        return self._low

    @property
    def high(self) -> Int:
        if self._high is None:
            self._high = self._extreme(greatest=True)
        return self._high

    @property
    def ends(self) -> tuple[Int, Int]:
        return self.low, self.high

    def lies_in(self, low: Int, high: Int) -> bool:
        return self.low >= low and self.high <= high

    def _extreme(self, greatest: bool) -> Int:
        """The youngest unknown goes first, which is exact for a triangular nest of loops."""
        if not self.terms:
            return self.constant
        terms = dict(self.terms)
        unknown = max(terms, key=_age_of)
        factor = terms.pop(unknown)
        bounds = unknown.highs if (factor > 0) == greatest else unknown.lows
        extremes = [(Index(self.constant, terms) + each.scaled(factor))._extreme(greatest) for each in bounds]
        return reduce(smaller if greatest else larger, extremes)


class Shift(NamedTuple):
    position: Node  # an int64 with no axes, in `range(extent)`
    extent: Int
    stride: Int


@dataclass(frozen=True)
class Offset:
    """Where a view such as `a[t]` starts. Only lazy arrays have these: the graph gathers and scatters."""

    base: Int
    shifts: tuple[Shift, ...]

    def __add__(self, other: Int) -> Offset:
        return Offset(self.base + other, self.shifts)

    __radd__ = __add__

    def __sub__(self, other: Int) -> Offset:
        return Offset(self.base - other, self.shifts)

    def __index__(self) -> NoReturn:
        raise Unsupported("where a view starts is known only at run time")


def shifted(offset: Int | Offset, shift: Shift) -> Offset:
    if isinstance(offset, Offset):
        return Offset(offset.base, (*offset.shifts, shift))
    return Offset(offset, (shift,))
