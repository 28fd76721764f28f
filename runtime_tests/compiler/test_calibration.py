import gc
import io
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stagewise.compiler as sw
from runtime_tests.support import CURES, Apply, assert_identical, plain, trained
from stagewise.compiler.annotate import octave
from stagewise.compiler.annotate.histogram import BINS, bin_centres, count_bins
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.tools.noise import sqnr


@pytest.fixture(scope="module")
def decomposed():
    torch.manual_seed(0)
    model = trained(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
    return sw.decompose(model, (torch.randn(2, 16),))


def calibrated(decomposed, *batches):
    annotated = sw.annotate(decomposed)
    for data in batches:
        annotated.calibrate(data)
    return sw.convert(annotated)


def test_every_form_of_data_gives_the_same_model(decomposed):
    data, x = torch.randn(40, 16), torch.randn(2, 16)
    (name,) = decomposed.signature.arguments
    forms = [
        [data.split(2)],
        [[(batch,) for batch in data.split(8)]],
        [({name: batch} for batch in data.split(4))],
        [DataLoader(TensorDataset(data), batch_size=10)],
        [data.numpy()],
        [TensorDataset(data.unflatten(0, (-1, 2)))],
        [data[:20], data[20:]],
    ]
    expected = calibrated(decomposed, data)(x)
    for form in forms:
        assert_identical(calibrated(decomposed, *form)(x), expected)


def test_a_short_last_batch_is_not_lost(decomposed):
    data = torch.cat((torch.zeros(4, 16), 5 * torch.randn(1, 16)))
    assert sqnr(decomposed(data[3:]), calibrated(decomposed, data)(data[3:])) > 30


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty"),
        (iter(()), "empty"),
        (torch.zeros(0, 16), "empty"),
        ([torch.full((2, 16), torch.nan)], "sample 0: input .* not finite"),
        ([torch.ones(2, 16), torch.full((2, 16), torch.inf)], "sample 1: input .* not finite"),
        ([torch.full((2, 16), -torch.inf)], "sample 0: input .* not finite"),
        ([torch.ones(2, 15)], r"sample 0: .*float32\[2, 16\]"),
        ([torch.ones(2, 16).double()], "dtype float32"),
        ([(torch.ones(2, 16), torch.ones(2))], "labels"),
        (7, "iterable"),
    ],
)
def test_bad_data_is_refused_and_leaves_no_trace(decomposed, data, message):
    annotated = sw.annotate(decomposed)
    with pytest.raises(sw.CompileError, match=message):
        annotated.calibrate(data)
    assert annotated.needs_calibration
    good = torch.randn(8, 16)
    result = sw.convert(annotated.calibrate(good))
    assert_identical(result(good[:2]), calibrated(decomposed, good)(good[:2]))


def test_a_layer_that_overflows_is_named():
    model = Apply(lambda m, x: m.head(x.log()), head=nn.Linear(4, 2))
    x = torch.randn(1, 4).abs()
    with pytest.raises(sw.CompileError, match=r"log .*support.py:\d+.* not finite"):
        sw.convert_pt2(model, (x,), calibration=[-x])


def test_a_weight_that_is_not_finite_is_named():
    model = trained(nn.Linear(4, 4), nn.Linear(4, 2))
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(sw.CompileError, match=r"linear at 1 .*not finite"):
        sw.convert_pt2(model, (torch.ones(1, 4),), calibration=torch.ones(1, 4))


def test_calling_an_annotated_model_does_not_calibrate_it(decomposed):
    annotated, x = sw.annotate(decomposed), torch.randn(2, 16)
    assert_identical(annotated(x), decomposed(x))
    assert annotated.needs_calibration
    annotated.module(x)
    assert not annotated.needs_calibration


@pytest.mark.parametrize("spoil", [lambda x: x[5].mul_(100), lambda x: x[5, :1].fill_(1e4)])
def test_an_outlying_sample_costs_no_accuracy(decomposed, spoil):
    data, x = torch.randn(64, 16), torch.randn(200, 16)
    clean = sqnr(decomposed.module(x), calibrated(decomposed, data).module(x))
    spoil(data)
    annotated = sw.annotate(decomposed).calibrate(data)
    with pytest.warns(sw.CompileWarning, match="1 of 32 calibration samples are far larger"):
        converted = sw.convert(annotated)
    assert sqnr(decomposed.module(x), converted.module(x)) > clean - 1 > 30
    kept = sw.convert(annotated, skip={"drop_outliers"})
    assert sqnr(decomposed.module(data), kept.module(data)) > 20


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("exponent", [-59, 0, 3, 127])
def test_the_bins_are_those_of_histc_without_the_zeros(dtype, exponent):
    edges = torch.linspace(-1, 1, BINS + 1, dtype=dtype)
    near = [edges.nextafter(edges * 0), edges[1:-1], torch.rand(BINS, dtype=dtype) * 2 - 1]
    unit = torch.cat(near).reshape(-1, 2).T
    counts = count_bins(unit * 2.0**exponent, exponent)
    assert counts.tolist() == torch.histc(unit[unit != 0], BINS, -1, 1).tolist()
    assert (count_bins(torch.tensor(bin_centres(exponent), dtype=dtype), exponent) == 1).all()


def test_samples_that_wait_for_a_batch_count_as_they_would_alone(monkeypatch):
    def statistics():
        observer, buffer = RangeObserver(), torch.empty(6, 4)
        observer.calls_per_sample, observer.described = 2, {(0, -1), (1, -2)}
        for index, x in enumerate(data):
            # One buffer holds them all. Sizes change, and only some second tensors are views.
            first = buffer.copy_(x)[: 6 - index // 7]
            observer(first), observer(first.mT if index % 5 else first.mT / 2)
        channels = [vars(observer.channels(*key)) for key in sorted(observer.described)]
        return observer.ends, observer.widest_gap(), observer.level(0), channels

    data = torch.randn(20, 6, 4, generator=torch.Generator().manual_seed(0))
    batched = statistics()
    assert batched[-1][0]["count"] == 7 * 6 + 7 * 5 + 6 * 4
    monkeypatch.setattr(octave, "BATCH_VALUES", 0)
    torch.testing.assert_close(batched, statistics())


def test_an_observer_keeps_few_of_its_samples():
    def tensors():
        return sum(type(x) is torch.Tensor and x.shape == (3, 1, 7) for x in gc.get_objects())

    observer, x = RangeObserver(), torch.ones(3, 1, 7)
    gc.collect()
    before = tensors()
    for _ in range(10 * octave.BATCH_SAMPLES - 1):
        observer(x)
    assert tensors() - before < octave.BATCH_SAMPLES


def test_a_peak_in_every_sample_is_not_an_outlier():
    observer = RangeObserver()
    for _ in range(50):
        observer(torch.cat((torch.rand(500), torch.tensor([40.0]))))
    assert float(observer.calculate_qparams()[0]) == pytest.approx(40 / 255, rel=0.01)


def test_one_wide_branch_of_many_is_not_an_outlier():
    model = plain(lambda x, y: torch.cat([*x.split(1), y]))
    samples = [(torch.randn(30, 4), 20 * torch.randn(1, 4)) for _ in range(20)]
    with pytest.warns(sw.CompileWarning, match="inaccurate: part . of 2 .* from input inputs_0"):
        converted = sw.convert_pt2(
            model, samples[0], sw.Quantizer(), calibration=samples, skip=CURES
        )
    assert sqnr(samples[0][1], converted(*samples[0])[-1:]) > 30


def _convert(model, x):
    return sw.convert(sw.annotate(sw.decompose(model, (x,))).calibrate(x), skip=CURES)


def test_a_cat_that_drowns_one_part_is_warned_of():
    x = torch.randn(4, 8)
    with pytest.warns(sw.CompileWarning, match="cat .* different ranges"):
        _convert(plain(lambda x: torch.cat((x * 640, x.sigmoid()))), x)


def test_a_minimum_within_a_few_steps_of_zero_is_warned_of():
    x = torch.linspace(0.005, 1, 100)
    with pytest.warns(sw.CompileWarning, match="amin .* under 4 steps"):
        _convert(plain(torch.amin), x)
    sw.convert_pt2(plain(torch.amax), (x,), calibration=x)


def test_few_values_get_room_for_unseen_ones_unless_they_are_bounded():
    def widening(x):
        observer = RangeObserver()
        observer(x)
        return float(observer.calculate_qparams()[0] * 255 / (x.max() - x.min()))

    assert widening(torch.randn(500)) > 1.1
    assert widening(torch.randn(500).clamp(-1, 1)) == pytest.approx(1)


def test_a_long_tail_is_clipped_for_less_error():
    x = torch.distributions.Laplace(0, 1).sample((4_000_000,))
    observer = RangeObserver()
    observer(x)
    scale, zero_point = observer.calculate_qparams()
    whole = (x.max() - x.min()) / 255
    chosen = ((x / scale).round() + zero_point).clamp(-128, 127).sub(zero_point) * scale
    assert sqnr(x, chosen) > sqnr(x, (x / whole).round() * whole) + 0.5


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(decomposed, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    sw.annotate(decomposed).calibrate(torch.randn(8, 16))
    assert ("calibrating" in screen.getvalue()) == is_terminal
