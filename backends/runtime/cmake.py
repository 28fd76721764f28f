"""The host kernels as a CMake library, for a C++ application of the user's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from stagewise.backends.generated import write_generated
from stagewise.backends.runtime import generate
from stagewise.backends.runtime.build import EXACT_FLOATS, GLUE, PROCESSORS, executorch_folder

_HEAD = """\
cmake_minimum_required(VERSION 3.19)
project(stagewise_kernels C CXX)
if(NOT EXECUTORCH_FOUND)
  # CMAKE_PREFIX_PATH can name another ExecuTorch than the one that Stagewise ran with.
  find_package(executorch REQUIRED HINTS [==[{executorch}]==])
endif()

# An object library, so that the linker keeps the registration, which nothing names.
add_library(stagewise_kernels OBJECT source/glue.cpp source/register.cpp)
add_library(stagewise::kernels ALIAS stagewise_kernels)
set_target_properties(stagewise_kernels PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_compile_features(stagewise_kernels PUBLIC cxx_std_17)
target_compile_options(stagewise_kernels PRIVATE {flags})
target_compile_definitions(stagewise_kernels PUBLIC ${{EXECUTORCH_COMPILE_DEFINITIONS}})
target_include_directories(stagewise_kernels SYSTEM PUBLIC ${{EXECUTORCH_INCLUDE_DIRS}})
target_include_directories(stagewise_kernels PRIVATE source source/kernels)
target_link_libraries(stagewise_kernels PUBLIC ${{EXECUTORCH_LIBRARIES}})
"""
_REGISTER = """\
#include "glue.h"

// Before main, as ExecuTorch's own kernel libraries do.
[[maybe_unused]] static const int registered = stagewise_register_kernels();
"""


def write_cmake_library(directory: str | os.PathLike[str]) -> None:
    """Write the kernels' source and a CMakeLists.txt that defines `stagewise::kernels`.

    A target that links it gets ExecuTorch too, with the kernels registered at start-up.
    """
    files = {"source/register.cpp": _REGISTER}
    for path in (*GLUE.glob("*.h"), *GLUE.glob("*.cpp")):
        files[f"source/{path.name}"] = path.read_text()
    host_sets = {name for sets in PROCESSORS.values() for name in sets}
    for path in generate.KERNELS.rglob("*.[ch]"):
        if path.parent == generate.KERNELS or path.parent.name in host_sets:
            files[f"source/{path.relative_to(generate.KERNELS.parent)}"] = path.read_text()
    lines = [_HEAD.format(flags=" ".join(("-O3", *EXACT_FLOATS)), executorch=executorch_folder())]
    for index, (pattern, sets) in enumerate(PROCESSORS.items()):
        folder = f"source/generated/{next(iter(sets))}"
        files |= {
            f"{folder}/{name}": text for name, text in generate.host_files(list(sets)).items()
        }
        lines.append(
            f'{"elseif" if index else "if"}(CMAKE_SYSTEM_PROCESSOR MATCHES "^({pattern})$")'
        )
        lines += _for_processor(folder, sets, sorted(files))
    files["CMakeLists.txt"] = "\n".join([*lines, "endif()\n"])
    write_generated(Path(directory), files, Path(directory, "source"))


def _for_processor(
    folder: str, sets: Mapping[str, Sequence[str]], files: Sequence[str]
) -> list[str]:
    lines = [
        f"  target_include_directories(stagewise_kernels PRIVATE {folder})",
        f"  target_sources(stagewise_kernels PRIVATE {folder}/registration.cpp)",
    ]
    for name, flags in sets.items():
        sources = [x for x in files if x.startswith(f"source/kernels/{name}/") and x.endswith(".c")]
        lines += [
            "\n    ".join(["  set(sources", *sources]) + ")",
            "  target_sources(stagewise_kernels PRIVATE ${sources})",
            "  set_source_files_properties(${sources} PROPERTIES",
            f'    COMPILE_OPTIONS "{";".join(flags)}")',
        ]
    return lines
