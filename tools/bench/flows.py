"""Each compiler's way from a model to the bytes of an int8 `.pte`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import stagewise.compiler as sw
from stagewise.tools.bench.workloads import Workload


def stagewise(workload: Workload) -> bytes:
    example = (workload.calibration[:1],)
    return sw.compile(workload.model, example, calibration=workload.calibration, strict=True).buffer


def xnnpack(workload: Workload) -> bytes:
    samples = [(sample,) for sample in workload.calibration.split(1)]
    return xnnpack_program(workload.model, samples[0], samples, {})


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


FLOWS: dict[str, Callable[[Workload], bytes]] = {"Stagewise": stagewise, "XNNPACK": xnnpack}
