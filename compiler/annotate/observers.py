"""The observers that choose each scale and zero point. docs/quantization.md has the method."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchao.quantization.pt2e import ObserverBase

from stagewise.backends.support.arithmetic import INT8_MAX, INT8_MIN, INT16_MAX, WeightType
from stagewise.compiler.annotate.channels import Channels
from stagewise.compiler.annotate.histogram import bin_centres
from stagewise.compiler.annotate.octave import Octave

#: Scales stay above this, so that the product of two is a normal float32.
LEAST_SCALE = 2.0**-60
#: The scale of a tensor that was always zero. It is small, since biases are stored relative to it.
_IDLE_SCALE = 2.0**-12
_STEPS = INT8_MAX - INT8_MIN

#: Samples are outliers when their peak is this many times that of all the others...
_OUTLIER_RATIO = 3.0
#: ...and they are at most this share of the samples, or just one of at least so many.
_OUTLIER_SHARE, _OUTLIER_AMONG = 0.05, 8
#: Unseen data reaches further than the samples did, so their clipping error counts extra.
_CLIP_WEIGHT = 8.0
#: How many of the greatest values tell how long the tail is.
_TAIL = 16
#: The greatest of n values is taken to fall short by this over the root of n.
_DOUBT = 2.0


#: int16 has steps to spare, so its range reaches this far past what was seen.
_WIDE_HEADROOM = 1.5


def limits_of(dtype: torch.dtype) -> tuple[torch.qscheme, int, int]:
    """An activation's qscheme, and its least and greatest integer."""
    if dtype == torch.int16:
        return torch.per_tensor_symmetric, -INT16_MAX, INT16_MAX
    return torch.per_tensor_affine, INT8_MIN, INT8_MAX


def qscheme_of(weights: WeightType) -> torch.qscheme:
    return torch.per_channel_symmetric if weights.per_channel else torch.per_tensor_symmetric


def choose_qparams(low: float, high: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The scale and zero point that cover a range, and hold zero exactly."""
    if dtype == torch.int16:
        scale = max(-low, high) * _WIDE_HEADROOM / INT16_MAX
        return torch.tensor([max(scale, LEAST_SCALE) if scale else _IDLE_SCALE]), torch.tensor([0])
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / _STEPS, LEAST_SCALE) if high > low else _IDLE_SCALE
    zero_point = min(INT8_MIN + round(-low / scale), INT8_MAX)
    return torch.tensor([scale]), torch.tensor([zero_point])


def _clipping(values: Tensor, counts: Tensor, most: float, bound: float) -> tuple[Tensor, Tensor]:
    """Candidates for the upper end of a range, and the squared error of clipping at each.

    As much data again would hold about one value past the greatest seen. It is taken to exceed
    that as the last few exceed each other, which matters when there are few values.
    """
    ends = most * 2 ** (torch.arange(12, -116, -1, dtype=torch.float64) / 20)
    ends = ends.clamp(max=bound)
    values, order = values.clamp(0, most).sort(descending=True)
    counts = counts[order]
    clipped = int((values > ends.min()).sum())
    squares = (values[:clipped] - ends[:, None]).clamp_(min=0).square_()
    error = _CLIP_WEIGHT * (squares @ counts[:clipped])
    tail = (counts.cumsum(0).clamp(max=_TAIL)).diff(prepend=counts.new_zeros(1))
    excess = float((values - values[tail > 0][-1]) @ tail / tail.sum())
    if excess > 0:
        error += 2 * excess**2 * ((most - ends).clamp(max=0) / excess).exp()
    return ends, error


class RangeObserver(ObserverBase):
    """Sets aside outlying samples, then takes the range with the least squared error.

    Each octave of sample peaks has its own histogram. So nothing is ever re-binned, the order of
    the samples does not matter, and memory does not grow with their number.
    """

    def __init__(self, dtype: torch.dtype = torch.int8, **_: Any) -> None:
        super().__init__(dtype)
        self.qscheme, self.quant_min, self.quant_max = limits_of(dtype)
        #: A shared observer sees several tensors of each sample.
        self.calls_per_sample = 1
        #: The calls within a sample, each with an axis, whose channels are to be described.
        self.described: set[tuple[int, int]] = set()
        self.samples = 0
        self.is_finite = True
        self.drops_outliers = False
        #: The widest range that each call within a sample has seen.
        self.spans: dict[int, float] = {}
        #: Each call's least and greatest value in any sample, with zero between them.
        self.extents: dict[int, tuple[float, float]] = {}
        #: Each call's sum of squares, if it shares the scale, and its number of values.
        self._totals: dict[int, tuple[float, int]] = {}
        #: What was asked for in place of the calibrated range, and the bounds on that one.
        self._range: tuple[float, float] | None = None
        self.bounds = -math.inf, math.inf
        self._fixed: tuple[float, int] | None = None
        self._pending: list[Tensor] = []
        self._octaves: dict[int, Octave] = {}
        self._chosen: dict[bool, tuple[float, float]] = {}

    def forward(self, x: Tensor) -> Tensor:
        self._pending.append(x.detach())
        if len(self._pending) == self.calls_per_sample:
            tensors = self._pending.copy()
            self._pending.clear()
            self._record(tensors)
        return x

    def _record(self, tensors: list[Tensor]) -> None:
        self.samples += 1
        self._chosen.clear()
        ranges = [[float(end) for end in torch.aminmax(x)] if x.numel() else [0.0] for x in tensors]
        ends = [0.0, *itertools.chain(*ranges)]
        for call, own in enumerate(ranges):
            self.spans[call] = max(self.spans.get(call, 0), max(*own, 0) - min(*own, 0))
            seen = *own, *self.extents.get(call, [0.0])
            self.extents[call] = min(seen), max(seen)
            squares, count = self._totals.get(call, (0.0, 0))
            norm = float(torch.linalg.vector_norm(tensors[call])) if len(tensors) > 1 else 0.0
            self._totals[call] = squares + norm * norm, count + tensors[call].numel()
        if not all(map(math.isfinite, ends)):
            self.is_finite = False
            return
        low, high = min(ends), max(ends)
        if max(-low, high) < LEAST_SCALE:
            return
        exponent = math.frexp(max(-low, high))[1]
        if exponent not in self._octaves:
            self._octaves[exponent] = Octave(exponent)
        self._octaves[exponent].add(tensors, low, high, self.described)

    def channels(self, call: int, axis: int) -> Channels | None:
        """Over the typical samples."""
        key = call, axis
        found = [
            each.channels[key] for each in self._typical_octaves().values() if key in each.channels
        ]
        return functools.reduce(operator.add, found) if found else None

    @property
    def is_idle(self) -> bool:
        """Whether it has seen nothing but zeros."""
        return bool(self.samples) and not self._octaves

    @property
    def outliers(self) -> int:
        """How many samples are set aside."""
        typical = self._typical_octaves()
        return sum(each.samples for key, each in self._octaves.items() if key not in typical)

    @property
    def typical_peak(self) -> float:
        return max((octave.peak for octave in self._typical_octaves().values()), default=0.0)

    def _typical_octaves(self) -> dict[int, Octave]:
        exponents = sorted(self._octaves)
        octaves = [self._octaves[exponent] for exponent in exponents]
        count = sum(octave.samples for octave in octaves) * (
            self.drops_outliers and self.dtype == torch.int8
        )
        allowed = max(_OUTLIER_SHARE * count, count >= _OUTLIER_AMONG)
        for kept in range(1, len(octaves)):
            is_few = sum(octave.samples for octave in octaves[kept:]) <= allowed
            if is_few and octaves[kept].peak > _OUTLIER_RATIO * octaves[kept - 1].peak:
                return dict(zip(exponents[:kept], octaves, strict=False))
        return dict(zip(exponents, octaves, strict=True))

    def _histogram(self) -> tuple[Tensor, Tensor]:
        """The middle of each bin that has values, and their number."""
        octaves = self._typical_octaves()
        counts = np.concatenate([octave.counts for octave in octaves.values()])
        values = np.concatenate([bin_centres(exponent) for exponent in octaves])
        return torch.tensor(values[counts > 0]), torch.tensor(counts[counts > 0])

    def widest_gap(self) -> tuple[float, float]:
        """The ends of the longest stretch with no value in it, and not zero either."""
        values = (
            torch.cat((self._histogram()[0] if self._octaves else torch.zeros(1), torch.zeros(1)))
            .sort()
            .values
        )
        start = int(values.diff().argmax())
        return float(values[start]), float(values[start + 1])

    def _choose_range(self) -> tuple[float, float]:
        octaves = self._typical_octaves()
        if not octaves:
            return 0.0, 0.0
        low, high = min(o.low for o in octaves.values()), max(o.high for o in octaves.values())
        low, high = max(low, self.bounds[0]), min(high, self.bounds[1])
        if self.dtype == torch.int16:
            return low, high
        values, counts = self._histogram()
        lows, below = _clipping(-values, counts, -low, -self.bounds[0])
        highs, above = _clipping(values, counts, high, self.bounds[1])
        rounding = ((highs + lows[:, None]) / _STEPS).square() / 12 * counts.sum()
        best = int((rounding + below[:, None] + above).argmin())
        return -float(lows[best // len(highs)]), float(highs[best % len(highs)])

    @property
    def step(self) -> float:
        return float(self.calculate_qparams()[0])

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that its integers stand for."""
        scale, zero_point = (each.item() for each in self.calculate_qparams())
        return (self.quant_min - zero_point) * scale, (self.quant_max - zero_point) * scale

    def share_under(self, peak: float) -> float:
        """Of the samples that are not all zero."""
        counts = [(each.samples, each.peak < peak) for each in self._octaves.values()]
        return sum(n * is_under for n, is_under in counts) / max(sum(n for n, _ in counts), 1)

    def fix(self, step: float, zero_point: int) -> None:
        """For values that are integers times `step` already. All of the type's are then used."""
        self._fixed, self.quant_min = (step, zero_point), torch.iinfo(self.dtype).min
        self.drops_outliers = False

    @property
    def is_fixed(self) -> bool:
        return self._fixed is not None

    def level(self, call: int) -> float:
        """The RMS level of one of the tensors that it sees."""
        squares, count = self._totals.get(call, (0.0, 0))
        if self.calls_per_sample == 1 and self._octaves:
            values, counts = self._histogram()
            squares = float(values.square() @ counts)
        return math.sqrt(squares / max(count, 1))

    def count(self, call: int) -> int:
        return self._totals.get(call, (0.0, 0))[1]

    def reach(self, calls: Iterable[int]) -> tuple[float, float]:
        """A range for these calls alone. It is wider than theirs if they had few values."""
        ends = [0.0]
        for call in (each for each in calls if each in self.extents):
            room = 1 + _DOUBT / math.sqrt(max(self._totals[call][1], _TAIL))
            ends += [end * room for end in self.extents[call]]
        return min(ends), max(ends)

    def spanning(self, low: float, high: float) -> "RangeObserver":
        """A copy with this range."""
        result = copy.copy(self)
        result._range = low, high
        return result

    def within(self, low: float, high: float) -> "RangeObserver":
        """A copy that gives up the values outside these bounds."""
        result = copy.copy(self)
        result.bounds, result._chosen = (min(low, 0.0), max(high, 0.0)), {}
        result._range = self._range and (max(self._range[0], low), min(self._range[1], high))
        return result

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        if self._range:
            return choose_qparams(*self._range, self.dtype)
        if self._fixed:
            return torch.tensor(self._fixed[:1]), torch.tensor(self._fixed[1:])
        if self.drops_outliers not in self._chosen:
            self._chosen[self.drops_outliers] = self._choose_range()
        return choose_qparams(*self._chosen[self.drops_outliers], self.dtype)


class WeightObserver(ObserverBase):
    """Symmetric, over the latest weight's whole range: one scale, or one along `ch_axis`."""

    def __init__(self, weights: WeightType, axis: int, **_: Any) -> None:
        super().__init__(weights.dtype)
        self.qscheme, self.ch_axis = qscheme_of(weights), axis
        self.quant_min, self.quant_max = -weights.high, weights.high
        self._weight = torch.zeros(1, 1)
        #: Weights that are rounded already keep their scales, whatever their peaks now are.
        self.least_scales = torch.tensor(LEAST_SCALE)

    def forward(self, weight: Tensor) -> Tensor:
        self._weight = weight.detach()
        return weight

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        channels = self._weight.abs().movedim(self.ch_axis, 0)
        peaks = channels.reshape(len(channels), -1).amax(1)
        if self.qscheme == torch.per_tensor_symmetric:
            peaks = peaks.amax(0, keepdim=True)
        scales = (peaks / self.quant_max).maximum(self.least_scales)
        return scales, torch.zeros(len(scales), dtype=torch.int64)


class HalfObserver(ObserverBase):
    """Marks a weight that `convert` stores as fp16. It has no parameters to choose."""

    def __init__(self, **_: Any) -> None:
        super().__init__(torch.float16)

    def forward(self, weight: Tensor) -> Tensor:
        return weight

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        return torch.ones(1), torch.zeros(1, dtype=torch.int64)
