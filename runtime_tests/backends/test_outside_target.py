"""A target from outside the package, through every stage to the host and to a device."""

import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import require
from runtime_tests.support import assert_identical, missing, plain, run
from stagewise import tools
from stagewise.backends import (
    Host,
    Kernel,
    Target,
    register_kernels,
    register_target,
    resolve_target,
)
from stagewise.backends.runtime import kernel_runs
from stagewise.backends.targets import TARGETS
from stagewise.backends.targets.declaration import read_constants

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "custom_target"


@pytest.fixture
def acme(monkeypatch, tmp_path):
    """The example's target, which is forgotten afterwards."""
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    known = set(TARGETS)
    yield __import__("acme").TARGET
    del sys.modules["acme"]
    for name in set(TARGETS) - known:
        del TARGETS[name]


def compiled(target, scheme="int8"):
    model, x = nn.Sequential(nn.Linear(9, 7), nn.ReLU(), nn.Linear(7, 4)).eval(), torch.randn(3, 9)
    fused = sw.quantize_pt2(model, (x,), sw.Quantizer(scheme), calibration=[x])
    return sw.serialize(sw.lower(fused, target=target)), fused, x


@pytest.mark.slow
def test_the_example_runs_on_its_board_and_its_bundle_passes_its_self_test(acme, capsys, tmp_path):
    require(acme.name)
    names = runpy.run_path(str(EXAMPLE / "main.py"))
    kernels = {layer.op: layer.kernel for layer in names["emulated"].layers}
    assert (kernels["linear"], kernels["conv"]) == ("acme_linear", "sw_conv_portable")
    report = tools.debug(
        names["model"], (names["x"],), calibration=names["samples"], target=acme.name
    )
    assert report.first_mismatch is None
    if not shutil.which("cmake"):
        missing("cmake is missing (on Debian: apt-get install cmake)")
    run("cmake", "-S", "firmware", "-B", "build", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run("build/model_self_test", cwd=tmp_path)


@pytest.mark.parametrize(
    ("scheme", "kernel"), [("int8", "acme_linear"), ("int16x8", "sw_linear_portable")]
)
def test_a_call_that_the_kernel_declines_goes_to_the_portable_one(acme, scheme, kernel):
    require(acme.name)
    program, fused, x = compiled(acme.name, scheme)
    emulated = program.emulate(x)
    assert {layer.kernel for layer in emulated.layers if layer.op == "linear"} == {kernel}
    assert_identical(emulated.outputs, fused(x))


def test_a_checked_build_stops_a_call_that_python_and_c_disagree_on(acme):
    require(acme.name)
    if not shutil.which("arm-none-eabi-gcc"):
        missing("arm-none-eabi-gcc is missing (on Debian: apt-get install gcc-arm-none-eabi)")
    greedy = replace(acme.kernels[0], scratch=lambda call: 0)
    register_target(replace(acme, name="greedy", kernels=[greedy]))
    program, _, x = compiled("greedy", "int16x8")
    with pytest.raises(sw.ProgramError, match="faulted in linear at 0"):
        program.emulate(x, compiler="arm-none-eabi-gcc -DSW_CHECKED")


def test_a_file_for_an_unknown_target_runs_on_the_host_but_cannot_be_bundled(acme):
    program, fused, x = compiled(acme.name)
    del TARGETS[acme.name]
    assert_identical(sw.Program(program.buffer)(x), fused(x))
    with pytest.raises(sw.StagewiseError, match=r"(?s)acme-m3.*import the module"):
        program.bundle("firmware")


@pytest.mark.slow
def test_a_hosts_kernel_runs_in_the_runtime_though_others_have_run_before(acme):
    register_kernels()
    register_target(replace(acme, name="acme-host", bare_metal=False, host=Host(".*")))
    program, fused, x = compiled("host")
    assert program.target == "acme-host"
    with kernel_runs() as runs:
        assert_identical(program(x), fused(x))
    assert [each.kernel for each in runs].count("acme_linear") == 2
    del TARGETS["acme-host"]
    with kernel_runs() as runs:
        assert_identical(sw.Program(program.buffer)(x), fused(x))
    assert runs and "acme_linear" not in [each.kernel for each in runs]


def test_headers_of_one_name_stay_apart_in_a_bundle(acme, tmp_path):
    """The Cortex-M4's kernels have a tiles.h too."""
    require("cortex-m4")
    (tmp_path / "include").mkdir()
    (tmp_path / "include/tiles.h").write_text("enum { BLOCK = 4 };\n")
    text = (
        (EXAMPLE / "linear.c")
        .read_text()
        .replace("enum { BLOCK = 4 };", '#include "include/tiles.h"')
    )
    (tmp_path / "own.c").write_text(text.replace("acme_linear", "own_linear"), encoding="utf-8-sig")
    m4, own = (
        resolve_target("cortex-m4"),
        replace(acme.kernels[0], source="own.c", symbol="own_linear"),
    )
    register_target(
        replace(
            m4,
            name="both",
            layout=lambda layer: (m4 if layer.kernel else acme).layout(layer),
            kernels=[own, *m4.kernels],
        )
    )
    model, x = nn.Sequential(nn.Conv1d(4, 4, 3), nn.Linear(6, 5)).eval(), torch.randn(1, 4, 8)
    program = sw.compile(model, (x,), calibration=[x], target="both")
    emulated = program.emulate(x)
    assert {"own_linear", "sw_conv_cortex_m4"} <= {layer.kernel for layer in emulated.layers}
    assert_identical(emulated.outputs, program(x))


def test_a_target_may_borrow_only_the_kernels_of_another(acme):
    require("cortex-m4")
    m4 = resolve_target("cortex-m4")
    register_target(Target("borrower", m4.layout, m4.kernels, bare_metal=True, board=m4.board))
    model, x = plain(lambda x: torch.cat((x, x[:, 1:]), 1)), torch.randn(3, 5)
    program = sw.compile(model, (x,), calibration=[x], target="borrower")
    emulated = program.emulate(x)
    assert "sw_concat_cortex_m4" in {layer.kernel for layer in emulated.layers}
    assert_identical(emulated.outputs, program(x))


LINEAR = EXAMPLE / "linear.c"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("acme", "takes a Target"),
        (Target("My Chip"), "lower-case"),
        (Target("cortex_m4"), "taken"),
        (Target("host"), "taken"),
        (Target("a", alignment=24), "power of two"),
        (Target("a", bare_metal=True, host=Host(".*")), "no host"),
        (Target("a", kernels=[Kernel("linear", "gone.c")]), "gone.c does not exist"),
        (Target("a", sources=["gone.c"]), "gone.c does not exist"),
        (Target("a", moves="gone.h"), "gone.h does not exist"),
        (Target("a", kernels=resolve_target("cortex-m4").kernels), "needs bare_metal=True"),
        (
            Target("a", kernels=[Kernel("add", LINEAR, is_generated=True)], bare_metal=True),
            "'add' has is_generated",
        ),
        (Target("a", kernels=[Kernel("linear", LINEAR, caches=True)]), "firmware keeps no cache"),
        (Target("a", kernels=[Kernel("dense", LINEAR)]), "'dense', which is not an op.*linear"),
        (Target("a", kernels=[Kernel("linear", LINEAR)]), "must define sw_linear_custom_target"),
        (Target("a", kernels=[Kernel("linear", LINEAR, symbol="a-b")]), "not a name in C"),
    ],
)
def test_a_bad_target_is_refused(target, message):
    known = dict(TARGETS)
    with pytest.raises(sw.CompileError, match=f"register_target: .*{message}"):
        register_target(target)
    assert known == TARGETS


def test_python_reads_the_constants_of_c(tmp_path):
    (tmp_path / "a.h").write_text(
        "#define ROWS 6\nenum { A = 1, B = 2 * A, C = 3 };\n#define TWICE 1\n"
    )
    (tmp_path / "b.c").write_text("enum {\n  D = 4\n};\n#define TWICE 2\n")
    assert vars(read_constants(tmp_path)) == {"ROWS": 6, "A": 1, "C": 3, "D": 4}
