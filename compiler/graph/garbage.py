"""Frees the weights of graphs that are no longer in use.

A graph refers to itself, so only a full collection frees it. Python starts one after so many new
objects, whatever their size, and by then many copies of a large model can have piled up.
"""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: Enough that a collection is a small part of what the stages spend on so many weights.
COLLECT_FROM_BYTES = 96 * 2**20

#: Results that the caller has dropped are frozen too, so after this much they are collected.
_EARLIER_BYTES = 4 * COLLECT_FROM_BYTES

#: Python's first threshold while a stage runs, in new objects.
_YOUNG_OBJECTS = 100_000

#: The bytes of weights that were ever copied, and that figure at the last collection of each kind.
_copied = _collected_at = _all_collected_at = 0


def before_copying(size: int) -> None:
    """Call it with the bytes of the weights that a new graph is about to get."""
    global _copied
    _copied += size
    _collect_if_grown(_collected_at)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """By default a stage's short-lived graphs count as old, and set off full collections. Each of
    those goes through all of torch's own objects."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


@contextmanager
def freeing_graphs() -> Iterator[None]:
    """Around several stages, whose results but the last are then dead. Meanwhile the objects that
    were there before are frozen, so that a collection does not go through all of torch's."""
    global _all_collected_at
    if _copied - _all_collected_at >= _EARLIER_BYTES:
        _all_collected_at = _copied
        gc.collect()
    start, is_frozen = _copied, gc.get_freeze_count() > 0
    if not is_frozen:
        gc.freeze()
    try:
        with collecting_rarely():
            yield
            _collect_if_grown(start)
    finally:
        if not is_frozen:
            gc.unfreeze()


def _collect_if_grown(since: int) -> None:
    global _collected_at
    if _copied - since >= COLLECT_FROM_BYTES:
        _collected_at = _copied
        gc.collect()
        # glibc would keep what was freed, in pieces that the next compile cannot all use.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
