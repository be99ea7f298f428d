"""Makes sure that an exception from a signal handler, such as Ctrl-C's, reaches the caller.

Python runs a handler between any two steps of the main thread. Its exception is lost if that is inside a
finaliser, or inside a block that catches errors of its own.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each answer, which is slow
import contextlib
import contextvars
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, Generic, ParamSpec, TypeVar

from numfuse.system import system

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V")
Handler = Callable[[int, FrameType | None], Any]
_NUMBERS = sorted(_signal.valid_signals())


def is_interrupt(error: BaseException) -> bool:
    """Whether an exception that has been caught came from outside, and not from the code that was running."""
    return _is_from_outside(error, error.__traceback__ and error.__traceback__.tb_next)


def reraise_interrupt(error: BaseException) -> None:
    """The first step of each `except` block that does not pass on what it catches."""
    if is_interrupt(error):
        raise error
    if (cause := error.__cause__) and _is_from_outside(cause, cause.__traceback__):
        raise cause from None  # a library has wrapped it


def _is_from_outside(error: BaseException, entry: TracebackType | None) -> bool:
    installed = [*map(_code_of, _handlers().values())] if entry else []
    while entry and not _is_handler(entry.tb_frame, installed):
        entry = entry.tb_next
    return entry is not None or isinstance(error, KeyboardInterrupt)


def _is_handler(frame: FrameType, installed: list[Any]) -> bool:
    """A handler is given the frame that it interrupts. One that deletes it is known by being installed."""
    code, variables, caller = frame.f_code, frame.f_locals, frame.f_back
    names = code.co_varnames[: code.co_argcount]
    arguments = [variables.get(name) for name in names]
    if code.co_flags & inspect.CO_VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    if caller and any(
        type(number) is int and given is caller for number, given in itertools.pairwise(arguments)
    ):
        return True
    return any(code is each for each in installed)


def _code_of(handler: Any) -> Any:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler if inspect.isroutine(handler) else type(handler).__call__, "__code__", None)


def _handlers() -> dict[int, Handler]:
    return {
        number: each for number, each in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS)) if callable(each)
    }


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Run handlers only when the block ends. It is for short work that must not be left half done."""
    waiting: dict[int, tuple[Handler, FrameType | None]] = {}
    try:
        with _intercepted(lambda handler, number, frame: waiting.setdefault(number, (handler, frame))):
            yield
    finally:
        with contextlib.ExitStack() as stack:  # each of them runs, even if an earlier one raises
            for number, (handler, frame) in reversed(waiting.items()):
                stack.callback(handler, number, frame)


@contextlib.contextmanager
def delivered() -> Iterator[None]:
    """End the block with a handler's exception, whoever catches it inside. It is for work with no effects."""
    raised: list[BaseException] = []

    def remember(handler: Handler, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        with _intercepted(remember):
            yield
    except GeneratorExit:  # the exception came as the block was ending, and is on its way
        raised.clear()
        raise
    finally:
        if raised:
            raise raised.pop() from None


@contextlib.contextmanager
def _intercepted(intercept: Callable[[Handler, int, FrameType | None], Any]) -> Iterator[None]:
    is_open = True

    def relay(handler: Handler, number: int, frame: FrameType | None) -> Any:
        # A signal can also end the restoring below. A relay that is left over then only forwards.
        return intercept(handler, number, frame) if is_open else handler(number, frame)

    handlers = _handlers()
    relays = {number: functools.partial(relay, handler) for number, handler in handlers.items()}
    try:
        try:
            for number in relays:
                _install(number, relays[number])
        except ValueError as error:  # this is not the main thread, so no handler runs in it
            reraise_interrupt(error)
        yield
    finally:
        try:
            for number in relays:
                if _signal.getsignal(number) is relays[number]:  # a handler may have put in another
                    _install(number, handlers[number])
        finally:
            is_open = False


def _install(number: int, handler: Handler) -> None:
    """Change Python's handler alone. The system's may be another library's, or have flags of the user's."""
    with system.keeping_action(number):
        _signal.signal(number, handler)


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """`function` in a context of its own, so that an interrupt cannot leave its `np.errstate` in force."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return run


class Finalizer:
    """Calls a built-in function when it is freed. No Python code runs then, and so no signal handler."""

    __slots__ = ("__del__",)

    def __init__(self, builtin: Callable[..., object], *args: Any) -> None:
        self.__del__: Callable[[], object] = functools.partial(builtin, *args)


class WeakKeys(Generic[T, V]):
    """Unlike `weakref.WeakKeyDictionary`, it runs no Python code when a key is freed."""

    def __init__(self) -> None:
        self._references: dict[weakref.ref[T], V] = {}

    def __setitem__(self, item: T, value: V) -> None:
        self._references[weakref.ref(item, self._references.pop)] = value

    def __getitem__(self, item: T) -> V:
        return self._references[weakref.ref(item)]

    def __contains__(self, item: T) -> bool:
        return weakref.ref(item) in self._references

    def __iter__(self) -> Iterator[T]:
        return iter([item for reference in self._references.copy() if (item := reference()) is not None])


class WeakSet(WeakKeys[T, None]):
    def add(self, item: T) -> None:
        self[item] = None
