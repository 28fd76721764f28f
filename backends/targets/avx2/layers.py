"""The kernels of convolutions and linear layers: the calls that each takes, and its scratch."""

import math
from functools import partial

from stagewise.backends.support.alignment import ceil_div, round_up
from stagewise.backends.targets.avx2.sets import AVX2, FOLDER, C, Set
from stagewise.backends.targets.calls import Axis, conv_axes, is_depthwise, is_int8
from stagewise.backends.targets.declaration import Arguments, Kernel, read_constants

_MOST_SPLIT_TERMS = read_constants(FOLDER.parents[1] / "kernels").SW_MOST_SPLIT_TERMS


def _has_form(arguments: Arguments, steps: int) -> bool:
    is_split = arguments["weight"].dtype.itemsize == 2
    return not is_split or (arguments["x"].dtype.itemsize == 2 and steps <= _MOST_SPLIT_TERMS)


def _dense(x86: Set, arguments: Arguments) -> int | None:
    x, (d, h, w), groups = arguments["x"], conv_axes(arguments), arguments.get("groups", 1)
    if h.input_dilation * w.input_dilation <= C.MOST_PHASES:
        h, w = h.largest_phase, w.largest_phase
    last, size = h if len(arguments.get("kernel", ())) == 1 else w, x.dtype.itemsize
    taps = last.taps if last.dilation == 1 else 1
    runs, length = d.taps * h.taps * w.taps // taps, taps * x.shape[-1] // groups
    steps = runs * ceil_div(length * size, 4)
    if is_depthwise(arguments) or not _has_form(arguments, steps):
        return None
    row = w.reach(w.out) * x.shape[-1] // groups * size * d.taps
    out_row = w.out * arguments["out"].shape[-1] // groups * size
    least = max(ceil_div(C.BAND_PIXELS, w.out), h.reach(1) // h.stride)
    rows = min(max(C.BAND_BYTES // (row * h.stride + out_row), least), h.out)
    total = round_up(row * h.reach(rows) + C.BAND_SLACK, 64)
    total += 4 * (2 * rows * w.out + steps + runs)
    return int(total + (x86.shuffled_bytes(length, runs) if size == 1 else 0))


def _depthwise(x86: Set, arguments: Arguments) -> int | None:
    x, (d, h, w) = arguments["x"], conv_axes(arguments)
    if not is_depthwise(arguments):
        return None
    is_one_row = (h.taps, h.stride, h.input_dilation, h.before, arguments["after"][0])
    if len(arguments["kernel"]) == 2 and w.taps > 1 and is_one_row == (1, 1, 1, 0, 0):
        h, w = w, Axis()
    depth, is_split = 4 // x.dtype.itemsize, arguments["weight"].dtype.itemsize == 2
    rows = 2 if h.stride == h.dilation == 1 and h.taps % depth and not is_split else 1
    lines, step, width = ceil_div(h.taps, depth), rows * h.stride, w.reach(w.out)
    if not _has_form(arguments, steps := d.taps * lines * w.taps):
        return None
    shares = h.dilation == 1 and depth % step == 0 and lines > 1
    window_pitch, line_pitch = (1, depth // step) if shares else (lines, 1)
    line = 4 * width * min(depth * x86.lanes, x.shape[-1]) * d.taps
    windows = max(C.LINES_BYTES // (line * window_pitch), (h.reach(1) - 1) // step, 1)
    windows = min(windows, ceil_div(h.out, rows))
    band_lines = (windows - 1) * window_pitch + (lines - 1) * line_pitch + 1
    padded = d.taps * h.reach(windows * rows) * width * x.shape[-1] * x.dtype.itemsize
    parts = line * band_lines + 2 * C.BAND_SLACK, padded + C.BAND_SLACK
    tables = 2 * windows * w.out + steps + depth * band_lines
    return int(sum(round_up(each, 64) for each in parts) + 4 * tables)


def _is_3x3(arguments: Arguments, stride: int) -> bool:
    window = [list(arguments[name]) for name in ("kernel", "stride", "dilation", "input_dilation")]
    return window == [[3, 3], [stride, stride], [1, 1], [1, 1]] and is_int8(arguments)


def _sliding(x86: Set, arguments: Arguments) -> int | None:
    channels, (_, h, w) = arguments["x"].shape[-1], conv_axes(arguments)
    is_taken = is_depthwise(arguments) and h.stride <= 2 and _is_3x3(arguments, h.stride)
    if not is_taken or channels < C.SLIDING_CHANNELS:
        return None
    row = w.reach(w.out) * channels
    rows = min(max(C.SLIDING_BYTES // (row * h.stride), 4), h.out)
    sums = 64 * (C.SLIDING_PIXELS + max(w.out, rows) + C.OUTPUT_SLACK)
    return int(sums + round_up(4 * rows * w.out, 64) + row * h.reach(rows) + C.BAND_SLACK)


def _winograd(x86: Set, arguments: Arguments) -> int | None:
    if not _is_3x3(arguments, 1) or arguments["groups"] > 1:
        return None
    _, h, w = conv_axes(arguments)
    channels, filters = arguments["x"].shape[-1], arguments["out"].shape[-1]
    across, down, steps = ceil_div(w.out, 4), ceil_div(h.out, 4), ceil_div(channels, 2)
    slice_steps = ceil_div(steps, ceil_div(steps, C.SLICE_STEPS))
    slices, in_vectors = ceil_div(steps, slice_steps), ceil_div(steps, x86.lanes)
    is_transformed = channels * filters <= C.MOST_TRANSFORMED
    patch = C.TERMS * in_vectors * x86.vector_bytes + 64
    rows = min(ceil_div(max(C.PATCHES_BYTES // patch, C.BAND_PATCHES), across), down)

    vectors, patches = ceil_div(filters, x86.lanes), across * down
    own = max(patches, 4) * C.TERMS * steps * (1 if x86.has_vnni else 2)
    own += 0 if is_transformed else C.FILTER_COST * steps * ceil_div(down, rows)
    own = vectors * own + C.PATCH_COST * patches * (vectors * slices + in_vectors)
    direct = vectors * h.out * w.out * 3 * ceil_div(3 * channels, 4) * (1 if x86.has_vnni else 3)
    if 8 * own >= 7 * direct:
        return None
    held = 16 * (rows * across if slices > 1 else C.WINOGRAD_ROWS)
    held += 0 if is_transformed else C.TERMS * (slice_steps + 1)
    padded = round_up((4 * rows + 2) * (4 * across + 2) * channels + C.BAND_SLACK, 64)
    return int(held * C.WINOGRAD_VECTORS * x86.vector_bytes + rows * across * (patch + 64) + padded)


def _one_row(x86: Set, arguments: Arguments) -> int | None:
    return 0 if math.prod(arguments["x"].shape[:-1]) == 1 and is_int8(arguments) else None


def kernels(x86: Set) -> tuple[Kernel, ...]:
    conv = partial(x86.kernel, "conv", caches=True, has_order=True)
    sliding = conv("conv_sliding.c", _sliding)
    return (
        *([sliding] if x86 is AVX2 else []),
        conv("conv_depthwise.c", _depthwise, wide_weights=True),
        conv("conv_winograd.c", _winograd),
        conv("conv.c", _dense, wide_weights=True),
        x86.kernel("linear", "linear_row.c", _one_row, caches=True),
        x86.kernel("linear", "linear.c", _dense, caches=True, wide_weights=True),
    )
