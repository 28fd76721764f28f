"""Measuring error and time."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_BURST_SECONDS = 0.02


def sqnr(expected: Tensor, actual: Tensor) -> float:
    """The signal-to-quantization-noise ratio, in dB."""
    expected, actual = expected.detach().double(), actual.detach().double()
    noise = (actual - expected).square().sum()
    return float(10 * (expected.square().sum() / noise).log10()) if noise else float("inf")


class Noise:
    """The error of many tensors against those expected, summed as they come."""

    def __init__(self) -> None:
        self.signal = self.noise = self.largest = 0.0

    def add(self, expected: Tensor, actual: Tensor) -> None:
        if not expected.numel():
            return
        expected, actual = expected.detach(), actual.detach()
        if not expected.is_floating_point() or not actual.is_floating_point():
            expected, actual = expected.double(), actual.double()
        error = actual - expected
        signal, noise = _energy(expected), _energy(error)
        if not math.isfinite(signal + noise):
            # Where both are masked, or both NaN, they agree.
            agree = (expected == actual) | (expected.isnan() & actual.isnan())
            error = error.double().masked_fill(agree, 0).nan_to_num(math.inf, math.inf, math.inf)
            signal, noise = _energy(expected.double().nan_to_num(0, 0, 0)), _energy(error)
        self.signal, self.noise = self.signal + signal, self.noise + noise
        self.largest = max(self.largest, *map(abs, map(float, error.aminmax())))

    @property
    def sqnr(self) -> float:
        return decibels_of(self.signal, self.noise)


def _energy(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x)) ** 2


def decibels_of(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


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
