"""An unbinned fit with iminuit: two interfering resonances, normalised on a simulated sample.

    python examples/fit.py [plot.png]

It needs iminuit and matplotlib. The events are drawn from known parameters, which the fit recovers.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from iminuit import Minuit

import numfuse as nf

TRUTH = {"mass1": 1.0, "width1": 0.10, "mass2": 1.35, "width2": 0.20, "size": 0.8, "phase": 0.9}
START = {"mass1": 0.98, "width1": 0.13, "mass2": 1.3, "width2": 0.17, "size": 1.0, "phase": 0.5}
MASS_RANGE = (0.7, 1.8)


def resonance(mass, pole, width):
    return pole * width / (pole**2 - mass**2 - 1j * pole * width)


def intensity(p, data):
    mass1, width1, mass2, width2, size, phase = p
    legendre = 1.5 * np.cos(data["angle"]) ** 2 - 0.5  # it depends on no parameter, so it is computed once
    first, second = resonance(data["mass"], mass1, width1), resonance(data["mass"], mass2, width2)
    return np.abs(first + size * np.exp(1j * phase) * second * legendre) ** 2


def nll(p, data, sample):
    return -np.log(intensity(p, data) / intensity(p, sample).mean()).sum()


def uniform_events(rng, count):
    return {"mass": rng.uniform(*MASS_RANGE, count), "angle": np.arccos(rng.uniform(-1, 1, count))}


def observed_events(rng, tries):
    """Keep each uniform event with a chance in proportion to its intensity. This is plain NumPy."""
    events = uniform_events(rng, tries)
    chances = intensity(list(TRUTH.values()), events)
    kept = rng.uniform(0, chances.max(), tries) < chances
    return {name: values[kept] for name, values in events.items()}


def fit(data, sample):
    """The parameters at the minimum, and their errors from the exact Hessian."""
    value, gradient = nf.jit(nll), nf.grad(nll)
    minuit = Minuit(
        lambda p: value(p, data, sample),
        list(START.values()),
        grad=lambda p: gradient(p, data, sample),
        name=list(START),
    )
    minuit.errordef = Minuit.LIKELIHOOD
    if not minuit.migrad().valid:
        raise RuntimeError(f"the fit has not converged:\n{minuit.fmin}")
    best = np.array(minuit.values)
    covariance = np.linalg.inv(nf.hessian(nll)(best, data, sample))
    return best, np.sqrt(np.diag(covariance))


@nf.jit
def spectra(p, data, sample):
    counts, edges = np.histogram(data["mass"], 55, MASS_RANGE)
    expected, _ = np.histogram(sample["mass"], 55, MASS_RANGE, weights=intensity(p, sample))
    return edges, counts, expected * counts.sum() / expected.sum()


def plot(path, edges, counts, expected):
    figure, axes = plt.subplots()
    axes.errorbar((edges[1:] + edges[:-1]) / 2, counts, np.sqrt(counts), fmt="k.", label="data")
    axes.stairs(expected, edges, label="fit")
    axes.set(xlabel="mass (GeV)", ylabel="events")
    axes.legend()
    figure.savefig(path)
    plt.close(figure)


def main(path="fit.png"):
    rng = np.random.default_rng(1)
    data, sample = nf.prepare(observed_events(rng, 200_000)), nf.prepare(uniform_events(rng, 1_000_000))
    print(data.stats, end="\n\n")
    best, errors = fit(data, sample)
    for (name, truth), value, error in zip(TRUTH.items(), best, errors):
        print(f"{name:7} {value:.4f} ± {error:.4f}   (true: {truth})")
    plot(path, *spectra(best, data, sample))
    print(f"\nThe plot is in {path}.")
    return best, errors


if __name__ == "__main__":
    main(*sys.argv[1:])
