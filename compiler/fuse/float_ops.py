"""The ops that still compute in float though their scheme asked for integers, and why."""

import operator
from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule, Node

from stagewise.backends.format.report import FloatOp
from stagewise.backends.ops import moves_data, op_of, ops_covering
from stagewise.backends.ops.softmax import MAKES_MASK, MASKED
from stagewise.compiler.graph.meta import meta, scheme_of
from stagewise.compiler.graph.nodes import (
    SIZE_READS,
    attribute,
    calls,
    is_constant,
    is_float,
    op_name,
    readers,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import find_pattern, mask_nodes

#: They have no op of ours, and only move values too.
_MOVES = frozenset(
    {
        *("flip", "roll", "unfold", "im2col", "diagonal", "as_strided", "view_as_real"),
        *("index", "index_select", "gather", "take_along_dim", "select_scatter", "slice_scatter"),
    }
)
#: They run in integers on an integer op's result.
_DECISIONS = frozenset(
    {
        *("argmax", "argmin", "topk", "sort", "where", "masked_fill"),
        *("eq", "ne", "lt", "le", "gt", "ge"),
    }
)
#: With these, and ops that move data, models turn flags into 0 and a large negative number.
_MASK_BUILDERS = frozenset(
    {
        *("to", "_to_copy", "type_as", "clone", "copy", "expand", "index", "slice_scatter"),
        *("full", "full_like", "new_full", "scalar_tensor", "fill", "triu", "tril"),
        *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones"),
        *("where", "masked_fill", "eq", "ne", "lt", "le", "gt", "ge"),
        *("add", "sub", "rsub", "mul", "neg", "clamp", "minimum", "maximum"),
    }
)


def find_float_ops(module: GraphModule) -> list[FloatOp]:
    return [op for _, op in float_nodes(module)]


def float_nodes(module: GraphModule) -> list[tuple[Node, FloatOp]]:
    found, masks = [], mask_nodes(module.graph)
    flags = _flag_conversions(module, masks)
    for node in module.graph.nodes:
        scheme = scheme_of(node)
        if not _computes_in_float(node) or node in flags or meta(node).converts:
            continue
        if not scheme.bits and not (scheme.weights and ops_covering(node.target, keeps_float=True)):
            continue
        found.append((node, _float_op(node, MAKES_MASK if node in masks else _reason(node))))
        found += ((x, _float_op(x, "control flow is not quantized")) for x in _in_branches(node))
    return found


def _computes_in_float(node: Node) -> bool:
    if node.op != "call_function" or op_of(node.target) or _only_moves(node):
        return False
    return any(map(is_float, (node, *node.all_input_nodes)))


def _only_moves(node: Node) -> bool:
    is_move = moves_data(node.target) or op_name(node) in _MOVES
    return is_move or calls(node, operator.getitem, *SIZE_READS)


def _in_branches(node: Node) -> Iterator[Node]:
    for operand in node.all_input_nodes:
        if operand.op == "get_attr" and isinstance(branch := attribute(operand), GraphModule):
            for each in filter(_computes_in_float, branch.graph.nodes):
                yield from (each, *_in_branches(each))


def _flag_conversions(module: GraphModule, masks: set[Node]) -> set[Node]:
    """The nodes that only turn bool or integer flags into a mask that hides scores. Their floats
    are constants, one for each flag, so there is nothing in them to quantize."""
    from_flags: set[Node] = set()
    hiding: set[Node] = set()
    for node in module.graph.nodes:
        floats = [x for x in node.all_input_nodes if is_float(x) and not is_constant(x)]
        is_builder = _only_moves(node) or op_name(node) in _MASK_BUILDERS
        if node in masks and (is_builder or not (floats or is_float(node))):
            if from_flags.issuperset(floats):
                from_flags.add(node)
            arguments = (*node.args, *node.kwargs.values())
            if not hiding.isdisjoint(node.all_input_nodes) or any(map(_can_hide, arguments)):
                hiding.add(node)
    found: set[Node] = set()
    for node in reversed(module.graph.nodes):
        if node in from_flags and (node in hiding or found.issuperset(readers(node))):
            found.add(node)
    return found


def _can_hide(argument: Any) -> bool:
    """A positive constant can too, as in `(mask - 1) * 1e9`."""
    if is_constant(argument) and is_float(argument):
        return bool((attribute(argument).abs() >= -MASKED).any())
    return isinstance(argument, int | float) and abs(argument) >= -MASKED


def _float_op(node: Node, reason: str) -> FloatOp:
    origin = origin_of(node)
    return FloatOp(op_name(node), origin.path, origin.source, reason)


def _reason(node: Node) -> str:
    if reason := meta(node).float_reason:
        return str(reason)
    if op_name(node) in _DECISIONS and not ops_covering(node.target):
        return "it decides on a value that is float"
    pattern = find_pattern(node, keeps_float=not scheme_of(node).bits)
    if meta(node).is_given and not isinstance(pattern, str):
        return "the model came quantized, and does not quantize all of its operands and its result"
    return pattern if isinstance(pattern, str) else "its operands and result were not all quantized"
