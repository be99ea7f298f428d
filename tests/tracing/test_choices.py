"""The data pick one of a few objects, arrays, functions or strings, and the loop stays compiled."""

import dataclasses
import types

import numpy as np
import pytest
from oracle import Functions, assert_same, check, check_rolled

import numfuse as nf


@dataclasses.dataclass
class Ball:
    centre: np.ndarray
    radius: float
    hits: int = 0

    def distance(self, point):
        return abs(point - self.centre).max() - self.radius

    def __call__(self, value):
        return value * self.radius


class Plane(Ball):
    def distance(self, point):
        return point[0] - self.radius


def arguments():
    rng = np.random.default_rng(3)
    balls = [kind(np.arange(2.0) + k, k / 4) for k, kind in enumerate([Ball, Plane, Ball, Ball])]
    return rng.integers(-40, 40, 300) / 8, rng.integers(-4, 4, 300), balls


ROLLED, LEFT = Functions(), Functions()
rolled, left = ROLLED.add, LEFT.add


@rolled
def attributes(x, picks, balls):
    total = 0.0
    for k in picks:
        total += balls[k].radius + balls[k].centre[1]
    return total


@rolled
def stores(x, picks, balls):
    for value, k in zip(x, picks):
        ball = balls[k]
        ball.hits += 1
        ball.centre[0] = value
        ball.centre += 0.125


@rolled
def methods_of_two_classes(x, picks, balls):
    return [balls[k].distance(x[i : i + 2]) + balls[k](2.0) for i, k in enumerate(picks[:-2])]


@rolled
def nearest_or_none(x, picks, balls):
    found = np.zeros(len(x))
    for i, value in enumerate(x):
        best, least = None, 2.0
        for ball in balls:
            if (distance := abs(value - ball.radius * 4)) < least:
                best, least = ball, distance
        if best is None:
            continue
        found[i] = best.radius + (best is balls[1])
    return found


@rolled
def carried_and_returned(x, picks, balls):
    current, changes = balls[0], 0
    for value, k in zip(x, picks):
        if value > current.radius:
            changes += current is not balls[k]
            current = balls[k]
    return changes, current


@rolled
def made_in_the_call(x, picks, balls):
    made = [types.SimpleNamespace(total=0.0, scale=k) for k in range(4)]
    for value, k in zip(x, picks):
        made[k].total += float(value) * made[k].scale
    return [each.total for each in made]


@rolled
def greatest_by_a_key(x, picks, balls):
    return [max(balls, key=lambda ball: -abs(ball.radius * 4 - value)).radius for value in x]


@rolled
def rows_in_a_list(x, picks, balls):
    moves, position = [np.array([k, -k]) for k in range(4)], np.zeros(2, int)
    for k in picks:
        position += moves[k]
        position = position - 2 * moves[k - 1 if k > -4 else 0][0]
    return position


@rolled
def writes_to_the_picked_array(x, picks, balls):
    rows = [np.zeros(3), np.zeros(5), np.ones(3), x[:2]]
    for i, k in enumerate(picks):
        row = rows[k]
        row[1] += i
        row *= 0.5
    return rows[:3]


@rolled
def lists_in_a_list(x, picks, balls):
    steps, counts, row, column = [[0, 1], [1, 0], [0, -1], [-1, 0]], [[0, 0, 0] for _ in range(4)], 0, 0
    for k in picks:
        down, right = steps[k]
        row, column = row + down, column + right
        counts[k][row % 3] += column
    return row, column, counts


@rolled
def appends_to_the_picked_list(x, picks, balls):
    groups = [[] for _ in range(4)]
    for i, k in enumerate(picks):
        groups[k].append(i)
    return groups


@rolled
def dicts_in_a_list(x, picks, balls):
    table = [{"gain": 1.5 * k, "name": "ab"[k % 2], "pair": (k, 0.5)} for k in range(4)]
    return [table[k]["gain"] + (table[k]["name"] == "a") + table[k]["pair"][0] for k in picks]


@rolled
def functions(x, picks, balls):
    options = (np.negative, abs, lambda v: v * 2, np.floor)
    return [options[k](value) + (np.ceil if value > 0 else np.sign)(value) for value, k in zip(x, picks)]


@rolled
def strings_as_keys(x, picks, balls):
    steps, place = {"up": 1, "down": -1, "stay": 0, "jump": 5}, 0
    for value, k in zip(x, picks):
        move = ["up", "down", "stay", "jump"][k]
        place += steps[move] + len(move) + steps["up" if value > 0 else "down"] + ("udsj"[k] == "u")
    return place


@rolled
def tuples_as_keys(x, picks, balls):
    rewards, total = {(0, 0): 1.0, (1, 2): -2, (2, 1): 0.5}, 0.0
    for i, k in enumerate(picks):
        total += rewards.get((i % 3, k % 3), 0.25) + ((k, i % 2) in rewards) + (k in picks[:2])
    return total


@rolled
def items_of_a_range(x, picks, balls):
    return [range(10, 50, 10)[k] + range(len(x))[k] for k in picks]


@rolled
def index_out_of_range(x, picks, balls):
    for i, k in enumerate(picks):
        balls[k + (i > 200)].hits += 1


@left
def none_is_used(x, picks, balls):
    for value in x:
        (balls[0] if value > 0 else balls[1] if value > -4.5 else None).hits += 1


@left
def one_lacks_the_attribute(x, picks, balls):
    things = [*balls[:3], types.SimpleNamespace()]
    for i, k in enumerate(picks):
        x[i] = things[k].radius


@left
def new_objects_outlive_their_round(x, picks, balls):
    kept = []
    for k in picks:
        kept = [[], [], [], kept][k]
        kept.append(k)
    return kept


@left
def lists_are_compared_by_value(x, picks, balls):
    rows = [[1], [1], [2], [1]]
    return [rows[k] == rows[0] for k in picks], [rows[k] is rows[0] for k in picks]


@left
def own_truth(x, picks, balls):
    class Counting:
        tests = 0

        def __bool__(self):
            self.tests += 1
            return True

    things = [Counting() for _ in range(4)]
    return sum(1 for k in picks if things[k]), [each.tests for each in things]


@pytest.mark.parametrize("function", ROLLED)
def test_it_is_rolled(function):
    check_rolled(function, arguments)


@pytest.mark.parametrize("function", LEFT)
def test_what_python_has_to_decide(function):
    check(function, arguments, strict=False)


def test_the_result_is_the_very_object():
    ours = arguments()
    _, current = nf.jit(carried_and_returned, strict=True)(*ours)
    assert any(current is each for each in ours[2])


def test_one_object_in_two_places_of_a_later_call():
    jitted = nf.jit(stores)
    jitted(*arguments())
    ours, theirs = arguments(), arguments()
    for *_, balls in (ours, theirs):
        balls[2] = balls[0]
    jitted(*ours)
    stores(*theirs)
    assert_same(ours, theirs)


class Walker:
    def __init__(self):
        self.last = None

    def step(self, u):
        self.last = self.doubled = u * 2
        self.pair = u.min(), u + 1
        return self.last * 0.25 + self.pair[1] * 0.25


@pytest.mark.parametrize("count", [0, 1, 50])
def test_attributes_that_a_round_stores_first(count):
    def walk(u, counts):
        walker = Walker()
        for _ in range(counts[0]):
            u = walker.step(u)
        return u, vars(walker) if count == 1 else hasattr(walker, "doubled"), walker.last

    def returns_it(u, counts):
        walker = Walker()
        for _ in range(counts[0]):
            u = walker.step(u)
        return walker

    u, counts = np.arange(5.0), np.array([count])
    assert_same(nf.jit(walk)(u, counts), walk(u, counts))
    assert_same(vars(nf.jit(returns_it, strict=True)(u, counts)), vars(returns_it(u, counts)))


def test_a_first_round_that_differs_only_so_is_not_compiled_apart():
    def walk(u):
        walker, time = Walker(), 0
        for _ in range(50):
            for _ in range(7):
                u = walker.step(u) * 0.5 + 0.25 - u / 8
            time += 0.5
            u = np.tanh(u) * time
        return u

    check_rolled(walk, lambda: [np.arange(5.0)], ulps=64)
    assert nf.explain(walk, np.arange(5.0)).graph_text().count("map tanh") == 1


@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_stored_number_of_either_type_needs_no_first_round_apart(count):
    def walk(walker, x, counts):
        for k in range(counts[0]):
            walker.last = 0 if x[k] < 0 else np.tanh(x[k])

    def make():
        return types.SimpleNamespace(last=None), np.arange(50) % 3 - 1.0, np.array([count])

    ours, theirs = make(), make()
    nf.jit(walk, strict=True)(*ours)
    walk(*theirs)
    assert_same(ours[0].last, theirs[0].last, ulps=2)
    assert nf.explain(walk, *make()).graph_text().count("map tanh") == 1
