"""The gradients serve SciPy's and iminuit's minimisers."""

import runpy
from pathlib import Path

import numpy as np


def test_both_minimisers_find_the_peak():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit_peak.py"))
    values, errors, minuit = found["fit"].x, found["errors"], found["minuit"]
    assert minuit.valid
    assert np.all(abs(values[1:] - [4, 0.5, 3]) < 4 * errors[1:])
    assert np.all(abs(values - minuit.values) < 0.1 * errors)
    np.testing.assert_allclose(minuit.errors, errors, rtol=0.01)
