"""The rows of a dataset, held or streamed by this process."""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from numfuse import signals
from numfuse.datasets.budget import Budget, Held, Options
from numfuse.datasets.compiler.passes import Job
from numfuse.datasets.compiler.programs import RowProgram
from numfuse.datasets.io.columns import ColumnType, as_type
from numfuse.datasets.io.growing import GrowingColumn
from numfuse.datasets.io.lists import Lists, freeze
from numfuse.datasets.io.resampling import Choice, Resampled
from numfuse.datasets.io.shards import Arrays, Shard, Spill, Spilled
from numfuse.datasets.parts import Part, Schema, block_rows, joined, run_parts
from numfuse.datasets.stats import Summary, Survey, WorkerStats

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu
_PATIENCE = 1.0  # seconds before progress is shown


class Holder(abc.ABC):
    """Whoever has the rows."""

    local_device: Gpu | None = None  # the GPU of this process that they are for
    is_whole = False  # all are in this process's memory

    def __init__(self, surveys: Sequence[Survey]) -> None:
        self.survey = functools.reduce(Survey.joined, surveys).with_arrays()
        self.types = {k: x.type if isinstance(x, Summary) else x for k, x in self.survey.columns.items()}
        self.schema: Schema = {k: x for k, x in self.types.items() if isinstance(x, ColumnType)}
        self.length = self.survey.rows
        self.likes = self.survey.likes
        summaries = {k: x for k, x in self.survey.columns.items() if isinstance(x, Summary)}
        self.item_counts = {like: summaries[like].levels[0].items for like in self.likes.values()}
        self.lengths = [survey.rows for survey in surveys]
        self.starts = [0, *itertools.accumulate(self.lengths)]

    @abc.abstractmethod
    def run(self, job: Job) -> list[Any]: ...

    @abc.abstractmethod
    def resampled(self, choices: Sequence[Choice]) -> Holder: ...

    @abc.abstractmethod
    def usage(self) -> dict[str | None, WorkerStats]:
        """By the address of each worker, or None for this process."""

    @abc.abstractmethod
    def column(self, name: Any) -> Any:
        """All its rows, read-only."""

    def _gathered(self, name: Any, pieces: Iterable[Any]) -> Any:
        whole, kind = GrowingColumn(), self.schema[name]
        for values in itertools.chain([()], pieces):
            whole.append(as_type(values, kind), kind, self.survey.rows)
        return freeze(whole.finish())

    @abc.abstractmethod
    def could_keep(self, nbytes: int) -> bool:
        """Whether there is room for terms of this size."""

    def claim(self, nbytes: int) -> Held | None:
        """Count `nbytes` against the budget while the result lives, if there is room."""
        return None

    def start_compiling(self, program: RowProgram, terms: RowProgram | None) -> None:  # noqa: B027
        """For a job that is to come, if it would be compiled in this process."""

    def verify(self) -> None:  # noqa: B027
        """Raise if a streamed file has changed, even if this call would not read it."""

    def close(self) -> None:  # noqa: B027
        """Give back what dropping this object would not."""


@contextlib.contextmanager
def progress(what: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], Any]]:
    """Gives a function that takes the work done since its last call. Only a terminal shows anything."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield int
        return
    try:
        from tqdm import tqdm
    except ModuleNotFoundError:  # it comes with the extra for files
        yield int
        return
    with tqdm(desc=what, total=total, unit=f" {unit}", unit_scale=True, delay=_PATIENCE, leave=False) as bar:
        yield bar.update


def usage_of(budget: Budget, parts: Sequence[Part], nbytes: int) -> WorkerStats:
    storage = "streaming" if budget.is_streaming else "resident"
    rows = sum(part.rows for part in parts)
    return WorkerStats(rows, len(parts), nbytes, storage, str(budget.device or "cpu"))


class Local(Holder):
    def __init__(self, shards: Sequence[Shard], options: Options) -> None:
        self.budget = budget = Budget(options)
        shards = _detached(shards, budget)
        budget.expected_rows = sum(shard.least_rows() for shard in shards)
        # The libraries that read files drop or wrap what a signal's handler raises.
        is_plain = all(shard.is_in_memory for shard in shards)
        with (
            contextlib.nullcontext() if is_plain else signals.delivered(),
            progress("preparing", "rows", sum(shard.expected_rows for shard in shards) or None) as advance,
        ):
            self._parts = [Part(shard, budget, advance) for shard in shards]
        super().__init__([part.survey for part in self._parts])
        self.local_device, self.is_whole = budget.device, not budget.is_streaming
        self._filled = [(part, start) for part, start in zip(self._parts, self.starts) if part.rows]
        self._whole: dict[Any, Any] = {}
        self._offsets: dict[Any, Any] = {}  # of the whole columns, by their groups of lists
        for part in self._parts if self.is_whole else ():
            part.shard = None  # it may hold the caller's arrays, or another dataset

    def run(self, job: Job) -> list[Any]:
        program, into = job.program, {}
        for number, lists in () if self.local_device else program.collected.items():
            dtype, shape, *_ = program.packing.packs[number]
            into[number] = np.empty(
                (self.length if lists is None else self.item_counts[lists], *shape), dtype
            )
        if self.is_whole:
            return joined(program, run_parts(job, self._filled, self.schema, into=into), into)
        with signals.delivered(), progress("streaming", "rows", self.survey.rows) as advance:
            return joined(
                program, run_parts(job, self._filled, self.schema, advance=advance, into=into), into
            )

    def start_compiling(self, program: RowProgram, terms: RowProgram | None) -> None:
        if self._filled and not self.local_device:
            rows = min(block_rows(program, terms, None).rows, self._filled[0][0].rows)
            for each in filter(None, (program.speculative or program, terms)):
                each.start_compiling(rows)

    def resampled(self, choices: Sequence[Choice]) -> Holder:
        shards = [Resampled(part, choice, self.types) for part, choice in zip(self._parts, choices)]
        storage = "resident" if self.is_whole else self.budget.options.storage
        return Local(shards, self.budget.options._replace(storage=storage))

    def usage(self) -> dict[str | None, WorkerStats]:
        return {None: usage_of(self.budget, self._parts, self.budget.used)}

    def could_keep(self, nbytes: int) -> bool:
        columns = sum(part.held.nbytes for part in self._parts if part.held)
        return self.is_whole and columns + nbytes <= self.budget.limit

    def claim(self, nbytes: int) -> Held | None:
        return Held(self.budget, None, nbytes) if self.budget.used + nbytes <= self.budget.limit else None

    def verify(self) -> None:
        for part in () if self.is_whole else self._parts:
            part.verify()

    def column(self, name: Any) -> Any:
        if name in self._whole:
            return self._whole[name]
        batches = (batch for part, _ in self._filled for batch in part.batches([name], 1 << 16))
        whole = self._gathered(name, (batch[name] for batch in batches))
        if self.is_whole and not self.local_device:  # the parts then use this one copy
            if type(whole) is Lists:
                whole.offsets = self._offsets.setdefault(self.likes[name], whole.offsets)
            self._whole[name] = whole
            for part, start in self._filled:
                part.column(name, self.schema[name])
                assert part.held
                part.held.arrays[name] = whole[start : start + part.rows]
        return whole


def _detached(shards: Sequence[Shard], budget: Budget) -> Sequence[Shard]:
    """Rows in memory are copied when they become resident, or else now."""
    arrays = [shard for shard in shards if isinstance(shard, Arrays)]
    if not arrays or budget.admits_columns(sum(shard.nbytes for shard in arrays)):
        return shards
    if budget.device:
        return [shard.copy() for shard in arrays]
    spill = Spill()
    return [Spilled(shard, spill) for shard in arrays]
