"""Copies of arrays with any strides. Only elements cross the bus: the gaps between them are not sent."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from numfuse.backends.gpu.residents import Resident, bounds
from numfuse.graph.layout import Layout, dense, memory_order
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.subgraphs import extract_subgraph
from numfuse.ops.dtypes import DType, native, unsigned
from numfuse.runtime.programs.linking import PlannedSubgraph

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

Host: TypeAlias = np.ndarray[Any, Any]


def layout_of(array: Host | Resident) -> Layout:
    return Layout(array.shape, array.strides)


def _has_gaps(array: Host | Resident) -> bool:
    low, high = bounds(layout_of(array), array.dtype)
    return high - low > array.nbytes


def _packed(array: Host | Resident) -> Layout:
    """A dense layout with the same order of axes."""
    itemsize = array.dtype.itemsize
    return dense(array.shape, itemsize, memory_order(layout_of(array), itemsize))


def _lie_alike(one: Host | Resident, other: Host | Resident) -> bool:
    return all(extent == 1 or a == b for extent, a, b in zip(one.shape, one.strides, other.strides))


def _on_host(layout: Any, dtype: DType) -> Host:
    """New memory for a layout without gaps."""
    shape, strides, _ = layout
    low, high = bounds(Layout(shape, strides), dtype)
    if low == 0 and high == math.prod(shape) * dtype.itemsize:  # it can own its memory, as a result does
        return np.ndarray(shape, dtype, strides=strides if high else None)
    return np.ndarray(shape, dtype, np.empty(high - low, np.uint8), -low, strides)


def _move(copy: Any, target: int, source: int, like: Host | Resident) -> None:
    low, high = bounds(layout_of(like), like.dtype)
    copy(target + low, source + low, high - low)


def allocate_like(gpu: Gpu, host: Host) -> Resident:
    """Device memory with the strides of `host`, and undefined contents."""
    return Resident.new(gpu, host.dtype, layout_of(host))


def mirror(gpu: Gpu, host: Host) -> Resident:
    """A copy with the same strides."""
    resident = allocate_like(gpu, host)
    upload_into(resident, host)
    return resident


def empty_like(gpu: Gpu | None, array: Host | Resident) -> Any:
    """Dense memory on a GPU or the host, with the same order of axes."""
    return Resident.new(gpu, array.dtype, _packed(array)) if gpu else _on_host(_packed(array), array.dtype)


def upload(gpu: Gpu, host: Host) -> Resident:
    """A dense copy."""
    resident = empty_like(gpu, host)
    upload_into(resident, host)
    return resident


def upload_into(target: Resident, source: Host) -> None:
    if not target.nbytes:
        return
    if _has_gaps(target):
        return copy_on_device(target, upload(target.gpu, source))
    if not _lie_alike(target, source):
        source, given = _on_host(target.layout, target.dtype), source
        source[...] = given
    _move(target.gpu.upload, target.first, source.ctypes.data, target)


def download(source: Resident) -> Host:
    """A copy, which has the same strides unless they leave gaps."""
    host = _on_host(_packed(source) if _has_gaps(source) else source.layout, source.dtype)
    download_into(host, source)
    return host


def download_into(target: Host, source: Resident) -> None:
    if not source.nbytes:
        return
    if _has_gaps(source):
        source, given = empty_like(source.gpu, source), source
        copy_on_device(source, given)
    if _lie_alike(target, source):
        _move(source.gpu.download, target.ctypes.data, source.first, source)
    else:
        target[...] = download(source)


def copy_on_device(target: Resident, source: Resident) -> None:
    """Copy between arrays of one shape and dtype that do not overlap."""
    gpu = target.gpu
    if not target.nbytes:
        return
    if _lie_alike(target, source) and not _has_gaps(target):
        with gpu.lock, gpu:
            return _move(gpu.driver.copy, target.first, source.first, target)
    bits = unsigned(target.dtype) if target.dtype.itemsize <= 8 else native(target.dtype)
    old, new = (Node(Opcode.INPUT, None, (), bits, each.layout) for each in (target, source))
    update = Node(Opcode.UPDATE, None, (old, new), bits, old.layout, old.layout)
    procedure, values = PlannedSubgraph(extract_subgraph([update], [update]).graph_key, gpu).procedure([])
    routine = procedure.bind(values)
    with gpu.lock, gpu:
        routine.run((target.address, source.address))
