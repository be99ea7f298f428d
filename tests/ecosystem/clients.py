"""Runs SciPy and scikit-learn on numfuse's arrays, and prints for each call "ok" or what went wrong.

It is a script because SciPy reads SCIPY_ARRAY_API when it is first imported.
"""

import json
import sys
import traceback

import numpy as np
import sklearn
from scipy import fft, special, stats
from scipy.cluster.vq import whiten
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import numfuse as nf

CALLS = {
    "logsumexp": lambda x, y, labels: special.logsumexp(x, axis=1),
    "zscore": lambda x, y, labels: stats.zscore(x),
    "skew": lambda x, y, labels: stats.skew(x),
    "whiten": lambda x, y, labels: whiten(x),
    "rfft": lambda x, y, labels: fft.rfft(x, axis=0),
    "PCA": lambda x, y, labels: PCA(3, svd_solver="full").fit_transform(x),
    "Ridge": lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
    "LinearDiscriminantAnalysis": lambda x, y, labels: LinearDiscriminantAnalysis().fit(x, labels).predict(x),
    "StandardScaler": lambda x, y, labels: StandardScaler().fit_transform(x),
    "MinMaxScaler": lambda x, y, labels: MinMaxScaler().fit_transform(x),
}


def compare(call, device):
    rng = np.random.default_rng(0)
    labels = rng.choice([7, -2, 30], 200)
    x = rng.standard_normal((200, 6)) * np.arange(1, 7) + labels[:, None] / 10
    args = x, x @ np.arange(6.0) + rng.standard_normal(200), labels
    arrays = [nf.asarray(each, device=device) for each in args]
    with sklearn.config_context(array_api_dispatch=True):
        result = call(*arrays)
    assert type(result) is nf.Array and result.device == arrays[0].device
    np.testing.assert_allclose(np.asarray(result), call(*args), rtol=1e-9, atol=1e-11, strict=True)
    for array, original in zip(arrays, args):
        np.testing.assert_array_equal(np.asarray(array), original)


if __name__ == "__main__":
    outcomes = dict.fromkeys(CALLS, "ok")
    for name, call in CALLS.items():
        try:
            compare(call, sys.argv[1])
        except Exception:
            outcomes[name] = traceback.format_exc()
    print(json.dumps(outcomes))
