"""numfuse: the source as it is, under `nf.jit`."""

import numfuse as nf
from benchmarks.engines import Engine

ENGINE = Engine(compile=nf.jit, empty_pool=nf.empty_cache)
