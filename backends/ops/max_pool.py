"""Max pooling over one to three axes, adaptive or not."""

from typing import Any

import torch
from torch import Tensor

from stagewise.backends.ops import _windows
from stagewise.backends.ops.declaration import Arguments, Op, Role, aten

_COVERED = (
    aten.max_pool1d.default,
    aten.max_pool2d.default,
    aten.max_pool3d.default,
    aten.adaptive_max_pool1d.default,
    aten.adaptive_max_pool2d.default,
    aten.adaptive_max_pool3d.default,
)


def _reference(x: Tensor, **window: Any) -> Tensor:
    if window["output_size"]:
        return _windows.pool(x, lambda values, padded_taps: values.amax(-2), window)
    return _by_axes(x, window)


def _by_axes(x: Tensor, window: Arguments) -> Tensor:
    """One axis at a time, which is much faster than one window at a time."""
    first = x.dim() - 1 - len(window["kernel"])
    sizes = _windows.pooled_sizes(x.shape[first:-1], **window)
    axes = zip(
        sizes, *(window[x] for x in ("kernel", "stride", "dilation", "padding")), strict=True
    )
    for axis, (size, taps, stride, gap, before) in enumerate(axes, first):
        places = torch.arange(size)[:, None] * stride + torch.arange(taps) * gap - before
        # A dilated window can miss the input altogether.
        least = torch.full_like(x.narrow(axis, 0, 1), torch.iinfo(x.dtype).min)
        places = torch.where((places >= 0) & (places < x.shape[axis]), places + 1, 0)
        gathered = torch.cat([least, x], axis).index_select(axis, places.flatten())
        x = gathered.unflatten(axis, (size, taps)).amax(axis + 1)
    return x


OP = Op(
    "max_pool",
    **_windows.pool_fields(f"Tensor<int> x, {_windows.POOL_WINDOW}", _reference),
    covers={target: {"self": Role.SHARED} for target in _COVERED},
    arguments=lambda match: {"x": match.inputs["self"].node, **_windows.pool_window(match.call)},
    declines=lambda call: _windows.dynamic_window(_windows.pool_window(call)),
)
