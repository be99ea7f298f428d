"""Python and NumPy scalars as symbols, so that one trace serves all their values.

Most are computed again by the guards of each call. A *varying* one is a node instead: see `arrays.varying`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn, Protocol

import numpy as np

from numfuse.errors import Unsupported
from numfuse.graph.indices import Index
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, Size


class Evaluator(Protocol):
    """Repeats on each call what was done with symbols in the trace."""

    def evaluate(self, function: Any, *args: Any) -> Any:
        """The result as a symbol if it is a number. Any other result is guarded to stay as it is."""

    def specialise(self, symbol: Symbol) -> Any:
        """The symbol's value, which the trace now depends on."""

    def size(self, symbol: Symbol) -> Int: ...

    def extent(self, size: Int) -> Any:
        """A size as a symbol, if it can be one."""

    def position(self, symbol: Symbol, extent: Int) -> Symbol | None:
        """An index counted from the front, if it is better passed as a scalar than as a size."""

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn:
        """End the trace, which may yet succeed with those loops unrolled, or all for None."""

    def guard_nan_identity(self, symbol: Symbol, other: Any) -> None:
        """A container takes an object to equal itself, and stand-ins do not show that two are one."""


def _specialising(function: Any) -> Callable[..., Any]:
    return lambda self, *args: function(specialise(self), *args)


def _unary(function: Any) -> Callable[..., Any]:
    return lambda self, *args: self.evaluator.evaluate(function, self, *args)


def _binary(function: Any, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def operate(self: Symbol, other: Any) -> Any:
        if isinstance(other, (list, tuple, range, str, bytes)):
            return function(*(other, specialise(self)) if reflected else (specialise(self), other))
        if not isinstance(other, NUMBERS) and not (type(other) is Size and self.node):
            return NotImplemented
        return self.evaluator.evaluate(function, *(other, self) if reflected else (self, other))

    return operate


def _arithmetic(function: Any) -> tuple[Callable[[Symbol, Any], Any], ...]:
    return _binary(function), _binary(function, reflected=True)


_equal = _binary(operator.eq)


class Symbol:
    __slots__ = ("_name", "_value", "evaluator", "index", "loops", "node", "options", "tag", "twin", "wide")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(
        self,
        evaluator: Evaluator,
        name: str | None,
        value: Any,
        node: Node | None = None,
        loops: frozenset[Hashable] = frozenset(),
        index: Index | None = None,
    ) -> None:
        self.evaluator = evaluator
        self._name = name
        self._value = value
        self.node = node  # if it is varying
        self.loops = loops  # that make it so
        self.index = index  # of a varying int or bool
        self.options: Mapping[type, Any] | None = None  # of a union, by type
        self.tag: Any = None  # which of them it is
        self.twin: Any = None  # a NumPy scalar with its value
        self.wide: Any = None  # of an int that may have wrapped: see `arrays.integers`

    @property
    def value(self) -> Any:
        if self.options:
            raise Unsupported("the type of a scalar depends on the data")
        return self._value

    @property
    def name(self) -> str:
        """Of the variable that holds it on each call."""
        return self._name or self.refuse()

    def refuse(self) -> NoReturn:
        self.evaluator.refuse("it needs the value of a number that is known only at run time", self.loops)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(specialise(self), dtype)

    __index__, __int__, __float__ = _specialising(operator.index), _specialising(int), _specialising(float)
    __complex__, __hash__ = _specialising(complex), _specialising(hash)
    __repr__, __str__, __format__ = _specialising(repr), _specialising(str), _specialising(format)
    __getitem__ = _specialising(operator.getitem)
    __iter__ = _specialising(iter)  # raises, where Python would otherwise try subscripts

    def __bool__(self) -> bool:
        return bool(specialise(self.evaluator.evaluate(bool, self)))

    __abs__, __round__ = _unary(abs), _unary(round)
    __neg__, __pos__, __invert__ = _unary(operator.neg), _unary(operator.pos), _unary(operator.invert)
    __floor__, __ceil__, __trunc__ = _unary(math.floor), _unary(math.ceil), _unary(math.trunc)

    def __eq__(self, other: Any) -> Any:
        if other is not self and all(
            not is_varying(x) and isinstance(peek(x), float | complex | np.inexact) for x in (self, other)
        ):
            self.evaluator.guard_nan_identity(self, other)
        return _equal(self, other)

    __ne__: Any = _binary(operator.ne)
    __lt__, __gt__ = _arithmetic(operator.lt)
    __le__, __ge__ = _arithmetic(operator.le)
    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __divmod__, __rdivmod__ = _arithmetic(divmod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)


NUMBERS = (Symbol, int, float, complex, np.number, np.bool_)


def is_varying(value: Any) -> bool:
    return type(value) is Symbol and value.node is not None


def is_union(value: Any) -> bool:
    """Whether even its type is known only at run time: see `arrays.unions`."""
    return type(value) is Symbol and value.options is not None


def specialise(value: Any) -> Any:
    if type(value) is not Symbol:
        return value
    return value.evaluator.specialise(value) if value.node is None else value.refuse()


def peek(value: Any) -> Any:
    """The value in this trace, of which only the type is guarded. A varying number has only its type."""
    return value.value if type(value) is Symbol else value


def derive(function: Any, value: Any) -> Any:
    """`function(value)`, as a symbol if `value` is one."""
    return value.evaluator.evaluate(function, value) if type(value) is Symbol else function(value)
