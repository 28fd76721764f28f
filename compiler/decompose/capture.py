"""From the user's model to a `GraphModule` of our own, and the signature of its calls."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.traceback import preserve_node_meta
from torch.utils import _pytree as pytree

from stagewise.backends.errors import CompileError, ProgramError, first_line, warn
from stagewise.backends.signature import Signature
from stagewise.compiler.decompose.examples import is_channels_last, prepare_examples
from stagewise.compiler.decompose.interface import signature_of
from stagewise.compiler.decompose.limits import check_graph, check_tensors
from stagewise.compiler.decompose.names import names_escaped, rename_attributes
from stagewise.compiler.decompose.torchscript import (
    as_eager,
    class_name,
    restore_source_lines,
    scripted_children_as_eager,
)
from stagewise.compiler.graph.modules import clone
from stagewise.compiler.graph.nodes import attribute
from stagewise.compiler.graph.origin import name_values, qualified_name
from stagewise.compiler.graph.rewrite import Editor
from stagewise.compiler.graph.symbolic import export_settings
from stagewise.compiler.stage import Stage


def capture(
    model: Any, inputs: Any, kwargs: Mapping[str, Any], dynamic_shapes: Any, training: bool
) -> tuple[GraphModule, Signature]:
    _check_arguments(model, inputs, kwargs)
    inputs, kwargs = tuple(inputs), dict(kwargs)
    if not training and _is_in_train_mode(model):
        warn(
            "The model is in train mode, and is compiled as in eval mode. Call model.eval() "
            "first, or pass training=True for quantization-aware training."
        )
    is_script = isinstance(model, torch.jit.ScriptModule)
    with names_escaped():
        exportable = as_eager(model) if is_script else model
        with scripted_children_as_eager(exportable):
            program = _export(exportable, inputs, kwargs, dynamic_shapes)
        module = program.module(check_guards=False)
    restore_source_lines(module.graph)
    check_graph(module.graph)
    rename_attributes(module)
    module = clone(module)
    name_values(module.graph)
    module.training = training and getattr(model, "training", True)
    module.meta = {
        "training": training,
        "range_constraints": program.range_constraints,
        "module_types": _module_types(model, module),
        "eval_modules": _eval_modules(model),
        "was_exported": isinstance(model, ExportedProgram),
        "warned_of_mode": _is_in_train_mode(model),
    }
    _own_attributes(module, training)

    names = _positional_names(exportable, module, len(inputs), kwargs)
    signature = signature_of(module, names)
    try:
        examples = signature.gather(inputs, kwargs)
        signature = signature_of(module, names, [is_channels_last(x) for x in examples])
        signature.check(examples)
    except ProgramError as error:
        raise CompileError("decompose", f"the example inputs do not fit: {error}") from None
    return module, signature


def _check_arguments(model: Any, inputs: Any, kwargs: Any) -> None:
    if not isinstance(model, nn.Module | ExportedProgram):
        advice = " Pass the model, or this result's .module." if isinstance(model, Stage) else ""
        raise CompileError(
            "decompose",
            "expected an nn.Module, an ExportedProgram or a TorchScript module, "
            f"but got {type(model).__name__}.{advice}",
        )
    if not isinstance(inputs, tuple | list):
        raise CompileError(
            "decompose",
            f"inputs must be a tuple of examples, such as (x,), not a {type(inputs).__name__}.",
        )
    if not isinstance(kwargs, Mapping):
        raise CompileError("decompose", "kwargs must be a dict of example keyword inputs.")
    tensors = [x for x in pytree.tree_leaves((inputs, kwargs)) if isinstance(x, Tensor)]
    check_tensors(tensors, "an example input")
    tensors += list(model.parameters())
    if any(not tensor.is_cpu for tensor in tensors):
        raise CompileError("decompose", "the model and its inputs must be on the CPU: call .cpu().")


def _export(model: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise CompileError(
                "decompose",
                "an ExportedProgram's shapes were fixed when it was exported. "
                "Pass dynamic_shapes to torch.export.export instead.",
            )
        return model
    try:
        with (
            eval_mode(model),
            _watching_attributes(model),
            preserve_node_meta(),
            export_settings(),
        ):
            inputs, kwargs = prepare_examples(model, inputs, kwargs, dynamic_shapes)
            return torch.export.export(model, inputs, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        if isinstance(error, Warning):
            raise
        if isinstance(error, GuardOnDataDependentSymNode):
            raise CompileError(
                "decompose",
                f"the model cannot be captured{_failing_line(error)}: a branch or a size there is "
                "data-dependent, and a program's are fixed ahead. Use torch.where or a mask.",
            ) from error
        raise CompileError(
            "decompose",
            f"torch.export cannot capture the model on these inputs{_failing_line(error)}.\n"
            f"{type(error).__name__}: {str(error).strip()[:1500] or first_line(error)}",
        ) from error


def _failing_line(error: BaseException) -> str:
    if found := getattr(error, "script_line", ""):
        return found
    frame = error.__traceback__
    while frame:
        package = frame.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        file = frame.tb_frame.f_code.co_filename
        if (
            package not in ("torch", "stagewise", "contextlib", "inspect", "sympy")
            and file[0] != "<"
        ):
            found = f", at {file}:{frame.tb_lineno}"
        frame = frame.tb_next
    return found


def _is_in_train_mode(model: Any) -> bool:
    """An exported graph's flag means nothing: its ops show the mode that it was captured in."""
    if not isinstance(model, nn.Module) or isinstance(model, GraphModule):
        return False
    return any(getattr(each, "training", False) for each in model.modules())


@contextmanager
def eval_mode(model: nn.Module) -> Iterator[None]:
    """Sets the flags itself, since an exported module's `eval()` raises."""
    modes = {module: getattr(module, "training", False) for module in model.modules()}
    try:
        for module, mode in modes.items():
            if mode:
                module.training = False
        yield
    finally:
        for module, mode in modes.items():
            if mode:
                module.training = True


@contextmanager
def _watching_attributes(model: nn.Module) -> Iterator[None]:
    """Export undoes an assignment to a plain attribute, so state that is kept in one is lost."""
    names: dict[str, None] = {}
    before: dict[nn.Module, dict[str, Any]] = {}

    def remember(*_: Any) -> None:
        before.update({each: dict(vars(each)) for each in model.modules()})

    def compare(*_: Any) -> None:
        for path, each in model.named_modules():
            for name, value in vars(each).items():
                # Recurrent layers and weight_norm refresh a cache of their weights.
                if value is before.get(each, vars(each)).get(name) or "weight" in name:
                    continue
                if any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(value)):
                    names[f"{path}.{name}".lstrip(".")] = None

    with model.register_forward_pre_hook(remember), model.register_forward_hook(compare):
        yield
    if state := [
        name for name in names if not name.rpartition(".")[2].startswith(("_buf", "_par"))
    ]:
        warn(
            f"The model assigns to {', '.join(state)}, which the program will not keep between "
            "calls. If that is state, make it a buffer with register_buffer."
        )


def _own_attributes(module: GraphModule, training: bool) -> None:
    """Stored tensors become contiguous, and constants unless they are to be trained."""
    editor = Editor(module)
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(tensor := attribute(node), Tensor):
            tensor.data = tensor.data.contiguous()
            if tensor.requires_grad and not training:
                tensor.requires_grad_(False)
            editor.infer(node)


def _module_types(model: Any, module: GraphModule) -> dict[str, tuple[str, ...]]:
    """For each module path, the qualified names of its class and of that class's bases."""
    types: dict[str, tuple[str, ...]] = {
        path: (name,)
        for node in module.graph.nodes
        for path, name in (node.meta.get("nn_module_stack") or {}).values()
    }
    if isinstance(model, nn.Module) and not isinstance(model, GraphModule):
        for path, each in model.named_modules(remove_duplicate=False):
            types[path] = tuple(map(qualified_name, type(each).__mro__))
            if isinstance(each, torch.jit.ScriptModule):
                types[path] = (class_name(each),)
    return types


def _eval_modules(model: Any) -> frozenset[str]:
    modules = model.named_modules(remove_duplicate=False) if isinstance(model, nn.Module) else ()
    return frozenset(path for path, each in modules if not getattr(each, "training", False))


def _positional_names(
    model: Any, module: GraphModule, count: int, kwargs: Mapping[str, Any]
) -> list[str]:
    """The arguments that a call may give by position: those that were, and any keywords that
    come next in the model's `forward`."""
    names = list(inspect.signature(module.forward).parameters)[:count]
    if isinstance(model, nn.Module):
        for parameter in list(inspect.signature(model.forward).parameters.values())[count:]:
            if parameter.name not in kwargs or parameter.kind != parameter.POSITIONAL_OR_KEYWORD:
                break
            names.append(parameter.name)
    return names
