"""Likelihoods as their users would write them, for NumPy's or JAX's namespace, and for laddu."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MASSES = (0.98, 1.27, 1.32, 1.50, 1.70)
WIDTHS = (0.07, 0.19, 0.11, 0.11, 0.15)
SPINS = (0, 2, 2, 0, 1)
ORDERS = (0, 0, 1, 0, 1)
COUPLINGS = (0.6, 0.3, -0.4, 0.5, 0.3, -0.2, 0.2, 0.4)  # of all waves but the first, whose coupling is 1


class Model(NamedTuple):
    title: str
    function: Callable  # of a namespace, giving the function of the parameters and the datasets
    in_laddu: Callable  # of laddu's module and its datasets, giving its terms
    parameters: tuple[float, ...]
    rows: Callable  # giving a dict of arrays for each dataset
    target: float


def _angular(spin, cosine):
    return (1.0, cosine, 1.5 * cosine * cosine - 0.5)[spin]


def intensity(xp, couplings, masses, widths, data):
    s, amplitude = data["mass"] ** 2, 0
    for k in range(5):
        coupling = couplings[2 * k - 2] + 1j * couplings[2 * k - 1] if k else 1.0
        resonance = masses[k] * widths[k] / (masses[k] ** 2 - s - 1j * masses[k] * widths[k])
        angular = _angular(SPINS[k], xp.cos(data["theta"])) * xp.exp(1j * ORDERS[k] * data["phi"])
        amplitude = amplitude + coupling * (resonance * angular)
    return xp.abs(amplitude) ** 2


def _amplitudes(are_shapes_free, xp):
    def nll(p, data, sample):
        masses, widths = (p[8:13], p[13:]) if are_shapes_free else (MASSES, WIDTHS)
        integral = intensity(xp, p, masses, widths, sample).mean()
        return -xp.log(intensity(xp, p, masses, widths, data) / integral).sum()

    return nll


def _amplitudes_in_laddu(are_shapes_free, ld, p, data, sample):
    masses, widths = (p[8:13], p[13:]) if are_shapes_free else (MASSES, WIDTHS)
    s, terms = ld.scalar("mass") ** 2, []
    for k in range(5):
        coupling = ld.complex(p[2 * k - 2], p[2 * k - 1]) if k else 1.0
        resonance = masses[k] * widths[k] / ld.complex(masses[k] ** 2 - s, -masses[k] * widths[k])
        angular = _angular(SPINS[k], ld.scalar("theta").cos()) * ld.cis(ORDERS[k] * ld.scalar("phi"))
        terms.append(coupling * (resonance * angular))
    return ld.NLL(ld.Model(sum(terms[1:], terms[0]).norm_sqr()), data=data, accepted_mc=sample)


def _events(*lengths):
    rng = np.random.default_rng(0)
    limits = {"mass": (0.8, 2.0), "theta": (0, np.pi), "phi": (-np.pi, np.pi)}
    return [{name: rng.uniform(*edges, length) for name, edges in limits.items()} for length in lengths]


def _peaks(exp, p, mass):
    """Two Gaussian peaks on a falling background."""
    first, second = (exp(-0.5 * ((mass - p[k]) / p[k + 1]) ** 2) for k in (0, 3))
    return p[2] * first + p[5] * second + exp(-p[6] * mass)


def _decay(functions, p, column):
    """An oscillating decay, with an acceptance and an angular distribution."""
    exp, cos, sqrt = functions
    time, cosine = column("mass"), cos(column("theta"))
    angular = 1 + p[3] * cosine * cosine + p[4] * cos(2 * column("phi")) * sqrt(1.001 - cosine * cosine)
    return exp(-p[0] * time) * (1 + p[1] * cos(p[2] * time)) * angular * (1 - exp(-3 * time))


def _normalised(density, xp):
    def nll(p, data, sample):
        return -xp.log(density(xp, p, data) / density(xp, p, sample).mean()).sum()

    return nll


def _in_laddu(density, ld, p, data, sample):
    return ld.NLL(ld.Model(density(ld, p)), data=data, accepted_mc=sample)


_ROWS = functools.partial(_events, 200_000, 1_000_000)
MODELS = {
    "shapes": Model(
        "Five resonances, all 18 parameters free",
        functools.partial(_amplitudes, True),
        functools.partial(_amplitudes_in_laddu, True),
        COUPLINGS + MASSES + WIDTHS,
        _ROWS,
        25,
    ),
    "couplings": Model(
        "Five resonances, 8 couplings free",
        functools.partial(_amplitudes, False),
        functools.partial(_amplitudes_in_laddu, False),
        COUPLINGS,
        _ROWS,
        3,
    ),
    "peaks": Model(
        "Two peaks on a background, 7 parameters",
        functools.partial(_normalised, lambda xp, p, data: _peaks(xp.exp, p, data["mass"])),
        functools.partial(_in_laddu, lambda ld, p: _peaks(ld.Expr.exp, p, ld.scalar("mass"))),
        (1.0, 0.05, 0.8, 1.5, 0.1, 0.4, 1.2),
        _ROWS,
        10,
    ),
    "decay": Model(
        "Oscillating decay with angles, 5 parameters",
        functools.partial(_normalised, lambda xp, p, data: _decay((xp.exp, xp.cos, xp.sqrt), p, data.get)),
        functools.partial(
            _in_laddu, lambda ld, p: _decay((ld.Expr.exp, ld.Expr.cos, ld.Expr.sqrt), p, ld.scalar)
        ),
        (0.7, 0.4, 12.0, 0.5, 0.3),
        _ROWS,
        10,
    ),
}
