"""Weights that are rounded to suit their inputs."""

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import flat, trained
from stagewise import tools
from stagewise.backends.support.arithmetic import WeightType
from stagewise.compiler.convert import rounding
from stagewise.compiler.convert.gptq import MOST_DETOUR, round_with_feedback
from stagewise.compiler.graph.schemes import SCHEMES, Scheme
from stagewise.tools.noise import sqnr

WIDE = sw.Quantizer("int16x8")


def correlated(count, *shape, rank=4):
    """Samples that nearly lie in a space of few dimensions, as a network's activations do."""
    directions = torch.randn(rank, *shape)
    return (
        torch.tensordot(torch.randn(count, rank), directions, 1) + torch.randn(count, *shape) / 30
    )


def smooth(count, channels, *sides):
    return (
        torch.randn(count, channels, *[1] * len(sides)) + torch.randn(count, channels, *sides) / 8
    )


def gain(model, data, quantizer=WIDE):
    annotated = sw.annotate(sw.decompose(model, (data[:1],)), quantizer).calibrate(data[:-16])
    results = (sw.fuse(sw.convert(annotated, skip=skip)) for skip in ((), {"round_to_inputs"}))
    expected, fresh = flat(model(data[-16:])), data[-16:].split(1)
    with_it, without = (sqnr(expected, flat([each(x) for x in fresh])) for each in results)
    return with_it - without


@pytest.mark.parametrize(
    ("layer", "data"),
    [
        (lambda: nn.Linear(64, 16), lambda: correlated(144, 64)),
        (lambda: nn.Conv1d(16, 16, 5, 2, 3, 2, groups=2), lambda: smooth(80, 16, 40)),
        (lambda: nn.Conv2d(4, 8, (3, 5), padding="same"), lambda: smooth(80, 4, 16, 16)),
        (lambda: nn.Conv2d(16, 16, 5, groups=16), lambda: smooth(80, 16, 12, 12)),
    ],
)
def test_errors_cancel_on_fresh_samples(layer, data):
    assert gain(trained(layer()), data()) > 4


def test_a_long_filter_is_not_rounded_again_to_fit_its_accumulator():
    assert gain(trained(nn.Linear(2051, 8)), correlated(8 * 80, 2051).reshape(80, 8, -1)) > 8


@pytest.mark.parametrize("per_channel", [True, False])
def test_narrow_weights_under_int8(per_channel, monkeypatch):
    monkeypatch.setitem(SCHEMES, "narrow", Scheme(8, WeightType(4, per_channel=per_channel)))
    assert gain(trained(nn.Linear(64, 16)), correlated(144, 64), sw.Quantizer("narrow")) > 6


@pytest.mark.parametrize(
    ("scheme", "data"),
    [
        ("int8", lambda: correlated(128, 64)),
        ("int16", lambda: correlated(128, 64)),
        ("int16x8", lambda: torch.randn(128, 64)),
        ("int16x8", lambda: correlated(15, 64)),
    ],
)
def test_it_declines_where_it_wins_little(scheme, data):
    model, data = trained(nn.Linear(64, 16)), data()
    converted = sw.convert_pt2(model, (data[:1],), sw.Quantizer(scheme), calibration=data)
    assert "round_to_inputs" not in converted.rewrites


def test_the_score_is_not_taken_on_fitted_samples():
    model, data = trained(nn.Linear(256, 64)), correlated(128, 256, rank=24)
    converted = sw.convert_pt2(model, (data[:1],), WIDE, calibration=data[:64])
    fused = sw.fuse(converted)
    fresh = sqnr(flat(model(data[64:])), flat([fused(x) for x in data[64:].split(1)]))
    for selection in (converted.reference.quick, converted.reference.thorough):
        calls = [call for window in selection.windows for call in window.calls]
        actual = [fused(*call.inputs) for call in calls]
        assert sqnr(flat([call.outputs for call in calls]), flat(actual)) < fresh + 1.5


def test_the_order_of_samples_changes_no_integer():
    model, data = trained(nn.Linear(64, 16)), correlated(200, 64)
    results = [
        sw.convert_pt2(model, (data[:1],), WIDE, calibration=samples, skip={"correct_biases"})
        for samples in (data, iter(data.flip(0).split(1)))
    ]
    assert results[0].rewrites["round_to_inputs"] == 1
    assert torch.equal(*(each.module(data) for each in results))


def test_unread_inputs_stay_unread_and_detours_are_bounded():
    weights, rows = (torch.randn(1, 32, 64) * 3).clamp(-7, 7), correlated(256, 64)[None]
    weights[..., :8] = torch.rand(1, 32, 8) * 0.49
    integers = round_with_feedback(weights, rows, 7)
    assert not integers[..., :8].any() and integers.abs().max() == 7
    assert 0 < (integers - weights.round()).abs().max() <= MOST_DETOUR


def test_the_debugger_allows_detours_but_no_wrong_weight(monkeypatch):
    model, data = trained(nn.Linear(64, 16)), correlated(128, 64)

    def mismatch():
        return tools.debug(
            model, (data[:1],), WIDE, calibration=data, samples=data[:2]
        ).first_mismatch

    def wrong(weights, *rest):
        integers = round_with_feedback(weights, *rest)
        at = weights[0, 0].abs().argmin()
        integers[0, 0, at] = weights[0, 0, at].round() + MOST_DETOUR + 2
        return integers

    assert mismatch() is None
    monkeypatch.setattr(rounding, "round_with_feedback", wrong)
    assert mismatch() == "convert"
