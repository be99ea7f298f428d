"""The CUDA backend's use of its driver, against a test double. This says nothing about hardware."""

import gc

import numpy as np
import pytest
from oracle import assert_same

import numfuse as nf
from numfuse.backends.gpu import discovery

A = np.arange(20_000, dtype=np.float32)


def test_devices_are_numbered_and_the_best_is_the_first(new_double):
    driver = new_double()
    assert nf.devices()[:3] == ["cpu", "cuda:0", "cuda:1"]
    assert not driver.calls["cuDevicePrimaryCtxRetain"]
    assert [nf.asarray(A, device=name).device for name in ("gpu", "cuda", "cuda:1")] == [
        "cuda:0",
        "cuda:0",
        "cuda:1",
    ]
    assert driver.calls["cuDevicePrimaryCtxRetain"] == driver.calls["cuStreamCreate"] == 2


def test_another_librarys_context_stays_current(new_double):
    driver = new_double()
    driver.contexts.append("theirs")
    assert_same(nf.jit(np.sqrt, device="cuda:1")(A), np.sqrt(A))
    driver.failures["cuLaunchKernel"] = "LAUNCH_OUT_OF_RESOURCES"
    with pytest.raises(nf.DeviceError, match="CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        nf.jit(np.negative, device="cuda:1")(A)
    assert driver.contexts == ["theirs"]


def test_a_replayed_call_is_one_launch_and_never_waits(new_double):
    driver = new_double()
    x = nf.asarray(A, device="cuda")
    for f, launch in ((lambda x: x + 1, "cuLaunchKernel"), (lambda x: x - x.max(), "cuGraphLaunch")):
        jitted = nf.jit(f)
        for _ in range(4):
            jitted(x)
        driver.calls.clear()
        result = jitted(x)
        assert {name for name in driver.calls if not name.startswith("cuCtx")} == {launch}
        assert driver.calls[launch] == 1
        assert_same(np.asarray(result), f(A))


def test_a_graph_is_not_replayed_for_other_scalars_or_addresses(new_double):
    new_double()
    f = nf.jit(lambda x, k: (x - x.max()) * k)
    arrays = [nf.asarray(A * n, device="cuda") for n in (1, 2)]
    for n, k in [(0, 2.0)] * 3 + [(0, 3.0), (1, 2.0), (0, 2.0)]:
        assert_same(np.asarray(f(arrays[n], k)), f.__wrapped__(A * (n + 1), k))


def test_graphs_and_modules_are_destroyed_once_unused(new_double, monkeypatch):
    driver = new_double()
    x, f = nf.asarray(A, device="cuda"), nf.jit(lambda x, k: x[:4] * k + x.max())
    for k in range(20):
        f(x, k)
        f(x, k)
    assert driver.calls["cuGraphDestroy"] == driver.calls["cuGraphInstantiate"] == 20
    assert driver.calls["cuGraphExecDestroy"] >= 10
    monkeypatch.setattr("numfuse.backends.gpu.device._MOST_UNUSED", 0)
    monkeypatch.setattr("numfuse.runtime.pipeline._planners", type(discovery.opened["cuda"]._kernels)(0))
    pending = nf.jit(lambda x: x[:9] * 7)(x)
    discovery.opened["cuda"]._kernels.clear()
    gc.collect()
    nf.jit(lambda x: x[:9] / 7)(x)
    assert driver.calls["cuModuleUnload"] == 1
    assert_same(np.asarray(pending), A[:9] * 7)


@pytest.mark.parametrize(
    "call", ["cuLinkAddData", "cuLinkComplete", "cuModuleLoadData", "cuMemHostAlloc", "cuMemcpyAsync"]
)
def test_an_error_code_is_raised_and_the_next_call_works(new_double, call):
    driver = new_double()
    f = nf.jit(lambda x: x * x, device="cuda")
    driver.failures[call] = "UNKNOWN"
    with pytest.raises(nf.DeviceError, match="CUDA_ERROR_UNKNOWN"):
        f(A)
    assert_same(f(A), A * A)
    assert driver.calls["cuLinkDestroy"] == driver.calls["cuLinkCreate"]


def test_a_failed_capture_is_ended(new_double):
    driver = new_double()
    x, f = nf.asarray(A, device="cuda"), nf.jit(lambda x: x - x.max())
    f(x)
    driver.failures["cuLaunchKernel"] = "UNKNOWN"
    with pytest.raises(nf.DeviceError):
        f(x)
    assert driver.calls["cuStreamEndCapture"] == driver.calls["cuStreamBeginCapture"] == 1
    assert_same(np.asarray(f(x)), A - A.max())


@pytest.mark.parametrize(("length", "workgroups"), [(40_000, 4), (100_000, 8), (262_144, 8), (262_148, None)])
def test_a_long_row_is_held_by_a_cluster_on_hopper(new_double, length, workgroups):
    def centred(x):
        return x - x.max(1, keepdims=True)

    x = np.random.default_rng(0).normal(size=(17, length)).astype("f4")
    for capability in [(8, 9), (9, 0)]:
        new_double(capability=capability)
        report = nf.explain(f := nf.jit(centred, device="cuda"), x)
        has_cluster = any(f".reqnctapercluster {workgroups}," in kernel.code for kernel in report.kernels)
        assert has_cluster == ("clusters of" in str(report)) == (capability == (9, 0) and bool(workgroups))
    if length <= 100_000:  # the double is slow
        assert_same(f(x), centred(x))


def test_a_card_before_turing_is_refused(new_double):
    new_double(capability=(6, 1))
    with pytest.raises(nf.DeviceError, match=r"Turing generation or later. Try device='vulkan'"):
        nf.asarray(A, device="cuda")


def test_no_card(new_double):
    new_double().failures["cuInit"] = "NO_DEVICE"
    with pytest.raises(nf.DeviceError, match=r"CUDA_ERROR_NO_DEVICE. Check that nvidia-smi"):
        nf.asarray(A, device="cuda")
