"""Shards in Parquet, Arrow, NPZ and ROOT files."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.datasets import columns
from numfuse.datasets.columns import Batch, Unusable
from numfuse.datasets.errors import FileError
from numfuse.datasets.shards import Shard
from numfuse.signals import reraise_interrupt

_SHARD_ROWS = 1 << 17  # small row groups are joined up to this...
_FEWEST_SHARDS = 16  # ...unless a file would then have too few shards to share out
_READ_BUFFER = 16 << 10  # without one, Parquet's reader holds whole row groups


class File(Shard):
    def __init__(self, path: str) -> None:
        self.label, self.path = path, os.path.abspath(path)
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, ...]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def verify(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._current_stamp() == self._stamp:
                return
        raise FileError(f"{self.label} has changed or gone since it was prepared. Prepare the dataset again.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Each library has errors of its own, and few of them name the file."""
        self.verify()
        try:
            yield
        except (FileError, MemoryError):
            raise
        except ModuleNotFoundError as error:
            error.add_note(f"To read {self.label}, install it with: pip install 'numfuse[files]'")
            raise
        except Exception as error:
            reraise_interrupt(error)
            self.verify()
            raise FileError(f"{self.label} cannot be read as {self.format}: {error}") from error

    def names(self) -> list[Any]:
        with self.reading():
            return self._names()

    def batches(self, names: Sequence[Any], rows: int) -> Iterator[Batch]:
        with self.reading():
            for batch in self._batches(list(names), rows):
                self.verify()
                yield batch

    def shards(self) -> Sequence[File]:
        return [self]

    format: str

    @abc.abstractmethod
    def _names(self) -> list[Any]: ...

    @abc.abstractmethod
    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]: ...


def from_records(records: Any, names: Sequence[str]) -> Batch:
    return {name: columns.from_arrow(records.column(name)) for name in names}


@functools.lru_cache(maxsize=4)
def _footer(path: str, stamp: Any) -> Any:
    """The shards of a file follow each other, and parsing its footer for each would take quadratic time."""
    import pyarrow.parquet as pq

    return pq.read_metadata(path)


class Parquet(File):
    format = "Parquet"
    groups: range = range(0)

    def shards(self) -> Sequence[File]:
        with self.reading():
            footer = _footer(self.path, self._stamp)
        enough = min(_SHARD_ROWS, footer.num_rows // _FEWEST_SHARDS)
        shards, start, rows = [], 0, 0
        for stop in range(1, footer.num_row_groups + 1):
            rows += footer.row_group(stop - 1).num_rows
            if rows >= enough or stop == footer.num_row_groups:
                shard = object.__new__(Parquet)
                vars(shard).update(vars(self), groups=range(start, stop), expected_rows=rows)
                shards.append(shard)
                start, rows = stop, 0
        return shards or [self]

    def _open(self) -> Any:
        import pyarrow.parquet as pq

        footer = _footer(self.path, self._stamp)
        options = {"buffer_size": _READ_BUFFER, "pre_buffer": False, "page_checksum_verification": True}
        return pq.ParquetFile(self.path, metadata=footer, **options)

    def _names(self) -> list[Any]:
        with self._open() as file:
            return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        with self._open() as file:
            if not any(file.metadata.row_group(group).num_rows for group in self.groups):
                yield from_records(file.schema_arrow.empty_table(), names)
                return
            for records in file.iter_batches(rows, list(self.groups), names, use_threads=False):
                yield from_records(records, names)


class Arrow(File):
    format = "Arrow"

    @contextlib.contextmanager
    def _open(self, fields: list[int] | None = None) -> Iterator[tuple[Any, Iterator[Any]]]:
        import pyarrow as pa

        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with pa.OSFile(self.path) as file:  # a mapped file that shrinks would kill the process
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file, options=options)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                reader = pa.ipc.open_stream(file, options=options)
                yield reader.schema, reader

    def _names(self) -> list[Any]:
        with self._open() as (schema, _):
            return schema.names

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        with self._open(sorted(map(self._names().index, names))) as (schema, batches):
            is_empty = True
            for records in batches:
                records.validate(full=True)
                for start in range(0, len(records), rows):
                    is_empty = False
                    yield from_records(records.slice(start, rows), names)
            if is_empty:
                yield from_records(schema.empty_table(), names)


class Npz(File):
    format = "NPZ"

    def _names(self) -> list[Any]:
        with zipfile.ZipFile(self.path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        with zipfile.ZipFile(self.path) as archive, contextlib.ExitStack() as stack:
            members = {name: _Member(stack.enter_context(archive.open(f"{name}.npy"))) for name in names}
            lengths = {name: each.shape[0] for name, each in members.items() if not each.unusable}
            try:
                columns.require_equal_lengths(lengths, self.label)
            except ValueError as error:
                raise FileError(*error.args) from None
            length = self.expected_rows = max(lengths.values(), default=0)  # so that no array has to grow
            for start in range(0, max(length, 1), rows):
                yield {name: each.read(start, min(rows, length - start)) for name, each in members.items()}


class _Member:
    """An array in an NPZ file. NumPy would read it whole."""

    def __init__(self, file: Any) -> None:
        formats, self._file = np.lib.format, file
        is_first_version = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        self.shape, is_fortran, self._dtype = read_header(file)
        sample = columns.from_numpy(np.zeros((0,) * len(self.shape), self._dtype))
        self.unusable = sample if isinstance(sample, Unusable) else None
        if self._dtype.hasobject:  # loading them would run the file's code
            self.unusable = Unusable("pickled objects")
        self._whole = None
        if is_fortran and not self.unusable:  # its rows are spread over the file
            self._whole = np.frombuffer(file.read(), self._dtype).reshape(self.shape, order="F")

    def read(self, start: int, rows: int) -> Any:
        if self.unusable:
            return self.unusable
        if self._whole is not None:
            return columns.from_numpy(self._whole[start : start + rows])
        shape = (rows, *self.shape[1:])
        content = self._file.read(math.prod(shape) * self._dtype.itemsize)
        return columns.from_numpy(np.frombuffer(content, self._dtype).reshape(shape))


class Root(File):
    format = "ROOT"

    def __init__(self, path: str, tree: str | None = None) -> None:
        super().__init__(path)
        self._tree = tree

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        import uproot

        with (
            open(self.path, "rb") as stream,
            uproot.open(stream, array_cache=None, use_threads=False) as file,
        ):
            trees = file.keys(filter_classname=["TTree", "TNtuple*", "*RNTuple"], cycle=False)
            if self._tree not in trees and (self._tree or len(trees) != 1):
                found = (
                    f"the trees {', '.join(trees)}. Name one, as in '{self.label}:{trees[0]}'"
                    if trees
                    else ""
                )
                raise FileError(f"{self.label} has {found or 'no tree'}.")
            yield file[self._tree or trees[0]]

    def _names(self) -> list[Any]:
        with self._open() as tree:
            return list(tree.keys(recursive=False))

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        with self._open() as tree:
            # Reading from one boundary of the file's own to another decompresses nothing twice.
            if hasattr(tree, "common_entry_offsets"):
                edges = tree.common_entry_offsets(filter_branch=lambda branch: branch.name in names)
            else:
                edges = [cluster.num_first_entry for cluster in tree.cluster_summaries]
            start, length = 0, tree.num_entries
            for stop in [*(edge for edge in edges if 0 < edge < length), length]:
                if stop - start >= rows or stop == length:
                    batch = {name: _from_branch(tree[name], start, stop) for name in names}
                    yield from columns.cut(batch, rows)
                    start = stop


def _from_branch(branch: Any, start: int, stop: int) -> Any:
    import uproot

    try:
        values = branch.array(entry_start=start, entry_stop=stop)
    except (
        uproot.interpretation.identify.UnknownInterpretation,
        uproot.interpretation.objects.CannotBeAwkward,
    ):
        return Unusable("objects")
    return columns.from_awkward(values)
