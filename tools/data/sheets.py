"""Finds the table of numbers in a CSV file: below any title, with its header if it has one."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from stagewise.backends.support.errors import UsageError
from stagewise.tools.data.numerals import MISSING, is_number, looks_numeric

MAX_BYTES = 64 * 2**20
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
#: Digits are the same in every code page, so one of those is enough.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
#: The separator and the kinds of the columns are judged on this many rows.
_JUDGED = 200
#: The most rows above the data.
_MOST_ABOVE = 1000
_COMMENT = re.compile(r"(#|//)\s*")
_SUMMARY = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|average|mean):?")


class Row(NamedTuple):
    line: int
    #: Stripped, and without the empty ones at the end.
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    file: Path
    separator: str
    #: For each column, its cells in the header: a name, and perhaps a unit.
    names: Sequence[Sequence[str]]
    #: The columns that hold numbers.
    numeric: Sequence[int]
    rows: Sequence[Row]

    def name(self, column: int) -> str:
        return self.names[column][0] if self.names[column] else str(column)


def read_sheet(file: Path) -> Sheet:
    text = _text(file)
    lines = text.splitlines()
    lines = lines if len(lines) <= _JUDGED else lines[: _JUDGED // 2] + lines[-_JUDGED // 2 :]
    separator = max(SEPARATORS, key=lambda each: _fit(lines, each))
    rows = list(_rows(file, text, separator))
    width, numeric = _columns(file, [row for row in rows if not _is_comment(row)])
    header, start = _header(file, rows, width, numeric)
    # A logger that starts again writes its title and its header again.
    above = {tuple(row.cells) for row in rows[:start]}
    body = [x for x in rows[start:] if not _is_comment(x) and tuple(x.cells) not in above]
    while width > 1 and len(body[-1].cells) == 1 and _is_word(body[-1].cells[0]):
        body.pop()
    width = max(width, len(header[0].cells) if header else 0)
    for row in body:
        if len(row.cells) > width:
            raise UsageError(
                f"{file}, line {row.line}, has {len(row.cells)} cells, and the others have {width}."
                " If a cell holds the separator, put it in quotes."
            )
    for row in body[-3:]:
        if _SUMMARY.fullmatch(row.cells[0]) and row.cells[0] != body[0].cells[0]:
            raise UsageError(
                f"{file}, line {row.line}, starts with {row.cells[0]!r}, so it sums up the data. "
                "Delete that row."
            )
    names = [[row.at(n) for row in header if row.at(n)] for n in range(width)]
    return Sheet(file, separator, names, [n for n in numeric if n < width], body)


def read_any_sheet(file: Path, heading: re.Pattern[str]) -> Sheet:
    """Also a table with no numbers. Its header is the first row with a cell that is `heading`."""
    text = _text(file)
    tables = {x: [r for r in _rows(file, text, x) if not _is_comment(r)] for x in _splitting(text)}

    def width(separator: str) -> int:
        return statistics.median_low(len(x.cells) for x in tables[separator] or [Row(0, [])])

    rows = tables[separator := max(tables, key=width)]
    late = rows[len(rows) // 2 :]
    # Spaces part a name from a number, as in `cat.png 3`, but not the words of a name.
    cells = [[x for cell in row.cells for x in cell.split()] for row in late]
    if 2 * sum(any(map(is_number, each)) for each in cells) >= len(late):
        return read_sheet(file)
    named = next((n for n, x in enumerate(rows) if any(map(heading.fullmatch, x.cells))), None)
    header = Row(0, []) if named is None else rows[named]
    body = [x for x in rows[0 if named is None else named + 1 :] if x.cells != header.cells]
    columns = range(max(len(x.cells) for x in rows))
    return Sheet(file, separator, [[header.at(n)] * bool(header.at(n)) for n in columns], [], body)


def _splitting(text: str) -> list[str]:
    """The separators that stand outside quotes."""
    unquoted = re.sub(r'"[^"]*"', "", text)
    return [x for x in SEPARATORS if x != " " and x in unquoted] or [","]


def _text(file: Path) -> str:
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise UsageError(
                f"{file} has {size:,} bytes, and the limit for a CSV file is {MAX_BYTES:,}. "
                "Use a part of it, or save it as a .npy file."
            )
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}.") from error
    text = str(charset_normalizer.from_bytes(data, threshold=99, cp_isolation=_ENCODINGS).best())
    # A memory card pads a file with zeros, and DOS ends it with Ctrl-Z.
    text = text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").rstrip("\0\x1a")
    if "\0" in text:
        raise UsageError(f"cannot read {file}: it is not text. Save the sheet as CSV.")
    return text


def _cells(cells: Sequence[str]) -> list[str]:
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _fit(lines: Sequence[str], separator: str) -> tuple[int, bool, int]:
    """The right separator leaves the most digits in numbers. A general sniffer cannot know that,
    and takes a decimal comma for one. The header settles `1,5`, which is one number or two."""
    split = (csv.reader([x[:4096]], delimiter=separator, skipinitialspace=True) for x in lines)
    rows = [cells for each in split if (cells := _cells(next(each, ())))]
    numbers = ["".join(filter(is_number, row)) for row in rows]
    widths = {len(row) for row, found in zip(rows, numbers, strict=True) if found}
    named = {len(row) for row, found in zip(rows, numbers, strict=True) if not found}
    digits = sum(map(str.isdigit, "".join(numbers)))
    return digits, bool(widths & named - {1}), -len(widths | named)


def _rows(file: Path, text: str, separator: str) -> Iterator[Row]:
    source, line = io.StringIO(text, newline=None), 1
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for each in reader:
            if cells := _cells(each):
                if separator == " " and _COMMENT.fullmatch(cells[0]):
                    cells[:2] = [" ".join(cells[:2])]
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"cannot read {file}, line {line}: a quote is not closed where its cell ends, or the "
            f"cell is too long ({error})."
        ) from error


def _is_comment(row: Row) -> bool:
    return bool(_COMMENT.match(row.cells[0])) and not MISSING.fullmatch(row.cells[0])


def _is_word(cell: str) -> bool:
    return not looks_numeric(cell) and not MISSING.fullmatch(cell)


def _columns(file: Path, rows: Sequence[Row]) -> tuple[int, list[int]]:
    """The table's width and its columns of numbers, from rows that are too late to be a title."""
    judged = [x for x in rows[:: len(rows) // _JUDGED + 1] if any(map(looks_numeric, x.cells))]
    if not (judged := judged[len(judged) // 2 :]):
        problem = (
            f"has no rows of numbers: line {rows[-1].line} is {rows[-1].cells!s:.80}"
            if rows
            else "is empty"
        )
        raise UsageError(f"{file} {problem}.")
    widths = Counter(len(row.cells) for row in judged)
    width = max(widths, key=lambda each: each * widths[each])
    cells = ([row.at(n) for row in judged] for n in range(max(widths)))
    votes = [(sum(map(looks_numeric, each)), sum(map(_is_word, each))) for each in cells]
    return width, [n for n, (numbers, words) in enumerate(votes) if 4 * numbers > words]


def _header(
    file: Path, rows: Sequence[Row], width: int, numeric: Sequence[int]
) -> tuple[list[Row], int]:
    """The header's rows, and the index of the first row of data. A damaged row is data too, so
    that it is reported, and not taken for a title."""

    def has_value(row: Row) -> bool:
        """`NA` is a missing value, but among other words it is a name."""
        cells = [] if _is_comment(row) else [row.at(n) for n in numeric]
        return any(map(looks_numeric, cells)) or (any(cells) and not any(map(_is_word, cells)))

    def is_data(row: Row) -> bool:
        is_plain = not any(_is_word(row.at(n)) for n in numeric)
        return has_value(row) and (is_plain or len(row.cells) >= width)

    def is_setting(row: Row) -> bool:
        """Such as `rate,100`, where the data is wider, or starts with a number or a date."""
        is_key = _is_word(row.cells[0]) and _has_digit(usual) and not _has_digit(row.cells[0])
        return is_key or len(row.cells) < width

    def is_names(row: Row) -> bool:
        is_whole = len(row.cells) >= width and all(row.at(n) for n in numeric if n)
        return is_whole and not has_value(row)

    if not (data := [n for n, row in enumerate(rows[:_MOST_ABOVE]) if is_data(row)]):
        raise UsageError(f"{file} has no table of numbers in its first {_MOST_ABOVE} rows.")
    usual = rows[data[-1]].cells[0]
    first = next((n for n in data if not is_setting(rows[n])), data[0])
    for n in (x for x in data if x <= first):
        if _is_numbered(rows[n], rows[n + 1 : n + _JUDGED], numeric):
            return [rows[n]], n + 1
    if named := [n for n in range(first) if is_names(_uncommented(rows[n]))]:
        # A row of units lies right below the names.
        header = [rows[n] for n in named[-2:] if rows[named[-1]].line - rows[n].line < 2]
        start = next(n for n in range(named[-1] + 1, first + 1) if has_value(rows[n]))
        return [*map(_uncommented, header)], start
    above = rows[max(data[0] - 1, 0)]
    if 1 < len(above.cells) < width and all(map(_is_word, above.cells)) and not _is_comment(above):
        raise UsageError(
            f"{file}, line {above.line}, names {len(above.cells)} columns, but the rows below have "
            f"{width} cells. Name each column, and put numbers with a decimal comma in quotes."
        )
    return [], data[0]


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _uncommented(row: Row) -> Row:
    """NumPy writes the header as a comment. With nothing after it, the mark is a column's name."""
    first, *rest = row.cells
    if not _is_comment(row) or _COMMENT.fullmatch(first):
        return row
    return Row(row.line, [_COMMENT.sub("", first, count=1), *rest])


def _is_numbered(row: Row, below: Sequence[Row], numeric: Sequence[int]) -> bool:
    """Whether the row is a header although it has digits: one of names such as `400nm`, or one that
    counts the columns, as pandas writes for an array."""
    below = [x for x in below if not _is_comment(x)]
    if not below or not all(is_number(below[0].at(n)) for n in numeric):
        return False
    counts = [row.at(n) for n in numeric if is_number(row.at(n))]
    if not counts:
        return all(_has_digit(row.at(n)) and row.at(n)[-1].isalpha() for n in numeric)
    if len(counts) < 2 or counts != [*map(str, range(len(counts)))]:
        return False
    # A few such integers could be data, unless the rest is never written as integers.
    are_real = not any(x.at(n).lstrip("-").isdigit() for x in below for n in numeric)
    return len(counts) < len(numeric) or len(counts) >= 8 or are_real
