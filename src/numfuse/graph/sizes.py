"""Symbolic sizes, and the shape environment that records what is done with them.

A `Size` behaves like the integer that it stands for. Its `ShapeEnv` records arithmetic on it as steps, and
comparisons as guards. Running the environment on other integers repeats the arithmetic in microseconds, or
reports that a comparison came out differently. So code written for integers, such as slicing or the
scheduler's choices, serves every size for which it would have taken the same path.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

_Function: TypeAlias = Callable[[int, int], Any]
_SOURCES: dict[Any, str] = {operator.add: "({} + {})", operator.sub: "({} - {})", operator.mul: "({} * {})"}
_SOURCES |= {
    operator.floordiv: "({} // {})",
    operator.mod: "({} % {})",
    min: "min({}, {})",
    max: "max({}, {})",
}
_LONGEST_SOURCE = 200


class ShapeEnv:
    def __init__(self) -> None:
        self.values: list[int] = []
        self.inputs: list[int] = []
        self._steps: list[tuple[_Function, int, int, int, bool | None]] = []
        self._constants: dict[int, int] = {}
        self._known: dict[tuple[_Function, Int, Int], Any] = {}

    def input(self, value: int) -> Size:
        self.inputs.append(len(self.values))
        return self._new(value)

    def placeholder(self) -> Size:
        """A slot for the caller to fill in after each run."""
        return self._new(0)

    def slot(self, number: Int) -> int:
        """Where `number` is found in what `run` returns."""
        if isinstance(number, Size):
            return number.slot
        if number not in self._constants:
            self._constants[number] = self._new(number).slot
        return self._constants[number]

    def run(self, inputs: Iterable[int]) -> list[int] | None:
        """Every value for other inputs, or None if a guard fails."""
        values = self.values.copy()
        for slot, value in zip(self.inputs, inputs):
            values[slot] = value
        for function, left, right, result, expected in self._steps:
            if expected is None:
                values[result] = function(values[left], values[right])
            elif function(values[left], values[right]) is not expected:
                return None
        return values

    def apply(self, function: _Function, left: Int, right: Int) -> Any:
        result = self._known.get((function, left, right))
        if result is None:
            step = function, self.slot(left), self.slot(right)
            result = function(self.values[step[1]], self.values[step[2]])
            if type(result) is bool:
                self._steps.append((*step, 0, result))
            else:
                result = self._new(result)
                self._steps.append((*step, result.slot, None))
            self._known[function, left, right] = result
        return result

    def expression(self, slot: int, names: Mapping[int, str]) -> str | None:
        """Python source for a value, if the inputs that it is made of have `names`."""
        if slot in self.inputs:
            return names.get(slot)
        if slot in self._constants.values():
            return f"({self.values[slot]})"
        function, *operands = next((step[:3] for step in self._steps if step[3:] == (slot, None)), (None,))
        parts = [self.expression(operand, names) or "" for operand in operands]
        is_short = function in _SOURCES and all(0 < len(part) < _LONGEST_SOURCE for part in parts)
        return _SOURCES[function].format(*parts) if is_short else None

    def relatives(self, sizes: Iterable[Size]) -> set[int]:
        """The slots of all the values that have an input in common with one of `sizes`."""
        slots = {size.slot for size in sizes}
        for _, left, right, result, expected in reversed(self._steps):
            slots.update((left, right) if expected is None and result in slots else ())
        slots.intersection_update(self.inputs)
        for _, left, right, result, expected in self._steps:
            slots.update((result,) if expected is None and (left in slots or right in slots) else ())
        return slots

    def _new(self, value: int) -> Size:
        self.values.append(value)
        return Size(self, len(self.values) - 1, value)


class Size:
    """Hashed by identity, so that looking one up in a dict never depends on its value."""

    __slots__ = ("shape_env", "slot", "value")

    def __init__(self, shape_env: ShapeEnv, slot: int, value: int) -> None:
        self.shape_env = shape_env
        self.slot = slot
        self.value = value

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return str(self.value)

    def __index__(self) -> int:
        """The plain integer. A guard then specialises the code to this value."""
        self.shape_env.apply(operator.eq, self, self.value)
        return self.value

    def __bool__(self) -> bool:
        return self != 0

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, _INTEGERS) and self.shape_env.apply(operator.eq, self, other)
        )

    def __lt__(self, other: Int) -> bool:
        return self.shape_env.apply(operator.lt, self, other)

    def __gt__(self, other: Int) -> bool:
        return self.shape_env.apply(operator.lt, other, self)

    def __le__(self, other: Int) -> bool:
        return not self.shape_env.apply(operator.lt, other, self)

    def __ge__(self, other: Int) -> bool:
        return not self.shape_env.apply(operator.lt, self, other)

    def __add__(self, other: Int) -> Int:
        return self if type(other) is int and not other else self.shape_env.apply(operator.add, self, other)

    def __sub__(self, other: Int) -> Int:
        if type(other) is int and not other:
            return self
        return 0 if other is self else self.shape_env.apply(operator.sub, self, other)

    def __rsub__(self, other: int) -> Int:
        return self.shape_env.apply(operator.sub, other, self)

    def __mul__(self, other: Int) -> Int:
        if type(other) is int and 0 <= other <= 1:
            return self if other else 0
        return self.shape_env.apply(operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Int) -> Int:
        if type(other) is int and other == 1:
            return self
        return 1 if other is self else self.shape_env.apply(operator.floordiv, self, other)

    def __rfloordiv__(self, other: int) -> Int:
        return other and self.shape_env.apply(operator.floordiv, other, self)

    def __mod__(self, other: Int) -> Int:
        return self.shape_env.apply(operator.mod, self, other)

    def __rmod__(self, other: int) -> Int:
        return other and self.shape_env.apply(operator.mod, other, self)

    def __neg__(self) -> Int:
        return 0 - self

    def __abs__(self) -> Int:
        return -self if self < 0 else self


Int: TypeAlias = int | Size
Shape: TypeAlias = tuple[Int, ...]
_INTEGERS = (int, Size)


def _unguarded(function: _Function, left: Int, right: Int) -> Int:
    if type(left) is Size:
        return left.shape_env.apply(function, left, right)
    return right.shape_env.apply(function, left, right) if type(right) is Size else function(left, right)  # type: ignore[arg-type]


def smaller(left: Int, right: Int) -> Int:
    """`min` without a guard."""
    return _unguarded(min, left, right)


def larger(left: Int, right: Int) -> Int:
    """`max` without a guard."""
    return _unguarded(max, left, right)


def ceil_div(numerator: Int, denominator: Int) -> Int:
    return (numerator + (denominator - 1)) // denominator


def product(numbers: Iterable[Int]) -> Int:
    result: Int = 1
    for number in numbers:
        result = result * number
    return result


def current(number: Int) -> int:
    """The example value, without a guard: for reports, and for choices that cannot change a result."""
    return number.value if isinstance(number, Size) else number


def resolve(number: Int, values: Sequence[int]) -> int:
    """The number's value, among those that `ShapeEnv.run` has returned."""
    return values[number.slot] if isinstance(number, Size) else number
