"""Keeps known, irrelevant library messages from users, and no others."""

import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from stagewise.backends.support.progress import STANDARD_ERROR
from stagewise.backends.support.torch_private import FakeTensor, pytree

_LOG_LINES = {
    # torchao's wheel holds CUDA libraries, which a CPU build of torch cannot load.
    "torchao": "Failed to load",
    pytree.__name__: "is an Enum subclass and is now natively supported",
    # A traceback for each shape that does not fit, which the error that follows reports.
    FakeTensor.__module__: "failed while attempting to run meta",
}
_WARNINGS = (
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"This API is experimental",
    # It warns that initial values are dropped, and `lower` keeps them.
    r"Mutation on a buffer in the model is detected",
    # `decompose` has its own warning, which leaves out caches of weights.
    r"The tensor attributes? .* assigned during export",
)


def silence_import_logs() -> None:
    for name, text in _LOG_LINES.items():

        def keep(record: logging.LogRecord, text: str = text) -> bool:
            return text not in record.getMessage()

        logging.getLogger(name).addFilter(keep)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    with warnings.catch_warnings():
        for message in _WARNINGS:
            warnings.filterwarnings("ignore", message=message)
        yield


@contextmanager
def native_lines_dropped(prefix: bytes) -> Iterator[None]:
    """Hold back standard error for a moment, then pass on the lines without this prefix."""
    with STANDARD_ERROR, tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.writelines(line for line in held if not line.startswith(prefix))
