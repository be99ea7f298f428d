"""A variable that is None, unbound, one of some strings or objects, or a value, depending on the data."""

from __future__ import annotations

import enum
import functools
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numfuse.arrays import unions, varying
from numfuse.arrays.checks import expect, raise_if
from numfuse.arrays.operands import as_array
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import is_union, is_varying
from numfuse.frames import user_source
from numfuse.tracing.capture.phis import MISSING, is_array, is_datum, is_invariant, is_scalar, type_of
from numfuse.tracing.capture.refusals import Mismatch
from numfuse.tracing.proxies import Indexed, StandIn


class Nothing(enum.Enum):
    UNBOUND = enum.auto()


UNBOUND = Nothing.UNBOUND
HAS_VALUE = 1 << 40  # as a tag. Python shares small ints, and a loop would carry a tag and a counter as one


def is_constant(value: Any) -> bool:
    """Whether it can be told by a tag alone."""
    return value is None or type(value) is str or issubclass(type(value), enum.Enum)


@functools.lru_cache(maxsize=1024, typed=True)
def _constant_tag(constant: Any) -> int:
    return zlib.crc32(repr(constant).encode()) + 1000


def tag_of(item: Any) -> int:
    """Of a constant, or else of that very object."""
    if is_constant(item):
        return _constant_tag(item)
    tags = _tracer().capture.regions.tags
    return tags.setdefault(id(item), (HAS_VALUE + 1 + len(tags), item))[0]


def _tracer() -> Any:
    return current.get()


class Choice(StandIn):
    """It is one of its `items`, which are told by their tags, or else its `value`.

    Any use but a test expects that it is one of its `options`, and is made for each of those.
    """

    __slots__ = ("items", "origin", "tag", "value")

    def __init__(self, tag: Any, items: dict[int, Any], value: Any) -> None:
        super().__init__(_tracer().objects, object(), None)
        self.tag, self.items, self.value = tag, items, value
        self.origin: tuple[Any, Mapping[int, Any]] = None, {}  # another choice's tag, and its item for each

    @property
    def objects(self) -> list[Any]:
        return [each for each in self.items.values() if not is_constant(each)]

    @property
    def options(self) -> dict[int, Any]:
        """By tag. A string beside a value is taken for a failure's name."""
        if self.value is MISSING:
            return {tag: x for tag, x in self.items.items() if x is not None and x is not UNBOUND}
        return {HAS_VALUE: self.value} | {tag: x for tag, x in self.items.items() if not is_constant(x)}

    def parts(self) -> Sequence[Any]:
        return self.tag, self.value, *self.objects

    def is_(self, constant: Any) -> Any:
        return self.tag == tag_of(constant) if tag_of(constant) in self.items else False

    def without(self, constant: Any) -> Any:
        return choice(self.tag, {k: x for k, x in self.items.items() if x is not constant}, self.value)

    def bound(self, name: str) -> Any:
        """What loading the variable gives."""
        if (is_unbound := self.is_(UNBOUND)) is not False:
            message = f"cannot access local variable {name!r} where it is not associated with a value"
            with varying.composing():
                raise_if(as_array(is_unbound), UnboundLocalError(message), user_source())
        return self.without(UNBOUND)

    def stored(self) -> Any:
        """What loading an attribute gives, which a loop stores and may not have reached."""
        if (is_unbound := self.is_(UNBOUND)) is False:
            return self
        with varying.composing():
            expect(~as_array(is_unbound))
        return self.without(UNBOUND)

    def test(self, function: Callable[[Any], Any]) -> Any:
        """A function that gives a bool and cannot raise, of whichever it is."""
        if any(map(self._handler.has_own_truth, self.objects)):  # type: ignore[attr-defined]
            self._handler.refuse("it tests one object or another, depending on the data", None)
        holds = [
            self.tag == tag for tag, each in self.items.items() if each is not UNBOUND and function(each)
        ]
        if self.value is not MISSING:
            answer = function(self.value)
            holds.append(
                (self.tag == HAS_VALUE)
                & (unions.evaluate(bool, [answer], {}) if varying.varies(answer) else bool(answer))
            )
        return functools.reduce(operator.or_, holds, False)

    def expected(self) -> dict[int, Any]:
        """Its options. The program checks that it is one of them."""
        options = self.options
        if not options:
            self.refuse()
        with varying.composing():
            for tag in self.items.keys() - options.keys():
                expect(as_array(self.tag != tag))
        return options

    def refuse(self) -> Any:
        names = [repr(each) if is_constant(each) else "an object" for each in self.items.values()]
        self._handler.refuse(f"it uses what may be {' or '.join(dict.fromkeys(names))}", None)

    def concrete(self) -> Any:
        return self.refuse() if len(self.options) > 1 else self.expected().popitem()[1]

    def attribute(self, name: str) -> Any:
        return _tracer().interpreter.cases.attribute(self, name)

    def store_attribute(self, name: str, value: Any) -> None:
        tracer = _tracer()
        tracer.interpreter.cases.each(
            lambda owner, new: tracer.objects.store_attribute(owner, name, new), [self], [value]
        )

    def special(self, name: str, args: Sequence[Any]) -> Any:
        if name == "__iter__" and len(self.options) > 1:
            return _tracer().interpreter.cases.iterate(self)
        return super().special(name, args)

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        value = "None" if self.value is MISSING else emit(self.value)
        items = ", ".join(
            f"{tag}: {(constant if is_constant(x) else emit)(x)}" for tag, x in self.items.items()
        )
        return f"{{{items}}}.get({emit(self.tag)}, {value})"


def choice(tag: Any, items: dict[int, Any], value: Any) -> Any:
    """A `Choice`, unless there is only one way."""
    if tag is MISSING:
        return MISSING
    if not is_varying(tag):
        return items.get(tag, value)
    if len(items) + (value is not MISSING) == 1:
        return next(iter(items.values()), value)
    return Choice(tag, items, value)


def select(key: Any, options: Mapping[int, Any]) -> Any:
    """`options[key]`, with no branch and no copy. `NotImplemented` if they are too unlike for that."""
    *others, (_, result) = options.items()
    values = list(options.values())
    if all(each is result for each in values):
        return result
    if all(map(is_scalar, values)):
        with varying.composing():
            for each, value in reversed(others):
                result = unions.choose(as_array(key) == each, value, result)
        return result
    if all(type(each) is tuple and len(each) == len(result) for each in values):
        parts = [select(key, dict(zip(options, column))) for column in zip(*values)]
        return NotImplemented if any(each is NotImplemented for each in parts) else tuple(parts)
    if any(is_scalar(each) or type(each) is Choice for each in values):
        return NotImplemented
    tags = [*map(tag_of, values)]
    return choice(select(key, dict(zip(options, tags))), dict(zip(tags, values)), MISSING)


def parts_of(given: Any, is_item: Callable[[Any], bool]) -> tuple[Any, dict[int, Any], Any]:
    if type(given) is Choice:
        return given.tag, given.items, given.value
    if is_constant(given) or (given is not MISSING and is_item(given)):
        return tag_of(given), {tag_of(given): given}, MISSING
    return MISSING if given is MISSING else HAS_VALUE, {}, given


def spare_for(value: Any) -> Any:
    """Something like it, for a side that has no value."""
    if issubclass(type(value), tuple):
        return tuple.__new__(type(value), map(spare_for, tuple.__iter__(value)))
    if is_array(value):
        return (kind := type_of(value)).array(kind.undefined())
    if is_datum(value):
        return value if is_invariant(value) and not varying.varies(value) else unions.zero_like(value)
    if is_constant(value):
        return value
    if isinstance(value, Indexed):
        return value.at(0)
    if type(value) is Choice and value.items:
        return next(iter(value.items.values()))
    raise Mismatch("whether a variable holds an object depends on the data")


def can_spare(value: Any) -> bool:
    """Whether it is data, or a tuple of them."""
    return all(map(can_spare, value)) if type(value) is tuple else is_datum(value) and not is_union(value)


def only(constant: Any) -> Choice:
    """One that a merge will add to."""
    return Choice(tag_of(constant), {tag_of(constant): constant}, MISSING)


def opened(value: Any) -> Any:
    return value.concrete() if type(value) is Choice else value
