"""The emulated targets as test parameters."""

import os

import pytest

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
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
