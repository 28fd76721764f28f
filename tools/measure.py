"""Measuring error and time."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

_BURST_SECONDS = 0.02


def sqnr(expected: Tensor, actual: Tensor) -> float:
    """The signal-to-quantization-noise ratio, in dB."""
    expected, actual = expected.detach().double(), actual.detach().double()
    noise = (actual - expected).square().sum()
    return float(10 * (expected.square().sum() / noise).log10()) if noise else float("inf")


def latencies(calls: Sequence[Callable[[], Any]], seconds: float) -> list[float]:
    """Each function's median time for one call. They take turns in short bursts, so that all
    meet the same state of the machine."""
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
