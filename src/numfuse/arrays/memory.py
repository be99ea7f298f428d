"""Explicit control of memory: copies between devices, waiting, and the pools."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.eager import Eager, cpu, owner_of, owners
from numfuse.backends.cpu import device as cpu_device
from numfuse.backends.gpu.discovery import find_device, opened
from numfuse.backends.gpu.pool import MemoryStats
from numfuse.backends.gpu.transfers import MemcpyDirection
from numfuse.graph.layout import overlaps_itself
from numfuse.runtime.programs.transfers import transfer


def memcpy(dst: Any, src: Any) -> MemcpyDirection:
    """Copy the elements of `src` to `dst`, and return the direction that this took.

    Each is a NumPy array or an `Array`, with any strides. They have the same shape and dtype.
    """
    _check_copy(dst, src)
    to, origin = _owner(dst), _owner(src)
    target, source = (o.lend(a) if isinstance(a, Array) else a for o, a in ((to, dst), (origin, src)))
    if not to.device:
        cpu.flush()  # pending work may read this memory
    return transfer(target, source)


def _owner(array: Any) -> Eager:
    return array.owner if isinstance(array, Array) and isinstance(array.owner, Eager) else cpu


def _check_copy(dst: Any, src: Any) -> None:
    for name, array in (("dst", dst), ("src", src)):
        if not isinstance(array, Array | np.ndarray):
            raise TypeError(f"memcpy: {name} is a {type(array).__name__}, not a NumPy array or an nf.Array")
    if dst.shape != src.shape:
        raise ValueError(f"memcpy: dst has shape {dst.shape}, but src has {src.shape}. Reshape one of them.")
    if dst.dtype != src.dtype:
        raise TypeError(f"memcpy: dst is {dst.dtype}, but src is {src.dtype}. Convert it with astype first.")
    if isinstance(dst, Array):
        is_writeable = dst.writeable and not dst.scalar and not overlaps_itself(dst.layout, dst.itemsize)
    else:
        is_writeable = dst.flags.writeable
    if not is_writeable and dst.size:
        raise ValueError("memcpy: dst is read-only. Copy into a new array.")


def synchronize(device: str | None = None) -> None:
    """Run the pending work on a device, by default on all, and wait for it."""
    for owner in list(owners.values()) if device is None else [owner_of(device)]:
        owner.flush()
    for gpu in set(opened.values()) if device is None else {find_device(device)}:
        if gpu:
            gpu.synchronize()


def memory_stats(device: str = "gpu") -> MemoryStats:
    """How much of a GPU's memory is in use, and how much its pool holds."""
    gpu = find_device(device)
    if gpu is None:
        raise ValueError(
            "memory_stats: arrays on the cpu are NumPy's memory, and are not counted. Name a GPU."
        )
    return gpu.memory_stats()


def empty_cache() -> None:
    """Give back the memory that is kept for reuse, on every device."""
    cpu_device.empty_cache()
    for gpu in set(opened.values()):
        gpu.empty_cache()
