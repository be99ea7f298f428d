"""The uses of a `Choice` among several objects. Each is made for every option, in a branch of its own."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.operands import as_array
from numfuse.arrays.symbols import is_varying
from numfuse.graph.sizes import current
from numfuse.nested import PLAIN
from numfuse.tracing import models
from numfuse.tracing.capture.choices import Choice, opened, select
from numfuse.tracing.capture.phis import is_array
from numfuse.tracing.capture.recording import Host
from numfuse.tracing.classes import class_attribute
from numfuse.tracing.lazy_values import state_of
from numfuse.tracing.operators import IN_PLACE, STORES
from numfuse.tracing.proxies import Proxy, is_container, type_of

MOST_OPTIONS = 32
_MOST_ARMS = 16  # of one use
_SMALL = 64  # elements


class Cases:
    def __init__(self, host: Host) -> None:
        self._host = host

    def each(self, action: Callable[..., Any], used: Sequence[Any], passed: Sequence[Any] = ()) -> Any:
        """`action(*used, *passed)`, with one of its options in place of each choice that is used."""
        choices = [each for each in used if type(each) is Choice and len(each.options) > 1]
        if not choices:
            return action(*map(opened, used), *passed)
        first = choices[0]
        others = {id(each): each for each in choices if each is first or each.origin[0] is not first.tag}
        if math.prod(len(each.options) for each in others.values()) > _MOST_ARMS:
            first.refuse()
        options = first.expected()

        def known(tag: int, values: Sequence[Any]) -> list[Any]:
            return [
                options[tag]
                if x is first
                else x.origin[1].get(tag, x)
                if type(x) is Choice and x.origin[0] is first.tag
                else x
                for x in values
            ]

        return self._switch(
            first.tag, options, lambda tag: self.each(action, known(tag, used), known(tag, passed))
        )

    def _switch(self, key: Any, keys: Iterable[int], action: Callable[[int], Any]) -> Any:
        return self._host.invoke(models.switch, (key, tuple(sorted(keys)), action), {})

    def pick(self, key: Any, options: Mapping[int, Any]) -> Any:
        """`options[key]`, for a key that is among them."""
        found = select(key, options)
        return self._switch(key, options, lambda each: options[each]) if found is NotImplemented else found

    def _load(self, choice: Choice, load: Callable[[Any], Any]) -> Any:
        """For a load that can neither fail nor run any code, and so needs no branch."""
        loaded = {tag: load(each) for tag, each in choice.expected().items()}
        found = self.pick(choice.tag, loaded)
        if type(found) is Choice and not any(found is each for each in loaded.values()):
            found.origin = choice.tag, loaded
        return found

    def operate(self, function: Any, args: Sequence[Any]) -> Any:
        first, invoke = args[0], self._host.invoke
        if function is operator.getitem and type(first) is Choice:
            options, key = first.options.values(), args[1]
            if len(options) > 1 and all(_has_key(each, key) for each in options):
                return self._load(first, lambda each: invoke(function, (each, key), {}))
        count = 2 if function is operator.setitem and type_of(first) is not np.ndarray else len(args)
        used, start = [*args[:count]], int(function in STORES)
        if Choice not in map(type, used):
            return NotImplemented
        if function not in (operator.getitem, operator.setitem, operator.delitem):
            used[start:] = map(self.as_operand, used[start:])
        if function in IN_PLACE and type(first) is Choice and all(map(is_array, first.options.values())):
            self.each(lambda *each: invoke(function, each, {}) is None, used)  # so that no array is merged
            return first
        return self.each(lambda *each: invoke(function, each, {}), used, args[count:])

    def attribute(self, choice: Choice, name: str) -> Any:
        def load(owner: Any) -> Any:
            return self._host.objects.attribute(owner, name)

        options = choice.options.values()
        if len(options) > 1 and all(_has_stored(each, name) for each in options):
            return self._load(choice, load)
        if len(options) > 1 and any(callable(getattr(type_of(each), name, None)) for each in options):
            return functools.partial(self._call_method, (choice,), name)
        return self.each(load, [choice])

    def _call_method(self, owner: tuple[Choice], name: str, /, *args: Any, **kwargs: Any) -> Any:
        host = self._host
        return self.each(lambda item: host.invoke(host.objects.attribute(item, name), args, kwargs), owner)

    def iterate(self, choice: Choice) -> Iterator[Any]:
        invoke, options = self._host.invoke, choice.options.values()
        if not all(issubclass(type_of(each), list | tuple) or is_array(each) for each in options):
            choice.refuse()
        lengths = [invoke(len, (each,), {}) for each in options]
        if any(is_varying(each) or each != lengths[0] or each > MOST_OPTIONS for each in lengths):
            choice.refuse()
        return (invoke(operator.getitem, (choice, k), {}) for k in range(lengths[0]))

    @staticmethod
    def as_operand(value: Any) -> Any:
        """For a use that only reads it, a choice among small arrays of one kind is one new array."""
        options = value.options if type(value) is Choice else {}
        if len(options) < 2 or not all(map(is_array, options.values())):
            return value
        *others, (_, result) = options.items()
        is_alike = all((x.dtype, *x.layout[:2]) == (result.dtype, *result.layout[:2]) for _, x in others)
        if not is_alike or not result.ndim or current(result.layout.size) > _SMALL:
            return value
        value.expected()
        with varying.composing():
            for tag, each in others:
                result = unions.choose(as_array(value.tag) == tag, each, result)
        return result


def _has_stored(value: Any, name: str) -> bool:
    is_plain = type(value) is Proxy and class_attribute(type(value._real), name) is None
    return is_plain and not is_container(value) and name in state_of(value._real)


def _has_key(value: Any, key: Any) -> bool:
    real = value._real if is_container(value) else value
    if type(real) in (list, tuple):
        return type(key) is int and -len(real) <= key < len(real)
    return type(real) is dict and type(key) in PLAIN and key in real
