"""All that the compiler keeps in the `meta` dicts of nodes and of modules, with types.

Each class is a view of such a dict: `meta(node).bits = 16` writes `node.meta["bits"]`, and a
missing entry reads as the default. They stay in the dict because torch copies it with a node.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import Node

from stagewise.compiler.graph.schemes import SCHEMES, Scheme


class NodeMeta:
    # torch's entries.
    #: The fake value, which has the result's shape and dtype. `value_of` reads it.
    val: Any = None
    #: The path and the class of each module that was running, and the Python frames.
    nn_module_stack: dict[str, tuple[str, str]] | None = None
    stack_trace: str | None = None
    #: The one entry that retracing keeps, so it holds the origin. Copies of a graph share it.
    custom: Mapping[str, Any] = {}
    #: torchao's: how a quantizer wants the node's inputs and result observed.
    quantization_annotation: Any = None
    #: ExecuTorch's: the result's `TensorSpec`, and the number that links a node to instructions.
    spec: Any = None
    debug_handle: int | None = None

    #: What Stagewise's quantizer asked of the node's layer.
    scheme: Scheme | None = None
    #: The width of its activations, or 0 if none was chosen.
    bits: int = 0
    #: Why it is not quantized, for the report.
    float_reason: str | None = None
    #: It is in a model that came quantized, and keeps that model's scales.
    is_given: bool = False
    #: Not even its weights alone may be quantized.
    stays_float: bool = False
    #: It adds or multiplies by a constant as a part of quantizing or dequantizing.
    converts: bool = False
    #: `convert` made it, and changed the next or the last layer's constants to take it back.
    is_added: bool = False
    #: In a `Converted`: its arguments as they were before its constants were rounded, with
    #: `...` for each activation.
    exact_arguments: tuple[Any, ...] | None = None
    #: Its readers cannot tell apart the values past either bound, so clipping those is no error.
    needed: tuple[float, float] = (-math.inf, math.inf)
    #: On an observer's node: which of that observer's calls it is, from 0.
    call: int = 0
    #: On the permute that reads a channels-last input, which must stay where it is.
    reads_channels_last: bool = False

    def __init__(self, node: Node) -> None:
        self.__dict__ = node.meta


class ModuleMeta:
    #: It was decomposed with `training=True`, and is not yet converted.
    training: bool = False
    #: The range of each symbol of a dynamic size.
    range_constraints: Mapping[Any, Any] = {}
    #: For each module path, the qualified names of its class and of that class's bases.
    module_types: Mapping[str, tuple[str, ...]] = {}
    #: The paths of the modules that were in eval mode.
    eval_modules: frozenset[str] = frozenset()
    #: The user gave an `ExportedProgram`.
    was_exported: bool = False
    #: The user has been told that the model was in train mode.
    warned_of_mode: bool = False
    #: A forward pre-hook that refuses the batch sizes which a training graph cannot take.
    batch_guard: Callable[..., None] | None = None
    #: The optional rewrites that have changed it, in any stage.
    applied: frozenset[str] = frozenset()
    #: For each input or output, such as "input 0", that a rewrite has made float: the rewrite's
    #: name, and then the fields of the `QuantParams` that it had.
    float_boundary: Mapping[str, Sequence[Any]] = {}
    #: A state feeds back on itself, and forgets too slowly for integers.
    has_slow_state: bool = False
    removed_channels: int = 0

    def __init__(self, module: Any) -> None:
        self.__dict__ = module.meta


meta, module_meta = NodeMeta, ModuleMeta


def has_value(node: Node) -> bool:
    """An op with no result has the value None."""
    return "val" in node.meta


def scheme_of(node: Node) -> Scheme:
    """Another quantizer notes no scheme, and is taken to have asked for integers."""
    return meta(node).scheme or SCHEMES["int8"]


def forget_annotation(node: Node) -> None:
    """torchao tests whether the entry is there, so None would not do."""
    node.meta.pop("quantization_annotation", None)


def inherit_layer(node: Node, source: Node) -> None:
    """Copy the entries that quantizers, ours and others, select nodes by."""
    keys = "nn_module_stack", "stack_trace", "torch_fn", "source_fn_stack", "scheme"
    node.meta.update({key: source.meta[key] for key in keys if key in source.meta})
