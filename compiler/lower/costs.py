"""The work of one call."""

import math

from torch.fx import GraphModule, Node

from stagewise.backends.ops import OPS
from stagewise.backends.ops._match import upper_bound
from stagewise.backends.ops.conv import PLAIN, TRANSPOSED
from stagewise.compiler.graph.nodes import aten, call_of, calls, value_of

_CONV, _LINEAR = OPS["conv"].logical.overload, OPS["linear"].logical.overload


def count_macs(module: GraphModule) -> int:
    return sum(int(macs) for macs in map(_macs, module.graph.nodes) if math.isfinite(macs))


def _macs(node: Node) -> float:
    if calls(node, aten.matmul.default):
        return upper_bound(value_of(node).numel() * call_of(node).shape("self")[-1])
    if not calls(node, _CONV, _LINEAR, aten.linear.default, *PLAIN, *TRANSPOSED):
        return 0
    call = call_of(node)
    weight = call.shape("weight")
    # Each input of a transposed convolution meets every weight of its channel once.
    if calls(node, *TRANSPOSED):
        return upper_bound(math.prod(call.shape("input")) * weight[1:].numel())
    if calls(node, _CONV) and set(call["spread"]) != {1}:
        per_input = weight[0] // call["groups"] * weight[2:].numel()
        return upper_bound(math.prod(call.shape("x")) * per_input)
    per_output = weight[1:].numel() if len(weight) > 1 else weight[0]
    return upper_bound(value_of(node).numel() * per_output)
