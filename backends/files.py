"""Writing files without losing what was there, and the cache of built code."""

import os
import secrets
import shutil
from pathlib import Path

from stagewise.backends.errors import ProgramError


def write_atomically(path: Path, data: bytes, *, executable: bool = False) -> None:
    """Readers see the earlier file or the whole new one, whatever happens."""
    path = path.resolve()
    partial = path.with_name(f".stagewise-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, partial)
        if executable:
            partial.chmod(partial.stat().st_mode | 0o111)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stagewise"


def store_in_cache(path: Path, data: bytes, *, executable: bool = False) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data, executable=executable)
    except OSError as error:
        raise ProgramError(
            f"cannot store built code in {path.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that can be written."
        ) from error
