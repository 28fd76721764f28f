"""Its weight layouts, and for each kernel the calls that it takes, its scratch and its overlap."""

import math

from stagewise.backends.support.alignment import round_up
from stagewise.backends.targets.avx2 import floats, layers
from stagewise.backends.targets.avx2.sets import FOLDER, C, Set
from stagewise.backends.targets.calls import (
    any_int8,
    any_sums,
    int16_add,
    is_int8,
)
from stagewise.backends.targets.declaration import (
    Arguments,
    Kernel,
    Layer,
    Layout,
    smallest_block,
)
from stagewise.backends.targets.lanes import lane_kernels
from stagewise.backends.targets.recurrent import gates_bytes

#: The kernels rearrange any layout, so this one only has to be compact.
_BLOCKS, _DEPTH = (8, 16), 2


def layout(layer: Layer) -> Layout:
    return Layout(smallest_block(_BLOCKS, layer.channels), _DEPTH)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _matmul(x86: Set, arguments: Arguments) -> int | None:
    a, columns = arguments["a"], arguments["b"].shape[-1]
    rows, depth = a.shape[-2:]
    widened = min(rows, C.MATMUL_ROWS) * a.dtype.itemsize * (_ceil_div(depth, 32) | 1) * 64
    size = 2 * round_up(depth, 2) * round_up(columns, x86.lanes) + widened
    return int(size) if 0 < depth <= C.MOST_MATMUL_TERMS else None


def _pool(arguments: Arguments) -> int | None:
    return any_int8(arguments) if arguments["x"].shape[-1] >= 8 else None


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


def own_kernels(x86: Set) -> tuple[Kernel, ...]:
    """Those that are built for each set."""
    return (
        *layers.kernels(x86),
        *floats.kernels(x86),
        x86.kernel("matmul", "matmul.c", _matmul),
        x86.kernel("quantize", "quantize.c", lambda _, call: any_int8({"out": call["out"]})),
    )


#: The other ops have kernels of their own here, or are too rare to repay the time to build them.
_IN_LANES = ("mul", "norm", "requantize", "softmax", "table")
#: Every set runs AVX2's build of these.
SHARED = (
    Kernel(
        "add",
        FOLDER / "add.c",
        lambda call: 0 if is_int8(call) else int16_add(call),
        has_order=True,
    ),
    Kernel("mul", FOLDER / "mul.c", any_int8),
    Kernel("table", FOLDER / "table.c", any_int8),
    Kernel("avg_pool", FOLDER / "avg_pool.c", _pool),
    Kernel("max_pool", FOLDER / "max_pool.c", _pool),
    Kernel("reduce", FOLDER / "reduce.c", any_sums),
    Kernel("permute", FOLDER / "permute.c", _transpose),
    Kernel("recurrent", FOLDER / "recurrent.c", _recurrent, wide_weights=True),
    Kernel("dequantize", FOLDER / "dequantize.c", lambda call: any_int8({"x": call["x"]})),
    Kernel("float_recurrent", FOLDER / "float_recurrent.c", _gates),
    *(each for each in lane_kernels(FOLDER) if each.op in _IN_LANES),
)
