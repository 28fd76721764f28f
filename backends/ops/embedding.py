"""Rows of an integer table, each with its own scale, brought to the result's."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from stagewise.backends.ops.declaration import INTEGER_WEIGHTS, Arguments, Form, Op, Role, aten
from stagewise.backends.ops.match import Match
from stagewise.backends.support.arithmetic import fixed_points, rescale, saturate


def lookup_shape(x: Tensor, weight: Tensor, **_: Any) -> list[Any]:
    return [*x.shape, weight.shape[1]]


def _arguments(match: Match) -> Arguments:
    multiplier, shift = fixed_points(match.filters.scales.double() / match.output.scale)
    return {
        "x": match.call["indices"],
        "weight": match.filters.values,
        "multiplier": multiplier,
        "shift": shift,
        "bits": match.output.bits,
        **match.output_arguments(),
    }


def _reference(
    x: Tensor,
    weight: Tensor,
    multiplier: Tensor,
    shift: Tensor,
    out_zero_point: int,
    low: int,
    high: int,
    **_: Any,
) -> Tensor:
    rows = x.long().unsqueeze(-1)
    steps = rescale(F.embedding(x, weight), multiplier[rows], shift[rows])
    return saturate(steps, out_zero_point, low, high)


OP = Op(
    "embedding",
    Form(
        "Tensor<index> x, Tensor<int> weight, Tensor<int32> multiplier, Tensor<int8> shift, "
        "int out_zero_point, int low, int high, int bits",
        _reference,
        lookup_shape,
    ),
    covers={aten.embedding.default: {"weight": Role.WEIGHT}},
    arguments=_arguments,
    weights=INTEGER_WEIGHTS,
)
