"""The layouts and the kernels of convolution, linear layers, matmul and pooling."""

import math
from functools import partial
from pathlib import Path

from stagewise.backends.support.alignment import ceil_div, round_up
from stagewise.backends.support.arithmetic import INT32_MAX
from stagewise.backends.targets.calls import MOST_PRODUCTS, Axis, conv_axes, is_depthwise
from stagewise.backends.targets.declaration import Arguments, Kernel, Layer, Layout, read_constants

FOLDER = Path(__file__).parent
C = read_constants(FOLDER)

#: Each kernel's suffix, and the bytes of its activations and its weights.
_SCHEMES = {"": (1, 1), "_int16x8": (2, 1), "_int16": (2, 2)}


def _has_multiplier(groups: int, group_in: int, group_out: int) -> bool:
    return groups > 1 and group_in == 1 and 1 < group_out <= C.MOST_REPEATS


def _merged(groups: int, group_in: int, group_out: int) -> int:
    """How many small groups run as one."""
    most = 1 if group_in == 1 else max(C.NARROW_BLOCK // group_out, 1)
    return max(count for count in range(1, most + 1) if groups % count == 0)


def layout(layer: Layer) -> Layout:
    groups = layer.groups, layer.group_in, layer.channels
    if _has_multiplier(*groups) or _merged(*groups) > 1:
        return Layout()
    # Half of a wide block would be padding, which only a narrow layer notices.
    is_narrow = layer.channels < 64 and -layer.channels % C.WIDE_BLOCK >= C.NARROW_BLOCK
    block = C.NARROW_BLOCK if is_narrow or layer.weights.bits > 8 else C.WIDE_BLOCK
    if layer.depthwise and layer.bits > 8:
        return Layout(block)
    is_column = layer.depthwise and layer.kernel[-1] == 1
    return Layout(block, C.DEPTH, run_taps=layer.kernel[-2:][0] if is_column else None)


def _has_widths(arguments: Arguments, widths: tuple[int, int], names: tuple[str, str]) -> bool:
    """And it is not empty."""
    tensors = [arguments[name] for name in names]
    is_empty = not all(all(each.shape) for each in (*tensors, arguments["out"]))
    return tuple(each.dtype.itemsize for each in tensors) == widths and not is_empty


def _convolution(widths: tuple[int, int], repacks: bool, arguments: Arguments) -> int | None:
    """As `sw_band_init` works it out, and for a kernel that `repacks`, `plan_conv`."""
    rank, in_channels = len(arguments.get("kernel", ())), arguments["x"].shape[-1]
    if not _has_widths(arguments, widths, ("x", "weight")) or arguments["weight_offset"]:
        return None
    (value_bytes, weight_bytes), out_channels = widths, arguments["out"].shape[-1]
    groups, _, runs, chunks, block, depth = arguments["weight"].shape
    d, h, w = conv_axes(arguments)
    group_in, run = in_channels // arguments.get("groups", 1), arguments.get("run", in_channels)
    has_multiplier = _has_multiplier(groups, group_in, out_channels // groups)
    is_transposed, is_wide = max(h.input_dilation, w.input_dilation) > 1, value_bytes > 1
    gathers = has_multiplier or is_transposed or (is_wide and depth == C.OLD_DEPTH)
    if (merged := _merged(groups, group_in, out_channels // groups)) > 1:
        gathers, group_in, block = True, group_in * merged, C.NARROW_BLOCK
    depthwise = is_depthwise(arguments) or has_multiplier
    has_quads, wanted_depth = depthwise and not is_wide, 1 if depthwise and is_wide else C.DEPTH
    if is_transposed:
        h, w = h.largest_phase, w.largest_phase
    along = h if (w.taps == 1 if depthwise else rank < 2) else w
    run_taps = along.taps if (has_quads if depthwise else along.dilation == 1) else 1
    if gathers:
        is_narrow = (out_channels if has_multiplier else block) <= C.NARROW_BLOCK
        block = C.NARROW_BLOCK if is_narrow or weight_bytes > 1 else C.WIDE_BLOCK
    else:
        takes_runs = run == run_taps * group_in or (run == group_in and not has_quads)
        takes_block = block == C.NARROW_BLOCK or (block == C.WIDE_BLOCK and weight_bytes == 1)
        if not (takes_block and depth == wanted_depth and (takes_runs or depth == 1)):
            return None
        run_taps = run // group_in if depth > 1 else 1
    runs = d.taps * h.taps * w.taps // run_taps
    chunks = ceil_div(run_taps * group_in, wanted_depth)
    if weight_bytes > 1 and not depthwise and runs * chunks * C.DEPTH >= C.MOST_WIDE_TERMS:
        return None

    quad_stride = 2 if has_quads and arguments["stride"][-1] % 2 == 0 else 1
    width, channels = max(w.reach(w.out), w.size), out_channels if depthwise else group_in
    width += width % quad_stride if rank >= 2 else 0
    rows = _band_rows(h, w, width * channels if is_wide else 0)
    area = d.taps * h.reach(rows) * width
    tables = 4 * (rows * w.out + runs * (chunks if depthwise or chunks < 4 else 1))
    size: int = round_up(tables, 16)
    if gathers:
        size += round_up(math.prod((runs, chunks, block, wanted_depth, weight_bytes)), 16)
    is_plain = not (is_wide or depthwise or gathers or groups > 1 or run % C.DEPTH)
    is_planar = (d.taps, d.size, d.out, d.before) == (1, 1, 1, 0)
    if not (is_plain and is_planar) or h.is_padded or w.is_padded:
        size += (area * channels + C.BAND_SLACK) * value_bytes
    if has_quads:
        tap_pitch = (w.dilation if w.taps > 1 else h.dilation * width) * channels
        size += ceil_div(area, quad_stride) * C.DEPTH * block + 3 * tap_pitch
    is_paired = block == C.WIDE_BLOCK and rows * w.out >= C.LEAST_PAIRED_PIXELS
    if repacks and is_paired and not (depthwise or gathers):
        size += repacked_bytes(runs, chunks)
    return size if size <= INT32_MAX else None


def repacked_bytes(runs: int, chunks: int) -> int:
    """The scratch for one block's weights, in whole pairs of chunks."""
    return int(runs * round_up(chunks, 2) * C.DEPTH * C.WIDE_BLOCK + C.PAIRS_ALIGNMENT)


def _band_rows(h: Axis, w: Axis, int16_row: int) -> int:
    rows = ceil_div(C.BAND_PIXELS, w.out)
    if int16_row:
        fitting = C.BAND_BYTES // 2 // h.stride // int16_row
        rows = max(min(rows, fitting), ceil_div(C.LEAST_BAND_PIXELS, w.out))
    return int(min(max(rows, 2 * (h.reach(1) - 1) // h.stride), h.out))


def _matmul(width: int, repacks: bool, arguments: Arguments) -> int | None:
    (rows, depth), columns = arguments["a"].shape[-2:], arguments["b"].shape[-1]
    fits = depth < C.MOST_WIDE_TERMS if width > 1 else depth <= MOST_PRODUCTS
    if not _has_widths(arguments, (width, width), ("a", "b")) or not fits:
        return None
    if width == 1 and arguments["narrow"]:
        return None
    size: int = ceil_div(columns * width, 16) * 64 * (1 + ceil_div(depth, C.DEPTH))
    if width > 1 or depth % C.DEPTH:
        size += width * (min(rows, C.BAND_ROWS) * depth + C.BAND_SLACK)
    if repacks and rows >= C.LEAST_PAIRED_PIXELS:
        size += repacked_bytes(1, ceil_div(depth, C.DEPTH))
    return size if size <= INT32_MAX else None


def _pool(arguments: Arguments) -> int | None:
    return 0 if all(arguments["out"].shape) else None


def convolutions(variant: str, suffix: str, *, repacks: bool = False) -> list[Kernel]:
    """Of one scheme, from the folder `variant`."""
    widths = _SCHEMES[suffix]
    return [
        Kernel(
            op,
            FOLDER / variant / f"conv{suffix}.c",
            partial(_convolution, widths, repacks),
            symbol=symbol(op + suffix, variant),
            wide_weights=widths[1] > 1,
        )
        for op in ("conv", "linear")
    ]


def matmul(variant: str, width: int, *, repacks: bool = False) -> Kernel:
    """Of values of so many bytes, from the folder `variant`."""
    name = "matmul" if width == 1 else "matmul_int16"
    takes = partial(_matmul, width, repacks)
    return Kernel("matmul", FOLDER / variant / f"{name}.c", takes, symbol=symbol(name, variant))


def products(variant: str) -> list[Kernel]:
    """The kernels here that multiply bytes, from the folder `variant`."""
    layers = (each for suffix in _SCHEMES for each in convolutions(variant, suffix))
    return [*layers, matmul(variant, 1), matmul(variant, 2)]


def symbol(name: str, variant: str) -> str:
    return f"sw_{name}_neon_{variant}".rstrip("_")


POOLS = tuple(Kernel(op, FOLDER / f"{op}.c", _pool) for op in ("max_pool", "avg_pool"))
