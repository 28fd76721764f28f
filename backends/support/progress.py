"""Bars for long work. They show on a terminal only, and leave nothing behind."""

import sys
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

#: Whoever swaps standard error holds this. Two threads that did so at once would lose it for good.
STANDARD_ERROR = threading.RLock()
_TICK_SECONDS = 1.0


class _Bar(tqdm):
    """Its clock runs on during a long step."""

    monitor_interval = 0

    def __init__(self, items: Iterable[Any] | None, **options: Any) -> None:
        # With no `nrows`, a terminal that does not know its size would get no bar.
        super().__init__(items, disable=None, leave=False, nrows=20, miniters=1, **options)
        if not self.disable:
            threading.Thread(target=_tick, args=(weakref.ref(self),), daemon=True).start()

    @property
    def format_dict(self) -> dict[str, Any]:
        found = super().format_dict
        if not self.total and not found["bar_format"]:
            found["bar_format"] = f"{{desc}}: {{unit}} {self.n + 1} [{{elapsed}}]"
        return found


def _tick(reference: "weakref.ref[_Bar]") -> None:
    while True:
        time.sleep(_TICK_SECONDS)
        with STANDARD_ERROR, tqdm.get_lock():
            if (bar := reference()) is None or bar.disable:
                return
            bar.refresh()
            del bar


def progress(items: Iterable[Any] | None, doing: str, unit: str, total: int | None = None) -> Any:
    """Iterate over it, or with no items use it in a `with` and call its `update`."""
    return _Bar(items, desc=doing, unit=unit, total=total)


def working(doing: str) -> Any:
    """For a `with` around work that has no steps to count: it shows the time so far."""
    return _Bar(None, desc=doing, bar_format="{desc} [{elapsed}]")


def bars_hidden() -> Any:
    """For a `with` around a message, which would otherwise run into a bar."""
    return tqdm.external_write_mode(sys.stderr)
