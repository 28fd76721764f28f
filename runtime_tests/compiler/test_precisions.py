"""The dynamic schemes, and mixing schemes in one model."""

import itertools

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import compile_and_check, flat, normal, ops, trained
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.tools.noise import sqnr


def text_model():
    layers = nn.Embedding(300, 64), nn.Conv1d(10, 32, 3, groups=2), nn.ConvTranspose1d(32, 4, 2, 2)
    return trained(*layers, nn.GELU(), nn.Linear(124, 256), nn.LayerNorm(256))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("scheme", "share", "floor"), [("fp16_dynamic", 0.55, 60), ("int8_dynamic", 0.32, 32)]
)
def test_dynamic_schemes_need_no_calibration(scheme, share, floor):
    model, ids = text_model(), torch.randint(300, (1, 10))
    annotated = sw.annotate(sw.decompose(model, (ids,)), sw.Quantizer(scheme))
    assert str(annotated).endswith("4, calibrated")
    fused = sw.quantize_pt2(model, (ids,), sw.Quantizer(scheme))
    assert {"float_conv": 3, "float_embedding": 1}.items() <= ops(fused).items()
    for target in ("host", "portable"):
        program = sw.serialize(sw.lower(fused, target=target, strict=True))
        assert sqnr(model(ids), program(ids)) > floor
        assert sqnr(fused(ids), program(ids)) > floor + 15
        assert program.report.weight_bytes < share * sum(p.nbytes for p in model.parameters())
        assert program.report.arena_bytes < model[4].weight.numel()


def test_rows_are_quantized_apart():
    model, x = trained(nn.Linear(32, 8, bias=False)), torch.rand(3, 32)
    x *= torch.tensor([[1e-4], [1], [-1e4]])
    result = sw.compile(model, (x,), sw.Quantizer("int8_dynamic"))(x)
    assert min(map(sqnr, model(x), result)) > 35


def test_a_weight_past_fp16_saturates_with_a_warning():
    model, x = trained(nn.ReLU(), nn.Linear(2, 1, bias=False)), torch.tensor([[1.0, 0.0]])
    model[1].weight.data[0, 0] = -1e6
    with pytest.warns(sw.CompileWarning, match="1 of the weights of linear at 1 .*saturate"):
        assert sw.compile(model, (x,), sw.Quantizer("fp16_dynamic"))(x) == -65504


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("first", "second"), list(itertools.permutations(sorted(set(SCHEMES) - {"int8_per_tensor"}), 2))
)
def test_schemes_mix(first, second):
    model = trained(nn.Conv1d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))
    bits = {SCHEMES[first].bits, SCHEMES[second].bits}
    quantizer = sw.Quantizer(first, {"3": second})
    stages = compile_and_check(
        model, normal((2, 4, 6)), quantizer, exact=0 not in bits, strict=True
    )
    assert ops(stages.fused)["requantize"] == (bits == {8, 16})


def test_movement_between_int16_layers_stays_int16():
    model = trained(nn.Conv1d(4, 8, 3), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(16, 4))
    quantizer = sw.Quantizer("int8", {nn.Conv1d: "int16x8", nn.Linear: "int16x8"})
    assert "requantize" not in ops(compile_and_check(model, normal((2, 4, 6)), quantizer).fused)


def test_int16_inputs_and_outputs_and_training():
    model, x = trained(nn.Linear(8, 8), nn.Tanh()), torch.randn(64, 8)
    annotated = sw.annotate(sw.decompose(model, (x,), training=True), sw.Quantizer("int16x8"))
    annotated.module(x).sum().backward()
    program = sw.serialize(sw.lower(sw.fuse(sw.convert(annotated)), quantized_io=True))
    q = program(program.inputs[0].quantize(x))
    assert q.dtype == torch.int16
    assert sqnr(flat(annotated.module.eval()(x)), flat(program.outputs[0].dequantize(q))) > 70
