"""PT2E's annotations, from the roles that each op declares for its operands."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import quantizer as pt2e

from stagewise.backends.ops.declaration import Role
from stagewise.backends.support import torchao_private
from stagewise.backends.support.arithmetic import DTYPES, INT32_MAX, INT32_MIN
from stagewise.backends.support.errors import CompileError
from stagewise.compiler.annotate.fake_quantize import ActivationFakeQuantize, WeightFakeQuantize
from stagewise.compiler.annotate.observers import (
    HalfObserver,
    RangeObserver,
    WeightObserver,
    limits_of,
    qscheme_of,
)
from stagewise.compiler.annotate.selection import Selected
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.nodes import is_float, op_name, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import Pattern
from stagewise.compiler.graph.schemes import Scheme
from stagewise.compiler.graph.state import state_nodes


def _note(node: Node) -> Any:
    notes = meta(node)
    notes.quantization_annotation = (
        notes.quantization_annotation or torchao_private.new_annotation()
    )
    return notes.quantization_annotation


def _activation(bits: int, training: bool) -> Any:
    qscheme, low, high = limits_of(DTYPES[bits])
    observer = ActivationFakeQuantize if training else RangeObserver
    return pt2e.QuantizationSpec(DTYPES[bits], observer, low, high, qscheme)


def _weight(pattern: Pattern, scheme: Scheme, training: bool) -> Any:
    weights, op = scheme.weights, pattern.op
    assert weights is not None
    # `Filters`, and so every op, has one scale for each output channel at most.
    if weights.dtype not in op.weights.dtypes or weights.group_size:
        raise CompileError(
            "annotate",
            f"the scheme {scheme.name!r} has weights of the type {weights}, which the op "
            f"{op.name!r} does not take, so {op_name(pattern.node)} {origin_of(pattern.node)} "
            "has no kernel. Give that layer another scheme.",
        )
    if weights.is_float:
        return pt2e.QuantizationSpec(weights.dtype, HalfObserver)
    axis = op.weights.axis(pattern.call)
    observer = WeightFakeQuantize if training else WeightObserver
    return pt2e.QuantizationSpec(
        weights.dtype,
        observer.with_args(weights=weights, axis=axis),
        -weights.high,
        weights.high,
        qscheme_of(weights),
        axis,
    )


def annotate_op(selected: Selected, scheme: Scheme, training: bool) -> None:
    pattern, node = selected.pattern, selected.pattern.node
    inputs = _note(node).input_qspec_map
    if not pattern.op.keeps_float:
        output = own = _activation(meta(node).bits, training)
        inputs.update(dict.fromkeys(pattern.operands(Role.OBSERVED), own))
        if shared := list(pattern.operands(Role.SHARED)):
            output = pt2e.SharedQuantizationSpec((shared[0], node))
            inputs.update(dict.fromkeys(shared, output) | {shared[0]: own})
        _note(selected.last).output_qspec = output
    for weight in pattern.operands(Role.WEIGHT):
        inputs[weight] = _weight(pattern, scheme, training)
        for bias in pattern.operands(Role.BIAS):
            inputs[bias] = pt2e.DerivedQuantizationSpec(
                [(next(pattern.operands(Role.OBSERVED)), node), (weight, node)],
                partial(_bias_parameters, channels=len(value_of(bias))),
                torch.int32,
                INT32_MIN,
                INT32_MAX,
                torch.per_channel_symmetric,
                ch_axis=0,
            )


def annotate_state(model: GraphModule, selected: Sequence[Selected]) -> None:
    """A state is integer where an integer op writes it, or where only such ops read it. What is
    stored and what is read share one scale, so that it is rounded once."""
    results, ops = {each.last for each in selected}, {each.pattern.node for each in selected}
    for read, write in state_nodes(model):
        (value,) = write.all_input_nodes
        neighbours = [value] if value in results else list(read.users)
        if value in results or (neighbours and ops.issuperset(neighbours) and is_float(read)):
            bits = max(meta(each).bits for each in neighbours)
            _note(read).output_qspec = _activation(bits, module_meta(model).training)
            _note(write).input_qspec_map[value] = pt2e.SharedQuantizationSpec(read)


def _bias_parameters(observers: Sequence[Any], channels: int) -> tuple[Tensor, Tensor]:
    input_scale, weight_scales = (observer.calculate_qparams()[0] for observer in observers)
    scales = (input_scale * weight_scales).repeat(channels // len(weight_scales))
    return scales, torch.zeros(channels, dtype=torch.int64)
