"""The Python source that repeats a trace's loads and scalar arithmetic on each call, and guards them."""

from __future__ import annotations

import keyword
import operator
import re
from typing import Any

_INFIX = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.lt: "<"}
_INFIX |= {operator.gt: ">", operator.le: "<=", operator.ge: ">=", operator.eq: "==", operator.pow: "**"}
_VARIABLE = re.compile(r"\bv\d+\b")


class Script:
    """Users' values and names enter only as numbered constants, or as plain ASCII identifiers."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self._known: dict[Any, str] = {}

    def constant(self, value: Any) -> str:
        key = (type(value), value) if type(value) in (int, str) else id(value)
        if key not in self._known:
            self._known[key] = f"c{len(self.constants)}"
            self.constants.append(value)
        return self._known[key]

    def let(self, expression: str) -> str:
        if expression not in self._known:
            self._known[expression] = f"v{len(self.lines)}"
            self.lines.append(f"v{len(self.lines)} = {expression}")
        return self._known[expression]

    def unpack(self, sequence: str, count: int) -> list[str]:
        """A variable for each item. It also guards their number."""
        names = [f"v{len(self.lines)}_{position}" for position in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {sequence}")
        return names

    def require(self, condition: str) -> None:
        line = f"if not ({condition}): raise LookupError"
        if line not in self._known:
            self._known[line] = ""
            self.lines.append(line)

    def require_same(self, name: str, value: Any) -> None:
        if name != self.constant(value):
            self.require(f"{name} is {self.constant(value)}")

    def require_type(self, name: str, value: Any) -> None:
        self.require(f"type({name}) is {self.constant(type(value))}")

    def attribute(self, owner: str, name: str) -> str:
        plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return self.let(f"{owner}.{name}" if plain else f"getattr({owner}, {self.constant(name)})")

    def item(self, container: str, key: Any) -> str:
        return self.let(f"{container}[{self.constant(key)}]")

    def call(self, function: Any, *arguments: str) -> str:
        if len(arguments) == 2 and function in _INFIX:
            return self.let(f" {_INFIX[function]} ".join(arguments))
        return self.let(f"{self.constant(function)}({', '.join(arguments)})")

    def only_guards(self, kept: str) -> list[str]:
        """The lines without the arithmetic that neither a guard nor `kept` uses."""
        needed, lines = set(_VARIABLE.findall(kept)), []
        for line in reversed(self.lines):
            if not line.startswith("v") or line.partition(" ")[0] in needed:
                needed.update(_VARIABLE.findall(line))
                lines.append(line)
        return lines[::-1]
