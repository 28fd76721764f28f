"""The x86 instruction sets. A source is built once for each, after the set's header."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stagewise.backends.targets.declaration import Arguments, Kernel, read_constants

FOLDER = Path(__file__).parent
C = read_constants(FOLDER)


@dataclass(frozen=True)
class Set:
    """What its header defines."""

    name: str
    lanes: int
    panel_vectors: int
    has_vnni: bool = False

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def kernel(
        self, op: str, source: str, scratch: Callable[["Set", Arguments], int | None], **more: Any
    ) -> Kernel:
        """`scratch` is given the set too."""
        name, path = self.name.replace("-", "_"), FOLDER / source
        more = {"symbol": f"sw_{path.stem}_{name}", "primitives": FOLDER / f"{name}.h", **more}
        return Kernel(op, path, partial(scratch, self), **more)


AVX2 = Set("avx2", 8, 2)
AVX512 = Set("avx512", 16, 2)
AVX_VNNI = Set("avx-vnni", 8, 2, has_vnni=True)
AVX512_VNNI = Set("avx512-vnni", 16, 4, has_vnni=True)
