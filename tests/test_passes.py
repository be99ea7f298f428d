"""`NUMFUSE_PRINT_AFTER` shows what each pass gives, and the manual names every pass."""

import re
from pathlib import Path

import numpy as np

import numfuse as nf


def everything(a, indices):
    b = np.sort(a @ a + 1, 1)
    np.add.at(b[0], indices, a[indices, 1])
    while b.max() > 0.5:
        b = np.tanh(b) / (1 + (b * b).sum(0))
    return np.linalg.svd(np.pad(b, 1).cumsum(0))[1]


def test_only_the_named_passes_print(monkeypatch, capsys):
    monkeypatch.setenv("NUMFUSE_PRINT_AFTER", "place,merge_nests")
    nf.explain(lambda x: x / x.sum(1, keepdims=True), np.ones((1000, 300)))
    text = capsys.readouterr().err
    assert set(re.findall(r"# after (\w+)", text)) == {"place", "merge_nests"}
    assert "for i0 < 1000, i1 < 300 inner:\n  %0: float64 = load b0[2400*i0 + 8*i1]\n" in text


def test_every_pass_prints_and_is_in_the_manual(device, monkeypatch, capsys):
    monkeypatch.setenv("NUMFUSE_PRINT_AFTER", "all")
    nf.explain(nf.jit(everything, strict=True, device=device), np.ones((300, 300), "f4"), np.arange(30))
    names = set(re.findall(r"# after (\w+)", capsys.readouterr().err))
    manual = (Path(__file__).parents[1] / "docs" / "compiler.md").read_text(encoding="utf-8")
    assert {"prune", "drop_copies", "simplify_loops", "plan_buffers"} <= names
    assert names <= set(re.findall(r"`(\w+)`", manual))
