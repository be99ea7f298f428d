"""`prepare`, and the dataset that it gives."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from numfuse.backends.gpu.discovery import check_name
from numfuse.datasets.budget import Options, parse_memory
from numfuse.datasets.io import paths, resampling
from numfuse.datasets.io.lists import Lists, to_awkward
from numfuse.datasets.io.shards import divided, table_shard
from numfuse.datasets.io.text_layout import TextOptions, text_options
from numfuse.datasets.local import Holder, Local
from numfuse.datasets.state import DatasetState
from numfuse.datasets.tracing.columns import wrap
from numfuse.tracing.argument_protocol import ArgumentProtocol
from numfuse.tracing.jit import is_falling_back, jit
from numfuse.tracing.trace.context import Trace
from numfuse.tracing.tracer import Tracer

_STORAGES = ("auto", "resident", "streaming")


class PreparedDataset(DatasetState, ArgumentProtocol, Mapping[Any, Any]):
    """An immutable mapping of columns that jitted functions take as an argument. See `prepare`."""

    def __getitem__(self, name: Any) -> Any:
        """Outside a jitted function, the whole column: a read-only NumPy array, or for lists Awkward's."""
        if name not in self.schema:
            raise self.column_error(name)
        if self.length and not self.holder.is_whole and is_falling_back():
            self._refuse_python()
        column = self.holder.column(name)
        return to_awkward(column) if type(column) is Lists else column.view()

    def __contains__(self, name: object) -> bool:
        return name in self.schema

    def __iter__(self) -> Iterator[Any]:
        return iter(self.schema)

    def __len__(self) -> int:
        """The number of columns, as for any mapping. That of the rows is `stats.global_rows`."""
        return len(self.schema)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return (
            f"PreparedDataset({'closed' if self._holder is None else f'{self.length:,} rows'}, {list(self)})"
        )

    def filter(self, predicate: Callable[[Any], Any]) -> PreparedDataset:
        """A new dataset of the rows for which `predicate(data)`, an array of one bool for each, is true."""
        started = time.perf_counter()
        mask = jit(predicate)(self)
        if type(mask).__module__.startswith("awkward"):
            mask = _from_awkward(mask)
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.length,):
            raise ValueError(
                f"filter: the predicate has to give one bool for each of the {self.length:,} rows, but gave "
                f"{mask.dtype} of shape {mask.shape}. Write it as in `lambda data: data['x'] > 0`."
            )
        choices = resampling.masks(mask, self.holder.lengths)
        return PreparedDataset(self.holder.resampled(choices), self._weights, started)

    def bootstrap(self, seed: int) -> PreparedDataset:
        """A new dataset of as many rows, drawn with replacement. They keep their order."""
        started = time.perf_counter()
        choices = resampling.draws(seed, self.holder.lengths)
        return PreparedDataset(self.holder.resampled(choices), self._weights, started)

    def close(self) -> None:
        """Free its memory now, on the workers too. Dropping the last reference does the same."""
        holder, self._holder = self._holder, None
        self.memory.clear()
        if holder:
            holder.close()

    def __enter__(self) -> PreparedDataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> PreparedDataset:
        return self

    def __deepcopy__(self, memo: Any) -> PreparedDataset:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a prepared dataset cannot be pickled. Pass its source, and prepare it where it is used."
        )

    def stand_in(self, tracer: Trace, path: str) -> Any:
        assert isinstance(tracer, Tracer)
        return wrap(tracer, self, path)


def prepare(
    source: Any,
    columns: Iterable[Any] | None = None,
    weights: Any = None,
    device: str | None = None,
    memory: int | str | None = None,
    storage: str = "auto",
    client: Any = None,
    *,
    separator: str | None = None,
    header: bool | int | Sequence[int] | None = None,
    names: Iterable[str] | None = None,
    decimal: str | None = None,
    comment: str | None = None,
) -> PreparedDataset:
    """Read rows once, for jitted functions that are evaluated on them many times.

    `source` is a dict of arrays, a structured array, a pandas, Polars or Arrow table, Awkward records, an
    uproot tree, or paths, globs or folders of Parquet, Arrow, text, NPZ, NPY or ROOT files. Only `columns`
    are read, if they are given. `weights` names the column that `stats.sum_weights` sums; nothing else
    applies it.

    The rows are resident on `device` if they fit in `memory`, such as "8GiB", and are otherwise streamed.
    `storage` can force either. With a Dask `client` its workers hold them, each within `memory`.

    The layout of a text file is found from its first lines. Where that is ambiguous, give its `separator`,
    the line of its `header` (from 0, or False for none), the `names` of its columns, its `decimal` mark, or
    what starts a `comment`.
    """
    started = time.perf_counter()
    if not isinstance(storage, str) or storage.lower() not in _STORAGES:
        raise ValueError(f"prepare: storage is {storage!r}, but has to be 'auto', 'resident' or 'streaming'")
    if not isinstance(weights, Hashable):
        raise TypeError("prepare: weights has to be the name of a column. Put the array in the source.")
    check_name(device := "cpu" if device is None else device)
    options = Options(_wanted(columns, weights), device, parse_memory(memory), storage.lower())
    source = paths.path_of_tree(source)
    text = text_options(separator, header, names, decimal, comment)
    if text != TextOptions() and not paths.is_paths(source):
        raise TypeError("prepare: separator, header, names, decimal and comment are for text files only")
    text = text._replace(memory=options.memory)
    holder: Holder
    if client is not None:
        from numfuse.datasets.cluster import spread

        holder = spread(source, options, text, client)
    elif paths.is_paths(source):
        holder = Local(
            [shard for file in paths.find_files(source) for shard in paths.shards_of(file, text)], options
        )
    else:
        holder = Local(divided(table_shard(source, options.columns)), options)
    return PreparedDataset(holder, weights, started)


def _from_awkward(mask: Any) -> Any:
    """A row for which the predicate gives None does not pass."""
    if mask.ndim != 1:
        raise ValueError(
            f"filter: the predicate has to give one bool for each row, but gave {mask.type}. Reduce the "
            "lists, as in `lambda data: ak.any(data['pt'] > 20, axis=1)`."
        )
    return np.ma.filled(mask.to_numpy(), False)


def _wanted(columns: Iterable[Any] | None, weights: Any) -> list[Any] | None:
    if columns is None:
        return None
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise ValueError("prepare: columns is empty. Name some, or leave it out to read all.")
    return list(dict.fromkeys(names if weights is None else [*names, weights]))
