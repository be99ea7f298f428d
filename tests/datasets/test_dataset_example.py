"""The worked fit."""

import runpy
from pathlib import Path


def test_the_worked_fit_recovers_its_parameters(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit.py"))
    best, errors = example["main"](tmp_path / "fit.png")
    assert (abs(best - list(example["TRUTH"].values())) < 3.5 * errors).all() and (errors < 0.03).all()
    assert (tmp_path / "fit.png").stat().st_size > 5000
