"""torch.compile: the same source with `np` bound to torch, on tensors, specialised to each shape."""

import math
import warnings
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.engines import Engine, Ports, rebind

torch.set_grad_enabled(False)
warnings.filterwarnings("ignore", "Torchinductor does not support code generation for complex")

# torch takes NumPy's `axis` and `keepdims`, so most of the source needs only these names.
SAME_NAMES = ("abs", "arcsin", "clip", "cos", "exp", "mean", "pi", "sin", "sqrt", "sum", "tanh", "where")
NAMESPACE = SimpleNamespace(
    **{name: getattr(torch, name) for name in SAME_NAMES},
    radians=torch.deg2rad,
    log=lambda x: torch.log(x) if isinstance(x, torch.Tensor) else math.log(x),
)

port = Ports()


@port
def heat_step(u, alpha):
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    return u + alpha * torch.nn.functional.pad(laplacian, (1, 1, 1, 1))


@port
def grey_gamma(image, gamma):
    rgb = image.to(torch.float32) / 255
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    return (255 * grey ** (1 / gamma)).to(torch.uint8)


@port
def column_zscores(x):
    return (x - x.mean(dim=0)) / x.std(dim=0, correction=0)


@port
def softmax(x):
    return torch.softmax(x, dim=-1)


@port
def layer_norm(x, weight, bias):
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps=1e-5)


def compile_function(function):
    return torch.compile(rebind(port.choose(function), np=NAMESPACE, erf=torch.erf), dynamic=False)


def place(argument):
    return torch.tensor(argument) if isinstance(argument, np.ndarray) else argument


ENGINE = Engine(compile_function, place, fetch=torch.Tensor.numpy)
