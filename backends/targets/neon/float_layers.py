"""The layout and the kernels of the ops with float activations."""

import math
from functools import partial

from stagewise.backends.support.alignment import round_up
from stagewise.backends.support.arithmetic import INT32_MAX
from stagewise.backends.targets.declaration import Arguments, Kernel, Layout
from stagewise.backends.targets.floats import float_kernels
from stagewise.backends.targets.neon.dense import FOLDER, C, repacked_bytes, symbol

LAYOUT = Layout(C.WIDE_BLOCK, C.DEPTH)


def _scratch(weight_bytes: int, repacks: bool, arguments: Arguments) -> int | None:
    """As `places_of` works it out."""
    x, weight, out = (arguments[name] for name in ("x", "weight", "out"))
    chunks, block, depth = weight.shape[3:]
    is_quantized = weight_bytes == 1
    wanted = weight_bytes, C.WIDE_BLOCK, C.DEPTH if is_quantized else 1
    if (weight.dtype.itemsize, block, depth) != wanted:
        return None
    rows = min(math.prod(out.shape[:-1]), C.FLOAT_BAND_ROWS)
    length = math.prod(arguments["kernel"]) * x.shape[-1] // arguments["groups"]
    ones = (*arguments["kernel"], *arguments["stride"], *arguments["input_dilation"])
    is_pointwise = set(ones) <= {1} and not any((*arguments["before"], *arguments["after"]))
    patch = 0 if is_pointwise else round_up(4 * length, 16)
    size: int = patch + rows * round_up(length, 16) if is_quantized else rows * patch
    if repacks and rows >= C.LEAST_PAIRED_PIXELS:
        size += repacked_bytes(1, chunks)
    return size if size <= INT32_MAX else None


def dynamic(variant: str, *, repacks: bool = False) -> Kernel:
    """Over int8 weights, from the folder `variant`."""
    source, takes = FOLDER / variant / "float_conv.c", partial(_scratch, 1, repacks)
    return Kernel("float_conv", source, takes, symbol=symbol("float_conv", variant))


#: These multiply no bytes, so every set has the same.
SHARED = (
    Kernel("float_conv", FOLDER / "float_conv_half.c", partial(_scratch, 2, False)),
    Kernel(
        "float_recurrent", FOLDER / "float_recurrent.c", lambda call: 4 * call["weight"].shape[0]
    ),
    *float_kernels(FOLDER / "floats.h", "neon", C.FLOAT_LANES),
)
