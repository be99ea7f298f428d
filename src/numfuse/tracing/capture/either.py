"""A short list of numbers that is an outside one or a new one, depending on the data. It can only be read.

That is how a walk on a grid goes: `state = START`, and later `state = [row, column]`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

from numfuse.arrays.recorder import current
from numfuse.tracing.capture.phis import is_scalar
from numfuse.tracing.capture.refusals import Mismatch
from numfuse.tracing.proxies import StandIn, is_container

UNKNOWN = "which of two lists a variable holds depends on the data"
_LONGEST = 8
_READING = {
    f"__{name}__": getattr(operator, name) for name in ("getitem", "contains", "eq", "ne", "lt", "gt", "add")
}


class EitherList(StandIn):
    __slots__ = ("items",)

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__(_tracer().objects, [], None)
        self.items = tuple(items)

    def concrete(self) -> NoReturn:
        self._handler.refuse(UNKNOWN, None)

    def parts(self) -> Sequence[Any]:
        return self.items

    def length(self) -> int:
        return len(self.items)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        if name in _READING:
            return _tracer().invoke(_READING[name], (list(self.items), *args), {})
        if name in ("__iter__", "__len__", "copy"):
            return getattr(list(self.items), name)(*args)
        return self.concrete()


def _tracer() -> Any:
    return current.get()


def is_short_list(value: Any) -> bool:
    """Of numbers, whether the trace has made it or not."""
    items = value._real if is_container(value) else value
    is_short = type(items) is list and 0 < len(items) <= _LONGEST
    return type(value) is EitherList or (is_short and all(map(is_scalar, items)))


def items_of(value: Any) -> Sequence[Any]:
    return value.items if type(value) is EitherList else _tracer().objects.opened(value)


def frozen_items(value: Any) -> Sequence[Any]:
    """An outside list must not change from now on."""
    if is_container(value) and not _tracer().effects.containers.freeze(value):
        raise Mismatch(UNKNOWN)
    return items_of(value)
