"""State that feeds back on itself must decay as it does in float."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import stagewise.compiler as sw
from runtime_tests.compiler import range_cases as cases
from runtime_tests.support import assert_identical, ops, plain
from stagewise import tools
from stagewise.compiler.convert.loops import slow_loops
from stagewise.compiler.graph.state import State
from stagewise.tools.noise import sqnr

INT8 = sw.Quantizer()


def loud(count):
    sample = cases.loud_then_quiet()
    return [sample() for _ in range(count)]


def converted(model, count=32, scheme="int8", **options):
    data = loud(count)
    decomposed = sw.decompose(copy.deepcopy(model), data[0], **options)
    return sw.convert(sw.annotate(decomposed, sw.Quantizer(scheme)).calibrate(data))


@torch.no_grad()
def follow(*runs):
    """Each one's outputs over 600 loud calls and 900 quiet ones."""
    data = loud(1500)
    return [torch.cat([run(*x).clone() for x in data]) for run in runs]


class Rotating(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = nn.Linear(8, 8, bias=False)
        self.turn.weight.data = torch.linalg.qr(torch.randn(8, 8))[0] * 0.99
        self.register_buffer("state", torch.zeros(1, 8))

    def forward(self, x):
        return self.state.copy_(self.turn(self.state) + x).clone()


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
def test_a_state_that_rotates_is_not_taken_for_faster_than_it_is(seed):
    torch.manual_seed(seed)
    data = [(torch.randn(1, 8),) for _ in range(16)]
    annotated = sw.annotate(sw.decompose(Rotating().eval(), data[0])).calibrate(data)
    (rate,) = slow_loops(annotated.module, annotated.reservoir).values()
    assert rate > 0.989


def states(stage):
    return [x.initial.dtype for x in stage.module.modules() if isinstance(x, State)]


@pytest.mark.sweep
@pytest.mark.parametrize("name", cases.LOOPS)
def test_a_state_follows_its_input_down(name):
    model = cases.LOOPS[name]()
    expected, actual = follow(model, converted(model))
    assert sqnr(expected, actual) > 25
    assert sqnr(expected[-1], actual[-1]) > 25


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize("count", [1, 1500])
def test_a_noise_floor_on_a_device(scheme, count):
    model = cases.LOOPS["leaky"]()
    fused = sw.fuse(converted(model, count, scheme))
    program = sw.serialize(sw.lower(fused, target="cortex-m4"))
    expected, actual, in_python = follow(model, program, fused)
    torch.testing.assert_close(actual[-1], expected[-1], rtol=0.01, atol=0)
    assert_identical(actual, in_python)
    assert [op.op for op in program.report.float_ops] == ["mul", "mul", "add"]


@pytest.mark.slow
def test_a_state_that_the_caller_ties():
    model, start = plain(lambda x, s: (0.99 * s + 0.01 * x,) * 2), torch.zeros(1, 16)
    program = sw.compile(model, (*loud(1)[0], start), INT8, calibration=loud(8), state={1: 1})
    expected, actual = follow(cases.LOOPS["leaky"](), lambda x: tree_leaves(program(x))[0])
    assert sqnr(expected[-1], actual[-1]) > 40


def history(m, x):
    window = torch.cat((m.s, x), 1)
    m.s.copy_(window[:, 16:])
    return m.layer(window)


def overlap_add(m, x):
    total = nn.functional.pad(m.s[:, 16:], (0, 16)) + m.layer(x.repeat(1, 4))
    m.s.copy_(total)
    return total[:, :16]


def quick(m, x):
    m.s.copy_(0.5 * m.s + m.layer(x.repeat(1, 4)))
    return m.s.clone()


@pytest.mark.parametrize("step", [history, overlap_add, quick])
def test_a_state_that_soon_forgets_stays_integer(step):
    model = cases.stateful(step, {"s": torch.zeros(1, 48)}, layer=nn.Linear(64, 48))
    fused = sw.fuse(converted(model))
    assert states(fused) == [torch.int8]
    assert not fused.float_ops


def test_the_layers_of_a_gated_loop_stay_integer():
    model = cases.LOOPS["gated"]()
    diagnosis = tools.debug(model, loud(1)[0], INT8, calibration=loud(32), samples=loud(2))
    assert diagnosis.first_mismatch is None
    fused = diagnosis.stages["fuse"]
    assert states(fused) == [torch.float32]
    assert ops(fused)["linear"] == 1


@pytest.mark.slow
def test_quantized_io_keeps_its_integers_and_strict_has_no_float():
    model, data = cases.LOOPS["leaky"](), loud(600)
    program = sw.compile(model, data[0], INT8, calibration=data[:300], quantized_io=True)
    (given,), (result,) = program.inputs, program.outputs
    assert given.dtype == result.dtype == torch.int8
    expected, actual = follow(model, lambda x: result.dequantize(program(given.quantize(x))))
    assert (actual[-1] - expected[-1]).abs().max() < 2 * result.scale
    with pytest.warns(sw.CompileWarning, match="can stick"):
        assert not sw.compile(
            model, data[0], INT8, calibration=data[:8], strict=True
        ).report.float_ops


def test_a_staged_strict_lowering_is_warned_of_the_float_loop_and_not_refused():
    model, data = cases.LOOPS["leaky"](), loud(8)
    fused = sw.quantize_pt2(model, data[0], INT8, calibration=data)
    with pytest.warns(sw.CompileWarning, match=r"(?s)for accuracy.*skip=\{.*'widen_feedback'"):
        assert sw.lower(fused, strict=True).report.float_ops
