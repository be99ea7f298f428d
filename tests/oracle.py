"""NumPy as the oracle: run a function plainly and jitted, and compare all that a caller can see."""

import dataclasses
import warnings

import numpy as np

import numfuse as nf

# On Windows, C's int and long are two scalar types of one dtype. Elsewhere this changes nothing.
_SECOND_NAMES = {np.intc: np.int32, np.uintc: np.uint32}


def jit(function, device="cpu", **options):
    return nf.jit(function, **options) if device == "cpu" else nf.jit(function, device=device, **options)


def on_host(x):
    """An `nf.Array` as the NumPy array or scalar that it stands for; anything else as it is."""
    return np.asarray(x)[() if x.scalar else ...] if isinstance(x, nf.Array) else x


def outcome(function, args):
    """The result, or the exception."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*args)
        except Exception as error:
            return error


def assert_same(actual, expected, ulps=0, atol=0, strides=True):
    """Types, dtypes, shapes, memory order and values agree. With `ulps=0`, floats have the same bits."""
    if isinstance(actual, Exception) and not isinstance(expected, Exception):
        raise actual
    assert type(actual) in (type(expected), _SECOND_NAMES.get(type(expected))), (
        f"{actual!r}, but NumPy gives {expected!r}"
    )
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    elif dataclasses.is_dataclass(expected):
        actual, expected = (list(vars(each).values()) for each in (actual, expected))
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, ulps, atol, strides)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        _assert_same_array(np.asarray(actual), np.asarray(expected), ulps, atol, strides)
    elif isinstance(expected, int | str | None):
        assert actual == expected


def _assert_same_array(actual, expected, ulps, atol, strides):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if strides and expected.size:
        long = np.array(expected.shape) > 1
        assert list(np.array(actual.strides)[long]) == list(np.array(expected.strides)[long])
    if expected.dtype.kind in "fc" and (ulps or atol):
        limits = np.finfo(expected.dtype)
        atol = max(atol, ulps * float(limits.smallest_subnormal))
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(actual, expected, rtol=ulps * float(limits.eps), atol=atol)
        return
    np.testing.assert_array_equal(actual, expected)
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def check(function, make_args, device="cpu", strict=True, calls=2, **tolerances):
    """Compare results and arguments over several calls. `make_args` gives equal, fresh ones each time."""
    jitted = jit(function, device, strict=strict)
    for _ in range(calls):
        ours, theirs = make_args(), make_args()
        assert_same(outcome(jitted, ours), outcome(function, theirs), **tolerances)
        assert_same(ours, theirs, **tolerances)
    return jitted


def check_rolled(function, make_args, **tolerances):
    """As `check`, for a function whose loops all run natively in one replay."""
    report = nf.explain(function, *make_args())
    assert report.mode == "replay", report.reason
    assert report.regions
    return check(function, make_args, strict=False, **tolerances)


class Functions(list):
    """The cases of a test, which `add` collects as a decorator."""

    def add(self, function):
        self.append(function)
        return function
