"""Random programs of views, writes, masks and gathers, against finite differences.

NUMFUSE_FUZZ_GRADIENTS sets how many are run.
"""

import os
import random

import numpy as np
import pytest
from differences import assert_close, check_derivatives

import numfuse as nf

SIDE = 4
NAMES = "abcd"
# Each keeps the shape. `{x}` and `{y}` are expressions.
EXPRESSIONS = [
    "{x} + {y}",
    "{x} * {y} / 2",
    "np.sin({x}) - {y}",
    "{x} / (2 + ({y}) ** 2)",
    "np.sqrt(1 + np.square({x}))",
    "np.where(MASK, {x}, {y})",
    "np.where(MASK, np.log(np.where(MASK, 2 + np.cos({x}), -1) * 1), 0.5)",
    "np.maximum({x}, np.cos({y}) + 0.123)",
    "({x}).T",
    "({x})[::-1]",
    "({x})[INDEX]",
    "({x})[:, INDEX]",
    "({x}).reshape(2, -1)[::-1].reshape(SIDE, SIDE)",
    "({x}) * np.tanh({y}).sum(0)",
    "({x}) - ({y}).mean()",
    "({x}) * np.cos(({y})[1, 2])",
    "np.cumsum({x}, 1) / 2",
    "({x}) @ np.sin({y}) / 2",
    "np.roll({x}, 1, 0)",
    "np.concatenate([({x})[:1], ({y})[1:]])",
    "(np.exp(1j * ({x})) * ({y})).imag",
    "({x}) * np.sin({y})[MASK].mean()",
]
STATEMENTS = [
    "{v} = ({x}) * 1",
    "{v} = {w}.T",
    "{v} = {w}[::-1]",
    "{v} += np.sin({x})",
    "{v} *= np.cos({x})",
    "{v}[1:] = ({x})[:-1]",
    "{v}[:, ::2] -= ({x})[:, 1::2]",
    "{v}[2, 1] = ({x}).mean()",
    "{v}[MASK] = ({x})[MASK]",
    "{v}[INDEX] = ({x}) * 1",
    "np.add.at({v}, INDEX, np.tanh({x}))",
    "np.multiply({x}, 0.5, out={v})",
]


def make_program(seed, breaks):
    rng = random.Random(seed)

    def expression(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(NAMES)
        return f"({rng.choice(EXPRESSIONS).format(x=expression(depth - 1), y=expression(depth - 1))})"

    lines = ["c, d = np.ones((SIDE, SIDE)), a * b"]
    for _ in range(rng.randint(3, 7)):
        lines.append(rng.choice(STATEMENTS).format(v=rng.choice(NAMES), w=rng.choice(NAMES), x=expression(2)))
        lines += ["bool(TABLE.sum())"] * (breaks and rng.random() < 0.5)
    return "\n    ".join(["def program(a, b):", *lines, "return a * b + c * d"])


@pytest.mark.parametrize("seed", range(int(os.environ.get("NUMFUSE_FUZZ_GRADIENTS", 10))))
def test_program(seed):
    rng, source = np.random.default_rng(seed), make_program(seed, breaks=seed % 2)
    names = {"np": np, "SIDE": SIDE, "INDEX": rng.integers(-SIDE, SIDE, SIDE), "TABLE": np.ones(2)}
    names["MASK"] = rng.permutation(SIDE * SIDE).reshape(SIDE, SIDE) % 2 == 0
    exec(source, names)
    print(source)
    program, (a, b) = names["program"], rng.uniform(-1, 1, (2, 3, SIDE, SIDE))
    with np.errstate(invalid="ignore"):
        check_derivatives(program, [a[0], b[0].T], order=1)
        expected = np.stack([program(each.copy(), b[0].copy()) for each in a])
    assert_close(nf.vmap(program, (0, None))(a, b[0]), expected, 1e-12)
