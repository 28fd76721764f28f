"""What the glue keeps from one run of a method to the next, and its threads."""

import gc
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.cpp_programs import build_runner
from runtime_tests.support import assert_identical, run
from stagewise.backends.runtime import kept_bytes

SOURCE = Path(__file__).with_name("glue_cases.cpp")


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    build_runner(SOURCE.name, folder := tmp_path_factory.mktemp("glue"))
    return folder / "runner"


@pytest.mark.slow
@pytest.mark.parametrize("case", re.findall(r'^    \{"(.+)",$', SOURCE.read_text(), re.MULTILINE))
def test_a_made_up_op(case, runner):
    run(runner, case, cwd=runner.parent)


@pytest.fixture(scope="module")
def lookup():
    """A program whose length varies, and the stage that it must match."""
    model, x = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 16)).eval(), torch.arange(9)[None]
    shapes = ({1: torch.export.Dim("length", max=9)},)
    fused = sw.quantize_pt2(model, (x,), calibration=[x], dynamic_shapes=shapes)
    return sw.serialize(sw.lower(fused)), fused


def test_later_runs_follow_new_shapes_and_check_new_indices(lookup):
    program, fused = lookup
    for length in (9, 9, 2, 2, 9, 3):
        x = torch.randint(9, (1, length))
        assert_identical(program(x), fused(x))
    with pytest.raises(sw.ProgramError, match="could not run"):
        program(torch.tensor([[0, 9, 1]]))


def test_a_program_gives_back_what_it_kept(lookup):
    gc.collect()
    before, x = kept_bytes(), torch.arange(9)[None]
    program = sw.Program(lookup[0].buffer)
    program(x)
    assert (kept := kept_bytes()) > before
    program.reset()
    assert kept_bytes() == before
    program(x)
    assert kept_bytes() == kept
    del program
    assert kept_bytes() == before
