"""The kinds of fault that array compilers tend to have, each on a first and a later call."""

import numpy as np
import pytest
from numpy_cases import CASES
from oracle import assert_same, check, jit, outcome

import numfuse as nf
from numfuse.backends.gpu.discovery import find_device

# These cannot be all kernels. The rest run under `strict`, where nothing falls back to NumPy.
NEED_NUMPY = {
    "errstate_raise_is_honoured",
    "masked_array_keeps_its_mask",
    "random_draws_are_not_merged",
    "loop_until_converged",
}
# NumPy's own math functions and sums round too, so these allow for its error and ours.
ULPS = {
    "inverse_pairs_are_not_cancelled": 1024,  # exp turns one ULP of log(1e200) into 256
    "subnormals_are_not_flushed": 4,
    "trig_of_huge_arguments": 6,
    "functions_near_zero_keep_relative_accuracy": 6,
    "complex_extremes_and_branch_cut": 6,
    "float32_sum_does_not_drift": 12,
    "where_hides_the_untaken_branch": 8,
}


def compare(function, make_args, device, strict, ulps=0):
    jitted = jit(function, device, strict=strict)
    for _ in range(2):
        ours, theirs = make_args(), make_args()
        assert_same(outcome(jitted, ours), outcome(function, theirs), ulps)
        for mine, numpys in zip(ours, theirs):
            if isinstance(numpys, np.random.Generator):
                assert mine.bit_generator.state == numpys.bit_generator.state
            else:
                assert_same(mine, numpys)
    return jitted


@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    if gpu := find_device(device):
        if name == "subnormals_are_not_flushed" and not gpu.description.features.get(
            "keeps subnormals", True
        ):
            pytest.skip("the driver flushes subnormals")
        if name == "element_offset_past_int32" and gpu.description.kind == "software":
            pytest.skip("the array spans more than the driver's largest allocation")
    make = CASES[name]
    function, args = make()
    compiled = name not in NEED_NUMPY
    jitted = compare(function, lambda: make()[1], device, compiled, ULPS.get(name, 0))
    if compiled and not isinstance(outcome(function, args), Exception):
        assert nf.explain(jitted, *make()[1]).kernels


@pytest.mark.parametrize(
    "name", ["random_draws_are_not_merged", "loop_until_converged", "boolean_mask_read_and_write"]
)
def test_a_case_that_breaks_is_fused_around_the_break_on_large_arrays(name, device):
    def make_args():
        return [np.resize(x, 300_007) if isinstance(x, np.ndarray) else x for x in CASES[name]()[1]]

    jitted = compare(CASES[name]()[0], make_args, device, strict=False)
    assert nf.explain(jitted, *make_args()).kernels


@pytest.mark.parametrize("name", ["errstate_raise_is_honoured", "masked_array_keeps_its_mask"])
def test_a_case_that_needs_numpy_gets_it_on_large_arrays(name, device):
    function, args = CASES[name]()
    check(function, lambda: [x.repeat(5000) for x in args], device, strict=False)
