"""Errors that depend on the data. They are ordered effects: never dropped, and raised before later writes."""

from __future__ import annotations

from typing import Any

from numfuse.arrays.array import Array
from numfuse.arrays.forms import xp
from numfuse.arrays.primitives import cast, check, reduce
from numfuse.errors import Source
from numfuse.frames import user_source
from numfuse.graph.layout import is_empty
from numfuse.graph.nodes import HostCall
from numfuse.graph.sizes import Int
from numfuse.ops.dtypes import I64, U64


def require(condition: Array, error: type[Exception], message: str) -> None:
    """Raise `error` unless `condition` holds everywhere."""
    if is_empty(condition.layout):
        return
    failed = cast(reduce("logical_or", ~condition, tuple(range(condition.ndim))), I64)
    check(HostCall("a check", _fail, (error, message, user_source()), raises=True), failed)


def checked_index(index: Array, extent: Int, axis: int) -> Array:
    """`index` counted from the front. Where it is out of range, that is reported and a safe one is given."""
    if index.dtype.kind not in "iu" or extent == 0:
        raise IndexError("the indices are not integers, or there is nothing to pick")
    signed, index = index.dtype.kind == "i" or index.itemsize == 8, cast(index, I64)
    if is_empty(index.layout):
        return index
    wrapped = xp.where(index < 0, index + extent, index) if signed else index
    wrong = cast(wrapped, U64) >= extent
    offender = reduce("maximum", cast(xp.where(wrong, index, 0), U64), tuple(range(index.ndim)))
    call = HostCall("an index check", _out_of_bounds, (axis, user_source()), raises=True)
    check(call, cast(offender, I64), (extent,))
    return xp.where(wrong, 0, wrapped)


def _fail(_: Any, kind: type[Exception], message: str, source: Source) -> None:
    error = kind(message)
    error.add_note(f"raised for {source}")  # the user's frame may be gone by now
    raise error


def _out_of_bounds(index: Any, extent: int, axis: int, source: Source) -> None:
    _fail(index, IndexError, f"index {index} is out of bounds for axis {axis} with size {extent}", source)
