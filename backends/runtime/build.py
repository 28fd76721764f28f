"""Builds the host library with the system's compiler, against the installed ExecuTorch."""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stagewise.backends.errors import ProgramError
from stagewise.backends.files import cache_directory, store_in_cache
from stagewise.backends.runtime import generate
from stagewise.backends.runtime.generate import KERNELS

_GLUE = Path(__file__).resolve().parent
_FLAGS = ("-O3", "-fPIC", "-fno-trapping-math", "-ffp-contract=off", "-DNDEBUG")
#: Each instruction set's flags, best first. The glue checks the CPU before it calls one.
_INSTRUCTION_SETS = {
    **(
        {"avx2": ("-mavx2", "-mfma", "-mf16c")}
        if platform.machine().lower() in ("x86_64", "amd64")
        else {}
    ),
    **({"neon": ("-march=armv8.2-a+dotprod",)} if platform.machine() == "aarch64" else {}),
    "portable": (),
}


def find_compiler() -> list[str]:
    """The C++ compiler's command. It compiles the C kernels too."""
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    looked = f"CXX is {named[0]!r}" if named else "c++, g++ and clang++ are not on PATH"
    raise ProgramError(
        f"running a program needs a C++ compiler, to build Stagewise's kernels, and none was "
        f"found ({looked}). Install one (on Debian: apt-get install g++), or set CXX to its path. "
        "Compiling and saving a .pte work without it."
    )


def cached_library() -> Path:
    """The library for these sources, this compiler and this ExecuTorch; built if need be."""
    compiler = find_compiler()
    digest = hashlib.sha256()
    version = _run([*compiler, "--version"])
    for text in (*compiler, version, importlib.metadata.version("executorch"), str(_executorch())):
        digest.update(text.encode())
    for text in _generated().values():
        digest.update(text.encode())
    for path in sorted((*KERNELS.rglob("*.[ch]"), *_GLUE.glob("glue.*"), Path(__file__))):
        digest.update(path.read_bytes())
    library = cache_directory() / f"kernels-{digest.hexdigest()[:20]}.so"
    if not library.is_file():
        with tempfile.TemporaryDirectory(prefix="stagewise-") as directory:
            store_in_cache(library, build(Path(directory)).read_bytes())
    return library


def build(directory: Path, flags: Sequence[str] = ()) -> Path:
    """Build the library in `directory`, with any further compiler flags."""
    compiler, root = find_compiler(), _executorch()
    for name, text in _generated().items():
        (directory / name).write_text(text)
    common = [*compiler, *_FLAGS, f"-I{KERNELS}", f"-I{directory}"]
    cpp = [
        *("-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_USE_THREADPOOL"),
        *(f"-I{_GLUE}", "-isystem", str(root / "include")),
        *("-isystem", str(root / "include/executorch/runtime/core/portable_type/c10")),
    ]
    sources = {_GLUE / "glue.cpp": cpp, directory / "registration.cpp": cpp}
    for name, set_flags in _INSTRUCTION_SETS.items():
        for path in sorted((KERNELS / name).glob("*.c")):
            sources[path] = ["-x", "c", "-std=c99", *set_flags]

    def compile_one(source: Path) -> str:
        output = str(directory / f"{source.parent.name}_{source.stem}.o")
        _run([*common, *sources[source], *flags, "-c", str(source), "-o", output])
        return output

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    library = directory / "libstagewise.so"
    links = [f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}"]
    links += ["-lexecutorch", "-lexecutorch_threadpool"]
    _run([*compiler, "-shared", *flags, *objects, *links, "-o", str(library)])
    return library


def _generated() -> dict[str, str]:
    names = list(_INSTRUCTION_SETS)
    kernels = {
        op.name: [f"sw_{op.name}_{name}" for name in generate.sets_of(op, names)]
        for op in generate.kernel_ops()
    }
    return {"sw_ops.h": generate.header(kernels), "registration.cpp": generate.registration(names)}


def _executorch() -> Path:
    spec = importlib.util.find_spec("executorch.runtime")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent.parent


def _run(command: Sequence[str]) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise ProgramError(f"cannot start the C++ compiler {command[0]}: {error}") from error
    if result.returncode:
        raise ProgramError(
            "the C++ compiler could not build Stagewise's kernels.\n"
            f"{shlex.join(command)}\n{result.stderr[-4000:]}"
        )
    return result.stdout
