"""Check a function's results and gradient against NumPy, and against NumPy in float64 throughout."""

import types

import numpy as np

from benchmarks.engines import rebind
from benchmarks.trial import WrongResult, allowed_error, as_tuple

_WIDE_NUMPY = types.SimpleNamespace(**vars(np) | {"float32": np.float64})
_STEP = 1e-6
# Relative to the sum of the terms of a slope. In float64 the error of central differences sets it.
_SLOPE_TOLERANCES = {"float16": 1e-3, "float32": 1e-4, "float64": 1e-6}


def widened(x):
    is_float = isinstance(x, np.ndarray) and x.dtype.kind in "fc"
    return x.astype(np.result_type(x, np.float64)) if is_float else x


def precisely(function, arguments):
    return as_tuple(rebind(function, np=_WIDE_NUMPY)(*map(widened, arguments)))


def check_values(results, function, arguments):
    """Each element may agree with either answer, since NumPy's own float32 sums down a long column drift."""
    answers = zip(as_tuple(function(*arguments)), precisely(function, arguments))
    for result, (plain, precise) in zip(as_tuple(results), answers, strict=True):
        actual = np.asarray(result).astype(float)
        if actual.shape != plain.shape:
            raise WrongResult(f"the shape is {actual.shape}, but NumPy gives {plain.shape}")
        error = np.minimum(np.abs(actual - plain), np.abs(actual - precise)).max()
        if not error <= allowed_error(plain):
            raise WrongResult(f"differs from NumPy by {error:.3g}")


def check_gradient(results, function, arguments):
    """`results` are the sum of the first output, and its gradient with respect to the first argument."""
    (total, gradient), (x, *others) = map(np.asarray, results), arguments
    if (gradient.dtype, gradient.shape) != (x.dtype, x.shape):
        raise WrongResult(f"the gradient is {gradient.dtype} {gradient.shape}, not {x.dtype} {x.shape}")
    terms = precisely(function, arguments)[0]
    if not abs(total - terms.sum()) <= allowed_error(np.abs(terms).sum().astype(total.dtype)):
        raise WrongResult(f"the total is {total}, but NumPy gives {terms.sum()}")
    # Uphill in every element, so that errors do not hide in a slope that has cancelled.
    direction = np.copysign(np.random.default_rng(0).random(x.shape), gradient)
    above, below = (precisely(function, [x + step * direction, *others])[0] for step in (_STEP, -_STEP))
    slopes, claimed = (above - below) / (2 * _STEP), (gradient * direction).sum()
    if not abs(claimed - slopes.sum()) <= _SLOPE_TOLERANCES[x.dtype.name] * np.abs(slopes).sum():
        raise WrongResult(f"the gradient gives a slope of {claimed}, but differences give {slopes.sum()}")
