import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, trained
from stagewise import tools
from stagewise.compiler.graph.meta import scheme_of
from stagewise.compiler.graph.nodes import op_name
from stagewise.tools.noise import sqnr


@pytest.fixture
def case():
    """Six layers, in a block with an op of its own. The third has one very loud channel,
    and a flip hides its channels from the rewrite that would even them out."""
    layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(6))

    def forward(m, x):
        for layer in m.layers:
            x = layer(x).tanh() if layer is not m.layers[2] else layer(x).flip(1)
        return x

    model = trained(nn.Sequential(Apply(forward, layers=layers)))
    with torch.no_grad():
        layers[2].bias[0] = 100
        layers[3].weight[:, -1] = 0
    return model, torch.randn(64, 16), torch.randn(200, 16)


def quality(model, quantizer, calibration, unseen):
    program = sw.compile(model, (unseen[:1],), quantizer, calibration=calibration)
    return sqnr(model(unseen), torch.cat([program(x) for x in unseen.split(1)]))


@pytest.mark.slow
def test_it_moves_just_the_layers_around_the_fault_and_prints_code(case, capsys):
    model, data, unseen = case
    with pytest.warns(sw.CompileWarning, match="inaccurate"):
        assert quality(model, sw.Quantizer(), data, unseen) < 15
    quantizer = tools.tune(model, (data[:1],), calibration=iter([data]), min_sqnr=25)
    graph = sw.convert_pt2(model, (data[:1],), quantizer, calibration=data).module.graph
    schemes = [scheme_of(node).name for node in graph.nodes if op_name(node) == "linear"]
    assert schemes == ["int8", "int8", "int16x8", "int16x8", "int8", "int8"]
    assert quality(model, quantizer, data, unseen) > 25
    names = {"sw": sw}
    exec(capsys.readouterr().out, names)
    assert names["quantizer"] == quantizer


def test_a_floor_that_int8_meets_moves_nothing(case):
    model, data, _ = case
    assert tools.tune(model, (data[:1],), calibration=data, min_sqnr=3) == sw.Quantizer()


@pytest.mark.slow
def test_a_high_floor_needs_float_and_says_so_without_it(case):
    model, data, unseen = case
    quantizer = tools.tune(model, (data[:1],), calibration=data, min_sqnr=48)
    assert "'float'" not in repr(quantizer) and quality(model, quantizer, data, unseen) > 48
    quantizer = tools.tune(model, (data[:1],), calibration=data, min_sqnr=70)
    assert "'float'" in repr(quantizer) and quality(model, quantizer, data, unseen) > 70
    with pytest.raises(
        sw.CompileError, match=r"(?s)cannot be met without float.*at most \d.*int16"
    ):
        tools.tune(model, (data[:1],), calibration=data, min_sqnr=70, allow_float=False)
    with pytest.raises(sw.CompileError, match="the floor of 300 cannot be met"):
        tools.tune(model, (data[:1],), calibration=data, min_sqnr=300)


def test_a_metric_of_the_users(case):
    model, data, unseen = case
    labels = model(unseen).argmax(1)

    def agreement(program):
        return (torch.cat([program(x) for x in unseen.split(1)]).argmax(1) == labels).float().mean()

    quantizer = tools.tune(model, (data[:1],), calibration=data, metric=agreement, min_metric=0.9)
    assert quantizer.scheme == "int8" and quantizer.overrides
    assert agreement(sw.compile(model, (data[:1],), quantizer, calibration=data)) >= 0.9


@pytest.mark.parametrize("floors", [{}, {"metric": len}, {"min_metric": 1}, {"min_sqnr": "30"}])
def test_the_floor_must_be_given_once(case, floors):
    with pytest.raises(sw.CompileError, match=r"min_sqnr|must be a number"):
        tools.tune(case[0], (case[1][:1],), calibration=case[1], **floors)


def test_a_metric_must_return_a_number(case):
    with pytest.raises(sw.CompileError, match="returned NoneType"):
        tools.tune(case[0], (case[1][:1],), calibration=case[1], metric=print, min_metric=1)
