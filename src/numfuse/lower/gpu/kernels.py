"""Lower a kernel spec for a GPU, under SPIR-V's rules: structured control flow, barriers in uniform flow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from numfuse.kernel.ir import Kernel
from numfuse.kernel.matrices import MatrixBuilder
from numfuse.lower.gpu.products import lower_product
from numfuse.lower.gpu.sorts import lower_sorting
from numfuse.lower.gpu.walks import WalkLowering
from numfuse.lower.target import Target
from numfuse.schedule.gpu.launches import Sorting, TiledProduct, Walk


class GpuKernel(NamedTuple):
    code: Kernel
    # For a buffer's position, the bytes that each access to it is aligned to, or its size if that is less.
    # The default is the buffer's unit.
    alignments: Mapping[int, int] = {}


def lower_for_gpu(spec: Walk | Sorting | TiledProduct, target: Target) -> GpuKernel:
    builder = MatrixBuilder(target.features)
    if isinstance(spec, Walk):
        WalkLowering(builder, spec, target).lower()
        return GpuKernel(builder.finish("kernel", spec.mapping.threads), dict(spec.alignments))
    if isinstance(spec, TiledProduct):
        lower_product(builder, spec, target)
        return GpuKernel(builder.finish("product", spec.tiling.threads), dict(spec.alignments))
    alignments = lower_sorting(builder, spec)
    return GpuKernel(builder.finish("sort", spec.threads), alignments)
