"""Orders our stream with those of other libraries that share device memory with us."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver as cu

from numfuse.backends.cuda.api import checked
from numfuse.signals import Finalizer

LEGACY_STREAM = 1  # CU_STREAM_LEGACY, the default of PyTorch and CuPy. DLPack has the same number for it.


class Neighbours:
    """Once memory has been shared, each use of the driver waits for the default stream, and it for us.

    Any other stream is ordered only when an array is exchanged, since its owner may destroy it later.
    All the waiting is done by the device. The methods need the driver's context.
    """

    def __init__(self, stream: Any) -> None:
        self.stream = int(stream)
        self.are_present = False
        self._may_linger = False  # work on a stream that we cannot name may still use memory of our pool
        self._event: Any = None

    def order(self, first: int, second: int) -> None:
        """What is queued on `second` from now on waits for what is on `first` now."""
        if self._event is None:
            self._event = checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
        checked(cu.cuEventRecord(self._event, first))
        checked(cu.cuStreamWaitEvent(second, self._event, 0))

    def keeper(self) -> Finalizer:
        """For a loan to another stream than the default. When it is freed, the memory has come back."""
        return Finalizer(setattr, self, "_may_linger", True)

    def follow(self) -> None:
        if self._may_linger:
            self._may_linger = False
            checked(cu.cuCtxSynchronize())
        self.order(LEGACY_STREAM, self.stream)

    def lead(self) -> None:
        self.order(self.stream, LEGACY_STREAM)
