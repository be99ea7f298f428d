"""The chain rule's products, in which zero wins over infinity and NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.intrinsics import with_slope
from numfuse.arrays.numpy.powers import short_power
from numfuse.arrays.numpy.ufuncs import apply
from numfuse.arrays.operands import as_typed, constant, result_type
from numfuse.arrays.rules import xp
from numfuse.autodiff.tape import refusal, tape_now
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.ops.derivatives import CHOOSING, LINEAR, SMOOTH, Partial, of_special
from numfuse.ops.dtypes import F32, F64
from numfuse.ops.math.powers import is_short
from numfuse.ops.records import OPS


def _number(node: Node) -> Any:
    """The number that a node is in every call, or None."""
    if node.opcode == Opcode.MAP and node.attr in ("cast", "negative") and not node.shape:
        number = _number(node.operands[0]) if node.operands[0].dtype == node.dtype else None
        return -number if number is not None and node.attr == "negative" else number
    if node.opcode == Opcode.CONST:
        return np.frombuffer(node.attr, node.dtype)[0]
    return node.attr if node.opcode == Opcode.SCALAR and type(node.attr) is float else None


def _is_ordinary(number: Any, dtype: Any) -> bool:
    """Whether it is known to be finite and not zero, so that a plain product with it is right."""
    with np.errstate(all="ignore"):
        return number is not None and bool(0 < abs(np.array(number).astype(dtype)) < np.inf)


def _known(operand: Any) -> Any:
    if not isinstance(operand, Array):
        return operand
    return _number(operand.cell.value) if operand.dtype == operand.cell.value.dtype else None


def _strongly(op: str, a: Any, b: Any) -> Array:
    dtype, left, right = result_type(a, b), _known(a), _known(b)
    if op == "multiply" and left == 1 and isinstance(b, Array):  # as a gradient starts
        return as_typed(b, dtype)
    is_plain = _is_ordinary(left, dtype) or _is_ordinary(right, dtype)
    return apply(op if is_plain else f"strong_{op}", (a, b), (dtype,) * 3)


def times(a: Any, b: Any) -> Array:
    return _strongly("multiply", a, b)


def over(a: Any, b: Any) -> Array:
    return _strongly("divide", a, b)


class Chain:
    """A cotangent on its way through the factors of a partial derivative: an `ops.derivatives.Chain`."""

    __array_ufunc__ = None

    def __init__(self, array: Array) -> None:
        self.array = array

    def __mul__(self, factor: Any) -> Chain:
        return Chain(times(self.array, factor))

    def __truediv__(self, divisor: Any) -> Chain:
        return Chain(over(self.array, divisor))

    def __neg__(self) -> Chain:
        return Chain(-self.array)

    @staticmethod
    def of(first: Array) -> Chain:
        return Chain(first)

    def map(self, linear: Callable[[Array], Array]) -> Chain:
        return Chain(linear(self.array))

    def through(self, slope: Array, *curvatures: tuple[Array, Callable[[Chain], Chain]]) -> Chain:
        wanted = [each for each in curvatures if tape_now().differentiates(each[0])]
        return self * (_curved(slope, wanted) if wanted else slope)

    @staticmethod
    def gaussian(x: Array, factor: float) -> Array:
        return apply("gaussian", (x, constant(factor, x.dtype)), (x.dtype,) * 3)

    @staticmethod
    def special(name: str, *operands: Array) -> Array:
        return apply(name, operands, (operands[0].dtype,) * (len(operands) + 1))


def _curved(slope: Array, curvatures: Sequence[tuple[Array, Callable[[Chain], Chain]]]) -> Array:
    values = [slope, *[constant(0, slope.dtype)] * (len(curvatures) - 1)]
    first, *others = (with_slope(v, x, rule(Chain(slope)).array) for v, (x, rule) in zip(values, curvatures))
    return sum(others, first)


def partials_of(node: Node) -> tuple[Partial | None, ...]:
    if node.attr not in OPS:
        return of_special(node.attr, len(node.operands))
    partials = LINEAR.get(node.attr) or CHOOSING.get(node.attr) or SMOOTH.get(node.attr)
    if partials is None:
        raise refusal(node, f"{node.attr} of {node.operands[0].dtype} has no derivative")
    return partials


def _through_short_power(g: Chain, power: Array, base: Array, exponent: float) -> Chain:
    """The general rule would take a general power."""
    if exponent > 0:
        return g * exponent * short_power(base, exponent - 1)
    return g * exponent * power / (base + 0.0 if exponent % 1 else base)  # no root tells -0.0 from 0.0


def through(node: Node, position: int, g: Array) -> Array:
    """`g` times the derivative of an element-wise node by one of its operands."""
    partial, value, factor = partials_of(node)[position], tape_now().value, tape_now().factor
    assert partial is not None
    if node.attr in LINEAR:
        return partial(g)
    is_constant_power = node.attr == "power" and node.operands[1].opcode == Opcode.CONST
    if (
        is_constant_power
        and node.dtype in (F32, F64)
        and is_short(exponent := float(_number(node.operands[1])))
    ):
        return _through_short_power(Chain(g), value(node), value(node.operands[0]), exponent).array
    if node.attr == "divide" and position and _number(node.operands[0]) == 1:  # which needs no division
        return (-(Chain(g) * value(node)) * value(node)).array
    if node.attr not in CHOOSING:
        return partial(Chain(g), value(node), *map(factor, node.operands)).array
    share, is_chosen = partial(g, *map(value, node.operands))
    return xp.where(is_chosen, share, constant(0, share.dtype))
