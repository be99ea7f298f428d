"""The running results of the reductions that share a pass.

Floats are summed in short chunks, and the chunks are added with their rounding errors carried along. So the
error does not grow with the length, and is below that of pairwise summation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.lower.points import flatten, unflatten
from numfuse.ops import reducers
from numfuse.ops.values import Value, select
from numfuse.schedule.kernel_spec import Instruction

CHUNK = 16  # additions in a row, as in NumPy's pairwise sum
Partials: TypeAlias = Sequence[Any]  # a partial result for each reduction


class Accumulators:
    def __init__(self, builder: KernelBuilder, instructions: Sequence[Instruction]) -> None:
        self.builder = builder
        self.instructions = instructions
        self.compensated = [
            instruction.attr[0] == "add" and instruction.dtype.kind in "fc" for instruction in instructions
        ]

    def start(self, lanes: int) -> Partials:
        identities = [
            reducers.identity(self.builder, instruction.attr[0], instruction.dtype)
            for instruction in self.instructions
        ]
        return mapped(identities, lambda value: self.builder.splat(value, lanes))

    def combine(
        self, left: Partials, right: Partials, mask: Value | None = None, in_order: bool = False
    ) -> Partials:
        pairs = zip(self.instructions, left, right)
        both = [
            reducers.combine(instruction.attr[0], instruction.dtype, a, b, in_order)
            for instruction, a, b in pairs
        ]
        if mask is None:
            return both
        return unflatten(left, (select(mask, new, old) for new, old in zip(flatten(both), flatten(left))))

    def narrow(self, partials: Partials, lanes: int) -> Partials:
        """Combine the halves of each packet until `lanes` are left."""
        while partials and (half := lanes_of(flatten(partials)[0]) // 2) >= lanes:
            partials = self.combine(
                self._lanes(partials, range(half)), self._lanes(partials, range(half, 2 * half))
            )
        return partials

    def _lanes(self, partials: Partials, lanes: range) -> Partials:
        return mapped(partials, lambda value: self.builder.shuffle([value], lanes))

    def start_totals(self, lanes: int) -> Partials:
        """For each reduction its total, and for a float sum also what rounding has dropped from it."""
        return [(total, total if exact else ()) for total, exact in zip(self.start(lanes), self.compensated)]

    def absorb(self, totals: Partials, chunk: Partials) -> Partials:
        sums = self.combine([total for total, _ in totals], chunk)
        absorbed = []
        for (old, error), addend, new in zip(totals, chunk, sums):
            quartets = zip(flatten(error), flatten(old), flatten(addend), flatten(new))
            absorbed.append(
                (new, unflatten(error, [e + _rounding_error(a, b, s) for e, a, b, s in quartets]))
            )
        return absorbed

    def finish(self, totals: Partials) -> Partials:
        def corrected(total: Value, error: Value) -> Value:
            return select(error.eq(error), total + error, total)  # an infinite total makes its error NaN

        return [
            unflatten(total, map(corrected, flatten(total), flatten(error))) if error else total
            for total, error in totals
        ]


def mapped(nested: Sequence[Any], change: Callable[[Value], Value]) -> Any:
    return unflatten(nested, map(change, flatten(nested)))


def _rounding_error(left: Value, right: Value, total: Value) -> Value:
    """Exactly `left + right - total` (Knuth's two-sum)."""
    from_right = total - left
    return (left - (total - from_right)) + (right - from_right)
