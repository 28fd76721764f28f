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
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from stagewise.backends.runtime.generate import host_files, trial_program
from stagewise.backends.support import cache
from stagewise.backends.support.errors import ProgramError
from stagewise.backends.support.progress import progress
from stagewise.backends.targets import host_targets
from stagewise.backends.targets.declaration import Host, Target

EXACT_FLOATS = ("-fno-trapping-math", "-ffp-contract=off")
_FLAGS = ("-O3", "-fPIC", "-fno-semantic-interposition", "-DNDEBUG", *EXACT_FLOATS)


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
    for text in (
        *compiler,
        version,
        # Machines may share a home folder.
        platform.machine(),
        *platform.libc_ver(),
        importlib.metadata.version("executorch"),
        str(executorch_folder()),
    ):
        digest.update(text.encode())
    digest.update(repr(host_files(_present_targets())).encode())
    digest.update(Path(__file__).read_bytes())
    name = f"kernels-{digest.hexdigest()[:20]}.so"
    if library := cache.find(name):
        return library
    with tempfile.TemporaryDirectory(prefix="stagewise-") as directory:
        return cache.store(name, build(Path(directory)).read_bytes())


def build(directory: Path, flags: Sequence[str] = ()) -> Path:
    """Build the library in `directory`, with any further compiler flags."""
    compiler = find_compiler()
    files, parts = host_files(_best_targets([*compiler, *flags], directory))
    for name, text in files.items():
        (directory / name).write_text(text, encoding="utf-8")
    common = [*compiler, *_FLAGS, *(f"-D{part.macro}" for part in parts)]
    own = {name: each for part in parts for name, each in part.files.items()}
    # The slow ones first, so that no core waits for them at the end.
    sources = {name: cpp_flags() for name in files if name.endswith(".cpp")}
    sources |= {x: ["-x", "c", "-std=c99", *own.get(x, ())] for x in files if x.endswith(".c")}

    def compile_one(name: str) -> str:
        output = str(directory / f"{name}.o")
        _run([*common, *sources[name], *flags, "-c", str(directory / name), "-o", output])
        return output

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(compile_one, name) for name in sources]
        try:
            for job in progress(as_completed(jobs), "building the kernels", "file", len(jobs)):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)
    objects = [job.result() for job in jobs]
    library = directory / "libstagewise.so"
    _run([*compiler, "-shared", *flags, *objects, *link_flags(), "-o", str(library)])
    return library


def _present_targets() -> list[Target]:
    return [x for x in host_targets(platform.machine()) if x.host and x.host.is_present()]


def _best_targets(compiler: Sequence[str], directory: Path) -> list[Target]:
    """Those that would run on this CPU. Each takes a while to build, so of the sets that share a
    folder, one is left out if a better one has all its ops."""
    best = list[Target]()
    for target in _present_targets():
        better = (x for x in best if x.folder and x.folder == target.folder)
        ops = {kernel.op for x in better for kernel in x.kernels}
        is_needed = any(kernel.op not in ops for kernel in target.kernels)
        if is_needed and target.host and _can_build(target.host, compiler, directory):
            best.append(target)
    return best


def _can_build(host: Host, compiler: Sequence[str], directory: Path) -> bool:
    """Whether the compiler and its assembler know the instruction set."""
    (source := directory / "trial.c").write_text(trial_program(host))
    try:
        _run([*compiler, *host.flags, "-x", "c", "-c", str(source), "-o", f"{source}.o"])
    except ProgramError:
        return False
    return True


def cpp_flags() -> list[str]:
    """For C++ that includes the headers of the installed ExecuTorch."""
    root = executorch_folder()
    return [
        *("-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_USE_THREADPOOL"),
        *("-isystem", str(root / "include")),
        *("-isystem", str(root / "include/executorch/runtime/core/portable_type/c10")),
    ]


def link_flags() -> list[str]:
    folder = executorch_folder() / "lib"
    libraries = "-lexecutorch", "-lexecutorch_threadpool", "-pthread"
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", *libraries]


def executorch_folder() -> Path:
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
