"""Guards the user's classes, and ends the trace where one of their special methods would run unhooked.

Named tuples, enums' members and classes reach the traced code as they are, with no proxy around them.
"""

from __future__ import annotations

from typing import Any

from numfuse.tracing.callables import is_users
from numfuse.tracing.classes import FORMATTING, PERVASIVE, holds_overrides, open_bases, overrides
from numfuse.tracing.trace.context import Trace


class ClassGuards:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.has_overrides = False  # the traced code holds such a value that has special methods of its own
        self._guarded: set[int] = set()

    def guard(self, kind: type) -> None:
        """What the class lacks counts too: Python would call a new operator, or find a new default."""
        guards = self._trace.guards
        for base in open_bases(kind) if id(kind) not in self._guarded else ():
            if is_users(base, self._trace.package):
                guards.require("len({}) == {}", guards.constant(vars(base)), len(vars(base)))
        self._guarded.add(id(kind))

    def admit(self, value: Any) -> Any:
        """`value`, which the traced code is about to get without a proxy."""
        self.guard(type(value))
        if special := overrides(value):
            self.has_overrides = True
            if hidden := special & PERVASIVE:
                self._trace.restart(f"{type(value).__name__} has a {min(hidden)} of its own")
        return value

    def require_inert(self, value: Any) -> Any:
        """`value`, which is about to be used in ways that no hook sees."""
        if self.has_overrides and holds_overrides(value):
            self._trace.restart("an operator of a named tuple, an enum or a class would run unseen")
        return value

    def use(self, value: Any, names: frozenset[str]) -> None:
        """Python is about to call those special methods of `value`."""
        if self.has_overrides:
            if special := names & overrides(value):
                self._trace.restart(f"{type(value).__name__} has a {min(special)} of its own")
            if names is FORMATTING and isinstance(value, tuple | list | dict | set):
                self.require_inert(value)
