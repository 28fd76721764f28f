"""ONNX Runtime's documented static quantization."""

import tempfile
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagewise.tools.bench.flow import Flow, Runner
from stagewise.tools.bench.workloads import Workload


class _Samples:
    """A `CalibrationDataReader`."""

    def __init__(self, samples: Iterable[Tensor]) -> None:
        self._feeds = ({"x": sample.numpy()} for sample in samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _build(workload: Workload) -> bytes:
    from onnxruntime import quantization
    from torch.fx.experimental.optimization import fuse

    samples = workload.calibration.split(1)
    # Its own optimizer leaves a batch norm after a linear layer.
    model = fuse(workload.model)
    with (
        tempfile.TemporaryDirectory(prefix="stagewise-") as directory,
        warnings.catch_warnings(action="ignore"),
    ):
        exported, prepared, quantized = (Path(directory, f"{step}.onnx") for step in range(3))
        torch.onnx.export(model, samples[:1], exported, input_names=["x"], dynamo=False)
        quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            quantized,
            _Samples(samples),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            # Its fastest kernels on x86 multiply unsigned activations by signed weights.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return quantized.read_bytes()


def _load(file: bytes, example: Tensor, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    run = partial(session.run, [session.get_outputs()[0].name])
    return Runner(
        partial(run, {"x": example.numpy()}), lambda x: torch.from_numpy(run({"x": x.numpy()})[0])
    )


FLOW = Flow(
    "ONNX Runtime int8",
    _build,
    _load,
    packages=("onnxruntime", "onnx"),
    note="has uint8 activations and int8 weights per channel. Without VNNI its sums can saturate, "
    "which shows in its SQNR.",
)
