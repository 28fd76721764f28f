"""torch's private names for ops, tensors and graphs, each with its reason. Only modules named
`*_private` use such names, so that an upgrade has few places to look. `test_private_names.py` tries
each entry.

What `import torch` does not load is imported locally: running a file needs no exporter. ATen ops
whose names start with `_` are not private in this sense, since exported graphs hold them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

# The rest of torch offers these under no public name.
from torch._decomp import get_decompositions as get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode as detect_fake_mode
from torch._subclasses import FakeTensor as FakeTensor
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.graph import _PyTreeCodeGen, _PyTreeInfo
from torch.fx.node import map_aggregate
from torch.utils import _python_dispatch, _pytree

#: Export flattens inputs and outputs with this registry of containers, so no other one will do.
pytree = _pytree
#: The one way to watch every ATen call that a model makes.
TorchDispatchMode = _python_dispatch.TorchDispatchMode
#: The attributes of an `nn.Module` that hold its parameters, buffers and children. The public
#: setters run the user's overrides and hooks, and cannot put a model back exactly as it was.
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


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
    return FakeTensor(mode, _meta(tensor), tensor.device)


def has_symbolic_sizes(tensor: Tensor) -> bool:
    """Or strides. Collecting the symbols takes far longer, even where there are none."""
    return tensor._has_symbolic_sizes_strides


def inferred_on_meta(mode: FakeTensorMode, op: Any, args: Any, kwargs: Any) -> Any:
    """The fake result of an op that makes new tensors by a shape rule, or None if a size is
    dynamic. The fake mode takes several times as long as such a rule."""
    leaves: list[Any] = []
    map_aggregate((args, kwargs), leaves.append)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    if (
        not tensors
        or any(not isinstance(x, FakeTensor) or has_symbolic_sizes(x) for x in tensors)
        or any(isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool) for x in leaves)
    ):
        return None
    plain = map_aggregate((args, kwargs), lambda x: _meta(x) if isinstance(x, Tensor) else x)
    result, device = op(*plain[0], **plain[1]), tensors[0].device
    return pytree.tree_map_only(Tensor, lambda x: FakeTensor(mode, _meta(x), device), result)


def _meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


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
