"""The published ResNet-18 weights `timm/resnet18.a1_in1k`, run by numfuse and checked against PyTorch.

Needs: pip install huggingface_hub safetensors scikit-learn pillow torch
"""

import timeit
from types import SimpleNamespace

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image
from torch.nn import functional

import numfuse as nf
from numfuse import nn


def resnet18(ops, weights, images):
    def conv_norm(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = ops.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        statistics = {
            name: weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
        }
        return ops.batch_norm(x, **statistics, training=False)

    x = ops.max_pool(ops.relu(conv_norm(images, "conv1", "bn1", 2)), 3, 2, 1)
    for layer in range(1, 5):
        for block in range(2):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            y = ops.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
            if stride == 2:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = ops.relu(conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1) + x)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
photos = np.stack([load_sample_image(name)[:426:2, 106:532:2] for name in ("flower.jpg", "china.jpg")])
images = (
    ((photos / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(0, 3, 1, 2).astype("f4", "C")
)

model = nf.jit(lambda images: resnet18(nn, weights, images))
in_torch = SimpleNamespace(
    conv2d=functional.conv2d,
    batch_norm=functional.batch_norm,
    relu=torch.relu,
    max_pool=functional.max_pool2d,
)
tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
logits, expected = model(images), resnet18(in_torch, tensors, torch.from_numpy(images)).numpy()
np.testing.assert_allclose(logits, expected, atol=1e-4)

print(f"classes {logits.argmax(1)}; the logits are off PyTorch's by {abs(logits - expected).max():.1e}")
print(f"numfuse: {1e3 * min(timeit.repeat(lambda: model(images), number=1, repeat=5)):.0f} ms")
