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


@functools.cache
def loop() -> Callable[[], object] | None:
    """A function that does `MACS` multiply-adds, or None if the host's folder has no peak.c."""
    target = resolve_target("host")
    if not (target.host and target.folder and (source := target.folder / "peak.c").is_file()):
        return None
    with tempfile.TemporaryDirectory(prefix="stagewise-") as directory:
        library = Path(directory, "peak.so")
        options = "-O2", "-shared", "-fPIC", "-x", "c", str(source), "-o", str(library)
        subprocess.run([*find_compiler(), *target.host.flags, *options], check=True)
        return functools.partial(ctypes.CDLL(str(library)).spin, ctypes.c_long(MACS))
