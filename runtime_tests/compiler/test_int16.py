"""The scheme int16: weights keep 16 bits whatever their fan-in and their bias."""

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, compile_and_check, normal, sqnr, trained
from stagewise import tools

INT16 = sw.Quantizer("int16")

LAYERS = {
    "dense": (lambda: nn.Conv2d(3, 5, 3, padding=1), (1, 3, 6, 7)),
    "depthwise": (lambda: nn.Conv2d(6, 6, 3, 2, 1, groups=6), (1, 6, 6, 7)),
    "grouped": (lambda: nn.Conv1d(6, 4, 3, dilation=2, groups=2, bias=False), (2, 6, 9)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, groups=2), (1, 4, 3, 4)),
    "long filters": (lambda: nn.Linear(30_000, 3), (2, 30_000)),
    "gru": (lambda: Apply(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(4, 20)), (5, 2, 4)),
    "lstm": (lambda: Apply(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(4, 20)), (5, 2, 4)),
}


def weight_peaks(fused):
    weights = [x for x in fused.module.buffers() if x.dtype == torch.int16 and x.dim() > 1]
    return {int(peak) for x in weights if x.any() for peak in x.flatten(1).abs().amax(1)}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_passes_what_int8_weights_allow(name):
    make, shape = LAYERS[name]
    stages = compile_and_check(trained(make()), normal(shape), INT16, floor=58)
    assert max(weight_peaks(stages.fused)) == 32767
    assert name == "transposed" or weight_peaks(stages.fused) == {32767}


def test_an_embedding_keeps_16_bits():
    compile_and_check(
        nn.Embedding(9, 40).eval(), lambda: (torch.randint(9, (30,)),), INT16, floor=75
    )


def test_a_large_bias_leaves_the_weights_fine():
    model = nn.Linear(16, 4).eval()
    model.bias.data = -50 * model.weight.data.abs_().sum(1)
    stages = compile_and_check(model, lambda: (50 + torch.randn(8, 16),), INT16, floor=50)
    assert weight_peaks(stages.fused) == {32767}
    assert max(int(x.abs().max()) for x in stages.fused.module.buffers()) > 2**31


def test_a_filter_of_zeros_keeps_its_bias():
    model = nn.Linear(16, 4).eval()
    model.weight.data[0], model.weight.data[1] = 0, 1e-12
    compile_and_check(model, normal((8, 16)), INT16, floor=70)


@pytest.mark.slow
def test_it_mixes_with_other_schemes_and_survives_saving(tmp_path):
    model = trained(
        nn.Conv2d(3, 24, 3), nn.ReLU(), nn.Conv2d(24, 8, 1), nn.Conv2d(8, 8, 3), nn.Flatten(),
        nn.Linear(32, 9), nn.Linear(9, 4)
    )  # fmt: skip
    model[0].bias.data[3:19] = -100
    mixed, data = sw.Quantizer("int16", {"3": "int8", "6": "int16x8"}), torch.randn(20, 3, 6, 6)
    stages = compile_and_check(model, normal((1, 3, 6, 6)), mixed, floor=25)
    assert stages.program.report.removed_channels == 16
    for stage in (stages.converted, stages.fused):
        stage.save(tmp_path / "stage.pt2")
        assert sw.compile(sw.load(tmp_path / "stage.pt2"), ()).buffer == stages.program.buffer
    diagnosis = tools.debug(model, (data[:1],), mixed, calibration=data)
    assert diagnosis.first_mismatch is None
    schemes = [layer.scheme for layer in diagnosis.layers if layer.macs]
    assert schemes == ["int16", "int16", "int8", "int16", "int16x8"]


def test_training_rounds_to_the_same_levels():
    model, x = trained(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8)), torch.randn(16, 4, 9)
    annotated = sw.annotate(sw.decompose(model, (x,), training=True), INT16)
    annotated.module(x).square().mean().backward()
    assert all(each.grad is not None for each in annotated.module.parameters())
    annotated.module.eval()
    fused = sw.fuse(sw.convert(annotated))
    assert weight_peaks(fused) == {32767}
    torch.testing.assert_close(fused(x), annotated(x), rtol=0, atol=5e-4)


def denoiser():
    """Its mask is near 1 for a loud frame, and 50 dB down for a quiet one."""

    def forward(m, x):
        mask = m.gate(x[:, :8].abs()).sigmoid()
        return torch.stack((x[:, :8] * mask - x[:, 8:] * mask, x[:, 8:] * mask), -1)

    model = Apply(forward, gate=nn.Linear(8, 8))
    model.gate.weight.data.fill_(1.5)
    model.gate.bias.data.fill_(-6)
    return model


@pytest.mark.filterwarnings("ignore:.* in float")
def test_what_a_mask_makes_quiet_keeps_its_precision():
    data = torch.randn(40, 16) * torch.tensor([1, 0.02]).repeat(20)[:, None]
    model, quiet = denoiser(), torch.randn(1, 16) * 0.02
    diagnosis = tools.debug(model, (quiet,), INT16, calibration=data)
    assert diagnosis.first_mismatch is None
    program, annotated = diagnosis.stages["serialize"], diagnosis.stages["annotate"]
    rounded = sw.convert(annotated, skip={"keep_quiet_results"})
    assert sqnr(model(quiet), program(quiet)) > 35 > 15 > sqnr(model(quiet), rounded(quiet))
    assert program.report.exact


def test_a_mask_that_makes_nothing_quiet_stays_in_integers():
    stages = compile_and_check(denoiser(), lambda: (1 + torch.rand(1, 16),), INT16, floor=60)
    assert not stages.program.report.float_ops
