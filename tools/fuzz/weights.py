"""Seeded weights: ordinary ones, and the extremes that training leaves behind."""

from typing import Any

import torch
from torch import Tensor, nn

STYLES = ("plain", "dead", "unused", "stuck", "uneven", "tiny", "huge", "zero", "full")


@torch.no_grad()
def filled(part: Any, style: str = "plain", seed: int = 0) -> Any:
    """A layer with its tensors drawn anew, or for a shape a parameter."""
    generator = torch.Generator().manual_seed(seed)
    if isinstance(part, tuple):
        return nn.Parameter(_weight(torch.randn(part, generator=generator), style, generator))
    for name, tensor in part.state_dict().items():
        if tensor.is_floating_point():
            drawn = torch.randn(tensor.shape, generator=generator)
            if "weight" in name:
                tensor.copy_(_weight(drawn / drawn[0].numel() ** 0.5, style, generator))
            elif "var" in name:
                tensor.copy_(drawn.abs() + 0.2)
            else:
                tensor.copy_(drawn * 0.3 - 50 * (style == "stuck") * _some(drawn, generator))
    return part


def _some(x: Tensor, generator: torch.Generator, axis: int = 0) -> Tensor:
    """Picks most of the channels along an axis."""
    shape = [size if index == axis else 1 for index, size in enumerate(x.shape)]
    return torch.rand(shape, generator=generator) < 0.7


def _weight(x: Tensor, style: str, generator: torch.Generator) -> Tensor:
    if style in ("dead", "unused"):
        return x.masked_fill(_some(x, generator, int(style == "unused")), 0)
    if style == "uneven":
        return x.where(_some(x, generator), x * 1e-6).where(_some(x, generator), x * 30)
    if style == "full":
        # Every weight rounds to 127, which gives the largest sums.
        return torch.full_like(x, 0.25)
    return x * {"tiny": 1e-7, "huge": 1e3, "zero": 0}.get(style, 1)
