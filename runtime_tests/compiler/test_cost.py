"""Compiling keeps no weights, and its work grows in proportion to the graph."""

import cProfile
import gc
import inspect
import pstats
from contextlib import nullcontext

import pytest
import torch
from executorch.exir.pass_base import ExportPass
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, trained
from stagewise.backends.support import executorch_private
from stagewise.compiler.graph import garbage

#: No other test has a weight of this many values.
WEIGHT = 37, 41


def live_copies():
    tensors = (x for x in gc.get_objects() if type(x) in (torch.Tensor, nn.Parameter))
    return len({x.data_ptr() for x in tensors if x.shape == WEIGHT and not x.is_meta})


def compile_layer(layer, scheme="int8"):
    samples = [(torch.randn(2, WEIGHT[1]),) for _ in range(8)]
    return sw.compile(layer, samples[0], sw.Quantizer(scheme), calibration=samples)


@pytest.mark.parametrize("scheme", ["int8", "int8_dynamic", "float"])
@pytest.mark.slow
def test_no_copy_of_the_weights_outlives_a_compile(scheme):
    layer = trained(nn.Linear(*WEIGHT[::-1]))
    program = compile_layer(layer, scheme)
    gc.collect()
    assert live_copies() == 1
    assert program.report.weight_bytes


@pytest.mark.slow
def test_dead_graphs_do_not_wait_for_pythons_own_collection(monkeypatch):
    layer, counts = trained(nn.Linear(*WEIGHT[::-1])), []
    monkeypatch.setattr(garbage, "COLLECT_FROM_BYTES", layer.weight.nbytes)
    gc.disable()
    try:
        compile_layer(layer)
        assert live_copies() == 1
        decomposed = sw.decompose(layer, (torch.randn(2, WEIGHT[1]),))
        for _ in range(3):
            sw.annotate(decomposed)
            counts.append(live_copies())
    finally:
        gc.enable()
    assert counts == counts[:1] * 3


def test_a_stage_leaves_the_collector_as_it_was_and_its_module_with_code():
    thresholds = gc.get_threshold()
    module = sw.decompose(trained(nn.Linear(2, 2)), (torch.randn(1, 2),)).module
    assert gc.get_threshold() == thresholds
    assert inspect.isfunction(vars(type(module))["forward"])


def recurrence(m, x):
    h, outputs = torch.zeros(1, 8), []
    for index in range(x.shape[1]):
        outputs.append(h := (m.a(x[:, index]) + m.b(h)).tanh())
    return torch.stack(outputs, 1)


def calls_made(steps, folder):
    """By each function, from the model to its bundle."""
    model = trained(Apply(recurrence, a=nn.Linear(8, 8), b=nn.Linear(8, 8)))
    samples = [(torch.randn(1, steps, 8),) for _ in range(4)]
    with cProfile.Profile() as profile:
        sw.compile(model, samples[0], calibration=samples, target="cortex-m4").bundle(folder)
    return {name: counts[1] for name, counts in pstats.Stats(profile).stats.items()}


@pytest.mark.slow
def test_each_step_of_an_unrolled_loop_adds_the_same_work(tmp_path):
    # The first compile fills caches.
    _, *runs = (calls_made(steps, tmp_path) for steps in (2, 3, 7, 11))
    short, middle, long = (sum(each.values()) for each in runs)
    # The parabola through the three gives the calls at any length.
    linear, square = (middle - short) / 4, (long - 2 * middle + short) / (2 * 4**2)

    def calls(steps):
        return short + linear * (steps - 3) + square * (steps - 3) * (steps - 7)

    assert calls(500) <= 14 * calls(50)


def test_executorchs_idle_passes_are_skipped_and_would_change_nothing(monkeypatch):
    model, x = trained(nn.Conv1d(2, 4, 3), nn.Flatten(), nn.Linear(8, 2)), torch.randn(8, 2, 4)
    fused = sw.quantize_pt2(model, (x[:1],), sw.Quantizer(), calibration=x)
    traces, trace = [], ExportPass.call_submodule
    monkeypatch.setattr(ExportPass, "call_submodule", lambda *x: traces.append(x) or trace(*x))
    file = sw.serialize(sw.lower(fused)).buffer
    assert len(traces) == 2  # To edge ops, and for the tensors' specs.
    monkeypatch.setattr(executorch_private, "_is_final", lambda node: False)
    for patch in ("_dim_orders_cached", "_nothing_serialized"):
        monkeypatch.setattr(executorch_private, patch, nullcontext)
    assert sw.serialize(sw.lower(fused)).buffer == file
    assert len(traces) > 4


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_shorthand_unfreezes_only_what_it_froze(is_frozen, monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "get_freeze_count", lambda: int(is_frozen))
    for name in ("freeze", "unfreeze"):
        monkeypatch.setattr(gc, name, lambda name=name: calls.append(name))
    with pytest.raises(sw.CompileError):
        sw.compile(nn.Linear(2, 2).eval(), (torch.randn(1, 3),))
    assert calls == ([] if is_frozen else ["freeze", "unfreeze"])
