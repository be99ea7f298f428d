"""`rvs` gives SciPy's numbers, and leaves the generator where SciPy does."""

import numpy as np
import pytest
from oracle import assert_same, outcome
from scipy import stats

import numfuse as nf

FROZEN = stats.gamma(2.5, scale=3)
COMPILED = """
stats.norm.rvs()
stats.norm.rvs(x[0], 2, 5)
stats.norm.rvs(x, x + 1, size=(2, 3))
stats.norm.rvs(x.astype(np.float32), random_state=rng)
stats.norm(x[1], 2).rvs(4)
stats.norm(scale=x).rvs(random_state=rng)
stats.uniform.rvs(-1, 2, size=len(x), random_state=7)
stats.expon.rvs(scale=x[2]) + stats.expon.rvs(loc=OFFSETS, random_state=rng)
stats.gamma.rvs(x + 1, scale=0.5)
stats.beta.rvs(2, x[1], size=3, random_state=rng)
stats.chi2.rvs(3) + stats.chi.rvs(2) + stats.rayleigh.rvs() + stats.halfnorm.rvs()
stats.t.rvs(4, size=2) + stats.laplace.rvs() + stats.logistic.rvs(size=[2])
stats.lognorm.rvs(0.5, size=3)
stats.poisson.rvs(x[2] * 20)
stats.poisson(x).rvs((2, 3))
stats.binom.rvs(10, 0.3, 2, 4)
stats.bernoulli.rvs(x / 4, random_state=rng)
stats.nbinom.rvs(3, 0.4, loc=-0.5)
FROZEN.rvs(size=2)
"""
LEFT = """
stats.norm.rvs(1, x[0], size=2)
stats.norm.rvs(1, x[0] - 1)
stats.gamma.rvs(x)
stats.binom.rvs(2.5, 0.3)
stats.binom.rvs(2.0, 0.3)
stats.norm.rvs(x[None])
stats.norm.rvs(x, size=2)
stats.norm.rvs(x[:, None], size=(3, 2))
stats.norm.rvs(np.ones((2, 3)), size=3)
stats.norm.rvs(size=0)
stats.norm.rvs(random_state="seed")
stats.cauchy.rvs(size=2)
"""


def compare(expression, strict):
    namespace = {"np": np, "stats": stats, "FROZEN": FROZEN, "OFFSETS": [1, 2], "__name__": __name__}
    exec(f"def function(x, rng):\n    return {expression}", namespace)

    def run(function):
        np.random.seed(3)
        rng = np.random.default_rng(4)
        results = [outcome(function, (np.arange(3.0), rng)) for _ in range(3)]
        return results, np.random.rand(), rng.random()

    assert_same(run(nf.jit(namespace["function"], strict=strict)), run(namespace["function"]), ulps=4)


@pytest.mark.parametrize("expression", COMPILED.strip().splitlines())
def test_it_is_compiled(expression):
    compare(expression, strict=True)


@pytest.mark.parametrize("expression", LEFT.strip().splitlines())
def test_what_is_unusual_is_scipys(expression):
    compare(expression, strict=False)
