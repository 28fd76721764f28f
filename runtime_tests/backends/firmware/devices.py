"""The emulated targets as test parameters."""

from runtime_tests.support import missing
from stagewise.backends import ProgramError
from stagewise.backends.firmware.emulator import check_emulated
from stagewise.backends.firmware.machines import BOARDS
from stagewise.backends.firmware.toolchain import find_compiler

DEVICES = list(BOARDS)


def require(target):
    """Skips the test, saying what to install, if the target cannot be emulated. In CI it fails."""
    try:
        check_emulated(target)
        find_compiler(target)
    except ProgramError as error:
        missing(str(error))
