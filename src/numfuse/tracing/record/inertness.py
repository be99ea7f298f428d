"""Tells *inert* values, whose use runs no code without hooks, from those that may run foreign code."""

from __future__ import annotations

import enum
import functools
import gc
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.operands import REAL_ARRAYS
from numfuse.tracing import callables
from numfuse.tracing.arguments import SCALARS
from numfuse.tracing.bytecode.hooks import Hooks
from numfuse.tracing.classes import overrides
from numfuse.tracing.lazy_values import LazyMethod
from numfuse.tracing.record.collector import Collector

ARRAYS = frozenset({Array, Selection, *REAL_ARRAYS})
CONTAINERS = frozenset({list, tuple, dict, set, frozenset, str})
DICT_VIEWS = frozenset(map(type, ({}.keys(), {}.values(), {}.items())))
_SAMPLES: tuple[Any, ...] = ([], {}, {}.values(), {}.items(), (), set(), "", "\u20ac", range(0))
_SIMPLE_ITERATORS = frozenset({np.ndindex, *(type(iter(sample)) for sample in _SAMPLES)})
_SIMPLE_ITERATORS |= {type(reversed(sample)) for sample in _SAMPLES[:4]}
INERT = SCALARS | ARRAYS | CONTAINERS | DICT_VIEWS | _SIMPLE_ITERATORS | {slice, types.FunctionType}
_ADAPTERS = frozenset(
    {type(iter(np.empty(0))), *(each for each in callables.ITERATORS if type(each) is type)}
)


def is_inert(value: Any, hooks: Hooks) -> bool:
    kind = type(value)
    if kind in INERT or kind is LazyMethod:
        return True
    if kind is types.GeneratorType:
        return any(constant is hooks.emit for constant in value.gi_code.co_consts)
    if kind is Steps:
        return not value.is_foreign
    if kind is functools.partial:
        return value.func is hooks.call
    if kind in _ADAPTERS:
        return all(is_inert(source, hooks) for source in _sources(value))
    return issubclass(kind, tuple | np.dtype | enum.Enum | type) and not overrides(value)


def _sources(adapter: Any) -> Iterator[Any]:
    """What an iterator such as `zip`'s draws from, and the function that it calls."""
    for part in gc.get_referents(adapter):
        if type(adapter) is itertools.chain and type(part) in _SIMPLE_ITERATORS:
            yield from (source for sources in gc.get_referents(part) for source in sources)
        elif type(part) is tuple:  # which cannot be iterated, as an exhausted source leaves a NULL in it
            yield from (item for item in gc.get_referents(part) if issubclass(type(item), Iterator))
        else:
            yield part


class Steps:
    """An iterator that record mode watches.

    A foreign one may refill the very buffer that pending work reads. Any other may hold lazy arrays, which go
    through `escaping` once foreign code can advance it.
    """

    def __init__(
        self, recorder: Collector, escaping: Callable[[Any], Any], iterator: Iterator[Any], is_foreign: bool
    ) -> None:
        self._recorder, self._escaping, self._iterator = recorder, escaping, iterator
        self.is_foreign = is_foreign

    def __iter__(self) -> Steps:
        return self

    def __next__(self) -> Any:
        recorder = self._recorder
        if self.is_foreign:
            if not recorder.plain:
                recorder.expect_foreign_code()
            return next(self._iterator)
        item = next(self._iterator)
        return self._escaping(item) if recorder.plain or recorder.realizer.has_seen_iterator else item

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)  # `yield from` looks for `send`, `throw` and `close`
