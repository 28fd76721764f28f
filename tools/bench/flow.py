"""What the benchmark needs of a compiler and its runtime."""

import importlib.util
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from torch import Tensor

from stagewise.tools.bench.native import Native
from stagewise.tools.bench.workloads import Workload


@dataclass(frozen=True)
class Runner:
    """A loaded file."""

    #: What is timed: it hands over an input that is already in the runtime's own form, runs the
    #: model and fetches the output.
    call: Callable[[], object]
    #: From one of the workload's inputs to a float output.
    predict: Callable[[Tensor], Tensor]
    #: The same file and input without Python, until the stack closes.
    native: Callable[[ExitStack], Native]


@dataclass(frozen=True)
class Flow:
    name: str
    #: The model's file, or None if this flow has none.
    build: Callable[[Workload], bytes | None]
    #: Takes the file, the input to time and the thread count.
    load: Callable[[bytes, Tensor, int], Runner]
    is_peer: bool = True
    #: False where `build` reads a published file, which has other weights and no compile time.
    compiles: bool = True
    #: The PyPI packages that it needs beyond Stagewise's own.
    packages: tuple[str, ...] = ()
    note: str = ""

    @property
    def is_installed(self) -> bool:
        return all(importlib.util.find_spec(name.replace("-", "_")) for name in self.packages)
