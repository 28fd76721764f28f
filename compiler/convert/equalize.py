"""Evens out the channels of int8 tensors, by gains that move into the weights around them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.values import compact_gains
from stagewise.compiler.annotate.channels import SCALING
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.convert.gains import best_plan
from stagewise.compiler.convert.layers import constant_of, set_constant
from stagewise.compiler.convert.regions import region_from
from stagewise.compiler.convert.unrounding import observer_at, use_observer
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, value_of
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.rewrite import Editor, rewrite


@rewrite(*SCALING, optional=True)
def equalize_channels(node: Node, editor: Editor) -> bool:
    """Raises a layer's or a norm's quiet channels and lowers its loud ones, so that each uses more
    of the int8 range. The layers that read them get the inverse gains in their weights."""
    if (region := region_from(node)) is None or (plan := best_plan(region)) is None:
        return False
    gains = plan.gains
    weight, bias = constant_of(node, "weight"), constant_of(node, "bias")
    weight = gains if weight is None else (weight.movedim(0, -1) * gains).movedim(-1, 0)
    set_constant(editor, node, "weight", weight)
    if bias is not None:
        set_constant(editor, node, "bias", bias * gains)
    for layer in region.layers:
        weight = layer.by_channel(layer.real_weight)
        weight = weight / gains[region.owners[layer.x]].reshape(len(weight), 1, -1, 1)
        layer.set_weight(editor, weight.reshape(layer.real_weight.shape))
    for x, readers in region.exits.items():
        if (own := gains[region.owners[x]]).ne(1).any():
            _multiply(editor, x, readers, 1 / own)
    for observer, ends in plan.ranges.items():
        nodes = [x for x in region.owners if observer_at(x) is observer]
        use_observer(editor, nodes, observer.spanning(*ends))
    for each, owners in region.owners.items():
        set_origin(each, replace(origin_of(each), gains=compact_gains(gains[owners])))
    return True


def _multiply(editor: Editor, x: Node, readers: list[Node], factors: Tensor) -> None:
    """Gives these readers an int16 product, with the range that `x` has had so far."""

    def observed(node: Node, observer: Any) -> Node:
        result = editor.add("call_module", observer, (node,))
        meta(result).val = value_of(node)
        return result

    editor.visit(min(readers))
    own = editor.submodule(RangeObserver(torch.int16), "gains_range")
    constant = observed(editor.constant(factors, "gains"), own)
    product = editor.call(aten.mul.Tensor, x, constant)
    restored = observed(product, x.target)
    meta(product).bits, meta(product).is_added, meta(restored).call = 16, True, meta(x).call
    for reader in readers:
        reader.replace_input_with(x, restored)
