"""Jitted functions on prepared datasets, with the same function on a dict of arrays as the oracle."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dataset_cases import BY_ROWS, PARAMETERS, WHOLE, likelihood, make_rows
from oracle import assert_same, outcome

import numfuse as nf

pytestmark = pytest.mark.usefixtures("small_blocks")
CLOSE = {"ulps": 2000, "atol": 1e-10}
ON_GPUS = ("gaussian", "likelihood", "centred", "network", "rows_back", "numbered")
ROWS = make_rows(5000)


@pytest.mark.parametrize("name", BY_ROWS)
def test_resident_and_streamed_rows_give_the_same_bits(name, device):
    if device != "cpu" and name not in ON_GPUS:
        pytest.skip("the split is the same on every device")
    jitted = nf.jit(BY_ROWS[name], strict=True)
    resident, streamed = (nf.prepare(ROWS, device=device, storage=kind) for kind in ("resident", "streaming"))
    for p in (PARAMETERS, PARAMETERS + 0.25):
        result = jitted(p, resident)
        assert_same(result, BY_ROWS[name](p, ROWS), **CLOSE)
        assert_same(jitted(p, streamed), result)


@pytest.mark.parametrize("length", [0, 1, 3])
@pytest.mark.parametrize(
    "name", ["gaussian", "softmax", "regression", "data_only", "rows_back", "transposed"]
)
def test_lengths_that_other_axes_have_too(name, length):
    rows = make_rows(length)
    actual = outcome(nf.jit(BY_ROWS[name]), (PARAMETERS, nf.prepare(rows)))
    assert_same(actual, outcome(BY_ROWS[name], (PARAMETERS, rows)), **CLOSE)


@pytest.mark.parametrize("name", WHOLE)
def test_what_mixes_rows_needs_them_resident(name):
    jitted = nf.jit(WHOLE[name], strict=True)
    assert_same(jitted(PARAMETERS, nf.prepare(ROWS)), WHOLE[name](PARAMETERS, ROWS), **CLOSE)
    with pytest.raises(nf.StreamingError, match=r"cannot be streamed.* at .*dataset_cases.py:\d+ needs all"):
        jitted(PARAMETERS, nf.prepare(ROWS, storage="streaming"))


@pytest.mark.parametrize("name", ["gaussian", "likelihood", "coherent", "stacked", "softmax"])
@pytest.mark.parametrize("transform", [nf.value_and_grad, nf.hessian])
def test_derivatives(name, transform):
    derivative = transform(BY_ROWS[name])
    result = derivative(PARAMETERS, nf.prepare(ROWS))
    assert_same(result, derivative(PARAMETERS, ROWS), ulps=1e5, atol=1e-9)
    assert_same(derivative(PARAMETERS, nf.prepare(ROWS, storage="streaming")), result)


def with_decompositions(p, d):
    values, vectors = np.linalg.eigh(np.outer(p, p) + np.diag([1.0, 2.0, 3.0]))
    centre = ((d["v"] @ abs(vectors)).sum(axis=1) * p[0]).mean()
    return ((d["x"] - centre) ** 2 * values[0]).sum() + np.linalg.slogdet(d["v"].T @ d["v"])[1]


def across_axes(p, d):
    flat = (d["m"] * p[0]).reshape(len(d["m"]), -1)
    return np.tanh(flat[:, 3:12:2]).sum(axis=0), (flat[:, 7] * flat[:, ::-1][:, 1]).sum()


@pytest.mark.parametrize("function", [with_decompositions, across_axes])
def test_several_results_of_one_call_and_views_across_axes(function):
    actual = nf.jit(function, strict=True)(PARAMETERS, nf.prepare(ROWS, storage="streaming"))
    assert_same(actual, function(PARAMETERS, ROWS), **CLOSE)


def test_mapping_over_parameters():
    many = PARAMETERS + np.linspace(0, 1, 7)[:, None]
    actual = nf.vmap(likelihood, in_axes=(0, None))(many, nf.prepare(ROWS, storage="streaming"))
    assert_same(actual, np.array([likelihood(p, ROWS) for p in many]), **CLOSE)


def network_loss(weights, data):
    hidden = np.tanh(data["m"].reshape(len(data["m"]), -1) @ weights["first"] + weights["bias"])
    return np.mean((hidden @ weights["second"] - data["y"]) ** 2)


def test_a_training_step_writes_its_parameters():
    @nf.jit
    def train(weights, data):
        loss, gradient = nf.value_and_grad(network_loss)(weights, data)
        for name in weights:
            weights[name] -= 0.1 * gradient[name]
        return loss

    def run(data):
        rng = np.random.default_rng(2)
        weights = {"first": rng.normal(size=(20, 8)) / 4, "bias": np.zeros(8), "second": rng.normal(size=8)}
        return [train(weights, data) for _ in range(3)], weights

    assert_same(run(nf.prepare(ROWS, storage="streaming")), run(ROWS), **CLOSE)


def test_several_datasets():
    def ratio(p, data, sample):
        return (likelihood(p, data) / likelihood(p, sample), np.exp(data["x"] - sample["y"].mean()).sum())

    other, jitted = make_rows(777, seed=5), nf.jit(ratio, strict=True)
    first, second = nf.prepare(ROWS), nf.prepare(other, storage="streaming")
    assert_same(jitted(PARAMETERS, first, second), ratio(PARAMETERS, ROWS, other), **CLOSE)
    assert_same(jitted(PARAMETERS, first, first), ratio(PARAMETERS, ROWS, ROWS), **CLOSE)
    third = make_rows(777, seed=6)
    assert_same(jitted(PARAMETERS, first, nf.prepare(third)), ratio(PARAMETERS, ROWS, third), **CLOSE)


def test_rows_of_two_datasets_side_by_side():
    def product(one, other):
        return one["x"] @ other["y"]

    other = make_rows(5000, seed=3)
    assert_same(nf.jit(product)(nf.prepare(ROWS), nf.prepare(other)), product(ROWS, other), **CLOSE)


def test_an_array_with_an_entry_for_each_row():
    def weighted(weights, out, data):
        out[:] = weights * data["x"]
        return (weights * np.log(data["y"])).sum()

    weights, ours, theirs = np.linspace(0, 1, 10000)[::-2], np.zeros(5000), np.zeros(5000)
    actual = nf.jit(weighted, strict=True)(weights, ours, nf.prepare(ROWS, storage="streaming"))
    assert_same((actual, ours), (weighted(weights, theirs, ROWS), theirs), **CLOSE)


def test_parameters_on_the_device(device):
    data = nf.prepare(ROWS, device=device)
    result = nf.jit(likelihood)(nf.asarray(PARAMETERS, device=device), data)
    assert result.device == data.stats.device
    assert float(result) == pytest.approx(likelihood(PARAMETERS, ROWS), rel=1e-12)


def test_a_step_on_a_gpu_sends_only_parameters(use_gpu):
    data, jitted = nf.prepare(ROWS, device=use_gpu("vulkan")), nf.jit(likelihood)
    jitted(PARAMETERS, data)
    with nf.track_transfers() as transfers:
        jitted(PARAMETERS + 1, data)
    assert transfers[nf.MemcpyDirection.HOST_TO_DEVICE].bytes < 100
    assert nf.explain(jitted, PARAMETERS, data).device == data.stats.device
    with pytest.raises(ValueError, match="runs on the device cpu, but its dataset is prepared for vulkan"):
        nf.jit(likelihood, device="cpu")(PARAMETERS, data)


def test_record_mode(device):
    seen = []

    def noisy(p, data):
        seen.append(float(data["x"].max()))
        return likelihood(p, data)

    for function in (nf.jit(noisy), nf.grad(noisy)):
        assert_same(
            function(PARAMETERS, nf.prepare(ROWS, device=device)), function(PARAMETERS, ROWS), **CLOSE
        )
        with pytest.raises(nf.StreamingError, match=r"run as Python, since .*test_dataset_functions.py"):
            function(PARAMETERS, nf.prepare(ROWS, device=device, storage="streaming"))
    assert seen == [ROWS["x"].max()] * 4


@pytest.mark.parametrize("storage", ["resident", "streaming"])
def test_errors_are_numpys(storage):
    data = nf.prepare(ROWS, storage=storage)
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        nf.jit(lambda p, data: p[data["k"]].sum())(PARAMETERS[:2], data)
    with pytest.raises(KeyError, match=r"no column 'OK'. Near names: 'ok'"):
        nf.jit(lambda data: (data["x"] * data["OK"]).sum())(data)


def test_it_cannot_be_changed():
    def overwrite(data):
        data["x"][0] = 1

    def replace(data):
        data["x"] = data["y"]

    data = nf.prepare(ROWS)
    for function, error in ((overwrite, ValueError), (replace, TypeError)):
        for run in (function, nf.jit(function)):
            with pytest.raises(error):
                run(data)
    with pytest.raises(ValueError):
        data["x"].flags.writeable = True
    assert_same(dict(data), ROWS)


def test_its_statistics_can_be_read_in_a_trace():
    @nf.jit(strict=True)
    def scaled(data):
        centred = data["x"] - data.stats.columns["x"].mean
        return (data["y"] * centred).sum() / data.stats.sum_weights + len(data) + ("x" in data)

    for rows in (ROWS, make_rows(5000, seed=9)):
        expected = np.average(rows["x"] - rows["x"].mean(), weights=rows["y"]) + 9
        assert scaled(nf.prepare(rows, weights="y", storage="streaming")) == pytest.approx(expected)


def test_datasets_of_one_form_share_a_trace_that_does_not_keep_them():
    jitted, data = nf.jit(likelihood), nf.prepare(ROWS)
    jitted(PARAMETERS, data)
    before = jitted.cache_info()
    jitted(PARAMETERS, data.bootstrap(0))
    assert jitted.cache_info().traces == before.traces
    rows = weakref.ref(data.holder)
    del data
    gc.collect()
    assert rows() is None


def test_threads_share_a_dataset():
    jitted, data = nf.jit(likelihood), nf.prepare(ROWS)
    points = [PARAMETERS + k / 16 for k in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: jitted(p, data), points)) == [jitted(p, data) for p in points]


@pytest.mark.parametrize("size", [1.0, 1e308, 1e-310])
def test_complex_quotients_near_the_ends_of_the_range(size):
    def function(p, d):
        return np.log(abs(d["top"] * p[0] / (d["bottom"] * (1 + 1j * p[1]))) ** 2).sum()

    rows = {"top": np.linspace(0.5, 1, 5000), "bottom": np.linspace(1, 1.2, 5000)}
    rows["top"][77] = rows["bottom"][77] = size
    p, data = np.array([0.9, 0.8]), nf.prepare(rows)
    rest = np.log((rows["top"] / rows["bottom"]) ** 2).sum()
    assert np.isclose(nf.jit(function)(p, data), rest + 5000 * np.log(0.81 / 1.64), rtol=1e-10)
    if size >= 1:
        np.testing.assert_allclose(nf.grad(function)(p, data), [10_000 / 0.9, -8000 / 1.64], rtol=1e-10)
