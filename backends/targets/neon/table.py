"""Its kernels, best first, each with the calls that it takes and its scratch."""

from dataclasses import replace

from stagewise.backends.targets import movement
from stagewise.backends.targets.calls import any_sums
from stagewise.backends.targets.declaration import Arguments, Kernel
from stagewise.backends.targets.lanes import lane_kernels
from stagewise.backends.targets.neon import dense, float_layers
from stagewise.backends.targets.neon.dense import FOLDER, C
from stagewise.backends.targets.recurrent import recurrent_kernel


def _reduce(arguments: Arguments) -> int | None:
    shape = arguments["x"].shape
    is_short = list(arguments["dims"]) == [len(shape) - 1] and shape[-1] < C.LEAST_SUMMED_ROW
    return None if is_short else any_sums(arguments)


def _kernels(variant: str) -> tuple[Kernel, ...]:
    """Only those that multiply bytes differ from one instruction set to another."""
    recurrent = replace(
        recurrent_kernel(FOLDER, saturates=True),
        source=FOLDER / variant / "recurrent.c",
        symbol=dense.symbol("recurrent", variant),
    )
    return (*dense.products(variant), recurrent, float_layers.dynamic(variant), *_SHARED)


_SHARED = (
    *dense.POOLS,
    *float_layers.SHARED,
    Kernel("reduce", FOLDER / "reduce.c", _reduce),
    *lane_kernels(FOLDER),
    *movement.host_moves(FOLDER),
    *movement.resizes(FOLDER),
)
PLAIN, DOTPROD = _kernels("plain"), _kernels("")
_BY_MATRICES = (
    *dense.convolutions("i8mm", "", repacks=True),
    *dense.convolutions("i8mm", "_int16x8", repacks=True),
    dense.matmul("i8mm", 1, repacks=True),
    float_layers.dynamic("i8mm", repacks=True),
)
_REPLACED = {each.source.name for each in _BY_MATRICES}
I8MM = (*_BY_MATRICES, *(each for each in DOTPROD if each.source.name not in _REPLACED))
