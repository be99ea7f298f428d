"""PyTorch's tensors through DLPack, as arguments of jitted functions, and in autograd."""

import subprocess
import sys

import numpy as np
import pytest

import numfuse as nf

torch = pytest.importorskip("torch")

from numfuse.torch import function  # noqa: E402


def normal(*shape, dtype=torch.float64, gradient=True):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator, requires_grad=gradient)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + eps) * weight + bias


def test_numfuse_does_not_import_pytorch():
    code = "import sys, numfuse, numfuse.array_api; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", "complex64", "bfloat16"])
def test_dlpack_shares_memory_both_ways(dtype):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    tensor = torch.zeros(3, 4, dtype=getattr(torch, dtype))
    x = nf.from_dlpack(tensor.T[1:])
    back, earlier = torch.from_dlpack(x), x.copy()
    x[0] = 1
    tensor[0, 3] = 1
    assert (x.dtype.name, back.dtype, back.data_ptr()) == (dtype, tensor.dtype, tensor[0, 1].data_ptr())
    assert (tensor != 0).sum() == (back != 0).sum() == int((x != 0).sum()) == 4 and not earlier.any()


def test_tensors_go_in_and_come_back():
    def step(state, scale):
        state["x"][:] *= scale
        return state["x"], state["x"].sum(), state["x"][::-1], np.broadcast_to(state["x"], (2, 3)), 5

    jitted, x = nf.jit(step, strict=True), torch.arange(3.0)
    for total in (6, 12):
        same, summed, backwards, repeated, number = jitted({"x": x}, scale=2)
        assert same is x and number == 5
        torch.testing.assert_close(summed, torch.tensor(total, dtype=torch.float32))
        torch.testing.assert_close((backwards, repeated), (x.flip(0), x.expand(2, 3)))
    assert type(jitted({"x": np.ones(3, "f4")}, 2)[0]) is np.ndarray
    assert nf.explain(jitted, {"x": x}, 2).mode == "replay" and x.tolist() == [0, 4, 8]


def test_lazily_conjugated_and_bfloat16_tensors():
    pytest.importorskip("ml_dtypes")
    double = nf.jit(lambda x: x * 2, strict=True)
    for x in (normal(5, dtype=torch.complex64).conj(), normal(5, dtype=torch.bfloat16)):
        torch.testing.assert_close(double(x.detach()), x.detach() * 2, rtol=0, atol=0)


def test_a_gradient_is_never_dropped_in_silence():
    double, x = nf.jit(lambda x: x * 2), normal(3)
    with pytest.raises(TypeError, match=r"numfuse\.torch\.function"):
        double(x)
    with torch.no_grad():
        torch.testing.assert_close(double(x), x * 2)
    with pytest.raises(TypeError, match="not in a container"):
        function(lambda pair: pair[0] * pair[1])([x, x])


def test_a_fused_norm_trains_a_model_as_pytorchs_does(device):
    fused = function(nf.jit(layer_norm, device=device, strict=True))
    gradients = []
    for norm in (fused, lambda x, weight, bias, eps: torch.layer_norm(x, [8], weight, bias, eps)):
        parameters = matrix, weight, bias = normal(5, 8), normal(8), normal(1, 8)
        output = norm(normal(16, 5, gradient=False) @ matrix, weight, bias=bias[0], eps=1e-3)
        output.tanh().square().mean().backward()
        gradients.append([output.detach(), *(parameter.grad for parameter in parameters)])
    torch.testing.assert_close(*gradients)


def test_first_and_second_derivatives():
    def loss(logits, labels, scale):
        shifted = logits * scale - (logits * scale).max(1, keepdims=True)
        picked = shifted[np.arange(len(labels)), labels]
        return (np.log(np.exp(shifted).sum(1)) - picked).mean(), np.tanh(logits), logits.argmax(1)

    args = normal(3, 4), torch.tensor([0, 3, 1]), normal(1)
    assert torch.autograd.gradcheck(function(loss), args)
    assert torch.autograd.gradgradcheck(function(lambda *args: loss(*args)[:2]), args)


def test_complex_gradients_follow_pytorchs_convention():
    args = normal(3, dtype=torch.complex128), normal(1, 3)
    assert torch.autograd.gradcheck(function(lambda z, x: (np.exp(z) * x + z.conj(), abs(z) * x)), args)


def test_a_result_is_never_a_view_of_an_argument():
    x = normal(4)
    before, result = x.detach().clone(), function(lambda x: x[1:])(x)
    result.mul_(2).sum().backward()
    torch.testing.assert_close((x.detach(), x.grad.tolist()), (before, [0.0, 2.0, 2.0, 2.0]))
