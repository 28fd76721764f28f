"""The statistics of the samples whose peak lies within one power of two."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagewise.compiler.annotate.channels import Channels
from stagewise.compiler.annotate.histogram import BINS, count_bins

#: A call within a sample, and an axis of its tensor.
Described = tuple[int, int]
#: Since each torch call has a fixed cost, small samples wait for either of these totals.
BATCH_VALUES, BATCH_SAMPLES = 2**16, 32


class Octave:
    """Its values lie between `-2**exponent` and `2**exponent`."""

    def __init__(self, exponent: int) -> None:
        self.samples, self.low, self.high = 0, 0.0, 0.0
        self._exponent = exponent
        self._counts = np.zeros(BINS)
        self._channels: dict[Described, Channels] = {}
        #: The samples that are not yet counted, and what they have in common.
        self._waiting: list[Sequence[Tensor]] = []
        self._forms: list[tuple[torch.Size, torch.dtype]] = []
        self._distinct: list[int] = []
        self._described: set[Described] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Counting the samples is quicker than copying them."""
        self._count_waiting()
        return vars(self)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def counts(self) -> np.ndarray:
        """The histogram of its non-zero values."""
        self._count_waiting()
        return self._counts

    @property
    def channels(self) -> dict[Described, Channels]:
        self._count_waiting()
        return self._channels

    def add(
        self, tensors: Sequence[Tensor], low: float, high: float, described: Collection[Described]
    ) -> None:
        """One sample's tensor for each call, with their least and greatest value."""
        self.samples += 1
        self.low, self.high = min(self.low, low), max(self.high, high)
        # A view of a tensor holds no further values.
        distinct = {(x.data_ptr(), x.numel()): call for call, x in enumerate(tensors)}
        common = [(x.shape, x.dtype) for x in tensors], [*distinct.values()], set(described)
        if common != (self._forms, self._distinct, self._described):
            self._count_waiting()
            self._forms, self._distinct, self._described = common
        size = sum(map(Tensor.numel, tensors))
        if size < BATCH_VALUES:
            # The caller may write its next sample into the same memory.
            tensors = [x.clone(memory_format=torch.contiguous_format) for x in tensors]
        self._waiting.append(tensors)
        if len(self._waiting) == BATCH_SAMPLES or size * len(self._waiting) >= BATCH_VALUES:
            self._count_waiting()

    def _count_waiting(self) -> None:
        if not self._waiting:
            return
        by_call = zip(*self._waiting, strict=True)
        batches = [torch.stack(each) if len(each) > 1 else each[0][None] for each in by_call]
        self._waiting = []
        for call in self._distinct:
            self._counts += count_bins(batches[call], self._exponent)
        for key in self._described:
            found = Channels.of(batches[key[0]], key[1])
            self._channels[key] = self._channels[key] + found if key in self._channels else found
