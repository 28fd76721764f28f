"""Computing at compile time what does not depend on the model's inputs."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from stagewise.compiler.graph.nodes import attribute, is_constant, schema_of
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.quantized import ALL_DEQUANTIZE, ALL_QUANTIZE
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.training import CORRECT

#: A result this large is stored only if its operands were as large.
_MOST_ELEMENTS = 1 << 16


def evaluate(node: Node) -> Any:
    """The real value of a node that depends on no input."""
    if node.op == "get_attr":
        return attribute(node)
    args, kwargs = map_arg((node.args, node.kwargs), evaluate)
    with torch.no_grad():
        if node.op == "call_method":
            return getattr(args[0], str(node.target))(*args[1:], **kwargs)
        function = attribute(node) if node.op == "call_module" else node.target
        return function(*args, **kwargs)  # type: ignore[operator]


def _is_foldable(node: Node) -> bool:
    if node.op != "call_function" or node.target in (*ALL_QUANTIZE, *ALL_DEQUANTIZE):
        return False
    if node.target is operator.getitem:
        return _is_foldable(node.all_input_nodes[0])
    if not schema_of(node) or torch.Tag.nondeterministic_seeded in node.target.tags:  # type: ignore[union-attr]
        return False
    return not schema_of(node).is_mutable and all(map(is_constant, node.all_input_nodes))


@rewrite()
def fold_constants(node: Node, editor: Editor) -> Node | None:
    if not _is_foldable(node) or not isinstance(result := evaluate(node), Tensor):
        return None
    sources = node.all_input_nodes
    sources = sources[0].all_input_nodes if node.target is operator.getitem else sources
    stored = sum(attribute(source).numel() for source in sources)
    if result.numel() > max(stored, _MOST_ELEMENTS):
        return None
    return editor.constant(result.clone(memory_format=torch.contiguous_format), node.name)


@rewrite("fold_weight", "fold_bias", CORRECT)
def finish_folding(node: Node, editor: Editor) -> Node | None:
    """Replaces the parts that only training needs by what they compute in eval mode."""
    if node.op != "call_method":
        return None
    module, value = node.all_input_nodes[:2]
    if node.target == CORRECT:
        set_origin(value, origin_of(value).holding(origin_of(node)))
        return value
    attribute(module).eval()
    return editor.constant(evaluate(node), str(node.target).removeprefix("fold_"))
