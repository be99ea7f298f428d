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


@pytest.mark.parametrize("width", [7, 64, 100, 3000])
@pytest.mark.parametrize("centred", [True, False])
def test_each_row_is_summed_as_widely_as_it_needs(width, centred, device):
    x = rng.normal(size=(70, width))
    x[3] *= 1e30
    x[4] += 1e6
    x[5, 0] = 1e4  # the origin is far from the mean
    x[6] *= 1e-25 if device == "cpu" else 1
    x[40:43] *= 1e20
    x = x.astype(np.float32)
    wide = x - x.mean(1, np.float64, keepdims=True) if centred else x.astype(float)
    norm = jit(lambda x: (nn.layer_norm if centred else nn.rms_norm)(x, eps=0.0), device, strict=True)
    np.testing.assert_allclose(norm(x), wide / np.sqrt((wide**2).mean(1, keepdims=True)), 1e-6, 1e-6)


def by_hand(x, weight, bias, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5) * weight + bias


def grouped_by_hand(x, weight, bias):
    """With the channels last, in two groups."""
    return by_hand(x.reshape(len(x), -1, 2, len(weight) // 2), 1, 0, (1, 3)).reshape(x.shape) * weight + bias


WITH_PARAMETERS = {
    "layer": (nn.layer_norm, lambda x, w, b: by_hand(x, w, b, 2)),
    "batch": (
        lambda *args: nn.batch_norm(*args, training=True, axis=-1),
        lambda x, w, b: by_hand(x, w, b, (0, 1)),
    ),
    "group, channels last": (lambda x, w, b: nn.group_norm(x, 2, w, b, axis=-1), grouped_by_hand),
    "group": (
        lambda x, w, b: nn.group_norm(x.swapaxes(1, 2).copy(), 2, w, b).swapaxes(1, 2),
        grouped_by_hand,
    ),
}


def slopes(norm, g, *arguments):
    return nf.vjp(norm, *arguments)[1](g)


@pytest.mark.parametrize("shape", [(5, 19, 12), (16, 2100, 70)], ids=["small", "beyond the cache"])
@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_slopes_are_those_of_the_formula(name, shape, device):
    arguments = [rng.normal(3, size=each).astype(np.float32) for each in (shape, shape, shape[2], shape[2])]
    ours, formula = WITH_PARAMETERS[name]
    expected = slopes(formula, *[each.astype(float) for each in arguments])
    for pair in zip(jit(slopes, device, strict=True)(ours, *arguments), expected):
        np.testing.assert_allclose(*pair, 0, 1e-4 * abs(pair[1]).max())


def test_a_row_that_the_loss_ignores_does_not_spoil_the_slopes(device):
    x, g = rng.normal(size=(2, 6, 40)).astype(np.float32)
    parameters, spoilt = rng.normal(size=(2, 40)).astype(np.float32), x.copy()
    spoilt[2, 3], g[2] = np.nan, 0
    jitted = jit(slopes, device, strict=True)
    for pair in zip(*[jitted(nn.layer_norm, g, each, *parameters) for each in (spoilt, x)]):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_a_norm_under_every_transformation(name):
    x, w, b = (rng.normal(size=each) for each in ((3, 5, 4), 4, 4))

    def results(norm):
        def loss(x, w):
            return (norm(x, w, b) ** 3).sum()

        def repeated(x, w, rounds):
            for _ in range(rounds):
                x = x + 0.1 * norm(x, w, b)
            return (x**3).sum()

        def with_a_break(x, w):
            y = norm(x, w, b)
            print(end="")
            return (y**3).sum()

        both = nf.grad(loss, (0, 1))
        return [
            *nf.jvp(both, (x, w), (x * x, b))[1],
            *nf.vmap(both, (0, None))(np.stack([x, x * x]), w),
            *nf.grad(repeated, (0, 1))(x, w, 20),
            *nf.grad(with_a_break, (0, 1))(x, w),
            nf.jvp(lambda x: repeated(x, w, 20), (x,), (x * x,))[1],
            nf.grad(lambda x: nf.vmap(loss, (0, None))(x, w).sum())(np.stack([x, x * x])),
        ]

    for pair in zip(*map(results, WITH_PARAMETERS[name])):
        np.testing.assert_allclose(*pair, 1e-8, 1e-8)
