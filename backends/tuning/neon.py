"""NEON with the dot-product extension.

On a host, each kernel's own plan says which calls it takes and with how much scratch. The
functions here say the same for firmware.
"""

from stagewise.backends.alignment import round_up
from stagewise.backends.arithmetic import INT32_MAX
from stagewise.backends.tuning import portable
from stagewise.backends.tuning._calls import (
    MOST_PRODUCTS,
    SUMS,
    any_int8,
    height_and_width,
    is_depthwise,
    is_int8,
)
from stagewise.backends.tuning._declaration import Arguments, Kernel, Layer, Layout

_DEPTH = 4
#: As in kernels/neon/band.h and matmul.c.
_BAND_PIXELS, _BAND_ROWS, _SLACK = 128, 32, 16


def layout(layer: Layer) -> Layout:
    if layer.bits != 8 or len(layer.kernel) > 2:
        return portable.layout(layer)
    # Half of a wide block would be padding, which only a narrow layer notices.
    block = 8 if layer.channels < 64 and -layer.channels % 16 >= 8 else 16
    is_column = layer.depthwise and layer.kernel[-1] == 1
    return Layout(block, _DEPTH, run_taps=layer.kernel[0] if is_column else None)


def _convolution(arguments: Arguments) -> int | None:
    rank, in_channels = len(arguments.get("kernel", ())), arguments["x"].shape[-1]
    groups, _, runs, steps, block, depth = arguments["weight"].shape
    is_packed = depth == _DEPTH and block in (8, 16) and not arguments["weight_offset"]
    if not is_int8(arguments) or rank > 2 or not is_packed:
        return None
    h, w = height_and_width(arguments)
    last, run = w if rank == 2 else h, arguments.get("run", in_channels)
    depthwise = is_depthwise(arguments)
    channels = in_channels // groups
    if depthwise:
        takes_runs = run == (w.taps if w.taps > 1 else h.taps)
    else:
        takes_runs = run == channels or (run == last.taps * channels and last.dilation == 1)

    rows = min(max(-(-_BAND_PIXELS // w.out), 2 * (h.reach(1) - 1) // h.stride), h.out)
    quad_stride = 2 if depthwise and last.stride % 2 == 0 else 1
    width = max(w.reach(w.out), w.size)
    width += width % quad_stride if rank == 2 else 0
    area = h.reach(rows) * width
    tables = 4 * (rows * w.out + runs * (steps if depthwise or steps < 4 else 1))
    size: int = round_up(tables, 16)
    if depthwise or groups > 1 or run % _DEPTH or h.is_padded or w.is_padded:
        size += area * channels + _SLACK
    if depthwise:
        tap_pitch = (w.dilation if w.taps > 1 else h.dilation * width) * channels
        size += -(-area // quad_stride) * _DEPTH * block + 3 * tap_pitch
    return size if takes_runs and size <= INT32_MAX else None


def _matmul(arguments: Arguments) -> int | None:
    (rows, depth), columns = arguments["a"].shape[-2:], arguments["b"].shape[-1]
    if not is_int8(arguments) or arguments["narrow"] or not 1 <= depth <= MOST_PRODUCTS:
        return None
    size: int = -(-columns // 16) * 64 * (1 + -(-depth // _DEPTH))
    if depth % _DEPTH:
        size += min(rows, _BAND_ROWS) * depth + _SLACK
    return size if size <= INT32_MAX else None


def _reduce(arguments: Arguments) -> int | None:
    return any_int8(arguments) if arguments["kind"] in SUMS else None


_SCRATCH = {
    **dict.fromkeys(("conv", "linear"), _convolution),
    **dict.fromkeys(("add", "max_pool", "avg_pool"), any_int8),
    "matmul": _matmul,
    "reduce": _reduce,
}

KERNELS = tuple(Kernel("neon", op, op, scratch) for op, scratch in _SCRATCH.items())
