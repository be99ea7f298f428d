"""The kernel IR's data structures.

A kernel is a function of 64-bit parameters (buffers and numbers) that runs once for each task. Memory is
always a buffer plus an index, and control flow is structured, so that one IR serves CPUs and GPUs. A value
has `lanes` elements: a packet on a CPU, usually one on a GPU. Besides `ops.values.NATIVE` there are:

| op | operands | attr | meaning |
|---|---|---|---|
| const | | bytes | one number |
| param | | position | a number that the launch passes |
| buffer | | `Memory` | memory that the launch passes |
| scratch | length | `Memory` | memory private to a task, shared by its threads |
| pointer | address | `Memory` | memory at an int64 address; only on a CPU |
| task, thread | | | which task this is, and which thread in it |
| splat | value | | one number in every lane |
| opaque | float | | the same number, but no work on it is shared with work on the operand; only on a CPU |
| ramp | | | 0, 1, 2, ... |
| between | low, high | | true in the lanes from `low` up to `high`; both lie in 0..lanes |
| shuffle | values | positions | lanes picked from the operands laid end to end |
| any | mask | | whether any lane is true |
| load | buffer, index, mask? | | lanes from `index` on; zero where the mask is false |
| gather | buffer, index, mask? | | the same, with an index for each lane |
| store | buffer, index, value, mask? | streaming | streaming stores are aligned and bypass the cache |
| scatter | buffer, index, value, mask? | | later lanes win |
| prefetch | buffer, index | | a hint; the index may be out of range |
| loop | start, stop, step, initial... | exits | one block, taking the index and the carried values |
| if | condition | unlikely, or a `Purpose` | two blocks |
| call | arguments | `Kernel` | a scalar routine, applied to each lane |
| result | loop, if or call | position | one of its results |
| exchange | value | distance | the value of the thread whose number is ours xor `distance` |
| barrier | | | all threads of the task meet |
| invoke | int64s and memories | name | call the CPU's runtime; if that fails, the kernel ends |
| foreign | numbers and memories | `Symbol` | what a C function gives; only on a CPU |
| run | address | position | this task of the kernel there, on the parameters from that position on |
| location | memory? | `Symbol`, if no memory | where it is, as a uint64 for a `foreign` |
| abandon | condition | | if it holds, go to the second block of the innermost `Purpose.ATTEMPT` |
| spend | work | polls | count instructions; if it polls, now and then have the runtime look for signals |
| entry | | `Kernel` | the address of another kernel |
| overflows | int64, int64 | "add" or "sub" | whether that operation wraps |
| subscript | index, extent, start, step | axis | the index, which is in range where it is used |
| modulo, quotient | number, divisor | | Python's `%` and `//` of int64s, and 0 for a divisor of 0 |

The last six rows are for sequential kernels, and `lower.loops` leaves nothing of the last two.

A loop that `exits` ends after a round whose first result is false. `invoke` may
change a parameter, which a later `buffer` then sees.

`matrices` adds the operations on matrix tiles.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from numfuse.ops.dtypes import DType
from numfuse.ops.values import Builder, Value

EFFECTS = frozenset(
    {"store", "scatter", "prefetch", "barrier", "tile_store", "invoke", "foreign", "run", "abandon", "spend"}
)
ENDLESS = (1 << 63) - 1  # as the stop of a loop that exits, it is never reached
TRIAL_WORDS = 6  # in which the runtime notes which of two forms of a loop is quicker


class Purpose(enum.Enum):
    """Of an `if` in a sequential kernel."""

    CHECK = "check"  # its first block is rare, and calls Python
    INDEX = (
        "index"  # the same, on `extent <= index` without signs; it gives the index, counted from the front
    )
    ATTEMPT = "attempt"  # its first block is usual, and may be abandoned


class Memory(NamedTuple):
    position: int  # among the parameters, or among the scratch buffers
    unit: int  # bytes that one step of the index moves: the item size, or 1 for packed records
    written: bool


class Symbol(NamedTuple):
    name: str
    address: int = 0  # unless it is in the C library, or one of LLVM's intrinsics
    is_local: bool = False  # it touches only the memories that it is given


class Instr(Value):
    """An instruction, which is also the value that it gives."""

    __slots__ = ("attr", "blocks", "depth", "lanes", "op", "operands")

    def __init__(
        self,
        builder: Builder,
        op: str,
        dtype: DType,
        lanes: int,
        operands: tuple[Instr, ...],
        attr: Any,
        depth: int,
    ) -> None:
        self.builder = builder
        self.op = op
        self.dtype = dtype
        self.lanes = lanes
        self.operands = operands
        self.attr = attr
        self.depth = depth  # how many blocks enclose it
        self.blocks: tuple[Block, ...] = ()

    @property
    def number(self) -> Any:
        """The value of a `const`, as a NumPy scalar."""
        return np.frombuffer(self.attr, self.dtype)[0]


def is_memory(value: Value) -> bool:
    return isinstance(value, Instr) and value.op in ("buffer", "scratch")


@dataclass(eq=False)
class Block:
    arguments: list[Instr] = field(default_factory=list)
    instrs: list[Instr] = field(default_factory=list)
    results: list[Instr] = field(default_factory=list)

    def walk(self) -> Iterator[Instr]:
        """Every instruction, nested ones included."""
        for instr in self.instrs:
            yield instr
            for block in instr.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Kernel:
    """A kernel, or a routine: then its body has arguments and results."""

    name: str
    body: Block
    threads: int = 1  # in each task
