"""What `lower` fuses on a host, where activations stay float."""

import math

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import stagewise.compiler as sw
from runtime_tests.backends.firmware.test_bundle import self_test_passes
from runtime_tests.support import Apply, ops, trained
from stagewise.tools.noise import sqnr

FUSIONS = {"fuse_attention", "fuse_float_epilogues"}


@torch.no_grad()
def check(model, *inputs, others=(), dynamic_shapes=None, target="host"):
    """The ops that are left, once the program agrees with the model."""
    quantizer = sw.Quantizer("fp16_dynamic")
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    fused = sw.quantize_pt2(model, inputs, quantizer, dynamic_shapes=dynamic_shapes)
    lowered = sw.lower(fused, target=target)
    program = sw.serialize(lowered)
    for each in (inputs, *others):
        assert sqnr(model(*each), program(*each)) > 100
        assert sqnr(model(*each), lowered(*each)) > 100
    return {name: count for name, count in ops(lowered).items() if name != "reshape"}, program


def heads(x, depth=8):
    return x.unflatten(-1, (-1, depth)).transpose(1, 2)


def merged(x):
    return x.transpose(1, 2).flatten(2)


def apart(m, x):
    query, key, value = heads(m.q(x) * 0.3), heads(m.k(x)), heads(m.v(x))
    return merged(F.scaled_dot_product_attention(query, key, value, is_causal=True))


def unbound(m, x):
    query, key, value = m.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind(0)
    return merged((query @ key.mT).softmax(-1) @ value)


def grouped(m, x):
    parts = heads(m.qkv(x)).split([4, 1, 1], 1)
    return merged(F.scaled_dot_product_attention(*parts, enable_gqa=True))


def broadcast(m, x):
    query, key, value = heads(m.qkv(x)).split([4, 1, 1], 1)
    return merged((query @ key.mT / 3).softmax(-1) @ value)


def sequence_first(m, x):
    query, key, value = (
        each.unflatten(-1, (2, 8)).permute(1, 2, 0, 3) for each in m.qkv(x).chunk(3, -1)
    )
    return F.scaled_dot_product_attention(query, key, value).permute(2, 0, 1, 3).flatten(2)


def attention(forward):
    layers = {name: trained(nn.Linear(16, 16)) for name in "qkv"}
    return Apply(forward, qkv=trained(nn.Linear(16, 48)), **layers)


@pytest.mark.sweep
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("forward", [apart, unbound, grouped, broadcast, sequence_first])
def test_attention_reads_one_projection_in_place(forward, is_dynamic):
    shapes = (({0: Dim("batch", max=3), 1: Dim("length", max=50)},),) if is_dynamic else None
    others = [(torch.randn(*sizes, 16),) for sizes in ((1, 1), (3, 50)) if is_dynamic]
    left, _ = check(attention(forward), torch.randn(2, 7, 16), others=others, dynamic_shapes=shapes)
    assert left == {"float_conv": 1, "float_attention": 1}


@pytest.mark.sweep
def test_attention_bundles(tmp_path):
    _, program = check(attention(apart), torch.randn(2, 7, 16))
    program.bundle(tmp_path)
    assert self_test_passes(tmp_path)


@pytest.mark.slow
def test_temporary_memory_covers_the_most_keys():
    shapes, x = (({1: Dim("length", max=500)},),), torch.randn(1, 7, 16)
    _, dynamic = check(attention(apart), x, dynamic_shapes=shapes)
    _, longest = check(attention(apart), torch.randn(1, 500, 16))
    assert dynamic.report.temporary_bytes == longest.report.temporary_bytes > 500 * 64


@pytest.mark.sweep
def test_keys_that_are_stored_by_columns_are_transposed():
    model = Apply(lambda m, x, keys: (m.q(x) @ keys).softmax(-1) @ keys.mT, q=nn.Linear(4, 6))
    left, _ = check(model, torch.randn(2, 5, 4), torch.randn(2, 6, 9))
    assert left == {"float_conv": 1, "float_attention": 1, "permute": 1}


@pytest.mark.sweep
def test_weights_that_another_op_reads_are_kept():
    def forward(m, x):
        weights = (m.q(x) @ x.mT / 2).softmax(-1)
        return weights @ x + weights.amax(-1, keepdim=True)

    assert "float_attention" not in check(attention(forward), torch.randn(2, 5, 16))[0]


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_a_transformer_layer_is_four_layers_two_norms_and_attention(options):
    model = nn.TransformerEncoderLayer(32, 4, 64, **options).eval()
    left, _ = check(model, torch.randn(12, 2, 32))
    assert left == {"float_conv": 4, "float_norm": 2, "float_attention": 1}


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


#: Each function, and whether a layer takes it in.
ACTIVATIONS = {
    "relu": (F.relu, True),
    "gelu": (F.gelu, True),
    "gelu by erf": (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), True),
    "gelu by tanh": (tanh_gelu, True),
    "quick gelu": (lambda x: x * torch.sigmoid(1.702 * x), True),
    "silu": (F.silu, True),
    "nearly gelu": (lambda x: tanh_gelu(x, 0.0448), False),
    "relu beside its input": (lambda x: F.relu(x) * x, False),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_layer_takes_its_activation_and_a_later_residual(name):
    function, is_fused = ACTIVATIONS[name]
    model = attention(lambda m, x: function(m.q(x)) + m.k(x).abs())
    left, _ = check(model, 4 * torch.randn(3, 5, 16))
    assert (left == {"float_conv": 2, "abs": 1}) == is_fused


@pytest.mark.sweep
def test_a_broadcast_term_is_no_residual():
    left, _ = check(attention(lambda m, x, y: m.q(x) + y), torch.randn(3, 16), torch.randn(3, 1))
    assert left == {"float_conv": 1, "add": 1}


@pytest.mark.slow
def test_convolutions_that_stay_float_use_our_kernel():
    layers = (
        nn.Conv2d(3, 20, 3, 2, 1, bias=False),
        nn.ReLU(),
        nn.ConvTranspose2d(20, 12, 2, 2, groups=2),
    )
    model, x = trained(*layers, nn.Linear(8, 4)), torch.randn(2, 3, 9, 8)
    model[3].weight.data = model[3].weight.data.half().float()
    lowered = sw.lower(sw.quantize_pt2(model, (x,), sw.Quantizer("float", {"3": "fp16_dynamic"})))
    assert ops(lowered)["float_conv"] == 3
    assert sqnr(model(x), sw.serialize(lowered)(x)) > 100


@pytest.mark.sweep
def test_the_fusions_can_be_skipped():
    model, x = nn.TransformerEncoderLayer(16, 2, 32).eval(), torch.randn(5, 1, 16)
    lowered = sw.lower(sw.quantize_pt2(model, (x,), sw.Quantizer("fp16_dynamic")), skip=FUSIONS)
    assert {"matmul": 2, "float_softmax": 1, "relu": 1, "add": 2}.items() <= ops(lowered).items()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["neon", "cortex-m4"])
def test_firmware_agrees(target):
    model, x = (
        nn.TransformerEncoderLayer(16, 2, 32, activation="gelu").eval(),
        torch.randn(9, 1, 16),
    )
    left, program = check(model, x, target=target)
    assert ("float_attention" in left) == (target == "neon")
    assert sqnr(program(x), program.emulate(x).outputs) > 100
