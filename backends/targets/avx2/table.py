"""Its weight layouts, and for each kernel the calls that it takes, its scratch and its overlap."""

import math
from pathlib import Path

from stagewise.backends.support.alignment import round_up
from stagewise.backends.targets.calls import (
    Axis,
    any_int8,
    any_sums,
    conv_axes,
    int16_add,
    is_depthwise,
    is_int8,
)
from stagewise.backends.targets.declaration import (
    Arguments,
    Kernel,
    Layer,
    Layout,
    read_constants,
    smallest_block,
)
from stagewise.backends.targets.recurrent import gates_bytes

FOLDER = Path(__file__).parent
C = read_constants(FOLDER)

_BLOCKS = C.NARROW_BLOCK, C.WIDE_BLOCK
#: Winograd's form takes pairs of input channels.
_WINOGRAD_CHANNELS = range(C.LEAST_CHANNELS, C.MOST_CHANNELS + 1, 2)


def layout(layer: Layer) -> Layout:
    # Sums over int16 weights take two vectors for each of a narrow block.
    blocks = _BLOCKS[:1] if layer.weights.bits > 8 else _BLOCKS
    return Layout(smallest_block(blocks, layer.channels), C.DEPTH)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _is_paired(arguments: Arguments) -> bool:
    block, depth = arguments["weight"].shape[-2:]
    if depth != C.DEPTH or block not in _BLOCKS or arguments["weight_offset"]:
        return False
    if not arguments.get("kernel"):
        return True
    run_taps = arguments["run"] * arguments["groups"] // arguments["x"].shape[-1]
    has_no_gaps = is_depthwise(arguments) or arguments["dilation"][-1] == 1
    return bool(run_taps == 1 or (run_taps == arguments["kernel"][-1] and has_no_gaps))


def _is_3x3(arguments: Arguments) -> bool:
    groups, _, runs, _, block, _ = arguments["weight"].shape
    window = [*arguments["kernel"], *arguments["dilation"]]
    is_packed = (groups, runs, block) == (1, 3, C.WIDE_BLOCK) and _is_paired(arguments)
    return window == [3, 3, 1, 1] and is_packed and is_int8(arguments)


def _band_rows(h: Axis, w: Axis, in_bytes: int, out_bytes: int) -> int:
    overlap = (h.reach(1) - h.stride) * in_bytes
    fitting = (C.BAND_BYTES - overlap) // (in_bytes * h.stride + out_bytes)
    count = h.out // max(fitting, _ceil_div(C.BAND_PIXELS, w.out), h.taps // h.stride)
    return min(round_up(_ceil_div(h.out, max(count, 1)), C.TILE_ROWS if w.out == 1 else 1), h.out)


def _convolution(arguments: Arguments) -> int | None:
    if not _is_paired(arguments):
        return None
    _, _, runs, chunks, block, _ = arguments["weight"].shape
    is_wide = arguments["weight"].dtype.itemsize == 2
    if is_wide and (block != C.NARROW_BLOCK or runs * chunks > C.MOST_WIDE_CHUNKS):
        return None
    return _band_bytes(arguments)


def _band_bytes(arguments: Arguments, as_bytes: bool = False) -> int:
    x, (d, h, w), depthwise = arguments["x"], conv_axes(arguments), is_depthwise(arguments)
    groups, _, runs, chunks, _, _ = arguments["weight"].shape
    pixel = x.shape[-1] // groups * x.dtype.itemsize
    out_pixel = arguments["out"].shape[-1] // groups * x.dtype.itemsize
    row = w.reach(w.out) * pixel
    growth = 1 if as_bytes else (4 if depthwise else 2) // x.dtype.itemsize
    rows = _band_rows(h, w, row * d.taps * growth, w.out * out_pixel)
    last, plane = h if len(arguments.get("kernel", ())) == 1 else w, row * h.reach(rows)
    partner = last.dilation * pixel if depthwise and last.taps > 1 else 0
    widened = round_up((plane * d.taps + C.BAND_SLACK) * growth, 64)
    padded = round_up(plane + partner + C.BAND_SLACK, 64)
    return int(widened + padded + 4 * (rows * w.out + runs * chunks))


def _depthwise(arguments: Arguments) -> int | None:
    _, h, w = conv_axes(arguments)
    if not is_depthwise(arguments) or not _is_3x3(arguments) or w.stride > 2:
        return None
    row: int = w.reach(w.out) * arguments["x"].shape[-1]
    sums = 64 * (w.out + C.OUTPUT_PIXELS + C.OUTPUT_SLACK)
    return sums + row * h.reach(_band_rows(h, w, row, 0)) + C.BAND_SLACK


def _winograd(arguments: Arguments) -> int | None:
    channels: int = arguments["x"].shape[-1]
    if is_depthwise(arguments) or not _is_3x3(arguments) or channels not in _WINOGRAD_CHANNELS:
        return None
    _, h, w = conv_axes(arguments)
    across, down = _ceil_div(w.out, 2), _ceil_div(h.out, 2)
    if max(h.stride, w.stride) > 1 or across * down < C.LEAST_PATCHES or min(h.out, w.out) < 2:
        return None
    patch = 32 * round_up(channels, 16) + 64
    patches = max(C.PATCHES_BYTES // patch, C.BAND_PATCHES)
    rows = _ceil_div(down, max(down // _ceil_div(patches, across), 1))
    filters, sums = 1024 * (channels // 2 + 1), 64 * (4 * across + C.OUTPUT_SLACK)
    padded = (2 * rows + 2) * (2 * across + 2) * channels + C.BAND_SLACK
    return filters + rows * across * patch + sums + padded


def dot_kernels(name: str, lanes: int, panel: int, has_quads: bool) -> tuple[Kernel, ...]:
    """The kernels over panel.h, for the set whose header has that name."""

    def scratch(arguments: Arguments) -> int | None:
        groups, blocks, runs, chunks, block, _ = arguments["weight"].shape
        *pixels, channels = arguments["out"].shape
        fits = block == C.WIDE_BLOCK or (block, blocks) == (lanes, 1)
        if is_depthwise(arguments) or not fits or not _is_paired(arguments):
            return None
        quads = has_quads and is_int8(arguments)
        is_winograds = not quads and "kernel" in arguments and _winograd(arguments) is not None
        if math.prod(pixels) < C.LEAST_PANEL_PIXELS or is_winograds:
            return None
        steps = runs * _ceil_div(chunks, 2 if quads else 1)
        weights: int = 4 * round_up(min(channels // groups, panel), lanes) * steps
        return round_up(_band_bytes(arguments, quads), 64) + weights

    def float_scratch(arguments: Arguments) -> int | None:
        groups, _, runs, chunks, block, depth = arguments["weight"].shape
        *pixels, channels = arguments["out"].shape
        rows = min(math.prod(pixels), C.FLOAT_BAND_ROWS)
        form = arguments["weight"].dtype.itemsize, runs, block, depth
        if form != (1, 1, C.FLOAT_BLOCK, C.DEPTH) or rows < C.LEAST_PANEL_PIXELS:
            return None
        steps = _ceil_div(chunks, 2 if has_quads else 1)
        weights = 4 * round_up(min(channels // groups, panel), lanes) * steps
        return int(3 * _row_bytes(chunks) + rows * _row_bytes(steps) + weights)

    header = FOLDER / f"{name}.h"
    return tuple(
        Kernel(op, FOLDER / source, takes, symbol=f"sw_{op}_{name}", primitives=header)
        for op, source, takes in (
            ("conv", "dots.h", scratch),
            ("linear", "dots_linear.h", scratch),
            ("float_conv", "dots_float.h", float_scratch),
        )
    )


def _row_bytes(steps: int) -> int:
    return (_ceil_div(4 * steps, 64) | 1) * 64


def _one_row(arguments: Arguments) -> int | None:
    shape = arguments["x"].shape
    is_one_row = math.prod(shape) == shape[-1] <= C.MOST_INPUTS
    return 0 if is_one_row and is_int8(arguments) and _is_paired(arguments) else None


def _matmul(arguments: Arguments) -> int | None:
    (rows, depth), columns = arguments["a"].shape[-2:], arguments["b"].shape[-1]
    size = 2 * round_up(depth, 2) * (round_up(columns, C.COLUMNS) + 2)
    return size if rows > 1 and depth else None


def _float_convolution(arguments: Arguments) -> int | None:
    weight, pixels = arguments["weight"], math.prod(arguments["out"].shape[:-1])
    chunks, block, depth = weight.shape[3:]
    if block != C.FLOAT_BLOCK or depth * weight.dtype.itemsize != 2:
        return None
    return int(min(pixels, C.FLOAT_BAND_ROWS) + 2) * _row_bytes(chunks)


def _pool(arguments: Arguments) -> int | None:
    return any_int8(arguments) if arguments["x"].shape[-1] >= C.NARROW_BLOCK else None


def _transpose(arguments: Arguments) -> int | None:
    """It takes a batch of int8 matrices, once the axes that stay neighbours are merged."""
    x, sizes, strides = arguments["x"], list[int](), list[int]()
    stored = [0, 2, 3, 1] if getattr(x, "channels_last", False) else range(len(x.shape))
    stride_of = {a: math.prod(x.shape[b] for b in stored[i + 1 :]) for i, a in enumerate(stored)}
    for axis in (each for each in reversed(arguments["dims"]) if x.shape[each] != 1):
        if sizes and stride_of[axis] == sizes[-1] * strides[-1]:
            sizes[-1] *= x.shape[axis]
        else:
            sizes.append(x.shape[axis])
            strides.append(stride_of[axis])
    if len(sizes) not in (2, 3) or strides[:2] != [sizes[1], 1] or sizes[1] < C.STRIP:
        return None
    return any_int8(arguments) if sizes[0] == 3 or sizes[0] >= 8 else None


def _gates(arguments: Arguments) -> int:
    return int(4 * arguments["weight"].shape[0])


def _recurrent(arguments: Arguments) -> int | None:
    return gates_bytes(arguments) if arguments["weight"].shape[1] <= C.MOST_HIDDEN else None


KERNELS = (
    Kernel("conv", FOLDER / "conv_depthwise.c", _depthwise),
    Kernel("conv", FOLDER / "conv_winograd.c", _winograd),
    Kernel("conv", FOLDER / "conv.c", _convolution, wide_weights=True),
    Kernel("linear", FOLDER / "linear_row.c", _one_row),
    Kernel("linear", FOLDER / "linear.c", _convolution, wide_weights=True),
    Kernel("matmul", FOLDER / "matmul.c", _matmul),
    Kernel("add", FOLDER / "add.c", lambda call: 0 if is_int8(call) else int16_add(call)),
    Kernel("mul", FOLDER / "mul.c", any_int8),
    Kernel("table", FOLDER / "table.c", any_int8),
    Kernel("avg_pool", FOLDER / "avg_pool.c", _pool),
    Kernel("max_pool", FOLDER / "max_pool.c", _pool),
    Kernel("reduce", FOLDER / "reduce.c", any_sums),
    Kernel("permute", FOLDER / "permute.c", _transpose),
    Kernel("recurrent", FOLDER / "recurrent.c", _recurrent, wide_weights=True),
    Kernel("quantize", FOLDER / "quantize.c", lambda call: any_int8({"out": call["out"]})),
    Kernel("dequantize", FOLDER / "dequantize.c", lambda call: any_int8({"x": call["x"]})),
    Kernel("float_conv", FOLDER / "float_conv.c", _float_convolution),
    Kernel("float_recurrent", FOLDER / "float_recurrent.c", _gates),
    Kernel("float_gelu", FOLDER / "float_gelu.c"),
    Kernel("float_softmax", FOLDER / "float_softmax.c"),
)
