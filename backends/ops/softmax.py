"""Softmax and log-softmax over the last axis. Softmax takes its mask itself.

A bool mask keeps the scores where it is true. A float mask hides those where it is at or below
`MASKED`, and its other values are added at the scores' scale. A row with nothing left gives
zeros if its mask is bool or minus infinity, and equal weights otherwise.
"""

import math
from typing import Any

import torch
from torch import Tensor

from stagewise.backends.ops._composite import composite
from stagewise.backends.ops.declaration import (
    Arguments,
    Form,
    Op,
    Role,
    Tolerance,
    aten,
    same_shape,
)
from stagewise.backends.ops.match import Call, Match
from stagewise.backends.support.arithmetic import (
    INT32_MAX,
    MAX_SHIFT,
    divide_fixed_point,
    fixed_point,
    rescale,
    saturate,
)

MASKED = -1e4
#: Why an op that computes a mask stays float.
MAKES_MASK = "it makes a softmax's mask or bias, which is never quantized"

_HIDDEN, _FAR = -(2**31), 2**30
#: A mask is clamped at 2**29 units, which must be far enough to hide a score.
_LEAST_UNIT = 2.0**-24
#: 1 - 2**-f for f in [0, 1), with 15 fraction bits and alternating signs. It errs by 2e-4.
_CUBIC = (22662, 7575, 1296)


def added_by_masks(x: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """What the masks add to each score."""
    added = torch.zeros(x.shape)
    if mask is not None:
        added = added.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else added + mask
    if causal and x.dim() > 1:
        added = added.masked_fill(torch.ones(x.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return added


def in_float(x: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    added = added_by_masks(x, mask, causal)
    empty = added.isneginf().all(-1, keepdim=True)
    return (x * scale + added.masked_fill(empty, 0)).softmax(-1).masked_fill(empty, 0)


@composite(shape=lambda x, *_: x.shape)
def masked_softmax(x: Tensor, mask: Tensor | None, scale: float, causal: bool) -> Tensor:
    return in_float(x, mask, scale, causal)


def _operand(call: Call) -> str:
    return "x" if call.target is masked_softmax else "self"


def _declines(call: Call) -> str | None:
    rank = len(call.shape(_operand(call)))
    return None if rank and call.args.get("dim", -1) % rank == rank - 1 else "it has no axes"


def _arguments(match: Match) -> Arguments:
    call, x = match.call, match.inputs[_operand(match.call)]
    scale, log = x.scale * call.args.get("scale", 1), call.target is aten.log_softmax.int
    # Scores have 8 fraction bits, or fewer where a mask would not fit in such small units.
    score_shift = min(max(math.ceil(math.log2(_LEAST_UNIT * 2**8 / scale)), 0), 31)
    scale = max(scale * 2**score_shift, _LEAST_UNIT * 2**8)
    to_exponent = fixed_point(scale / math.log(2) * 2 ** (16 - 8))
    multiplier, shift = fixed_point((math.log(2) / 2**16 if log else 1) / match.output.scale)
    return {
        **{"x": x.node, "mask": call.args.get("mask"), "causal": call.args.get("causal", False)},
        **{"log": log, "mask_steps": 2**8 / scale, "score_shift": score_shift},
        **{"to_exponent": to_exponent[0], "to_exponent_shift": to_exponent[1]},
        **{"multiplier": multiplier, "shift": shift, **match.output_arguments()},
    }


def _power(exponents: Tensor) -> Tensor:
    """2**-exponent: 16 fraction bits in, 22 out."""
    fraction, drop = exponents & 0xFFFF, torch.zeros_like(exponents)
    for coefficient in reversed(_CUBIC):
        drop = fraction * (coefficient - drop) >> 16
    return (2**15 - drop) << 7 >> (exponents >> 16).clamp(max=31)


def _logarithm(total: int) -> int:
    """log2, by squaring: 22 fraction bits in, 16 out."""
    result, value = total.bit_length() - 23, total >> (total.bit_length() - 16)
    for _ in range(16):
        value = value * value >> 15
        result, value = 2 * result + (value >> 16), value >> (value >> 16)
    return result


def _factor_over(total: int, multiplier: int, shift: int) -> tuple[int, int]:
    """The fixed-point factor divided by a row's total."""
    excess = max(total.bit_length() - INT32_MAX.bit_length(), 0)
    return divide_fixed_point(multiplier, min(shift + excess, MAX_SHIFT), max(total >> excess, 1))


def _reference(
    x: Tensor,
    mask: Tensor | None,
    causal: bool,
    log: bool,
    mask_steps: float,
    to_exponent: int,
    to_exponent_shift: int,
    multiplier: int,
    shift: int,
    score_shift: int,
    **output: Any,
) -> Tensor:
    added = added_by_masks(x, mask, causal)
    # Softmax depends only on differences within a row, so the mask is taken relative to its peak.
    peaks = added.where(added > MASKED, MASKED).amax(-1, keepdim=True)
    steps = ((added - peaks) * torch.tensor(mask_steps)).nan_to_num().clamp(-(2**29), 2**29).long()
    scores = ((x.long() * 2**8 >> score_shift) + steps).where(added > MASKED, _HIDDEN)
    none = (scores == _HIDDEN).all(-1, keepdim=True)
    scores = scores.masked_fill(none & (added > -math.inf), 0)
    distances = scores.amax(-1, keepdim=True) - scores
    exponents = rescale(distances, to_exponent, to_exponent_shift).where(scores != _HIDDEN, _FAR)
    totals, rows = _power(exponents).sum(-1).flatten().tolist(), (*x.shape[:-1], 1)
    if log:
        offsets = torch.tensor([_logarithm(total) if total else 0 for total in totals])
        steps = rescale(-exponents - offsets.reshape(rows), multiplier, shift)
    else:
        factors = torch.tensor([_factor_over(total, multiplier, shift) for total in totals])
        steps = rescale(_power(exponents), *(each.reshape(rows) for each in factors.T))
    return saturate(steps, output["out_zero_point"], output["low"], output["high"])


OP = Op(
    "softmax",
    Form(
        "Tensor<int> x, Tensor<mask>? mask, bool causal, bool log, float mask_steps, "
        "int to_exponent, int to_exponent_shift, int multiplier, int shift, "
        "int out_zero_point, int low, int high, int score_shift",
        _reference,
        same_shape,
    ),
    covers={
        masked_softmax: {"x": Role.OBSERVED},
        aten.softmax.int: {"self": Role.OBSERVED},
        aten.log_softmax.int: {"self": Role.OBSERVED},
    },
    arguments=_arguments,
    declines=_declines,
    # The cubic's error shows only in int16.
    tolerance=Tolerance(steps=lambda arguments: 16 if arguments["x"].dtype == torch.int16 else 1),
    scratch=lambda arguments: 4 * arguments["x"].shape[-1],
)
