"""The `jit` decorator: picks a mode for each call, and keeps what it has learnt."""

from __future__ import annotations

import functools
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from numfuse.arrays.array import Array
from numfuse.arrays.eager import Eager, find_owner, owner_of, require_one_device
from numfuse.arrays.error_modes import errors_matter
from numfuse.arrays.interop import tensors
from numfuse.arrays.recorder import Recorder, current
from numfuse.arrays.rules import name_of
from numfuse.autodiff.tape import TransformError
from numfuse.backends.cpu.device import tally
from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.backends.gpu.discovery import check_name, find_device
from numfuse.errors import StrictError
from numfuse.nested import PLAIN, sample
from numfuse.tracing.attempts import trace_and_compile
from numfuse.tracing.callables import Inlined, package_of
from numfuse.tracing.obstacles import find_obstacle, naming_arguments, warn_once
from numfuse.tracing.proxies import JittedFunction
from numfuse.tracing.replay import CompiledTrace
from numfuse.tracing.replays import Replay, Replays
from numfuse.tracing.thrashing import Thrashing, Way, unused_labels
from numfuse.tracing.trace.calls import TraceInterpreter
from numfuse.tracing.tracer import Options, Tracer

if TYPE_CHECKING:  # it needs `bytecode`, which not every Python can import
    from numfuse.tracing.pieces.breaks import Failure
    from numfuse.tracing.pieces.outermost import Piecewise
    from numfuse.tracing.recording import Recording

P = ParamSpec("P")
R = TypeVar("R")
_HOST_VALUES = PLAIN | {np.ndarray}


class CacheInfo(NamedTuple):
    compiles: int  # kernels sent to a native compiler for this function in this process
    traces: int  # that are kept now


class Compiled(Inlined):
    """A function that compiles itself."""

    __slots__ = ()
    strict: bool
    device: str | None

    def with_options(self, strict: bool, device: str | None) -> Compiled:
        raise NotImplementedError

    def can_join(self, recorder: Recorder) -> bool:
        return self.device is None or find_device(self.device) is recorder.device

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]


class Jitted(Compiled, Generic[P, R]):
    """A function that runs as fused kernels. See `jit`."""

    # `__call__` is a slot, so that a call goes straight to the generated code of the latest trace.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    can_run_plainly = True
    __call__: Callable[P, R]
    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], strict: bool, device: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.strict = strict
        self.device = device  # by name: it is opened by the first call, so a module imports without it
        self.runs_in_pieces = self.can_run_plainly and not strict and device in (None, "cpu")
        self.package = package_of(getattr(function, "__func__", None) or getattr(function, "func", function))
        self._replays = Replays(self._dispatch, self.counted, self._prefer)
        self._thrashing = Thrashing()
        self._compiles = 0
        self.__call__ = lambda *args, **kwargs: self._dispatch(args, kwargs)

    def with_options(self, strict: bool, device: str | None) -> Jitted[P, R]:
        return Jitted(self.__wrapped__, strict, device)

    def __reduce__(self) -> Any:
        """By name if its module has it under that name, as for any function, and otherwise by its parts."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self.__wrapped__, self.strict, self.device))

    def __repr__(self) -> str:
        return f"numfuse.jit({self.__wrapped__!r})"

    def cache_info(self) -> CacheInfo:
        pieces = self._piecewise.routines.traces if "_piecewise" in vars(self) else 0
        return CacheInfo(self._compiles, len(self._replays) + pieces)

    def counted(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function`, and put down to this one what it compiles."""
        before = tally.compiles
        try:
            return function(*args)
        finally:
            self._compiles += tally.compiles - before

    def options(self, explaining: bool = False) -> Options:
        return Options(
            self.package, self.device, self.strict, self.heeds_filters, explaining, self.runs_in_pieces
        )

    def trace_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], explaining: bool = False
    ) -> tuple[CompiledTrace, Tracer]:
        from numfuse.tracing.pieces.breaks import certain_break

        self._check_devices(args, kwargs)
        function = self.__wrapped__
        certain = certain_break(function, self.package) if self.runs_in_pieces else None

        def run(tracer: Tracer) -> Any:
            if certain:
                tracer.restart(certain.reason, certain.source)
            return tracer.call_outside(function, args, kwargs, unused_labels(function, args))

        traced: tuple[CompiledTrace, Tracer]
        traced = self.counted(trace_and_compile, self.options(explaining), run, function)
        return traced

    @property
    def heeds_filters(self) -> bool:
        """Whether its warnings may raise. Our own functions have none, whatever they are made of."""
        return self.can_run_plainly and self.package != "numfuse"

    def recording(self, device_owner: Eager | None, explaining: bool = False) -> Recording:
        """A recording for a call that uses the `nf.Array`s of `device_owner`, or none."""
        # A call that is replayed does not need these.
        from numfuse.tracing.record.collector import Collector
        from numfuse.tracing.record.resident import ResidentCollector
        from numfuse.tracing.recording import Recording

        if device_owner:
            return Recording(ResidentCollector(device_owner, self.package, self.strict, explaining))
        recorder = Collector(self.package, self.strict, explaining)
        recorder.device = find_device(self.device)
        return Recording(recorder)

    def _check_devices(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Eager | None:
        """The owner of the `nf.Array`s among the arguments, which must all be on the call's device."""
        if owner := _owner_among(args, kwargs):
            device = owner if self.device is None else owner_of(self.device)
            require_one_device(name_of(self.__wrapped__), device.name, (args, kwargs))
        return owner

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if library := tensors.library_among(args, kwargs):
            return tensors.call(library, self, args, kwargs)
        if errors_matter() and self.can_run_plainly:
            if self.strict:
                raise StrictError("np.errstate asks for floating-point errors, which only NumPy detects")
            return self._on_host(find_owner((args, kwargs)), args, kwargs)
        if (result := self._replays.attempt(args, kwargs)) is not MISS:
            self._thrashing.replayed += 1
        elif self.runs_in_pieces and (way := self._thrashing.way) is not Way.TRACE:
            owner = _owner_among(args, kwargs)
            if way is Way.PLAIN and not owner:
                return self.__wrapped__(*args, **kwargs)
            return self.counted(self.recording(owner).record, self.__wrapped__, args, kwargs)
        else:
            if obstacle := find_obstacle():
                return self._without_compiler(obstacle, args, kwargs)
            traced, tracer = self.trace_call(args, kwargs)
            fall_back = functools.partial(self._fall_back, tracer.arrays.device_owner)
            self._thrashing.note_trace(traced.subgraphs, bool(tracer.stopped))
            tracer.release()
            replay = self._replays.add(traced, fall_back)
            del traced, tracer
            with naming_arguments(self.__wrapped__, args, kwargs):
                result = replay.attempt(*args, **kwargs)
        if result is MISS:  # another thread changed what is guarded
            return self._fall_back(None, args, kwargs)
        return result

    def _without_compiler(self, obstacle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.can_run_plainly:
            raise TransformError(f"{name_of(self.__wrapped__)}: {obstacle}.")
        if self.strict:
            raise StrictError(f"{obstacle}. Without strict=True, this runs in NumPy.")
        warn_once(obstacle)
        return self._on_host(find_owner((args, kwargs)), args, kwargs)

    def _prefer(self, replay: Replay) -> None:
        self.__call__ = replay.call

    def _on_host(self, device_owner: Eager | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (
            device_owner.on_real_arrays(self.__wrapped__, args, kwargs)
            if device_owner
            else self.__wrapped__(*args, **kwargs)
        )

    def _fall_back(
        self,
        device_owner: Eager | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        failures: Sequence[Failure] = (),
    ) -> Any:
        """Run a call that is not replayed whole."""
        if not _HOST_VALUES.issuperset(map(type, args)) or kwargs:
            if library := tensors.library_among(args, kwargs):
                return tensors.call(library, self, args, kwargs)
            given = self._check_devices(args, kwargs)
            device_owner = device_owner or given
        if self.runs_in_pieces and not device_owner:
            return self._piecewise.run(args, kwargs, failures)
        return self.counted(self.recording(device_owner).record, self.__wrapped__, args, kwargs)

    @functools.cached_property
    def _piecewise(self) -> Piecewise:
        from numfuse.tracing.pieces.outermost import Piecewise

        return Piecewise(self.__wrapped__, self.options(), self.counted)


def is_falling_back() -> bool:
    """Whether the caller runs within a jitted call that is not replayed whole. It walks the stack."""
    return any(frame.f_code is Jitted._fall_back.__code__ for frame, _ in traceback.walk_stack(None))


def _owner_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Eager | None:
    return find_owner([value for value in sample((args, kwargs)) if isinstance(value, Array)])


@overload
def jit(function: Callable[P, R], /, *, device: str | None = None, strict: bool = False) -> Jitted[P, R]: ...
@overload
def jit(*, device: str | None = None, strict: bool = False) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Any = None, /, *, device: str | None = None, strict: bool = False) -> Any:
    """Run a NumPy function as fused kernels, with NumPy's results.

    It runs on `device`: by default where its `nf.Array`s live, or else on the CPU. Given those, its results
    stay there; given only NumPy's arrays, it returns NumPy's.

    What cannot be compiled runs in NumPy. With `strict=True` it raises `StrictError` instead.
    """
    if device is not None:
        check_name(device)
    if function is None:
        return functools.partial(jit, device=device, strict=strict)
    if not callable(function):
        raise TypeError(f"jit takes a function, not a {type(function).__name__}")
    if isinstance(function, Compiled):
        return function.with_options(strict, device or function.device)
    return Jitted(function, strict, device)


@TraceInterpreter.substitutes.add(jit)
def _jit_in_a_trace(
    interpreter: TraceInterpreter, *args: Any, device: str | None = None, strict: bool = False
) -> Any:
    if len(args) != 1 or device is not None or not interpreter.invoke(callable, args, {}):
        return NotImplemented
    tracer = current.get()
    assert isinstance(tracer, Tracer)
    return JittedFunction(tracer.objects, Jitted, args[0])
