"""Each compiler's way from a model to the bytes of an int8 `.pte`."""

import warnings
from collections.abc import Callable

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
    """ExecuTorch's documented flow, with per-channel weights."""
    example = (workload.calibration[:1],)
    config = get_symmetric_quantization_config(is_per_channel=True)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        exported = torch.export.export(workload.model, example).module()
        prepared = prepare_pt2e(exported, XNNPACKQuantizer().set_global(config))
        for sample in workload.calibration.split(1):
            prepared(sample)
        quantized = torch.export.export(convert_pt2e(prepared), example)
        edge = to_edge_transform_and_lower(quantized, partitioner=[XnnpackPartitioner()])
        return bytes(edge.to_executorch().buffer)


FLOWS: dict[str, Callable[[Workload], bytes]] = {"Stagewise": stagewise, "XNNPACK": xnnpack}
