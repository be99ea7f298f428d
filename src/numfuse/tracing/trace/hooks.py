"""The hooks of traced code. Each hands an event of the bytecode to the part of the tracer that it is for."""

from __future__ import annotations

import importlib.util
import sys
from types import CellType
from typing import Any

from numfuse.arrays.recorder import current
from numfuse.arrays.symbols import is_union, is_varying
from numfuse.tracing.bytecode.hooks import Hooks, VariableHooks
from numfuse.tracing.callables import contents_of
from numfuse.tracing.capture import iteration
from numfuse.tracing.capture.choices import Choice, is_constant, opened
from numfuse.tracing.classes import ITERATION
from numfuse.tracing.effects.locations import ABSENT
from numfuse.tracing.proxies import Indexed
from numfuse.tracing.trace.error_modes import ErrorState
from numfuse.tracing.tracer import Tracer


def _tracer() -> Tracer:
    tracer = current.get()
    assert isinstance(tracer, Tracer)
    tracer.cost.events += 1
    return tracer


def _load_global(name: str) -> Any:
    effects, frame = _tracer().effects, sys._getframe(1)
    for namespace in (frame.f_globals, frame.f_builtins):
        if (value := effects.log.load(effects.attributes.of_namespace(namespace, name))) is not ABSENT:
            return value
    raise _undefined(name)


def _store_global(value: Any, name: str) -> None:
    effects = _tracer().effects
    location = effects.attributes.of_namespace(sys._getframe(1).f_globals, name)
    if value is ABSENT and effects.log.load(location) is ABSENT:
        raise _undefined(name)
    effects.log.store(location, value)


def _load_cell(cell: CellType, name: str) -> Any:
    effects = _tracer().effects
    location = effects.attributes.of_cell(cell, name)
    value = effects.log.load(location) if location else (*contents_of(cell), ABSENT)[0]
    if value is ABSENT:
        raise _undefined(name)
    return value


def _store_cell(value: Any, cell: CellType, name: str) -> None:
    effects = _tracer().effects
    if value is ABSENT:
        _load_cell(cell, name)
    if location := effects.attributes.of_cell(cell, name):
        effects.log.store(location, value)
    elif value is ABSENT:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def _undefined(name: str) -> NameError:
    return NameError(f"name {name!r} is not defined", name=name)


def _import(level: int, name: str) -> None:
    tracer, package = _tracer(), sys._getframe(1).f_globals.get("__package__")
    if (module := importlib.util.resolve_name("." * level + name, package)) not in sys.modules:
        tracer.guards.require("{} not in {}", *map(tracer.guards.constant, (module, sys.modules)))
        tracer.restart(f"it imports {module} for the first time")


def _iterate(iterable: Any) -> Any:
    if type(iterable) is not Choice or len(iterable.options) < 2:
        _tracer().classes.use(iterable := opened(iterable), ITERATION)
    made = iteration.iterate(iterable)
    made.forecast = _tracer().forecast() if made is not iterable or made.is_counted else None
    return made


def _same(left: Any, right: Any) -> Any:
    for one, other in ((left, right), (right, left)):
        if type(one) is Choice and is_constant(other) and type(other) is not str:
            return one.is_(other)
    if Choice in (type(left), type(right)):
        return _tracer().interpreter.cases.each(_same, (left, right))
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Indexed):
            return one.is_same(other)
    if type(right) is bool and is_varying(left) and not is_union(left) and type(left.value) is bool:
        return left == right
    _tracer().capture.before_is(left, right)
    return _tracer().objects.same(left, right)


def _handle(error: BaseException) -> None:
    if not isinstance(error, Exception):  # ours, which the user's code must not see
        raise error
    if not _tracer().capture.may_handle(error):
        _tracer().restart("an exception is raised inside `try` or `with`")


def _manage(manager: Any) -> Any:
    return manager if type(manager) is ErrorState else _tracer().restart("it enters a `with` block")


HOOKS = Hooks(
    call=lambda function, /, *args, **kwargs: _tracer().interpreter.invoke(function, args, kwargs),
    resolve=lambda function: _tracer().interpreter.resolve(function),
    operate=lambda function: lambda *args: _tracer().interpreter.operate(function, args),
    load_attr=lambda owner, name: _tracer().objects.attribute(owner, name),
    store_attr=lambda value, owner, name: _tracer().objects.store_attribute(owner, name, value),
    same=_same,
    variables=VariableHooks(_load_global, _store_global, _load_cell, _store_cell, ABSENT),
    use=lambda value, names: _tracer().classes.use(value, names),
    imports=_import,
    iterate=_iterate,
    manage=_manage,
    handle=_handle,
    repeat=lambda site: _tracer().repeat(site),
    entered=lambda: list(sys._getframe(1).f_locals.values()),
    at_loop=lambda key, iterator, form: _tracer().capture.wants_loop(key, iterator, form),
    is_lazy=lambda value: type(value) is not bool and _tracer().capture.wants_branch(value),
    bound=lambda value, name: value.bound(name) if type(value) is Choice else value,
    take_over=lambda flow, state: _tracer().capture.take_over(flow, state),
)
