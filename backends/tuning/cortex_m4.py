"""The DSP extension of Cortex-M4."""

import math
from typing import NamedTuple

from stagewise.backends.tuning import _leads
from stagewise.backends.tuning._calls import (
    MOST_PRODUCTS,
    adjacent_sums,
    any_int8,
    is_depthwise,
    is_int8,
    is_planar,
)
from stagewise.backends.tuning._declaration import Arguments, Kernel, Layer, Layout

#: The block and the depth that each kernel reads. A whole filter is one run.
_TILES, _ROW, _DEPTHWISE = (2, 4), (4, 4), (4, 1)
_TILE_PIXELS = 3
#: As in depthwise.c and columns.h.
_LEAST_STRIP, _MOST_STRIP, _COLUMN_ROWS = 4, 24, 3
_COLUMN_BYTES, _LINKED_COLUMN_BYTES, _BAND_BYTES, _HEAD_AND_TAIL_BYTES = 24, 32, 32, 52


def layout(layer: Layer) -> Layout:
    if layer.bits != 8:
        return Layout()
    taps = math.prod(layer.kernel)
    is_row = layer.pixels == taps == layer.groups == 1
    return Layout(*(_DEPTHWISE if layer.depthwise else _ROW if is_row else _TILES), run_taps=taps)


def _is_packed(arguments: Arguments, block_and_depth: tuple[int, int]) -> bool:
    _, _, runs, _, block, depth = arguments["weight"].shape
    is_plain = runs == 1 and not arguments["weight_offset"]
    return is_int8(arguments) and is_plain and (block, depth) == block_and_depth


def _patches_bytes(arguments: Arguments) -> int:
    _, _, _, steps, _, depth = arguments["weight"].shape
    return int(_TILE_PIXELS * steps * depth)


def _gathered_scratch(arguments: Arguments) -> int | None:
    takes = _is_packed(arguments, _TILES) and not is_depthwise(arguments)
    return 3 * _patches_bytes(arguments) if takes else None


def _tile_scratch(arguments: Arguments) -> int | None:
    gathered = _gathered_scratch(arguments)
    if gathered is None or not is_planar(arguments):
        return None
    tap = int(arguments["x"].shape[-1] // arguments["weight"].shape[0])
    return gathered if tap % 4 else 2 * _patches_bytes(arguments) + tap


def _tile_leads(arguments: Arguments) -> dict[str, int]:
    # It gathers one group's patches at a time.
    return _leads.convolution(arguments, _TILE_PIXELS, buffered=arguments["weight"].shape[0] == 1)


def _row_scratch(arguments: Arguments) -> int | None:
    groups, _, _, steps, _, depth = arguments["weight"].shape
    sizes = (*arguments["x"].shape[:-1], *arguments["out"].shape[:-1], *arguments.get("kernel", ()))
    is_row = math.prod(sizes) == groups == 1 and not any(arguments.get("before", ()))
    return 2 * steps * depth if is_row and _is_packed(arguments, _ROW) else None


def _row_leads(arguments: Arguments) -> dict[str, int]:
    return {"x": 0}


class _Strip(NamedTuple):
    pixels: int
    scratch: int


def _strip(arguments: Arguments) -> _Strip:
    """How depthwise.c lays out a call."""
    height, width = [1, *arguments["kernel"]][-2:]
    tap_step, bands = (_COLUMN_ROWS, 2 * _COLUMN_ROWS - 1) if height == 1 else (1, 1)
    width = math.ceil(width / tap_step)
    planes = planes_down = math.ceil(height / _COLUMN_ROWS)
    pixel_columns, plane_taps = arguments["stride"][-1], width
    if arguments["dilation"][-1] > 1:
        planes, pixel_columns, plane_taps = planes * width, 1, 1
    # A 1x1 layer may be seen as one row of all its pixels.
    pixels = max(_MOST_STRIP // (planes * pixel_columns), _LEAST_STRIP)
    if math.prod(arguments["kernel"]) > 1:
        pixels = min(pixels, arguments["out"].shape[-2])
    columns = (pixels - 1) * pixel_columns + (plane_taps - 1) * tap_step + 1
    plane = columns * _COLUMN_BYTES + bands * _BAND_BYTES
    filters = _HEAD_AND_TAIL_BYTES + planes_down * width * _LINKED_COLUMN_BYTES
    return _Strip(pixels, planes * plane + filters + 4 * arguments["weight"].shape[1])


def _depthwise_scratch(arguments: Arguments) -> int | None:
    takes = is_depthwise(arguments) and is_planar(arguments) and _is_packed(arguments, _DEPTHWISE)
    return _strip(arguments).scratch if takes else None


def _depthwise_leads(arguments: Arguments) -> dict[str, int]:
    return _leads.convolution(arguments, _strip(arguments).pixels, buffered=False)


def _matmul_scratch(arguments: Arguments) -> int | None:
    depth = arguments["a"].shape[-1]
    takes = is_int8(arguments) and not arguments["narrow"] and depth <= MOST_PRODUCTS
    return 32 * math.ceil(depth / 4) if takes else None


KERNELS: tuple[Kernel, ...] = (
    Kernel("cortex_m4", "depthwise", "conv", _depthwise_scratch, _depthwise_leads),
    Kernel("cortex_m4", "conv_pixel", "conv", _row_scratch, _row_leads),
    Kernel("cortex_m4", "conv", "conv", _tile_scratch, _tile_leads),
    Kernel("cortex_m4", "conv_gathered", "conv", _gathered_scratch, _tile_leads),
    Kernel("cortex_m4", "linear_row", "linear", _row_scratch, _row_leads),
    Kernel("cortex_m4", "linear", "linear", _tile_scratch, _tile_leads),
    Kernel("cortex_m4", "matmul", "matmul", _matmul_scratch),
    Kernel("cortex_m4", "add", "add", any_int8, _leads.elementwise),
    Kernel("cortex_m4", "max_pool", "max_pool", any_int8),
    Kernel("cortex_m4", "avg_pool", "avg_pool", any_int8),
    Kernel("cortex_m4", "reduce", "reduce", adjacent_sums),
)
