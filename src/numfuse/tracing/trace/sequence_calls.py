"""Sends the calls on sequences, and on values that may be None, to the parts that can defer them."""

from __future__ import annotations

import bisect
import functools
import heapq
import inspect
import itertools
import math
import operator
import types
from typing import Any

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.symbols import Symbol, is_union, specialise
from numfuse.tracing import callables, models, numba_code
from numfuse.tracing.capture import nests
from numfuse.tracing.capture.capture import Capture
from numfuse.tracing.capture.choices import Choice
from numfuse.tracing.capture.either import EitherList
from numfuse.tracing.capture.histories import History
from numfuse.tracing.capture.lists import GrowingList, array_of
from numfuse.tracing.capture.number_lists import NumberList
from numfuse.tracing.interpreter import Args, Keywords
from numfuse.tracing.lazy_values import LazyMethod
from numfuse.tracing.operators import OPERATORS
from numfuse.tracing.proxies import StandIn
from numfuse.tracing.substitutes import call_if_fits
from numfuse.tracing.trace import callbacks, vectorizing
from numfuse.tracing.trace.calls import DIRECT_OPERANDS, TraceInterpreter
from numfuse.tracing.trace.cases import Cases
from numfuse.tracing.trace.sequences import Sequences

_CONSUMERS = frozenset(map(id, (sum, any, all, min, max, next, list)))
_SEQUENCES = (bytes, str, range)
_FORMATTING = (operator.mod, operator.imod)
_MAKE_ARRAYS = (np.array, np.asarray)
_CONVERT_FIRST = (np.sum, np.mean, np.std, np.var, np.min, np.max, np.cumsum, np.argmin, np.argmax)
_MODELLED = (
    heapq.heapify,
    heapq.heappush,
    heapq.heappop,
    heapq.heapreplace,
    bisect.bisect_left,
    bisect.bisect_right,
    math.dist,
)


class SequenceInterpreter(TraceInterpreter):
    sequences: Sequences

    def start(self, capture: Capture) -> None:
        self._capture, self.cases = capture, Cases(capture.regions.host)
        self.sequences = Sequences(capture, self.cases)

    def invoke(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        first = args[0] if args else None
        if function is bool and isinstance(first, StandIn) and self._capture.wants_branch(first):
            return first.test(lambda value: value) if type(first) is Choice else first.length() > 0
        if type(function) is Choice:
            return self.cases.each(lambda each: self.invoke(each, args, kwargs), [function])
        if Choice in map(type, args) and not self._passes_on(function):
            args = (
                [*map(self.cases.as_operand, args)]
                if type(function) is np.ufunc and len(args) == function.nin
                else args
            )
            return self.cases.each(lambda *each: self.invoke(function, each, kwargs), args)
        result: Any = NotImplemented
        if self._trace.stopped:
            raise self._trace.stopped
        if id(function) in _CONSUMERS:
            result = self.sequences.consume(function, args, kwargs)
        elif function is sorted and len(args) == 1 and not kwargs:
            result = self.sequences.sort(first)
        elif callables.is_container_method(function) and not kwargs:
            result = self.sequences.call_method(function.__self__, function.__name__, args)
        elif function is math.isclose and varying.takes(function, args):
            result = unions.evaluate(function, args, kwargs)
        result = super().invoke(function, args, kwargs) if result is NotImplemented else result
        return self.sequences.listed(result) if function is list else result

    def _passes_on(self, function: Any) -> bool:
        if callables.is_container_method(function):
            return bool(function.__name__ == "append")
        if type(function) is types.BuiltinFunctionType:
            return function in OPERATORS
        return type(function) in (types.MethodType, functools.partial) or self.is_users(function)

    def hooked_clone(self, function: Any) -> Any:
        clone = super().hooked_clone(function)
        is_generator = clone and function.__code__.co_flags & inspect.CO_GENERATOR
        return self._capture.generators.noting(function, clone) if is_generator else clone

    def call_library(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        if numba_code.is_prange(function):
            return self.invoke(range, args, kwargs)
        if (rule := callbacks.RULES.get(id(function))) and self._capture.regions.lists.can_convert():
            result = call_if_fits(rule, (self._trace, *args), kwargs)
            if result is not NotImplemented:
                return result
        if vectorizing.is_vectorized(function):
            return vectorizing.call(self._trace, function, args, kwargs)
        if (
            function is np.vectorize
            and (made := vectorizing.make(self._trace, *args, **kwargs)) is not NotImplemented
        ):
            return made
        if len(args) == 1 and type(args[0]) is History and function in _MAKE_ARRAYS and not kwargs:
            return args[0].as_array()
        if args and type(args[0]) is EitherList and (function in _MAKE_ARRAYS or function in _CONVERT_FIRST):
            args = (list(args[0].items), *args[1:])
        if args and type(args[0]) in (list, tuple) and Choice in map(type, args[0]):
            args = (type(args[0])(map(self.cases.as_operand, args[0])), *args[1:])
        if args and _has_open_length(args[0]) and function in _CONVERT_FIRST:
            args = (self.invoke(np.array, args[:1], {}), *args[1:])
        elif args and type(args[0]) is list and (function in _MAKE_ARRAYS or function in _CONVERT_FIRST):
            args = (array_of(args[0]), *args[1:])
        if args and type(items := args[0]) is NumberList:
            if function in _MAKE_ARRAYS and len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"dtype"}:
                return items.as_array(*args[1:], **kwargs)
            if function in _CONVERT_FIRST or type(function) is np.ufunc:
                args = (items.as_array(), *args[1:])
        return super().call_library(function, args, kwargs)

    def call_array_method(self, method: LazyMethod, args: Args, kwargs: Keywords) -> Any:
        array = method.__self__
        is_listed = method.method.name == "tolist" and not args and not kwargs and type(array) is Array
        if is_listed and array.ndim and self.sequences.is_in_loop and varying.varies(array):
            return self.invoke(models.tolist, (array,), {})
        return super().call_array_method(method, args, kwargs)

    def operate(self, function: Any, args: tuple[Any, ...]) -> Any:
        first, last = args[0], args[-1]
        if function in _FORMATTING and type(first) in (str, bytes) and type(last) is Symbol:
            return first % specialise(last)  # Python would take a symbol for a mapping
        if (
            type(first) in DIRECT_OPERANDS
            and type(last) in DIRECT_OPERANDS
            and type(first) not in _SEQUENCES
            and function is not operator.contains
        ):
            return super().operate(function, args)
        if (
            type(first) is Array
            and type(last) is tuple
            and function is not operator.contains
            and DIRECT_OPERANDS.issuperset(map(type, last))
        ):
            return function(*args)
        if (result := self.sequences.operate(function, args)) is not NotImplemented:
            return result
        if Choice in map(type, args) and (result := self.cases.operate(function, args)) is not NotImplemented:
            return result
        if any(map(is_union, args)) and type(args[0]) in (list, tuple, dict, Array, NumberList, GrowingList):
            return function(*args)  # which method that calls does not depend on the union's type
        return super().operate(function, args)


def _has_open_length(items: Any) -> bool:
    return type(items) is History or (type(items) is GrowingList and not items.has_size)


def _by_model(function: Any, interpreter: SequenceInterpreter, /, *args: Any, **kwargs: Any) -> Any:
    model = getattr(models, function.__name__)
    is_wanted = not kwargs and len(args) == model.__code__.co_argcount
    is_wanted = is_wanted and (interpreter.sequences.is_in_loop or type(args[0]) is NumberList)
    return interpreter.invoke(model, args, {}) if is_wanted else NotImplemented


def _of_any_interpreter(function: Any) -> Any:
    return lambda _, *args, **kwargs: function(*args, **kwargs)


_NESTS: dict[Any, Any] = {
    itertools.product: nests.product,
    itertools.count: nests.endless,
    np.ndindex: nests.ndindex,
    np.ndenumerate: nests.ndenumerate,
    **{
        each: functools.partial(nests.combinations, each)
        for each in (itertools.combinations, itertools.combinations_with_replacement)
    },
}
TraceInterpreter.substitutes.of({each: _of_any_interpreter(rule) for each, rule in _NESTS.items()})
TraceInterpreter.substitutes.of({each: functools.partial(_by_model, each) for each in _MODELLED})
