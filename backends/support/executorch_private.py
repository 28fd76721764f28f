"""Every use of ExecuTorch's private names, so that an upgrade has one place to look.

Imports are local, since running a file should not pay for importing the exporter.
"""

import copy
import ctypes
import functools
import operator
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx import Node

from stagewise.backends.support import torch_private, tracing_private
from stagewise.backends.support.fake_values import fake_value
from stagewise.backends.support.patching import replaced
from stagewise.backends.support.quiet import native_lines_dropped

aten = torch.ops.aten
#: torch copies more values than this on several threads.
_TORCH_GRAIN = 32768


@functools.cache
def runtime() -> Any:
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

    # Starting the thread pool logs a search for Arm's CPU files, on every machine.
    with native_lines_dropped(b"[cpuinfo_utils.cpp:"):
        portable_lib._threadpool_get_thread_count()
    return Runtime.get()


def reset_thread_pool(count: int) -> None:
    from executorch.extension.pybindings import portable_lib

    runtime()
    with native_lines_dropped(b"[threadpool.cpp:"):
        portable_lib._unsafe_reset_threadpool(count)


def runner(method: Any, largest_output: int) -> Any:
    """`method.execute`. That copies an output of many values on torch's threads, which then spin
    through the next run on the cores that the kernels need. This copies it on the caller's."""
    if largest_output <= _TORCH_GRAIN:
        return method.execute
    return lambda inputs: [_copied(x) for x in method._method(inputs, clone_outputs=False)]


def _copied(output: Any) -> Any:
    if not isinstance(output, torch.Tensor):
        return output
    result = torch.empty_like(output)
    ctypes.memmove(result.data_ptr(), output.data_ptr(), output.nbytes)
    return result


def _aten_passes() -> list[type]:
    """Those that trace the graph again, and change only calls that `_is_final` refuses."""
    from executorch.exir import passes
    from executorch.exir.passes.legalize_portable_dim_order_pass import LegalizePortableDimOrderPass
    from executorch.exir.passes.remove_mixed_type_operators import RemoveMixedTypeOperators
    from torch._export.passes import ReplaceViewOpsWithViewCopyOpsPass

    return [
        ReplaceViewOpsWithViewCopyOpsPass,
        passes.NormalizeTransposePass,
        passes.ReplaceBrokenOpsWithFunctionalOpsPass,
        passes.ScalarToTensorPass,
        passes.SymToTensorPass,
        RemoveMixedTypeOperators,
        passes.MemoryFormatOpsPass,
        LegalizePortableDimOrderPass,
    ]


def _is_final(node: Node) -> bool:
    """Whether it is an input, a result, or a call of `view_copy` or of one of Stagewise's ops with
    no number in a tensor's place."""
    if node.op in ("placeholder", "output") or node.target is operator.getitem:
        return True
    schema = torch_private.schema(node.target)
    if schema is None or not schema.name.startswith(("stagewise::", "aten::view_copy")):
        return False
    given = dict(zip((x.name for x in schema.arguments), node.args, strict=False)) | node.kwargs
    tensors = (given.get(x.name) for x in schema.arguments if isinstance(x.type, torch.TensorType))
    return all(isinstance(x, Node) and isinstance(fake_value(x), torch.Tensor) for x in tensors)


def _idle_passes_skipped() -> AbstractContextManager[None]:
    return tracing_private.passes_skipped(
        _aten_passes(), lambda module: all(map(_is_final, module.graph.nodes))
    )


def _dim_orders_cached() -> AbstractContextManager[None]:
    """ExecuTorch defines a class each time that it sorts a tensor's strides."""
    from executorch.exir import tensor

    compute = tensor.dim_order_from_stride
    cached = functools.cache(compute)

    def dim_order(*lists: Any) -> Any:
        is_static = all(type(x) is int for each in lists for x in each)
        return cached(*map(tuple, lists)) if is_static else compute(*lists)

    return replaced(tensor, "dim_order_from_stride", dim_order)


def _nothing_serialized() -> AbstractContextManager[None]:
    """A manager writes a file at once, though `write_pte` will write it with its manifest."""
    from executorch.exir.program import _program

    return replaced(_program, "serialize_for_executorch", lambda *_: (None, {}))


def to_edge(program: Any, *, is_core: bool) -> Any:
    """A program that is core ATen already skips decomposition, which is most of the time."""
    from executorch import exir
    from executorch.exir.program._program import _generate_edge_program

    # Its verifier knows only ExecuTorch's own ops; `lower` checks the runtime's list instead.
    config = exir.EdgeCompileConfig(_check_ir_validity=False)
    if is_core:
        # ExecuTorch would trace the graph again to do this.
        for node in program.graph.find_nodes(op="call_function", target=aten.view.default):
            node.target = aten.view_copy.default
        with _idle_passes_skipped():
            return exir.EdgeProgramManager(_generate_edge_program(config, program), None, config)
    return exir.to_edge(program, compile_config=config)


def to_executorch(edge: Any, config: Any) -> Any:
    with (
        tracing_private.signature_lookups_cached(),
        _idle_passes_skipped(),
        _dim_orders_cached(),
        _nothing_serialized(),
    ):
        # It changes the program that it is given.
        return copy.deepcopy(edge).to_executorch(config)


def emitted(manager: Any) -> Any:
    """The schema objects behind an `ExecutorchProgramManager`, not yet serialized."""
    from executorch.exir._serialize._program import PTEFile

    output = manager._emitter_output
    return PTEFile(program=output.program, mutable_data=output.mutable_data, named_data=None)


def write_pte(file: Any) -> bytes:
    from executorch.exir._serialize._program import serialize_pte_binary

    return bytes(serialize_pte_binary(file, segment_alignment=64))


def read_pte(data: bytes) -> Any:
    from executorch.exir._serialize._program import deserialize_pte_binary

    return deserialize_pte_binary(data)


def read_etdump(data: bytes) -> Any:
    """Its runs, each with `events`."""
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    return deserialize_from_etdump_flatcc(data).run_data


def suite_runner(run: Any) -> Any:
    """Stands in for the `test_runner` of ExecuTorch's operator suite, whose tests read its flow."""
    flow = SimpleNamespace(quantize=False, name="recorder", backend="recorder")
    return SimpleNamespace(_flow=flow, lower_and_run_model=run)


def dtype_of(tensor: Any) -> Any:
    """The torch dtype of a tensor of the schema."""
    from executorch.exir.tensor import get_scalar_type

    return get_scalar_type(tensor.scalar_type)
