"""The inspection API."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.array_api._calls import DEFAULT_DEVICE, Device, DType
from numfuse.arrays.eager import owner_of
from numfuse.backends.gpu.discovery import devices, find_device
from numfuse.ops.dtypes import BOOL, C64, C128, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

_STANDARD = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, C64, C128)
_MOST_AXES = 64  # as in NumPy


def _has_float64(device: Device | None) -> bool:
    gpu = find_device(device or DEFAULT_DEVICE)
    return gpu is None or bool(gpu.description.features["float64"])


class Info:
    """What the namespace can do, and where."""

    def capabilities(self) -> dict[str, Any]:
        """Masks and shapes that depend on the data both work: they wait for the values."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _MOST_AXES}

    def default_device(self) -> Device:
        """Where an array is made unless a device is named: NUMFUSE_ARRAY_API_DEVICE, or else the CPU."""
        return owner_of(DEFAULT_DEVICE).name

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """NumPy's, on every device."""
        find_device(device)
        return {"real floating": F64, "complex floating": C128, "integral": I64, "indexing": I64}

    def devices(self) -> tuple[Device, ...]:
        """The names of the devices that can be used."""
        return tuple(devices())

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that `device` computes with, by name, and only those of `kind` if given."""
        missing = () if _has_float64(device) else (F64, C128)
        usable = [dtype for dtype in _STANDARD if dtype not in missing]
        return {dtype.name: dtype for dtype in usable if kind is None or np.isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """An object that tells the namespace's devices, dtypes and capabilities."""
    return Info()
