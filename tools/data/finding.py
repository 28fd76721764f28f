"""Which files a path names, and what kind of data they hold."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted, ns

from stagewise.backends.support.errors import UsageError
from stagewise.tools.data.settings import ARRAYS, AUDIO, PICTURES, TABLES

SUFFIXES = {
    ARRAYS: (".npy", ".npz", ".pt", ".pth", ".safetensors"),
    AUDIO: (".wav", ".flac"),
    PICTURES: (".png", ".jpg", ".jpeg", ".bmp"),
    TABLES: (".csv", ".tsv"),
}
_KINDS = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}
#: The most files that a folder and its subfolders may hold.
MAX_FILES = 200_000


@dataclass(frozen=True)
class Found:
    path: Path
    kind: str
    #: In the order that a person would count them: 2 before 10.
    files: Sequence[Path]
    #: The array that `:NAME` picks.
    picked: str | None = None
    #: The folder's files of other kinds.
    others: Sequence[Path] = ()


def find_data(argument: str | os.PathLike[str]) -> Found:
    """`argument` is a file, a folder, or either with `:NAME` to pick one array."""
    path, picked = path_and_name(argument)
    try:
        kind, files, others = _in_folder(path) if path.is_dir() else (_kind(path), [path], [])
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}.") from error
    if kind is None:
        advice = " Save the sheet as CSV." * (path.suffix.lower() in (".xls", ".xlsx", ".ods"))
        raise UsageError(
            f"cannot read {path}: data must be a {', '.join(_KINDS)} file, or a folder.{advice}"
        )
    if picked and kind != ARRAYS:
        advice = " To pick columns, pass --columns." * (kind == TABLES)
        raise UsageError(f":{picked} picks an array, but {path} holds none.{advice}")
    return Found(path, kind, natsorted(files, alg=ns.PATH), picked, sorted(others))


def path_and_name(argument: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Of `PATH` or `PATH:NAME`. Both may hold colons."""
    text = os.fspath(argument)
    ends = [len(text), *(n for n in reversed(range(len(text))) if text[n] == ":")]
    end = next((n for n in ends if os.path.exists(text[:n])), None)
    if end is None:
        raise UsageError(f"cannot read {text}: there is no such file or folder.")
    return Path(text[:end]), text[end + 1 :] or None


def _kind(file: Path) -> str | None:
    return _KINDS.get(file.suffix.lower())


def _in_folder(folder: Path) -> tuple[str, list[Path], list[Path]]:
    """Arrays lie in the folder itself. Other data may lie in a subfolder for each class."""
    if arrays := [x for x in folder.iterdir() if _kind(x) == ARRAYS and x.name[0] != "."]:
        return ARRAYS, arrays, []
    files = []
    for file in _walk(folder, set()):
        files.append(file)
        if len(files) > MAX_FILES:
            raise UsageError(f"{folder} has over {MAX_FILES:,} files. Name a part of it.")
    first = {_kind(file): file for file in files}
    if AUDIO in first and PICTURES in first:
        raise UsageError(
            f"{folder} has both sound and pictures, such as {first[AUDIO]} and {first[PICTURES]}. "
            "Keep each kind in a folder of its own."
        )
    # A CSV file beside clips or pictures holds their labels.
    kind = next((each for each in (AUDIO, PICTURES, TABLES) if each in first), None)
    if kind is None:
        nested = (
            f" Arrays are not read from subfolders, as {first[ARRAYS]} is."
            if ARRAYS in first
            else ""
        )
        raise UsageError(f"{folder} has no {', '.join(_KINDS)} file.{nested}")
    return kind, [x for x in files if _kind(x) == kind], [x for x in files if _kind(x) != kind]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Without hidden files. Links are followed, and one that leads back is not."""
    seen.add(folder.resolve())
    for each in sorted(x for x in folder.iterdir() if x.name[0] != "."):
        if not each.is_dir():
            yield each
        elif each.resolve() not in seen:
            yield from _walk(each, seen)
