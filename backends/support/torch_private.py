"""Every use of torch's and torchao's private names, and every patch of theirs, each with its
reason, so that an upgrade has one place to look. `test_private_names.py` tries each entry.

What `import torch` does not load is imported locally: running a file needs no exporter. ATen ops
whose names start with `_` are not private in this sense, since exported graphs hold them.
"""

import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# The rest of torch offers these under no public name.
from torch._decomp import get_decompositions as get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode as detect_fake_mode
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _PyTreeCodeGen, _PyTreeInfo
from torch.utils import _python_dispatch, _pytree

#: Export flattens inputs and outputs with this registry of containers, so no other one will do.
pytree = _pytree
#: The one way to watch every ATen call that a model makes.
TorchDispatchMode = _python_dispatch.TorchDispatchMode
#: The attributes of an `nn.Module` that hold its parameters, buffers and children. The public
#: setters run the user's overrides and hooks, and cannot put a model back exactly as it was.
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RECOMPILE = GraphModule.recompile


# Ops and tensors


def schema(op: Any) -> Any:
    """An op's argument names, defaults and effects, or None for any other callable."""
    return getattr(op, "_schema", None)


def parse_schema(text: str) -> Any:
    """A TorchScript node gives its schema only as text."""
    return torch._C.parse_schema(text)


def native_composite(op: Any) -> Callable[..., Any]:
    """The op in terms of others. `op.decompose` would find the very function that calls it."""
    return lambda *args, **kwargs: op._op_dk(_COMPOSITE, *args, **kwargs)


def decomposition(op: Any) -> Callable[..., Any] | None:
    """torch's own way to write the op with simpler ones, if it has one."""
    return get_decompositions([op]).get(op)


def functional_variant(op: Any) -> Any:
    """Of an op that takes `out`, or works in place: the overload that returns a new tensor."""

    def inputs(each: Any) -> list[tuple[str, str]]:
        return [(x.name, x.type.kind()) for x in schema(each).arguments if not x.is_out]

    packet = getattr(
        torch.ops.aten, op.overloadpacket.__name__.removesuffix("_"), op.overloadpacket
    )
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next((x for x in overloads if not schema(x).is_mutable and inputs(x) == inputs(op)), op)


def quantized_ops() -> Any:
    """PT2E's quantize and dequantize ops, which only a private module registers."""
    import torch.ao.quantization.fx._decomposed

    return torch.ops.quantized_decomposed


def write_count(tensor: Tensor) -> int:
    """It rises with each in-place op, which shows a write without comparing values."""
    return tensor._version


def address(tensor_or_storage: Any) -> int:
    """Of the C++ object, which several Python objects can wrap."""
    return int(tensor_or_storage._cdata)


def add_buffer(module: nn.Module, name: str, tensor: Tensor) -> None:
    """Unlike `register_buffer`, it runs none of the user's code, such as a `__getattr__`."""
    module._buffers[name] = tensor


def fake_like(mode: FakeTensorMode, tensor: Tensor) -> Tensor:
    """With static sizes. `from_tensor` takes ten times as long, to mirror views and storages."""
    if tensor.layout != torch.strided or tensor.storage_offset() or not tensor.is_contiguous():
        return mode.from_tensor(tensor.detach(), static_shapes=True)
    empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    return FakeTensor(mode, empty, tensor.device)


@contextmanager
def inferring_shapes(mode: FakeTensorMode) -> Iterator[None]:
    """Ops run on fake tensors as export runs them. Some C++ shape rules fix a dynamic size."""
    with mode, enable_python_dispatcher(), torch.no_grad():
        yield


@contextmanager
def untraced() -> Iterator[None]:
    """For reading a real tensor while export traces."""
    with _python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield


# Graphs


class ImpureModule(nn.Module):
    """fx keeps a call of it even if nothing reads the result."""

    _is_impure = True


def is_erased(node: Node) -> bool:
    """An erased node still names its graph, and searching that graph would be quadratic."""
    return node._erased


def in_spec(module: nn.Module) -> Any:
    """How an exported module's `(args, kwargs)` nest around its graph's flat inputs."""
    return module._in_spec


def out_spec(module: nn.Module) -> Any:
    """How its result nests around its graph's flat outputs."""
    return module._out_spec


def set_specs(graph: Graph, arguments: Sequence[str], inputs: Any, outputs: Any) -> None:
    """Gives a graph those two, and its arguments' names. Only export does so otherwise."""
    graph.set_codegen(_PyTreeCodeGen(_PyTreeInfo(list(arguments), inputs, outputs)))


def copy_specs(source: Graph, graph: Graph) -> None:
    """`graph_copy` leaves them out, and `set_codegen` has no getter."""
    graph.set_codegen(source._codegen)


def training_ir_verifier() -> Any:
    """It marks an `ExportedProgram` built by hand as being in export's own dialect."""
    from torch._export.verifier import TrainingIRVerifier

    return TrainingIRVerifier


# TorchScript, whose graphs and attributes Python reaches only through the C++ module


class Script(NamedTuple):
    """A script module's C++ side. As a tuple, it is also opaque to export."""

    native: Any

    @classmethod
    def of(cls, module: Any) -> "Script":
        return cls(module._c)

    def class_name(self) -> str:
        return str(self.native._type().qualified_name())

    def graph(self, method: str) -> Any:
        return self.native._get_method(method).graph

    def graphs(self) -> list[Any]:
        return [self.graph(method) for method in self.native._method_names()]


def script_children(module: Any) -> dict[str, Any]:
    """`named_children` leaves out a child's second name."""
    return dict(module._modules.items())


def script_hooks(module: Any) -> tuple[list[Any], list[Any]]:
    """The graphs of its forward pre-hooks and of its forward hooks, which have no getter."""
    pre, post = module._forward_pre_hooks, module._forward_hooks
    return [hook.graph for hook in pre.values()], [hook.graph for hook in post.values()]


def inlined_script_call(call: Any) -> Any:
    """The graph of a function or of an object's method, which Python can reach only by inlining a
    call of it."""
    graph: Any = torch._C.Graph()

    def operand(value: Any) -> Any:
        if value.type().kind() == "FunctionType":
            return graph.appendNode(graph.createClone(value.node(), None)).output()
        return graph.addInput().setType(value.type())

    clone = graph.create(call.kind(), [*map(operand, call.inputs())], 1).copyAttributes(call)
    graph.registerOutput(graph.appendNode(clone).output().setType(call.output().type()))
    torch._C._jit_pass_inline(graph)
    return graph


# Patches. Each holds for the whole process while its block runs, as export's own do.


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = inspect.getattr_static(owner, name)  # Raises if the name is gone.
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def composite_kernel(op: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Tracing computes the op's shapes with `function`. `py_impl` could not be undone."""
    try:
        with _replaced(op, "py_kernels", op.py_kernels | {_COMPOSITE: function}):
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
    return _replaced(torch._meta_registrations, "pooling_output_shape_pad_lr", function)


def no_overlap_check() -> AbstractContextManager[None]:
    """A copy asks whether each size is 1, only to refuse what the model's own run would."""
    return _replaced(torch, "_debug_has_internal_overlap", lambda tensor: 0)


def guards_dropped(is_harmless: Callable[[Any, Any], bool]) -> AbstractContextManager[None]:
    """Export refuses a range over any guard that it cannot prove. `is_harmless` gets each guard
    and its `ShapeEnv`."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    original = ShapeEnv.produce_guards_verbose

    def produce(shapes: ShapeEnv, *args: Any, **kwargs: Any) -> Any:
        shapes.guards[:] = [guard for guard in shapes.guards if not is_harmless(guard, shapes)]
        return original(shapes, *args, **kwargs)

    return _replaced(ShapeEnv, "produce_guards_verbose", produce)


def buffer_assignments_ignored() -> AbstractContextManager[None]:
    """Export's hook for an assigned buffer fails on many values. Capture follows them itself."""
    from torch.export import _trace

    def no_hook(*_: Any) -> Any:
        return nn.Module().register_forward_hook(lambda *_: None)

    return _replaced(_trace, "register_buffer_assignment_hook", no_hook)


def attribute_source(function: Callable[[str, str], str]) -> AbstractContextManager[None]:
    """`function(base, path)` writes the Python that reads an attribute. fx escapes no name."""
    return _replaced(torch.fx.graph, "_format_target", function)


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
            stack.enter_context(_replaced(ExportGraphSignature, name, cached(name)))
        yield


def code_generation_deferred() -> AbstractContextManager[None]:
    """A module writes its Python when it is first called. Every fx pass has it written anew, for
    a module that only the next pass reads. Call `recompile` afterwards on one that is kept."""

    def first_call(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        _RECOMPILE(module)
        return module.forward(*args, **kwargs)

    def defer(module: GraphModule) -> None:
        if isinstance(codegen := module.graph._codegen, _PyTreeCodeGen):
            _, module._in_spec, module._out_spec = codegen.pytree_info
        type(module).forward = first_call  # Each module has a class of its own.

    return _replaced(GraphModule, "recompile", defer)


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
            stack.enter_context(_replaced(kind, "call", guarded(kind.call)))
        yield


# torchao


def new_annotation() -> Any:
    """Marked as made, so that a quantizer that runs later leaves its node alone."""
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

    return QuantizationAnnotation(_annotated=True)


@contextmanager
def attribute_namer(function: Callable[[str], Callable[[nn.Module], str]]) -> Iterator[None]:
    """PT2E finds each free attribute name by counting from 0, which is quadratic in the nodes."""
    from torchao.quantization.pt2e import utils

    # In its package, a function has this module's name.
    prepare = importlib.import_module("torch.ao.quantization.fx.prepare")
    name = "get_new_attr_name_with_prefix"
    with _replaced(prepare, name, function), _replaced(utils, name, function):
        yield


def observer_grouping(function: Callable[[Any], dict[Any, int]]) -> AbstractContextManager[None]:
    """To find which share an observer, PT2E compares every pair of a value's readers."""
    from torchao.quantization.pt2e import prepare

    return _replaced(prepare, "_get_edge_or_node_to_group_id", function)


def clear_device_caches() -> None:
    """PT2E caches each module's device, and so would keep every graph and its weights for ever."""
    from torch.ao.quantization.fx.utils import assert_and_get_unique_device
    from torchao.quantization.pt2e import prepare

    prepare._assert_and_get_unique_device.cache_clear()
    assert_and_get_unique_device.cache_clear()
