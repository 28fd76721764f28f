"""How a tensor of a later stage stands for one of the model's."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch import Tensor

from stagewise.backends.support.arithmetic import QuantParams

#: A channel's gain is a whole power of this root of two, so that a file holds it in a few bits.
GAINS_PER_OCTAVE = 8


def compact_gains(factors: Tensor) -> tuple[int | tuple[int, ...], tuple[float, ...]] | None:
    """`ValueMapping.gains`, for factors that broadcast over a tensor."""
    if bool((factors == 1).all()):
        return None
    axes = [axis for axis in range(-factors.dim(), 0) if factors.shape[axis] > 1] or [-1]
    where = axes[0] if len(axes) == 1 else tuple(factors.shape[axes[0] :])
    return where, tuple(factors.flatten().tolist())


@dataclass(frozen=True, kw_only=True)
class ValueMapping:
    #: The model's tensor that this one equals, or None for an intermediate result. It is named
    #: by module, call and op, so that two captures of one model agree.
    value: str | None = None
    #: Axis `i` of this tensor is axis `axes[i]` of that one; None for the same order.
    axes: tuple[int, ...] | None = None
    #: An axis of that tensor, from its end, and the factor by which each channel is larger here.
    #: Where the factors vary along several axes, as over heads, their shape is in the axis's place.
    gains: tuple[int | tuple[int, ...], tuple[float, ...]] | None = None
    #: An axis of that tensor, from its end, and which channels along it this one has.
    kept: tuple[int, tuple[bool, ...]] | None = None
    #: Whether it has that tensor's values in order, but in another shape.
    reshaped: bool = False
    #: How its integers stand for real values, if it is quantized.
    qparams: QuantParams | None = None

    def to_model(self, stored: Tensor) -> Tensor:
        """The model's tensor, as far as `stored` has kept it. Channels that it lacks are zero."""
        if self.qparams and not stored.is_floating_point():
            stored = self.qparams.dequantize(stored)
        if self.axes:
            stored = stored.movedim(tuple(range(len(self.axes))), self.axes)
        if self.kept:
            axis, mask = self.kept
            whole = stored.new_zeros((len(mask), *stored.movedim(axis, 0).shape[1:]))
            stored = whole.index_put_((torch.tensor(mask),), stored.movedim(axis, 0)).movedim(
                0, axis
            )
        return stored / self.factors() if self.gains else stored

    def from_model(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """The inverse: what a stage that stores this value as `dtype` would hold."""
        tensor = tensor * self.factors() if self.gains else tensor
        if self.kept:
            tensor = tensor.index_select(self.kept[0], torch.tensor(self.kept[1]).nonzero()[:, 0])
        tensor = tensor.permute(self.axes).contiguous() if self.axes else tensor
        return self.qparams.quantize(tensor) if self.qparams and tensor.dtype != dtype else tensor

    def completed(self, tensor: Tensor, other: Tensor) -> Tensor:
        """`tensor`, from `to_model`, with the channels that it lacks taken from `other`."""
        if not self.kept:
            return tensor
        return tensor.where(
            torch.tensor(self.kept[1]).reshape(-1, *[1] * (-1 - self.kept[0])), other
        )

    def factors(self) -> Tensor:
        """The gains, shaped to broadcast over the model's tensor."""
        where, factors = self.gains or (-1, (1.0,))
        shape = (-1, *[1] * (-1 - where)) if isinstance(where, int) else where
        return torch.tensor(factors).reshape(shape)

    def to_data(self) -> list[Any]:
        gains: Any = self.gains
        if gains:
            powers = (round(math.log2(each) * GAINS_PER_OCTAVE) for each in gains[1])
            gains = [gains[0], "".join(chr(ord("A") + power) for power in powers)]
        kept = self.kept and [self.kept[0], "".join("01"[each] for each in self.kept[1])]
        return [
            self.value,
            self.axes,
            gains,
            kept,
            int(self.reshaped),
            self.qparams and astuple(self.qparams),
        ]

    @staticmethod
    def fields_from_data(data: Sequence[Any]) -> dict[str, Any]:
        value, axes, gains, kept, reshaped, qparams = data
        if gains:
            powers = torch.tensor([ord(letter) - ord("A") for letter in gains[1]])
            where = gains[0] if isinstance(gains[0], int) else tuple(gains[0])
            gains = where, tuple(torch.exp2(powers / GAINS_PER_OCTAVE).tolist())
        return {
            "value": value,
            "axes": axes and tuple(axes),
            "gains": gains,
            "kept": kept and (kept[0], tuple(each == "1" for each in kept[1])),
            "reshaped": bool(reshaped),
            "qparams": qparams and QuantParams(*qparams),
        }
