import itertools
from dataclasses import replace

import pytest
import torch

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import require
from stagewise.backends.ops import OPS
from stagewise.tools.fuzz import runner, verdicts
from stagewise.tools.fuzz.case import Case, Input, Layer, Setup
from stagewise.tools.fuzz.generator import generate
from stagewise.tools.fuzz.reducer import reduce
from stagewise.tools.resumable import Verdict

#: Between them they have every op that declares no examples. After a change to the generator,
#: choose anew from the log of `make fuzz`, which lists each model's ops.
SEEDS = (0, 44, 58, 65, 124, 125, 128, 205, 323, 329, 446, 658)
IN_STRIPS = 39


def verdict_on(seed, emulate):
    case = generate(seed)
    return verdicts.check(case.model(), replace(case.setup, emulate=emulate))


@pytest.mark.slow
def test_the_generator_covers_every_op_and_its_models_are_sound():
    found = {seed: verdict_on(seed, False) for seed in SEEDS}
    # `lower` fuses nearly every float softmax and GELU that the generator makes.
    setup = Setup((Input((2, 6, 5)),), "float", target="avx2")
    case = Case(("a",), (Layer("y", "(F.gelu({0}) / 3).softmax(-1)", ("a",)),), ("y",), setup)
    found["unfused"] = verdicts.check(case.model(), setup)
    assert not {seed: each for seed, each in found.items() if each.kind not in verdicts.SOUND}
    covered = {op for each in found.values() for op in each.detail.split()}
    assert covered >= {name for name, op in OPS.items() if not op.examples}


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@pytest.mark.parametrize(("name", "code"), [(n, x) for n, op in OPS.items() for x in op.examples])
def test_an_ops_examples_reach_it_from_a_model_to_a_device(name, code, scheme):
    require("cortex-m4")
    inputs = Input((2, 6, 5)), Input((6, 1))
    setup = Setup(inputs, scheme, target="cortex-m4", emulate=True)
    case = Case(("a", "b"), (Layer("y", code, ("a", "b")),), ("y",), setup)
    verdict = verdicts.check(case.model(), setup)
    assert verdict.kind == verdicts.EMULATED and name in verdict.detail.split(), verdict


def test_a_model_in_strips_is_emulated():
    require(generate(IN_STRIPS).setup.target)
    verdict = verdict_on(IN_STRIPS, True)
    assert verdict.kind == verdicts.EMULATED, verdict.detail
    assert {"slice", "concat"} <= set(verdict.detail.split())


def test_a_wrong_program_and_an_exception_are_faults(monkeypatch):
    case = generate(10)
    honest = sw.Program.__call__
    monkeypatch.setattr(sw.Program, "__call__", lambda *args: [x + 1 for x in honest(*args)])
    assert verdicts.judge(case.model(), case.setup).kind == verdicts.WRONG
    assert verdicts.judge(case.model(), replace(case.setup, scheme="int3")).kind == verdicts.FAILED


def test_the_printed_code_is_the_model(capsys):
    assert runner.main(["--show", "111"]) == 0
    exec(capsys.readouterr().out, scope := {})
    case = generate(111)
    assert scope["setup"] == case.setup
    inputs = case.setup.draw(0)
    torch.testing.assert_close(scope["model"](*inputs), case.model()(*inputs), rtol=0, atol=0)


def test_a_dead_end_starts_afresh():
    # At its greatest size, this seed's first input is too large for any layer.
    assert len(generate(1603).layers) >= 3


def test_a_failing_model_is_reduced_to_its_failing_layer():
    cases = map(generate, itertools.count())
    case = next(x for x in cases if "LayerNorm" in str(x) and len(x.layers) > 3)
    small = reduce(case, lambda each: "LayerNorm" in str(each))
    assert len(case.layers) > 3 and len(small.layers) == 1
    assert (small.setup.overrides, small.setup.emulate) == ({}, False)


def test_a_fault_fails_the_run(capsys):
    sound = {"0": Verdict(verdicts.EMULATED), "1": Verdict(verdicts.REFUSED, "a limit")}
    assert runner.summarize(sound)
    assert not runner.summarize(sound | {"2": Verdict("crashed", "exit code -11")})
    assert "seed 2: exit code -11" in capsys.readouterr().out
