"""What calibration learns of each channel of a tensor."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.backends.ops.norm import normalization
from stagewise.compiler.graph.nodes import aten, call_of, calls, is_static, value_of
from stagewise.compiler.graph.patterns import WEIGHTED, Pattern, find_pattern

#: The ops whose `weight` and `bias` can give each channel of the result a gain.
SCALING = WEIGHTED | {
    aten.layer_norm.default,
    aten.rms_norm.default,
    aten.group_norm.default,
    normalization,
}


@dataclass(frozen=True)
class Channels:
    """What each channel of a tensor held."""

    count: int
    low: Tensor
    high: Tensor
    total: Tensor
    squares: Tensor

    @classmethod
    def of(cls, batch: Tensor, axis: int) -> "Channels":
        """Of samples that are stacked along a new first axis. `axis` counts from the end."""
        rows = batch.movedim(axis, 1).reshape(len(batch), batch.shape[axis], -1)
        # Each sample is summed alone, so that the result does not depend on its neighbours.
        total = rows.sum(2).double().sum(0)
        squares = torch.linalg.vector_norm(rows, dim=2).double().square().sum(0)
        low, high = rows.amin(2).amin(0), rows.amax(2).amax(0)
        return cls(len(rows) * rows.shape[2], low, high, total, squares)

    @property
    def variances(self) -> Tensor:
        return (self.squares / self.count - (self.total / self.count).square()).clamp(min=0)

    def __add__(self, other: "Channels") -> "Channels":
        return Channels(
            self.count + other.count,
            self.low.minimum(other.low),
            self.high.maximum(other.high),
            self.total + other.total,
            self.squares + other.squares,
        )


def result_axis(node: Node) -> int | None:
    """Where the channels that its weight scales are, from the end. None if it has none."""
    if not calls(node, *SCALING) or is_static(node):
        return None
    if not isinstance(pattern := find_pattern(node), Pattern):
        return None
    if node.target in WEIGHTED:
        return pattern.channel_axis
    if calls(node, aten.group_norm.default):
        return 1 - value_of(node).dim()
    return -1 if len(call_of(node)["normalized_shape"]) == 1 else None


def described_axes(observer: Node, last: Iterable[Node]) -> set[int]:
    """Along which axes `convert` may ask about the channels that this node observes."""
    patterns = (find_pattern(x) for x in (*observer.users, *last) if x.target in WEIGHTED)
    axes = {each.channel_axis for each in patterns if isinstance(each, Pattern)}
    # A convolution's result is large. Mostly a layer reads it, or it can have no gains.
    source = observer.all_input_nodes[0]
    is_convolution = source.target in WEIGHTED - {aten.linear.default}
    keep_gains = (
        x.op == "call_module" or calls(x, aten.mul.Tensor, aten.slice.Tensor)
        for x in observer.users
    )
    if not is_convolution or any(keep_gains):
        axes |= {axis} if (axis := result_axis(source)) else set()
    return axes


def last_layers(module: GraphModule) -> dict[Node, list[Node]]:
    """The layers that no other follows, by the readers of their results."""
    inner, found = set[Node](), dict[Node, list[Node]]()
    for node in reversed(module.graph.nodes):
        if node.target in WEIGHTED and node not in inner:
            results = [x for x in node.users if calls(x, aten.relu.default)] or [node]
            found |= {user: [node] for user in results[0].users}
        if node.target in WEIGHTED or node in inner:
            inner.update(node.all_input_nodes)
    return found
