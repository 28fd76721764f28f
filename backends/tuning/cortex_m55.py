"""Helium, on Cortex-M55. The kernels cut their work by the same rules that size scratch here."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from stagewise.backends.alignment import round_up
from stagewise.backends.tuning import _leads
from stagewise.backends.tuning._calls import (
    adjacent_sums,
    is_depthwise,
    is_int8,
    is_planar,
)
from stagewise.backends.tuning._declaration import Arguments, Kernel, Layer, Layout

_VECTOR, _LANES = 16, 4
# tiles.h
_TILE_BYTES, _MOST_PATCHES = 3072, 48
# linear_row.c
_ROW_BLOCK, _MOST_SUMS = 8, 128
# depthwise.c
_SIDE, _BAND_COLUMNS, _BAND_RESULTS = 4, 52, 4096
#: Depthwise taps are gathered by byte offsets, which span four kernel rows.
_MOST_TAPS_DOWN, _MOST_TAPS_ACROSS = 255, 84
#: Columns of a matrix are gathered by 16-bit offsets, which span eight rows.
_MOST_COLUMNS = 0xFFFF // 7
#: Where the portable kernel needs far less, it takes the calls that would need more than this.
_MOST_SCRATCH = 16 << 10


def layout(layer: Layer) -> Layout:
    if layer.bits != 8 or (layer.depthwise and len(layer.kernel) > 2):
        return Layout()
    if layer.depthwise:
        return Layout(_LANES, depth=math.prod(layer.kernel), run_taps=math.prod(layer.kernel))
    is_row = not layer.kernel and layer.pixels == 1
    return Layout(_ROW_BLOCK if is_row else _LANES, _VECTOR, run_taps=math.prod(layer.kernel))


def _is_packed(arguments: Arguments, block: int, depth: int) -> bool:
    """Whether each filter is one run of signed weights, in such blocks."""
    _, _, runs, _, *tile = arguments["weight"].shape
    return runs == 1 and tile == [block, depth] and not arguments["weight_offset"]


def _pixels(arguments: Arguments) -> int:
    return int(math.prod(arguments["out"].shape[:-1]))


def _patches_in_tile(pitch: int, patches: int) -> int:
    return max(min(_TILE_BYTES // (pitch + _VECTOR), _MOST_PATCHES, patches + 1) & -2, 2)


def _tile(arguments: Arguments) -> tuple[int, int]:
    """How many patches a convolution gathers at once, and the bytes of each."""
    pitch = arguments["weight"].shape[3] * _VECTOR
    return _patches_in_tile(pitch, _pixels(arguments)), pitch


def _dense_scratch(arguments: Arguments) -> int | None:
    if is_depthwise(arguments) or not _is_packed(arguments, _LANES, _VECTOR):
        return None
    patches, pitch = _tile(arguments)
    return patches * (pitch + _VECTOR)


def _planar_scratch(arguments: Arguments) -> int | None:
    return _dense_scratch(arguments) if is_planar(arguments) else None


def _dense_leads(arguments: Arguments) -> Mapping[str, int]:
    # It gathers one group's patches at a time.
    is_buffered = arguments["weight"].shape[0] == 1
    return _leads.convolution(arguments, _tile(arguments)[0], buffered=is_buffered)


def _row_scratch(arguments: Arguments) -> int | None:
    if _pixels(arguments) != 1 or not _is_packed(arguments, _ROW_BLOCK, _VECTOR):
        return None
    length, channels = arguments["x"].shape[-1], arguments["out"].shape[-1]
    copy = round_up(length, _VECTOR) if length % _VECTOR else 0
    return copy + 4 * min(round_up(channels, _ROW_BLOCK), _MOST_SUMS)


def _row_leads(arguments: Arguments) -> Mapping[str, int]:
    # The last sums are all taken before their results are written.
    channels = arguments["out"].shape[-1]
    last = channels % _ROW_BLOCK or channels % _MOST_SUMS or _MOST_SUMS
    return {"x": 0 if arguments["x"].shape[-1] % _VECTOR else channels - last}


class _Axis(NamedTuple):
    out: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def _depthwise_axes(arguments: Arguments) -> tuple[_Axis, _Axis]:
    sizes = arguments["out"].shape[-1 - len(arguments["kernel"]) : -1]
    axes = list(map(_Axis, sizes, arguments["kernel"], arguments["stride"], arguments["dilation"]))
    if len(axes) == 2:
        return axes[0], axes[1]
    return (axes[0], _Axis()) if axes[0].reach > _BAND_COLUMNS // 2 else (_Axis(), axes[0])


def _band(arguments: Arguments) -> tuple[int, int]:
    """How many pixels the depthwise kernel computes at once, and the bytes of their lines."""
    h, w = _depthwise_axes(arguments)
    lines = -(-h.taps // _SIDE)
    room = max(_BAND_COLUMNS // lines, 2 * w.reach)
    pixels = max(_BAND_RESULTS // arguments["groups"], 8)
    columns = min((room - w.reach) // w.stride + 1, pixels, w.out)
    span = (columns - 1) * w.stride + w.reach
    rows = 1 if columns < w.out else min(room // span, pixels // columns, h.out)
    return rows * columns, lines * rows * span * _SIDE * _VECTOR


def _depthwise_scratch(arguments: Arguments) -> int | None:
    if not is_planar(arguments) or not is_depthwise(arguments):
        return None
    h, w = _depthwise_axes(arguments)
    pixels, line_bytes = _band(arguments)
    fits = h.taps <= _MOST_TAPS_DOWN and w.taps <= _MOST_TAPS_ACROSS and line_bytes <= _MOST_SCRATCH
    is_packed = _is_packed(arguments, _LANES, h.taps * w.taps)
    return line_bytes + pixels * _VECTOR if fits and is_packed else None


def _depthwise_leads(arguments: Arguments) -> Mapping[str, int]:
    is_buffered = arguments["groups"] <= _VECTOR
    return _leads.convolution(arguments, _band(arguments)[0], buffered=is_buffered)


def _matmul_scratch(arguments: Arguments) -> int | None:
    rows, depth = arguments["a"].shape[-2:]
    pitch = round_up(depth, _VECTOR)
    size = _patches_in_tile(pitch, rows) * (pitch + _VECTOR + 4) + _LANES * pitch
    # The limit on scratch also keeps the sums within int32.
    fits = size <= _MOST_SCRATCH and arguments["b"].shape[-1] <= _MOST_COLUMNS
    return size if fits and not arguments["narrow"] else None


def _kernel(
    name: str,
    op: str,
    scratch: Callable[[Arguments], int | None] = lambda arguments: 0,
    leads: Callable[[Arguments], Mapping[str, int]] = lambda arguments: {},
) -> Kernel:
    """A kernel for int8 tensors that are not empty."""

    def offer(arguments: Arguments) -> int | None:
        return scratch(arguments) if is_int8(arguments) else None

    return Kernel("cortex_m55", name, op, offer, leads)


KERNELS = (
    _kernel("depthwise", "conv", _depthwise_scratch, _depthwise_leads),
    _kernel("conv", "conv", _planar_scratch, _dense_leads),
    _kernel("conv_general", "conv", _dense_scratch, _dense_leads),
    _kernel("linear_row", "linear", _row_scratch, _row_leads),
    _kernel("linear", "linear", _dense_scratch, _dense_leads),
    _kernel("matmul", "matmul", _matmul_scratch),
    _kernel("add", "add", leads=_leads.elementwise),
    _kernel("max_pool", "max_pool"),
    _kernel("avg_pool", "avg_pool"),
    _kernel("reduce", "reduce", adjacent_sums),
)
