"""NaN and infinite inputs have one result, wherever a program runs."""

import functools
from math import inf, nan

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import DEVICES, require
from runtime_tests.support import Apply, assert_identical
from stagewise.backends.runtime import kernel_overrides

#: Quiet and signalling, with either sign.
NANS = torch.tensor([0x7FC00000, 0x7F800001, -0x400000, -1], dtype=torch.int32).view(torch.float32)
#: Long enough for a vector loop and its tail.
LENGTH = 42


def row(*parts):
    return torch.cat([torch.as_tensor(x) for x in parts]).repeat(LENGTH)[None, :LENGTH]


@functools.cache
def fused_model():
    def forward(m, narrow, wide, mask):
        return m.narrow(narrow), m.wide(wide), (narrow + mask).softmax(-1)

    torch.manual_seed(0)
    model = Apply(forward, narrow=nn.Linear(LENGTH, 8), wide=nn.Linear(LENGTH, 8))
    sample = torch.rand(1, LENGTH) * 3 - 1, torch.randn(1, LENGTH), row([0, -inf])
    quantizer = sw.Quantizer(overrides={"wide": "int16x8"})
    return sw.quantize_pt2(model, sample, quantizer, calibration=[sample])


@pytest.mark.parametrize("target", ["host", *DEVICES])
def test_nan_counts_as_zero_and_infinities_saturate(target):
    fused = fused_model()
    program = sw.serialize(sw.lower(fused, target=target, strict=True))
    given, finite = row(NANS, [inf, -inf, 0.5]), row([0.0] * 4, [1e4, -1e4, 0.5])
    for mask, meant in (([0, -inf, nan], [0, -inf, -inf]), ([0, inf, 1], [-inf, 0, -inf])):
        inputs, expected = (given, given, row(mask)), fused(finite, finite, row(meant))
        assert_identical(fused(*inputs), expected)
        for portable in (False, True):
            with kernel_overrides(portable=portable):
                assert_identical(program(*inputs), expected)
        if target != "host":
            require(target)
            assert_identical(program.emulate(*inputs).outputs, expected)


def test_a_dynamic_layer_takes_nan_for_zero_and_loses_a_row_to_infinity():
    x = torch.randn(16, LENGTH)
    fused = sw.quantize_pt2(nn.Linear(LENGTH, 16).eval(), (x,), sw.Quantizer("int8_dynamic"))
    program = sw.serialize(sw.lower(fused))
    x[:3, 1], x[3:6, -1] = torch.tensor([nan, inf, -inf]), torch.tensor([nan, inf, -inf])
    expected = fused(x.nan_to_num(0, 0, 0)).masked_fill(x.isinf().any(1, keepdim=True), nan)
    torch.testing.assert_close(fused(x), expected, equal_nan=True)
    for portable in (False, True):
        with kernel_overrides(portable=portable):
            torch.testing.assert_close(program(x), expected, equal_nan=True)


def test_quantizing_an_input_by_hand_follows_the_same_rule():
    info = sw.serialize(sw.lower(fused_model(), quantized_io=True)).inputs[0]
    assert info.quantize(torch.tensor([nan, inf, -inf])).tolist() == [info.zero_point, 127, -128]
