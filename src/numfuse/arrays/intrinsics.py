"""What derivatives, `numfuse.nn` and `numfuse.random` need of a kernel and NumPy has no function for."""

from __future__ import annotations

from typing import Any

import numpy as np

from numfuse.arrays import eager
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import require
from numfuse.arrays.numpy import ufuncs
from numfuse.arrays.operands import as_array, as_dtype
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import lazy


def operation(name: str, dtype: Any, *operands: Any) -> Any:
    """The scalar operation `name` on each element of `operands`. Its result has `dtype`."""
    if (recorder := current.get()) and recorder.in_rule:
        return _operation(name, dtype, *operands)
    arrays = [eager.asarray(operand) for operand in operands]
    return np.asarray(eager.cpu.call(operation, (name, dtype, *arrays), NO_KEYWORDS))[()]


@lazy(operation)
def _operation(name: str, dtype: Any, *operands: Any) -> Array:
    arrays = [as_array(operand) for operand in operands]
    return ufuncs.apply(name, arrays, [*(array.dtype for array in arrays), as_dtype(dtype)])


def is_on_cpu(x: Any) -> bool:
    """Whether work on `x` runs on the CPU."""
    return not isinstance(x, Array) or x.owner.device is None


lazy(is_on_cpu)(lambda x: current.get().device is None)


def is_differentiated(x: Any) -> bool:
    """Whether a derivative may be taken through `x`."""
    tape = getattr(x.owner, "tape", None) if isinstance(x, Array) else None
    return tape is not None and tape.differentiates(x)


lazy(is_differentiated)(is_differentiated)


def is_transformed(*arrays: Array) -> bool:
    """Whether a derivative or a batch is taken through any of them."""
    tape = current.get().tape
    return bool(tape and tape.scopes_of([array.cell.value for array in arrays]))


def with_slope(value: Array, x: Array, slope: Array) -> Array:
    """`value`, with `slope` as its derivative by `x`, and no other."""
    return ufuncs.apply("with_slope", (value, x, slope), (value.dtype,) * 4)


def ensure(condition: Any, message: str) -> None:
    """Raise ValueError unless `condition` holds everywhere. Unlike an `if`, this does not end a graph."""
    if not np.all(condition):
        raise ValueError(message)


lazy(ensure)(lambda condition, message: require(as_array(condition), ValueError, message))
