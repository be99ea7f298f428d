"""Warnings, and the filters that turn them into errors. Plain NumPy is the oracle."""

import itertools
import warnings

import numpy as np
import pytest
from oracle import assert_same
from scipy import special

import numfuse as nf

LARGE = 20_000


def outcome(function, *args, action="error", **which):
    """What the call gives or raises, what it warns of, and what it leaves in its arguments."""
    args = [each.copy() if isinstance(each, np.ndarray) else each for each in args]
    with warnings.catch_warnings(record=True) as issued:
        warnings.simplefilter("ignore")
        warnings.filterwarnings(action, **which)
        try:
            result = function(*args)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return result, [str(each.message) for each in issued if "encountered in" not in str(each.message)], args


def agree(plain, jitted, *args, **filter):
    (expected, *rest), (got, *got_rest) = (outcome(each, *args, **filter) for each in (plain, jitted))
    if isinstance(expected, str) or isinstance(got, str):
        assert str(got) == str(expected)
    elif expected is not None:
        np.testing.assert_allclose(got, expected, rtol=1e-5)
    assert got_rest[0] == rest[0]
    for one, other in zip(got_rest[1], rest[1]):
        np.testing.assert_allclose(one, other, rtol=1e-5)
    return expected


def unused(x):
    np.log(x)
    return x + 1


def writes(x):
    x[1] += 7
    y = np.sqrt(x)
    x[2] = 9
    return y


def in_place(x):
    x /= x
    return x * 2


def loop(x):
    for _ in range(40):
        x = x * x * 0.1 + 0.1
    return x


def caught(x):
    try:
        return np.log(x)
    except RuntimeWarning:
        return x * 0


def silenced(x):
    with np.errstate(divide="ignore"):
        y = np.log(x)
    return y * x


def scattered(x):
    np.add.at(x, np.zeros(len(x), int), x)


CASES = [
    unused,
    writes,
    in_place,
    loop,
    caught,
    silenced,
    scattered,
    lambda x: np.exp(x).sum(),
    lambda x: (x * 0 + x[0]).sum(),
    lambda x: np.cumsum(x * 0 + x[0]),
    lambda x: x.astype(np.int32),
    lambda x: x.astype(np.float32),
    lambda x: 7 // (x != 0).astype(int),
    lambda x: x @ x,
    lambda x: x.std(),
    lambda x: np.log(x[x >= 0]).sum(),
    lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0),
    lambda x: np.nanmax(x.reshape(-1, 1), axis=1),
]


def data(first, length=LARGE):
    x = np.linspace(0.5, 2, length)
    x[0] = first
    return x


def recorded(function):
    return lambda x: function(x) if x[-1] > 0 else None


@pytest.mark.parametrize("mode", ["replay", "record"])
@pytest.mark.parametrize("case", range(len(CASES)))
def test_an_error_filter_is_honoured(case, mode):
    plain = CASES[case] if mode == "replay" else recorded(CASES[case])
    jitted = nf.jit(plain, strict=mode == "replay")
    for first in (1.0, 0.0, -1.0, 1e308, np.nan, 1.0):
        agree(plain, jitted, data(first))


@pytest.mark.parametrize("plain", [writes, recorded(writes)], ids=["replay", "record"])
def test_writes_before_the_error_are_made_on_every_device(plain, device):
    x, expected = nf.asarray(data(-1), device=device), outcome(plain, data(-1))
    assert outcome(nf.jit(plain), x)[0] == expected[0]
    assert_same(np.asarray(x), expected[2][0])
    agree(plain, nf.jit(plain, device=device), data(-1))


@pytest.mark.filterwarnings("error")
def test_code_that_does_not_warn_is_compiled():
    assert nf.explain(writes, data(1)).mode == "replay"
    assert nf.explain(recorded(writes), data(1)).kernels


@pytest.mark.parametrize("plain", [unused, recorded(unused)], ids=["replay", "record"])
def test_filters_may_change_between_calls(plain):
    jitted = nf.jit(plain)
    filters = [{"action": "ignore"}, {}, {"message": "invalid"}, {"message": "divide"}, {"module": "other"}]
    filters += [{"module": __name__}, {"category": UserWarning}, {"action": "ignore"}]
    for which, length in itertools.product(filters, (10, LARGE)):
        agree(plain, jitted, data(0, length), **which)
    for modes in ({"divide": "ignore"}, {"over": "ignore"}):
        with np.errstate(**modes):
            agree(plain, jitted, data(0))


@pytest.mark.parametrize("length", [10, LARGE])
def test_a_filter_inside_the_function(length):
    def plain(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return caught(x * 2 - 0)

    for first in (1, 0, -1):
        agree(plain, nf.jit(plain), data(first, length), action="ignore")


def test_underflow_numbers_and_integer_scalars():
    def underflows(x):
        with np.errstate(all="warn"):
            return x * 1e-300

    assert "underflow" in agree(underflows, nf.jit(underflows), data(1e-300))
    jitted = nf.jit(plain := lambda x, gain: x * gain)
    for gain in (2.0, 1e300, np.inf):
        agree(plain, jitted, np.ones(4, "f4"), gain)
    jitted = nf.jit(plain := lambda x: x[0] * x[1] - x[2])
    for values in ([1, 2, 1], [200, 2, 1], [1, 1, 2]):
        agree(plain, jitted, np.array(values, np.uint8))


UFUNCS = """add subtract multiply divide floor_divide remainder fmod reciprocal square power sqrt exp
expm1 log log1p logaddexp hypot sin tan arcsin arccosh arctanh sinh spacing nextafter absolute less maximum"""


@pytest.mark.parametrize("name", UFUNCS.split())
def test_no_warning_of_a_ufunc_is_missed(name):
    ufunc, largest = getattr(np, name), np.finfo(float).max
    jitted = nf.jit(lambda *args: ufunc(*args), strict=True)
    for values in itertools.product(
        [0.0, -1, 1, 1e-320, largest, -largest, np.inf, np.nan], repeat=ufunc.nin
    ):
        args = [np.full(3, float(value)) for value in values]
        if isinstance(expected := outcome(ufunc, *args)[0], str):
            assert str(outcome(jitted, *args)[0]) == expected, values
    assert not isinstance(
        outcome(jitted, *[np.full(3, 1.0 if name == "arccosh" else 0.5)] * ufunc.nin)[0], str
    )


@pytest.mark.filterwarnings("error")
def test_derivatives_and_layers_do_not_raise():
    assert nf.grad(lambda x: np.sqrt(x).sum())(np.array([0.0, 4.0])).tolist() == [np.inf, 0.25]
    assert nf.jit(lambda x: nf.grad(lambda y: np.sqrt(y).sum())(x))(np.zeros(1)).tolist() == [np.inf]
    assert nf.jit(lambda x: nf.nn.sigmoid(x))(np.array([-1e4, 1e4])).tolist() == [0, 1]


WARNERS = [
    lambda x: np.nanmean(x, axis=1),
    lambda x: np.nanmax(x, axis=1),
    lambda x: np.nanmin(x[0]),
    lambda x: np.nanstd(x, axis=1, ddof=1),
    lambda x: np.nanmedian(x[0]),
    lambda x: x[:, :1].var(axis=1, ddof=1),
    lambda x: x[x > 5].mean(),
    lambda x: x[x > 5].std(),
    lambda x: np.mean(x[:0] * 2),
    lambda x: np.mean(x, axis=1, where=x > 0),
    lambda x: np.nanmean(x[x[:, 0] > 0], axis=1).sum(),
    lambda x: (x * 1j).astype(float),
]


@pytest.mark.parametrize("case", range(len(WARNERS)))
def test_other_warnings_are_issued_on_every_call(case):
    plain, x = WARNERS[case], data(9).reshape(100, -1)
    holed = np.where(np.arange(100)[:, None] == 0, np.nan, x)
    for each in (plain, lambda x: plain(x) if x[-1, -1] > 0 else None):
        jitted = nf.jit(each)
        for values in (x, holed, holed, x):
            agree(each, jitted, values, action="always")
        agree(each, jitted, holed)


def test_a_warning_names_the_users_line(device):
    x = nf.asarray(np.full(3, np.nan), device=device)
    for function in (lambda x: np.nanmean(x), nf.jit(lambda x: np.nanmean(x), strict=True)):
        with pytest.warns(RuntimeWarning, match="Mean of empty slice") as issued:
            function(x)
        assert issued[0].filename == __file__


@pytest.mark.parametrize("length", [2, LARGE])
def test_scipys_errstate_is_honoured(length):
    def inside(x):
        with special.errstate(singular="raise"):
            return special.gammaln(x * 2)

    x, jitted = data(0, length), nf.jit(plain := lambda x: special.gammaln(x))
    for action in ("ignore", "raise", "warn", "ignore"):
        with special.errstate(singular=action):
            agree(plain, jitted, x, action="always")
    assert "SpecialFunctionError" in agree(inside, nf.jit(inside), x, action="always")


def test_a_warning_about_constants_is_issued_by_a_replay():
    jitted = nf.jit(plain := lambda x: x + np.mean([]))
    outcome(jitted, data(1), action="ignore")
    agree(plain, jitted, data(1), action="always")
