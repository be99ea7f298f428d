"""Whatever users pass, as arrays, scalars, dtypes, axes and sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.checks import expect
from numfuse.arrays.primitives import assign, cast, compute, empty, read, scalar_on, view
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import NUMBERS, Symbol, derive, is_varying, peek
from numfuse.errors import Unsupported
from numfuse.graph.layout import SCALAR, dense
from numfuse.graph.nodes import Node, new_node
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Shape, Size
from numfuse.nested import leaves
from numfuse.ops.dtypes import BOOL, CANONICAL, F64, I64, DType, arithmetic, component, is_bfloat16, native

_SCALAR = Opcode.SCALAR  # Python 3.11 is slow to look up a member
REAL_ARRAYS = (np.ndarray, np.memmap)
WEAK: dict[Any, Any] = {int: 0, float: 0.0, complex: 0j}  # Python's numbers adapt to the arrays beside them
_MOST_SIZES = 32  # in a shape that is given as an array
_SCALARS = (*NUMBERS, Size)


def as_dtype(dtype: Any) -> DType:
    if isinstance(dtype, Array | Symbol):  # NumPy would take an unknown object's `dtype`
        raise Unsupported("a value is given for a dtype")
    dtype = np.dtype(dtype)
    if dtype not in CANONICAL and not is_bfloat16(dtype):
        raise Unsupported(f"kernels do not compute with {dtype}")
    return CANONICAL.get(dtype, dtype)


def as_array(value: Any) -> Array:
    """As `np.asarray`, except that a NumPy scalar stays one."""
    if isinstance(value, Array):
        return value if value.owner is current.get() else current.get().wrap(value.owner.real(value))
    if type(value) in REAL_ARRAYS:
        return current.get().wrap(value)
    if isinstance(value, _SCALARS):
        example = 0 if type(value) is Size else peek(value)
        dtype = F64 if type(example) is float else as_dtype(np.result_type(example))
        return compute("cast", (scalar_node(value, dtype),), dtype, SCALAR, scalar=True)
    if type(value) not in (list, tuple, range):
        raise Unsupported(f"one operand is a {type(value).__name__}")
    if _is_concrete(value):
        return current.get().wrap(np.array(value))
    if len(value) > 2 and isinstance(first := value[0], Array) and all(item is first for item in value):
        row = as_array(first)  # as in `[row] * n`
        assign(result := empty((len(value), *row.dims), np.result_type(row.dtype)), row)
        return result
    items = [as_array(item) for item in value]
    dtype = np.result_type(*[item.dtype for item in items])
    result = empty((len(items), *items[0].dims), dtype)
    step, *strides = result.layout.strides
    for position, item in enumerate(items):
        if item.dims != items[0].dims:
            raise ValueError("the items have different shapes")
        assign(view(result, item.dims, tuple(strides), position * step), item)
    return result


def _is_concrete(sequence: Any) -> bool:
    """Whether NumPy can convert it now. It declines items whose conversion would run their own code."""
    is_concrete = True
    for item in leaves(sequence):
        if isinstance(item, Array | Symbol | Size):
            is_concrete = False
        elif not isinstance(item, (*NUMBERS, np.generic)) and type(item) not in (*REAL_ARRAYS, range):
            raise Unsupported(f"one operand holds a {type(item).__name__}")
    return is_concrete


def as_operand(value: Any) -> Any:
    """An array, or a scalar that has not yet been given a type."""
    return value if isinstance(value, _SCALARS) else as_array(value)


def type_of(operand: Any) -> Any:
    """An operand's dtype, or the Python type of a weak scalar."""
    if isinstance(operand, Array):
        return native(operand.dtype)
    kind = type(peek(operand))
    return kind if kind in WEAK else int if kind is Size else np.result_type(peek(operand))


def result_type(*operands: Any) -> DType:
    return _promoted(*map(type_of, operands))


@functools.cache
def _promoted(*types: Any) -> DType:
    return as_dtype(np.result_type(*[WEAK[kind] if isinstance(kind, type) else kind for kind in types]))


def typed(operand: Any, dtype: DType) -> Node:
    """The node for an operand, converted to `dtype`."""
    if not isinstance(operand, Array):
        return scalar_node(operand, dtype)
    node = read(operand)
    return node if node.dtype == dtype else read(cast(operand, dtype))


def as_typed(value: Any, dtype: DType) -> Array:
    """`value` as an assignment to an array of `dtype` converts it."""
    if isinstance(value, _SCALARS):
        return compute("cast", (scalar_node(value, dtype),), dtype, SCALAR)
    if type(value) in (list, tuple) and _is_concrete(value):
        return current.get().wrap(np.array(value, dtype))
    array = as_array(value)
    return array if array.dtype == dtype else cast(array, dtype)


def scalar_node(value: Any, dtype: DType) -> Node:
    """A number that the kernel gets as an argument. It declines one that does not fit, as 400 in a uint8."""
    if type(value) is Symbol and value.node is not None:
        return _converted(value, scalar_on(value.node), dtype)
    recorder = current.get()
    scalars, key = recorder.scalars, (id(value), dtype)
    node = scalars.get(key)
    if node is not None and node.attr is value:
        return node
    kind = arithmetic(dtype).kind
    if kind == "c":
        whole = value if type(value) is Size else derive(complex, value)
        parts = (whole, 0.0) if type(value) is Size else (derive(_real, whole), derive(_imag, whole))
        return read(compute("complex", tuple(scalar_node(x, component(dtype)) for x in parts), dtype, SCALAR))
    if type(value) is Size:
        size = scalars.get((id(value), I64))
        if size is None or size.attr is not value:
            size = scalars[id(value), I64] = Node(Opcode.SCALAR, value, (), I64, SCALAR)
        return size if dtype == I64 else read(compute("cast", (size,), dtype, SCALAR))
    if kind == "f":
        is_float = type(example := peek(value)) is float
        if not is_float and isinstance(example, complex | np.complexfloating):
            raise Unsupported("a complex number does not fit a float")
        number = value if is_float else derive(float, value)
    else:
        number = derive(bool, value) if dtype == BOOL else derive(int, value)
        if kind != "b" and not fits(number, dtype):
            raise Unsupported(f"{peek(value)} does not fit {dtype}")
    node = new_node(Node, _SCALAR, number, (), dtype, SCALAR)
    # Small ints are one object wherever they come from, so only those written in the code are shared.
    if number is value and (type(value) is not int or id(value) in recorder.literals):
        scalars[key] = node
    return node


def _converted(number: Symbol, array: Array, dtype: DType) -> Node:
    """A varying number in `dtype`. What NumPy does with one that does not fit is left to NumPy."""
    if number.value is not None and array.dtype == dtype:  # a union has no value, and declines
        return array.cell.value
    if dtype.kind in "iu" and array.dtype.kind != "c":
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        if number.index is None:
            expect(abs(array) < high + 1.0 if dtype == I64 else (array > low - 1.0) & (array < high + 1.0))
        elif not number.index.lies_in(low, high):
            own = np.iinfo(array.dtype)
            least, most = (constant(x, array.dtype) for x in (max(low, own.min), min(high, own.max)))
            expect((array >= least) & (array <= most))
            if array.dtype.kind == "u":  # its bounds must hold even if the check fails
                array = compute("minimum", (read(array), read(most)), array.dtype, SCALAR)
    elif array.dtype.kind in "iu" and dtype != BOOL and dtype != F64:
        array = cast(array, F64)
    return read(cast(array, dtype))


_real, _imag = operator.attrgetter("real"), operator.attrgetter("imag")


def fits(number: Any, dtype: DType) -> bool:
    bits = 8 * dtype.itemsize - (dtype.kind == "i")
    return bool((-1 << bits if dtype.kind == "i" else 0) <= number < 1 << bits)


def constant(number: Any, dtype: DType) -> Array:
    """A number that is built into the code."""
    node = Node(Opcode.CONST, np.array(number, dtype).tobytes(), (), dtype, SCALAR)
    return Array(current.get(), Cell(node), SCALAR, dtype, scalar=True, writeable=False)


def as_target(value: Any) -> Array:
    """An array to write to."""
    if not isinstance(value, (Array, *REAL_ARRAYS)):
        raise Unsupported(f"it needs an array, and is given a {type(value).__name__}")
    return as_array(value)


def deliver(result: Array, out: Any) -> Any:
    """The result of a function that takes `out`."""
    if out is None:
        return result
    target = as_target(out)
    if (target.dims, target.dtype) != (result.dims, result.dtype):
        raise Unsupported("`out` has another shape or dtype than the result")
    assign(target, result)
    return out


def _integer(value: Any) -> Any:
    """`value`, if it is one integer. Only some of NumPy's functions take a bool or a float too."""
    known = peek(value)
    if isinstance(known, (Array, *REAL_ARRAYS)):
        is_integer = known.dtype.kind in "iu" and not known.ndim
    else:
        is_integer = isinstance(known, int | np.integer | Size) and type(known) is not bool
    if not is_integer:
        raise Unsupported(f"it needs an integer, and is given a {type(known).__name__}")
    return current.get().value(value) if isinstance(value, Array) else value


def as_size(value: Any) -> Int:
    if type(value) is int or type(value) is Size:
        return value
    value = _integer(value)
    if is_varying(value):
        raise Unsupported("it needs an integer that is known before the program runs")
    return value.evaluator.size(value) if type(value) is Symbol else operator.index(value)


def as_shape(shape: Any) -> Shape:
    if type(shape) is Array and shape.ndim == 1 and shape.dims[0] <= _MOST_SIZES:
        shape = [shape[axis] for axis in range(int(shape.dims[0]))]
    sizes = tuple(map(as_size, shape)) if isinstance(shape, tuple | list) else (as_size(shape),)
    if any(size < 0 for size in sizes) or dense(sizes, 1).size >= 1 << 56:
        raise Unsupported("the shape is negative or too large")
    return sizes


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    axes = tuple([as_axis(k, rank) for k in (axis if isinstance(axis, tuple | list | range) else (axis,))])
    if len(set(axes)) < len(axes):
        raise Unsupported("an axis is repeated")
    return axes


def as_axis_tuple(axis: Any, rank: int) -> tuple[int, ...]:
    """For the functions that NumPy has in C, which take no other sequence."""
    if isinstance(axis, list | range):
        raise Unsupported("the axes are not in a tuple")
    return as_axes(axis, rank)


def as_axis(axis: Any, rank: int) -> int:
    if not rank:  # many functions take it for a vector
        raise Unsupported("the array has no axes")
    return normalize_axis_index(axis if type(axis) is int else operator.index(_integer(axis)), rank)


def as_arrays(values: Iterable[Any]) -> list[Array]:
    if not isinstance(values, (tuple, list, Array, *REAL_ARRAYS)):
        raise Unsupported("the arrays are not in a list or tuple")
    return [as_array(value) for value in values]
