"""Walks the tuples, lists, dicts and slices that arguments and results are nested in.

Containers may be shared, cyclic or very deep. Each is visited once, and long runs of scalars are passed over.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None), type(...), range})
_SCALARS = PLAIN | {
    np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
}
_CONTAINERS = (tuple, list, dict, slice)
LONG = 32  # items
_SAMPLED = 512


def is_named_tuple(value: Any) -> bool:
    return issubclass(type(value), tuple) and hasattr(type(value), "_fields")


def are_scalars(items: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, items))


def _parts(value: Any) -> Sequence[Any] | None:
    kind = type(value)
    if kind is tuple or kind is list:
        parts = value
    elif kind is dict:
        parts = [*value, *value.values()]
    elif kind is slice:
        return value.start, value.stop, value.step
    elif is_named_tuple(value):
        parts = tuple.__getitem__(value, slice(None))
    else:
        return None
    return () if len(parts) > LONG and are_scalars(parts) else parts


def sample(value: Any) -> list[Any]:
    """What it holds, or the first of that if there is much, so that a large argument is not walked."""
    values = [value]
    for each in values:  # which grows
        if (kind := type(each)) in (tuple, list, dict) or is_named_tuple(each):
            items = each.values() if kind is dict else each if kind is list else tuple.__iter__(each)
            values += itertools.islice(items, min(LONG, _SAMPLED - len(values)))
    return [each for each in values if type(each) not in (tuple, list, dict)]


def copied(container: Any, parts: list[Any]) -> Any:
    """A container like this one, of other parts."""
    kind = type(container)
    if kind is dict:
        return dict(zip(parts, parts[len(parts) // 2 :]))
    return parts if kind is list else slice(*parts) if kind is slice else tuple.__new__(kind, parts)


def refilled(container: Any, parts: list[Any]) -> Any:
    """The container itself with other parts, if it can be changed."""
    if type(container) is list:
        container[:] = parts
    elif type(container) is dict:
        if len(parts) != 2 * len(container) or any(map(operator.is_not, container, parts)):
            container.clear()
        container.update(copied(container, parts))
    else:
        return copied(container, parts)
    return container


def map_nested(
    value: Any,
    change: Callable[[Any], Any],
    rebuild: Callable[[Any, list[Any]], Any] = copied,
    known: Callable[[Any], Any] | None = None,
) -> Any:
    """`value` with `change` applied to what it holds. A container in which nothing changes is kept.

    A list or dict is not entered if `known` gives something to put in its place.
    """
    done: dict[int, Any] = {}
    stack: list[tuple[Any, Sequence[Any], Iterator[Any], list[Any]]] = [(None, (), iter((value,)), [])]
    while True:
        container, old, rest, new = stack[-1]
        for item in rest:
            if not issubclass(type(item), _CONTAINERS):
                new.append(change(item))
            elif id(item) in done:
                new.append(done[id(item)])
            elif known and type(item) in (list, dict) and (found := known(item)) is not None:
                new.append(found)
            elif (parts := _parts(item)) is None:
                new.append(change(item))
            else:
                done[id(item)] = item
                stack.append((item, parts, iter(parts), []))
                break
        else:
            stack.pop()
            if not stack:
                return new[0]
            if any(map(operator.is_not, old, new)):
                done[id(container)] = rebuild(container, new)
            stack[-1][3].append(done[id(container)])


def leaves(value: Any) -> list[Any]:
    found, seen, stack = [], set(), [value]
    while stack:
        item = stack.pop()
        if not issubclass(type(item), _CONTAINERS) or (parts := _parts(item)) is None:
            found.append(item)
        elif id(item) not in seen:
            seen.add(id(item))
            stack += parts[::-1]
    return found


def call_converted(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    lower: Callable[[Any], Any],
    lift: Callable[[Any], Any],
) -> Any:
    """Call a function on lowered leaves, and lift those of its result.

    Other threads may be reading the caller's lists and dicts, so those that hold such leaves are not touched
    until the call ends. They then get the changes that it has made to their stand-ins.
    """
    originals: dict[int, Any] = {}
    stand_ins: list[tuple[Any, list[Any]]] = []

    def stand_in(container: Any, parts: list[Any]) -> Any:
        made = copied(container, parts.copy())
        if type(made) in (list, dict):
            originals[id(made)] = container
            stand_ins.append((made, parts))
        return made

    def lifted(value: Any) -> Any:
        return map_nested(value, lift, known=lambda container: originals.get(id(container)))

    args, kwargs = map_nested((tuple(args), dict(kwargs)), lower, stand_in)
    try:
        return lifted(function(*args, **kwargs))
    finally:
        for made, given in stand_ins:
            parts = [*made, *made.values()] if type(made) is dict else made
            if len(parts) != len(given) or any(map(operator.is_not, parts, given)):
                refilled(originals[id(made)], list(lifted(tuple(parts))))
