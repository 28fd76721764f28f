"""The parts of a graph that only training needs. `convert` replaces them by constants."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
#: Below this, a channel's gain is too small to divide by.
_LEAST_GAIN = 1e-12


class FoldedBatchNorm(nn.Module):
    """A BatchNorm folded into the layer before it, with live statistics.

    The graph computes `correct(layer(x, fold_weight(w), fold_bias(b)), b)`, so the weight that is
    quantized is the folded one. With running statistics `correct` does nothing. With the batch's,
    it undoes the fold and normalizes, which also updates the running ones.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        momentum: float,
        eps: float,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
        self.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)
        self.register_buffer("running_mean", mean.clone())
        self.register_buffer("running_var", variance.clone())
        self.register_buffer("frozen", torch.tensor(False))
        self.momentum, self.eps = momentum, eps

    @property
    def uses_batch(self) -> bool:
        return self.training and not self.frozen

    def gain(self) -> Tensor:
        gain = self.weight * torch.rsqrt(self.running_var + self.eps)
        return gain.where(gain.abs() > _LEAST_GAIN, _LEAST_GAIN) if self.uses_batch else gain

    def fold_weight(self, weight: Tensor, transposed_groups: int) -> Tensor:
        """`transposed_groups` is 0 where the output channel is the weight's first axis."""
        ones = [1] * (weight.dim() - 2)
        if not transposed_groups:
            return weight * self.gain().reshape(-1, 1, *ones)
        by_group = weight.unflatten(0, (transposed_groups, -1))
        return (by_group * self.gain().reshape(transposed_groups, 1, -1, *ones)).flatten(0, 1)

    def fold_bias(self, bias: Tensor) -> Tensor:
        if self.uses_batch:
            return torch.zeros_like(bias)
        return (bias - self.running_mean) * self.gain() + self.bias

    def correct(self, y: Tensor, bias: Tensor) -> Tensor:
        if not self.uses_batch:
            return y
        along = (-1, *[1] * (y.dim() - 2))
        raw = y / self.gain().reshape(along) + bias.reshape(along)
        # Autograd keeps the statistics that it is given, and a shared layer updates them again.
        mean, variance = self.running_mean.clone(), self.running_var.clone()
        y = F.batch_norm(raw, mean, variance, self.weight, self.bias, True, self.momentum, self.eps)
        self.running_mean, self.running_var = mean.clone(), variance.clone()
        return y

    def freeze_bn_stats(self) -> None:
        self.frozen = torch.tensor(True)


class Dropout(nn.Module):
    """Any of ATen's dropouts, following the module's mode."""

    def __init__(self, name: str, probability: float) -> None:
        super().__init__()
        self.name, self.probability = name, probability

    def correct(self, y: Tensor) -> Tensor:
        return getattr(torch, self.name)(y, self.probability, self.training)


#: The method of both modules that is the identity in eval mode. Its first operand is the value.
CORRECT = "correct"
