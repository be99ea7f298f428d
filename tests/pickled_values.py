"""One of everything that can be pickled. `stored/everything.pickle` is what an early version made of it."""

import importlib
from dataclasses import replace

import numpy as np

import numfuse as nf

X = np.array([0.5, 1.5, 2.5])
MODULES = ("numfuse", "numfuse.nn", "numfuse.random", "numfuse.array_api")
MODULES += ("numfuse.array_api.fft", "numfuse.array_api.linalg")


def cubes(x, scale=1.0):
    return scale * (x**3).sum()


@nf.jit
def decorated(x):
    return x + 1


def forward(x):
    return cubes(x), x


def backward(x, cotangent):
    return (7 * cotangent * x,)


def functions():
    custom = nf.custom_vjp(cubes)
    custom.defvjp(forward, backward)
    return {
        "by name": decorated,
        "by parts": nf.jit(cubes, strict=True, device="cpu"),
        "grad": nf.grad(cubes, argnums=(0,)),
        "strict grad": nf.jit(nf.grad(cubes), strict=True, device="cpu"),
        "grad of jitted": nf.grad(nf.jit(cubes, strict=True)),
        "value_and_grad": nf.value_and_grad(cubes),
        "jacobian": nf.jacobian(decorated),
        "hessian": nf.hessian(cubes),
        "vmap": nf.vmap(nf.grad(cubes), in_axes=(0,)),
        "custom_vjp": nf.grad(custom),
        "nn": nf.jacobian(nf.nn.softmax),
    }


def public_names():
    modules = map(importlib.import_module, MODULES)
    named = {(module.__name__, name): getattr(module, name) for module in modules for name in module.__all__}
    return {key: value for key, value in named.items() if callable(value)}


def results():
    data = nf.prepare({"x": X})
    with nf.track_transfers() as transfers:
        nf.memcpy(np.empty(3), X)
    return [
        *(*nf.NormAlgo, *nf.NormMode, *nf.MemcpyDirection, *nf.CooperativeMatrixLayout),
        *(kind("why") for kind in (nf.DeviceError, nf.StreamingError, nf.StrictError, nf.TransformError)),
        data.column_error("y"),
        replace(data.stats, seconds=0.0, resident_bytes=0),
        nf.jit(cubes).cache_info(),
        transfers["host_to_host"]._replace(seconds=0.0),
    ]


def everything():
    array = nf.asarray(np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)))
    arrays = [array, array.sum(), nf.asarray(np.array(2))]
    return {"arrays": arrays, "functions": functions(), "names": public_names(), "results": results()}
