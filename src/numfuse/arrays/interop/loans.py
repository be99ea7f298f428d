"""Lends lazy arrays to code that needs NumPy's, and takes back what it returns and writes."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from numfuse.arrays.array import Array, Owner
from numfuse.errors import Unsupported
from numfuse.graph.layout import Layout, overlaps_itself
from numfuse.ops.dtypes import CANONICAL
from numfuse.runtime.programs import copies


class Lender(Owner, Protocol):
    def from_numpy(self, memory: np.ndarray[Any, Any]) -> Array: ...


class Loans:
    """On the CPU the code gets the arrays' own memory. From a GPU it gets copies."""

    def __init__(self, owner: Lender) -> None:
        self._owner = owner
        self._originals: dict[int, Any] = {}
        self._reals: dict[int, Any] = {}
        self._copies: list[tuple[Array, Any, Any]] = []  # each array, its copy, and how that was at first

    def lower(self, value: Any) -> Any:
        if not isinstance(value, Array):
            self._originals[id(value)] = value
            return value
        if id(value) not in self._reals:
            real = self._reals[id(value)] = value.owner.real(value)
            self._originals[id(real)] = value
            if self._owner.device and value.owner is self._owner and not value.scalar:
                real.flags.writeable = value.writeable and not overlaps_itself(value.layout, value.itemsize)
                self._copies.append((value, real, real.copy("K") if real.flags.writeable else None))
        return self._reals[id(value)]

    def lift(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        if id(value) in self._originals:
            return self._originals[id(value)]
        for array, real, _ in self._copies:
            is_view = real.strides == array.layout.strides and np.may_share_memory(value, real)
            if is_view and value.dtype in CANONICAL:
                offset = array.layout.offset + value.ctypes.data - real.ctypes.data
                layout, dtype = Layout(value.shape, value.strides, offset), CANONICAL[value.dtype]
                return Array(self._owner, array.cell, layout, dtype, False, value.flags.writeable)
        try:
            return self._owner.from_numpy(value)
        except Unsupported:
            return value

    def __enter__(self) -> Loans:
        return self

    def __exit__(self, *_: object) -> None:
        for array, real, before in self._copies:
            real.flags.writeable = False  # a later write, as through `a.flat`, would be lost
            if before is not None and not _same_bits(real, before):
                copies.upload_into(self._owner.lend(array), real)


def _same_bits(one: Any, other: Any) -> bool:
    if one.dtype.kind == "c":
        return _same_bits(one.real, other.real) and _same_bits(one.imag, other.imag)
    bits = f"u{one.itemsize}"
    return np.array_equal(one.view(bits), other.view(bits))
