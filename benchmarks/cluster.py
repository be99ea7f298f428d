"""Prepared datasets on a LocalCluster: how a step scales with the workers, and what it costs at least.

python -m benchmarks.cluster
"""

import contextlib
import os
import statistics
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import numfuse as nf
from benchmarks.likelihoods import MODELS, intensity
from benchmarks.markdown import duration, machine, number, table, version
from benchmarks.measure import timed

FILES, ROWS = 16, 850_000  # together they make a step of about 200 ms on one core
P = np.array(MODELS["shapes"].parameters)


def nll(p, data):
    return -np.log(intensity(np, p, p[8:13], p[13:], data)).sum()


@contextlib.contextmanager
def local_client(workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # of its plain HTTP routes
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def write_files(folder, rows):
    rng = np.random.default_rng(0)
    os.mkdir(folder)
    for k in range(FILES):
        columns = {name: rng.uniform(0.8, 2, rows) for name in ("mass", "theta", "phi")}
        pq.write_table(pa.table(columns), os.path.join(folder, f"{k:02}.parquet"), use_dictionary=False)
    return folder


def round_trip(client, addresses):
    """One empty task on each worker."""
    return client.gather([client.submit(int, pure=False, workers=[address]) for address in addresses])


def measure(workers, large, tiny):
    step = nf.value_and_grad(nll)
    with local_client(workers) as client:
        with nf.prepare(large, client=client) as data:
            step(P, data)
            long = statistics.median(timed(step, P, data)[0] for _ in range(15))
        with nf.prepare(tiny, client=client) as data:
            step(P, data)
            addresses = list(client.nthreads())
            pairs = [(timed(step, P, data)[0], timed(round_trip, client, addresses)[0]) for _ in range(150)]
    return long, *map(statistics.median, zip(*pairs))


def main():
    print(machine(), *map(version, ("numfuse", "distributed")), sep=", ", end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        large, tiny = write_files(f"{folder}/large", ROWS), write_files(f"{folder}/tiny", 10)
        results = {workers: measure(workers, large, tiny) for workers in (1, 2)}
    rows = []
    for workers, (long, fixed, trip) in results.items():
        gain, ratio = f"{number(results[1][0] / long)}x", f"{number(fixed / trip)}x"
        rows.append([str(workers), duration(long), gain, duration(fixed), duration(trip), ratio])
    header = [
        "Workers",
        f"Step, {FILES * ROWS:,} rows",
        "Gain",
        f"Step, {FILES * 10} rows",
        "Round trip",
        "Ratio",
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()
