"""numexpr: element-wise parts as strings, and reductions in NumPy, which does them quicker.

A float literal in a string is a float64, so float32 code passes its constants as variables.
It has no `erf`, so it has no Black-Scholes.
"""

# ruff: noqa: F841, RUF059 (evaluate reads its caller's local variables)

import numpy as np
from numexpr import evaluate
from numpy import float32

from benchmarks.engines import Engine, Ports

port = Ports()


@port
def axpy(a, x, y):
    return evaluate("a * x + y")


@port
def haversine(lat1, lon1, lat2, lon2):
    k = np.pi / 180
    a = "sin((lat2 - lat1) * k / 2)**2 + cos(lat1 * k) * cos(lat2 * k) * sin((lon2 - lon1) * k / 2)**2"
    return evaluate(f"2 * 6371.0 * arcsin(sqrt({a}))")


@port
def unit_vectors(v):
    x, y, z = v.T
    norm = evaluate("sqrt(x**2 + y**2 + z**2)")[:, None]
    return evaluate("v / norm")


@port
def heat_step(u, alpha):
    new = u.copy()
    c, s, n, e, w = u[1:-1, 1:-1], u[2:, 1:-1], u[:-2, 1:-1], u[1:-1, 2:], u[1:-1, :-2]
    evaluate("c + alpha * (s + n + e + w - 4 * c)", out=new[1:-1, 1:-1])
    return new


@port
def sobel(a):
    nw, n, ne = a[:-2, :-2], a[:-2, 1:-1], a[:-2, 2:]
    w, e = a[1:-1, :-2], a[1:-1, 2:]
    sw, s, se = a[2:, :-2], a[2:, 1:-1], a[2:, 2:]
    return evaluate("sqrt((ne - nw + 2 * (e - w) + se - sw)**2 + (sw - nw + 2 * (s - n) + se - ne)**2)")


@port
def grey_gamma(image, gamma):
    r, g, b = image[..., 0], image[..., 1], image[..., 2]
    grey = evaluate("255 * ((0.299 * r + 0.587 * g + 0.114 * b) / 255) ** (1 / gamma)")
    return grey.astype(np.uint8)


@port
def column_zscores(x):
    mean = x.mean(axis=0)
    std = np.sqrt(evaluate("(x - mean)**2").mean(axis=0))
    return evaluate("(x - mean) / std")


@port
def gaussian_loglik(x, mu, sigma):
    c = np.log(sigma) + 0.5 * np.log(2 * np.pi)
    return evaluate("-0.5 * ((x - mu) / sigma)**2 - c").sum()


@port
def moments(x):
    mean = x.mean()
    m2, m3, m4 = (evaluate(f"(x - mean)**{k}", {"x": x, "mean": mean}).mean() for k in (2, 3, 4))
    return mean, m2, m3 / m2**1.5, m4 / m2**2


@port
def cross_entropy(predicted, label):
    p = np.clip(predicted, 1e-6, 1 - 1e-6)
    return -evaluate("label * log(p) + (1 - label) * log(1 - p)").mean()


@port
def gelu(x):
    a, b = float32(0.7978845608), float32(0.044715)
    return evaluate("x / 2 * (1 + tanh(a * (x + b * x**3)))")


@port
def softmax(x):
    largest = x.max(axis=-1, keepdims=True)
    e = evaluate("exp(x - largest)")
    total = e.sum(axis=-1, keepdims=True)
    return evaluate("e / total", out=e)


@port
def layer_norm(x, weight, bias):
    mean = x.mean(axis=-1, keepdims=True)
    std = np.sqrt(evaluate("(x - mean)**2").mean(axis=-1, keepdims=True) + 1e-5)
    return evaluate("(x - mean) / std * weight + bias")


@port
def cosine_similarity(a, b):
    ab, aa, bb = (evaluate("x * y").sum(axis=1) for x, y in ((a, b), (a, a), (b, b)))
    return ab / np.sqrt(aa * bb)


@port
def nearest_centre(points, centres):
    x, y, z = points.T[:, :, None]
    cx, cy, cz = centres.T
    return evaluate("(x - cx)**2 + (y - cy)**2 + (z - cz)**2").argmin(axis=1)


@port
def gravity(position, mass):
    dx, dy, dz = (evaluate("xj - xi", {"xj": x, "xi": x[:, None]}) for x in position.T)
    r2 = evaluate("dx**2 + dy**2 + dz**2 + 1e-3")
    pull = evaluate("mass / (r2 * sqrt(r2))", out=r2)
    for d in (dx, dy, dz):
        evaluate("d * pull", out=d)
    return np.stack([d.sum(axis=1) for d in (dx, dy, dz)], axis=1)


@port
def lennard_jones(r, epsilon, sigma):
    return evaluate("where(r < 2.5 * sigma, 4 * epsilon * ((sigma / r)**12 - (sigma / r)**6), 0)").sum()


@port
def vapour_pressure(kelvin):
    p0, aw, bw, ai, bi = float32([6.112, 17.62, 243.12, 22.46, 272.62])
    t = kelvin - 273.15
    return evaluate("p0 * exp(where(t > 0, aw * t / (bw + t), ai * t / (bi + t)))")


@port
def breit_wigner(m, phase, mass, width):
    return evaluate(
        "real(abs(mass * width / (mass**2 - m**2 - 1j * mass * width) + 0.3 * exp(1j * phase)))**2"
    )


ENGINE = Engine(compile=lambda function: port.get(function.__name__))
