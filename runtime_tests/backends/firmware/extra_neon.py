"""Calls that reach the NEON kernels' rarer paths: see test_sweep.py."""

import torch
from hypothesis import strategies as st

from runtime_tests.backends.firmware.recast_layers import recast
from runtime_tests.backends.sequence_strategies import narrow_weight
from runtime_tests.backends.strategies import filters, ints, scaling, seeded, tensor, widths


def conv(draw):
    """Ordinary layers over several bands, with long kernels and columns, padded or not."""
    kernel = draw(st.sampled_from([[3, 3], [5, 5], [1, 1], [7, 1], [1, 7], [2, 3], [3], [9], [1]]))
    rank, is_depthwise = len(kernel), draw(st.booleans())
    channels = draw(widths)
    c_in = 1 if is_depthwise else draw(st.sampled_from([1, 3, 4, 8, 16, 20]))
    dilation = [draw(st.sampled_from([1, 1, 2]))] * rank
    reach = [gap * (taps - 1) for gap, taps in zip(dilation, kernel, strict=True)]
    sizes = [each + draw(st.integers(1, 24 if rank == 2 else 400)) for each in reach]
    is_padded = draw(st.booleans())
    padding = [each // 2 * is_padded for each in reach]
    return {
        "x": tensor(draw, [draw(st.integers(1, 2)), channels if is_depthwise else c_in, *sizes]),
        **filters(draw, [channels, c_in, *kernel]),
        **{"stride": ints(draw, rank, 1, 2), "dilation": dilation, "input_dilation": [1] * rank},
        **{"before": padding, "after": padding, "groups": channels if is_depthwise else 1},
    }


def matmul(draw):
    """More rows than one band holds."""
    batch, rows, depth = draw(st.integers(1, 2)), draw(st.integers(30, 70)), draw(widths)
    narrow = draw(st.integers(0, 12)) if draw.bits == 16 else 0
    return {
        "a": tensor(draw, [batch, rows, depth]),
        "b": tensor(draw, [batch, depth, draw(widths)]),
        **{"a_zero_point": draw.zero_point(), "b_zero_point": draw.zero_point(), "narrow": narrow},
        **scaling(draw, 2**narrow / draw.most / depth**0.5),
    }


def mean(draw):
    """Global average pooling, up to more terms than an int16 can sum."""
    return {
        "x": tensor(draw, [draw(st.integers(1, 2)), *ints(draw, 2, 5, 25), draw(widths)]),
        **{"dims": [1, 2], "keepdim": False, "kind": 1, "x_zero_point": draw.zero_point()},
        **scaling(draw, 0.7),
    }


def row(draw):
    """One pixel, whose tile also sums the weights."""
    c_in = draw(widths | st.integers(100, 700))
    return {"x": tensor(draw, [1, c_in]), **filters(draw, [draw(widths), c_in])}


def shuffle(draw):
    """Permutes whose innermost axes are short, as a pixel shuffle's are."""
    sizes = [draw(st.sampled_from([2, 9, 300])), *ints(draw, draw(st.integers(2, 4)), 2, 4)]
    dims = draw(st.permutations(range(len(sizes))))
    return {"x": tensor(draw, sizes), "dims": list(dims)}


def float_rows(draw):
    """Rows over several bands, at every end of a tile, and with values that are not finite."""
    sizes = [draw(widths), draw(widths | st.integers(100, 200))]
    x = torch.randn(draw(st.integers(1, 9) | st.integers(58, 130)), sizes[1])
    weight = narrow_weight(draw, sizes)
    if weight["scales"] is not None:
        x = x.masked_fill(torch.rand(x.shape) < draw(st.sampled_from([0, 0.02])), torch.nan)
        x[0] = x[0].abs() * draw(st.sampled_from([1, -1, 1e-35, 1e20, -torch.inf]))
        weight["weight"][-1, :2] = draw(st.sampled_from([-128, 127]))
    geometry = dict.fromkeys(("stride", "dilation", "input_dilation", "before", "after"), ())
    return {"x": x, **weight, "bias": torch.randn(sizes[0]), **geometry, "groups": 1}


_BOTH = (8, 16, 16)
EXTRA = {
    "conv": seeded(conv, _BOTH) | seeded(recast, _BOTH),
    "linear": seeded(row, (16,)),
    "float_conv": seeded(float_rows),
    "permute": seeded(shuffle, _BOTH),
    "matmul": seeded(matmul, _BOTH),
    "reduce": seeded(mean),
}
