"""Scalars whose type depends on the data, as that of `max(0, x[i])` does.

A union is a varying symbol whose node says which of its options it is. An operation is applied to each,
and its checks count only for the one that is taken. Results of one type make an ordinary scalar again.

Most unions are one NumPy type and Python's numbers that adapt to it, as after `total = 0`. That option is
then the union's *twin*: it has the value whichever is taken, so that most operations need no other.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.checks import expect
from numfuse.arrays.numpy import indexing
from numfuse.arrays.numpy.ufuncs import IN_PLACE
from numfuse.arrays.operands import as_array, as_target, as_typed, result_type
from numfuse.arrays.primitives import as_scalar, read, scalar_on
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Role, name_of, rule_of, xp
from numfuse.arrays.symbols import NUMBERS, Symbol, derive, is_union, is_varying, peek
from numfuse.errors import Unsupported
from numfuse.graph.sizes import Size
from numfuse.nested import leaves, map_nested
from numfuse.ops.dtypes import BOOL, I64, SUPPORTED

# A type's position is its tag.
KINDS: tuple[type, ...] = (bool, int, float, complex, *(dtype.type for dtype in sorted(SUPPORTED, key=str)))
_ZEROS = {kind: kind(0) for kind in KINDS}
_MOST_CASES = 16
_EXACT_TWINS = (np.float64, np.int64, np.bool_)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_LIKE_NUMPYS = (operator.add, operator.sub, operator.mul, operator.truediv, *_COMPARISONS)


def kind_of(value: Any) -> type:
    if isinstance(value, Array):
        return cast(type, value.dtype.type) if value.scalar else np.ndarray
    return int if type(value) is Size else type(peek(value))


def options_of(value: Any) -> Mapping[type, Any]:
    return cast(Mapping[type, Any], value.options) if is_union(value) else {kind_of(value): value}


def tags_for(dtype: Any, kinds: Iterable[type]) -> list[int]:
    """The tags of those `kinds` of which NumPy makes an array of that dtype."""
    return [KINDS.index(kind) for kind in kinds if np.dtype(kind) == dtype]


def tag_of(value: Any) -> Any:
    return value.tag if is_union(value) else KINDS.index(kind_of(value))


def zero_like(value: Any) -> Any:
    return _ZEROS[
        kind_of(value.twin) if is_union(value) and value.twin is not None else next(iter(options_of(value)))
    ]


def can_hold(*values: Any) -> bool:
    """Whether they are scalars of more than one type."""
    kinds: set[type] = set()
    for value in values:
        kinds.update(value.options if is_union(value) else (kind_of(value),))
    return len(kinds) > 1 and kinds <= _ZEROS.keys()


def twin_type(one: Any, other: Any) -> type | None:
    """The type of the twin that a union of the two would have."""
    kinds = {*options_of(one), *options_of(other)}
    kind, *others = kinds.difference(KINDS[:4]) or [None]
    if others or kind is None or np.result_type(*map(_ZEROS.get, kinds)) != kind:
        return None
    return None if any(_twin_of(each, kind) is None for each in (one, other)) else kind


def _twin_of(value: Any, kind: type) -> Any:
    """It records nothing, since the value may belong to a closed region. It is the same object each time."""
    if is_union(value):
        return value.twin if kind_of(value.twin) is kind else None
    if kind_of(value) is kind:
        return value
    if type(value) is not Symbol:
        return None if type(value) is Size else _constant_twin(kind, value, repr(value))
    if np.dtype(kind_of(value)) != kind or varying.is_unsigned(value):
        return None
    if value.twin is None:
        value.twin = scalar_on(value.node) if value.node else derive(kind, value)
    return value.twin


@functools.lru_cache(maxsize=4096)
def _constant_twin(kind: type, value: Any, spelling: str) -> Any:
    if np.dtype(kind).kind in "iu":
        return kind(value) if np.iinfo(kind).min <= value <= np.iinfo(kind).max else None
    limit = 1 if kind is np.bool_ else 1 << 53 if type(value) is int else math.inf
    with np.errstate(over="ignore"):
        return None if abs(value) > limit else kind(value)


def pairs_of(one: Any, other: Any) -> dict[type, tuple[Any, Any]]:
    """Their options side by side. One that is absent is never looked at, so a constant may stand for both."""
    sides = options_of(one), options_of(other)
    found = sides[0] | sides[1]  # type: ignore[operator]
    spare = {k: _ZEROS[k] if is_varying(x) or isinstance(x, Array) else x for k, x in found.items()}
    pairs = {kind: (sides[0].get(kind, spare[kind]), sides[1].get(kind, spare[kind])) for kind in found}
    if kind := twin_type(one, other):
        pairs[kind] = _twin_of(one, kind), _twin_of(other, kind)
    return pairs


def union(tag: Any, options: Mapping[type, Any], twin_type: type | None = None) -> Any:
    if not is_varying(tag):
        return options[KINDS[tag]] if type(tag) is int else tag  # or capture's marker for what is missing
    made = Symbol(current.get().symbols, None, None, tag.node, varying.loops_of([tag, *options.values()]))
    made.tag, made.options, made.twin = tag, options, options[twin_type] if twin_type else None
    return made


def choose(condition: Array, one: Any, other: Any) -> Any:
    """`one if condition else other`."""
    if can_hold(one, other):
        options = {kind: choose(condition, *pair) for kind, pair in pairs_of(one, other).items()}
        return union(choose(condition, tag_of(one), tag_of(other)), options, twin_type(one, other))
    if one is other:
        return one
    if kind_of(one) is not kind_of(other) or not isinstance(one, (*NUMBERS, Size, Array)):
        raise Unsupported("the result's type depends on the data")
    if kind_of(one) in KINDS[:4]:
        return varying.merged(
            read(xp.where(condition, *(scalar_on(varying.node_of(x)) for x in (one, other)))), one, other
        )
    x, y = as_array(one), as_array(other)
    if (x.dtype, x.dims) != (y.dtype, y.dims):
        raise Unsupported("the result's dtype depends on the data")
    return as_scalar(xp.where(condition, x, y))


def evaluate(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call that is given a union, or a varying number."""
    picks = function in (min, max) and len(args) > 1 and not kwargs and can_hold(*args)
    if not picks and not any(map(is_union, leaves((tuple(args), dict(kwargs)) if kwargs else tuple(args)))):
        return varying.evaluate(function, args, kwargs)
    rule, watch = functools.partial(_extreme if picks else _call, function), current.get().watch
    with varying.composing(leaves(tuple(args))):
        return watch.run(function, rule, args, kwargs) if watch else rule(*args, **kwargs)


def promoted(value: Symbol) -> Array:
    """A union as a scalar of the dtype that all its options fit."""
    with varying.composing([value]):
        dtype = result_type(*options_of(value).values())
        return cast(Array, _convert(value, lambda x: as_scalar(as_typed(x, dtype))))


def as_subscript(key: Any) -> Any:
    """With Python's ints in place of its unions."""
    with varying.composing(leaves(key)):
        return map_nested(key, _as_one_index)


def _extreme(function: Any, best: Any, *others: Any) -> Any:
    for other in others:
        wins = _call(operator.lt if function is min else operator.gt, other, best)
        best = choose(as_typed(_call(bool, wins), BOOL), other, best)
    return best


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    rule = rule_of(function)
    if not kwargs and _takes_twins(function, args):
        return _apply(function, [x.twin if is_union(x) else x for x in args])
    if function in (operator.getitem, operator.setitem):
        target, key = as_target(args[0]), as_subscript(args[1])
        args = tuple(
            x.twin if is_union(x) and x.twin is not None and x.twin.dtype == target.dtype else x for x in args
        )
        values = [_convert(x, lambda y: as_scalar(indexing.stored_values(y, target, 0))) for x in args[2:]]
        return _apply(function, (target, key, *values))
    is_method = rule and rule.role is Role.METHOD
    if is_method or function in (np.array, np.asarray, np.full):  # to which a float is a float64
        args, kwargs = map_nested((args, kwargs), lambda x: _convert(x, as_array))
        return current.get().call(function, args, kwargs)
    is_elementwise = isinstance(function, np.ufunc) and len(args) == function.nin
    is_nested = any(is_union(x) for each in args if type(each) in (list, tuple) for x in leaves(each))
    if (
        kwargs
        or is_nested
        or not (
            is_elementwise
            or function in (np.where, np.clip, np.iscomplex, np.isreal, np.isclose)
            or not rule
            or function.__module__ in ("_operator", "builtins")
        )
    ):
        raise Unsupported(f"{name_of(function)} is given a scalar whose type depends on the data")
    arrays = [x for x in args if isinstance(x, Array) and not x.scalar]
    if arrays and len(args) == 2 and getattr(function, "signature", None) is None:
        (scalar,) = filter(is_union, args)
        dtype, *others = {result_type(*arrays, option) for option in scalar.options.values()}
        if not others:  # then the work on the array is done only once
            typed = _convert(scalar, lambda x: as_scalar(as_typed(x, dtype)))
            return _apply(function, [typed if x is scalar else x for x in args])
    if arrays and args[0] is arrays[0] and function in IN_PLACE:
        raise Unsupported("an array is updated by a scalar whose type depends on the data")
    result = _for_each_case(lambda *case: _apply(function, case), args)
    if is_union(result) and result.twin is not None and _has_numpys_value(function, args):
        twin = _apply(function, [x.twin if is_union(x) else x for x in args])  # which waits for no tag
        return union(result.tag, {**result.options, kind_of(twin): twin}, kind_of(twin))
    return result


def _takes_twins(function: Any, args: Sequence[Any]) -> bool:
    """Whether the call has the same result for each union's twin as for any of its options."""
    unions = [x for x in args if is_union(x)]
    if (
        not unions
        or any(x.twin is None for x in unions)
        or not all(isinstance(x, (*NUMBERS, Array)) for x in args)
    ):
        return False
    kinds = {kind_of(x.twin) for x in unions}
    if function in (bool, float, int, operator.truth, operator.not_):
        return kinds.issubset(_EXACT_TWINS)
    if getattr(function, "__module__", None) == "math":
        return kinds == {np.float64}
    is_operator = IN_PLACE.get(function, function) in (*IN_PLACE.values(), *_COMPARISONS)
    is_numpys = is_operator and any(not is_union(x) and kind_of(x) not in KINDS[:4] for x in args)
    if not is_numpys and not isinstance(function, np.ufunc):
        return False
    dtype, *others = {
        result_type(*case) for case in itertools.product(*(options_of(x).values() for x in args))
    }
    return not others and kinds.issubset((*_EXACT_TWINS, dtype.type))


def _has_numpys_value(function: Any, args: Sequence[Any]) -> bool:
    """Whether Python's operator, unless it raises, gives the value that NumPy's does for the twins."""
    twins = {kind_of(x.twin) for x in args if is_union(x)}
    kinds = {kind for x in args for kind in options_of(x)} - twins
    if twins == {np.int64}:
        return function in _LIKE_NUMPYS and kinds == {int}
    has_int_zero = function is operator.mul and any(is_union(x) and int in x.options for x in args)
    return twins == {np.float64} and function in _LIKE_NUMPYS and kinds <= {int, float} and not has_int_zero


def _convert(value: Any, conversion: Callable[[Any], Any]) -> Any:
    return _for_each_case(conversion, [value]) if is_union(value) else value


def _as_one_index(value: Any) -> Any:
    if is_union(value) and kind_of(value.twin) is np.int64 and bool not in value.options:
        return _as_index(value.twin)
    return _convert(value, _as_index)


def _as_index(number: Any) -> Symbol:
    return varying.as_varying(indexing.as_index(number))


def _apply(function: Any, args: Sequence[Any]) -> Any:
    """NumPy would warn of a constant option, even one that is never taken. A kernel does not."""
    is_numpys = isinstance(function, np.ufunc) or (
        rule_of(function) and any(kind_of(x) not in KINDS[:4] for x in args)
    )
    if is_numpys or any(isinstance(x, Array) for x in args):
        return varying.evaluate(function, args, NO_KEYWORDS)
    return current.get().symbols.evaluate(function, *args)


def _option(value: Symbol, kind: type) -> Any:
    """Python's float is read from a float64 twin, so that a loop has only one of the two to carry."""
    assert value.options is not None
    is_same = kind is float and type(value.twin) is Array and value.twin.dtype == np.float64
    return varying.number_of(value.twin) if is_same else value.options[kind]


def _for_each_case(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    unions = list({id(x): x for x in args if is_union(x)}.values())
    if not unions:
        return function(*args)
    cases, checks, results = list(itertools.product(*(x.options for x in unions))), current.get().checks, []
    if len(cases) > _MOST_CASES:
        raise Unsupported("too many types depend on the data")
    for kinds in cases:
        taken = {id(x): _option(x, kind) for x, kind in zip(unions, kinds)}
        holds = functools.reduce(
            operator.and_, [as_array(x.tag) == KINDS.index(k) for x, k in zip(unions, kinds)]
        )
        known = len(checks)
        try:
            results.append((holds, function(*(taken.get(id(x), x) for x in args))))
        except (ArithmeticError, TypeError, ValueError):  # such as for 1 / 0, which may never be reached
            del checks[known:]
            expect(~holds)
        else:
            checks[known:] = [
                each._replace(offender=as_typed(each.offender * holds, I64)) for each in checks[known:]
            ]
    if not results:
        raise Unsupported("it raises")
    return functools.reduce(lambda rest, case: choose(case[0], case[1], rest), results[1:], results[0][1])
