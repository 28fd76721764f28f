"""Comparing, debugging and tuning a compiled model, and the `stagewise` command."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stagewise.tools.comparison import compare
    from stagewise.tools.debugger import debug
    from stagewise.tools.noise import sqnr
    from stagewise.tools.profile import layer_times
    from stagewise.tools.tuner import tune

__all__ = ["compare", "debug", "layer_times", "sqnr", "tune"]

_MODULES = {
    "compare": "comparison",
    "debug": "debugger",
    "layer_times": "profile",
    "sqnr": "noise",
    "tune": "tuner",
}


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that `stagewise --help` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
