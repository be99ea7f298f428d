"""Python and NumPy scalars as symbols, so that one trace serves all their values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from numfuse.graph.sizes import Int


class Evaluator(Protocol):
    """Repeats on each call what was done with symbols in the trace."""

    def evaluate(self, function: Any, *args: Any) -> Any:
        """The result as a symbol if it is a number. Any other result is guarded to stay as it is."""

    def pin(self, symbol: Symbol) -> Any:
        """The symbol's value, which the trace now depends on."""

    def size(self, symbol: Symbol) -> Int: ...

    def guard_nan_identity(self, symbol: Symbol, other: Any) -> None:
        """A container takes an object to equal itself, and stand-ins do not show that two are one."""


def _pinned(function: Any) -> Callable[..., Any]:
    return lambda self, *args: function(self.evaluator.pin(self), *args)


def _unary(function: Any) -> Callable[..., Any]:
    return lambda self, *args: self.evaluator.evaluate(function, self, *args)


def _binary(function: Any, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def operate(self: Symbol, other: Any) -> Any:
        if isinstance(other, list | tuple | str):
            return function(*(other, pin(self)) if reflected else (pin(self), other))
        if not isinstance(other, NUMBERS):
            return NotImplemented
        return self.evaluator.evaluate(function, *(other, self) if reflected else (self, other))

    return operate


def _arithmetic(function: Any) -> tuple[Callable[[Symbol, Any], Any], ...]:
    return _binary(function), _binary(function, reflected=True)


_equal = _binary(operator.eq)


class Symbol:
    __slots__ = ("evaluator", "name", "value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(self, evaluator: Evaluator, name: str, value: Any) -> None:
        self.evaluator = evaluator
        self.name = name  # of the variable that holds it on each call
        self.value = value

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(pin(self), dtype)

    __index__, __int__, __float__ = _pinned(operator.index), _pinned(int), _pinned(float)
    __complex__, __hash__ = _pinned(complex), _pinned(hash)
    __repr__, __str__, __format__ = _pinned(repr), _pinned(str), _pinned(format)
    __getitem__ = _pinned(operator.getitem)
    __iter__ = _pinned(iter)  # raises, where Python would otherwise try subscripts

    __bool__, __abs__, __round__ = _unary(bool), _unary(abs), _unary(round)
    __neg__, __pos__, __invert__ = _unary(operator.neg), _unary(operator.pos), _unary(operator.invert)
    __floor__, __ceil__, __trunc__ = _unary(math.floor), _unary(math.ceil), _unary(math.trunc)

    def __eq__(self, other: Any) -> Any:
        if other is not self and all(
            isinstance(peek(x), float | complex | np.inexact) for x in (self, other)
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


def pin(value: Any) -> Any:
    return value.evaluator.pin(value) if type(value) is Symbol else value


def peek(value: Any) -> Any:
    """The value in this trace, of which only the type is guarded."""
    return value.value if type(value) is Symbol else value


def derive(function: Any, value: Any) -> Any:
    """`function(value)`, as a symbol if `value` is one."""
    return value.evaluator.evaluate(function, value) if type(value) is Symbol else function(value)
