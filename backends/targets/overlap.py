"""How far a kernel's result may overlap its input. See `Kernel.overlap`."""

import math

import numpy as np

from stagewise.backends.targets.declaration import Arguments


def elementwise(arguments: Arguments) -> dict[str, int]:
    """For a kernel that goes through its result in order, and reads each position first."""
    out = arguments["out"]
    return {
        name: math.prod(out.shape) * max(out.dtype.itemsize - x.dtype.itemsize, 0)
        for name in ("x", "a", "b")
        if (x := arguments.get(name)) is not None and tuple(x.shape) == tuple(out.shape)
    }


def convolution(arguments: Arguments, tile: int = 1, *, buffered: bool) -> dict[str, int]:
    """For a convolution or linear kernel that finishes its pixels in order, at most `tile` at once.

    A `buffered` one has read all that a tile needs before it writes any of it.
    """
    x, out, rank = arguments["x"], arguments["out"], len(arguments.get("kernel", ()))
    if any(gap != 1 for gap in arguments.get("input_dilation", ())):
        return {}
    # For each output pixel, a bound on the first input pixel that it or a later one reads.
    first = np.arange(math.prod(x.shape[: -1 - rank]))
    for axis in range(rank):
        size, count = x.shape[axis - 1 - rank], out.shape[axis - 1 - rank]
        starts = np.arange(count) * arguments["stride"][axis] - arguments["before"][axis]
        first = (first[:, None] * size + starts.clip(0, size - 1)).ravel()
    needed = np.minimum.accumulate(first[::-1])[::-1] * x.shape[-1] * x.dtype.itemsize
    written = np.minimum(np.arange(len(needed)) + (0 if buffered else tile), len(needed))
    return {"x": int((written * out.shape[-1] * out.dtype.itemsize - needed).max(initial=0))}


def patches(arguments: Arguments) -> dict[str, int]:
    """For one that gathers a pixel's patch (im2col), a group at a time."""
    return convolution(arguments, buffered=arguments["weight"].shape[0] == 1)
