"""Columns of lists, with the same function on a dict of Awkward arrays as the oracle."""

import tracemalloc

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from jagged_cases import FUNCTIONS, PARAMETERS, assert_alike, likelihood, make_events, pairs
from pyarrow import feather

import numfuse as nf

pytestmark = pytest.mark.usefixtures("small_blocks")
CLOSE = {"ulps": 2000, "atol": 1e-10}
EVENTS = make_events(2500)
STORAGES = ("resident", "streaming")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_awkward_code_runs_unchanged(name):
    jitted = nf.jit(FUNCTIONS[name], strict=True)
    resident, streamed = (jitted(PARAMETERS, nf.prepare(EVENTS, storage=kind)) for kind in STORAGES)
    assert_alike(resident, FUNCTIONS[name](PARAMETERS, EVENTS), **CLOSE)
    assert_alike(streamed, resident)


def test_selections_and_sums_on_each_device(device):
    def total(p, d):
        return ak.sum(ak.sum(d["pt"][d["pt"] > p[2]] * d["met"], axis=1) ** 2)

    events = make_events(100)
    actual = nf.jit(total, strict=True)(PARAMETERS, nf.prepare(events, device=device))
    assert_alike(actual, total(PARAMETERS, events), **CLOSE)


@pytest.mark.parametrize(
    "counts", [[0], [1], [5], [0, 0, 0], [0, 1, 0], [2, 0], [0] * 600 + [3000, 0, 2]], ids=len
)
def test_few_rows_and_uneven_lists(counts):
    def function(p, d):
        return ak.max(d["pt"] * d["met"], axis=1), d["pt"][d["eta"] > 0], ak.sum(d["pt"] * p[0])

    events = make_events(len(counts), counts=np.array(counts))
    assert_alike(nf.jit(function)(PARAMETERS, nf.prepare(events)), function(PARAMETERS, events), **CLOSE)


def differences(function, p, step=1e-5):
    return np.array([(function(p + h) - function(p - h)) / (2 * step) for h in step * np.eye(len(p))])


@pytest.mark.parametrize("function", [likelihood, pairs])
def test_derivatives(function):
    resident, streamed = (nf.prepare(EVENTS, storage=kind) for kind in STORAGES)
    gradient = nf.grad(function)
    expected = differences(lambda p: function(p, EVENTS), PARAMETERS)
    np.testing.assert_allclose(gradient(PARAMETERS, resident), expected, 1e-6, 1e-6)
    assert_alike(gradient(PARAMETERS, streamed), gradient(PARAMETERS, resident))
    expected = differences(lambda p: gradient(p, resident), PARAMETERS)
    np.testing.assert_allclose(nf.hessian(function)(PARAMETERS, streamed), expected, 1e-5, 1e-5)


def nested_loops(p, d):
    total = 0.0
    for muons in d["pt"]:
        for pt in muons:
            if pt > p[2]:
                total += pt * p[0]
    return total


def zipped_loops(p, d):
    total = 0.0
    for pt, eta, met in zip(d["pt"], d["eta"], d["met"]):
        for k, (size, angle) in enumerate(zip(pt, eta)):
            total += size * np.cos(angle * p[1]) * met * k
    return total


def reducing_loops(p, d):
    total = 0.0
    for i, pt in enumerate(d["pt"]):
        central = pt[abs(d["eta"][i]) < 1]
        total += np.sum(np.sqrt(central * p[0])) + sum(pt) * len(central)
        if ak.any(pt > p[2]):
            total += ak.max(pt * p[1])
    return total


def pair_loops(p, d):
    best = np.zeros(len(d["met"]))
    for i in range(len(d["met"])):
        pt, charge = d["pt"][i], d["charge"][i]
        for j in range(len(pt)):
            for k in range(j + 1, len(pt)):
                if charge[j] != charge[k]:
                    best[i] = max(best[i], pt[j] * pt[k] * p[1] + pt[-1])
    return best.sum()


@pytest.mark.parametrize("function", [nested_loops, pair_loops, zipped_loops, reducing_loops])
def test_loops_over_items_compile(function):
    events = make_events(60)
    data = nf.prepare(events)
    assert_alike(nf.jit(function, strict=True)(PARAMETERS, data), function(PARAMETERS, events), **CLOSE)
    assert nf.explain(function, PARAMETERS, data).mode == "replay"
    expected = differences(lambda p: nf.jit(function)(p, data), PARAMETERS)
    np.testing.assert_allclose(nf.grad(function)(PARAMETERS, data), expected, 1e-6, 1e-6)
    with pytest.raises(nf.StreamingError, match="single rows of an Awkward array"):
        nf.jit(function)(PARAMETERS, nf.prepare(events, storage="streaming"))


def test_the_rest_of_awkward_runs_on_resident_rows():
    def sorted_first(p, d):
        return ak.sum(ak.sort(d["pt"])[:, :1] * p[0])

    assert_alike(nf.jit(sorted_first)(PARAMETERS, nf.prepare(EVENTS)), sorted_first(PARAMETERS, EVENTS))
    with pytest.raises(nf.StreamingError, match="sort is not compiled for Awkward arrays"):
        nf.jit(sorted_first)(PARAMETERS, nf.prepare(EVENTS, storage="streaming"))


def test_errors_and_none_are_awkwards():
    data = nf.prepare(EVENTS)
    with pytest.raises(IndexError):
        nf.jit(lambda d: ak.sum(d["pt"][:, 0]))(data)
    for mismatched in (lambda d: d["pt"] + d["jet"], lambda d: d["pt"][d["eta"] > 0] + d["eta"]):
        with pytest.raises(ValueError, match="cannot broadcast"):
            nf.jit(mismatched)(data)
    assert nf.jit(lambda d: ak.max(d["pt"][d["pt"] < 0]))(data) is None


@pytest.mark.parametrize("storage", STORAGES)
def test_filter_and_bootstrap(storage):
    data = nf.prepare(EVENTS, storage=storage)
    passed = data.filter(lambda d: ak.max(d["pt"], axis=1) > 40)
    assert_alike(passed["jet"], EVENTS["jet"][ak.any(EVENTS["pt"] > 40, axis=1)])
    drawn = data.bootstrap(1)
    rows = np.argsort(EVENTS["met"])[np.searchsorted(np.sort(EVENTS["met"]), drawn["met"])]
    assert_alike(drawn["pt"], EVENTS["pt"][rows])
    with pytest.raises(ValueError, match="Reduce the lists"):
        data.filter(lambda d: d["pt"] > 40)


def write_root(path, events):
    with uproot.recreate(path) as file:
        file.mktree("events", {name: ak.type(x).content for name, x in events.items()})
        for start in range(0, len(events["met"]), 700):
            file["events"].extend({name: x[start : start + 700] for name, x in events.items()})


def as_table(events):
    return ak.to_arrow_table(ak.Array(events), extensionarray=False)


WRITERS = {
    "a.root": write_root,
    "a.parquet": lambda path, events: pq.write_table(as_table(events), path, row_group_size=700),
    "a.arrow": lambda path, events: feather.write_feather(as_table(events), path, chunksize=700),
}


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("name", WRITERS)
def test_files(tmp_path, name, storage):
    WRITERS[name](tmp_path / name, EVENTS)
    data = nf.prepare(tmp_path / name, list(EVENTS), storage=storage)
    assert_alike([data[name] for name in EVENTS], list(EVENTS.values()))
    assert_alike(nf.jit(pairs, strict=True)(PARAMETERS, data), pairs(PARAMETERS, EVENTS), **CLOSE)
    assert data.stats.columns["pt"][:3] == (np.float64, (None,), ak.min(EVENTS["pt"]))


@pytest.mark.parametrize("storage", STORAGES)
def test_lists_are_an_array_only_if_all_have_one_length(tmp_path, storage):
    even, uneven = [[1, 2], None, [3, 4], [5, 6]], [[1, 2], None, [3], [4]]
    muons = [[{"pt": 1.0, "q": 1}], [], None, [{"pt": None, "q": 2}, {"pt": 3.0, "q": 3}]]
    table = pa.table({"even": even, "uneven": uneven, "mu": muons, "deep": [[[1], []], [], [[2, 3]], []]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    data = nf.prepare(tmp_path, storage=storage)
    assert_alike(data["even"], np.array([[1, 2], [np.nan, np.nan], [3, 4], [5, 6]]))
    assert_alike(data["uneven"], ak.Array([[1, 2], [], [3], [4]]))
    assert_alike(data["mu.pt"], ak.Array([[1.0], [], [], [np.nan, 3.0]]))
    assert_alike(data["deep"], ak.Array(table["deep"].to_pylist()))
    assert nf.jit(lambda d: ak.sum(d["mu.q"][d["mu.pt"] > 0]) + np.nansum(d["even"]))(data) == 25


def test_long_lists_stream_within_the_budget(tmp_path):
    counts = np.where(np.arange(4000) % 100, 1, 25_000)
    pq.write_table(as_table({"x": ak.unflatten(np.ones(counts.sum()), counts)}), tmp_path / "a.parquet")
    data, total = nf.prepare(tmp_path, memory="4MB"), nf.jit(lambda d: ak.sum(ak.sum(d["x"], axis=1) ** 2))
    assert (data.stats.storage, total(data)) == ("streaming", (counts**2).sum())
    tracemalloc.start()
    total(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


@pytest.mark.parametrize("longest", [0, 200_000])
def test_cores_share_the_items_of_a_block(longest, monkeypatch):
    def function(p, d):
        return ak.sum(d["pt"] * p[0], axis=1), ak.any(d["pt"] > 60, axis=1), d["pt"][d["pt"] > p[2]]

    monkeypatch.undo()  # of the small blocks
    counts = np.random.default_rng(0).poisson(4, 80_000)
    counts[5000] = longest
    events = make_events(len(counts), counts=counts)
    actual = nf.jit(function, strict=True)(PARAMETERS, nf.prepare(events))
    assert_alike(actual, function(PARAMETERS, events), **CLOSE)
