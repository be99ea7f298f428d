"""numfuse and its peers on a GPU. Each is imported only by the process that times it."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from benchmarks.engines import rebind

PEERS = ("cupy", "torch", "jax")


@dataclasses.dataclass(frozen=True)
class GpuEngine:
    library: str
    compile: Callable  # a function that is written for this library
    port: Callable  # one of the workloads, as such a function
    place: Callable
    fetch: Callable
    wait: Callable  # for all that has been queued, given the last result


@functools.cache
def load(name, peer_device):
    if name in ("torch", "torch-eager"):
        return _torch(peer_device, compiles=name == "torch")
    return (
        {"cupy": _cupy, "jax": _jax}[name](peer_device)
        if name in PEERS
        else _numfuse(*name.split(" without "))
    )


def _numfuse(device, without=None):
    import numfuse as nf
    from numfuse.backends.gpu.discovery import find_device

    if without:
        driver = find_device(device).driver
        units = () if without == "units" else driver.target.matrices
        driver.target = dataclasses.replace(driver.target, matrices=units, has_library=lambda: False)
    place = functools.partial(nf.asarray, device=device)
    return GpuEngine("numfuse", nf.jit, lambda f: f, place, np.asarray, lambda _: nf.synchronize(device))


def _torch(device, compiles):
    import torch

    from benchmarks.engines import torch as ports

    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 64
    return GpuEngine(
        "torch",
        functools.partial(torch.compile, dynamic=False) if compiles else lambda f: f,
        lambda f: rebind(ports.port.choose(f), np=ports.NAMESPACE, erf=torch.erf),
        lambda array: torch.from_numpy(array).to(device, copy=True),
        lambda tensor: tensor.to("cpu", copy=True).numpy(),
        lambda _: torch.get_device_module(device).synchronize(),
    )


def _jax(device):
    import jax
    from jax.scipy.special import erf

    from benchmarks.engines import jax as ports

    jax.config.update("jax_platforms", device)
    return GpuEngine(
        "jax",
        jax.jit,
        lambda f: rebind(ports.port.choose(f), np=jax.numpy, erf=erf),
        jax.device_put,
        np.asarray,
        jax.block_until_ready,
    )


def _cupy(device):
    import cupy
    from cupyx.scipy.special import erf

    def port(function):
        return rebind(function, np=cupy, erf=erf)

    return GpuEngine(
        "cupy", lambda f: f, port, cupy.asarray, cupy.asnumpy, lambda _: cupy.cuda.Device().synchronize()
    )
