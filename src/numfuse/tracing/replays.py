"""The cache of a function's traces: by guards, then by shape environments, then by exact sizes."""

from __future__ import annotations

import contextlib
import functools
import gc
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numfuse.backends.cpu.runtime.loader import MISS
from numfuse.backends.gpu.residents import Resident, offset_of
from numfuse.caches import Cache
from numfuse.frames import GENERATED
from numfuse.runtime.programs.linking import resolved
from numfuse.runtime.programs.rollback import UNDONE
from numfuse.signals import reraise_interrupt
from numfuse.tracing.collector import without_collections
from numfuse.tracing.replay import CacheEntry, CompiledTrace, Unlinked, kind_of

Runner = Callable[..., Any]  # of the arguments and the keywords
_MOST_REPLAYS = 32
_MOST_ENTRIES = 32
_BINDINGS, _FINDINGS = 1024, 16


class Binding(NamedTuple):
    """A cache entry for particular sizes."""

    native: Callable[..., Any]
    indices: tuple[int, ...] | None
    views: Sequence[Any]
    entry: CacheEntry | None = None


class _Found(BaseException):
    """Ends a replay once its guards have chosen a cache entry. It holds that, and the values of its sizes."""


def _always_miss(*arguments: Any) -> Any:
    return MISS


_UNBOUND = Binding(_always_miss, None, ())


@contextlib.contextmanager
def _all_of(*locks: Any) -> Iterator[None]:
    """Every thread takes them in the same order."""
    with contextlib.ExitStack() as held:
        for lock in sorted(set(locks), key=id):
            held.enter_context(lock)
        yield


def _are_alike(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is types.MappingProxyType:  # of a class
        return gc.get_referents(a)[0] is gc.get_referents(b)[0]
    if type(a) in (tuple, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    return a.hex() == b.hex() and a == b if type(a) is float else type(a) in (int, str) and a == b


def _key(arrays: tuple[Any, ...], indices: tuple[int, ...]) -> Any:
    """None if one of them is no longer an array."""
    for array in arrays:
        if type(array) is not np.ndarray and type(array) is not Resident:
            return None
    return (indices, *[(array.dtype, array.shape, array.strides, offset_of(array)) for array in arrays])


class Replay:
    """The traces of a function that have the same source, and so differ only in their arrays."""

    def __init__(
        self, traced: CompiledTrace, otherwise: Runner, record: Runner, counted: Callable[..., Any]
    ) -> None:
        self.source, self.constants = traced.source, list(traced.constants)
        self.entries: deque[CacheEntry] = deque([traced.entry], maxlen=_MOST_ENTRIES)
        self._bindings: Cache[Binding] = Cache(_BINDINGS)
        self._found: Cache[tuple[CacheEntry, list[int]]] = Cache(_FINDINGS)
        self.latest = [_UNBOUND]
        self.key: Any = None  # of the sizes that it is bound to
        self._counted, self._code = counted, compile(self.source, GENERATED, "exec")
        make = self._maker(latest=self.latest, bind=self._bind, record=record)
        self.call, self.attempt = make(otherwise), make(_always_miss)

    def _maker(self, **names: Any) -> Any:
        namespace = {f"c{number}": value for number, value in enumerate(self.constants)}
        namespace |= {
            "MISS": MISS,
            "UNDONE": UNDONE,
            "all_of": _all_of,
            "reraise_interrupt": reraise_interrupt,
        }
        namespace |= names
        exec(self._code, namespace)
        return namespace["make"]

    def has_same_guards(self, traced: CompiledTrace) -> bool:
        pairs = zip(self.constants, traced.constants)
        return self.source == traced.source and all(_are_alike(a, b) for a, b in pairs)

    def find(self, args: tuple[Any, ...]) -> tuple[Any, list[int]] | None:
        """The note of the entry that would serve the call, and the values of its sizes. Nothing runs."""
        try:
            self._search(*args)
        except _Found as found:
            return found.args[0].note, found.args[1]
        return None

    @functools.cached_property
    def _search(self) -> Any:
        def stop(arrays: tuple[Any, ...], indices: tuple[int, ...]) -> None:
            key = _key(arrays, indices)
            if found := key and (self._found.get(key) or self._entry_for(arrays, indices)):
                raise _Found(*self._found.put(key, found))

        return self._maker(latest=[_UNBOUND], bind=stop)(_always_miss)

    def _entry_for(
        self, arrays: tuple[Any, ...], indices: tuple[int, ...]
    ) -> tuple[CacheEntry, list[int]] | None:
        kinds = tuple(map(kind_of, arrays))
        sizes = [*[size for array in arrays for size in array.shape + array.strides], *map(int, indices)]
        for entry in tuple(self.entries):
            if (
                entry.kinds == kinds
                and (values := entry.shape_env.run([sizes[k] for k in entry.order])) is not None
            ):
                return entry, values
        return None

    def _bind(self, arrays: tuple[Any, ...], indices: tuple[int, ...]) -> Binding | None:
        if (key := _key(arrays, indices)) is None:
            return None
        if (binding := self._bindings.get(key)) is None:
            if not (found := self._entry_for(arrays, indices)):
                return None
            entry, values = found
            with without_collections():
                if type(entry.program) is Unlinked and entry.program.link():
                    return self._bind(arrays, indices)
                native = self._counted(entry.program.bind, values) if entry.program else _always_miss
            views = [resolved(view, values) for view in entry.views]
            binding = self._bindings.put(key, Binding(native, indices, views, entry))
        self.latest[0], self.key = binding, key
        return binding


class Replays:
    """All those of one function or one piece, the latest first."""

    def __init__(
        self, otherwise: Runner, counted: Callable[..., Any], prefer: Callable[[Replay], Any] = id
    ) -> None:
        """A replay's `call` turns to `otherwise` when it misses. `prefer` is told of each new latest."""
        self._otherwise, self._counted, self._on_prefer = otherwise, counted, prefer
        self._replays: list[Replay] = []

    def __len__(self) -> int:
        return sum(len(replay.entries) for replay in self._replays)

    @property
    def latest(self) -> Any:
        """The cache entry that has been used last."""
        return self._replays[0].latest[0].entry if self._replays else None

    @property
    def latest_sizes(self) -> Any:
        return self._replays[0].key

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for replay in self._replays:
            if (result := replay.attempt(*args, **kwargs)) is not MISS:
                if replay is not self._replays[0]:
                    self._prefer(replay)
                return result
        return MISS

    def find(self, args: tuple[Any, ...]) -> tuple[Any, list[int]] | None:
        return next(filter(None, (replay.find(args) for replay in self._replays)), None)

    def add(self, traced: CompiledTrace, fall_back: Runner) -> Replay:
        """`fall_back` runs the calls that pass the guards, but that the entry has no program for."""
        found = next((replay for replay in self._replays if replay.has_same_guards(traced)), None)
        if found:
            found.entries.appendleft(traced.entry)
        self._prefer(replay := found or Replay(traced, self._otherwise, fall_back, self._counted))
        return replay

    def _prefer(self, replay: Replay) -> None:
        self._replays = [replay, *(other for other in self._replays if other is not replay)][:_MOST_REPLAYS]
        self._on_prefer(replay)
