"""The guards: Python source that repeats and checks a trace's loads and scalar arithmetic on each call."""

from __future__ import annotations

import keyword
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_INFIX = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.lt: "<"}
_INFIX |= {operator.gt: ">", operator.le: "<=", operator.ge: ">=", operator.eq: "==", operator.pow: "**"}
_NONE: frozenset[str] = frozenset()


class Expression(str):
    """Source that knows which variables it reads. Combine these with `fill`, as an f-string forgets that."""

    variables: frozenset[str]

    def __new__(cls, text: str, variables: Iterable[str]) -> Expression:
        expression = super().__new__(cls, text)
        expression.variables = frozenset(variables)
        return expression


def variables_of(operands: Iterable[object]) -> frozenset[str]:
    return _NONE.union(*[each.variables for each in operands if type(each) is Expression])


def fill(template: str, *operands: object) -> Expression:
    return Expression(template.format(*operands), variables_of(operands))


def listed(items: Sequence[str]) -> Expression:
    return Expression(", ".join(items), variables_of(items))


ARGS, KWARGS = Expression("args", ["args"]), Expression("kwargs", ["kwargs"])


class Statement(NamedTuple):
    line: str
    targets: Sequence[str]
    operands: frozenset[str]
    is_guard: bool


class GuardBuilder:
    """Users' values and names enter only as numbered constants, or as plain ASCII identifiers."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.constants: list[Any] = []
        self._known: dict[Any, str] = {}

    def constant(self, value: Any) -> str:
        key = (type(value), value) if type(value) in (int, str) else id(value)
        if key not in self._known:
            self._known[key] = f"c{len(self.constants)}"
            self.constants.append(value)
        return self._known[key]

    def is_constant(self, value: Any, name: str) -> bool:
        return self._known.get(id(value)) == name

    def let(self, template: str, *operands: object) -> str:
        if (value := template.format(*operands)) not in self._known:
            name = f"v{len(self.statements)}"
            self._known[value] = Expression(name, [name])
            self.statements.append(Statement(f"{name} = {value}", [name], variables_of(operands), False))
        return self._known[value]

    def unpack(self, sequence: str, count: int) -> list[str]:
        """A variable for each item. It also guards their number."""
        names = [f"v{len(self.statements)}_{position}" for position in range(count)]
        line = fill("[{}] = {}", ", ".join(names), sequence)
        self.statements.append(Statement(line, names, line.variables, True))
        return [Expression(name, [name]) for name in names]

    def require(self, template: str, *operands: object) -> None:
        if (line := f"if not ({template.format(*operands)}): raise LookupError") not in self._known:
            self._known[line] = ""
            self.statements.append(Statement(line, (), variables_of(operands), True))

    def require_same(self, name: str, value: Any) -> None:
        if name != self.constant(value):
            self.require("{} is {}", name, self.constant(value))

    def require_type(self, name: str, value: Any) -> None:
        self.require("type({}) is {}", name, self.constant(type(value)))

    def attribute(self, owner: str, name: str) -> str:
        plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return (
            self.let("{}.{}", owner, name)
            if plain
            else self.let("getattr({}, {})", owner, self.constant(name))
        )

    def item(self, container: str, key: Any) -> str:
        return self.let("{}[{}]", container, self.constant(key))

    def call(self, function: Any, *arguments: str) -> str:
        if len(arguments) == 2 and function in _INFIX:
            return self.let("{} {} {}", arguments[0], _INFIX[function], arguments[1])
        return self.let("{}({})", self.constant(function), listed(arguments))

    def only_guards(self, kept: Iterable[str]) -> list[Statement]:
        """The statements without the arithmetic that neither a guard nor the `kept` expressions use."""
        needed, live = set(variables_of(kept)), []
        for statement in reversed(self.statements):
            if statement.is_guard or not needed.isdisjoint(statement.targets):
                needed |= statement.operands
                live.append(statement)
        return live[::-1]

    def from_arguments(self, besides: Iterable[str] = ()) -> set[str]:
        """The variables that depend on the call's arguments, other than through those `besides`."""
        return self.depending_on({ARGS, KWARGS}, besides)

    def depending_on(self, variables: Iterable[str], besides: Iterable[str] = (), first: int = 0) -> set[str]:
        found, ignored = set(variables), set(besides)
        for statement in self.statements[first:]:
            if not found.isdisjoint(statement.operands):
                found.update(name for name in statement.targets if name not in ignored)
        return found
