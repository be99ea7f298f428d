"""Cuts a function's bytecode into statements, between which plain Python and a compiled piece can take turns.

A statement starts wherever the stack holds nothing but the iterators of `for` statements and the exits of
`with` blocks. So the test of an `if` is one, and so is the head of a loop. It is named by that position.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numfuse.tracing.bytecode.flow_graph import FlowGraph
from numfuse.tracing.bytecode.instrument import can_be_hooked

# A trace could not hand their results over to plain Python.
_ONLY_PLAIN = dict.fromkeys(("DELETE_FAST", "DELETE_DEREF"), "it deletes a variable")
_ONLY_PLAIN |= {"YIELD_VALUE": "it yields", "LOAD_BUILD_CLASS": "it defines a class"}
_WORK = ("BINARY_", "CALL", "COMPARE_OP", "STORE_SUBSCR", "STORE_SLICE", "UNARY_")
_JOINING = frozenset({"append", "concatenate", "hstack", "vstack", "dstack", "column_stack"})
_TAKE_WHOLE = ("BUILD_TUPLE", "BUILD_LIST", "PRECALL", "CALL")
_Opened = tuple[tuple[int, int], ...]  # the statement that opened each block, and the stack's depth inside it
_Step = tuple[int, int, _Opened, bool]


def _name_in(instr: Any) -> str:
    name = instr.arg[-1] if isinstance(instr.arg, tuple) else instr.arg
    return str(getattr(name, "name", name))


def _base(opened: _Opened) -> int:
    return opened[-1][1] if opened else 0


@dataclass
class Statement:
    openers: tuple[int, ...]  # the statements that have put on the stack what is there
    line: int
    positions: set[int] = field(default_factory=set)
    successors: set[int] = field(default_factory=set)
    closes: bool = False  # it takes something of an opener's off the stack


class Statements(dict[int, Statement]):
    def __init__(self, graph: FlowGraph, loops: Container[int]) -> None:
        """`loops` has the heads of the `for` and `while` statements."""
        self.graph, self.first = graph, graph.after(graph.resume)
        self.at: dict[int, int] = {}  # the statement that each position belongs to
        self.loops = [head for head in graph.loops if head in loops]
        self[self.first] = Statement((), graph.instrs[self.first].lineno or 0)
        pending: list[_Step] = [(self.first, self.first, (), False)]
        while pending:
            pending += self._visit(*pending.pop())

    def _visit(self, position: int, site: int, opened: _Opened, is_returning: bool) -> Iterator[_Step]:
        graph, statement, instr = self.graph, self[site], self.graph.instrs[position]
        if position in statement.positions:
            return
        statement.positions.add(position)
        self.at.setdefault(position, site)
        # On its way out of a block, `return` puts its value under what the block has on the stack.
        if instr.name == "SWAP" and graph.depths[position] - instr.arg < _base(opened):
            statement.closes = is_returning = True
        for following in graph.successors[position]:
            depth, kept = graph.depths[following], opened
            if depth < _base(kept):
                statement.closes, kept = statement.closes or not self.is_for(position), kept[:-1]
            if self._enters_with(position):
                kept = (*kept, (site, depth - 1))
            elif self.is_for(following) and depth > _base(kept):
                kept = (*kept, (site, depth))
            if depth > _base(kept) or is_returning or instr.name == "CALL":  # as of `__exit__`
                yield following, site, kept, is_returning
                continue
            statement.successors.add(following)
            line = graph.instrs[following].lineno or statement.line
            self.setdefault(following, Statement(tuple(opener for opener, _ in kept), line))
            yield following, following, kept, False

    def _enters_with(self, position: int) -> bool:
        name, previous = self.graph.instrs[position].name, self.graph.instrs.get(position - 1)
        return name == "BEFORE_WITH" or (name == "CALL" and getattr(previous, "name", "") == "LOAD_SPECIAL")

    def is_for(self, position: int) -> bool:
        """Whether it is the head of a `for` statement."""
        return position in self.loops and self.graph.instrs[position].name == "FOR_ITER"

    def instrs(self, site: int) -> list[Any]:
        return [self.graph.instrs[position] for position in sorted(self[site].positions)]

    def at_span(self, span: tuple[int | None, ...]) -> int | None:
        """The one statement that has work at those lines and columns."""
        site, *others = self._spans.get(span) or (None,)
        return None if others else site

    @cached_property
    def _spans(self) -> dict[tuple[int | None, ...], set[int]]:
        spans: dict[tuple[int | None, ...], set[int]] = {}
        for position, site in self.at.items():
            if (instr := self.graph.instrs[position]).name.startswith(_WORK) and (at := instr.location):
                spans.setdefault((at.lineno, at.end_lineno, at.col_offset, at.end_col_offset), set()).add(
                    site
                )
        return spans

    @cached_property
    def bodies(self) -> dict[int, frozenset[int]]:
        """The statements of each loop, its head among them."""
        blocks = self.graph.block_of
        return {
            head: frozenset(site for site in self if blocks[site] in self.graph.loops[head])
            for head in self.loops
            if head in self
        }

    def exits(self, head: int) -> set[int]:
        return {to for site in self.bodies[head] for to in self[site].successors} - self.bodies[head]

    def entry(self, head: int) -> int:
        """Where a loop is entered: a `for` at the statement that makes its iterator."""
        return self[head].openers[-1] if self.is_for(head) else head

    def reachable(self, start: int, stops: Container[int]) -> set[int]:
        """The statements that can run from `start` on, until one of `stops`."""
        seen, pending = {start}, [start]
        while pending:
            following = [to for to in self[pending.pop()].successors if to not in seen and to not in stops]
            seen.update(following)
            pending += following
        return seen

    def variables(self, sites: Collection[int]) -> set[str]:
        """The local variables and cells that those statements name, or any handler that they may come to."""
        instrs = [instr for site in sites for instr in self.instrs(site)]
        if any(map(self.is_protected, sites)):
            instrs += [instr for position, instr in self.graph.instrs.items() if position not in self.at]
        named = (x.arg for x in instrs if x.name.endswith(("_DEREF", "_CLOSURE")) or "_FAST" in x.name)
        return {getattr(name, "name", name) for name in named}

    def reads_first(self, start: int, sites: Collection[int], name: str) -> bool:
        """Whether those statements may use the value that a variable has at `start`."""
        seen, pending = {start}, [start]
        while pending:
            instr = self.graph.instrs[position := pending.pop()]
            is_named = "_FAST" in instr.name and instr.arg == name
            if self.is_protected(position) or (is_named and instr.name != "STORE_FAST"):
                return True
            following = () if is_named else self.graph.successors[position]
            pending += (new := [to for to in following if to not in seen and self.at.get(to) in sites])
            seen.update(new)
        return False

    def assigned(self, site: int) -> set[str]:
        return {instr.arg for instr in self.instrs(site) if instr.name == "STORE_FAST"}

    def globals(self, sites: Iterable[int], action: str) -> set[str]:
        """The names that those statements LOAD or STORE."""
        args = (x.arg for site in sites for x in self.instrs(site) if x.name == f"{action}_GLOBAL")
        return {arg[1] if isinstance(arg, tuple) else arg for arg in args}

    def goes_round(self, head: int, stops: Collection[int]) -> bool:
        """Whether there is a way round the loop that meets none of `stops`."""
        others = {abs(site) for site in stops} | (self.keys() - self.bodies[head])
        return any(head in self[site].successors for site in self.reachable(head, others))

    def appends(self, site: int) -> bool:
        loads = (instr for instr in self.instrs(site) if instr.name in ("LOAD_ATTR", "LOAD_METHOD"))
        return any(_name_in(instr) == "append" for instr in loads)

    def only_jumps(self, site: int) -> bool:
        return all(instr.name.startswith("JUMP") for instr in self.instrs(site))

    def returns(self, site: int) -> bool:
        return any("RETURN" in instr.name for instr in self.instrs(site))

    def is_protected(self, site: int) -> bool:
        """Whether a `try` or a `with` block of the function would see an exception there."""
        return self._has_handlers and site in self.graph.handlers  # a generator has a handler of its own

    @cached_property
    def _has_handlers(self) -> bool:
        return any(instr.name == "PUSH_EXC_INFO" for instr in self.graph.instrs.values())

    def with_work(self) -> set[int]:
        """The statements from which an operator or a call may yet be reached."""
        found = {site for site in self if any(x.name.startswith(_WORK) for x in self.instrs(site))}
        while more := {site for site in self.keys() - found if not found.isdisjoint(self[site].successors)}:
            found |= more
        return found

    def untraceable(self, site: int) -> str | None:
        """Why the statement has to be left to plain Python, if its instructions say so."""
        instrs = self.instrs(site)
        reason = next((_ONLY_PLAIN[instr.name] for instr in instrs if instr.name in _ONLY_PLAIN), None)
        return reason or (
            None if can_be_hooked(instrs) else "it looks at its own variables, or at real types"
        )

    def regrown(self, site: int) -> str | None:
        """The variable or attribute that it makes longer whenever it runs, as `x = np.append(x, y)` does."""
        *before, last = self.instrs(site)
        if not last.name.startswith("STORE_") or not any(each[-1] in _JOINING for each in self.callees(site)):
            return None
        after = [self.graph.depths[position] for position in sorted(self[site].positions)[1:]]
        load, name = last.name.replace("STORE", "LOAD"), _name_in(last)
        users = (
            next((x for x, depth in zip(before[k + 1 :], after[k + 1 :]) if depth <= after[k]), last)
            for k, instr in enumerate(before)
            if instr.name == load and _name_in(instr) == name
        )
        if not any(each.name.startswith(_TAKE_WHOLE) for each in users):
            return None
        around = [body for body in self.bodies.values() if site in body]
        stores = [x for each in min(around, key=len, default=[site]) for x in self.instrs(each)]
        is_alone = sum(x.name == last.name and _name_in(x) == name for x in stores) == 1
        return name if is_alone and (around or last.name != "STORE_FAST") else None

    def callees(self, site: int) -> Iterator[list[str]]:
        """The dotted names that it calls, such as `plt.show`, where they begin with a global."""
        instrs = self.instrs(site)
        for start, first in enumerate(instrs):
            if first.name != "LOAD_GLOBAL":
                continue
            is_called, names = first.arg[0], [first.arg[1]]
            for instr in instrs[start + 1 :]:
                is_pair = isinstance(instr.arg, tuple)
                if instr.name in ("LOAD_ATTR", "LOAD_METHOD"):
                    names.append(instr.arg[1] if is_pair else instr.arg)
                    is_called |= instr.arg[0] if is_pair else instr.name == "LOAD_METHOD"
                else:
                    is_called |= instr.name == "PUSH_NULL" and len(names) > 1
                    break
            if is_called:
                yield names
