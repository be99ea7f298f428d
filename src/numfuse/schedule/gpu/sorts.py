"""Sorting on a GPU: a stable merge sort, in which each thread makes a few consecutive results."""

from __future__ import annotations

from typing import NamedTuple

from numfuse.graph.layout import is_contiguous
from numfuse.graph.sizes import Int, ceil_div, product
from numfuse.ops.dtypes import I64, DType
from numfuse.schedule.exprs import Access, Axis, Buffer, Exprs, Linear
from numfuse.schedule.gpu.launches import GpuLaunch, Sorting
from numfuse.schedule.gpu.mappings import PACKET_BYTES, THREADS
from numfuse.schedule.kernel_spec import Argument
from numfuse.schedule.nests import HostStep, Nest, Operand, Store
from numfuse.schedule.snapshots import temporary

RUN = 8  # results for each thread


class SortWords(NamedTuple):
    """The parameters of a `Sorting` kernel."""

    keys: Buffer
    sorted_keys: Buffer
    order: Buffer | None
    sorted_order: Buffer | None
    length: Int  # of a row
    runs: Int  # in all the rows
    doublings: int  # the runs that are merged have `RUN << doublings` elements


def sort_rows(
    keys: Buffer,
    dtype: DType,
    rows: Int,
    length: Int,
    largest: int,
    indexed: bool,
    result: Buffer | None = None,
) -> tuple[list[GpuLaunch], SortWords]:
    """Launches that sort dense rows, and the words of the last. It leaves what is wanted in `result`."""
    threads, runs = min(THREADS, largest), rows * ceil_div(length, RUN)
    aligned = rows == 1 or length * dtype.itemsize % PACKET_BYTES == 0 == length % 2
    passes = 1
    while RUN << passes - 1 < length:
        passes += 1
    launches, order = [], None
    for number in range(passes):
        made = [Buffer(rows * length * each.itemsize) for each in (dtype, I64)]
        if result and number == passes - 1:
            made[indexed] = result
        words = SortWords(keys, made[0], order, made[1] if indexed else None, length, runs, number - 1)
        arguments = [
            Argument(w, 0) if w is None or isinstance(w, Buffer) else Argument(None, w) for w in words
        ]
        gpu_spec = Sorting(dtype, threads, number > 0, indexed, aligned)
        launches.append(GpuLaunch.sorting(gpu_spec, arguments, ceil_div(runs, threads)))
        keys, order = words.sorted_keys, words.sorted_order
    return launches, words


def sort_on_device(step: HostStep, exprs: Exprs, largest: int) -> list[Nest | GpuLaunch | HostStep]:
    """Kernels for `step` if it is a sort of real numbers, and otherwise the step."""
    call = step.node.attr
    if call.name not in ("sort", "argsort") or step.operands[1].dtype.kind not in "biuf":
        return [step]
    result, source = step.operands
    shape = source.layout.shape
    has_other_options = bool(dict(call.options[1]).keys() - {"kind", "stable"})
    if has_other_options or not source.dtype.isnative or not shape or 0 in shape:
        return [step]
    along = call.options[0]
    positions = sorted(range(len(shape)), key=lambda position: position == along)
    axes = tuple(Axis(shape[position]) for position in positions)

    def in_place(operand: Operand) -> bool:
        layout = operand.layout.take_axes(positions)
        return layout.offset == 0 and is_contiguous(layout, operand.dtype.itemsize)

    def access_of(operand: Operand) -> Access:
        layout = operand.layout.take_axes(positions)
        address = Linear.of(layout.offset, zip(map(Linear.along, axes), layout.strides))
        return Access(operand.buffer, address, operand.dtype)

    def copy(target: Access, origin: Access) -> Nest:
        store = Store(target, exprs.make("load", origin, (), origin.dtype))
        return Nest(axes, (store,), reasons=(f"{call.name} works on rows that are dense",))

    keys, made = (access_of(o) if in_place(o) else temporary(axes, o.dtype) for o in (source, result))
    rows = product(axis.extent for axis in axes[:-1])
    indexed = call.name == "argsort"
    launches, _ = sort_rows(keys.buffer, source.dtype, rows, shape[along], largest, indexed, made.buffer)
    before = [] if in_place(source) else [copy(keys, access_of(source))]
    return [*before, *launches, *([] if in_place(result) else [copy(access_of(result), made)])]
