"""The methods and operators of outside lists, deques and dicts.

A trace depends on as little of one as it can. An item is a location of its own. What is appended goes to a
*tail*, which is a list of the trace's. Only where the whole container matters is it *copied*, with guards on
all its items, and from then on the trace works on the copy. The tail or the copy is in the log.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
import math
import operator
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numfuse.arrays import varying
from numfuse.arrays.array import Array
from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import Symbol, is_varying, peek, specialise
from numfuse.graph.sizes import Shape
from numfuse.nested import PLAIN, leaves, map_nested
from numfuse.ops.dtypes import SUPPORTED
from numfuse.tracing.callables import MUTATORS
from numfuse.tracing.capture.lists import appended
from numfuse.tracing.classes import class_attribute
from numfuse.tracing.effects.locations import ABSENT, Location, Locations, Storage
from numfuse.tracing.effects.log import Log
from numfuse.tracing.guards import fill
from numfuse.tracing.proxies import Proxy, StandIn, is_container
from numfuse.tracing.tables.likeness import are_alike, no_table
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.trace.wrapping import Wrapper

_FEW = 2  # items, such as the initial conditions in a history
_MANY = 16  # numbers, beyond which one array is cheaper than a symbol for each
_FEW_INDICES = 4  # more may well be a list that grows, as of a text's tokens
_MOST_AXES = 4
_MOST_UNROLLED = 64
_MOST_COMPARED = 32  # keys, with one that a loop computes
_NUMBERS = {bool, int, float, complex, *(dtype.type for dtype in SUPPORTED)}
_KEYS = (np.number, np.bool_, np.str_, np.dtype, np.ufunc, enum.Enum, type)
_IN_PLACE = {"__iadd__", "__imul__", "__ior__"}
_CHANGES = MUTATORS | _IN_PLACE | {"__setitem__", "__delitem__", "__init__", "popleft", "appendleft"}
_OPERATORS = _IN_PLACE | {"__getitem__", "__setitem__", "__delitem__", "__contains__"}
_READING = {"__getitem__", "__contains__", "get"}
_BY_KEY = _READING | {"__setitem__", "__delitem__", "setdefault", "pop"}
# What a deque or a subclass of dict does just as its copy does, which is a plain list or dict.
_LIKE_THE_COPY = _BY_KEY | {"__iter__", "__reversed__", "keys", "values", "items", "update", "clear"}
_LIKE_THE_COPY |= {"count", "index", "reverse", "remove"}


class Container:
    def __init__(self, proxy: Proxy, storage: Storage) -> None:
        self.proxy, self.real, self.path, self.storage = proxy, proxy._real, storage.path, storage
        self.copy: Any = None  # once all its items have been needed
        self.initial: Any = None  # the copy's first items
        self.has_tail = False
        self.is_frozen = False  # a copy of its items stands for it, and would not see a change
        self.is_table = False  # the copy stands for like objects
        self.depth = 0  # how many of its last items have been read. The tail starts with those
        self.new_keys: list[Location] = []
        self.has_key_from_region = False

    @property
    def name(self) -> str:
        return f"an outside {type(self.real).__name__}"


class Containers:
    def __init__(self, trace: Trace, wrapper: Wrapper, locations: Locations, log: Log) -> None:
        self._trace, self._guards, self._wrapper = trace, trace.guards, wrapper
        self._locations, self._log = locations, log
        self.known: dict[int, Container] = {}
        self.converted: list[Shape] = []  # of the arrays that the guards make of lists
        self.tables: Any = None  # once there is one

    def call(self, proxy: Proxy, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        container = self._container(proxy)
        if name in ("__len__", "__bool__"):
            length = self.length(proxy)
            return specialise(length) if name == "__len__" else bool(length > 0)
        if type(container.real) in (set, frozenset):
            return self._on_set(container, name, args)
        if name in _CHANGES:
            if container.is_frozen:
                self._trace.refuse(f"it changes {container.name} after taking a copy of its items", None)
            self._log.before_store(container.name)
        if name == "update" and kwargs and isinstance(container.real, dict):
            for items in (*args, dict(kwargs)):
                self.call(proxy, name, [items], {})
            return None
        is_copied = container.copy is not None or (name in _CHANGES and self._has_hint("copy", container))
        if not is_copied and not kwargs:
            on_parts = self._on_dict if isinstance(container.real, dict) else self._on_sequence
            if (result := on_parts(container, name, args)) is not NotImplemented:
                return proxy if name in _IN_PLACE else result
        result = self._on_copy(container, name, args, kwargs)
        return proxy if name in _IN_PLACE else result

    def length(self, proxy: Proxy) -> Any:
        container = self._container(proxy)
        if container.copy is not None or (container.storage.is_changed and isinstance(container.real, dict)):
            return self._trace.invoke(len, [self._whole(container)], {})
        container.storage.depends_on_all_keys = True
        length = self._first_length(container)
        if container.has_tail:
            length = self._trace.invoke(len, [self._log.slots[container]], {}) + (length - container.depth)
            if (limit := self._limit(container)) is not None:
                return self._trace.invoke(min, (length, limit), {})
        return length

    def contents(self, proxy: Proxy) -> Any:
        """A list or dict with its items as they are now. It may be the stand-in for a growing list."""
        items = self._whole(self._container(proxy))
        return items if isinstance(items, StandIn) else items.copy()

    def freeze(self, proxy: Proxy) -> bool:
        """False if it has been changed."""
        container = self._container(proxy)
        container.is_frozen = not container.storage.is_changed
        return container.is_frozen

    def items_of(self, proxy: Proxy) -> Any:
        """The list that the trace works on, for a loop over it."""
        container = self._container(proxy)
        self._make_table(container, _MOST_UNROLLED)
        self._make_table_of_objects(container)
        return self._whole(container)

    def has_like_objects(self, proxy: Proxy) -> bool:
        """Whether a loop over it can be rolled for that reason."""
        self._make_table_of_objects(container := self._container(proxy))
        return container.is_table

    def _make_table_of_objects(self, container: Container) -> None:
        real, storage = container.real, container.storage
        tracer: Any = current.get()
        if (
            type(real) is not list
            or container.is_table
            or storage.is_changed
            or not are_alike(real, self._trace.package)
            # A call may use few of a row's numbers, and only a piece weighs that against gathering them all.
            or (type(real[0]) is list and not (tracer.is_piece or tracer.strict))
            or self._log.has_hint(*no_table(real))
            or not self._trace.can_run_regions
            or tracer.device
            or tracer.tape
        ):
            return
        if container.copy is not None or storage.locations:  # some members have been reached one by one
            self._log.retrace_with("table", id(real))
        from numfuse.tracing.tables.table import Tables

        self.tables = self.tables or Tables()
        if (members := self.tables.add(real, container.path)) is None:
            self._log.retrace_with(*no_table(real))
        container.copy, container.is_table = members, True
        storage.is_copied = storage.depends_on_all_keys = True

    def _make_table(self, container: Container, fewest: int) -> None:
        """A long list of numbers of one type, or of tuples alike, becomes arrays, whatever its length."""
        real, hint = container.real, ("a list", id(container.real))
        is_wanted = container.copy is None and type(real) is list and len(real) > fewest
        if (
            not is_wanted
            or container.storage.is_changed
            or self._log.has_hint(*hint)
            or not self._trace.can_run_regions
        ):
            return
        kind = (*map(type, real[0]),) if type(real[0]) is tuple else type(real[0])
        if (arrays := _columns_of(real, kind)) is not None:
            path = self._guards.call(_columns_of, container.path, self._guards.constant(kind))
            arrays = [*map(self._wrapper.wrap, arrays, self._guards.unpack(path, len(arrays)))]
            self.converted += [each.dims for each in arrays]
            container.copy = self._trace.capture.regions.lists.on_arrays(arrays, kind, hint)
            container.storage.is_copied = container.storage.depends_on_all_keys = True

    def as_operand(self, proxy: Proxy, dtype: Any, is_index: bool = False) -> Any:
        """What a NumPy function may take in place of a list.

        If it has many numbers, or grows, the guards make one array of them, whatever its length.
        """
        container = self._container(proxy)
        tail = self._log.slots[container][container.depth :] if self._has_plain_tail(container) else None
        is_changed = container.copy is not None or (container.storage.is_changed and tail is None)
        if type(container.real) is not list or is_changed:
            return proxy if container.copy is None else self._log.slots.get(container, container.copy)
        numbers = _numbers_in(container.real)
        most = _FEW if tail else _FEW_INDICES if is_index else _MANY
        if numbers is None or numbers.dtype.kind == "O" or numbers.size <= most:
            return proxy
        has_changes = any(each.storage.is_changed for each in self.known.values())
        if numbers.ndim > 1 and (has_changes or (self.tables and self.tables.is_changed)):
            return proxy  # its rows may be among those
        if dtype is not None and not np.can_cast(
            numbers.dtype, dtype, "same_kind" if np.dtype(dtype).kind in "fc" else "safe"
        ):
            return proxy  # Python's numbers raise where an array's wrap
        container.storage.depends_on_all_keys = True
        path = self._guards.call(_numbers_in, container.path)
        array = self._wrapper.wrap(numbers, path)
        self.converted.append(array.dims)
        parts = [array, self._trace.invoke(np.array, [tail], {})] if tail else [array]
        return self._trace.invoke(np.concatenate, [parts], {})

    def _has_plain_tail(self, container: Container) -> bool:
        return container.has_tail and type(self._log.slots[container]) is list

    def finish(self) -> None:
        """Keys are committed in the order of their first stores in the trace, which a region may not keep."""
        for container in self.known.values():
            if container.has_key_from_region:
                if sum(each.key not in container.real for each in container.new_keys) > 1:
                    self._log.retrace_with("copy", id(container.real))
                for each in container.new_keys if len(container.new_keys) > 1 else ():
                    if each.key in container.real:
                        self._guards.require("{} in {}", self._locations.key_of(each), container.path)

    def _container(self, proxy: Proxy) -> Container:
        if id(proxy._real) not in self.known:
            storage = self._locations.storage(proxy._real, proxy._path or "")
            container = self.known[id(proxy._real)] = Container(proxy, storage)
            if self._has_hint("table", container):
                self._make_table_of_objects(container)
        return self.known[id(proxy._real)]

    def _has_hint(self, hint: str, container: Container, *details: int) -> bool:
        return self._log.has_hint(hint, id(container.real), *details)

    def _first_length(self, container: Container) -> Symbol:
        return self._wrapper.symbol(len(container.real), self._guards.let("len({})", container.path))

    def _limit(self, container: Container) -> int | None:
        if type(container.real) is not deque:
            return None
        self._guards.require("{}.maxlen == {}", container.path, container.real.maxlen)
        return container.real.maxlen

    # Items

    def _key(self, key: Any) -> tuple[Any, str] | None:
        """Its value, and its expression if it may differ on another call."""
        if type(key) is Symbol and not is_varying(key) and isinstance(key.value, int | np.integer):
            return key.value, fill("({})", key.name)
        if type(key) is Proxy and key._path and _is_hashed_by_identity(key._real):
            return key._real, key._path
        if self._trace.capture.open_counts and any(map(varying.varies, leaves(key))):
            return None
        if type(key) is Array and key.scalar:
            return self._trace.folder.value(key, "a key or an index depends on the data"), ""
        parts = [peek(part) for part in leaves(key)] if type(key) is tuple else [peek(key)]
        is_plain = all(type(x) in PLAIN or isinstance(x, _KEYS) for x in parts)
        return (map_nested(key, specialise), "") if is_plain else None

    def _item(self, container: Container, key: Any, key_path: str) -> Location:
        real, path, guards = container.real, container.path, self._guards

        def read() -> Any:
            variable = key_path or guards.constant(key)
            if isinstance(real, dict) and (key not in real or type(real) is defaultdict):
                guards.require("{} in {}" if key in real else "{} not in {}", variable, path)
                if key not in real:
                    return ABSENT
            item = self._wrapper.wrap(real[key], guards.let("{}[{}]", path, variable))
            self._trace.symbols.counters.note_items([item], real)
            return item

        name = "an item" if type(key) not in PLAIN else f"the item {key!r}"
        return self._locations.find(container.storage, key, read, name=name, key_path=key_path)

    def _on_dict(self, container: Container, name: str, args: Sequence[Any]) -> Any:
        if name == "update" and len(args) == 1 and type(args[0]) is dict:
            for pair in args[0].items():
                self.call(container.proxy, "__setitem__", pair, {})
            return None
        if name not in _BY_KEY:
            return NotImplemented
        if not (found := self._key(args[0])):
            return self._by_computed_key(container, name, args)
        location, log = self._item(container, *found), self._log
        if name == "__setitem__":
            return self._store_item(container, location, args[1])
        if name == "__contains__" and not location.is_changed:  # the item itself need not be guarded
            test = "{} in {}" if location.exists else "{} not in {}"
            self._guards.require(test, self._locations.key_of(location), container.path)
            return location.exists
        value = log.load(location)
        if name == "__contains__":
            return value is not ABSENT
        if value is ABSENT:
            value = self._default(container, name, args)
            if name in ("__getitem__", "setdefault"):
                self._store_item(container, location, value)
        elif name in ("pop", "__delitem__"):
            log.store(location, ABSENT)
        return value

    def _by_computed_key(self, container: Container, name: str, args: Sequence[Any]) -> Any:
        is_long = type(container.real) is dict and len(container.real) > _MOST_COMPARED
        if not is_long or name not in _READING or container.storage.is_changed or current.get().tape:
            return NotImplemented
        from numfuse.tracing.tables.dicts import look_up

        if (value := look_up(container.real, container.path, name, *args)) is not NotImplemented:
            container.is_frozen = container.storage.depends_on_all_keys = True
        return value

    def _on_set(self, container: Container, name: str, args: Sequence[Any]) -> bool:
        if name != "__contains__" or not (found := self._key(args[0])):
            self._trace.restart(f"it uses {name} of {container.name}")
        key, is_there = found[1] or self._guards.constant(found[0]), found[0] in container.real
        self._guards.require("{} in {}" if is_there else "{} not in {}", key, container.path)
        return is_there

    def _default(self, container: Container, name: str, args: Sequence[Any]) -> Any:
        if name == "__getitem__" and type(real := container.real) is defaultdict:
            path = self._guards.attribute(container.path, "default_factory")
            if (factory := self._wrapper.wrap(real.default_factory, path)) is not None:
                return self._trace.invoke(factory, (), {})
        if len(args) > 1 or name in ("get", "setdefault"):
            return (*args, None)[1]
        error = KeyError(args[0])
        raise self._trace.capture.as_in_python(error) if type(args[0]) is str else error

    def _store_item(self, container: Container, location: Location, value: Any) -> None:
        if self._has_hint("copy", container):  # a defaultdict is changed by reading it
            return self._on_copy(container, "__setitem__", (location.key, value), {})
        if location.is_changed and location.exists and ABSENT in _constants(self._log.options(location)):
            self._log.retrace_with("copy", id(container.real))  # the key moves to the end
        if location not in container.new_keys:
            container.new_keys.append(location)
        container.has_key_from_region |= self._trace.is_in_region
        return self._log.store(location, value)

    def _on_sequence(self, container: Container, name: str, args: Sequence[Any]) -> Any:
        if name in ("append", "extend", "__iadd__"):
            if container.storage.is_changed and not container.has_tail:
                return NotImplemented
            items = args if name == "append" else self._trace.invoke(list, args, {})
            if container.copy is not None:  # it is extended by itself
                return self._on_copy(container, "extend", [items], {})
            self._start_tail(container)
            for item in items:
                self._call(self._log.slots[container], "append", [item], {})
            return None
        if name == "__getitem__" and type(args[0]) is slice and type(container.real) is list:
            if _may_be_most(args[0], len(container.real)) and self.has_like_objects(container.proxy):
                return NotImplemented
            return self._slice(container, args[0])
        if name not in ("__getitem__", "__setitem__") or is_varying(args[0]):
            return NotImplemented
        if type(args[0]) is Array and (self._trace.is_in_region or self._trace.capture.open_counts):
            return NotImplemented
        found = self._key(args[0])
        if not found or not isinstance(found[0], int | np.integer):
            return NotImplemented
        if container.has_tail:
            return self._from_tail(container, args[0], *found) if name == "__getitem__" else NotImplemented
        if name == "__getitem__":
            return self._log.load(self._position(container, *found))
        if type(container.real) is deque:
            return NotImplemented
        return self._log.store(self._position(container, *found), args[1])

    def _slice(self, container: Container, part: slice) -> Any:
        """It depends only on the items in it. With a tail, it has to be `[-k:]` or end before that."""
        bounds, new = [part.start, part.stop, part.step], []
        if not all(x is None or (type(peek(x)) is int and not is_varying(x)) for x in bounds):
            return NotImplemented
        if self._has_plain_tail(container) and part.stop is part.step is None and (part.start or 0) < 0:
            new = self._log.slots[container][container.depth :][specialise(part.start) :]
            bounds[0] = specialise(part.start) + len(new)
            if not bounds[0]:
                return new
        elif container.storage.is_changed and not self._ends_before_tail(container, part):
            return NotImplemented
        container.storage.depends_on_all_keys = True
        names = [x.name if type(x) is Symbol else self._guards.constant(x) for x in bounds]
        path = self._guards.let("{}[{}:{}:{}]", container.path, *names)
        return self._wrapper.wrap_items(container.real[slice(*map(peek, bounds))], path) + new

    def _ends_before_tail(self, container: Container, part: slice) -> bool:
        is_forward = container.has_tail and part.step is None and part.stop is not None
        return is_forward and bool((part.start or 0) >= 0 and 0 <= part.stop <= self._first_length(container))

    def _position(self, container: Container, key: Any, key_path: str) -> Location:
        guards, length = self._guards, len(container.real)
        variable, is_inside = key_path or guards.constant(key), -length <= key < length
        test = "-{1} <= {0} < {1}" if key_path else "-{1} <= {0}" if key < 0 else "{0} < {1}"
        guards.require(test if is_inside else f"not ({test})", variable, self._first_length(container).name)
        if not is_inside:
            raise IndexError("list index out of range")
        if key < 0 and not key_path and not container.has_tail:
            container.depth = max(container.depth, -int(key))
        if key < 0 or key_path:
            key_path = fill("int({}) % {}", variable, self._first_length(container).name)
        return self._item(container, int(key) % length, key_path)

    # Tails

    def _start_tail(self, container: Container) -> None:
        if container.has_tail:
            return
        while self._has_hint("last", container, container.depth):
            container.depth += 1
        last = [self._position(container, k, "").before_call() for k in range(-container.depth, 0)]
        self._log.introduce({container: last})
        container.has_tail = container.storage.is_changed = container.storage.depends_on_all_keys = True

    def _from_tail(self, container: Container, index: Any, key: Any, key_path: str) -> Any:
        tail, length = self._log.slots[container], self._first_length(container)
        limit = self._limit(container)
        if limit is not None and not -limit <= specialise(index) < 0:
            return NotImplemented
        if index >= 0:
            if index < length:
                return self._position(container, key, key_path).before_call()
            return self._call(tail, "__getitem__", [specialise(index - length) + container.depth], {})
        back = -int(specialise(index))
        known = len(tail) if type(tail) is list else max(container.depth, len(appended(tail.slots)))
        if back > known and type(tail) is list:
            return self._position(container, known - container.depth - back, "").before_call()
        if back > known and length > container.depth:
            self._log.retrace_with("last", id(container.real), container.depth)
        return self._call(tail, "__getitem__", [-back], {})

    # Copies

    def _whole(self, container: Container, may_shrink: bool = False) -> Any:
        if container.copy is None:
            real, path = container.real, container.path
            if type(real) in (set, frozenset):  # a copy might have another order
                self._trace.restart(f"it uses all the items of {container.name}")
            if container.has_tail and type(real) is list and not self._first_length(container):
                container.has_tail, container.initial = False, []
                container.copy, container.storage.is_copied = self._log.slots[container], True
                return container.copy
            if container.has_tail and not may_shrink and self._keeps_growing(container):
                self._trace.restart(f"it appends to {container.name} and then uses all of its items")
            if container.storage.is_changed:
                self._log.retrace_with("copy", id(real))
            wrap_all = self._wrapper.wrap_dict if isinstance(real, dict) else self._wrapper.wrap_items
            container.copy = wrap_all(real, path)
            container.initial = container.copy.copy()
            container.storage.is_copied = container.storage.depends_on_all_keys = True
        return self._log.slots.get(container, container.copy)

    def _keeps_growing(self, container: Container) -> bool:
        """If so, guards on all its items would fail on each call."""
        length, limit = self._first_length(container), self._limit(container)
        return bool(length > _FEW) and (limit is None or bool(length < limit))

    def _on_copy(
        self, container: Container, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if name in ("__getitem__", "__setitem__") and (is_varying(args[0]) or type(args[0]) is Array):
            self._make_table(container, _MANY)
            self._make_table_of_objects(container)
        items, kind = self._whole(container, name in _CHANGES), type(container.real)
        if kind is defaultdict and name == "__getitem__" and args[0] not in items:
            self._on_copy(container, "__setitem__", (args[0], self._default(container, name, args)), {})
        if name in _CHANGES and container not in self._log.slots and not container.is_table:
            self._log.before_store(container.name)
            self._log.introduce({container: items})
            container.storage.is_changed = True
        if kind is deque and name in ("append", "appendleft", "extend", "__iadd__", "popleft"):
            return self._on_deque(items, self._limit(container), name, args)
        is_slice = kind is deque and any(type(each) is slice for each in args)
        if kind not in (list, dict) and (name not in _LIKE_THE_COPY or is_slice):
            self._trace.restart(f"it needs {kind.__name__}.{name}")
        return self._call(items, name, args, kwargs)

    def _on_deque(self, items: Any, limit: int | None, name: str, args: Sequence[Any]) -> Any:
        if name == "popleft":
            return self._call(items, "pop", [0, *args], {})
        for item in args if name.startswith("append") else self._trace.invoke(list, args, {}):
            is_left = name == "appendleft"
            self._call(items, "insert" if is_left else "append", [0, item] if is_left else [item], {})
            if limit is not None and len(items) > limit:
                self._call(items, "pop", [-1 if is_left else 0], {})
        return None

    def _call(self, items: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """As the user's code would, on a container of the trace's own."""
        trace = self._trace
        if name in _OPERATORS:
            return trace.invoke(getattr(operator, name), (items, *args), kwargs)
        if not name.startswith("__"):
            return trace.invoke(trace.objects.attribute(items, name), args, kwargs)
        for other in filter(is_container, args):
            if type(other._real) not in (list, dict):  # its copy would pass for one of those
                trace.restart(f"it needs {name} with a {type(other._real).__name__}")
        if name in ("__radd__", "__ror__"):
            return getattr(operator, name.replace("r", "", 1))(args[0], trace.objects.opened(items))
        method = getattr(items, name, None)
        return NotImplemented if method is None else method(*map(trace.objects.opened, args), **kwargs)


def _may_be_most(part: slice, length: int) -> bool:
    """Whether it may have half the items. For fewer, a table of them all would take too long."""
    bounds = part.start, part.stop
    if part.step is not None or any(map(is_varying, bounds)):
        return part.step is None
    is_plain = all(each is None or type(peek(each)) is int for each in bounds)
    return is_plain and 2 * len(range(length)[slice(*map(peek, bounds))]) >= length


def _columns_of(items: list[Any], kind: type | tuple[type, ...]) -> list[Any] | None:
    if not isinstance(kind, tuple):
        columns = [_table_of(items, kind)]
    elif kind and set(map(type, items)) == {tuple} and set(map(len, items)) == {len(kind)}:
        columns = [_table_of([*map(operator.itemgetter(k), items)], each) for k, each in enumerate(kind)]
    else:
        return None
    return None if any(each is None for each in columns) else columns


def _table_of(items: list[Any], kind: type) -> Any:
    """None unless they all have that type, and fit its dtype."""
    try:
        return (
            np.fromiter(items, kind, len(items))
            if kind in _NUMBERS and set(map(type, items)) == {kind}
            else None
        )
    except OverflowError:
        return None


def _numbers_in(items: list[Any]) -> Any:
    """The array of a list of numbers, or of lists of them. None for any other list."""
    rows, shape = [items], [len(items)]
    while type(first := next(iter(rows[0]), None)) in (list, tuple):
        rows = functools.reduce(operator.iadd, rows, [])
        is_even = set(map(type, rows)) <= {list, tuple} and len(set(map(len, rows))) == 1
        if not is_even or len(shape) == _MOST_AXES:
            return None
        shape.append(len(rows[0]))
    if type(first) is float:
        with contextlib.suppress(TypeError):  # the method tests the types, which saves a pass
            floats = map(float.conjugate, itertools.chain.from_iterable(rows))
            return np.fromiter(floats, float, math.prod(shape)).reshape(shape)
    kinds = set(map(type, itertools.chain.from_iterable(rows)))
    return np.array(items) if kinds and kinds <= _NUMBERS else None


def _constants(options: dict[int, Any]) -> list[Any]:
    return [value for value in options.values() if isinstance(value, enum.Enum)]


def _is_hashed_by_identity(value: Any) -> bool:
    return all(class_attribute(type(value), name) is vars(object)[name] for name in ("__hash__", "__eq__"))
