"""A patch holds for the whole process while its block runs, as `torch.export`'s own do."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = inspect.getattr_static(owner, name)  # Raises if the name is gone.
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
