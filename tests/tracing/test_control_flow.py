"""Loops and branches are traced once, and give what Python gives."""

import numpy as np
import pytest
from control_flow import REFUSED, ROLLED
from oracle import assert_same, jit, outcome

import numfuse as nf

COUNTS = (10, 11, 40, 0, 1, 2)


def sharing(values):
    """Which of the arrays among arguments and results are the same."""
    flat = [x for value in values for x in (value if type(value) in (tuple, list) else [value])]
    arrays = [x for x in flat if type(x) is np.ndarray]
    return [(a is b, np.shares_memory(a, b)) for a in arrays for b in arrays]


def compare(function, jitted, size, counts):
    for count in counts:
        for sign in (1, -1):
            ours, theirs = (np.arange(size, dtype=np.float32) % 5 * sign + 0.5 for _ in range(2))
            found, expected = outcome(jitted, (ours, count)), outcome(function, (theirs, count))
            assert_same((found, ours), (expected, theirs))
            assert sharing([found, ours]) == sharing([expected, theirs])


@pytest.mark.parametrize("size", [12, 3000])
@pytest.mark.parametrize("name", ROLLED)
def test_one_trace_serves_every_count(name, size, device):
    if device != "cpu" and size == 12:
        pytest.skip("the size makes a difference only to the CPU's kernels")
    jitted = jit(ROLLED[name], device, strict=True)
    compare(ROLLED[name], jitted, size, (10, 14, 40))
    assert jitted.cache_info().traces == 1
    assert nf.explain(jitted, np.ones(size, np.float32), 10).mode == "replay"


@pytest.mark.parametrize("name", ROLLED | REFUSED)
def test_any_count(name):
    function = (ROLLED | REFUSED)[name]
    compare(function, nf.jit(function), 12, COUNTS)


def test_branches_that_multiply_in_an_unrolled_loop_are_given_up():
    def function(x):
        k = 0
        while k < 6:
            x = np.sin(x) * len(str(k))  # which unrolls the loop
            k += 1
            if x[0] > k and x[1] > k:
                break
        return x

    assert "multiply" in nf.explain(function, np.ones(3)).reason
    assert_same(nf.jit(function)(np.ones(3)), function(np.ones(3)))
