"""Other libraries as callers: SciPy, scikit-learn, xarray, and the tools that read signatures."""

import functools
import inspect
import json
import os
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import jit

import numfuse as nf


@functools.cache
def outcomes(device):
    command = [sys.executable, Path(__file__).with_name("clients.py"), device]
    done = subprocess.run(command, env=os.environ | {"SCIPY_ARRAY_API": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


SCIPY = ["logsumexp", "zscore", "skew", "whiten", "rfft"]
SCIKIT_LEARN = ["PCA", "Ridge", "LinearDiscriminantAnalysis", "StandardScaler", "MinMaxScaler"]


@pytest.mark.parametrize("name", SCIPY + SCIKIT_LEARN)
def test_a_client_gives_numpys_results(name, device):
    pytest.importorskip("sklearn")
    assert outcomes(device)[name] == "ok", outcomes(device)[name]


def anomaly(x: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """The departure from the mean."""
    return (x - x.mean(-1, keepdims=True)) * scale


@pytest.mark.parametrize("chunked", [False, True])
def test_xarray_applies_a_jitted_function(chunked, device):
    xr = pytest.importorskip("xarray")
    field = xr.DataArray(np.arange(96.0).reshape(8, 12) ** 2, {"time": range(8), "place": range(12)})
    if chunked:
        pytest.importorskip("dask.array")
        field = field.chunk(place=4)
    options = {"input_core_dims": [["time"]], "output_core_dims": [["time"]], "kwargs": {"scale": 2.0}}
    options |= {"dask": "parallelized", "output_dtypes": [float]}
    fused = xr.apply_ufunc(jit(anomaly, device, strict=True), field, **options)
    xr.testing.assert_identical(fused.compute(), xr.apply_ufunc(anomaly, field, **options).compute())


def test_xarray_holds_an_array_of_numfuse(device):
    xr = pytest.importorskip("xarray")
    field = xr.DataArray(nf.asarray(np.arange(6.0).reshape(2, 3), device=device), dims=["y", "x"])
    result = (field - field.mean("x")).transpose()
    assert type(result.data) is nf.Array and result.values.tolist() == [[-1, -1], [0, 0], [1, 1]]


def test_a_jitted_function_keeps_its_name_docstring_and_signature():
    jitted = nf.jit(anomaly)
    assert (jitted.__name__, jitted.__module__, jitted.__doc__) == ("anomaly", __name__, anomaly.__doc__)
    assert inspect.signature(jitted) == inspect.signature(anomaly)
    assert "departure from the mean" in pydoc.render_doc(jitted)
