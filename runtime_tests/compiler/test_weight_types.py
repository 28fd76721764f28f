"""A weight's type is data: a new one that int8 holds needs only an entry in `SCHEMES`."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, compile_and_check, normal, run_stages, trained
from stagewise import tools
from stagewise.backends import Layout, WeightType, resolve_target
from stagewise.backends.targets import TARGETS
from stagewise.compiler.graph.schemes import SCHEMES, Scheme

SHAPE = (1, 3, 8)


@pytest.fixture
def quantizer(monkeypatch):
    def with_entry(bits, weights):
        monkeypatch.setitem(SCHEMES, "new", Scheme(bits, weights))
        return sw.Quantizer("new")

    return with_entry


def small_model():
    return trained(
        nn.Conv1d(3, 8, 3), nn.ReLU(), nn.Conv1d(8, 8, 1), nn.Flatten(), nn.Linear(48, 4)
    )


def weight_peaks(fused):
    weights = [x for x in fused.module.buffers() if x.dtype == torch.int8 and x.dim() > 1]
    return [int(x.int().abs().max()) for x in weights]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("bits", "weights", "floor"),
    [(8, WeightType(4), 14), (16, WeightType(6, per_channel=False), 25), (0, WeightType(6), 25)],
)
def test_narrow_weights_go_through_every_stage(quantizer, bits, weights, floor, tmp_path):
    model, new, data = small_model(), quantizer(bits, weights), torch.randn(20, *SHAPE[1:])
    stages = compile_and_check(model, normal(SHAPE), new, floor=floor, exact=bool(bits))
    assert weight_peaks(stages.fused) == [2 ** (weights.bits - 1) - 1] * 3
    stages.converted.save(tmp_path / "converted.pt2")
    assert sw.compile(sw.load(tmp_path / "converted.pt2"), ()).buffer == stages.program.buffer
    diagnosis = tools.debug(model, (data[:1],), new, calibration=data)
    assert diagnosis.first_mismatch is None
    assert {layer.scheme for layer in diagnosis.layers if layer.macs} == {"new"}


def test_wide_weights_work_under_int8_activations_too(quantizer):
    stages = compile_and_check(small_model(), normal(SHAPE), quantizer(8, WeightType(12)))
    weights = [x for x in stages.fused.module.buffers() if x.dtype == torch.int16]
    assert [int(x.abs().max()) for x in weights] == [2047] * 3


def test_the_remedy_for_too_few_bits_is_a_wider_scheme(quantizer):
    data = torch.randn(20, *SHAPE[1:])
    with pytest.warns(sw.CompileWarning, match=r"Pass quantizer=sw.Quantizer\('int8'\)"):
        sw.compile(small_model(), (data[:1],), quantizer(8, WeightType(2)), calibration=data)


def test_recurrent_layers_and_embeddings_take_them_too(quantizer):
    model = Apply(lambda m, ids: m.rnn(m.table(ids))[0], table=nn.Embedding(9, 4), rnn=nn.GRU(4, 5))
    new = quantizer(8, WeightType(6))
    stages = compile_and_check(model, lambda: (torch.randint(9, (3, 1)),), new, floor=22)
    assert weight_peaks(stages.fused) == [31] * 3


def test_training_rounds_to_the_same_levels(quantizer):
    model, x = trained(nn.Linear(8, 8)), torch.randn(16, 8)
    decomposed = sw.decompose(model, (x,), training=True)
    annotated = sw.annotate(decomposed, quantizer(0, WeightType(3)))
    converted = sw.convert(annotated)
    assert weight_peaks(sw.fuse(converted)) == [3]
    torch.testing.assert_close(annotated(x), converted(x))


def test_a_target_chooses_its_layout_by_the_type(quantizer, monkeypatch):
    seen = []

    def layout(layer):
        seen.append(layer.weights)
        return Layout()

    monkeypatch.setitem(TARGETS, "portable", replace(resolve_target("portable"), layout=layout))
    run_stages(small_model(), normal(SHAPE), quantizer(8, WeightType(4)), target="portable")
    assert seen == [WeightType(4)] * 3


@pytest.mark.parametrize(
    ("bits", "weights", "text"),
    [
        (0, WeightType(12), "int12, which the op 'float_conv'"),
        (8, WeightType(4, group_size=32), "int4 in groups of 32, which the op 'conv'"),
        (8, WeightType(16, is_float=True), "float16, which the op 'conv'"),
    ],
)
def test_a_type_that_no_kernel_takes_is_refused(quantizer, bits, weights, text):
    decomposed = sw.decompose(small_model(), (torch.randn(SHAPE),))
    with pytest.raises(
        sw.CompileError, match=f"'new' has weights of the type {text} .* conv1d at 0"
    ):
        sw.annotate(decomposed, quantizer(bits, weights))


@pytest.mark.parametrize("options", [{"bits": 1}, {"bits": 17}, {"bits": 8, "is_float": True}])
def test_there_is_no_such_type(options):
    with pytest.raises(ValueError, match="2 to 16 bits"):
        WeightType(**options)
