"""What each scheme asks of a layer."""

from dataclasses import dataclass

import torch
from torch.fx import Node


@dataclass(frozen=True)
class Scheme:
    #: The width of activations; 0 leaves them float32.
    bits: int
    #: The stored type of weights; None leaves them float32.
    weights: torch.dtype | None
    per_channel: bool = True

    @property
    def name(self) -> str:
        return next(name for name, scheme in SCHEMES.items() if scheme == self)


SCHEMES = {
    "int8": Scheme(8, torch.int8),
    "int8_per_tensor": Scheme(8, torch.int8, per_channel=False),
    "int16x8": Scheme(16, torch.int8),
    "int8_dynamic": Scheme(0, torch.int8),
    "fp16_dynamic": Scheme(0, torch.float16),
    "float": Scheme(0, None),
}


def scheme_of(node: Node) -> Scheme:
    """Another quantizer notes no scheme, and is taken to have asked for integers."""
    return node.meta.get("scheme", SCHEMES["int8"])
