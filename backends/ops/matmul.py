"""The product of two activations, whose leading axes broadcast."""

import math
from typing import Any

import torch
from torch import Tensor

from stagewise.backends.ops import _binary
from stagewise.backends.ops.declaration import CLAMPS, Arguments, Form, Op, aten
from stagewise.backends.ops.match import Call, Match
from stagewise.backends.support.arithmetic import (
    INT32_MAX,
    INT32_MIN,
    SPARE_BITS,
    fixed_point,
    rescale,
    round_shift,
    saturate,
)


def _declines(call: Call) -> str | None:
    return "one operand is a vector" if min(map(len, map(call.shape, _binary.ROLES))) < 2 else None


def _arguments(match: Match) -> Arguments:
    factor = match.inputs["self"].scale * match.inputs["other"].scale / match.output.scale
    narrow = min(max(-math.frexp(factor)[1] - SPARE_BITS, 0), 31) if match.output.bits > 8 else 0
    multiplier, shift = fixed_point(factor * 2**narrow)
    return _binary.operands(match) | {"narrow": narrow, "multiplier": multiplier, "shift": shift}


def _reference(
    a: Tensor,
    b: Tensor,
    a_zero_point: int,
    b_zero_point: int,
    narrow: int,
    multiplier: int,
    shift: int,
    out_zero_point: int,
    low: int,
    high: int,
) -> Tensor:
    # float64 holds every such sum exactly.
    sums = ((a.double() - a_zero_point) @ (b.double() - b_zero_point)).long()
    narrowed = round_shift(sums, narrow).clamp(INT32_MIN, INT32_MAX)
    return saturate(rescale(narrowed, multiplier, shift), out_zero_point, low, high)


def _shape(a: Tensor, b: Tensor, **_: Any) -> list[Any]:
    return [*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]


OP = Op(
    "matmul",
    Form(
        f"{_binary.OPERANDS}, int narrow, int multiplier, int shift, "
        "int out_zero_point, int low, int high",
        _reference,
        _shape,
    ),
    covers={aten.matmul.default: _binary.ROLES},
    arguments=_arguments,
    declines=_declines,
    absorbs=CLAMPS,
    activations=("a", "b"),
    macs=lambda call: call.result.numel() * call.shape(next(iter(call.args)))[-1],
)
