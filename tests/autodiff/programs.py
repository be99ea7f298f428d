"""Functions of a 6 by 4 matrix and a vector of 4, each with another way for derivatives to take."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PROGRAMS = {}
INDEX = np.array([3, 0, 3, -1, 1, 3])
WIDE = np.random.default_rng(5).normal(size=(4, 30))


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def arguments(seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.2, 1.5, (6, 4)), rng.uniform(0.2, 1.5, 4)]


def joined(*parts):
    return np.concatenate([np.ravel(part) for part in parts])


def positive_definite(a, v):
    return a.T @ a + np.diag(v)


@program
def broadcasts(a, v):
    return np.sin(a * v + a[:, :1] * v[0]) * np.broadcast_to(v, (2, 6, 4))


@program
def reshapes_and_transposes(a, v):
    b = np.exp(a.T * v[:, None])
    return joined(
        b.reshape(2, 12)[::-1] ** 2, b.T.reshape(3, 2, 4).swapaxes(0, 2) * 3, np.flip(b), b.ravel("F")
    )


@program
def slices(a, v):
    b = np.sqrt(a)
    return joined(b[1:] * b[:-1], b[::-2, 1:3] * v[2], a[2, 3] * a[0], np.diagonal(b) * v, a[:0])


@program
def sliding_windows(a, v):
    return joined(sliding_window_view(a * a, 4, axis=0) @ v, np.convolve(a.ravel(), v))


@program
def joins(a, v):
    return joined(
        np.vstack([a, v * v]) ** 2, np.pad(a, 1, "reflect") ** 2, np.roll(a, 1, 1) * np.tile(v, (6, 1))
    )


@program
def writes_in_place(a, v):
    b = a * 2
    row = b[1]
    b *= v
    b[1:] += np.sin(b[:-1])
    b[0, 0] = v.sum()
    np.multiply(b[:, ::2], a[:, 1::2], out=b[:, 1::2])
    row *= row
    return b


@program
def writes_its_arguments(a, v):
    a *= a
    v[1:] = v[:-1] * a[0, 1:]
    return a * v


@program
def allocates_and_fills(a, v):
    out = np.zeros(6)
    for k in range(6):
        out[k] = a[k] @ v * out[k - 1] + v[k % 4]
    return out


@program
def masks(a, v):
    b = a * v
    b[b > 1] = b[b > 1] ** 2
    b[a < 0.5] = v[0]
    return b * np.log(b[b > 0.6]).mean()


@program
def gathers(a, v):
    return joined(
        np.log(a)[INDEX] * v, a[INDEX, INDEX] * v[INDEX], np.take(a * a, INDEX, axis=1), v[np.argmax(a[0])]
    )


@program
def scatters(a, v):
    b, c = a * v, a[:, 0] * 1
    b[INDEX] = a * a
    np.add.at(b, INDEX, np.sin(a))
    np.subtract.at(c, INDEX, a[:, 1] * v[0])
    np.maximum.at(c, INDEX, a[:, 2] * v[1])
    return joined(b * b, c * c)


@program
def interpolates(a, v):
    return np.interp(a * 2, np.cumsum(v), v * v)


@program
def reductions(a, v):
    b = a * v
    return joined(
        b.sum(0) ** 2, b.mean(), b.var(1), b.std(), b.max(0), b.min(), b.prod(1), b.prod(), np.ptp(b, 1)
    )


@program
def norms_and_softmax(a, v):
    e = np.exp(a * v - (a * v).max(1, keepdims=True))
    return e / e.sum(1, keepdims=True) * np.linalg.norm(v) + np.log(e.sum()) * np.average(a, 1, v)[:, None]


@program
def scans(a, v):
    b = a * v
    return joined(np.cumsum(b, 0) ** 2, np.cumprod(b, 1), np.cumprod(b[:, 0]), np.maximum.accumulate(b) ** 2)


@program
def products_with_zeros(a, v):
    b = a * v - a[2, 1] * v[1]
    return joined(np.prod(b - b[3, 1] * (np.arange(6) == 3)[:, None], 0), np.cumprod(b, 0))


@program
def small_products(a, v):
    return joined(a @ v, a.T @ a, np.einsum("ij,ik,j->k", a, a, v), np.outer(v, v), np.cross(a[:, :3], v[1:]))


@program
def large_products(a, v):
    b = np.tanh(np.tile(a * v, (5, 1)) @ WIDE)
    return (b @ b.T)[::7] @ np.stack([b, b * b])[:, :, :20] / 100


@program
def solves(a, v):
    m = a[:4] + 3 * np.eye(4)
    return joined(
        np.linalg.solve(m, v),
        np.linalg.solve(m, a.T),
        np.linalg.inv(m),
        np.linalg.solve(np.stack([m, m.T]), v),
    )


@program
def determinants(a, v):
    sign, logarithm = np.linalg.slogdet(a[:4] - np.diag(v + 4))
    return joined(sign * logarithm, np.linalg.det(a[:4] * v), *np.linalg.slogdet(a[:4] + 1j * np.diag(v)))


@program
def cholesky(a, v):
    m = positive_definite(a, v) + np.triu(a[:4], 1) / 9
    return joined(
        np.linalg.cholesky(m), np.linalg.cholesky(m + 0.1j * (a[:4] - np.diag(np.diag(a))), upper=True)
    )


@program
def eigenvalues(a, v):
    m = positive_definite(a, v) + 0.3j * np.tril(a[:4], -1)
    values, vectors = np.linalg.eigh(m)
    return joined(values, abs(vectors) ** 2, np.linalg.eigvalsh(m.real, UPLO="U"))


@program
def transforms(a, v):
    spectrum = np.fft.rfft(a * v, 7, axis=0) * (1 + 1j * v)
    inverses = (
        np.fft.irfft(spectrum, axis=0),
        np.fft.irfft(spectrum, 9, 0, "ortho"),
        np.fft.irfft(spectrum, 4, 0),
    )
    return joined(
        *inverses, np.fft.ifft(np.fft.fft2(a) ** 2, 3), np.fft.rfftn(a * a), np.fft.fft(v, 6, norm="forward")
    )


@program
def sorts(a, v):
    return np.sort(a * v, axis=0) ** 2 * np.sort(v)


@program
def complex_intermediates(a, v):
    z = np.exp(1j * a) * (v + 1j * v[::-1])
    w = z.conj() / (z + 3)
    w.imag[0] = z.real[1] * w.imag[2]
    pairs = w.view(float)
    return joined(
        abs(z.sum(1)) ** 2,
        w.real * z.imag,
        np.angle(w),
        pairs[:, 1:] ** 2,
        (a * a).view(complex) * z[:, :2],
        z.imag[INDEX],
    )


@program
def step_loop(a, v):
    u = a.ravel().copy()
    for _ in range(30):
        u[1:-1] += 0.1 * v[0] * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.01 * u[1:-1] ** 3
    return u


@program
def lists_and_objects(a, v):
    class_ = Accumulator(v)
    terms = []
    for row in a:
        terms.append(class_.add(row * row))
    return sum(terms) * class_.total


class Accumulator:
    def __init__(self, start):
        self.total = start

    def add(self, term):
        self.total = self.total * 0.5 + term
        return self.total


# These need values, and so cannot be mapped by vmap.
BRANCHING = {}


def branching(function):
    BRANCHING[function.__name__] = function
    return function


@branching
def iterates_until_small(a, v):
    b = a * v
    while b.max() > 0.3:
        b[1:] *= 0.9 * np.cos(b[:-1] / 4)
        b[0] = b[0] * 0.5 if b[0, 0] > b[0, 1] else np.sin(b[0]) * 0.6
    return b


@branching
def packs_a_selection(a, v):
    kept = (a * v)[a > 0.7]
    return joined(np.cumsum(kept) * len(kept), a[:, v > v.min()] ** 2, max(v) * min(a[0]))


@branching
def indexes_by_value(a, v):
    first = int(v.sum())
    return a[first:] * v[np.argsort(v)[0]] * a[np.nonzero(v > v.min())].sum()


@branching
def follows_numpys_own_python(a, v):
    return joined(
        np.kron(a, v),
        np.polynomial.chebyshev.chebval(v / 2, [1.0, 2.0, 3.0]),
        np.linalg.multi_dot([a, a.T, a]),
    )
