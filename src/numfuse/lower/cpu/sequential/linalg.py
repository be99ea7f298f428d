"""Linear algebra on one small real matrix, unrolled, in float64 as NumPy's is.

Each routine gives the elements of its results, and says whether they can be trusted. They cannot if the
matrix is nearly singular or of extreme size. Rounding then decides whether LAPACK raises, so NumPy is asked.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from numfuse.kernel.builder import KernelBuilder
from numfuse.ops.dtypes import BOOL, F64
from numfuse.ops.math.logarithm import log
from numfuse.ops.values import Value, greater, select

LARGEST_SIDE = 8
_CANCELLED = 2.0**-26  # a pivot this much smaller than its column was has lost half of its digits
_RANGE = 2.0**500  # of a pivot
_RANGE_OF_FACTORS = 2.0**120  # of one that is multiplied with all the others

Matrix: TypeAlias = Sequence[Sequence[Value]]


class Solution(NamedTuple):
    results: Sequence[Sequence[Value]]  # each in C order
    is_trusted: Value


class _Elimination:
    """Gaussian elimination with partial pivoting, on the rows of `a` beside those of `b`, in packets."""

    def __init__(self, builder: KernelBuilder, lanes: int, a: Matrix, b: Matrix, limit: float) -> None:
        self._builder, self._side = builder, len(a)
        self._lanes = min(lanes, 4) if len(a) > 3 else 1
        self._rows = [self._pack(left) + self._pack(right) for left, right in zip(a, b)]
        self._front = len(self._pack(a[0]))
        self._width = len(b[0])
        self.is_odd = builder.const(False, BOOL)
        self.is_trusted = builder.const(True, BOOL)
        self.pivots: list[Value] = []
        largest = [functools.reduce(greater, map(abs, packets)) for packets in zip(*map(self._pack, a))]
        for k in range(self._side):
            self._find_pivot(k)
            self.pivots.append(pivot := self._entry(self._rows[k], k))
            least = greater(self._entry(largest, k) * _CANCELLED, 1 / limit)
            self.is_trusted &= (abs(pivot) > least) & (abs(pivot) < limit)
            self._clear_below(k, 1 / pivot)

    def _pack(self, row: Sequence[Value]) -> list[Value]:
        padded = [*row, *[self._builder.const(0, F64)] * (-len(row) % self._lanes)]
        starts = range(0, len(row), self._lanes)
        return [self._builder.shuffle(padded[at : at + self._lanes], range(self._lanes)) for at in starts]

    def _entry(self, row: Sequence[Value], column: int) -> Value:
        return self._builder.shuffle([row[column // self._lanes]], [column % self._lanes])

    def _find_pivot(self, k: int) -> None:
        rows, best = self._rows, abs(self._entry(self._rows[k], k))
        for r in range(k + 1, self._side):
            size = abs(self._entry(rows[r], k))
            wins, best = size > best, greater(size, best)
            pairs = list(zip(rows[r], rows[k]))
            rows[k] = [select(wins, new, old) for new, old in pairs]
            rows[r] = [select(wins, old, new) for new, old in pairs]
            self.is_odd ^= wins

    def _clear_below(self, k: int, reciprocal: Value) -> None:
        for r in range(k + 1, self._side):
            factor = self._entry(self._rows[r], k) * reciprocal
            self._rows[r] = [own - factor * top for own, top in zip(self._rows[r], self._rows[k])]

    def solution(self) -> list[Value]:
        solved: dict[int, list[Value]] = {}
        for k, row in reversed(list(enumerate(self._rows))):
            rest = row[self._front :]
            for j, known in solved.items():
                rest = [own - self._entry(row, j) * x for own, x in zip(rest, known)]
            solved[k] = [own / self.pivots[k] for own in rest]
        return [self._entry(solved[k], column) for k in range(self._side) for column in range(self._width)]


def _solve(builder: KernelBuilder, lanes: int, a: Matrix, b: Matrix) -> Solution:
    elimination = _Elimination(builder, lanes, a, b, _RANGE)
    return Solution([elimination.solution()], elimination.is_trusted)


def _inv(builder: KernelBuilder, lanes: int, a: Matrix) -> Solution:
    sides = range(len(a))
    return _solve(builder, lanes, a, [[builder.const(i == j, F64) for j in sides] for i in sides])


def _det(builder: KernelBuilder, lanes: int, a: Matrix) -> Solution:
    elimination = _Elimination(builder, lanes, a, [()] * len(a), _RANGE_OF_FACTORS)
    product = functools.reduce(operator.mul, elimination.pivots)
    return Solution([[select(elimination.is_odd, -product, product)]], elimination.is_trusted)


def _slogdet(builder: KernelBuilder, lanes: int, a: Matrix) -> Solution:
    ((det,),), is_trusted = _det(builder, lanes, a)
    return Solution([[select(det < 0, det.like(-1), 1)], [log(abs(det))]], is_trusted)


def _cholesky(builder: KernelBuilder, lanes: int, a: Matrix, upper: bool = False) -> Solution:
    sides, is_trusted = range(len(a)), builder.const(True, BOOL)
    a = list(zip(*a)) if upper else a
    lower = [[builder.const(0, F64) for _ in sides] for _ in sides]
    for j in sides:
        for i in sides[j:]:
            rest = functools.reduce(operator.sub, [lower[i][k] * lower[j][k] for k in range(j)], a[i][j])
            lower[i][j] = rest.native("sqrt") if i == j else rest / lower[j][j]
            if i == j:
                is_trusted &= (rest > greater(a[j][j] * _CANCELLED, 1 / _RANGE)) & (rest < _RANGE)
    return Solution([[x for row in (zip(*lower) if upper else lower) for x in row]], is_trusted)


ROUTINES: dict[str, Callable[..., Solution]] = {
    "solve": _solve,
    "inv": _inv,
    "det": _det,
    "slogdet": _slogdet,
    "cholesky": _cholesky,
}
