import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, compile_and_check, normal, trained
from stagewise.backends.support.arithmetic import INT32_MAX
from stagewise.compiler.graph.nodes import attribute, call_of, op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.tools.noise import sqnr


def assert_no_sum_can_overflow(fused):
    layers = [call_of(n) for n in fused.module.graph.nodes if op_name(n) in ("conv", "linear")]
    assert layers
    for layer in layers:
        weight, bias = (attribute(layer[name]).long().abs() for name in ("weight", "bias"))
        assert (256 * weight.flatten(1).sum(1) + bias).max() <= INT32_MAX


@pytest.mark.parametrize("scheme", ["int8", "int8_per_tensor"])
@pytest.mark.parametrize("gain", [0.0, 1e-9, 1e-30])
def test_tiny_weights_keep_their_bias(scheme, gain):
    model = trained(nn.Linear(8, 4))
    model.weight.data[:: 2 if scheme == "int8" else 1] *= gain
    model.bias.data += 2
    assert_no_sum_can_overflow(
        compile_and_check(model, normal((3, 8)), sw.Quantizer(scheme), floor=35).fused
    )


def test_a_long_filter_gets_a_wider_scale():
    model = nn.Linear(100_000, 2).eval()
    model.weight.data.fill_(1e-4)
    stages = compile_and_check(model, lambda: (torch.rand(1, 100_000) + 3,), count=2, floor=35)
    assert_no_sum_can_overflow(stages.fused)


def test_each_call_of_a_layer_has_its_own_bias():
    model = trained(Apply(lambda m, a, b: (m.layer(a), m.layer(b)), layer=nn.Linear(8, 8)))
    model.layer.bias.data += 1

    def sample():
        return torch.randn(4, 8) / 30, torch.randn(4, 8) * 5

    stages, inputs = compile_and_check(model, sample), sample()
    for expected, actual in zip(model(*inputs), stages.program(*inputs), strict=True):
        assert sqnr(expected, actual) > 30


def gain_from(name, model, data):
    annotated = sw.annotate(sw.decompose(model, (data[:1],))).calibrate(data[:64])
    others = {"equalize_channels", "correct_biases", "scale_input_channels"} - {name}
    with_it, without = (
        sw.convert(annotated, skip=others),
        sw.convert(annotated, skip={*others, name}),
    )
    assert with_it.rewrites[name] > 0
    expected = model(data[64:])
    return sqnr(expected, with_it.module(data[64:])) - sqnr(
        expected, without.module(data[64:])
    ), with_it


@pytest.mark.parametrize(
    "between", [[nn.ReLU()], [], [nn.ReLU(), nn.MaxPool2d(2), nn.ZeroPad2d(1)]]
)
def test_equalizing_helps_quiet_channels(between):
    first, second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8)
    model = trained(first, *between, second)
    first.weight.data[1:] /= 20
    first.bias.data[1:] /= 20
    second.weight.data[1:] *= 20
    gain, converted = gain_from("equalize_channels", model, torch.randn(128, 3, 12, 12))
    assert gain > 6
    gains = {origin_of(node).gains for node in converted.module.graph.nodes} - {None}
    ((axis, factors),) = gains
    assert axis == -3 and factors[0] <= 1 and 8 <= max(factors) / factors[0] < 40


@pytest.mark.parametrize(
    "between", [nn.ReLU6(), nn.Sigmoid(), nn.ConstantPad2d(1, 0.5), nn.Linear(10, 10)]
)
def test_equalizing_stops_at_ops_that_it_would_change(between):
    model = trained(nn.Conv2d(3, 8, 3), between, nn.Conv2d(8, 8, 3))
    model[0].weight.data[1:] /= 20
    stages = compile_and_check(model, normal((1, 3, 12, 12)), floor=20)
    assert "equalize_channels" not in stages.converted.rewrites


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(64, 8, bias=False), (64,)),
        (lambda: nn.Conv1d(64, 8, 3, groups=2), (64, 6)),
    ],
)
def test_correcting_biases_removes_the_mean_error(layer, shape):
    model = trained(layer())
    # One large weight makes the others coarse, and inputs far from zero turn that into an offset.
    model.weight.data[:, 0] = 10
    data = torch.rand(128, *shape) + 2
    data[:, ::32] = 0
    assert gain_from("correct_biases", model, data)[0] > 6
