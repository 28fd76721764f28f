"""The mean or the sum over any set of axes."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from stagewise.backends.ops import _averaging
from stagewise.backends.ops._declaration import CLAMPS, Arguments, Form, Op, Order, Role, aten
from stagewise.backends.ops._match import Call, Match

_MEANS = (aten.mean.dim, aten.mean.default)
_SUMS = (aten.sum.dim_IntList, aten.sum.default)


def _dims(call: Call) -> list[int]:
    rank = len(call.shape("self"))
    named = call.args.get("dim") if rank else None
    return sorted(dim % rank for dim in named or range(rank))


def _arguments(match: Match) -> Arguments:
    return _averaging.scaling(match) | {
        "dims": _dims(match.call),
        "keepdim": bool(match.call.args.get("keepdim")),
        "mean": match.call.target in _MEANS,
    }


def _reference(
    x: Tensor, dims: Sequence[int], keepdim: bool, mean: bool, x_zero_point: int, **rest: Any
) -> Tensor:
    sums = (x.long() - x_zero_point).sum(list(dims), keepdim)
    count = math.prod(x.shape[dim] for dim in dims) if mean else 1
    return _averaging.average(sums, count, **rest)


def _shape(x: Tensor, dims: Sequence[int], keepdim: bool, **_: Any) -> list[Any]:
    kept = [dim for dim in range(x.dim()) if keepdim or dim not in dims]
    return [1 if dim in dims else x.shape[dim] for dim in kept]


def _reorder(arguments: Arguments, order: Order) -> tuple[Arguments, Order]:
    dims = arguments["dims"]
    kept = [axis for axis in order if arguments["keepdim"] or axis not in dims]
    return {"dims": sorted(map(order.index, dims))}, [sorted(kept).index(axis) for axis in kept]


OP = Op(
    "reduce",
    Form(
        f"Tensor<int8> x, int[] dims, bool keepdim, bool mean, {_averaging.SCALING}",
        _reference,
        _shape,
    ),
    covers={target: {"self": Role.OBSERVED} for target in _MEANS + _SUMS},
    arguments=_arguments,
    declines=lambda call: _averaging.overflow(call.shape("self")[dim] for dim in _dims(call)),
    absorbs=CLAMPS,
    reorder=_reorder,
)
