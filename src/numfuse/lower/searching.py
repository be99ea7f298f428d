"""`searchsorted`, as a binary search that takes the same steps in every lane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numfuse.kernel.builder import KernelBuilder, lanes_of
from numfuse.ops.dtypes import BOOL, I64
from numfuse.ops.integers import bit_length
from numfuse.ops.records import OPS
from numfuse.ops.values import Value, select


def search(
    builder: KernelBuilder, entry_at: Callable[[Value], Any], count: Value, needle: Any, side: str
) -> Value:
    """The table has `count` entries, and at least one. NaN sorts last."""

    def passes_over(position: Value) -> Value:
        entry = entry_at(position)
        low, high = (entry, needle) if side == "left" else (needle, entry)
        before = OPS["less"].expand([low, high], BOOL)
        assert isinstance(before, Value)
        if entry.dtype.kind == "f":
            before = before | (high.ne(high) & low.eq(low))
        return before if side == "left" else ~before

    def halve(_: Value, carried: list[Value]) -> list[Value]:
        base, left = carried
        half = left >> 1
        return [select(passes_over(base + half), base + half, base), left - half]

    start = builder.splat(builder.index(0), lanes_of(needle))
    base, _ = builder.loop(0, bit_length(count - 1), 1, [start, count], halve)
    return base + passes_over(base).convert(I64)
