"""Files that ONNX Runtime's quantizer writes."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from torch import nn
from torch.nn import functional

import stagewise.compiler as sw
from runtime_tests.compiler.onnx.building import checked, exported, oracle, saved
from runtime_tests.support import assert_identical, ops


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, 1, 1, groups=8)
        self.mix, self.head = nn.Linear(4, 4, bias=False), nn.Linear(16, 5)

    def forward(self, x):
        x = functional.max_pool2d(self.first(x).relu(), 2)
        y = functional.leaky_relu(self.second(x), 0.1)
        x = torch.cat([x + y, x * y.sigmoid()], 1)
        x = functional.avg_pool2d(functional.interpolate(self.mix(x), scale_factor=2.0), 3)
        return (self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1)) * 8).softmax(1)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.left = iter(samples)

    def get_next(self):
        return None if (x := next(self.left, None)) is None else {"x": x.numpy()}


def sqnr(actual, expected):
    return float(10 * (expected.square().sum() / (actual - expected).square().sum()).log10())


def kinds(path):
    return {node.op_type for node in onnx.load(path).graph.node}


#: With weights of all 8 bits, ONNX Runtime saturates its sums on some x86 processors.
NO_SATURATION = {"reduce_range": True}
S8, U8 = QuantType.QInt8, QuantType.QUInt8


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QOperator, U8, S8, True),
        (QuantFormat.QOperator, S8, S8, False),
        (QuantFormat.QOperator, U8, U8, False),
        (QuantFormat.QDQ, S8, S8, True),
        (QuantFormat.QDQ, U8, S8, False),
        (QuantFormat.QDQ, U8, U8, True),
        (QuantFormat.QDQ, QuantType.QInt16, S8, True),
        (QuantFormat.QDQ, QuantType.QUInt16, S8, True),
        (QuantFormat.QDQ, QuantType.QInt16, QuantType.QInt16, True),
    ],
)
def test_a_static_file_needs_no_calibration(form, activations, weights, per_channel, tmp_path):
    samples = [torch.randn(1, 3, 8, 8) * (1 + n / 8) for n in range(16)]
    source, path = exported(tmp_path, Net(), (samples[0],), input_names=["x"]), tmp_path / "q.onnx"
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    is_wide = activations not in (S8, U8)
    options["extra_options"] = {"UseQDQContribOps": is_wide, "ActivationSymmetric": is_wide}
    options |= NO_SATURATION
    quantization.quantize_static(source, path, Samples(samples), form, **options)
    assert ("QLinearConv" in kinds(path)) == (form == QuantFormat.QOperator)
    expected = torch.cat([oracle(path, (x,))[0] for x in samples])
    # Ties round either way, but that must cost less than quantizing did.
    floor = sqnr(expected, torch.cat([oracle(source, (x,))[0] for x in samples]))
    decomposed, program = sw.decompose(path, ()), sw.compile(path, (), target="cortex-m4")
    assert not program.report.float_ops
    for stage in (decomposed, program):
        assert sqnr(torch.cat([stage(x) for x in samples]), expected) > floor
    assert_identical(program.emulate(samples[0]).outputs, program(samples[0]))


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(8, 8, 3), nn.LSTM(8, 8, bidirectional=True)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.lstm(self.conv(x).permute(2, 0, 1))[0])


@pytest.mark.sweep
@pytest.mark.parametrize(("weights", "per_channel"), [(S8, True), (U8, False)])
def test_a_dynamic_file_is_float_layers_with_its_weights(weights, per_channel, tmp_path):
    x, path = torch.randn(1, 8, 12), tmp_path / "q.onnx"
    source = exported(tmp_path, Sequence(), (x,))
    quantization.quantize_dynamic(
        source, path, weight_type=weights, per_channel=per_channel, **NO_SATURATION
    )
    assert {"ConvInteger", "MatMulInteger", "DynamicQuantizeLSTM"} <= kinds(path)
    decomposed, (expected,) = sw.decompose(path, ()), oracle(path, (x,))
    found = ops(decomposed)
    assert (found["conv1d"], found["recurrence"], found["round"]) == (1, 2, 0)
    # ONNX Runtime rounds each layer's input to 8 bits, which is worth about 45 dB.
    assert sqnr(decomposed(x), expected) > 35
    assert sqnr(sw.compile(path, ())(x), expected) > 35


def test_integer_ports_have_the_scales_of_the_nodes_beside_them(tmp_path):
    text = """g (uint8[1,2,3] x) => (int8[1,6] y) {
        a = Transpose<perm=[0,2,1]>(x)  b = DequantizeLinear(a, s, z)  c = Tanh(b)
        d = QuantizeLinear(c, t, w)  y = Flatten(d)
    }"""
    path = saved(tmp_path, text, s=1 / 64, z=np.uint8(120), t=1 / 128, w=np.int8(-1))
    x = torch.tensor([[[0, 50, 100], [150, 200, 255]]], dtype=torch.uint8)
    signature = checked(path, (x,)).signature
    ports = [port.affine for port in (*signature.inputs, *signature.outputs)]
    assert [(port.scale, port.zero_point) for port in ports] == [(1 / 64, 120), (1 / 128, -1)]
    assert torch.equal(sw.compile(path, (), strict=True)(x), oracle(path, (x,))[0])


def test_a_weight_that_the_graph_quantizes_is_stored_in_integers(tmp_path):
    text = """g (float[1,4] x) => (float[1,3] y) {
        q = QuantizeLinear<axis=0>(w, s, z)  d = DequantizeLinear<axis=0>(q, s, z)
        y = Gemm<transB=1>(x, d)
    }"""
    decomposed = checked(saved(tmp_path, text, w=(3, 4), s=[0.1, 0.02, 0.03], z=np.int8([0] * 3)))
    assert ops(decomposed) == {"dequantize_per_channel": 1, "linear": 1}


#: What lies between a dequantized `a` and a quantized `b`, and the shapes of `w` and `c`.
LAYERS = {
    "bias": ("p = Conv(a, w)  b = Add(p, c)", (3, 4, 2), (3, 1)),
    "gain": ("p = Conv(a, w)  b = Mul(c, p)", (3, 4, 2), (1, 3, 1)),
    "bias as a row": ("p = MatMul(a, w)  b = Add(p, c)", (6, 3), (1, 3)),
    "a batch of one matrix": ("b = MatMul(a, w)", (1, 6, 3), (1,)),
    "a lone norm": ("b = BatchNormalization(a, c, c, c, v)", (1,), (4,)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_in_several_nodes_runs_in_integers(name, tmp_path):
    nodes, weight, other = LAYERS[name]
    text = f"""g (int8[1,4,6] x) => (int8[?,?,?] y) {{
        a = DequantizeLinear(x, s, z)  w = DequantizeLinear(i, t)  c = DequantizeLinear(j, t)
        {nodes}  y = QuantizeLinear(b, s, z)
    }}"""
    random = np.random.default_rng(0)
    i, x = (random.integers(-127, 128, shape, np.int8) for shape in (weight, (1, 4, 6)))
    j = np.linspace(-300, 200, np.prod(other)).astype(np.int32).reshape(other)
    path = saved(tmp_path, text, i=i, j=j, s=0.031, t=0.0037, z=np.int8(3), v=[0.7] * 4)
    actual, (expected,) = sw.compile(path, (), strict=True)(torch.tensor(x)), oracle(path, (x,))
    assert (actual.int() - expected).abs().max() <= 1 < len(expected.unique())


def test_a_quantized_choice(tmp_path):
    text = """g (float[8] x) => (uint8[8] y) {
        q = QuantizeLinear(x, s, z)  c = Less(x, s)
        y = com.microsoft.QLinearWhere(c, q, s, z, k, t, z, t, z)
    }"""
    checked(saved(tmp_path, text, s=0.03, t=0.07, z=np.uint8(100), k=np.uint8([7] * 8)))


def test_a_lookup_in_a_quantized_table_is_an_embedding(tmp_path):
    text = """g (int64[3] x) => (float[3,2] y) {
        rows = Gather(table, x)  y = DequantizeLinear(rows, s, z)
    }"""
    path = saved(tmp_path, text, table=np.uint8([[1, 200], [9, 4]]), s=0.5, z=np.uint8(100))
    x = torch.tensor([1, 0, -1])
    assert ops(checked(path, (x,)))["embedding"] == 1
    assert torch.equal(sw.compile(path, (x,))(x), oracle(path, (x,))[0])
