"""Products of floats, which overflow and underflow where they do in NumPy's order, and nowhere else.

The factors are cut into blocks. Each block is multiplied in any order, and so are its magnitudes above 1:
that is its growth. No partial product of the block is above the growth, or below the whole product divided by
it. A reduction `IN_ORDER` then walks the blocks, and goes back to the factors of those in which the running
product might leave the normal range.

Its operands are the factor and, if there are blocks, a block's index, product and growth. Its axes are in the
order of the walk, with that of the blocks just before the one that they cut.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from numfuse.graph.layout import iteration_order
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, ceil_div, larger, product
from numfuse.ops.dtypes import BOOL, F16, I64, component
from numfuse.ops.reducers import IN_ORDER, may_overflow
from numfuse.schedule.exprs import TINY, Axis, Expr, Exprs, Linear
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.snapshots import temporary

_FEW = 32  # factors that are quicker to take in order than to bound
_BLOCK = 512  # factors
_MOST_BLOCKS = 4096  # one thread walks them, so beyond this they grow

FactorAt = Callable[[Sequence[Linear]], Expr]  # takes an index along each reduced axis


def is_ordered_product(node: Node) -> bool:
    return node.opcode == Opcode.REDUCE and may_overflow(node.attr[0], node.dtype)


def _memory_order(node: Node) -> list[int]:
    """The axes of the factors, as NumPy walks them."""
    (factors,) = node.operands
    return [axis for axis in iteration_order(factors.shape, factors.layout) if factors.shape[axis] != 1]


def _walk(node: Node) -> dict[int, Axis]:
    return {k: Axis(node.operands[0].shape[k]) for k in _memory_order(node) if k in node.attr[1]}


def _index(node: Node, walk: dict[int, Axis]) -> list[Linear]:
    return [Linear.along(walk[k]) if k in walk else Linear() for k in node.attr[1]]


def _reduced(exprs: Exprs, reducer: str, axes: Sequence[Axis], *operands: Expr) -> Expr:
    dtype = operands[0].dtype
    return exprs.make("part", 0, (exprs.make("reduce", (reducer, tuple(axes)), operands, dtype),), dtype)


def in_order(node: Node, factor_at: FactorAt, exprs: Exprs) -> Expr:
    """The product, one factor at a time."""
    walk = _walk(node)
    if len(walk) <= 1 and product(axis.extent for axis in walk.values()) <= TINY:
        return _reduced(exprs, "multiply", [*walk.values()], factor_at(_index(node, walk)))  # it is unrolled
    return _reduced(exprs, IN_ORDER, [*walk.values()], factor_at(_index(node, walk)))


def in_blocks(node: Node, rows: Sequence[Axis], factor_at: FactorAt, exprs: Exprs) -> tuple[list[Nest], Expr]:
    """The nests that must run first, and the product for each index of `rows`."""
    walk = _walk(node)
    axes, length = list(walk.values()), product(axis.extent for axis in walk.values())
    if length <= _FEW or node.dtype == F16:
        return [], in_order(node, factor_at, exprs)
    cut, count = _cut(axes, larger(length // _MOST_BLOCKS, _BLOCK))
    block, within = Axis(count), Axis(axes[cut].extent // count)

    kept = dict(zip((k for k in sorted(_memory_order(node)) if k not in walk), rows))
    whole = [(walk | kept)[k] for k in _memory_order(node)]
    whole[(at := whole.index(axes[cut])) : at + 1] = [block, within]
    inner = [axis for axis in (within, *axes[cut + 1 :]) if axis.extent != 1]
    idle = {axis: Linear() for axis in (block, within) if axis.extent == 1}
    split = {axes[cut]: Linear.of(0, [(Linear.along(block), within.extent), (Linear.along(within), 1)])}
    factor = factor_at([linear.substitute(split).substitute(idle) for linear in _index(node, walk)])
    whole = [axis for axis in whole if axis not in idle]

    apart = [axis for axis in whole if axis not in inner]
    summary = _reduced(exprs, "multiply", inner, factor), _growth(factor, inner, exprs)
    stores = [Store(temporary(apart, value.dtype), value) for value in summary]
    loads = [exprs.make("load", store.access, (), store.access.dtype) for store in stores]
    number = exprs.make("index", Linear.along(block), (), I64)
    walked = [*axes[:cut], block, *axes[cut:]]
    result = _reduced(exprs, IN_ORDER, walked, factor_at(_index(node, walk)), number, *loads)
    return [Nest(tuple(whole), tuple(stores), frozenset(inner))], result


def _cut(axes: Sequence[Axis], size: Int) -> tuple[int, Int]:
    """Which axis to cut, and into how many pieces, for blocks of at most `size` factors."""
    position = len(axes) - 1
    while position and axes[position].extent * 2 <= size:
        position, size = position - 1, size // axes[position].extent
    return position, ceil_div(axes[position].extent, size)


def _constant(number: float, like: Expr, exprs: Exprs) -> Expr:
    return exprs.make("const", np.array(number, like.dtype).tobytes(), (), like.dtype)


def _magnitude(x: Expr, exprs: Exprs) -> Expr:
    """The absolute value, or its square if `x` is complex."""
    real = component(x.dtype)
    if x.dtype == real:
        return exprs.apply("absolute", real, x)
    squares = (exprs.apply("square", real, exprs.apply(part, real, x)) for part in ("real", "imag"))
    return exprs.apply("add", real, *squares)


def _growth(factor: Expr, axes: Sequence[Axis], exprs: Exprs) -> Expr:
    size = _magnitude(factor, exprs)
    one = _constant(1, size, exprs)
    raised = exprs.apply("where", size.dtype, exprs.apply("greater", BOOL, size, one), size, one)
    growth = _reduced(exprs, "multiply", axes, raised)
    return exprs.apply("sqrt", size.dtype, growth) if factor.dtype.kind == "c" else growth


def checked_scan(nest: Nest, exprs: Exprs) -> list[Nest]:
    """For a GPU: a running product in any order, and then once more `IN_ORDER` in the rows that are extreme.

    While all results are within the square root of the range, the product of any run of factors is in range.
    """
    store = nest.stores[0]
    if not nest.scans or not may_overflow(store.value.attr[0], store.value.dtype):
        return [nest]
    axes, dtype = store.value.attr[1], store.value.dtype
    size = _magnitude(exprs.make("load", store.access, (), dtype), exprs)
    limit = float(np.finfo(dtype).max / 16) ** (1 if dtype.kind == "c" else 0.5)
    is_tame = exprs.both(
        exprs.apply("less", BOOL, size, _constant(limit, size, exprs)),
        exprs.apply("greater", BOOL, size, _constant(1 / limit, size, exprs)),
    )
    tame = Store(temporary(nest.outer, BOOL), _reduced(exprs, "logical_and", axes, is_tame))
    operands = (*store.value.operands, exprs.make("load", tame.access, (), BOOL))
    again = store._replace(value=exprs.make("scan", (IN_ORDER, axes), operands, dtype))
    return [nest, replace(nest, stores=(tame,), scans=False), replace(nest, stores=(again,))]
