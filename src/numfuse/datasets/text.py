"""Shards in CSV files, as people save them.

DuckDB reads the fields as text. Left to itself it takes decimal commas for separators, so it is asked with
each separator in turn. What a column holds is decided from all its values, never from a sample.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numfuse.datasets import columns
from numfuse.datasets.columns import Batch, Unusable
from numfuse.datasets.files import File

_SEPARATORS = (",", ";", "\t", "|", " ")
_SAMPLE_ROWS = 200
_BUFFER_BYTES = 2 << 20  # also the longest line
# Its strict mode refuses mixed line ends, and yet drops the rest of a file after an open quote.
_DIALECT = f"""header = false, all_varchar = true, null_padding = true, quote = '"', escape = '"',
    comment = '', strict_mode = false, parallel = false, hive_partitioning = false,
    buffer_size = {_BUFFER_BYTES}"""
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none")
_MINUS = "\u2212"
_PADDING = " \t\r\u00a0\ufeff"
_GROUPING = " '\u2019\u00a0\u202f"  # between thousands, besides the mark that is not the decimal one


def _number_pattern(mark: str, other: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return rf"[+{_MINUS}-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)"


# What a column may hold, each with the values that fit it.
_PATTERNS = {"integers": r"[+-]?\d+", "point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_PATTERNS["bools"] = "true|false"
_NUMBER = re.compile("|".join(_PATTERNS.values()), re.IGNORECASE)


@functools.cache
def _database() -> Any:
    import duckdb

    never_download = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": 1, **never_download})


class _Layout(NamedTuple):
    separator: str
    width: int  # of the longest row
    header: int  # its position among the rows that are not empty
    names: list[str]


class Csv(File):
    format = "CSV"

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        import duckdb

        with _database().cursor() as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                yield connection
            except duckdb.Error as error:  # its advice is about options that cannot be given here
                cause = " ".join(re.split(r"\n\s*Possible|\n\s*The search space", str(error))[0].split())
                raise ValueError(
                    f"{cause.rstrip('.')}. It has to be in UTF-8, with its quotes closed."
                ) from None

    def _table(self, separator: str, width: int | None = None) -> tuple[str, list[Any]]:
        """A table of text with the columns f0, f1 and so on. Without a `width`, DuckDB finds that."""
        types = ", ".join(f"f{k}: 'VARCHAR'" for k in range(width or 0))
        shape = f"auto_detect = false, columns = {{{types}}}" if width else f"sample_size = {_SAMPLE_ROWS}"
        return f"read_csv($1, delim = $2, {_DIALECT}, {shape})", [glob.escape(self.path), separator]

    def _sample(self, separator: str) -> list[Any]:
        with self._connection() as connection:
            table, arguments = self._table(separator)
            width = len(connection.execute(f"FROM {table} LIMIT 0", arguments).description)
            table, arguments = self._table(separator, width + 1)  # one more shows a row that is too long
            return connection.execute(f"FROM {table} LIMIT {_SAMPLE_ROWS}", arguments).fetchall()

    @functools.cached_property
    def _layout(self) -> _Layout:
        found, errors = [], []
        for separator in _SEPARATORS:
            try:
                sample = self._sample(separator)
            except ValueError as error:
                errors.append(error)
                continue
            rows = [[(field or "").strip(_PADDING) for field in row] for row in sample]
            if rows := [row for row in rows if any(row)]:
                found.append(_judged(separator, rows))
        if not found:
            raise errors[0] if errors else ValueError("it is empty")
        (_, numbers, *_), layout = max(found, key=lambda pair: pair[0])
        if errors and not numbers:
            raise errors[0]
        if not layout.names:
            raise ValueError("no row of names comes before its numbers. Add a header.")
        return layout

    def _names(self) -> list[Any]:
        return self._layout.names

    def _values(self, positions: Sequence[int], is_checked: bool = False) -> tuple[str, list[Any]]:
        """A query for the fields below the header as v0, v1 and so on. Those that are missing are NULL."""
        separator, width, header, names = self._layout
        table, arguments = self._table(separator, width)
        missing = ", ".join(f"'{word}'" for word in _MISSING)
        trimmed = ", ".join(f"lower(trim(replace(f{k}, chr(9), ' '))) AS t{k}" for k in positions)
        filled = " OR ".join(f"regexp_matches(f{k}, '[^{_PADDING}]')" for k in range(width))
        if is_checked:  # a field with a line that looks like a row has swallowed that row
            field = f"[^\n{separator}]*"
            row = f"\n({field}[{separator}]){{{len(names) - 1}}}{field}(\n|$)"
            fields = f"concat_ws('{separator}', {', '.join(f'f{k}' for k in range(width))})"
            swallowed = " OR ".join(f"regexp_matches(f{k}, '{row}')" for k in range(width))
            message = f"'a quote is not closed in the row ' || left({fields}, 60)"
            filled = f"CASE WHEN {swallowed} THEN error({message}) ELSE {filled} END"
        values = ", ".join(
            f"CASE WHEN t{k} IN ({missing}) THEN NULL ELSE t{k} END AS v{k}" for k in positions
        )
        return (
            f"(SELECT {values} FROM (SELECT {trimmed} FROM {table} WHERE {filled} OFFSET {header + 1}))",
            arguments,
        )

    def _kinds(self, positions: Sequence[int]) -> dict[int, str | Unusable]:
        """What each column holds. The first columns that are asked for are all that ever will be."""
        if "_known" not in vars(self):
            surplus = range(len(self._layout.names), self._layout.width)
            found = self._count([*positions, *surplus])
            if extra := next((found[k].example for k in surplus if found[k].values), None):
                raise ValueError(f"a row has more fields than the header has names: {extra!r} is under none")
            marks = {each.fits[0] for each in found.values() if each.fits in (["point"], ["comma"])}
            self._known = {k: found[k].kind(marks, self._layout.separator) for k in positions}
        return self._known

    def _count(self, positions: Sequence[int]) -> dict[int, _Contents]:
        values, arguments = self._values(positions, is_checked=True)
        tests = {kind: f"regexp_full_match(v, ${3 + k})" for k, kind in enumerate(_PATTERNS)}
        tests["integers"] += " AND try_cast(v AS BIGINT) IS NOT NULL"
        figures = ["count(v)", "any_value(v)", "any_value(v) FILTER (contains(v, ','))"]
        figures += [f"any_value(v) FILTER (NOT ({test}))" for test in tests.values()]
        each_column = (re.sub(r"\bv\b", f"v{k}", figure) for k in positions for figure in figures)
        with self._connection() as connection:
            query = f"SELECT {', '.join(each_column)} FROM {values}"
            row = iter(connection.execute(query, [*arguments, *_PATTERNS.values()]).fetchone())
        return {k: _Contents(next(row), next(row), next(row), dict(zip(_PATTERNS, row))) for k in positions}

    def _batches(self, names: list[Any], rows: int) -> Iterator[Batch]:
        positions = {name: self._layout.names.index(name) for name in names}
        kinds = self._kinds(list(positions.values()))
        unusable = {name: kinds[k] for name, k in positions.items() if isinstance(kinds[k], Unusable)}
        usable = {name: k for name, k in positions.items() if name not in unusable}
        if not usable:
            yield unusable
            return
        values, arguments = self._values(list(usable.values()))
        converted = ", ".join(_CONVERSIONS[str(kinds[k])].format(f"v{k}") for k in usable.values())
        with self._connection() as connection:
            reader = connection.sql(f"SELECT {converted} FROM {values}", params=arguments).to_arrow_reader(
                rows
            )
            for records in itertools.chain(reader, [reader.schema.empty_table()]):
                batch = unusable | dict(zip(usable, map(columns.from_arrow, records.columns)))
                yield {name: batch[name] for name in names}


def _decimal(mark: str, other: str) -> str:
    dropped = (other + _GROUPING).replace("'", "''")
    usual = f"try_cast(replace(replace({{0}}, '{other}', ''), '{mark}', '.') AS DOUBLE)"  # which is quicker
    return f"coalesce({usual}, CAST(translate({{0}}, '{mark}{_MINUS}{dropped}', '.-') AS DOUBLE), 'nan')"


_CONVERSIONS = {"integers": "CAST({0} AS BIGINT)", "bools": "CAST({0} AS BOOLEAN)"}
_CONVERSIONS |= {"point": _decimal(".", ","), "comma": _decimal(",", ".")}


class _Contents(NamedTuple):
    values: int  # that are not missing
    example: str | None
    with_comma: str | None
    misfits: dict[str, str | None]  # for each kind, a value that is not of it

    @property
    def fits(self) -> list[str]:
        return [kind for kind, misfit in self.misfits.items() if misfit is None]

    def kind(self, marks: set[str], separator: str) -> str | Unusable:
        """`marks` are the decimal marks that other columns leave no doubt of."""
        if not self.values:
            return "point"
        if not self.fits:
            misfits = [self.misfits["point"], self.misfits["comma"]]
            if text := next((each for each in misfits if not _NUMBER.fullmatch(str(each))), None):
                return Unusable("text", f"One of its values is {text[:40]!r}.")
            return Unusable("text", f"It mixes decimal marks, as in {misfits[0]!r} and {misfits[1]!r}.")
        if self.fits != ["point", "comma"]:
            return self.fits[0]
        if len(marks) == 1:
            return next(iter(marks))
        if self.with_comma is None or separator == ";":
            return "comma" if self.with_comma else "point"
        why = f"In {self.with_comma!r} the comma may be a decimal mark or separate thousands."
        return Unusable(
            "ambiguous text", f"{why} Save it with decimal points, and no marks between thousands."
        )


def _extent(row: Sequence[str]) -> int:
    return max(position for position, field in enumerate(row, 1) if field)


def _is_value(field: str) -> bool:
    return bool(field) and bool(field.lower() in _MISSING or _NUMBER.fullmatch(field))


def _header(rows: Sequence[Sequence[str]]) -> int | None:
    """The position of the names: the last of the fullest rows of text that come before the numbers."""
    lower = rows[len(rows) // 2 :]
    usual = statistics.median_low(map(_extent, lower))
    numeric = [k for k, fields in enumerate(zip(*lower)) if any(map(_is_value, fields))]
    best, most = None, 0
    for position, row in enumerate(rows):
        fields = [row[k] for k in numeric if row[k]]
        is_in_table = _extent(row) >= usual or (best is not None and _extent(rows[best]) >= usual)
        if fields and all(map(_is_value, fields)) and is_in_table:
            is_named = best is not None and _extent(rows[best]) >= usual
            names_are_numbers = position > 0 and _extent(rows[position - 1]) >= usual
            return position - 1 if names_are_numbers and not is_named else best
        if not any(map(_is_value, row)) and sum(map(bool, row)) >= most:
            best, most = position, sum(map(bool, row))
    return best if numeric else 0


def _judged(separator: str, rows: Sequence[Sequence[str]]) -> tuple[tuple[Any, ...], _Layout]:
    """How well the rows make a table of numbers when they are cut at `separator`."""
    header, width = _header(rows), len(rows[0])
    body = rows if header is None else rows[header + 1 :]
    names = [] if header is None else rows[header][: _extent(rows[header])]
    fitting = statistics.fmean(_extent(row) <= (len(names) or width) for row in body) if body else 1
    fields = [field for row in body for field in row if field]
    numbers = statistics.fmean(map(_is_value, fields)) if fields else 0
    # Columns that are lined up with several spaces would be cut wrongly.
    is_plausible = fitting > 0.5 and (
        separator != " " or all(all(row[: len(names) or width]) for row in body)
    )
    layout = _Layout(separator, width, header or 0, [name or f"column{k}" for k, name in enumerate(names)])
    return (is_plausible, numbers, fitting, len(names) * (separator != " " or bool(body))), layout
