"""Its weight layouts, and for each kernel the calls that it takes, its scratch and its overlap."""

from stagewise.backends.support.alignment import odd_lines, round_up
from stagewise.backends.targets import movement
from stagewise.backends.targets.avx2 import floats, layers
from stagewise.backends.targets.avx2.sets import FOLDER, C, Set
from stagewise.backends.targets.calls import SUMS, int16_add, is_int8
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


def _matmul(x86: Set, arguments: Arguments) -> int | None:
    a, columns = arguments["a"], arguments["b"].shape[-1]
    rows, depth = a.shape[-2:]
    widened = min(rows, C.MATMUL_ROWS) * a.dtype.itemsize * odd_lines(2 * depth)
    size = 2 * round_up(depth, 2) * round_up(columns, x86.lanes) + widened
    return int(size) if 0 < depth <= C.MOST_MATMUL_TERMS else None


def _any(x86: Set, arguments: Arguments) -> int:
    return 0


def _add(x86: Set, arguments: Arguments) -> int | None:
    return 0 if is_int8(arguments) else int16_add(arguments)


def _pool(x86: Set, arguments: Arguments) -> int | None:
    x = arguments["x"]
    return 0 if x.shape[-1] * x.dtype.itemsize >= C.LEAST_PART else None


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
        *(x86.kernel(op, f"{op}.c", _any) for op in ("quantize", "dequantize", "mul", "table")),
        *(x86.kernel(op, f"{op}.c", _pool) for op in ("avg_pool", "max_pool")),
        x86.kernel("add", "add.c", _add, has_order=True),
        x86.kernel("reduce", "reduce.c", lambda _, call: 0 if call["kind"] in SUMS else None),
    )


#: The other ops have kernels of their own here, or are too rare to repay the time to build them.
_IN_LANES = ("norm", "prelu", "reduce", "requantize", "softmax")
#: Every set runs AVX2's build of these.
SHARED = (
    Kernel("recurrent", FOLDER / "recurrent.c", _recurrent, wide_weights=True),
    Kernel("float_recurrent", FOLDER / "float_recurrent.c", _gates),
    *movement.host_moves(FOLDER),
    *movement.resizes(FOLDER),
    *(each for each in lane_kernels(FOLDER) if each.op in _IN_LANES),
)
