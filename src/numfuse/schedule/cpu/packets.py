"""What a CPU kernel may count on, or hope for, as it walks a nest in packets."""

from numfuse.graph.sizes import Int, larger, product, smaller
from numfuse.ops.dtypes import component
from numfuse.schedule.exprs import Access, Buffer, Expr, bounds
from numfuse.schedule.merging import needs_second_pass
from numfuse.schedule.nests import Nest

LONG_BODY = 48  # the cost from which a loop's code is too long to have twice, and idle lanes are dear
_SHORT_ROWS = (64, 128, 256)  # bytes; each bound is a kernel of its own
_SHORT_SUMS = (1024, 4096)  # the same for rows that may be summed as one chunk
_STREAMS = 8  # rows that prefetchers follow together
_BAND_BYTES, _MOST_BAND_BYTES = 8 << 10, 48 << 10
_BAND_ROWS = 32  # repay fetching and storing the totals

_PREFETCHED_BYTES, _MOST_PREFETCHED_BYTES = 16 << 10, 4 << 20
_BLOCK_BYTES, _FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 16 << 10, 3, 16
_BEYOND_CACHES = 16 << 20
_STENCIL_REACH = 8
_RIM = 8  # a condition is usual if it changes only within this fraction of its range from either end


def short_row(nest: Nest) -> int | None:
    """A power of two that the packet axis is no longer than, if that may spare it a loop."""
    if len(nest.axes) < 2 or nest.scatter or nest.optimised_for_size or nest.across:
        return None
    vector = nest.axes[-1]
    itemsize = lane_bytes(nest)
    is_cheap = sum(expr.cost for expr in nest.usual_exprs if vector in expr.axes) < LONG_BODY // 4
    limits = (
        _SHORT_ROWS + _SHORT_SUMS if vector in nest.inner else _SHORT_ROWS if is_cheap else _SHORT_ROWS[:-1]
    )
    return next((limit // itemsize for limit in limits if vector.extent <= limit // itemsize), None)


def band_height(nest: Nest) -> Int | None:
    """How many rows a split reduction of columns takes at a time: a few long ones, or a cacheful of short."""
    if not nest.split or len(nest.inner) != 1 or nest.axes[-1] in nest.inner:
        return None
    if any(expr.kind == "reduce" and not nest.inner.issuperset(expr.attr[1]) for expr in nest.exprs):
        return None
    vector = nest.axes[-1]
    width = smaller(vector.extent, nest.tiles.get(vector, vector.extent))
    row = width * lane_bytes(nest)
    height = larger(_BAND_BYTES // row, smaller(_MOST_BAND_BYTES // row, _BAND_ROWS))
    return larger(height // _STREAMS, 1) * _STREAMS


def rows_ahead(nest: Nest) -> Int | None:
    """A later pass finds its row in the cache, so it prefetches another: the next, unless rows are short."""
    if not nest.outer or nest.vector not in nest.inner or nest.ordered or not needs_second_pass(nest):
        return None
    row = _row_bytes(nest)
    return smaller(_PREFETCHED_BYTES // row + 1, _MOST_PREFETCHED_BYTES // row)


def block_height(nest: Nest) -> Int | None:
    """How many rows take each of several passes together: as many as the first cache holds."""
    if not nest.outer or nest.inner != {nest.axes[-1]} or nest.ordered or nest.optimised_for_size:
        return None
    if nest.across or not needs_second_pass(nest) or any(_is_elaborate(expr, nest) for expr in nest.exprs):
        return None
    rows = smaller(_BLOCK_BYTES // _row_bytes(nest), MOST_BLOCK_ROWS)
    if rows < _FEWEST_BLOCK_ROWS:
        return None  # a row this long hides the wait by itself
    # Beyond the caches it is memory that they wait for, which likes its reads and writes mixed.
    return larger(rows - MOST_BLOCK_ROWS * (footprint(nest) // _BEYOND_CACHES), 1)


def _is_elaborate(expr: Expr, nest: Nest) -> bool:
    """Whether it has a loop of its own, or a value that is no number."""
    if expr.kind == "reduce":
        return not nest.inner.issuperset(expr.attr[1])
    return expr.kind in ("table", "matrix")


def _row_bytes(nest: Nest) -> Int:
    return footprint(nest) // product(axis.extent for axis in nest.outer) + 1


def lane_bytes(nest: Nest) -> int:
    varying = (expr for expr in nest.usual_exprs if nest.axes[-1] in expr.axes and expr.kind != "index")
    return max([4, *(component(expr.dtype).itemsize for expr in varying)])


def usual_side(condition: Expr) -> int | None:
    """Where the index of an `inside` nearly always lies: -1 below its range, 0 in it, 1 above it."""
    linear, extent = condition.attr
    low, high = bounds(linear)
    rim = (high - low) // _RIM + 1
    first, last = (-1 if index < 0 else 0 if index < extent else 1 for index in (low + rim, high - rim))
    return first if first == last else None


def footprint(*nests: Nest) -> Int:
    """Roughly the bytes that they walk."""
    sizes: dict[Buffer, Int] = {}
    for nest in nests:
        for access in nest.accesses:
            axes = nest.axes if access.picks else [axis for axis, _ in access.address.terms]
            size = product(axis.extent for axis in axes) * access.dtype.itemsize
            sizes[access.buffer] = larger(size, sizes.get(access.buffer, 0))
    return sum(sizes.values())


def leading_loads(nest: Nest) -> set[Access]:
    """The loads that bring in new memory: not a broadcast one, nor a stencil's trailing points."""
    walked = {axis for axis in nest.axes if not axis.tiny}
    streams: dict[object, list[Access]] = {}
    for access in dict.fromkeys(nest.loads):
        if walked <= access.address.axes and not access.picks:
            streams.setdefault((access.buffer, access.address.terms), []).append(access)
    return {leader for stream in streams.values() for leader in _leaders(stream)}


def _leaders(stream: list[Access]) -> list[Access]:
    leaders: list[Access] = []
    for access in sorted(stream, key=lambda access: -access.address.offset):
        if not leaders or not _trails(access, leaders[-1]):
            leaders.append(access)
    return leaders


def _trails(access: Access, leader: Access) -> bool:
    """Whether it reads what `leader` has read a few elements, rows or planes before."""
    distance = leader.address.offset - access.address.offset
    for stride in sorted((abs(stride) for _, stride in access.address.terms), reverse=True)[:-1]:
        if distance <= _STENCIL_REACH * stride:
            distance = abs(distance - (distance + stride // 2) // stride * stride)
    return distance <= _STENCIL_REACH * access.dtype.itemsize
