"""Xtensa's base instruction set, on the portable kernels."""

from pathlib import Path

from stagewise.backends.targets import qemu
from stagewise.backends.targets.declaration import Board, Costs, Target, Toolchain

_HERE = Path(__file__).parent

_BOARD = Board(
    Toolchain(
        "-mlongcalls -mtext-section-literals",
        "xtensa-none-elf",
        compiler="xtensa-lx106-elf-gcc",
        package="gcc-xtensa-lx106",
    ),
    (_HERE / "board.c", _HERE / "soft_arithmetic.c"),
    code=(0x40000000, 2 << 20),
    data=(0x60000000, 128 << 20),
    emulator=f"qemu-system-xtensa -M sim -cpu lx106 -icount shift=7 {qemu.HEADLESS} -semihosting "
    "-device loader,file={elf},cpu-num=0",
    package="qemu-system-misc",
    ticks=5.12,
)
TARGETS = (
    Target(
        "xtensa",
        bare_metal=True,
        board=_BOARD,
        costs=Costs(product=(10, 10.5, 10, 320), value=(20, 25, 25, 160)),
    ),
)
