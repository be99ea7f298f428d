"""Random loops and branches against plain Python. NUMFUSE_TEST_ROUNDS=50 runs fifty times as many."""

import os

from loop_fuzzing import check, compare_derivatives, compare_values, is_rolled
from loop_programs import LoopProgram

ROUNDS = int(os.environ.get("NUMFUSE_TEST_ROUNDS", "1"))


def programs(count, first=0, **options):
    return [LoopProgram(seed, **options) for seed in range(first, first + count * ROUNDS)]


def test_small_arrays(device):
    for program in programs(20 if device == "cpu" else 4):
        check(compare_values, program, device)


def test_most_programs_are_rolled():
    rolled = list(map(is_rolled, programs(20)))
    assert sum(rolled) > 0.5 * len(rolled)


def test_large_arrays(device):
    for program in programs(2 if device == "cpu" else 1, first=10**6, large=True):
        check(compare_values, program, device)


def test_derivatives(device):
    chosen = programs(7 if device == "cpu" else 2, first=2 * 10**6, smooth=True)
    assert sum(check(compare_derivatives, program, device) for program in chosen) > len(chosen)
