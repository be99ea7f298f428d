"""The plain copy of a function: CPython runs it on real objects, and it asks for a piece at each statement.

A piece runs in place of some statements, on the frame's own variables, and says where to go on. A loop in
which that never happens jumps into the function's untouched code until it ends.
"""

from __future__ import annotations

import copy
import ctypes
import dis
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from bytecode import Label
from bytecode.instr import CellVar, FreeVar

from numfuse.tracing.bytecode.assembly import (
    apply,
    assemble,
    disassemble,
    jump_if,
    load_cell,
    relabelled,
    with_previous,
)
from numfuse.tracing.bytecode.calls import CallRewriter, loads_callee, without_null
from numfuse.tracing.bytecode.cells import with_fewest_cells
from numfuse.tracing.bytecode.cuts import with_cuts
from numfuse.tracing.bytecode.flow_graph import FlowGraph, with_explicit_tests
from numfuse.tracing.bytecode.instructions import Instr
from numfuse.tracing.bytecode.instrument import (
    AS_THEY_ARE,
    can_rewrite,
    resizes_in_place,
    resumable_by_statement,
    unless_unknown,
)
from numfuse.tracing.bytecode.loops import find_loops
from numfuse.tracing.bytecode.opcodes import ITERATOR_SLOTS, VERSION
from numfuse.tracing.bytecode.statements import Statements
from numfuse.tracing.collector import without_collections


class PlainHooks(NamedTuple):
    """The copy has these as more free variables, so each call can have its own."""

    armed: Any  # the statements at which to ask
    enter: Any  # (statement, the iterator at the head of a `for`) -> None, where to go on, or [the result]
    resolve: Any  # (function, the statement) -> what to call in its place
    is_idle: Any  # (head), where a loop goes round -> whether to go on in the untouched code


# No name of the user's has a dot.
_HOOKS = PlainHooks(*(Instr("LOAD_DEREF", FreeVar(f".{name}")) for name in PlainHooks._fields))
CELLS = ".cells"  # the frame's own cells, and then those of enclosing functions
_IDLE_LOOP = ".idle"  # the head of the loop that is running in the untouched code
_SHOWS_VARIABLES = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})


class PlainCopy:
    """Its code is assembled when it is first needed."""

    def __init__(self, code: CodeType) -> None:
        self._original, self._writer = code, _Writer(code)
        self.statements = self._writer.statements
        parts = self._writer.program, self.statements.graph, self._writer.loops, self.statements
        self.resumable = functools.cache(lambda hooks: resumable_by_statement(code, hooks, *parts))

    @functools.cached_property
    @without_collections()
    def code(self) -> CodeType:
        return self._writer.code()

    @functools.cached_property
    def bare_code(self) -> CodeType:
        """The function's own code, in a form that a clone can switch to."""
        program, items = disassemble(self._original)
        own = (item for item in items if getattr(item, "name", "") != "COPY_FREE_VARS")
        return assemble(program, [_take_hooks(program), *own], self._original)

    def function(self, original: FunctionType, hooks: tuple[CellType, ...]) -> FunctionType:
        closure = (original.__closure__ or ()) + hooks
        clone = FunctionType(
            self.code, original.__globals__, original.__name__, original.__defaults__, closure
        )
        clone.__kwdefaults__, clone.__qualname__ = original.__kwdefaults__, original.__qualname__
        return clone


@functools.lru_cache(maxsize=2048)
@without_collections()
def plain_copy(code: CodeType, filename: str) -> PlainCopy | None:
    """None if the code would notice. Code objects compare equal across files."""
    instrs = () if _SHOWS_VARIABLES.isdisjoint(code.co_names) else dis.get_instructions(code)
    if not can_rewrite(code) or any(itertools.starmap(_shows_variables, itertools.pairwise(instrs))):
        return None
    made = unless_unknown(code, lambda: PlainCopy(code))
    return None if made and resizes_in_place(list(made.statements.graph.instrs.values())) else made


def assign(frame: FrameType, variables: Any, values: dict[str, Any]) -> None:
    """Bind variables of a running function. `variables` is its `f_locals`, which is of no use afterwards."""
    if VERSION >= (3, 13):
        variables.update(values)
        return
    variables.clear()  # a snapshot, which would keep the old values alive and write them back
    if values:
        variables.update(values)
        _locals_to_fast(frame, 0)
        variables.clear()


if VERSION < (3, 13):
    _locals_to_fast = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)(
        ("PyFrame_LocalsToFast", ctypes.pythonapi)
    )


class _Writer:
    def __init__(self, code: CodeType) -> None:
        self._code = code
        self.program, items = with_fewest_cells(code)
        self._graph = graph = FlowGraph(with_explicit_tests(with_cuts(items)))
        self.loops = find_loops(graph)
        self.statements = Statements(graph, self.loops.statements)
        self._starts = {site: Label() for site in self.statements}
        self._dispatch = Label()
        # Where a jump from the other copy lands, by position.
        self._drops = {position: Label() for position in self.loops.rounds}
        self._returns = {position: Label() for position in self.loops.exits}
        self._comprehensions = set(self.loops.rounds.values()) - self.loops.statements

    def code(self) -> CodeType:
        program = copy.copy(self.program)  # two threads may be here at once
        first = self._graph.instrs[self._graph.resume]
        items = [_take_hooks(program), *self._hooked()]
        items += [first.location, self._dispatch, *self._returning(), *self._jumps(sorted(self._starts))]
        items += self._untouched() if self._drops else ()
        return assemble(program, items, self._code)

    def _following(self) -> list[Any]:
        instrs = list(self._graph.instrs.values())
        return [*instrs[1:], instrs[-1]]

    def _hooked(self) -> Iterator[Any]:
        later, calls = iter(self._following()), CallRewriter(self._graph.items, operator.call, _HOOKS.resolve)
        for position, (previous, item) in enumerate(with_previous(self._graph.items)):
            if type(item) is not Instr:
                yield item
                continue
            following = next(later)
            if item.name in AS_THEY_ARE and position not in self._starts and position not in self._returns:
                yield item
                continue
            new: list[Any] = [self._returns[position]] if position in self._returns else []
            new += self._question(position) if position in self._starts else []
            new += self._round(position) if position in self._drops else []
            calls.context = (self.statements.at.get(position),)
            new += calls.before(position)
            if loads_callee(item):
                new += [without_null(item), *calls.marked()]
            elif item.name != "COPY_FREE_VARS":
                new += calls.rewrite(item, previous, following) or [item]
            new += self._prologue() if position == self._graph.resume else []
            yield from (item.location, *new)

    def _prologue(self) -> list[Instr]:
        cells = [*map(CellVar, self.program.cellvars), *map(FreeVar, self._code.co_freevars)]
        kept = [*map(load_cell, cells), Instr("BUILD_TUPLE", len(cells)), Instr("STORE_FAST", CELLS)]
        return kept if cells else []

    def _question(self, site: int) -> list[Any]:
        """It is asked in the statement's own `try` block, which so sees what a piece raises."""
        stay, is_for = Label(), self.statements.is_for(site)
        iterator = Instr("COPY", ITERATOR_SLOTS) if is_for else Instr("LOAD_CONST", None)
        return [
            self._starts[site],
            *(Instr("LOAD_CONST", site), _HOOKS.armed, Instr("CONTAINS_OP", 0), jump_if(False, stay)),
            *(iterator, *apply(_HOOKS.enter, 1, site), Instr("COPY", 1)),
            Instr(f"POP_JUMP{'_FORWARD' * (VERSION == (3, 11))}_IF_NOT_NONE", self._dispatch),
            Instr("POP_TOP"),
            stay,
        ]

    def _round(self, position: int) -> list[Any]:
        head, stay = self.loops.rounds[position], Label()
        drop = _set_idle_loop(head)
        question = apply(_HOOKS.is_idle, 0, head)
        return [*question, jump_if(False, stay), *drop, Instr("JUMP_FORWARD", self._drops[position]), stay]

    def _returning(self) -> list[Any]:
        goes_on = Label()
        is_result = [Instr("COPY", 1), *apply(type, 1), Instr("LOAD_CONST", list), Instr("IS_OP", 0)]
        result = [Instr("UNPACK_SEQUENCE", 1), Instr("RETURN_VALUE")]
        return [*is_result, jump_if(False, goes_on), *result, goes_on]

    def _jumps(self, sites: Sequence[int]) -> Iterator[Any]:
        """A binary search for the statement on top of the stack."""
        if len(sites) == 1:
            yield from (Instr("POP_TOP"), Instr("JUMP_BACKWARD_NO_INTERRUPT", self._starts[sites[0]]))
            return
        half, later = len(sites) // 2, Label()
        yield from (Instr("COPY", 1), Instr("LOAD_CONST", range(sites[half])), Instr("CONTAINS_OP", 0))
        yield from (jump_if(False, later), *self._jumps(sites[:half]), later, *self._jumps(sites[half:]))

    def _untouched(self) -> Iterator[Any]:
        for position, item in enumerate(relabelled(self._graph.items)):
            if position in self._returns:
                stay, has_ended = Label(), _is_idle_loop(self.loops.exits[position])
                back = Instr("JUMP_BACKWARD_NO_INTERRUPT", self._returns[position])
                yield from (item.location, *has_ended, jump_if(False, stay), back, stay)
            if position in self._drops:
                yield self._drops[position]
            yield item
            if getattr(item, "name", "") == "PUSH_EXC_INFO" and self._comprehensions:
                yield from self._stay_untouched()

    def _stay_untouched(self) -> list[Any]:
        """If an exception has ended an idle comprehension, the next one's stack is not the other copy's."""
        stay = Label()
        return [*_is_idle_loop(self._comprehensions), jump_if(False, stay), *_set_idle_loop(None), stay]


def _take_hooks(program: Any) -> Instr:
    """Give the program the hooks as more free variables. It has to start with this instruction."""
    program.freevars = [*program.freevars, *(hook.arg.name for hook in _HOOKS)]
    return Instr("COPY_FREE_VARS", len(program.freevars))


def _set_idle_loop(head: int | None) -> list[Instr]:
    return [Instr("LOAD_CONST", head), Instr("STORE_FAST", _IDLE_LOOP)]


def _is_idle_loop(heads: Iterable[int]) -> list[Instr]:
    return [Instr("LOAD_FAST", _IDLE_LOOP), Instr("LOAD_CONST", tuple(heads)), Instr("CONTAINS_OP", 0)]


def _shows_variables(instr: dis.Instruction, following: dis.Instruction) -> bool:
    """`vars(x)` and `dir(x)` do not."""
    if instr.opname != "LOAD_GLOBAL" or instr.argval not in _SHOWS_VARIABLES:
        return False
    return instr.argval not in ("vars", "dir") or not following.opname.startswith("LOAD_")
