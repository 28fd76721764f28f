"""The float kernels and matmul past their sweeps: on this host, and on the later x86 sets."""

import itertools
from math import inf, nan

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import runtime_tests.backends.sequence_strategies  # noqa: F401
from runtime_tests.backends import strategies, x86_sets
from runtime_tests.backends.single_call import single_call
from runtime_tests.support import assert_identical
from stagewise.backends.ops import OPS
from stagewise.backends.ops.float_conv import ACTIVATIONS
from stagewise.backends.runtime import kernel_overrides, kernel_runs
from stagewise.backends.targets import resolve_target

LAYER = OPS["float_conv"]
BY_SET = ("float_conv", "matmul")
BY_WIDTH = ("float_attention", "float_gelu", "float_norm", "float_softmax")


def on_host(op, arguments, **changes):
    """The reference's result, and those of this host's kernel and the portable one."""
    logical = op.logical.overload(*strategies.in_order(op.logical, arguments))
    packed, shaped = strategies.kernel_call(op, arguments, logical, resolve_target("host"))
    values = strategies.in_order(op.kernel, packed | changes)
    run = single_call(op.name, values, shaped)
    with kernel_overrides(portable=True):
        portable = run()
    with kernel_overrides(always_thread=True):
        threaded = run()
    torch.testing.assert_close(threaded, run(), rtol=0, atol=0, equal_nan=True)
    return op.kernel.overload(*values), threaded, portable


def linear(rows, length, channels, dtype):
    weight, scales = (torch.randn(channels, length) / length**0.5).to(dtype), None
    if dtype == torch.int8:
        weight = torch.randint(-128, 128, (channels, length), dtype=dtype)
        scales = torch.rand(channels) / 200
    lists = {each: [] for each in ("stride", "dilation", "input_dilation", "before", "after")}
    given = {"x": torch.randn(rows, length), "weight": weight, "scales": scales, "groups": 1}
    return given | lists | {"bias": torch.randn(channels)}


def layers():
    """Across bands, blocks and panels, with each epilogue."""
    sizes = itertools.cycle([(130, 37, 75), (7, 70, 40), (33, 16, 128), (1, 130, 17)])
    dtypes = torch.int8, torch.float16, torch.float32
    for dtype, activation in itertools.product(dtypes, range(len(ACTIVATIONS))):
        rows, length, channels = next(sizes)
        residual = torch.randn(rows, channels) if activation % 3 != 1 else None
        yield (
            linear(rows, length, channels, dtype),
            {"activation": activation, "residual": residual},
        )


def test_a_layer_applies_its_epilogue():
    for arguments, epilogue in layers():
        expected, *results = on_host(LAYER, arguments, **epilogue)
        for result in results:
            torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("dtype", "length"), [(torch.float16, 3072), (torch.int8, 11008)])
def test_long_rows_fit_the_stock_runners_pool(dtype, length):
    with kernel_runs() as runs:
        expected, result, _ = on_host(LAYER, linear(130, length, 20, dtype))
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=5e-5)
    assert max(run.scratch_bytes for run in runs) < 2**20 - 64


def test_activations_hold_at_any_size_and_keep_nan():
    sizes = torch.cat([torch.linspace(0, 16, 999), torch.logspace(-30, 30, 61)])
    x = torch.cat([sizes, -sizes, torch.tensor([nan])])[:, None]
    identity = linear(len(x), 1, 1, torch.float32) | {"weight": torch.ones(1, 1)}
    for activation, function in enumerate(ACTIVATIONS):
        arguments = identity | {"x": x, "bias": torch.zeros(1)}
        for result in on_host(LAYER, arguments, activation=activation)[1:]:
            expected = function(x.double()).float()
            torch.testing.assert_close(result, expected, rtol=5e-7, atol=5e-7, equal_nan=True)


def test_a_norm_keeps_small_differences_beside_a_large_mean():
    x = torch.randn(3, 1000) + torch.tensor([[0], [1e3], [-1e4]])
    arguments = {"x": x, "weight": None, "bias": None, "axes": 1, "centred": True, "eps": 1e-12}
    for result in on_host(OPS["float_norm"], arguments)[1:]:
        torch.testing.assert_close(
            result, F.layer_norm(x.double(), [1000]).float(), rtol=0, atol=1e-3
        )
    for result in on_host(OPS["float_norm"], arguments | {"x": torch.full((2, 77), 0.1)})[1:]:
        assert_identical(result, torch.zeros(2, 77))


def extreme_products():
    """Sums past 32 bits, across the chunks of the depth and every width of panel."""
    for dtype, columns in itertools.product((torch.int8, torch.int16), (9, 24, 40, 57, 130)):
        limits, is_wide = torch.iinfo(dtype), dtype == torch.int16
        a, b = (
            torch.randint(limits.min, limits.max, x, dtype=dtype)
            for x in ((29, 601), (601, columns))
        )
        a[0], a[1], b[:, 0], b[:, -1] = limits.min, limits.max, limits.min, limits.max
        yield {
            **{"a": a, "b": b, "a_zero_point": 0 if is_wide else 127, "b_zero_point": 0},
            **{"narrow": 12 * is_wide, "multiplier": 2**30 + 5, "shift": 12 if is_wide else 16},
            **{"out_zero_point": 0, "low": limits.min, "high": limits.max},
        }


def test_extreme_products_are_exact():
    for arguments in extreme_products():
        expected, result, _ = on_host(OPS["matmul"], arguments)
        assert_identical(result, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", x86_sets.SETS)
def test_the_later_x86_sets_agree(name):
    ops = BY_SET + BY_WIDTH * (name == "avx512")
    library, ran = x86_sets.library(name, *ops), set()

    @given(data=st.data())
    def sweep(op, data):
        ran.update(x86_sets.run(library, name, OPS[op], data.draw(strategies.STRATEGIES[op])))

    for op in ops:
        sweep(op)
    for arguments in extreme_products():
        assert x86_sets.run(library, name, OPS["matmul"], arguments)
    for arguments, epilogue in layers():
        ran.update(x86_sets.run(library, name, LAYER, arguments, **epilogue))
    unusual = linear(9, 137, 20, torch.int8)
    x = unusual["x"]
    x[1], x[2], x[3], x[4:7, 5] = x[1].abs(), -x[2].abs(), 0, torch.tensor([nan, inf, -inf])
    assert x86_sets.run(library, name, LAYER, unusual)
    assert ran == {each.symbol for each in x86_sets.own_kernels(name, ops)}
