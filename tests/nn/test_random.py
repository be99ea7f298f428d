"""The random streams: their bits, their distributions, and that they fuse."""

import numpy as np
import pytest
from oracle import jit
from scipy import stats

import numfuse as nf
from numfuse import nn, random

N = 200_000


def splitmix(state):
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return state, z ^ z >> 31


@pytest.mark.parametrize("seed", [0, 7, 2**64 - 1])
def test_the_stream_is_splitmix64(seed, device):
    _, state = splitmix(seed)
    expected = []
    for _ in range(70):
        state, bits = splitmix(state)
        expected.append(bits)
    draws = jit(
        lambda: (random.uniform(seed, (7, 10)), random.integers(seed, 70, 0, 2**64, np.uint64)), device
    )()
    assert draws[0].ravel().tolist() == [(bits >> 11) / 2**53 for bits in expected]
    assert draws[1].tolist() == expected


DRAWS = {
    "uniform": (lambda: random.uniform(1, N, -2.0, 3.0), stats.uniform(-2, 5)),
    "uniform32": (lambda: random.uniform(1, N, dtype=np.float32), stats.uniform()),
    "normal": (lambda: random.normal(2, N, 1.0, 3.0), stats.norm(1, 3)),
    "normal32": (lambda: random.normal((2, 1), N, dtype=np.float32), stats.norm()),
    "exponential": (lambda: random.exponential(3, N, 2.0), stats.expon(0, 2)),
    "exponential32": (lambda: random.exponential(3, N, dtype=np.float32), stats.expon()),
    "integers": (lambda: random.integers(4, N, -3, 10, np.int8), stats.randint(-3, 10)),
    **{
        f"gamma {a}": (lambda a=a: random.gamma(5, N, a, 2.0), stats.gamma(a, 0, 2)) for a in (0.2, 1.0, 40.5)
    },
    **{
        f"poisson {m}": (lambda m=m: random.poisson(6, N, m), stats.poisson(m)) for m in (0.3, 9.9, 10.0, 1e6)
    },
}


@pytest.mark.parametrize("name", DRAWS)
def test_distributions_on_every_backend(name, device):
    draw, distribution = DRAWS[name]
    values = jit(draw, device, strict=True)()
    np.testing.assert_allclose(values, draw(), *[1e-5 if values.dtype == np.float32 else 1e-12] * 2)
    edges = np.unique(distribution.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 30), 0.999, 0.9999]))
    edges = edges[distribution.cdf(edges) < 1]
    expected = N * np.diff([0, *distribution.cdf(edges), 1])
    assert (
        stats.chisquare(np.bincount(np.searchsorted(edges, values), minlength=len(expected)), expected).pvalue
        > 1e-3
    )
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.01


def test_parameters_may_be_arrays():
    means = np.array([0.0, 2.0, 50.0])
    np.testing.assert_allclose(random.poisson(0, (N, 3), means).mean(0), means, 0.01)
    np.testing.assert_allclose(random.gamma(0, (N, 3), means).mean(0), means, 0.01)
    assert random.normal(0, loc=means).shape == (3,)
    assert isinstance(random.normal(0), np.float64)


def test_draws_fuse_and_a_new_seed_compiles_nothing():
    @nf.jit
    def mean_product(seed):
        x, y = random.uniform((seed, 0), N), random.uniform((seed, 1), N)
        return (x * y).mean()

    estimates = {mean_product(seed) for seed in range(5)}
    assert len(estimates) == 5 and all(abs(each - 0.25) < 0.002 for each in estimates)
    assert mean_product.cache_info().traces == 1
    (kernel,) = nf.explain(mean_product, 0).kernels
    assert kernel.bytes_moved < N / 10


def test_dropout():
    x = np.ones((400, 500), np.float32)
    y = nn.dropout(x, 0.25, 3)
    assert y.dtype == np.float32 and set(np.unique(y)) == {0, np.float32(4 / 3)}
    assert abs(y.mean() - 1) < 0.005
    assert (nn.dropout(x, 0.25, 3, training=False) == x).all() and not nn.dropout(x, 1.0, 3).any()


@pytest.mark.parametrize(
    ("message", "draw"),
    [
        ("seed is -1", lambda: random.uniform(-1, 3)),
        ("seed is 0.5", lambda: random.uniform(0.5, 3)),
        ("scale", lambda: random.normal(0, 3, 0.0, -1.0)),
        ("lam", lambda: random.poisson(0, 2, np.array([1.0, np.nan]))),
        ("alpha", lambda: random.gamma(0, 2, -1.0)),
        ("empty", lambda: random.integers(0, 2, 5, 5)),
        ("does not fit", lambda: random.integers(0, 2, 0, 300, np.uint8)),
        ("broadcast", lambda: random.normal(0, 1, np.ones(3))),
        ("rate", lambda: nn.dropout(np.ones(3), 1.5, 0)),
    ],
)
def test_errors(message, draw):
    with pytest.raises(ValueError, match=message):
        draw()
