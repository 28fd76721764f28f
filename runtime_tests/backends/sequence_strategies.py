"""Strategies for the ops of sequence models, and for those whose activations stay float."""

import torch
from hypothesis import strategies as st

from runtime_tests.backends.strategies import (
    Draw,
    convolution,
    factor,
    ints,
    output,
    scaling,
    shape,
    sweeps,
    tensor,
    weight_dtype,
    widths,
)
from stagewise.backends.support.arithmetic import fixed_point, fixed_points


def per_channel(draw, typical, count):
    multiplier, shift = fixed_points(factor(draw, typical) * 2 ** torch.randn(count).double())
    return {"multiplier": multiplier, "shift": shift}


def named_factor(draw, name, typical):
    return dict(zip((name, f"{name}_shift"), fixed_point(factor(draw, typical)), strict=True))


def indices(draw, count, sizes):
    return torch.randint(count, sizes, dtype=draw(st.sampled_from([torch.int64, torch.int32])))


def some_broadcast(draw, sizes):
    own = [size if draw(st.booleans()) else 1 for size in sizes]
    return own[draw(st.integers(0, len(own))) :]


@sweeps("requantize")
def requantize(draw):
    result = Draw(draw, draw(st.sampled_from([8, 16])))
    given = {"x": tensor(draw, shape(draw, 0, 3)), "x_zero_point": draw.zero_point()}
    return given | scaling(result, result.most / draw.most) | {"bits": result.bits}


@sweeps("scatter")
def scatter(draw):
    sizes = shape(draw)
    dim = draw(st.integers(0, len(sizes) - 1))
    index = torch.randperm(sizes[dim])[: draw(st.integers(1, sizes[dim]))]
    source = tensor(draw, [*sizes[:dim], len(index), *sizes[dim + 1 :]])
    return {"x": tensor(draw, sizes), "source": source, "index": index, "dim": dim}


@sweeps("embedding")
def embedding(draw):
    weight = tensor(draw, [draw(widths), draw(widths)], weight_dtype(draw))
    given = {
        "x": indices(draw, len(weight), shape(draw, 0, 2)),
        "weight": weight,
        "bits": draw.bits,
    }
    return (
        given
        | per_channel(draw, 0.6 * draw.most / torch.iinfo(weight.dtype).max, len(weight))
        | output(draw)
    )


@sweeps("matmul")
def matmul(draw):
    batch, depth = ints(draw, draw(st.integers(0, 3)), 1, 3), draw(widths | st.integers(250, 600))
    narrow = draw(st.integers(0, 12)) if draw.bits == 16 else 0
    return {
        "a": tensor(draw, [*some_broadcast(draw, batch), draw(st.integers(1, 9)), depth]),
        "b": tensor(draw, [*some_broadcast(draw, batch), depth, draw(widths)]),
        **{"a_zero_point": draw.zero_point(), "b_zero_point": draw.zero_point(), "narrow": narrow},
        **scaling(draw, 2**narrow / draw.most / depth**0.5),
    }


def masks(draw, sizes):
    own, kind = some_broadcast(draw, sizes), draw(st.sampled_from(["none", "bool", "float"]))
    keep = torch.rand(own) < draw(st.sampled_from([0.7, 0.1]))
    fill = draw(st.sampled_from([-torch.inf, -1e9, torch.finfo().min]))
    mask = {"none": None, "bool": keep, "float": torch.randn(own).masked_fill(~keep, fill)}[kind]
    return {"mask": mask, "causal": draw(st.booleans())}


@sweeps("softmax")
def softmax(draw):
    sizes, log, scale = shape(draw, most=4), draw(st.booleans()), 5 / draw.most
    sizes = [2, 1500] if draw(st.integers(0, 9)) == 9 else sizes
    return {
        **{"x": tensor(draw, sizes), **masks(draw, sizes), "log": log, "mask_steps": 256 / scale},
        **named_factor(draw, "to_exponent", scale * 256),
        "score_shift": draw(st.just(0) | st.integers(0, 31)),
        **scaling(draw, draw.most / 2**20 if log else 4 * draw.most),
    }


@sweeps("norm")
def norm(draw):
    is_long = draw(st.integers(0, 15)) == 15
    sizes = [2, draw(st.sampled_from([16384, 16385, 40000]))] if is_long else shape(draw, most=3)
    axes = 1 if sizes[-1] > 100 else draw(st.integers(1, len(sizes)))
    count = channels = torch.Size(sizes[-axes:]).numel()
    rows = {"axes": axes, "length": 0, "inner": 1}
    if is_long or draw(st.booleans()):
        # As for GroupNorm: a channel's values are side by side, and a row has some channels.
        channels = torch.Size(sizes[draw(st.integers(0, len(sizes) - 1)) : -1]).numel()
        rows = {"axes": 0, "length": count, "inner": sizes[-1]}
    # A long row leaves less room for fraction bits.
    finest = -20 if count <= 32 else -2
    return {
        **{"x": tensor(draw, sizes), **per_channel(draw, draw.most / 1000, channels), **rows},
        **{"bias": torch.randint(-9000, 9000, (channels,)).int(), "centred": draw(st.booleans())},
        **{
            "epsilon": draw(st.integers(1, 2**30 - 1)),
            "epsilon_shift": draw(st.sampled_from((0, -2, finest)) | st.integers(0, 29)),
        },
        **{"x_zero_point": draw.zero_point(), **output(draw)},
    }


def layer(draw):
    """The shapes of a recurrent layer's gates, first state and weight."""
    hidden = draw(widths | st.sampled_from([4, 4, 6, 12, 20, 130]))
    gates, batch = draw(st.integers(3, 4)), draw(st.integers(1, 3))
    x = [draw(st.integers(1, 5)), batch, gates * hidden]
    return x, [draw(st.sampled_from([1, batch])), (gates - 2) * hidden], [gates * hidden, hidden]


@sweeps("recurrent", bits=[16])
def recurrent(draw):
    (x, state, weight), dtype = layer(draw), weight_dtype(draw)
    typical = 0.127 / torch.iinfo(dtype).max
    return {
        **{"x": tensor(draw, x), "state": tensor(draw, state), "reverse": draw(st.booleans())},
        **{"weight": tensor(draw, weight, dtype), **per_channel(draw, typical, weight[0])},
        "bias": torch.randint(-4096, 4096, weight[:1]).int(),
        "tanh": (torch.linspace(-8, 8, 513).tanh() * 32767).short(),
        **named_factor(draw, "to_gate", 0.4),
        **named_factor(draw, "to_state", 0.4),
        **named_factor(draw, "from_state", 0.4),
        "limit": draw(st.sampled_from([32767, 5000])),
    }


def narrow_weight(draw, sizes, dtypes=(torch.int8, torch.float16)):
    dtype, gain = draw(st.sampled_from(dtypes)), torch.Size(sizes[1:]).numel() ** -0.5
    if dtype == torch.int8:
        return {"weight": tensor(draw, sizes, dtype), "scales": torch.rand(sizes[0]) * gain / 100}
    # Some are subnormal in fp16.
    weight = torch.randn(sizes) * gain * torch.where(torch.rand(sizes) < 0.1, 1e-4, 1)
    return {"weight": weight.to(dtype), "scales": None}


@sweeps("float_conv")
def float_conv(draw):
    x, weight, geometry = convolution(draw)
    if draw(st.booleans()):
        x, weight = [*ints(draw, 1, 1, 2), draw(st.integers(1, 80)), weight[1]], weight[:2]
        geometry = {name: [] for name in geometry} | {"groups": 1}
    values = torch.randn(x) * draw(st.sampled_from([1.0, 1.0, 0.0])) + draw(
        st.sampled_from([0, 0, 3])
    )
    weights = narrow_weight(draw, weight, (torch.int8, torch.float16, torch.float32))
    return {"x": values, **weights, "bias": torch.randn(weight[0]), **geometry}


@sweeps("float_embedding")
def float_embedding(draw):
    sizes = [draw(widths), draw(widths)]
    return {"x": indices(draw, sizes[0], shape(draw, 0, 2)), **narrow_weight(draw, sizes)}


@sweeps("float_softmax")
def float_softmax(draw):
    sizes = shape(draw, most=4)
    return {"x": torch.randn(sizes) * 4, **masks(draw, sizes), "scale": draw(st.floats(0.1, 8))}


@sweeps("float_norm")
def float_norm(draw):
    sizes = [*shape(draw, 0, 2), draw(widths | st.sampled_from([64, 200]))]
    axes = draw(st.integers(1, len(sizes)))
    weight, bias = (torch.randn(sizes[-axes:]) if draw(st.booleans()) else None for _ in range(2))
    x = torch.randn(sizes) * draw(st.sampled_from([1.0, 1e4, 0.0])) + draw(st.sampled_from([0, 2]))
    options = {"axes": axes, "centred": draw(st.booleans()), "eps": 1e-2}
    return {"x": x, "weight": weight, "bias": bias, **options}


def _view(draw, name, heads, rows, depth):
    """With its axes stored in any order, gaps between its rows, and perhaps shared heads."""
    sizes = [*heads, rows]
    strides, end = [0] * len(sizes), depth + draw(st.sampled_from([0, 3]))
    for axis in draw(st.permutations(range(len(sizes)))):
        if axis == len(heads) or draw(st.integers(0, 3)):
            strides[axis], end = end, end * sizes[axis]
    offset = draw(st.sampled_from([0, 5]))
    parts = {"": torch.randn(offset + end), "_sizes": sizes, "_strides": strides, "_offset": offset}
    return {name + suffix: value for suffix, value in parts.items()}


@sweeps("float_attention")
def float_attention(draw):
    heads = ints(draw, draw(st.integers(0, 2)), 1, 3)
    queries, keys = (draw(widths | st.sampled_from([37, 48, 77, 200])) for _ in range(2))
    depth, value_depth = (draw(widths | st.sampled_from([32, 40, 64, 72])) for _ in range(2))
    scores = [*heads, queries, keys]
    masking = masks(draw, scores)
    if draw(st.integers(0, 3)) == 3:
        # Padding, which the kernel skips.
        masking["mask"] = torch.arange(keys) < torch.randint(keys + 1, (*scores[:-1], 1)) // 2
    return {
        **_view(draw, "query", heads, queries, depth),
        **_view(draw, "key", heads, keys, depth),
        **_view(draw, "value", heads, keys, value_depth),
        **{"scores": scores, "depth": depth, "value_depth": value_depth, "most_keys": keys},
        **{"scale": draw(st.floats(0.1, 2)) / depth**0.5, **masking},
        "query_axis": draw(st.integers(0, len(heads))),
    }


@sweeps("float_recurrent")
def float_recurrent(draw):
    x, state, weight = layer(draw)
    return {
        **{"x": 3 * torch.randn(x), "state": torch.randn(state), "reverse": draw(st.booleans())},
        **narrow_weight(draw, weight, (torch.int8, torch.float16, torch.float32)),
        "bias": torch.randn(weight[0]),
        "clip": draw(st.sampled_from([0.0, 0.5])),
    }


@sweeps("float_gelu")
def float_gelu(draw):
    return {"x": torch.randn(shape(draw, 0, 3)) * draw(st.sampled_from([1.0, 4.0, 1e6]))}
