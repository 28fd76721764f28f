"""The errors and warnings that Stagewise raises."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stagewise.backends.support.progress import bars_hidden

_HELD: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


class StagewiseError(Exception):
    """The base of Stagewise's errors."""


class CompileError(StagewiseError):
    """A stage cannot go on. The message gives the stage, the cause and what to do."""

    def __init__(self, stage: str, cause: str) -> None:
        super().__init__(stage, cause)
        self.stage = stage
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.stage}: {self.cause}"


class ProgramError(StagewiseError):
    """A bad file, a bad input to it, or no way to run it on this machine."""


class UsageError(StagewiseError):
    """A mistake in a command's arguments, or in a file of data or code that it names."""


class CompileWarning(UserWarning):
    """Compilation went on, but the result may not be what was meant."""


def warn(message: str) -> None:
    """A `CompileWarning` at the user's own line, however deep in a stage it arises."""
    if (held := _HELD.get()) is not None:
        held.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("stagewise.", "contextlib")):
        frame, level = frame.f_back, level + 1
    with bars_hidden():
        warnings.warn(message, CompileWarning, stacklevel=level)


@contextmanager
def holding_warnings(given_on_error: bool = False) -> Iterator[list[str]]:
    """Collect what `warn` is told, for a result that may yet be discarded."""
    held: list[str] = []
    token = _HELD.set(held)
    try:
        try:
            yield held
        finally:
            _HELD.reset(token)
    except StagewiseError:
        for message in held * given_on_error:
            warn(message)
        raise


def first_line(error: BaseException) -> str:
    """A library's error in one line; the whole of it stays reachable as `__cause__`."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
