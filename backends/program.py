"""A compiled model: the bytes of its `.pte`, callable through the ExecuTorch runtime."""

import io
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor

from stagewise.backends.emulation.result import Emulation
from stagewise.backends.format import manifest, structure
from stagewise.backends.format.report import Report
from stagewise.backends.format.signature import Signature, TensorInfo
from stagewise.backends.runtime import kept_for, register_kernels
from stagewise.backends.support import executorch_private, files
from stagewise.backends.support.errors import ProgramError, first_line
from stagewise.backends.support.tables import table
from stagewise.backends.targets import TARGETS

if TYPE_CHECKING:
    from stagewise.backends.emulation.emulator import Emulator
    from stagewise.backends.firmware.sources import Firmware


class Program:
    def __init__(
        self, buffer: bytes, *, _rebuild: Callable[[Sequence[Any]], Any] | None = None
    ) -> None:
        """`_rebuild` makes the model's result from the flat outputs, if its classes are known."""
        if not isinstance(buffer, bytes | bytearray | memoryview):
            raise ProgramError(
                f"Program takes the bytes of a .pte, but got {type(buffer).__name__}. "
                "Program.load reads a file."
            )
        self._buffer = bytes(buffer)
        manifest.verify(self._buffer)
        try:
            self._loaded = executorch_private.runtime().load_program(self._buffer)
            (text,) = self._loaded.load_method(manifest.METHOD).execute([])
            self.manifest = manifest.Manifest.loads(text)
        except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ProgramError(f"its manifest cannot be read ({first_line(error)}).") from error
        self._rebuild = _rebuild or partial(structure.rebuild, self.signature.result)
        if "tensor" in self.signature.result:
            # The usual result, for which either would take a tenth of a small model's call.
            self._rebuild = itemgetter(self.signature.result["tensor"])
        self._forward: Any = None
        self._emulator: Emulator | None = None
        # Calls share one arena.
        self._running = threading.RLock()

    @classmethod
    def load(cls, path: files.File) -> "Program":
        """Read a `.pte`. Its checksum is verified before any native code sees it."""
        with files.loading(path) as file:
            if isinstance(file, io.BufferedReader):
                manifest.check_start(file.peek(8), os.fstat(file.fileno()).st_size)
            return cls(file.read())

    def save(self, path: files.File) -> None:
        """Write the `.pte`. If that fails, an earlier file at `path` stays whole."""
        files.save(path, self._buffer)

    @property
    def buffer(self) -> bytes:
        return self._buffer

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.signature.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.signature.outputs

    @property
    def report(self) -> Report:
        return self.manifest.report

    @property
    def target(self) -> str:
        return self.manifest.target

    @property
    def signature(self) -> Signature:
        return self.manifest.signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = self.manifest.signature.tensors_of(args, kwargs)
        with self._running:
            try:
                outputs = (self._forward or self._load_and_run)(tensors)
            except RuntimeError as error:
                # A method that failed part way cannot be run again.
                self._reload()
                raise ProgramError(
                    f"the ExecuTorch runtime could not run the program ({first_line(error)}). "
                    "Its log, above, names the op."
                ) from error
        return self._rebuild(outputs)

    def _load_and_run(self, tensors: Sequence[Tensor]) -> Any:
        if needs_kernels := self.manifest.needs_kernels:
            manifest.check_registered(self.manifest.ops)
            register_kernels()
        method = self._loaded.load_method("forward")
        largest = max((math.prod(each.shape) for each in self.outputs), default=0)
        self._forward = executorch_private.runner(method, largest)
        with kept_for(method) if needs_kernels else nullcontext():
            return self._forward(tensors)

    def bundle(self, directory: str | os.PathLike[str], name: str = "model") -> None:
        """Write the model as freestanding C99. `name` starts each of its files and symbols."""
        # Imported here, since reading a file's instructions loads ExecuTorch's exporter.
        from stagewise.backends.firmware.bundle import write_bundle

        write_bundle(self._firmware("bundle"), Path(directory), name)

    def emulate(
        self,
        /,
        *args: Any,
        compiler: str | Sequence[str] | None = None,
        time_limit: float = 120,
        wait_states: int = 0,
        **kwargs: Any,
    ) -> Emulation:
        """Run the model's firmware on its target's instruction set, under QEMU.

        `compiler` is the command of a cross GCC or Clang, and `time_limit` is in seconds.
        `wait_states` are those of a Cortex-M4's flash, for the estimate of cycles. State carries
        from one emulated call to the next, apart from that of calls on the host.
        """
        options: dict[str, Any] = {"compiler": compiler, "time_limit": time_limit}
        options["wait_states"] = wait_states
        # An input of such a name that is not given by position takes the keyword.
        by_keyword = list(self.signature.arguments)[len(args) :]
        inputs = {name: options.pop(name) for name in by_keyword if name in options}
        return self.emulator(**options)(*args, **kwargs, **inputs)

    def emulator(
        self,
        *,
        compiler: str | Sequence[str] | None = None,
        time_limit: float = 120,
        wait_states: int = 0,
    ) -> Callable[..., Emulation]:
        """`emulate` with these options, as a function that takes only the model's inputs."""
        from stagewise.backends.emulation.emulator import Emulator, check_emulated

        if not isinstance(time_limit, int | float) or not 0 < time_limit < 2**21:
            raise ProgramError(f"time_limit must be a number of seconds, not {time_limit!r}.")
        self._check_target("emulate")
        check_emulated(self.target, wait_states)

        def emulate(*args: Any, **kwargs: Any) -> Emulation:
            tensors = self.signature.tensors_of(args, kwargs)
            with self._running:
                self._emulator = self._emulator or Emulator(self._firmware("emulate"))
                result = self._emulator(tensors, compiler, time_limit, wait_states)
            return replace(result, outputs=self._rebuild(result.outputs))

        return emulate

    def _firmware(self, stage: str) -> "Firmware":
        from stagewise.backends.firmware.sources import Firmware

        manifest.check_registered(self.manifest.ops)
        self._check_target(stage)
        return Firmware.from_pte(stage, self._buffer, self.manifest)

    def _check_target(self, stage: str) -> None:
        if self.target not in TARGETS:
            raise ProgramError(
                f"cannot {stage} a program for the target {self.target}, which is not registered "
                f"in this process. {manifest.IMPORT_ADVICE}"
            )

    def reset(self) -> None:
        """Restore the model's state to its initial values, on the host and in the emulator."""
        with self._running:
            self._reload()
            if self._emulator:
                self._emulator.reset()

    def _reload(self) -> None:
        self._loaded = executorch_private.runtime().load_program(self._buffer)
        self._forward = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._buffer,)

    def __repr__(self) -> str:
        rows = [
            *self.signature.rows(),
            ("target", self.target),
            ("file", f"{len(self._buffer):,} bytes"),
            *self.report.rows(),
        ]
        return table("Program", rows)
