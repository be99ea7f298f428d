"""Finds where a local variable is read for the last time, so that a dead temporary is never computed."""

from collections.abc import Sequence
from typing import Any

from bytecode import Instr, Label


def last_uses(items: Sequence[Any]) -> set[int]:
    """The positions of the loads after which their variable is dead. Handlers could read anything."""
    if any(isinstance(item, Instr) and item.name == "PUSH_EXC_INFO" for item in items):
        return set()
    targets = {item: position for position, item in enumerate(items) if isinstance(item, Label)}
    live: list[frozenset[Any]] = [frozenset()] * (len(items) + 1)  # before each position
    found: set[int] = set()
    changed = True
    while changed:
        changed, found = False, set()
        for position, item in reversed(list(enumerate(items))):
            after = live[position + 1]
            if isinstance(item, Instr):
                after = frozenset() if item.is_final() else after
                if isinstance(item.arg, Label):
                    after |= live[targets[item.arg]]
                elif "_FAST" in item.name and isinstance(item.arg, str):
                    if item.name == "LOAD_FAST" and item.arg not in after:
                        found.add(position)
                    after = after - {item.arg} if item.name == "STORE_FAST" else after | {item.arg}
            changed |= after != live[position]
            live[position] = after
    return found
