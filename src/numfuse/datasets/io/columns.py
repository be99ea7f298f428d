"""Turns the columns of other libraries into NumPy arrays, with NaN for what is missing."""

from __future__ import annotations

import decimal
import numbers
from collections.abc import Iterable, Iterator, Sequence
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
INEXACT = Unusable(
    "integers that would be rounded",
    "Some are beyond 2**53, where floats skip integers, and the column fits no integer type: a value is "
    "missing, a float or beyond 64 bits. Fill in or drop those rows, or store the column as floats.",
)
_KINDS = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations", "V": "records"}
EXACT = 2**53  # float64 has every integer up to here
EXACT_DIGITS = 15


def is_exact(low: Any, high: Any) -> bool:
    """Whether all integers in this range can become floats."""
    return bool(low >= -EXACT and high <= EXACT)


def integer_dtype(low: Any, high: Any) -> DType | None:
    """The 64-bit type that holds this range, if there is one."""
    limits = map(np.iinfo, (np.int64, np.uint64))
    return next((np.dtype(each.dtype) for each in limits if each.min <= low and high <= each.max), None)


def _with_missing(present: Any, is_present: Any) -> Any:
    """Floats that have the values of `present` where `is_present` is true, and NaN elsewhere."""
    if isinstance(present, Unusable):
        return present
    if present.dtype.kind in "iu" and present.size and not is_exact(int(present.min()), int(present.max())):
        return INEXACT
    dtype = present.dtype if present.dtype.kind in "fc" else float
    filled = np.full(is_present.shape + present.shape[1:], np.nan, dtype)
    filled[is_present] = present
    return filled


def from_any(values: Any, /) -> Any:
    """A column of any library. Asked for a NumPy array, most would round integers next to a missing one."""
    if hasattr(values, "isna") and values.ndim == 1:
        return from_pandas(values)
    package = type(values).__module__.partition(".")[0]
    if package == "pyarrow" and hasattr(values, "type"):
        return from_arrow(values)
    if package == "polars" and hasattr(values, "has_nulls") and values.has_nulls():
        return _with_missing(from_numpy(values.drop_nulls()), values.is_not_null().to_numpy())
    return from_awkward(values) if package == "awkward" else from_numpy(values)


def from_numpy(values: Any, /) -> Any:
    try:
        array = np.asanyarray(values)
    except ValueError:
        return RAGGED
    if array.ndim == 0:
        return Unusable("a single value")
    if array.dtype == object:
        return _from_objects(array)
    if isinstance(values, list | tuple) and array.dtype == float and (abs(array) >= EXACT).any():
        return _from_objects(np.array(values, object))
    if native(array.dtype) not in CANONICAL and not is_bfloat16(array.dtype):
        return Unusable(_KINDS.get(array.dtype.kind, str(array.dtype)))
    if np.ma.is_masked(array):
        return _with_missing(from_numpy(np.ma.compressed(array)), ~np.ma.getmaskarray(array))
    return np.asarray(array, CANONICAL.get(native(array.dtype), array.dtype))


def _from_objects(array: Any) -> Any:
    """Numbers with None among them, or a list or an array in each row."""
    for kind in dict.fromkeys(map(type, array.flat)):
        if issubclass(kind, str | bytes | np.datetime64 | np.timedelta64):
            return Unusable("text" if issubclass(kind, str | bytes) else "dates")
    try:
        found = np.array(items := array.tolist())
        found = from_numpy(found.astype(float) if found.dtype == object else found)
    except ValueError:
        return RAGGED
    except TypeError:
        return Unusable("objects")
    except OverflowError:
        return INEXACT
    if isinstance(found, Unusable) or found.dtype != float or not (abs(found) >= EXACT).any():
        return found
    exact = np.array(items, object)
    whole = [int(item) for item in exact.flat if _is_integer(item)]
    if len(whole) == exact.size and (dtype := integer_dtype(min(whole), max(whole))) is not None:
        return np.array(whole, dtype).reshape(exact.shape)
    return found if all(float(item) == item for item in whole) else INEXACT


def _is_integer(item: Any) -> bool:
    return isinstance(item, numbers.Integral) or (
        isinstance(item, decimal.Decimal) and item.as_tuple().exponent == 0
    )


def from_pandas(series: Any, /) -> Any:
    dtype = series.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        import pyarrow as pa

        return from_arrow(pa.array(series))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(series.to_numpy())
    is_present = ~np.asarray(series.isna())
    if is_present.all():
        return from_numpy(series.to_numpy(getattr(dtype, "numpy_dtype", None)))
    return _with_missing(from_pandas(series[is_present]), is_present)


def from_awkward(values: Any, /) -> Any:
    import awkward

    try:
        return from_numpy(awkward.to_numpy(values))
    except ValueError:
        return RAGGED
    except TypeError:
        return Unusable("values of several types")


def from_arrow(array: Any, /) -> Any:
    import pyarrow as pa

    types, kind = pa.types, array.type
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if types.is_dictionary(kind):
        values = from_arrow(array.dictionary)  # Arrow cannot decode all kinds of text
        return (
            values
            if isinstance(values, Unusable) and values != INEXACT
            else from_arrow(array.dictionary_decode())
        )
    if types.is_null(kind):
        return np.full(len(array), np.nan)
    if types.is_temporal(kind) or "string" in str(kind).partition("<")[0]:
        return Unusable("dates" if types.is_temporal(kind) else "text")
    if array.null_count and not types.is_floating(kind):
        return _with_missing(from_arrow(array.drop_null()), array.is_valid().to_numpy(zero_copy_only=False))
    if isinstance(kind, pa.FixedShapeTensorType):
        return _from_tensors(array)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _from_lists(array)
    if types.is_decimal(kind):
        return _from_decimals(array)
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_floating(kind):
        return from_numpy(array.to_numpy(zero_copy_only=False))
    return Unusable(str(kind))


def _from_decimals(array: Any) -> Any:
    import pyarrow.compute as pc

    if array.type.scale or array.type.precision <= EXACT_DIGITS or not len(array):
        return from_arrow(array.cast("string").cast("float64"))  # a direct cast misses the nearest float
    dtype = integer_dtype(*pc.min_max(array).as_py().values())
    return INEXACT if dtype is None else from_arrow(array.cast(dtype.name))


def _from_tensors(array: Any) -> Any:
    values, kind = from_arrow(array.storage), array.type
    if isinstance(values, Unusable):
        return values
    axes = kind.permutation or range(len(kind.shape))
    return values.reshape(len(array), *kind.shape).transpose(0, *(axis + 1 for axis in axes))


def _from_lists(array: Any) -> Any:
    values, lengths = from_arrow(array.flatten()), array.value_lengths().unique().to_pylist()
    if isinstance(values, Unusable) or len(lengths) > 1:
        return values if isinstance(values, Unusable) else RAGGED
    length = lengths[0] if lengths else getattr(array.type, "list_size", 0)
    return values.reshape(len(array), length, *values.shape[1:])


def is_below(name: Any, parent: Any) -> bool:
    """Whether `name` is `parent`, or a dotted name of one of its fields."""
    return bool(name == parent) or (isinstance(name, str) and name.startswith(f"{parent}."))


def arrow_names(fields: Iterable[Any]) -> list[str]:
    """The fields of a struct are columns, with dotted names."""
    import pyarrow as pa

    names = []
    for field in fields:
        inner = arrow_names(field.type) if pa.types.is_struct(field.type) else []
        names += [f"{field.name}.{name}" for name in inner] or [field.name]
    return names


def from_records(records: Any, names: Sequence[str]) -> Batch:
    """Some columns of an Arrow table, by the names that `arrow_names` gives."""
    import pyarrow as pa

    def leaves(array: Any) -> list[Any]:
        inner = array.flatten() if pa.types.is_struct(array.type) else []
        return [leaf for each in inner for leaf in leaves(each)] or [array]

    arrays = dict(zip(arrow_names(records.schema), (x for each in records.columns for x in leaves(each))))
    return {name: from_arrow(arrays[name]) for name in names}


def fields_of(array: Any) -> dict[str, Any]:
    """The fields of a structured NumPy array or of Awkward records, with dotted names for nested ones."""
    names = array.dtype.names if isinstance(array, np.ndarray) else getattr(array, "fields", None)
    found: dict[str, Any] = {}
    for name in names or ():
        inner = fields_of(array[name])
        found |= {f"{name}.{key}": values for key, values in inner.items()} or {name: array[name]}
    return found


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
