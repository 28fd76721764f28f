"""Calls with more rows, terms or channels than the sweeps draw, which take loops of their own."""

import itertools

import pytest
import torch

from runtime_tests.backends import x86_sets
from runtime_tests.backends.single_call import single_call
from runtime_tests.backends.strategies import in_order, kernel_call
from runtime_tests.support import assert_identical
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import kernel_overrides
from stagewise.backends.targets import resolve_target


def values(dtype, *shape):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, dtype=dtype)


def output(dtype):
    info = torch.iinfo(dtype)
    return {"out_zero_point": -3 * (dtype == torch.int8), "low": info.min, "high": info.max}


def concat(dtype):
    for widths in ([1, 1], [1, 2], [1, 1, 3], [4, 3], [1] * 8, [16, 17, 300]):
        yield {"parts": [values(dtype, 101, width) for width in widths], "dim": 1}


def slice_(dtype):
    for width, start, end, step in [(2, 1, 2, 1), (3, 0, 2, 1), (8, 2, 7, 1), (201, 1, 201, 3)]:
        yield {"x": values(dtype, 75, width), "dim": 1, "start": start, "end": end, "step": step}


def pad(dtype):
    for width, before, after in [(3, 0, 1), (1, 1, 1), (8, -7, 1), (2, 40, 0)]:
        amounts = {"before": [1, before], "after": [0, after]}
        yield {"x": values(dtype, 75, width), "mode": 0, "value": -5, **amounts}


def permute(dtype):
    kinds = [dtype, torch.int32] if dtype == torch.int16 else [dtype]
    for kind, planes in itertools.product(kinds, (2, 3, 4, 5, 19)):
        for shape in ((2, planes, 555), (2, 555, planes)):
            yield {"x": values(dtype, *shape).to(kind), "dims": [0, 2, 1]}


def reduce(dtype):
    factor = {"multiplier": 1 << 30, "shift": 0, "x_zero_point": 0, **output(dtype)}
    for channels in (9, 24, 40, 150):
        x = values(dtype, 2, 600, channels)
        x[..., 1], x[..., 2] = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        yield {"x": x, "dims": [1], "keepdim": False, "kind": 1, **factor}


def mul(dtype):
    factor = {"multiplier": 3 << 29, "shift": 8 * dtype.itemsize - 1, **output(dtype)}
    for width in (3, 72, 2048, 4096, 4097):
        a, b = values(dtype, 2, 5, width), values(dtype, 2, 1, width)
        yield {"a": a, "b": b, "a_zero_point": 0, "b_zero_point": 0, **factor}


CALLS = {x.__name__.rstrip("_"): x for x in (concat, slice_, pad, permute, reduce, mul)}


def calls(name):
    torch.manual_seed(0)
    return [*CALLS[name](torch.int8), *CALLS[name](torch.int16)]


@pytest.mark.parametrize("name", CALLS)
def test_the_host_matches_the_reference(name):
    op = OPS[name]
    for arguments in calls(name):
        logical = op.logical.overload(*in_order(op.logical, arguments))
        packed, expected = kernel_call(op, arguments, logical, resolve_target("host"))
        run = single_call(name, in_order(op.kernel, packed), expected)
        for always_thread in (False, True):
            with kernel_overrides(always_thread=always_thread):
                assert_identical(run(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reduce", "mul"])
def test_so_do_vectors_of_512_bits(name):
    library = x86_sets.library("avx512", name)
    for arguments in calls(name):
        assert x86_sets.run(library, "avx512", OPS[name], arguments)
