"""AArch64, on a host or in firmware: plain NEON, with dot products, and with i8mm too.

All three have one layout, so a host runs a file for any of them on the best that its CPU has."""

from collections.abc import Sequence
from dataclasses import replace

from stagewise.backends.targets import qemu
from stagewise.backends.targets.declaration import Board, Costs, Host, Kernel, Target, Toolchain
from stagewise.backends.targets.neon import cpu, float_layers, table
from stagewise.backends.targets.neon.dense import FOLDER, layout

_PLAIN = Host("aarch64|arm64", ("-march=armv8-a",))
_DOTPROD = replace(
    _PLAIN, flags=("-march=armv8.2-a+dotprod",), probe=FOLDER / "cpu.c", is_present=cpu.has_dotprod
)
_I8MM = replace(
    _PLAIN,
    flags=("-march=armv8.2-a+dotprod+i8mm",),
    probe=FOLDER / "i8mm" / "cpu.c",
    is_present=cpu.has_i8mm,
)
#: Instructions for each product, under the integer schemes.
_PRODUCTS = {
    "neon-plain": (0.24, 0.48, 0.56),
    "neon": (0.094, 0.19, 0.47),
    "neon-i8mm": (0.066, 0.13, 0.47),
}


def _target(name: str, kernels: Sequence[Kernel], host: Host, zig_cpu: str, core: str) -> Target:
    board = Board(
        Toolchain(
            " ".join(host.flags), "aarch64-none-elf", zig=("aarch64-freestanding-none", zig_cpu)
        ),
        (FOLDER / "board.c", qemu.SEMIHOSTING),
        code=(0x40200000, 4 << 20),
        data=(0x40600000, 256 << 20),
        emulator=f"qemu-system-aarch64 -M virt -cpu {core} -m 512 -icount shift=4 "
        + qemu.SEMIHOSTED,
        package="qemu-system-arm",
    )
    costs = Costs(product=(*_PRODUCTS[name], 2.0), value=(2.9, 3, 3, 1.3))
    return Target(
        name,
        layout,
        kernels,
        host=host,
        board=board,
        moves=FOLDER / "moves.h",
        costs=costs,
        float_layout=float_layers.LAYOUT,
    )


#: A host prefers the later ones, and builds a file that several share with the flags of the first.
TARGETS = (
    _target("neon-plain", table.PLAIN, _PLAIN, "generic", "cortex-a72"),
    _target("neon", table.DOTPROD, _DOTPROD, "generic+v8_2a+dotprod", "cortex-a76"),
    _target("neon-i8mm", table.I8MM, _I8MM, "generic+v8_2a+dotprod+i8mm", "max"),
)
