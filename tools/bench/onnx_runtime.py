"""ONNX Runtime's documented static quantization."""

import ctypes
import tempfile
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagewise.tools.bench.flow import Flow, Runner
from stagewise.tools.bench.native import Native, call, create, loop
from stagewise.tools.bench.workloads import Workload

#: The places of functions in the table of its C API, which only ever grows at the end.
_API = {
    **{"CreateEnv": 3, "CreateSessionFromArray": 8, "Run": 9, "CreateSessionOptions": 10},
    **{"SetSessionGraphOptimizationLevel": 23, "SetIntraOpNumThreads": 24},
    **{"CreateTensorWithDataAsOrtValue": 49, "GetTensorMutableData": 51, "CreateCpuMemoryInfo": 69},
    **{"ReleaseEnv": 92, "ReleaseMemoryInfo": 94, "ReleaseSession": 95, "ReleaseValue": 96},
    "ReleaseSessionOptions": 100,
}
_API_VERSION, _LOG_ERRORS, _ENABLE_ALL, _FLOAT32 = 11, 3, 99, 1


class _Samples:
    """A `CalibrationDataReader`."""

    def __init__(self, samples: Iterable[Tensor]) -> None:
        self._feeds = ({"x": sample.numpy()} for sample in samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _can_saturate() -> bool:
    """Without VNNI its x86 kernels add pairs of products in int16, which 8-bit weights overflow.
    Its manual then advises 7-bit ones, which run as fast."""
    cpu = torch.cpu.get_capabilities()
    return cpu["architecture"] == "x86_64" and not (cpu.get("avx_vnni") or cpu.get("avx512_vnni"))


def _export(workload: Workload, path: Path) -> None:
    import onnx
    from torch.fx.experimental.optimization import fuse

    # Its optimizer folds neither a batch norm into a linear layer, nor a Pad whose last input is
    # left blank into a convolution.
    example = (workload.calibration[:1],)
    torch.onnx.export(fuse(workload.model), example, path, input_names=["x"], dynamo=False)
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "Pad" and not node.input[-1]:
            del node.input[-1]
    onnx.save(model, path)


def _build(workload: Workload) -> bytes:
    from onnxruntime import quantization

    with (
        tempfile.TemporaryDirectory(prefix="stagewise-") as directory,
        warnings.catch_warnings(action="ignore"),
    ):
        exported, prepared, quantized = (Path(directory, f"{n}.onnx") for n in range(3))
        _export(workload, exported)
        quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            quantized,
            _Samples(workload.calibration.split(1)),
            # With uint8 activations this ran as fast as QDQ, or faster.
            quant_format=quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=_can_saturate(),
            # Its fastest kernels on x86 multiply unsigned activations by signed weights.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return quantized.read_bytes()


def _c_api() -> dict[str, Any]:
    import onnxruntime

    path = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"))
    table = ctypes.POINTER(ctypes.c_void_p)
    base = ctypes.CFUNCTYPE(table)(("OrtGetApiBase", ctypes.CDLL(str(path))))()
    functions = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(base[0])(_API_VERSION)
    return {name: ctypes.CFUNCTYPE(ctypes.c_void_p)(functions[at]) for name, at in _API.items()}


def _load_native(
    file: bytes,
    example: Tensor,
    threads: int,
    output_name: str,
    expected: Tensor,
    cleanup: ExitStack,
) -> Native:
    api = _c_api()

    def owned(kind: str, function: str, *arguments: Any) -> ctypes.c_void_p:
        made = create(api[function], *arguments)
        cleanup.callback(api[f"Release{kind}"], made)
        return made

    environment = owned("Env", "CreateEnv", _LOG_ERRORS, b"bench")
    options = owned("SessionOptions", "CreateSessionOptions")
    call(api["SetSessionGraphOptimizationLevel"], options, _ENABLE_ALL)
    call(api["SetIntraOpNumThreads"], options, threads)
    session = owned("Session", "CreateSessionFromArray", environment, file, len(file), options)
    memory = owned("MemoryInfo", "CreateCpuMemoryInfo", 0, 0)
    shape = (ctypes.c_int64 * example.dim())(*example.shape)
    tensor = memory, example.data_ptr(), example.nbytes, shape, len(shape), _FLOAT32
    given = owned("Value", "CreateTensorWithDataAsOrtValue", *tensor)
    # The first run allocates the result, and later runs write into it.
    result = ctypes.c_void_p()
    cleanup.callback(api["ReleaseValue"], result)
    inputs = (ctypes.c_char_p * 1)(b"x"), ctypes.pointer(given), 1
    outputs = (ctypes.c_char_p * 1)(output_name.encode()), 1, ctypes.pointer(result)
    output = partial(create, api["GetTensorMutableData"], result)
    return loop(api["Run"], [session, None, *inputs, *outputs], output, expected)


def _load(file: bytes, example: Tensor, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    output_name = session.get_outputs()[0].name
    run = partial(session.run, [output_name])

    def predict(x: Tensor) -> Tensor:
        return torch.from_numpy(run({"x": x.numpy()})[0])

    native = partial(
        _load_native, file, example.contiguous(), threads, output_name, predict(example)
    )
    return Runner(partial(run, {"x": example.numpy()}), predict, native)


FLOW = Flow(
    "ONNX Runtime int8",
    _build,
    _load,
    packages=("onnxruntime", "onnx"),
    note="has uint8 activations and per-channel weights, of 7 bits on x86 without VNNI, where its "
    "sums would saturate with 8.",
)
