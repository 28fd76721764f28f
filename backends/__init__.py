"""What runs a compiled model: the ops, their kernels, the file format and `Program`."""

# ruff: noqa: E402
from stagewise.backends.versions import check_versions

# Before anything imports those libraries.
check_versions()

from stagewise.backends.errors import CompileError, CompileWarning, ProgramError, StagewiseError
from stagewise.backends.firmware.emulation import Emulation, LayerCount
from stagewise.backends.program import Program
from stagewise.backends.quiet import silence_import_logs
from stagewise.backends.report import FloatOp, Report
from stagewise.backends.runtime import register_kernels, set_threads
from stagewise.backends.runtime.cmake import write_cmake_library
from stagewise.backends.signature import TensorInfo

__all__ = [
    "CompileError",
    "CompileWarning",
    "Emulation",
    "FloatOp",
    "LayerCount",
    "Program",
    "ProgramError",
    "Report",
    "StagewiseError",
    "TensorInfo",
    "register_kernels",
    "set_threads",
    "write_cmake_library",
]

silence_import_logs()
