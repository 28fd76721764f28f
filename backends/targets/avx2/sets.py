"""The x86 instruction sets. A source is built once for each, after the set's header."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stagewise.backends.support.alignment import round_up
from stagewise.backends.targets.declaration import Arguments, Kernel, read_constants

FOLDER = Path(__file__).parent
C = read_constants(FOLDER)


@dataclass(frozen=True)
class Set:
    """What its header defines."""

    name: str
    lanes: int
    has_vnni: bool = False

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def shuffled_bytes(self, length: int, runs: int = 1) -> int:
        """The scratch in which a tile's rows of bytes are shuffled, which VNNI does not need."""
        if self.has_vnni or length < C.WINDOW:
            return 0
        row = runs * round_up(length, self.vector_bytes)
        return int(C.SHUFFLED_BYTES + 2 * C.MOST_TILE_ROWS * row)

    def kernel(
        self, op: str, source: str, scratch: Callable[["Set", Arguments], int | None], **more: Any
    ) -> Kernel:
        """`scratch` is given the set too."""
        name, path = self.name.replace("-", "_"), FOLDER / source
        more = {"symbol": f"sw_{path.stem}_{name}", "primitives": FOLDER / f"{name}.h", **more}
        return Kernel(op, path, partial(scratch, self), **more)


AVX2 = Set("avx2", 8)
AVX512 = Set("avx512", 16)
AVX_VNNI = Set("avx-vnni", 8, has_vnni=True)
AVX512_VNNI = Set("avx512-vnni", 16, has_vnni=True)
