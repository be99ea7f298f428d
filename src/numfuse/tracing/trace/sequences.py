"""Python's sequences, generators and their builtins, where items or indices are known only at run time."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays import unions, varying
from numfuse.arrays.array import Array
from numfuse.arrays.checks import expect
from numfuse.arrays.operands import as_array
from numfuse.arrays.padding import Padded
from numfuse.arrays.rules import xp
from numfuse.arrays.symbols import is_union, is_varying, peek
from numfuse.frames import user_frames, user_source
from numfuse.graph.indices import Index
from numfuse.nested import leaves
from numfuse.tracing import models
from numfuse.tracing.capture import either, iteration
from numfuse.tracing.capture.capture import Capture
from numfuse.tracing.capture.choices import Choice, is_constant, opened
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.items import schema_of
from numfuse.tracing.capture.lists import GrowingList
from numfuse.tracing.capture.number_lists import Need, NumberList, is_index, position_in
from numfuse.tracing.capture.phis import MISSING, is_array, is_scalar
from numfuse.tracing.operators import COMPARISONS
from numfuse.tracing.proxies import Proxy, is_container
from numfuse.tracing.trace.cases import MOST_OPTIONS, Cases

_LONG = 256  # items of `[0] * n`, from which a list of them would slow the trace
_MOST_COMPARED, _MOST_SORTED = 32, 4
_BROADCASTING = {operator.add, operator.sub, operator.truediv, operator.floordiv, operator.mod}
_BROADCASTING |= {operator.pow, *COMPARISONS}
_TAKE_PLACES = {"pop", "insert", "__delitem__"}
_COMPARE_ITEMS = {"index", "count", "remove"}


class Sequences:
    """Its calls give `NotImplemented` for what Python can do by itself."""

    def __init__(self, capture: Capture, cases: Cases) -> None:
        self._cases = cases
        self._capture, self._host, self._lists = capture, capture.regions.host, capture.regions.lists

    # Operators

    def operate(self, function: Any, args: Sequence[Any]) -> Any:
        first, last = args[0], args[-1]
        if function in (operator.eq, operator.ne) and Choice in (type(first), type(last)):
            answer = self._equals(first, last)
            return answer if function is operator.eq or answer is NotImplemented else answer == False  # noqa: E712
        if function is operator.contains:  # Python's would make a real bool of the answer
            return (
                first.special("__contains__", [opened(last)])
                if type(first) is NumberList
                else self._contains(first, last)
            )
        if type(first) is tuple and type(last) is tuple and function in COMPARISONS:
            return self._compare_tuples(function, first, last)
        if function in COMPARISONS and either.is_short_list(first) and either.is_short_list(last):
            one, other = (tuple(either.items_of(each)) for each in args)
            if (answer := self._compare_tuples(function, one, other)) is not NotImplemented:
                return answer
        if function in _BROADCASTING and (is_first := _is_list(first)) != _is_list(last):
            items, number = args if is_first else args[::-1]
            if isinstance(peek(number), np.number | np.bool_):  # whose method makes an array of the list
                items = self._host.invoke(np.asarray, (items,), {})
                function = xp.power if function is operator.pow else function  # `**` has shortcuts
                return function(items, number) if is_first else function(number, items)
        if function is operator.mul and list in (type(first), type(last)):
            return self._repeat(*(args if type(first) is list else args[::-1]))
        if function is operator.add and GrowingList in (type(first), type(last)):
            (first if type(first) is GrowingList else last).concrete()
        if function is operator.add and type(first) is list and type(last) is NumberList:
            return last.special("__radd__", [first])
        if function is operator.iadd and type(first) is list and type(last) is NumberList:
            return self._change(first, "__iadd__", last)
        if function is operator.getitem and type(first) is dict:
            if type(last) is str and last not in first:
                raise self._capture.as_in_python(KeyError(last))
            return self._look_up(first, last)
        if function in (operator.getitem, operator.setitem, operator.delitem) and _may_be_lazy(args[1]):
            return self._subscript(function, first, *args[1:])
        return NotImplemented

    def _subscript(self, function: Any, items: Any, key: Any, *value: Any) -> Any:
        if type(items) in (range, iteration.Range) and function is operator.getitem and is_index(key):
            if not _is_lazy(key) or not (numbers := iteration.counted(items)):
                return NotImplemented
            position = position_in(numbers.count, key, "range object index out of range")
            return numbers.item(
                varying.number_of(position, Index.between(0, varying.index_of(numbers.count)))
            )
        if type(items) not in (list, tuple, bytes, str) or not is_index(key):
            return NotImplemented
        if schema_of(items) is None:
            if type(items) is list and _is_lazy(key):
                self._capture.before_using_all(items)
            if function is not operator.getitem or not self._may_choose(items, key):
                return NotImplemented
            name = "string" if type(items) is str else type(items).__name__
            position = position_in(len(items), key, f"{name} index out of range")
            return self._cases.pick(position, dict(enumerate(items)))
        if not _is_lazy(key):
            return NotImplemented
        if function is operator.getitem:
            return self._lists.pick(items, key)
        if type(items) is not list:
            return NotImplemented
        return self._lists.put(items, key, *value) if value else self._change(items, "__delitem__", key)

    def _may_choose(self, items: Any, key: Any) -> bool:
        """If a short loop counts through the items, it is better unrolled."""
        if not 0 < len(items) <= MOST_OPTIONS or not self._lists.can_convert() or not _has_lazy(key):
            return False
        loops = varying.loops_of(leaves(key))
        return bool(self._capture.open_counts) and not (
            loops and self._capture.to_unroll(loops, is_refused=False) == loops
        )

    def _look_up(self, table: dict[Any, Any], key: Any, *default: Any) -> Any:
        """In a dict whose keys are numbers, or tuples of them."""
        if not table and default and schema_of([key]):
            return default[0]
        if not any(map(_may_be_lazy, leaves(key))) or not 0 < len(table) <= MOST_OPTIONS:
            return NotImplemented
        values = [*table.values(), *default]
        is_wanted = _has_lazy(key) if schema_of(values) else self._may_choose(table, key)
        if not is_wanted or schema_of([key, *table]) is None:
            return NotImplemented
        tests = [_as_bool(self._host.invoke(operator.eq, (each, key), {})) for each in table]
        with varying.composing():
            position = as_array(len(table))
            for place, test in enumerate(tests):
                position = xp.where(as_array(test), place, position)
            expect(position < len(values))
        return self._cases.pick(position, dict(enumerate(values)))

    def _change(self, items: list[Any], name: str, *args: Any) -> Any:
        schema = args[0].schema if type(args[0]) is NumberList else schema_of(items)
        self._lists.require(items, Need(schema, grows=True))

    def _repeat(self, items: list[Any], times: Any) -> Any:
        key = "a list", user_source()
        if (
            len(items) != 1
            or not is_index(times)
            or not self._lists.takes(items)
            or self._capture.has_given_up(key)
        ):
            return NotImplemented
        is_long = _is_lazy(times) or (type(times) is not Array and times >= _LONG)
        return self._lists.repeated(items[0], times, key) if is_long else NotImplemented

    def listed(self, items: Any) -> Any:
        """The result of `list`. A round may go on to change it where the data say, as by `remove(k)`."""
        if type(items) is not list or not items or not self.is_in_loop:
            return items
        key = "a list", user_source()
        if self._capture.has_given_up(key) or not self._lists.takes(items):
            return items
        if self._host.effects.log.has_hint("changes", key):
            return self._lists.growing(items, key)
        self._lists.hints[id(items)] = ("changes", key), items
        return items

    def _equals(self, one: Any, other: Any) -> Any:
        one, other = (one, other) if type(one) is Choice else (other, one)
        if any(type(each) is Choice and each.objects for each in (one, other)):
            return NotImplemented
        if type(other) is Choice:
            return one.tag == other.tag if one.value is other.value is MISSING else NotImplemented
        is_plain = one.value is MISSING or type(one.value) is tuple or is_scalar(one.value)
        if not is_plain or not is_constant(other) or isinstance(other, int):  # an `IntEnum` equals numbers
            return NotImplemented
        return one.test(lambda each: is_constant(each) and each == other)

    def _contains(self, items: Any, value: Any) -> Any:
        if is_container(items) and type(items._real) in (list, dict) and _has_lazy(value):
            if type(items._real) is dict:
                return self._host.effects.containers.call(items, "__contains__", [value], {})
            return self._host.invoke(
                operator.contains, (self._host.effects.containers.items_of(items), value), {}
            )
        if type(items) is Array and items.ndim and is_scalar(value) and self._capture.open_counts:
            return _as_bool((items == value).any())
        if type(items) is list and len(items) > _MOST_COMPARED and schema_of(items) and _has_lazy(value):
            return self.call_model("__contains__", items, value)
        if type(items) not in (list, tuple, set, frozenset, dict) or len(items) > _MOST_COMPARED:
            return NotImplemented
        if type(value) is Choice:
            tests = [self._equals(value, each) for each in items]
        elif _has_lazy(value) or any(map(_has_lazy, items)):
            if schema_of([value, *items]) is None:
                return NotImplemented
            if any(map(_has_lazy, items)):
                self._expect_no_nan(value)
            tests = [_as_bool(self._host.invoke(operator.eq, (each, value), {})) for each in items]
        else:
            return NotImplemented
        is_known = all(test is not NotImplemented for test in tests)
        return functools.reduce(operator.or_, tests, False) if is_known else NotImplemented

    def _expect_no_nan(self, value: Any) -> None:
        """A container takes an object to equal itself, and a trace cannot tell which NaNs are one object."""
        for part in value if type(value) is tuple else (value,):
            if _may_be_nan(part) and (is_same := _as_bool(part == part)) is not True:
                with varying.composing():
                    expect(as_array(is_same))

    def _compare_tuples(self, function: Any, one: tuple[Any, ...], other: tuple[Any, ...]) -> Any:
        """The first items that differ decide."""
        if not (_has_lazy(one) or _has_lazy(other)) or not all(map(is_scalar, one + other)):
            return NotImplemented
        answer = function(len(one), len(other))
        for a, b in reversed([*zip(one, other)]):
            if a is b:
                continue
            differ = _as_bool(a != b)
            decided = function is operator.ne if function in (operator.eq, operator.ne) else function(a, b)
            if _may_be_nan(a) and _may_be_nan(b):
                with varying.composing():
                    expect(as_array(_as_bool(a == a) | _as_bool(b == b)))
            with varying.composing():
                answer = (
                    unions.choose(as_array(differ), decided, answer)
                    if is_varying(differ)
                    else decided
                    if differ
                    else answer
                )
        return answer

    # Methods

    def call_method(self, owner: Any, name: str, args: Sequence[Any]) -> Any:
        if type(owner) is dict and name == "get" and len(args) in (1, 2):
            return self._look_up(owner, *[*args, None][:2])
        if type(owner) not in (list, tuple) or not args:
            return NotImplemented
        if (name in _TAKE_PLACES and _is_lazy(args[0])) or (name == "extend" and type(args[0]) is NumberList):
            return self._change(owner, name, *args)
        if name in _COMPARE_ITEMS and len(args) == 1 and (_has_lazy(args[0]) or any(map(_has_lazy, owner))):
            return (
                self._change(owner, name, *args) if name == "remove" else self.call_model(name, owner, *args)
            )
        return NotImplemented

    def call_model(self, name: str, items: Any, *args: Any) -> Any:
        model = vars(models).get(name) if name in _LIST_METHODS else None
        if model is None or model.__code__.co_argcount != len(args) + 1:
            items.concrete()
        if name in _COMPARE_ITEMS or name == "__contains__":
            self._expect_no_nan(args[0])
        return self._host.invoke(model, (items, *args), {})

    def sort(self, items: Any) -> Any:
        """`sorted`, of an array's elements or of a few numbers."""
        invoke = self._host.invoke
        if type(items) is Array and items.ndim == 1 and items.dtype.kind in "iuf" and self.is_in_loop:
            if items.dtype.kind == "f":
                with varying.composing():  # the order of NaNs and of the two zeros would be another
                    expect((items != 0) | ~xp.signbit(items))
                    expect(items == items)
            return invoke(list, (invoke(np.sort, (items,), {}),), {})
        is_short = type(items) in (list, tuple) and len(items) <= _MOST_SORTED and all(map(is_scalar, items))
        if not is_short or not any(map(_is_lazy, items)):
            return NotImplemented
        self._expect_no_nan(tuple(items))
        return invoke(models.in_order, (list(items),), {})

    # Generators and their consumers

    def feed(self, consumer: Any, items: Any, has_key: bool) -> Any:
        """For a model of `consumer`, if that does better than Python's function."""
        tests = consumer not in (sum, list)
        if not self._host.can_run_regions:
            return None
        if type(items) is not types.GeneratorType:
            source = self._iterable(items, tests, has_key)
            return source and functools.partial(models.each, source)
        if not (call := self._capture.generators.call_of(items)):
            return None
        from numfuse.tracing.bytecode.feeding import feeding, has_filter

        function, args, kwargs = call
        is_long = any(self._is_long(each) for each in args)
        variables = [x for frame in user_frames(self._host.outermost) for x in frame.f_locals.values()]
        is_kept = id(items) in Heap([*variables, *self._host.effects.held()]).values
        is_wanted = tests or is_long or self._capture.regions.open or has_filter(function.__code__)
        if is_kept or not is_wanted or not (fed := feeding(function, consumer in (any, all, next))):
            return None
        return functools.partial(models.produce, fed, args, kwargs)

    def _is_long(self, value: Any) -> bool:
        is_looped_over = type(value) in (iteration.Iteration, iteration.Range, range, Array, NumberList)
        return is_looped_over and bool(found := iteration.counted(value)) and self._capture.is_long(found)  # type: ignore[arg-type]

    def _iterable(self, items: Any, tests: bool, has_key: bool) -> Any:
        if has_key and self.is_in_loop and _is_list(items) and type(items) not in (NumberList, GrowingList):
            return items
        if type(items) in (list, tuple):
            is_lazy = any(map(_has_lazy if tests else is_union, items))
            return items if is_lazy and not any(map(is_array, items)) else None
        if type(items) is GrowingList and not tests:
            return None
        is_lazy = type(items) in (NumberList, GrowingList, Padded) or (tests and type(items) is Array)
        if type(items) in (range, iteration.Range) and not any(map(is_varying, getattr(items, "bounds", ()))):
            return items if has_key and self._capture.is_long(iteration.iterate(items)) else None
        found = iteration.counted(items) if type(items) is not list else None
        return found if found and (is_lazy or self._capture.is_long(found)) else None

    def consume(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`sum`, `any`, `all`, `min`, `max`, `next` or `list`."""
        items, *rest = args or [None]
        invoke, is_extreme = self._host.invoke, function in (min, max)
        if is_extreme and len(args) > 1:
            items, rest = tuple(args), []
        if (
            is_extreme
            and type(items) in (list, tuple)
            and len(items) > 1
            and not kwargs
            and all(map(is_scalar, items))
        ):
            return (
                invoke(function, items, {})
                if len(args) == 1 and any(map(_is_lazy, items))
                else NotImplemented
            )
        if function is sum and (type(items) is GrowingList or isinstance((*rest, 0)[0], str | bytes)):
            return NotImplemented
        if function is list and type(items) is NumberList:
            return items.copy()
        names = {"key", "default"} if is_extreme else {"start"} if function is sum else set()
        is_plain = function is next and type(items) is not types.GeneratorType
        if (
            is_plain
            or kwargs.keys() - names
            or len(rest) + len(kwargs) > (2 if is_extreme else function in (sum, next))
        ):
            return NotImplemented
        if not (feed := self.feed(function, items, has_key="key" in kwargs)):
            return NotImplemented
        given = [*rest, *(value for name, value in kwargs.items() if name != "key")]
        if function in (any, all):
            return invoke(models.finds, (feed, function is any), {}) == (function is any)
        if function is sum:
            return invoke(models.total, (feed, *(given or [0])), {})
        if function is list:
            return invoke(models.listed, (feed,), {})
        if function is next:
            return invoke(models.first, (feed, tuple(given)), {})
        beats, message = operator.lt if function is min else operator.gt, _message_of(function)
        return invoke(models.extreme, (feed, beats, kwargs.get("key"), tuple(given), message), {})

    @property
    def is_in_loop(self) -> bool:
        return bool(self._capture.regions.open)


def _message_of(function: Any) -> str:
    try:
        return str(function([]))
    except ValueError as error:
        return str(error)


_LIST_METHODS = {*_COMPARE_ITEMS, *_TAKE_PLACES, "reverse", "extend", "__contains__", "__getitem__"}
_LIST_METHODS |= {"__add__", "__radd__", "__iadd__", "__eq__", "__ne__"}


def _is_list(value: Any) -> bool:
    return type(value._real if isinstance(value, Proxy) else value) in (list, tuple, range)


def _may_be_lazy(value: Any) -> bool:
    return is_varying(value) or (type(value) is Array and value.scalar)


def _is_lazy(value: Any) -> bool:
    return _may_be_lazy(value) and varying.varies(value)


def _has_lazy(value: Any) -> bool:
    return any(map(_is_lazy, value)) if type(value) is tuple else _is_lazy(value)


def _may_be_nan(value: Any) -> bool:
    return is_scalar(value) and any(np.dtype(kind).kind in "fc" for kind in unions.options_of(value))


def _as_bool(answer: Any) -> Any:
    return unions.evaluate(bool, [answer], {}) if _is_lazy(answer) else bool(answer)
