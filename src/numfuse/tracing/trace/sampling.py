"""Draws from lists and other sequences. A generator picks positions, and a subscript gives the items."""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from numfuse.arrays.array import Array, Selection
from numfuse.arrays.padding import Padded
from numfuse.arrays.symbols import Symbol, is_varying, peek, specialise
from numfuse.tracing import models
from numfuse.tracing.capture.number_lists import NumberList
from numfuse.tracing.capture.phis import is_scalar
from numfuse.tracing.interpreter import Args, Keywords
from numfuse.tracing.proxies import Proxy, is_container, type_of
from numfuse.tracing.substitutes import call_if_fits
from numfuse.tracing.trace.context import Trace

_SEQUENCES = (list, tuple, range, str)
_FEW = 32


class Sampler:
    """Its methods are those of the generators. They give `NotImplemented` for what is not theirs."""

    def __init__(self, trace: Trace, draw: Callable[..., Any]) -> None:
        """`draw` makes a call of the generator's method, which is its first argument."""
        self._trace, self._draw = trace, draw

    def _model(self, model: Any, *args: Any) -> Any:
        return self._trace.invoke(model, args, {})

    def _length(self, items: Any) -> Any:
        return self._trace.invoke(len, (items,), {})

    def _item(self, items: Any, position: Any) -> Any:
        return self._trace.invoke(operator.getitem, (items, position), {})

    def _below(self, owner: type) -> Callable[[Any], Any]:
        method = random.Random.randrange if owner is random.Random else RandomState.randint
        return lambda count: self._draw(method, count)

    def python_choice(self, seq: Any) -> Any:
        return self._item(seq, self._below(random.Random)(self._length(seq)))

    def shuffle(self, owner: type, x: Any) -> Any:
        is_vector = owner is random.Random and type(x) is Array and x.ndim == 1
        if type_of(x) is not list and not is_vector:
            return NotImplemented
        return self._model(models.shuffle, x, self._below(owner))

    def sample(self, population: Any, k: Any) -> Any:
        if type_of(population) not in _SEQUENCES or type(peek(k)) is not int or is_varying(k):
            return NotImplemented
        return self._model(models.sample, population, specialise(k), self._below(random.Random))

    def choices(self, population: Any, weights: Any = None, *, k: Any = 1) -> Any:
        if type(peek(k)) is not int or type_of(population) not in (*_SEQUENCES, np.ndarray):
            return NotImplemented
        return self._model(models.choices, population, weights, k, lambda: self._draw(random.Random.random))

    def choice(self, owner: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        """NumPy's, from items that no array of a known size holds."""
        invoke = self._trace.invoke
        if type(a) is NumberList and not a.schema.is_tuple:
            a = self._trace.objects.opened(invoke(np.array, (a,), {}))
            if type(a) is Array:
                return self._draw(owner.choice, a, size, replace, p)
        if type(a) in (Selection, Padded) and a.ndim == 1:
            if owner is RandomState and replace is False and p is None and type(size) in (int, Symbol):
                positions = self._model(models.few_of, self._length(a), specialise(size), self._below(owner))
                return self._item(a, invoke(np.array, (positions, np.long), {}))
        elif size is not None or not (a := self._as_objects(a)):
            return NotImplemented
        return self._item(a, self._draw(owner.choice, self._length(a), size, replace, p))

    def _as_objects(self, items: Any) -> tuple[Any, ...] | None:
        """The elements of the array that NumPy makes of a few strings, or of instances."""
        real = items._real if is_container(items) else items
        if type(real) not in (list, tuple) or not 0 < len(real) <= _FEW:
            return None
        if is_scalar(real[0]):
            return None
        items = tuple(self._trace.objects.opened(items))
        if all(type(each) is str for each in items):
            return _strings(items)
        is_opaque = (
            type(x) is Proxy and not any(hasattr(type(x._real), m) for m in _AS_ARRAY) for x in items
        )
        return items if all(is_opaque) else None


_AS_ARRAY = ("__len__", "__getitem__", "__getattr__", "__array__", "__array_interface__", "__float__")


@functools.lru_cache(maxsize=256)
def _strings(items: tuple[str, ...]) -> tuple[Any, ...]:
    """The same objects for each pass over a loop."""
    return tuple(np.array(items))


_RULES: dict[Any, tuple[Any, ...]] = {
    random.Random.choice: (Sampler.python_choice,),
    random.Random.sample: (Sampler.sample,),
    random.Random.choices: (Sampler.choices,),
    **{owner.shuffle: (Sampler.shuffle, owner) for owner in (random.Random, RandomState)},
    **{owner.choice: (Sampler.choice, owner) for owner in (RandomState, Generator)},
}


def call(trace: Trace, draw: Callable[..., Any], function: Any, args: Args, kwargs: Keywords) -> Any:
    if function not in _RULES:
        return NotImplemented
    rule, *given = _RULES[function]
    return call_if_fits(rule, (Sampler(trace, draw), *given, *args), kwargs)
