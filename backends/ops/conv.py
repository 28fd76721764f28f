"""Convolution over one to three axes: strided, dilated, grouped, depthwise or transposed.

A transposed convolution is an ordinary one with mirrored filters, over an input whose values are
`input_dilation` apart. `before` and `after` pad each axis with the zero point, or crop it if
negative.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stagewise.backends.ops import _packing
from stagewise.backends.ops._windows import extent, for_each_axis, spatial_rank
from stagewise.backends.ops.declaration import (
    CLAMPS,
    INTEGER_WEIGHTS,
    Arguments,
    Form,
    Lowering,
    Op,
    Window,
    aten,
)
from stagewise.backends.ops.match import Call
from stagewise.backends.support.arithmetic import WeightType
from stagewise.backends.targets import overlap
from stagewise.backends.targets.declaration import Layer, Target
from stagewise.backends.targets.packing import pack, unpack

PLAIN = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
TRANSPOSED = (
    aten.conv_transpose1d.default,
    aten.conv_transpose2d.input,
    aten.conv_transpose3d.input,
)

_SCHEMA = (
    f"{_packing.OPERANDS}, int[] stride, int[] dilation, int[] input_dilation, "
    f"int[] before, int[] after, int groups, int x_zero_point, {_packing.OUTPUT}"
)


def _filters(call: Call, weight: Tensor) -> Tensor:
    if call.target not in TRANSPOSED:
        return weight
    by_group = weight.unflatten(0, (call["groups"], -1)).transpose(1, 2)
    return by_group.flatten(0, 1).flip(list(range(2, weight.dim())))


def geometry(call: Call) -> Arguments:
    rank = spatial_rank(call.target)
    stride, padding, dilation = (
        for_each_axis(call[name], rank) for name in ("stride", "padding", "dilation")
    )
    input_dilation, before, after = [1] * rank, padding, padding
    if call.target in TRANSPOSED:
        kernel, extra = call.shape("weight")[2:], for_each_axis(call["output_padding"], rank)
        stride, input_dilation = input_dilation, stride
        before = [dilation[axis] * (kernel[axis] - 1) - padding[axis] for axis in range(rank)]
        after = [before[axis] + extra[axis] for axis in range(rank)]
    return {
        "stride": stride,
        "dilation": dilation,
        "input_dilation": input_dilation,
        "before": before,
        "after": after,
        "groups": call["groups"],
    }


def padded(
    x: Tensor, fill: int, input_dilation: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> Tensor:
    """The channels-first input as the filters see it, in float64."""
    rank = len(input_dilation)
    sizes = [
        (size - 1) * gap + 1
        for size, gap in zip(x.shape[x.dim() - rank :], input_dilation, strict=True)
    ]
    field = torch.full((*x.shape[: x.dim() - rank], *sizes), fill, dtype=torch.float64)
    where: Any = (..., *(slice(None, None, gap) for gap in input_dilation))
    field[where] = x
    pads = [pad for axis in reversed(range(rank)) for pad in (before[axis], after[axis])]
    # Grow first: a crop at one end may reach into the padding of the other.
    field = F.pad(field, [max(pad, 0) for pad in pads], value=fill)
    return F.pad(field, [min(pad, 0) for pad in pads])


def _sums(
    x: Tensor,
    weight: Tensor,
    fill: int,
    stride: Sequence[int],
    dilation: Sequence[int],
    input_dilation: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    groups: int,
) -> Tensor:
    """Channels-first in, channels-last out. float64 holds every such sum exactly."""
    rank = len(stride)
    field = padded(x, fill, input_dilation, before, after)
    if groups == len(weight) > weight[0].numel() and weight.shape[1] == 1:
        sums = _depthwise_sums(field, weight.double(), stride, dilation)
    else:
        sums = PLAIN[rank - 1](field, weight.double(), None, stride, [0] * rank, dilation, groups)
    return sums.movedim(-1 - rank, -1)


def _depthwise_sums(
    field: Tensor, weight: Tensor, stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """A tap at a time. In float64 torch would go a channel at a time."""
    rank, kernel = len(stride), weight.shape[2:]
    for taps, step, gap in zip(kernel, stride, dilation, strict=True):
        field = field.unfold(-rank, extent(taps, gap), step)[..., ::gap]
    sums, filters = field.new_zeros(field.shape[:-rank]), weight.reshape(-1, *[1] * rank, *kernel)
    for tap in itertools.product(*map(range, kernel)):
        where: Any = (..., *tap)
        sums.addcmul_(field[where], filters[where])
    return sums


def _geometry(rest: Arguments) -> Arguments:
    names = ("stride", "dilation", "input_dilation", "before", "after", "groups")
    return {name: rest.pop(name) for name in names}


def _reference(x: Tensor, weight: Tensor, x_zero_point: int, **rest: Any) -> Tensor:
    sums = _sums(x.int() - x_zero_point, weight, 0, **_geometry(rest))
    return _packing.finish(sums, **rest).movedim(-1, 1 - weight.dim())


@_packing.in_slices
def _kernel_reference(
    x: Tensor, weight: Tensor, x_zero_point: int, kernel: Sequence[int], run: int, **rest: Any
) -> Tensor:
    rows = unpack(weight, len(rest["bias"]), run, rest.pop("weight_offset"))
    filters = rows.unflatten(1, (*kernel, -1)).movedim(-1, 1)
    sums = _sums(x.movedim(-1, -1 - len(kernel)), filters, x_zero_point, **_geometry(rest))
    return _packing.finish(sums, **rest)


def _out_sizes(sizes: Sequence[Any], kernel: Sequence[int], rest: Arguments) -> list[Any]:
    result = []
    for axis, (size, taps) in enumerate(zip(sizes, kernel, strict=True)):
        padded = (
            (size - 1) * rest["input_dilation"][axis]
            + 1
            + rest["before"][axis]
            + rest["after"][axis]
        )
        result.append(
            (padded - rest["dilation"][axis] * (taps - 1) - 1) // rest["stride"][axis] + 1
        )
    return result


def _shape(x: Tensor, weight: Tensor, **rest: Any) -> list[Any]:
    rank = weight.dim() - 2
    sizes = _out_sizes(x.shape[x.dim() - rank :], weight.shape[2:], rest)
    return [*x.shape[: -1 - rank], weight.shape[0], *sizes]


def _kernel_shape(x: Tensor, bias: Tensor, kernel: Sequence[int], **rest: Any) -> list[Any]:
    first = -1 - len(kernel)
    return [*x.shape[:first], *_out_sizes(x.shape[first:-1], kernel, rest), bias.shape[0]]


def macs(call: Call) -> Any:
    # Each input of a transposed convolution meets every weight of its channel once.
    weight = call.shape("weight")
    if call.target in TRANSPOSED:
        return math.prod(call.shape("input")) * weight[1:].numel()
    if set(call.args.get("input_dilation", ())) - {1}:
        return math.prod(call.shape("x")) * (weight[0] // call["groups"]) * weight[2:].numel()
    return _packing.macs(call)


def _windows(call: Call) -> list[Window | None]:
    kernel = call.args.get("kernel") or call.shape("weight")[2:]
    stride, before, after, fill = (call[x] for x in ("stride", "before", "after", "x_zero_point"))
    return [
        Window(extent(taps, call["dilation"][axis]), stride[axis], before[axis], after[axis], fill)
        if call["input_dilation"][axis] == 1
        else None
        for axis, taps in enumerate(kernel)
    ]


def _keeps_apart(call: Call, axis: int) -> int | None:
    is_channels = axis == -1 - len(call["stride"])
    return (
        axis
        if is_channels and call["groups"] == call.shape("x")[axis] == call.result.shape[axis]
        else None
    )


def _pack(arguments: Arguments, target: Target, weights: WeightType) -> Arguments:
    weight, groups = arguments["weight"], arguments["groups"]
    out_channels, channels, *kernel = weight.shape
    depthwise = groups > 1 and channels == 1 and out_channels == groups
    sizes = _shape(**arguments)
    del sizes[-1 - len(kernel)]
    layer = Layer(
        channels=out_channels if depthwise else out_channels // groups,
        group_in=channels,
        groups=1 if depthwise else groups,
        depthwise=depthwise,
        kernel=kernel,
        stride=arguments["stride"],
        dilation=arguments["dilation"],
        pixels=_packing.pixels(sizes),
        bits=8 * arguments["x"].dtype.itemsize,
        weights=weights,
    )
    layout = _packing.layout_for(target, layer)
    adjacent_taps = kernel[-1] if depthwise or arguments["dilation"][-1] == 1 else 1
    run = (layout.run_taps or adjacent_taps) * channels
    rows = weight.movedim(1, -1).reshape(out_channels, channels * math.prod(kernel))
    return arguments | {
        "weight": pack(rows, layer.groups, run, layout),
        "bias": _packing.fold_zero_point(arguments),
        "kernel": kernel,
        "run": run,
        "weight_offset": layout.weight_offset,
    }


OP = Op(
    "conv",
    Form(_SCHEMA, _reference, _shape),
    covers=dict.fromkeys(PLAIN + TRANSPOSED, _packing.ROLES),
    arguments=lambda match: _packing.weighted_arguments(match) | geometry(match.call),
    absorbs=CLAMPS,
    weights=replace(
        INTEGER_WEIGHTS, axis=lambda call: int(call.target in TRANSPOSED), filters=_filters
    ),
    lowering=Lowering(
        Form(
            f"{_SCHEMA}, int[] kernel, int run, {_packing.WEIGHT_OFFSET}",
            _kernel_reference,
            _kernel_shape,
        ),
        _pack,
        channel_axis=lambda arguments: -1 - len(arguments["stride"]),
    ),
    windows=_windows,
    keeps_apart=_keeps_apart,
    macs=macs,
    scratch=_packing.patch_bytes,
    overlap=overlap.patches,
)
