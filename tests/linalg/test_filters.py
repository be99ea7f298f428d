"""SciPy's filters, morphology, convolutions and distances fuse, and give SciPy's answers."""

import numpy as np
import pytest
from differences import assert_close, difference, like, paired
from oracle import check
from scipy import ndimage, signal
from scipy.spatial.distance import cdist, pdist, squareform

import numfuse as nf

CROSS = np.array([[0, 1, 0], [1, 1, 1]])


def image(dtype="f8", shape=(5, 7), seed=0):
    real, imag = np.random.default_rng(seed).uniform(0, 200, (2, *shape))
    return real > 60 if dtype == "?" else (real + 1j * imag if dtype == "c16" else real).astype(dtype)


def holed():
    a = image()
    a[2, 3] = np.nan
    return a


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_edges_also_beyond_the_whole_image(mode):
    def filtered(a, weights):
        return ndimage.convolve(a, weights, mode=mode, cval=3.0, origin=(0, -1))

    check(filtered, lambda: (image(), image(shape=(2, 4))), calls=1)
    check(filtered, lambda: (image(shape=(5, 2)), image(shape=(1, 9))), calls=1)


EXACT = {
    "symmetric_weights": (lambda a: ndimage.correlate1d(a, a[0, :3] * 0 + 1 / 3, 0), "u1"),
    "gaussian": (lambda a: ndimage.gaussian_filter(a, (0.5, 1), order=(1, 0)), "i2"),
    "gradient": (lambda a: ndimage.gaussian_gradient_magnitude(a, 0.4), "f4"),
    "sobel_wraps_around": (lambda a: ndimage.sobel(a, 0), "u1"),
    "laplace": (lambda a: ndimage.laplace(a, mode=["wrap", "nearest"]), "c16"),
    "mean": (lambda a: ndimage.uniform_filter(a, (2, 3), output=float), "u1"),
    "minimum": (lambda a: ndimage.minimum_filter(a, (3, 6), origin=(1, 0)), "f4"),
    "footprint": (lambda a: ndimage.grey_closing(a, footprint=CROSS, mode="constant"), "i2"),
    "empty_footprint": (lambda a: ndimage.maximum_filter(a, footprint=a[:2, :2] < 0), "f8"),
    "opening": (lambda a: ndimage.binary_opening(a, CROSS, border_value=1), "?"),
    "dilation": (lambda a: ndimage.binary_dilation(~a, iterations=2, mask=a[::-1]), "?"),
    "structure": (lambda a: ndimage.binary_erosion(a, ndimage.generate_binary_structure(2, 2)), "u1"),
    "in_place": (lambda a: ndimage.correlate(a, CROSS, output=a), "f8"),
    "life": (lambda a: signal.convolve2d(a, CROSS, "same", "wrap"), "u1"),
    "plane": (lambda a: signal.correlate2d(a, a[:2, :2], "same", fillvalue=2), "i8"),
    "volume": (lambda a: signal.convolve(a[:2, :2], a, "valid"), "i2"),
    "recursive": (lambda a: signal.lfilter([1, 2], [2, 0.5, 0.1], a, 0, zi=a[:2]), "f4"),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_bits_are_scipys(name):
    function, dtype = EXACT[name]
    check(function, lambda: (image(dtype),), calls=1, strides=name != "recursive")


def test_nan_spreads_as_far_as_in_scipy():
    def filtered(a):
        return ndimage.correlate(a, CROSS), ndimage.uniform_filter1d(np.where(a > 180, np.inf, a), 3)

    check(filtered, lambda: (holed(),), calls=1, ulps=4)


def test_long_kernels():
    def filtered(x):
        direct = ndimage.gaussian_filter1d(x, 12.0), signal.lfilter(x[:90], 3.0, x)
        return *direct, signal.fftconvolve(x, x[:99], "same"), signal.correlate(x, x[:9])

    check(filtered, lambda: (image(shape=(150,)) / 200,), calls=1, ulps=64, atol=1e-13)


def test_distances():
    metrics = ["euclidean", "chebyshev", "correlation", "canberra", "braycurtis", "hamming"]

    def distances(a, b):
        return [cdist(a, b, metric) for metric in metrics], cdist(a, b, "minkowski", p=3)

    check(distances, lambda: (holed(), image("u1", (3, 7), 1)), calls=1, ulps=64)


@pytest.mark.parametrize("count", [2, 3, 17, 700])
def test_distances_within_one_set(count):
    def distances(a):
        return pdist(a), squareform(pdist(a, "cityblock")), squareform(pdist(a, "hamming").astype(np.float32))

    check(distances, lambda: (image("u1", (count, 3), 1),), calls=1)


def test_on_every_device(device):
    def both(a):
        return ndimage.laplace(a, mode="constant"), ndimage.binary_erosion(a > 60)

    check(both, lambda: (image("f4"),), device, calls=1)


DIFFERENTIABLE = {
    "zero_weights": lambda a: ndimage.convolve(a, a[:2, :2] - 0.5 * CROSS[:, :2] * a[0, 0], mode="mirror"),
    "maximum": lambda a: ndimage.maximum_filter1d(a, 3),
    "distances": lambda a: cdist(a, a[:2]),
    "recursive": lambda a: np.hstack(
        signal.lfilter(a[0, :2], a[1, :3] + np.array([4, 0, 0]), a, zi=a[:, :2])
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(name):
    function, a = DIFFERENTIABLE[name], image() / 200
    a[0, :2] = 1, 0.5
    weights, direction = like(function(a), 0), like(a, 1)
    slope = nf.jit(nf.grad(lambda a: np.sum(function(a) * weights)), strict=True)(a)
    assert_close(paired([slope], [direction]), paired([weights], [difference(function, [a], [direction])]))


def test_a_recursive_filter_is_mapped_over_each_argument():
    def filtered(a, x):
        return signal.lfilter([1.0, 2.0], a, x)

    a, x = image(shape=(2, 3)) + np.array([400, 0, 0]), image(shape=(2, 4, 6))
    assert_close(nf.vmap(filtered, in_axes=(None, 0))(a[0], x), filtered(a[0], x), 1e-14)
    assert_close(
        nf.vmap(filtered, in_axes=(0, None))(a, x[0]), np.stack([filtered(row, x[0]) for row in a]), 1e-14
    )


def test_in_a_loop():
    def diffuse(u, steps):
        for _ in range(steps):
            u = u + 0.1 * ndimage.laplace(u, mode="wrap")
        return u

    check(diffuse, lambda: (image(), 50), calls=1)


def test_on_a_streamed_dataset():
    def spread(centres, data):
        return cdist(ndimage.correlate1d(data["x"], [1, 2, 1]), centres).min(1).sum()

    centres, columns = image(shape=(3, 7)), {"x": image(shape=(300, 7), seed=1)}
    found = nf.jit(spread)(centres, nf.prepare(columns, storage="streaming"))
    np.testing.assert_allclose(found, spread(centres, columns), rtol=1e-13)
