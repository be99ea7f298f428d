"""A list that rolled code only appends to, such as one of snapshots or of a record for each step.

An item may be any nest of tuples, lists and dicts of numbers and arrays. Its numbers go to a `NumberList`,
and each of its arrays to a row of a buffer. The real items are made after the native call. They are copies,
so nothing may change an item once it has been appended, and nothing else may hold one that is given back.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from numfuse.arrays import repetition, varying
from numfuse.arrays.array import Array
from numfuse.arrays.operands import as_array
from numfuse.arrays.padding import Padded, Span
from numfuse.arrays.primitives import assign
from numfuse.errors import Unsupported
from numfuse.graph.layout import is_contiguous, is_empty
from numfuse.graph.sizes import Shape, product
from numfuse.nested import is_named_tuple, map_nested
from numfuse.ops.dtypes import DType
from numfuse.tracing.capture.choices import Choice, is_constant, parts_of
from numfuse.tracing.capture.items import schema_of
from numfuse.tracing.capture.number_lists import Need, NumberList, node_of_end
from numfuse.tracing.capture.phis import MISSING, is_array, is_scalar
from numfuse.tracing.capture.refusals import Refusal
from numfuse.tracing.capture.returned import ReturnedArray
from numfuse.tracing.proxies import Handler, StandIn

PRIVATE_ITEMS = "private items"  # a hint
_DEEPEST, _MOST_PARTS = 4, 64  # of an item
_STEP, _SHORT_ROW = 128, 256


class Leaf(enum.Enum):
    NUMBER = enum.auto()
    ARRAY = enum.auto()
    LABEL = enum.auto()  # a string, None or a member of an enum, whose tag is among the numbers


class Nest(NamedTuple):
    kind: type
    keys: tuple[str, ...]  # of a dict
    parts: tuple[Any, ...]  # each a `Nest` or a `Leaf`


class Item(NamedTuple):
    """One that has been taken apart."""

    structure: Any
    numbers: tuple[Any, ...]  # it has at least one, so that a `NumberList` can count the items
    arrays: list[Array]
    containers: list[Any]  # its lists and dicts
    labels: Mapping[int, Any] = {}  # that it may have, by tag

    @property
    def form(self) -> tuple[Any, list[tuple[Shape, DType]]]:
        return self.structure, [(each.dims, each.dtype) for each in self.arrays]


def taken_apart(value: Any) -> Item | None:
    """None if a history cannot hold it."""
    numbers: list[Any] = []
    arrays: list[Array] = []
    containers: list[Any] = []
    labels: dict[int, Any] = {}

    def structure(part: Any, depth: int) -> Any:
        kind = type(part)
        if is_constant(part) or (kind is Choice and part.value is MISSING and not part.objects):
            tag, items, _ = parts_of(part, bool)
            numbers.append(tag)
            labels.update(items)
            return Leaf.LABEL
        if is_scalar(part):
            numbers.append(part)
            return Leaf.NUMBER
        if is_array(part) and _is_whole(part):
            arrays.append(part)
            return Leaf.ARRAY
        has_names = kind is dict and all(type(key) is str for key in part)
        is_nest = has_names or kind in (tuple, list) or (is_named_tuple(part) and not kind.__dictoffset__)
        if not is_nest or depth == _DEEPEST or len(numbers) + len(arrays) + len(part) > _MOST_PARTS:
            raise LookupError
        containers.extend([part] if kind in (list, dict) else ())
        parts = part.values() if has_names else part if kind is list else tuple.__iter__(part)
        return Nest(kind, tuple(part) * has_names, tuple(structure(each, depth + 1) for each in parts))

    try:
        made = Item(structure(value, 0), tuple(numbers) or (0,), arrays, containers, labels)
    except LookupError:
        return None
    return made if schema_of([made.numbers]) else None


def _is_whole(array: Array) -> bool:
    """Whether a row of a buffer would look just like it."""
    is_dense = array.ndim and not is_empty(array.layout) and is_contiguous(array.layout, array.itemsize)
    return bool(is_dense) and array.writeable and array.dtype.isnative and not repetition.is_buffer(array)


class Keeper(Protocol):
    def require(self, items: Any, need: Need) -> None: ...

    def call_model(self, name: str, *args: Any) -> Any: ...

    def is_in_construct(self, items: Any) -> bool: ...

    def require_history(self, items: Any, sample: Item) -> None: ...

    def seal(self, item: Item, history: History) -> None: ...

    def retrace_with(self, *hint: Hashable) -> NoReturn: ...


class Run(NamedTuple):
    """The items that one loop or branch appends."""

    structure: Any
    numbers: NumberList
    buffers: tuple[Array, ...]

    @property
    def form(self) -> tuple[Any, list[tuple[Shape, DType]]]:
        return self.structure, [(each.dims[1:], each.dtype) for each in self.buffers]

    def padded(self) -> Padded:
        """The array of its items, which are arrays or rows of numbers."""
        if not self.buffers:
            if any(len({*map(np.dtype, each)}) > 1 for each in self.numbers.schema.kinds):
                raise Unsupported("its dtype depends on the data")
            return self.numbers.as_array().parts()[0]
        span = Span(varying.as_varying(0), varying.as_varying(self.numbers.length()), is_tight=False)
        return Padded(self.buffers[0], [span, *[None] * (self.buffers[0].ndim - 1)])

    @property
    def step(self) -> int:
        """The rows that are appended between two looks at the capacity."""
        return _STEP if all(product(each.dims[1:]) <= _SHORT_ROW for each in self.buffers) else 1


class History(StandIn):
    """Its `slots` are "past", which has lists and runs, and perhaps "open", a run that follows them."""

    __slots__ = ("_keeper", "_labels", "is_shared", "loops", "slots")

    def __init__(self, handler: Handler, keeper: Keeper, loops: frozenset[Hashable], past: list[Any]) -> None:
        """Unrolling the `loops` would make an ordinary list of it."""
        super().__init__(handler, [], None)
        self._keeper, self.loops = keeper, loops
        self._labels: dict[int, Any] = {}
        self.is_shared = False  # something else may hold one of its arrays, so only `np.array` can take it
        self.slots: dict[Any, Any] = {"past": (past,)}

    def concrete(self) -> NoReturn:
        self._handler.refuse("it uses a list that a loop has appended to", self.loops)

    @property
    def parts_so_far(self) -> tuple[Any, ...]:
        return (*self.slots["past"], *([self.slots["open"]] if "open" in self.slots else ()))

    def rebuild(self, sample: Item) -> None:
        """Make room for items like that one."""
        numbers = NumberList(self._handler, self._keeper, self.loops)
        numbers.fill(Need(schema_of([sample.numbers]), grows=True), [])
        with varying.composing():
            buffers = tuple(repetition.new_buffer(0, *each) for each in sample.form[1])
        self.slots = {"past": self.parts_so_far, "open": Run(sample.structure, numbers, buffers)}

    def length(self) -> Any:
        return sum(len(each) if type(each) is list else each.numbers.length() for each in self.parts_so_far)

    def special(self, name: str, args: Sequence[Any]) -> Any:
        if name != "append" or len(args) != 1:
            self.concrete()
        if not self._keeper.is_in_construct(self):
            self.slots = {"past": (*self.parts_so_far, [*args])}
            return
        if (item := taken_apart(args[0])) is None:
            self.concrete()
        if "open" not in self.slots:
            self._keeper.require_history(self, item)
        run = self.slots["open"]
        if item.form != run.form:
            raise Refusal("the items that a loop appends to a list are not alike")
        self._keeper.seal(item, self)
        self._labels.update(item.labels)
        with varying.composing():
            _store_rows(run, item.arrays)
        run.numbers.special("append", [item.numbers])

    def as_array(self) -> HistoryArray:
        """What `np.array` makes of it, if that cannot raise."""
        self.slots = {"past": (parts := self.parts_so_far)}
        items: list[Any] = [
            x for part in parts for x in (map(taken_apart, part) if type(part) is list else [part])
        ]
        forms = [each and each.form for each in items]
        first = forms[0] and forms[0][0]
        is_row = type(first) is Nest and not first.keys and set(first.parts) == {Leaf.NUMBER}
        if not (is_row or first is Leaf.ARRAY) or any(form != forms[0] for form in forms):
            self.concrete()
        copies = [
            map_nested([list(x) if is_row else x for x in part], _copy) if type(part) is list else part
            for part in parts
        ]
        return HistoryArray(self, tuple(copies))

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        if self.is_shared:
            self._keeper.retrace_with(PRIVATE_ITEMS)
        return _source(self.parts_so_far, self._labels, emit, rows, constant)


class HistoryArray(ReturnedArray):
    __slots__ = ("_parts",)

    def __init__(self, history: History, parts: tuple[Any, ...]) -> None:
        self._parts = parts
        super().__init__(
            history, lambda: [each if type(each) is list else each.padded() for each in parts if each]
        )

    def parts(self) -> Sequence[Any]:
        return *super().parts(), *self._parts

    def deferred(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        return f"{constant(np.array)}({_source(self._parts, {}, emit, rows, constant)})"


def _copy(value: Any) -> Any:
    return value.copy() if is_array(value) else value


def _store_rows(run: Run, arrays: Sequence[Array]) -> None:
    if not arrays:
        return
    end, step = as_array(run.numbers.slots["end"]), run.step
    if step == 1:
        repetition.reserve(run.buffers, end)
    else:
        repetition.when(
            end & (step - 1) == 0, lambda: repetition.reserve(run.buffers, end + step), run.buffers
        )
    for buffer, array in zip(run.buffers, arrays):
        assign(repetition.window_at(buffer, 0, end), array)


def _source(
    parts: Sequence[Any], labels: dict[int, Any], emit: Callable[[Any], str], rows: Any, constant: Any
) -> str:
    def items(run: Run) -> str:
        end = node_of_end(run.numbers.slots["end"])
        numbers = [f"n{k}" for k in range(len(run.numbers.schema.kinds))]
        arrays = [f"a{k}" for k in range(len(run.buffers))]
        sources = [emit(run.numbers), *(rows(each.cell.value, end) for each in run.buffers)]
        names = iter(numbers)
        item = _expression(
            run.structure,
            {
                Leaf.NUMBER: names,
                Leaf.ARRAY: iter(arrays),
                Leaf.LABEL: map(f"{constant(labels)}[{{}}]".format, names),
            },
            constant,
        )
        return f"[{item} for [{', '.join(numbers)}], {', '.join(arrays)} in zip({', '.join(sources)})]"

    return f"[{', '.join(f'*{emit(part) if type(part) is list else items(part)}' for part in parts)}]"


def _expression(structure: Any, names: dict[Leaf, Iterator[str]], constant: Any) -> str:
    if type(structure) is not Nest:
        return next(names[structure])
    kind, keys, parts = structure
    labels = [f"{constant(key)}: " for key in keys] or [""] * len(parts)
    inner = "".join(f"{label}{_expression(part, names, constant)}, " for label, part in zip(labels, parts))
    brackets = {dict: "{{{}}}", list: "[{}]", tuple: "({})"}
    return brackets[kind].format(inner) if kind in brackets else f"tuple.__new__({constant(kind)}, ({inner}))"
