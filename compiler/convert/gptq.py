"""Rounding with error feedback: each weight makes up for the errors of those before it.

With the inputs' second moments factored as U D U^T, for a unit upper triangular U, the squared
error of a filter's sums is least when weight k is rounded after `errors[:k] @ U[:k, k]` is added.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

#: No weight ends more steps than this from its nearest integer.
MOST_DETOUR = 2
#: Longer filters are cut into parts that are rounded apart, so the work grows only linearly.
_LONGEST = 1024
_BLOCK = 32
#: Each input's own moment grows by this share of the mean one, which bounds the detours...
_DAMPING = 0.01
#: ...and by this share of itself for each weight per row, since few rows correlate by chance.
_SHRINKAGE = 0.1


def round_with_feedback(weights: Tensor, rows: Tensor, most: int) -> Tensor:
    """`weights` is [group, filter, weight], in steps, and `rows` is [group, row, weight]."""
    groups, _, length = weights.shape
    parts = math.ceil(length / _LONGEST)

    def cut(x: Tensor) -> Tensor:
        """As [group and part, weight, filter or row]."""
        return pad(x, (0, -length % parts)).mT.reshape(groups * parts, -1, x.shape[1])

    weights, rows = cut(weights), cut(rows)
    # An input that no filter reads stays unread, so that its channel can be removed.
    rows = rows * weights.round().any(2, keepdim=True)
    rows = rows / rows.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo().tiny)
    # The loudest inputs come first, while most weights are left to make up for them.
    order = rows.square().sum(2).argsort(dim=1, descending=True, stable=True)[..., None]
    integers = _in_turn(weights.take_along_dim(order, 1), rows.take_along_dim(order, 1), most)
    integers = integers.take_along_dim(order.argsort(1), 1)
    return integers.reshape(groups, -1, integers.shape[2])[:, :length].mT


def _feedback(rows: Tensor) -> Tensor:
    """U^T, whose row k weighs the errors before weight k."""
    moments = rows @ rows.mT
    own = moments.diagonal(dim1=1, dim2=2)
    shrinkage = _SHRINKAGE * rows.shape[1] / rows.shape[2]
    own += shrinkage * own + _DAMPING * own.mean(1, keepdim=True) + 1e-12
    upper = torch.linalg.cholesky(moments.flip(1, 2)).flip(1, 2)
    return (upper / upper.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()


def _in_turn(weights: Tensor, rows: Tensor, most: int) -> Tensor:
    feedback, nearest = _feedback(rows), weights.round()
    low, high = (nearest - MOST_DETOUR).clamp(min=-most), (nearest + MOST_DETOUR).clamp(max=most)
    integers, errors = weights.clone(), torch.zeros_like(weights)
    for start in range(0, weights.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        integers[:, block] += feedback[:, block, :start] @ errors[:, :start]
        for k in range(weights.shape[1])[block]:
            own = integers[:, k]
            own += (feedback[:, k, None, start:k] @ errors[:, start:k])[:, 0]
            own.round_().clamp_(low[:, k], high[:, k])
            errors[:, k] = weights[:, k] - own
    return integers
