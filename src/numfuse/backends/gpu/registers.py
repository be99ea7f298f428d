"""Elements of any type, in the registers that GPUs have and through the accesses that they allow."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from numfuse.backends.gpu.machine import Machine, held_as
from numfuse.ops.dtypes import BOOL, U8, U16, U32, U64, DType, unsigned
from numfuse.ops.values import Value


def wrapped(value: Value, dtype: DType) -> Value:
    """The low bits of a register, extended as `dtype` is held."""
    spare = 32 - 8 * dtype.itemsize
    if spare <= 0 or dtype == BOOL:
        return value
    return (value << spare) >> spare if dtype.kind == "i" else value & (0xFFFFFFFF >> spare)


def to_bits(value: Value) -> Value:
    return value.convert(U32) if value.dtype == BOOL else value.bitcast(unsigned(value.dtype))


def from_bits(bits: Value, dtype: DType) -> Value:
    """The element in the low end of an unsigned register."""
    if dtype == BOOL:
        return (bits & 0xFF).ne(0)
    held = held_as(dtype)
    return wrapped(bits.convert(unsigned(held)).bitcast(held), dtype)


def split(bits: Value, size: int, count: int) -> list[Value]:
    """Registers whose low ends are the consecutive pieces, of `size` bytes, of `bits`."""
    return [(bits >> 8 * size * k if k else bits).convert(U32) for k in range(count)]


def join(pieces: Sequence[Value], size: int) -> Value:
    """The inverse of `split`, for pieces with nothing above their `size` bytes."""
    whole = U64 if size * len(pieces) > 4 else U32
    shifted = [p.convert(whole) << 8 * size * k if k else p.convert(whole) for k, p in enumerate(pieces)]
    return functools.reduce(operator.or_, shifted)


def unpacked(machine: Machine, words: Sequence[Value], dtype: DType, word: DType = U32) -> list[Value]:
    """The short elements that the words hold."""
    values: list[Value] = []
    for bits in words:
        own = [
            from_bits(piece, dtype) for piece in split(bits, dtype.itemsize, word.itemsize // dtype.itemsize)
        ]
        if word == U32 and dtype != BOOL:
            machine.origins[tuple(own)] = bits
        values += own
    return values


def packed(machine: Machine, values: Sequence[Value], dtype: DType, word: DType = U32) -> list[Value]:
    """The inverse of `unpacked`. Elements that are only passed on are never taken apart."""
    size, each = dtype.itemsize, word.itemsize // dtype.itemsize
    groups = [tuple(values[at : at + each]) for at in range(0, len(values), each)]
    return [
        machine.origins[group]
        if group in machine.origins
        else join([wrapped(to_bits(value), _word(size)) for value in group], size)
        for group in groups
    ]


class Run(NamedTuple):
    """Consecutive elements in device memory."""

    machine: Machine
    address: Value
    dtype: DType
    alignment: int  # of the address
    constant: bool

    @property
    def together(self) -> int:
        """The most elements that one instruction moves."""
        return max(self.alignment // self.dtype.itemsize, 1)

    def read(self, first: int, count: int) -> list[Value]:
        size = self.dtype.itemsize

        def fetch(skip: int, dtype: DType, many: int) -> list[Value]:
            return self.machine.read(self.address, first * size + skip, dtype, many, self.constant)

        if self.alignment < size:
            return [from_bits(join([fetch(k, _word(1), 1)[0] for k in range(size)], 1), self.dtype)]
        if size >= 4:
            return fetch(0, self.dtype, count)
        word = _word(count * size)
        words = fetch(0, word, count * size // word.itemsize)
        return unpacked(self.machine, words, self.dtype, word)

    def write(self, first: int, values: Sequence[Value]) -> None:
        size = self.dtype.itemsize
        if self.alignment < size:
            for skip, piece in enumerate(split(to_bits(values[0]), 1, size)):
                self.machine.write(self.address, first * size + skip, _word(1), [piece])
        elif size >= 4:
            self.machine.write(self.address, first * size, self.dtype, values)
        else:
            word = _word(len(values) * size)
            self.machine.write(
                self.address, first * size, word, packed(self.machine, values, self.dtype, word)
            )


def _word(nbytes: int) -> DType:
    return {1: U8, 2: U16}.get(nbytes, U32)
