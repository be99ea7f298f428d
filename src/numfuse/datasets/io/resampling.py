"""Shards that take each row of another some number of times: a filter's, and a bootstrap's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from numfuse.datasets.io.columns import Batch, ColumnType, Unusable, in_blocks, length_of
from numfuse.datasets.io.shards import Shard, power_of_two

_CHUNK = 1 << 16  # rows that are drawn from at a time


class Choice(Protocol):
    @property
    def taken(self) -> int: ...

    def counts(self) -> Iterator[Any]:
        """How often each row is taken, `_CHUNK` rows at a time."""


class Mask(NamedTuple):
    bits: Any
    taken: int
    rows: int

    def counts(self) -> Iterator[Any]:
        for start in range(0, self.rows, _CHUNK):
            bits = self.bits[start // 8 : (start + _CHUNK) // 8]
            yield np.unpackbits(bits, count=min(_CHUNK, self.rows - start))


class Draws(NamedTuple):
    seed: np.random.SeedSequence
    taken: int
    rows: int

    def counts(self) -> Iterator[Any]:
        generator = np.random.default_rng(self.seed)
        lengths = [min(_CHUNK, self.rows - start) for start in range(0, self.rows, _CHUNK)]
        for length, draws in zip(lengths, _dealt(generator, self.taken, lengths)):
            yield np.bincount(generator.integers(length, size=draws), minlength=length)


def masks(mask: Any, lengths: Sequence[int]) -> list[Choice]:
    pieces = np.split(mask, np.cumsum(lengths)[:-1])
    return [Mask(np.packbits(piece), int(np.count_nonzero(piece)), len(piece)) for piece in pieces]


def draws(seed: Any, lengths: Sequence[int]) -> list[Choice]:
    """As many rows as there are, each drawn from all of them. Dealing the draws out keeps that exact."""
    own, *seeds = np.random.SeedSequence(seed).spawn(len(lengths) + 1)
    return list(map(Draws, seeds, _dealt(np.random.default_rng(own), sum(lengths), lengths), lengths))


def _dealt(generator: np.random.Generator, draws: int, lengths: Sequence[int]) -> list[int]:
    counts, filled = np.zeros(len(lengths), int), np.flatnonzero(lengths)
    if draws:
        counts[filled] = generator.multinomial(draws, np.array(lengths)[filled] / sum(lengths))
    return counts.tolist()


def _as_type(values: Any, kind: ColumnType) -> Any:
    if isinstance(values, Unusable) or not len(values):  # the types in an empty file mean little
        return np.empty((0, *kind.shape), kind.dtype)
    return values.astype(kind.dtype, copy=False)


class Resampled(Shard):
    def __init__(self, parent: Shard, choice: Choice, schema: Mapping[Any, ColumnType]) -> None:
        self.label, self._parent, self._choice = parent.label, parent, choice
        self.expected_rows = choice.taken
        self._schema = schema

    def names(self) -> list[Any]:
        return self._parent.names()

    def verify(self) -> None:
        self._parent.verify()

    def batches(self, names: Sequence[Any], rows: int) -> Iterator[Batch]:
        # The rows that widened a column's type may be left out, but the type stays.
        for batch in self._taken(names, rows):
            kinds = ((name, self._schema[name]) for name in names if name in self._schema)
            yield batch | {name: _as_type(batch[name], kind) for name, kind in kinds}

    def _taken(self, names: Sequence[Any], rows: int) -> Iterator[Batch]:
        # Blocks of a power of two never cross from one chunk into the next.
        size = min(power_of_two(rows), _CHUNK)
        counts = (
            chunk[at : at + size] for chunk in self._choice.counts() for at in range(0, len(chunk), size)
        )
        source = self._parent.batches(names, size)
        first = next(source)
        if not length_of(first):
            yield first
        unusable = {name: x for name, x in first.items() if isinstance(x, Unusable)}
        usable = ({k: x for k, x in batch.items() if k not in unusable} for batch in chain([first], source))
        for block, repeats in zip(in_blocks(usable, size), counts):
            taken = np.repeat(np.arange(len(repeats)), repeats)
            yield {name: unusable.get(name) or block[name].take(taken, axis=0) for name in names}
