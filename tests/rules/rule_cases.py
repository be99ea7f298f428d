"""Calls that must compile, one a line. `samples` says what the free names stand for.

a, b: matrices     t: three axes     v, w: vectors     q: positive definite     ordered: rising
s: NumPy scalar    z: 0-d array      n, k: ints        x: float
m, c, r: masks of a, its columns and its rows          i, j: indices of its columns and rows
"""

import ast
import functools
import operator
from typing import NamedTuple

import numpy as np
import numpy.matlib
import scipy.special

from numfuse.ops.records import OPS
from numfuse.ops.reducers import REDUCERS

NAMES = ("a", "b", "t", "v", "w", "q", "ordered", "s", "z", "n", "k", "x", "m", "c", "r", "i", "j")
ANY, REAL, NUMBER, FLOAT, INTEGER = "fbiuec", "fbiue", "fiuec", "f", "iu"  # "e" is float16


class Case(NamedTuple):
    text: str
    kinds: str  # of the dtypes for which it must compile
    rounds: bool  # it may round otherwise than NumPy

    @property
    def names(self):
        used = {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}
        return [name for name in NAMES if name in used]

    @functools.cache  # noqa: B019
    def function(self, prologue="pass"):
        """It returns the last statement, which is an expression."""
        *statements, result = self.text.split("; ")
        body = "\n    ".join([prologue, *statements, f"return {result}"])
        scope = {"np": np, "operator": operator, "special": scipy.special, "__name__": __name__}
        exec(f"def case({', '.join(self.names)}):\n    {body}", scope)
        return scope["case"]


CASES = []


def exact(kinds, lines, rounds=False):
    CASES.extend(Case(line.strip(), kinds, rounds) for line in lines.strip().splitlines())


def near(kinds, lines):
    exact(kinds, lines, rounds=True)


# Ufuncs and operators. Their values are tested one by one in test_ops and test_math.
for op in OPS.values():
    if op.ufunc and op.name != "clip":
        kinds = "".join(kind for kind in "fiuc" if kind in op.rules)
        operands = {"ldexp": "v, i"}.get(op.name, "a, w" if op.ufunc.nin == 2 else "a")
        outer = f", np.{op.name}.outer({operands})" if op.ufunc.nin == 2 else ""
        near(kinds, f"np.{op.name}({operands}){outer}")
near(ANY, """
    a + b, a - w, v * b, a / b
    s + a, z * a, s * z, z / z, s - s, z + 1
    a + 1, 2 - a, a * x, x / a, a * 1j, a + True, a * np.float32(2), np.int8(3) + a
    a * n, a + k, a / 4, a / 3
    a == b, a != w, a < b, a <= 1, a > x, a >= s
    -a, +a, abs(a), a.conj(), a.conjugate()
    operator.abs(a), operator.pow(a, 2)
    a ** 2, a ** 3, a ** 1, a ** 0, pow(a, 2), s ** 2
    a + [[1], [2], [3], [4], [5], [6]][0], v[:3] * (1.5, 2, 3), np.add([s, s, 1], v[:3])
    a += b; a
    a -= w; a *= 2; a
    a /= b; a
    a **= 2; a
    y = s; y += 1; y, s
    y = z; y += z; y
    np.add(a, b, out=a)
    np.multiply(a, w, b), np.negative(a, out=(a,))
    np.add(a, b, out=a, where=m), np.subtract(v, w, out=b, where=c)
    np.add(a, b, dtype=np.complex128), np.multiply(a, 2, dtype=np.complex64)
    np.add(a[:, 1:], a[:, :-1], out=a[:, :-1])
""")  # fmt: skip
near(REAL, """
    a // b, a % b, divmod(a, w), np.divmod(a, 3), a // 2, a % 3, a % k
    a //= 2; a %= b; a
    np.modf(a), np.frexp(a), np.modf(s)
    np.add(a, b, out=a, casting="unsafe")
    a ** 0.5, a ** x, 2.0 ** a, abs(a) ** 1.5, a ** -0.5
    a == 1000, a < -1000, a > n
""")  # fmt: skip
near("fe", "a ** -1, a ** -2, a ** 4, a ** 7, a ** -40, a ** b")
exact("bi", """
    a & b, a | w, a ^ 1, ~a, a << 2, a >> b, 1 << a
    a &= b; a |= w; a ^= b; a
    a <<= 1; a >>= b; a
    a ** abs(b)
    a ** b
""")  # fmt: skip
near(FLOAT, """
    special.erf(a), special.erfc(a), special.expit(a), special.ndtr(a), special.log_expit(a * 9)
    special.gammaln(abs(a) + 0.5), special.xlogy(a, abs(b))
    special.softmax(a), special.softmax(a, axis=1), special.log_softmax(t, axis=(0, 2))
    np.logaddexp.reduce(a), np.logaddexp.reduce(t, (0, 2), keepdims=True)
    np.add.reduceat(t, [0, 2], 1), np.multiply.reduceat(v, np.arange(3) * 2)
    special.logsumexp(a), special.logsumexp(t, 1), special.logsumexp(a, axis=-1, keepdims=True)
""")  # fmt: skip

# Other element-wise functions
exact(ANY, """
    np.where(m, a, b), np.where(a, w, 1), np.where(c, 1, 0.5), np.where(s, z, s)
    np.select([m, c], [a, w]), np.select([m], [1], default=a)
    np.isclose(a, b), np.isclose(a, 1, atol=0.6), np.isclose(s, z), np.isclose(a, w, 0.5, 0, True)
    np.isin(a, [1, 2, 5]), np.isin(a, w[:3], invert=True), np.isin(s, (0, 1))
    np.choose(i % 3, [a, w, b]), (i % 2).choose((v, w))
    np.choose(i, [a, b])
    np.iscomplexobj(a), np.isrealobj(a), np.result_type(a, b, 1.0), np.isscalar(s), np.isscalar(z)
""")  # fmt: skip
near(REAL, """
    np.clip(a, 1, 2), a.clip(b, None), np.clip(a, None, w), np.clip(a, -1000, 1000), a.clip(max=x)
    np.clip(a, 1, 2, out=a), np.clip(s, 0, 1), np._core.umath.clip(b, 1, 2)
    np.nan_to_num(a), np.nan_to_num(a, nan=1, posinf=2, neginf=3), np.nan_to_num(z)
    np.nan_to_num(a, copy=False)
    np.isposinf(a), np.isneginf(a), np.fix(a / 3)
    np.sinc(a / 3)
""")  # fmt: skip
near(NUMBER, """
    np.round(a), np.around(a / 3, 1), (a * 7).round(-1), np.round(s, 1), a.round(2)
    np.round(a, out=a)
    np.angle(a), np.angle(v, deg=True)
    np.polyval([1, -2, 3], a), np.polyval(w[:3], v), np.polyval(w[:2], s)
    np.polynomial.polynomial.polyval(a, [1, 2, 3]), np.polynomial.polynomial.polyval(v, w[:1])
""")  # fmt: skip

# Creation and conversion
exact(ANY, """
    np.zeros((k, n), a.dtype), np.ones(n), np.ones((k, 2), a.dtype, "F"), np.zeros(())
    y = np.empty((2, n), v.dtype); y[0] = v; y[1] = 1; y
    y = np.ndarray((2, n), v.dtype); y[:] = v; y
    y = np.empty_like(t); y[...] = 1; y
    np.zeros_like(t), np.ones_like(a, np.int8), np.zeros_like(t, order="C"), np.ones_like(a, order="A")
    np.zeros_like(a, shape=(2, 3)), np.ones_like(t, shape=n), np.zeros_like(s), np.full_like(t, 1)
    np.full((k, n), s), np.full(n, x), np.full((2, n), v), np.full(n, 2, a.dtype), np.full(3, True)
    np.copyto(a, w); a
    np.copyto(a, 1, where=m); a
    np.array(t), np.array(t, order="F"), np.array(v, ndmin=3), np.array(s), np.array([v, w]), np.array([s, 1])
    np.asarray(a), np.asanyarray(a), np.asarray(s), np.asarray(a, np.complex128), np.array(a, copy=False)
    np.ascontiguousarray(t), np.asfortranarray(t), np.ascontiguousarray(z), np.asarray(t, order="A")
    np.copy(t), t.copy(), t.copy("K"), t.copy("A"), s.copy(), z.copy(), t.__copy__()
    a.astype(bool), t.astype(np.complex64), a.astype(a.dtype, copy=False), t.astype(complex, order="F")
    np.astype(a, complex), s.astype(complex), z.astype(bool)
    a.astype(b.dtype, casting="safe")
    np.meshgrid(v, w[:3]), np.meshgrid(v, w[:3], v[:2], indexing="ij"), np.meshgrid(v, w, sparse=True)
    np.tril(a), np.triu(t, 1), np.tril(a, -k)
    np.diag(v), np.diag(v, -2), np.diag(a), np.diag(a, 1), np.diagflat(a[:2, :2], 1)
    np.eye(n, dtype=a.dtype), np.eye(k, n, 1), np.identity(k), np.tri(k, n, -1), np.tri(n, dtype=bool)
""")  # fmt: skip
exact("iub", """
    np.int8(a), np.int16(a), np.int32(a), np.int64(a), np.uint8(a), np.uint16(a), np.uint32(a), np.uint64(a)
""")  # fmt: skip
exact(REAL, """
    np.float16(a), np.float32(s), np.float64(a), np.complex64(z), np.complex128(a), np.bool_(s)
    np.float32(a), np.bool_(a), np.complex64(a)
""")  # fmt: skip
exact(FLOAT, """
    np.arange(n), np.arange(2, n, 3), np.arange(n, 0, -2), np.arange(n, dtype=np.float32), np.arange(n, 2)
    np.arange(x), np.arange(0.1, x, 0.3), np.arange(0, n, 0.7), np.arange(n, dtype=np.uint16)
    np.linspace(0, 1, n), np.linspace(x, -1, n, endpoint=False), np.linspace(s, 7, n), np.linspace(x, x, 3)
    np.linspace(0, x, n, retstep=True), np.linspace(0, 10, n, dtype=int), np.linspace(0, 1, n, dtype="f4")
    np.indices((k, n)), np.indices((2, k, n), np.int32), np.indices([k, n], sparse=True)
    np.unravel_index(a.argmax(), a.shape), np.unravel_index(abs(i), (k, 4, 5))
    np.unravel_index(i, (k, 40))
""")  # fmt: skip
exact(FLOAT, """
    np.mgrid[0:k, 1:n:2], np.mgrid[0:1:5j, -1:x:0.5], np.mgrid[:n], np.mgrid[0:x:4j], np.ogrid[:k, 0:x:3j]
    np.r_[v, 0, w], np.r_[1:n, s], np.r_[0:1:3j, [2, 3]], np.r_[a, b], np.c_[v, w], np.c_[a.T, v]
""")  # fmt: skip
near(FLOAT, "np.logspace(0, x, n), np.logspace(-1, 2, n, False, 2, np.float32), np.linspace(0, 1j, n)")

# Views
exact(ANY, """
    a.T, t.T, v.T, z.T, s.T, t.mT, np.matrix_transpose(t), np.linalg.matrix_transpose(a)
    np.transpose(t, (1, 2, 0)), t.transpose(0, -1, 1), t.transpose([2, 0, 1]), a.transpose()
    np.swapaxes(t, 0, -1), t.swapaxes(1, 1), np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), (2, 0))
    a.reshape(-1), t.reshape(len(t), -1), t.reshape((-1, n)), np.reshape(a, (n, -1), order="F")
    a.reshape(1, -1, 1, n), z.reshape(1, 1), s.reshape(()), a.reshape(-1, copy=True)
    (s * z).reshape(()), np.reshape(s + z, 1), (s * z).squeeze(), (s * z).transpose(), (s + z).flatten()
    a.reshape(-1, copy=False)
    a.reshape(5, 7)
    y = t.reshape(-1, n); y[1] = 0; y
    t.ravel(), np.ravel(t, "F"), a.ravel("A"), t.flatten(), a.flatten("F"), s.ravel(), a.copy().T.ravel("K")
    y = a.ravel(); y[::2] = 1; y
    np.squeeze(a[:1]), t[:1, :, :1].squeeze(-1), a.squeeze(), v[:1].squeeze(), np.squeeze(z)
    np.expand_dims(a, 1), np.expand_dims(v, (0, -1)), np.expand_dims(s, 0)
    np.atleast_1d(s), np.atleast_2d(v), np.atleast_3d(v), np.atleast_3d(a), np.atleast_3d(z), np.atleast_1d(a)
    np.broadcast_to(v, (3, n)), np.broadcast_to(z, (2, 2)), np.broadcast_to(a, a.shape)
    [y + 0 for y in np.broadcast_arrays(a, w, s)]
    np.flip(t), np.flip(t, (0, 2)), np.flipud(a), np.fliplr(t), np.flip(z)
    np.rot90(a), np.rot90(t, 2), np.rot90(t, -1, (2, 1)), np.rot90(a, 4)
    np.diagonal(a), a.diagonal(2), t.diagonal(-1, 2, 0), a.diagonal(100), np.linalg.diagonal(t, offset=1)
    np.lib.stride_tricks.sliding_window_view(a, (2, 3)), np.lib.stride_tricks.sliding_window_view(t, 2, 1)
    np.split(a, [1, 3], 1), np.array_split(v, 3), np.hsplit(a, [2]), np.vsplit(t, [1]), np.dsplit(t, [-1])
    np.split(v[:6], 2)
    np.split(v[:5], 2)
    np.unstack(t[:2]), np.unstack(a[:, :2], axis=1), np.unstack(v[:2])
    a.real, a.imag, np.real(s), np.imag(z), s.imag, np.real(t)
    a.real[1] = 1; a
    a.view(), a.view(a.dtype), a.copy().view(np.uint8)
    len(a), np.shape(t), np.ndim(a), np.size(a), np.size(a, 1), a.strides, a.shape, a.size, a.nbytes
    a.__array_namespace__().sum(a)
    [row * 2 for row in a], list(iter(v[:2]))
""")  # fmt: skip
exact("fe", "a.view(f'i{a.itemsize}'), s.view(f'u{s.itemsize}'), (a * 2).view(f'u{a.itemsize}') >> 3")

# Subscripts
exact(ANY, """
    a[1], a[-1, 2], a[:, 1], a[1:-1, ::2], a[::-1, -2:0:-3], a[None, ..., None], a[5:2], a[k], a[k:, :k]
    z[()], z[...], z[None], s[()], t[1, ..., 2], t[..., 0, 0, 0], a[-100:100]
    a[100]
    a[0, 0, 0]
    v[i], a[j], a[:, i], a[j, i], t[:, j, i], t[0, :, i], t[1:, j], t[[0, 1], :, [2, 3]]
    a[j[:, None], i], a[np.ix_(j, i[:3])], v[i.astype(np.int8)], v[abs(i).astype(np.uint16)], v[[0, -1]]
    v[i[0]], a[j[0], i[1]], v[v.size - 1], t[..., i[:4].reshape(2, 2)]
    v[i * 3]
    a[m], a[r], v[c], t[0][m], t.T[c]
    a[m] * 2, a[m] + b[m], a[m].sum(), a[r].sum(0), a[r].sum(1), a[m].any(), a[m].astype(complex)
    np.where(a[m] == 0, b[m], 1), np.extract(m, a), np.count_nonzero(a[m])
    np.take(a, i), a.take(j, 0), np.take(t, i[:4].reshape(2, 2), -1), np.take(v, 2), np.take(v, [1, 2])
    np.take(v, i * 3, mode="wrap"), np.take(a, i * 3, 1, mode="clip"), np.take(v, i, out=v)
    np.take_along_axis(a, i[None], 1), np.take_along_axis(t, j[None, None, :1], axis=1)
    a[1] = v; a[:, 0] = 1; a[-1, -1] = s; a[2, 1:3] = [1, 0]; a
    a[1:] = a[:-1]; a[:, ::-1] = a; a
    q[...] = q.T; q
    a[0] = a[None, None, 1]; z[...] = s; z[()] = 1; a, z
    a[1:-1] += a[:-2]; a[0, 0] += s; a
    v[i] = v[::-1]; v
    a[j, i] = v; a[:, i] = 1; t[:, j, i] = v; t[[0, 1], :, [2, 3]] = s; a, t
    a[j] *= v; a
    v[i * 3] = 1; v
    a[m] = 1; a[r] = v; a[:, c] = s; a
    a[m] = a[::-1][m]; a[m] += s; a[r] *= v; a
    a[a == 1] = a[a == 1] * s; a
    np.put_along_axis(a, i[None, :2], s, 1); a
    np.putmask(a, m, a[::-1]); np.putmask(v, c, s); a, v
    a.fill(1); v.fill(s); a, v
    np.fill_diagonal(a, s); np.fill_diagonal(q, q[0].copy()); a, q
    a[0] = v[1:]; a
""")  # fmt: skip
exact(REAL, """
    a[0] = w; a[1, 1] = w[0]; a
    a[0, 0] = w[0] * 100.0; a
    a[0, 0] = i[0] * 100; a
    a[0, 0] = 1000; a
    a[m].max(), a[m].min(), a[a > 100].max(initial=0)
    a[a > 100].max()
""")  # fmt: skip
near(NUMBER, """
    np.add.at(v, i, v[::-1].copy()); np.subtract.at(a, (j, i), s); v, a
    np.multiply.at(v, i[:5], s); np.maximum.at(a, j, v); np.minimum.at(t, (0, j, i), s); v, a, t
    a[m].mean(), a[m].std(), a[r].mean(0), a[r].var(1), np.round(a[m] / 4)
""")  # fmt: skip

# Joining
exact(ANY, """
    np.concatenate([a, b]), np.concatenate((a, b, a), -1), np.concatenate([t, t], 1), np.concatenate(t)
    np.concatenate([a, w], None), np.concatenate([v, w], dtype=complex), np.concatenate([v, [1, 0]])
    np.concatenate([a[1:], a[:1]], out=a)
    np.concatenate([a, v])
    np.stack([a, b]), np.stack([v, w], -1), np.stack([t, t], 2), np.stack([s, z])
    np.hstack([a, b]), np.hstack([v, s]), np.vstack([a, w]), np.dstack([a, b]), np.column_stack([v, a.T])
    np.append(v, s), np.append(a, b, 0), np.append(a, b)
    np.delete(v, 1), np.delete(t, -1, 1), np.delete(a, k)
    np.insert(v, 1, v[0]), np.insert(a, -1, a[:, 0], 1), np.insert(a, k, a[0]), np.insert(a, 0, a[:2], 0)
    np.insert(v, [2, -1, 0, 2], v[:4]), np.insert(a, [1], a[:, :2], 1)
    np.block([[a, b], [b, a]]), np.block([v, v[0]]), np.block([[[a]], [[b]]])
    np.maximum.reduceat(v, [0, 3, 1, 1]), np.minimum.reduceat(a, np.arange(3), 1)
    np.roll(v, 3), np.roll(a, -k), np.roll(t, 1, 1), np.roll(t, (1, -2), (0, 2)), np.roll(a, n, 1)
    np.pad(a, 1), np.pad(v, (2, k), constant_values=1), np.pad(t, ((0, 1), (1, 0), (2, 2)))
    np.pad(a, 2, "edge"), np.pad(a, (1, 2), "wrap"), np.pad(v, 2, constant_values=(1, 0))
    np.pad(a, (2, 1), "reflect"), np.pad(a, ((0, 2), (3, 0)), "symmetric"), np.pad(v, 1, constant_values=s)
    np.tile(v, 2), np.tile(a, (2, 1)), np.tile(v, (2, 1, 2)), np.tile(t, 1), np.tile(s, 3)
    np.iscomplex(a), np.isreal(a), np.iscomplex(s), np.isreal(z)
    np.matlib.repmat(v, 2, 3), np.matlib.repmat(a.T, 1, 1), np.matlib.repmat(s, n, 1)
    np.repeat(a, 2), a.repeat(3, 0), np.repeat(t, k, -1), np.repeat(s, 3), v.repeat(0)
    np.fft.fftshift(a), np.fft.ifftshift(a, 1)
""")  # fmt: skip

# Reductions
for name in ("sum", "any", "all", "max", "min"):
    exact(ANY, f"""
        np.{name}(t), t.{name}(0), t.{name}(-1), t.{name}((0, 2), keepdims=True), s.{name}(), a.{name}(())
    """)  # fmt: skip
for name in ("mean", "var", "std"):
    near(ANY, f"""
        np.{name}(t), t.{name}(1), t.{name}((0, 2), keepdims=True), z.{name}(), np.{name}(a, 1, where=c)
        np.nan{name}(a), np.nan{name}(t, -1, keepdims=True)
    """)  # fmt: skip
for name in sorted(REDUCERS - {"argmax", "argmin"}):
    kinds = "biu" if name.startswith("bitwise") else "fbiu"
    near(kinds, f"np.{name}.reduce(a), np.{name}.reduce(t[..., :3], 2), np.{name}.accumulate(a)")
near(ANY, """
    np.prod(a[:2, :4]), a.prod(0), np.nanprod(a, 0), np.nansum(t, (0, 1))
    a.sum(dtype=complex), a.sum(1, where=m), a.sum(0, initial=1), a.mean(0, complex)
    a.sum(0, out=a.sum(0)), np.any(a, where=m), np.all(a, 1, where=c), np.amax(a, 0, where=m, initial=1)
    a.sum(2)
    a.var(0, ddof=1), np.std(t, 2, ddof=k), np.nanvar(a, 1, ddof=1), np.var(a, correction=1)
    np.count_nonzero(a, 1), np.count_nonzero(a), np.count_nonzero(t, axis=(0, 1), keepdims=True)
    np.average(a), np.average(a, 1, abs(w) + 1), np.average(a, 0, m + 1.0, True, keepdims=True)
    np.average(a, 1, abs(w) + 1, returned=True)
    np.average(v, weights=w * 0)
    np.trace(a), t.trace(1, 1, 2), np.linalg.trace(t)
    np.linalg.norm(t), np.linalg.norm(a, axis=1), np.linalg.norm(v, 1), np.linalg.norm(a, np.inf, 0, True)
    np.linalg.norm(v, 0), np.linalg.norm(v, 3), np.linalg.norm(v, -np.inf), np.linalg.norm(t, "fro", (0, 2))
    np.linalg.norm(a, 1), np.linalg.norm(a, -np.inf), np.linalg.matrix_norm(t), np.linalg.vector_norm(t)
    np.cov(a), np.cov(v), np.cov(v, w, ddof=0), np.cov(a, rowvar=False, bias=True)
    np.cumsum(a), t.cumsum(1), t.cumsum(-1), np.cumsum(v, dtype=complex), np.cumsum(s), np.nancumsum(a, 0)
    np.cumprod(a, 0), v[:5].cumprod(), np.nancumprod(a, 0)
    np.cumulative_sum(v), np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(a, axis=0)
""")  # fmt: skip
near("fc", "np.var(a, 1, mean=a.mean(1, keepdims=True)), np.cumsum(v, out=v)")
near(REAL, """
    np.argmax(t), t.argmin(), t.argmax(1), np.argmin(t, -1, keepdims=True), a.argmax(keepdims=True)
    s.argmax(), z.argmin()
    np.nanargmax(a, 1), np.nanargmin(a), np.nanmax(a, 0), np.nanmin(t), np.amin(a, 1)
    np.ptp(a), np.ptp(t, 1, keepdims=True)
    np.corrcoef(a), np.corrcoef(v, w), np.corrcoef(v)
""")  # fmt: skip

# Differences, searches and counts
near(ANY, """
    np.diff(a), np.diff(t, 2, 1), np.diff(v, prepend=s, append=w[:2]), np.diff(v, 0)
    np.convolve(v, w[:3]), np.convolve(v, w[:4], "same"), np.convolve(w[:3], v, "valid")
    np.correlate(v, w[:3]), np.correlate(v, w[:4], "same"), np.correlate(v, w[:2], "full")
""")  # fmt: skip
near(NUMBER, """
    np.gradient(v), np.gradient(a, x), np.gradient(a, 0.5, 2, edge_order=2), np.gradient(t, axis=1)
    np.trapezoid(v), np.trapezoid(a, dx=x, axis=0), np.trapezoid(a, w), np.trapezoid(a, b)
""")  # fmt: skip
near(FLOAT, "np.unwrap(v * 2), np.unwrap(a, axis=0, period=2)")
exact("fiue", """
    np.searchsorted(ordered, b), ordered.searchsorted(w, "right"), np.searchsorted(ordered, x)
    np.digitize(b, ordered), np.digitize(w, ordered[::-1], right=True), np.digitize(s, [0, 1, 2])
    np.digitize(w, [0, 2, 1])
""")  # fmt: skip
near("fiu", """
    np.interp(b, ordered, ordered[::-1]), np.interp(w, [0, 1, 2], v[:3], -1, 7), np.interp(s, [0, 9], [1, 2])
    np.histogram(a), np.histogram(a, 4, (-1, 3)), np.histogram(v, n, density=True)
    np.histogram(b, ordered), np.histogram(a, [-1, 0, 2.5], weights=b * 1.0), np.histogram(a * 0, 3)
""")  # fmt: skip

# Products
near(ANY, """
    a @ w, a @ b.T, v @ w, v @ b.T, t @ b.T, np.matmul(t, w), np.linalg.matmul(q, a)
    a @ b
    q @= q; q
    np.dot(a, w), a.dot(b.T), np.dot(v, w), np.dot(t, b.T), np.dot(a.T, t)
    np.inner(v, w), np.inner(a, b), np.vdot(a, b), np.vecdot(a, w), np.linalg.vecdot(a, b, axis=0)
    np.outer(v, b), np.linalg.outer(v, w), np.kron(a[:2], b[:, :3]), np.kron(v[:3], b), np.kron(s, w)
    np.tensordot(t, b), np.tensordot(t, b, (1, 0)), np.tensordot(v, w, 0), np.linalg.tensordot(a, w, axes=1)
    np.einsum("ij,j", a, w), np.einsum("ij,ij->", a, b), np.einsum("ij,kj->ik", a, b), np.einsum("ii", q)
    np.einsum("ijk->kji", t), np.einsum("ii->i", q), np.einsum("...j,j->...", t, w), np.einsum("ijk->j", t)
    np.einsum("ij,jk,k->i", q, a, v), np.einsum("i,j", v, w)
    np.linalg.multi_dot([q, a, b.T]), np.linalg.multi_dot([a.T, q, b]), np.linalg.multi_dot((q, a))
    np.vander(v, 3), np.vander(v[:4], increasing=True)
    np.linalg.matrix_power(q, 1), np.linalg.matrix_power(q / 8, 3), np.linalg.matrix_power(q / 8, 6)
""")  # fmt: skip
near(ANY, "np.matvec(a, w), np.matvec(t, b[0]), np.vecmat(v, b.T)")
near("fic", """
    np.cross(a[:, :3], w[:3]), np.linalg.cross(v[:3], w[:3])
    y = np.tile(a, (8, 3)); y @ y.T, np.einsum("ij,kj->ki", y, y), np.dot(y.T, y)
""")  # fmt: skip

# Steps that NumPy computes
exact(ANY, """
    np.sort(t), np.sort(a, 0), np.sort(a, None), np.argsort(t, stable=True), a.argsort(0, kind="stable")
    a.sort(); v[2:].sort(); a, v
    np.partition(a, 2)[:, 2], np.partition(v, k)[k], np.argpartition(v, 1) * 0, a.argpartition(1, 0) * 0
""")  # fmt: skip
near("fiu", """
    np.median(a), np.median(a, 0), np.median(t, (0, 1), keepdims=True), np.nanmedian(a, 1)
    np.quantile(a, 0.3), np.percentile(a, [10, 50], 1), np.quantile(v, 0.5, method="lower")
    np.nanquantile(v, 0.3), np.nanpercentile(a, 10, 0)
    np.fft.fft(a), np.fft.ifft(t, 5, 1, "ortho"), np.fft.rfft(a), np.fft.irfft(a), np.fft.irfft(v, 7)
    np.fft.fft2(t), np.fft.ifft2(a), np.fft.rfft2(a), np.fft.irfft2(a)
    np.fft.fftn(t), np.fft.ifftn(t, (3, 4), (0, 2)), np.fft.rfftn(t), np.fft.irfftn(t, axes=(1, 2))
""")  # fmt: skip
near("fic", """
    np.linalg.inv(q), np.linalg.cholesky(q), np.linalg.det(q), np.linalg.slogdet(q), np.linalg.pinv(q[1:])
    np.linalg.eigh(q), np.linalg.eigvalsh(q), np.linalg.svd(q[1:]), np.linalg.svd(q, full_matrices=False)
    np.linalg.svdvals(q), np.linalg.qr(q[:, 1:]), np.linalg.solve(q, q[0]), np.linalg.solve(q, q[:, :2])
    np.linalg.inv(q * 0)
    np.linalg.lstsq(q, q[0]), np.linalg.qr(q[:, 1:], "complete"), np.linalg.svd(q, compute_uv=False)
""")  # fmt: skip

# These need a value to go on, so they end the graph, but they compute it in kernels.
WAITING = [
    Case(text, FLOAT, rounds=True)
    for text in [
        "np.allclose(a, b), np.allclose(a, a + 1e-9, equal_nan=True)",
        "np.array_equal(a, b), np.array_equal(a, a * 1, True), np.array_equal(a, v)",
        "y = abs(a * 2).astype(int).ravel(); np.bincount(y), np.bincount(y, b.ravel())",
        "np.bincount(abs(np.tile(i, 200)), minlength=5000)",
        "np.bincount(np.tile(i, 200))",
        "np.nonzero(a), np.where(a > 1), np.flatnonzero(t), (a > 100).nonzero()",
    ]
]
