"""Link the segments of a recording into one call, for the CPU or for a GPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numfuse.backends.gpu.residents import Resident
from numfuse.caches import Cache
from numfuse.graph.blocks import Step
from numfuse.graph.sizes import Tape
from numfuse.graph.subgraphs import Segment
from numfuse.runtime.programs.cpu import CpuProgram
from numfuse.runtime.programs.linking import Program, Result, Signature

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

__all__ = ["Program", "Result", "Run", "Signature", "link", "run_segment"]


def link(steps: Sequence[Step], signature: Signature, tape: Tape, device: Gpu | None = None) -> Program:
    if device is None:
        return CpuProgram(steps, signature, tape)
    from numfuse.runtime.programs.gpu import GpuProgram

    return GpuProgram(steps, signature, device)


_segments: Cache[tuple[Callable[..., Any], list[int | None]]] = Cache(1024)


class Run:
    """A segment with plain integer sizes, ready to run on its inputs.

    On a GPU, new outputs are resident. Inputs in host memory are copied there, and back if they are written.
    """

    __slots__ = ("_arrays", "_function", "_homes", "_returned", "segment")

    def __init__(self, segment: Segment, arrays: Sequence[Any], device: Gpu | None = None) -> None:
        key: Any = segment.listing
        if device:
            key = (key, device, *[type(array) is Resident for array in arrays])
        entry = _segments.get(key)
        if entry is None:
            tape, homes = Tape(), segment.listing.homes()
            fresh = [Result(n, n.layout, n.dtype) for n, home in zip(segment.outputs, homes) if home is None]
            resident = [node for node, array in zip(segment.inputs, arrays) if type(array) is Resident]
            signature = Signature(segment.inputs, segment.scalars, fresh, None, resident, stays=True)
            entry = _segments.put(key, (link([segment], signature, tape, device).bind(tape.values), homes))
        self.segment, self._arrays = segment, arrays
        self._function, self._homes = entry
        self._returned: list[Any] = []

    def execute(self) -> list[Any]:
        arguments = (*self._arrays, *[node.attr for node in self.segment.scalars])
        # The results are stored with no step of Python in between, at which a signal handler could raise.
        self._returned += itertools.starmap(self._function, (arguments,))
        return self.outputs()

    @property
    def is_done(self) -> bool:
        return bool(self._returned)

    def outputs(self) -> list[Any]:
        """The array that holds each output."""
        (results,) = self._returned
        made = iter(results if type(results) is tuple else (results,))
        return [next(made) if home is None else self._arrays[home] for home in self._homes]


def run_segment(segment: Segment, arrays: Sequence[Any], device: Gpu | None = None) -> list[Any]:
    return Run(segment, arrays, device).execute()
