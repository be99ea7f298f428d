"""Stops a hooked function at a loop, a branch or any basic block, and resumes it from there.

CPython runs the instructions. To stop, the code moves its stack into variables and hands its frame over as
a `State`. To resume, a second copy of the code takes all that as its arguments, and jumps to the site.
"""

from __future__ import annotations

import copy
import enum
import inspect
import operator
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from numfuse.errors import NOWHERE, Source
from numfuse.frames import EVALUATORS, is_ours, user_source
from numfuse.tracing.bytecode.assembly import apply, assemble, jump_if, load_cell
from numfuse.tracing.bytecode.hooks import Hook, Hooks
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.opcodes import CAN_REWRITE, ITERATOR_SLOTS, VERSION

if CAN_REWRITE:
    from bytecode import Bytecode, Label
    from bytecode.instr import CellVar, FreeVar

    from numfuse.tracing.bytecode.alarms import is_alarm
    from numfuse.tracing.bytecode.flow_graph import FlowGraph
    from numfuse.tracing.bytecode.loops import Loops


class Kind(enum.Enum):
    BLOCK = enum.auto()  # at the start of a basic block
    LOOP = enum.auto()  # at the head of a loop that is being entered
    BRANCH = enum.auto()  # before a test of the lazy value on top of the stack


class Form(enum.Enum):
    """Of a loop."""

    STRAIGHT = enum.auto()
    BRANCHING = enum.auto()  # it has a branch, an inner loop or another way out
    COMPREHENSION = enum.auto()


class IsNone(NamedTuple):
    """A condition."""

    value: Any

    def __bool__(self) -> bool:
        return self.value is None


class Slot(enum.Enum):
    EMPTY = enum.auto()  # on the stack, stands for CPython's NULL


class State(NamedTuple):
    """A stopped frame. The iterators, and a comprehension's result, must keep their types on the stack."""

    site: int
    kind: Kind
    variables: dict[str, Any]  # those that are bound and may still be read
    stack: tuple[Any, ...]
    cells: dict[str, CellType]  # its own and those of enclosing functions
    token: Any  # what `entered` gave at the start of this call


class Returned(NamedTuple):
    value: Any


class Flow:
    """Runs a function from one state to the next."""

    def __init__(self, resumable: Resumable, namespace: dict[str, Any]) -> None:
        self._resumable, self._graph, self._globals = resumable, resumable.graph, namespace
        self.code, self.cells, self.latest = resumable.code, resumable.cells, resumable.latest

    @property
    def sites(self) -> frozenset[int]:
        """The blocks at which it can stop."""
        return self._resumable.sites

    @property
    def pauses(self) -> frozenset[int]:
        return self._graph.pauses

    def run(self, state: State, stops: Container[int]) -> State | Returned:
        """Go on until it next arrives at one of `stops`, or a hook asks to stop at a loop or a branch."""
        resumable = self._resumable
        if len(state.stack) != self._graph.depths[abs(state.site)]:
            raise ValueError(f"a stack of {len(state.stack)} values does not fit {self.source(state.site)}")
        closure = tuple(state.cells[name] for name in self.code.co_freevars)
        values = state.variables | state.cells | dict(zip(resumable.slots, state.stack))
        values |= {name: state.variables[variable] for variable, name in resumable.renewed.items()}
        values |= {_START: _start(state.site, state.kind), _STOPS: stops, _TOKEN: state.token}
        function = FunctionType(resumable.copy, self._globals, closure=closure)
        result = function(*(values.get(name, Slot.EMPTY) for name in resumable.parameters))
        return result if type(result) is State else Returned(result)

    def arms(self, state: State) -> tuple[Any, State, State]:
        """At a branch: the condition, and the states if it is true and if it is false."""
        *below, value = state.stack
        if_true, if_false = (
            self._moved(state, to, (*below, *[value] * keeps_value, *pushes))
            for to, keeps_value, pushes in self._graph.tests[state.site]
        )
        return IsNone(value) if self._graph.tests_none(state.site) else value, if_true, if_false

    def iterator(self, state: State) -> Any:
        """At a loop's head: what a `for` advances, or None for a `while`."""
        return state.stack[-ITERATOR_SLOTS] if self._graph.instrs[state.site].name == "FOR_ITER" else None

    def exhausted(self, state: State) -> State:
        """At the head of a `for`: the state once its iterator has ended."""
        return self._moved(state, self._graph.target(state.site), state.stack[:-ITERATOR_SLOTS])

    def exits(self, head: int) -> frozenset[int]:
        """The first sites outside a loop. The code before a `break` or a `return` is outside it."""
        return self._graph.exits(head)

    def is_inside(self, site: int, head: int) -> bool:
        """Whether the site is in the loop, or on a way out of it that only raises."""
        return self._graph.block_of[abs(site)] in self._graph.loops[head] or self.only_raises(site)

    def is_alarm(self, site: int) -> bool:
        return is_alarm(self._graph, site)

    def only_raises(self, site: int) -> bool:
        return not self._graph.can_return(self._graph.block_of[abs(site)])

    def stored_into(self, head: int) -> list[str]:
        return self._graph.stored_into[head]

    def has_slice(self, head: int) -> bool:
        graph = self._graph
        slices = (k for k, instr in graph.instrs.items() if instr.name.endswith("_SLICE"))
        return any(graph.block_of.get(position) in graph.loops[head] for position in slices)

    def loops_at(self, site: int) -> set[int]:
        """The heads of the loops that the site is in."""
        block = self._graph.block_of[abs(site)]
        return {head for head, blocks in self._graph.loops.items() if block in blocks and head != -site}

    def with_iterator(self, stack: tuple[Any, ...], iterator: Any) -> tuple[Any, ...]:
        """At the head of a `for`: the stack with another iterator."""
        return (*stack[:-ITERATOR_SLOTS], iterator, *stack[len(stack) + 1 - ITERATOR_SLOTS :])

    def join(self, site: int) -> int | None:
        """Where the ways from a branch, or out of a loop, meet unless they raise. None is the return."""
        return self._graph.join(site)

    def live_at(self, site: int) -> list[str]:
        """The local variables that may still be read."""
        return self._resumable.live_at(abs(site))

    def blame(self, site: int) -> None:
        """Take note that a branch, or the loop that has this preheader, could not be recorded."""

    def source(self, site: int) -> Source:
        if is_ours(self.code) and (line := user_source()) is not NOWHERE:
            return line
        return Source(self.code.co_filename, self._graph.instrs[abs(site)].lineno or self.code.co_firstlineno)

    def _moved(self, state: State, to: int, stack: tuple[Any, ...]) -> State:
        variables = self._resumable.live_among(state.variables, to)
        site = self._graph.arrival(state.site, to)
        return state._replace(site=site, kind=Kind.BLOCK, variables=variables, stack=stack)


_START, _STOPS, _TOKEN = ".start", ".stops", ".token"  # no name of the user's has a dot


_CALLING_CONVENTIONS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


def _without_generator(items: Iterator[Any]) -> Iterator[Any]:
    """A generator's code as a function's, which has to be stopped before any `yield`."""
    for item in items:
        if getattr(item, "name", "") == "RETURN_GENERATOR":
            item = Instr("LOAD_CONST", None, location=item.location)  # what the first `next` sends
        yield item


def _start(site: int, kind: Kind) -> tuple[int, bool]:
    """A block may begin with a branch: to resume at the one asks about it, and at the other does not."""
    return site, kind is Kind.BRANCH


class Resumable:
    """Writes the two versions of a hooked function: one that asks whether to stop, and one that resumes."""

    def __init__(
        self,
        code: CodeType,
        hooks: Hooks,
        program: Bytecode,
        graph: FlowGraph,
        hooked: Sequence[list[Any]],
        loops: Loops,
        more_sites: Iterable[int] = (),
    ) -> None:
        """`hooked` has what stands for each item of the graph, and `program` is empty."""
        self.code, self.graph, self._hooks, self._program, self._hooked = code, graph, hooks, program, hooked
        self.cells = (*program.cellvars, *code.co_freevars)
        # `super()` reads `self`. Plain code may come after a statement, and look into its caller's frame.
        stored = (instr.arg for instr in graph.instrs.values() if instr.name == "STORE_FAST")
        own = [*code.co_varnames, *(name for name in code.co_cellvars if name not in self.cells)]
        self.names = list(dict.fromkeys([*own, *(x for x in stored if str(x).startswith("."))]))
        is_watched = more_sites and not EVALUATORS.isdisjoint(code.co_names)
        self._always_live = set(own[: None if is_watched else "super" in code.co_names])
        # From Python 3.12 on, a comprehension makes a new cell for its variable. A state has the latest one.
        made = (x.arg.name for k, x in graph.instrs.items() if x.name == "MAKE_CELL" and k > graph.resume)
        self.renewed = {f".cell {name}": name for name in made if name not in code.co_freevars}
        shadowed = set(self._shadowed())
        self.sites = frozenset(site for site in (*graph.edges, *more_sites) if abs(site) not in shadowed)
        self._loops = graph.loops.keys() & (loops.statements | loops.listing) - shadowed
        self._comprehensions = loops.listing
        self._tests = graph.tests.keys() - shadowed
        self.slots = [f".stack{slot}" for slot in range(max(graph.depths.values()))]

    def _shadowed(self) -> Iterator[int]:
        """The positions in comprehensions whose variable has taken the place of a cell, and is no new one."""
        floor = None
        for position, depth in self.graph.depths.items():
            if floor is not None and depth > floor:
                yield position
            else:
                floor = depth if self._hides_cell(position) else None

    def _hides_cell(self, position: int) -> bool:
        instr, instrs = self.graph.instrs[position], self.graph.instrs
        name = getattr(instr.arg, "name", instr.arg)
        if instr.name != "LOAD_FAST_AND_CLEAR" or name not in self.cells:
            return False
        return name in self.code.co_freevars or instrs[self.graph.after(position)].name != "MAKE_CELL"

    def live_at(self, position: int) -> list[str]:
        live = self.graph.live[position] | self._always_live
        return [*(name for name in self.names if name in live), *self.renewed]

    def live_among(self, variables: Any, position: int) -> dict[str, Any]:
        return {name: variables[name] for name in self.live_at(position) if name in variables}

    def _state(self, frame: FrameType, where: tuple[int, Kind], cells: tuple[CellType, ...]) -> State:
        values, position = frame.f_locals, abs(where[0])
        variables = {k: x for k, x in self.live_among(values, position).items() if k not in self.cells}
        stack = tuple(values.get(slot, Slot.EMPTY) for slot in self.slots[: self.graph.depths[position]])
        named = dict(zip(self.cells, cells))
        return State(*where, variables | self.latest(named), stack, named, values[_TOKEN])

    def latest(self, cells: dict[str, CellType]) -> dict[str, CellType]:
        return {variable: cells[name] for variable, name in self.renewed.items()}

    # The two versions

    def ordinary(self) -> CodeType:
        """The hooked function. Where a hook wants it to stop, it returns what `take_over` does."""
        entered, take_over = self._hooks.entered, self._hooks.take_over
        assert entered and take_over

        def finish(where: tuple[int, Kind], cells: tuple[CellType, ...]) -> Any:
            frame = sys._getframe(1)
            return take_over(Flow(self, frame.f_globals), self._state(frame, where, cells))

        if not self._loops and not self._tests:
            return assemble(self._program, (item for items in self._hooked for item in items), self.code)
        prologue = [Instr("LOAD_CONST", entered), *apply(operator.call, 1), Instr("STORE_FAST", _TOKEN)]
        return assemble(copy.copy(self._program), self._items(prologue, {}, finish), self.code)

    @cached_property
    def parameters(self) -> list[str]:
        """Those of the copy. The first is still the first, for `super()`."""
        return [
            *dict.fromkeys([*self.names, *self._program.cellvars]),
            *self.slots,
            _START,
            _STOPS,
            _TOKEN,
        ]

    @cached_property
    def copy(self) -> CodeType:
        starts = {_start(site, Kind.BLOCK): Label() for site in self.sites}
        starts |= {_start(site, Kind.BRANCH): Label() for site in self._tests}
        program = copy.copy(self._program)
        program.argnames, program.argcount = self.parameters, len(self.parameters)
        program.posonlyargcount = program.kwonlyargcount = 0
        program.flags = type(program.flags)(program.flags & ~_CALLING_CONVENTIONS)
        items = self._items(
            [*self._restore_variables(), *self._dispatch(starts)],
            starts,
            lambda where, cells: self._state(sys._getframe(1), where, cells),
        )
        items = _without_generator(items) if self.code.co_flags & inspect.CO_GENERATOR else items
        return assemble(program, map(_checked, items) if VERSION >= (3, 12) else items, self.code)

    def _restore_variables(self) -> Iterator[Any]:
        for name in self.parameters[:-3]:
            if name in self._program.cellvars:  # the given cell has been put in a new one
                yield from (Instr("LOAD_DEREF", CellVar(name)), Instr("STORE_FAST", name))
            else:
                bound = Label()
                yield from (Instr("LOAD_FAST", name), Instr("LOAD_CONST", Slot.EMPTY), Instr("IS_OP", 0))
                yield from (jump_if(False, bound), Instr("DELETE_FAST", name), bound)

    def _dispatch(self, starts: dict[tuple[int, bool], Label]) -> Iterator[Any]:
        load = "LOAD_FAST" if VERSION == (3, 11) else "LOAD_FAST_AND_CLEAR"  # which can load a NULL
        for start, label in starts.items():
            other = Label()
            yield from (Instr("LOAD_FAST", _START), Instr("LOAD_CONST", (start,)), Instr("CONTAINS_OP", 0))
            yield jump_if(False, other)
            yield from (Instr(load, slot) for slot in self.slots[: self.graph.depths[abs(start[0])]])
            yield from (Instr("JUMP_FORWARD", label), other)
        yield from (Instr("LOAD_CONST", ValueError), Instr("RAISE_VARARGS", 1))

    def _items(
        self, prologue: list[Any], starts: dict[tuple[int, bool], Label], finish: Hook
    ) -> Iterator[Any]:
        """The hooked code with its questions. It can stop at blocks only if it can start at them."""
        graph = self.graph
        heads = {head: Label() for head in graph.loops}
        epilogue: dict[int, Label] = {}  # by the depth of the stack

        def stop_if(question: list[Instr], site: int, kind: Kind) -> list[Any]:
            on, leave = Label(), epilogue.setdefault(graph.depths[abs(site)], Label())
            return [
                *question,
                jump_if(False, on),
                Instr("LOAD_CONST", (site, kind)),
                Instr("JUMP_FORWARD", leave),
                on,
            ]

        def block(site: int) -> list[Any]:
            if _start(site, Kind.BLOCK) not in starts:
                return []
            question = [Instr("LOAD_CONST", site), Instr("LOAD_FAST", _STOPS), Instr("CONTAINS_OP", 0)]
            return [*stop_if(question, site, Kind.BLOCK), starts[_start(site, Kind.BLOCK)]]

        special = {*heads, *self._tests, *(abs(site) for site, _ in starts), graph.resume}
        special.update(
            k for k, instr in graph.instrs.items() if "BACKWARD" in instr.name or instr.name == "GET_ITER"
        )
        for position, hooked in enumerate(self._hooked):
            if position not in special:
                yield from hooked
                continue
            new = []
            if position in heads:
                new += block(-position)
                if position in self._loops:  # a stop at the head itself has priority
                    new += block(position)[:-1] + stop_if(self._at_loop(position), position, Kind.LOOP)
                new.append(heads[position])
            new += block(position)
            if position in self._tests:
                value = [Instr("COPY", 1), *(apply(_is_none, 1) if graph.tests_none(position) else ())]
                new += stop_if([*value, *_ask(self._hooks.is_lazy, 1)], position, Kind.BRANCH)
                new += [starts[_start(position, Kind.BRANCH)]] if starts else []
            yield from (graph.instrs[position].location, *new) if new else ()
            yield from self._adjusted(position, hooked, heads)
            if position == graph.resume:
                yield from prologue
        yield from (graph.instrs[graph.resume].location, *self._epilogue(epilogue, finish))

    def _at_loop(self, head: int) -> list[Instr]:
        is_for = self.graph.instrs[head].name == "FOR_ITER"
        iterator = Instr("COPY", ITERATOR_SLOTS + 1) if is_for else Instr("LOAD_CONST", None)
        form = Form.STRAIGHT if len(self.graph.loops[head]) <= 2 else Form.BRANCHING
        last = Instr("LOAD_CONST", Form.COMPREHENSION if head in self._comprehensions else form)
        return [Instr("LOAD_CONST", (self.code, head)), iterator, last, *_ask(self._hooks.at_loop, 3)]

    def _adjusted(self, position: int, hooked: list[Any], heads: dict[int, Label]) -> list[Any]:
        """A back edge passes by the preheader, and a `for` always has a real iterator."""
        instr = self.graph.instrs[position]
        if "BACKWARD" in instr.name and self.graph.goes_round(position, head := self.graph.target(position)):
            return [*hooked[:-1], Instr(instr.name, heads[head], location=instr.location)]
        if instr.name == "GET_ITER" and ITERATOR_SLOTS > 1:  # a list would get an index that is no object
            return [*hooked[:-1], *apply(iter, 1), instr]
        return hooked

    def _epilogue(self, entries: dict[int, Label], finish: Hook) -> Iterator[Any]:
        """Move the stack from under the site into variables, which unlike a tuple can hold a NULL."""
        for depth in range(max(entries), -1, -1):
            yield entries.get(depth, Label())
            yield from (Instr("SWAP", 2), Instr("STORE_FAST", self.slots[depth - 1])) if depth else ()
        yield from map(
            load_cell, (*map(CellVar, self._program.cellvars), *map(FreeVar, self.code.co_freevars))
        )
        yield from (Instr("BUILD_TUPLE", len(self.cells)), *apply(finish, 2), Instr("RETURN_VALUE"))


def _is_none(value: Any) -> IsNone:
    return IsNone(value)


def _ask(hook: Hook | None, count: int) -> list[Instr]:
    assert hook
    return [*apply(hook, count), *([Instr("TO_BOOL")] if VERSION >= (3, 13) else [])]


def _checked(item: Any) -> Any:
    """CPython has proved that some variables are bound, but a state may lack any."""
    if type(item) is Instr and item.name == "LOAD_FAST" and isinstance(item.arg, str):
        return Instr("LOAD_FAST_CHECK", item.arg, location=item.location)
    return item
