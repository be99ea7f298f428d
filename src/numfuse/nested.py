"""Walks the tuples, lists, dicts and slices that arguments and results are nested in."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None), type(...), range})
_SCALARS = PLAIN | {
    np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
}
_LONG = 32


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_fields")


def are_scalars(items: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, items))


def map_nested(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `value` with `change` applied to what it holds. Long runs of scalars are passed over."""
    kind = type(value)
    if kind is tuple or kind is list:
        if len(value) > _LONG and are_scalars(value):
            return value
        return kind([map_nested(item, change) for item in value])
    if kind is dict:
        return {key: map_nested(item, change) for key, item in value.items()}
    if kind is slice:
        return slice(*map_nested((value.start, value.stop, value.step), change))
    if is_named_tuple(value):
        return tuple.__new__(kind, [map_nested(item, change) for item in value])
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(value, found.append)
    return found
