"""Element-wise functions and copies of padded arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from numfuse.arrays.array import NO_KEYWORDS, Array
from numfuse.arrays.numpy.ufuncs import IN_PLACE
from numfuse.arrays.operands import (
    as_array,
    as_target,
)
from numfuse.arrays.padding import (
    Padded,
    broadcast,
    filled,
    line_axis,
    mapped,
    padded_rule,
    parts_of,
    require_bounded,
    store,
)
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import Attribute, Method
from numfuse.errors import Unsupported
from numfuse.nested import leaves

_MOST_OPTIONS = {np.nan_to_num: 0, np.isclose: 3, Method("clip"): 2}  # by position, before `out` or `copy`


@padded_rule(np.add)  # which stands for all ufuncs
@padded_rule(*IN_PLACE.values(), abs, np.where)
@padded_rule(
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert"))
)
def elementwise(function: Any, *args: Any, out: Any = None) -> Any:
    if out is not None:
        return _deliver(elementwise(function, *args), out[0] if type(out) is tuple else out)
    if len(args) != getattr(function, "nin", 3 if function in (np.where, np.clip) else len(args)):
        raise Unsupported("it is not compiled with these arguments")
    if (axis := line_axis(*args)) and getattr(function, "nout", 1) == 1:
        return mapped(lambda *each: current.get().call(function, each, NO_KEYWORDS), args, axis)
    operands, spans = broadcast(args)
    if current.get().tape or function in (operator.pow, np.power):  # padding must not raise, or be NaN
        for k in (k for k, operand in enumerate(args) if type(operand) is Padded):
            own = zip(args[k].spans, spans[-args[k].ndim :])
            operands[k] = filled(operands[k], [span if is_padded else None for is_padded, span in own], 1)
    result = current.get().call(function, operands, NO_KEYWORDS)
    return tuple(Padded(each, spans) for each in result) if type(result) is tuple else Padded(result, spans)


@padded_rule(np.clip)
def _clip(function: Any, a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    return elementwise(function, a, a_min, a_max, out=out)


@padded_rule(np.round, np.around, np.nan_to_num, np.isclose, Method("round"), Method("clip"))
def _with_options(function: Any, *args: Any, **options: Any) -> Array:
    count = 2 if function is np.isclose else 1
    rest = args[count:]
    is_in_place = {"out", "copy"} & options.keys() or len(rest) > _MOST_OPTIONS.get(function, 1)
    if is_in_place or any(isinstance(each, Array) and each.ndim for each in leaves((rest, options))):
        raise Unsupported("it is not compiled with these arguments")

    def apply(*operands: Any) -> Any:
        return current.get().call(function, (*operands, *rest), options)

    if axis := line_axis(*args[:count]):
        return mapped(apply, args[:count], axis)
    operands, spans = broadcast(args[:count])
    return Padded(apply(*operands), spans)


@padded_rule(np.cross)
def _cross(function: Any, a: Any, b: Any) -> Array:
    operands, spans = broadcast((a, b))
    if spans[-1] or any(each.dims[-1] != 3 for each in operands):
        raise Unsupported("it is compiled for vectors of three")
    return Padded(function(*operands), spans)


@padded_rule(*IN_PLACE)
def _in_place(function: Any, target: Any, other: Any) -> Any:
    result = elementwise(IN_PLACE[function], target, other)
    return _deliver(result, target) if isinstance(target, Array) and not target.scalar else result


def _deliver(result: Any, target: Any) -> Any:
    if not np.can_cast(as_array(result).dtype, as_target(target).dtype, "same_kind"):
        raise Unsupported("the result does not fit where it is stored")
    store(*parts_of(target), result)
    return target


_COPIES = (np.copy, np.array, np.zeros_like, np.ones_like, np.empty_like, np.full_like)
padded_rule(np.asarray)(lambda _, array: array)


@padded_rule(*_COPIES, np.real, np.imag, Attribute("real"), Attribute("imag"))
@padded_rule(*map(Method, ("copy", "astype", "conj", "conjugate")))
def _keep_spans(function: Any, array: Padded, *args: Any, dtype: Any = None) -> Array:
    if type(array) is not Padded or len(args) > 1:
        raise Unsupported("it is not compiled with these arguments")

    def apply(values: Array) -> Array:
        return current.get().call(function, (values, *args), {} if dtype is None else {"dtype": dtype})

    is_copy = getattr(function, "name", None) in ("copy", "astype") or function in _COPIES
    if is_copy and (axis := line_axis(array)):
        return mapped(apply, [array], axis)
    require_bounded(array.values)
    result = apply(array.values)
    return array if result is array.values else Padded(result, array.spans)
