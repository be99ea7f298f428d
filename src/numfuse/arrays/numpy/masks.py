"""Between the elements of an array and the ranks of those that a mask selects, in arrays of fixed size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require
from numfuse.arrays.numpy import selections
from numfuse.arrays.numpy.creation import zeros
from numfuse.arrays.numpy.indexing import getitem, pick, setitem
from numfuse.arrays.numpy.shapes import broadcast, c_order, ravel, reshape
from numfuse.arrays.operands import as_array, as_operand, as_typed
from numfuse.arrays.primitives import copy, iota, scatter
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.errors import Unsupported
from numfuse.graph.layout import Layout
from numfuse.graph.nodes import Scatter
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64

_MOST_PLACES = 2048
_RARELY = 8  # times as many in an arm of a branch, which is seldom what a loop's time goes on


def require_cheap(places: Int) -> None:
    """Ranks take several passes over all the places of a mask. NumPy skips quickly to the true ones."""
    recorder = current.get()
    if recorder.has_pieces and places > _MOST_PLACES * (_RARELY if recorder.is_in_branch else 1):
        raise Unsupported("NumPy is quicker at packing what a large mask selects")


def coordinates(mask: Array) -> tuple[Selection, ...]:
    """`nonzero`."""
    own = copy(mask)
    lines = [selections.spread(iota(extent), mask.ndim - axis) for axis, extent in enumerate(mask.dims)]
    return tuple(Selection(copy(full := broadcast(each, mask.dims), c_order(full)), own) for each in lines)


def positions(mask: Array) -> Array:
    """`flatnonzero`, followed by zeros up to the size of the mask."""
    flat = ravel(mask)
    (size,) = flat.dims
    table = zeros(size + 1, I64)  # the last entry takes what is not selected
    ranks = xp.where(flat, flat.cumsum() - 1, size)
    scatter(table, Layout((size, size + 1), (0, I64.itemsize)), [ranks], iota(size), Scatter())
    return table[:-1]


def flattened(values: Array, mask: Array, axis: int = 0) -> Array:
    """With one axis in place of those that the mask covers, which start at `axis`."""
    return reshape(values, (*values.dims[:axis], mask.layout.size, *values.dims[axis + mask.ndim :]))


def expanded(packed: Array, mask: Array, axis: int, length: Any, start: Any = 0) -> Array:
    """What `a[mask] = packed` stores, at the places of the mask. `length` entries of `axis` hold data."""
    require_cheap(mask.layout.size)
    ranks = reshape(ravel(mask).cumsum(), mask.dims)
    is_single, total = as_array(length) == 1, ranks[(-1,) * mask.ndim]
    message = "the number of values differs from the number of places that the mask selects"
    require(is_single | (total == length), ValueError, message)
    return pick(packed, axis, xp.clip(xp.where(is_single, 0, ranks - 1) + start, 0, packed.dims[axis] - 1))


def gather_under(array: Any, key: Sequence[Any]) -> Selection:
    """`array[key]`, where the index arrays are selections by one mask."""
    mask = _leading_mask(key)
    return Selection(getitem(array, _dense(key, mask, lambda _: 0)), mask)


def scatter_under(array: Any, key: Sequence[Any], value: Any) -> None:
    """Places that are not selected repeat the last write, or else put back what is there."""
    mask = _leading_mask(key)
    last = xp.subtract(mask.layout.size - 1, xp.argmax(ravel(mask)[::-1]))
    found = pick(ravel(mask), 0, last)
    indices = _dense(key, mask, lambda each: xp.where(found, pick(ravel(each), 0, last), 0))
    old = getitem(array, indices)
    new = selections.unpacked(as_operand(value), mask, old.ndim - mask.ndim + 1)
    new = broadcast(as_typed(new, old.dtype), old.dims)
    spare = xp.where(found, pick(flattened(new, mask), 0, last), old)
    setitem(array, indices, xp.where(selections.spread(mask, old.ndim), new, spare))


def _leading_mask(key: Sequence[Any]) -> Array:
    places = [k for k, item in enumerate(key) if isinstance(item, Array) and item.ndim]
    keeps_axes = [item is None or item is ... or type(item) is slice for item in key]
    if keeps_axes != sorted(keeps_axes):
        raise Unsupported("an index whose length depends on the data comes after a slice")
    if any(type(key[k]) is not Selection or key[k].ndim > 1 or key[k].dtype.kind not in "iu" for k in places):
        raise Unsupported("an index whose length depends on the data is beside another kind")
    require_cheap(key[places[0]].mask.layout.size)
    return key[places[0]].mask


def _dense(key: Sequence[Any], mask: Array, otherwise: Any) -> tuple[Any, ...]:
    def dense(item: Selection) -> Array:
        values = as_typed(selections.unpacked(item, mask, 1), I64)
        return xp.where(mask, values, otherwise(values))

    return tuple(dense(item) if type(item) is Selection else item for item in key)
