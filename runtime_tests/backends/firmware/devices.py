"""The emulated targets as test parameters."""

from runtime_tests.support import missing
from stagewise.backends import ProgramError
from stagewise.backends.emulation.emulator import check_emulated
from stagewise.backends.emulation.toolchain import find_compiler
from stagewise.backends.targets import TARGETS

#: They share most of `neon`'s kernels, so test_neon_sets.py sweeps only the others.
NEON_VARIANTS = ["neon-plain", "neon-i8mm"]
DEVICES = [name for name, target in TARGETS.items() if target.board and name not in NEON_VARIANTS]


def require(target):
    """Skips the test, saying what to install, if the target cannot be emulated. In CI it fails."""
    try:
        check_emulated(target)
        find_compiler(target)
    except ProgramError as error:
        missing(str(error))
