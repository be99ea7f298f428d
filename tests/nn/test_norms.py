"""The normalizations: accuracy, schedules and errors."""

import numpy as np
import pytest
from oracle import jit

import numfuse as nf
from numfuse import nn

rng = np.random.default_rng(0)
ALGOS = [None, nn.NormAlgo.STANDARD, "persist"]
NORMS = {
    "batch": (lambda x, algo: nn.batch_norm(x, training=True, algo=algo), (0, 2)),
    "batch, channels last": (lambda x, algo: nn.batch_norm(x, training=True, axis=-1, algo=algo), (0, 1)),
    "layer": (lambda x, algo: nn.layer_norm(x, algo=algo), (2,)),
    "instance, channels last": (lambda x, algo: nn.instance_norm(x, axis=-1, algo=algo), (1,)),
}


def reference(x, axes):
    unit = 2.0 ** -np.frexp(abs(x).max())[1]
    centred = x * unit - (x * unit).mean(axes, keepdims=True)
    centred -= centred.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5 * unit * unit)


def dtype_named(name):
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


@pytest.mark.parametrize("algo", ALGOS[1:], ids=["standard", "persist"])
@pytest.mark.parametrize(
    ("dtype", "eps", "largest"),
    [("float16", 2e-3, 6e4), ("bfloat16", 2e-2, 3e38), ("float32", 1e-6, 3e38), ("float64", 1e-14, 1.7e308)],
)
@pytest.mark.parametrize("name", NORMS)
def test_hard_inputs(name, dtype, eps, largest, algo, device):
    (norm, axes), dtype = NORMS[name], dtype_named(dtype)
    jitted, noise = jit(norm, device, strict=True), rng.uniform(-1, 1, (5, 19, 37))
    large_mean = noise + (100 if dtype.itemsize == 2 else 1e5)
    # A GPU may flush the inverse of a number near the top of the range to zero.
    for x in (noise, large_mean, noise * largest / (1 if device == "cpu" else 16)):
        y = jitted(x.astype(dtype), algo)
        assert y.dtype == dtype
        np.testing.assert_allclose(y.astype(float), reference(x.astype(dtype).astype(float), axes), eps, eps)
    for value in (0.1, largest / 3):
        assert not jitted(np.full(noise.shape, value).astype(dtype), algo).astype(float).any()


def test_persist_is_one_kernel_and_standard_two():
    x = np.ones((8, 32, 14, 14), np.float32)
    for norm, options in [
        (nn.batch_norm, {"training": True}),
        (nn.batch_norm, {"training": True, "axis": -1}),
        (nn.layer_norm, {}),
    ]:
        options |= {"residual": x * 2, "activation": "relu"}
        x_and_kernels = [
            nf.explain(norm, x, algo=algo, **options).kernels for algo in ("Standard", "Persist")
        ]
        assert [len(kernels) for kernels in x_and_kernels] == [2, 1]


def test_resident_arrays_stay_resident(device):
    x, mean, var = rng.normal(size=(6, 5, 4)), np.zeros(5), np.ones(5)
    resident = [nf.asarray(each, device=device) for each in (x, mean, var)]
    y = nn.batch_norm(resident[0], None, None, *resident[1:], training=True)
    assert y.device == resident[0].device
    np.testing.assert_allclose(y, nn.batch_norm(x, None, None, mean, var, training=True), atol=1e-12)
    np.testing.assert_allclose(resident[1:], [mean, var], atol=1e-12)


def test_saved_statistics():
    x = rng.normal(3, 2, (6, 5, 4)).astype(np.float16)
    _, mean, inverse_std = nn.batch_norm(x, training=True, return_stats=True)
    assert mean.dtype == inverse_std.dtype == np.float32
    np.testing.assert_allclose(mean, x.astype(float).mean((0, 2)), 1e-6)
    np.testing.assert_allclose(inverse_std, (x.astype(float).var((0, 2)) + 1e-5) ** -0.5, 1e-6)


def test_a_norm_in_a_recorded_function_gives_the_same():
    def noisy(x):
        print(end="")
        return nn.layer_norm(x + 1, activation="gelu", algo="persist")

    for rows in (2, 500):
        x = rng.normal(size=(rows, 64))
        np.testing.assert_allclose(nf.jit(noisy)(x), noisy(x), atol=1e-12)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, r"weight has shape \(4,\).*\n.*axis=-1", {"weight": np.ones(4)}),
        (ValueError, "bias has shape", {"bias": np.ones((3, 2))}),
        (ValueError, "running_var has shape", {"running_var": np.ones(2)}),
        (ValueError, "residual has shape", {"residual": np.ones(4)}),
        (ValueError, "eps is -1", {"eps": -1.0}),
        (ValueError, "momentum is 2", {"momentum": 2.0}),
        (ValueError, "inference needs", {"training": False, "running_var": None}),
        (ValueError, "at least 2 values", {"x": np.ones((1, 3))}),
        (ValueError, "read-only", {"running_var": read_only(np.ones(3))}),
        (TypeError, "array of floats", {"running_var": np.ones(3, int)}),
        (TypeError, "array of floats", {"running_var": [1.0, 1.0, 1.0]}),
        (TypeError, "real numbers", {"x": np.ones((2, 3), complex)}),
        (ValueError, "not an activation", {"activation": "rellu"}),
        (ValueError, "not a NormAlgo", {"algo": "quick"}),
        (ValueError, "not a NormMode", {"mode": 7}),
        (ValueError, "axis 3 is out of range", {"axis": 3}),
    ],
)
def test_errors_leave_the_running_statistics_alone(error, message, options):
    mean, var = np.full(3, 5.0), np.full(3, 7.0)
    good = {"x": rng.normal(size=(2, 3, 4)), "running_mean": mean, "running_var": var, "training": True}
    with pytest.raises(error, match=message):
        nn.batch_norm(**good | options)
    assert (mean == 5).all() and (var == 7).all()


def test_an_empty_batch():
    assert nn.layer_norm(np.ones((0, 5))).shape == (0, 5)
    assert nn.batch_norm(np.ones((0, 5), np.float32), training=True).shape == (0, 5)
