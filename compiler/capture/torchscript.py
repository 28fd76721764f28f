"""Captures a traced or scripted module by running its graphs, op by op, under `torch.export`.

Unlike torch's own converter, this keeps module paths, source lines and the structure of results,
and sizes stay numbers, so they can be dynamic.
"""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import traceback as fx_traceback

from stagewise.backends.support import torch_private, torchscript_private
from stagewise.backends.support.errors import CompileError
from stagewise.backends.support.torchscript_private import Script
from stagewise.compiler.capture.script_ops import Number, as_result, call_operator
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.origin import TORCH_FOLDER

#: A traced graph's frames read `file(line): function`, innermost first.
_TRACED_FRAME = re.compile(r"^(\S.*)\((\d+)\): \w+$", re.MULTILINE)


class _Mirror(nn.Module):
    """An ordinary module with a script module's children, tensors and attributes."""

    def __init__(self, script: Any, parameters: dict[int, nn.Parameter], used: set[str]) -> None:
        super().__init__()
        self.training = False
        self._original = Script.of(script)
        for name, child in torchscript_private.script_children(script).items():
            self.add_module(name, _Mirror(child, parameters, used))
        for name, tensor in script.named_parameters(recurse=False):
            own = nn.Parameter(tensor.detach(), tensor.requires_grad)
            self.register_parameter(name, parameters.setdefault(torch_private.address(tensor), own))
        for name, tensor in script.named_buffers(recurse=False, remove_duplicate=False):
            self.register_buffer(name, tensor)
        for name in sorted(used):
            if self._original.native.hasattr(name) and _holder(self, name) is None:
                # An object of a class that Python does not know fails only if it is read.
                with suppress(RuntimeError):
                    vars(self)[name] = self._original.native.getattr(name)

    def forward(self, method: str, frames: str, *args: Any) -> Any:
        return _run(self._original.graph(method), (self, *args), frames)


def _holder(owner: Any, name: str) -> dict[str, Any] | None:
    """The dict that holds an attribute of a mirror, or of an object of a scripted class."""
    own = vars(owner)
    holders = own, *(own.get(kind, {}) for kind in torch_private.MODULE_REGISTRIES)
    return next((each for each in holders if name in each), None)


def _attribute_names(script: Any) -> set[str]:
    """The attributes that its methods read. A loaded module has no list of its attributes."""
    return {
        node.s("name")
        for module in script.modules()
        for graph in Script.of(module).graphs()
        for node in graph.findAllNodes("prim::GetAttr")
    }


def as_eager(script: Any) -> nn.Module:
    """A module that computes what the script module does in eval mode, and can be exported."""
    if not hasattr(script, "forward"):
        raise CompileError("decompose", f"the script module {class_name(script)} has no forward.")
    arguments = script.forward.schema.arguments[1:]
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    # Tracing can name an argument `input.1`.
    names = ["self", *(argument.name.replace(".", "_") for argument in arguments)]
    defaults = [empty, *(a.default_value if a.has_default_value() else empty for a in arguments)]
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, default=d) for name, d in zip(names, defaults, strict=True)]
    )

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        mirror, *given = bound.args
        # A child's hooks are compiled into its caller, but the root's are run by Python.
        pre_hooks, hooks = torchscript_private.script_hooks(script)
        for hook in pre_hooks:
            if (changed := _run(hook, (mirror, tuple(given)), "")) is not None:
                given = list(changed) if isinstance(changed, tuple) else [changed]
        result = _run(script.forward.graph, (mirror, *given), "")
        for hook in hooks:
            changed = _run(hook, (mirror, tuple(given), result), "")
            result = result if changed is None else changed
        return as_result(result)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    root = type("Script", (_Mirror,), {"forward": forward})
    model: nn.Module = root(script, {}, _attribute_names(script))
    return model


def class_name(script: Any) -> str:
    """The qualified name of the class that a script module was made from."""
    return re.sub(r"^__torch__\.|___torch_mangle_\d+\.", "", Script.of(script).class_name())


def restore_source_lines(graph: torch.fx.Graph) -> None:
    """Export saw this interpreter's lines; put the script's in their place."""
    for node in graph.nodes:
        custom = meta(node).custom = dict(meta(node).custom)
        if "script_frames" in custom:
            meta(node).stack_trace = custom.pop("script_frames")


def _run(graph: Any, args: Sequence[Any], frames: str) -> Any:
    results = _run_block(graph, args, {}, frames)
    return results[0] if results else None


def _run_block(block: Any, args: Sequence[Any], values: dict[int, Any], outer: str) -> list[Any]:
    values.update((name.unique(), arg) for name, arg in zip(block.inputs(), args, strict=True))
    for node in block.nodes():
        inputs = [values[name.unique()] for name in node.inputs()]
        try:
            results = _run_node(node, inputs, values, outer)
        except Exception as error:
            lines = (outer + _frames(node.sourceRange())).splitlines()
            own = [line for line in lines if TORCH_FOLDER not in line]
            vars(error)["script_line"] = vars(error).get("script_line") or "".join(
                f", at {line}" for line in own[-1:]
            )
            raise
        values.update(zip((name.unique() for name in node.outputs()), results, strict=True))
    return [values[name.unique()] for name in block.outputs()]


def _run_node(node: Any, inputs: list[Any], values: dict[int, Any], outer: str) -> Sequence[Any]:
    match node.kind():
        case "prim::Constant":
            return [_constant(node.output())]
        case "prim::GetAttr":
            owner, name = inputs[0], node.s("name")
            holder = _holder(owner, name)
            return [owner._original.native.getattr(name) if holder is None else holder[name]]
        case "prim::SetAttr":
            owner, name = inputs[0], node.s("name")
            (_holder(owner, name) or vars(owner))[name] = inputs[1]
            return []
        case "prim::CreateObject":
            return [SimpleNamespace()]
        case "prim::If":
            return _run_block(list(node.blocks())[not inputs[0]], (), values, outer)
        case "prim::Loop":
            trips, going, *carried = inputs
            (body,), trip = node.blocks(), 0
            while going and trip < trips:
                going, *carried = _run_block(body, (trip, *carried), values, outer)
                trip += 1
            return carried
    frames = outer + _frames(node.sourceRange())
    if node.kind() == "prim::CallFunction":
        return [_run(torchscript_private.inlined_script_call(node), inputs[1:], frames)]
    if node.kind() == "prim::CallMethod" and not isinstance(inputs[0], nn.Module):
        return [_run(torchscript_private.inlined_script_call(node), inputs, frames)]
    if node.kind() == "prim::CallMethod":
        # Calling the module itself is what makes export note its path.
        owner, is_own = inputs[0], node.inputsAt(0).node().kind() == "prim::Param"
        arguments = node.s("name"), frames, *inputs[1:]
        return [_Mirror.forward(owner, *arguments) if is_own else owner(*arguments)]
    with fx_traceback.annotate({"script_frames": frames}):
        return call_operator(node, inputs)


def _constant(value: Any) -> Any:
    constant: Any = None if value.type().kind() == "FunctionType" else value.toIValue()
    is_scalar = isinstance(constant, Tensor) and constant.dim() == 0
    if is_scalar and constant.dtype in (torch.int64, torch.float32, torch.float64):
        with torch_private.untraced():
            return Number(constant.item())
    return constant


def _frames(source_range: str) -> str:
    """A node's source position as Python's traceback lines, outermost first."""
    traced = reversed(_TRACED_FRAME.findall(source_range))
    lines = [f'File "{file}", line {line}' for file, line in traced if "torch/jit/" not in file]
    lines = lines or re.findall(r'File "[^"]+", line \d+', source_range)[:1]
    return "".join(f"{line}\n" for line in lines)
