"""A long outside dict of numbers, which a loop reads by ints or by tuples of them that it computes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.checks import expect
from numfuse.arrays.numpy.indexing import pick
from numfuse.arrays.operands import as_typed
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.ops.dtypes import I64
from numfuse.tracing.capture import items as item_rows
from numfuse.tracing.capture.items import Schema, schema_of
from numfuse.tracing.tables.columns import are_numbers
from numfuse.tracing.tables.transfers import gather_numbers

_SPARSE = 16  # places in the box around the keys, for each of them
_INTS = frozenset({int, np.int64})


def look_up(table: dict[Any, Any], path: str, name: str, key: Any, *default: Any) -> Any:
    """`__getitem__`, `get` or `__contains__`. Other keys and values give `NotImplemented`."""
    tracer: Any = current.get()
    guards, parts, values = tracer.guards, key if type(key) is tuple else (key,), [*table.values()]
    rank, schema = len(parts) * (type(key) is tuple), Schema((frozenset(map(type, values)),))
    kinds = schema_of([key])
    has_default = name != "get" or (default and schema_of(default) and type(default[0]) is not tuple)
    if not kinds or not all(each <= _INTS for each in kinds.kinds) or not has_default:
        return NotImplemented
    if not are_numbers(values) or (arrays := _gather(table, rank, schema)) is None:
        return NotImplemented
    paths = guards.unpack(guards.call(_gather, path, str(rank), guards.constant(schema)), len(arrays))
    corner, places, *columns = map(tracer.wrapper.wrap, arrays, paths)
    tracer.effects.containers.converted += [columns[0].dims] * (3 + 2 * rank)
    with varying.composing(parts):
        numbers = (unions.evaluate(int, [each], {}) if varying.varies(each) else each for each in parts)
        steps = [as_typed(number, I64) - corner[axis] for axis, number in enumerate(numbers)]
        tests = [(step >= 0) & (step < extent) for step, extent in zip(steps, places.dims)]
        is_inside = functools.reduce(operator.and_, tests)
        for step in steps:
            places = pick(places, 0, xp.where(is_inside, step, 0))
        is_found = is_inside & (places >= 0)
        if name == "__contains__":
            return varying.number_of(is_found)
        by_column = dict(zip(dict(schema.columns()), columns))
        value = item_rows.load(schema, by_column, xp.maximum(places, 0))
        if name == "get":
            return unions.choose(is_found, value, *default)
        expect(is_found)
        return value


def _gather(table: dict[Any, Any], rank: int, schema: Schema) -> Sequence[Any] | None:
    """The lowest corner of the keys, the position of each from there or -1, and the values' columns."""
    keys = [*table] if rank else [*zip(table)]
    if set(map(type, keys)) != {tuple} or set(map(len, keys)) != {rank or 1}:
        return None
    if not _INTS.issuperset(map(type, functools.reduce(operator.iadd, keys, []))):
        return None
    if (points := np.array(keys)).dtype != I64:
        return None
    corner = points.min(0)
    shape = [high - low + 1 for high, low in zip(points.max(0).tolist(), corner.tolist())]
    if math.prod(shape) > _SPARSE * len(keys) or not (columns := gather_numbers([*table.values()], schema)):
        return None
    places = np.full(shape, -1, I64)
    places[tuple((points - corner).T)] = np.arange(len(keys))
    return corner, places, *columns
