"""Fit a peak over a falling background, with SciPy and with iminuit, from the gradient of plain NumPy."""

import numpy as np
from iminuit import Minuit
from scipy.optimize import minimize
from scipy.special import ndtr

import numfuse as nf

END = 10.0
rng = np.random.default_rng(0)
events = np.concatenate([rng.normal(4, 0.5, 200_000), rng.exponential(3, 800_000)])
events = events[(events > 0) & (events < END)]


def negative_log_likelihood(p):
    share, mean, width, slope = p
    inside = ndtr((END - mean) / width) - ndtr(-mean / width)
    peak = np.exp(-0.5 * ((events - mean) / width) ** 2) / (width * np.sqrt(2 * np.pi) * inside)
    background = np.exp(-events / slope) / (slope * (1 - np.exp(-END / slope)))
    return -np.log(share * peak + (1 - share) * background).sum()


names, start = ("share", "mean", "width", "slope"), np.array([0.5, 5.0, 1.0, 2.0])
bounds = [(0.01, 0.99), (0, END), (0.05, 5), (0.1, 20)]

fit = minimize(nf.value_and_grad(negative_log_likelihood), start, jac=True, bounds=bounds, tol=1e-14)
errors = np.sqrt(np.diag(np.linalg.inv(nf.hessian(negative_log_likelihood)(fit.x))))

minuit = Minuit(nf.jit(negative_log_likelihood), start, grad=nf.grad(negative_log_likelihood), name=names)
minuit.errordef, minuit.limits = Minuit.LIKELIHOOD, bounds
minuit.migrad().hesse()

print(f"{'':6}{'SciPy and nf.hessian':>22}{'iminuit':>22}")
for name, value, error in zip(names, fit.x, errors):
    print(f"{name:6}{value:12.4f} +- {error:.4f}{minuit.values[name]:12.4f} +- {minuit.errors[name]:.4f}")
