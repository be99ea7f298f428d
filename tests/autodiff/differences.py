"""Finite differences of the plain function, as the oracle for derivatives."""

import numpy as np

import numfuse as nf

STEP = 1e-4


def like(value, seed):
    rng = np.random.default_rng(seed)
    real = rng.uniform(0.5, 1.5, np.shape(value))
    return real + 1j * rng.uniform(-1, 1, np.shape(value)) if np.iscomplexobj(value) else real


def difference(function, args, directions):
    """The derivative along `directions`, to fourth order."""

    def at(step):
        return np.asarray(function(*[np.array(x + step * STEP * d) for x, d in zip(args, directions)]))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * STEP)


def assert_close(actual, expected, tolerance=1e-7):
    assert np.shape(actual) == np.shape(expected)
    assert np.all(np.isfinite(expected))
    np.testing.assert_allclose(
        actual, expected, rtol=tolerance, atol=tolerance * (1 + np.max(np.abs(expected), initial=0))
    )


def paired(cotangents, tangents):
    return sum(np.sum(np.real(cotangent * tangent)) for cotangent, tangent in zip(cotangents, tangents))


def with_breaks(function):
    """The same function, recorded on each call, and computed once before its derivative is taken."""

    def breaking(*args, **kwargs):
        result = function(*args, **kwargs)
        print(end="")
        return result if np.all(np.isfinite(result)) else None

    return breaking


def check_derivatives(function, args, device="cpu", order=2, plain=None):
    """Both modes along one random direction, for each argument. Then the same for the gradient."""
    plain = plain or function
    expected = plain(*map(np.array, args))
    weights, argnums = like(expected, 0), tuple(range(len(args)))
    directions = tuple(like(x, 1 + k) for k, x in enumerate(args))

    def both_modes(args, directions):
        value, pull = nf.vjp(function, *args)
        return value, pull(weights), nf.jvp(function, args, directions)[1]

    value, cotangents, tangent = nf.jit(both_modes, device=device)(tuple(args), directions)
    assert_close(value, expected, 1e-12)
    assert_close(tangent, difference(plain, args, directions))
    for k, cotangent in enumerate(cotangents):
        assert (np.shape(cotangent), cotangent.dtype) == (np.shape(args[k]), np.result_type(args[k]))
        alone = [direction * (j == k) for j, direction in enumerate(directions)]
        assert_close(
            paired([cotangent], [directions[k]]), paired([weights], [difference(plain, args, alone)])
        )
    if order > 1:
        gradient = nf.grad(lambda *args: np.sum(np.real(function(*args) * weights)), argnums)

        def slope(*args):
            return paired(gradient(*args), directions)

        check_derivatives(slope, args, device, order - 1)
