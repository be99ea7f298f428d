"""Recursion goes as deep as it does without `jit`."""

import subprocess
import sys

import numpy as np
import pytest

import numfuse as nf


def plain(x, n):
    return x if n == 0 else plain(x, n - 1) + 1


@nf.jit
def decorated(x, n):
    return x if n == 0 else decorated(x, n=n - 1) + 1


@nf.jit
def branching(x, n):
    return x if x[0] >= n else branching(x + 1, n)


@nf.jit
def even(x, n):
    return x if x[0] >= n else odd(x + 1, n)


@nf.jit
def odd(x, n):
    return x if x[0] >= n else even(x + 1, n)


class Counter:
    def count(self, x, n):
        return x if n == 0 else self.count(*(x + 1, n - 1))


class Chain:
    def __init__(self, x, n):
        self.x = x if n == 0 else Chain(x + 1, n - 1).x


@pytest.mark.parametrize("size", [2, 20_000])
@pytest.mark.parametrize("function", [nf.jit(plain), decorated, branching, even, nf.jit(Counter().count)])
def test_hundreds_of_calls_deep(function, size):
    for depth in (0, 3, 650, 650):
        assert function(np.zeros(size), depth)[0] == depth


def test_through_constructors():
    assert nf.jit(lambda x: Chain(x, 250).x)(np.zeros(2))[0] == 250


def test_under_grad():
    def power(x, n):
        return x if n == 0 or x < 0 else power(x, n - 1) + x

    assert nf.grad(power)(2.0, 700) == 701


def test_endless_recursion_raises():
    with pytest.raises(RecursionError):
        decorated(np.zeros(2), -1)


def test_a_raised_limit_does_not_overflow_the_c_stack():
    script = f"""
import runpy, sys, numpy as np, numfuse as nf
names = runpy.run_path({__file__!r})
sys.setrecursionlimit(10**6)
print(*(f(np.zeros(2), 30_000)[0] for f in (nf.jit(names["plain"]), names["decorated"], names["even"])))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.split() == ["30000.0"] * 3, run.stderr


def test_recursion_on_pythons_numbers_is_not_traced_to_its_end(monkeypatch):
    from numfuse.tracing.tracer import Tracer

    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    traced, foresee = [], Tracer.foresee
    monkeypatch.setattr(Tracer, "foresee", lambda *args: traced.append(foresee(*args)))
    assert nf.jit(fibonacci)(25) == 75_025
    assert 0 < len(traced) < 20_000  # of 250,000 calls
