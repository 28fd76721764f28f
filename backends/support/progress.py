"""A bar for long work. It shows on a terminal only, and leaves nothing behind."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, doing: str, unit: str) -> Any:
    return tqdm(items, desc=doing, unit=unit, disable=None, leave=False)
