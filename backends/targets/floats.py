"""The table entries of the ops that kernels/floats writes once, over a set's floats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from stagewise.backends.support.alignment import odd_lines, round_up
from stagewise.backends.targets.declaration import Arguments, Kernel, read_constants

_SHARED = Path(__file__).parents[1] / "kernels" / "floats"
_C = read_constants(_SHARED)


def float_kernels(header: Path, name: str, lanes: int) -> list[Kernel]:
    """Of the set with this name, whose header has the primitives. They take every call."""
    scratches: dict[str, Callable[[Arguments], int]] = {
        "attention": partial(_attention, lanes=lanes),
        **dict.fromkeys(("gelu", "norm", "softmax"), lambda arguments: 0),
    }
    return [
        Kernel(
            f"float_{op}",
            _SHARED / f"{op}.h",
            scratch,
            symbol=f"sw_float_{op}_{name}",
            primitives=header,
        )
        for op, scratch in scratches.items()
    ]


def _attention(arguments: Arguments, lanes: int) -> int:
    keys, depth = arguments["most_keys"], arguments["depth"]
    width, pitch = round_up(arguments["value_depth"], lanes), odd_lines(4 * keys) // 4
    rows = min(arguments["out"].shape[arguments["query_axis"]], _C.ATTENTION_ROWS)
    return int(4 * (round_up(keys, lanes) * depth + keys * width + rows * (pitch + width + depth)))
