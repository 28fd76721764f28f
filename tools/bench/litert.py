"""LiteRT, on MLPerf Tiny's published int8 models."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from stagewise.backends.support.quiet import native_lines_dropped
from stagewise.tools.bench.flow import Flow, Runner
from stagewise.tools.bench.native import Native
from stagewise.tools.bench.tflite_files import Convolution
from stagewise.tools.bench.workloads import Workload


def _published(workload: Workload) -> bytes | None:
    path = workload.folder and workload.folder / f"{workload.name}_int8.tflite"
    return path.read_bytes() if path and path.is_file() else None


def _interpreter(file: bytes, threads: int) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    # It hands the model to its XNNPACK delegate by default.
    with native_lines_dropped(b"INFO: Created TensorFlow Lite"):
        interpreter = Interpreter(model_content=file, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter


def _load(file: bytes, example: Tensor, threads: int) -> Runner:
    interpreter = _interpreter(file, threads)
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def quantized(x: Tensor) -> Any:
        scale, zero_point = given["quantization"]
        levels = (x.movedim(1, -1) / scale).round() + zero_point
        return levels.clamp(-128, 127).to(torch.int8).contiguous().numpy().reshape(given["shape"])

    def run(values: Any) -> Any:
        interpreter.set_tensor(given["index"], values)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    def predict(x: Tensor) -> Tensor:
        scale, zero_point = result["quantization"]
        return (torch.from_numpy(run(quantized(x))).float() - zero_point) * scale

    # Its wheel's only C API, CompiledModel, takes longer than `invoke` does from Python. What is
    # taken off has all of Python's time and some of LiteRT's own, so the bound favours LiteRT.
    one_product = _interpreter(Convolution((1, 1, 1, 1), (1, 1, 1, 1)).file(), 1)
    native = Native(interpreter.invoke, idle=one_product.invoke)
    return Runner(partial(run, quantized(example)), predict, lambda cleanup: native)


FLOW = Flow(
    "LiteRT int8",
    _published,
    _load,
    compiles=False,
    packages=("ai-edge-litert",),
    note="runs the folder's published NAME_int8.tflite, which takes int8 channels-last input and, "
    "in a classifier, ends in softmax. The others take float channels-first input and give logits. "
    "Its time without Python is a lower bound: `invoke`, less the same on a model of one product.",
)
