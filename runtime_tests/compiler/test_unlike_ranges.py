"""Inputs and outputs that one scale cannot hold, and ranges that suit their readers."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import stagewise.compiler as sw
from runtime_tests.compiler import range_cases as cases
from runtime_tests.support import (
    CURES,
    NET_INPUT,
    Apply,
    Net,
    assert_identical,
    normal,
    ops,
    run_stages,
    trained,
)
from stagewise import tools
from stagewise.compiler.graph.nodes import is_float
from stagewise.tools.noise import sqnr

INT8 = sw.Quantizer()


def calibrated(model, sample, scheme="int8", count=64, **options):
    data = [sample() for _ in range(count)]
    decomposed = sw.decompose(model, data[0], **options)
    return sw.annotate(decomposed, sw.Quantizer(scheme)).calibrate(data)


@torch.no_grad()
def worst(model, run, sample, by_column=False):
    """On fresh samples. Masked values are left out."""
    samples = [sample() for _ in range(12)]
    results = ([tree_leaves(each(*x)) for x in samples] for each in (model, run))
    expected, actual = ([torch.stack(x) for x in zip(*each, strict=True)] for each in results)
    if by_column:
        expected, actual = ([y for x in each for y in x.unbind(-1)] for each in (expected, actual))
    return min(sqnr(a[a > -500], b[a > -500]) for a, b in zip(expected, actual, strict=True))


@pytest.mark.sweep
@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("name", cases.INPUTS)
def test_raw_inputs(name, scheme):
    model, sample = cases.INPUTS[name]()
    fused = sw.fuse(sw.convert(calibrated(model, sample, scheme)))
    assert worst(model, fused, sample) > 25
    assert not fused.float_ops or name in ("own_mean", "layer_norm", "absorbed_mean")


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases.OUTPUTS)
def test_each_part_of_an_output(name):
    model, sample = cases.OUTPUTS[name]()
    fused = sw.fuse(sw.convert(calibrated(model, sample)))
    assert worst(model, fused, sample, by_column=True) > 25
    assert not fused.float_ops


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases.READERS)
def test_ranges_suit_their_readers(name):
    model, sample = cases.READERS[name]()
    assert worst(model, sw.fuse(sw.convert(calibrated(model, sample))), sample) > 27


EACH_REWRITE = {
    "normalize_before_quantizing": cases.INPUTS["history"],
    "keep_input_arithmetic": cases.INPUTS["own_mean"],
    "scale_input_channels": cases.INPUTS["absorbed_series"],
    "keep_part_scales": cases.OUTPUTS["read_back"],
    "denormalize_after_dequantizing": cases.OUTPUTS["denormalized"],
    "scale_output_channels": cases.OUTPUTS["unlike_rows_sliced"],
    "fit_ranges_to_readers": cases.READERS["filled"],
    "keep_masked_results": cases.READERS["logits"],
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* in float", "ignore:.* different ranges")
@pytest.mark.parametrize("name", EACH_REWRITE)
def test_each_cure_keeps_the_contracts(name, tmp_path):
    model, sample = EACH_REWRITE[name]()
    data = [sample() for _ in range(32)]
    diagnosis = tools.debug(model, data[0], INT8, calibration=data, samples=data[:2])
    assert diagnosis.first_mismatch is None
    annotated, converted = diagnosis.stages["annotate"], diagnosis.stages["convert"]
    assert name in converted.rewrites
    assert name not in sw.convert(annotated, skip={name}).rewrites

    converted.save(tmp_path / "converted.pt2")
    fused = sw.fuse(sw.load(tmp_path / "converted.pt2"))
    assert fused.float_ops == diagnosis.stages["fuse"].float_ops
    for target in ("host", "cortex-m4"):
        program = sw.serialize(sw.lower(fused, target=target))
        fused.reset()
        assert program.report.exact
        assert_identical(program(*data[0]), fused(*data[0]))


def test_a_model_that_is_fine_keeps_its_program():
    def classify(m, x):
        y = m.net((x - m.mean) / m.std)
        return torch.cat((y, y.relu()), 1), y.sigmoid()

    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    model = Apply(classify, net=trained(Net()), mean=mean, std=std)
    annotated = calibrated(model, lambda: (torch.rand(NET_INPUT),), count=16)
    assert CURES.isdisjoint(sw.convert(annotated).rewrites)


def test_an_offset_that_the_layer_passes_on_is_left():
    annotated = calibrated(nn.Linear(6, 16).eval(), lambda: (100 + torch.randn(4, 6),))
    assert CURES.isdisjoint(sw.convert(annotated).rewrites)


MEANS, SPREADS = torch.tensor([[1e5, 20, 0.5, 0], [300, 4, 0.1, 0.002]])


def with_own_statistics(m, x):
    mean, std = x.mean(1, keepdim=True), x.std(1, keepdim=True)
    return m.net((x - mean) / std) * std + mean


FORECASTS = {
    "change": lambda m, x: x + m.net((x - m.mean) / m.std) * m.std,
    "from_last": lambda m, x: x[:, -1:] + m.net((x - m.mean) / m.std) * m.std,
    "own_statistics": with_own_statistics,
    "one_offset": lambda m, x: m.net((x - m.mean) / m.std)[..., :1] * 300 + 1e5,
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", FORECASTS)
@torch.no_grad()
def test_a_forecast_keeps_what_varies_in_each_raw_channel(name):
    model = Apply(FORECASTS[name], net=nn.Linear(4, 4), mean=MEANS, std=SPREADS)

    def sample():
        return (torch.randn(1, 8, 4) * SPREADS + MEANS,)

    def centred(run):
        return lambda x: (y := run(x)) - MEANS[: y.shape[-1]]

    converted = sw.convert(calibrated(model, sample, count=32))
    assert worst(centred(model), centred(converted), sample, by_column=True) > 25


def test_a_residual_of_normalized_values_stays_integer():
    model = Apply(
        lambda m, x: (z := (x - m.mean) / m.std) + m.net(z),
        net=nn.Linear(4, 4),
        mean=MEANS,
        std=SPREADS,
    )
    annotated = calibrated(model, lambda: (torch.randn(8, 4) * SPREADS + MEANS,), count=16)
    assert not sw.fuse(sw.convert(annotated)).float_ops


def test_a_flag_and_a_constant_feature_survive():
    def sample():
        (x,) = cases.raw(4)()
        x[:, 3], x[:, 4] = 3.3, (torch.rand(4) < 0.2).float()
        return (x,)

    model = cases.absorbing(cases.mlp())
    assert worst(model, sw.convert(calibrated(model, sample)), sample) > 30


@pytest.mark.parametrize("build", [cases.INPUTS["absorbed"], cases.OUTPUTS["unlike_rows"]])
def test_quantized_io_keeps_its_integers_and_says_what_that_loses(build, tmp_path):
    model, sample = build()
    annotated, (x,) = calibrated(model, sample), sample()
    (fused := sw.fuse(sw.convert(annotated))).save(tmp_path / "fused.pt2")
    with pytest.warns(sw.CompileWarning, match=r"put \w+ one scale, which loses"):
        lowered = sw.lower(sw.load(tmp_path / "fused.pt2"), quantized_io=True, strict=True)
    uncured = sw.lower(sw.fuse(sw.convert(annotated, skip=CURES)), quantized_io=True)
    (given,), (result,) = lowered.signature.inputs, lowered.signature.outputs
    assert given == uncured.signature.inputs[0] and result.dtype == torch.int8
    assert lowered.report.sqnr is None
    expected = result.quantize(fused(given.dequantize(given.quantize(x))))
    assert sw.serialize(lowered)(given.quantize(x)).equal(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["subtract_and_divide", "absorbed_joined", "denormalized", "cat"])
def test_dynamic_batches(name):
    model, sample = (cases.INPUTS | cases.OUTPUTS)[name]()

    def batch(count=2):
        return tuple(map(torch.cat, zip(*(sample() for _ in range(count)), strict=True)))

    size = Dim("batch", max=32)
    shapes = (tuple({0: size} for _ in batch()),)
    program = run_stages(model, batch, dynamic_shapes=shapes, strict=True).program
    assert worst(model, program, lambda: batch(3), by_column=name in cases.OUTPUTS) > 25


def test_rows_that_lie_low_are_not_taken_for_masks():
    model, sample = cases.scores(lambda y: y.softmax(-1))
    model.body.weight.data[:, 0] = -100

    def shifted():
        (x,) = sample()
        x[..., 0] = ~cases.KEEP
        return (x,)

    annotated = calibrated(model, shifted, "int16x8")
    assert "fit_ranges_to_readers" not in sw.convert(annotated).rewrites


def test_a_value_with_another_reader_keeps_its_range():
    model, sample = cases.far_negatives(lambda y: (y.sigmoid(), y.mean(1)))
    assert "fit_ranges_to_readers" not in sw.convert(calibrated(model, sample)).rewrites


def test_a_join_before_a_layer_stays_integer():
    model = Apply(
        lambda m, x: m.a(torch.cat((m.b(x) * 50, m.b(x)), 1)), a=nn.Linear(8, 4), b=nn.Linear(4, 4)
    )
    fused = sw.fuse(sw.convert(calibrated(model, normal((4, 4)))))
    assert ops(fused)["dequantize"] == ops(fused)["quantize"] == 1


def test_parts_are_dequantized_straight_into_the_output():
    converted = sw.convert(calibrated(*(case := cases.OUTPUTS["cat"]()), count=8))
    fused, x = sw.fuse(converted), case[1]()
    nodes = fused.module.graph.nodes
    assert sum(is_float(node) for node in nodes if node.op == "call_function") == 1
    assert sqnr(converted(*x)[..., 4:], fused(*x)[..., 4:]) > 45
