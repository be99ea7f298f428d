"""Numbers, or tuples of them, as the rows of arrays. Each keeps its own type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.arrays import repetition, unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array, as_typed
from numfuse.arrays.primitives import assign, cast
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import is_union, is_varying
from numfuse.graph.indices import Index
from numfuse.ops.dtypes import CANONICAL, I64, DType
from numfuse.tracing.capture.phis import is_scalar
from numfuse.tracing.capture.refusals import Refusal

Column = tuple[int, DType | None]  # a place in the tuple, and a dtype; or None, for the tags of that place
Columns = Mapping[Column, Array]
_TAGS = np.dtype(np.int8)


class Schema(NamedTuple):
    """The types that each place of an item may have. With no places, no item has been seen yet."""

    kinds: tuple[frozenset[type], ...] = ()
    is_tuple: bool = False

    def joined(self, other: Schema | None) -> Schema | None:
        if other is None or not self.kinds or not other.kinds:
            return self if other is not None and self.kinds else other
        if (len(self.kinds), self.is_tuple) != (len(other.kinds), other.is_tuple):
            return None
        return self._replace(kinds=tuple(map(frozenset.union, self.kinds, other.kinds)))

    def columns(self) -> Iterator[tuple[Column, DType]]:
        for place, kinds in enumerate(self.kinds):
            dtypes = dict.fromkeys(_dtype(kind) for kind in _in_order(kinds))
            yield from (((place, dtype), dtype) for dtype in dtypes)
            if len(kinds) > 1:
                yield (place, None), _TAGS

    def parts(self, item: Any) -> Sequence[Any]:
        return item if self.is_tuple else (item,)


def _dtype(kind: type) -> DType:
    return CANONICAL[np.dtype(kind)]


def _in_order(kinds: Iterable[type]) -> list[type]:
    return sorted(kinds, key=unions.KINDS.index)


def schema_of(items: Iterable[Any]) -> Schema | None:
    """None unless they are all numbers, or all tuples of as many."""
    schema: Schema | None = Schema()
    # A long list of constants has few types.
    for item in {type(x) if type(x) in unions.KINDS else id(x): x for x in items}.values():
        parts = item if type(item) is tuple else (item,)
        if schema is None or not parts or not all(map(is_scalar, parts)):
            return None
        kinds = tuple(frozenset(unions.options_of(part)) for part in parts)
        is_known = all(each.issubset(unions.KINDS) for each in kinds)
        schema = schema.joined(Schema(kinds, type(item) is tuple) if is_known else None)
    return schema


def load(schema: Schema, columns: Columns, position: Array) -> Any:
    def part(place: int, kinds: frozenset[type]) -> Any:
        found = {key[1]: repetition.load(each, position) for key, each in columns.items() if key[0] == place}
        options = {kind: found[_dtype(kind)] for kind in _in_order(kinds)}
        options |= {kind: varying.number_of(x) for kind, x in options.items() if kind in varying.DTYPES}  # type: ignore[misc]
        if len(options) == 1:
            return options.popitem()[1]
        tag = varying.number_of(cast(found[None], I64), Index.between(-128, 127))
        return unions.union(tag, options, _in_order(kinds)[-1] if len(found) == 2 else None)

    parts = tuple(part(*each) for each in enumerate(schema.kinds))
    return parts if schema.is_tuple else parts[0] if parts else 0  # there is none, so this is never used


def store(schema: Schema, columns: Columns, position: Array, item: Any) -> None:
    for (place, dtype), column in columns.items():
        if (value := value_in(dtype, schema.parts(item)[place])) is not None:
            assign(repetition.window_at(column, 0, position), as_typed(value, column.dtype))


def value_in(dtype: DType | None, number: Any) -> Any:
    """What that column holds for the number, or None if it does not matter."""
    if dtype is None:
        return unions.tag_of(number)
    found = [(kind, x) for kind, x in unions.options_of(number).items() if _dtype(kind) == dtype]
    if len(found) < 2:
        return found[0][1] if found else None
    if number.twin is not None and number.twin.dtype == dtype:
        return number.twin
    (kind, one), (_, other) = found
    return xp.where(
        as_array(number.tag) == unions.KINDS.index(kind), as_typed(one, dtype), as_typed(other, dtype)
    )


def are_known(schema: Schema, items: Iterable[Any]) -> bool:
    """Whether they all have their values before the program runs."""
    return not any(
        is_varying(x) or is_union(x) or type(x) is Array for item in items for x in schema.parts(item)
    )


def known_columns(schema: Schema, items: Sequence[Any]) -> dict[Column, Array]:
    """Read-only arrays, for which nothing is recorded."""
    evaluate: Callable[..., Any] = current.get().symbols.evaluate
    columns = {}
    for (place, key), dtype in schema.columns():
        values = (value_in(key, schema.parts(item)[place]) for item in items)
        try:
            columns[place, key] = evaluate(_frozen, [0 if x is None else x for x in values], dtype)
        except OverflowError:
            raise Refusal("a list has an int beyond 64 bits") from None
    return columns


def _frozen(values: list[Any], dtype: DType) -> np.ndarray[Any, Any]:
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def rebuilt(schema: Schema, start: int, *arrays: Any) -> list[Any]:
    """The real list, from the real columns."""
    columns, parts = {key: array[start:] for (key, _), array in zip(schema.columns(), arrays)}, []
    for place, kinds in enumerate(schema.kinds):
        tags = columns[place, None] if len(kinds) > 1 else None
        present = [k for k in kinds if tags is None or (tags == unions.KINDS.index(k)).any()]
        options = {
            unions.KINDS.index(kind): (np.ndarray.tolist if kind in varying.DTYPES else list)(
                columns[place, _dtype(kind)]
            )
            for kind in present
        }
        if len(options) == 1:
            parts.append(options.popitem()[1])
        else:
            parts.append([options[tag][k] for k, tag in enumerate(tags.tolist())])  # type: ignore[union-attr]
    return list(zip(*parts)) if schema.is_tuple else parts[0] if parts else []
