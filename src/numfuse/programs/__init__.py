"""Link the segments of a recording into one call, for the CPU or for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numfuse.backends.gpu.residents import Resident
from numfuse.caches import Cache
from numfuse.graph.listing import Segment
from numfuse.graph.sizes import Tape
from numfuse.programs.cpu import CpuProgram
from numfuse.programs.linking import Program, Result, Signature

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu

__all__ = ["Program", "Result", "Signature", "link", "run_segment"]


def link(segments: Sequence[Segment], signature: Signature, tape: Tape, device: Gpu | None = None) -> Program:
    if device is None:
        return CpuProgram(segments, signature, tape)
    from numfuse.programs.gpu import GpuProgram

    return GpuProgram(segments, signature, device)


_segments: Cache[tuple[Callable[..., Any], list[int | None]]] = Cache(1024)


def run_segment(segment: Segment, arrays: Sequence[Any], device: Gpu | None = None) -> list[Any]:
    """Run a segment with plain integer sizes on its inputs, and return the array that holds each output.

    On a GPU, new outputs are resident. Inputs in host memory are copied there, and back if they are written.
    """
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
    function, homes = entry
    results = function(*arrays, *[node.attr for node in segment.scalars])
    made = iter(results if type(results) is tuple else (results,))
    return [next(made) if home is None else arrays[home] for home in homes]
