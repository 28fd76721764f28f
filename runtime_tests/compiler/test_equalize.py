"""Loud channels that move into the weights: where they may, and that the result stays the model."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import stagewise.compiler as sw
from runtime_tests.support import Apply, flat, ops, trained
from stagewise import tools
from stagewise.backends.format.values import ValueMapping, compact_gains
from stagewise.compiler.convert import FLOAT_BOUNDARY
from stagewise.tools.noise import sqnr

WIDTH, LOUD = 32, 3
#: These models are so short that the cures for inputs and outputs would reach the loud channel.
OTHERS = {*FLOAT_BOUNDARY, "fit_ranges_to_readers"}


@torch.no_grad()
def loud(source, *readers, factor=30):
    """One channel grows, and its readers make up for that."""
    source.weight[LOUD] *= factor
    for reader in readers:
        reader.weight[:, LOUD] /= factor


def linears(*names, width=WIDTH):
    return {name: trained(nn.Linear(WIDTH, width)) for name in names}


def after_norm(norm):
    model = Apply(lambda m, x: (m.a(y := m.norm(x)), m.b(y)), norm=norm, **linears("a", "b"))
    loud(norm, model.a, model.b)
    return model, {}


def group_norm():
    model = trained(nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv1d(8, 8, 3))
    loud(model[0], model[2])
    return model, {}


def far_louder_after_relu():
    model = trained(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    loud(model[0], model[2], factor=200)
    return model, {}


def attend(q, k, v):
    q, k, v = (x.unflatten(-1, (-1, 8)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2).flatten(2)


def attention(shared_heads):
    parts = linears("q", "out") | linears("k", "v", width=WIDTH // shared_heads)
    model = Apply(lambda m, x: m.out(attend(m.q(x), m.k(x), m.v(x))), **parts)
    loud(model.v)
    model.out.weight.data[:, LOUD : 8 * shared_heads : 8] /= 30
    return model, {}


def packed_attention():
    parts = linears("out") | linears("qkv", width=3 * WIDTH)
    model = Apply(lambda m, x: m.out(attend(*m.qkv(x).chunk(3, -1))), **parts)
    model.qkv.weight.data[2 * WIDTH + LOUD] *= 30
    model.out.weight.data[:, LOUD] /= 30
    return model, {}


def gated():
    model = Apply(lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x)), **linears("gate", "up", "down"))
    loud(model.up, model.down)
    return model, {}


def gated_convolution():
    model = trained(nn.Conv1d(8, 32, 1), nn.GLU(1), nn.Conv1d(16, 8, 3))
    loud(model[0], model[2])
    return model, {}


def post_norm():
    parts = linears("a") | {"norm": nn.LayerNorm(WIDTH)}
    model = Apply(lambda m, x: (m.a(y := m.norm(x)) + y)[..., LOUD + 1 :], **parts)
    loud(model.norm, model.a)
    return model, {"scheme": "int16x8", "overrides": {"a": "int8"}}


def before_wide_table():
    model = trained(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
    loud(model[0], model[2])
    return model, {"scheme": "int16x8", "overrides": {"0": "int8"}}


CASES = {
    "layer_norm": lambda: after_norm(nn.LayerNorm(WIDTH)),
    "rms_norm": lambda: after_norm(nn.RMSNorm(WIDTH)),
    "group_norm": group_norm,
    "relu": far_louder_after_relu,
    "attention": lambda: attention(1),
    "grouped_attention": lambda: attention(2),
    "packed_attention": packed_attention,
    "gated": gated,
    "gated_convolution": gated_convolution,
    "post_norm": post_norm,
    "before_wide_table": before_wide_table,
}


def quantizer_of(options):
    return sw.Quantizer(options.get("scheme", "int8"), overrides=options.get("overrides", {}))


def with_and_without(model, options, data, **decomposing):
    decomposed = sw.decompose(model, (data[:2],), **decomposing)
    annotated = sw.annotate(decomposed, quantizer_of(options)).calibrate(data)
    return [
        sw.fuse(sw.convert(annotated, skip=skip))
        for skip in (OTHERS, {*OTHERS, "equalize_channels"})
    ]


def gain(model, results, x):
    with_it, without = (sqnr(flat(model(x)), flat(each(x))) for each in results)
    return with_it - without


@pytest.mark.parametrize("case", CASES)
def test_a_loud_channel_moves_into_the_weights(case):
    model, options = CASES[case]()
    results = with_and_without(model, options, torch.randn(64, 8, WIDTH))
    assert gain(model, results, torch.randn(2, 8, WIDTH)) > 8
    # Only a reader that has no weights needs a multiply.
    assert ops(results[0]) - ops(results[1]) == ({"mul": 1} if options else {})


@pytest.mark.sweep
@pytest.mark.parametrize("case", CASES)
def test_every_stage_keeps_its_contract(case, tmp_path):
    (model, options), data = CASES[case](), torch.randn(32, 8, WIDTH)
    arguments = model, (data[:1],), quantizer_of(options)
    assert (
        tools.debug(*arguments, calibration=data, skip=OTHERS, samples=data[:2]).first_mismatch
        is None
    )
    converted = sw.convert_pt2(*arguments, calibration=data, skip=OTHERS)
    converted.save(tmp_path / "converted.pt2")
    program = sw.compile(sw.load(tmp_path / "converted.pt2"), ())
    layers = tools.compare(model, sw.Program(program.buffer), data[:4]).layers
    assert layers and min(layer.sqnr for layer in layers) > 20


@pytest.mark.parametrize("case", ["attention", "post_norm"])
def test_gains_hold_at_other_lengths(case):
    model, options = CASES[case]()
    shapes = {"inputs": ({1: torch.export.Dim("length", min=2, max=16)},)}
    results = with_and_without(model, options, torch.randn(64, 8, WIDTH), dynamic_shapes=shapes)
    assert gain(model, results, torch.randn(2, 11, WIDTH)) > 8


def test_a_norm_with_no_weight_gets_one():
    model = trained(nn.LayerNorm(WIDTH, elementwise_affine=False), nn.Linear(WIDTH, WIDTH))
    model[1].weight.data[:, LOUD] /= 30
    data = torch.randn(32, 8, WIDTH)
    data[..., LOUD] += 30
    arguments = model, (data[:1],), sw.Quantizer("int16x8", overrides={"1": "int8"})
    assert (
        sw.convert_pt2(*arguments, calibration=data, skip=OTHERS).rewrites["equalize_channels"] == 1
    )
    assert (
        tools.debug(*arguments, calibration=data, skip=OTHERS, samples=data[:2]).first_mismatch
        is None
    )


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, y: m.a(y) + y,
        lambda m, y: (m.a(y), y),
        lambda m, y: m.a(y * y),
        lambda m, y: m.a(y.relu() * y),
        lambda m, y: m.a(y.softmax(-1)),
        lambda m, y: m.a(torch.cat([y, y.abs()], 1)),
        lambda m, y: m.a(y.transpose(1, 2) @ y),
    ],
)
def test_gains_stay_out_of_what_cannot_undo_them(forward):
    model = Apply(lambda m, x: forward(m, m.norm(x)), norm=nn.LayerNorm(WIDTH), **linears("a", "b"))
    loud(model.norm, model.a)
    results = with_and_without(model, {}, torch.randn(32, 4, WIDTH))
    x = torch.randn(2, 4, WIDTH)
    assert torch.equal(*(flat(each(x)) for each in results))


def test_each_call_of_a_layer_has_its_own_gains():
    parts = linears("a") | {"norm": nn.LayerNorm(WIDTH)}
    model = Apply(lambda m, x: (m.a(m.norm(x)), m.a(x), m.norm(-x)), **parts)
    loud(model.norm, model.a)
    fused, _ = with_and_without(model, {}, torch.randn(64, 8, WIDTH))
    x = torch.randn(2, 8, WIDTH)
    assert all(sqnr(*pair) > 25 for pair in zip(model(x), fused(x), strict=True))


def test_even_channels_get_no_multiply():
    model = trained(nn.Linear(WIDTH, WIDTH), nn.GELU())
    options = {"overrides": {"1": "int16x8"}}
    assert "mul" not in ops(with_and_without(model, options, torch.randn(32, 8, WIDTH))[0])


def test_gains_over_heads_survive_a_file():
    factors = torch.tensor([1 / 32, 1, 2, 8]).reshape(1, 2, 1, 2)
    mapping = ValueMapping(gains=compact_gains(factors))
    assert ValueMapping(**ValueMapping.fields_from_data(mapping.to_data())) == mapping
    x = torch.randn(3, 2, 5, 2)
    assert torch.equal(mapping.to_model(x * factors), x)


def test_channels_that_are_sliced_with_gaps():
    def points(m, x):
        y = m.head(x).view(1, 5, 3, 16)
        return y[:, :, :2] * 200, y[:, :, 2:].sigmoid()

    model, data = Apply(points, head=nn.Conv2d(4, 15, 1)), torch.randn(16, 4, 4, 4)
    fused = sw.quantize_pt2(model, (data[:1],), sw.Quantizer(), calibration=data)
    assert fused.score.sqnr > 30
