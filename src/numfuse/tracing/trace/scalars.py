"""Evaluates pure functions of scalars at trace time, and has the guards repeat them on each call."""

from __future__ import annotations

import enum
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.arrays import unions
from numfuse.arrays.rules import name_of
from numfuse.arrays.symbols import Symbol, is_varying, peek, specialise
from numfuse.graph.sizes import Int, Size, current
from numfuse.nested import PLAIN, is_named_tuple, leaves, map_nested
from numfuse.tracing.callables import INDEX_TRICKS, is_users, reads_the_clock
from numfuse.tracing.cost_model import TracingCostModel
from numfuse.tracing.guards import Expression, fill, listed, variables_of
from numfuse.tracing.proxies import type_of
from numfuse.tracing.trace.class_guards import ClassGuards
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.counters import Counters, position_in
from numfuse.tracing.trace.shapes import Shapes
from numfuse.tracing.trace.wrapping import Wrapper

_GUARD_LINES = 2000  # beyond these, and one for each node, scalars are specialised rather than recomputed
_MOST_INDICES = 64
_NUMBERS = frozenset({Symbol, int, float, bool, np.float64, np.int64})
_KEEP_THEIR_TYPE = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, float, int)
_PURE_ARGUMENTS = (np.ndarray, np.generic, np.dtype, type, enum.IntEnum, *INDEX_TRICKS)


class ScalarEvaluator:
    """The `Evaluator` of a trace's symbols."""

    def __init__(
        self, trace: Trace, wrapper: Wrapper, classes: ClassGuards, shapes: Shapes, cost: TracingCostModel
    ) -> None:
        self._trace, self._wrapper, self._classes, self._shapes = trace, wrapper, classes, shapes
        self._cost = cost
        self._extents: dict[Int, Symbol] = {}
        self.counters = Counters(trace.guards)

    def evaluate(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Call a pure function now, and again in the guards if it is given symbols."""
        guards, are_numbers = self._trace.guards, not kwargs and _NUMBERS.issuperset(map(type, args))
        symbols = [x for x in (args if are_numbers else leaves((args, kwargs))) if type(x) is Symbol]
        if any(map(is_varying, symbols)):
            return unions.evaluate(function, args, kwargs)
        try:
            if are_numbers:  # by far the commonest case, and nothing can hide in them
                result = function(*map(peek, args))
            else:
                result = self.run_pure(function, *map_nested((args, kwargs), peek))
        except Exception:
            map_nested(symbols, specialise)
            raise
        may_warn = isinstance(result, np.floating) and np.isnan(result)  # as `np.mean([])` does, on each call
        if not (symbols or may_warn) or len(guards.statements) > _GUARD_LINES + self._cost.nodes:
            map_nested(symbols, specialise)
            return self._wrapper.wrap_constants(result)
        keywords = [fill("**{}", self.emit(kwargs))] if kwargs else []
        path = guards.call(function, *map(self.emit, args), *keywords)
        if function in _KEEP_THEIR_TYPE and type(result) in (int, float):
            return self._wrapper.symbol(result, path)
        return self._wrapper.wrap_result(result, path)

    def run_pure(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call it on concrete values, unless its result might depend on more than those."""
        restart = self._trace.restart
        self._classes.require_inert((args, kwargs))
        if len(args) == 2 and isinstance(args[0], INDEX_TRICKS) and isinstance(args[1], str):
            restart("np.r_ is given a string, which names its caller's variables")
        for value in leaves((args, kwargs)):
            is_users_class = isinstance(value, type) and is_users(value, self._trace.package)
            if is_users_class or not (type(value) in PLAIN or isinstance(value, _PURE_ARGUMENTS)):
                restart(f"{name_of(function)} is given a {type_of(value).__name__}")
            if reads_the_clock(value):
                restart(f"{name_of(function)} is given {value!r}, which may be the time")
            if type(value) is np.ndarray and function in (str, repr, format, operator.mod):
                restart("it formats an array, which NumPy's print options affect")
        result = function(*args, **kwargs)
        if type(result) in (list, dict) and any(result is value for value in args):
            restart(f"{name_of(function)} returns the {type(result).__name__} that it is given")
        return result

    def emit(self, value: Any) -> str:
        """The guards' expression for symbols and constants, and for containers of them."""
        if type(value) is Symbol:
            return value.name
        if type(value) in (tuple, list):
            template = "[{}]" if type(value) is list else "({},)" if value else "({})"
            return fill(template, listed([self.emit(item) for item in value]))
        if type(value) is dict:
            return fill("{{{}}}", listed([fill("{}: {}", *map(self.emit, pair)) for pair in value.items()]))
        if type(value) is slice or is_named_tuple(value):
            value = map_nested(value, specialise)
        return self._trace.guards.constant(value)

    def specialise(self, symbol: Symbol) -> Any:
        value, guards = symbol.value, self._trace.guards
        if symbol.name in self._shapes.sizes and type(value) is int:
            return int(self._shapes.sizes[symbol.name])
        is_ordinary_float = not np.iscomplexobj(value) and value == value and value != 0
        if isinstance(value, int | np.integer) or is_ordinary_float:
            guards.require("{} == {}", symbol.name, guards.constant(value))
        else:  # NaN is unequal to itself, and the two zeros are equal
            guards.require("repr({}) == {}", symbol.name, guards.constant(repr(value)))
        return value

    def size(self, symbol: Symbol) -> Int:
        shapes = self._shapes
        if symbol.name not in shapes.sizes:
            is_full = len(shapes.indices) >= _MOST_INDICES and not self.counters.is_among_sources(symbol)
            if abs(symbol.value) >= 1 << 62 or is_full:
                return int(self.specialise(symbol))
            shapes.add_index(symbol.name, symbol.value)
        return shapes.sizes[symbol.name]

    def position(self, symbol: Symbol, extent: Int) -> Symbol | None:
        if not self._trace.can_run_regions:
            return None
        is_counter = self.counters.is_among_sources(symbol)
        if self._trace.is_in_region:  # a loop repays the binding, but not the new traces for a counter
            is_inside = is_counter and -current(extent) <= symbol.value < current(extent)
            return self.evaluate(position_in, symbol, self.extent(extent)) if is_inside else None
        if is_counter or self.counters.is_datum(symbol):
            return self.evaluate(position_in, symbol, self.extent(extent))
        self.counters.subscripts.append(symbol.name)
        return None

    def extent(self, size: Int) -> Any:
        """A size as a symbol if it can be one, so that the trace serves other sizes too."""
        shapes = self._shapes
        may_vary = type(size) is Size and (
            self._trace.can_run_regions or size.slot in shapes.indices.values()
        )
        if may_vary and (known := self._extents.get(size)) is not None:
            return known
        name = shapes.shape_env.expression(size.slot, shapes.names) if may_vary else None  # type: ignore[union-attr]
        if name is None:
            return int(size)
        name = Expression(name, variables_of(each for each in shapes.names.values() if each in name))
        shapes.sizes[name] = size
        return self._extents.setdefault(size, self._wrapper.symbol(current(size), name))

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        self._trace.refuse(reason, loops)

    def guard_nan_identity(self, symbol: Symbol, other: Any) -> None:
        if type(other) is Symbol or other != other:
            condition = fill("{0} is not {1} or {1} == {1}", symbol.name, self.emit(other))
            if symbol.value is peek(other) and symbol.value != symbol.value:
                self._trace.guards.require("not ({})", condition)
                self._trace.restart("it compares a NaN with itself, which a container would find equal")
            self._trace.guards.require("{}", condition)
