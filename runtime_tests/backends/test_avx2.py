"""The AVX2 paths that the general sweep seldom reaches, and which kernel takes each call."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_tests.backends import strategies
from runtime_tests.backends.single_call import planned, single_call
from runtime_tests.support import assert_identical
from stagewise.backends import set_threads
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import kernel_overrides, kernel_runs
from stagewise.backends.support.arithmetic import fixed_points
from stagewise.backends.targets import TARGETS, resolve_target


@pytest.fixture(autouse=True)
def has_avx2(at_most_avx2):
    if resolve_target("host").name != "avx2":
        pytest.skip("this CPU has no AVX2")


def assert_avx2_is_exact(name, arguments, kernel):
    op = OPS[name]
    logical = op.logical.overload(*strategies.in_order(op.logical, arguments))
    packed, expected = strategies.kernel_call(op, arguments, logical, TARGETS["avx2"])
    run = single_call(name, strategies.in_order(op.kernel, packed), expected)
    for always_thread in (False, True):
        with kernel_overrides(always_thread=always_thread), kernel_runs() as runs:
            assert_identical(run(), expected)
        assert [each.kernel for each in runs] == [f"sw_{kernel}_avx2"]
        assert (runs[0].kernel, runs[0].scratch_bytes) == planned(name, packed, expected)


def geometry(stride=(1, 1), input_dilation=(1, 1), before=(1, 1), after=(1, 1), groups=1):
    lists = {"stride": stride, "input_dilation": input_dilation, "before": before, "after": after}
    return {**lists, "dilation": (1, 1), "groups": groups}


@pytest.mark.sweep
@pytest.mark.parametrize("depthwise", [False, True])
@given(data=st.data())
def test_the_3x3_kernels_match_the_reference(depthwise, data):
    """The general sweep seldom draws the layers that Winograd's form and the sliding one take."""
    set_threads(3)
    torch.manual_seed(data.draw(st.integers(0, 2**31)))
    draw = strategies.Draw(data.draw, 8)
    # Both take blocks of 16 filters, and Winograd's form takes pairs of input channels.
    c_in = draw(st.sampled_from([17 if depthwise else 8, 10, 16, 24, 32, 46, 64, 130]))
    c_out = c_in if depthwise else draw(strategies.widths.filter(lambda width: width > 8))
    x = strategies.tensor(draw, [draw(st.integers(1, 2)), c_in, *strategies.ints(draw, 2, 9, 36)])
    layer = geometry(
        stride=strategies.ints(draw, 2, 1, 2) if depthwise else (1, 1),
        input_dilation=draw(st.sampled_from([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2)])),
        before=strategies.ints(draw, 2, -1, 3),
        after=strategies.ints(draw, 2, -1, 3),
        groups=c_in if depthwise else 1,
    )
    filters = strategies.filters(draw, [c_out, 1 if depthwise else c_in, 3, 3])
    kernel = "conv_depthwise" if depthwise else "conv_winograd"
    assert_avx2_is_exact("conv", {"x": x, **filters, **layer}, kernel)


@pytest.mark.parametrize(("channels", "kernel"), [(3640, "conv_winograd"), (3642, "conv")])
def test_the_largest_sums_are_exact_on_both_sides_of_winograds_limit(channels, kernel):
    multiplier, shift = fixed_points(torch.full((16,), 2.0**-23).double())
    weight = torch.tensor([-128, 127] * 8).char()[:, None, None, None].repeat(1, channels, 3, 3)
    arguments = {
        **{"x": torch.full((1, channels, 8, 8), -128).char(), "x_zero_point": 0},
        **{"weight": weight, "bias": torch.zeros(16).int(), **geometry()},
        **{"multiplier": multiplier, "shift": shift, "out_zero_point": 0, "low": -128, "high": 127},
    }
    assert_avx2_is_exact("conv", arguments, kernel)


@given(data=st.data())
def test_one_row_matches_the_reference(data):
    draw = strategies.Draw(data.draw, 8)
    inputs = draw(strategies.widths | st.integers(2046, 2050))
    filters = strategies.filters(draw, [draw(strategies.widths), inputs])
    kernel = "linear_row" if inputs <= 2048 else "linear"
    assert_avx2_is_exact("linear", {"x": strategies.tensor(draw, [1, inputs]), **filters}, kernel)


@pytest.mark.parametrize(
    ("channels", "size", "stride", "groups", "kernel"),
    [
        ((64, 16), (70, 90), 1, 1, "conv_winograd"),
        ((16, 16), (4, 6), 1, 1, "conv_winograd"),
        ((16, 16), (2, 10), 1, 1, "conv"),
        ((16, 16), (1, 40), 1, 1, "conv"),
        ((6, 16), (8, 8), 1, 1, "conv"),
        ((17, 16), (8, 8), 1, 1, "conv"),
        ((16, 8), (8, 8), 1, 1, "conv"),
        ((64, 16), (70, 90), 2, 1, "conv"),
        ((64, 64), (70, 90), 2, 64, "conv_depthwise"),
        ((64, 64), (70, 90), 3, 64, "conv"),
        ((8, 8), (8, 8), 1, 8, "conv"),
    ],
)
@settings(max_examples=1)
@given(data=st.data())
def test_which_kernel_takes_a_3x3_layer(channels, size, stride, groups, kernel, data):
    filters = strategies.filters(
        strategies.Draw(data.draw, 8), [channels[1], channels[0] // groups, 3, 3]
    )
    x = torch.randint(-128, 128, (1, channels[0], *size), dtype=torch.int8)
    layer = geometry(stride=(stride, stride), groups=groups)
    assert_avx2_is_exact("conv", {"x": x, **filters, **layer}, kernel)
