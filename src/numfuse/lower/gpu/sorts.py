"""Lower a pass of the merge sort. It is stable, and NaN sorts last."""

from __future__ import annotations

from typing import Any

from numfuse.kernel.builder import KernelBuilder
from numfuse.lower.gpu.teams import log2
from numfuse.ops.dtypes import BOOL, I64
from numfuse.ops.records import OPS
from numfuse.ops.values import Value, greater, lesser, select
from numfuse.schedule.gpu.launches import Sorting
from numfuse.schedule.gpu.mappings import PACKET_BYTES
from numfuse.schedule.gpu.sorts import RUN, SortWords

_POSITIONS = {name: position for position, name in enumerate(SortWords._fields)}


def lower_sorting(builder: KernelBuilder, spec: Sorting) -> dict[int, int]:
    """Build the kernel, and return the alignments of its buffers."""
    number = builder.task() * spec.threads + builder.thread()
    builder.branch(
        number < builder.param(_POSITIONS["runs"], I64), lambda: _Run(builder, spec, number).make()
    )
    whole = {"sorted_keys": min(RUN * spec.dtype.itemsize, PACKET_BYTES), "sorted_order": PACKET_BYTES}
    return {_POSITIONS[name]: size for name, size in whole.items()} if spec.aligned else {}


def _precedes(left: Value, right: Value) -> Value:
    def test(name: str, *operands: Value) -> Any:
        return OPS[name].expand(operands, BOOL)

    less = test("less", left, right)
    return less | (test("isnan", right) & ~test("isnan", left)) if left.dtype.kind == "f" else less


class _Run:
    """The consecutive results that one thread makes."""

    def __init__(self, builder: KernelBuilder, spec: Sorting, number: Value) -> None:
        self.builder, self.spec = builder, spec
        self.length = builder.param(_POSITIONS["length"], I64)
        in_row = (self.length + (RUN - 1)) >> log2(RUN)
        row = number / in_row
        self.row_start, self.first = row * self.length, (number - row * in_row) * RUN

    def _buffer(self, name: str) -> Value:
        dtype = self.spec.dtype if name.endswith("keys") else I64
        return self.builder.buffer(_POSITIONS[name], dtype, written=name.startswith("sorted"))

    def _read(self, name: str, position: Value) -> Value:
        return self.builder.load(self._buffer(name), self.row_start + lesser(position, self.length - 1))

    def make(self) -> None:
        builder = self.builder
        keys, order = self._merged() if self.spec.merges else self._sorted()
        mask = builder.between(0, lesser(self.length - self.first, RUN), RUN)
        for name, values in [("sorted_keys", keys), ("sorted_order", order)][: 1 + self.spec.indexed]:
            builder.store(
                self._buffer(name), self.row_start + self.first, builder.shuffle(values, range(RUN)), mask
            )

    def _sorted(self) -> tuple[list[Value], list[Value]]:
        """Odd-even transposition, which swaps only neighbours and so keeps equal keys in order."""
        order = [self.first + k for k in range(RUN)]
        keys, present = [self._read("keys", at) for at in order], [at < self.length for at in order]
        for sweep in range(RUN):
            for k in range(sweep % 2, RUN - 1, 2):
                swap = present[k + 1] & _precedes(keys[k + 1], keys[k])
                for each in (keys, order):
                    each[k], each[k + 1] = (
                        select(swap, each[k + 1], each[k]),
                        select(swap, each[k], each[k + 1]),
                    )
        return keys, order

    def _merged(self) -> tuple[list[Value], list[Value]]:
        """Find how much of each of two runs comes before this thread's results, and merge on from there."""
        doublings = self.builder.param(_POSITIONS["doublings"], I64)
        size = doublings.like(RUN) << doublings
        start = self.first & -(size + size)
        middle, end = lesser(start + size, self.length), lesser(start + size + size, self.length)
        both = self.first + middle  # the sum of the two positions to go on from

        def halve(_: Value, bounds: list[Value]) -> list[Value]:
            low, high = bounds
            guess = (low + high) >> 1
            right = self._read("keys", greater(both - guess - 1, 0))
            further = (guess < high) & ~_precedes(right, self._read("keys", guess))
            return [select(further, guess + 1, low), select(further, high, guess)]

        bounds = [greater(start, both - end), lesser(self.first, middle)]
        left, _ = self.builder.loop(0, doublings + (log2(RUN) + 1), 1, bounds, halve)
        right = both - left
        heads = self._read("keys", left), self._read("keys", right)
        keys, order = [], []
        for _step in range(RUN):
            from_right = (right < end) & ((left >= middle) | _precedes(heads[1], heads[0]))
            taken = select(from_right, right, left)
            keys.append(select(from_right, heads[1], heads[0]))
            order.append(self._read("order", taken))
            following = self._read("keys", taken + 1)
            heads = select(from_right, heads[0], following), select(from_right, following, heads[1])
            left, right = select(from_right, left, left + 1), select(from_right, right + 1, right)
        return keys, order
