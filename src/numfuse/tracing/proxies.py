"""Proxies for outside objects, which a trace must neither read unguarded nor change.

A proxy shows nothing by itself: every use of it, operators included, goes to the tracer.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Protocol

from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import peek
from numfuse.tracing.callables import Inlined
from numfuse.tracing.lazy_values import real_type

CONTAINERS = (list, dict, deque, defaultdict, OrderedDict, set, frozenset)  # that have proxies
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_OTHERS = """bool len iter next reversed contains getitem setitem delitem call hash repr str format index int
float complex round neg pos abs invert eq ne lt le gt ge enter exit array delattr"""


class Handler(Protocol):
    def attribute(self, owner: Any, name: str) -> Any: ...

    def special(self, proxy: Proxy, name: str, *args: Any, **kwargs: Any) -> Any: ...

    def length(self, value: Any) -> Any: ...

    def opened(self, value: Any) -> Any: ...

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn: ...


class Proxy:
    __slots__ = ("_handler", "_path", "_real")
    __array_ufunc__ = None

    def __init__(self, handler: Handler, real: Any, path: str | None) -> None:
        self._handler = handler
        self._real = real
        self._path = path  # the variable that holds it on each call; None if the trace itself made it

    def __getattr__(self, name: str) -> Any:
        return self._handler.attribute(self, name)


class Opaque(Proxy):
    """An object that cannot be guarded. It may be passed around, but using it ends the trace."""

    __slots__ = ()


class StandIn(Proxy):
    """Stands for something that the trace has made, and that it would rather not have in full."""

    __slots__ = ()

    def concrete(self) -> Any:
        raise NotImplementedError

    def special(self, name: str, args: Sequence[Any]) -> Any:
        method = getattr(self.concrete(), name, None)
        return NotImplemented if method is None else method(*args)

    def attribute(self, name: str) -> Any:
        if callable(getattr(self._real, name)):
            return self.method(name) or functools.partial(self._handler.special, self, name)
        return self._handler.attribute(self.concrete(), name)

    def store_attribute(self, name: str, value: Any) -> None:
        self._handler.refuse(f"it changes {name} of a {type(self._real).__name__}", frozenset())

    def method(self, name: str) -> Any:
        """A method that is not to go through `special`, or None."""

    def rows(self) -> Any:
        """The number of its items as a size, if a loop can get them by position."""

    def as_item(self) -> tuple[Any, Any] | None:
        """An outside container and an index, if it is just a view of that item."""

    def parts(self) -> Sequence[Any]:
        """The values of the trace that it holds, for all its life."""
        return ()

    def length(self) -> Any:
        return len(self.concrete())

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        """An expression for it, as the function's result."""
        return emit(self.concrete())


class Indexed(StandIn):
    """One of the members of a table. Where it may be one or another, regions merge its index."""

    __slots__ = ("index", "table")

    def __init__(self, table: Any, like: Any, index: Any) -> None:
        super().__init__(table.objects, like, None)
        self.table, self.index = table, index

    def at(self, index: Any) -> Indexed:
        return self if index is self.index else type(self)(self.table, self._real, index)

    def parts(self) -> Sequence[Any]:
        return (self.index,)

    def is_same(self, other: Any) -> Any:
        raise NotImplementedError


class JittedFunction(Inlined):
    """Stands for a jitted function, whose calls the trace inlines."""

    __slots__ = ("__wrapped__", "_handler", "_kind")

    def __init__(self, handler: Handler, kind: type, function: Any) -> None:
        self._handler, self._kind, self.__wrapped__ = handler, kind, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return current.get().interpreter.invoke(self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in functools.WRAPPER_ASSIGNMENTS:
            return self._handler.attribute(self.__wrapped__, name)
        if name.startswith("__"):
            raise AttributeError(name)
        self._handler.refuse(f"it reads the {name} of a jitted function", frozenset())

    def __repr__(self) -> str:
        self._handler.refuse("it formats a jitted function", frozenset())


def is_container(value: Any) -> bool:
    """Whether it stands for an outside list, deque, dict or set."""
    return type(value) is Proxy and type(value._real) in CONTAINERS


def type_of(value: Any) -> type:
    """The type that a value of a trace has in plain Python."""
    if type(value) is JittedFunction:
        return value._kind
    return type(value._real) if isinstance(value, Proxy) else real_type(peek(value))


def _special(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._handler.special(self, name, *args, **kwargs)


for _name in (
    *_OTHERS.split(),
    *(prefix + name for name in _ARITHMETIC.split() for prefix in ("", "r", "i")),
):
    setattr(Proxy, f"__{_name}__", _special(f"__{_name}__"))
