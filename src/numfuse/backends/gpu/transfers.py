"""Counts of the copies between the host and devices, implicit ones included."""

from __future__ import annotations

import contextlib
import enum
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class MemcpyDirection(enum.Enum):
    HOST_TO_DEVICE = 0
    DEVICE_TO_DEVICE = 1
    DEVICE_TO_HOST = 2
    HOST_TO_HOST = 3

    @classmethod
    def _missing_(cls, value: object) -> MemcpyDirection:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise ValueError(f"{value!r} is not a direction. The directions are {', '.join(cls.__members__)}.")


class Traffic(NamedTuple):
    count: int = 0  # type: ignore[assignment]
    bytes: int = 0
    seconds: float = 0.0

    @property
    def bandwidth(self) -> float:
        """Bytes a second."""
        return self.bytes / self.seconds if self.seconds else 0.0


class Transfers:
    """`transfers[direction]` is all devices' traffic, and `transfers[direction, device]` that of one."""

    def __init__(self) -> None:
        self._traffic: dict[tuple[MemcpyDirection, str], Traffic] = {}

    def __getitem__(self, key: MemcpyDirection | str | tuple[MemcpyDirection | str, object]) -> Traffic:
        direction, device = (
            (MemcpyDirection(key[0]), str(key[1])) if isinstance(key, tuple) else (MemcpyDirection(key), None)
        )
        return _total(
            traffic
            for (way, name), traffic in list(self._traffic.items())
            if way is direction and device in (None, name, name.removesuffix(":0"))
        )

    def __repr__(self) -> str:
        lines = [
            f"{way.name} {name}: {each.count} copies, {each.bytes:,} bytes, {each.bandwidth / 1e9:.2f} GB/s"
            for (way, name), each in self._traffic.items()
        ]
        return "\n".join(lines) or "no transfers"


def _total(parts: Iterator[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*parts)))


trackers: list[Transfers] = []
_counting = threading.Lock()


@contextlib.contextmanager
def track_transfers() -> Iterator[Transfers]:
    """Count the copies that any thread makes within the block. Each is waited for, to be timed."""
    transfers = Transfers()
    trackers.append(transfers)
    try:
        yield transfers
    finally:
        trackers.remove(transfers)


class _Progress(threading.local):
    is_copying = False


_progress = _Progress()


@contextlib.contextmanager
def counted(direction: MemcpyDirection, device: str, nbytes: int, gpus: Sequence[Any]) -> Iterator[None]:
    """Count the block as one copy, whatever smaller ones it is made of. It is timed with `gpus` idle."""
    if not trackers or _progress.is_copying:
        yield
        return

    def now() -> float:
        for gpu in filter(None, gpus):
            gpu.synchronize()
        return time.perf_counter()

    start, _progress.is_copying = now(), True
    try:
        yield
    finally:
        _progress.is_copying = False
    copy = Traffic(1, nbytes, now() - start)
    with _counting:
        for traffic in (transfers._traffic for transfers in trackers):
            traffic[direction, device] = _total(iter([traffic.get((direction, device), Traffic()), copy]))
