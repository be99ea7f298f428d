"""Finds the separator and the header of a text table, from its first lines.

DuckDB's own detection takes decimal commas for separators, and drops rows that it takes for titles.
"""

from __future__ import annotations

import functools
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numfuse.datasets.io.text_values import MISSING, PADDING, is_integer, is_value

ALIGNED = r"\s+"  # the separator that is any run of spaces and tabs
WORD = r'"(?:[^"\\]|\\.|"")*"|[^ \t]+'  # a field between such runs
FENCES = ("```", "~~~")
ERROR_CELL = r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"  # of a spreadsheet, and so no comment
_SEPARATORS = (",", ";", "\t", "|", ALIGNED, " ")
_SAMPLE_LINES = 128
_SAMPLE_CHARACTERS = 1 << 16  # wide tables stop here...
_FEWEST_LINES = 20  # ...but not before this
_JUDGED_ROWS = 16

_UNIT = (
    r"([fpnuµμmcdhkMGT]?(m|g|s|A|K|V|W|J|N|C|F|H|T|L|l|Hz|Pa|eV|Wh|mol|rad|bar|Ω|[Oo]hm|B|b|Bq|Gy|Sv)"
    r"|(?i:[kmgt]ev|deg(rees?)? ?[CF]?|sec(onds?)?|min(utes?)?|hours?|days|years|met(er|re)s|radians|counts"
    r"|kelvin|celsius|volts|percent|usd|eur|gbp|chf|ppm|ppb|rpm|psi|atm|mph|lbs?|ft|hr?|yr|mag|arcsec|mas"
    r"|[kM]?pc|dBm?|a\.u\.|mmHg|kcal)|°[CF]?|[%$€£Åc])(\^?-?\d|[²³])?"
)
_UNITS = re.compile(rf"\[.*\]|\(.*\)|(1/)?{_UNIT}([/*· ]{_UNIT})*")
_PLACEHOLDER = re.compile(
    r"[-\u2013\u2014?.*]+|n\.?[ad]\.?|missing|unknown|[<>~≤≥]=? ?[-\d.,]+|[-\d.]+[,;].*", re.IGNORECASE
)
_DATE = re.compile(r"\d+([-/.])\d+\1\d+|\d+:\d\d")
_RULE = re.compile(r"[-=:+ ]{3,}")
_SENTENCE = re.compile(r"[A-Z]\w+( [a-z\d]+)+[.:]?")


class TextOptions(NamedTuple):
    """What the caller says of the files. None leaves it to be found."""

    separator: str | None = None
    header: bool | int | Sequence[int] | None = None
    names: Sequence[str] | None = None
    decimal: str | None = None
    comment: str | None = None
    memory: int | None = None  # the budget in bytes


def text_options(separator: Any, header: Any, names: Any, decimal: Any, comment: Any) -> TextOptions:
    names = names if names is None or isinstance(names, str) else list(names)
    options = TextOptions(separator, header, names, decimal, comment)
    lines = header if isinstance(header, list | tuple) and header else [header or 0]
    is_character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
    for name, is_valid, wanted in (
        ("separator", is_character or separator in (None, ALIGNED), f"one character, or r'{ALIGNED}'"),
        ("header", all(isinstance(n, int) and n >= 0 for n in lines), "a line's number from 0, or False"),
        ("names", names is None or (names and isinstance(names, list)), "a list of names"),
        ("decimal", decimal in (None, ".", ","), "'.' or ','"),
        ("comment", comment is None or isinstance(comment, str), "the text that starts a comment, or ''"),
    ):
        if not is_valid:
            raise ValueError(f"prepare: {name} is {getattr(options, name)!r}, but has to be {wanted}")
    return options


class Layout(NamedTuple):
    separator: str
    names: list[str]
    comment: str
    is_comment_guessed: bool
    lines_above: int  # the first row of values
    rows_above: int  # those lines that are not empty
    is_regular: bool  # they have one kind of line end and no stray quote, so that DuckDB can count them
    is_single_spaced: bool  # the first rows can be cut at each space
    examples: list[list[str]]  # of each column's values


class _Row(NamedTuple):
    line: int  # from 0
    text: str  # with its line end
    fields: list[str]
    is_comment: bool = False

    @property
    def extent(self) -> int:
        return next((k for k in range(len(self.fields), 0, -1) if self.fields[k - 1]), 0)

    def at(self, positions: Iterable[int]) -> list[str]:
        """The fields there that are not empty."""
        return [self.fields[k] for k in positions if k < len(self.fields) and self.fields[k]]

    def __str__(self) -> str:
        return f"line {self.line} ({self.text.strip()[:60]!r})"


def find_layout(file: Iterable[str], options: TextOptions) -> Layout:
    lines = _sample(file, options)
    text = "".join(lines)
    if 8 * text.count("\0") > len(text):
        raise ValueError("it is binary, or in UTF-16. It has to be in UTF-8.")
    # Those that are absent all give one column.
    present = [
        each for each in _SEPARATORS if re.search("[ \t]" if each == ALIGNED else re.escape(each), text)
    ]
    single = next((each for each in _SEPARATORS[:4] if each not in present), None)
    separators = [each for each in _SEPARATORS if each in present or each == single]
    tables = (
        _Table(lines, each, options) for each in ([options.separator] if options.separator else separators)
    )
    return max(tables, key=_Table.score).layout()


def _sample(file: Iterable[str], options: TextOptions) -> list[str]:
    lines: list[str] = []
    skipped, count, size = max(_header_lines(options), default=-1), 0, 0
    for line in file:
        lines.append(line)
        if (
            len(lines) > skipped + 1
            and line.strip(PADDING + ",;")
            and not line.startswith(options.comment or "#")
        ):
            count, size = count + 1, size + len(line)
        is_enough = count >= _SAMPLE_LINES or (count >= _FEWEST_LINES and size > _SAMPLE_CHARACTERS)
        if is_enough or len(lines) > skipped + 100 * _SAMPLE_LINES:
            break
    return lines


def _header_lines(options: TextOptions) -> Sequence[int]:
    header = options.header
    return (
        () if header is None or isinstance(header, bool) else [header] if isinstance(header, int) else header
    )


def _unquoted(field: str) -> str:
    field = field.strip(PADDING)
    if len(field) > 1 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"').strip(PADDING)
    return field


def _rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    text = "".join(lines)
    if separator == ALIGNED or '"' not in text:
        for number, line in enumerate(lines):
            fields = re.findall(WORD, line.rstrip("\r\n")) if separator == ALIGNED else line.split(separator)
            yield _Row(number, line, [_unquoted(f) if '"' in f else f.strip(PADDING) for f in fields])
        return
    mark, space = re.escape(separator), " ?" * (separator != " ")
    field = rf'((?:{space}"(?:[^"]|"")*+")?[^{mark}\r\n]*)({mark}|\r\n?|\n|\Z)'
    number, start, fields = 0, 0, []
    for match in re.finditer(field, text):
        fields.append(_unquoted(match[1]))
        if match[2] != separator:
            yield (row := _Row(number, text[start : match.end()], fields))
            number, start, fields = number + len(re.findall(r"\r\n?|\n", row.text)), match.end(), []


class _Table:
    """The first lines, as one separator cuts them."""

    def __init__(self, lines: Sequence[str], separator: str, options: TextOptions) -> None:
        self._separator, self._options = separator, options
        self._is_spaced = separator in (ALIGNED, " ")
        self._all = list(_rows(lines, separator))
        start = min(_header_lines(options), default=0)
        filled = [row for row in self._all if any(row.fields) and row.line >= start]
        filled = [row for row in filled if not row.fields[0].startswith(FENCES)]
        self._comment = self._comment_mark(filled)
        self._comments = [row for row in filled if self._is_comment(row)]
        self._rows = rows = [self._without_remark(row) for row in filled if not self._is_comment(row)]
        lower = rows[
            max(min(len(rows) // 2, len(rows) - _JUDGED_ROWS // 4), len(rows) - _JUDGED_ROWS, len(rows) > 1) :
        ]
        self._typical = typical = [row for row in lower if any(map(is_value, row.fields))] or lower
        self._width = statistics.median_low([row.extent for row in typical] or [0])
        self._longest = max((len(row.fields) for row in typical), default=0)
        cells = [[field for row in typical for field in row.at([k])] for k in range(self._longest)]
        self._numeric = [k for k, fields in enumerate(cells) if _are_mostly_values(fields)]
        self._first = self._first_values()
        self._candidates = self._possible_headers()

    # Comments

    def _comment_mark(self, rows: Sequence[_Row]) -> str:
        """Where every row starts with "#", or it is in quotes, it is part of a label, such as a colour."""
        if self._options.comment is not None:
            return self._options.comment
        if not any(row.fields[0].startswith("#") for row in rows):
            return "#"
        valued = [row for row in rows if any(map(is_value, row.fields[1:3] + row.fields[-1:]))]
        is_labelled = valued and all(re.match(r"#\w", row.fields[0]) for row in valued)
        if is_labelled and not any(is_value(row.fields[0]) for row in rows) and rows[0] != valued[0]:
            return "" if len(valued) > 1 else "#"
        return "" if any(row.text.startswith('"#') for row in valued[1:]) else "#"

    def _is_comment(self, row: _Row) -> bool:
        first = row.fields[0]
        return bool(self._comment) and first.startswith(self._comment) and not re.fullmatch(ERROR_CELL, first)

    def _without_remark(self, row: _Row) -> _Row:
        if self._is_spaced and self._comment and self._comment in row.fields:
            return row._replace(fields=row.fields[: row.fields.index(self._comment)])
        return row

    def _uncommented(self, row: _Row) -> _Row:
        """A header in a comment is typed by hand, and often with another separator than its table."""
        if row.fields[0] == self._comment and not self._is_spaced:  # the name of a column of numbers
            return row._replace(is_comment=True)
        text = row.text.strip(PADDING + ",;").lstrip(self._comment)
        cuts = [next(_rows([text], each)) for each in (self._separator, *_SEPARATORS[:5])]
        fields = next((cut for cut in cuts if cut.extent == self._longest), cuts[0]).fields
        if self._is_spaced:
            fields = [field.rstrip(",;") for field in fields]
        return _Row(row.line, row.text, fields, is_comment=True)

    # What a row can be

    def _is_data(self, row: _Row) -> bool:
        fields = row.at(self._numeric)
        if not fields:
            return False
        has_fraction = any(is_value(field) and not is_integer(field) for field in fields)
        return all(map(is_value, fields)) or (
            has_fraction and is_value(row.fields[0]) and _are_mostly_values(fields)
        )

    def _first_values(self) -> _Row | None:
        """A short row of numbers may be part of a title, until a row has been long enough for a header."""
        is_in_table = False
        for row, below in zip(self._rows, [*self._rows[1:], None]):
            is_apart = below and below.line > row.line + 1 and self._name_count(below) >= self._width
            if not is_in_table and self._is_data(row) and (is_apart or row.fields[0].endswith(":")):
                continue  # as in "Year,2024"
            is_in_table |= row.extent >= self._width
            if is_in_table and self._is_data(row):
                return row
        return None

    def _is_units(self, row: _Row) -> bool:
        fields = [field for field in row.at(self._numeric) if field != "-"]
        return all(map(_UNITS.fullmatch, fields)) if fields else set(row.fields) <= {"", "-"}

    def _is_title(self, row: _Row, below: _Row) -> bool:
        """Whether a row that has as many fields as the one below reads as prose, or is set apart."""
        if row.extent == 1:
            is_prose = " " in row.fields[0] and not row.fields[0].endswith((")", "]"))
        elif self._is_spaced:
            is_prose = bool(_SENTENCE.fullmatch(row.text.strip()))
        else:
            is_prose = self._separator + " " in row.text and self._separator + " " not in below.text
        assert self._first
        is_apart = below.line - row.line > 1 and self._first.line - below.line == 1
        return is_prose or row.fields[0].endswith(":") or (is_apart and not self._is_units(below))

    def _name_count(self, row: _Row) -> int:
        """How many of its fields look like names, and not like values or what stands in for one."""
        names = {field for field in row.fields if field and not _stands_for_value(field)}
        return len(names) + (not row.fields[0] and len(names) == row.extent - 1)  # above an index

    def _fitted(self, row: _Row) -> _Row:
        """Names with spaces in them can be told apart, where the gaps between columns are wider."""
        if self._separator == ALIGNED and row.extent > self._longest:
            fields = re.split(r"\s\s+|\t", row.text.strip(PADDING).lstrip(self._comment).strip())
            return row._replace(fields=fields) if len(fields) == self._longest else row
        return row

    def _has_row_names(self, header: _Row) -> bool:
        """R and pandas write a label before each row, and nothing for it in the header."""
        labels = [row.fields[0] for row in self._typical]
        if all(row.text.startswith('"') for row in [header, *self._typical]):
            return all(map(is_integer, labels)) or 0 not in self._numeric
        if self._separator == "," or len(set(labels)) < len(labels):
            return False
        return 0 not in self._numeric or (all(map(is_integer, labels)) and labels == sorted(labels, key=int))

    def _possible_headers(self) -> list[_Row]:
        """The rows above the values that are long enough to name them."""
        end = self._first.line if self._first else len(self._all)
        rows = [self._fitted(row) for row in self._rows if row.line < end]
        comments = (self._fitted(self._uncommented(row)) for row in self._comments[:1000] if row.line < end)
        named = [
            row for row in comments if self._width <= row.extent <= self._longest and self._name_count(row)
        ]
        found = [row for row in rows if row.extent >= self._width]
        is_one_short = rows and rows[-1].extent == self._width - 1 == self._longest - 1
        if is_one_short and not (found and self._is_units(rows[-1])) and self._has_row_names(rows[-1]):
            return [rows[-1]._replace(fields=["", *rows[-1].fields])]
        found = [row for row in found if row.extent <= self._longest] or found
        if not (found or named or self._is_spaced):  # too few names are an error, and no title
            found = [row for row in rows[-1:] if row.extent > 1 and self._separator + " " not in row.text]
        return sorted(row for row in named + found if not _is_rule(row))

    def score(self) -> tuple[float, ...]:
        """How well the rows make a table of numbers."""
        rows = [row for row in self._rows[-_JUDGED_ROWS:] if self._first and row.line >= self._first.line]
        width = self._candidates[-1].extent if self._candidates else self._width
        if not rows:
            return 0, 0, 0, 0, width * (not self._is_spaced)
        fitting = statistics.fmean(
            len(row.fields) == width if self._is_spaced else row.extent <= width for row in rows
        )
        numbers = statistics.fmean(is_value(field) for row in rows for field in row.fields if field)
        headers = [row for row in self._candidates if self._name_count(row)]
        if width == 1:  # "x,y" above "1,2" is not one name above a decimal comma
            headers = [row for row in headers[-1:] if not re.match(r'[^"]*,\S', row.text)]
        is_named = any(row.extent <= self._longest or not self._is_spaced for row in headers)
        names = len(self._candidates[-1].at(range(width))) if self._candidates else width
        if self._is_spaced and headers and not headers[-1].fields[0]:
            numbers /= 2  # a name too few is weaker evidence
        return 1 + (fitting > 0.5), is_named and self._options.names is None, numbers, fitting, names

    # The header

    def _header(self) -> list[_Row]:
        """The row of names, and those below it that hold no values either."""
        options = self._options
        if lines := _header_lines(options):
            rows = [row for row in self._all if row.line in lines and any(row.fields)]
            if len(rows) < len(lines):
                raise ValueError(
                    f"header is {options.header}, but such a line is empty or missing. The first is 0."
                )
            known = {row.line: row for row in self._candidates}
            first = self._uncommented(rows[0]) if self._is_comment(rows[0]) else rows[0]
            rows[0] = known.get(first.line, first)
        elif options.header is False:
            return []
        elif self._candidates:
            rows = [self._best_header()]
        elif self._first and (options.header or self._are_names(self._first)):
            rows = [self._first]
        else:
            return []
        below = (row for row in self._rows if row.line > rows[-1].line)
        return rows + list(itertools.takewhile(lambda row: self._is_units(row) or _is_rule(row), below))

    def _best_header(self) -> _Row:
        if not self._first:
            return max(self._candidates, key=lambda row: (not row.is_comment, self._name_count(row)))
        best = functools.reduce(self._better, self._candidates)
        if not self._name_count(best) and self._options.header is None:
            raise _no_header(best)
        return best

    def _better(self, upper: _Row, lower: _Row) -> _Row:
        """Which of two rows is the header. Above it are titles, and below it units or values."""
        gain, fields = self._name_count(lower) - self._name_count(upper), lower.at(self._numeric)
        names = [field for field in fields if not _stands_for_value(field)]
        is_units = self._is_units(lower)
        if upper.is_comment:
            is_units = is_units and any(len(field) > 1 for field in fields)  # "m s" may well be names
            return lower if names and not is_units and (gain >= 0 or not lower.is_comment) else upper
        if gain or lower.is_comment or len(names) < len(fields):
            return lower if gain > 0 else upper
        if self._is_title(upper, lower):
            return lower
        if is_units:
            return upper
        raise ValueError(
            f"both {upper} and {lower} could be its header. Pass header={lower.line} if the first is a "
            f"title, header=[{upper.line}, {lower.line}] if the second has units, or else "
            f"header={upper.line}."
        )

    def _are_names(self, first: _Row) -> bool:
        """Whether a first row of numbers is a header. It is an error if it may as well be either."""
        if self._options.names is not None:
            return False
        below = [row for row in self._rows if row.line > first.line]
        names, values = first.at(self._numeric), [field for row in below for field in row.at(self._numeric)]
        labels = [row.fields[0] for row in below]
        has_text = any(not is_value(field) for row in [first, *below] for field in row.fields if field)
        is_index = all(labels) and (0 not in self._numeric or all(map(is_integer, labels)))
        if below and not first.fields[0] and is_index and len(set(labels)) == len(labels):
            return True
        if not all(map(is_integer, names)):
            if has_text:
                raise _no_header(first)
            return False
        numbers = [int(name) for name in names]
        is_ordered = sorted(set(numbers)) in (numbers, numbers[::-1])
        if is_ordered and values:
            if len(names) > 1 and all(map(_is_year, names)) and not any(map(_is_year, values)):
                return True
            is_counted = first.fields == [str(k) for k in range(len(first.fields))]
            if is_counted and not any(map(is_integer, values)) and (len(names) > 2 or _keeps_points(values)):
                return True
        if is_ordered or has_text:
            raise _no_header(first)
        return False

    def layout(self) -> Layout:
        if not (self._rows or self._comments or _header_lines(self._options)):
            raise ValueError("it is empty")
        header = self._header()
        if header:
            start, found = header[-1].line + 1, header[0].fields[: header[0].extent]
        else:
            has_title = self._first and self._options.header is None
            start, found = self._first.line if self._first and has_title else 0, [""] * self._longest
            for row in self._rows:  # a short row with numbers is no title, and none may be lost
                if row.line < start and any(map(is_value, row.at(self._numeric))):
                    raise _no_header(row)
        names = list(self._options.names or (name or f"column{k}" for k, name in enumerate(found)))
        body = [row for row in self._rows if row.line >= start]
        if self._options.names is not None and body and len(names) > max(self._longest, len(found)):
            raise ValueError(f"names has {len(names)} names, but {body[0]} has {len(body[0].fields)} fields")
        above = [row for row in self._all if row.line < start]
        mark = r" \t" if self._is_spaced else re.escape(self._separator)
        plain = re.compile(rf'(("([^"\r\n]|"")*"|[^"{mark}\r\n]*)([{mark}]|\r?\n))*')
        ends = {row.text[len(row.text.rstrip("\r\n")) :] for row in [*above, *body[:1]]}
        return Layout(
            self._separator,
            names,
            self._comment,
            self._options.comment is None,
            len(above),
            sum(any(row.fields) for row in above),
            len(ends) == 1 and all(plain.fullmatch(row.text) for row in above),
            all(" ".join(row.text.split()) == row.text.rstrip("\r\n") for row in body),
            [[field for row in body for field in row.at([k])] for k in range(len(names))],
        )


def _are_mostly_values(fields: Sequence[str]) -> bool:
    present = [field for field in fields if field.lower() not in MISSING]
    return bool(fields) and 2 * sum(map(is_value, present)) >= len(present)


def _stands_for_value(field: str) -> bool:
    return is_value(field) or bool(_PLACEHOLDER.fullmatch(field) or _DATE.match(field))


def _is_rule(row: _Row) -> bool:
    return all(_RULE.fullmatch(field) for field in row.fields if field)


def _is_year(field: str) -> bool:
    return bool(re.fullmatch(r"(1[89]|20|21)\d\d", field))


def _keeps_points(values: Sequence[str]) -> bool:
    """Whether floats are written as Python writes them, so that a row of them could not read "0,1"."""
    return any(value.endswith(".0") or len(value) > 16 for value in values)


def _no_header(row: _Row) -> ValueError:
    return ValueError(
        f"{row} could be names or values. Add a header, or pass header={row.line} if it is one, and "
        "otherwise header=False or names=[...]."
    )
