"""Shards in text files, as people and programs save them. One DuckDB query reads and converts the rows.

The first lines suggest the layout and the types. The query checks every row against them, and if one does not
fit, they are revised and the file is read again. So the types are those of all the values.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gzip
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numfuse.backends.cpu.device import get_num_threads
from numfuse.datasets.errors import Revised
from numfuse.datasets.io import columns, text_values
from numfuse.datasets.io.columns import Batch, Unusable
from numfuse.datasets.io.files import File
from numfuse.datasets.io.text_layout import ALIGNED, TextOptions, find_layout
from numfuse.datasets.io.text_query import MISFIT, Query
from numfuse.datasets.io.text_values import DATES, PADDING, WORDS
from numfuse.signals import reraise_interrupt

_MOST_THREADS, _THREAD_BYTES = 4, 48 << 20  # of the budget, for the buffers that each holds
_LENIENT_BYTES = 24 << 20
_COLUMN_BYTES = 1 << 19
_TAIL_BYTES = 1 << 13
_TOTALS = re.compile(r'"?((?:grand )?totals?|sum):?"?(?: *[,;\t|]| +[-\d])', re.IGNORECASE)
_NOTE = re.compile(r'(\w+):? \S+ [^"]+$')


def _connect(**settings: Any) -> Any:
    import duckdb

    never_download = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    frugal: dict[str, Any] = {"read_ahead_depth": 0, "async_threads": 0, "temp_directory": ""}
    return duckdb.connect(config={**never_download, **frugal, **settings})


@functools.cache
def _database(process: int, threads: int) -> Any:
    """One for each process: a forked child lacks its parent's threads, and would wait for them."""
    database = _connect(threads=threads)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(database))  # closing it at a child's exit would wait too
    return database


class Text(File):
    format = "text"

    def __init__(self, path: str, options: TextOptions) -> None:
        super().__init__(path)
        self._most_threads = _MOST_THREADS if options.memory is None else options.memory // _THREAD_BYTES
        with self.reading(), io.TextIOWrapper(self._open(), "utf-8-sig", newline="") as file:
            try:
                self._layout = find_layout(file, options)
            except UnicodeDecodeError as error:
                raise ValueError(f"{error}. It has to be in UTF-8.") from None
            self._is_bounded = not path.lower().endswith(".gz")  # what is unzipped cannot be let go
            self._decimal, self._is_strict, self._size = options.decimal, True, 0
            if options.comment is None and not path.lower().endswith(".gz"):
                self._refuse_footer()
            if not self._layout.is_regular:
                self._relax()
            self._learn({})
            self._decide_marks()

    def _open(self) -> Any:
        return gzip.open(self.path) if self.path.lower().endswith(".gz") else open(self.path, "rb")

    def _refuse_footer(self) -> None:
        """A last row of totals would double every sum, and a note would become a row of NaN."""
        with self._open() as file:
            file.seek(max(os.path.getsize(self.path) - _TAIL_BYTES, 0))
            last = file.read().decode(errors="replace").rstrip(PADDING).rpartition("\n")[2]
        last = last.strip()
        layout, labels = self._layout, self._layout.examples[0]
        is_cut = layout.separator in last or layout.separator == ALIGNED or len(layout.names) == 1
        match = _TOTALS.match(last) or (None if is_cut else _NOTE.match(last))
        if match and len(labels) > 1 and match[1] not in labels[:-1]:
            raise ValueError(
                f"its last row, {last[:60]!r}, seems to be a note or totals. Pass comment={match[1]!r} to "
                "skip it, or comment='' to keep it."
            )

    def _relax(self) -> None:
        """Read leniently from now on. That mode can drop all that follows a last quote which is left open."""
        self._is_strict, count, last = False, 0, b""
        with self._open() as file:
            while block := file.read(1 << 20) + file.readline():
                if (at := block.rfind(b'"')) >= 0:
                    count += block.count(b'"')
                    last = block[block.rfind(b"\n", 0, at) + 1 : at + 1]
            self._size = file.tell()
        before = last[:-1].decode(errors="replace")
        is_opening = not before or before.removesuffix(" ").endswith(self._layout.separator)
        if count % 2 and is_opening and self._layout.separator != ALIGNED:
            raise ValueError(f"a quote is not closed in the row: {before[:60]}")

    def _learn(self, values: dict[int, str]) -> None:
        layout = self._layout
        for position, value in values.items():
            layout.examples[position].append(value)
        self._kinds = text_values.kinds_of(layout.examples, layout.separator, self._decimal)

    def _decide_marks(self) -> None:
        """If the values so far fit both decimal marks, any other one of the file may tell which it is."""
        while "either" in self._kinds and self._survey():
            pass
        pairs = zip(self._kinds, self._layout.examples)
        self._kinds = [text_values.undecided(values) if kind == "either" else kind for kind, values in pairs]

    def least_rows(self) -> int:
        """Half as many as there would be, if all lines were like those in the middle."""
        with self.reading(), open(self.path, "rb") as file:
            size = os.path.getsize(self.path)
            file.seek(size // 2)
            lines = 0 if self.path.lower().endswith(".gz") else file.read(_TAIL_BYTES).count(b"\n")
        return lines * size // _TAIL_BYTES // 2

    def _names(self) -> list[Any]:
        return self._layout.names

    def head(self, names: Sequence[Any]) -> Batch:
        kinds = dict(zip(self._layout.names, self._kinds))
        # A file with nothing but words is more likely to have been cut in the wrong places.
        read = (WORDS, DATES) if any(isinstance(kind, str) or kind == DATES for kind in self._kinds) else ()
        return {k: np.empty(0) if isinstance(kinds[k], str) or kinds[k] in read else kinds[k] for k in names}

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        import duckdb

        head, query = self.head(names), self._query()
        positions = {name: k for k, name in enumerate(self._layout.names)}
        usable = {name: positions[name] for name in names if not isinstance(head[name], Unusable)}
        if not usable:
            yield head
            return
        chosen = list(usable.values())
        integers = [self._layout.names[k] for k in query.doubles(chosen) if self._kinds[k] == "BIGINT"]
        try:
            with _run(query, self._most_threads, query.values(chosen)) as result:
                reader = result.to_arrow_reader(rows)
                for records in itertools.chain(reader, [reader.schema.empty_table()]):
                    batch = head | dict(zip(usable, map(self._converted, chosen, records.columns)))
                    yield batch | {name: _as_integers(batch[name]) for name in integers}
        except (duckdb.Error, OSError, OverflowError) as error:  # Arrow passes DuckDB's on as OSError
            reraise_interrupt(error)
            if query.is_strict:
                self._relax()
            elif not self._needs_room(error) and (MISFIT not in str(error) or not self._survey()):
                raise _explained(error) from None
            raise self._revised() from None

    def _converted(self, position: int, array: Any) -> Any:
        import pyarrow as pa

        if self._kinds[position] == DATES:
            kind = text_values.date_type(self._layout.examples[position])
            try:
                array = array.cast(kind)
            except pa.ArrowInvalid as error:
                value = match[1] if (match := re.search("'(.*)'", str(error))) else "?"
                self._learn({position: value})
                if (
                    self._kinds[position] == DATES
                    and text_values.date_type(self._layout.examples[position]) == kind
                ):
                    self._learn({position: "?"})  # it only looks like a date
                raise self._revised() from None
        return columns.from_arrow(array)

    def _revised(self) -> Revised:
        self._decide_marks()
        return Revised(f"{self.label} has changed since it was prepared. Prepare the dataset again.")

    def _needs_room(self, error: Exception) -> bool:
        """DuckDB takes 2,048 lines at a time, so very long ones need the bound on its memory lifted."""
        is_lifted = self._is_bounded and "Out of Memory" in str(error)
        self._is_bounded &= not is_lifted
        return is_lifted

    def _query(self) -> Query:
        return Query(self.path, self._layout, self._kinds, self._is_strict, self._is_bounded, self._size)

    def _survey(self) -> bool:
        """Learn from a value of each column that does not fit it. Gives whether that changed anything."""
        import duckdb

        before = self._kinds
        positions = [k for k, kind in enumerate(before) if isinstance(kind, str)]
        query = self._query()._replace(is_strict=False)
        try:
            with _run(query, self._most_threads, query.misfits(positions)) as result:
                (found,) = result.fetchall()
        except duckdb.Error as error:
            if self._needs_room(error):
                return self._survey()
            raise _explained(error) from None
        self._learn({k: value for k, value in zip(positions, found) if value is not None})
        return self._kinds != before


@contextlib.contextmanager
def _run(query: Query, most_threads: int, sql: str) -> Iterator[Any]:
    # The lenient reader keeps all that it has read until its database is full, so it gets a small one.
    limit = f"{_LENIENT_BYTES + _COLUMN_BYTES * len(query.kinds)}B"
    bound = {"memory_limit": limit} if query.is_bounded else {}
    threads = max(min(get_num_threads(), most_threads, _MOST_THREADS), 1)
    connection = _database(os.getpid(), threads).cursor() if query.is_strict else _connect(threads=1, **bound)
    with connection:
        connection.execute("SET enable_progress_bar = false; SET max_streaming_buffer_size = '2MB'")
        # Optimising would take longer than reading, and could move a cast above the test for comments.
        connection.execute("PRAGMA disable_optimizer")
        yield connection.sql(sql)


def _as_integers(floats: Any) -> Any:
    """A column whose first values were integers. A batch that stays floats widens it."""
    if (abs(floats) >= columns.EXACT).any():
        raise OverflowError("its digits have to be read one by one")
    with np.errstate(invalid="ignore"):
        integers = floats.astype(np.int64)
    return integers if integers.astype(float).tobytes() == floats.tobytes() else floats


def _explained(error: Exception) -> ValueError:
    """DuckDB's own advice is about options that cannot be given here."""
    cause = " ".join(re.split(r"\n\s*Possible|\n\s*The search space", str(error))[0].split())
    advice = " It has to be in UTF-8, with its quotes closed." * ("CSV Error" in cause)
    return ValueError(f"{cause.removeprefix('Invalid Input Error: ').rstrip('.')}.{advice}")
