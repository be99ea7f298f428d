"""Turns the columns of other libraries into NumPy arrays, with NaN for what is missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numfuse.ops.dtypes import CANONICAL, DType, is_bfloat16, native


class Unusable(NamedTuple):
    """A column that kernels cannot compute with. It is no obstacle until it is used."""

    kind: str  # such as "text"
    why: str = ""


class ColumnType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]  # of one row


Batch: TypeAlias = dict[Any, Any]  # for some rows, an array or an `Unusable` by each column's name
RAGGED = Unusable("lists", "Their lengths differ from row to row.")
_KINDS = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations", "V": "records"}


def from_numpy(values: Any, /) -> Any:
    try:
        array = np.asanyarray(values)
    except ValueError:
        return RAGGED
    if array.ndim == 0:
        return Unusable("a single value")
    if array.dtype == object:
        return _from_objects(array)
    if native(array.dtype) not in CANONICAL and not is_bfloat16(array.dtype):
        return Unusable(_KINDS.get(array.dtype.kind, str(array.dtype)))
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(array.dtype if array.dtype.kind in "fc" else float), np.nan)
    return np.asarray(array, CANONICAL.get(native(array.dtype), array.dtype))


def _from_objects(array: Any) -> Any:
    """Numbers with None among them, or a list or an array in each row."""
    if any(isinstance(item, str | bytes) for item in array.flat):
        return Unusable("text")
    try:
        found = np.array(array.tolist())
        return from_numpy(found.astype(float) if found.dtype == object else found)
    except ValueError:
        return RAGGED
    except TypeError:
        return Unusable("objects")


def from_pandas(series: Any, /) -> Any:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return from_numpy(series.to_numpy())
    if not series.hasnans:
        return from_numpy(series.to_numpy(dtype.numpy_dtype if hasattr(dtype, "numpy_dtype") else None))
    return from_numpy(series.to_numpy(f"f{dtype.itemsize}" if dtype.kind == "f" else float, na_value=np.nan))


def from_arrow(array: Any, /) -> Any:
    import pyarrow as pa

    types, kind = pa.types, array.type
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(kind, pa.FixedShapeTensorType):
        return from_numpy(array.to_numpy_ndarray())
    if types.is_dictionary(kind):
        return from_arrow(array.dictionary_decode())
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _from_lists(array)
    is_whole = types.is_integer(kind) or types.is_boolean(kind)
    if types.is_null(kind) or types.is_decimal(kind) or (is_whole and array.null_count):
        array = array.cast(pa.float64(), safe=False)
    elif not is_whole and not types.is_floating(kind):
        return Unusable(
            "dates" if types.is_temporal(kind) else "text" if "string" in str(kind) else str(kind)
        )
    return from_numpy(array.to_numpy(zero_copy_only=False))


def _from_lists(array: Any) -> Any:
    values, lengths = from_arrow(array.flatten()), array.value_lengths().drop_null().unique().to_pylist()
    if isinstance(values, Unusable) or len(lengths) > 1:
        return values if isinstance(values, Unusable) else RAGGED
    shape = (lengths[0] if lengths else getattr(array.type, "list_size", 0), *values.shape[1:])
    values = values.reshape(len(array) - array.null_count, *shape)
    if not array.null_count:
        return values
    filled = np.full((len(array), *shape), np.nan, values.dtype if values.dtype.kind == "f" else float)
    filled[array.is_valid().to_numpy(zero_copy_only=False)] = values
    return filled


def length_of(batch: Batch) -> int:
    return next((len(values) for values in batch.values() if not isinstance(values, Unusable)), 0)


def require_equal_lengths(lengths: dict[Any, int], where: str) -> None:
    for name, length in lengths.items():
        first, expected = next(iter(lengths.items()))
        if length != expected:
            raise ValueError(
                f"{where}: the columns differ in length: {first!r} has {expected} rows, but {name!r} has "
                f"{length}. Choose some of one length with columns=."
            )


def sliced(batch: Batch, start: int, stop: int) -> Batch:
    return {name: x if isinstance(x, Unusable) else x[start:stop] for name, x in batch.items()}


def cut(batch: Batch, rows: int) -> Iterator[Batch]:
    """Pieces of at most `rows` rows. An empty batch gives one."""
    return (sliced(batch, start, start + rows) for start in range(0, max(length_of(batch), 1), rows))


def in_blocks(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """The same rows in blocks of exactly `rows`, but for the last."""
    pending: list[Batch] = []
    held = 0
    for batch in batches:
        start, length = 0, length_of(batch)
        while start < length:
            taken = min(rows - held, length - start)
            pending.append(sliced(batch, start, start + taken))
            start, held = start + taken, held + taken
            if held == rows:
                yield _joined(pending)
                held = 0
    if pending:
        yield _joined(pending)


def _joined(pieces: list[Batch]) -> Batch:
    """It empties `pieces`."""
    first = pieces[0]
    batch = first if len(pieces) == 1 else {name: np.concatenate([p[name] for p in pieces]) for name in first}
    pieces.clear()
    return batch
