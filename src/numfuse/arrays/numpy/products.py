"""Matrix products. Large ones go to BLAS or a GPU's tiles; the others are sums, and fuse like any other."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.numpy.reductions import fold
from numfuse.arrays.numpy.shapes import c_order, expand_dims, is_contiguous, permute, ravel, reshape, squeeze
from numfuse.arrays.numpy.ufuncs import apply, in_place, store
from numfuse.arrays.operands import (
    as_array,
    as_axes,
    as_dtype,
    as_size,
    as_target,
    as_typed,
    deliver,
    result_type,
)
from numfuse.arrays.primitives import as_scalar, cast, compute, copy, opaque, read, view
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Method, lazy, xp
from numfuse.errors import Unsupported
from numfuse.graph.layout import broadcast_shapes, dense, iteration_order
from numfuse.graph.nodes import HostCall
from numfuse.graph.opcodes import Opcode
from numfuse.graph.sizes import Int, Shape, product
from numfuse.ops.dtypes import F16, F32, F64, I32, DType, component, is_bfloat16, native, signed

_SKINNY = 4  # with a side this short, a product is bound by memory, which BLAS does not help with
_WIDE = 1024  # rows and columns of a matrix that has to come from memory, however it is multiplied
_SMALL = 16**3  # multiplications in a product that is over before BLAS has started


def _working(dtype: DType) -> DType:
    return F32 if dtype == F16 or is_bfloat16(dtype) else dtype


def _loop_dtype(a: Array, b: Array) -> DType:
    """What the ufuncs give, which for bfloat16 is not the common type."""
    return as_dtype(np.matmul.resolve_dtypes((native(a.dtype), native(b.dtype), None))[2])


def contract(
    a: Array, b: Array, axes: tuple[int, ...], dtype: DType | None = None, strong: bool = False
) -> Array:
    """The sum over `axes` of `a * b`, by default in their common dtype."""
    dtype = result_type(a, b) if dtype is None else dtype
    working = _working(dtype)
    terms = apply("strong_multiply" if strong else "multiply", (a, b), (working,) * 3)
    total = fold(np.add, terms, axes, None, working)
    return total if working == dtype else cast(total, dtype)


def _is_large(rows: Int, inner: Int, columns: Int) -> bool:
    """Whether each element is used often enough to repay BLAS, or a GPU's tiles."""
    if rows * inner * columns <= _SMALL or inner <= _SKINNY:
        return False
    return min(rows, columns) > 1 and sorted((rows, inner, columns))[1] > _SKINNY


def _is_plain_and_wide(matrix: Array, dtype: DType) -> bool:
    """Whether a vector's product with it has nothing to gain from fusion. BLAS then streams it as quickly,
    and does not lose a core to its own threads, which spin for a while after each use."""
    recorder = current.get()
    if recorder.device or recorder.tape or matrix.cell.value.opcode != Opcode.INPUT or matrix.dtype != dtype:
        return False
    return dtype in (F32, F64) and all(extent >= _WIDE for extent in matrix.dims[-2:])


def _multiply_matrices(result: Any, a: Any, b: Any, strong: bool = False) -> None:
    np.matmul(a, b, out=result)
    if strong and np.isnan(result).any():
        _let_zero_win(result, a, b)


def _let_zero_win(result: Any, a: Any, b: Any) -> None:
    """Sum again those elements of a product in which each infinity and NaN has met a zero."""
    bad_a, bad_b = ~np.isfinite(a), ~np.isfinite(b)
    inner = bad_a.any(tuple(range(a.ndim - 1))) | bad_b.any((*range(b.ndim - 2), -1))
    left = np.concatenate([bad_a[..., inner], a[..., inner] != 0], -1, dtype=F32)
    right = np.concatenate([b[..., inner, :] != 0, bad_b[..., inner, :]], -2, dtype=F32)
    a, b = (np.where(bad, 0, x) if bad.any() else x for x, bad in ((a, bad_a), (b, bad_b)))
    np.copyto(result, a @ b, where=left @ right == 0)


def _largest(integers: Array) -> int:
    """A bound on their magnitude, from their type or the one that they were widened from."""
    node, dtype = integers.cell.value, integers.dtype
    if node.attr == "cast" and node.dtype == dtype and node not in current.get().computed:
        source = node.operands[0].dtype
        dtype = source if source.kind in "biu" and np.can_cast(source, dtype) else dtype
    return 1 if dtype.kind == "b" else 1 << 8 * dtype.itemsize - (dtype.kind == "i")


def _product_dtype(left: Array, right: Array, dtype: DType) -> DType | None:
    """The type that a large product is made in, or None if it is to be a fused sum."""
    if dtype.kind not in "biu":
        return _working(dtype)
    if current.get().device:
        return dtype if dtype.itemsize >= 4 else I32
    largest_sum = _largest(left) * _largest(right) * left.dims[-1]  # floats are exact up to their precision
    return F32 if largest_sum <= 1 << 24 else F64 if largest_sum <= 1 << 53 else None


def _large_product(
    left: Array, right: Array, working: DType, shape: Shape, order: tuple[int, ...], strong: bool = False
) -> Array:
    if working.kind == "c" and current.get().device:  # tiles hold real numbers
        left, right, part = as_typed(left, working), as_typed(right, working), component(working)
        (rr, ri), (ir, ii) = (
            [_large_product(a, b, part, shape, order) for b in (right.real, right.imag)]
            for a in (left.real, left.imag)
        )
        return compute(
            "complex", (read(rr - ii), read(ri + ir)), working, dense(shape, working.itemsize, order)
        )
    operands = [as_typed(left, working), as_typed(right, working)]
    layout = dense(shape, working.itemsize, order)
    return opaque(HostCall("matmul", _multiply_matrices, (True,) * strong), operands, working, layout)


@lazy(np.matmul, np.linalg.matmul, operator.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    return deliver(matrix_product(as_array(x1), as_array(x2)), out)


def matrix_product(a: Array, b: Array, strong: bool = False) -> Array:
    """With `strong`, a term with a zero in it is zero, except in a GPU's tiles."""
    left, right = expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b
    (*_, rows, inner), (*_, length, columns) = left.dims, right.dims
    if inner != length:
        raise ValueError("the inner sizes differ")
    batch, dtype = broadcast_shapes(left.dims[:-2], right.dims[:-2]), _loop_dtype(a, b)
    batches = [operand.layout.take_axes(range(operand.ndim - 2)) for operand in (left, right)]
    order = (*iteration_order(batch, *batches), len(batch), len(batch) + 1)
    # Packets of complex numbers have to be taken apart, so BLAS is the quicker even with a vector.
    is_complex = dtype.kind == "c" and not current.get().device and rows * inner * columns > _SMALL
    is_large = _is_large(rows, inner, columns) or (is_complex and sorted((rows, inner, columns))[1] > _SKINNY)
    is_large = is_large or any(_is_plain_and_wide(matrix, dtype) for matrix in (left, right))
    working = _product_dtype(left, right, dtype) if is_large else None
    if working is not None:
        result = _large_product(left, right, working, (*batch, rows, columns), order, strong)
        if dtype.kind in "iu" and working.kind == "f":
            result = cast(result, signed(working))  # from there it wraps around as NumPy's sum does
        result = as_typed(result, dtype)
    else:
        result = contract(expand_dims(left, -1), expand_dims(right, -3), (len(batch) + 1,), dtype, strong)
        result = copy(result, order)
    result = squeeze(result, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))
    return result if result.ndim else as_scalar(copy(result))


def _matmul_in_place(x1: Any, x2: Any) -> Array:
    result = matmul(x1, x2)
    if as_array(x2).ndim < 2 or result.dims != as_array(x1).dims:  # it is not broadcast, as other results are
        raise Unsupported("the product does not have the shape of its left operand")
    return result


lazy(operator.imatmul)(in_place(_matmul_in_place))


@lazy(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    pair = axes if isinstance(axes, tuple | list) else (tuple(range(-axes, 0)), tuple(range(axes)))
    summed_a, summed_b = (as_axes(each, array.ndim) for each, array in zip(pair, (a, b), strict=True))
    if [a.dims[k] for k in summed_a] != [b.dims[k] for k in summed_b]:
        raise ValueError("the summed sizes differ")
    kept_a, kept_b = ([k for k in range(x.ndim) if k not in s] for x, s in ((a, summed_a), (b, summed_b)))
    rows, columns = [a.dims[k] for k in kept_a], [b.dims[k] for k in kept_b]
    inner = product(a.dims[k] for k in summed_a)
    left = reshape(permute(a, [*kept_a, *summed_a]), (product(rows), inner))
    right = reshape(permute(b, [*summed_b, *kept_b]), (inner, product(columns)))
    return reshape(as_typed(matmul(left, right), result_type(a, b)), rows + columns)


def _scaled(array: Array, factor: Array) -> Array:
    """BLAS adds the multiple to zeros, unless the factor is zero. NumPy multiplies one element itself."""
    if result_type(array, factor) != F64 or array.ndim > 2 or not is_contiguous(array) or array.size == 0:
        raise Unsupported("with a scalar, it is compiled for a vector or a matrix of float64 in C order")
    multiple = array * factor
    return multiple if array.size == 1 else xp.where(factor == 0, 0.0, multiple + 0.0)


@lazy(np.dot, Method("dot"))
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if out is not None and not is_contiguous(as_target(out)):
        raise Unsupported("`out` is not contiguous")
    if not a.ndim or not b.ndim:
        return deliver(_scaled(a, b) if a.ndim else _scaled(b, a), out)
    if max(a.ndim, b.ndim) > 2:
        return deliver(tensordot(a, b, (-1, max(b.ndim - 2, 0))), out)
    return deliver(as_typed(matmul(a, b), result_type(a, b)), out)


@lazy(np.inner)
def inner(a: Any, b: Any, /) -> Array:
    result = tensordot(a, b, (-1, -1))
    return result if result.ndim else as_scalar(copy(result))


lazy(np.vdot)(lambda a, b, /: dot(ravel(a).conj(), ravel(b)))


@lazy(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    result = expand_dims(ravel(a), 1) * ravel(b)
    return result if out is None else store(result, out)


@lazy(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Array:
    axis = int(as_size(axis))
    a, b = xp.moveaxis(as_array(x1), axis, -1), xp.moveaxis(as_array(x2), axis, -1)
    if a.dims[-1] != b.dims[-1]:
        raise ValueError("the summed sizes differ")
    return contract(a.conj(), b, (max(a.ndim, b.ndim) - 1,), _loop_dtype(a, b))


def _with_vector(vector_first: bool, x1: Any, x2: Any, /) -> Array:
    matrix, vector = (as_array(x2), as_array(x1).conj()) if vector_first else (as_array(x1), as_array(x2))
    if matrix.ndim < 2 or vector.ndim < 1:
        raise ValueError("an operand has too few axes")
    if vector_first:
        return squeeze(matmul(expand_dims(vector, -2), matrix), -2)
    return squeeze(matmul(matrix, expand_dims(vector, -1)), -1)


lazy(np.matvec)(functools.partial(_with_vector, False))
lazy(np.vecmat)(functools.partial(_with_vector, True))


@lazy(np.cross, np.linalg.cross)
def cross(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.dims[-1] != 3 or b.dims[-1] != 3:
        raise Unsupported("it is compiled for vectors of length 3")
    parts = [a[..., j] * b[..., k] - a[..., k] * b[..., j] for j, k in ((1, 2), (2, 0), (0, 1))]
    result = xp.stack(parts, axis=-1)
    return copy(result, c_order(result))


def _subscripts(text: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits in place of an ellipsis."""
    given, arrow, output = text.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = [array.ndim - len(term.replace("...", "")) for term, array in zip(terms, arrays, strict=True)]
    digits = string.digits[: max(spare)]
    if not set(given.replace("...", "") + output.replace("...", "")) <= {*string.ascii_letters, ","}:
        raise ValueError("a subscript is not a letter")
    terms = [term.replace("...", digits[len(digits) - count :], 1) for term, count in zip(terms, spare)]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    output = output.replace("...", digits, 1) if arrow else digits + "".join(once)
    fits = all(len(term) == array.ndim for term, array in zip(terms, arrays))
    if not fits or len(set(output)) != len(output) or not set(digits) <= set(output) <= set("".join(terms)):
        raise ValueError("the subscripts do not match the operands")
    return terms, output


def _aligned(array: Array, term: str, letters: str) -> Array:
    """A view with one axis for each of `letters`. A repeated letter takes the diagonal."""
    axes = [[k for k, own in enumerate(term) if own == letter] for letter in letters]
    if any(array.dims[k] != array.dims[group[0]] for group in axes for k in group):
        raise ValueError("a diagonal is not square")
    shape = tuple(array.dims[group[0]] if group else 1 for group in axes)
    return view(array, shape, tuple(sum(array.layout.strides[k] for k in group) for group in axes))


def _contract_pair(a: Array, b: Array, summed: Sequence[int]) -> Array:
    """Aligned operands multiplied and summed, keeping their rank. It is a matrix product where that pays."""
    axes = range(a.ndim)
    rows = [k for k in axes if k not in summed and a.dims[k] != 1 and b.dims[k] == 1]
    columns = [k for k in axes if k not in summed and a.dims[k] == 1 and b.dims[k] != 1]
    batch = [k for k in axes if k not in (*summed, *rows, *columns)]
    shape = broadcast_shapes(a.dims, b.dims)
    m, k, n = (product(shape[axis] for axis in group) for group in (rows, summed, columns))
    if k == 1 or any(a.dims[s] != b.dims[s] for s in summed) or not _is_large(m, k, n):
        return expand_dims(contract(a, b, tuple(summed)), summed) if summed else a * b
    front = [shape[axis] for axis in batch]
    left = reshape(permute(a, [*batch, *rows, *summed, *columns]), (*front, m, k))
    right = reshape(permute(b, [*batch, *summed, *columns, *rows]), (*front, k, n))
    order = [*batch, *rows, *columns, *summed]
    result = reshape(matmul(left, right), [1 if axis in summed else shape[axis] for axis in order])
    return permute(result, [order.index(axis) for axis in axes])


@lazy(np.einsum)
def einsum(subscripts: Any, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise Unsupported("it is compiled for subscripts in a string")
    arrays = [as_array(operand) for operand in operands]
    if any(is_bfloat16(array.dtype) for array in arrays):
        raise Unsupported("NumPy's einsum does not take bfloat16 as its products do")
    terms, output = _subscripts(subscripts, arrays)
    letters = output + "".join(sorted(set("".join(terms)) - set(output)))
    aligned = [_aligned(array, term, letters) for array, term in zip(arrays, terms)]
    if len(arrays) == 1 and letters == output and output and out is None:
        return aligned[0]
    shape, dtype = broadcast_shapes(*(each.dims for each in aligned)), result_type(*arrays)
    order = [
        axis for axis in iteration_order(shape, *(each.layout for each in aligned)) if axis < len(output)
    ]
    summed, pending = range(len(output), len(letters)), [as_typed(each, dtype) for each in aligned]
    while len(pending) > 1:  # always the pair with the smallest product
        pairs = [(i, j) for j in range(len(pending)) for i in range(j)]
        i, j = min(pairs, key=functools.partial(_pair_size, pending))
        b, a = pending.pop(j), pending.pop(i)
        done = [
            k
            for k in summed
            if all(other.dims[k] == 1 for other in pending) and (a.dims[k], b.dims[k]) != (1, 1)
        ]
        pending.append(_contract_pair(a, b, done))
    total = pending[0]
    total = (
        fold(np.add, total, tuple(summed), None, dtype) if len(arrays) == 1 else squeeze(total, tuple(summed))
    )
    return deliver(as_scalar(copy(total, tuple(order))), out)


def _pair_size(arrays: Sequence[Array], pair: tuple[int, int]) -> Int:
    return product(broadcast_shapes(*(arrays[k].dims for k in pair)))
