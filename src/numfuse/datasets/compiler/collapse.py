"""Sums without a pass.

Where each row's value is a polynomial in what depends on the parameters and what depends on the row, its sum
needs only the sums of the row monomials: the moments. They are made once. Expanding a polynomial can cancel
digits that the direct pass keeps, so each call measures that, and declines if it is too much.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numfuse import signals
from numfuse.datasets.compiler.rows import Role, RowBuilder, element
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.chain import PLAIN
from numfuse.ops.dtypes import BOOL, F32, F64, I64, DType, component

_MOST_MOMENTS = 4096
_MOST_TERMS = 1 << 16
_HIGHEST_DEGREE = 12
_CANCELLATION = 64  # how many times the terms' sizes may exceed the sum of the sizes of the rows' values
_GROUPS, _GROUP_SIZE = 8, 16  # of the rows from which that sum is estimated

Monomial: TypeAlias = tuple[int, ...]  # the numbers of its atoms, in order
Polynomial: TypeAlias = dict[Monomial, float]


class _Number(NamedTuple):
    real: Polynomial
    imag: Polynomial


class _NoPolynomial(Exception):
    pass


def _add(left: Polynomial, right: Polynomial, sign: float = 1.0) -> Polynomial:
    total = dict(left)  # a term that cancels stays, since it still carries NaN
    for monomial, coefficient in right.items():
        total[monomial] = total.get(monomial, 0.0) + sign * coefficient
    return total


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MOST_TERMS:
        raise _NoPolynomial
    total: Polynomial = {}
    for one, first in left.items():
        for other, second in right.items():
            monomial = tuple(sorted(one + other))
            total[monomial] = total.get(monomial, 0.0) + first * second
    if any(len(monomial) > _HIGHEST_DEGREE for monomial in total):
        raise _NoPolynomial
    return total


def _sum(a: _Number, b: _Number, sign: float = 1.0) -> _Number:
    return _Number(_add(a.real, b.real, sign), _add(a.imag, b.imag, sign))


def _product(a: _Number, b: _Number) -> _Number:
    real = _add(_multiply(a.real, b.real), _multiply(a.imag, b.imag), -1.0)
    return _Number(real, _add(_multiply(a.real, b.imag), _multiply(a.imag, b.real)))


_ZERO = _Number({}, {})
_REARRANGE = ("cast", "positive", "negative", "conjugate", "real", "imag", "complex")


class _Expansion:
    def __init__(self, rows: RowBuilder, dtype: DType) -> None:
        self.rows, self.dtype = rows, dtype
        self.atoms: dict[Node, int] = {}
        self._numbers: dict[Node, _Number] = {}

    def expand(self, values: Sequence[Node]) -> list[_Number]:
        for node in self.rows.backward_slice(values):
            if self._is_mixed(node):
                self._numbers[node] = self._apply(node)
        return [self._number(value) for value in values]

    def _is_mixed(self, node: Node) -> bool:
        """Whether it depends on both the row and the parameters."""
        return node in self.rows.varying and node in self.rows.parametric

    def _number(self, node: Node) -> _Number:
        if node not in self._numbers:
            self._numbers[node] = self._apply(node) if self._is_seen_through(node) else self._atom(node)
        return self._numbers[node]

    def _is_seen_through(self, node: Node) -> bool:
        """Whether it only rearranges or scales an atom, which then serves its other users too."""
        if node.opcode != Opcode.MAP or any(component(x.dtype) != self.dtype for x in (node, *node.operands)):
            return False
        is_product = PLAIN.get(node.attr, node.attr) == "multiply"
        is_scaled = is_product and sum(x in self.rows.varying for x in node.operands) == 1
        return node.attr in _REARRANGE or is_scaled

    def _atom(self, node: Node) -> _Number:
        if node.opcode == Opcode.CONST:
            number = complex(np.frombuffer(node.attr, node.dtype)[0])
            return _Number({(): number.real} if number.real else {}, {(): number.imag} if number.imag else {})
        parts = self.rows.parts(node) if node.dtype.kind == "c" else [node]
        first, last = (self.atoms.setdefault(part, len(self.atoms)) for part in (parts[0], parts[-1]))
        return _Number({(first,): 1.0}, {(last,): 1.0} if len(parts) == 2 else {})

    def _apply(self, node: Node) -> _Number:
        rows, operands = self.rows, node.operands
        op = PLAIN.get(node.attr, node.attr)  # moments are used only where all is finite
        if node.opcode != Opcode.MAP or any(
            component(x.dtype) != self.dtype for x in (node, *operands[op == "where" :])
        ):
            raise _NoPolynomial
        if op == "where" and not self._is_mixed(operands[0]):
            masks = operands[0], rows.map("logical_not", BOOL, operands[0])
            weights = (self._atom(rows.map("cast", self.dtype, mask)) for mask in masks)
            chosen, other = (_product(weight, self._number(x)) for weight, x in zip(weights, operands[1:]))
            return _sum(chosen, other)
        if op == "divide" and not self._is_mixed(operands[1]):
            inverse = self._number(rows.map("reciprocal", node.dtype, operands[1]))
            return _product(self._number(operands[0]), inverse)
        if op in ("where", "divide"):
            raise _NoPolynomial
        a, b = self._number(operands[0]), self._number(operands[-1])
        match op:
            case "add" | "subtract":
                return _sum(a, b, 1.0 if op == "add" else -1.0)
            case "multiply" | "square":
                return _product(a, b)
            case "squared_size":
                return _Number(_add(_multiply(a.real, a.real), _multiply(a.imag, a.imag)), {})
            case "cast" | "positive":
                return a
            case "negative":
                return _sum(_ZERO, a, -1.0)
            case "conjugate":
                return _Number(a.real, _add({}, a.imag, -1.0))
            case "real" | "imag":
                return _Number(getattr(a, op), {})
            case "complex":
                return _Number(a.real, b.real)
        raise _NoPolynomial


class Moments(NamedTuple):
    """For each term of a collapse, what it needs of the data, times the term's constant."""

    sums: Any
    sizes: Any  # the sums of absolute values
    samples: Any  # by term and sampled row
    rows: int


class Collapse:
    """Totals as a table of terms, each a constant times factors times a moment."""

    def __init__(self, expansion: _Expansion, totals: Sequence[Node], numbers: Sequence[_Number]) -> None:
        self.dtype, atoms = expansion.dtype, list(expansion.atoms)
        self._rows = expansion.rows
        polynomials = [
            part or {(): 0.0}
            for total, number in zip(totals, numbers)
            for part in number[: 1 + (total.dtype.kind == "c")]
        ]
        monomials = [monomial for polynomial in polynomials for monomial in polynomial]
        if len(monomials) > _MOST_TERMS:
            raise _NoPolynomial
        used = sorted({number for monomial in monomials for number in monomial})
        one = self._rows.constant(1, self.dtype)  # it pads monomials to one length
        self.factors = [one, *(atoms[k] for k in used if atoms[k] not in self._rows.varying)]
        self._varying = [one, *(atoms[k] for k in used if atoms[k] in self._rows.varying)]
        self._factors = _table(monomials, atoms, self.factors)
        self.monomials, self._moments = np.unique(
            _table(monomials, atoms, self._varying), axis=1, return_inverse=True
        )
        if self.monomials.shape[1] > _MOST_MOMENTS:
            raise _NoPolynomial
        self._constants = np.array([c for polynomial in polynomials for c in polynomial.values()])
        self._starts = np.cumsum([0, *map(len, polynomials[:-1])])
        # Between these, no product of atoms overflows or underflows.
        self._largest = 2.0 ** (0.8 * np.finfo(self.dtype).maxexp / max(1, *map(len, monomials)))

    def results(self, indices: Sequence[Node], length: int) -> list[Node]:
        """What one pass makes, given the rows of `monomials`. A table drives it, so its code is short."""
        rows, dtype, count = self._rows, self.dtype, len(self._varying)
        stack = rows.op(Opcode.EMPTY, None, (), dtype, (count,))
        for position, atom in enumerate(self._varying):
            stack = rows.op(Opcode.UPDATE, None, [stack, atom], dtype, (count,), element(dtype, position))
        shape = self.monomials.shape[1:]
        window = Layout((*shape, count), (0, dtype.itemsize))
        product, *others = (
            rows.op(Opcode.GATHER, None, [stack, index], dtype, shape, window) for index in indices
        )
        for other in others:
            product = rows.map("multiply", dtype, product, other)
        summed = (product, rows.map("absolute", dtype, product), rows.map("absolute", dtype, stack))
        step = max(
            1, (1 << length.bit_length() - 1) // (_GROUPS * _GROUP_SIZE)
        )  # so that like lengths share a plan
        return [*(rows.total("add", node) for node in summed), rows.collect(stack, step)]

    @signals.isolated
    @np.errstate(all="ignore")
    def moments(self, results: Sequence[Any], length: int) -> Moments | None:
        """None if the data is not finite, or is near the ends of the range."""
        sums, sizes, atoms, samples = (np.asarray(result, F64) for result in results)
        if not self._is_moderate(atoms / length) or not np.isfinite(sizes).all():
            return None
        spaced = samples[np.linspace(0, len(samples) - 1, _GROUPS * _GROUP_SIZE).round().astype(I64)]
        terms, constants = self._moments.ravel(), self._constants
        sampled = spaced.T[self.monomials].prod(axis=0)
        return Moments(sums[terms] * constants, sizes[terms] * abs(constants), sampled, length)

    @signals.isolated
    @np.errstate(all="ignore")
    def evaluate(self, factors: Any, moments: Moments) -> Any:
        """The real and imaginary parts of the totals, or None if a pass over the rows is more accurate."""
        if not self._is_moderate(abs(factors)):
            return None
        products = factors.astype(F64, copy=False)[self._factors].prod(axis=0)
        totals = np.add.reduceat(products * moments.sums, self._starts)
        least = np.add.reduceat(abs(products) * moments.sizes, self._starts) / _CANCELLATION
        is_accurate = abs(totals) >= least
        if not is_accurate.all() and not (is_accurate | (self._sizes(products, moments) >= least)).all():
            return None
        return totals.astype(self.dtype, copy=False)

    def _sizes(self, products: Any, moments: Moments) -> Any:
        """An estimate of the sum of absolute values, to which the direct pass's own error is proportional.

        A gradient near a minimum is far less than that. The low median of means is not misled by outliers.
        """
        terms = moments.samples[self._moments.ravel()]
        terms *= (products * self._constants)[:, None]
        values = abs(np.add.reduceat(terms, self._starts))
        sums = values.reshape(-1, _GROUP_SIZE, _GROUPS).sum(axis=1)
        sums.sort(axis=1)
        return sums[:, _GROUPS // 2 - 1] * (moments.rows / _GROUP_SIZE)

    def _is_moderate(self, sizes: Any) -> bool:
        return all(size == 0 or 1 / self._largest < size < self._largest for size in sizes.tolist())


def _table(monomials: Sequence[Monomial], atoms: Sequence[Node], chosen: Sequence[Node]) -> Any:
    """For each monomial a column: the positions of those of its atoms that are `chosen`, and then zeros."""
    positions = {atom: position for position, atom in enumerate(chosen)}
    found = [[positions[atoms[k]] for k in monomial if atoms[k] in positions] for monomial in monomials]
    degree = max(1, *map(len, found))
    return np.array([each + [0] * (degree - len(each)) for each in found], I64).T.copy()


def find_collapse(rows: RowBuilder, totals: Sequence[Node]) -> Collapse | None:
    """The collapse of totals without axes, if all have one. Where one needs a pass, all can share it."""
    dtype = component(totals[0].dtype)
    if dtype not in (F32, F64) or any(t.attr[0] != "add" or component(t.dtype) != dtype for t in totals):
        return None
    if rows.imports(totals, Role.SLICED):
        return None
    expansion = _Expansion(rows, dtype)
    try:
        numbers = expansion.expand([total.operands[0] for total in totals])
        if not all(math.isfinite(c) for number in numbers for part in number for c in part.values()):
            return None
        return Collapse(expansion, totals, numbers)
    except _NoPolynomial:
        return None
