"""Explicit control of memory: copies between devices, waiting, and the pools."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.eager import Eager, cpu, owner_of, owners
from numfuse.backends.cpu import device as cpu_device
from numfuse.backends.gpu.discovery import find_device, opened
from numfuse.backends.gpu.pool import MemoryStats
from numfuse.backends.gpu.residents import may_overlap
from numfuse.backends.gpu.transfers import MemcpyDirection, counted
from numfuse.backends.mappings import share_a_file
from numfuse.graph.layout import overlaps_itself
from numfuse.programs import copies

_DIRECTIONS = {
    (False, False): MemcpyDirection.HOST_TO_HOST,
    (False, True): MemcpyDirection.HOST_TO_DEVICE,
    (True, False): MemcpyDirection.DEVICE_TO_HOST,
    (True, True): MemcpyDirection.DEVICE_TO_DEVICE,
}


def memcpy(dst: Any, src: Any) -> MemcpyDirection:
    """Copy the elements of `src` to `dst`, and return the direction that this took.

    Each is a NumPy array or an `Array`, with any strides. They have the same shape and dtype.
    """
    _check_copy(dst, src)
    to, origin = _owner(dst), _owner(src)
    target, source = (o.lend(a) if isinstance(a, Array) else a for o, a in ((to, dst), (origin, src)))
    direction = _DIRECTIONS[bool(origin.device), bool(to.device)]
    if not to.device:
        cpu.flush()  # pending work may read this memory
    if direction is MemcpyDirection.HOST_TO_DEVICE:
        copies.upload_into(target, source)
    elif direction is MemcpyDirection.DEVICE_TO_HOST:
        copies.download_into(target, source)
    else:
        with counted(direction, to.name, source.nbytes, [each.device for each in (origin, to)]):
            _copy_alike(target, source)
    return direction


def _copy_alike(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        np.copyto(target, source.copy() if share_a_file([target], [source]) else source)
    elif target.gpu is not source.gpu:
        copies.upload_into(target, copies.download(source))
    else:
        if may_overlap(target, source):
            source, given = copies.empty_like(source.gpu, source), source
            copies.copy_on_device(source, given)
        copies.copy_on_device(target, source)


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


def moved(array: Array, owner: Eager) -> Array:
    """A copy on another device."""
    source = _owner(array).lend(array)
    memory: Any = copies.empty_like(owner.device, source)
    result = owner.own(memory, copies.layout_of(memory), array.dtype)
    memcpy(result, array)
    result.scalar = array.scalar
    return result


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
