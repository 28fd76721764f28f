"""`Converted`'s graph, changed so that it can be held to the stages before and after it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from stagewise.backends.ops import recurrent
from stagewise.compiler import Decomposed
from stagewise.compiler.annotate.channels import SCALING
from stagewise.compiler.convert.gptq import MOST_DETOUR
from stagewise.compiler.convert.rounding import round_to_inputs
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.nodes import (
    as_list,
    aten,
    call_of,
    calls,
    is_static,
    readers,
    value_of,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import WEIGHTED, Pattern, find_pattern


def compute_sums_exactly(module: GraphModule) -> None:
    """In float32, a sum of large products that nearly cancel can itself be several steps off."""
    for node in module.graph.nodes:
        operands = [x for x in node.args if isinstance(x, Node)]
        is_rounded = (
            calls(x, quantized.DEQUANTIZE, quantized.DEQUANTIZE_CHANNELS) for x in operands
        )
        if calls(node, *WEIGHTED, aten.matmul.default) and all(is_rounded) and not node.kwargs:
            node.target = _in_float64(node.target, list(map(_steps, node.args)))


def _steps(operand: Any) -> Any:
    if calls(operand, quantized.DEQUANTIZE_CHANNELS):
        return quantized.parameters_of(operand, value_of(operand).shape)[0]
    return call_of(operand)["scale"] if calls(operand, quantized.DEQUANTIZE) else None


def _in_float64(op: Any, steps: Sequence[Any]) -> Callable[..., Tensor]:
    def exact_sums(*args: Any) -> Tensor:
        pairs = zip(args, steps, strict=True)
        return op(*(x if s is None else (x.double() / s).round() * s for x, s in pairs)).float()

    return exact_sums


def recurrences_of(fused: Graph, converted: Graph) -> dict[Node, Node]:
    """For each integer recurrence, its pattern. Those of one layer come in the same order."""
    patterns = defaultdict(list)
    for node in converted.find_nodes(op="call_function", target=recurrent.recurrence):
        patterns[origin_of(node).place].append(node)
    nodes = fused.find_nodes(op="call_function", target=recurrent.OP.logical.overload)
    return {node: patterns[origin_of(node).place].pop(0) for node in nodes}


def from_own_states(pattern: Node, x: Tensor, first: Tensor, states: Tensor) -> Tensor:
    """What a converted recurrence makes of each time step, given the integer op's tensors."""
    call = call_of(pattern)
    given = quantized.qparams_of(call["x"], quantized.DEQUANTIZE)
    (rounding,) = readers(pattern)
    result = quantized.qparams_of(rounding, quantized.QUANTIZE)
    assert given and result
    inputs = given.dequantize(x), result.dequantize(first)
    weights = evaluate(call["weight"]), evaluate(call["bias"])
    return recurrent.from_own_states(
        *inputs, *weights, call["reverse"], call["clip"], result.dequantize(states), result
    )


def skip_rounding(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if (
            calls(node, *quantized.ALL_DEQUANTIZE)
            and not is_static(node)
            and not meta(node).is_given
        ):
            node.replace_all_uses_with(node.all_input_nodes[0].all_input_nodes[0])
    module.graph.eliminate_dead_code()


def restore_weights(module: GraphModule, decomposed: Decomposed) -> str | None:
    """Checks each rounded constant against the float one, and puts that back in its place.
    Returns the path of the first layer whose constant is too far off."""
    originals = {_identity(node): node for node in decomposed.module.graph.nodes}
    # In half steps. Error feedback takes a weight past its nearest integer.
    detour = 1 + 2 * MOST_DETOUR * (round_to_inputs.name in module_meta(module).applied)
    for node in list(module.graph.nodes):
        original, undone = originals.get(_identity(node)), _undone_gains(node)
        if (original is None and undone is None) or node.op != "call_function" or is_static(node):
            continue
        if calls(node, *quantized.ALL_QUANTIZE, *quantized.ALL_DEQUANTIZE):
            continue
        pattern = find_pattern(node) if node.target in WEIGHTED else None
        for position, operand in enumerate(_flat(node.args)):
            if not isinstance(operand, Node) or not is_static(operand):
                continue
            stored = evaluate(operand)
            if not isinstance(stored, Tensor) or not stored.is_floating_point():
                continue
            before = _flat(original.args)[position : position + 1] if original else []
            is_weight = calls(node, *SCALING) and operand is call_of(node)["weight"]
            if undone is not None:
                wanted = (1 / undone).reshape(stored.shape)
            elif before and isinstance(before[0], Node):
                wanted = evaluate(before[0])
            else:
                wanted = torch.full_like(stored, is_weight)
            allowed = _half_steps(operand, stored)
            if original and isinstance(pattern, Pattern):
                wanted = _as_centred(pattern, operand, wanted, original)
            if calls(node, *SCALING):
                gains = origin_of(node).factors().flatten()
                wanted = (wanted.movedim(0, -1) * gains).movedim(-1, 0)
            if isinstance(pattern, Pattern):
                if is_weight:
                    wanted, allowed = _as_equalized(pattern, wanted), allowed * detour
                else:
                    allowed = allowed + _most_correction(pattern) * detour
            if wanted.shape != stored.shape or ((stored - wanted).abs() > allowed).any():
                return origin_of(node).path or "the top level"
            module.register_buffer(name := f"restored_{node.name}_{position}", wanted.contiguous())
            with module.graph.inserting_before(node):
                node.replace_input_with(operand, module.graph.get_attr(name))
    return None


def _undone_gains(node: Node) -> Tensor | None:
    """If it is a multiply that `convert` added to take its operand's gains out again."""
    if not calls(node, aten.mul.Tensor) or not meta(node).is_added:
        return None
    origin = origin_of(node.all_input_nodes[0])
    return origin.factors() if origin.gains else None


def _identity(node: Node) -> tuple[Any, ...]:
    """`convert` keeps the name and the op of each node that computes."""
    return node.name, node.target


def _flat(args: Sequence[Any]) -> list[Any]:
    return [x for each in args for x in as_list(each)]


def _half_steps(operand: Node, stored: Tensor) -> Tensor:
    """How far rounding can have moved each value. One at its range's end was perhaps clipped."""
    if not calls(operand, quantized.DEQUANTIZE, quantized.DEQUANTIZE_CHANNELS):
        return (stored.abs() * 2**-10 + 2**-24).masked_fill(
            stored.abs() == torch.finfo(torch.half).max, torch.inf
        )
    integers, (low, high) = evaluate(operand.all_input_nodes[0]), operand.args[-3:-1]
    allowed = (
        quantized.parameters_of(operand, stored.shape)[0].float() * 0.501 + stored.abs() * 1e-6
    )
    return allowed.masked_fill((integers == low) | (integers == high), torch.inf)


def _as_centred(pattern: Pattern, operand: Node, wanted: Tensor, original: Node) -> Tensor:
    """A first layer's float weight or bias, if `convert` centred and scaled its input."""
    scaled = pattern.call["input"]
    while calls(scaled, *quantized.ALL_QUANTIZE, *quantized.ALL_DEQUANTIZE):
        scaled = scaled.args[0]
    if not meta(scaled).is_added or not meta(centred := scaled.args[0]).is_added:
        return wanted
    groups, weight = pattern.call.args.get("groups", 1), evaluate(call_of(original)["weight"])
    gains, centres = (evaluate(x.args[1]).reshape(groups, 1, -1, 1) for x in (scaled, centred))
    by_group = weight.double().reshape(groups, -1, weight.shape[1], weight.shape[2:].numel())
    if operand is pattern.call["weight"]:
        return (by_group / gains).reshape(weight.shape).float()
    return (wanted + (by_group * centres).sum((2, 3)).flatten()).float()


def _as_equalized(pattern: Pattern, weight: Tensor) -> Tensor:
    """A layer's weight, with its input's gains undone."""
    if not (origin := origin_of(pattern.call["input"])).gains:
        return weight
    groups = pattern.call.args.get("groups", 1)
    by_group = weight.reshape(groups, -1, weight.shape[1], weight.shape[2:].numel())
    return (by_group / origin.factors().reshape(groups, 1, -1, 1)).reshape(weight.shape)


def _most_correction(pattern: Pattern) -> Tensor | float:
    """What a bias can gain by making up for weights that are each half a step off."""
    x, weight = pattern.call["input"], pattern.call["weight"]
    qparams = quantized.qparams_of(x, quantized.DEQUANTIZE)
    if not qparams or (steps := quantized.filter_scales(pattern, weight)) is None:
        return 0.0
    taps = value_of(weight).numel() // len(steps)
    return (qparams.high - qparams.low) * qparams.scale * taps * steps.float() / 2
