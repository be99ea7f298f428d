"""The kernel spec: a kernel without its sizes and addresses. Lowering sees only this, so it keys the code.

Expressions become numbered instructions, operands first, and axes become numbers. What stays a constant is
the rank, the dtypes, and small strides along the packet axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from numfuse.graph.nodes import Scatter
from numfuse.graph.sizes import Int, product, smaller
from numfuse.ops.dtypes import DType, component
from numfuse.schedule.cpu.packets import (
    band_height,
    block_height,
    footprint,
    leading_loads,
    rows_ahead,
    short_row,
    usual_side,
)
from numfuse.schedule.cpu.transposes import is_transposed
from numfuse.schedule.exprs import Access, Axis, Buffer, Expr, Linear
from numfuse.schedule.nests import Nest, Store
from numfuse.schedule.snapshots import is_strided
from numfuse.schedule.tasks import task_count

_STREAMING_BYTES = 16 << 20  # an output this large would only push useful data out of the cache
_PREFETCH_BYTES = 2 << 20
_WIDEST_TABLE = 16  # columns that are still shuffled apart rather than gathered, if half of them are used


class Param(NamedTuple):
    position: int


Number: TypeAlias = int | Param


class Affine(NamedTuple):
    offset: Number
    terms: tuple[tuple[int, Number], ...]

    def stride(self, axis: int | None) -> Number:
        return dict[int | None, Number](self.terms).get(axis, 0)


class MemoryAccess(NamedTuple):
    """Where a load or a store goes. Complex numbers are addressed as pairs of reals."""

    pointer: Param
    dtype: DType
    unit: int  # bytes in one step of the index
    address: Affine  # its offset is the position among the accesses that are interleaved with this one...
    last: int  # ...and this is the highest of those positions
    picks: tuple[Number, ...]
    written: bool
    local: bool = False  # it is a task's scratch, and `pointer` is its length
    transposed: bool = False  # it is consecutive along the phase's `across`


class Instruction(NamedTuple):
    kind: str
    attr: Any
    operands: tuple[int, ...]
    dtype: DType
    axes: frozenset[int]
    cost: int


class Write(NamedTuple):
    access: MemoryAccess
    value: int
    indices: tuple[int, ...]
    axes: frozenset[int]
    streaming: Param | None  # says at run time whether it is large enough to bypass the cache


class Loop(NamedTuple):
    extent: Param
    tile: Param | None = None
    counter: int | None = None  # the axis that takes the tile's number
    start: Param | None = None  # a CPU's task leaves out the part of its tile that lies before this


class Phase(NamedTuple):
    loops: tuple[Loop, ...]  # by axis: first the nest's own, outermost first, then those of nested reductions
    rank: int  # how many are the nest's own
    inner: frozenset[int]
    instructions: tuple[Instruction, ...]
    writes: tuple[Write, ...]
    scatter: Scatter | None
    first_task: Param
    tile_fused: bool = False
    optimised_for_size: bool = False
    # For a CPU:
    across: int | None = None
    band: Param | None = None  # the rows that a reduction of columns takes at a time
    block: Param | None = None  # the rows that go through each of several passes together
    short: int | None = None  # a bound on the packet axis
    usual: tuple[tuple[int, int], ...] = ()  # a condition's instruction, and its usual side
    rare: frozenset[int] = frozenset()  # the sums that are mostly skipped, and what only they need
    leading: tuple[int, ...] = ()  # the load instructions to prefetch...
    large: Param | None = None  # ...where this says at run time that the data outgrows a core's own cache
    rows_ahead: Param | None = None  # how far on the last of several passes prefetches


KernelSpec: TypeAlias = tuple[Phase, ...]


class Argument(NamedTuple):
    """A parameter's value: `number`, plus a buffer's address or the bits of the scalar at a position."""

    base: Buffer | int | None
    number: Int


def make_kernel_spec(phases: Sequence[Nest], for_cpu: bool = False) -> tuple[KernelSpec, list[Argument]]:
    arguments: list[Argument] = []
    built = []
    first_task: Int = 0
    tasks: Int = 0
    scratches: dict[Buffer, Param] = {}
    reread = set[Buffer]().union(*(nest.reads for nest in phases))
    for nest in phases:
        if not nest.tile_fused:
            first_task, tasks = first_task + tasks, task_count(nest)
        built.append(_SpecBuilder(nest, arguments, scratches, reread, for_cpu).phase(first_task))
    return tuple(built), arguments


class _SpecBuilder:
    def __init__(
        self,
        nest: Nest,
        arguments: list[Argument],
        scratches: dict[Buffer, Param],
        reread: set[Buffer],
        for_cpu: bool,
    ) -> None:
        self.reread = reread  # by any phase
        self.scratches = scratches
        self.nest = nest
        self.for_cpu = for_cpu
        self.arguments = arguments
        self.vector = nest.axes[-1] if nest.axes else None
        private = [axis for expr in nest.exprs if expr.kind == "reduce" for axis in expr.attr[1]]
        axes = dict.fromkeys([*nest.axes, *private, *nest.counters.values()])
        self.numbers = {axis: number for number, axis in enumerate(axes)}
        self.shared: dict[tuple[Any, ...], Param] = {}
        self.loaded = self._by_access(nest.loads)
        self.stored = self._by_access([store.access for store in nest.stores])

    def phase(self, first_task: Int) -> Phase:
        nest = self.nest
        positions = {expr: position for position, expr in enumerate(nest.exprs)}
        instructions = [
            Instruction(
                e.kind,
                self._attr(e),
                tuple([positions[o] for o in e.operands]),
                e.dtype,
                self._axes(e.axes),
                e.cost,
            )
            for e in nest.exprs
        ]
        writes = [
            Write(
                self.stored[store.access],
                positions[store.value],
                tuple(positions[index] for index in store.indices),
                self._axes(store.access.address.axes),
                self._streaming(store),
            )
            for store in nest.stores
        ]
        loops = [
            Loop(
                self._param(axis.extent),
                self._param(nest.tiles[axis]) if axis in nest.tiles else None,
                self.numbers[nest.counters[axis]] if axis in nest.counters else None,
                self._param(0) if self.for_cpu and axis is nest.row_axis else None,
            )
            for axis in self.numbers
        ]
        inner = self._axes(nest.inner)
        phase = Phase(
            tuple(loops),
            len(nest.axes),
            inner,
            tuple(instructions),
            tuple(writes),
            nest.scatter,
            self._param(first_task),
            nest.tile_fused,
            nest.optimised_for_size,
        )
        if not self.for_cpu:
            return phase
        sides = [(positions[e], usual_side(e)) for e in nest.exprs if e.kind == "inside" and not nest.ordered]
        is_cached = nest.specialised and footprint(nest) < _PREFETCH_BYTES
        leading = set() if nest.optimised_for_size else leading_loads(nest)
        height = band_height(nest)
        usual = nest.usual_exprs if height is None else nest.exprs  # a band makes all sums in one pass
        return phase._replace(
            across=self.numbers[nest.across] if nest.across else None,
            band=None if height is None else self._param(height),
            block=None if (rows := block_height(nest)) is None else self._param(rows),
            short=short_row(nest),
            usual=tuple((instruction, side) for instruction, side in sides if side is not None),
            rare=frozenset(positions[e] for e in positions.keys() - usual),
            leading=tuple(positions[e] for e in nest.exprs if e.kind == "load" and e.attr in leading),
            large=None if is_cached else self._param(footprint(nest) // _PREFETCH_BYTES),
            rows_ahead=None if is_cached or (rows := rows_ahead(nest)) is None else self._param(rows),
        )

    def _param(self, number: Int, base: Buffer | int | None = None) -> Param:
        self.arguments.append(Argument(base, number))
        return Param(len(self.arguments) - 1)

    def _shared(self, number: Int, *owner: Any) -> Param:
        """One parameter for a number that its owner uses several times."""
        key = (number, *owner)
        return self.shared.get(key) or self.shared.setdefault(key, self._param(number))

    def _axes(self, axes: frozenset[Axis]) -> frozenset[int]:
        return frozenset([self.numbers[axis] for axis in axes])

    def _attr(self, expr: Expr) -> Any:
        match expr.kind:
            case "scalar":
                return self._param(0, expr.attr)
            case "index":
                return self._affine(expr.attr)
            case "inside":
                return self._affine(expr.attr[0]), self._param(expr.attr[1])
            case "load" | "table":
                return self.loaded[expr.attr]
            case "search":
                return self.loaded[expr.attr[0]], self._param(expr.attr[1]), expr.attr[2]
            case "reduce" | "scan":
                return expr.attr[0], tuple(sorted(self.numbers[axis] for axis in expr.attr[1]))
        return expr.attr

    def _affine(self, linear: Linear) -> Affine:
        terms = [
            (self.numbers[axis], 1 if stride == 1 else self._param(stride)) for axis, stride in linear.terms
        ]
        return Affine(self._param(linear.offset), tuple(sorted(terms, key=lambda term: term[0])))

    def _windows(self, accesses: list[Access]) -> list[list[Access]]:
        """Group the accesses that are interleaved in the same packets."""
        alike: dict[tuple[Any, ...], list[Access]] = {}
        for access in dict.fromkeys(accesses):
            alike.setdefault((access.buffer, access.dtype, access.address.terms, access.picks), []).append(
                access
            )
        windows: list[list[Access]] = []
        for group in alike.values():
            stride, itemsize = abs(group[0].address.stride(self.vector)), group[0].dtype.itemsize
            if stride <= itemsize or group[0].picks or not self._is_shuffled(group):
                windows += [[access] for access in group]
                continue
            windows.append([])
            for access in sorted(group, key=lambda access: access.address.offset):
                gap = access.address.offset - windows[-1][0].address.offset if windows[-1] else 0
                if gap + itemsize > stride or gap % itemsize != 0:
                    windows.append([])
                windows[-1].append(access)
        return [window for window in windows if window]

    def _is_shuffled(self, alike: list[Access]) -> bool:
        first = alike[0]
        if any(is_transposed(access, self.nest) for access in alike):
            return False
        widest = min(2 * len(alike), _WIDEST_TABLE) if self.for_cpu and len(alike) > 1 else 0
        return not is_strided(first, self.vector) or (
            abs(first.address.stride(self.vector)) <= widest * first.dtype.itemsize
        )

    def _is_picked_row(self, access: Access) -> bool:
        return self.for_cpu and access.address.stride(self.vector) == access.dtype.itemsize

    def _by_access(self, accesses: list[Access]) -> dict[Access, MemoryAccess]:
        return {
            access: memory_access
            for window in self._windows(accesses)
            for access, memory_access in zip(window, self._spec_accesses(window))
        }

    def _spec_accesses(self, window: list[Access]) -> list[MemoryAccess]:
        first = window[0]
        size = component(first.dtype).itemsize
        strides = [*(stride for _, stride in first.address.terms), *first.picks]
        unit = size if all(stride % size == 0 for stride in strides) else 1
        terms, transposed = [], is_transposed(first, self.nest)
        for axis, stride in first.address.terms:
            shuffled = axis is self.vector and (len(window) > 1 or not is_strided(first, axis))
            constant = shuffled and unit == size and (not first.picks or self._is_picked_row(first))
            constant = constant or (transposed and axis is self.nest.across)
            step = int(stride) // unit if constant else self._shared(stride // unit, first.buffer, axis)
            terms.append((self.numbers[axis], step))
        terms.sort(key=lambda term: term[0])
        buffer = first.buffer
        if buffer.local and buffer not in self.scratches:
            self.scratches[buffer] = self._param(buffer.nbytes // size)
        pointer = self.scratches[buffer] if buffer.local else self._param(first.address.offset, buffer)
        picks = tuple(1 if stride == unit else self._param(stride // unit) for stride in first.picks)
        offsets = [int(access.address.offset - first.address.offset) // unit for access in window]
        last = offsets[-1] + (first.dtype.kind == "c")
        written = first.buffer in self.nest.writes
        return [
            MemoryAccess(
                pointer,
                first.dtype,
                unit,
                Affine(k, tuple(terms)),
                last,
                picks,
                written,
                buffer.local,
                transposed,
            )
            for k in offsets
        ]

    def _streaming(self, store: Store) -> Param | None:
        access, nest = store.access, self.nest
        if (
            nest.optimised_for_size
            or access.buffer in self.reread
            or nest.scatter
            or access.address.axes != set(nest.axes)
        ):
            return None
        memory_access = self.stored[access]
        if memory_access.address.stride(len(nest.axes) - 1) != memory_access.last + 1 or not nest.axes:
            return None  # it leaves gaps
        nbytes = product(axis.extent for axis in nest.axes) * access.address.stride(self.vector)
        if nest.specialised and nbytes < _STREAMING_BYTES:
            return None
        return self._shared(smaller(nbytes // _STREAMING_BYTES, 1), memory_access.pointer)
