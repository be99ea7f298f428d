"""A variable holds a short outside list in some rounds, and a new one in others."""

import numpy as np
import pytest
from oracle import check, check_rolled, outcome

import numfuse as nf


def arguments():
    return np.random.default_rng(4).integers(0, 3, 300), [3, 0], [3, 4]


def moved(state, move, start):
    row, column = state
    after = [max(row - 1, 0), column] if move == 0 else [min(row + 1, 3), column + (move == 1) * 1]
    if after[1] > 6 or (move == 2 and state == start):
        after = start
    return after


def walks(moves, start, goal):
    state, visits, hits = start, np.zeros((4, 9)), 0
    for move in moves:
        state = moved(state, int(move), start)
        visits[state[0], state[-1]] += len(state)
        visits[tuple(state)] += np.array(state).sum()
        hits += (state == goal) + 2 * (goal != state) + 4 * (state < goal)
    return visits, hits, list(state)


def until_the_goal(moves, start, goal):
    state, steps = start, 0
    while state != goal and steps < len(moves):
        state, steps = moved(state, int(moves[steps]), start), steps + 1
    return steps


def returns_it(moves, start, goal):
    state = start
    for move in moves:
        state = start if move else [1, 2]
    return state is start, state


def changes_it(moves, start, goal):
    for move in moves:
        state = start if move else [1, 2]
        state[0] += 1


def changes_the_outside_one(moves, start, goal):
    total = 0
    for move in moves:
        state = start if move else [1, 2]
        start[0] += 1
        total += state[0]
    return total


def changes_the_new_one(moves, start, goal):
    total = 0
    for move in moves:
        new = [1, 2]
        state = start if move else new
        new[0] += 5
        total += state[0]
    return total


def picks_rows_by_it(moves, start, goal):
    grid, total = np.arange(25.0).reshape(5, 5), 0.0
    for move in moves:
        total += grid[start if move else [1, 2]].sum()
    return total


def has_another_length(moves, start, goal):
    return sum(len(start if move else [1, 2, 3]) for move in moves)


@pytest.mark.parametrize("function", [walks, until_the_goal])
def test_it_is_rolled(function):
    jitted = check_rolled(function, arguments)
    moves, *_ = arguments()
    assert repr(jitted(moves, [2, 1], [0, 2])) == repr(function(moves, [2, 1], [0, 2]))


@pytest.mark.parametrize(
    "function",
    [
        returns_it,
        changes_it,
        changes_the_outside_one,
        changes_the_new_one,
        picks_rows_by_it,
        has_another_length,
    ],
)
def test_what_a_copy_would_get_wrong(function):
    check(function, arguments, strict=False)


def test_the_result_is_the_outside_list():
    moves, start, goal = arguments()
    moves[-1] = 1
    assert outcome(nf.jit(returns_it), (moves, start, goal))[1] is start
