"""Derivatives and batches through loops and branches that stay rolled."""

import functools
import re

import numpy as np
import pytest
from differences import assert_close, difference, like, paired
from looping import PROGRAMS, arguments

import numfuse as nf

STEPS = 9
ON_EVERY_DEVICE = ["fills_a_history", "branches_in_a_loop", "while_in_a_loop"]
NESTED = ["fills_a_history", "table", "branches_in_a_loop", "loop_in_a_branch", "appends"]
OF_UNKNOWN_LENGTH = ["triangular", "leaves_early", "while_in_a_loop"]


def rolled(function, *args, device="cpu"):
    """The result, from one trace that has kept its regions."""
    assert nf.explain(function, *args).regions
    return nf.jit(function, strict=True, device=device)(*args)


def loss_of(function):
    return lambda p, x, steps: np.sum(np.real(function(x.copy(), p, steps)) ** 2)


def batches():
    return map(np.stack, zip(*map(arguments, range(4))))


def check_both_modes(function, device="cpu"):
    args = arguments()
    weights, directions = like(function(*arguments(), STEPS), 0), (like(args[0], 1), like(args[1], 2))

    def both_modes(args, steps):
        _, pull = nf.vjp(lambda x, p: function(x, p, steps), *args)
        return pull(weights), nf.jvp(lambda x, p: function(x, p, steps), args, directions)[1]

    cotangents, tangent = rolled(both_modes, args, STEPS, device=device)
    expected = difference(lambda x, p: function(x, p, STEPS), args, directions)
    assert_close(tangent, expected)
    assert_close(paired(cotangents, directions), paired([weights], [expected]))


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ON_EVERY_DEVICE])
def test_both_modes(name):
    check_both_modes(PROGRAMS[name])


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_on_a_device(name, device):
    check_both_modes(PROGRAMS[name], device)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in NESTED + OF_UNKNOWN_LENGTH])
def test_batches(name):
    function, (x, p) = PROGRAMS[name], batches()
    expected = np.stack([function(*arguments(k), STEPS) for k in range(len(x))])
    assert_close(rolled(nf.vmap(function, (0, 0, None)), x, p, STEPS), expected, 1e-11)


@pytest.mark.parametrize("name", NESTED + OF_UNKNOWN_LENGTH)
def test_second_derivatives(name):
    loss, (x, p) = loss_of(PROGRAMS[name]), arguments()
    direction = like(p, 0)
    expected = difference(lambda p: nf.grad(loss)(p, x, STEPS), (p,), (direction,))
    assert_close(rolled(nf.hessian(loss), p, x, STEPS) @ direction, expected, 1e-6)
    twice_in_reverse = nf.grad(lambda p, steps: nf.grad(loss)(p, x, steps) @ direction)
    assert_close(twice_in_reverse(p, STEPS), expected, 1e-6)


@pytest.mark.parametrize("name", NESTED + OF_UNKNOWN_LENGTH)
def test_gradients_and_batches_commute(name):
    loss, (x, p), axes = loss_of(PROGRAMS[name]), batches(), (0, 0, None)
    expected = np.stack([nf.grad(loss)(*example, STEPS) for example in zip(p, x)])
    assert_close(rolled(nf.vmap(nf.grad(loss), axes), p, x, STEPS), expected, 1e-10)
    of_batch = nf.grad(lambda *args: nf.vmap(loss, axes)(*args).sum())
    assert_close(rolled(of_batch, p, x, STEPS), expected, 1e-10)


# The user's own rules


@nf.custom_vjp
def steep_sine(x):
    return np.sin(x)


steep_sine.defvjp(lambda x: (np.sin(x), np.cos(x)), lambda cosine, g: (2 * cosine * g,))


def with_own_rules(p, x):
    u = p
    for row in x:
        u = steep_sine(u * row) + nf.stop_gradient(u) * p
        if row[0] > 1:
            u = steep_sine(u)
    return u @ u


def with_own_rules_unrolled(p, x):
    u = p
    for row in list(x):
        u = steep_sine(u * row) + nf.stop_gradient(u) * p
        u = np.where(row[0] > 1, steep_sine(u), u)
    return u @ u


@pytest.mark.parametrize(
    "transform",
    [
        nf.grad,
        lambda f: nf.grad(lambda p, x: nf.jvp(lambda p: f(p, x), (p,), (p,))[1]),
        lambda f: lambda p, x: nf.vmap(nf.grad(f))(np.stack([p, -p]), np.stack([x, x[::-1]])),
        lambda f: nf.grad(lambda p, x: nf.vmap(f)(np.stack([p, -p]), np.stack([x, x[::-1]])).sum()),
    ],
    ids=["grad", "grad of jvp", "vmap of grad", "grad of vmap"],
)
def test_own_rules_hold_in_a_loop(transform):
    x, p = arguments(length=8)
    assert_close(rolled(transform(with_own_rules), p, x), transform(with_own_rules_unrolled)(p, x), 1e-11)


def test_zero_wins_in_a_loop():
    def masked(x):
        total = 0.0
        for row in x:
            total += np.where(row > 1, np.sqrt(row - 1), 0).sum()
        return total

    x = arguments()[0]
    assert_close(rolled(nf.grad(masked), x), np.where(x > 1, 0.5 / np.sqrt(abs(x - 1)), 0), 1e-14)


def test_a_loop_pulls_back_through_an_earlier_one():
    def repeated(p, x):
        value, pull = nf.vjp(lambda p: PROGRAMS["swaps"](x, p, len(x)), p)
        for _ in range(len(x)):
            value = pull(value)[0] + 1
        return value

    x, p = arguments()
    assert_close(rolled(repeated, p, x), repeated(p, x), 1e-12)


def test_a_function_that_is_differentiated_in_a_loop_writes_a_copy():
    def loss(p, x):
        x[0] *= p
        return np.sin(x).sum()

    def descend(p, x):
        for _ in range(len(x)):
            p = p - 0.1 * nf.grad(loss)(p, x)
        return p

    x, p = arguments()
    assert_close(rolled(descend, p, x), descend(p, x), 1e-12)
    np.testing.assert_array_equal(x, arguments()[0])


# Examples that go different ways


def counts_down(p, count, x):
    """It indexes out of range, and meets a singular matrix, in any round after its last."""
    for t in range(count):
        p = p * x[count - 1 - t] + np.linalg.solve(np.eye(3) * (count - t), p)
    return p.sum()


def test_each_example_has_its_own_count(device):
    (x, p), counts = batches(), np.array([0, 10, 3, -20])
    values, gradients = rolled(nf.vmap(nf.value_and_grad(counts_down)), p, counts, x, device=device)
    assert_close(values, [counts_down(*example) for example in zip(p, counts, x)], 1e-12)
    for gradient, start, count, rows in zip(gradients, p, counts, x):
        assert_close(gradient, [counts_down(unit, count, rows) for unit in np.eye(len(start))], 1e-12)


def test_only_a_live_example_raises():
    def walk(k, x):
        total = 0.0
        while k < len(x):
            total, k = total + x[k], k + 3
        return total

    x, mapped = np.arange(10.0), nf.vmap(walk, (0, None))
    np.testing.assert_array_equal(rolled(mapped, np.array([50, 0, 8, 9]), x), [0, 18, 8, 9])
    with pytest.raises(IndexError, match="index -80 is out of bounds"):
        mapped(np.array([50, 0, -80, 9]), x)


def test_an_error_of_the_forward_pass_is_raised():
    def picks(p, positions):
        total = 0.0
        for k in positions:
            total = np.sin(total + p[k])
        return total

    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        nf.jit(nf.grad(picks), strict=True)(np.ones(3), np.arange(12) // 3)


# Memory


def reacts(rate, u, steps):
    for t in range(steps):
        u = u + 0.1 * (np.roll(u, 1) - u) + rate * np.sin(u + t)
    return np.sum(u * u)


def reacts_until(rate, u, steps):
    t = 0
    while u[0] < 1e9:
        u = u + 0.1 * (np.roll(u, 1) - u) + rate * np.sin(u + t)
        t += 1
        if t == steps:
            break
    return np.sum(u * u)


def most_rows(function, *args):
    """The longest first axis of any matrix in the compiled program, if it is known beforehand."""
    return max(
        map(int, re.findall(r"float64\[(\d+), \d+\]", nf.explain(function, *args).graph_text())), default=0
    )


@pytest.mark.parametrize("function", [reacts, reacts_until])
def test_checkpoints_serve_every_count(function, device):
    u, gradient = np.linspace(0, 1, 2048), nf.jit(nf.grad(function), strict=True, device=device)
    for steps in (9, 16, 17, 43):
        expected = difference(functools.partial(function, u=u, steps=steps), [0.05], [0.01]) * 100
        assert_close(gradient(0.05, u, steps), expected)
    assert gradient.cache_info().traces == 1


def test_checkpoints_under_vmap():
    u, rates, counts = np.linspace(0, 1, 2048), np.array([0.05, 0.1, 0.02]), np.array([10, 31, 2])
    expected = [nf.grad(reacts)(rate, u, int(count)) for rate, count in zip(rates, counts)]
    assert_close(rolled(nf.vmap(nf.grad(reacts), (0, None, 0)), rates, u, counts), expected, 1e-11)
    assert_close(rolled(nf.vmap(nf.grad(reacts), (0, None, None)), rates, u, 31)[1], expected[1], 1e-11)


def test_memory_grows_as_the_root_in_reverse_and_not_at_all_forward():
    args = 0.05, np.ones(2048), 10_000
    assert 0 < most_rows(nf.grad(reacts), *args) <= 102
    assert most_rows(lambda r, u, steps: nf.jvp(lambda r: reacts(r, u, steps), (r,), (1.0,)), *args) == 0


@pytest.mark.parametrize("name", ["fills_a_history", "branches_in_a_loop", "table"])
def test_a_round_that_stores_a_row_moves_no_more(name):
    x, p = arguments(length=200)
    text = nf.explain(nf.grad(loss_of(PROGRAMS[name])), p, x, STEPS).graph_text()
    assert not re.search(r"\[20[01], 20[01], ", text)
    assert not re.search(r"^ +%\d+: float64\[20[01](, \d+)?\] = map", text, re.MULTILINE)
