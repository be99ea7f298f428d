"""The statistics of a dataset, and how those of its shards combine."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from numfuse import signals
from numfuse.datasets.errors import FileError
from numfuse.datasets.io.columns import (
    INEXACT,
    RAGGED,
    Batch,
    ColumnType,
    Unusable,
    integer_dtype,
    is_exact,
    length_of,
)
from numfuse.ops.dtypes import CANONICAL, F32, is_bfloat16


class ColumnStats(NamedTuple):
    """The figures leave out missing values. They are None where a column has no such thing."""

    dtype: Any  # or what it holds instead of numbers, such as "text"
    shape: tuple[int, ...] = ()  # of one row
    min: Any = None
    max: Any = None
    mean: Any = None
    std: float | None = None
    missing: int | None = None


class Summary(NamedTuple):
    """Of the values of one column in some rows."""

    type: ColumnType
    present: int
    missing: int
    low: Any = None
    high: Any = None
    total: Any = 0.0
    squares: float = 0.0  # of the distances from the mean

    @staticmethod
    @signals.isolated
    @np.errstate(all="ignore")
    def of(array: Any) -> Summary:
        kind = ColumnType(array.dtype, array.shape[1:])
        values = (array.astype(F32) if is_bfloat16(array.dtype) else array).ravel()
        wide = complex if values.dtype.kind == "c" else float
        total = values.sum(dtype=wide)
        if total != total:
            values = values[~np.isnan(values)]
            total = values.sum(dtype=wide)
        if not values.size:
            return Summary(kind, 0, array.size)
        distances = np.subtract(values, total / values.size, dtype=wide).view(float)
        squares = float(np.square(distances, out=distances).sum())
        low, high = (None, None) if wide is complex else (values.min().item(), values.max().item())
        return Summary(kind, values.size, array.size - values.size, low, high, total.item(), squares)

    def joined(self, other: Summary) -> Summary | Unusable:
        dtype = np.promote_types(self.type.dtype, other.type.dtype)
        whole = [each for each in (self, other) if each.type.dtype.kind in "iu" and each.present]
        if whole and dtype.kind in "fc":
            bounds = min(each.low for each in whole), max(each.high for each in whole)
            if len(whole) == 2 and (wide := integer_dtype(*bounds)) is not None:  # signed with unsigned
                dtype = wide
            elif not is_exact(*bounds):
                return INEXACT
        kind, missing = self.type._replace(dtype=CANONICAL.get(dtype, dtype)), self.missing + other.missing
        if not (self.present and other.present):
            return (self if self.present else other)._replace(type=kind, missing=missing)
        present = self.present + other.present
        gap = abs(self.total / self.present - other.total / other.present)
        squares = self.squares + other.squares + gap * gap * (self.present * other.present / present)
        low, high = (
            (None, None) if dtype.kind == "c" else (min(self.low, other.low), max(self.high, other.high))
        )
        return Summary(kind, present, missing, low, high, self.total + other.total, squares)

    def figures(self) -> ColumnStats:
        if not self.present:
            return ColumnStats(*self.type, missing=self.missing)
        spread = math.sqrt(self.squares / self.present)
        return ColumnStats(*self.type, self.low, self.high, self.total / self.present, spread, self.missing)


class Survey(NamedTuple):
    """What reading some rows has found."""

    label: str
    rows: int
    columns: dict[Any, Summary | Unusable]

    @staticmethod
    def of(batch: Batch, label: str) -> Survey:
        columns = {name: x if isinstance(x, Unusable) else Summary.of(x) for name, x in batch.items()}
        return Survey(label, length_of(batch), columns)

    def joined(self, other: Survey, is_same_shard: bool = False) -> Survey:
        for one, another in ((self, other), (other, self)):
            if extra := [name for name in one.columns if name not in another.columns]:
                raise FileError(
                    f"the shards do not match: {one.label} has the column {extra[0]!r}, but {another.label} "
                    "does not. Name the columns that all have with columns=."
                )
        if not (self.rows and other.rows):  # the types in an empty file mean little
            return other if other.rows else self
        columns = {name: self._joined_column(other, name, is_same_shard) for name in self.columns}
        return Survey(self.label, self.rows + other.rows, columns)

    def _joined_column(self, other: Survey, name: Any, is_same_shard: bool) -> Summary | Unusable:
        pair = ours, theirs = self.columns[name], other.columns[name]
        if isinstance(ours, Summary) and isinstance(theirs, Summary):
            if ours.type.shape == theirs.type.shape:
                return ours.joined(theirs)
            if is_same_shard:
                return RAGGED
        elif (
            is_same_shard
            or RAGGED in pair
            or INEXACT in pair
            or not any(isinstance(x, Summary) and x.present for x in pair)
        ):
            return ours if isinstance(ours, Unusable) else theirs
        first, second = (x.kind if isinstance(x, Unusable) else _type_text(*x.type) for x in pair)
        why = "".join(f" {x.why}" for x in pair if isinstance(x, Unusable) and x.why)
        raise FileError(
            f"the shards do not match: the column {name!r} holds {first} in {self.label}, but {second} in "
            f"{other.label}.{why} Correct the file, or leave the column out with columns=."
        )


class WorkerStats(NamedTuple):
    local_rows: int
    local_batches: int
    resident_bytes: int
    storage: str
    device: str


@dataclass(frozen=True, repr=False)
class DatasetStats:
    local_rows: int  # that this process reads or holds: none, on a cluster
    global_rows: int
    local_batches: int  # the shards of those rows
    sum_weights: float
    resident_bytes: int  # of columns and cached terms, on all workers together
    storage: str  # "resident" or "streaming"
    device: str
    seconds: float  # that preparing took
    columns: Mapping[Any, ColumnStats]
    workers: Mapping[str, WorkerStats] = field(default_factory=dict)

    def _tables(self) -> list[list[list[str]]]:
        names = [name for name in vars(self) if name not in ("columns", "workers")]
        tables = [[names, [_text(getattr(self, name)) for name in names]]]
        rows = [[str(k), _type_text(*x[:2]), *map(_text, x[2:])] for k, x in self.columns.items()]
        tables.append([["column", "dtype", *ColumnStats._fields[2:]], *rows])
        if self.workers:
            rows = [[address, *map(_text, each)] for address, each in self.workers.items()]
            tables.append([["worker", *WorkerStats._fields], *rows])
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(_as_html, self._tables()))


def _type_text(dtype: Any, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape) if shape else ''}"


def _text(value: Any) -> str:
    if isinstance(value, float | complex):
        return f"{value:.6g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _as_text(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in table)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _as_html(table: Sequence[Sequence[str]]) -> str:
    tags = ["th", *["td"] * len(table)]
    rows = ("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, table))
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
