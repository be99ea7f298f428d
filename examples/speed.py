"""Ordinary NumPy functions under `@nf.jit`, timed beside NumPy."""

import time
import timeit

import numpy as np

import numfuse as nf


@nf.jit
def haversine(lat1, lon1, lat2, lon2):
    a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(a))


@nf.jit
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@nf.jit
def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)


@nf.jit
def diffuse(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def milliseconds(function, args):
    return 1e3 * min(timeit.repeat(lambda: function(*args), number=1, repeat=5))


rng = np.random.default_rng(0)
calls = {
    haversine: rng.random((4, 1_000_000)),
    softmax: [rng.random((4000, 500), np.float32)],
    nearest: [rng.random((100_000, 3)), rng.random((16, 3))],
    diffuse: [rng.random((500, 500)), 20],
}
print(f"{'':10}{'NumPy':>12}{'numfuse':>12}{'speed-up':>10}{'first call':>12}")
for jitted, args in calls.items():
    start = time.perf_counter()
    result = jitted(*args)
    first = 1e3 * (time.perf_counter() - start)
    np.testing.assert_allclose(result, jitted.__wrapped__(*args), rtol=1e-5)
    plain, fused = milliseconds(jitted.__wrapped__, args), milliseconds(jitted, args)
    print(f"{jitted.__name__:10}{plain:9.2f} ms{fused:9.2f} ms{plain / fused:9.1f}x{first:9.0f} ms")
print(f"\n{nf.explain(softmax, *calls[softmax])}")
