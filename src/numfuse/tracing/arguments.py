"""The one walk over the arguments of a library call, which converts their leaves and sorts them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.nested import PLAIN, is_named_tuple, leaves, map_nested
from numfuse.ops.dtypes import SUPPORTED
from numfuse.tracing.classes import overrides

SCALARS = PLAIN | {dtype.type for dtype in SUPPORTED}
_OPTIONS = (type, np.dtype, enum.Enum)
_CONTAINERS = frozenset({tuple, list, dict, slice})
Visit = Callable[[Any], Any]


class Arguments:
    """Scalars, and options such as a dtype, are in none of the lists."""

    __slots__ = ("_convert", "args", "concrete", "kwargs", "lazy", "others")

    def __init__(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Visit,
        descend: Callable[[Any, Visit], Any] = map_nested,
    ) -> None:
        """`convert` may replace a leaf that is not NumPy's. `descend` visits the leaves of a container."""
        self._convert = convert
        self.lazy: list[Array] = []
        self.concrete: list[Any] = []  # NumPy's arrays
        self.others: list[Any] = []
        values = [*args, *kwargs.values()]
        for position, value in enumerate(values):
            if (kind := type(value)) is np.ndarray:
                self.concrete.append(value)
            elif kind not in SCALARS:
                is_nested = kind in _CONTAINERS or (kind is not Array and is_named_tuple(value))
                values[position] = descend(value, self._visit) if is_nested else self._visit(value)
        self.args = tuple(values[: len(args)])
        self.kwargs = dict(zip(kwargs, values[len(args) :])) if kwargs else {}

    def _visit(self, leaf: Any) -> Any:
        value = self._convert(leaf)
        for item in (value,) if value is leaf else leaves(value):
            kind = type(item)
            if kind in REAL_ARRAYS:
                self.concrete.append(item)
            elif issubclass(kind, Array):
                self.lazy.append(item)
            elif kind not in SCALARS and not (issubclass(kind, _OPTIONS) and not overrides(item)):
                self.others.append(item)
        return value
