"""Records the code of a region, and leaves all as it was before."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn, Protocol, TypeVar

from numfuse.arrays.array import Array, Cell
from numfuse.arrays.control import OpenRegion
from numfuse.errors import Source
from numfuse.frames import is_ours, user_frames
from numfuse.graph.builder import GraphBuilder
from numfuse.graph.nodes import Node
from numfuse.graph.opcodes import Opcode
from numfuse.signals import reraise_interrupt
from numfuse.tracing import models
from numfuse.tracing.capture.aliases import Aliases
from numfuse.tracing.capture.catching import Run
from numfuse.tracing.capture.conversion import Lists
from numfuse.tracing.capture.heap import Heap
from numfuse.tracing.capture.histories import PRIVATE_ITEMS, History, Item
from numfuse.tracing.capture.merging import Paths, Snapshot
from numfuse.tracing.capture.refusals import Aliased, FirstWrite, Refusal
from numfuse.tracing.capture.sealing import Sealed
from numfuse.tracing.cost_model import TOO_HEAVY, TracingCostModel
from numfuse.tracing.effects.effects import Effects
from numfuse.tracing.trace.context import Restart
from numfuse.tracing.trace.error_modes import ErrorModes
from numfuse.tracing.trace.folding import ConstantFolder
from numfuse.tracing.trace.objects import Objects
from numfuse.tracing.trace.scalars import ScalarEvaluator

T = TypeVar("T")
_DEEPEST = 48  # regions inside each other
_MOST_COPIES = 32  # of a branch inside itself


class Host(Protocol):
    """What capture needs of the tracer."""

    package: str
    outermost: FrameType  # in which the trace began
    stopped: Any
    has_pieces: bool
    is_piece: bool
    cost: TracingCostModel
    graph: GraphBuilder
    symbols: ScalarEvaluator
    folder: ConstantFolder
    errors: ErrorModes
    objects: Objects
    effects: Effects

    @property
    def tape(self) -> object: ...

    @property
    def can_run_regions(self) -> bool: ...

    @property
    def effort(self) -> int: ...

    def restart(self, reason: str, source: Source | None = None) -> NoReturn: ...

    def stop(self, signal: BaseException) -> NoReturn: ...

    def refuse(self, reason: str, loops: frozenset[Hashable] | None) -> NoReturn: ...

    def invoke(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def call_model(self, name: str, items: Any, *args: Any) -> Any: ...

    def run_checks(self) -> None: ...

    def before_write(self, cell: Cell) -> None: ...

    def spend_on_region(self, values: int) -> None: ...


class Body:
    """One region, which is given the cells from outside that it writes."""

    def __init__(self, regions: Regions, written: Sequence[Cell], is_loop: bool = False) -> None:
        self._regions, self.written, self.is_loop = regions, written, is_loop
        self.region = OpenRegion([cell.value for cell in written])
        self._values = list(self.region.arguments)  # of those cells, inside it
        # Other cells that it writes, with their values before. It goes on, so that one pass finds them all.
        self.missed: dict[Cell, Node] = {}

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outside = [cell.value for cell in self.written]
        host = self._regions.host
        with host.errors.watching_apart(), self.region.entered():
            self._regions.open.append(self)
            for cell, value in zip(self.written, self._values):
                cell.value = value
            try:
                with host.errors.watching_apart():
                    yield
            finally:
                self._regions.open.pop()
                self._values = [cell.value for cell in self.written]
                for cell, value in zip(self.written, outside):
                    cell.value = value

    def record(self, before: Heap, code: Callable[[], Paths]) -> Snapshot:
        end, self.before, self.sealed = None, before, Sealed(before)
        try:
            with self.entered():
                paths = code()
                self._regions.host.spend_on_region(len(before.values))
            end = Snapshot(paths, Heap([*paths.roots(), *(value for value, _ in before.objects.values())]))
            self.sealed.check(end.heap, self._regions.aliases)
            if not self.missed:
                return end
        except (Exception, Refusal) as error:
            reraise_interrupt(error)
            if not self.missed:
                raise
        finally:
            before.restore()
            for cell, value in self.missed.items():
                cell.value = value
        raise FirstWrite([*self.missed], end)

    @property
    def memory(self) -> list[Node]:
        """The last values of the written cells, which are the region's first results."""
        return self._values


class Regions:
    """The regions that are open, and what is known of the arrays that have passed through any."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.open: list[Body] = []
        self.may_try_twins = True  # in loops on large arrays
        self.with_twins: set[Hashable] = set()  # the loops that have them
        self.aliases = Aliases()
        self.lists = Lists(
            lambda: host.objects,
            lambda *args: host.call_model(*args),
            lambda: host.can_run_regions and not host.tape,
            self._seal,
            lambda *hint: host.effects.log.retrace_with(*hint),
        )
        self.tags: dict[int, tuple[int, Any]] = {}  # of the objects in choices, by id
        self.run: Run | None = None  # of the innermost function, if its checks may become branches
        self.passes: Counter[Hashable] = Counter()  # over the body of each loop
        self.latest_pass: dict[Hashable, int] = {}  # the number of its nodes that count towards the limit
        self.short: set[Hashable] = set()  # the loops that have turned out to be better unrolled
        self.peeled: set[Hashable] = set()  # the loops whose first round is recorded ahead of them
        self.ended_by_data: set[Hashable] = set()  # loops whose very first round has several ways on
        self._written: dict[Hashable, list[Cell]] = {}  # at each site, the last time that it was recorded
        # Their places among the arrays within reach, for when the code around has made those anew.
        self._written_places: dict[Hashable, list[int]] = {}
        # Of the variables that each loop has changed, and whether it has carried unions of Python's numbers.
        self.last_values: dict[Hashable, tuple[dict[str, Any], bool]] = {}
        self._copies: dict[Hashable, int] = {}  # of each open branch, met inside its own arms

    @property
    def has_open_branch(self) -> bool:
        return bool(self._copies)

    def _seal(self, item: Item, history: History | None = None) -> None:
        log = self.host.effects.log
        is_given_back = log.has_hint(PRIVATE_ITEMS) or any(each is history for each in log.slots.values())
        self.open[-1].sealed.add(item, self.aliases, None if is_given_back else history)

    @contextlib.contextmanager
    def branching(self, site: Hashable) -> Iterator[None]:
        """Arms that do not meet within an unrolled loop each go on with it, which doubles in every round."""
        if len(self.open) >= _DEEPEST:
            raise Refusal(f"its branches on values are nested more than {_DEEPEST} deep")
        copies = self._copies[site] = self._copies.get(site, -1) + 1
        if copies > _MOST_COPIES:
            raise Refusal("its branches on values multiply in a loop that is not rolled")
        try:
            yield
        finally:
            if not copies:
                del self._copies[site]

    def before_starting_over(self, loop: Hashable, source: Source) -> None:
        """Stop now if that would end the trace anyway. The loop's body alone needs only one pass."""
        host, nodes = self.host, self.latest_pass.pop(loop, 0)
        if nodes and host.has_pieces and not host.cost.affords_passes(nodes):
            host.stop(Restart(TOO_HEAVY, source))

    def before_write(self, cell: Cell) -> None:
        if self.run and (cell.fixed or cell in self.run.cells):
            self.run.can_repeat = False
        if self.aliases.of(cell) or self.aliases.is_frozen(cell):
            raise Aliased("it writes an array that shares memory with another or not, depending on the data")
        node = cell.value
        if node.opcode is Opcode.ARGUMENT:  # of one of ours, or of a region that a derivative is recording
            is_outside = any(node in body.region.arguments for body in self.open[:-1])
        else:
            is_outside = bool(self.open) and node not in self.host.graph
        if is_outside:
            self.open[-1].missed.setdefault(cell, node)

    def foresee_writes(self, site: Hashable, arrays: Iterable[Any]) -> None:
        """A pass that finds a write is wasted. Only what may surely be written is taken on trust."""
        self._foresee(site, (x.cell for x in arrays if type(x) is Array and x.writeable and x.layout.shape))

    def _foresee(self, site: Hashable, cells: Iterable[Cell]) -> None:
        cells = [cell for cell in cells if not self.aliases.of(cell) and not self.aliases.is_frozen(cell)]
        if not self.host.tape:
            self._written[site] = [*dict.fromkeys([*self._written.get(site, ()), *cells])]

    def with_writes(self, site: Hashable, before: Heap, attempt: Callable[[list[Cell]], T]) -> T:
        """Repeat `attempt` until it is given all the cells that it writes."""
        cells = [*dict.fromkeys(each.cell for each in before.values.values() if type(each) is Array)]
        form = site, tuple(cell.value.dtype for cell in cells)
        self._foresee(site, (cells[k] for k in self._written_places.get(form, ()) if not cells[k].fixed))
        written = [cell for cell in self._written.get(site, ()) if cell.fixed or cell in before.cells]
        aliases, known = self.aliases, 0
        while True:
            self._written_places[form] = [k for k, cell in enumerate(cells) if cell in written]
            self._written[site], self.aliases = written, aliases.copy()
            for cell in written[known:]:
                self.host.before_write(cell)
            try:
                return attempt(written)
            except FirstWrite as write:
                known, written = len(written), [*written, *write.cells]


def held_by_callers(outermost: FrameType, code: CodeType, arguments: Sequence[Any]) -> Heap:
    """What the callers of the user's current function can reach.

    That includes its `arguments` and what is in the log, which may be on a caller's stack or in a generator,
    where none can look.
    """
    callers = [*user_frames(outermost)][not is_ours(code) :]
    variables = [value for frame in callers for value in frame.f_locals.values()]
    # The closure that a model passes is within no user's reach.
    given = [x for x in arguments if not (type(x) is FunctionType and x.__globals__ is vars(models))]
    return Heap([*variables, *given] if callers else [])
