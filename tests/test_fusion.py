"""What becomes one kernel, and what is never allocated."""

import numpy as np
import pytest
from oracle import assert_same, check, jit

import numfuse as nf
from numfuse.runtime.pipeline import schedule
from numfuse.schedule.plan import Allocate

rng = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, weight):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight


def two_outputs(x, y):
    shared = np.exp(x * y)
    return shared + x, shared * y


def stencil(u):
    new = u.copy()
    new[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return new


def fill_columns(x):
    table = np.empty((len(x), 6))
    for k in range(6):
        table[:, k] = np.exp(k * x)
    return table


def loss_and_gradient(table, weights, labels):
    p = 1 / (1 + np.exp(-(table * weights).sum(1)))
    return np.log(p * labels).sum(), (table * (p - labels)[:, None]).sum(0)


ONE_KERNEL = {
    "several outputs": (two_outputs, (20_000,), (20_000,)),
    "a sum with its producers": (lambda x, y: np.sum(np.log(x) * y), (20_000,), (20_000,)),
    "sibling reductions": (lambda x: (x.sum(), (x * x).mean(), x.min(), x.argmax()), (20_000,)),
    "softmax": (softmax, (200, 300)),
    "softmax of short rows": (softmax, (5000, 10)),
    "layer norm": (layer_norm, (200, 300), (300,)),
    "a broadcast under a reduction": (lambda a, b: abs(a[:, None] - b).min(1), (900,), (700,)),
    "a stencil": (stencil, (150, 170)),
    "periodic neighbours": (lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 1) + u, (150, 170)),
    "columns filled one by one": (fill_columns, (9000,)),
    "sums along rows, then down columns": (loss_and_gradient, (40_000, 20), (20,), (40_000,)),
    "work after axes are merged": (lambda a, b: np.exp((a[:, None] * b).ravel()) + 1, (300,), (70,)),
    "a sum after axes are merged": (lambda a, b: (np.tile(a, 8) * b).sum(1), (300, 100), (800,)),
    "a scan between element-wise steps": (lambda x: np.exp(np.cumsum(x / 100, 1)), (3000, 100)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_it_is_one_kernel_with_no_large_temporary(name):
    function, *shapes = ONE_KERNEL[name]
    args = [rng.uniform(0.1, 1, shape) for shape in shapes]
    report = nf.explain(function, *args)
    assert (report.mode, len(report.kernels)) == ("replay", 1)
    (graph,) = report.graphs
    temporaries = [action.buffer.nbytes for action in schedule(graph).actions if isinstance(action, Allocate)]
    assert sum(temporaries) < len(args[0]) * 8 / 2


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_it_gives_numpys_answer(name, device):
    function, *shapes = ONE_KERNEL[name]
    args = [rng.uniform(0.1, 1, shape) for shape in shapes]
    assert_same(jit(function, device, strict=True)(*args), function(*args), ulps=200, atol=1e-11)


def test_a_table_of_pairs_is_not_stored_for_two_reductions():
    def closest(a, b):
        distances = np.exp(np.sqrt(((a[:, None] - b) ** 2).sum(-1))) / 3
        return distances.min(0), distances.min(1)

    args = rng.random((700, 3)), rng.random((900, 3))
    assert sum(kernel.bytes_moved for kernel in nf.explain(closest, *args).kernels) < 700 * 900
    check(closest, lambda: args, ulps=8)


def test_a_total_shares_the_pass_of_the_sums_along_its_rows(device):
    def energy_and_forces(a, b):
        d = a[:, None] - b
        inverse = 1 / ((d * d).sum(-1) + 0.5)
        return inverse.sum(), (d * inverse[..., None]).sum(1), (inverse * inverse).mean()

    args = rng.random((300, 3)) + 1, rng.random((500, 3))
    reports = [nf.explain(f, *args) for f in (energy_and_forces, lambda *args: energy_and_forces(*args)[1])]
    together, forces = (sum(kernel.code.count("fdiv <") for kernel in each.kernels) for each in reports)
    assert together == forces > 0
    check(energy_and_forces, lambda: args, device, ulps=64)  # NumPy adds 500 terms in a row


def test_a_large_value_that_a_stencil_reads_twice_is_computed_twice(device):
    def steps(x):
        ratio = np.sqrt(x + 1) / (x + 2) / (x + 3) / (x + 4) / (x + 5)
        return ratio[1:] + ratio[:-1]

    small, large = rng.random(1000), rng.random(1_100_000)
    assert [len(nf.explain(steps, x).kernels) for x in (small, large)] == [2, 1]
    check(steps, lambda: (large,), device, calls=1)


def test_copies_are_dropped_but_results_stay_apart():
    def products(a, b):
        product = a.copy() @ b.copy()
        return product.copy(), product.copy()

    a = rng.integers(0, 100, (300, 300)).astype(float)  # whose sums are exact in any order
    assert len(nf.explain(products, a, a + 1).kernels) == 1
    assert not np.shares_memory(*check(products, lambda: (a, a + 1))(a, a + 1))


def test_explain_reports_lines_bytes_and_alignment():
    x, y = (nf.jit(np.copy)(np.ones(4096)) for _ in range(2))
    (kernel,) = nf.explain(two_outputs, x, y).kernels
    first = two_outputs.__code__.co_firstlineno
    assert [source.line for source in kernel.lines] == [first + 1, first + 2]
    assert (kernel.bytes_moved, kernel.aligned) == (4 * x.nbytes, True)
    assert "x double>" in kernel.code
    assert not nf.explain(two_outputs, x[1:], y[1:]).kernels[0].aligned


@pytest.mark.parametrize("view", [np.s_[1:], np.s_[::2], np.s_[::-1], np.s_[::7]], ids=str)
def test_no_layout_means_scalar_code(view):
    x = np.ones(7000, np.float32)
    widths = [nf.explain(lambda x: x * 2 + 1, each).kernels[0].packet_width for each in (x, x[view])]
    assert widths[0] == widths[1] >= 4


def test_other_lengths_and_floats_compile_nothing():
    jitted = nf.jit(lambda x, table, gain: (np.exp(x * gain).sum(), softmax(table)))
    jitted(np.ones(100), np.ones((20, 100)), 0.5)
    compiles = jitted.cache_info().compiles
    for length in (101, 4096, 1_000_003):
        jitted(np.ones(length), np.ones((length // 4, 70)), 1 / length)
    assert jitted.cache_info().compiles == compiles


@pytest.mark.parametrize("steps", [1, 2, 3, 25])
def test_a_stencil_written_over_its_input_swaps_buffers(steps, device):
    def relax(u):
        earlier = u[1:, 1:] * 2
        for _ in range(steps):
            old = u.copy()
            u[1:-1, 1:-1] = (old[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:]) / 2
            u[0] = u[1]
        return earlier, old[::2] + 1

    def make():
        return (np.arange(4000.0).reshape(50, 80) % 7,)

    check(relax, make, device)
    runs = sum(k.runs for k in nf.explain(relax, *make()).kernels if k.bytes_moved > 30_000)
    assert steps < 25 or runs < 1.5 * steps
