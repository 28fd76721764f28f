"""On a host, a float layer applies its activation and adds its residual as it stores results."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from stagewise.backends.format.conditions import UnknownSizeError
from stagewise.backends.ops import OPS
from stagewise.backends.ops.declaration import MAX_RANK, Arguments
from stagewise.backends.ops.float_conv import ACTIVATIONS
from stagewise.compiler.decompose.movement import reshape
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    call_of,
    calls,
    is_constant,
    is_tensor,
    readers,
    same_shape,
    value_of,
)
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.rewrite import Editor, rewrite

_LAYER = OPS["float_conv"].kernel
#: What activations are spelled with.
_POINTWISE = (
    *(aten.add.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.pow.Tensor_Scalar),
    *(aten.tanh.default, aten.sigmoid.default, aten.erf.default),
    *(aten.relu.default, aten.silu.default, aten.gelu.default, OPS["float_gelu"].logical.overload),
)
_MOST_STEPS = 12
_SIZES = torch.cat([torch.linspace(0, 8, 65), torch.logspace(-6, 12, 37)])
_PROBE = torch.cat([-_SIZES, _SIZES])


@rewrite(_LAYER.overload, optional=True)
def fuse_float_epilogues(node: Node, editor: Editor) -> bool | None:
    if editor.settings.bare_metal:
        return None
    end, activation = _activated(_after_reshapes(node)) or (node, 0)
    end, residual = _added(_after_reshapes(end)) or (end, None)
    if end is node:
        return None
    try:
        _absorb(editor, node, end, {"activation": activation, "residual": residual})
    except UnknownSizeError:
        return None
    return True


def _after_reshapes(node: Node) -> Node:
    while len(users := readers(node)) == 1 and calls(users[0], aten.reshape.default):
        node = users[0]
    return node


def _activated(x: Node) -> tuple[Node, int] | None:
    """The node that holds one of `ACTIVATIONS` of `x`, however it was written, and which one."""
    values: dict[Node, Tensor] = {x: _PROBE}

    def is_known(operand: Node) -> bool:
        return operand in values or (is_constant(operand) and not attribute(operand).dim())

    for _ in range(_MOST_STEPS):
        waiting = [user for each in values for user in readers(each) if user not in values]
        ready = (
            n for n in waiting if n.target in _POINTWISE and all(map(is_known, n.all_input_nodes))
        )
        if (step := next(ready, None)) is None or value_of(step).dtype != torch.float32:
            return None
        operands = {n: values[n] if n in values else attribute(n) for n in step.all_input_nodes}
        args, kwargs = map_arg((step.args, step.kwargs), operands.__getitem__)
        values[step] = call_of(step).target(*args, **kwargs)
        for number, function in enumerate(ACTIVATIONS) if set(waiting) == {step} else ():
            if number and torch.allclose(values[step], function(_PROBE), rtol=2e-6, atol=2e-6):
                return step, number
    return None


def _added(x: Node) -> tuple[Node, Node] | None:
    """The sum that alone reads `x`, and its other term."""
    if len(users := readers(x)) != 1 or not calls(users[0], aten.add.Tensor):
        return None
    a, b, alpha = call_of(users[0]).args.values()
    other = b if a is x else a
    if alpha != 1 or other is x or not is_tensor(other) or value_of(other).dtype != torch.float32:
        return None
    # A constant often lacks the batch's axis.
    has_as_many = all(isinstance(size, int) for n in (x, other) for size in value_of(n).shape) and (
        value_of(other).numel() == value_of(x).numel()
    )
    fits = same_shape(users[0], x) and (same_shape(other, x) or has_as_many)
    return (users[0], other) if fits and value_of(other).dim() <= MAX_RANK else None


def _absorb(editor: Editor, layer: Node, end: Node, epilogue: Arguments) -> None:
    fused = editor.call_form(_LAYER, dict(call_of(layer).args) | epilogue)
    # The residual may be computed after the layer.
    end.prepend(fused)
    editor.visit(end)
    if same_shape(fused, end):
        set_origin(fused, origin_of(fused).holding(origin_of(end)))
    else:
        fused = reshape(editor, fused, value_of(end).shape)
    editor.replace(end, fused)
    editor.erase_unused(end)
