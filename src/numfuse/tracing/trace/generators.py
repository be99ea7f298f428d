"""Random generators in a trace: those from outside, whose states are inputs, and those that it makes."""

from __future__ import annotations

import random
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.random import MT19937, PCG64, BitGenerator, Generator, RandomState

from numfuse.arrays import varying
from numfuse.arrays.random import methods, streams
from numfuse.arrays.random.streams import Stream
from numfuse.arrays.recorder import current
from numfuse.arrays.rules import name_of
from numfuse.frames import user_source
from numfuse.lower.cpu.draws.layouts import state_layout
from numfuse.nested import leaves
from numfuse.tracing.proxies import StandIn
from numfuse.tracing.trace import sampling
from numfuse.tracing.trace.context import Trace

_GLOBAL = np.random.mtrand._rand
_OF_GLOBAL = {np.random.seed: "seed", np.random.ranf: "random", np.random.sample: "random"}
_MADE: dict[Any, tuple[type, type]] = {
    np.random.default_rng: (Generator, PCG64),
    RandomState: (RandomState, MT19937),
    random.Random: (random.Random, random.Random),
}


class GeneratorProxy(StandIn):
    __slots__ = ("locks", "seed", "stream")
    locks: list[str]
    seed: Any
    stream: Stream

    def concrete(self) -> NoReturn:
        reason = f"it uses a {type(self._real).__name__} for something other than a draw"
        self._handler.refuse(reason, None)

    def method(self, name: str) -> Any:
        found = getattr(type(self._real), name, None)
        return types.MethodType(found, self) if callable(found) else None

    def special(self, name: str, args: Sequence[Any]) -> Any:
        return name == "__bool__" or self.concrete()

    def parts(self) -> Sequence[Any]:
        return () if self._path else (self.seed, *self.stream.states)

    def source(self, emit: Callable[[Any], str], rows: Any, constant: Callable[[Any], str]) -> str:
        owner, bits, states, _ = self.stream
        if type(self._real) is not owner:
            self.concrete()
        given = f"{constant(owner)}, {constant(bits)}, {emit(self.seed)}, {emit(states)}"
        return f"{constant(streams.make_generator)}({given})"


def wrap(trace: Trace, wrap_part: Callable[[Any, str], Any], locks: list[str], real: Any, path: str) -> Any:
    """A proxy for a generator whose type has been guarded, or None if its state cannot be reached."""
    guards, owner = trace.guards, type(real)
    if owner not in (Generator, RandomState, random.Random):
        return None
    holders = [(real, path)]
    if owner is random.Random:  # it may have a method of its own
        guards.require("(len(vars({})) == 1) is {}", path, is_plain := len(vars(real)) == 1)
        if not is_plain:
            return None
    else:
        holders.insert(0, (real._bit_generator, guards.attribute(path, "_bit_generator")))
        guards.require_type(*holders[0][::-1])
    kinds = streams.state_kinds(owner, type(holders[0][0]))
    if not all(map(state_layout, kinds)):
        return None
    if owner is not random.Random:
        locks.append(guards.attribute(holders[0][1], "lock"))
    states = [
        wrap_part(
            streams.state_at(kind, id(holder)),
            guards.call(streams.state_at, guards.constant(kind), guards.call(id, name)),
        )
        for kind, (holder, name) in zip(kinds, holders)
    ]
    proxy = GeneratorProxy(trace.objects, real, path)
    proxy.stream, proxy.locks = Stream(owner, kinds[0], tuple(states)), locks
    return proxy


def call(
    trace: Trace,
    wrap_part: Callable[[Any, str], Any],
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """A function, class or method of `numpy.random` or `random`."""
    recorder, name = current.get(), function.__name__
    recorder.graph.source = user_source()
    if function in _OF_GLOBAL:
        name, args = _OF_GLOBAL[function], (wrap_part(_GLOBAL, trace.guards.constant(_GLOBAL)), *args)
        function = getattr(RandomState, name)
    given = [*args, *kwargs.values()]
    proxy = given[0] if given and type(given[0]) is GeneratorProxy else None
    if not trace.can_run_regions:
        trace.restart("it draws random numbers")
    if proxy is None or getattr(type(proxy._real), name, None) is not function:
        return _make(trace, function, proxy, args, kwargs)
    if type(proxy._real) is not proxy.stream.owner:
        proxy.concrete()
    if function in (random.Random.gauss, random.Random.seed) and len(proxy.stream.states) == 1:
        proxy.locks.append(kept := trace.guards.call(streams.KeptGaussian, proxy._path or ""))
        state = wrap_part(streams.KeptGaussian(proxy._real).state, trace.guards.attribute(kept, "state"))
        proxy.stream = proxy.stream._replace(states=(*proxy.stream.states, state))

    def draw(method: Any, *given: Any) -> Any:
        return call(trace, wrap_part, method, (proxy, *given), {})

    if (result := sampling.call(trace, draw, function, args[1:], kwargs)) is not NotImplemented:
        return result
    args, kwargs = recorder.interpreter.unwrapped((tuple(args[1:]), dict(kwargs)))
    with varying.composing(leaves((args, kwargs))):
        return methods.call(proxy.stream, name, args, kwargs)


def _make(
    trace: Trace, function: Any, given: GeneratorProxy | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> GeneratorProxy:
    is_bits = isinstance(function, type) and issubclass(function, BitGenerator) and state_layout(function)
    takes_seed = len(args) + len(kwargs) <= 1 and kwargs.keys() <= {"seed"} - {
        function is random.Random and "seed"
    }
    if (
        given is not None
        and takes_seed
        and function is np.random.default_rng
        and type(given._real) is Generator
    ):
        return given
    made = GeneratorProxy(trace.objects, None, None)
    if given is not None and function in (Generator, np.random.default_rng) and len(args) == 1 and not kwargs:
        if not isinstance(given._real, BitGenerator):
            given.concrete()
        made._real, made.seed, made.stream = Generator(given._real), given.seed, given.stream
        return made
    if given is not None or not takes_seed or not (is_bits or function in _MADE):
        trace.restart(f"it calls {name_of(function)}")
    owner, bits = (Generator, function) if is_bits else _MADE[function]
    if not all(map(state_layout, streams.state_kinds(owner, bits))):
        trace.restart(f"it calls {name_of(function)}")
    made._real, made.seed = (
        function(0),
        current.get().interpreter.unwrapped([*args, *kwargs.values(), None][0]),
    )
    with varying.composing([made.seed]):
        made.stream = streams.new_stream(owner, bits)
        methods.seed(made.stream, made.seed)
    return made
