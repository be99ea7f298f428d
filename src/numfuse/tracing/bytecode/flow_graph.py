"""The control-flow graph of a function's bytecode: blocks, natural loops, post-dominators and liveness.

A position is an index into the list of instructions and labels. A site is the position at which a block
starts. A loop's head `h` also has an empty preheader, the site `-h`, through which it is entered.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from bytecode import Compare, Label
from bytecode.instr import TryBegin, TryEnd

from numfuse.tracing.bytecode.assembly import located, with_previous
from numfuse.tracing.bytecode.instructions import FINAL, Instr
from numfuse.tracing.bytecode.opcodes import ITERATOR_SLOTS, VERSION

_END = 0  # the block that follows each `return`
_IDLE = ("NOP", "NOT_TAKEN")
_CONVERSIONS = ("TO_BOOL", "UNARY_NOT")
_GIVE_BOOLS = (*_CONVERSIONS, "CHECK_EXC_MATCH")
# The instructions at the target of FOR_ITER that drop the iterator. Nothing may come between them.
_CLEANUP = 0 if VERSION == (3, 11) else 1 if VERSION == (3, 12) else 2


class Outcome(NamedTuple):
    """Where a test of a value's truth leads, and what it leaves in that value's place on the stack."""

    position: int
    keeps_value: bool = False
    pushes: tuple[bool, ...] = ()


def with_explicit_tests(items: Sequence[Any]) -> list[Any]:
    """From Python 3.13 on, a comparison may include TO_BOOL, and a jump may trust that it has a bool."""
    if VERSION < (3, 13):
        return list(items)
    result = []
    for previous, item in with_previous(items):
        if _has_cast(item):
            result += located([Instr("COMPARE_OP", Compare(int(item.arg) & 15)), Instr("TO_BOOL")], item)
        elif _starts_test(previous, item) and item.name != "TO_BOOL" and not _has_cast(previous):
            result += located([Instr("TO_BOOL"), item], item)
        else:
            result.append(item)
    return result


def _has_cast(item: Any) -> bool:
    return getattr(item, "name", None) == "COMPARE_OP" and bool(int(item.arg) & 16)


def _jumps_on_truth(name: str) -> bool:
    return "_IF_TRUE" in name or "_IF_FALSE" in name


def _starts_test(previous: Instr, item: Any) -> bool:
    name = getattr(item, "name", "")
    return (name in _CONVERSIONS or _jumps_on_truth(name)) and previous.name not in _GIVE_BOOLS


class FlowGraph:
    """Each analysis runs when first asked for. Only liveness follows exceptions into their handlers."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.instrs: dict[int, Any] = {k: item for k, item in enumerate(items) if type(item) is Instr}
        self._labels = {item: k for k, item in enumerate(items) if isinstance(item, Label)}

    # Instructions

    def after(self, position: int) -> int:
        """The next instruction that does something."""
        position += 1
        while getattr(self.items[position], "name", "NOP") in _IDLE:
            position += 1
        return position

    def target(self, position: int) -> int:
        """Where a jump leads. For FOR_ITER, that is where the iterator has been dropped."""
        instr = self.instrs[position]
        target = self.after(self._labels[instr.arg])
        for _ in range(_CLEANUP * (instr.name == "FOR_ITER")):
            target = self.after(target)
        return target

    @cached_property
    def successors(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        positions = [position for position, instr in self.instrs.items() if instr.name not in _IDLE]
        for position, following in zip(positions, [*positions[1:], _END]):
            instr = self.instrs[position]
            found[position] = [] if instr.name in FINAL else [following]
            if type(instr.arg) is Label:
                found[position].append(self.target(position))
        return found

    @cached_property
    def resume(self) -> int:
        """The RESUME that ends the making of cells. The function's own code follows it."""
        return next(position for position, instr in self.instrs.items() if instr.name == "RESUME")

    @cached_property
    def depths(self) -> dict[int, int]:
        """The size of the stack before each instruction that is reached without an exception."""
        depths: dict[int, int] = {}
        pending = [(self.after(self.resume), 0)]
        while pending:
            position, depth = pending.pop()
            if position not in depths:
                depths[position], instr, successors = depth, self.instrs[position], self.successors[position]
                if instr.name not in FINAL:
                    pending.append((successors[0], depth + instr.stack_effect(jump=False)))
                if type(instr.arg) is Label:
                    effect = -ITERATOR_SLOTS if instr.name == "FOR_ITER" else instr.stack_effect(jump=True)
                    pending.append((successors[-1], depth + effect))
        return dict(sorted(depths.items()))

    @cached_property
    def tests(self) -> dict[int, tuple[Outcome, Outcome]]:
        """Where the truth of a value is asked, and what follows if it is true and if it is false."""
        asking = [k for k, instr in self.instrs.items() if "_IF_" in instr.name or instr.name in _CONVERSIONS]
        asking = [position for position in asking if position in self.depths]
        pairs = list(with_previous(self.items)) if asking else []
        starts = [position for position in asking if _starts_test(*pairs[position])]
        tests = {k: (self._outcome(k, True, pairs), self._outcome(k, False, pairs)) for k in starts}
        for position in filter(self.tests_none, asking):
            taken, skipped = Outcome(self.target(position)), Outcome(self.after(position))
            tests[position] = (
                (skipped, taken) if "NOT_NONE" in self.instrs[position].name else (taken, skipped)
            )
        return tests

    def tests_none(self, position: int) -> bool:
        """Whether the test there asks if the value is None, and not for its truth."""
        return bool(self.instrs[position].name.endswith("_NONE"))

    def _outcome(self, position: int, truth: bool, pairs: Sequence[tuple[Instr, Any]]) -> Outcome:
        while (instr := self.instrs[position]).name in _CONVERSIONS:
            truth ^= instr.name == "UNARY_NOT"
            position = self.after(position)
            name = self.instrs[position].name
            if pairs[position][0] is not instr or not (name in _CONVERSIONS or _jumps_on_truth(name)):
                return Outcome(position, pushes=(truth,))
            if name.endswith("_OR_POP") and truth == ("_IF_TRUE" in name):
                return Outcome(self.target(position), pushes=(truth,))
        if truth == ("_IF_TRUE" in instr.name):
            return Outcome(self.target(position), keeps_value=instr.name.endswith("_OR_POP"))
        return Outcome(self.after(position))

    # Liveness

    @cached_property
    def live(self) -> dict[int, frozenset[str]]:
        """The local variables that may still be read, before each instruction."""
        live: dict[int, frozenset[str]] = dict.fromkeys(self.successors, frozenset())
        handlers, changed = self.handlers, True
        while changed:
            changed = False
            for position, successors in reversed(self.successors.items()):
                instr, names = self.instrs[position], live[successors[0]] if successors else frozenset[str]()
                if len(successors) > 1:
                    names |= live[successors[1]]
                if "_FAST" in instr.name and isinstance(instr.arg, str):
                    names = names - {instr.arg} if instr.name == "STORE_FAST" else names | {instr.arg}
                if position in handlers:
                    names |= live[handlers[position]]
                changed |= len(names) != len(live[position])  # they only grow
                live[position] = names
        return live

    @cached_property
    def handlers(self) -> dict[int, int]:
        """Where an exception goes from each position that has a handler."""
        found, handler = {}, None
        for position, item in enumerate(self.items):
            if isinstance(item, TryBegin | TryEnd):
                handler = self.after(self._labels[item.target]) if isinstance(item, TryBegin) else None
            elif handler:
                found[position] = handler
        return found

    def doubtful_loads(self) -> set[int]:
        """The loads of variables that are bound on some ways to them, and not on all."""
        stores = {
            k: x.arg for k, x in self.instrs.items() if x.name == "STORE_FAST" and isinstance(x.arg, str)
        }
        entry, loads = self.after(self.resume), set()
        for name in self.live[entry].intersection(stores.values()):
            ways = {k: [] if stores.get(k) == name else to for k, to in self.successors.items()}
            reached = ((k, self.instrs[k]) for k in _reachable(entry, ways))
            loads |= {k for k, x in reached if x.name in ("LOAD_FAST", "LOAD_FAST_CHECK") and x.arg == name}
        return loads

    def reached_before(self, stores: Container[int]) -> frozenset[int]:
        """The positions that the code can come to before any of these, with or without an exception."""
        ways = {
            k: [] if k in stores else [*to, self.handlers[k]] if k in self.handlers else to
            for k, to in self.successors.items()
        }
        return _reachable(self.after(self.resume), ways)

    def last_uses(self) -> set[int]:
        """The loads after which their variable is dead. A handler could show any variable's value."""
        if any(instr.name == "PUSH_EXC_INFO" for instr in self.instrs.values()):
            return set()
        loads = ((k, instr.arg) for k, instr in self.instrs.items() if instr.name == "LOAD_FAST")
        return {k for k, name in loads if isinstance(name, str) and name not in self.live[self.after(k)]}

    # Blocks

    @cached_property
    def pauses(self) -> frozenset[int]:
        """In a function that catches exceptions, what follows each store into an array."""
        catches = any(instr.name == "PUSH_EXC_INFO" for instr in self.instrs.values())
        stores = (
            k for k in self.depths if catches and self.instrs[k].name in ("STORE_SUBSCR", "STORE_SLICE")
        )
        return frozenset(map(self.after, stores))

    @cached_property
    def blocks(self) -> dict[int, list[int]]:
        """The positions in each block."""
        starts = {outcome.position for outcomes in self.tests.values() for outcome in outcomes}
        starts.update((self.after(self.resume), *self.pauses))
        starts.update(
            to for k in self.depths if type(self.instrs[k].arg) is Label for to in self.successors[k]
        )
        blocks: dict[int, list[int]] = {}
        for position in self.depths:
            if position in starts:
                block = blocks[position] = []
            block.append(position)
        return blocks

    @cached_property
    def block_of(self) -> dict[int, int]:
        return {position: site for site, block in self.blocks.items() for position in block}

    @cached_property
    def loops(self) -> dict[int, frozenset[int]]:
        """The blocks of each natural loop, by its head."""
        if not self._labels:
            return {}
        edges = {site: self.successors[block[-1]] for site, block in self.blocks.items()}
        back = [(site, head) for site, heads in edges.items() for head in heads if head <= site]
        sources = _reversed(edges)
        loops: dict[int, frozenset[int]] = {}
        for site, head in back:
            body = _reachable(site, {**sources, head: []})
            if min(body) == head:  # else the cycle can be entered without passing the head
                loops[head] = loops.get(head, body) | body
        return loops

    @cached_property
    def stored_into(self) -> dict[int, list[str]]:
        """For each loop, the variables that it has a statement `name[...] = ...` for, and does not rebind."""
        subscripted: dict[int, str] = {}
        for block in self.blocks.values():
            loaded: dict[int, Any] = {}  # the latest instruction at each depth
            for previous, position in zip(block, block[1:]):  # noqa: RUF007
                loaded[self.depths[previous]] = self.instrs[previous]
                if self.instrs[position].name == "STORE_SUBSCR":
                    owner = loaded.get(self.depths[position] - 2 - (self.instrs[previous].name == "SWAP"))
                    subscripted |= {position: owner.arg} if owner and owner.name == "LOAD_FAST" else {}
        found = {}
        for head, sites in self.loops.items():
            inside = [position for site in sorted(sites) for position in self.blocks[site]]
            rebound = [self.instrs[k].arg for k in inside if self.instrs[k].name == "STORE_FAST"]
            found[head] = [
                subscripted[k] for k in inside if k in subscripted and subscripted[k] not in rebound
            ]
        return found

    def goes_round(self, position: int, to: int) -> bool:
        """Whether an edge is a loop's back edge. That includes the jumps back from handlers."""
        block = self.block_of.get(position)
        return to in self.loops and (to <= position if block is None else block in self.loops[to])

    def arrival(self, position: int, to: int) -> int:
        """The site at which an edge arrives."""
        return -to if to in self.loops and not self.goes_round(position, to) else to

    @cached_property
    def edges(self) -> dict[int, list[int]]:
        """The sites that follow each site."""
        edges = {-head: [head] for head in self.loops}
        for site, (*_, last) in self.blocks.items():
            edges[site] = [self.arrival(last, to) for to in self.successors[last]]
        return edges

    def exits(self, head: int) -> frozenset[int]:
        body = self._with_preheaders(head)
        return frozenset(to for site in body for to in self.edges[site] if to not in body)

    def can_return(self, site: int) -> bool:
        return site in self._post_dominators

    def _with_preheaders(self, head: int) -> frozenset[int]:
        return self.loops[head] | {
            -inner for inner in self.loops[head] if inner in self.loops and inner != head
        }

    @cached_property
    def _post_dominators(self) -> dict[int, frozenset[int]]:
        """For each site from which a `return` can be reached, the sites on every way to one."""
        returns = [site for site, block in self.blocks.items() if "RETURN" in self.instrs[block[-1]].name]
        edges = self.edges | {site: [_END] for site in returns}
        found, changed = {_END: frozenset[int]()}, True
        while changed:
            changed = False
            for site in sorted(edges, key=lambda site: (abs(site), site), reverse=True):
                if known := [found[to] for to in edges[site] if to in found]:
                    sites = functools.reduce(operator.and_, known) | {site}
                    changed |= sites != found.get(site)
                    found[site] = sites
        return found

    def join(self, position: int) -> int | None:
        """The nearest post-dominator of a test, or of a loop's head outside that loop."""
        site = self.block_of[position]
        inside = self._with_preheaders(site) if position in self.loops else {site}
        later = self._post_dominators.get(site, frozenset()) - inside
        return max(later, key=lambda each: len(self._post_dominators[each]), default=None)


def _reversed(edges: Mapping[int, Sequence[int]]) -> dict[int, list[int]]:
    sources: dict[int, list[int]] = {site: [] for site in edges}
    for site, targets in edges.items():
        for to in targets:
            sources[to].append(site)
    return sources


def _reachable(start: int, edges: Mapping[int, Sequence[int]]) -> frozenset[int]:
    seen, pending = set(), [start]
    while pending:
        if (site := pending.pop()) not in seen:
            seen.add(site)
            pending += edges[site]
    return frozenset(seen)
