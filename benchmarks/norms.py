"""Time the normalizations beside eager and compiled PyTorch, and beside moving each tensor once."""

import argparse
import contextlib
import functools
import sys

import numpy as np

from benchmarks import markdown
from benchmarks.measure import fresh_process, warm_seconds

# name: (norm, shape, channel axis, whether a residual and ReLU follow)
CASES = {
    "batch NCHW 32x64x56x56": ("batch", (32, 64, 56, 56), 1, False),
    "batch NCHW 32x512x7x7": ("batch", (32, 512, 7, 7), 1, False),
    "batch NCHW 32x256x28x28, add, ReLU": ("batch", (32, 256, 28, 28), 1, True),
    "batch NHWC 32x56x56x64": ("batch", (32, 56, 56, 64), 3, False),
    "batch NHWC 32x14x14x1024, add, ReLU": ("batch", (32, 14, 14, 1024), 3, True),
    "group NCHW 16x320x32x32": ("group", (16, 320, 32, 32), 1, False),
    "group NHWC 16x32x32x320": ("group", (16, 32, 32, 320), 3, False),
    "layer 8192x768": ("layer", (8192, 768), 1, False),
    "layer 256x768": ("layer", (256, 768), 1, False),
    "rms 2048x4096": ("rms", (2048, 4096), 1, False),
}
GROUPS = 32


def inputs(shape, axis):
    rng = np.random.default_rng(0)
    x, residual, cotangent = (rng.standard_normal(shape, np.float32) for _ in range(3))
    return x, *rng.standard_normal((2, shape[axis]), np.float32), residual, cotangent


def numfuse_functions(norm, axis, fused):
    import numfuse as nf
    from numfuse import nn

    def forward(x, weight, bias, residual):
        after = {"residual": residual, "activation": "relu"} if fused else {}
        if norm == "batch":
            return nn.batch_norm(x, weight, bias, training=True, axis=axis, **after)
        if norm == "group":
            return nn.group_norm(x, GROUPS, weight, bias, axis=axis)
        return nn.layer_norm(x, weight, bias) if norm == "layer" else nn.rms_norm(x, weight)

    def both(x, weight, bias, residual, cotangent):
        y, pull = nf.vjp(forward, x, weight, bias, residual)
        return y, pull(cotangent)[: 4 if fused else 3]

    return nf.jit(forward), nf.jit(both)


def in_numfuse(norm, shape, axis, fused):
    (forward, both), arrays = numfuse_functions(norm, axis, fused), inputs(shape, axis)
    return warm_seconds(forward, *arrays[:4]), warm_seconds(both, *arrays)


def in_torch(compiled, norm, shape, axis, fused):
    import torch
    from torch.nn import functional

    def forward(x, weight, bias, residual):
        if norm == "batch":
            y = functional.batch_norm(x, None, None, weight, bias, training=True)
        elif norm == "group":
            y = functional.group_norm(x, GROUPS, weight, bias)
        elif norm == "layer":
            y = functional.layer_norm(x, weight.shape, weight, bias)
        else:
            y = functional.rms_norm(x, weight.shape, weight, 1e-5)
        return torch.relu(y + residual) if fused else y

    torch.compiler.reset()
    run = torch.compile(forward, dynamic=False) if compiled else forward
    *tensors, cotangent = (
        torch.from_numpy(a).movedim(axis, 1) if a.ndim > 1 else torch.from_numpy(a)
        for a in inputs(shape, axis)
    )
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]

    def both():
        return torch.autograd.grad(run(*leaves), leaves, cotangent, allow_unused=True)

    run(*tensors), both()
    return warm_seconds(run, *tensors), warm_seconds(both)


def floor(norm, shape, axis, fused):
    """Element-wise kernels that read and write the same tensors: x and y, and then their gradients too."""
    import numfuse as nf

    x, _, _, residual, cotangent = inputs(shape, axis)
    if fused:
        calls = [
            (lambda x, r: x + r, x, residual),
            (lambda x, r, g: (x + r, x + g, r + g), x, residual, cotangent),
        ]
    else:
        calls = [(lambda x: x + 1, x), (lambda x, g: (x + 1, x + g), x, cotangent)]
    return [warm_seconds(nf.jit(function), *arrays) for function, *arrays in calls]


ENGINES = {
    "numfuse": in_numfuse,
    "floor": floor,
    "PyTorch": functools.partial(in_torch, False),
    "torch.compile": functools.partial(in_torch, True),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.norms", description=__doc__)
    parser.add_argument(
        "--without", nargs="+", choices=list(ENGINES)[2:], default=[], help="peers to leave out"
    )
    engines = [name for name in ENGINES if name not in parser.parse_args().without]
    times = {engine: [] for engine in engines}
    with contextlib.ExitStack() as stack:
        runs = {engine: stack.enter_context(fresh_process()) for engine in engines}
        for name, case in CASES.items():  # side by side, since a machine's bandwidth changes over time
            print(name, file=sys.stderr)
            for engine, run in runs.items():
                times[engine].append(run(ENGINES[engine], *case))
    for position, title in enumerate(["forward", "forward and backward"]):
        rows = []
        for name, results in zip(CASES, zip(*times.values())):
            ours, least, *peers = seconds = [result[position] for result in results]
            ratios = [f"{min(peers) / ours:.2f}x" if peers else "", f"{ours / least:.2f}x"]
            rows.append([name, *map(markdown.duration, seconds), *ratios])
        print(
            markdown.table([f"float32, {title}", *engines, "peer / numfuse", "numfuse / floor"], rows),
            end="\n\n",
        )
    print(markdown.machine())


if __name__ == "__main__":
    main()
