"""The flows whose files run in ExecuTorch: Stagewise's and XNNPACK's."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from torch import Tensor
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import stagewise.compiler as sw
from stagewise.backends import set_threads
from stagewise.backends.support import executorch_private
from stagewise.tools.bench import native
from stagewise.tools.bench.flow import Flow, Runner
from stagewise.tools.bench.workloads import Workload


def use_threads(count: int) -> None:
    set_threads(count)
    # The runtime's float matmul runs on torch's threads.
    torch.set_num_threads(count)


def _load_native(
    file: bytes, example: Tensor, expected: Tensor, cleanup: ExitStack
) -> native.Native:
    library = native.library()
    loaded = native.create(library.pte_load, file, len(file), example.data_ptr())
    cleanup.callback(library.pte_free, loaded)
    output = partial(native.create, library.pte_output, loaded)
    return native.loop(library.pte_run, [loaded], output, expected)


def _load(file: bytes, example: Tensor, threads: int) -> Runner:
    """Every file runs through the same call, on the threads that `use_threads` gave the process."""
    program = executorch_private.runtime().load_program(file)
    method = program.load_method("forward")
    # A method does not keep its program's bytes alive, so `predict` holds the program.
    return Runner(
        partial(method.execute, [example]),
        lambda x: program.load_method("forward").execute([x])[0],
        partial(_load_native, file, example.contiguous(), method.execute([example])[0]),
    )


def stagewise(skip: Sequence[str] = ()) -> Flow:
    def build(workload: Workload) -> bytes:
        model, samples = workload.model, workload.calibration
        return sw.compile(model, (samples[:1],), calibration=samples, strict=True, skip=skip).buffer

    if not skip:
        return Flow("Stagewise", build, _load, is_peer=False)
    note = f"is compiled without {', '.join(skip)}."
    return Flow("Stagewise, skip", build, _load, is_peer=False, note=note)


def _xnnpack(options: Mapping[str, bool] | None, workload: Workload) -> bytes:
    samples = [(sample,) for sample in workload.calibration.split(1)]
    return xnnpack_program(workload.model, samples[0], samples, options)


def xnnpack_program(
    model: torch.nn.Module,
    example: Any,
    samples: Sequence[Any],
    options: Mapping[str, bool] | None,
    dynamic_shapes: Any = None,
) -> bytes:
    """ExecuTorch's documented flow: per-channel with these options, or with None, fp32."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(model, example, dynamic_shapes=dynamic_shapes)
        if options is not None:
            config = get_symmetric_quantization_config(is_per_channel=True, **options)
            prepared = prepare_pt2e(program.module(), _KeepsIndices().set_global(config))
            for sample in samples:
                prepared(*sample)
            program = torch.export.export(
                convert_pt2e(prepared), example, dynamic_shapes=dynamic_shapes
            )
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        return bytes(edge.to_executorch().buffer)


class _KeepsIndices(XNNPACKQuantizer):
    """The stock one turns every number into a float tensor, which breaks a transformer's indices.
    No model here has a number that it would then quantize."""

    def transform_for_annotation(self, model: torch.fx.GraphModule) -> torch.fx.GraphModule:
        return model


XNNPACK_INT8 = Flow("XNNPACK int8", partial(_xnnpack, {}), _load)
XNNPACK_FP32 = Flow("XNNPACK fp32", partial(_xnnpack, None), _load)
