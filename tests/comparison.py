"""Compares all that a caller can see of a case: results, arguments, errors and shared memory."""

import warnings

import numpy as np
from oracle import assert_same, outcome

import numfuse as nf
from numfuse.nested import leaves


def sharing(result, args):
    """For each array of the result: whether it can be written, and which others it is or overlaps."""
    arrays = [each for each in leaves(result) if isinstance(each, np.ndarray) and each.size]
    others = [each for each in args if isinstance(each, np.ndarray)] + arrays
    return [(a.flags.writeable, [np.shares_memory(a, other) for other in others]) for a in arrays]


def assert_close(actual, expected, eps, strides=True):
    """As `assert_same`, but floats may be off by some `eps` of the largest."""
    if isinstance(expected, tuple | list) and type(actual) is type(expected):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, eps, strides)
    elif isinstance(expected, np.ndarray | np.generic) and expected.dtype.kind in "fc":
        sizes = np.abs(expected[np.isfinite(expected)]).astype(float)
        eps = max(eps, float(np.finfo(expected.dtype).eps))
        assert_same(actual, expected, atol=16 * eps * max(1, sizes.max(initial=0)), strides=strides)
    else:
        assert_same(actual, expected, strides=strides)


def compare(case, compiled, variant):
    ours, theirs = variant.arguments(case.names), variant.arguments(case.names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        actual, expected = outcome(compiled, ours), outcome(case.function(), theirs)
    if isinstance(actual, nf.StrictError):
        raise actual
    if case.rounds or any(dtype[0] == "c" for dtype in variant.dtypes):
        eps = max(float(np.finfo(dtype).eps) if dtype[0] in "fc" else 0 for dtype in variant.dtypes)
        assert_close(actual, expected, eps)
        assert_close(ours, theirs, eps)
    else:
        assert_same(actual, expected)
        assert_same(ours, theirs)
    assert sharing(actual, ours) == sharing(expected, theirs)
    return expected
