"""Times SciPy and scikit-learn on numfuse's arrays beside NumPy's, and single operations outside `jit`.

python -m benchmarks.ecosystem [--device cpu] [--only zscore PCA]
"""

import argparse
import os

os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported

import numpy as np
import sklearn
from scipy import fft, special, stats
from scipy.cluster.vq import whiten
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import numfuse as nf
from benchmarks import markdown
from benchmarks.measure import timed, warm_seconds

ROWS, COLUMNS = 200_000, 50
CALLS = {
    "logsumexp": lambda x, y, labels: special.logsumexp(x, axis=1),
    "zscore": lambda x, y, labels: stats.zscore(x),
    "skew": lambda x, y, labels: stats.skew(x),
    "whiten": lambda x, y, labels: whiten(x),
    "StandardScaler": lambda x, y, labels: StandardScaler().fit_transform(x),
    "MinMaxScaler": lambda x, y, labels: MinMaxScaler().fit_transform(x),
    "rfft": lambda x, y, labels: fft.rfft(x, axis=0),
    "PCA": lambda x, y, labels: PCA(5, svd_solver="covariance_eigh").fit_transform(x),
    "Ridge": lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
    "LinearDiscriminantAnalysis": lambda x, y, labels: LinearDiscriminantAnalysis().fit(x, labels).predict(x),
}
OPERATIONS = {
    "x[1:]": lambda x: x[1:],
    "x + x, left pending": lambda x: x + x,
    "float(x[3])": lambda x: float(x[3]),
    "float((x * x).sum())": lambda x: float((x * x).sum()),
}


def finished(call, *args):
    result = call(*args)
    nf.synchronize()
    return result


def client_rows(names, device):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, ROWS)
    x = rng.standard_normal((ROWS, COLUMNS)) * np.arange(1, COLUMNS + 1) + labels[:, None]
    plain = x, x @ rng.standard_normal(COLUMNS), labels
    ours = [nf.asarray(each, device=device) for each in plain]
    for name in names:
        expected, numpys = CALLS[name](*plain), warm_seconds(CALLS[name], *plain)
        with sklearn.config_context(array_api_dispatch=True):
            first, result = timed(finished, CALLS[name], *ours)
            np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-7, atol=1e-7)
            del result, expected
            warm = warm_seconds(finished, CALLS[name], *ours)
        yield [
            name,
            *map(markdown.duration, (numpys, warm)),
            f"{numpys / warm:.2f}",
            markdown.duration(first),
        ]


def operation_rows(device):
    arrays = np.ones(100), nf.asarray(np.ones(100), device=device)
    for name, operation in OPERATIONS.items():
        operation(arrays[1])  # which compiles
        yield [f"`{name}`", *(markdown.duration(warm_seconds(operation, x)) for x in arrays)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="*", choices=CALLS, default=list(CALLS))
    options = parser.parse_args()
    header = [f"{ROWS:,} by {COLUMNS} float64", "NumPy", "numfuse", "speed-up", "first call"]
    print(markdown.table(header, list(client_rows(options.only, options.device))), end="\n\n")
    print(markdown.table(["100 float64", "NumPy", "numfuse"], list(operation_rows(options.device))))


if __name__ == "__main__":
    main()
