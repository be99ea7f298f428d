"""`explain` tells how a call runs, and changes nothing."""

import importlib
import pkgutil
import sys
import types

import numpy as np
import pytest

import numfuse as nf


def test_a_replayed_function():
    def f(x, y):
        x += 1
        return np.sort(x * y) * 2

    x = np.ones(10_000)
    report, first = nf.explain(f, x, y=x + 1), f.__code__.co_firstlineno
    assert (report.mode, report.breaks, x.max()) == ("replay", [], 1)
    assert [[source.line - first for source in kernel.lines] for kernel in report.kernels] == [[1, 2], [2]]
    assert report.kernels[1].bytes_moved == 2 * x.nbytes
    assert "fmul" in report.kernels[1].code
    assert "return np.sort(x * y) * 2" in str(report)
    assert f"in NumPy: sort at {__file__}:{first + 2}" in str(report)


def test_a_function_in_pieces_runs_on_copies():
    class Solver:
        def __init__(self):
            self.u = np.ones(100_000)

        def step(self, state, rng, stream):
            state.x += self.u * 2 + rng.random()
            self.u = self.u + state.x
            print(end="", file=stream)

    solver, state, rng = Solver(), types.SimpleNamespace(x=np.ones(100_000)), np.random.default_rng(0)
    report = nf.explain(solver.step, state, rng, sys.__stdout__)
    assert (report.mode, solver.u.max(), state.x.max()) == ("pieces", 1, 1)
    assert rng.random() == np.random.default_rng(0).random()
    assert report.breaks[0].line == Solver.step.__code__.co_firstlineno + 3
    assert "print" in report.breaks[0].reason


def test_a_function_that_stays_in_numpy():
    report = nf.explain(lambda x: x * 2 if x.sum() else x[1:], np.ones(5))
    assert (report.mode, report.kernels) == ("numpy", [])
    assert "large enough" in str(report)


def test_a_function_without_a_source_file():
    namespace = {}
    exec(compile("def f(x):\n    return x * 2", "<cell 3>", "exec"), namespace)
    assert "<cell 3>:2" in str(nf.explain(namespace["f"], np.ones(5)))


def test_explain_stays_a_function_when_its_package_is_imported():
    for module in pkgutil.iter_modules(importlib.import_module("numfuse.explain").__path__):
        importlib.import_module(f"numfuse.explain.{module.name}")
    assert nf.explain(np.exp, np.ones(3)).mode == "replay"


def test_an_argument_that_cannot_be_copied_is_named():
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    with pytest.raises(ValueError, match="copy of its Wrapper"):
        nf.explain(lambda wrapper: print(wrapper.real), Wrapper(1.5))
