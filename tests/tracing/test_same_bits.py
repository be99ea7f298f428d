"""A call's bits do not depend on the calls before it."""

import types

import numpy as np
import pytest

import numfuse as nf

LARGE, SMALL = np.full((200_000, 2), 0.1, np.float32), np.ones((3, 2), np.float32)
current = None


def total(x):
    sums = x.sum(axis=0)  # NumPy adds these one by one, so its bits differ from a kernel's
    return np.array(sums.tolist(), x.dtype)  # which cannot be replayed


class Holder:
    def __init__(self, x):
        self.x = x

    def total(self):
        return total(self.x)


def through_global(x):
    global current
    current = x
    return ()


WAYS = {
    "dict": (lambda d: total(d["x"]), lambda x: ({"x": x},)),
    "list": (lambda items: total(items[0][0]), lambda x: ([(x,)],)),
    "namespace": (lambda space: total(space.x), lambda x: (types.SimpleNamespace(x=x),)),
    "method": (lambda holder: holder.total(), lambda x: (Holder(x),)),
    "closure": (lambda get: total(get()), lambda x: (lambda: x,)),
    "iterator": (lambda source: total(next(source)), lambda x: (iter([x]),)),
    "global": (lambda: total(current), through_global),
    "size": (lambda n: total(np.full((n, 2), 0.1, np.float32)), lambda x: (len(x),)),
    "branch": (lambda flag: total(LARGE if flag[0] else SMALL), lambda x: (np.array([x is LARGE]),)),
}


@pytest.mark.parametrize("way", WAYS)
def test_small_calls_leave_a_large_one_as_it_was(way):
    function, arguments = WAYS[way]
    expected, jitted = nf.jit(function)(*arguments(LARGE)), nf.jit(function)
    assert not np.array_equal(expected, total(LARGE))
    for _ in range(4):
        jitted(*arguments(SMALL))
    np.testing.assert_array_equal(jitted(*arguments(LARGE)), expected)
