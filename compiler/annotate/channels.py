"""What calibration learns of each channel of a tensor."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Channels:
    """What each channel of a layer's input held."""

    count: int
    low: Tensor
    high: Tensor
    total: Tensor
    squares: Tensor

    @classmethod
    def of(cls, x: Tensor, axis: int) -> "Channels":
        rows = x.movedim(axis, 0).reshape(x.shape[axis], -1)
        squares = torch.linalg.vector_norm(rows, dim=1).double().square()
        return cls(rows.shape[1], rows.amin(1), rows.amax(1), rows.sum(1).double(), squares)

    def __add__(self, other: "Channels") -> "Channels":
        return Channels(
            self.count + other.count,
            self.low.minimum(other.low),
            self.high.maximum(other.high),
            self.total + other.total,
            self.squares + other.squares,
        )
