"""Results as text for a terminal, and as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any


def columns(header: Sequence[str], rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has an `l` or an `r` for each column."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if side == "l" else cell.rjust(width)
            for cell, width, side in zip(row, widths, sides, strict=True)
        ).rstrip()
        for row in (header, *rows)
    )


def decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else "" if math.isnan(sqnr) else f"{sqnr:.1f}"


def plain(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(value: Any) -> str:
    return json.dumps(plain(value), indent=1, allow_nan=False)
