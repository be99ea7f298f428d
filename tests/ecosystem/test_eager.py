"""`nf.Array` outside `jit`: lazy, mutable, and coherent with the memory that it shares."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

# Each gives an array of numfuse and one of NumPy on the same memory.
SHARINGS = {
    "copy=False": lambda a: (nf.asarray(a, copy=False), a),
    "from_dlpack": lambda a: (nf.from_dlpack(a), a),
    "np.asarray": lambda a: (x := nf.asarray(a) + 0, np.asarray(x)),
    "np.from_dlpack": lambda a: (x := nf.asarray(a) + 0, np.from_dlpack(x)),
    "a view": lambda a: (x := nf.asarray(a) + 0, np.asarray(x[::-1])[::-1]),
    "a buffer": lambda a: (x := nf.asarray(a), np.frombuffer(memoryview(np.asarray(x)))),
    "a transpose's": lambda a: (x := nf.asarray(a), np.asarray(x.reshape(2, -1).T).T.reshape(-1)),
}
each_sharing = pytest.mark.parametrize("share", SHARINGS.values(), ids=SHARINGS)


@each_sharing
def test_a_write_on_either_side_is_seen_by_the_other(share):
    ours, theirs = share(np.arange(6.0))
    ours[0] = 10
    ours += 1
    np.multiply(ours, 2, out=ours)
    ours[np.array([1])] = 7
    assert theirs.tolist() == [22, 7, 6, 8, 10, 12]
    theirs[2] = -1
    assert float(ours[2]) == -1 and float(ours.min()) == -1


@each_sharing
def test_a_later_write_does_not_change_an_earlier_result(share):
    ours, theirs = share(np.arange(6.0))
    results = ours * 2, ours.sum(), ours[3], ours.copy(), ours[np.array([5])], np.stack([ours, ours])[1]
    theirs[:] = 100
    expected = np.arange(6.0)
    for result, values in zip(results, (expected * 2, 15, 3, expected, [5], expected)):
        np.testing.assert_array_equal(np.asarray(result), values)


def test_a_numpy_operand_is_read_at_once(device):
    x, a = nf.asarray(np.ones(5), device=device), np.arange(5.0)
    y, z = x + a, np.where(x > 0, a[::-1], 0)
    x[:] = a
    a[:] = 9
    assert [np.asarray(each).tolist() for each in (y, z, x)] == [
        [1, 2, 3, 4, 5],
        [4, 3, 2, 1, 0],
        [0, 1, 2, 3, 4],
    ]


def test_a_numpy_array_is_written_at_once(device):
    x, a = nf.asarray(np.ones(5), device=device), np.arange(5.0)
    np.add(x, 1, out=a)
    assert a.tolist() == [2] * 5
    a[1:] = x[1:] * 5
    a += x
    assert type(a) is np.ndarray and a.tolist() == [3, 6, 6, 6, 6]


def test_two_arrays_on_overlapping_memory():
    a = np.arange(8.0)
    low, high = nf.asarray(a[:6], copy=False), nf.asarray(a[2:], copy=False)
    high += low
    assert a.tolist() == [0, 1, 2, 4, 6, 8, 10, 12]


def test_views_see_writes_and_results_do_not(device):
    x = nf.asarray(np.arange(6.0), device=device) * 1
    view, before = x.reshape(2, 3).T, x + 1
    x[1] = 50
    view[0] -= 1
    assert np.asarray(view).tolist() == [[-1, 2], [50, 4], [2, 5]]
    assert np.asarray(before).tolist() == [1, 2, 3, 4, 5, 6]


def test_work_is_fused_again_once_the_memory_is_no_longer_shared():
    x = nf.asarray(np.ones(5))
    view = np.asarray(x)
    assert (x + 1).cell.value.opcode == "input"
    del view
    assert (x + 1).cell.value.opcode == "map"


def test_shared_memory_lives_as_long_as_either_side():
    a = np.arange(100.0)
    alive, x = weakref.ref(a), nf.from_dlpack(a)
    del a
    exported = np.from_dlpack(x[10:])
    del x
    gc.collect()
    assert alive() is not None and exported[0] == 10
    del exported
    assert alive() is None


def test_read_only_memory_stays_so():
    a = np.arange(4.0)
    a.flags.writeable = False
    for x in (nf.asarray(a, copy=False), nf.from_dlpack(a)):
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 1
        assert not np.from_dlpack(x).flags.writeable
    nf.from_dlpack(a, copy=True)[0] = 1
    assert a[0] == 0


def test_dlpack_copies_only_when_it_is_asked_to(device):
    x = nf.asarray(np.arange(4.0), device=device)
    exported = np.from_dlpack(x, device="cpu", copy=True)
    exported[0] = 5
    assert float(x[0]) == 0 and nf.from_dlpack(exported, device=device).device == x.device
    if x.device.startswith("vulkan"):
        with pytest.raises(BufferError, match="cannot be shared"):
            np.from_dlpack(x)
        with pytest.raises(BufferError, match="as a copy"):
            np.from_dlpack(x, device="cpu", copy=False)
        assert not hasattr(x, "__cuda_array_interface__")


def test_an_error_comes_from_its_own_line_and_loses_nothing(device):
    x = nf.asarray(np.arange(4.0), device=device)
    pending = x * 2
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        x[np.array([0, 4])] = 9
    with pytest.raises(ValueError, match="broadcast"):
        x + x[1:]
    assert np.asarray(x).tolist() == [0, 1, 2, 3] and np.asarray(pending).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_pickles_and_copies_keep_values_dtype_and_device(duplicate, device):
    a = np.arange(6, dtype="f4").reshape(2, 3)
    x = nf.asarray(a, device=device) + 1
    for original, expected in ((x.T, a.T + 1), (x.sum(), np.array(21, "f4")), (x[:0], a[:0])):
        clone = duplicate(original)
        assert type(clone) is nf.Array and clone.device == x.device
        assert_same(np.asarray(clone), expected, strides=False)
        clone[...] = 0
    assert_same(np.asarray(x), a + 1)


def test_a_long_loop_stays_short_in_memory():
    x, longest = nf.asarray(np.zeros(10)), 0
    for _ in range(3000):
        x = x * 1.0 + 1
        longest = max(longest, len(x.owner.graph.nodes))
    assert longest < 500 and np.asarray(x).tolist() == [3000] * 10


def test_threads_share_a_device(device):
    results = {}

    def work(number):
        x = nf.asarray(np.full(100, number), device=device)
        for _ in range(50):
            x[1:] += 1
            x = x + x[0] - number
        results[number] = int(x.sum())

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: 100 * number + 99 * 50 for number in range(4)}


def test_a_repeated_operation_follows_its_operands(device):
    a = np.arange(6.0).reshape(2, 3)
    for values in (a, a.astype("f4"), a.T.copy().T, a.astype("u1"), a) * 2:
        x = nf.asarray(values, device=device)
        for number in (2, 0.5, 3, -0.0):
            assert_same(np.asarray(np.maximum(x * number, 1) - x), np.maximum(values * number, 1) - values)
    with pytest.raises(OverflowError):
        nf.asarray(a, "u1", device=device) * 300


def test_an_operation_that_was_left_pending_before_runs_at_once_on_shared_memory():
    x = nf.asarray(np.ones(5))
    before, memory = x * 2.0, np.asarray(x)
    after = x * 2.0
    memory[:] = 7
    assert np.asarray(before).tolist() == np.asarray(after).tolist() == [2] * 5
