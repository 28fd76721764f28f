"""The ops that still compute in float though their scheme asked for integers, and why."""

import operator

from torch.fx import GraphModule, Node

from stagewise.backends.ops import moves_data, op_of, ops_covering
from stagewise.backends.report import FloatOp
from stagewise.compiler.graph.nodes import (
    SIZE_READS,
    calls,
    is_float,
    op_name,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import find_pattern, mask_nodes
from stagewise.compiler.graph.schemes import scheme_of


def find_float_ops(module: GraphModule) -> list[FloatOp]:
    found, masks = [], mask_nodes(module.graph)
    for node in module.graph.nodes:
        if node.op != "call_function" or op_of(node.target) or node in masks:
            continue
        scheme = scheme_of(node)
        if not scheme.bits and not (scheme.weights and ops_covering(node.target, keeps_float=True)):
            continue
        if moves_data(node.target) or calls(node, operator.getitem, *SIZE_READS):
            continue
        if any(map(is_float, (node, *node.all_input_nodes))):
            origin = origin_of(node)
            found.append(FloatOp(op_name(node), origin.path, origin.source, _reason(node)))
    return found


def _reason(node: Node) -> str:
    if reason := node.meta.get("float_reason"):
        return str(reason)
    pattern = find_pattern(node, keeps_float=not scheme_of(node).bits)
    return pattern if isinstance(pattern, str) else "its operands and result were not all quantized"
