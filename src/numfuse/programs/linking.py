"""What a call does on any device: it keeps arrays in numbered slots, and runs segments on them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numfuse.graph.layout import Layout
from numfuse.graph.listing import Listing, Segment
from numfuse.graph.nodes import Node
from numfuse.graph.sizes import Int, resolve
from numfuse.ops.dtypes import DType
from numfuse.pipeline import planner_for

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu


class Result(NamedTuple):
    """A node's memory, as the object that is returned."""

    node: Node
    layout: Layout
    dtype: DType
    as_scalar: bool = False


class Signature(NamedTuple):
    arrays: Sequence[Node]  # the call's first arguments
    scalars: Sequence[Node]  # and the others; any other scalar keeps the value in its node
    results: Sequence[Result]  # in new memory
    written: Collection[Node] | None = None  # if given, the call checks its arrays, and misses on a mismatch
    resident: Collection[Node] = ()  # the arrays that are passed in a GPU's memory
    stays: bool = False  # a GPU's results are left in its memory


class Program(Protocol):
    """A call for any sizes that its tape accepts."""

    def bind(self, values: list[int]) -> Callable[..., Any]:
        """The function for one run of the tape. It returns its one result, or a tuple of them."""


class Piece:
    """A segment's plan, shared by all the iterations that repeat it."""

    def __init__(self, listing: Listing, device: Gpu | None) -> None:
        general, self._sizes = listing.generalised()
        self._planner = planner_for(general, device)
        self.homes = listing.homes()
        self.runs = 0

    def procedure(self, values: list[int]) -> tuple[Any, list[int]]:
        """The device's procedure for a run of the program's tape, and the run of the procedure's own."""
        return self._planner.procedure([resolve(size, values) for size in self._sizes])


class Call(NamedTuple):
    piece: Piece
    allocated: list[tuple[int, Int]]  # before it: slots, each with its bytes
    arrays: list[int]  # the slots of its inputs, then those of its new outputs
    scalars: list[Node]
    released: list[int]  # after it


class Linker:
    """Gives out slots. The arguments have the first, from 1 on."""

    def __init__(self, signature: Signature, device: Gpu | None) -> None:
        self.slots = {node: slot for slot, node in enumerate((*signature.arrays, *signature.scalars), 1)}
        self.arguments = len(self.slots)
        self.length = self.arguments + 1
        self.pieces: dict[Listing, Piece] = {}
        self._device = device
        self._kept = {result.node for result in signature.results}
        self._free: list[int] = []

    def calls(self, segments: Sequence[Segment]) -> Iterator[Call]:
        last_use = {node: segment for segment in segments for node in segment.inputs}
        for segment in segments:
            call = self._call(segment)
            for node in (*segment.inputs, *segment.outputs):
                is_done = last_use.get(node, segment) is segment and node not in self._kept
                if is_done and self.slots.get(node, 0) > self.arguments:
                    call.released.append(self.slots.pop(node))
            self._free += call.released
            yield call

    def _call(self, segment: Segment) -> Call:
        piece = self.pieces.get(segment.listing)
        if piece is None:
            piece = self.pieces[segment.listing] = Piece(segment.listing, self._device)
        piece.runs += 1
        slots = self.slots
        call = Call(piece, [], [slots[node] for node in segment.inputs], segment.scalars, [])
        for node, home in zip(segment.outputs, piece.homes):
            if home is not None:
                slots[node] = slots.pop(segment.inputs[home])
            elif node.kind != "check":
                if not self._free:
                    self._free.append(self.length)
                    self.length += 1
                slots[node] = self._free.pop()
                call.allocated.append((slots[node], node.layout.size * node.dtype.itemsize))
                call.arrays.append(slots[node])
        return call


def resolved(layout: Layout, values: Sequence[int]) -> Layout:
    """The layout in a run of the tape."""
    shape, strides = (tuple([resolve(size, values) for size in sizes]) for sizes in layout[:2])
    return Layout(shape, strides, resolve(layout.offset, values))
