"""Turn matrix products into steps of their own, and fuse their element-wise neighbours into them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from numfuse.graph.layout import Layout, broadcast_to, index_map, is_contiguous
from numfuse.graph.sizes import Int, ceil_div, larger, product
from numfuse.graph.traversal import postorder, rewrite
from numfuse.ops.dtypes import F16, F32, I8, I32, U8, U32
from numfuse.schedule.exprs import Access, Axis, Buffer, Expr, Exprs, Linear
from numfuse.schedule.loops import simplify_loops
from numfuse.schedule.nests import HostStep, Nest, Operand, Step, Store

_BLOCK = 128  # a factor's element is computed once for each block of this many rows or columns of the other
_CHEAP = 8  # the cost that hides behind the multiplications, however often it is repeated
_MOST_REPEATED = 256  # and otherwise, the most that all the repeats may cost
_LONGEST_EPILOGUE = 400  # expressions


@dataclass(frozen=True, eq=False)
class Product:
    """`nest` runs over the batch, rows and columns. There `total` stands for the sum over `depth`."""

    nest: Nest
    depth: Axis
    factors: tuple[Expr, Expr]
    total: Expr

    @property
    def reads(self) -> set[Buffer]:
        return (self.nest.reads - {self.total.attr.buffer}) | buffers_of(self.factors)

    @property
    def writes(self) -> set[Buffer]:
        return self.nest.writes


Steps: TypeAlias = list[Step | Product]


def buffers_of(roots: Sequence[Expr]) -> set[Buffer]:
    return {access.buffer for expr in postorder(roots) if (access := expr.access)}


def narrow(expr: Expr) -> Expr:
    """What `expr` only widens, if a matrix unit could take that; or else `expr` itself."""
    if expr.kind != "apply" or expr.attr not in ("cast", "from_bfloat16"):
        return expr
    source, result = expr.operands[0].dtype, expr.dtype
    is_byte = source in (I8, U8) and result in (I32, U32)
    return expr.operands[0] if is_byte or (source, result) == (F16, F32) or expr.attr != "cast" else expr


def fuse_products(
    given: Sequence[Step], kept: Collection[Buffer], exprs: Exprs, in_library: Callable[[Product], bool]
) -> Steps:
    """Equivalent steps, with a `Product` for each matrix product. A library takes its factors from memory."""
    steps: Steps = list(given)
    for step in given:
        if isinstance(step, HostStep) and step.node.attr.name == "matmul" and len(step.operands) == 3:
            at = steps.index(step)
            steps[at] = _as_product(step, exprs)
            for side in range(2):
                while _fuse_producer(steps, at, side, exprs, in_library):
                    pass
            while _fuse_consumer(steps, at, exprs):
                at = next(k for k, each in enumerate(steps) if _is_product_of(each, step))
    return steps if steps == list(given) else _without_unread(steps, kept)


def _is_product_of(each: Step | Product, step: HostStep) -> bool:
    return isinstance(each, Product) and step.node in each.nest.nodes


def _as_product(step: HostStep, exprs: Exprs) -> Product:
    result, left, right = step.operands
    *batch, rows, columns = map(Axis, result.layout.shape)
    depth = Axis(left.layout.shape[-1])

    def access_of(operand: Operand, *sides: Axis) -> Access:
        axes = (*batch, *sides)
        layout = broadcast_to(operand.layout, tuple(axis.extent for axis in axes))
        address = Linear.of(layout.offset, zip(map(Linear.along, axes), layout.strides))
        return Access(operand.buffer, address, operand.dtype)

    first, second, total = (
        exprs.make("load", access, (), access.dtype)
        for access in (
            access_of(left, rows, depth),
            access_of(right, depth, columns),
            access_of(result, rows, columns)._replace(buffer=Buffer(0)),
        )
    )
    axes = (*(axis for axis in batch if axis.extent != 1), rows, columns)
    store = Store(access_of(result, rows, columns), total)
    nest = Nest(axes, (store,), nodes=frozenset({step.node}), reasons=("it is a matrix product",))
    return Product(nest, depth, (first, second), total)


def _indices(nest: Nest, whole: Access, view: Access) -> dict[Axis, Linear] | None:
    """The index of `nest` at which `whole` is the element that `view` is, if `whole` has no gaps."""
    axes = sorted(nest.axes, key=lambda axis: -whole.address.stride(axis))
    base = Layout(tuple(axis.extent for axis in axes), tuple(map(whole.address.stride, axes)))
    if whole.picks or whole.dtype != view.dtype or not is_contiguous(base, whole.dtype.itemsize):
        return None
    terms, offset = view.address.terms, view.address.offset - whole.address.offset
    found = index_map(Layout(tuple(a.extent for a, _ in terms), tuple(s for _, s in terms), offset), base)
    if found is None:
        return None
    return {
        axis: Linear.of(start, ((Linear.along(terms[k][0]), step) for k, step in steps))
        for axis, (start, steps) in zip(axes, found)
    }


def _equivalent_nests(nest: Nest, exprs: Exprs) -> Iterator[Nest]:
    """An element-wise nest, and then the same with its axes joined, which a reshape may need."""
    is_picked = any(store.indices for store in nest.stores)
    if not (nest.inner or nest.scans or is_picked) and all(expr.kind != "reduce" for expr in nest.exprs):
        yield nest
        yield simplify_loops(nest, exprs)


def _substituted(root: Expr, indices: Mapping[Axis, Linear], exprs: Exprs) -> Expr:
    return rewrite([root], lambda expr, operands: exprs.substitute(expr, operands, indices))[root]


def _fuse_producer(
    steps: Steps, at: int, side: int, exprs: Exprs, in_library: Callable[[Product], bool]
) -> bool:
    step = steps[at]
    assert isinstance(step, Product)
    loads = filter(is_in_memory, postorder([step.factors[side]]))
    return any(_Source(steps, at, side, load, exprs).fuse(in_library(step)) for load in loads)


class _Source:
    """A load in one factor of the product at a position, and the step that writes what it reads."""

    def __init__(self, steps: Steps, at: int, side: int, load: Expr, exprs: Exprs) -> None:
        self.steps, self.at, self.side, self.load, self.exprs = steps, at, side, load, exprs
        self.product: Product = steps[at]  # type: ignore[assignment]
        self.factor = self.product.factors[side]
        self.access: Access = load.attr

    def fuse(self, must_be_in_memory: bool) -> bool:
        buffer = self.access.buffer
        writers = [k for k, step in enumerate(self.steps[: self.at]) if buffer in step.writes]
        if buffer.given or len(writers) != 1 or isinstance(writer := self.steps[writers[0]], HostStep):
            return False
        nest = writer.nest if isinstance(writer, Product) else writer
        stores = [store for store in nest.stores if store.access.buffer is buffer]
        if len(stores) != 1 or nest.scans or stores[0].indices or stores[0].access.dtype != self.access.dtype:
            return False
        own = self.product.nest
        value = self._inlined(replace(nest, stores=tuple(stores)), writers[0]) if writer is nest else None
        if value and (is_in_memory(narrow(value)) or not must_be_in_memory):
            own = replace(own, nodes=own.nodes | nest.nodes)
        else:
            value = self._narrowed(nest, stores[0], writers[0]) if self.load is self.factor else None
        if value:
            left, right = self.product.factors
            factors = (left, value) if self.side else (value, right)
            self.steps[self.at] = replace(self.product, nest=own, factors=factors)
        return value is not None

    def _inlined(self, producer: Nest, position: int) -> Expr | None:
        overwritten = set[Buffer]().union(*(step.writes for step in self.steps[position : self.at]))
        if not overwritten.isdisjoint(producer.reads):
            return None
        for nest in _equivalent_nests(producer, self.exprs):
            store, *others = nest.stores
            if not others and (indices := _indices(nest, store.access, self.access)) is not None:
                new = _substituted(store.value, indices, self.exprs)
                value = rewrite([self.factor], replacing(self.load, new, self.exprs))[self.factor]
                cost = sum(expr.cost for expr in postorder([narrow(value)]) if expr.axes)
                return (
                    value if cost <= _CHEAP or cost * larger(self._repeats(), 1) <= _MOST_REPEATED else None
                )
        return None

    def _repeats(self) -> Int:
        *batch, rows, columns = self.product.nest.axes
        broadcast = product(axis.extent for axis in batch if axis not in self.factor.axes)
        return ceil_div((rows if self.side else columns).extent, _BLOCK) * broadcast - 1

    def _narrowed(self, nest: Nest, store: Store, position: int) -> Expr | None:
        """Have the writer store the factor before it is widened."""
        value = narrow(store.value)
        ratio = store.value.dtype.itemsize // value.dtype.itemsize
        numbers = [self.access.address.offset, *(stride for _, stride in self.access.address.terms)]
        if ratio == 1 or any(number % self.access.dtype.itemsize != 0 for number in numbers):
            return None
        buffer = Buffer(store.access.buffer.nbytes // ratio)

        def shrunk(access: Access) -> Access:
            terms = tuple((axis, stride // ratio) for axis, stride in access.address.terms)
            return Access(buffer, Linear(access.address.offset // ratio, terms), value.dtype)

        self.steps[position] = _with_stores(
            self.steps[position], (*nest.stores, Store(shrunk(store.access), value))
        )
        load = self.exprs.make("load", shrunk(self.access), (), value.dtype)
        return self.exprs.apply(store.value.attr, store.value.dtype, load)


def replacing(old: Expr, new: Expr, exprs: Exprs) -> Callable[[Expr, tuple[Expr, ...]], Expr]:
    return lambda expr, operands: (
        new if expr is old else exprs.make(expr.kind, expr.attr, operands, expr.dtype)
    )


def is_in_memory(expr: Expr) -> bool:
    return expr.kind == "load" and not expr.operands


def _fuse_consumer(steps: Steps, at: int, exprs: Exprs) -> bool:
    """Compute the product where its first user is, as part of that."""
    step = steps[at]
    assert isinstance(step, Product)
    for position, later in enumerate(steps[at + 1 :], at + 1):
        if not later.writes.isdisjoint(step.reads | step.writes):
            return False
        if not later.reads.isdisjoint(step.writes):
            if not isinstance(later, Nest) or not (nest := _with_epilogue(step.nest, later, exprs)):
                return False
            steps[position] = replace(step, nest=nest)
            del steps[at]
            return True
    return False


def _with_epilogue(own: Nest, consumer: Nest, exprs: Exprs) -> Nest | None:
    if product(axis.extent for axis in consumer.axes) != product(axis.extent for axis in own.axes):
        return None
    if len(own.exprs) + len(consumer.exprs) > _LONGEST_EPILOGUE:
        return None
    for nest in _equivalent_nests(consumer, exprs):
        load, *others = [expr for expr in nest.exprs if expr.access and expr.access.buffer in own.writes]
        if others or not is_in_memory(load):
            continue
        result, *more = [store for store in own.stores if store.access.buffer is load.attr.buffer]
        if more or (indices := _indices(nest, load.attr, result.access)) is None:
            continue
        changed = nest.rewritten(
            lambda e, operands: result.value if e is load else exprs.substitute(e, operands, indices)  # noqa: B023
        )
        stores = [store._replace(access=store.access.substitute(indices)) for store in changed.stores]
        return replace(nest, axes=own.axes, stores=(*stores, *own.stores), nodes=nest.nodes | own.nodes)
    return None


def _with_stores(step: Step | Product, stores: tuple[Store, ...]) -> Nest | Product:
    assert not isinstance(step, HostStep)
    if isinstance(step, Product):
        return replace(step, nest=replace(step.nest, stores=stores))
    return replace(step, stores=stores)


def _without_unread(steps: Steps, kept: Collection[Buffer]) -> Steps:
    needed, remaining = set(kept), []
    for step in reversed(steps):
        if not isinstance(step, HostStep):
            stores = (step.nest if isinstance(step, Product) else step).stores
            stores = tuple(s for s in stores if s.access.buffer.given or s.access.buffer in needed)
            if not stores:
                continue
            step = _with_stores(step, stores)
        needed |= step.reads
        remaining.append(step)
    return remaining[::-1]
