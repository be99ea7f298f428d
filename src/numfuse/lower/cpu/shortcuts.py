"""The kernels of `schedule/cpu/shortcuts.py`. Each is given a number of bytes, its result and its operand."""

from __future__ import annotations

import mmap

from numfuse.kernel.builder import KernelBuilder
from numfuse.kernel.ir import Kernel, Symbol
from numfuse.lower.target import Target
from numfuse.ops.dtypes import BOOL, I32, I64, U8
from numfuse.ops.values import Value, lesser, select
from numfuse.schedule.cpu.shortcuts import Shortcut


def lower_shortcut(shortcut: Shortcut, target: Target) -> Kernel:
    builder = KernelBuilder(target.features)
    nbytes = builder.param(0, I64)
    if shortcut in (Shortcut.ANY, Shortcut.ALL):
        _find(builder, nbytes, shortcut is Shortcut.ANY, 2 * target.vector_bytes)
    elif shortcut is Shortcut.HUGE_PAGES:
        _advise(builder, builder.param(2, I64) & -mmap.PAGESIZE, nbytes, mmap.MADV_HUGEPAGE)
    else:
        start = builder.param(1, I64)
        if shortcut is Shortcut.SMALL_PAGES:
            _advise(builder, start & -mmap.PAGESIZE, nbytes, mmap.MADV_NOHUGEPAGE)
        _discard_pages(builder, start, nbytes)
    return builder.finish("kernel")


def _find(builder: KernelBuilder, count: Value, wanted: bool, lanes: int) -> None:
    flags = builder.buffer(2, U8, written=False)

    def packet(index: Value, _: list[Value]) -> list[Value]:
        values = builder.load(flags, lesser(index, count - lanes), lanes)
        return [~builder.any(values.ne(0) if wanted else values.eq(0))]

    (is_absent,) = builder.loop(0, count, lanes, [builder.const(True, BOOL)], packet, exits=True)
    answer = ~is_absent if wanted else is_absent
    builder.store(builder.buffer(1, U8, written=True), builder.index(0), answer.convert(U8))


def _advise(builder: KernelBuilder, start: Value, nbytes: Value, advice: int) -> Value:
    return builder.foreign(Symbol("madvise"), I32, start, nbytes, builder.const(advice, I32))


def _discard_pages(builder: KernelBuilder, start: Value, nbytes: Value) -> None:
    """Linux gives zeros for them when they are next touched. The ends, which share pages, are written."""
    first, last = (start + (mmap.PAGESIZE - 1)) & -mmap.PAGESIZE, (start + nbytes) & -mmap.PAGESIZE
    failure = _advise(builder, first, last - first, mmap.MADV_DONTNEED)
    for low, high in ((start, select(failure.eq(0), first, last)), (last, start + nbytes)):
        builder.foreign(Symbol("memset"), I64, low, builder.const(0, I32), high - low)
