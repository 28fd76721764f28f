"""`Converted`'s graph, changed so that it can be held to the stages before and after it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from stagewise.backends.ops import recurrent
from stagewise.compiler import Decomposed
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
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
    for node in list(module.graph.nodes):
        original = originals.get(_identity(node))
        if original is None or node.op != "call_function" or is_static(node):
            continue
        if calls(node, *quantized.ALL_QUANTIZE, *quantized.ALL_DEQUANTIZE):
            continue
        pattern = find_pattern(node) if node.target in WEIGHTED else None
        for position, operand in enumerate(_flat(node.args)):
            if not isinstance(operand, Node) or not is_static(operand):
                continue
            stored, before = evaluate(operand), _flat(original.args)[position : position + 1]
            if not isinstance(stored, Tensor) or not stored.is_floating_point():
                continue
            has_float = before and isinstance(before[0], Node)
            wanted = evaluate(before[0]) if has_float else torch.zeros_like(stored)
            allowed = _half_steps(operand, stored)
            if isinstance(pattern, Pattern):
                wanted = _as_centred(pattern, operand, wanted, original)
                wanted, allowed = _as_equalized(pattern, operand, wanted, allowed)
            if wanted.shape != stored.shape or ((stored - wanted).abs() > allowed).any():
                return origin_of(node).path or "the top level"
            module.register_buffer(name := f"restored_{node.name}_{position}", wanted.contiguous())
            with module.graph.inserting_before(node):
                node.replace_input_with(operand, module.graph.get_attr(name))
    return None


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


def _as_equalized(
    pattern: Pattern, operand: Node, wanted: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """A layer's float weight or bias with its channels' gains, and for a bias the most that
    correcting it can add."""
    x, weight = pattern.call["input"], pattern.call["weight"]
    into, out = origin_of(x).gains, origin_of(pattern.node).gains
    if out:
        wanted = (wanted.movedim(0, -1) * torch.tensor(out[1])).movedim(-1, 0)
    if operand is weight:
        if into:
            groups = pattern.call.args.get("groups", 1)
            by_group = wanted.reshape(groups, -1, wanted.shape[1], wanted.shape[2:].numel())
            wanted = (by_group / torch.tensor(into[1]).reshape(groups, 1, -1, 1)).reshape(
                wanted.shape
            )
        return wanted, allowed
    qparams = quantized.qparams_of(x, quantized.DEQUANTIZE)
    if qparams and (steps := quantized.filter_scales(pattern, weight)) is not None:
        taps = value_of(weight).numel() // len(steps)
        allowed = allowed + (qparams.high - qparams.low) * qparams.scale * taps * steps.float() / 2
    return wanted, allowed
