"""Which tensors change when a layer's or a norm's channels are scaled, and what can undo that."""

import heapq
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.compiler.annotate.channels import result_axis
from stagewise.compiler.convert.layers import Layer, hint, is_observer
from stagewise.compiler.convert.unrounding import is_integer
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    call_of,
    calls,
    is_static,
    readers,
    value_of,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.sizes import is_dynamic

#: Their results are other values than their operands', but have the same gains.
PRODUCTS = (aten.mul.Tensor, aten.matmul.default)
_MAX_POOLS = (aten.max_pool1d.default, aten.max_pool2d.default, aten.max_pool3d.default)


@dataclass
class Region:
    """A tree of nodes, from a source that scales its channels at no cost."""

    source: Node
    #: For each node in order, the source's channel that each of its values has the gain of. It
    #: has the node's rank, and the size 1 along each axis where that does not vary.
    owners: dict[Node, Tensor]
    #: The channels that some reader needs as they are.
    pinned: Tensor
    parents: dict[Node, Node] = field(default_factory=dict)
    #: The readers whose weights can undo the gains.
    layers: list[Layer] = field(default_factory=list)
    #: For int16 observers, the other readers. A multiply can undo the gains for them, and its
    #: rounding is as fine as the one that they had.
    exits: dict[Node, list[Node]] = field(default_factory=dict)
    #: The nodes whose channels are pinned.
    dead_ends: list[Node] = field(default_factory=list)

    def path_to(self, node: Node) -> list[Node]:
        return [*self.path_to(self.parents[node]), node] if node in self.parents else [node]

    def has_channels_along(self, node: Node, axis: int) -> bool:
        owners, size = self.owners[node], value_of(node).shape[axis]
        return not is_dynamic(size) and owners.numel() == owners.shape[axis] == hint(size)


def region_from(source: Node) -> Region | None:
    """None if no channel can be scaled."""
    if (axis := result_axis(source)) is None or origin_of(source).gains:
        return None
    if source.target in WEIGHTED and not ((layer := Layer.at(source)) and layer.can_rescale):
        return None
    shape = [1] * value_of(source).dim()
    shape[axis] = count = hint(value_of(source).shape[axis])
    region = Region(source, {source: torch.arange(count).reshape(shape)}, torch.zeros(count).bool())
    # In the graph's order, so that a node is seen after all of its operands.
    waiting, seen = sorted(readers(source)), set[Node]()
    while waiting:
        if (node := heapq.heappop(waiting)) in seen:
            continue
        seen.add(node)
        if _join(region, node):
            for reader in readers(node):
                heapq.heappush(waiting, reader)
        elif region.pinned.all():
            return None
    return region


def _join(region: Region, node: Node) -> bool:
    """Adds a reader to the region. Returns whether its result has the gains too."""
    operands = [x for x in node.all_input_nodes if x in region.owners]
    layer = Layer.at(node)
    if (
        layer
        and layer.can_rescale
        and region.has_channels_along(layer.x, layer.pattern.channel_axis)
    ):
        region.layers.append(layer)
        return False
    if len(operands) == 1 and not origin_of(node).gains:
        owners = _through(node, operands[0], region.owners[operands[0]])
        if owners is not None:
            region.owners[node], region.parents[node] = owners, operands[0]
            return True
    for x in operands:
        if is_observer(x) and attribute(x).dtype == torch.int16 and is_integer(node):
            region.exits.setdefault(x, []).append(node)
        else:
            region.pinned[region.owners[x].flatten()] = True
            region.dead_ends.append(x)
    return False


def _through(node: Node, x: Node, owners: Tensor) -> Tensor | None:
    """The result's owners, if scaling `x` before this node is the same as scaling it after."""

    def is_uniform(last_axes: int) -> bool:
        return owners.shape[owners.dim() - last_axes :].numel() == 1

    if is_observer(node) or calls(node, aten.relu.default):
        return owners
    if calls(node, *_MAX_POOLS):
        return owners if is_uniform(_MAX_POOLS.index(node.target) + 1) else None
    if calls(node, aten.pad.default):
        pad = call_of(node)
        return owners if not pad["value"] and is_uniform(len(pad["pad"]) // 2) else None
    if calls(node, *PRODUCTS):
        return _through_product(node, x, owners)
    if calls(node, aten.permute.default):
        return owners.permute(call_of(node)["dims"])
    if calls(node, aten.slice.Tensor):
        _, axis, *bounds = call_of(node).args.values()
        if owners.shape[axis] == 1:
            return owners
        is_fixed = not any(isinstance(each, Node) for each in bounds)
        return aten.slice.Tensor(owners, axis, *bounds) if is_fixed else None
    if calls(node, aten.repeat.default):
        owners = _with_rank_of(node, owners)
        sizes = zip(owners.shape, call_of(node)["repeats"], strict=True)
        repeats = [1 if size == 1 else count for size, count in sizes]
        return None if any(isinstance(each, Node) for each in repeats) else owners.repeat(repeats)
    return _reshaped(node, x, owners) if calls(node, aten.reshape.default) else None


def _through_product(node: Node, x: Node, owners: Tensor) -> Tensor | None:
    """A gate, or attention's weights. A gain cannot vary along the axis that is summed."""
    a, b = node.args
    if a is b or is_static(a) or is_static(b):
        return None
    if calls(node, aten.matmul.default):
        has_vector = min(value_of(a).dim(), value_of(b).dim()) < 2
        if has_vector or owners.shape[-1 if x is a else -2] > 1:
            return None
    return _with_rank_of(node, owners)


def _with_rank_of(node: Node, owners: Tensor) -> Tensor:
    return owners[(None,) * (value_of(node).dim() - owners.dim())]


def _reshaped(node: Node, x: Node, owners: Tensor) -> Tensor | None:
    before, after = value_of(x).shape, value_of(node).shape
    owners = owners.expand([*map(hint, before)]).reshape([*map(hint, after)])
    if not owners.numel() or not owners.dim():
        return None
    for axis, size in enumerate(after):
        if bool((owners == (first := owners.narrow(axis, 0, 1))).all()):
            owners = first
        elif is_dynamic(size):
            return None
    return owners.contiguous()
