"""A column of the members' small arrays. Loading one lends a view of its row, and rebinding it copies.

In Python, rebinding shares the new array and leaves the old one as it was. So the table is given up where
that would show: if a view is used after its column was rebound, if an array that was stored is also written,
stored again or kept, and if a view outlives the call.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numfuse.arrays import repetition
from numfuse.arrays.array import Array, Cell
from numfuse.arrays.operands import as_array
from numfuse.arrays.primitives import assign, copy
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.graph.layout import is_contiguous
from numfuse.graph.nodes import Node
from numfuse.tracing.capture.phis import is_array
from numfuse.tracing.proxies import Indexed
from numfuse.tracing.tables import transfers
from numfuse.tracing.tables.columns import Column, Owner


@dataclass
class _Loan:
    view: Array
    index: Any
    regions: list[Any]  # that were open
    loops: list[Any]  # that have begun since, and have used it


class ArrayColumn(Column):
    def __init__(self, table: Owner, name: str, values: list[Any]) -> None:
        super().__init__(table, name, values)
        self._rows_path = self.guards.call(transfers.gather_arrays, self.path)
        self.guards.require("{} is not None", self._rows_path)
        if (rows := transfers.gather_arrays(values)) is None:
            table.give_up()
        self.rows = table.wrap(rows, self._rows_path)
        if type(self.rows) is not Array:
            table.give_up()
        self._regions = current.get().capture.regions  # type: ignore[attr-defined]
        self._loans: dict[Node, _Loan] = {}  # the valid ones, by the node of their position
        self.taken: weakref.WeakKeyDictionary[Cell, Any] = weakref.WeakKeyDictionary()  # and at which index
        self.detached: set[Cell] = set()  # copies that stand for arrays which the members have let go of
        self._is_written = self._is_rebinding = False
        self._history: list[Array] = []  # whether each row has been rebound, and what it held until then
        self._history_paths: list[str] = []

    def load(self, member: Indexed) -> Array:
        view = repetition.window_at(self.rows, 0, position := copy(self.table.position(member)))
        self._loans[position.cell.value] = _Loan(view, member.index, [*self._regions.open], [])
        return view

    def before_access(self, positions: Sequence[Node], is_write: bool) -> None:
        if self._is_rebinding:
            return
        if not (loan := self._loans.get(positions[0])) or (is_write and self.taken):
            self.table.give_up()
        loan.loops += [each for each in self._regions.open if each.is_loop and each not in loan.regions]
        if is_write:
            self.table.before_store(self.name)
            self._is_written = True

    def store(self, member: Indexed, value: Any) -> None:
        own = [each for each in self._loans.values() if each.index is member.index]
        if any(each.view is value for each in own):  # as after `self.x += dx`
            return
        if any(loop in self._regions.open for each in self._loans.values() for loop in each.loops):
            self.table.give_up()  # the next round would use that view again
        self._take(value, member.index)
        self.table.before_store(self.name)
        self._is_rebinding = True
        try:
            for loan in own:
                if loan.regions == self._regions.open:
                    self._detach(loan.view)
            self._rebind(self.table.position(member), value)
        finally:
            self._is_rebinding = False
        self._loans.clear()

    def _take(self, value: Any, index: Any) -> None:
        """It has to be new in this round, or else several members could come to share it."""
        rows, aliases = self.rows, self._regions.aliases
        if not is_array(value) or (value.dtype, value.dims) != (rows.dtype, rows.dims[1:]):
            self.table.give_up()
        if not value.writeable or not is_contiguous(value.layout, value.itemsize) or aliases.of(value.cell):
            self.table.give_up()
        older = next((each.before.cells for each in reversed(self._regions.open) if each.is_loop), ())
        is_held = current.get().effects.containers.tables.is_held  # type: ignore[attr-defined]
        for cell in aliases.lineage(value.cell):
            is_again = cell in self.taken and self.taken[cell] is index  # as when an arm is recorded anew
            if cell.fixed or cell in older or (is_held(cell) and not is_again):
                self.table.give_up()
            self.taken[cell] = index

    def _detach(self, view: Array) -> None:
        """What holds the view goes on with the old values, as in `old = self.a; self.a = new`."""
        kept = copy(view)
        view.cell, view.layout = kept.cell, kept.layout
        self.detached.add(kept.cell)

    def _rebind(self, position: Array, value: Array) -> None:
        if not self._history:
            guards, rows = self.guards, self._rows_path
            marks = guards.let("{}(len({}), bool)", guards.constant(np.zeros), rows)
            self._history_paths = [marks, guards.let("{}.copy()", rows)]
            arrays = np.zeros(len(self.values), bool), np.array(self.values)
            self._history = [*map(self.table.wrap, arrays, self._history_paths)]
        row, is_rebound, last = (repetition.window_at(x, 0, position) for x in (self.rows, *self._history))
        assign(last, xp.where(is_rebound, last, row))
        assign(is_rebound, as_array(True))
        assign(row, value)

    def finish(self) -> None:
        if self._is_written and self.taken:  # a later round may write it through the member
            self.table.give_up()

    def commit(self) -> Iterator[str]:
        if self._is_written:
            yield self._call(transfers.write_back, self.path, self._rows_path, *self._history_paths)
        if self._history:
            arguments = self.table.dicts, self.key, self._rows_path, self._history_paths[0]
            yield self._call(transfers.rebind, *arguments)
