"""Code that looks at its caller, or at how it was called, sees what it would see without `jit`."""

import collections
import copy
import dataclasses
import enum
import itertools
import pickle
import sys
import typing

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same

import numfuse as nf


def variable(name):
    return sys._getframe(1).f_locals[name]


def own_names(x):
    y = x * 2
    return dir(), y


def helper_reads_a_variable(x):
    y = x * 2
    return variable("y") + y


def query_reads_a_variable_after_its_last_use(x):
    limit = (x * 2).mean() / 2
    y = x - limit
    return len(pd.DataFrame({"a": x}).query("a > @limit")), y


def made_classes(x):
    made = [type("A", (), {}), collections.namedtuple("B", "a"), enum.Enum("C", "a b"), typing.TypeVar("D")]
    made += [
        typing.NamedTuple("E", [("a", int)]),
        typing.NewType("F", int),
        dataclasses.make_dataclass("G", []),
    ]
    return [each.__module__ for each in made], x * 2


def copied_iterators(x):
    numbers = map(abs, [-1, -2])
    return list(pickle.loads(pickle.dumps(numbers))), list(copy.deepcopy(numbers)), x * 2


def half_exhausted_zip(x):
    pairs = itertools.zip_longest([], [x * 2, x * 3])
    return next(pairs), list(pairs), list(itertools.islice(itertools.product([x], [1]), 1))


def misplaced_super(x):
    def deleted(a):
        del a
        super()

    errors = []
    for function, args in ((lambda: super(), ()), (lambda a: super(), (x * 2,)), (deleted, (x,))):
        try:
            function(*args)
        except RuntimeError as error:
            errors.append(str(error))
    return errors


def low_recursion_limit(x):
    limit = sys.getrecursionlimit()
    try:
        for depth in itertools.count(1):
            try:
                sys.setrecursionlimit(depth)
                sys.setrecursionlimit(depth + 3)
                return x * 2
            except RecursionError:
                pass
    finally:
        sys.setrecursionlimit(limit)


@pytest.mark.parametrize(
    "function",
    [
        own_names,
        helper_reads_a_variable,
        query_reads_a_variable_after_its_last_use,
        made_classes,
        copied_iterators,
        half_exhausted_zip,
        misplaced_super,
        low_recursion_limit,
    ],
)
@pytest.mark.parametrize("size", [4, 40_000])
def test_as_without_jit(function, size):
    def recorded(x):
        print(end="")
        return function(x)

    x = np.arange(float(size))
    for jitted in (nf.jit(function), nf.jit(recorded)):
        for _ in range(3):
            assert_same(jitted(x), function(x))


def test_a_class_is_made_under_grad():
    def loss(x):
        y = x * x
        return y.sum() * (collections.namedtuple("Made", "a").__module__ == __name__)

    assert_same(nf.grad(loss)(np.arange(3.0)), 2 * np.arange(3.0))
