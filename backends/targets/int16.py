"""The layouts and the table entries of the kernels that kernels/sw_conv_int16.h defines."""

import math
from pathlib import Path

from stagewise.backends.targets import overlap
from stagewise.backends.targets.calls import is_depthwise
from stagewise.backends.targets.declaration import Arguments, Kernel, Layer, Layout, read_constants


class Int16Kernels:
    """Of the instruction set whose folder has `conv_int16.c`."""

    def __init__(self, folder: Path) -> None:
        self._folder, c = folder, read_constants(folder)
        #: The block and the depth, by the bytes of a weight.
        self._tiles = {1: (c.NARROW_FILTERS, c.NARROW_DEPTH), 2: (c.WIDE_FILTERS, c.WIDE_DEPTH)}

    def layout(self, layer: Layer) -> Layout:
        if layer.depthwise or layer.bits != 16:
            return Layout()
        return Layout(*self._tiles[layer.weights.dtype.itemsize], run_taps=math.prod(layer.kernel))

    @property
    def kernels(self) -> list[Kernel]:
        source, name = self._folder / "conv_int16.c", self._folder.name
        return [
            Kernel(op, source, self._scratch, overlap.patches, f"sw_{op}_int16_{name}", True)
            for op in ("conv", "linear")
        ]

    def _scratch(self, arguments: Arguments) -> int | None:
        x, weight = arguments["x"], arguments["weight"]
        _, _, runs, chunks, block, depth = weight.shape
        is_packed = runs == 1 and (block, depth) == self._tiles[weight.dtype.itemsize]
        takes = is_packed and not arguments["weight_offset"] and not is_depthwise(arguments)
        return int(2 * chunks * depth) if takes and x.dtype.itemsize == 2 else None
