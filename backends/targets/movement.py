"""The table entries of the kernels that move values, resize them and take Fourier transforms."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stagewise.backends.targets.declaration import Arguments, Kernel, read_constants

_KERNELS = Path(__file__).parents[1] / "kernels"
_LINEAR = read_constants(_KERNELS).SW_LINEAR
#: The ops whose every call firmware/moves.py can write as strided copies.
MOVES = ("permute", "concat", "slice", "pad", "repeat")


def generated_moves(folder: Path) -> list[Kernel]:
    """Of a firmware-only instruction set, whose folder has the primitives in `moves.h`."""

    def kernel(op: str, **options: Any) -> Kernel:
        symbol = f"sw_{op}_{folder.name}"
        return Kernel(op, folder / "moves.h", symbol=symbol, is_generated=True, **options)

    return [*map(kernel, MOVES), kernel("resize", scratch=_repeated_pixels)]


def _repeated_pixels(arguments: Arguments) -> int | None:
    """Takes a nearest-neighbour resize by powers of two, whose float positions are exact."""
    axes = zip(arguments["x"].shape[1:-1], arguments["size"], arguments["spacing"], strict=True)
    repeats = all(
        out % size == 0 and (out // size).bit_count() == 1 and spacing in (0, size / out)
        for size, out, spacing in axes
    )
    return _nearest(arguments) if repeats else None


def _over_moves(folder: Path, op: str, name: str, **options: Any) -> Kernel:
    source, symbol = _KERNELS / "moves" / f"{name}.h", f"sw_{name}_{folder.name}"
    return Kernel(op, source, symbol=symbol, primitives=folder / "moves.h", **options)


def host_moves(folder: Path) -> list[Kernel]:
    """Of one that hosts have too, where shapes may be known only at run time."""
    return [_over_moves(folder, op, op) for op in ("permute", "concat", "slice", "pad")]


def _nearest(arguments: Arguments) -> int | None:
    return 0 if arguments["mode"] < _LINEAR else None


def _linear(arguments: Arguments) -> int | None:
    return 0 if arguments["mode"] >= _LINEAR else None


def resizes(folder: Path) -> list[Kernel]:
    return [
        _over_moves(folder, "resize", "resize_nearest", scratch=_nearest),
        Kernel("resize", folder / "resize_linear.c", _linear),
    ]


def fft_points(arguments: Arguments) -> int:
    """The shorter row has just a transform's complex points, two floats each."""
    return int(min(arguments[name].shape[1] for name in ("x", "out")) // 2)


def fft(folder: Path, takes: Callable[[int], bool], **options: Any) -> Kernel:
    """One that takes a row at a time. `takes` is given its number of points."""

    def scratch(arguments: Arguments) -> int | None:
        points = fft_points(arguments)
        return 8 * points if takes(points) else None

    return Kernel("fft", folder / "fft.c", scratch, **options)
