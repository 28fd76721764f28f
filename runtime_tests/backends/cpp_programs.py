"""Builds a test's C++ against the glue's headers and the installed ExecuTorch."""

from pathlib import Path

from runtime_tests.support import run
from stagewise.backends.runtime import build, generate


def build_runner(source, folder):
    """`source` is beside this file. It links the host library, and becomes `folder`/runner."""
    for name, text in generate.host_files([])[0].items():
        (folder / name).write_text(text)
    run(
        *(*build.find_compiler(), "-w", *build.cpp_flags(), f"-I{folder}"),
        *(Path(__file__).with_name(source), build.cached_library(), "-o", "runner"),
        *("-Wl,--no-as-needed", *build.link_flags(), "-lexecutorch_kernels_optimized"),
        cwd=folder,
    )
