"""Instructions, with the names and arguments that the `bytecode` package gives them.

Its own class checks each argument, which would take a tenth of a first call. These never change, so they
can be shared. `encoding` still has the package check each distinct one.
"""

from __future__ import annotations

import dis
from typing import Any

_ENDS = frozenset({"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"})
FINAL = _ENDS | {
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
}  # the next one does not follow
NO_ARGUMENT: Any = object()
NEW_CELL = "NEW_CELL"  # no real instruction: it puts the top of the stack into a cell


class Instr:
    """One without a `location` has that of the item before it, which may be a location by itself."""

    __slots__ = ("arg", "location", "name")

    def __init__(self, name: str, arg: Any = NO_ARGUMENT, location: Any = None) -> None:
        self.name = name
        self.arg = arg
        self.location = location

    def __repr__(self) -> str:
        return self.name if self.arg is NO_ARGUMENT else f"{self.name} {self.arg!r}"

    @property
    def lineno(self) -> int | None:
        return self.location.lineno if self.location else None

    def stack_effect(self, jump: bool | None = None) -> int:
        if self.name == NEW_CELL:
            return 0
        opcode, arg = dis.opmap[self.name], self.arg
        if arg is NO_ARGUMENT:
            return dis.stack_effect(opcode, jump=jump)
        number = arg[0] if type(arg) is tuple and opcode not in dis.hasconst else arg  # a flag, before a name
        is_number = isinstance(number, int) and opcode not in dis.hasconst
        return dis.stack_effect(opcode, number if is_number else 0, jump=jump)
