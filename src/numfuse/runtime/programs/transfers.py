"""Copies between the memory of any two devices, the host included."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.backends.gpu.residents import Resident, may_overlap
from numfuse.backends.gpu.transfers import MemcpyDirection, counted
from numfuse.backends.mappings import share_a_file
from numfuse.runtime.programs import copies

_DIRECTIONS = {
    (False, False): MemcpyDirection.HOST_TO_HOST,
    (False, True): MemcpyDirection.HOST_TO_DEVICE,
    (True, False): MemcpyDirection.DEVICE_TO_HOST,
    (True, True): MemcpyDirection.DEVICE_TO_DEVICE,
}


def transfer(target: Any, source: Any) -> MemcpyDirection:
    """Each is an `ndarray` or a `Resident`, and they have the same shape and dtype."""
    origin, to = (each.gpu if type(each) is Resident else None for each in (source, target))
    direction = _DIRECTIONS[bool(origin), bool(to)]
    if direction is MemcpyDirection.HOST_TO_DEVICE:
        copies.upload_into(target, source)
    elif direction is MemcpyDirection.DEVICE_TO_HOST:
        copies.download_into(target, source)
    else:
        with counted(direction, to.name if to else "cpu", source.nbytes, [origin, to]):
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
