"""What a compiled loop cannot do is left to Python for that round alone."""

import sys
import types

import numpy as np
import pytest
from oracle import assert_same, outcome

import numfuse as nf
from numfuse.tracing.pieces.progress import Estimate, Progress

ROUNDS = 40_000


def formatted_raise(x, at):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        x[i] = total
        if i == at:
            raise ValueError(f"diverged at {i}: {total}")
    return total


def large_int(x, at):
    total = 0
    for i, value in enumerate(x):
        k = int(value) * (1 << 40 if i == at else 3)
        total += k * k // (k + 1)
        x[i] = total % 7
    return total, i, value, k


def in_a_while(x, at):
    i = total = 0
    while i < len(x):
        total += (i + 9) * (i + 9) * (1 << 60 if i == at else 0) // (1 << 40) + 1
        x[i] = total % 5
        i += 1
    return total, i


def in_an_inner_loop(x, at):
    total = 0
    for j in range(4):
        for value, other in zip(x[j::4], x[::4]):
            total += int(value * other)
            if total == at:
                raise KeyError(f"{total} in {j}")
        x[j] = -1
    return total


def in_a_helper(x, at):
    return large_int(x[::-1], at)[0] + 1


def error_after_stores(x, at, clock):
    for i in range(len(x)):
        clock.t += x[i + len(x) * (i == at)]
        x[i] = clock.t


def with_swapped_buffers(x, at):
    old, new = x[:8] + 1, x[8:16] + 2
    for i in range(len(x)):
        new[:] = (old + i) % 11
        old, new = new, old
        assert i != at, f"{old} at {i}"
    return old


def with_a_break(x, at):
    for i in range(len(x)):
        x[i] = (i + 5) ** 2 * (1 << 62 if i == at else 1) // (1 << 50)
        if i > len(x) - 9:
            break
    else:
        return None
    return i


PROGRAMS = (
    *(formatted_raise, large_int, in_a_while, in_an_inner_loop, in_a_helper, error_after_stores),
    *(with_swapped_buffers, with_a_break),
)


def run(function, at):
    x, clock = np.ones(ROUNDS), types.SimpleNamespace(t=0.0)
    takes_clock = getattr(function, "__wrapped__", function) is error_after_stores
    return outcome(function, (x, at, *[clock] * takes_clock)), x, clock.t


def lines_run_by(call):
    lines = []

    def trace(frame, event, _):
        lines.append(event)
        return trace if frame.f_code.co_filename == __file__ else None

    previous = sys.gettrace()
    sys.settrace(lambda frame, *rest: trace(frame, *rest) if frame.f_code.co_filename == __file__ else None)
    try:
        call()
    finally:
        sys.settrace(previous)
    return lines.count("line")


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_answer_is_pythons_whichever_round_fails(program):
    jitted = nf.jit(program)
    for at in (-1, 0, 1, 17, 29_999, ROUNDS - 1):
        assert_same(run(jitted, at), run(program, at))


@pytest.mark.parametrize("program", PROGRAMS)
def test_python_does_not_repeat_the_other_rounds(program):
    jitted = nf.jit(program)
    run(jitted, 29_999)
    assert lines_run_by(lambda: run(jitted, 29_999)) < ROUNDS // 20


def test_a_loop_that_fails_in_every_round_is_left_to_python(eager_pieces):
    def wide_hash(x):
        h = 1
        for i in range(len(x)):
            h = (h * 31 + i) * (1 << 62) // (1 << 61) % 1009
            x[i] = h
        return h

    ours, theirs = np.ones(ROUNDS), np.ones(ROUNDS)
    assert_same((nf.jit(wide_hash)(ours), ours), (wide_hash(theirs), theirs))
    assert 0 < eager_pieces.runs < 200


def test_a_while_that_is_left_again_and_again(eager_pieces):
    def walk(x):
        i, seen = 0, set()
        while i < len(x):
            x[i] = x[i - 1] * 0.5 + 1
            if i % 3 == 2:
                seen.add(frozenset([i]))
            i += 1
        return len(seen)

    ours, theirs = np.ones(ROUNDS), np.ones(ROUNDS)
    assert_same((nf.jit(walk)(ours), ours), (walk(theirs), theirs))


@pytest.mark.parametrize(("rounds", "is_given_up"), [(2, True), (5000, False)])
def test_a_loop_is_given_up_if_its_entries_cost_more_than_their_rounds_gain(rounds, is_given_up):
    progress = Progress()
    progress.note_rounds(Estimate(None, 1_000_000, 2000, ()), 1000)
    assert any(progress.is_often_left(rounds, 0, (entry,)) for entry in range(50)) == is_given_up
