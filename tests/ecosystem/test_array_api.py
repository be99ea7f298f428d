"""Where `numfuse.array_api` is more than a signature. The standard's own suite tests the rest."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import numfuse as nf
import numfuse.array_api as xp


def values(x):
    return np.asarray(x).tolist()


@pytest.mark.parametrize("module", [xp, xp.linalg, xp.fft])
def test_every_function_is_typed_and_documented(module):
    functions = [each for name in module.__all__ if inspect.isfunction(each := getattr(module, name))]
    assert len(functions) >= 14
    for function in functions:
        assert function.__doc__
        assert function.__annotations__.keys() == {*inspect.signature(function).parameters, "return"}


def test_arrays_name_the_namespace():
    x = xp.ones(3)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match=r"2025\.12"):
        x.__array_namespace__(api_version="2019.12")


def test_a_jitted_function_finds_numpy_as_its_namespace():
    def function(x):
        return x.__array_namespace__().sum(x * 2)

    assert nf.jit(function, strict=True)(np.ones(5)) == 10


def test_arrays_are_made_and_stay_on_their_device(device):
    x = xp.linspace(1, 2, 4, device=device)
    square = xp.eye(2, device=device) + xp.reshape(x, (2, 2))
    made = [
        xp.zeros(2, device=device),
        xp.arange(3, device=device),
        xp.asarray([x[0], x[1]]),
        xp.ones_like(x),
    ]
    made += [xp.full_like(xp.ones(2), 1, device=device), xp.fft.fftfreq(4, device=device), xp.empty_like(x)]
    made += [xp.linalg.det(square), *xp.linalg.eig(square), xp.unique_values(x), x[x > 1], *xp.nonzero(x)]
    assert {(type(each), each.device) for each in made} == {(nf.Array, x.device)}
    assert x.device in xp.__array_namespace_info__().devices()
    assert xp.__array_namespace_info__().dtypes(device=device, kind="bool") == {"bool": xp.bool}


def test_asarray_copies_as_the_standard_says():
    a = np.zeros(3)
    xp.asarray(a)[0], xp.asarray(a, copy=False)[1], xp.asarray(a, copy=True)[2] = 1, 1, 1
    assert a.tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match="copy"):
        xp.asarray(a, dtype=xp.float32, copy=False)


def test_a_reduction_is_an_array_that_can_be_written(device):
    x = xp.arange(4.0, device=device)
    total, first = xp.sum(x), x[1]
    total[...] += 1
    first[first > 0] = 9
    assert (float(total), float(first), values(x)) == (7, 9, [0, 1, 2, 3])


def test_a_falling_sort_is_stable(device):
    x = xp.asarray([1.0, 3.0, 1.0, 3.0, 2.0], device=device)
    assert values(xp.argsort(x, descending=True)) == [1, 3, 4, 0, 2]
    assert values(xp.sort(x, descending=True)) == [3, 3, 2, 1, 1]


def test_unique_values_are_sorted(device):
    labels = np.random.default_rng(0).integers(-500, 500, 3000)
    assert values(xp.unique_values(xp.asarray(labels, device=device))) == sorted(set(labels.tolist()))


def test_dtypes_do_not_depend_on_bounds_or_data(device):
    x = xp.asarray([[2, 0], [0, 3]], dtype=xp.float32, device=device)
    assert xp.clip(x, xp.asarray([1.0], device=device)).dtype == xp.float32
    assert xp.linalg.eigvals(x).dtype == xp.complex64


def test_complex_expm1_of_infinities():
    assert values(xp.expm1(xp.asarray([complex(np.inf, 0), complex(-np.inf, np.inf)]))) == [np.inf, -1]


def test_only_decompositions_and_transforms_leave_a_gpu(use_gpu):
    x = xp.asarray(np.eye(40) * 2, device=use_gpu("vulkan"))
    with nf.track_transfers() as fused:
        y = xp.sort(xp.cumulative_sum(xp.exp(x @ x) - xp.std(x, axis=0), axis=1))
        nf.synchronize()
    with nf.track_transfers() as on_host:
        xp.linalg.inv(x), xp.fft.rfft(y).real.copy().to_device("cpu")
    assert fused["device_to_host"].count == 0
    assert on_host["device_to_host"].bytes >= 2 * x.nbytes and on_host["host_to_device"].bytes >= 2 * x.nbytes


def test_the_default_device_can_be_set(use_gpu):
    code = "import numfuse.array_api as xp; print(xp.ones(2).device, xp.asarray(1).device)"
    environment = os.environ | {"NUMFUSE_ARRAY_API_DEVICE": use_gpu("vulkan")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split()[-2:] == ["vulkan:0", "vulkan:0"]
