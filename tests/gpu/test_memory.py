"""Copies, their counts, and the pool."""

import itertools
import threading

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf
from numfuse.backends.gpu import staging
from numfuse.backends.gpu.pool import size_class

Direction = nf.MemcpyDirection
DIRECTIONS = {
    (False, False): Direction.HOST_TO_HOST,
    (False, True): Direction.HOST_TO_DEVICE,
    (True, False): Direction.DEVICE_TO_HOST,
    (True, True): Direction.DEVICE_TO_DEVICE,
}
# Each takes 6 by 5 elements out of 13 by 15.
WINDOWS = [
    lambda a: a.reshape(-1)[3:33].reshape(6, 5),
    lambda a: a.reshape(-1)[:30].reshape(5, 6).T,
    lambda a: a.reshape(-1)[40:10:-1].reshape(6, 5),
    lambda a: a[1::2, ::-3],
]


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize(("from_device", "to_device"), DIRECTIONS)
def test_memcpy_moves_only_the_elements(gpu, from_device, to_device, dtype):
    numbers = np.arange(13 * 15).reshape(13, 15).astype(dtype)
    for read, write in itertools.product(WINDOWS, repeat=2):
        expected = numbers[::-1].copy()
        source = nf.asarray(numbers, device=gpu) if from_device else numbers
        target = nf.asarray(expected, device=gpu) if to_device else expected.copy()
        write(expected)[...] = read(numbers)
        with nf.track_transfers() as transfers:
            direction = nf.memcpy(write(target), read(source))
        assert direction is DIRECTIONS[from_device, to_device]
        for each in Direction:
            assert transfers[each][:2] == ((1, 30 * numbers.itemsize) if each is direction else (0, 0))
        assert_same(np.asarray(target), expected)


def test_memcpy_is_ordered_with_pending_work(device):
    a = np.arange(100.0)
    x = nf.asarray(a, device=device)
    before = x * 2
    x += 1
    nf.memcpy(x[1:], x[:-1])
    after = x * 2
    nf.memcpy(x, a)
    assert_same(np.asarray(before), a * 2)
    assert_same(np.asarray(after), np.r_[1, a[:-1] + 1] * 2)


def test_copies_between_two_devices(use_gpu, new_double):
    new_double()
    a = np.arange(60.0).reshape(6, 10)
    first, second = nf.asarray(a, device="cuda:0"), nf.asarray(np.zeros((10, 6)), device="cuda:1")
    with nf.track_transfers() as transfers:
        assert nf.memcpy(second.T[::2], first[1::2]) is Direction.DEVICE_TO_DEVICE
    assert transfers["device_to_device", "cuda:1"][:2] == (1, 240) and not transfers["HOST_TO_DEVICE"].count
    assert_same(np.asarray(second).T[::2], a[1::2], strides=False)
    assert_same(np.asarray(first.to_device(use_gpu("vulkan")) + 1), a + 1)


@pytest.mark.parametrize(
    ("dst", "src", "error", "message"),
    [
        (np.zeros(3), np.zeros(4), ValueError, r"shape \(3,\), but src has \(4,\)"),
        (np.zeros(3), np.zeros(3, "f4"), TypeError, "float64, but src is float32"),
        ([0.0], np.zeros(1), TypeError, "dst is a list"),
        (np.broadcast_to(0.0, 3), np.zeros(3), ValueError, "read-only"),
    ],
)
def test_memcpy_refuses(dst, src, error, message):
    with pytest.raises(error, match=message):
        nf.memcpy(dst, src)


def test_trackers_nest_and_give_bandwidth(gpu):
    a = np.ones(1000)
    with nf.track_transfers() as outer:
        x = nf.asarray(a, device=gpu)
        with nf.track_transfers() as inner:
            float(x[3])
    np.asarray(x)
    up = outer["host_to_device", gpu]
    assert (up.count, up.bytes, up.bandwidth) == (1, a.nbytes, a.nbytes / up.seconds)
    assert outer[Direction.DEVICE_TO_HOST][:2] == inner[Direction.DEVICE_TO_HOST][:2] == (1, 8)
    assert inner["host_to_device"].count == outer["host_to_device", "cpu"].count == 0
    with pytest.raises(ValueError, match="not a direction"):
        outer["up"]


def test_a_large_copy_is_staged_in_chunks_and_its_source_is_free_at_once(gpu):
    a = np.arange((staging._MOST_BUFFERS + 1) * staging.CHUNK // 4 + 5, dtype=np.int32)
    source = a.copy()
    x = nf.asarray(source, device=gpu)
    source[:] = 0
    assert np.array_equal(np.asarray(x), a)


@pytest.mark.parametrize("wrap", [nf.jit, lambda f: f], ids=["jit", "eager"])
def test_a_steady_loop_allocates_nothing(gpu, wrap):
    step = wrap(lambda x: x - x.mean())
    x = nf.asarray(np.ones(5000, "f4"), device=gpu)
    stats = []
    for _ in range(12):
        x = step(x)
        nf.synchronize(gpu)
        stats.append(nf.memory_stats(gpu))
    assert len(set(stats[3:])) == 1


def test_memory_returns_to_the_pool_and_then_to_the_driver(gpu):
    nf.empty_cache()
    before, nbytes = nf.memory_stats(gpu), 40 << 20
    x = nf.asarray(np.empty(nbytes, np.uint8), device=gpu)
    view = x[::2]
    del x
    assert nf.memory_stats(gpu).in_use == before.in_use + nbytes
    del view
    assert nf.memory_stats(gpu)[:2] == (before.in_use, before.reserved + nbytes)
    nf.empty_cache()
    assert nf.memory_stats(gpu).reserved == before.reserved
    assert nf.memory_stats(gpu).peak_reserved >= before.reserved + nbytes


def test_small_arrays_share_allocations(gpu):
    before = nf.memory_stats(gpu).allocations
    arrays = [nf.asarray(np.full(3, k), device=gpu) for k in range(5000)]
    assert nf.memory_stats(gpu).allocations <= before + 1
    assert [int(arrays[k][0]) for k in (0, 2500, 4999)] == [0, 2500, 4999]


def test_size_classes_waste_at_most_an_eighth():
    for nbytes in np.geomspace(4096, 1e12, 500).astype(int).tolist():
        assert nbytes <= size_class(nbytes) <= nbytes * 9 / 8


def test_threads_share_a_device(gpu):
    f, results = nf.jit(lambda x, k: (x * k).sum()), {}

    def work(k):
        x = nf.asarray(np.ones(300), device=gpu)
        results[k] = [float(f(x + 1, k)) for _ in range(10)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {k: [600.0 * k] * 10 for k in range(4)}
