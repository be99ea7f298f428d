"""FFTs on numfuse's threads, and `scipy.fft`."""

import numpy as np
import pytest
from differences import assert_close, difference, like, paired
from oracle import check
from scipy import fft, fftpack

import numfuse as nf


def field(shape, dtype=float):
    real, imag = np.random.default_rng(0).uniform(-1, 1, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else 9 * real).astype(dtype)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_many_tasks_give_numpys_bits(norm):
    def transforms(u):
        spectrum = np.fft.rfftn(u, norm=norm)
        return spectrum, np.fft.irfft(spectrum, 45, 1, norm), np.fft.ifft(u[::2, ::-3], 7, 2, norm)

    check(transforms, lambda: (field((35, 20, 33)),), calls=1, ulps=4, atol=1e-13)


@pytest.mark.parametrize("shape", [(33, 20, 25), (130, 1, 128)])
def test_half_of_a_real_arrays_spectrum_is_mirrored(shape):
    check(
        lambda u: (np.fft.fftn(u), np.fft.fft2(u, axes=(2, 0))), lambda: (field(shape),), calls=1, atol=1e-11
    )


@pytest.mark.parametrize("dtype", ["f4", "i2", "c16"])
def test_scipys_transforms(dtype):
    def transforms(u):
        waves = fft.ifft2(fft.fftshift(fft.fftn(u.T, (4, 9), workers=2)) * fft.fftfreq(9), norm="ortho")
        return waves, fft.irfft(fft.rfft(u.real, axis=0), axis=0), fft.idctn(u, 3), fft.dst(u, 1, 9)

    check(
        transforms, lambda: (field((6, 7), dtype),), calls=1, ulps=16, atol=1e-4 if dtype == "f4" else 1e-12
    )


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_scipys_older_transforms(dtype):
    def transforms(u):
        return fftpack.ifft(fftpack.fft(u.T, 9), axis=0), fftpack.ifft2(u), fftpack.fftn(u, axes=[1])

    check(transforms, lambda: (field((6, 7), dtype),), calls=1, ulps=16, atol=1e-12)


@pytest.mark.parametrize("norm", [None, "ortho"])
def test_gradients_of_cosine_and_sine_transforms(norm):
    def transforms(u):
        return np.stack([f(u, kind, 6, 0, norm) for f in (fft.dct, fft.idst) for kind in (1, 2, 3, 4)])

    u = field((5, 2))
    weights, direction = like(transforms(u), 0), like(u, 1)
    slope = nf.jit(nf.grad(lambda u: np.sum(transforms(u) * weights)), strict=True)(u)
    assert_close(paired([slope], [direction]), paired([weights], [difference(transforms, [u], [direction])]))


def test_a_cosine_transform_is_mapped():
    u = field((3, 4, 5))
    assert_close(nf.vmap(lambda plane: fft.dctn(plane))(u), fft.dctn(u, axes=(1, 2)), 1e-14)
