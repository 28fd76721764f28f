"""What an instruction set declares. `lower` and the firmware generator read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

#: A call's arguments in the op's kernel form, and its result as `out`. A tensor is there for its
#: `shape` and `dtype` alone.
Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Layer:
    """A convolution, or over no axes a linear layer, as far as its layout depends on it."""

    #: Output channels of one group. A depthwise layer counts as one group.
    channels: int
    #: Input channels of one filter.
    group_in: int
    groups: int = 1
    depthwise: bool = False
    kernel: Sequence[int] = ()
    stride: Sequence[int] = ()
    dilation: Sequence[int] = ()
    #: How often each filter is applied, at the largest shapes.
    pixels: int = 1
    #: The width of its activations.
    bits: int = 8


@dataclass(frozen=True)
class Layout:
    """The parameters of the blocked layout in ops/_packing.py."""

    block: int = 1
    depth: int = 1
    #: The taps in one run. By default, as many as are adjacent in the input.
    run_taps: int | None = None
    #: 128 stores each weight as an unsigned byte, 128 above its value.
    weight_offset: int = 0


@dataclass(frozen=True)
class Kernel:
    """The functions `sw_<name>_<folder>` and `sw_<name>_<folder>_plan`, which take the parameters
    of `op`, in kernels/<folder>/<name>.c."""

    folder: str
    name: str
    op: str
    #: The bytes of scratch that a call needs, or None if the kernel does not take it.
    scratch: Callable[[Arguments], int | None] = lambda arguments: 0
    #: For each input that the result may overwrite, on one thread: by how many bytes, at least,
    #: the result must start before that input. 0 is in place.
    leads: Callable[[Arguments], Mapping[str, int]] = lambda arguments: {}

    @property
    def symbol(self) -> str:
        return f"sw_{self.name}_{self.folder}"


def smallest_block(blocks: Sequence[int], channels: int) -> int:
    """The first of the ascending `blocks` that holds all the channels, or else the last."""
    return next((block for block in blocks if block >= channels), blocks[-1])
