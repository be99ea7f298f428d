"""The parts that follow a trace's stores, and what a call has to do about them if it raises."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

from numfuse.arrays.array import Cell
from numfuse.arrays.checks import can_fail
from numfuse.arrays.symbols import Symbol, is_varying
from numfuse.graph.nodes import Node
from numfuse.nested import PLAIN
from numfuse.tracing.effects import containers
from numfuse.tracing.effects.attributes import Attributes
from numfuse.tracing.effects.commit import Commit
from numfuse.tracing.effects.locations import Locations
from numfuse.tracing.effects.log import Log
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.wrapping import Wrapper


class Effects:
    def __init__(self, trace: Trace, wrapper: Wrapper, hints: Collection[Hashable]) -> None:
        self._guards, self._wrapper = trace.guards, wrapper
        self.locations = Locations(trace.guards)
        self.log = Log(trace, hints, wrapper.paths)
        self.attributes = Attributes(trace.guards, wrapper, self.locations)
        self.containers = containers.Containers(trace, wrapper, self.locations, self.log)
        self.written_before_checks: set[Cell] = set()
        self._at_checks: set[tuple[str, ...] | None] = set()  # what would have to be committed at each
        self._written: set[Cell] = set()
        self._since_check: list[Cell] = []

    def before_write(self, cell: Cell) -> None:
        if tables := self.containers.tables:
            tables.before_write(cell)
        self._written.add(cell)
        self._since_check.append(cell)

    def before_check(self, step: Node) -> None:
        self.written_before_checks.update(self._since_check)
        self._since_check.clear()
        if self.stores_before_errors is not None and can_fail([step]):
            # An arm that raises has left the log as it found it by the time that its check is added.
            tables = self.containers.tables
            is_exact = not self.log.has_store_in_region and not (tables and tables.is_changed)
            try:
                self._at_checks.add(tuple(self.commit(self._known_to_guards)) if is_exact else None)
            except LookupError:
                self._at_checks.add(None)

    @property
    def stores_before_errors(self) -> tuple[str, ...] | None:
        """The source that makes them, if they are the same for all errors and need no result of the call.

        If not, a call that raises is undone and repeated as plain Python.
        """
        return next(iter(self._at_checks), ()) if len(self._at_checks) <= 1 else None

    def _known_to_guards(self, value: Any) -> str:
        if type(value) is Symbol and not is_varying(value):
            return value.name
        return self._guards.constant(value) if type(value) in PLAIN else self._wrapper.paths[id(value)]

    def held(self) -> list[Any]:
        """What the user's code may have loaded from the log. That is never a tail."""
        slots = self.log.slots.items()
        return [value for key, value in slots if not (type(key) is containers.Container and key.has_tail)]

    def finish(self) -> None:
        self.containers.finish()
        self.log.check_selections(self._written)
        self.log.find_counters()
        self.locations.guard_distinct()
        if tables := self.containers.tables:
            tables.finish(self._written, self.locations.containers)

    def commit(self, emit: Callable[[Any], str]) -> list[str]:
        lines, tables = Commit(self._guards, self.locations, self.log, emit).lines(), self.containers.tables
        return lines + tables.commit() if tables else lines
