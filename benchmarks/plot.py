"""Draw the results that `compare --save` wrote: each engine's speed-up over NumPy on each function."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

from benchmarks.report import Report

STYLES = {
    "numexpr": ("numexpr", "v", "#999999"),
    "numba": ("numba", "s", "#56b4e9"),
    "jax": ("JAX", "D", "#009e73"),
    "torch": ("torch.compile", "^", "#e69f00"),
    "numfuse": ("numfuse", "o", "#b0003a"),
}


def draw(results, path):
    records = results["numfuse"]["records"]
    sizes = list(next(iter(records.values())))
    report = Report(results, list(records), sizes)
    ours = report.ratios("warm", sizes[-1], ["numpy"])
    names = sorted(ours, key=ours.get)
    figure, panels = plt.subplots(
        1, len(sizes), figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    for panel, size in zip(panels, sizes):
        for engine, (label, marker, colour) in STYLES.items():
            ratios = report.ratios("warm", size, ["numpy"], engine)
            points = [(ratios[name][0], row) for row, name in enumerate(names) if name in ratios]
            area = 36 if engine == "numfuse" else 16
            panel.scatter(*zip(*points), s=area, c=colour, marker=marker, label=label, zorder=2)
        panel.axvline(1, color="black", linewidth=0.6)
        panel.grid(color="#e8e8e8")
        panel.set(xscale="log", title=f"{size} elements", xlabel="speed-up over NumPy")
        panel.set_xticks([0.1, 1, 10, 100], ["0.1x", "1x", "10x", "100x"])
        panel.xaxis.set_minor_locator(NullLocator())
    panels[0].set_yticks(range(len(names)), names)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="a PNG file")
    options = parser.parse_args()
    draw(json.loads(options.results.read_text()), options.picture)
