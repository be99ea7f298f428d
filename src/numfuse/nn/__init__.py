"""Normalization, and the operations around it in a neural network.

Each function is plain NumPy code under `jit`. So it takes NumPy's arrays or `nf.Array`s, fuses into a jitted
caller, and has gradients.
"""

from numfuse.nn.activations import (
    elu,
    gelu,
    hardswish,
    leaky_relu,
    mish,
    relu,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from numfuse.nn.classes import cross_entropy, log_softmax, one_hot, softmax
from numfuse.nn.norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from numfuse.nn.options import NormAlgo, NormMode
from numfuse.nn.patches import column_to_patch, conv2d, patch_to_column
from numfuse.nn.pooling import avg_pool, channel_pool, max_pool, upsample_nearest
from numfuse.nn.random import dropout
from numfuse.pickling import publish as _publish

__all__ = [
    "NormAlgo",
    "NormMode",
    "avg_pool",
    "batch_norm",
    "channel_pool",
    "column_to_patch",
    "conv2d",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "group_norm",
    "hardswish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "mish",
    "one_hot",
    "patch_to_column",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
    "upsample_nearest",
]
_publish(__name__, map(globals().get, __all__))
