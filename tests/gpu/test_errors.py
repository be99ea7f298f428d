"""Each failure names its cause, and leaves the process usable."""

import os
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf

A = np.arange(10.0)


def run_python(code, **environment):
    command = [sys.executable, *code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_usable(device):
    assert_same(np.asarray(nf.asarray(A, device=device) + 1), A + 1)


ASK = """
import sys; {}
import numfuse as nf
assert not any(name in sys.modules for name in ("numfuse.lower.gpu", "numfuse.backends.gpu.device"))
for name in ("vulkan", "cuda", "gpu"):
    try:
        nf.jit(abs, device=name)(1.0)
    except nf.DeviceError as error:
        print(error)
print(nf.devices(), nf.jit(abs)(-1.0))
"""


def test_a_missing_extra_names_what_to_install():
    output = run_python(["-c", ASK.format("sys.modules.update(vulkan=None, cuda=None)")])
    assert "pip install 'numfuse[vulkan]'" in output and "pip install 'numfuse[cuda]'" in output
    assert "no GPU is available" in output and output.endswith("['cpu'] 1.0\n")


def test_a_missing_driver_names_what_to_install(tmp_path):
    pytest.importorskip("cuda.bindings")
    nothing = {"VK_DRIVER_FILES": str(tmp_path / "none.json"), "CUDA_VISIBLE_DEVICES": ""}
    vulkan, cuda, *_, last = run_python(["-c", ASK.format("")], **nothing).splitlines()
    assert "Install your GPU's" in vulkan and ("Install NVIDIA's driver" in cuda or "nvidia-smi" in cuda)
    assert last == "['cpu'] 1.0"


def test_gpu_never_picks_a_software_driver(use_gpu, monkeypatch):
    from numfuse.backends.gpu import discovery

    software = discovery.survey(use_gpu("vulkan"))[0][0]._replace(kind="software")
    monkeypatch.setattr(discovery, "survey", lambda name: ([software], "") if name == "vulkan" else ([], "-"))
    monkeypatch.delitem(discovery.opened, "gpu", raising=False)
    with pytest.raises(nf.DeviceError, match="vulkan:0 is a software driver"):
        nf.asarray(A, device="gpu")


def test_bad_names(gpu):
    with pytest.raises(ValueError, match="'tpu' is not a device"):
        nf.jit(np.sin, device="tpu")
    with pytest.raises(TypeError, match="named by a string"):
        nf.asarray(A, device=0)
    with pytest.raises(nf.DeviceError, match=f"there is only {gpu}:0"):
        nf.asarray(A, device=f"{gpu}:99")


def test_the_report_lists_devices_and_the_cache(use_gpu):
    backend = use_gpu("vulkan")
    output = run_python(["-m", "numfuse"], VK_LOADER_LAYERS_ENABLE="")
    assert f"{backend}:0" in output and "float64:" in output and f"numpy {np.__version__}" in output
    assert os.environ["NUMFUSE_CACHE_DIR"] in output


def test_mixed_devices(gpu):
    here, there = nf.asarray(A), nf.asarray(A, device=gpu)
    add = nf.jit(lambda x, y: x + y)
    add(there, there)
    for mix in (
        lambda: here + there,
        lambda: np.concatenate([there, here]),
        lambda: np.union1d(there, here),
        lambda: add(there, here),
        lambda: nf.jit(lambda x: x + here)(there),
        lambda: nf.jit(np.sin, device="cpu")(there),
        lambda: nf.jit(np.sin, device=gpu)(here),
        lambda: nf.jit(lambda x: x + here, device=gpu)(A),
    ):
        with pytest.raises(ValueError, match=r"one array is on .*to_device"):
            mix()
    assert_usable(gpu)


def test_no_copy_is_made_against_copy_false(gpu):
    with pytest.raises(ValueError, match="copy=False"):
        nf.asarray(A, device=gpu, copy=False)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(nf.asarray(A, device=gpu), copy=False)


def test_a_write_that_cannot_reach_the_device_is_refused(gpu):
    with pytest.raises(ValueError, match="read-only"):
        nf.asarray(A, device=gpu).flat[0] = 1


def test_an_unsupported_dtype(gpu):
    with pytest.raises(TypeError, match="do not compute with <U1"):
        nf.asarray(np.array(["a"]), device=gpu)


@pytest.mark.parametrize("place", ["numpy", "resident", "eager"])
def test_an_index_out_of_range_comes_between_the_writes(gpu, place):
    def f(x, index):
        x += 1
        picked = x[index]
        x += 1
        return picked

    x = A.copy() if place == "numpy" else nf.asarray(A, device=gpu)
    with pytest.raises(IndexError, match="index 1000000000 is out of bounds for axis 0 with size 10"):
        (f if place == "eager" else nf.jit(f, device=gpu))(x, np.array([1, 10**9]))
    assert_same(np.asarray(x), A + 1)
    assert_usable(gpu)


def test_exhausted_memory_loses_only_the_array_that_does_not_fit(gpu):
    x = nf.asarray(np.ones(1 << 20, "f4"), device=gpu)
    with pytest.raises(
        MemoryError, match="cannot allocate 4,398,046,511,104 bytes, even with its pool emptied"
    ):
        nf.jit(np.outer)(x, x)
    small = x[:3] + 1
    huge = np.outer(x, x)
    small += 1
    with pytest.raises(MemoryError):
        nf.synchronize()
    assert np.asarray(small).tolist() == [3, 3, 3]
    assert_usable(gpu)
    for use in (np.asarray, lambda lost: float(lost.sum()), nf.jit(np.sum)):
        with pytest.raises(MemoryError, match="cannot allocate"):
            use(huge)
    assert_usable(gpu)


def test_the_pool_is_emptied_before_memory_is_called_exhausted(new_double):
    driver = new_double(capacity=100 << 20)
    for megabytes in (60, 70, 50):
        nf.asarray(np.empty(megabytes << 20, np.uint8), device="cuda")
    assert driver.calls["cuMemFree"] == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_told_to_spawn(use_gpu):
    code = f"""
import os, numpy as np, numfuse as nf
x = nf.asarray([1.0], device={use_gpu("vulkan")!r})
if not os.fork():
    try:
        np.asarray(x)
    except nf.DeviceError as error:
        print(error, nf.jit(np.sum)(np.ones(3)), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(["-c", code], VK_LOADER_LAYERS_ENABLE="").endswith("Start processes by 'spawn'. 3.0\n")
