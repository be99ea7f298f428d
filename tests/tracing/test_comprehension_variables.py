"""A variable that a comprehension reads behaves as Python's does, whether or not it has to be a cell."""

import numpy as np
import pytest
from oracle import check, check_rolled


def of_another_shape_in_each_round(x):
    for t in range(200):
        scale = x[t % 5]
        rows = [x * scale + k for k in range(3)]
        x = sum([rows[k] for k in (0, 2)]) / 4
        scale = rows = x[:2]
    return x


def a_parameter(x):
    for t in range(200):
        x = np.array([[x[j] * k + t for j in range(5)] for k in (1, 2)])[1] / 4
    return x


def read_by_a_later_closure(x):
    makers = []
    for t in range(3):
        scale = x + t
        makers += [lambda k=k: scale * k for k in range(2)]  # noqa: B023
    return [make() for make in makers]


def read_by_a_later_generator(x):
    scale = x
    items = [(scale * k for k in range(2)) for _ in range(2)]
    scale = x + 1
    return [list(each) for each in items]


def written_by_the_comprehension(x):
    total = x
    sums = [total := total + k for k in range(3)]
    return sums, total


def never_bound(x):
    if len(x) > 9:
        scale = 2
    return [scale * k for k in x[:0]], [scale * k for k in x]


def unbound_in_a_handler(x):
    try:
        scale = x[9]
    except IndexError:
        return [scale for _ in x[:0]]
    return x


def deleted(x):
    scale = x
    first = [scale * k for k in range(2)]
    del scale
    return first, [scale for _ in x[:0]]  # noqa: F821


def on_both_sides_of_a_break(x):
    for t in range(40):
        scale = x * t
        frozenset([t])
        x = np.sum([scale / (k + 50) + x for k in range(2)], axis=0) / 2
    return x, scale


def read_by_an_inner_generator(x):
    return [sum(x[j] * k for j in range(5) if x[j] < k) for k in range(300)]


def hides_an_outer_cell(x):
    k, total = x[1], 0.0
    outer = lambda: k  # noqa: E731
    for _ in range(100):
        total += sum([max(0, 1, key=lambda j: x[j] - k * j) + outer() for k in range(-50, 50)]) + k
    return total, outer()


def kept_by_closures(x):
    rounds = [[(lambda: k) for k in range(100 + t)] for t in range(2)]  # noqa: B023
    return [x * each[0]() for each in rounds]


def kept_by_the_last_closure(x):
    kept = [None]

    def keep(function):
        kept[0] = function
        return function()

    return [keep(lambda: x[k % 5] + k) for k in range(300)], kept[0]()  # noqa: B023


def start():
    return [np.arange(5.0)]


@pytest.mark.parametrize("program", [of_another_shape_in_each_round, a_parameter])
def test_a_loop_does_not_carry_it(program):
    check_rolled(program, start)


@pytest.mark.parametrize("program", [read_by_an_inner_generator, hides_an_outer_cell])
def test_a_comprehension_is_rolled_if_its_own_variable_is_a_cell(program):
    check_rolled(program, start)


@pytest.mark.parametrize(
    "program",
    [
        read_by_a_later_closure,
        read_by_a_later_generator,
        written_by_the_comprehension,
        never_bound,
        unbound_in_a_handler,
        deleted,
        kept_by_closures,
        kept_by_the_last_closure,
        on_both_sides_of_a_break,
    ],
)
def test_it_is_shared_and_unbound_as_in_python(program, eager_pieces):
    check(program, start, strict=False)
