"""Products over rows, and within them, overflow only where NumPy's do."""

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
STEPS, LARGE = np.arange(5000.0), 2.0**600
ROWS = {
    "steps": STEPS,
    "valley": np.select(
        [STEPS == 0, STEPS == 4999, (STEPS == 3000) | (STEPS == 3001)], [1 / LARGE, 3, LARGE], 1
    ),
    "pairs": np.tile([2, 0.5], (5000, 1)),
    "sixes": np.tile([1 / LARGE, 1, 1, LARGE, LARGE, 1 / LARGE], (5000, 1)),
    "bin": np.arange(5000) % 3,
}


def over_rows(scale, data):
    return (
        (data["steps"] * scale).prod(),
        data["valley"].prod(),
        (3 - data["steps"]).prod(),
        data["steps"].sum(),
    )


def over_tables(scale, data):
    return (data["pairs"] * scale).prod(), data["pairs"].prod(0), (data["sixes"] * scale).prod()


def within_rows(scale, data):
    return (data["sixes"] * scale).prod(1).sum()


def by_index(scale, data):
    bins = np.ones(3) * scale
    np.multiply.at(bins, data["bin"], data["steps"])
    return bins


@pytest.mark.parametrize("function", [over_rows, over_tables, within_rows, by_index])
@pytest.mark.parametrize("storage", ["resident", "streaming"])
def test_products(function, storage, device):
    data = nf.prepare(ROWS, storage=storage, device=device)
    assert_same(nf.jit(function, strict=True)(1.0, data), function(1.0, ROWS))
