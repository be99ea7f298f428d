"""The functions that are timed, in plain NumPy.

To add one, decorate it with a maker of its arguments for about `n` elements (`n` pairs, for pairwise
functions). An engine that cannot take the source as it is needs a port of the same name in `engines/`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy.special import erf


class Random:
    """Makes the same arrays of one dtype in every process."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.generator = np.random.default_rng(0)

    def uniform(self, low, high, *shape):
        return self.generator.uniform(low, high, shape).astype(self.dtype, copy=False)

    def normal(self, *shape):
        return self.generator.standard_normal(shape, self.dtype)

    def square(self, n):
        return self.uniform(0, 1, isqrt(n), isqrt(n))

    def rows(self, n, width):
        return self.normal(max(n // width, 2), width)


@dataclass(frozen=True)
class Workload:
    function: Callable
    dtype: str
    make_arguments: Callable[[Random, int], tuple]

    def arguments(self, size):
        return self.make_arguments(Random(self.dtype), size)


WORKLOADS: dict[str, Workload] = {}


def workload(dtype, make_arguments):
    def register(function):
        WORKLOADS[function.__name__] = Workload(function, dtype, make_arguments)
        return function

    return register


@workload("float64", lambda r, n: (2.5, r.normal(n), r.normal(n)))
def axpy(a, x, y):
    return a * x + y


@workload(
    "float64", lambda r, n: (r.uniform(50, 150, n), r.uniform(50, 150, n), r.uniform(0.1, 3, n), 0.03, 0.25)
)
def black_scholes(spot, strike, years, rate, sigma):
    spread = sigma * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * sigma**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    call = spot * 0.5 * (1 + erf(d1 / 2**0.5)) - discounted * 0.5 * (1 + erf(d2 / 2**0.5))
    put = call - spot + discounted
    return call, put


@workload("float64", lambda r, n: tuple(r.uniform(-limit, limit, n) for limit in (90, 180, 90, 180)))
def haversine(lat1, lon1, lat2, lon2):
    phi1, phi2 = np.radians(lat1), np.radians(lat2)
    dphi, dlon = phi2 - phi1, np.radians(lon2 - lon1)
    a = np.sin(dphi / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * np.sin(dlon / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(a))


@workload("float32", lambda r, n: (r.rows(n, 3),))
def unit_vectors(v):
    return v / np.sqrt((v**2).sum(axis=1, keepdims=True))


@workload("float64", lambda r, n: (r.square(n), 0.2))
def heat_step(u, alpha):
    new = u.copy()
    new[1:-1, 1:-1] += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return new


@workload("float32", lambda r, n: (r.square(n),))
def sobel(a):
    gx = a[:-2, 2:] - a[:-2, :-2] + 2 * (a[1:-1, 2:] - a[1:-1, :-2]) + a[2:, 2:] - a[2:, :-2]
    gy = a[2:, :-2] - a[:-2, :-2] + 2 * (a[2:, 1:-1] - a[:-2, 1:-1]) + a[2:, 2:] - a[:-2, 2:]
    return np.sqrt(gx**2 + gy**2)


@workload("uint8", lambda r, n: (r.uniform(0, 256, isqrt(n // 3), isqrt(n // 3), 3), 2.2))
def grey_gamma(image, gamma):
    rgb = image.astype(np.float32) / 255
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    return (255 * grey ** (1 / gamma)).astype(np.uint8)


@workload("float64", lambda r, n: (r.rows(n, 50),))
def column_zscores(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


@workload("float64", lambda r, n: (r.normal(n), 0.1, 1.3))
def gaussian_loglik(x, mu, sigma):
    return np.sum(-0.5 * ((x - mu) / sigma) ** 2 - np.log(sigma) - 0.5 * np.log(2 * np.pi))


@workload("float64", lambda r, n: (r.uniform(0, 1, n) ** 2,))
def moments(x):
    mean = x.mean()
    d = x - mean
    variance = np.mean(d**2)
    return mean, variance, np.mean(d**3) / variance**1.5, np.mean(d**4) / variance**2


@workload("float32", lambda r, n: (r.uniform(0, 1, n), r.uniform(0, 1, n).round()))
def cross_entropy(predicted, label):
    p = np.clip(predicted, 1e-6, 1 - 1e-6)
    return -np.mean(label * np.log(p) + (1 - label) * np.log(1 - p))


@workload("float32", lambda r, n: (r.normal(n),))
def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@workload("float32", lambda r, n: (r.rows(n, 250),))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@workload("float32", lambda r, n: (r.rows(n, 256), r.normal(256), r.normal(256)))
def layer_norm(x, weight, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


@workload("float32", lambda r, n: (r.rows(n, 128), r.rows(n, 128)))
def cosine_similarity(a, b):
    return (a * b).sum(axis=1) / np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))


@workload("float64", lambda r, n: (r.normal(max(n // 16, 1), 3), r.normal(16, 3)))
def nearest_centre(points, centres):
    return ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)


@workload("float64", lambda r, n: (r.normal(isqrt(n), 3), r.uniform(1, 2, isqrt(n))))
def gravity(position, mass):
    d = position[None, :, :] - position[:, None, :]
    r2 = (d**2).sum(axis=2) + 1e-3
    return (d * (mass / (r2 * np.sqrt(r2)))[:, :, None]).sum(axis=1)


@workload("float64", lambda r, n: (r.uniform(0.9, 3, n), 0.8, 1.1))
def lennard_jones(r, epsilon, sigma):
    s6 = (sigma / r) ** 6
    return np.sum(np.where(r < 2.5 * sigma, 4 * epsilon * (s6**2 - s6), 0.0))


@workload("float32", lambda r, n: (r.uniform(230, 320, n),))
def vapour_pressure(kelvin):
    t = kelvin - 273.15
    over_water = 6.112 * np.exp(17.62 * t / (243.12 + t))
    over_ice = 6.112 * np.exp(22.46 * t / (272.62 + t))
    return np.where(t > 0, over_water, over_ice)


@workload("float64", lambda r, n: (r.uniform(0.3, 1.5, n), r.uniform(-np.pi, np.pi, n), 0.775, 0.149))
def breit_wigner(m, phase, mass, width):
    resonance = mass * width / (mass**2 - m**2 - 1j * mass * width)
    return np.abs(resonance + 0.3 * np.exp(1j * phase)) ** 2
