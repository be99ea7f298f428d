"""Finds the statements that no trace can get through, as far as that shows before any is tried."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from numfuse.arrays.rules import rule_of
from numfuse.errors import Source
from numfuse.frames import CallSite
from numfuse.tracing.bytecode.alarms import is_alarm
from numfuse.tracing.bytecode.plain import plain_copy
from numfuse.tracing.bytecode.statements import Statements
from numfuse.tracing.callables import is_users, module_of, package_of
from numfuse.tracing.cost_model import DEAR, TOO_HEAVY
from numfuse.tracing.trace.context import Restart

# A trace knows some of what these have, and finds out which.
_PARTLY_KNOWN = """numfuse numpy scipy numba awkward math cmath random operator _operator itertools functools
    _functools builtins collections copy dataclasses datetime enum types typing abc heapq _heapq
    bisect _bisect"""
_CALLS = "it calls"
_UNKNOWN_BUILTINS = (print, open, input)
# These call the functions that they are given many times, and keep none.
_SOLVERS = ("scipy.integrate", "scipy.optimize", "scipy.sparse.linalg", "scipy.differentiate")


class Break(NamedTuple):
    source: Source
    reason: str

    @property
    def is_certain(self) -> bool:
        """Whether it ends any trace that comes there, whatever that has done before."""
        return self.reason.startswith(_CALLS) or self.reason == TOO_HEAVY


Breaks = Mapping[int, Break]  # by statement. Under `-head` is a loop that cannot be rolled


class Failure(NamedTuple):
    """A helper's statement in which a caller's trace has ended. The helper's own would only repeat that."""

    at: CallSite
    found: Break
    may_start: bool  # a piece that starts there has real values, and so may get through
    loop: Source | None = None  # in which the cause lies, so that a piece from there on would meet it too

    @staticmethod
    def along(restart: Restart, is_piece: bool) -> list[Failure]:
        """A piece knows its own statement, and a short trace of the whole call is repeated to find that."""
        found, stack = Break(restart.source, restart.reason), restart.stack
        if found.reason == TOO_HEAVY:
            stack = [CallSite(found.source.file, (found.source.line,)), *stack]
        if found.is_certain:
            return [Failure(at, found, False) for at in stack]
        stack = stack if restart.effort > DEAR else stack[:-1] if is_piece else ()
        return [Failure(at, found, depth == 0, restart.loop) for depth, at in enumerate(stack)]

    def site_among(self, statements: Statements) -> int | None:
        """A loop is worth another try, unless the cause is sure to be there too."""
        if len(self.at.span) == 1:  # it is the loop on that line that cannot be rolled
            return next((-head for head in statements.bodies if statements[head].line in self.at.span), None)
        site = statements.at_span(self.at.span)
        loops = [
            Source(self.at.file, statements[head].line)
            for head, body in statements.bodies.items()
            if site in body
        ]
        return site if self.found.is_certain or not loops or self.loop in loops else None


def foreseen_breaks(function: types.FunctionType, statements: Statements, package: str) -> Breaks:
    found = {}
    for site, statement in statements.items():
        unknown = (
            ".".join(names)
            for names in statements.callees(site)
            if _is_unknown(_look_up(names, function.__globals__), package)
        )
        reason = f"{_CALLS} {name}" if (name := next(unknown, None)) else statements.untraceable(site)
        if not reason and (name := statements.regrown(site)):
            reason = f"it makes {name} longer each time"
        if reason:
            found[site] = Break(Source(function.__code__.co_filename, statement.line), reason)
    return found


def certain_break(function: Any, package: str) -> Break | None:
    """A break that would end any trace of the whole function, so that none need be tried."""
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) is not types.FunctionType or not _may_foresee_breaks(function, package):
        return None
    copy = plain_copy(function.__code__, function.__code__.co_filename)
    breaks = foreseen_breaks(function, copy.statements, package) if copy else {}
    calls = {site: each for site, each in breaks.items() if each.is_certain}
    return _unavoidable(copy.statements, calls) if copy and calls else None


def _may_foresee_breaks(function: types.FunctionType, package: str) -> bool:
    """A quick test, which spares most functions the look at their statements."""
    values = (_look_up([name], function.__globals__) for name in function.__code__.co_names)
    return any(
        _is_foreign(value, package)
        if issubclass(type(value), types.ModuleType)
        else _is_unknown(value, package)
        for value in values
    )


def _unavoidable(statements: Statements, breaks: Breaks) -> Break | None:
    """One that every trace meets, if each of its loops has a round."""
    stops = set(breaks)
    stops.update(_tests_before(statements, stops))
    for head in sorted(statements.bodies, reverse=True):
        if not statements.goes_round(head, stops) and not stops.isdisjoint(statements.bodies[head]):
            stops.add(head)
            # Some Pythons copy the test of a `while` ahead of it.
            ways = {head, *statements.exits(head)}
            stops.update(
                site
                for site, each in statements.items()
                if head in each.successors and each.successors <= ways
            )
    reached = set() if statements.first in stops else statements.reachable(statements.first, stops)
    if any(map(statements.returns, reached)):
        return None
    met = {to for site in reached for to in statements[site].successors} & breaks.keys()
    return min(breaks[site] for site in met or breaks)


def _tests_before(statements: Statements, breaks: set[int]) -> Iterator[int]:
    """The tests of a loop's variables that lead straight to a break. A trace takes both of their arms."""

    def leads_to_break(site: int) -> bool:
        while (
            site not in breaks
            and len(following := statements[site].successors) == 1
            and max(following) > site
        ):
            (site,) = following
        return site in breaks

    graph = statements.graph
    for head, body in statements.bodies.items():
        changing = set().union(*map(statements.assigned, body))
        for site in body - {head}:
            arms = statements[site].successors
            if (
                len(arms) > 1
                and not statements.is_for(site)
                and not changing.isdisjoint(statements.variables([site]))
            ):
                usual = (
                    arm for arm in arms if graph.can_return(graph.block_of[arm]) and not is_alarm(graph, arm)
                )
                yield from [site] * any(map(leads_to_break, (arm for arm in usual if arm in body)))


def is_solver(function: Any) -> bool:
    return type(function) is types.FunctionType and module_of(function).startswith(_SOLVERS)


def _look_up(names: list[str], namespace: dict[str, Any]) -> Any:
    """It runs no code, so it looks only into modules."""
    found = namespace.get(names[0], vars(builtins).get(names[0]))
    for name in names[1:]:
        found = vars(found).get(name) if issubclass(type(found), types.ModuleType) else None
    return found


def _is_unknown(function: Any, package: str) -> bool:
    if type(function) not in (types.FunctionType, types.BuiltinFunctionType, type):
        return False
    if function in _UNKNOWN_BUILTINS or is_solver(function):
        return rule_of(function) is None
    return package_of(function) in sys.modules and _is_foreign(function, package)


def _is_foreign(thing: Any, package: str) -> bool:
    return package_of(thing) not in _PARTLY_KNOWN.split() and not is_users(thing, package)
