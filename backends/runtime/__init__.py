"""Stagewise's kernels inside the stock ExecuTorch runtime."""

import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stagewise.backends.ops import OPS
from stagewise.backends.runtime.build import cached_library
from stagewise.backends.support import executorch_private
from stagewise.backends.support.errors import ProgramError
from stagewise.backends.targets import host_targets

_LOADING = threading.Lock()
_GROUPS = itertools.count(1)
_OBSERVER = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class KernelRun(NamedTuple):
    #: Its symbol.
    kernel: str
    threads: int
    #: For each thread.
    scratch_bytes: int


def _library() -> ctypes.CDLL:
    """Registering an op or a host's target calls for another library."""
    return _library_of(tuple(OPS), tuple(target.name for target in host_targets()))


# Only the latest, since each library takes the place of the one before it.
@functools.lru_cache(maxsize=1)
def _library_of(ops: tuple[str, ...], targets: tuple[str, ...]) -> ctypes.CDLL:
    executorch_private.runtime()  # Its registry has to exist first.
    path = cached_library()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ProgramError(f"cannot load {path}: {error}. Delete it to have it rebuilt.") from error
    library.stagewise_kept_bytes.restype = ctypes.c_int64
    if code := library.stagewise_register_kernels():
        raise ProgramError(f"ExecuTorch refused Stagewise's kernels, with error {code:#x}.")
    return library


def register_kernels() -> None:
    """Let `executorch.runtime.Runtime` run Stagewise's files in this process.

    The first call on a machine builds the kernels. Further calls do nothing, unless an op or
    a target has been registered since.
    """
    with _LOADING:
        _library()


@contextmanager
def kept_for(method: object) -> Iterator[None]:
    """The plans and caches that this thread's runs make are freed when `method` is."""
    library, group = _library(), ctypes.c_int64(next(_GROUPS))
    weakref.finalize(method, library.stagewise_release, group).atexit = False
    library.stagewise_keep_for(group)
    try:
        yield
    finally:
        library.stagewise_keep_for(ctypes.c_int64(0))


def kept_bytes() -> int:
    """What the process holds in plans and caches, from one run of a method to the next."""
    register_kernels()
    return int(_library().stagewise_kept_bytes())


def set_threads(count: int) -> None:
    """Set the size of ExecuTorch's thread pool, which the whole process shares.

    Call it before loading any program that uses another backend's delegate.
    """
    if not isinstance(count, int) or count < 1:
        raise ProgramError(f"the thread count must be a positive integer, not {count!r}.")
    executorch_private.reset_thread_pool(count)


@contextmanager
def kernel_overrides(*, portable: bool = False, always_thread: bool = False) -> Iterator[None]:
    """For checking kernels: every op in the process runs its portable kernel, whatever the CPU
    has, or is cut across all threads, however small it is."""
    register_kernels()
    _library().stagewise_override(portable, always_thread)
    try:
        yield
    finally:
        _library().stagewise_override(False, False)


@contextmanager
def kernel_runs() -> Iterator[list[KernelRun]]:
    """For checking kernels: a list that grows with each kernel that runs in the process."""
    register_kernels()
    runs: list[KernelRun] = []
    observer = _OBSERVER(lambda name, *counts: runs.append(KernelRun(name.decode(), *counts)))
    _library().stagewise_observe(observer)
    try:
        yield runs
    finally:
        _library().stagewise_observe(None)
