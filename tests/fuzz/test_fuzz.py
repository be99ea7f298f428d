"""Random programs against NumPy. NUMFUSE_TEST_ROUNDS=50 runs fifty times as many."""

import os
import subprocess
import sys

import fuzzing
import pytest
from fuzzing import check_eagerly, check_program, digest
from random_programs import Program

import numfuse as nf
from numfuse.backends.cpu.host import find_processor

ROUNDS = int(os.environ.get("NUMFUSE_TEST_ROUNDS", "1"))


def seeds(count, first=0):
    return range(first, first + count * ROUNDS)


def digests_in_a_process(chosen, *options, **environment):
    command = [sys.executable, fuzzing.__file__, str(chosen.start), str(len(chosen)), *options]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.split()


def test_small_programs(device):
    compiled = [check_program(Program(seed), device) for seed in seeds(250 if device == "cpu" else 70)]
    assert sum(compiled) > 0.8 * len(compiled)


def test_programs_outside_jit(device):
    for seed in seeds(100 if device == "cpu" else 30):
        check_eagerly(Program(seed), device)


def test_programs_large_enough_for_several_tasks(device):
    for seed in seeds(20 if device == "cpu" else 6):
        check_program(Program(seed, large=True), device)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    threads = nf.get_num_threads()
    try:
        for seed in seeds(10):
            program, found = Program(seed, large=True), set()
            for count in (1, 2, 3):
                nf.set_num_threads(count)
                found.add(digest(program))
            assert len(found) == 1, program.source()
    finally:
        nf.set_num_threads(threads)


def test_the_interpreter_gives_the_bits_of_native_code():
    chosen = seeds(20)
    assert digests_in_a_process(chosen, "--interpret") == [digest(Program(seed)) for seed in chosen]


@pytest.mark.parametrize("level", ["avx2", "sse"])
def test_narrower_processors(level):
    try:
        find_processor(level)
    except ValueError:
        pytest.skip(f"this processor has no {level}")
    for chosen, options in ((seeds(40, first=10**6), ()), (seeds(3, first=10**6), ["--large"])):
        assert len(digests_in_a_process(chosen, *options, NUMFUSE_CPU=level)) == len(chosen)
