"""What a target declares. `lower`, the host's glue, the firmware and the emulator all read it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from stagewise.backends.support.arithmetic import INT8_WEIGHTS, WeightType

#: A call's arguments in the op's kernel form, and its result as `out`. A tensor is there for its
#: `shape` and `dtype` alone.
Arguments = Mapping[str, Any]
#: The most bytes by which a model's firmware may outgrow its weights, to be faster.
SPARE_FLASH = 96 << 10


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
    weights: WeightType = INT8_WEIGHTS
    #: The most that its layout's `extra_flash` may be.
    spare_flash: int = SPARE_FLASH


@dataclass(frozen=True)
class Layout:
    """The parameters of the blocked layout in ops/_packing.py."""

    block: int = 1
    depth: int = 1
    #: The taps in one run. By default, as many as are adjacent in the input.
    run_taps: int | None = None
    #: 128 stores each weight as an unsigned byte, 128 above its value.
    weight_offset: int = 0
    #: The bytes that firmware adds, if this layout selects a kernel that expands its weights.
    extra_flash: int = 0


@dataclass(frozen=True)
class Kernel:
    """Two C functions that take an op's parameters: `<symbol>` and `<symbol>_plan`."""

    #: The op's name.
    op: str
    source: Path
    #: The bytes of scratch that a call needs, or None if the kernel does not take it.
    scratch: Callable[[Arguments], int | None] = lambda arguments: 0
    #: For each input that the result may overwrite, on one thread: by how many bytes, at least,
    #: the result must start before that input. 0 is in place.
    overlap: Callable[[Arguments], Mapping[str, int]] = lambda arguments: {}
    #: By default `sw_<file>_<folder>`.
    symbol: str = ""
    #: It is offered calls with int16 weights too.
    wide_weights: bool = False
    #: In firmware, other contents for some of a call's constants, such as weights in the form that
    #: this kernel reads fastest. It is given the constants' values, and C sees their first shapes.
    prepare: Callable[[Arguments], Mapping[str, Tensor]] | None = None
    #: It is faster with more scratch than it needs. In firmware it gets the largest gap that the
    #: arena has at the time, and `prepare` is told how much that is, as `scratch_bytes`.
    takes_spare_scratch: bool = False
    #: In firmware, whether a call that it takes has constants that suit it. If not, the call goes
    #: on to the next kernel.
    suits: Callable[[Arguments], bool] | None = None
    #: For an op that only moves values, on a bare-metal target: a bundle has no such functions,
    #: but calls of the primitives in `source`, which becomes the target's `moves`.
    is_generated: bool = False
    #: For a source that several instruction sets share: the header of this set's primitives. The
    #: source is compiled after it, and names its functions `SW_KERNEL`, `SW_PLAN` and `SW_CACHE`.
    primitives: Path | None = None
    #: For a `host_only` target: a third function, `<symbol>_cache`, rearranges a call's constants
    #: once, and the kernel is given the result in each run. See kernels/sw_kernel.h.
    caches: bool = False
    #: For a host: `<symbol>_order`, or `SW_ORDER`, says which pixels its items write, so that it
    #: can run in a pair of layers. See kernels/sw_kernel.h.
    has_order: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "primitives", self.primitives and Path(self.primitives).absolute())
        object.__setattr__(self, "source", source := Path(self.source).absolute())
        object.__setattr__(self, "symbol", self.symbol or f"sw_{source.stem}_{source.parent.name}")


@dataclass(frozen=True)
class Host:
    """The CPUs on which the ExecuTorch runtime calls a target's kernels."""

    #: A pattern for `platform.machine()`, and for CMake's CMAKE_SYSTEM_PROCESSOR.
    machines: str
    #: For its kernels alone.
    flags: Sequence[str] = ()
    #: A C file, built without those flags, whose `int sw_cpu_has_<target>(void)` says whether
    #: the CPU can run the kernels. With none, every such machine can.
    probe: Path | None = None
    #: The same question in Python, for `target="host"`, which must work with no C compiler.
    is_present: Callable[[], bool] = lambda: True
    #: A line of assembly that only an assembler which knows the set accepts. A build leaves the
    #: kernels out if it, or the flags, are refused.
    instruction: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "probe", self.probe and Path(self.probe).absolute())


@dataclass(frozen=True)
class Toolchain:
    """How to cross-compile for a core."""

    #: For GCC or Clang, and the triple that Clang needs besides.
    flags: str
    triple: str
    #: The triple and the CPU for `zig cc`, which is then the default compiler.
    zig: tuple[str, str] | None = None
    #: Otherwise the default compiler's command, and the Debian package that has it.
    compiler: str = ""
    package: str = ""


@dataclass(frozen=True)
class Timing:
    """A core's cycle model."""

    #: What it assumes, for whoever reads its figures.
    summary: str
    #: For a core that runs Thumb-2, C that prices each instruction for emulation/tracing/plugin.c.
    #: With none, each unit that the board counts is one cycle.
    source: Path | None = None
    #: It takes the wait states of flash.
    has_flash: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source and Path(self.source).absolute())

    def describe(self, wait_states: int) -> str:
        flash = f", with {wait_states or 'no'} flash wait state{'s' * (wait_states != 1)}"
        return self.summary + flash * self.has_flash


@dataclass(frozen=True)
class Board:
    """An emulated machine."""

    toolchain: Toolchain
    #: The C files that implement emulation/boards/board.h.
    sources: Sequence[Path]
    #: The address of code and its room, then the same for weights and data.
    code: tuple[int, int]
    data: tuple[int, int]
    #: The emulator's command, with `{elf}` for the image, and the Debian package that has it.
    emulator: str
    package: str
    #: The counter's ticks for each instruction.
    ticks: float = 1
    defines: str = ""
    #: What it counts.
    unit: str = "instructions"
    timing: Timing | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", [Path(each).absolute() for each in self.sources])


@dataclass(frozen=True)
class Costs:
    """Relative times, by which `min_sqnr` picks the layers to widen. Each has four: for int8, for
    int16 with int8 weights, for int16 and for float."""

    #: Of one multiply-accumulate.
    product: Sequence[float] = (1, 2, 3, 6)
    #: Of each value of a layer's result.
    value: Sequence[float] = (8, 12, 12, 24)


@dataclass(frozen=True)
class Target:
    name: str
    #: How to pack a layer's weights. The portable kernels read every layout.
    layout: Callable[[Layer], Layout] = lambda layer: Layout()
    #: Best first. A call goes to the first that takes it, or else to its op's portable kernel.
    kernels: Sequence[Kernel] = ()
    #: C files that the kernels call, besides one another.
    sources: Sequence[Path] = ()
    #: It runs firmware only, so it has no float kernels and no dynamic shapes.
    bare_metal: bool = False
    #: Its kernels run in the ExecuTorch runtime only, so its firmware is portable C.
    host_only: bool = False
    #: In firmware: of the arena, of scratch and of each packed weight.
    alignment: int = 16
    #: Removing channels leaves a multiple of this many.
    channel_multiple: int = 8
    #: For layers with float activations.
    float_layout: Layout = field(default_factory=Layout)
    host: Host | None = None
    board: Board | None = None
    #: Where the benchmark finds its `bench.json` and `peak.c`, if it has them.
    folder: Path | None = None
    costs: Costs = Costs()
    #: A header with the primitives of kernels/sw_moves.h: by default that of its generated kernels.
    #: With none, firmware copies by `memcpy`.
    moves: Path | None = None
    #: A header with the vectors of firmware/vector_loops.py. With none, generated loops are scalar.
    loop_vectors: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", [Path(each).absolute() for each in self.sources])
        moves = self.moves or next((x.source for x in self.kernels if x.is_generated), None)
        for name, path in (("moves", moves), ("loop_vectors", self.loop_vectors)):
            object.__setattr__(self, name, path and Path(path).absolute())

    @property
    def identifier(self) -> str:
        """Its name in C."""
        return self.name.replace("-", "_")

    @property
    def firmware_kernels(self) -> Sequence[Kernel]:
        return () if self.host_only else self.kernels


def read_constants(folder: Path) -> SimpleNamespace:
    """The integers that a folder's C names by `#define` or `enum`, so that Python repeats none."""
    text = "".join(path.read_text() for path in folder.glob("*.[ch]"))
    found = {
        *re.findall(r"^#define ([A-Z]\w*) (\d+)$", text, re.MULTILINE),
        *re.findall(r"\b([A-Z][A-Z_0-9]*) = (\d+)(?=,|\s*\})", text),
    }
    names = [name for name, _ in found]
    # A name that two files define differently is left out, so that using it fails.
    return SimpleNamespace(**{name: int(value) for name, value in found if names.count(name) == 1})


def smallest_block(blocks: Sequence[int], channels: int) -> int:
    """The first of the ascending `blocks` that holds all the channels, or else the last."""
    return next((block for block in blocks if block >= channels), blocks[-1])
