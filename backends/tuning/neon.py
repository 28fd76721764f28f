"""NEON with the dot-product extension.

On a host, each kernel's own plan says which calls it takes and with how much scratch. The
functions here say the same for firmware.
"""

import math
from typing import NamedTuple

from stagewise.backends.tuning import portable
from stagewise.backends.tuning._declaration import Arguments, Kernel, Layer, Layout

_DEPTH = 4
#: As in kernels/neon/band.h and matmul.c.
_BAND_PIXELS, _BAND_ROWS, _SLACK = 128, 32, 16
_INT32_MAX = 2**31 - 1
#: The kinds of `reduce` that add their terms: the sum and the mean.
_SUMS = (0, 1)


def layout(layer: Layer) -> Layout:
    if layer.bits != 8 or len(layer.kernel) > 2:
        return portable.layout(layer)
    # Half of a wide block would be padding, which only a narrow layer notices.
    block = 8 if layer.channels < 64 and -layer.channels % 16 >= 8 else 16
    is_column = layer.depthwise and layer.kernel[-1] == 1
    return Layout(block, _DEPTH, run_taps=layer.kernel[0] if is_column else None)


class _Axis(NamedTuple):
    size: int = 1
    out: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    spread: int = 1
    before: int = 0

    def reach(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def _axes(arguments: Arguments) -> tuple[_Axis, _Axis]:
    """The height and the width, as `sw_conv_shape_of` sees them."""
    x, out, first = arguments["x"], arguments["out"], -1 - len(arguments.get("kernel", ()))
    lists = (arguments.get(name, ()) for name in ("kernel", *_Axis._fields[3:]))
    axes = [
        _Axis(*each) for each in zip(x.shape[first:-1], out.shape[first:-1], *lists, strict=True)
    ]
    if all(axis == _Axis(axis.size, axis.size, dilation=axis.dilation) for axis in axes):
        pixels = math.prod(x.shape[:-1])
        return _Axis(pixels, pixels), _Axis()
    return axes[0], axes[1] if len(axes) == 2 else _Axis()


def _is_int8(arguments: Arguments) -> bool:
    return bool(arguments["out"].dtype.itemsize == 1)


def _convolution(arguments: Arguments) -> int | None:
    rank, in_channels = len(arguments.get("kernel", ())), arguments["x"].shape[-1]
    groups, _, runs, steps, block, depth = arguments["weight"].shape
    is_packed = depth == _DEPTH and block in (8, 16) and not arguments["weight_offset"]
    if not _is_int8(arguments) or rank > 2 or not is_packed:
        return None
    h, w = _axes(arguments)
    last, run = w if rank == 2 else h, arguments.get("run", in_channels)
    depthwise = 1 < arguments.get("groups", 1) == in_channels == arguments["out"].shape[-1]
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
    size: int = tables + -tables % 16
    is_as_given = all(x.spread == 1 and x.before == 0 and x.reach(x.out) <= x.size for x in (h, w))
    if depthwise or groups > 1 or run % _DEPTH or not is_as_given:
        size += area * channels + _SLACK
    if depthwise:
        tap_pitch = (w.dilation if w.taps > 1 else h.dilation * width) * channels
        size += -(-area // quad_stride) * _DEPTH * block + 3 * tap_pitch
    return size if takes_runs and size <= _INT32_MAX else None


def _matmul(arguments: Arguments) -> int | None:
    (rows, depth), columns = arguments["a"].shape[-2:], arguments["b"].shape[-1]
    if not _is_int8(arguments) or arguments["narrow"] or not 1 <= depth <= _INT32_MAX // 255**2:
        return None
    size: int = -(-columns // 16) * 64 * (1 + -(-depth // _DEPTH))
    if depth % _DEPTH:
        size += min(rows, _BAND_ROWS) * depth + _SLACK
    return size if size <= _INT32_MAX else None


def _any_int8(arguments: Arguments) -> int | None:
    return 0 if _is_int8(arguments) else None


def _reduce(arguments: Arguments) -> int | None:
    return _any_int8(arguments) if arguments["kind"] in _SUMS else None


_SCRATCH = {
    **dict.fromkeys(("conv", "linear"), _convolution),
    **dict.fromkeys(("add", "max_pool", "avg_pool"), _any_int8),
    "matmul": _matmul,
    "reduce": _reduce,
}

KERNELS = tuple(Kernel("neon", op, op, scratch) for op, scratch in _SCRATCH.items())
