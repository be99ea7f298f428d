"""The Fourier transform extension. NumPy computes the transforms on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from numfuse.array_api._calls import DEFAULT_DEVICE, Device, DType, call
from numfuse.arrays import eager
from numfuse.arrays.array import Array

Norm = Literal["backward", "ortho", "forward"]

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The discrete Fourier transform along `axis`, on `n` points."""
    return call(np.fft.fft, x, n, axis, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft` along `axis`, on `n` points."""
    return call(np.fft.ifft, x, n, axis, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The transform of real numbers, without its negative frequencies, along `axis`, on `n` points."""
    return call(np.fft.rfft, x, n, axis, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft` along `axis`, on `n` points."""
    return call(np.fft.irfft, x, n, axis, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real transform of a Hermitian signal along `axis`, on `n` points."""
    return call(np.fft.hfft, x, n, axis, norm)


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft` along `axis`, on `n` points."""
    return call(np.fft.ihfft, x, n, axis, norm)


def fftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`fft` along several axes, by default all, on `s` points."""
    return call(np.fft.fftn, x, s, axes, norm)


def ifftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`ifft` along several axes, by default all, on `s` points."""
    return call(np.fft.ifftn, x, s, axes, norm)


def rfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`rfft` along several axes, by default all, on `s` points."""
    return call(np.fft.rfftn, x, s, axes, norm)


def irfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """`irfft` along several axes, by default all, on `s` points."""
    return call(np.fft.irfftn, x, s, axes, norm)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None) -> Array:
    """The frequencies that `fft` gives for `n` samples that are `d` apart."""
    return eager.asarray(np.fft.fftfreq(n, d), dtype, device=device or DEFAULT_DEVICE)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None) -> Array:
    """The frequencies that `rfft` gives for `n` samples that are `d` apart."""
    return eager.asarray(np.fft.rfftfreq(n, d), dtype, device=device or DEFAULT_DEVICE)


def fftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """`x` rolled so that the zero frequency is in the middle."""
    return call(np.fft.fftshift, x, axes)


def ifftshift(x: Array, /, *, axes: int | Sequence[int] | None = None) -> Array:
    """The inverse of `fftshift`."""
    return call(np.fft.ifftshift, x, axes)
