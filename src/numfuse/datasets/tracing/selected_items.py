"""Packs the items that a mask has kept into lists of their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.datasets.io.lists import Lists
from numfuse.tracing.jit import jit

_MANY_ITEMS = 1 << 18  # whose packing repays a compiled loop


def selected_lists(values: Any, counts: Any, kept: Any) -> Lists:
    if len(kept) < _MANY_ITEMS:
        ranks = Lists.of(kept, None).offsets
        return Lists(ranks.take(Lists.of(counts, None).offsets), values.compress(kept))
    items, offsets = _pack(values, counts, kept, int(np.count_nonzero(kept)))
    return Lists(offsets, items[:-1])


@jit
def _pack(values: Any, counts: Any, kept: Any, total: int) -> tuple[Any, Any]:
    """It has no branch to mispredict: an item that is not kept is overwritten by the next."""
    items, ranks, rank = np.empty(total + 1, values.dtype), np.empty(len(kept) + 1, np.int64), 0
    for position in range(len(kept)):
        items[rank], ranks[position] = values[position], rank
        rank += int(kept[position])
    ranks[-1] = total
    offsets = np.zeros(len(counts) + 1, np.int64)
    offsets[1:] = ranks[np.cumsum(counts)]
    return items, offsets
