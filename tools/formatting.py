"""Decibels as text, and results as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

from stagewise.compiler import Quantizer
from stagewise.compiler.advice.spelling import as_flags


def decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else "" if math.isnan(sqnr) else f"{sqnr:.1f}"


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(value: Any) -> str:
    return json.dumps(_finite(value), indent=1, allow_nan=False)


def quantizer_facts(quantizer: Quantizer) -> dict[str, Any]:
    overrides = {getattr(key, "__name__", key): x for key, x in quantizer.overrides.items()}
    return {"scheme": quantizer.scheme, "overrides": overrides, "flags": as_flags(quantizer)}
