"""The kernels whose activations stay float: the calls that each takes, and its scratch."""

import math
from functools import partial

from stagewise.backends.support.alignment import odd_lines, round_up
from stagewise.backends.support.arithmetic import INT32_MAX
from stagewise.backends.targets.avx2.sets import FOLDER, C, Set
from stagewise.backends.targets.declaration import Arguments, Kernel
from stagewise.backends.targets.floats import float_kernels


def _length(arguments: Arguments) -> int:
    """The values in a row."""
    return int(math.prod(arguments["kernel"]) * arguments["x"].shape[-1] // arguments["groups"])


def _with_band(arguments: Arguments, row_bytes: int, other: int = 0) -> int:
    pitch = odd_lines(row_bytes)
    fitting = max((C.FLOAT_SCRATCH_BYTES - other) // pitch, C.LEAST_BAND_ROWS)
    rows = min(math.prod(arguments["out"].shape[:-1]), C.FLOAT_BAND_ROWS, fitting)
    return int(rows * pitch + other)


def _dynamic(x86: Set, arguments: Arguments) -> int | None:
    weight, length = arguments["weight"], _length(arguments)
    if weight.dtype.itemsize != 1 or weight.shape[4] != C.FLOAT_BLOCK:
        return None
    if length == 1 < arguments["groups"] == arguments["out"].shape[-1]:
        return None
    size = round_up(4 * length, 64) + round_up(length, 4) + x86.shuffled_bytes(length)
    return _with_band(arguments, length, size)


def _float_weights(weight_bytes: int, arguments: Arguments) -> int | None:
    weight, size = arguments["weight"], _with_band(arguments, 4 * _length(arguments))
    takes = (weight.dtype.itemsize, *weight.shape[4:]) == (weight_bytes, C.FLOAT_BLOCK, 1)
    return size if takes and size <= INT32_MAX else None


def kernels(x86: Set) -> tuple[Kernel, ...]:
    """Only the products of bytes differ between two sets of one width."""
    name, header = ("avx2", "floats_ymm.h") if x86.lanes == 8 else ("avx512", "floats_zmm.h")

    def layer(stem: str, weight_bytes: int) -> Kernel:
        source, scratch = FOLDER / f"{stem}.c", partial(_float_weights, weight_bytes)
        symbol = f"sw_{stem}_{name}"
        return Kernel("float_conv", source, scratch, symbol=symbol, primitives=FOLDER / header)

    return (
        x86.kernel("float_conv", "float_conv.c", _dynamic, caches=True),
        layer("float_conv_half", 2),
        layer("float_conv_single", 4),
        *float_kernels(FOLDER / header, name, x86.lanes),
    )
