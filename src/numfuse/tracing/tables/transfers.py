"""What a replay does in Python: it gathers columns from the members' dicts, and scatters them back.

Each function that gathers gives None if the values are not of the kinds that the trace has seen.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numfuse.arrays.unions import KINDS
from numfuse.backends.cpu.runtime.layouts import ARRAY_DATA
from numfuse.tracing.capture.items import Schema, rebuilt
from numfuse.tracing.tables.likeness import ITSELF

Dicts = Sequence[dict[str, Any]]
_pointer_at = ctypes.c_size_t.from_address
_form = operator.attrgetter("dtype", "shape", "strides", "flags.writeable")


def dicts_of(members: list[Any], kind: type, names: frozenset[str]) -> Dicts | None:
    """A list of numbers stands for itself."""
    if set(map(type, members)) != {kind}:
        return None
    if kind is np.ndarray:
        return [{ITSELF: each} for each in members]
    dicts: list[Any] = members if kind in (dict, list) else [*map(vars, members)]
    are_alike = kind is list or all(map(names.__eq__, map(frozenset, dicts)))
    return dicts if are_alike and len(set(map(id, dicts))) == len(dicts) else None


def values_of(dicts: Dicts, name: str) -> list[Any]:
    return [each[name] for each in dicts]


def items_in(dicts: Sequence[Any], name: str) -> list[Any]:
    return functools.reduce(operator.iadd, dicts, [])


def count_in(rows: Sequence[Any]) -> int:
    return sum(map(len, rows))


def width_of(rows: Sequence[Any]) -> int:
    """0 if their lengths differ."""
    return len(rows[0]) if len(set(map(len, rows))) == 1 else 0


def starts_of(rows: Sequence[Any]) -> Any:
    return np.cumsum([0, *map(len, rows)])


def are_one(values: list[Any]) -> bool:
    return len(set(map(id, values))) == 1


def are_apart(tables: Sequence[Dicts], others: Sequence[Any]) -> bool:
    """Whether no member's dict is in two tables, or among those that the trace reaches in other ways."""
    ids = {id(each) for dicts in tables for each in dicts}
    return len(ids) == sum(map(len, tables)) and ids.isdisjoint(map(id, others))


def have_own_memory(columns: Sequence[list[Any]], others: Sequence[Any]) -> bool:
    """Whether the members' arrays overlap neither each other nor the call's other arrays."""
    starts = np.array([_pointer_at(id(x) + ARRAY_DATA).value for each in columns for x in each], np.uint64)
    sizes = np.repeat([each[0].nbytes for each in columns], [*map(len, columns)]).astype(np.uint64)
    order = starts.argsort()
    starts, ends = starts[order], (starts + sizes)[order]
    bounds = np.array([byte_bounds(each) for each in others], np.uint64).reshape(-1, 2)
    is_reached = ends.searchsorted(bounds[:, 0], "right") < starts.searchsorted(bounds[:, 1])
    return not (ends[:-1] > starts[1:]).any() and not is_reached.any()


def gather_numbers(values: list[Any], schema: Schema) -> list[Any] | None:
    if not schema.kinds[0].issuperset(found := set(map(type, values))):
        return None

    def column(dtype: Any, is_tag: bool) -> Any:
        if is_tag:
            tags = {each: KINDS.index(each) for each in found}
            return np.fromiter(map(tags.get, map(type, values)), dtype, len(values))
        own = {each for each in found if np.dtype(each) == dtype}
        numbers = values if own == found else [x if type(x) in own else 0 for x in values]
        return np.fromiter(numbers, dtype, len(values))

    try:
        return [column(dtype, key[1] is None) for key, dtype in schema.columns()]
    except OverflowError:
        return None


def gather_labels(values: list[Any], codes: Mapping[Any, int]) -> Any:
    is_known = set(map(type, values)) <= set(map(type, codes))
    found = [codes.get(each, -1) for each in values] if is_known else [-1]
    is_exact = min(found) >= 0 and [*map(type, values)] == [*map([*map(type, codes)].__getitem__, found)]
    return np.array(found, np.int64) if is_exact else None


def gather_arrays(values: list[Any]) -> Any:
    are_alike = set(map(type, values)) == {np.ndarray} and len(set(map(_form, values))) == 1
    is_plain = are_alike and (first := values[0]).flags.c_contiguous and first.flags.writeable
    return np.array(values) if is_plain and first.dtype.isnative and first.ndim and first.size else None


def scatter_numbers(dicts: Dicts, name: str, schema: Schema, *columns: Any) -> None:
    for each, value in zip(dicts, rebuilt(schema, 0, *columns)):
        each[name] = value


def scatter_items(dicts: Sequence[Any], name: str, schema: Schema, *columns: Any) -> None:
    items, start = rebuilt(schema, 0, *columns), 0
    for row in dicts:
        row[:] = items[start : (start := start + len(row))]


def scatter_labels(dicts: Dicts, name: str, labels: Sequence[Any], codes: Any) -> None:
    for each, code in zip(dicts, codes.tolist()):
        each[name] = labels[code]


def write_back(arrays: list[Any], rows: Any, is_rebound: Any = None, last_rows: Any = None) -> None:
    """An array that its member has let go of keeps what was written into it until then."""
    if is_rebound is not None:
        rows = np.where(is_rebound, last_rows.T, rows.T).T
    for array, row in zip(arrays, rows):
        array[...] = row


def rebind(dicts: Dicts, name: str, rows: Any, is_rebound: Any) -> None:
    for position in np.flatnonzero(is_rebound).tolist():
        dicts[position][name] = rows[position].copy()
