import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stagewise.backends.ops import conv
from stagewise.backends.support.arithmetic import (
    QuantParams,
    divide_fixed_point,
    fixed_point,
    rescale,
)

reals = st.floats(-32, 20).map(lambda exponent: 2.0**exponent)


def value(multiplier, shift):
    return multiplier / Fraction(2) ** (31 + shift)


@given(reals)
def test_a_fixed_point_factor_has_31_bits(real):
    multiplier, shift = fixed_point(real)
    assert 2**30 <= multiplier < 2**31
    assert abs(value(multiplier, shift) / Fraction(real) - 1) <= Fraction(1, 2**31)


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (0.0, (0, 31)),
        (0.25, (2**30, 1)),
        (-0.25, (-(2**30), 1)),
        (1.0, (2**30, -1)),
        (0.5 - 2**-40, (2**30, 0)),
        (2.0**-40, (2**22, 31)),
        (2.0**50, (2**30, -30)),
    ],
)
def test_fixed_point_at_the_edges(real, expected):
    assert fixed_point(real) == expected


@given(st.integers(-(2**31), 2**31 - 1) | st.integers(-300, 300), reals)
def test_rescale_rounds_once_half_up(total, real):
    multiplier, shift = fixed_point(real)
    exact = math.floor(total * value(multiplier, shift) + Fraction(1, 2))
    actual = int(rescale(torch.tensor(total), multiplier, shift))
    assert max(-1000, min(actual, 1000)) == max(-1000, min(exact, 1000))


def test_rescale_ties_go_up():
    assert rescale(torch.tensor([-6, -2, 2, 6]), *fixed_point(0.25)).tolist() == [-1, 0, 1, 2]


@given(st.floats(2**-8, 2**8), st.integers(1, 2**23))
def test_dividing_a_factor_keeps_its_precision(real, count):
    multiplier, shift = divide_fixed_point(*fixed_point(real), count)
    assert multiplier < 2**31
    assert shift <= 31
    assert float(value(multiplier, shift)) == pytest.approx(real / count, rel=2**-28, abs=0)


def test_quantize_rounds_half_to_even_and_saturates():
    x = torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, torch.inf, -torch.inf, torch.nan])
    assert QuantParams(1.0, 3).quantize(x).tolist() == [3, 5, 5, 3, 1, 127, 127, -128, 3]


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("kernel", [(3,), (2, 3), (2, 1, 2)])
def test_depthwise_sums_by_tap_are_torchs(batch, kernel):
    rank, generator = len(kernel), torch.Generator().manual_seed(0)
    field, weight = (
        torch.randint(-(2**15), 2**15, shape, generator=generator).double()
        for shape in ((*batch, 7, *(9, 8, 7)[:rank]), (7, 1, *kernel))
    )
    stride, dilation = (2, 1, 3)[:rank], (3, 2, 1)[:rank]
    expected = conv.PLAIN[rank - 1](field, weight, None, stride, [0] * rank, dilation, 7)
    assert torch.equal(conv._depthwise_sums(field, weight, stride, dilation), expected)
