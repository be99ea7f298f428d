"""How the functions of the standard reach the one implementation: as calls of NumPy's, on a device."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

import numpy as np

from numfuse import signals
from numfuse.arrays.array import Array
from numfuse.arrays.eager import asarray, find_owner, owner_of
from numfuse.nested import map_nested

Device: TypeAlias = str
DType: TypeAlias = np.dtype[Any]
Axes: TypeAlias = int | tuple[int, ...] | None
Operand: TypeAlias = Array | bool | int | float | complex

DEFAULT_DEVICE = os.environ.get("NUMFUSE_ARRAY_API_DEVICE", "cpu")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function` on the device of its arrays."""
    if type(args[0]) is Array:
        return _call(args[0].owner, function, args, kwargs)
    return _call(find_owner((args, kwargs)) or owner_of(DEFAULT_DEVICE), function, args, kwargs)


def create(device: Device | None, function: Any, /, *args: Any, **kwargs: Any) -> Array:
    """`function` on `device`, or on the default one."""
    return _call(owner_of(device or DEFAULT_DEVICE), function, args, kwargs)


@signals.isolated
def _call(owner: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def as_ours(value: Any) -> Any:
        return asarray(value, device=owner.name) if isinstance(value, np.generic | np.ndarray) else value

    with np.errstate(all="ignore"):  # what falls back to NumPy warns no more than a kernel does
        result = owner.call(function, args, kwargs)
    return result if type(result) is Array else map_nested(result, as_ours)
