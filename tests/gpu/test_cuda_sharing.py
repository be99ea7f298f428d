"""DLPack and `__cuda_array_interface__` on the double of the CUDA driver.

Its streams run only when they are waited for, so a missing wait shows as stale values.
"""

import ctypes
import gc
import sys
import types
import weakref

import numpy as np
import pytest

import numfuse as nf
from numfuse.arrays.interop.dlpack import _consumed
from numfuse.arrays.interop.exporting import tensor_in

DEFAULT, OTHER = 1, 77


class Library:
    """Stands for CuPy: it has tensors on the double's memory, and queues its work on its current stream."""

    def __init__(self, driver):
        from cuda_double import _Stream

        self.driver, self.current = driver, DEFAULT
        nf.asarray([0], device="cuda")
        context = next(each[0] for each in driver.objects.values() if isinstance(each, tuple))
        self.streams = {handle: _Stream() for handle in (DEFAULT, OTHER)}
        driver.objects.update({handle: (context, stream) for handle, stream in self.streams.items()})
        driver._StreamWaitEvent, driver._CtxSynchronize = self._wait, self.synchronize
        self.ndarray = type("ndarray", (Tensor,), {"library": self})

    def _wait(self, handle, event, flags):
        stream, count = self.driver.objects[event]
        self.driver._stream(handle).add(lambda: stream.run_until(count))

    def synchronize(self):
        for stream in self.streams.values():
            stream.run_until(stream.queued)

    def queue(self, work):
        self.streams[self.current].add(work)

    def asarray(self, values):
        values = np.asarray(values)
        memory = (
            self.driver.blocks[self.driver._block(values.nbytes)].view(values.dtype).reshape(values.shape)
        )
        self.queue(lambda: np.copyto(memory, values))
        return self.ndarray(memory)

    def from_dlpack(self, source):
        assert source.__dlpack_device__() == (2, 0)
        capsule = source.__dlpack__(stream=self.current, max_version=(1, 0))
        assert tensor_in(capsule).device_type == 2
        return self.ndarray(_consumed(capsule)[0])


class Tensor:
    def __init__(self, memory):
        self.memory = memory

    def fill(self, value):
        address, nbytes = (
            self.memory.ctypes.data,
            self.memory.nbytes,
        )  # as a kernel does, it holds no reference
        self.library.queue(
            lambda: ctypes.memmove(address, np.full(nbytes // 8, value, "f8").tobytes(), nbytes)
        )

    def get(self):
        stream = self.library.streams[self.library.current]
        stream.run_until(stream.queued)
        return self.memory.tolist()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, max_version=None):
        own = self.library.streams[self.library.current]
        count = own.queued
        self.library.driver.objects[stream][1].add(lambda: own.run_until(count))
        capsule = self.memory.__dlpack__(max_version=max_version)
        tensor_in(capsule).device_type = 2
        return capsule


@pytest.fixture
def library(new_double):
    return Library(new_double())


@pytest.mark.parametrize("stream", [DEFAULT, OTHER])
def test_an_exchange_waits_for_pending_work_and_copies_nothing(library, stream):
    library.current = stream
    x = nf.asarray(np.arange(4.0), device="cuda")
    with nf.track_transfers() as transfers:
        assert library.from_dlpack((x * 2)[1:]).get() == [2, 4, 6]
        imported = nf.from_dlpack(library.asarray([5.0, 6.0])) + 1
    assert repr(transfers) == "no transfers"
    assert (imported.device, np.asarray(imported).tolist()) == ("cuda:0", [6, 7])


@pytest.mark.parametrize("exported", [True, False])
def test_shared_memory_stays_coherent(library, exported):
    if exported:
        ours = nf.asarray(np.ones(3), device="cuda")
        theirs = library.from_dlpack(ours)
    else:
        theirs = library.asarray(np.ones(3))
        ours = nf.from_dlpack(theirs)
    earlier = ours * 2
    theirs.fill(5)
    ours += 1
    assert theirs.get() == [6, 6, 6]
    theirs.fill(7)
    nf.jit(lambda x: np.negative(x, out=x))(ours)
    assert theirs.get() == [-7, -7, -7] and np.asarray(earlier).tolist() == [2, 2, 2]


def test_exported_memory_is_reused_only_when_the_borrower_has_finished(library):
    library.current = OTHER
    before = nf.memory_stats("cuda").in_use
    tensor = library.from_dlpack(nf.asarray(np.ones(64), device="cuda"))
    assert nf.memory_stats("cuda").in_use > before
    tensor.fill(9)
    del tensor
    fresh = nf.asarray(np.zeros(64), device="cuda")
    nf.synchronize()
    library.synchronize()
    assert not np.asarray(fresh).any()
    del fresh
    assert nf.memory_stats("cuda").in_use == before


def test_imported_memory_lives_as_long_as_our_array(library):
    tensor = library.asarray(np.arange(6.0))
    tensor.memory = tensor.memory[1:]  # not aligned
    alive, x = weakref.ref(tensor.memory), nf.from_dlpack(tensor)[::-2]
    del tensor
    assert alive() is not None and np.asarray(x + 0).tolist() == [5, 3, 1]
    del x
    gc.collect()
    assert alive() is None


def test_tensors_that_overlap(library):
    whole = library.asarray(np.arange(40.0))
    low, high = (nf.from_dlpack(library.ndarray(part)) for part in (whole.memory[:-1], whole.memory[1:]))
    high += low
    assert whole.get() == [0, *range(1, 79, 2)]


def test_the_cuda_array_interface(library):
    x = (nf.asarray(np.arange(6.0).reshape(2, 3), device="cuda") + 1).T
    interface = x.__cuda_array_interface__
    assert (interface["version"], interface["stream"]) == (3, None)
    seen = np.asarray(types.SimpleNamespace(__array_interface__=interface))
    assert seen.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    assert not hasattr(x.to_device("cpu"), "__cuda_array_interface__")


def test_a_stream_of_zero_is_refused(library):
    with pytest.raises(ValueError, match="default stream is 1"):
        nf.asarray([1.0], device="cuda").__dlpack__(stream=0)


def test_cupy_arrays_go_into_a_jitted_function_and_come_back(library, monkeypatch):
    library.__name__ = "cupy"
    monkeypatch.setitem(sys.modules, "cupy", library)
    x = library.asarray(np.arange(4.0))
    with nf.track_transfers() as transfers:
        same, doubled, total = nf.jit(lambda x: (x, (x * 2)[::-1], x.sum()), strict=True)(x)
    assert same is x and type(doubled) is type(total) is library.ndarray
    assert (doubled.get(), total.get(), repr(transfers)) == ([6, 4, 2, 0], 6, "no transfers")
