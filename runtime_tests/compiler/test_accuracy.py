"""The result against the float model: what is warned of, and that the advice works."""

import re
import warnings

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import CURES, NET_INPUT, Apply, Net, plain, trained
from stagewise.tools.noise import sqnr


def told(function, *args, **options):
    """The result, and its warning of inaccuracy."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*args, **options)
    (message,) = [str(x.message) for x in caught if "is inaccurate" in str(x.message)]
    return result, message


INT8 = sw.Quantizer()


def compile_on(model, data, quantizer=INT8, **options):
    return sw.compile(model, (data[:1],), quantizer, calibration=data, skip=CURES, **options)


def advised(message):
    return eval(re.search(r"quantizer=(sw.Quantizer\(.*\))", message)[1])


@torch.no_grad()
def outputs(run, data):
    return torch.cat([run(x) for x in data.split(1)])


@pytest.fixture
def raw_features():
    """Features of unlike sizes, which the model normalizes first."""
    sizes = torch.tensor([1e3, 1, 1, 1, 30, 1, 1, 1])
    norm = nn.BatchNorm1d(8)
    norm.running_mean, norm.running_var = 3 * sizes, sizes**2
    return nn.Sequential(norm, nn.Linear(8, 4)).eval(), (torch.randn(100, 8) + 3) * sizes


def test_the_report_has_the_figure():
    model, data = trained(Net()), torch.randn(32, *NET_INPUT[1:])
    program = compile_on(model, data)
    measured = sqnr(outputs(model, data), outputs(program, data))
    assert program.report.sqnr == pytest.approx(measured, abs=2)
    assert re.search(rf"SQNR +{program.report.sqnr} dB", repr(sw.Program(program.buffer)))


def test_there_is_no_figure_without_samples():
    model, x = nn.Linear(8, 8).eval(), torch.randn(1, 8)
    dynamic = sw.Quantizer("int8_dynamic")
    assert sw.compile(model, (x,), dynamic).report.sqnr is None
    assert 30 < compile_on(model, torch.randn(8, 8), dynamic).report.sqnr < 60
    with pytest.warns(sw.CompileWarning, match="No calibration data"):
        assert sw.compile(model, (x,)).report.sqnr is None


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_warning_names_the_layer_and_a_remedy_that_works(raw_features, target):
    model, data = raw_features
    program, message = told(compile_on, model, data, target=target)
    assert program.report.sqnr < 10
    assert f"output 0 has an SQNR of {program.report.sqnr} dB" in message
    assert "input input_1, which is read at 0 " in message
    mended = compile_on(model, data, advised(message), target=target, strict=True)
    assert sqnr(outputs(model, data), outputs(mended, data)) > 20
    assert f"reaches {mended.report.sqnr} dB" in message


def test_a_layer_in_the_middle_is_blamed():
    model = trained(*(nn.Linear(8, 8) for _ in range(5)))
    with torch.no_grad():
        model[2].weight[0] *= 300
        model[3].weight[:, 0] = 0
    data = torch.randn(12, 8)
    _, message = told(compile_on, model, data)
    assert "rounding of linear at 2 " in message
    assert set(advised(message).overrides) == {"2", "3"}
    assert compile_on(model, data, advised(message)).report.sqnr > 20


def test_firmware_is_told_what_float_costs():
    gains = torch.tensor([1e6, 1, 1, 1])
    model = Apply(lambda m, x: m.a(x), a=nn.Linear(4, 4, bias=False))
    model.a.weight.data[:, 0] = 0
    data = torch.randn(12, 4) * gains
    _, message = told(compile_on, model, data, target="cortex-m4")
    assert "float layers are slow" in message
    assert compile_on(model, data, advised(message), target="cortex-m4").report.sqnr > 20


def test_every_shorthand_warns_once_and_a_saved_stage_keeps_the_figure(raw_features, tmp_path):
    model, data = raw_features
    told(sw.quantize_pt2, model, (data[:1],), INT8, calibration=data, skip=CURES)
    converted, message = told(
        sw.convert_pt2, model, (data[:1],), INT8, calibration=data, skip=CURES
    )
    converted.save(tmp_path / "converted.pt2")
    program, resumed = told(sw.compile, sw.load(tmp_path / "converted.pt2"), ())
    assert resumed.splitlines()[0] == message.splitlines()[0]
    assert program.report.sqnr < 10


def test_data_that_can_be_read_only_once_is_enough(raw_features):
    model, data = raw_features
    _, message = told(
        sw.compile, model, (data[:1],), INT8, calibration=iter(data.split(1)), skip=CURES
    )
    assert compile_on(model, data, advised(message)).report.sqnr > 20


def test_each_output_is_judged_alone():
    model = Apply(lambda m, x: (m.a(x), m.b(x[:, 1:])), a=nn.Linear(8, 8), b=nn.Linear(7, 8))
    data = torch.randn(12, 8) * torch.tensor([200, *[1] * 7])
    assert "output 1 has" in told(compile_on, model, data)[1]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "ending", [lambda y: y, lambda y: y.transpose(1, 2).flatten(1), lambda y: y + y.relu()]
)
def test_scores_are_judged_apart_from_the_boxes_beside_them(ending):
    def detect(m, x):
        return ending(torch.cat((m.boxes(x) * 30, m.scores(x).sigmoid()), 1))

    model = Apply(detect, boxes=nn.Conv1d(4, 4, 1), scores=nn.Conv1d(4, 2, 1))
    data = torch.randn(12, 4, 20)
    program, message = told(compile_on, model, data)
    assert sqnr(outputs(model, data), outputs(program, data)) > 30
    assert "part 2 of 2 of output 0, from sigmoid" in message
    assert compile_on(model, data, advised(message)).report.sqnr > 20


@pytest.mark.parametrize("offset", [0, 4])
def test_quiet_samples_are_judged_alone(offset):
    model, data = nn.Linear(32, 8).eval(), torch.randn(60, 32)
    model.bias.data = -offset * model.weight.data.sum(1)
    data[::4] *= 0.02
    data += offset
    program, message = told(compile_on, model, data)
    assert sqnr(outputs(model, data), outputs(program, data)) > 30
    assert "of calibration samples where input input_1 is quietest" in message
    mended = compile_on(model, data, advised(message))
    assert sqnr(outputs(model, data[::4]), outputs(mended, data[::4])) > 20


def test_silence_is_no_alarm():
    data = torch.randn(60, 32)
    data[::4] = 0
    assert compile_on(nn.Linear(32, 8, bias=False).eval(), data).report.sqnr > 30


@pytest.mark.filterwarnings("ignore:.* in float")
def test_integers_are_judged_by_agreement(raw_features):
    network, data = raw_features
    model = Apply(lambda m, x: 1000 + m.network(x).argmax(1), network=network)
    program, message = told(compile_on, model, data)
    agreement = (outputs(model, data) == outputs(program, data)).float().mean()
    assert float(re.search(r"in ([\d.]+) % of", message)[1]) == pytest.approx(
        100 * agreement, abs=5
    )
    model.network = network[1]
    assert compile_on(model, torch.randn(100, 8)).report.sqnr >= 20


class Averaging(nn.Module):
    """Each call moves its state by less than a step of int8."""

    def __init__(self, rate):
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.zeros(1, 8))

    def forward(self, x):
        self.mean = self.mean + self.rate * (x - self.mean)
        return self.mean


@pytest.mark.slow
def test_state_is_judged_over_calls_in_order():
    data = torch.randn(400, 8) * 0.1 + 1
    program, _ = told(compile_on, Averaging(0.002).eval(), data)
    assert sqnr(outputs(Averaging(0.002), data), outputs(program, data)) < 20
    program = compile_on(Averaging(0.5).eval(), data)
    measured = sqnr(outputs(Averaging(0.5), data), outputs(program, data))
    assert program.report.sqnr == pytest.approx(measured, abs=3)


@pytest.mark.filterwarnings("ignore:.* in float")
def test_random_numbers_are_no_alarm():
    model = plain(lambda x: x + torch.randn_like(x))
    assert sw.quantize_pt2(model, (x := torch.randn(1, 64),), calibration=x).score.sqnr > 30


def test_an_example_far_outside_the_calibrated_range():
    model, data = nn.Linear(8, 8).eval(), torch.rand(32, 8)
    with pytest.warns(sw.CompileWarning, match="example of input input_1 lies far outside"):
        sw.quantize_pt2(model, (255 * data[:1],), calibration=data)
    for example in (1.2 * data[:1], torch.zeros(1, 8)):
        sw.quantize_pt2(model, (example,), calibration=data)
