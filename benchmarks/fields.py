"""Functions in the styles of several fields, with other dtypes, layouts and sizes than `workloads` has.

Each is decorated with its field and a maker of its arguments for about `n` elements. They write to no
argument, so that JAX can run the same source.
"""

from math import isqrt

import numpy as np

FUNCTIONS = {}
rng = np.random.default_rng(0)


def field(name, make_arguments):
    def register(function):
        FUNCTIONS[function.__name__] = (name, function, make_arguments)
        return function

    return register


def real(*shape, dtype=np.float64, low=0.1, high=1.0):
    return rng.uniform(low, high, shape).astype(dtype, copy=False)


def single(*shape, **bounds):
    return real(*shape, dtype=np.float32, **bounds)


def rows(n, width):
    return max(n // width, 3) | 1


def side(n):
    return isqrt(n) | 1


def waves(n, dtype=np.complex64):
    return (real(n, low=-1) + 1j * real(n, low=-1)).astype(dtype)


@field("signals", lambda n: (waves(n + 1),))
def fm_demodulate(iq):
    return np.angle(iq[1:] * np.conj(iq[:-1]))


@field("signals", lambda n: (real(rows(n, 2), 2, dtype=np.int16, low=-3e4, high=3e4),))
def stereo_to_decibels(pcm):
    mono = pcm.astype(np.float32).mean(axis=1) / 32768
    return 20 * np.log10(np.abs(mono) + 1e-6)


@field("signals", lambda n: (single(rows(n, 400), 400, low=-1), single(400)))
def frame_features(frames, window):
    crossings = (frames[:, 1:] * frames[:, :-1] < 0).sum(axis=1)
    return np.sqrt(((frames * window) ** 2).mean(axis=1)), crossings


@field("signals", lambda n: (real(n + 3),))
def smooth_and_decimate(x):
    return (x[:-4:2] + 4 * x[1:-3:2] + 6 * x[2:-2:2] + 4 * x[3:-1:2] + x[4::2]) / 16


@field("climate", lambda n: (single(rows(n, 12 * 9), 12, 9, low=250, high=300),))
def monthly_anomalies(t):
    return t - t.mean(axis=0)


@field("climate", lambda n: (single(rows(n, 19 * 37), 19, 37), single(19)))
def area_weighted_mean(t, latitude):
    weights = np.cos(latitude)[:, None]
    return (t * weights).sum(axis=(1, 2)) / (weights.sum() * t.shape[2])


@field(
    "climate",
    lambda n: (np.asfortranarray(real(rows(n, 37), 37, low=220, high=300)), real(37, low=100, high=1000)),
)
def potential_temperature(t, pressure):
    theta = t * (1000 / pressure) ** 0.286
    return (theta[:, 1:] - theta[:, :-1]) / (0.5 * (theta[:, 1:] + theta[:, :-1]))


@field("climate", lambda n: (real(side(n // 2), side(n // 2)), real(side(n // 2), side(n // 2)), 0.3))
def vorticity(u, v, dx):
    return (np.roll(v, -1, 1) - np.roll(v, 1, 1) - np.roll(u, -1, 0) + np.roll(u, 1, 0)) / (2 * dx)


@field("finance", lambda n: (real(rows(n, 63), 63, low=-2, high=2), 100.0, 0.02))
def asian_option(shocks, strike, step):
    paths = 100 * np.exp(np.cumsum(step * shocks - 0.5 * step**2, axis=1))
    return np.maximum(paths.mean(axis=1) - strike, 0).mean()


@field("finance", lambda n: (real(rows(n, 11), 11, low=50, high=60),))
def sharpe_ratios(prices):
    returns = np.log(prices[1:] / prices[:-1])
    return returns.mean(axis=0) / returns.std(axis=0) * 252**0.5


@field("finance", lambda n: (real(rows(n, 30), high=0.2, low=0.01), real(30)))
def present_value(rate, cash):
    return (cash / (1 + rate[:, None]) ** np.arange(1, 31)).sum(axis=1)


@field("finance", lambda n: (real(n, dtype=np.int64, high=4e7), real(n, dtype=np.int32, high=5)))
def tax_in_cents(income, dependants):
    taxable = np.maximum(income - 250_000 * dependants, 0)
    return np.where(taxable > 9_000_000, taxable * 42 // 100 - 1_530_000, taxable // 4)


@field(
    "imaging", lambda n: (real(side(n // 4), side(n // 4), 4, dtype=np.uint8, high=256), single(3, high=255))
)
def alpha_blend(rgba, background):
    alpha = rgba[..., 3:].astype(np.float32) / 255
    return rgba[..., :3] * alpha + background * (1 - alpha)


@field("imaging", lambda n: (real(side(n), side(n), dtype=np.uint16, high=65535),))
def local_maxima(a):
    across = np.maximum(np.maximum(a[:, :-2], a[:, 1:-1]), a[:, 2:])
    return a[1:-1, 1:-1] == np.maximum(np.maximum(across[:-2], across[1:-1]), across[2:])


@field("imaging", lambda n: (single(side(n), side(n)),))
def total_variation(image):
    down, right = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return np.sqrt(down**2 + right**2 + 1e-6).sum()


@field("imaging", lambda n: (single(n // 2, high=254), single(n // 2, high=254), single(256, 256)))
def bilinear(x, y, image):
    i, j = y.astype(np.int32), x.astype(np.int32)
    s, t = y - np.floor(y), x - np.floor(x)
    top, bottom = (
        image[i, j] * (1 - t) + image[i, j + 1] * t,
        image[i + 1, j] * (1 - t) + image[i + 1, j + 1] * t,
    )
    return top * (1 - s) + bottom * s


@field("particles", lambda n: (single(2, 3, n // 6, high=3),))
def dimuon_mass(muons):
    pt, eta, phi = muons[:, 0], muons[:, 1], muons[:, 2]
    return np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))


@field("particles", lambda n: (real(rows(n, 4), 4), real(3, high=0.5)))
def boost(p, beta):
    gamma = 1 / np.sqrt(1 - (beta**2).sum())
    along = (p[:, 1:] * beta).sum(axis=1, keepdims=True)
    moved = p[:, 1:] + (gamma**2 / (1 + gamma) * along + gamma * p[:, :1]) * beta
    return np.concatenate((gamma * (p[:, :1] + along), moved), axis=1)


@field("particles", lambda n: (real(n, low=-6, high=4), 1.3, 2.7))
def crystal_ball_nll(t, alpha, power):
    tail = np.exp(-0.5 * alpha**2) * (1 - alpha / power * (alpha + np.minimum(t, -alpha))) ** -power
    return -np.log(np.where(t > -alpha, np.exp(-0.5 * t * t), tail)).sum()


@field("geometry", lambda n: (real(rows(n, 9), 3, 3),))
def triangle_areas(corners):
    normal = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return 0.5 * np.sqrt((normal**2).sum(axis=1))


@field("geometry", lambda n: (single(rows(n, 23), 2), single(23, 2)))
def inside_polygon(points, corners):
    x, y, a, b = points[:, :1], points[:, 1:], corners, np.roll(corners, 1, 0)
    spans = (a[:, 1] > y) != (b[:, 1] > y)
    return (spans & (x < (b[:, 0] - a[:, 0]) * (y - a[:, 1]) / (b[:, 1] - a[:, 1]) + a[:, 0])).sum(
        axis=1
    ) % 2 == 1


@field("geometry", lambda n: (single(side(n), 3), single(side(n) + 2, 3)))
def chamfer_distance(a, b):
    squares = ((a[:, None] - b[None]) ** 2).sum(axis=2)
    return squares.min(axis=1).mean() + squares.min(axis=0).mean()


@field("learning", lambda n: (*(single(n // 4 + 1) for _ in range(4)), 0.001))
def adam(weights, gradient, m, v, rate):
    m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
    return weights - rate * m / (np.sqrt(v) + 1e-8), m, v


@field("learning", lambda n: (single(rows(n, 4 * 51), 4 * 51, low=-1), single(rows(n, 4 * 51), 51)))
def lstm_cell(gates, cell):
    forget, keep, show = (1 / (1 + np.exp(-gates[:, 51 * k : 51 * k + 51])) for k in range(3))
    cell = forget * cell + keep * np.tanh(gates[:, 153:])
    return show * np.tanh(cell), cell


@field("learning", lambda n: (real(rows(n, 1000), 1000, dtype=np.float16, high=9),))
def entropy_of_logits(logits):
    z = logits.astype(np.float32)
    z = z - z.max(axis=1, keepdims=True)
    total = np.exp(z).sum(axis=1)
    return np.log(total) - (np.exp(z) * z).sum(axis=1) / total
