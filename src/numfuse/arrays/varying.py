"""Python's numbers where their values are nodes, as in a loop that is traced once.

Ints have 64 bits, and an `Index` that bounds them. Where the bounds cannot show that Python's answer has this
type and fits it, the program checks that, and a call for which it does not is repeated as plain Python.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType
from typing import Any, cast

import numpy as np

from numfuse.arrays import primitives
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_size, as_typed, constant, scalar_node
from numfuse.arrays.primitives import as_scalar, read, scalar_on
from numfuse.arrays.recorder import PropagatedError, current
from numfuse.arrays.rules import LoweringRule, Method, Role, name_of, rule_of, xp
from numfuse.arrays.symbols import Symbol, is_union, is_varying, peek
from numfuse.errors import Unsupported
from numfuse.graph.indices import Index
from numfuse.graph.nodes import Node
from numfuse.graph.regions import UNBOUNDED
from numfuse.graph.sizes import Size, larger, smaller
from numfuse.nested import leaves
from numfuse.ops.dtypes import BOOL, C128, F64, I64, U64, DType

DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
_WIDTHS = {kind: width for width, kind in enumerate(DTYPES)}
_TYPES = {dtype: kind for kind, dtype in DTYPES.items()} | {U64: int}
INT64, UINT64 = (-(1 << 63), (1 << 63) - 1), (0, (1 << 64) - 1)
_RANGES = {BOOL: (0, 1), I64: INT64, U64: UINT64}
REACH = 1 << 61  # how far a carried int may get from its first value
_NUMPYS = (Array, np.generic)
# These make an array of a number before anything else.
_TAKE_NUMBERS: set[Any] = {np.where, np.clip, np.round, np.around, np.sinc}
_TAKE_NUMBERS |= {np.iscomplex, np.isreal, np.isclose}
_TAKE_NUMBERS |= {np.atleast_1d, np.atleast_2d, np.atleast_3d, np.reshape, np.ravel, np.expand_dims, np.tile}
_TAKE_NUMBERS |= {np.repeat, np.broadcast_to, np.sum, np.mean, np.max, np.min, np.any, np.all, np.nan_to_num}
_TAKE_NUMBERS |= {np.linalg.norm, np.dot, np.shape, np.ndim, np.size, np.outer, np.append, np.interp}

RULES: dict[Any, Callable[..., Any]] = {}


# Loops and branches


def induction(index: Node, count: Any, key: Hashable) -> Symbol:
    """The index of a loop, as a Python int."""
    return symbol_on(index, loops_of([count]) | {key}, Index.between(0, index_of(count) - Index(1)))


def node_of(number: Any, dtype: DType | None = None) -> Node:
    """It may be a leaf, or shared: a region can consume only a copy."""
    dtype = DTYPES[python_type(number)] if dtype is None else dtype
    if type(number) is Symbol and number.node and number.node.dtype == dtype:
        return number.node
    with composing():
        return read(array_of(number, dtype))


def carried(argument: Node, initial: Any, key: Hashable, is_bounded: bool) -> Symbol:
    index = None
    if argument.dtype == I64 and is_bounded:
        low, high = index_of(initial).ends
        index = Index.between(larger(low - REACH, INT64[0]), smaller(high + REACH, INT64[1]))
    return symbol_on(argument, loops_of([initial]) | {key}, index)


def drift_of(carried: Symbol, following: Any, count: Any) -> Index | None:
    """What all the rounds add to a carried int64, if that is too little to take it out of its bounds."""
    (low, high), rounds = (index_of(following) - index_of(carried)).ends, index_of(count).high
    drift = Index.between(*(x * smaller(rounds, UNBOUNDED) for x in (smaller(low, 0), larger(high, 0))))
    return drift if drift.lies_in(-REACH, REACH) else None


def after_loop(result: Node, carried: Symbol, initial: Any, last: Any, count: Any, key: Hashable) -> Symbol:
    """`initial` is None if the loop leaves the value of its last round."""
    index = None
    if result.dtype == I64:
        low, high = index_of(carried).ends
        ends = [end for each in (initial, last) if each is not None for end in index_of(each).ends]
        index = Index.between(
            larger(low, functools.reduce(smaller, ends)), smaller(high, functools.reduce(larger, ends))
        )
        if initial is not None and (drift := drift_of(carried, last, count)):
            index = index_of(initial) + drift
    return symbol_on(result, loops_of([carried, last]) | {key}, index)


def merged(result: Node, one: Any, other: Any) -> Symbol:
    """The number that is `one` or `other`."""
    return symbol_on(result, loops_of([one, other]), _either(one, other) if result.dtype == I64 else None)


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
    if (
        (kwargs and function is not math.isclose)
        or not (is_type or function in RULES)
        or _is_numpys(function, args)
    ):
        if not _takes_numbers(function, args):
            return recorder.fall_back(function, args, kwargs, f"{name_of(function)} needs a number's value")
        return recorder.call(function, args, kwargs)
    rule = _rule_for(function)
    result = (
        rule.function(*args, **kwargs) if recorder.in_rule else recorder.enter(function, rule, args, kwargs)
    )
    for number in filter(is_varying, (result,) if type(result) is Symbol else leaves(result)):
        number.loops |= loops_of(leaves(args))
    return result


def takes(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is a call such as `float(x)`, of NumPy scalars that stay nodes."""
    arrays = [x for x in args if isinstance(x, Array)]
    if not arrays or function not in RULES or _is_numpys(function, args):
        return False
    return all(type(x) is Array and not x.ndim for x in arrays) and any(map(varies, args))


def varies(value: Any) -> bool:
    """Whether it is a varying number, or an array that would give one."""
    return current.get().defers(value) if type(value) is Array else is_varying(value)


def _takes_numbers(function: Any, args: Sequence[Any]) -> bool:
    """Whether its rule is right without any array. Some functions give Python's numbers for Python's."""
    rule = rule_of(function)
    converts = isinstance(function, np.ufunc | BuiltinFunctionType) or function in _TAKE_NUMBERS
    is_given_array = bool(args) and type(args[0]) in (list, tuple)
    return rule is not None and (converts or is_given_array or rule.role is Role.CREATES)


def _is_numpys(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is an operator, which a NumPy scalar among its operands takes over."""
    has_scalar = any(is_union(x) or isinstance(peek(x), _NUMPYS) for x in args)
    return has_scalar and rule_of(function) is not None


@contextlib.contextmanager
def composing(operands: Iterable[Any] = ()) -> Iterator[None]:
    """As in a rule, NumPy's functions go straight to theirs. What one declines ends the trace."""
    recorder = current.get()
    was_in_rule, recorder.in_rule = recorder.in_rule, True
    try:
        yield
    except Unsupported as refusal:
        recorder.symbols.refuse(str(refusal), loops_of(operands))
    except PropagatedError as raised:
        raise (raised if was_in_rule else raised.args[0]) from None
    finally:
        recorder.in_rule = was_in_rule
    if not was_in_rule:
        recorder.run_checks()


@functools.cache
def _rule_for(function: Any) -> LoweringRule:
    """Python's own functions have no rule in the table, or have NumPy's."""
    return LoweringRule(RULES.get(function) or functools.partial(_numpy_scalar, function), Role.COMPUTES)


def _numpy_scalar(kind: type, number: Any) -> Array:
    return as_scalar(as_typed(number, np.dtype(kind)))


def number_rule(*functions: Any, named: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A `named` rule is given the function first."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update({each: functools.partial(rule, each) if named else rule for each in functions})
        return rule

    return register


# Operands and results


def symbol_on(node: Node, loops: frozenset[Hashable] = frozenset(), index: Index | None = None) -> Symbol:
    kind = _TYPES[node.dtype]
    if index is None and kind in (int, bool):
        index = Index.between(*_RANGES[node.dtype])
    return Symbol(current.get().symbols, None, kind(1), node, loops, index)


def number_of(array: Array, index: Index | None = None) -> Symbol:
    return symbol_on(read(array), index=index)


def loops_of(numbers: Iterable[Any]) -> frozenset[Hashable]:
    return frozenset().union(*[number.loops for number in numbers if type(number) is Symbol])


def scalar_type(value: Any) -> type:
    return int if type(value) is Size else type(peek(value))


def python_type(number: Any) -> type:
    if (kind := scalar_type(number)) not in DTYPES:
        raise Unsupported(f"one operand is a {kind.__name__}")
    return kind


def widest_type(*numbers: Any) -> type:
    return max(map(python_type, numbers), key=_WIDTHS.__getitem__)


def is_whole(*numbers: Any) -> bool:
    return widest_type(*numbers) in (bool, int)


def is_unsigned(number: Any) -> bool:
    """Whether it is an int that only a uint64 can hold."""
    if type(number) is Symbol:
        return number.node is not None and number.node.dtype == U64
    return type(number) is int and INT64[1] < number <= UINT64[1]


def index_of(number: Any) -> Index:
    if is_varying(number):
        if number.index is None:
            raise Unsupported(f"it needs an integer, and is given a {python_type(number).__name__}")
        return cast(Index, number.index)
    return Index(int(number) if type(number) is bool else as_size(number))


def array_of(number: Any, dtype: DType) -> Array:
    node = scalar_node(number, dtype)  # which declines what does not fit
    return constant(number, dtype) if type(number) in DTYPES and dtype != C128 else scalar_on(node)


def as_float64(number: Any) -> Array:
    return array_of(_to_float(number) if isinstance(peek(number), _NUMPYS) else number, F64)


# Conversions


@number_rule(Method("item"))
def _item(value: Any) -> Any:
    """A NumPy scalar as the Python number of its kind."""
    if not isinstance(peek(value), _NUMPYS):
        raise Unsupported("only NumPy's scalars have items")
    array = as_array(value)
    dtype = {"b": BOOL, "i": I64, "u": I64, "f": F64, "c": C128}.get(array.dtype.kind)
    if dtype is None:
        raise Unsupported(f"it is not compiled for {array.dtype}")
    dtype = U64 if array.dtype == U64 else dtype
    index = None
    if dtype == I64 and array.itemsize < I64.itemsize:
        index = Index.between(int(np.iinfo(array.dtype).min), int(np.iinfo(array.dtype).max))
    return number_of(array if array.scalar and array.dtype is dtype else primitives.cast(array, dtype), index)


def as_python(value: Any) -> Any:
    return _item(value) if isinstance(peek(value), _NUMPYS) else value


def as_varying(number: Any) -> Symbol:
    """An int as a node, so that it can stand on either side of any operator."""
    return cast(Symbol, number) if is_varying(number) else as_int(number)


def choose(condition: Any, one: Any, other: Any) -> Any:
    """`one if condition else other`, for ints."""
    if not is_varying(condition):
        return one if condition else other
    return merged(read(xp.where(as_array(condition), array_of(one, I64), array_of(other, I64))), one, other)


@number_rule(float)
def _to_float(value: Any) -> Symbol:
    return number_of(array_of(as_python(value), F64))


@number_rule(int)
def as_int(value: Any) -> Symbol:
    number = as_python(value)
    if is_varying(number) and python_type(number) is int:
        return cast(Symbol, number)
    dtype = U64 if is_unsigned(number) else I64
    return number_of(array_of(number, dtype), index_of(number) if is_whole(number) else None)
