"""A model that came quantized keeps its scales and its integers, so nothing in it is observed."""

from collections.abc import Mapping

import torch
from torch.fx import Graph, GraphModule, Node

from stagewise.backends.ops.declaration import Role
from stagewise.backends.support.errors import CompileError
from stagewise.compiler.decompose.stored_integers import is_stored
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import call_of, calls, is_static
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import Pattern, find_pattern
from stagewise.compiler.graph.quantized import DEQUANTIZE, QUANTIZE, rounds_activations
from stagewise.compiler.graph.rewrite import Editor
from stagewise.compiler.graph.schemes import SCHEMES

_WEIGHTS_ONLY = "int8_dynamic"


def own_scheme(graph: Graph) -> str:
    """What a model is quantized with when the user does not say."""
    is_weights_only = any(map(is_stored, graph.nodes)) and not rounds_activations(graph)
    return _WEIGHTS_ONLY if is_weights_only else "int8"


def keep_given(model: GraphModule, names: Mapping[Node, str]) -> dict[Node, str]:
    """`names` has the scheme that was asked of each op. Returns those that are left to quantize."""
    if rounds_activations(model.graph):
        _keep_scales(names)
        return {}
    if not any(map(is_stored, model.graph.nodes)):
        return dict(names)
    editor, left = Editor(model), {}
    for node, name in names.items():
        if name == _WEIGHTS_ONLY or is_static(node):
            _keep(node, "float" if _weights(node) and not _has_stored_weight(node) else name)
            continue
        left[node] = name
        editor.visit(node)
        for operand in filter(is_stored, node.all_input_nodes):
            node.replace_input_with(operand, editor.constant(evaluate(operand), "weight"))
    model.graph.eliminate_dead_code()
    return left


def _keep_scales(names: Mapping[Node, str]) -> None:
    roundings = {node for node in names if calls(node, QUANTIZE, DEQUANTIZE)}
    # A folded negative gain can make one weight 128, which is no reason for 16-bit kernels.
    wide = {x for x in roundings if call_of(x)["dtype"] == torch.int16 and not is_stored(x)}
    allowed = {"int8", "float", "int16x8"} if wide else {"int8", "float"}
    allowed |= {"int16"} if wide and any(map(_has_int16_weight, names)) else set()
    for node, name in names.items():
        if node not in roundings and not wide.isdisjoint(node.all_input_nodes):
            wide.add(node)
        own = "int16x8" if node in wide else "int8"
        if node in wide and _has_int16_weight(node):
            own = "int16"
        if _has_stored_weight(node) and _reads_floats(node):
            own = _WEIGHTS_ONLY
        if name != own and name not in allowed:
            raise CompileError(
                "annotate",
                f"the model is quantized already, so the scheme {name!r} cannot apply "
                f"{origin_of(node)}. Leave the scheme out to keep its scales, or compile the float "
                "model.",
            )
        _keep(node, "float" if name == "float" else own)


def _keep(node: Node, name: str) -> None:
    notes = meta(node)
    notes.scheme, notes.bits, notes.is_given = SCHEMES[name], SCHEMES[name].bits, True


def _weights(node: Node) -> list[Node]:
    pattern = find_pattern(node, keeps_float=True)
    return list(pattern.operands(Role.WEIGHT)) if isinstance(pattern, Pattern) else []


def _has_stored_weight(node: Node) -> bool:
    return any(map(is_stored, _weights(node)))


def _has_int16_weight(node: Node) -> bool:
    return any(is_stored(x) and call_of(x)["dtype"] == torch.int16 for x in _weights(node))


def _reads_floats(node: Node) -> bool:
    """An embedding's operand is indices, so there its reader decides."""
    pattern = find_pattern(node)
    if isinstance(pattern, str):
        return True
    if operands := list(pattern.operands(Role.OBSERVED)):
        return not all(calls(each, DEQUANTIZE) for each in operands)
    return not any(calls(user, QUANTIZE) for user in node.users)
