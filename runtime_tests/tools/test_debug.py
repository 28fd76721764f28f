import copy
import json
import math
import re
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.fx import Node

import stagewise.compiler as sw
from runtime_tests.backends.firmware.test_emulate import MODELS
from runtime_tests.support import NET_INPUT, Apply, Net, plain, trained
from stagewise import tools
from stagewise.compiler import shorthands
from stagewise.compiler.graph.nodes import attribute, call_of, op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.tools.noise import sqnr


def debug_net(**options):
    torch.manual_seed(0)
    model, data = trained(Net()), torch.randn(32, *NET_INPUT[1:])
    return model, data, tools.debug(model, (data[:1],), calibration=iter(data.split(8)), **options)


def test_the_report():
    model, data, report = debug_net()
    layers = {layer.name: layer for layer in report.layers}
    assert list(layers) == [
        "input x",
        "stem.0",
        "blocks.0",
        "add",
        "blocks.1",
        "add#1",
        "pool",
        "head",
    ]
    assert report.first_mismatch is None
    outputs = torch.cat([report.program(x) for x in data.split(1)])
    assert report.sqnr == pytest.approx(sqnr(model(data), outputs), abs=0.01)
    assert report.sqnr == pytest.approx(layers["head"].sqnr)
    # Independent errors add up.
    together = -10 * math.log10(sum(10 ** (-x.effect_sqnr / 10) for x in report.layers))
    assert together == pytest.approx(report.sqnr, abs=2)
    assert layers["head"].own_sqnr > layers["head"].sqnr + 3
    assert layers["pool"].own_sqnr == math.inf
    assert sum(layer.macs for layer in report.layers) == report.program.report.macs
    assert (layers["head"].scheme, layers["head"].output_bytes) == ("int8", 5)
    assert layers["head"].weight_bytes == 5 * (128 + 4 + 4 + 1)
    assert all(layer.seconds > 0 and layer.clipped < 0.01 for layer in report.layers)
    assert json.loads(report.to_json())["worst"] == report.worst.name
    assert re.search(rf"^{report.worst.name} <", repr(report), re.MULTILINE)


def stack():
    layers = [nn.Conv2d(3, 12, 3, padding=1), *(nn.Conv2d(12, 12, 3, padding=1) for _ in range(4))]
    return trained(*(each for layer in layers for each in (layer, nn.ReLU())), nn.Conv2d(12, 4, 1))


@pytest.mark.parametrize("index", [0, 4, 8])
@torch.no_grad()
@pytest.mark.sweep
def test_an_outlier_channel_is_blamed(index):
    model, data = stack(), torch.randn(16, 3, 6, 6)
    loudest = model[: index + 2](data).amax((0, 2, 3)).argmax()
    model[index].weight[loudest] *= 300
    model[index].bias[loudest] *= 300
    model[index + 2].weight[:, loudest] /= 300
    assert tools.debug(model, (data[:1],), calibration=data).worst.name == str(index)


def test_a_narrow_range_is_blamed():
    model = trained(
        Apply(
            lambda m, x, y: m.head(m.left(x) + m.right(y).tanh()),
            **{name: nn.Linear(8, 8) for name in ("left", "right", "head")},
        )
    )
    x, y = torch.randn(2, 64, 8)
    # Calibration sees only inputs that `left` nearly cancels.
    model.left.weight.data[:, 4:] = -model.left.weight.data[:, :4]
    model.left.bias.data.zero_()
    quiet = torch.cat((x[:, :4], x[:, :4] + 0.1 * x[:, 4:]), 1)
    report = tools.debug(model, (x[:1], y[:1]), calibration=[(quiet, y)], samples=[(x, y)])
    assert report.worst.name == "left" and report.worst.clipped > 0.5
    assert report.worst.histogram.high > 3 * report.worst.histogram.kept_high
    assert "calibrate on data more like" in repr(report)


def corrupted(result):
    """With the weights of `blocks.1` negated."""
    result = copy.deepcopy(result)
    node = next(
        n
        for n in result.module.graph.nodes
        if "conv" in str(n.target) and origin_of(n).path == "blocks.1"
    )
    weight = node.args[1]
    while weight.op != "get_attr":
        weight = weight.args[0]
    attribute(weight).neg_()
    return result


@pytest.mark.parametrize(
    "stage", ["decompose", "annotate", "convert", "fuse", "lower", "serialize"]
)
@pytest.mark.sweep
def test_a_corrupted_stage_is_the_first_mismatch(stage, monkeypatch):
    honest = getattr(shorthands, stage)

    def faulty(given, *args, **options):
        if stage != "serialize":
            return corrupted(honest(given, *args, **options))
        file = copy.deepcopy(given.emitted.file)
        weights = [x for x in file.program.constant_buffer if len(x.storage) == 8 * 8 * 9][-1]
        weights.storage = bytes(-x % 256 for x in weights.storage)
        return honest(replace(given, emitted=replace(given.emitted, file=file)), **options)

    monkeypatch.setattr(shorthands, stage, faulty)
    report = debug_net()[2]
    assert report.first_mismatch == stage
    assert "blocks.1" in report.first_mismatch.where
    assert f"{stage} breaks its contract" in repr(report)


def _scale(name, factor):
    def plant(node):
        if isinstance(operand := call_of(node)[name], Node):
            attribute(operand).copy_(attribute(operand) * factor)
        else:
            node.update_arg(node.args.index(operand), round(operand * factor))

    return plant


#: Each is past its bound in docs/arithmetic.md, yet leaves the outputs looking sound.
SLIGHT_FAULTS = {
    "table": (nn.Tanh, "int16x8", _scale("entries", 0.999)),
    "softmax": (lambda: nn.Softmax(-1), "int16x8", _scale("multiplier", 0.997)),
    "float_conv": (lambda: nn.Linear(16, 16), "int8_dynamic", _scale("scales", 0.995)),
    "recurrent": (lambda: nn.GRU(16, 16), "int16x8", _scale("weight", 0.9)),
}


@pytest.mark.parametrize("op", SLIGHT_FAULTS)
def test_a_slight_fault_in_an_op_with_a_wider_bound_is_caught(op, monkeypatch):
    build, scheme, plant = SLIGHT_FAULTS[op]
    model, data = build().eval(), [torch.randn(6, 16) for _ in range(4)]

    def debug():
        return tools.debug(model, (data[0],), sw.Quantizer(scheme), calibration=data)

    def faulty(converted, **options):
        fused = sw.fuse(converted, **options)
        plant(next(node for node in fused.module.graph.nodes if op_name(node) == op))
        fused.module.recompile()
        return fused

    assert debug().first_mismatch is None
    monkeypatch.setattr(shorthands, "fuse", faulty)
    report = debug()
    assert report.sqnr > 25
    assert report.first_mismatch == "fuse" and report.first_mismatch.where.startswith(op)


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "int8_dynamic", "fp16_dynamic", "float"])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sweep
def test_sound_stages_keep_their_contracts(name, scheme):
    model, sample = MODELS[name]()
    data = [sample() for _ in range(16)]
    report = tools.debug(model, data[0], sw.Quantizer(scheme), calibration=data, samples=data[:3])
    assert report.first_mismatch is None, report.first_mismatch.describe()
    assert min(report.sqnr, report.worst.effect_sqnr) > 20


def test_keywords_dynamic_shapes_and_mixed_schemes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Linear(8, 8) for _ in range(3))

        def forward(self, x, *, gate):
            return self.c(self.b(self.a(x).relu()).relu() * gate).argmax(-1)

    data = [{"x": torch.randn(n, 8), "gate": torch.rand(8)} for n in (2, 5, 9)]
    quantizer = sw.Quantizer(overrides={"a": "int16x8", "b": "float"})
    options = {"kwargs": {"gate": data[0]["gate"]}, "calibration": data}
    options["dynamic_shapes"] = {"x": {0: Dim("n", max=9)}, "gate": None}
    with pytest.warns(sw.CompileWarning, match="argmax"):
        report = tools.debug(Model().eval(), (data[0]["x"],), quantizer, **options)
    schemes = {layer.name: layer.scheme for layer in report.layers}
    assert {"a": "int16x8", "b": "float", "relu": "float", "c": "int8"}.items() <= schemes.items()
    assert report.first_mismatch is None and report.worst.scheme == "int8"


def test_a_layer_of_several_ops_is_one_row():
    model = Apply(lambda m, x: m.rnn(m.norm(x))[0], norm=nn.BatchNorm1d(4), rnn=nn.GRU(4, 6))
    data = [torch.randn(5, 4) for _ in range(4)]
    report = tools.debug(trained(model), (data[0],), calibration=data)
    rows = [(layer.name, layer.op) for layer in report.layers[1:]]
    assert rows == [("norm", "conv"), ("rnn", "recurrent")]
    assert sum(layer.macs for layer in report.layers) == report.program.report.macs
    assert all(
        20 < layer.sqnr < 70 and 20 < layer.own_sqnr < 70 and layer.seconds > 0
        for layer in report.layers
    )


def test_in_place_ops_and_cancelled_permutes_lose_no_row():
    def forward(m, x):
        return m.head(m.rnn(x.clone().mul_(2))[0][:, -1])

    model = trained(Apply(forward, rnn=nn.LSTM(4, 6, batch_first=True), head=nn.Linear(6, 2)))
    data = torch.randn(8, 5, 4)
    layers = tools.debug(model, (data[:2],), calibration=data).layers
    assert layers[0].op == "input" and "recurrent" in [layer.op for layer in layers]
    assert all(layer.sqnr > 20 and layer.seconds > 0 for layer in layers)


def test_a_model_with_no_layers(tmp_path):
    x = torch.randn(1, 4)
    report = tools.debug(plain(lambda x: x), (x,), calibration=x)
    report.html(tmp_path / "report.html")
    assert report.worst is None and "exact" in repr(report)
