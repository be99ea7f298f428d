"""Matrix products: layouts, types, edges and neighbours, on each device."""

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf
from numfuse.backends.gpu import discovery
from numfuse.kernel.matrices import BFLOAT16
from numfuse.ops.dtypes import F16, I8, U8

Layout = nf.CooperativeMatrixLayout
BF16 = ml_dtypes.bfloat16
rng = np.random.default_rng(5)


def matrix(dtype, *shape, order="C"):
    """Whole numbers, whose sums are exact in any order. So the result has NumPy's very bits."""
    dtype = np.dtype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in (I8, U8) else (-3, 4)
    values = rng.integers(low, high, shape, endpoint=True)
    return np.asarray(values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype, order=order)


def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32) if a.dtype.itemsize == 1 else a @ b


def check(function, device, *arguments, **tolerances):
    jitted = nf.jit(function, device=device, strict=True)
    actual, expected = jitted(*arguments), function(*arguments)
    for pair in zip(*(each if type(each) is tuple else [each] for each in (actual, expected))):
        assert_same(*(each + each.dtype.type(0) for each in pair), **tolerances)  # a zero sum has either sign
    report = nf.explain(jitted, *arguments)
    assert device == "cpu" or not report.steps
    return report


def uses_matrix_units(kernel):
    if isinstance(kernel.code, str):
        return "wmma.mma" in kernel.code
    words, at, opcodes = np.frombuffer(kernel.code, np.uint32).tolist(), 5, set()
    while at < len(words):
        opcodes.add(words[at] & 0xFFFF)
        at += words[at] >> 16
    return {4457, 4458, 4459} <= opcodes and not opcodes & {133}  # and no ordinary float multiplication


def is_offered(device, dtype):
    dtype = BFLOAT16 if dtype is BF16 else dtype
    return any(
        unit.left == unit.right == dtype for unit in discovery.find_device(device).driver.target.matrices
    )


@pytest.mark.parametrize("dtype", [np.float16, BF16, np.int8, np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(("left", "right"), ["CC", "CF", "FC", "FF"])
def test_every_layout_pair_and_type_with_ragged_edges(gpu, dtype, left, right):
    a, b = matrix(dtype, 70, 83, order=left), matrix(dtype, 83, 37, order=right)
    (kernel,) = check(product, gpu, a, b).kernels
    names = [Layout(int(order == "F")).name for order in (left, right)]
    assert "layouts: {} @ {} -> ROW_MAJOR".format(*names) in str(kernel) and "blocks of" in str(kernel)
    assert uses_matrix_units(kernel) == is_offered(gpu, dtype) == ("cooperative matrices" in str(kernel))


def test_lavapipe_offers_what_these_tests_are_meant_to_cover(use_gpu):
    if "llvmpipe" not in discovery.find_device(use_gpu("vulkan")).description.model:
        pytest.skip("the driver is not lavapipe")
    assert all(is_offered("vulkan", dtype) for dtype in (F16, I8, U8))


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
@pytest.mark.parametrize("order", "CF")
def test_the_results_layout_and_aligned_packets(gpu, dtype, order):
    def f(a, b):
        return np.asarray(product(a.T, b), order=order)

    (kernel,) = check(f, gpu, matrix(dtype, 128, 80), matrix(dtype, 128, 48)).kernels
    assert f"COLUMN_MAJOR @ ROW_MAJOR -> {Layout(int(order == 'F')).name}" in str(kernel) and kernel.aligned


def test_layouts_are_named_in_any_case():
    assert Layout("column_major") is Layout.COLUMN_MAJOR == 1 and Layout.ROW_MAJOR == 0


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1), (1, 1)],
        [(3, 2), (2, 5)],
        [(5, 0), (0, 4)],
        [(100, 1), (1, 90)],
        [(5, 900), (900, 2)],
        [(300, 70), (70,)],
        [(3000,), (3000, 20)],
        [(2, 1, 17, 19), (3, 19, 18)],
        [(130, 9, 65), (65, 9)],
        [(1000, 4, 4), (1000, 4, 4)],
    ],
    ids=str,
)
def test_tiny_skinny_and_batched(device, dtype, shapes):
    check(product, device, *(matrix(dtype, *shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_largest_blocks_in_several_bands(gpu, dtype, monkeypatch):
    monkeypatch.setattr("numfuse.schedule.gpu.matrices._ENOUGH_TASKS", 16)
    (kernel,) = check(product, gpu, matrix(dtype, 1100, 24), matrix(dtype, 24, 130)).kernels
    assert "blocks of 128x128" in str(kernel) or "of 8x8x8" in str(kernel)


@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.float64])
def test_a_long_depth_is_split(gpu, dtype):
    def f(a, b, bias):
        return product(a, b.mT) + bias

    report = check(f, gpu, matrix(dtype, 2, 20, 2100), matrix(dtype, 24, 2100), matrix(dtype, 24))
    assert len(report.kernels) == 2 and "several tasks share the depth" in str(report)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int16, np.int32, np.int64, np.complex64, BF16])
@pytest.mark.parametrize("depth", [40, 1100])
def test_other_types_wrap_and_round_as_in_numpy(device, dtype, depth):
    check(lambda a, b: (a @ b, np.dot(a, b)), device, matrix(dtype, 20, depth), matrix(dtype, depth, 24))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("depth", [256, 261, 1024, 1027, 40_001])
def test_extreme_bytes_are_summed_exactly(device, dtype, depth):
    a = np.full((6, depth), np.iinfo(dtype).min or 255, dtype)
    a[:, 0] = 1
    check(product, device, a, a.T.copy())


def test_mixed_signs(device):
    check(product, device, matrix(np.uint8, 30, 40), matrix(np.int8, 40, 20))


def test_halves_are_summed_in_float32_and_floats_keep_their_digits(device):
    a = np.ones((16, 4096), np.float16)
    check(lambda a: a.astype("f4") @ a.T.astype("f4") + 1, device, a)
    for dtype in (np.float32, np.float64):
        x = (1 + np.finfo(dtype).eps * rng.integers(1, 9, (40, 40))).astype(dtype)
        check(product, device, x, np.eye(40, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_and_infinity_stay_in_their_rows(gpu, dtype):
    a, b = np.ones((21, 35), dtype), np.ones((35, 19), dtype)
    a[-1, -1], b[-1, 3] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(product, gpu, a, b)


FUSED = {
    "bias, residual, activation and cast": lambda a, b, c: np.maximum(a @ b + c[0] + c, 0).astype("f8"),
    "a long epilogue": lambda a, b, c: np.tanh(a @ b * 0.125) * np.exp(c),
    "producers": lambda a, b, c: (a * 2 + 1) @ np.maximum(b, b[0]),
    "two results": lambda a, b, c: (p := a @ b, p * c),
    "reshaped on both sides": lambda a, b, c: (
        ((a.reshape(4, 12, 56) + 1).reshape(48, 56) @ b).reshape(4, 12, 40) - c[0]
    ),
    "strided and reversed": lambda a, b, c: a[::-1, ::2] @ b[1::2, ::-1],
    "joined": lambda a, b, c: np.concatenate([a, c], 1) @ np.concatenate([b, c[:40]]),
    "tensordot": lambda a, b, c: np.tensordot(a.reshape(6, 8, 56), b, 1) + 1,
    "einsum": lambda a, b, c: np.einsum("bik,kj->bji", a.reshape(2, 24, 56), b) * 2,
}
UNFUSED = {
    "two layers": (2, lambda a, b, c: np.maximum(a @ b, 0).clip(0, 3) @ c.T),
    "after a reduction": (2, lambda a, b, c: (a - a.max(1, keepdims=True)) @ b),
    "before a reduction": (2, lambda a, b, c: (a @ b).max(1)),
    "added": (2, lambda a, b, c: a @ b + c @ b[:40]),
    "with its own transpose": (2, lambda a, b, c: (p := a[:40] @ b) - p.T),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", [*FUSED, *UNFUSED])
def test_neighbours(gpu, dtype, name):
    count, function = UNFUSED.get(name) or (1, FUSED[name])
    arguments = matrix(dtype, 48, 56), matrix(dtype, 56, 40), matrix(dtype, 48, 40)
    kernels = check(function, gpu, *arguments, ulps=8 * (name == "a long epilogue")).kernels
    products = [kernel for kernel in kernels if "a matrix product" in "".join(kernel.notes)]
    assert len(kernels) == count and products
    assert all(("cooperative" in str(kernel)) == is_offered(gpu, dtype) for kernel in products)


def test_writes_to_a_factor_wait_for_the_product(device):
    def f(a, b, out):
        doubled = a * 2
        a += 1
        first = doubled @ b
        second = a @ b
        b -= 1
        a[...] = a @ b
        np.matmul(a, b, out=out.T)
        return first + second

    ours = [matrix("f4", 40, 40) for _ in range(3)]
    theirs = [each.copy() for each in ours]
    assert np.array_equal(nf.jit(f, device=device, strict=True)(*ours), f(*theirs))
    assert np.array_equal(ours, theirs)


def test_other_sizes_share_the_kernel(gpu):
    f = nf.jit(lambda a, b: abs(a @ b - 7), device=gpu)
    for rows, depth, columns in [(72, 96, 80), (104, 160, 136)]:
        a, b = matrix("f2", rows, depth), matrix("f2", depth, columns)
        assert_same(f(a, b), abs(a @ b - 7))
    assert f.cache_info().compiles == 1
