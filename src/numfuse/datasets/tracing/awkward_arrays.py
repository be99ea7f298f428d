"""Stand-ins for Awkward's arrays: flat lazy arrays, with masks for what has been selected or is None.

Nothing is ever packed, so all the work is element-wise, but for `ListGroup.spread` and `ListGroup.fold`. What
these cannot express ends the trace, and Awkward itself then runs the function on a resident dataset.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import awkward
import numpy as np

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.checks import require
from numfuse.arrays.primitives import copy
from numfuse.arrays.rules import name_of, xp
from numfuse.arrays.symbols import specialise
from numfuse.datasets.io.columns import ColumnType
from numfuse.datasets.io.lists import Lists
from numfuse.datasets.tracing.list_groups import ListGroup, both
from numfuse.datasets.tracing.operands import (
    EMPTY,
    are_equal,
    is_integer,
    is_number,
    refuse,
    tracer,
    ufunc_of,
)
from numfuse.datasets.tracing.operators import operator_of
from numfuse.datasets.tracing.planner import DatasetPlanner
from numfuse.datasets.tracing.row_lists import RowList
from numfuse.datasets.tracing.selected_items import selected_lists
from numfuse.tracing.argument_protocol import Foreign

_FURTHEST = 16  # each step into lists that have been selected from takes a fold


class Box(enum.IntEnum):
    """Whether each row is a list of its one value, which is then what may be None."""

    NONE = 0
    REGULAR = 1  # as `keepdims` leaves it
    VAR = 2  # as picking from lists leaves it


class Parts(NamedTuple):
    """A mask that is None holds everywhere."""

    values: Array  # of each item if it has lists, and otherwise of each row
    group: ListGroup | None = None
    kept: Array | None = None  # the items that have been selected
    rows: Array | None = None  # the rows that have been selected
    present: Array | None = None  # the rows that are not None
    box: Box = Box.NONE
    found_in: tuple[Parts, Array] | None = (
        None  # of a boxed index: the lists, and its positions among all items
    )

    @property
    def counted(self) -> Array | None:
        """Which of the values are in the array."""
        rows = both(self.rows, self.present)
        return (
            rows if self.group is None else both(self.kept, None if rows is None else self.group.spread(rows))
        )


class AwkwardArray(Foreign):
    __slots__ = ("_flat",)

    def __init__(self, parts: Parts | Callable[[], Parts]) -> None:
        """A function gives the parts on demand, so that a column costs nothing until it is used."""
        super().__init__(tracer().objects, EMPTY, None)
        self._flat = parts

    @property
    def flat(self) -> Parts:
        return self._flat() if callable(self._flat) else self._flat

    def __getattr__(self, name: str) -> Any:
        refuse(name)

    def concrete(self) -> NoReturn:
        refuse("this use")

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return operate(function, args)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        if name == "__iter__":
            return _one_by_one(*self.by_position())
        if name == "__len__":
            return int(self.length())
        if name == "to_numpy" and not args:
            return to_numpy(self)
        function, operands = operator_of(name, self, args) or refuse(name)
        return operate(function, operands)

    def length(self) -> Any:
        parts = self.flat
        if parts.rows is not None:
            return int(parts.rows.sum())
        return tracer().symbols.extent((parts.group.counts if parts.group else parts.values).dims[0])

    def by_position(self) -> tuple[Any, Callable[[Any], Any]]:
        parts = _for_loops(self.flat)
        return (parts.group.counts if parts.group else parts.values).dims[0], functools.partial(_row, parts)

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        values, group, kept, rows, present, box, _ = self.flat
        arrays = (values, group.counts if group else None, kept, rows, present)
        return f"{constant(_assembled)}({', '.join(map(emit, arrays))}, {int(box)})"


def column(group: ListGroup, name: Any, kind: ColumnType) -> AwkwardArray:
    return AwkwardArray(lambda: Parts(group.items_of(name, kind), group))


def _assembled(values: Any, counts: Any, kept: Any, rows: Any, present: Any, box: int) -> Any:
    """The real array, from its parts."""
    if counts is None:
        layout: Any = awkward.contents.NumpyArray(values if kept is None else values.compress(kept))
    else:
        lists = Lists.of(counts, values) if kept is None else selected_lists(values, counts, kept)
        items = awkward.contents.NumpyArray(lists.values)
        layout = awkward.contents.ListOffsetArray(awkward.index.Index64(lists.offsets), items)
    if present is not None:
        layout = awkward.contents.ByteMaskedArray(awkward.index.Index8(present.view(np.int8)), layout, True)
    array = awkward.Array(awkward.contents.RegularArray(layout, 1) if box else layout)
    array = awkward.from_regular(array) if box == Box.VAR else array
    return array if rows is None else array[rows]


def parts_of(value: Any) -> Parts:
    """NumPy's vectors mix with Awkward's arrays."""
    if type(value) is AwkwardArray:
        return value.flat
    if type(value) is Selection and value.values.ndim == 1:
        return Parts(value.values, rows=value.mask)
    if type(value) is Array and value.ndim == 2 and value.dims[1] == 1:
        return Parts(copy(value[:, 0]), box=Box.REGULAR)
    if type(value) is not Array or value.ndim != 1:
        refuse("an operand that is no whole column, vector or number")
    return Parts(copy(value))


def to_numpy(value: Any) -> Any:
    if type(value) is not AwkwardArray:
        return value
    values, group, _, rows, present, box, _ = value.flat
    if group or present is not None or box:
        refuse("making a NumPy array of lists, or of what may be None,")
    return copy(values) if rows is None else values[rows]


def _require_same_rows(first: Parts, other: Parts) -> None:
    shapes = [(each.group.counts if each.group else each.values).dims for each in (first, other)]
    if shapes[0] != shapes[1] or not are_equal(first.rows, other.rows):
        refuse("combining arrays whose rows have been selected in different ways")


def _require_same_items(first: Parts, other: Parts) -> None:
    if first.group is not other.group or not are_equal(first.kept, other.kept):
        refuse("combining lists that may differ in length")


# Element by element


def broadcast(operands: Sequence[Any]) -> tuple[list[Any], Parts]:
    """The operands' values side by side, and the parts that a result has besides its values."""
    arrays = {k: parts_of(x) for k, x in enumerate(operands) if not is_number(x)}
    first = next((each for each in arrays.values() if each.group), None) or next(iter(arrays.values()))
    values = list(operands)
    for position, each in arrays.items():
        _require_same_rows(first, each)
        if each.group:
            _require_same_items(first, each)
        elif first.group and each.box and each.present is not None:
            refuse("a list with None among its items")
        values[position] = first.group.spread(each.values) if first.group and not each.group else each.values
    box = Box.NONE if first.group else max(each.box for each in arrays.values())
    if box and any(not x.box and (box == Box.REGULAR or x.present is not None) for x in arrays.values()):
        refuse("combining a vector with lists of one item")
    present = both(*(each.present for each in arrays.values()))
    return values, first._replace(present=present, box=box, found_in=None)


def elementwise(function: Any, operands: Sequence[Any]) -> Any:
    values, parts = broadcast(operands)
    if function is np.power and type(values[1]) is Array and values[1].dtype.kind == "i":
        counted = parts.counted  # a negative power of an integer raises
        values[1] = values[1] if counted is None else xp.where(counted, values[1], 0)
    result = tracer().invoke(function, values, {})
    if type(result) is tuple:
        return tuple(AwkwardArray(parts._replace(values=each)) for each in result)
    return AwkwardArray(parts._replace(values=result))


def operate(function: Any, args: Sequence[Any]) -> Any:
    """One of Python's operators."""
    if function is operator.getitem and type(args[0]) is AwkwardArray:
        return _subscript(args[0].flat, args[1])
    if ufunc := ufunc_of(function):
        return elementwise(ufunc, args)
    if type(args[0]) is AwkwardArray or function not in (operator.getitem, operator.setitem):
        refuse(name_of(function))
    return function(*map(to_numpy, args))


# Subscripts


def _subscript(parts: Parts, key: Any) -> Any:
    if type(key) is tuple and len(key) == 2 and (parts.group or parts.box):
        if not _is_everything(key[0]):
            if is_integer(key[0]):
                return _row(parts, key[0])[key[1]]
            parts = _selected(parts, parts_of(key[0]))
        return AwkwardArray(_within_lists(parts, key[1]))
    if (
        type(key) is tuple
        and len(key) == 2
        and _is_everything(key[0])
        and key[1] is None
        and parts.present is None
    ):
        return AwkwardArray(parts._replace(box=Box.REGULAR))
    if is_integer(key):
        return _row(parts, key)
    return AwkwardArray(parts if _is_everything(key) else _selected(parts, parts_of(key)))


def _is_everything(key: Any) -> bool:
    return key is ... or (type(key) is slice and key.start is key.stop is key.step is None)


def _selected(parts: Parts, key: Parts) -> Parts:
    _require_same_rows(parts, key)
    if key.found_in and parts.group and parts.present is None:
        lists, position = key.found_in
        _require_same_items(parts, lists)
        return Parts(parts.group.pick(parts.values, position), None, None, parts.rows, key.present, Box.VAR)
    if key.values.dtype.kind != "b" or key.box or (parts.box and key.present is not None):
        refuse("this subscript")
    present = both(parts.present, key.present)
    if key.group:
        _require_same_items(parts, key)
        return parts._replace(kept=both(parts.kept, key.values), present=present)
    passes = key.values if key.present is None else key.values | ~key.present  # None selects None
    return parts._replace(rows=both(parts.rows, passes), present=present, found_in=None)


def _within_lists(parts: Parts, key: Any) -> Parts:
    group = parts.group
    if group is None:
        if not is_integer(key) or specialise(key) not in (0, -1):
            refuse("this subscript")
        return parts._replace(box=Box.NONE, found_in=None)
    if type(key) is slice and key.step is None:
        kept = parts.kept
        for bound, keeps in ((key.start, operator.ge), (key.stop, operator.lt)):
            if bound is not None:
                kept = both(kept, keeps(group.positions, group.spread(_position(parts, bound))))
        return parts._replace(kept=kept)
    position, rows = _position(parts, key), both(parts.rows, parts.present)
    fits = group.has(position) if rows is None else group.has(position) | ~rows
    require(fits, IndexError, f"index {specialise(key)} is out of range for a list that is too short")
    return Parts(group.pick(parts.values, position), None, None, parts.rows, parts.present)


def _position(parts: Parts, index: Any) -> Array:
    assert parts.group
    if type(index) is Array or not is_integer(index):
        refuse("this subscript")
    if abs(index := int(specialise(index))) > _FURTHEST and parts.kept is not None:
        refuse(f"an index beyond {_FURTHEST} into lists that have been selected from")
    return parts.group.position_of(index, parts.kept)


# Loops over rows and items


def _for_loops(parts: Parts) -> Parts:
    if isinstance(planner := tracer().planner, DatasetPlanner):
        planner.take_whole("it takes single rows of an Awkward array")
    if parts.box or any(mask is not None for mask in (parts.kept, parts.rows, parts.present)):
        refuse("taking single rows of a selection")
    return parts


def _row(parts: Parts, index: Any) -> Any:
    values, group, *_ = _for_loops(parts)
    return values[index] if group is None else RowList.of(values, group.starts[index], group.counts[index])


def _one_by_one(count: Any, item: Callable[[Any], Any]) -> Any:
    return map(item, range(int(count)))
