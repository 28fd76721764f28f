"""The host kernels as a CMake library, for a C++ application of the user's."""

import os
from pathlib import Path

from stagewise.backends.runtime.build import EXACT_FLOATS, executorch_folder
from stagewise.backends.runtime.generate import host_files
from stagewise.backends.support.generated import write_generated
from stagewise.backends.targets import host_targets

_HEAD = """\
cmake_minimum_required(VERSION 3.19)
project(stagewise_kernels C CXX)
include(CheckCSourceCompiles)
if(NOT EXECUTORCH_FOUND)
  # CMAKE_PREFIX_PATH can name another ExecuTorch than the one that Stagewise ran with.
  find_package(executorch REQUIRED HINTS [==[{executorch}]==])
endif()

# An object library, so that the linker keeps the registration, which nothing names.
add_library(stagewise_kernels OBJECT
{sources})
add_library(stagewise::kernels ALIAS stagewise_kernels)
set_target_properties(stagewise_kernels PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_compile_features(stagewise_kernels PUBLIC cxx_std_17)
target_compile_options(stagewise_kernels PRIVATE {flags})
target_compile_definitions(stagewise_kernels PUBLIC ${{EXECUTORCH_COMPILE_DEFINITIONS}})
target_include_directories(stagewise_kernels SYSTEM PUBLIC ${{EXECUTORCH_INCLUDE_DIRS}})
# For stagewise.h.
target_include_directories(stagewise_kernels INTERFACE include)
find_package(Threads REQUIRED)
target_link_libraries(stagewise_kernels PUBLIC ${{EXECUTORCH_LIBRARIES}} Threads::Threads)
"""
_REGISTER = """\
#include "stagewise.h"

// Before main, as ExecuTorch's own kernel libraries do.
[[maybe_unused]] static const int registered = stagewise_register_kernels();
"""


def write_cmake_library(directory: str | os.PathLike[str]) -> None:
    """Write the kernels' source and a CMakeLists.txt that defines `stagewise::kernels`.

    A target that links it gets ExecuTorch too, with the kernels registered at start-up.
    """
    sources, parts = host_files(host_targets())
    sources["register.cpp"] = _REGISTER
    in_parts = {name for part in parts for name in part.files}
    common = (x for x in sorted(sources) if x.endswith((".c", ".cpp")) and x not in in_parts)
    lines = [
        _HEAD.format(
            sources="\n".join(f"  source/{name}" for name in common),
            flags=" ".join(("-O3", *EXACT_FLOATS)),
            executorch=executorch_folder(),
        )
    ]
    for part in parts:
        is_machine = f'CMAKE_SYSTEM_PROCESSOR MATCHES "^({part.machines})$"'
        lines += [
            f"if({is_machine})",
            f'  set(CMAKE_REQUIRED_FLAGS "{" ".join(part.flags)}")',
            f"  check_c_source_compiles([==[{part.trial}]==] {part.macro}_COMPILES)",
            "endif()",
            f"if({is_machine} AND {part.macro}_COMPILES)",
            f"  target_compile_definitions(stagewise_kernels PRIVATE {part.macro})",
        ]
        for name, flags in part.files.items():
            lines += [
                f"  target_sources(stagewise_kernels PRIVATE source/{name})",
                f"  set_source_files_properties(source/{name} PROPERTIES",
                f'    COMPILE_OPTIONS "{";".join(flags)}")',
            ]
        lines.append("endif()\n")
    files = {f"source/{name}": text for name, text in sources.items()}
    files["include/stagewise.h"] = sources["stagewise.h"]
    files["CMakeLists.txt"] = "\n".join(lines)
    write_generated(Path(directory), files, Path(directory, "source"))
