"""The true classes of some data: from arrays, a table's column, lines of text, or its folders."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from stagewise.backends.support.errors import UsageError
from stagewise.tools.data.arrays import Record, read_records
from stagewise.tools.data.finding import SUFFIXES, Found, find_data, path_and_name
from stagewise.tools.data.numerals import MISSING, NOTATIONS
from stagewise.tools.data.settings import ARRAYS, TABLES, Settings, listed
from stagewise.tools.data.sheets import Row, Sheet, read_any_sheet

#: What an array or a column of labels is called.
_NAMES = re.compile(r"(?i)(true[ _]?)?(labels?|class(es)?|targets?|category)([ _]?(id|index))?")
_TEXT = (*SUFFIXES[TABLES], ".txt", ".labels", "")


@dataclass(frozen=True)
class Labels:
    where: str
    #: Class numbers, or else names.
    values: Tensor | Sequence[str]
    #: There is one for each of the data's files, in their order.
    are_by_file: bool = False
    #: There is one for each row of the data's tables.
    are_by_row: bool = False

    def numbers(self, classes: int | None, settings: Settings) -> Tensor:
        """Names are numbered in sorted order, as torchvision, Keras and scikit-learn do."""
        if isinstance(self.values, Tensor):
            return self.values
        names = sorted(set(self.values))
        if classes not in (None, len(names)):
            raise UsageError(
                f"{self.where} names {len(names)} classes ({listed(names)}), but the model has "
                f"{classes}, so their numbers are unknown. Give each class as its number."
            )
        numbers = {name: n for n, name in enumerate(names)}
        order = listed([f"{n}: {name}" for name, n in numbers.items()])
        settings.say(f"{self.where}: the classes are numbered in sorted order ({order}).")
        return torch.tensor([numbers[name] for name in self.values])


def read_labels(argument: str, data: Found) -> Labels:
    """`argument` is a file, with `:NAME` for an array or a column, or the data's own folder."""
    path, name = path_and_name(argument)
    if path.suffix.lower() in SUFFIXES[ARRAYS] or (
        path.is_dir() and find_data(argument).kind == ARRAYS
    ):
        records = read_records(find_data(argument))
        return Labels(argument, torch.cat([_from_record(each) for each in records]))
    if path.is_dir() and (name is None or data.kind != TABLES):
        return _from_folders(path, data)
    if path.is_file() and path.suffix.lower() not in _TEXT:
        raise UsageError(
            f"cannot read {path}: labels must be a {', '.join((*SUFFIXES[ARRAYS], *_TEXT[:3]))} "
            "file, or the data's folder with a subfolder for each class."
        )
    files = find_data(path).files if path.is_dir() else [path]
    cells, is_own = [], path.samefile(data.path)
    for sheet in (read_any_sheet(file, _heading(name)) for file in files):
        if not sheet.rows:
            raise UsageError(f"{sheet.file} has a header, and no labels.")
        paths = _column_of_files(sheet, data)
        column = _column(sheet, name, paths)
        rows = sheet.rows if paths is None else _rows_by_file(sheet, paths, data)
        cells += [(sheet, row, column) for row in rows]
    return Labels(argument, _parsed(cells), paths is not None, is_own)


def _from_record(record: Record) -> Tensor:
    arrays = list(record.arrays.values())
    named = [x for name, x in record.arrays.items() if _NAMES.fullmatch(name) or name == "y"]
    found = named or (arrays if len(arrays) == 1 else [x for x in arrays if x.squeeze().dim() < 2])
    if len(found) != 1:
        raise UsageError(f"{record}. Pick the labels as {record.where}:NAME.")
    x = found[0].double()
    if x.dim() == 2 and x.shape[1] > 1 and ((x == 0) | (x == 1)).all() and (x.sum(1) == 1).all():
        return x.argmax(1).double()
    if x.squeeze().dim() > 1:
        raise UsageError(f"{record}, but a label is a class number or a one-hot row.")
    return x.flatten()


def _from_folders(folder: Path, data: Found) -> Labels:
    if not folder.samefile(data.path):
        raise UsageError(
            f"class folders label the files in them, but the labels are {folder} and the data is "
            f"{data.path}. Name the same folder for both."
        )
    parts = [file.relative_to(data.path).parts for file in data.files]
    if loose := [each[0] for each in parts if len(each) == 1]:
        raise UsageError(
            f"{folder / loose[0]} is in no class's subfolder. Move it into one, or give the labels "
            "as a file."
        )
    names = [each[0] for each in parts]
    are_numbers = all(re.fullmatch(r"[0-9]{1,9}", name) for name in names)
    return Labels(str(folder), torch.tensor([*map(int, names)]) if are_numbers else names, True)


def _heading(name: str | None) -> re.Pattern[str]:
    return re.compile(re.escape(name), re.IGNORECASE) if name and not name.isdigit() else _NAMES


def _column(sheet: Sheet, name: str | None, paths: int | None) -> int:
    """The one of that name or position, or named as labels are, or the only one."""
    filled = [n for n in range(len(sheet.names)) if any(row.at(n) for row in sheet.rows)]
    heading = re.compile(re.escape(name), re.IGNORECASE) if name else _NAMES
    found = [n for n, each in enumerate(sheet.names) if any(map(heading.fullmatch, each))]
    if not found and name is None:
        found = [n for n in filled if n != paths]
    elif not found and name and name in map(str, filled):
        found = [int(name)]
    if len(found) != 1:
        problem = f"no one column named {name!r}" if name else "no one column of labels"
        raise UsageError(
            f"{sheet.file} has {problem}. Pick it as {sheet.file}:COLUMN, of "
            f"{listed([sheet.name(n) for n in filled], 30)}."
        )
    return found[0]


def _spellings(file: Path) -> list[str]:
    """How a table may name a file, the most exact first: any end of its path, or its stem."""
    parts = [*map(_plain, file.absolute().parts)]
    ends = [PurePosixPath(*parts[n:]) for n in range(len(parts))]
    return [*map(str, ends), *(str(x.with_suffix("")) for x in ends if x.name and x.suffix)]


def _plain(text: str) -> str:
    """Names that look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _as_path(cell: str) -> str:
    return _plain(cell).replace("\\", "/").removeprefix("./")


def _column_of_files(sheet: Sheet, data: Found) -> int | None:
    if len(sheet.names) < 2 or not data.path.is_dir():
        return None
    suffixes = tuple(x for each in SUFFIXES.values() for x in each)
    for n in range(len(sheet.names)):
        # Above these there may be a header that was not known for one.
        if all(row.at(n).lower().endswith(suffixes) for row in sheet.rows[len(sheet.rows) // 2 :]):
            return n
    # Stems may be numbers, as labels are, so they must name every file.
    stems = {file.stem for file in data.files}
    columns = (n for n in range(len(sheet.names)) if stems <= {row.at(n) for row in sheet.rows})
    return next((n for n in columns if not _NAMES.fullmatch(sheet.name(n))), None)


def _rows_by_file(sheet: Sheet, column: int, data: Found) -> list[Row]:
    rows: dict[str, Row] = {}
    for row in sheet.rows:
        if (first := rows.setdefault(_as_path(row.at(column)), row)).cells != row.cells:
            raise UsageError(
                f"{sheet.file} names {row.at(column)} on lines {first.line} and {row.line}. "
                "Keep one."
            )
    names = [next((x for x in _spellings(file) if x in rows), None) for file in data.files]
    uses = Counter(names)
    for file, name in zip(data.files, names, strict=True):
        if name is None or uses[name] > 1:
            raise UsageError(
                f"{sheet.file} has no row of its own for {file}. Add one, with its path in "
                f"{data.path}."
            )
    return [rows[name] for name in names if name]


def _parsed(cells: Sequence[tuple[Sheet, Row, int]]) -> Tensor | list[str]:
    texts = [_plain(row.at(column)) for _, row, column in cells]
    numbers = _numbers(texts)
    are_numbers = 2 * sum(x is not None for x in numbers) > len(numbers)
    for (sheet, row, _), text, number in zip(cells, texts, numbers, strict=True):
        # `none` and `null` are names of classes.
        is_missing = MISSING.fullmatch(text) and text.lower() not in ("none", "null")
        if is_missing or (are_numbers and (number is None or not number.is_integer())):
            what = f"{text[:40]!r}, which is no class number" if text else "no label"
            raise UsageError(f"{sheet.file}, line {row.line}, has {what}. Correct it.")
    return torch.tensor(numbers, dtype=torch.float64) if are_numbers else texts


def _numbers(texts: Sequence[str]) -> list[float | None]:
    """A mark that only some have, as in `999` and `1,000`, groups thousands if it can."""

    def fit(mark: str) -> tuple[int, bool, bool]:
        have = [mark in x for x in texts]
        return sum(bool(NOTATIONS[mark].matches(x)) for x in texts), all(have), not any(have)

    notation = NOTATIONS[max(NOTATIONS, key=fit)]
    return [notation.value(x) if notation.matches(x) else None for x in texts]
