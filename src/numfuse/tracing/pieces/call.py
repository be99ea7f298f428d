"""One outermost call that runs in pieces. It follows the calls of plain code into the user's helpers."""

from __future__ import annotations

import contextvars
import functools
import types
from collections.abc import Callable
from typing import Any

from numfuse.frames import hide_plumbing
from numfuse.tracing.bytecode.plain import PlainHooks
from numfuse.tracing.callables import Inlined
from numfuse.tracing.classes import class_attribute, is_plain_class
from numfuse.tracing.pieces.breaks import is_solver
from numfuse.tracing.pieces.frames import Frames, Idleness
from numfuse.tracing.pieces.progress import Budget
from numfuse.tracing.pieces.routines import Routine, Routines

_MOST_FOREIGN = 256
_IDLE_CALLS = 300  # of a helper that does nothing itself, while others have pieces
_FINISHED = PlainHooks((), None, lambda function, site: function, lambda head: True)
_running: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("running", default=())


class PiecewiseCall:
    def __init__(self, routines: Routines, patience: int) -> None:
        self._routines, self._package = routines, routines.options.package
        self.budget = Budget(patience)
        self.routines: list[Routine] = []  # that have run, once it has ended
        self._frames: dict[Routine, Frames] = {}
        self._helpers = Idleness()
        self._foreign: dict[int, Any] = {}

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer = _running.get()
        try:
            _running.set((*outer, function))
            return self.resolve(function)(*args, **kwargs)
        except BaseException as error:
            hide_plumbing(error)
            raise
        finally:
            self._close()
            _running.set(outer)

    def _close(self) -> None:
        """A generator or a callback may outlive the call, and is then plain Python."""
        self.routines = list(self._frames)
        while self._frames:
            _, frames = self._frames.popitem()
            for cell, hook in zip(frames.hooks, _FINISHED):  # which also ends their cycles
                cell.cell_contents = hook

    def frames_of(self, routine: Routine) -> Frames:
        return Frames(routine, self.budget, self.resolve)

    # What plain code calls

    def resolve(self, function: Any) -> Any:
        """What to call in its place. The user's function then costs no frame but its own."""
        kind = type(function)
        if kind is types.BuiltinFunctionType or id(function) in self._foreign or id(kind) in self._foreign:
            return function
        if kind is types.FunctionType:
            if routine := self._routines.of(function):
                frames = self._frames.get(routine)
                is_idle = self._helpers.is_idle(routine, self.budget.activity) or (
                    frames is not None and self._helpers.is_idle(frames, frames.activity, _IDLE_CALLS)
                )
                return function if is_idle else self.clone(function, routine)
            return functools.partial(self._solve, function) if is_solver(function) else self._keep(function)
        if kind is types.MethodType:
            resolved = self.resolve(function.__func__)
            return (
                function if resolved is function.__func__ else types.MethodType(resolved, function.__self__)
            )
        if kind is functools.partial:
            return functools.partial(self.resolve(function.func), *function.args, **function.keywords)
        if issubclass(kind, Inlined):
            return self._recursion(function)
        if issubclass(kind, type):
            return self._constructor(function)
        method = class_attribute(kind, "__call__")
        if type(method) is types.FunctionType and self._routines.of(method):
            return self.resolve(types.MethodType(method, function))
        self._keep(kind)
        return function

    def _keep(self, foreign: Any) -> Any:
        """Remember a function, or a class of callables, that is called as it is."""
        if len(self._foreign) < _MOST_FOREIGN:
            self._foreign[id(foreign)] = foreign
        return foreign

    def clone(self, function: types.FunctionType, routine: Routine) -> Any:
        frames = self._frames.get(routine) or self._frames.setdefault(routine, self.frames_of(routine))
        return routine.copy.function(function, frames.hooks)

    def _recursion(self, jitted: Inlined) -> Any:
        """A jitted function runs by itself, unless that would add its frames to each level of a recursion."""
        function = jitted.__wrapped__
        is_running = type(function) is types.FunctionType and any(each is function for each in _running.get())
        routine = self._routines.of(function) if is_running and jitted.runs_in_pieces else None
        return self.clone(function, routine) if routine else jitted

    def _constructor(self, kind: type) -> Any:
        initialise = class_attribute(kind, "__init__")
        if type(initialise) is not types.FunctionType or not self._routines.of(initialise):
            return kind
        if not is_plain_class(kind, self._package):
            return kind
        resolved = self.resolve(initialise)
        return kind if resolved is initialise else functools.partial(_instance, kind, resolved)

    def _solve(self, solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("workers") is None:  # which would have to pickle the callbacks
            args = tuple(map(self._callback, args))
            kwargs = {name: self._callback(value) for name, value in kwargs.items()}
        return solver(*args, **kwargs)

    def _callback(self, value: Any) -> Any:
        if type(value) is types.MethodType:
            return types.MethodType(self._callback(value.__func__), value.__self__)
        if type(value) is functools.partial and not vars(value):
            return functools.partial(self._callback(value.func), *value.args, **value.keywords)
        if type(value) is not types.FunctionType or not (routine := self._routines.of(value)):
            return value
        clone = self.clone(value, routine)
        self._frames[routine].callbacks = [clone]
        clone.__dict__ = value.__dict__  # as an event of `solve_ivp` has
        return clone


def _instance(kind: type, initialise: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(kind)
    if (result := initialise(instance, *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance
