"""Timing several functions side by side."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

_BURST_SECONDS = 0.02
#: Long enough for a runtime's idle threads to stop spinning.
_SETTLE_SECONDS = 0.06


def latencies(calls: Sequence[Callable[[], object]], seconds: float, threads: int) -> list[float]:
    """Each function's median time for one call. They take turns in short bursts, so that all
    meet the same state of the machine."""
    if threads == 1:
        return _in_bursts(calls, seconds)
    # Each runtime has its own threads, which would take a core from the next one's burst.
    samples: list[list[float]] = [[] for _ in calls]
    while not samples[-1] or seconds > 0:
        for call, times in zip(calls, samples, strict=True):
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            times += _in_bursts([call], 0)
            seconds -= time.perf_counter() - start
    return [statistics.median(times) for times in samples]


def _in_bursts(calls: Sequence[Callable[[], Any]], seconds: float) -> list[float]:
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while not samples[-1] or time.perf_counter() < deadline:
        for call, times in zip(calls, samples, strict=True):
            call()  # The first call of a burst refills the caches.
            count, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < _BURST_SECONDS:
                call()
                count += 1
            times.append(spent / count)
    return [statistics.median(times) for times in samples]
