"""The CUDA driver's functions, with their error codes turned into exceptions."""

from typing import Any

from cuda.bindings import driver as cu

from numfuse.backends.gpu.errors import DeviceError


def checked(outcome: tuple[Any, ...]) -> Any:
    """What a driver function returned after its status: nothing, one value, or a tuple."""
    status = outcome[0]
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the CUDA driver is out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the CUDA driver reports {status.name}")
    return outcome[1] if len(outcome) == 2 else outcome[1:]
