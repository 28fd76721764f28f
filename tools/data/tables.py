"""CSV files: a row, or a window of rows, for each call."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from stagewise.backends.format.signature import TensorInfo
from stagewise.backends.support.errors import UsageError
from stagewise.tools.data.finding import Found
from stagewise.tools.data.numerals import MISSING, NOTATIONS, is_number
from stagewise.tools.data.settings import Settings, check_amount, counted, listed
from stagewise.tools.data.sheets import SEPARATORS, Sheet, read_sheet
from stagewise.tools.data.windows import Windows, picked_columns, windows_for

#: The names of columns that say when or what a row is, and are no measurement.
_BOOKKEEPING = re.compile(
    r"(t|(?i:time([ _]?stamp)?|date(time)?|millis|micros|seconds|index|id|label|class|target))"
    r"([ _]*[\[(].*|[ _][mun]?s)?|#|Unnamed: 0"
)


def read_tables(found: Found, info: TensorInfo, settings: Settings) -> list[Tensor]:
    """No window spans two files."""
    result, dropped, amount = [], 0, 0
    first: tuple[Sheet, Sequence[int]] | None = None
    for file in found.files:
        sheet = read_sheet(file)
        columns, windows = _choose(sheet, info, settings)
        first = first or (sheet, columns)
        if settings.columns is None:
            _check_alike(*first, sheet, columns)
        values, mark = _values(sheet, columns, settings.decimal)
        if len(values) < windows.steps:
            raise UsageError(
                f"{file} has {counted(len(values), 'row')} of data, but {info.name}, {info}, takes "
                f"{windows.steps:,} in one call."
            )
        amount += windows.count(len(values), pad=False) * math.prod(windows.shape)
        check_amount(amount, found.path)
        mean, std = settings.mean_and_std(len(columns), info)
        result.append(windows.cut((values - mean) / std, pad=False))
        dropped += windows.spare(len(values), pad=False)

    unused = [
        sheet.name(n)
        for n, x in enumerate(sheet.names)
        if n not in columns and (x or n in sheet.numeric)
    ]
    cut = (
        "a row each" if windows.steps == 1 == windows.hop else f"each of {windows.describe('row')}"
    )
    notes = [
        f"{found.path}: {counted(sum(map(len, result)), 'sample')}, {cut}, from the "
        f"columns {listed([sheet.name(n) for n in columns])}, "
        f"{'scaled by --mean and --std' if settings.normalizes else 'unscaled'}."
    ]
    if len(result) == 1:
        notes.append(
            f"The data is on lines {sheet.rows[0].line} to {sheet.rows[-1].line}, separated by "
            f"{SEPARATORS[sheet.separator]}{', with decimal commas' * (mark == ',')}."
        )
    if unused and settings.columns is None:
        notes.append(f"Left out: {listed(unused)}; --columns chooses others.")
    if dropped:
        notes.append(f"No window takes the last {counted(dropped, 'row')}.")
    settings.say(" ".join(notes))
    return result


def last_rows(found: Found, info: TensorInfo, settings: Settings) -> list[int]:
    """For each sample, the index of its last row among those of all the files."""
    ends, start = list[int](), 0
    for sheet in map(read_sheet, found.files):
        windows = _choose(sheet, info, settings)[1]
        ends += range(start + windows.steps - 1, start + len(sheet.rows), windows.hop)
        start += len(sheet.rows)
    return ends


def _choose(sheet: Sheet, info: TensorInfo, settings: Settings) -> tuple[Sequence[int], Windows]:
    """Without `columns`, those of numbers that are not named as a time, an index or a label."""
    if settings.columns is not None:
        columns = picked_columns(settings, sheet.names, sheet.file)
    else:
        columns = [n for n in sheet.numeric if not _is_bookkeeping(sheet, n)]
    size, count = math.prod(info.shape[1:] or info.shape), len(columns)
    # A row that fills the input only with its time or its label may be meant to.
    is_unsure = settings.columns is None and count < len(sheet.numeric) == size
    if columns and not is_unsure and (windows := windows_for(info, count, settings)):
        return columns, windows
    names = [sheet.name(n) for n in range(len(sheet.names))]
    advice = f"Pass --columns with those that it takes, of {listed(names, 30)}."
    if settings.window or settings.channel_axis is not None:
        advice += " Check --window and --channel-axis too."
    elif count > 1 and size % count == 0 and size in info.shape:
        advice += f" If it takes rows one after another, pass --window with {size // count}."
    if others := [sheet.name(n) for n, x in enumerate(sheet.names) if x and n not in sheet.numeric]:
        advice = f"These hold text or nothing: {listed(others)}. {advice}"
    what = "of measurements" if settings.columns is None else "in --columns"
    raise UsageError(
        f"{sheet.file} has {counted(count, 'column')} {what} "
        f"({listed([sheet.name(n) for n in columns]) or 'none'}), but the model takes {info.name} "
        f"{info}. {advice}"
    )


def _is_bookkeeping(sheet: Sheet, column: int) -> bool:
    # pandas leaves its index unnamed.
    is_index = column == 0 and not sheet.names[0] and any(sheet.names)
    return is_index or any(map(_BOOKKEEPING.fullmatch, sheet.names[column]))


def _check_alike(first: Sheet, firsts: Sequence[int], sheet: Sheet, columns: Sequence[int]) -> None:
    ours, theirs = [sheet.name(n) for n in columns], [first.name(n) for n in firsts]
    if len(ours) != len(theirs) or (ours != theirs and any(sheet.names) and any(first.names)):
        raise UsageError(
            f"{sheet.file} has the columns {listed(ours)}, but {first.file} has {listed(theirs)}. "
            "Pass --columns, which finds each by its name."
        )


def _values(sheet: Sheet, columns: Sequence[int], decimal: str | None) -> tuple[Tensor, str]:
    """[rows, columns], and the decimal mark."""
    cells = [row.at(n) for row in sheet.rows for n in columns]

    def error(index: int, problem: str) -> UsageError:
        row, column = divmod(index, len(columns))
        where = f"{sheet.file}, line {sheet.rows[row].line}, column {sheet.name(columns[column])},"
        return UsageError(f"{where} {problem}")

    # For each mark, how many cells it reads before one that it cannot.
    reach = {
        mark: next((n for n, x in enumerate(cells) if not NOTATIONS[mark].matches(x)), len(cells))
        for mark in decimal or (",." if sheet.separator == ";" else ".,")
    }
    mark = max(reach, key=reach.__getitem__)
    if (index := reach[mark]) < len(cells):
        cell = cells[index]
        if MISSING.fullmatch(cell):
            problem = f"has a missing value ({cell})" if cell else "is empty"
            raise error(index, f"{problem}. Fill it in, or delete the row.")
        if is_number(cell):
            raise error(
                index, f"has {cell!r}, but the decimal mark is {mark!r}. Use one throughout."
            )
        raise error(
            index,
            f"has {cell[:40]!r}, which is not a number. Correct it, or pass --columns without it.",
        )
    if len(reach) > 1 and min(reach.values()) == len(cells):
        other = ".,".replace(mark, "")
        if (unsure := next((n for n, x in enumerate(cells) if other in x), None)) is not None:
            raise error(
                unsure,
                f"has {cells[unsure]!r}, where {other!r} may mark decimals or thousands. Pass "
                "--decimal with the decimal mark.",
            )
    values = torch.tensor([*map(NOTATIONS[mark].value, cells)], dtype=torch.float64)
    if len(huge := values.float().isinf().nonzero()):
        raise error(int(huge[0]), f"has {cells[int(huge[0])][:40]!r}, which float32 cannot hold.")
    return values.view(-1, len(columns)), mark if any(mark in x for x in cells) else "."
