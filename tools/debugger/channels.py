"""A tensor channel by channel: the float model's range, the quantizer's, and the SQNR."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from stagewise.backends.format.values import ValueMapping
from stagewise.backends.ops.softmax import MASKED
from stagewise.compiler.accuracy.scores import decibels_of

_LAST_AXIS_OPS = ("linear", "matmul", "softmax", "masked_softmax", "layer_norm", "recurrent")


@dataclass(frozen=True)
class Channels:
    """Each list has an entry for each channel."""

    #: Of the model's tensor.
    axis: int
    #: The float model's least and greatest value.
    low: list[float]
    high: list[float]
    #: The range that the integers cover. Both are empty for a tensor that is float.
    kept_low: list[float]
    kept_high: list[float]
    #: Of the program's values, so with the errors of earlier layers.
    sqnr: list[float]

    @property
    def used(self) -> float:
        """The share of its range that the median channel spans, of those that vary."""
        ends = zip(self.low, self.high, self.kept_low, self.kept_high, strict=False)
        shares = [(high - low) / (top - bottom) for low, high, bottom, top in ends if low < high]
        return statistics.median(shares or [1.0])


class Grid(NamedTuple):
    """A tensor's axis of channels, and the range of each one's integers if it has any."""

    axis: int
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, tensor: Tensor, mapping: ValueMapping, op: str) -> "Grid":
        """`tensor` is in the model's terms."""
        shape = torch.atleast_1d(tensor).shape
        axis, qparams = _axis(shape, mapping, op), mapping.qparams
        factors = mapping.gains[1] if mapping.gains else [1.0] * shape[axis]
        if not qparams or len(factors) != shape[axis]:
            return cls(axis, [], [])
        low, high = (
            [(end - qparams.zero_point) * qparams.scale / x for x in factors]
            for end in (qparams.low, qparams.high)
        )
        return cls(axis, low, high)


class ChannelMeter:
    def __init__(self) -> None:
        self._grid = Grid(0, [], [])
        #: For each call: [4, channels], the least, the greatest, the signal and the noise.
        self._calls: list[Tensor] = []

    def add(self, expected: Tensor, actual: Tensor, grid: Grid) -> None:
        if not expected.is_floating_point() or not expected.numel():
            return
        expected, actual = torch.atleast_1d(expected, actual)
        self._grid, axis = grid, grid.axis
        x, y = (t.movedim(axis, 0).reshape(t.shape[axis], -1) for t in (expected, actual))
        is_data = x.isfinite() & ((x > MASKED) | ~y.isclose(x, 1e-4))
        ends = x.where(is_data, torch.inf).amin(1), x.where(is_data, -torch.inf).amax(1)
        energies = (t.where(is_data, 0).double().square().sum(1) for t in (x, y - x))
        self._calls.append(torch.stack([*(end.double() for end in ends), *energies]))

    def result(self) -> Channels | None:
        """None if the axis has no one size."""
        if len({x.shape for x in self._calls}) != 1:
            return None
        low, high, signal, noise = torch.stack(self._calls, 1)
        ends = [x.nan_to_num(0, 0, 0).tolist() for x in (low.amin(0), high.amax(0))]
        sqnr = [*map(decibels_of, signal.sum(0).tolist(), noise.sum(0).tolist())]
        return Channels(self._grid.axis, ends[0], ends[1], self._grid.low, self._grid.high, sqnr)

    @property
    def sqnr(self) -> float:
        """Of all the channels together."""
        return decibels_of(*(sum(float(x[row].sum()) for x in self._calls) for row in (2, 3)))


def _axis(shape: torch.Size, mapping: ValueMapping, op: str) -> int:
    """The one that the compiler treats as channels, where it shows that."""
    rank = len(shape)
    if mapping.gains and isinstance(mapping.gains[0], int) and -mapping.gains[0] <= rank:
        return mapping.gains[0] % rank
    if op in _LAST_AXIS_OPS:
        return rank - 1
    if mapping.axes and len(mapping.axes) == rank:
        return mapping.axes[-1]
    is_picture = rank > 3 and not shape[-1] <= 4 < shape[1]
    return 1 if is_picture or (rank == 3 and "conv" in op) else rank - 1
