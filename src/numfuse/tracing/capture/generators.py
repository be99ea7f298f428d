"""A `for` over one of the user's generators. The generator runs the loop, and calls the body for each item.

So its own loops are rolled as any others are. They carry the consumer's variables, which are kept in a dict.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numfuse.frames import user_frames
from numfuse.tracing.capture.heap import Heap

_COUNT = ".count"  # no name of the user's has a dot
Frame = dict[str, Any]


class Call(NamedTuple):
    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Generators:
    def __init__(self) -> None:
        self._calls: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()

    def noting(self, function: types.FunctionType, clone: Callable[..., Any]) -> Callable[..., Any]:
        """A generator function's clone, whose calls `call_of` will know."""

        def start(*args: Any, **kwargs: Any) -> Any:
            self._calls[generator := clone(*args, **kwargs)] = Call(function, args, kwargs)
            return generator

        return start

    def call_of(self, generator: Any) -> Call | None:
        """The call that has made it, if it has not begun."""
        is_new = type(generator) is types.GeneratorType and generator in self._calls
        return (
            self._calls[generator]
            if is_new and inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
            else None
        )


def held_by_consumer(arguments: Sequence[Any]) -> Heap | None:
    """For a generator that feeds a loop and has those arguments: what that loop's callers hold."""
    takers = (getattr(each.func, "__self__", None) for each in arguments if type(each) is functools.partial)
    return next((each.held for each in takers if type(each) is Consumer), None)


class Consumer:
    def __init__(self, one_round: Callable[[Frame, Any, Heap], Frame], held: Heap) -> None:
        """`one_round` takes the variables, an item and what others hold, and gives the next variables."""
        self._one_round, self.held = one_round, held

    def run(self, invoke: Callable[..., Any], call: Call, frame: Frame, cells: Any, count: Any) -> Frame:
        """With a `count`, the items are numbered from there."""
        self._outermost, frame = sys._getframe(), frame | {_COUNT: count}
        try:
            invoke(call.function, (functools.partial(self._take, frame, cells), *call.args), call.kwargs)
        finally:
            del self._outermost
        del frame[_COUNT]
        return frame

    def _take(self, frame: Frame, cells: Any, item: Any) -> None:
        """Regions reach the `cells` through this call's partial."""
        variables, count = frame.copy(), frame[_COUNT]
        del variables[_COUNT]
        frame.clear()  # so that it does not pass for another holder of them
        own = [value for each in user_frames(self._outermost) for value in each.f_locals.values()]
        held = Heap([*self.held.values.values(), *own])
        frame.update(self._one_round(variables, item if count is None else (count, item), held))
        frame[_COUNT] = None if count is None else count + 1
