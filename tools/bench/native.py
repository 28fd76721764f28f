"""Running a model from a C loop, so that no part of its time is Python's."""

import ctypes
import functools
import math
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagewise.backends import ProgramError
from stagewise.backends.runtime import build

#: A batch lasts so long that the one call from Python is lost in it.
_BATCH_SECONDS = 0.002


@functools.cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="stagewise-") as directory:
        source, built = str(Path(__file__).with_suffix(".cpp")), f"{directory}/native.so"
        options = "-O2", "-DNDEBUG", "-w", "-shared", "-fPIC", *build.cpp_flags()
        command = [*build.find_compiler(), *options, source, *build.link_flags(), "-o", built]
        subprocess.run(command, check=True)
        return ctypes.CDLL(built)


def call(function: Any, *arguments: Any) -> None:
    """For a C function that returns 0 when it succeeds. An integer is passed as a whole word."""
    words = (ctypes.c_ssize_t(x) if isinstance(x, int) else x for x in arguments)
    if status := function(*words):
        name = getattr(function, "__name__", "a C function")
        raise ProgramError(f"in the benchmark, {name} failed with the status {status:#x}.")


def create(function: Any, *arguments: Any) -> ctypes.c_void_p:
    """For one that gives a pointer through a further argument."""
    call(function, *arguments, ctypes.byref(result := ctypes.c_void_p()))
    return result


@dataclass(frozen=True)
class Native:
    """How to time a loaded model without Python."""

    #: It runs the model `count` times.
    call: Callable[[], object]
    count: int = 1
    #: For a runtime with no C API to loop over: a call whose time is taken off that of `call`.
    idle: Callable[[], object] | None = None


def loop(
    run: Any, arguments: Sequence[Any], output: Callable[[], ctypes.c_void_p], expected: Tensor
) -> Native:
    """`run` is the C function that runs a model once. `output` then gives its result's address,
    where there must be the same values as from Python."""
    words = (ctypes.c_void_p * 8)(*(ctypes.cast(x, ctypes.c_void_p) for x in arguments))
    repeat = functools.partial(call, library().repeat, run, words)
    repeat(1)
    found = bytearray(ctypes.string_at(output(), expected.nbytes))
    torch.testing.assert_close(torch.frombuffer(found, dtype=expected.dtype), expected.flatten())
    start = time.perf_counter()
    repeat(2)
    count = math.ceil(2 * _BATCH_SECONDS / (time.perf_counter() - start))
    # The words are only addresses, so the function holds on to what they point at.
    return Native(lambda _=arguments: repeat(count), count)  # type: ignore[misc]
