"""Every patch of torch's export and fx, each with its reason."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule
from torch.fx.graph import _PyTreeCodeGen

from stagewise.backends.support.patching import replaced

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RECOMPILE = GraphModule.recompile


@contextmanager
def composite_kernel(op: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Tracing computes the op's shapes with `function`. `py_impl` could not be undone."""
    try:
        with replaced(op, "py_kernels", op.py_kernels | {_COMPOSITE: function}):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def size_one_stays_dynamic() -> AbstractContextManager[None]:
    """By default torch assumes that no dynamic size is 1, and refuses a range that holds it."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def pooled_size_rule(function: Callable[..., Any]) -> AbstractContextManager[None]:
    """In place of torch's rule, which branches on the size under `ceil_mode`."""
    return replaced(torch._meta_registrations, "pooling_output_shape_pad_lr", function)


def no_overlap_check() -> AbstractContextManager[None]:
    """A copy asks whether each size is 1, only to refuse what the model's own run would."""
    return replaced(torch, "_debug_has_internal_overlap", lambda tensor: 0)


def guards_dropped(is_harmless: Callable[[Any, Any], bool]) -> AbstractContextManager[None]:
    """Export refuses a range over any guard that it cannot prove. `is_harmless` gets each guard
    and its `ShapeEnv`."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    original = ShapeEnv.produce_guards_verbose

    def produce(shapes: ShapeEnv, *args: Any, **kwargs: Any) -> Any:
        shapes.guards[:] = [guard for guard in shapes.guards if not is_harmless(guard, shapes)]
        return original(shapes, *args, **kwargs)

    return replaced(ShapeEnv, "produce_guards_verbose", produce)


def buffer_assignments_ignored() -> AbstractContextManager[None]:
    """Export's hook for an assigned buffer fails on many values. Capture follows them itself."""
    from torch.export import _trace

    def no_hook(*_: Any) -> Any:
        return nn.Module().register_forward_hook(lambda *_: None)

    return replaced(_trace, "register_buffer_assignment_hook", no_hook)


def attribute_source(function: Callable[[str, str], str]) -> AbstractContextManager[None]:
    """`function(base, path)` writes the Python that reads an attribute. fx escapes no name."""
    return replaced(torch.fx.graph, "_format_target", function)


@contextmanager
def signature_lookups_cached() -> Iterator[None]:
    """ExecuTorch asks a signature about each argument of each node, and it answers by going
    through every input. No pass renames an input, so here an answer stands until one is added."""
    from torch.export import ExportGraphSignature

    def cached(name: str) -> property:
        compute, answers = getattr(ExportGraphSignature, name).fget, {}

        def answer(signature: Any) -> Any:
            key = id(signature.input_specs), len(signature.input_specs)
            if key not in answers:
                # Holding the list keeps its id from being used again.
                answers[key] = signature.input_specs, compute(signature)
            return answers[key][1]

        return property(answer)

    with ExitStack() as stack:
        for kind in ("buffers", "parameters", "lifted_tensor_constants"):
            name = f"inputs_to_{kind}"
            stack.enter_context(replaced(ExportGraphSignature, name, cached(name)))
        yield


class _Unwritten:
    """Stands for an attribute that `recompile` sets. Each module has a class of its own."""

    def __init__(self, module: GraphModule, name: str) -> None:
        self._module, self._name = weakref.ref(module), name

    def __get__(self, instance: GraphModule | None, kind: type) -> Any:
        write_code(module := self._module() if instance is None else instance)
        # `recompile` puts `forward` in the class, and `_code` in the module.
        return getattr(kind if instance is None and self._name == "forward" else module, self._name)


def code_generation_deferred() -> AbstractContextManager[None]:
    """A module writes its Python when it is first called or read. Every fx pass has it written
    anew, for a module that only the next pass reads."""
    from torch.fx._lazy_graph_module import _LazyGraphModule

    def defer(module: GraphModule) -> Any:
        if isinstance(module, _LazyGraphModule):  # Dynamo's, which gets here when it needs code.
            return _RECOMPILE(module)
        if isinstance(codegen := module.graph._codegen, _PyTreeCodeGen):
            _, module._in_spec, module._out_spec = codegen.pytree_info
        vars(module).pop("_code", None)
        for name in ("forward", "_code"):
            setattr(type(module), name, _Unwritten(module, name))
        for child in module.children():
            if isinstance(child, GraphModule):
                child.recompile()
        return None

    return replaced(GraphModule, "recompile", defer)


def write_code(module: Any) -> None:
    """Now, if it was deferred, and for its subgraphs too."""
    if isinstance(vars(type(module)).get("forward"), _Unwritten):
        with replaced(GraphModule, "recompile", _RECOMPILE):
            _RECOMPILE(module)


@contextmanager
def passes_skipped(kinds: Sequence[Any], is_idle: Callable[[Any], bool]) -> Iterator[None]:
    """These classes of fx pass leave a module as it is if `is_idle(module)`. An export pass traces
    the whole graph again, even if it changes no node."""
    from torch.fx.passes.infra.pass_base import PassResult

    def guarded(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, module: (
            PassResult(module, False) if is_idle(module) else call(self, module)
        )

    with ExitStack() as stack:
        for kind in kinds:
            stack.enter_context(replaced(kind, "call", guarded(kind.call)))
        yield
