"""Every path of the GPU schedule gives NumPy's answer."""

import copy

import pytest
from gpu_cases import CASES
from oracle import assert_same

import numfuse as nf


@pytest.mark.parametrize("name", CASES)
def test_case(name, gpu):
    function, *arguments = CASES[name]
    ours, theirs = (arguments if name == "packed records" else copy.deepcopy(arguments) for _ in range(2))
    assert_same(nf.jit(function, device=gpu, strict=True)(*ours), function(*theirs), ulps=64, atol=1e-4)
    assert_same(ours, theirs, ulps=64, atol=1e-4)
