"""Derivatives and batches through loops and branches that stay rolled."""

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


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes(name):
    check_both_modes(PROGRAMS[name])


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_on_a_device(name, device):
    check_both_modes(PROGRAMS[name], device)


@pytest.mark.parametrize("name", PROGRAMS)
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
