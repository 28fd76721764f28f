"""The program's inputs and outputs: their types, their bounds and their memory order."""

from dataclasses import replace

import torch
from torch.fx import GraphModule, Node

from stagewise.backends.format.signature import Signature
from stagewise.backends.ops import OPS
from stagewise.backends.ops.match import upper_bound
from stagewise.backends.support.arithmetic import QuantParams
from stagewise.backends.support.errors import CompileError, warn
from stagewise.compiler.capture.interface import UNBOUNDED
from stagewise.compiler.convert.feedback import widen_around_feedback
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.modules import fake_mode_of, inputs_of, outputs_of
from stagewise.compiler.graph.nodes import aten, calls, is_tensor, readers, value_of
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.sizes import is_dynamic
from stagewise.compiler.graph.state import is_state
from stagewise.compiler.lower.layout import PERMUTE, permute

_QUANTIZE, _DEQUANTIZE = OPS["quantize"].logical.overload, OPS["dequantize"].logical.overload


def check_bounded(signature: Signature) -> None:
    for info in signature.inputs:
        for each in info.dynamic:
            if each.high >= UNBOUNDED:
                raise CompileError(
                    "lower",
                    f"dimension {each.axis} of input {info.name} has no upper bound, and memory "
                    "is planned ahead. Give it one: torch.export.Dim(name, max=...).",
                )


def check_still_dynamic(module: GraphModule, signature: Signature) -> None:
    """A shape rule that compares a symbolic size can narrow its range. The memory plan would
    then be too small for inputs that the signature accepts."""
    for info, node in zip(signature.inputs, inputs_of(module.graph), strict=True):
        for each in info.dynamic:
            size = value_of(node).shape[each.axis]
            if (each.low < each.high and not is_dynamic(size)) or upper_bound(size) < each.high:
                raise CompileError(
                    "lower",
                    f"dimension {each.axis} of input {info.name} cannot stay dynamic up to "
                    f"{each.high}: a float op's lowering holds it to {upper_bound(size)}. "
                    "Make it static, or replace the ops in float_ops.",
                )


def round_cured_ends(module: GraphModule, signature: Signature) -> bool:
    """Under `quantized_io`, C that was written for a model reads and writes the integers that it
    had before a rewrite made them float. Returns whether there were any."""
    editor, turned = Editor(module), module_meta(module).float_boundary
    for place, (name, *fields) in turned.items():
        (kind, number), qparams = place.split(), QuantParams(*fields)
        results = outputs_of(module.graph)
        if kind == "input":
            node, info = inputs_of(module.graph)[int(number)], signature.inputs[int(number)]
            editor.visit_start()
        else:
            position = [n for n, each in enumerate(results) if is_tensor(each)][int(number)]
            node, info = results[position], signature.outputs[int(number)]
            editor.visit(module.graph.output_node())
        users, limits = readers(node), (qparams.low, qparams.high, qparams.bits)
        integers = editor.call(_QUANTIZE, node, qparams.reciprocal, qparams.zero_point, *limits)
        real = editor.call(_DEQUANTIZE, integers, qparams.scale, qparams.zero_point)
        set_origin(integers, replace(origin_of(node), qparams=qparams))
        set_origin(real, origin_of(node))
        if kind == "input":
            for user in users:
                user.replace_input_with(node, real)
        else:
            results[position] = real
            module.graph.output_node().args = (tuple(results),)
        # A slow state's ends lose no more than any others do.
        if name != widen_around_feedback.name:
            warn(
                f"quantized_io=True gives {kind} {info.name} one scale, which loses part of it, "
                f"and so undoes what {name} won. Leave quantized_io out, or pass it to compile "
                "with the float model and no quantizer, which widens that tensor if it must."
            )
    return bool(turned)


def quantize_io(module: GraphModule, signature: Signature) -> Signature:
    """Remove the conversions at the ends. A tensor that a float op reads or writes stays float."""
    inputs, outputs = list(signature.inputs), list(signature.outputs)
    for index, node in enumerate(inputs_of(module.graph)):
        users = readers(node)
        all_qparams = {
            origin_of(user).qparams if calls(user, _QUANTIZE) else None for user in users
        }
        if len(all_qparams) == 1 and (qparams := all_qparams.pop()):
            inputs[index] = replace(inputs[index], dtype=qparams.dtype, affine=qparams)
            with fake_mode_of(module.graph):
                meta(node).val = value_of(node).to(qparams.dtype)
            set_origin(node, replace(origin_of(node), qparams=qparams))
            for user in users:
                user.replace_all_uses_with(node)
                module.graph.erase_node(user)

    results = outputs_of(module.graph)
    positions = [position for position, node in enumerate(results) if is_tensor(node)]
    for index, position in enumerate(positions):
        if calls(results[position], _DEQUANTIZE):
            results[position] = results[position].args[0]
            qparams = origin_of(results[position]).qparams
            assert qparams is not None
            outputs[index] = replace(outputs[index], dtype=qparams.dtype, affine=qparams)
    module.graph.output_node().args = (tuple(results),)

    if not any(info.affine for info in (*inputs, *outputs)):
        raise CompileError(
            "lower",
            "quantized_io=True, but every input and output belongs to a float op. "
            "Quantize the first or the last layer, or leave quantized_io out.",
        )
    return replace(signature, inputs=tuple(inputs), outputs=tuple(outputs))


def read_channels_last(module: GraphModule, signature: Signature) -> None:
    """One op reads a channels-last input, so that every other tensor is contiguous."""
    editor = Editor(module)
    start = next(node for node in module.graph.nodes if node.op != "placeholder")
    for info, node in zip(signature.inputs, inputs_of(module.graph), strict=True):
        value = value_of(node)
        with fake_mode_of(module.graph):
            order = torch.channels_last if info.channels_last else torch.contiguous_format
            meta(node).val = torch.empty(value.shape, dtype=value.dtype, memory_format=order)
        if info.channels_last:
            users = readers(node)
            editor.visit(start)
            stored = editor.call(PERMUTE, node, [0, 2, 3, 1])
            meta(stored).reads_channels_last = True
            restored = permute(editor, stored, [0, 3, 1, 2])
            set_origin(stored, replace(origin_of(node), axes=(0, 2, 3, 1)))
            set_origin(restored, origin_of(node))
            for user in users:
                user.replace_input_with(node, restored)


@rewrite()
def copy_aliased_state(node: Node, editor: Editor) -> bool:
    """The runtime overwrites a state before the call returns, and before it writes later ones.
    It also takes each state's new value from a node of its own."""
    if node.op != "output" and not is_state(node):
        return False
    copied = False
    for value in node.all_input_nodes:
        base = value
        while calls(base, aten.reshape.default):
            base = base.all_input_nodes[0]
        is_shared = is_state(node) and sum(map(is_state, value.users)) > 1
        if is_state(base) or is_shared or (base.op == "placeholder" and is_state(node)):
            node.replace_input_with(
                value, editor.call(PERMUTE, value, list(range(value_of(value).dim())))
            )
            copied = True
    return copied
