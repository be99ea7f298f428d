"""What a node does.

| opcode | operands | attr | value |
|---|---|---|---|
| input | | the executor's handle, if any | memory that exists already |
| scalar | | its value | a number passed at run time, or the index of a loop |
| const | | bytes | a number built into the code |
| argument | | | what a region is given |
| empty | | | undefined |
| iota | | | 0, 1, 2, ... |
| map | any, broadcast | name of an `Op` | element-wise |
| view | source | | `window` of the source's memory, read as this node's dtype |
| reduce | values, indices? | reducer, axes | the axes are dropped |
| scan | values | name of an `Op`, axis | running results |
| update | old, new | | `old` with `window` replaced |
| gather | source, indices... | | `window`, whose last axes are picked by the indices, which are in range |
| scatter | old, new, indices... | `Scatter` | `old` with those elements replaced or combined, in C order |
| search | sorted, values | side | `searchsorted` |
| opaque | any | `HostCall` | computed by Python code; it may have several, all taken in its own subgraph |
| check | offender | `HostCall` | raises unless its operand is 0; `window.shape` is passed along |
| loop | count, initial..., captured... | `Loop` | several; see `graph.regions` |
| if | condition, given..., captured... | | several: the results of its first region, or else its second |
| result | a node with several | position | one of them |
"""

import enum


class Opcode(enum.StrEnum):
    INPUT = enum.auto()
    SCALAR = enum.auto()
    CONST = enum.auto()
    ARGUMENT = enum.auto()
    EMPTY = enum.auto()
    IOTA = enum.auto()
    MAP = enum.auto()
    VIEW = enum.auto()
    REDUCE = enum.auto()
    SCAN = enum.auto()
    UPDATE = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    SEARCH = enum.auto()
    OPAQUE = enum.auto()
    CHECK = enum.auto()
    LOOP = enum.auto()
    IF = enum.auto()
    RESULT = enum.auto()


# For the paths that every recorded operation takes: Python 3.11 is slow to look up a member.
INPUT, CONST, MAP, RESULT = Opcode.INPUT, Opcode.CONST, Opcode.MAP, Opcode.RESULT

# These consume their first operand: nothing uses it afterwards, so they can reuse its memory.
WRITES = frozenset({Opcode.UPDATE, Opcode.SCATTER})
# These cost nothing, so each graph that uses one has its own copy.
LEAVES = frozenset({Opcode.SCALAR, Opcode.CONST})
# These call Python.
HOST_CALLS = frozenset({Opcode.OPAQUE, Opcode.CHECK})
# These have regions.
CONTROL = frozenset({Opcode.LOOP, Opcode.IF})
