"""Prepared datasets: a fit's step beside JAX and laddu, the cost of blocks, and streaming.

python -m benchmarks.datasets [shapes couplings peaks decay blocks lists toys text streaming]
"""

import os
import statistics
import sys
import tempfile

import numpy as np

from benchmarks.likelihoods import MODELS
from benchmarks.markdown import duration, machine, megabytes, number, table, version
from benchmarks.measure import fresh_process, peak_bytes, timed, warm_seconds

BUDGET = 48 << 20
FILES = 10


def with_numfuse(model, rows):
    import numfuse as nf

    datasets, step = [nf.prepare(each) for each in rows], nf.value_and_grad(model.function(np))
    return lambda p: step(p, *datasets)


def with_jax(model, rows):
    import jax

    datasets, step = jax.device_put(rows), jax.jit(jax.value_and_grad(model.function(jax.numpy)))
    return lambda p: jax.device_get(step(p, *datasets))


def with_laddu(model, rows):
    import laddu

    names = [f"p{k:02}" for k in range(len(model.parameters))]
    parameters = [laddu.parameter(name, initial=value) for name, value in zip(names, model.parameters)]
    datasets = [laddu.Dataset.from_arrays(p4s={}, scalars=each) for each in rows]
    term = model.in_laddu(laddu, parameters, *datasets)
    likelihood = laddu.Likelihood([term], execution=laddu.Execution("jit", precision="f64"))
    order = np.array([names.index(name) for name in likelihood.parameter_names])

    def step(p):
        value, gradient = likelihood.value_and_gradient(p[order])
        return value / 2, np.asarray(gradient)[order.argsort()] / 2  # it has -2 ln L

    return step


ENGINES = {"numfuse": with_numfuse, "jax": with_jax, "laddu": with_laddu}


def time_fit(engine, name):
    """From NumPy arrays to the first value and gradient, imports aside, and then a later step."""
    __import__("numfuse.datasets" if engine == "numfuse" else engine)
    if engine == "jax":
        sys.modules["jax"].config.update("jax_enable_x64", True)
    model = MODELS[name]
    rows, p = model.rows(), np.array(model.parameters)
    preparing, step = timed(ENGINES[engine], model, rows)
    first, (_, gradient) = timed(step, p)
    return preparing + first, warm_seconds(step, p * 1.01), np.asarray(gradient)


def time_second_run(name, folder):
    """The first step of a script whose kernels are in the disk cache from its last run."""
    os.environ["NUMFUSE_CACHE_DIR"] = folder
    return time_fit("numfuse", name)[0]


def fits(names):
    rows = []
    for name in names:
        results = []
        for engine in ENGINES:
            with fresh_process() as run:
                results.append(run(time_fit, engine, name))
        firsts, steps, gradients = zip(*results)
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                with fresh_process() as run:
                    again = run(time_second_run, name, folder)
        for gradient in gradients[1:]:
            np.testing.assert_allclose(gradient, gradients[0], rtol=1e-7)
        gain = f"{number(min(steps[1:]) / steps[0])}x"
        target = f"{MODELS[name].target}x"
        rows.append(
            [MODELS[name].title, *map(duration, steps), gain, target, *map(duration, (*firsts, again))]
        )
    print(
        table(
            ["Step", *ENGINES, "Gain", "Target", *(f"First: {name}" for name in ENGINES), "numfuse, cached"],
            rows,
        ),
        "\n",
    )


def logistic(p, data):
    return np.logaddexp(0, -data["label"] * (data["features"] @ p)).sum()


def cauchy(p, data):
    return np.log1p(((data["x"] - p[0]) * p[1]) ** 2).sum()


def distance(p, data):
    return abs(data["x"] - p[0]).sum()


def mixture(p, data):
    distances = ((data["points"][:, None, :] - p[:18].reshape(6, 3)) ** 2).sum(axis=2)
    return -np.log(np.exp(-0.5 * distances).sum(axis=1)).sum()


def blocks():
    """Nothing here can be cached or collapsed, so this shows what running in blocks costs."""
    import numfuse as nf

    rng, length = np.random.default_rng(0), 1_000_000
    arrays = {"x": rng.normal(size=length), "label": rng.choice([-1.0, 1.0], length)}
    arrays |= {"features": rng.normal(size=(length, 20)), "points": rng.normal(size=(length, 3))}
    data, p, rows = nf.prepare(arrays), rng.normal(size=20), []
    for function in (distance, cauchy, logistic, mixture):
        step = nf.value_and_grad(function)
        rows.append([function.__name__, *(duration(warm_seconds(step, p, each)) for each in (data, arrays))])
    print(table(["Value and gradient", "Prepared", "Dict of arrays"], rows), "\n")


def lists():
    """The same functions on a prepared dataset, and on a dict of Awkward arrays."""
    import awkward as ak

    import numfuse as nf

    rng = np.random.default_rng(0)
    counts = rng.poisson(4, 500_000)
    pt, eta = (
        ak.unflatten(x, counts) for x in (rng.exponential(25, counts.sum()), rng.normal(size=counts.sum()))
    )
    functions = {
        "Sum of the items that pass a cut": lambda cut, d: ak.sum(d["pt"][d["pt"] > cut]),
        "Each row's sum of those that pass two": lambda cut, d: ak.sum(
            d["pt"][(d["pt"] > cut) & (abs(d["eta"]) < 2.4)], axis=1
        ),
        "Each row's sum of scaled items": lambda scale, d: ak.sum(d["pt"] * scale, axis=1),
        "Rows with any item that passes": lambda cut, d: ak.sum(ak.any(d["pt"] > cut, axis=1)),
        "The items that pass, as lists": lambda cut, d: d["pt"][d["pt"] > cut],
    }
    arrays, rows = {"pt": pt, "eta": eta}, []
    data = nf.prepare(arrays)
    for title, function in functions.items():
        ours, theirs = warm_seconds(nf.jit(function), 20.0, data), warm_seconds(function, 20.0, arrays)
        rows.append([title, duration(ours), duration(theirs), f"{number(theirs / ours)}x"])
    print(table([f"{len(counts):,} rows, {counts.sum():,} items", "numfuse", "Awkward", "Gain"], rows), "\n")


def toys():
    """Each toy has a length that none had before."""
    import numfuse as nf

    rng, step, p = np.random.default_rng(0), nf.value_and_grad(cauchy), np.array([0.1, 1.2])
    samples = [{"x": rng.normal(size=length)} for length in rng.permutation(np.arange(4900, 5100))]
    calls = {"Prepared": lambda rows: step(p, nf.prepare(rows)), "Dict of arrays": lambda rows: step(p, rows)}
    times = [statistics.median(timed(call, rows)[0] for rows in samples) for call in calls.values()]
    print(table(["About 5,000 new rows", *calls], [["Value and gradient", *map(duration, times)]]), "\n")


def text():
    import pandas as pd

    import numfuse as nf

    table_of = pd.DataFrame(np.random.default_rng(0).normal(size=(300_000, 6)), columns=[*"abcdef"])
    with tempfile.TemporaryDirectory() as folder:
        table_of.to_csv(path := os.path.join(folder, "rows.csv"), index=False)
        times = [duration(warm_seconds(read, path)) for read in (nf.prepare, pd.read_csv)]
        title = f"{megabytes(os.path.getsize(path))} of CSV"
    print(table([title, "numfuse", version("pandas")], [["Reading", *times]]), "\n")


def streamed_likelihood(p, data):
    density = p[0] * np.exp(-0.5 * ((data["a"] - p[1]) / p[2]) ** 2) + data["b"] ** 2 + p[3] * data["c"] ** 2
    return -np.log(density).sum()


def write_files(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    for k in range(FILES):
        columns = {name: rng.normal(size=BUDGET // 24) for name in "abc"}
        pq.write_table(pa.table(columns), os.path.join(folder, f"{k}.parquet"))


def time_streaming(folder):
    import pyarrow.parquet as pq

    import numfuse as nf

    def read(use_threads, options):
        for name in sorted(os.listdir(folder)):
            for batch in pq.ParquetFile(os.path.join(folder, name), **options).iter_batches(
                use_threads=use_threads
            ):
                [column.to_numpy() for column in batch.columns]

    step, p = nf.value_and_grad(streamed_likelihood), np.array([0.5, 0.1, 1.2, 0.3])
    step(p, nf.prepare({name: np.ones(1 << 17) for name in "abc"}, storage="streaming"))  # loads the compiler
    nf.prepare(os.path.join(folder, "0.parquet"), storage="streaming")  # imports the reader's modules
    peak = peak_bytes(lambda: step(p, nf.prepare(folder, memory=BUDGET)))
    data = nf.prepare(folder, memory=BUDGET)
    assert data.stats.storage == "streaming"
    step_peak = peak_bytes(step, p, data)
    unbuffered = {"buffer_size": 16 << 10, "pre_buffer": False}
    calls = [(read, True, {}), (read, False, unbuffered), (step, p, data)]
    rounds = [[timed(*call)[0] for call in calls] for _ in range(5)]
    return *map(statistics.median, zip(*rounds)), peak, step_peak


def streaming():
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder)
        with fresh_process() as run:
            default, tuned, step, peak, step_peak = run(time_streaming, folder)
    rows = [
        ["Reading alone, pyarrow's defaults", duration(default)],
        ["Reading alone, with numfuse's settings", duration(tuned)],
        ["Value and gradient, streamed", duration(step)],
        ["Rate against those (target 80%)", f"{default / step:.0%}, {tuned / step:.0%}"],
        ["Peak memory of preparing and a first step", megabytes(peak)],
        ["Peak memory of a later step", megabytes(step_peak)],
    ]
    print(table([f"{megabytes(FILES * BUDGET)} of Parquet, budget {megabytes(BUDGET)}", ""], rows), "\n")


def main(names):
    print(machine(), *map(version, ("numfuse", "jax", "laddu", "pyarrow")), sep=", ", end="\n\n")
    if models := [name for name in names if name in MODELS]:
        fits(models)
    for part in (blocks, lists, toys, text, streaming):
        if part.__name__ in names:
            part()


if __name__ == "__main__":
    main(sys.argv[1:] or [*MODELS, "blocks", "lists", "toys", "text", "streaming"])
