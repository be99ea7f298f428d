"""Rules read their arguments as NumPy does, decline on purpose, and cannot hide a bug behind a fallback."""

import numpy as np
import pytest
from comparison import compare
from oracle import assert_same, outcome
from rule_cases import CASES, Case
from samples import Variant

import numfuse as nf
from numfuse.arrays import rules

RECORDED = "global calls; calls = 1"
REJECTED = """
    np.concatenate((v, v), out=np.empty(2 * n), dtype=float)
    np.stack((v, v), out=np.empty((2, n)), dtype=float)
    np.concatenate(arrays=[a, b])
    np.concatenate([a, b], axis=True)
    np.stack([a, b], axis=())
    np.clip(a, 0.5)
    np.clip(a, 1, 2, min=None)
    a.clip(a_min=1, a_max=2)
    a.clip(1, 2, max=None)
    np.astype(a, complex, casting="safe")
    np.matrix_transpose(x=t)
    t.swapaxes(axis1=0, axis2=1)
    np.add.outer(v, w, None)
    np.arange(start=n) + v
    np.zeros(True) + v
    np.zeros(n, dtype=z) + v
    np.copyto(i, 3.0, casting="safe")
    np.copyto(v.astype("f4"), 3.0, casting="equiv")
    np.array(a, copy="yes")
    a.reshape(-1, order="F", copy=0)
    a.sum([0, 1])
    a.sum(True)
    a.sum(keepdims=None)
    a.sum(0, None, None, 1.0)
    a.sum(0, None, dtype=float)
    a.sum(initial=[1])
    a.max(dtype=float)
    a.var(correction=1)
    np.any(a, initial=True)
    np.ptp(a, where=True)
    np.count_nonzero(a, out=None)
    np.squeeze(a[:1], [0])
    np.diff(v, prepend=None)
    np.interp(v, ordered, ordered, left=[0])
    np.digitize(v, a)
    np.fft.fft2(a, axes=1)
    v @= w; v
    np.linalg.norm(t, axis=[0, 1])
    np.vecdot(a, b, axis=(0,))
    np.indices(s)
    list(s)
    q @= q[:, :1]; q
    np.matmul(x1=a, x2=w)
    np.vdot(a=v, b=w)
    np.outer(v, w, out=(np.empty((n, n)),))
    np.logical_or.accumulate(a, dtype=float)
    np.bitwise_or.reduce(i, dtype=float)
    z[(None,) * 65]
"""
DTYPE_OF_ANY = "None, " * (np.lib.NumpyVersion(np.__version__) < "2.6.0")
COMPILED = f"""
    type(np.diff([s, s], n=0)) is list, np.diff(z, 0)
    a.clip(max=x), np.clip(a, s, None), np.clip(a, min=x), np.clip(a, a_min=0, a_max=1), np.clip(a)
    a.any(0, {DTYPE_OF_ANY}None, True), np.sum(a, 0, None, None, True, 1, m)
    np.var(a, ddof=0, correction=1)
    a.astype(a.dtype, order="C", copy=False), a.T.astype(a.dtype, order="A", copy=False)
    np.array(t, order="f"), np.logspace(0, 1, n, base=s)
    np.arange(start=1, stop=n), np.arange(0, n, 2, float), np.zeros(n, order=None)
    np.arange(0, x, np.inf), np.arange(0, 1e-300, x * 1e300), np.arange(0, x, -np.inf)
    np.outer(v, w, out=np.empty((n, n), complex)), np.ravel(a[::-1, ::-1]), v[::2].ravel()
    np.nanpercentile(a, [10, 50], 0), np.nanquantile(a, [0.1, 0.5], 1, keepdims=True)
    np.round(a.T * 1j), np.tril(v), np.result_type(a, s, n)
"""
DECLINED = """
    np.sum(a, keepdims=np._NoValue)
    np.add(a, b, order="F")
    np.add(a, b, dtype=int, casting="unsafe")
    np.add(a, b, out=...)
    np.cov(a, bias=None)
    np.var(a, mean=1j)
    np.sum(v * -0.0 * v * v * v, initial=-0.0)
    np.full_like(a, 1, device="cpu")
    np.array([v, a], dtype=object).shape
    np.roll(v, (1, 2), (0, 0))
    np.take(v, i, mode=1)
    np.convolve(v, w, 2)
    z.sum(0)
    np.pad(a[:, :1], ((1, 1), (0, 1)), constant_values=w[:2])
    np.trapezoid(v, a)
    np.einsum(a, [0, 1], w, [1])
"""


def cases(lines):
    return pytest.mark.parametrize(
        "case", [Case(line.strip(), "f", True) for line in lines.strip().splitlines()], ids=lambda c: c.text
    )


@cases(REJECTED)
@pytest.mark.parametrize("prologue", ["pass", RECORDED])
def test_what_numpy_rejects_raises_its_error(case, prologue):
    assert isinstance(compare(case, nf.jit(case.function(prologue), strict=True), Variant()), Exception)


@cases(COMPILED)
def test_an_unusual_spelling_is_compiled(case):
    assert not isinstance(compare(case, nf.jit(case.function(), strict=True), Variant()), Exception)


@cases(DECLINED)
def test_an_odd_argument_is_left_to_numpy(case):
    with pytest.raises(nf.StrictError, match="is not compiled here"):
        nf.jit(case.function(), strict=True)(*Variant().arguments(case.names))
    assert not isinstance(compare(case, nf.jit(case.function()), Variant()), Exception)


@pytest.mark.parametrize(
    "values", [np.array(1 + 2j, object), np.array("text"), np.array(3, "M8[D]")], ids=str
)
@pytest.mark.parametrize("method", ["conj", "conjugate"])
def test_the_conjugate_of_other_things_than_numbers(values, method):
    def function(a):
        return getattr(a, method)()

    a = np.full(20_000, values)
    assert_same(outcome(nf.jit(function), [a]), outcome(function, [a]))


@pytest.mark.parametrize(
    "case", [case for case in CASES if {"a", "v"} & {*case.names}], ids=lambda c: c.text[:60]
)
def test_no_rule_takes_objects_for_numbers(case):
    def run(function):
        args = Variant(("c16", "c16"), sizes=(2, 4, 8)).arguments(case.names)
        return outcome(function, [x.astype(object) if np.ndim(x) and x.dtype == complex else x for x in args])

    actual = run(nf.jit(case.function(), strict=True))
    if not isinstance(actual, nf.StrictError):
        assert repr(actual) == repr(run(case.function()))


def test_a_view_of_everything_is_another_array():
    def function(x):
        print(end="")
        y = x + 1
        frozen = y[...]
        frozen.flags.writeable = False
        return y, frozen

    y, frozen = nf.jit(function)(np.ones(50_000))
    assert y.flags.writeable and not frozen.flags.writeable and frozen.base is y


@pytest.mark.parametrize("size", [3, 50_000])
def test_an_array_is_resized_in_place(size):
    def grown(x):
        y = x * 2
        y.resize(len(x) + 2)
        return y

    assert_same(nf.jit(grown)(np.ones(size)), grown(np.ones(size)))
    assert nf.explain(lambda x: np.resize(np.exp(x * 2 + 1).sum(), 5), np.ones(500_000)).kernels


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("size", [3, 50_000])
def test_blocks_that_are_named_in_a_string(size):
    def joined(x):
        left, right = x + 1, x * 3  # noqa: F841
        return np.r_["left, right"], np.bmat("left; right")

    assert_same(nf.jit(joined)(np.ones(size)), joined(np.ones(size)))


@pytest.mark.filterwarnings("error")
def test_reading_broadcast_arrays_gives_no_warning():
    x, y = np.broadcast_arrays(np.ones((200, 1)), np.ones(200))
    assert nf.jit(lambda x, y: (x + y).tolist())(x, y) == (x + y).tolist()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text[:60])
def test_what_is_listed_as_fused_is_replayed(case):
    """`strict` alone does not show it: a rule that fails only on symbols still works in record mode."""
    dtype = "f8" if "f" in case.kinds else "i8"
    args = Variant((dtype, dtype)).arguments(case.names)
    report = outcome(nf.explain, [nf.jit(case.function(), strict=True), *args])
    if isinstance(report, Exception):
        assert type(report) is type(outcome(case.function(), args))
    elif report.mode != "replay":
        assert "returns a[mask]" in str(report)


def test_digitize_is_replayed(device):
    def binned(x, edges):
        return np.digitize(x, edges)

    x, jitted = np.linspace(-1, 2, 50_000), nf.jit(binned, device=device)
    for edges in (np.linspace(0, 1, 11), np.linspace(1, 0, 7)):
        assert nf.explain(jitted, x, edges).mode == "replay"
        assert_same(jitted(x, edges), binned(x, edges))


@pytest.mark.parametrize("prologue", ["pass", RECORDED])
def test_a_bug_in_a_rule_falls_back_and_is_caught(prologue, monkeypatch, rule_bugs):
    case = Case("np.cumsum(a + 1)", "f", True)
    monkeypatch.setitem(
        rules.RULES, np.cumsum, rules.LoweringRule(lambda a: a.no_such_thing, rules.Role.COMPUTES)
    )
    args = Variant(sizes=(2, 250, 200)).arguments(case.names)
    assert_same(nf.jit(case.function(prologue))(*args), case.function()(*args))
    assert {type(bug) for bug in rule_bugs} == {AttributeError}
    with pytest.raises(nf.StrictError, match=r"rule for numpy\.cumsum failed with AttributeError"):
        nf.jit(case.function(prologue), strict=True)(*args)
    rule_bugs.clear()
