"""Pairs of layers that a host's threads run as one job."""

import random

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.firmware.test_bundle import self_test_passes
from runtime_tests.support import assert_identical, trained
from stagewise.backends import set_threads
from stagewise.backends.format.pairs import unmarked
from stagewise.backends.runtime import kernel_overrides, kernel_runs
from stagewise.backends.targets import resolve_target
from stagewise.compiler.lower import pairs
from stagewise.tools.profile import record_etdump
from stagewise.tools.tracing.programs import ProgramRunner

pytestmark = pytest.mark.skipif(
    not any(each.has_order for each in resolve_target("host").kernels),
    reason="this CPU's kernels run in no pairs",
)


class Blocks(nn.Module):
    """A pair for each kind of kernel that can come first."""

    def __init__(self, channels=24):
        super().__init__()

        def separable(size, stride):
            depthwise = nn.Conv2d(channels, channels, size, stride, size // 2, groups=channels)
            return nn.Sequential(depthwise, nn.ReLU(), nn.Conv2d(channels, channels, 1))

        transposed = nn.ConvTranspose2d(channels, channels, 3, 2, 1)
        self.front = nn.Sequential(separable(3, 1), separable(5, 1), separable(3, 2))
        self.front.extend([transposed, nn.ReLU(), nn.Conv2d(channels, channels, 1)])
        self.residual = nn.ModuleList(nn.Conv2d(channels, channels, n, 1, n // 2) for n in (3, 1))

    def forward(self, x):
        x = self.front(x)
        for layer in self.residual:
            x = x + layer(x)
        return x


class ReadTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return self.second(y := self.first(x)) * y


def quantized(model, shape, scheme="int8", **options):
    x = torch.randn(shape)
    return sw.quantize_pt2(trained(model), (x,), sw.Quantizer(scheme), calibration=[x], **options)


def marked(lowered):
    (plan,) = lowered.emitted.file.program.execution_plan
    calls = [each.instr_args for each in plan.chains[0].instructions]
    return sum(unmarked(call, plan) != call for call in calls) // 2


def joined(runs):
    """A pair's kernels have the same scratch, and an add alone has none."""
    return sum(run.scratch_bytes > 0 for run in runs if run.kernel.startswith("sw_add"))


@pytest.fixture(autouse=True)
def _two_threads_after():
    yield
    set_threads(2)


@pytest.mark.parametrize("scheme", ["int8", pytest.param("int16x8", marks=pytest.mark.slow)])
def test_pairs_give_the_same_bits_at_any_size_and_on_any_threads(scheme, monkeypatch):
    monkeypatch.setattr(pairs, "_SPARE_BYTES", 1 << 30)
    sizes = {0: (1, 3), 2: (4, 64), 3: (4, 64)}
    dims = {n: torch.export.Dim(f"size{n}", min=a, max=b) for n, (a, b) in sizes.items()}
    fused = quantized(Blocks(), (2, 24, 16, 16), scheme, dynamic_shapes=(dims,))
    program, adds = sw.serialize(lowered := sw.lower(fused)), []
    assert marked(lowered) == 6
    for batch, height, width in (1, 64, 64), (1, 37, 23), (3, 29, 31), (2, 32, 32), (1, 4, 5):
        expected = fused(x := torch.randn(batch, 24, height, width))
        for threads in (1, 2, 3):
            set_threads(threads)
            with kernel_overrides(always_thread=True), kernel_runs() as runs:
                assert_identical(program(x), expected)
            assert threads > 1 or not joined(runs)
            adds.append(joined(runs))
    assert {0, 2} <= set(adds)


@pytest.fixture(scope="module")
def residual():
    model = Blocks(16)
    model.front = nn.Conv2d(1, 16, 3, padding=1)
    return quantized(model, (1, 1, 24, 24))


def test_pairs_take_little_of_the_arena_and_none_of_a_budget(residual):
    plain, paired = sw.lower(residual, skip={"pair_layers"}), sw.lower(residual)
    assert (marked(plain), marked(paired)) == (0, 2)
    assert paired.report.arena_bytes <= plain.report.arena_bytes + 16384
    budgeted = sw.lower(residual, ram_budget=1 << 20)
    assert budgeted.report.arena_bytes == plain.report.arena_bytes
    assert not marked(sw.lower(residual, target="cortex-m4"))


def test_a_profile_runs_each_layer_in_its_own_instruction(residual):
    program, x = sw.serialize(sw.lower(residual)), torch.randn(1, 1, 24, 24)
    set_threads(2)
    with kernel_overrides(always_thread=True), kernel_runs() as runs:
        program(x)
        assert joined(runs) == 2
        runs.clear()
        record_etdump(program, [x], 1)
    assert runs and not joined(runs)


def test_the_debugger_sees_each_layers_result(residual):
    set_threads(2)
    call = [torch.randn(1, 1, 24, 24)]
    programs = (sw.serialize(sw.lower(residual, skip=skip)) for skip in ({"pair_layers"}, ()))
    plain, paired = ([x.stored for x in ProgramRunner(each)(call).values] for each in programs)
    assert_identical(paired, plain)


@pytest.mark.sweep
def test_a_file_with_pairs_bundles(residual, tmp_path):
    sw.serialize(sw.lower(residual)).bundle(tmp_path)
    assert self_test_passes(tmp_path)


def test_a_result_with_another_reader_is_stored():
    assert not marked(sw.lower(quantized(ReadTwice(), (1, 8, 12, 12))))


def random_layer(choose):
    """Any convolution of 16 channels, over one to three axes, and the shape of an input."""
    rank, is_transposed = choose([1, 2, 2, 3]), choose([False, False, True])
    size, stride = ([choose(each) for _ in range(rank)] for each in ([1, 2, 3, 3, 5], [1, 1, 2, 3]))
    kind = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    padding = [choose([0, each // 2]) for each in size]
    layer = kind(16, 16, size, stride, padding, groups=choose([1, 1, 2, 16, 16]))
    return layer, (choose([1, 2]), 16, *(choose(range(5, 60 // rank**2 + 5)) for _ in size))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(32))
def test_any_layer_may_come_first(seed, monkeypatch):
    monkeypatch.setattr(pairs, "_SPARE_BYTES", 1 << 30)
    choose = random.Random(seed).choice
    layer, shape = random_layer(choose)
    pointwise = getattr(nn, f"Conv{len(shape) - 2}d")(16, choose([5, 16, 40]), 1)
    model = nn.Sequential(layer, nn.ReLU(), pointwise)
    fused = quantized(model, shape, choose(["int8", "int8", "int16x8"]))
    program, x = sw.serialize(sw.lower(fused)), torch.randn(shape)
    set_threads(choose([2, 3]))
    with kernel_overrides(always_thread=True):
        assert_identical(program(x), fused(x))
