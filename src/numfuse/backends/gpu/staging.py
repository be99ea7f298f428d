"""Copies between ordinary host memory and a device, through pinned buffers.

One core cannot copy as fast as the bus, so several threads each fill or drain a buffer while the device moves
the others. An upload returns once its data is pinned, so the next one is staged while kernels run.
"""

from __future__ import annotations

import ctypes
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from numfuse import signals
from numfuse.backends.gpu.driver import Driver, Pinned

CHUNK = 4 << 20  # bytes; long enough to hide what Python does for each
_WORKERS = min(8, os.cpu_count() or 1)
_MOST_BUFFERS = 2 * _WORKERS + 2


@dataclass
class _Buffer:
    memory: Pinned
    mark: Any = None  # after the device's last use of it


class Staging:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._buffers: deque[_Buffer] = deque()  # the one used longest ago first
        self._spare_marks: list[Any] = []
        self._workers = ThreadPoolExecutor(_WORKERS, "numfuse-staging")

    def upload(self, target: int, source: int, nbytes: int) -> None:
        if nbytes <= CHUNK:
            buffer = self._next(0)
            ctypes.memmove(buffer.memory.host, source, nbytes)
            return self._queue(buffer, target, buffer.memory.device, nbytes)
        self._upload_chunks(target, source, nbytes)

    @signals.deferred()  # which could part a thread's copy from the record of it
    def _upload_chunks(self, target: int, source: int, nbytes: int) -> None:
        filling: deque[tuple[Future[Any], _Buffer, int, int]] = deque()

        def send() -> None:
            copy, buffer, at, size = filling[0]
            copy.result()
            self._queue(buffer, target + at, buffer.memory.device, size)
            filling.popleft()

        try:
            for at, size in _chunks(nbytes):
                if len(filling) > _WORKERS:
                    send()
                buffer = self._next(len(filling))
                copy = self._workers.submit(ctypes.memmove, buffer.memory.host, source + at, size)
                filling.append((copy, buffer, at, size))
            while filling:
                send()
        finally:  # no thread may be left using memory that the caller frees
            wait([copy for copy, *_ in filling])

    def download(self, target: int, source: int, nbytes: int) -> None:
        if nbytes <= CHUNK:
            buffer = self._next(0)
            self._queue(buffer, buffer.memory.device, source, nbytes)
            self._driver.wait(buffer.mark)
            ctypes.memmove(target, buffer.memory.host, nbytes)
            return
        self._driver.synchronize()  # the long wait, which a signal may end
        self._download_chunks(target, source, nbytes)

    @signals.deferred()
    def _download_chunks(self, target: int, source: int, nbytes: int) -> None:
        arriving: deque[tuple[_Buffer, int, int]] = deque()
        draining: deque[Future[Any]] = deque()

        def drain() -> None:
            buffer, at, size = arriving.popleft()
            self._driver.wait(buffer.mark)
            draining.append(self._workers.submit(ctypes.memmove, target + at, buffer.memory.host, size))

        try:
            for at, size in _chunks(nbytes):
                if len(arriving) > _WORKERS:
                    drain()
                if len(draining) > _WORKERS:
                    draining.popleft().result()
                buffer = self._next(len(arriving) + len(draining))
                self._queue(buffer, buffer.memory.device, source + at, size)
                arriving.append((buffer, at, size))
            while arriving:
                drain()
        finally:
            wait(draining)

    def _queue(self, buffer: _Buffer, target: int, source: int, nbytes: int) -> None:
        try:
            self._driver.copy(target, source, nbytes)
        finally:  # after an interrupt too, or the buffer would be reused while the device copies
            buffer.mark = self._driver.mark(buffer.mark)

    def _next(self, busy: int) -> _Buffer:
        """A free buffer. The host is still using the last `busy` that were handed out."""
        buffers, driver = self._buffers, self._driver
        idle = len(buffers) > busy and (buffers[0].mark is None or driver.reached(buffers[0].mark))
        if not idle and len(buffers) < _MOST_BUFFERS:
            buffers.append(_Buffer(driver.pin(CHUNK), self._spare_marks.pop() if self._spare_marks else None))
            return buffers[-1]
        if not idle:
            driver.wait(buffers[0].mark)
        buffers.rotate(-1)
        return buffers[-1]

    def empty(self) -> None:
        """Unpin the buffers. The device is idle."""
        while self._buffers:
            buffer = self._buffers.pop()
            self._driver.unpin(buffer.memory)
            self._spare_marks.append(buffer.mark)


def _chunks(nbytes: int) -> list[tuple[int, int]]:
    return [(at, min(CHUNK, nbytes - at)) for at in range(0, nbytes, CHUNK)]
