"""The library versions that Stagewise works with. It uses private names of all three."""

import importlib.metadata
import re

#: The least version, and the first that is too new. pyproject.toml has the same ranges.
SUPPORTED = {"torch": ("2.13", "2.14"), "executorch": ("1.5.1", "1.6"), "torchao": ("0.18", "0.19")}


def requirements() -> list[str]:
    return [f"{name}>={least},<{beyond}" for name, (least, beyond) in SUPPORTED.items()]


def check_versions() -> None:
    """Reads only metadata, since importing the wrong version can fail in any way."""
    wrong = []
    for name, (least, beyond) in SUPPORTED.items():
        try:
            found = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue  # A source tree on the path has no metadata.
        if not _release(least) <= _release(found) < _release(beyond):
            wrong.append(f"{name} {found}")
    if wrong:
        wanted = " ".join(f"'{each}'" for each in requirements())
        raise ImportError(
            f"Stagewise does not support the installed {' and '.join(wrong)}. "
            f"Install versions that it does: pip install {wanted}"
        )


def _release(version: str) -> tuple[int, ...]:
    """A local or nightly build counts as its release."""
    return tuple(map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])))
