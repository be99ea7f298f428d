"""Forked processes and threads share a streamed dataset."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading
import numpy as np, pandas as pd, numfuse as nf

rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20_000, 8))).add_prefix("x")
if source := sys.argv[1]:
    getattr(rows, "to_" + source.rpartition(".")[2])(source, index=False)
data = nf.prepare(source or rows, storage="streaming")
total = nf.jit(lambda p, data: np.log(sum(data[name] * p**k for k, name in enumerate(data))).sum())
expected, wrong = total(1.5, data), []

def work():
    wrong.extend(1 for _ in range(10 if source else 150) if total(1.5, data) != expected)

thread = threading.Thread(target=work)
thread.start()
children = []
for _ in range(3):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        data.close()
        sys.exit(len(wrong) > 0)  # with all that runs at exit
    children.append(child)
statuses = [os.waitpid(child, 0)[1] for child in children]
thread.join()
work()
assert statuses == [0, 0, 0] and not wrong, (statuses, len(wrong))
"""


@pytest.mark.parametrize("source", ["", "a.parquet", "a.csv"])
def test_forks_and_threads_get_the_same_sums(source, tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, source and tmp_path / source], check=True, timeout=120)
