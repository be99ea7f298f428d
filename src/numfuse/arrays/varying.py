"""Python's numbers where their values are nodes, as in a loop that is traced once.

Ints are int64, with an `Index` that bounds them. Where the bounds cannot show that Python's answer has this
type and fits it, the program checks that, and a call for which it does not is repeated as plain Python.
"""

from __future__ import annotations

import cmath
import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType
from typing import Any, cast

import numpy as np

from numfuse.arrays import primitives
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect, require
from numfuse.arrays.numpy.ufuncs import apply
from numfuse.arrays.operands import as_array, as_size, as_typed, constant, scalar_node
from numfuse.arrays.primitives import as_scalar, compute, read, scalar_on
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import LoweringRule, Method, Role, name_of, rule_of, xp
from numfuse.arrays.symbols import Symbol, is_union, is_varying, peek, specialise
from numfuse.errors import Unsupported
from numfuse.graph.indices import Index
from numfuse.graph.layout import SCALAR
from numfuse.graph.nodes import Node
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Size, larger, smaller
from numfuse.nested import leaves
from numfuse.ops.dtypes import BOOL, C128, F64, I64, U64, DType

_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
_TYPES = {dtype: kind for kind, dtype in _DTYPES.items()}
_INT64 = (-(1 << 63), (1 << 63) - 1)
_EXACT = (-(1 << 53), 1 << 53)  # as floats
_STEPS = (-(1 << 20), 1 << 20)  # of a carried int that needs no check
_REACH = _STEPS[1] * UNBOUNDED
_MOST_FACTORS = 100  # of a power that Python multiplies out
_MIXES_REALS = sys.version_info >= (3, 14)  # before that, a real operand becomes complex first
_ELEMENTWISE = (np.where, np.clip, np.round, np.around, np.sinc)

_RULES: dict[Any, Callable[..., Any]] = {}


# Loops and branches


def induction(index: Node, count: Any, key: Hashable) -> Symbol:
    """The index of a loop, as a Python int."""
    return _symbol(index, loops_of([count]) | {key}, Index.between(0, index_of(count) - Index(1)))


def node_of(number: Any) -> Node:
    """It may be a leaf, or shared: a region can consume only a copy."""
    with composing():
        return read(_array(number, _DTYPES[_type(number)]))


def carried(argument: Node, initial: Any, key: Hashable) -> Symbol:
    index = None
    if _type(initial) is int:
        low, high = index_of(initial).ends
        index = Index.between(larger(low - _REACH, _INT64[0]), smaller(high + _REACH, _INT64[1]))
    return _symbol(argument, loops_of([initial]) | {key}, index)


def closes(carried: Symbol, following: Any) -> bool:
    """See to it that a carried int stays within the bounds that it was given. Call it inside the loop."""
    if _type(carried) is int and not (index_of(following) - index_of(carried)).lies_in(*_STEPS):
        with composing():
            _expect_within(following, *index_of(carried).ends)
    return True


def after_loop(result: Node, carried: Symbol, last: Any, key: Hashable) -> Symbol:
    index = Index.between(*index_of(carried).ends) if _type(carried) is int else None
    return _symbol(result, loops_of([carried, last]) | {key}, index)


def merged(result: Node, one: Any, other: Any) -> Symbol:
    """The number that is `one` or `other`."""
    return _symbol(result, loops_of([one, other]), _either(one, other) if _type(one) is int else None)


def truth(value: Any) -> Node:
    value = value.evaluator.evaluate(bool, value) if is_union(value) else value
    with composing():
        array = as_array(value)
        if array.layout.size != 1:
            raise Unsupported("the truth value of the array is ambiguous")
        return read(as_typed(primitives.view(array, (), ()) if array.ndim else array, BOOL))


def _either(one: Any, other: Any) -> Index:
    """It stays relative to `one`, so that a counter which only some rounds advance still has a small step."""
    first, second = index_of(one), index_of(other)
    lows, highs = [Index(smaller(first.low, second.low))], [Index(larger(first.high, second.high))]
    if first.terms.keys() & second.terms.keys():
        low, high = (second - first).ends
        lows, highs = [*lows, first + Index(smaller(low, 0))], [*highs, first + Index(larger(high, 0))]
    return Index.unknown(lows, highs)


# Calls


def evaluate(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A pure function of numbers, among which is a varying one, or else a scalar that `takes` accepts."""
    recorder = current.get()
    is_type = isinstance(function, type) and issubclass(function, np.number | np.bool_)
    if kwargs or not (is_type or function in _RULES) or _is_numpys(function, args):
        if not _takes_numbers(function, args):
            return recorder.fall_back(function, args, kwargs, f"{name_of(function)} needs a number's value")
        return recorder.call(function, args, kwargs)
    rule = _rule_for(function)
    result = rule.function(*args) if recorder.in_rule else recorder.enter(function, rule, args, kwargs)
    for number in filter(is_varying, leaves(result)):
        number.loops |= loops_of(leaves(args))
    return result


def takes(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is a call such as `float(x)`, of NumPy scalars that stay nodes."""
    arrays = [x for x in args if isinstance(x, Array)]
    if not arrays or function not in _RULES or _is_numpys(function, args):
        return False
    return all(type(x) is Array and not x.ndim for x in arrays) and any(map(varies, args))


def varies(value: Any) -> bool:
    """Whether it is a varying number, or an array that would give one."""
    return current.get().defers(value) if type(value) is Array else is_varying(value)


def _takes_numbers(function: Any, args: Sequence[Any]) -> bool:
    """Whether its rule is right without any array. Some functions give Python's numbers for Python's."""
    rule = rule_of(function)
    is_elementwise = isinstance(function, np.ufunc | BuiltinFunctionType) or function in _ELEMENTWISE
    is_given_array = bool(args) and type(args[0]) in (list, tuple)
    return rule is not None and (is_elementwise or is_given_array or rule.role is Role.CREATES)


def _is_numpys(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is an operator, which a NumPy scalar among its operands takes over."""
    return rule_of(function) is not None and any(
        is_union(x) or isinstance(peek(x), Array | np.generic) for x in args
    )


@contextlib.contextmanager
def composing(operands: Iterable[Any] = ()) -> Iterator[None]:
    """As in a rule, NumPy's functions go straight to theirs. What one declines ends the trace."""
    recorder = current.get()
    was_in_rule, recorder.in_rule = recorder.in_rule, True
    try:
        yield
    except Unsupported as refusal:
        recorder.symbols.refuse(str(refusal), loops_of(operands))
    finally:
        recorder.in_rule = was_in_rule
    if not was_in_rule:
        recorder.run_checks()


@functools.cache
def _rule_for(function: Any) -> LoweringRule:
    """Python's own functions have no rule in the table, or have NumPy's."""
    return LoweringRule(_RULES.get(function) or functools.partial(_numpy_scalar, function), Role.COMPUTES)


def _numpy_scalar(kind: type, number: Any) -> Array:
    return as_scalar(as_typed(number, np.dtype(kind)))


def _rule(*functions: Any, named: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A `named` rule is given the function first."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        _RULES.update({each: functools.partial(rule, each) if named else rule for each in functions})
        return rule

    return register


# Operands and results


def _symbol(node: Node, loops: frozenset[Hashable] = frozenset(), index: Index | None = None) -> Symbol:
    kind = _TYPES[node.dtype]
    if index is None and kind in (int, bool):
        index = Index.between(*(_INT64 if kind is int else (0, 1)))
    return Symbol(current.get().symbols, None, kind(1), node, loops, index)


def _number(array: Array, index: Index | None = None) -> Symbol:
    return _symbol(read(array), index=index)


def loops_of(numbers: Iterable[Any]) -> frozenset[Hashable]:
    return frozenset().union(*(number.loops for number in numbers if type(number) is Symbol))


def _kind(value: Any) -> type:
    return int if type(value) is Size else type(peek(value))


def _type(number: Any) -> type:
    if (kind := _kind(number)) not in _DTYPES:
        raise Unsupported(f"one operand is a {kind.__name__}")
    return kind


def _widest(*numbers: Any) -> type:
    return max(map(_type, numbers), key=list(_DTYPES).index)


def _is_whole(*numbers: Any) -> bool:
    return _widest(*numbers) in (bool, int)


def index_of(number: Any) -> Index:
    if is_varying(number):
        if number.index is None:
            raise Unsupported(f"it needs an integer, and is given a {_type(number).__name__}")
        return cast(Index, number.index)
    return Index(int(number) if type(number) is bool else as_size(number))


def _array(number: Any, dtype: DType) -> Array:
    node = scalar_node(number, dtype)  # which declines what does not fit
    return constant(number, dtype) if type(number) in _DTYPES and dtype != C128 else scalar_on(node)


def _float(number: Any) -> Array:
    return _array(_to_float(number) if isinstance(peek(number), Array | np.generic) else number, F64)


def _of_ints(ufunc: np.ufunc, *numbers: Any) -> Array:
    return cast(Array, ufunc(*(_array(number, I64) for number in numbers)))


def _expect_within(number: Any, low: Any, high: Any) -> None:
    if not index_of(number).lies_in(low, high):
        array = _array(number, I64)
        expect((array >= _array(low, I64)) & (array <= _array(high, I64)))


def _raise_where(condition: Array, function: Any, *example: Any) -> None:
    """Raise as this version of Python does for the example."""
    try:
        function(*example)
    except (ArithmeticError, ValueError) as error:
        require(~condition, type(error), str(error))


def _require_divisor(function: Any, a: Any, b: Any) -> None:
    if not is_varying(b):
        if b == 0:
            raise Unsupported("it divides by zero")
    elif not _is_whole(b) or not (b.index.low > 0 or b.index.high < 0):
        _raise_where(as_array(b) == 0, function, _type(a)(1), _type(b)(0))


# Conversions


@_rule(Method("item"))
def _item(value: Any) -> Any:
    """A NumPy scalar as the Python number of its kind."""
    if not isinstance(peek(value), Array | np.generic):
        raise Unsupported("only NumPy's scalars have items")
    array = as_array(value)
    dtype = {"b": BOOL, "i": I64, "u": I64, "f": F64, "c": C128}.get(array.dtype.kind)
    if dtype is None:
        raise Unsupported(f"it is not compiled for {array.dtype}")
    if array.dtype == U64:
        expect(array <= _INT64[1])
    index = None
    if dtype == I64 and array.itemsize < I64.itemsize:
        index = Index.between(int(np.iinfo(array.dtype).min), int(np.iinfo(array.dtype).max))
    return _number(primitives.cast(array, dtype), index)


def as_python(value: Any) -> Any:
    return _item(value) if isinstance(peek(value), Array | np.generic) else value


def as_varying(number: Any) -> Symbol:
    """An int as a node, so that it can stand on either side of any operator."""
    return cast(Symbol, number) if is_varying(number) else as_int(number)


def choose(condition: Any, one: Any, other: Any) -> Any:
    """`one if condition else other`, for ints."""
    if not is_varying(condition):
        return one if condition else other
    return merged(read(xp.where(as_array(condition), _array(one, I64), _array(other, I64))), one, other)


@_rule(float)
def _to_float(value: Any) -> Symbol:
    return _number(_array(as_python(value), F64))


@_rule(int)
def as_int(value: Any) -> Symbol:
    number = as_python(value)
    return _number(_array(number, I64), index_of(number) if _is_whole(number) else None)


@_rule(bool, operator.truth)
def _to_bool(value: Any) -> Any:
    return _compare(operator.ne, as_python(value), 0)


_rule(operator.not_)(lambda value: _compare(operator.eq, as_python(value), 0))


@_rule(math.floor, math.ceil, math.trunc, round, named=True)
def _to_whole(function: Any, value: Any, *digits: Any) -> Any:
    if (
        digits
        and digits[0] is not None
        and isinstance(value, Array)
        and value.scalar
        and value.dtype.kind == "f"
    ):
        return xp.round(value, *digits)
    if digits or (isinstance(value, Array) and (value.dtype != F64 or not value.scalar)):
        raise Unsupported("it is compiled for Python's numbers and float64, and for no digits")
    if _is_whole(number := as_python(value)):
        return as_int(number)
    return as_int(_number(getattr(xp, "rint" if function is round else function.__name__)(_float(number))))


@_rule(complex)
def _to_complex(value: Any, *imaginary: Any) -> Symbol:
    if imaginary:
        return _complex(_float(value), _float(*imaginary))
    return _number(_array(as_python(value), C128))


@_rule(getattr)
def _attribute(number: Symbol, name: str) -> Any:
    if name not in ("real", "imag"):
        raise Unsupported(f"it reads {name}")
    if _type(number) is complex:
        return _number(_parts(number)[name == "imag"])
    return _positive(number) if name == "real" else 0 if _is_whole(number) else 0.0


@_rule(Method("conjugate"))
def _conjugate(number: Symbol) -> Symbol:
    return _number(xp.conjugate(as_array(number))) if _type(number) is complex else _positive(number)


# Arithmetic

_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
}


def _exact(ufunc: np.ufunc, a: Any, b: Any, index: Index | None) -> Symbol:
    """An int that may be too large, unless `index` shows otherwise."""
    if index is None or not index.lies_in(*_INT64):
        expect(abs(ufunc(_float(a), _float(b))) < 0.999999 * _INT64[1])
        if index and not (index.low < -_REACH and index.high > _REACH):
            index = None  # bounds that allow an access must hold even for a number that has wrapped
    return _number(_of_ints(ufunc, a, b), index)


@_rule(operator.add, operator.sub, operator.mul, named=True)
def _arithmetic(function: Any, a: Any, b: Any) -> Symbol:
    if _is_whole(a, b):
        return _exact(_UFUNCS[function], a, b, function(index_of(a), index_of(b)))
    if _widest(a, b) is float:
        return _number(function(_float(a), _float(b)))
    (re, im), (other_re, other_im) = _parts(a), _parts(b)
    if _MIXES_REALS and _type(b) is not complex:
        return _complex(function(re, other_re), im * other_re if function is operator.mul else im)
    if _MIXES_REALS and _type(a) is not complex:
        imaginary = {operator.add: other_im, operator.sub: -other_im, operator.mul: re * other_im}[function]
        return _complex(function(re, other_re), imaginary)
    if function is operator.mul:
        return _complex(
            re * other_re - im * other_im, re * other_im + im * other_re, recovers_infinities=True
        )
    return _complex(function(re, other_re), function(im, other_im))


@_rule(sum)
def _sum(numbers: Sequence[Any], start: Any) -> Any:
    if sys.version_info >= (3, 12) and not _is_whole(start, *numbers):
        raise Unsupported("Python compensates a sum of floats")
    return functools.reduce(operator.add, numbers, start)


@_rule(operator.truediv)
def _divide(a: Any, b: Any) -> Symbol:
    _require_divisor(operator.truediv, a, b)
    if _widest(a, b) is complex:
        return _complex_quotient(a, b)
    for number in (a, b) if _is_whole(a, b) else ():
        _expect_within(number, *_EXACT)
    return _number(_float(a) / _float(b))


@_rule(operator.floordiv, operator.mod, named=True)
def _floor_divide(function: Any, a: Any, b: Any) -> Symbol:
    _require_divisor(function, a, b)
    if not _is_whole(a, b):
        return _number(function(_float(a), _float(b)))
    top, bottom = index_of(a), index_of(b)
    if function is operator.mod:
        index = Index.between(smaller(bottom.low + 1, 0), larger(bottom.high - 1, 0))
    elif bottom.low > 0 or bottom.high < 0:
        index = Index.spanning(*(x // y for x in top.ends for y in bottom.ends))
    else:
        index = Index.spanning(*top.ends, -top.low, -top.high)
    return _exact(_UFUNCS[function], a, b, index)


@_rule(divmod)
def _divmod(a: Any, b: Any) -> tuple[Symbol, Symbol]:
    return _floor_divide(operator.floordiv, a, b), _floor_divide(operator.mod, a, b)


@_rule(operator.pos)
def _positive(number: Any) -> Any:
    return as_int(number) if _type(number) is bool else number


@_rule(operator.neg)
def _negative(number: Symbol) -> Symbol:
    return _arithmetic(operator.sub, 0, number) if _is_whole(number) else _number(-as_array(number))


@_rule(abs, operator.abs)
def _absolute(number: Symbol) -> Symbol:
    if _is_whole(number):
        _expect_within(number, -_INT64[1], _INT64[1])
        low, high = index_of(number).ends
        return _number(
            _of_ints(np.absolute, number), Index.between(0, smaller(larger(-low, high), _INT64[1]))
        )
    result = abs(array := as_array(number))
    if _type(number) is complex:
        _raise_where(xp.isinf(result) & xp.isfinite(array), abs, complex(*[sys.float_info.max] * 2))
    return _number(result)


@_rule(operator.pow, pow)
def _power(base: Any, exponent: Any, *modulus: Any) -> Any:
    if modulus:
        raise Unsupported("it is compiled without a modulus")
    exponent = specialise(exponent) if _type(exponent) is int and not is_varying(exponent) else exponent
    is_short = type(exponent) is int and 0 <= exponent <= _MOST_FACTORS
    if is_short and _type(base) is not float:
        return _multiplied_out(base, exponent)
    if _widest(base, exponent) is complex:
        raise Unsupported("a complex power is compiled for small whole exponents")
    if _is_whole(base, exponent) and index_of(exponent).high >= 0:
        _expect_within(exponent, 0, _INT64[1])  # a negative one gives a float
        return _exact(np.power, base, exponent, _bounds_of_power(index_of(base), index_of(exponent)))
    x, y = _float(base), _float(exponent)
    if not _is_whole(exponent) and (is_varying(base) or base < 0):
        expect(~((x < 0) & (y != xp.floor(y))))  # the power would be complex
    is_root = type(exponent) is float and exponent == 0.5
    result = xp.sqrt(x + 0.0) if is_root else x ** (exponent if type(exponent) is int else y)
    if not is_root:
        is_lost = xp.isinf(result) & xp.isfinite(x) & xp.isfinite(y)
        if not is_short:
            _raise_where(is_lost & (x == 0), operator.pow, 0.0, -1.0)
        _raise_where(is_lost, operator.pow, sys.float_info.max, 2.0)
    return _number(result)


def _multiplied_out(base: Symbol, exponent: int) -> Any:
    """In the order of Python's complex power."""
    result: Any = 1 if _is_whole(base) else 1 + 0j
    for position in range(exponent.bit_length()):
        base = base * base if position else base
        result = result * base if exponent >> position & 1 else result
    if is_varying(result) and _type(result) is complex:
        expect(xp.isfinite(as_array(result)))
    return result


def _bounds_of_power(base: Index, exponent: Index) -> Index | None:
    if base.lies_in(-1, 1):
        return Index.between(-1, 1)
    if base.terms or not isinstance(base.constant, int):
        return None
    most = int(math.log(1 << 62, abs(base.constant)))
    limit = abs(base.constant) ** most
    return Index.between(-limit if base.constant < 0 else 0, limit) if exponent.lies_in(0, most) else None


# Bits


@_rule(operator.and_, operator.or_, operator.xor, named=True)
def _bitwise(function: Any, a: Any, b: Any) -> Symbol:
    if _widest(a, b) is bool:
        return _number(function(_array(a, BOOL), _array(b, BOOL)))
    highs, index = [each.high for each in (index_of(a), index_of(b)) if each.low >= 0], None
    if function is operator.and_ and highs:
        index = Index.between(0, functools.reduce(smaller, highs))
    elif len(highs) == 2:
        index = Index.between(0, smaller(highs[0] + highs[1], _INT64[1]))
    return _number(_of_ints(_UFUNCS[function], a, b), index)


@_rule(operator.invert)
def _invert(number: Symbol) -> Symbol:
    if _type(number) is not int:
        raise Unsupported("it is compiled for ints")  # for a bool, Python warns
    return _number(_of_ints(np.invert, number), Index(-1) - index_of(number))


@_rule(operator.lshift, operator.rshift, named=True)
def _shift(function: Any, a: Any, count: Any) -> Symbol:
    index, counts = index_of(a), index_of(count)
    if type(count) is int and 0 <= count < 63:
        if function is operator.lshift:
            return _arithmetic(operator.mul, a, 1 << count)
        return _number(
            _of_ints(np.right_shift, a, count), Index.between(*(x // (1 << count) for x in index.ends))
        )
    if counts.low < 0:
        _raise_where(_array(count, I64) < 0, function, 1, -1)
    if function is operator.rshift:
        return _number(_of_ints(np.right_shift, a, count), Index.spanning(0, *index.ends))
    if counts.high > 62:
        expect(_array(count, I64) <= 62)
    most = next(bits for bits in (15, 31, 62) if counts.high <= bits or bits == 62)
    factor = _of_ints(np.left_shift, 1, _number(xp.clip(_array(count, I64), 0, most)))
    return _arithmetic(operator.mul, a, _number(factor, Index.between(1, 1 << most)))


# Comparisons


@_rule(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, named=True)
def _compare(function: Any, a: Any, b: Any) -> Any:
    if _is_whole(a, b):
        # Bounds that are sizes decide nothing here, or a short loop and a long one would need two traces.
        ends = (index_of(a) - index_of(b)).ends
        low, high = (end if isinstance(end, int) else far for end, far in zip(ends, (-math.inf, math.inf)))
        answers = {function(x, 0) for x in (low, high, min(max(low, 0), high))}
        return answers.pop() if len(answers) == 1 else _number(function(_array(a, I64), _array(b, I64)))
    if _widest(a, b) is complex and function not in (operator.eq, operator.ne):
        raise TypeError("complex numbers have no order")
    x, y = (_array(number, _DTYPES[_widest(a, b)]) for number in (a, b))
    if all(not _is_whole(number) or index_of(number).lies_in(*_EXACT) for number in (a, b)):
        return _number(function(x, y))
    return _number(xp.where(x == y, function(_rounding_error(a), _rounding_error(b)), function(x, y)))


def _rounding_error(number: Any) -> Array:
    """By how much a number exceeds its nearest float."""
    if not _is_whole(number):
        return constant(0, F64)
    whole = _array(number, I64)
    upper, lower = (primitives.cast(whole & mask, F64) for mask in (~0xFFFF, 0xFFFF))
    return cast(Array, upper - _float(number) + lower)


@_rule(min, max, named=True)
def _extreme(function: Any, *numbers: Any) -> Any:
    kinds = {x.dtype.type if isinstance(x, Array) and x.scalar else _kind(x) for x in numbers}
    if len(numbers) < 2 or len(kinds) > 1 or not issubclass(kinds.pop(), (int, float, np.generic)):
        raise Unsupported("the result's type depends on the data")
    return functools.reduce(functools.partial(_better, function), numbers)


def _better(function: Any, first: Any, second: Any) -> Any:
    """Python keeps the first unless the second beats it, which matters for NaN and for zeros."""
    x, y = as_array(first), as_array(second)
    if x.dtype.kind == "c":
        raise Unsupported("it is compiled for real numbers")
    result = as_scalar(xp.where(y < x if function is min else y > x, y, x))
    if isinstance(peek(first), Array | np.generic):
        return result
    if _type(first) is not int:
        return _number(result)
    one, other = index_of(first), index_of(second)
    lead = one - other if function is max else other - one
    if lead.low >= 0 or lead.high <= 0:
        return first if lead.low >= 0 else second
    return _number(result, one.extreme_with(other, greatest=function is max))


# Complex numbers, by Python's own formulas


def _parts(number: Any) -> tuple[Array, Array]:
    if _type(number) is not complex:
        return _float(number), constant(0, F64)
    array = as_array(number)
    return array.real, array.imag


def _complex(re: Array, im: Array, recovers_infinities: bool = False) -> Symbol:
    """With `recovers_infinities`, it is a result in which newer Pythons replace two NaNs."""
    if recovers_infinities and _MIXES_REALS:
        expect(~(xp.isnan(re) & xp.isnan(im)))
    return _number(compute("complex", (read(re), read(im)), C128, SCALAR, scalar=True))


def _complex_quotient(a: Any, b: Any) -> Symbol:
    (re, im), (c, d) = _parts(a), _parts(b)
    if _MIXES_REALS and _type(b) is not complex:
        return _complex(re / c, im / c)
    is_flat = abs(c) >= abs(d)
    ratio = xp.where(is_flat, d, c) / xp.where(is_flat, c, d)
    scale = xp.where(is_flat, c + d * ratio, c * ratio + d)
    if _MIXES_REALS and _type(a) is not complex:
        tops = xp.where(is_flat, re, re * ratio), xp.where(is_flat, -re * ratio, -re)
    else:
        tops = (
            xp.where(is_flat, re + im * ratio, re * ratio + im),
            xp.where(is_flat, im - re * ratio, im * ratio - re),
        )
    return _complex(tops[0] / scale, tops[1] / scale, recovers_infinities=True)


@_rule(cmath.exp)
def _complex_exp(value: Any) -> Symbol:
    result = xp.exp(z := _array(as_python(value), C128))
    expect(xp.isfinite(result) & xp.isfinite(z))
    return _number(result)


# The math module


def _math(op: str, count: int, example: tuple[float, ...], function: Any, *numbers: Any) -> Symbol:
    """Python raises where a NaN comes from numbers or an infinity from finite ones, as for the example."""
    if len(numbers) != count:
        raise Unsupported(f"it is compiled for {count} arguments")
    arrays = [_float(number) for number in numbers]
    result = apply(op, arrays, [F64] * count + [BOOL if op.startswith("is") else F64])
    if example:
        has_nan = functools.reduce(operator.or_, map(xp.isnan, arrays))
        is_finite = functools.reduce(operator.and_, map(xp.isfinite, arrays))
        if function is math.pow:
            _raise_where(xp.isinf(result) & is_finite & (arrays[0] != 0), function, sys.float_info.max, 2.0)
        _raise_where((xp.isnan(result) & ~has_nan) | (xp.isinf(result) & is_finite), function, *example)
    return _number(result)


for _names, _count, _example in (
    ("atan asinh tanh cbrt fabs degrees radians erf erfc isnan isinf isfinite", 1, ()),
    ("sqrt log log2 log10 log1p asin acos acosh atanh sin cos tan", 1, (-math.inf,)),
    ("exp exp2 expm1 sinh cosh", 1, (1e4,)),
    ("atan2 copysign hypot", 2, ()),
    ("fmod", 2, (1.0, 0.0)),
    ("pow", 2, (0.0, -1.0)),
):
    for _name in _names.split():
        _op = "power" if _name == "pow" else f"arc{_name[1:]}" if _name[0] == "a" else _name
        _rule(getattr(math, _name), named=True)(functools.partial(_math, _op, _count, _example))
_natural_log = _RULES[math.log]


@_rule(math.log)
def _log(number: Any, *base: Any) -> Any:
    return _divide(_natural_log(number), _natural_log(*base)) if base else _natural_log(number)


@_rule(math.lgamma)
def _lgamma(number: Any) -> Symbol:
    result = apply("gammaln", [_float(number)], [F64, F64])
    expect(xp.isfinite(result))
    return _number(result)


@_rule(math.gcd)
def _gcd(*numbers: Any) -> Symbol:
    if len(numbers) != 2:
        raise Unsupported("it is compiled for 2 arguments")
    a, b = (_absolute(as_varying(number)) for number in _integers(numbers))
    return _number(_of_ints(np.gcd, a, b), Index.between(0, larger(index_of(a).high, index_of(b).high)))


@_rule(math.isqrt)
def _isqrt(value: Any) -> Symbol:
    (number,) = _integers([value])
    _expect_within(number, 0, 1 << 52)  # up to there, no root is rounded up to an int
    root = xp.sqrt(xp.clip(_float(number), 0, 2.0**52))
    return _number(primitives.cast(root, I64), Index.between(0, 1 << 26))


def _integers(values: Sequence[Any]) -> list[Any]:
    if not _is_whole(*(numbers := [*map(as_python, values)])):
        raise Unsupported("it needs integers")
    return numbers
