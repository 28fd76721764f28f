"""The one arithmetic of every op, as docs/arithmetic.md derives it.

kernels/sw_math.h is the same in C.
"""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

INT8_MIN, INT8_MAX = -128, 127
INT16_MIN, INT16_MAX = -(2**15), 2**15 - 1
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MIN_SHIFT, MAX_SHIFT = -30, 31
#: For each width of activation: its dtype, and the most that one, less its zero point, can be.
DTYPES = {8: torch.int8, 16: torch.int16}
SPANS = {8: 256, 16: 2**15}
#: The most that a sum over int16 weights may be, with its bias. float64 holds it exactly.
WIDE_SUM_MAX = 2**50 - 1
#: How many bits finer than the result a sum stays when it is narrowed to an int32.
SPARE_BITS = 12


@dataclass(frozen=True)
class QuantParams:
    """How integers stand for real ones: `real = (q - zero_point) * scale`."""

    scale: float
    zero_point: int
    low: int = INT8_MIN
    high: int = INT8_MAX
    bits: int = 8

    @property
    def dtype(self) -> torch.dtype:
        """uint8 is for the inputs and outputs of an imported file alone."""
        return torch.uint8 if (self.bits, self.high) == (8, 255) else DTYPES[self.bits]

    @property
    def reciprocal(self) -> float:
        return float(np.float32(1.0 / self.scale))

    def quantize(self, x: Tensor) -> Tensor:
        return quantize(x, self.reciprocal, self.zero_point, self.low, self.high).to(self.dtype)

    def dequantize(self, q: Tensor) -> Tensor:
        return dequantize(q, self.scale, self.zero_point)


@dataclass(frozen=True)
class WeightType:
    """How weights are stored: as symmetric integers with scales, or as floats with none."""

    bits: int = 8
    _: KW_ONLY
    is_float: bool = False
    #: Each output channel has a scale of its own. Otherwise the tensor has one.
    per_channel: bool = True
    #: How many weights of a filter share a scale, if not all of them.
    group_size: int | None = None

    def __post_init__(self) -> None:
        if self.bits not in ((16,) if self.is_float else range(2, 17)):
            raise ValueError(f"a weight has 2 to 16 bits, or as a float 16, not {self.bits}.")

    @property
    def dtype(self) -> torch.dtype:
        """What holds one weight until `lower` packs it."""
        return torch.float16 if self.is_float else DTYPES[8 if self.bits <= 8 else 16]

    @property
    def high(self) -> int:
        """The integers lie in [-high, high]."""
        return 2 ** (self.bits - 1) - 1

    def __str__(self) -> str:
        groups = f" in groups of {self.group_size}" if self.group_size else ""
        return f"{'float' if self.is_float else 'int'}{self.bits}{groups}"


INT8_WEIGHTS, FP16_WEIGHTS = WeightType(8), WeightType(16, is_float=True)


def quantize(x: Tensor, reciprocal: float, zero_point: int, low: int, high: int) -> Tensor:
    """One fp32 multiply, round half to even, add and clamp. NaN counts as zero."""
    steps = x.to(torch.float32) * torch.tensor(reciprocal, dtype=torch.float32)
    return saturate(steps.nan_to_num(nan=0.0).round(), zero_point, low, high)


def dequantize(q: Tensor, scale: float, zero_point: int) -> Tensor:
    return (q.to(torch.float32) - zero_point) * torch.tensor(scale, dtype=torch.float32)


def saturate(steps: Tensor, zero_point: int, low: int, high: int) -> Tensor:
    """Adds the zero point, and clamps."""
    return (steps + zero_point).clamp(low, high).long()


def round_shift(values: Tensor, bits: Tensor | int) -> Tensor:
    """A right shift that rounds half up."""
    return (values + 2**bits // 2) >> bits


def interpolate(entries: Tensor, inputs: Tensor) -> Tensor:
    """A table whose entries lie evenly over the int16 range, with one more at its end."""
    bits = 17 - (len(entries) - 1).bit_length()
    at = inputs.long().clamp(INT16_MIN, INT16_MAX) - INT16_MIN
    first, second = entries[at >> bits].long(), entries[(at >> bits) + 1].long()
    return first + round_shift((second - first) * (at % 2**bits), bits)


def fixed_point(real: float) -> tuple[int, int]:
    """The multiplier and shift with `real = multiplier / 2**(31 + shift)`."""
    fraction, exponent = math.frexp(abs(real))
    multiplier, shift = round(fraction * 2**31), -exponent
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift - 1
    if multiplier == 0 or shift > MAX_SHIFT:
        multiplier, shift = round(abs(real) * 2.0 ** (31 + MAX_SHIFT)), MAX_SHIFT
    # At the least shift any non-zero sum saturates already, so a larger factor changes nothing.
    return int(math.copysign(multiplier, real)), max(shift, MIN_SHIFT)


def fixed_points(reals: Tensor) -> tuple[Tensor, Tensor]:
    """`fixed_point` of each value: int32 multipliers and int8 shifts."""
    multipliers, shifts = zip(*map(fixed_point, reals.flatten().tolist()), strict=True)
    return (
        torch.tensor(multipliers, dtype=torch.int32).reshape(reals.shape),
        torch.tensor(shifts, dtype=torch.int8).reshape(reals.shape),
    )


def rescale(sums: Tensor, multiplier: Tensor | int, shift: Tensor | int) -> Tensor:
    """`sums * multiplier / 2**(31 + shift)`, rounded once, half up."""
    multiplier, shift = torch.as_tensor(multiplier).long(), torch.as_tensor(shift).long()
    left, right = (1 - shift).clamp(min=0), shift.clamp(min=1)
    sums = (sums.long() * 2**left).clamp(INT32_MIN, INT32_MAX)
    return (sums * multiplier + 2 ** (30 + right)) >> (31 + right)


def rescale_wide(sums: Tensor, multiplier: Tensor, shift: Tensor) -> Tensor:
    """`rescale` of int64 sums. It first drops the bits that lie far below a step of the result."""
    dropped = (shift.long() - SPARE_BITS).clamp(min=0)
    return rescale((sums >> dropped).clamp(INT32_MIN, INT32_MAX), multiplier, shift - dropped)


def divide_fixed_point(multiplier: int, shift: int, count: int) -> tuple[int, int]:
    """The fixed-point factor divided by a count that may be known only at run time."""
    bits = count.bit_length() - 1
    multiplier, shift = (multiplier << bits) // count, shift + bits
    excess = max(shift - MAX_SHIFT, 0)
    return multiplier >> excess, shift - excess
