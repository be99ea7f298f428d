"""Reductions, as an identity and a way to combine two partial results.

A partial result is a tuple: one number for a ufunc's reduction, a value and its index for `argmax`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.ops.dtypes import I64, DType, component
from numfuse.ops.records import OPS
from numfuse.ops.values import Builder, Complex, Number, Value, select, select_number

_IDENTITIES = {"add": 0, "multiply": 1, "logical_or": 0, "logical_and": 1}
_IDENTITIES |= {"logical_xor": 0, "bitwise_or": 0, "bitwise_xor": 0, "bitwise_and": -1}
_SEEKS_LARGEST = {"maximum": True, "minimum": False, "argmax": True, "argmin": False}
_SKIPS_NAN = ("fmax", "fmin")

REDUCERS = frozenset({*_IDENTITIES, *_SEEKS_LARGEST, *_SKIPS_NAN})
IN_ORDER = "multiply_in_order"  # what the scheduler makes of a product that `may_overflow`


def start(reducer: str, dtype: DType) -> Any:
    """The NumPy scalar that leaves any other as it is."""
    if reducer in _IDENTITIES:
        return np.array(_IDENTITIES[reducer]).astype(dtype)[()]
    if dtype.kind in "fc":
        edge = np.nan if reducer in _SKIPS_NAN else -np.inf if _SEEKS_LARGEST[reducer] else np.inf
        return dtype.type(complex(edge, edge) if dtype.kind == "c" else edge)
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(lowest if _SEEKS_LARGEST.get(reducer, reducer == "fmax") else highest)


def identity(builder: Builder, reducer: str, dtype: DType) -> tuple[Number, ...]:
    number = start(reducer, dtype)
    first = builder.const(number.real, component(dtype))
    if reducer.startswith("arg"):
        return first, builder.const(0, I64)  # it is left only if all values are equal, when 0 is right
    return (Complex(first, first.like(number.imag)) if dtype.kind == "c" else first,)


def combine(
    reducer: str, dtype: DType, left: Sequence[Any], right: Sequence[Any], in_order: bool = False
) -> tuple[Number, ...]:
    """With `in_order`, the right index is known to be the later one."""
    if reducer == IN_ORDER and dtype.kind == "c":  # an fma would hide a term's overflow, which NumPy's shows
        (a, b), (c, d) = left[0], right[0]
        return (Complex(a * c - b * d, a * d + b * c),)
    if not reducer.startswith("arg"):
        return (OPS["multiply" if reducer == IN_ORDER else reducer].expand([left[0], right[0]], dtype),)
    (old, old_index), (new, new_index) = left, right
    if in_order:
        wins = ~(new <= old if _SEEKS_LARGEST[reducer] else new >= old)
        wins = wins & old.eq(old) if dtype.kind == "f" else wins
        # The value does not wait for `wins`, so that the next packet's comparison can start early.
        best = OPS["maximum" if _SEEKS_LARGEST[reducer] else "minimum"].expand([old, new], dtype)
        return best, select(wins, new_index, old_index)
    better: Value = new > old if _SEEKS_LARGEST[reducer] else new < old
    tied = new.eq(old)
    if dtype.kind == "f":  # a NaN beats every number, and ties with another NaN
        better = better | (new.ne(new) & old.eq(old))
        tied = tied | (new.ne(new) & old.ne(old))
    wins = better | (tied & (new_index < old_index))
    return select(wins, new, old), select(wins, new_index, old_index)


def extend(reducer: str, dtype: DType, running: Number, x: Number, is_first: Value) -> Number:
    """The next result of a scan in order. Times the complex identity, an infinity would gain a NaN part."""
    if dtype.kind == "c" and may_overflow(reducer, dtype):
        return select_number(is_first, x, combine(IN_ORDER, dtype, [running], [x])[0])
    return combine(reducer, dtype, [running], [x])[0]


def rounds(reducer: str, dtype: DType) -> bool:
    """Whether the order of combining changes the result."""
    return dtype.kind in "fc" and reducer in ("add", "multiply")


def may_overflow(reducer: str, dtype: DType) -> bool:
    """Whether, for ordinary numbers, the order of combining decides between zero, infinity and neither."""
    return dtype.kind in "fc" and reducer == "multiply"
