"""Parts: shards as a process holds them, and the running of a job over them.

A job runs once for each block of rows. A shard's blocks are combined pairwise, and then the shards. The
blocks depend only on the job and the kind of device, so the bits do not depend on where the rows are kept.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from numfuse import signals
from numfuse.backends.cpu.device import sparing_a_core
from numfuse.backends.gpu.residents import Resident
from numfuse.datasets.budget import Budget, Held
from numfuse.datasets.compiler.passes import Job
from numfuse.datasets.compiler.programs import RowProgram
from numfuse.datasets.errors import FileError, Revised
from numfuse.datasets.io.columns import Batch, ColumnType, Unusable, in_blocks
from numfuse.datasets.io.shards import Shard, chosen, power_of_two
from numfuse.datasets.stats import Summary, Survey
from numfuse.graph.layout import Layout
from numfuse.runtime.programs import copies

if TYPE_CHECKING:
    from numfuse.backends.gpu.device import Gpu
T = TypeVar("T")
Schema = Mapping[Any, ColumnType]

_BLOCK_BYTES = 4 << 20  # large enough to hide a call, and small enough for a budget of some megabytes
_GPU_BLOCK_BYTES = 8 << 20
_MOST_AHEAD = 3  # blocks; enough to bridge the opening of a file
_FEWEST_ROWS = 256
_BATCH_BYTES = 1 << 20
_QUEUED = 16  # blocks that a GPU is given before the host waits for their results


@functools.lru_cache(maxsize=256)
def block_rows(program: RowProgram, terms: RowProgram | None, device: Gpu | None) -> int:
    columns = program.columns | terms.columns if terms else program.columns
    # Values between kernels are gone before the next block is read, so they count for less.
    size = sum(columns.values()) + program.scratch_bytes // 4
    return max(power_of_two((_GPU_BLOCK_BYTES if device else _BLOCK_BYTES) // max(size, 8)), _FEWEST_ROWS)


class Part(Shard):
    def __init__(self, shard: Shard, budget: Budget, progress: Callable[[int], Any] = int) -> None:
        self.shard: Shard | None = shard
        self.label, self.budget = shard.label, budget
        self.held: Held | None = None  # its columns, if it is resident
        self.terms: dict[Hashable, Held] = {}  # for each block, a tuple of arrays
        self._loading: Held | None = None
        with budget.lock:
            budget.parts.add(self)
        while True:
            try:
                self.survey = self._scan(shard, progress)
                break
            except Revised:
                self._loading = None
        self.rows = self.survey.rows
        self._keep()

    def _scan(self, shard: Shard, progress: Callable[[int], Any]) -> Survey:
        names = chosen(shard.names(), self.budget.options.columns, self.label)
        first = shard.head(names)
        unusable = {name: x for name, x in first.items() if isinstance(x, Unusable)}
        names = [name for name in names if name not in unusable]
        if not names:
            whys = "".join(
                f" {name!r} holds {x.kind}. {x.why}".rstrip() for name, x in list(first.items())[:5]
            )
            raise FileError(f"{self.label} has no column of numbers.{whys}")
        row_bytes = sum(first[name].itemsize * math.prod(first[name].shape[1:]) for name in names)
        budget, survey = self.budget, None
        budget.expect(row_bytes)
        for batch in shard.batches(
            names, max(power_of_two(_BATCH_BYTES // max(row_bytes, 1)), min(len(names), _FEWEST_ROWS))
        ):
            found = Survey.of(first | batch, self.label)
            survey = survey.joined(found, is_same_shard=True) if survey else found
            with budget.lock:
                self._append(batch, survey, shard.expected_rows)
            progress(found.rows)
        assert survey
        return survey

    def _append(self, batch: Batch, survey: Survey, expected: int) -> None:
        """Copy a batch, which ends the rows of `survey`, into arrays that grow in place."""
        kinds = {name: each.type for name, each in survey.columns.items() if isinstance(each, Summary)}
        length, before = max(survey.rows, expected), self._loading
        nbytes = sum(length * math.prod(shape) * dtype.itemsize for dtype, shape in kinds.values())
        if not self.budget.admits_columns(nbytes - (before.nbytes if before else 0)):
            return
        arrays = before.arrays if before else {}
        for name, (dtype, shape) in kinds.items():
            array, values = arrays.pop(name, ()), batch[name]
            array = array.astype(dtype, copy=False) if len(array) else np.empty((length, *shape), dtype)
            if len(array) != length:
                array.resize((length, *shape), refcheck=False)
            if len(values):
                array[survey.rows - len(values) : survey.rows] = values
            arrays[name] = array
        self._loading = Held(self.budget, arrays, nbytes)

    def _keep(self) -> None:
        with self.budget.lock:
            if loaded := self._loading:
                names = [name for name, each in self.survey.columns.items() if isinstance(each, Summary)]
                arrays = {name: self._placed(loaded.arrays[name][: self.rows]) for name in names}
                self.held, self._loading = Held(self.budget, arrays, loaded.nbytes), None

    def _placed(self, array: Any) -> Any:
        device = self.budget.device
        return copies.upload(device, array) if device and array.size else array

    def evict(self) -> None:
        self.held, self._loading, self.terms = None, None, {}

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in (self.held, *self.terms.values()) if held)

    def column(self, name: Any, kind: ColumnType) -> Any:
        """A resident column. Its dtype is the whole dataset's, which another shard may have widened."""
        assert self.held
        array = self.held.arrays[name]
        if array.dtype != kind.dtype:
            arrays = self.held.arrays | {name: self._placed(_on_host(array).astype(kind.dtype))}
            self.held = Held(self.budget, arrays, sum(each.nbytes for each in arrays.values()))
        return self.held.arrays[name]

    # As the source of another dataset

    def names(self) -> list[Any]:
        return list(self.survey.columns)

    def batches(self, names: Sequence[Any], rows: int) -> Iterator[Batch]:
        columns, held = self.survey.columns, self.held
        unusable = {name: columns[name] for name in names if isinstance(columns[name], Unusable)}
        usable = [name for name in names if name not in unusable]
        if held is None:
            assert self.shard
            yield from (batch | unusable for batch in self.shard.batches(usable, rows))
            return
        for start in range(0, max(self.rows, 1), rows):
            stop = min(start + rows, self.rows)
            yield {name: _on_host(_rows_of(held.arrays[name], start, stop)) for name in usable} | unusable

    def verify(self) -> None:
        if self.held is None and self.shard:
            self.shard.verify()


def _rows_of(array: Any, start: int, stop: int) -> Any:
    if type(array) is not Resident:
        return array[start:stop]
    shape, strides, offset = array.layout
    return array.view(Layout((stop - start, *shape[1:]), strides, offset + start * strides[0]), array.dtype)


def _on_host(array: Any) -> Any:
    return copies.download(array) if type(array) is Resident else array


def combined(program: RowProgram, partials: Iterable[Sequence[Any]]) -> Sequence[Any]:
    """Partial results combined pairwise, in their order, with few held at a time. They are used up."""
    stack: list[Sequence[Any]] = []
    for count, packs in enumerate(partials, 1):
        while count % 2 == 0:
            packs, count = _pair(program, stack.pop(), packs), count // 2
        stack.append(packs)
    packs = stack.pop()
    while stack:
        packs = _pair(program, stack.pop(), packs)
    return packs


def _pair(program: RowProgram, left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    """Collected rows are only listed here, so that `joined` copies each once."""
    return [
        b if k in program.carried else ufunc(a, b, out=a) if ufunc else _listed(a) + _listed(b)
        for k, (ufunc, a, b) in enumerate(zip(program.ufuncs, left, right))
    ]


def _listed(rows: Any) -> list[Any]:
    return rows if type(rows) is list else [rows]


@signals.isolated
@np.errstate(all="ignore")
def joined(program: RowProgram, partials: Iterable[Sequence[Any]]) -> list[Any]:
    """The result for a whole dataset, from those of its shards."""
    return [np.concatenate(pack) if type(pack) is list else pack for pack in combined(program, partials)]


def run_parts(
    job: Job,
    parts: Sequence[tuple[Part, int]],
    schema: Schema,
    may_overlap: bool = True,
    advance: Callable[[int], Any] = int,
) -> Iterator[Sequence[Any]]:
    """The result of each part, given with the number of its first row. All have rows and one budget."""
    budget = parts[0][0].budget
    run = _Run(job, budget, schema)
    if not budget.is_streaming:
        for part, first in parts:
            yield combined(job.program, run.resident(part, first))
        return
    blocks = (block for part, _ in parts for block in run.read(part))
    depth = min(max(budget.limit // (4 * _BLOCK_BYTES), 1), _MOST_AHEAD)
    blocks = read_ahead(blocks, depth) if may_overlap else blocks
    try:
        for part, first in parts:
            yield combined(job.program, run.streamed(blocks, first, part.rows, advance))
    finally:
        blocks.close()


class _Run:
    def __init__(self, job: Job, budget: Budget, schema: Schema) -> None:
        self._job, self._budget, self._device, self._schema = job, budget, budget.device, schema
        self._rows = block_rows(job.program, job.terms, self._device)
        self._key = (job.term_key, self._rows)
        if job.terms:
            budget.touch(self._key)
        self._names = list(dict.fromkeys([*job.program.columns, *(job.terms.columns if job.terms else ())]))
        self._packs = {job.program: [self._placed(pack) for pack in job.values[job.program.slices :]]}
        packs = job.program.packing.packs
        products = job.earlier or [np.ones(packs[k].shape, packs[k].dtype) for k in job.program.carried]
        self._products = [self._placed(pack) for pack in products]

    def _placed(self, array: Any) -> Any:
        return copies.upload(self._device, array) if self._device and type(array) is not Resident else array

    def _call(
        self, program: RowProgram, values: Sequence[Any], arrays: list[Any], start: int, length: int
    ) -> Sequence[Any]:
        if program not in self._packs:
            self._packs[program] = [self._placed(pack) for pack in values[program.slices :]]
        for whole in values[: program.slices]:
            arrays.append(self._placed(_rows_of(whole, start, start + length)))
        products = self._products if program.carried else ()
        made = program.compiled(length, self._device)(*arrays, *self._packs[program], *products, start)
        return made if type(made) is tuple else (made,)

    def _terms(self, block: Batch, start: int, length: int) -> Sequence[Any]:
        terms = self._job.terms
        if terms is None:
            return ()
        return self._call(
            terms, self._job.term_values, [block[name] for name in terms.columns], start, length
        )

    def _sums(self, block: Batch, terms: Sequence[Any], start: int, length: int) -> Sequence[Any]:
        program = self._job.program
        arrays = [*[block[name] for name in program.columns], *terms]
        packs = self._call(program, self._job.values, arrays, start, length)
        self._products = [packs[k] for k in program.carried]
        return packs

    def resident(self, part: Part, first: int) -> Iterator[Sequence[Any]]:
        columns = {name: part.column(name, self._schema[name]) for name in self._names}
        kept = part.terms.get(self._key)
        blocks = kept.arrays if kept else None
        nbytes = self._job.program.term_bytes * part.rows
        keeps = nbytes and blocks is None and self._budget.admits_terms(nbytes, self._key)
        made, queued = [], []
        for number, start in enumerate(range(0, part.rows, self._rows)):
            length = min(self._rows, part.rows - start)
            block = {name: _rows_of(array, start, start + length) for name, array in columns.items()}
            terms = blocks[number] if blocks else self._terms(block, first + start, length)
            if keeps:
                made.append(terms)
            packs = self._sums(block, terms, first + start, length)
            if not self._device:
                yield packs
                continue
            queued.append(packs)
            if len(queued) == _QUEUED or start + length == part.rows:
                yield from map(_downloaded, queued)
                queued = []
        if keeps:
            part.terms[self._key] = Held(self._budget, made, nbytes)

    def read(self, part: Part) -> Iterator[Batch]:
        if not self._names:
            yield from itertools.repeat({}, -(-part.rows // self._rows))
            return
        blocks, kinds = in_blocks(part.batches(self._names, self._rows), self._rows), self._schema
        for start in range(0, part.rows, self._rows):
            block, length = next(blocks, {}), min(self._rows, part.rows - start)
            shapes = [getattr(block.get(name), "shape", None) for name in self._names]
            if shapes != [(length, *kinds[name].shape) for name in self._names]:  # a kernel would not check
                raise FileError(f"{part.label} has changed since it was prepared. Prepare the dataset again.")
            yield {name: np.require(block[name], kinds[name].dtype, ["C", "A"]) for name in self._names}

    def streamed(
        self, blocks: Iterator[Batch], first: int, rows: int, advance: Callable[[int], Any]
    ) -> Iterator[Sequence[Any]]:
        for start in range(first, first + rows, self._rows):
            length = min(self._rows, first + rows - start)
            block = {name: self._placed(array) for name, array in next(blocks).items()}
            yield _downloaded(self._sums(block, self._terms(block, start, length), start, length))
            advance(length)


def _downloaded(packs: Sequence[Any]) -> list[Any]:
    return [_on_host(pack) for pack in packs]


def read_ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The items, fetched by another thread while up to `depth` before them are in use or waiting."""

    def fetch() -> T | None:
        with sparing_a_core():
            return next(items, None)

    with ThreadPoolExecutor(1, "numfuse-reader") as reader:
        submit = signals.deferred()(reader.submit)  # a handler's exception would leave its locks in disorder
        coming = deque(submit(fetch) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(submit(fetch))
            yield item
