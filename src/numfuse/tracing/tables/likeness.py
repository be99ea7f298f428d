"""Tells at little cost whether a list may become a table. Most programs need no more of this package."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from numfuse.arrays.array import Array
from numfuse.tracing.capture.phis import is_scalar
from numfuse.tracing.classes import class_attribute, is_plain_class
from numfuse.tracing.lazy_values import slots_of
from numfuse.tracing.proxies import Proxy, StandIn

FEWEST_MEMBERS = 17
_FEWEST_ARRAYS = 65  # a loop over fewer is unrolled, which needs no copies
ITSELF = ""  # the only field of a member that is an array or a list
_LARGEST_ROW = 1024  # elements. Larger arrays take longer to gather than they can gain


def no_table(items: list[Any]) -> tuple[Hashable, ...]:
    """A hint."""
    return "no table", id(items)


def are_alike(items: list[Any], package: str) -> bool:
    if len(items) < FEWEST_MEMBERS or (kind := type(items[0])) is not type(items[-1]):
        return False
    if kind is np.ndarray:
        is_small = items[0].shape == items[-1].shape and items[0].size <= _LARGEST_ROW
        return is_small and len(items) >= _FEWEST_ARRAYS
    if kind is list:
        return all(map(is_scalar, (*items[0][:1], *items[-1][-1:])))
    if kind is not dict and not _keeps_fields_plainly(kind, package):
        return False
    first, last = (each if kind is dict else vars(each) for each in (items[0], items[-1]))
    is_small = all(each.size <= _LARGEST_ROW or each is last.get(name) for name, each in _arrays_in(first))
    return is_small and first.keys() == last.keys() and set(map(type, first)) == {str}


def are_made_alike(items: list[Any], package: str) -> bool:
    """The same, for the objects that a trace has made."""
    if len(items) < FEWEST_MEMBERS:
        return False
    first, last = (x._real if type(x) is Proxy and x._path is None else x for x in (items[0], items[-1]))
    if isinstance(first, StandIn):
        return type(first._real) is list
    return not isinstance(first, Proxy) and are_alike([first] * FEWEST_MEMBERS + [last], package)


def _keeps_fields_plainly(kind: type, package: str) -> bool:
    """Whether its instances have all their attributes in their dicts, with no code in the way."""
    if not is_plain_class(kind, package) or slots_of(kind) or not kind.__dictoffset__:
        return False
    return all(class_attribute(kind, x) is class_attribute(object, x) for x in ("__getattr__", "__setattr__"))


def _arrays_in(fields: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [(name, each) for name, each in fields.items() if type(each) in (np.ndarray, Array)]
