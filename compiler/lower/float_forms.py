"""What stays float, in the forms that the runtime takes or runs fastest."""

import torch
from torch.fx import Node

from stagewise.backends.ops import OPS, conv, op_of
from stagewise.backends.ops.declaration import MAX_RANK, Borrowed
from stagewise.backends.ops.recurrent import recurrence
from stagewise.backends.ops.softmax import masked_softmax
from stagewise.backends.targets.declaration import Target
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    call_of,
    calls,
    is_complex,
    is_constant,
    is_tensor,
    value_of,
)
from stagewise.compiler.graph.rewrite import Editor, rewrite


@rewrite(aten.linear.default, optional=True)
def transpose_float_weights(node: Node, editor: Editor) -> Node | None:
    """The runtime would transpose the weight into the arena on every call."""
    x, weight, bias = call_of(node).args.values()
    if not is_constant(weight) or attribute(weight).dim() != 2:
        return None
    product = editor.call(aten.matmul.default, x, attribute(weight).T)
    return product if bias is None else editor.call(aten.add.Tensor, product, bias)


def needs_loops(node: Node, target: Target) -> bool:
    """The runtime has few kernels for complex numbers. A host's kernels for a softmax and a GELU
    would round otherwise than a device's.

    A device has loops for all else too. Those beside a spectrum are made with its own, so that a
    window joins the padding, and a filter bank asks only for the bins that it reads."""
    if not target.bare_metal:
        return _meets_complex(node)
    around = (node, *node.users, *node.all_input_nodes)
    return calls(node, masked_softmax, aten.gelu.default) or any(map(_meets_complex, around))


def _meets_complex(node: Node) -> bool:
    return any(map(is_complex, (node, *node.all_input_nodes)))


@rewrite(masked_softmax, recurrence)
def use_float_kernels(node: Node, editor: Editor) -> Node:
    """Our own canonical ops have no kernel of ExecuTorch's."""
    op = OPS["float_softmax" if node.target is masked_softmax else "float_recurrent"]
    return editor.call_form(op.logical, {**call_of(node).args, "scales": None})


def may_use_kernels(editor: Editor) -> bool:
    """Ours replace ExecuTorch's only in a program that needs our kernels anyway."""
    if "has_kernels" not in editor.memory:
        ops = (op_of(each.target) for each in editor.graph.nodes)
        editor.memory["has_kernels"] = any(
            op and not isinstance(op.kernel, Borrowed) for op in ops
        ) or any(calls(each, masked_softmax, recurrence) for each in editor.graph.nodes)
    return bool(editor.memory["has_kernels"])


@rewrite(aten.permute.default, aten.gelu.default, aten.layer_norm.default, aten.rms_norm.default)
def use_faster_kernels(node: Node, editor: Editor) -> Node | None:
    x, option, *_ = call_of(node).args.values()
    if not may_use_kernels(editor) or value_of(x).dim() > MAX_RANK:
        return None
    if node.target is aten.permute.default:
        return editor.call(
            OPS["permute"].logical.overload, x, [dim % len(option) for dim in option]
        )
    if any(
        value_of(each).dtype != torch.float32 for each in node.all_input_nodes if is_tensor(each)
    ):
        return None
    if node.target is aten.gelu.default:
        return editor.call(OPS["float_gelu"].logical.overload, x) if option == "none" else None
    return None if editor.settings.bare_metal else _norm(node, editor)


@rewrite(*conv.OP.covers, optional=True)
def use_float_convolution(node: Node, editor: Editor) -> Node | None:
    """The runtime's convolution is a plain loop nest."""
    call, op = call_of(node), OPS["float_conv"]
    if editor.settings.bare_metal or not may_use_kernels(editor):
        return None
    x, weight, bias = call["input"], call["weight"], call["bias"]
    is_stored = is_constant(weight) and (bias is None or is_constant(bias))
    if not is_stored or value_of(x).dtype != torch.float32 or not attribute(weight).numel():
        return None
    filters = op.weights.filters(call, attribute(weight))
    arguments = {"x": x, "weight": filters, "scales": None, **conv.geometry(call)}
    arguments["bias"] = torch.zeros(len(filters)) if bias is None else bias
    return editor.call_form(op.logical, arguments)


def _norm(node: Node, editor: Editor) -> Node:
    call = call_of(node)
    arguments = {
        **{"x": call["input"], "weight": call["weight"], "bias": call.args.get("bias")},
        **{"axes": len(call["normalized_shape"]), "centred": calls(node, aten.layer_norm.default)},
        "eps": torch.finfo(torch.float32).eps if call["eps"] is None else float(call["eps"]),
    }
    return editor.call_form(OPS["float_norm"].logical, arguments)
