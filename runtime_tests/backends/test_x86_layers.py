"""The integer layers of every x86 set, in the cases that the general sweep seldom reaches."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runtime_tests.backends import strategies, x86_sets
from runtime_tests.backends.single_call import planned, single_call
from runtime_tests.support import assert_identical
from stagewise.backends import set_threads
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import kernel_overrides, kernel_runs
from stagewise.backends.support.arithmetic import fixed_points
from stagewise.backends.targets import TARGETS, resolve_target
from stagewise.backends.targets.avx2.sets import C

HOST = resolve_target("host").name
SETS = [
    pytest.param(x, marks=() if x == HOST else pytest.mark.slow) for x in ["avx2", *x86_sets.SETS]
]


@pytest.fixture(params=SETS)
def x86(request):
    if request.param == "avx2" and not TARGETS["avx2"].host.is_present():
        pytest.skip("this CPU has no AVX2, and its sliding kernel is in assembly")
    set_threads(3)
    yield request.param
    set_threads(2)


def kernel_of(x86, name, arguments):
    """Checks the call against the reference, and says which source took it."""
    op, suffix = OPS[name], f"_{TARGETS[x86].identifier}"
    if x86 != HOST:
        symbol, *_ = x86_sets.run(x86_sets.library(x86, "conv", "linear"), x86, op, arguments)
        return symbol.removeprefix("sw_").removesuffix(suffix)
    logical = op.logical.overload(*strategies.in_order(op.logical, arguments))
    packed, expected = strategies.kernel_call(op, arguments, logical, TARGETS["avx2"])
    run = single_call(name, strategies.in_order(op.kernel, packed), expected)
    for always_thread in (False, True):
        with kernel_overrides(always_thread=always_thread), kernel_runs() as runs:
            assert_identical(run(), expected)
        assert [(x.kernel, x.scratch_bytes) for x in runs] == [planned(name, packed, expected)]
    return runs[0].kernel.removeprefix("sw_").removesuffix(suffix)


def geometry(rank=2, stride=1, dilation=1, input_dilation=1, before=1, after=1, groups=1):
    lists = {"stride": stride, "dilation": dilation, "input_dilation": input_dilation}
    lists |= {"before": before, "after": after}
    return {x: y if isinstance(y, list) else [y] * rank for x, y in lists.items()} | {
        "groups": groups
    }


def noise(*shape, dtype=torch.int8):
    return torch.randint(-torch.iinfo(dtype).max, torch.iinfo(dtype).max + 1, shape, dtype=dtype)


def layer(x, weight, factor=None):
    """By default, with a factor that leaves most results in range."""
    factor = factor or 1 / (3 * float(weight.flatten(1).float().norm(dim=1).mean()))
    multiplier, shift = fixed_points(factor * (1 + torch.rand(len(weight)).double()))
    bias, is_int8 = torch.arange(len(weight)) * 99, x.dtype == torch.int8
    return {
        **{"x": x, "weight": weight, "multiplier": multiplier, "shift": shift},
        **{"bias": bias.int() if weight.dtype == torch.int8 else bias},
        **{"x_zero_point": -7 * is_int8, "out_zero_point": 3 * is_int8},
        **{"low": torch.iinfo(x.dtype).min, "high": torch.iinfo(x.dtype).max},
    }


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "types", [(torch.int8, torch.int8), (torch.int16, torch.int8), (torch.int16, torch.int16)]
)
def test_every_shape_of_tile_is_exact(x86, types):
    for channels, rows in itertools.product((5, 24, 40, 57, 130), (2, 3, 6, 7, 9, 13, 71)):
        x = noise(rows, channels % 11 + 3, dtype=types[0])
        weight = noise(channels, x.shape[1], dtype=types[1])
        assert kernel_of(x86, "linear", layer(x, weight)) == "linear"


@pytest.mark.parametrize("spread", [20, 45, 55, 70, 400])
@pytest.mark.parametrize("rows", [1, 23])
def test_no_pair_of_products_saturates(x86, spread, rows):
    """Small weights pair off as they lie, larger ones in another order, and the largest not at all.
    Values at their ends give each pair its extremes."""
    for inputs, least in itertools.product((16, 37, 96, 700), (-127, -128)):
        weight = (spread * torch.randn(40, inputs)).clamp(least, 127).char()
        x = torch.where(torch.rand(rows, inputs) < 0.5, -128, 127).char()
        assert kernel_of(x86, "linear", layer(x, weight, 1 / (4 * spread * inputs**0.5)))


@pytest.mark.parametrize("rows", [1, 8])
def test_a_sum_is_exact_though_its_unsigned_products_overflow(x86, rows):
    weight = torch.tensor([-127, 127] * 8).char()[:, None].repeat(1, 70_000)
    x = torch.tensor([127, -128] * 4).char()[:rows, None].repeat(1, 70_000)
    assert kernel_of(x86, "linear", layer(x, weight, 2.0**-25))


def test_one_row_matches_the_reference(x86):
    @given(data=st.data())
    def sweep(data):
        draw = strategies.Draw(data.draw, 8)
        filters = strategies.filters(
            draw, [draw(strategies.widths), inputs := draw(strategies.widths)]
        )
        arguments = {"x": strategies.tensor(draw, [1, inputs]), **filters}
        assert kernel_of(x86, "linear", arguments) == "linear_row"

    sweep()


@pytest.mark.parametrize(
    ("channels", "size"),
    [
        ((64, 32), (16, 16)),
        ((47, 70), (23, 31)),
        ((64, 40), (70, 50)),
        ((131, 100), (19, 20)),
        ((300, 72), (27, 28)),
    ],
)
def test_winograds_form_is_exact(x86, channels, size):
    """In one band and several, in one slice and several, and with cached filters and without."""
    x, weight = noise(2, channels[0], *size), noise(*channels[::-1], 3, 3)
    padding = geometry(before=[1, 2], after=[1, 0])
    assert kernel_of(x86, "conv", layer(x, weight) | padding) == "conv_winograd"


@pytest.mark.parametrize("channels", [2 * C.SLICE_STEPS, 6 * C.SLICE_STEPS])
def test_winograds_form_holds_the_largest_sums(x86, channels):
    signs = torch.tensor([-128, 127] * 32).char()
    x, weight = torch.full((1, channels, 24, 24), -128).char(), signs[:, None, None, None]
    # These signs give the transforms their largest terms.
    x[..., 12:, :] = signs[
        torch.tensor([1, 0, 0, 1])[torch.arange(12) % 4, None] ^ (torch.arange(24) // 2 % 2)
    ]
    arguments = layer(x, weight.repeat(1, channels, 3, 3), 0.4 / (9 * 128 * channels))
    assert kernel_of(x86, "conv", arguments | geometry()) == "conv_winograd"


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
@pytest.mark.parametrize(
    ("channels", "size", "kernel", "options"),
    [
        (24, (9, 70), (3, 3), {}),
        (144, (61, 5), (3, 3), {}),
        (70, (70, 45), (3, 3), {"stride": 2}),
        (8, (40, 130), (3, 3), {}),
        (72, (31, 29), (5, 5), {}),
        (33, (40, 40), (7, 7), {"stride": 2}),
        (16, (30, 21), (5, 3), {"dilation": 3, "stride": [3, 1]}),
        (40, (6, 90), (1, 9), {"before": [0, 4], "after": [0, 4]}),
        (16, (9, 9), (5, 2), {"stride": [1, 2**30]}),
        (65, (700,), (31,), {"rank": 1}),
        (12, (5, 6, 7), (3, 5, 2), {"rank": 3}),
    ],
)
def test_depthwise_layers_are_exact_across_bands(x86, dtype, channels, size, kernel, options):
    arguments = layer(noise(2, channels, *size, dtype=dtype), noise(channels, 1, *kernel))
    slides = (x86, dtype, kernel) == ("avx2", torch.int8, (3, 3)) and channels >= 16
    taken = kernel_of(x86, "conv", arguments | geometry(groups=channels, **options))
    assert taken == ("conv_sliding" if slides else "conv_depthwise")


@pytest.mark.parametrize("factor", [0.2, 0.4, 3.0])
def test_a_3x3_depthwise_layer_takes_a_factor_of_any_size(x86, factor):
    arguments = layer(noise(1, 20, 9, 9) // 16, noise(20, 1, 3, 3) // 32, factor)
    assert kernel_of(x86, "conv", arguments | {"bias": noise(20).int()} | geometry(groups=20))


@pytest.mark.parametrize(
    ("kernel", "gap", "size"),
    [(2, 2, 40), (3, 2, 33), (4, 2, 9), (2, 3, 7), (5, 4, 1), (3, 17, 2)],
)
@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_layer_is_exact_in_every_phase(x86, kernel, gap, size, groups):
    weight = (40 * torch.randn(44, 20 // groups, kernel, kernel)).clamp(-127, 127).char()
    edges = geometry(
        input_dilation=gap, before=kernel - 1, after=[kernel - 2, kernel], groups=groups
    )
    assert kernel_of(x86, "conv", layer(noise(2, 20, size, size + 1), weight) | edges) == "conv"


def test_a_dense_layer_is_exact_across_bands_and_panels(x86):
    for spread, channels, size in [(40, 24, (70, 90)), (400, 24, (70, 90)), (30, 400, (5, 5))]:
        weight = (spread * torch.randn(channels, 19, 3, 3)).clamp(-127, 127).char()
        assert kernel_of(x86, "conv", layer(noise(2, 19, *size), weight) | geometry(stride=2))
