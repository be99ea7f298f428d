"""Transposes small squares that lie side by side in registers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_PIECE_BYTES = 16  # shuffles are cheapest within this much of a register


def block_side(itemsize: int) -> int:
    return min(_PIECE_BYTES // itemsize, 4)


def transposed(registers: list[T], lanes: int, shuffle: Callable[[tuple[T, T], Sequence[int]], T]) -> list[T]:
    """Each register has one row of every square. Interleaving their halves repeatedly gives the columns."""
    side = len(registers)
    low = [lane - lane % side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [position + side // 2 for position in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(registers[: side // 2], registers[side // 2 :])
        registers = [shuffle(pair, half) for pair in pairs for half in (low, high)]
    return registers
