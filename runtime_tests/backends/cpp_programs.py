"""Builds a test's C++ against the glue's headers and the installed ExecuTorch."""

from pathlib import Path

from runtime_tests.support import run
from stagewise.backends.runtime import build, generate


def build_runner(source, folder):
    """`source` is beside this file. It links the host library, and becomes `folder`/runner."""
    root = build.executorch_folder()
    for name, text in generate.host_files([])[0].items():
        (folder / name).write_text(text)
    c10 = root / "include/executorch/runtime/core/portable_type/c10"
    run(
        *(*build.find_compiler(), "-std=c++17", "-w", "-DC10_USING_CUSTOM_GENERATED_MACROS"),
        *(f"-I{x}" for x in (folder, root / "include", c10)),
        *(Path(__file__).with_name(source), build.cached_library(), "-o", "runner", "-pthread"),
        *(f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", "-Wl,--no-as-needed"),
        *("-lexecutorch", "-lexecutorch_threadpool", "-lexecutorch_kernels_optimized"),
        cwd=folder,
    )
