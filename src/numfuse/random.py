"""Counter-based random numbers, which fuse into kernels. One seed gives one stream on every backend.

A seed is an integer, or a tuple of them such as `(seed, step)`. There is no hidden state: the same seed gives
the same numbers.
"""

from numfuse.nn.random import exponential, gamma, integers, normal, poisson, uniform
from numfuse.pickling import publish as _publish

__all__ = ["exponential", "gamma", "integers", "normal", "poisson", "uniform"]
_publish(__name__, map(globals().get, __all__))
