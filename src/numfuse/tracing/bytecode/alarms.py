"""Recognises the arm of a branch that reports a failure, and so is seldom taken."""

from __future__ import annotations

import re

from numfuse.tracing.bytecode.flow_graph import FlowGraph

_REPORTERS = frozenset({"warn", "warning", "error", "critical", "exit"})
_FAILURE = re.compile(
    r"error|warn|fail|(no[nt]?|n't)[ -]?conver|diverge[ds]\b|too (many|large|small|big)|exceed|unstable",
    re.I,
)


def is_alarm(graph: FlowGraph, site: int) -> bool:
    """Whether the block warns, exits, or prints a text that speaks of a failure. It is only a guess."""
    instrs = [graph.instrs[position] for position in graph.blocks.get(site, ())]
    loads = (x.arg for x in instrs if x.name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"))
    names = {arg[-1] if isinstance(arg, tuple) else arg for arg in loads}
    is_called = any(x.name.startswith("CALL") for x in instrs) and instrs[-1].name != "RAISE_VARARGS"
    texts = [x.arg for x in instrs if x.name == "LOAD_CONST" and isinstance(x.arg, str)]
    if "print" in names:  # a progress line may well show an error, which then follows that word
        return any(_FAILURE.search(text) and not re.search(r"error\W*$", text, re.I) for text in texts)
    return is_called and bool(texts or "exit" in names) and not _REPORTERS.isdisjoint(names)
