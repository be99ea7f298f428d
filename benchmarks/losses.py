"""Losses to differentiate. Each takes its parameters first, in NumPy that JAX and torch can run as well."""

import numpy as np

LOSSES = {}


def loss(make_arguments):
    def register(function):
        LOSSES[function.__name__] = function, lambda: make_arguments(np.random.default_rng(0))
        return function

    return register


def _labelled_rows(rng, rows=500_000, columns=20):
    return rng.normal(size=columns) / 4, rng.normal(size=(rows, columns)), rng.integers(0, 2, rows) * 1.0


@loss(_labelled_rows)
def logistic_regression(w, x, y):
    z = x @ w
    return np.mean(np.log(1 + np.exp(z)) - y * z) + 0.01 * np.sum(w * w)


@loss(lambda rng: (rng.normal(size=(3, 4)) / 2, rng.normal(size=2_000_000)))
def mixture_likelihood(p, x):
    weights, means, widths = np.exp(p[0]) / np.sum(np.exp(p[0])), p[1], np.exp(p[2])
    density = 0
    for k in range(len(means)):
        density = density + weights[k] / widths[k] * np.exp(-0.5 * ((x - means[k]) / widths[k]) ** 2)
    return -np.sum(np.log(density))


@loss(lambda rng: (rng.uniform(0.5, 2, 5), np.linspace(0, 10, 2_000_000), rng.normal(size=2_000_000)))
def curve_fit(p, t, y):
    model = p[0] * np.exp(-p[1] * t) * np.sin(p[2] * t + p[3]) + p[4]
    return np.mean((model - y) ** 2)


@loss(lambda rng: tuple(rng.uniform(0.5, 1, (3, 512, 512))))
def stencil_inverse(conductivity, u, observed):
    k = conductivity
    for _ in range(8):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u = u + 0.2 * k * np.pad(laplacian, 1)
    return np.mean((u - observed) ** 2)


@loss(lambda rng: (rng.uniform(0, 12, (2000, 3)),))
def pairwise_energy(positions):
    d = positions[:, None, :] - positions[None, :, :]
    inverse6 = (1 / (np.sum(d * d, axis=-1) + 0.8)) ** 3
    return np.sum(inverse6 * inverse6 - inverse6)


def _network(rng, rows=4096, widths=(32, 64, 64, 10)):
    def normal(*shape):
        return (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)

    layers = [(normal(before, after), normal(after)) for before, after in zip(widths, widths[1:])]  # noqa: RUF007
    labels = np.eye(widths[-1], dtype=np.float32)[rng.integers(0, widths[-1], rows)]
    return layers, rng.normal(size=(rows, widths[0])).astype(np.float32), labels


@loss(_network)
def small_mlp(layers, x, labels):
    for w, b in layers[:-1]:
        x = np.tanh(x @ w + b)
    logits = x @ layers[-1][0] + layers[-1][1]
    return np.mean(np.log(np.sum(np.exp(logits), axis=1)) - np.sum(logits * labels, axis=1))


@loss(lambda rng: tuple(rng.random((2, 1500, 1500), np.float32)))
def total_variation(image, noisy):
    down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return np.mean((image - noisy) ** 2) + 0.1 * np.mean(np.sqrt(down**2 + across**2 + 1e-3))
