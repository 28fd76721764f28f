"""A convolution, or over no axes a linear layer, with float32 activations.

Float weights are read as they are. Against int8 ones, each row of inputs (for a convolution, each
pixel's patch of one group) is quantized at run time, to 255 steps over its own range.

The kernel's form may then apply one of `ACTIVATIONS`, and after it add a residual.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stagewise.backends.ops import conv, linear
from stagewise.backends.ops.declaration import Arguments, Form, Lowering, Op, Role, Tolerance, aten
from stagewise.backends.ops.match import Call, Match
from stagewise.backends.support.arithmetic import WeightType
from stagewise.backends.targets.declaration import Layout, Target
from stagewise.backends.targets.packing import pack, unpack

#: By their numbers in the kernel's form, and in sw_float_conv.h.
ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: x,
    F.relu,
    F.gelu,
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: x * torch.sigmoid(1.702 * x),
    F.silu,
)

_MOST_TERMS = 65536
_GEOMETRY = ("stride", "dilation", "input_dilation", "before", "after")
_SCHEMA = (
    "Tensor<float32> x, Tensor<weight> weight, Tensor<float32>? scales, Tensor<float32> bias, "
    f"{', '.join(f'int[] {name}' for name in _GEOMETRY)}, int groups"
)


def _declines(call: Call) -> str | None:
    if (
        call.shape("weight").numel() // call.shape("weight")[call.target in conv.TRANSPOSED]
        > _MOST_TERMS
    ):
        return f"its filters have over {_MOST_TERMS} weights"
    return linear.OP.declines(call) if call.target is aten.linear.default else None


def _arguments(match: Match) -> Arguments:
    call, weight = match.call, match.filters.values
    is_linear = call.target is aten.linear.default
    return {
        **{"x": call["input"], "weight": weight, "scales": match.filters.float_scales},
        "bias": torch.zeros(len(weight)) if call["bias"] is None else match.constant("bias"),
        **({name: [] for name in _GEOMETRY} | {"groups": 1} if is_linear else conv.geometry(call)),
    }


def _products(rows: Tensor, filters: Tensor, scales: Tensor | None) -> Tensor:
    if scales is None:
        return rows @ filters.float().T
    rows = rows.masked_fill(rows.isnan(), 0)
    least, most = rows.amin(-1, True).clamp(max=0), rows.amax(-1, True).clamp(min=0)
    span = (most - least).clamp(min=1e-30)
    reciprocal = torch.full_like(span, 255) / span
    low = (least * reciprocal).round()
    steps = (rows * reciprocal).round().clamp(low, low + 255)
    return (steps.double() @ filters.double().T).float() * (
        span / torch.full_like(span, 255) * scales
    )


def _reference(
    x: Tensor, weight: Tensor, scales: Tensor | None, bias: Tensor, groups: int, **geometry: Any
) -> Tensor:
    rank = weight.dim() - 2
    patches = conv.padded(
        x, 0, geometry["input_dilation"], geometry["before"], geometry["after"]
    ).float()
    for taps, stride, gap in zip(
        weight.shape[2:], geometry["stride"], geometry["dilation"], strict=True
    ):
        patches = patches.unfold(-rank, (taps - 1) * gap + 1, stride)[..., ::gap]
    # As [..., pixels, group, the group's channels and taps].
    patches = (
        patches.movedim(-1 - 2 * rank, -1 - rank).flatten(-1 - rank).unflatten(-1, (groups, -1))
    )
    by_group = [None] * groups if scales is None else scales.chunk(groups)
    results = map(_products, patches.unbind(-2), weight.flatten(1).chunk(groups), by_group)
    return (torch.cat(list(results), -1) + bias).movedim(-1, -1 - rank)


def _kernel_reference(
    x: Tensor,
    weight: Tensor,
    kernel: Sequence[int],
    activation: int,
    residual: Tensor | None,
    **rest: Any,
) -> Tensor:
    length = x.shape[-1] // rest["groups"] * torch.Size(kernel).numel()
    filters = unpack(weight, len(rest["bias"]), length).unflatten(1, (*kernel, -1))
    axis = -1 - len(kernel)
    sums = _reference(x.movedim(-1, axis), filters.movedim(-1, 1), **rest).movedim(axis, -1)
    result = ACTIVATIONS[activation](sums)
    return result if residual is None else result + residual.reshape(result.shape)


def _unrounded(arguments: Arguments) -> tuple[Tensor, Tensor] | None:
    """Rounding moves each input by up to half of one of 255 steps over its row's range."""
    if arguments["scales"] is None:
        return None
    x, rank = arguments["x"].nan_to_num(0), arguments["weight"].dim() - 2
    weight = arguments["weight"] * arguments["scales"].reshape(-1, *[1] * (rank + 1))
    axes = tuple(range(-1 - rank, 0))
    span = x.amax(axes, True).clamp(min=0) - x.amin(axes, True).clamp(max=0)
    sizes = weight.abs().flatten(1).sum(1).reshape(-1, *[1] * rank)
    real: Arguments = arguments | {"weight": weight, "scales": None}
    return _reference(**real), span / 255 * 0.501 * sizes


def _pack(arguments: Arguments, target: Target, weights: WeightType) -> Arguments:
    weight, groups = arguments["weight"], arguments["groups"]
    rows = weight.movedim(1, -1).flatten(1)
    # Narrow groups would fill a block mostly with zeros.
    block = target.float_layout.block if groups == 1 or len(weight) // groups > 4 else 1
    layout = Layout(block, 1 if weight.is_floating_point() else target.float_layout.depth)
    packed = pack(rows, groups, rows.shape[1], layout)
    unfused = {"activation": 0, "residual": None}
    return unfused | arguments | {"weight": packed, "kernel": list(weight.shape[2:])}


OP = Op(
    "float_conv",
    Form(_SCHEMA, _reference, conv.OP.logical.shape, "float32"),
    covers={
        target: {"weight": Role.WEIGHT, "bias": Role.CONSTANT}
        for target in (*conv.OP.covers, aten.linear.default)
    },
    arguments=_arguments,
    declines=_declines,
    weights=replace(conv.OP.weights, dtypes=(torch.int8, torch.float16), widens=False),
    lowering=Lowering(
        Form(
            f"{_SCHEMA}, int[] kernel, int activation=0, Tensor<float32>? residual=None",
            _kernel_reference,
            conv.OP.kernel.shape,
            "float32",
        ),
        _pack,
        channel_axis=lambda arguments: -1 - len(arguments["stride"]),
    ),
    keeps_float=True,
    macs=conv.macs,
    # A float's last bit can move an input that is quantized at run time by a whole step.
    tolerance=Tolerance(unrounded=_unrounded, kernel_sqnr=40),
    scratch=lambda arguments: 4 * math.prod(arguments["weight"].shape[3::2]),
)
