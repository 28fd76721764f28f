"""The most multiply-adds that one core can do with the instructions of Stagewise's kernels."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from stagewise.backends.runtime.build import find_compiler
from stagewise.backends.targets import resolve_target

#: What one call of the loop does: about a millisecond's work.
MACS = 96_000_000

# Twelve independent sums in registers, as in a tile, with no loads.
_AVX2 = r"""
void spin(long macs) {
  __asm__ volatile(
      "vzeroall\n"
      "1:\n"
      ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"
      "vpmaddwd %%ymm12, %%ymm13, %%ymm14\n"
      "vpaddd %%ymm14, %%ymm\\sum, %%ymm\\sum\n"
      ".endr\n"
      "sub $12 * 16, %0\n"
      "jg 1b\n"
      "vzeroupper"
      : "+r"(macs)
      :
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}
"""


@functools.cache
def loop() -> Callable[[], object] | None:
    """A function that does `MACS` multiply-adds, or None on a host without AVX2."""
    if resolve_target("host").name != "avx2":
        return None
    with tempfile.TemporaryDirectory(prefix="stagewise-") as directory:
        library = Path(directory, "peak.so")
        command = [*find_compiler(), "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)]
        subprocess.run(command, input=_AVX2, text=True, check=True)
        return functools.partial(ctypes.CDLL(str(library)).spin, ctypes.c_long(MACS))
