"""Link the segments of a recording into one native call."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from numfuse.backends.cpu.device import runtime
from numfuse.backends.cpu.runtime import layouts
from numfuse.backends.cpu.runtime.loader import address_of
from numfuse.backends.cpu.tables import LONG_WORK, Operand, Table
from numfuse.caches import Cache
from numfuse.graph.layout import Layout
from numfuse.graph.listing import Listing, Segment
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, Size, Tape, resolve
from numfuse.ops.dtypes import DType
from numfuse.pipeline import Planner, planner_for

_CALL_WORK = 4096  # what a segment costs however small its arrays are


class Result(NamedTuple):
    """A node's memory, as the NumPy object that is returned."""

    node: Node
    layout: Layout
    dtype: DType
    as_scalar: bool = False


class Signature(NamedTuple):
    arrays: Sequence[Node]  # the call's first arguments
    scalars: Sequence[Node]  # and the others; any other scalar keeps the value in its node
    results: Sequence[Result]  # in new memory
    written: Collection[Node] | None = None  # if given, the call checks its arrays, and misses on a mismatch


class _Piece:
    """A segment's plan, shared by all the iterations that repeat it."""

    def __init__(self, listing: Listing, tape: Tape) -> None:
        general, self.sizes = listing.generalised()
        self.planner: Planner = planner_for(general)
        self.homes = listing.homes()
        self.address = tape.placeholder()
        self.runs = 0


class Program:
    """A call for any sizes that its tape accepts."""

    def __init__(self, segments: Sequence[Segment], signature: Signature, tape: Tape) -> None:
        self._table = table = Table(tape)
        self._pieces: dict[Listing, _Piece] = {}
        self._slots = {node: slot for slot, node in enumerate((*signature.arrays, *signature.scalars), 1)}
        self._frame = len(self._slots) + 1
        self._counts = (len(self._slots), len(signature.results))
        self._free: list[int] = []
        for node in signature.arrays:
            if signature.written is None:
                table.add(layouts.ARRAY)
            else:
                table.add_array(node.layout, node.dtype, node in signature.written)
        table.add(
            *(layouts.FLOAT if node.dtype.kind == "f" else layouts.INTEGER for node in signature.scalars)
        )
        last_use = {node: segment for segment in segments for node in segment.inputs}
        kept = {result.node for result in signature.results}
        for segment in segments:
            self._add(segment, tape)
            for node in (*segment.inputs, *segment.outputs):
                if last_use.get(node, segment) is segment and node not in kept:
                    self._release(node)
        table.add(layouts.END)
        for node, layout, dtype, as_scalar in signature.results:
            table.add_result(self._slots[node], layout, dtype, as_scalar)
        self._slots.clear()  # the graph is no longer needed

    def _add(self, segment: Segment, tape: Tape) -> None:
        piece = self._pieces.get(segment.listing)
        if piece is None:
            piece = self._pieces[segment.listing] = _Piece(segment.listing, tape)
        piece.runs += 1
        slots = self._slots
        operands: list[Operand] = [(slots[node], 0) for node in segment.inputs]
        for node, home in zip(segment.outputs, piece.homes):
            if home is not None:
                slots[node] = slots.pop(segment.inputs[home])
            elif node.kind != "check":
                if not self._free:
                    self._free.append(self._frame)
                    self._frame += 1
                slots[node] = self._free.pop()
                self._table.add(layouts.ALLOCATE, slots[node], node.layout.size * node.dtype.itemsize)
                operands.append((slots[node], 0))
        operands += [(slots[node], 0) if node in slots else (0, _bits(node.attr)) for node in segment.scalars]
        self._table.add_call(layouts.RUN, operands, piece.address)

    def _release(self, node: Node) -> None:
        if self._slots.get(node, 0) > self._counts[0]:
            self._free.append(self._slots.pop(node))
            self._table.add(layouts.RELEASE, self._free[-1])

    def bind(self, values: list[int]) -> Callable[..., Any]:
        """The native function for one run of the tape. It returns its one result, or a tuple of them."""
        executables = []
        work = 0
        for piece in self._pieces.values():
            executable = piece.planner.executable([resolve(size, values) for size in piece.sizes])
            executables.append(executable)
            values[piece.address.slot] = address_of(executable.table)
            work += piece.runs * (executable.work + _CALL_WORK)
        return runtime.function(
            self._table.pack(values, (self._frame, *self._counts, work >= LONG_WORK)), executables
        )


def _bits(number: float | Int) -> Int:
    if isinstance(number, float):
        return struct.unpack("q", struct.pack("d", number))[0]
    return number if isinstance(number, Size) or number < 1 << 63 else number - (1 << 64)


_segments: Cache[tuple[Callable[..., Any], list[int | None]]] = Cache(1024)


def run_segment(segment: Segment, arrays: Sequence[Any]) -> list[Any]:
    """Run a segment with plain integer sizes on its inputs, and return the array that holds each output."""
    entry = _segments.get(segment.listing)
    if entry is None:
        tape, homes = Tape(), segment.listing.homes()
        fresh = [Result(n, n.layout, n.dtype) for n, home in zip(segment.outputs, homes) if home is None]
        program = Program([segment], Signature(segment.inputs, segment.scalars, fresh), tape)
        entry = _segments.put(segment.listing, (program.bind(tape.values), homes))
    function, homes = entry
    results = function(*arrays, *[node.attr for node in segment.scalars])
    made = iter(results if type(results) is tuple else (results,))
    return [next(made) if home is None else arrays[home] for home in homes]
