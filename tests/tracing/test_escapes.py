"""What a compiled call hands to NumPy, to unknown code and to its caller is what plain Python would."""

import itertools
import sys
import types

import numpy as np
import pytest

import numfuse as nf

X = np.arange(1.0, 4.0)


def reads_by_name(x):
    args, value = np.ones((1, 2)), np.zeros((1, 2))  # noqa: F841
    return np.asarray(np.r_["args, value"]) * x[0]


def reads_by_name_in_rows(x):
    function, kwargs = np.ones((1, 2)), np.zeros((1, 2))  # noqa: F841
    return np.asarray(np.c_["function; kwargs"]) * x[0]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("function", [reads_by_name, reads_by_name_in_rows])
def test_a_string_key_reads_the_callers_variables(function):
    np.testing.assert_array_equal(nf.jit(function)(X), function(X), strict=True)


VIEWS = {
    "flip": lambda a: np.flip([1.5, 0.0, 2.0]),
    "flip of a parameter": lambda a: np.flip([a, 0.0, 2.0]),
    "broadcast": lambda a: np.broadcast_to([1.5, 0.0], (3, 2)),
    "diagonal": lambda a: np.diagonal([[1.5, 0.0], [2.0, a]]),
    "rot90": lambda a: np.rot90([[1, 2, 3], [4, 5, 6]]),
    "real": lambda a: np.real([1j, 2.0]),
    "windows": lambda a: np.lib.stride_tricks.sliding_window_view([1.0, 2.0, 3.0], 2),
    "columns": lambda a: np.split([[1.0, 2.0], [3.0, 4.0]], [1], axis=1)[1],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_of_a_constant_keeps_its_strides(view):
    def function(a):
        made = view(a)
        return made, made.strides

    jitted = nf.jit(function, strict=True)
    for a in (1.0, 2.0):
        (actual, strides), (expected, _) = jitted(a), function(a)
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert strides == actual.strides == expected.strides
        assert actual.flags.writeable == expected.flags.writeable
        if actual.flags.writeable:
            actual[...] = 7  # which the next call must not see


def test_views_of_one_constant_share_its_memory():
    def function(x):
        head, _, whole = np.split([1.0, 2.0, 3.0], [2, 0])
        head[0] = x[2]
        return whole

    np.testing.assert_array_equal(nf.jit(function)(X), function(X))


def double(x):
    return x * 2


jitted_double = nf.jit(double)


@pytest.mark.parametrize(
    "make",
    [lambda: nf.jit(double), lambda: nf.jit(strict=True)(double), lambda: nf.jit(lambda x: x * 2)],
    ids=["call", "decorator", "lambda"],
)
def test_a_jitted_function_can_be_returned(make):
    (made,) = nf.jit(lambda: [make()])()
    assert type(made) is nf.Jitted and made.strict == make().strict
    np.testing.assert_array_equal(made(X), X * 2)


def test_a_jitted_function_is_not_the_plain_one():
    def function():
        made = nf.jit(double)
        both = (made, jitted_double)
        return [(f is double, isinstance(f, nf.Jitted), f.__name__, callable(f), bool(f)) for f in both]

    assert nf.jit(function)() == function()
    assert nf.jit(lambda: (jitted_double, double), strict=True)() == (jitted_double, double)
    assert nf.jit(lambda: (double, jitted_double), strict=True)() == (double, jitted_double)


def test_jitted_functions_still_fuse_with_their_caller():
    def function(x, given):
        return nf.jit(double)(x) + jitted_double(x) + nf.jit(double).__call__(x) + (given or double)(x)

    report = nf.explain(function, X, jitted_double)
    assert (report.mode, len(report.kernels)) == ("replay", 1)
    np.testing.assert_array_equal(nf.jit(function)(X, jitted_double), X * 8)


def unknown(extract, holder):
    """It cannot be hooked, as it looks at its frame. It gives the type that it sees."""
    sys._getframe()
    return type(extract(holder))


class Box:
    def __init__(self, item):
        self.item = item


class Slotted:
    __slots__ = ("item",)

    def __init__(self, item):
        self.item = item


def in_namespace(item):
    space = types.SimpleNamespace()
    space.item = item
    return space


def appended_later(item):
    items = []
    iterator = iter(items)
    items.append(item)
    return iterator


HOLDERS = {
    "attribute": (Box, lambda box: box.item),
    "slot": (Slotted, lambda box: box.item),
    "namespace": (in_namespace, lambda box: box.item),
    "nested": (lambda a: [Box({"a": Slotted((a,))})], lambda held: held[0].item["a"].item[0]),
    "method": (lambda a: Box(a).__init__, lambda method: method.__self__.item),
    "exception": (ValueError, lambda error: error.args[0]),
    "iter": (lambda a: iter([a]), next),
    "appended later": (appended_later, next),
    "rows": (lambda a: iter(a[None]), next),
    "generator": (lambda a: (each for each in [a]), next),
    "zip": (lambda a: zip([a], [1]), lambda pairs: next(pairs)[0]),
    "map": (lambda a: map(lambda k: a, [1]), next),  # noqa: C417
    "chain": (lambda a: itertools.chain([], (a,)), next),
    "repeat": (itertools.repeat, next),
    "product": (lambda a: itertools.product([a], [1]), lambda pairs: next(pairs)[0]),
    "tee": (lambda a: itertools.tee([a])[1], next),
}


@pytest.mark.parametrize(("hold", "extract"), HOLDERS.values(), ids=HOLDERS)
def test_unknown_code_sees_real_arrays_under_grad(hold, extract):
    seen = []

    def loss(p):
        seen.append(unknown(extract, hold(np.ones(3) * 2)))
        return (p * p).sum()

    np.testing.assert_array_equal(nf.grad(loss)(X), X * 2)
    assert seen == [np.ndarray]


def test_unknown_code_leaves_differentiated_attributes_alone():
    def loss(p):
        box = Box(np.ones(3) * 2)
        box.square = p * p
        assert unknown(lambda box: box.item, box) is np.ndarray
        return (box.square * box.item).sum()

    np.testing.assert_array_equal(nf.grad(loss)(X), X * 4)


@pytest.mark.parametrize("kind", [ValueError, StopIteration])
def test_an_exception_holds_the_array_itself_under_grad(kind):
    def loss(p):
        weights, square = np.ones(3) * 2, p * p
        try:
            raise kind(weights, square)
        except kind as error:
            error.args[0][0] = 5
            assert error.args[0] is weights and "9." in str(error)
            return (error.args[1] * weights).sum()

    def failing(p):
        raise kind(p * 2)

    np.testing.assert_array_equal(nf.grad(loss)(X), X * [10, 4, 4])
    with pytest.raises(kind) as raised:
        nf.grad(failing)(X)
    (held,) = raised.value.args
    assert type(held) is np.ndarray and held.flags.writeable
    np.testing.assert_array_equal(held, X * 2)
