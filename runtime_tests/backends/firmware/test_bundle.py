"""Bundles, built with this machine's compiler as a user would."""

import os
import re
import subprocess
import tracemalloc
import warnings
from functools import cache, partial

import pytest
import torch
from torch import nn
from torch.export import Dim

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import require
from runtime_tests.backends.firmware.test_emulate import MODELS, fused_model
from runtime_tests.support import (
    NET_INPUT,
    Apply,
    Net,
    assert_identical,
    normal,
    plain,
    run,
    run_stages,
    trained,
)
from stagewise.backends.targets import TARGETS

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-ffp-contract=off"]


def program_of(name, target="xtensa", **options):
    return sw.serialize(sw.lower(fused_model(name)[0], target=target, **options))


def files_in(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def sources_in(folder):
    return sorted(file for file in files_in(folder) if file.endswith(".c"))


def self_test_passes(folder):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags = [*STRICT, *sanitizers, "-DMODEL_SELF_TEST_MAIN", "-o", "test"]
    run("cc", *flags, *sources_in(folder), cwd=folder)
    return subprocess.run(["./test"], cwd=folder).returncode == 0


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sweep
def test_the_self_test_passes(name, tmp_path):
    program_of(name).bundle(tmp_path)
    assert self_test_passes(tmp_path)


@pytest.mark.slow
def test_the_self_test_notices_a_wrong_kernel(tmp_path):
    program_of("convolutions", "host").bundle(tmp_path)
    math = tmp_path / "model_kernels" / "sw_math.h"
    math.write_text(math.read_text().replace("(shift - 2)", "(shift - 1)"))
    assert not self_test_passes(tmp_path)


def test_weights_are_never_all_python_objects_at_once(tmp_path):
    layer = nn.Linear(512, 1024).eval()
    program = run_stages(layer, normal((1, 512)), target="portable").program
    program_of("streaming").bundle(tmp_path)  # It imports what bundling needs.
    tracemalloc.start()
    try:
        program.bundle(tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * layer.weight.numel()


@pytest.mark.parametrize("target", TARGETS)
def test_the_answers_are_the_same_when_layers_go_in_slices(target, tmp_path, monkeypatch):
    program = sw.serialize(sw.lower(wide_layers(), target=target))
    program.bundle(tmp_path / "whole")
    monkeypatch.setattr("stagewise.backends.ops._packing._WEIGHTS_AT_ONCE", 1)
    program.bundle(tmp_path / "sliced")
    assert files_in(tmp_path / "sliced") == files_in(tmp_path / "whole")


@cache
def wide_layers():
    model = trained(nn.Conv2d(3, 37, 3), nn.Conv2d(37, 37, 2, groups=37), nn.Linear(3, 70))
    x = torch.randn(1, 3, 6, 6)
    return sw.quantize_pt2(model, (x,), calibration=[x])


def test_it_is_freestanding_with_constant_weights_and_only_its_kernels(tmp_path):
    program_of("streaming", quantized_io=True).bundle(tmp_path)
    assert [file.removeprefix("model_kernels/") for file in sources_in(tmp_path)] == [
        *("model.c", "concat_portable.c", "conv_portable.c", "count_cycles.c"),
        *("permute_portable.c", "slice_portable.c", "model_self_test.c"),
    ]
    flags = ["-ffreestanding", "-nostdlib", "-fno-pic", "-fno-stack-protector", "-r"]
    run("cc", *STRICT, *flags, *sources_in(tmp_path), "-o", "all.o", cwd=tmp_path)
    symbols = [line.split()[-2:] for line in run("nm", "all.o", cwd=tmp_path).splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memset"}
    assert {kind.lower() for kind, _ in symbols} <= {"u", "t", "r"}
    assert all(name.startswith("model_") for kind, name in symbols if kind in "TR")


APPLICATION = """
#include <stdio.h>
#include "first.h"
#include "second.h"
static uint8_t a[FIRST_ARENA_BYTES] __attribute__((aligned(FIRST_ARENA_ALIGNMENT)));
static uint8_t b[SECOND_ARENA_BYTES] __attribute__((aligned(SECOND_ARENA_ALIGNMENT)));
int main(void) {
  const int shape[FIRST_INPUT_0_RANK] = FIRST_INPUT_0_SHAPE;
  if (second_self_test(b) || first_run(a + 1) != -1) return 1;
  first_reset(a);
  for (int i = 0; i < FIRST_INPUT_0_ELEMENTS; ++i) first_input_0(a)[i] = (int8_t)(i % 100);
  if (first_run(a)) return 2;
  printf("%d %d", shape[1], FIRST_INPUT_0_CHANNELS_LAST);
  for (int i = 0; i < FIRST_OUTPUT_0_ELEMENTS; ++i)
    printf(" %.9g", (first_output_0(a)[i] - FIRST_OUTPUT_0_ZERO_POINT) * FIRST_OUTPUT_0_SCALE);
}
"""


@pytest.mark.slow
def test_two_models_link_into_one_application_through_cmake(tmp_path):
    def sample():
        return (torch.randn(NET_INPUT).contiguous(memory_format=torch.channels_last),)

    first = run_stages(trained(Net()), sample, target="xtensa", quantized_io=True).program
    first.save(tmp_path / "first.pte")
    sw.Program.load(tmp_path / "first.pte").bundle(tmp_path / "models", "first")
    program_of("streaming", "portable").bundle(str(tmp_path / "models"), name="second")
    (tmp_path / "main.c").write_text(APPLICATION)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory(models)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app first second)\n"
    )
    run("cmake", "-B", "build", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "out of 2" in run("ctest", "--test-dir", "build/models", cwd=tmp_path)
    channels, is_last, *scores = map(float, run("build/app", cwd=tmp_path).split())
    x = (torch.arange(3 * 8 * 8) % 100).char().view(1, 8, 8, 3).permute(0, 3, 1, 2)
    assert (channels, is_last) == (3, 1)
    assert torch.equal(torch.tensor([scores]), first.outputs[0].dequantize(first(x)))
    assert f"ARENA_BYTES {first.report.arena_bytes}\n" in (tmp_path / "models/first.h").read_text()


def test_masks_indices_and_moves_have_loops(tmp_path):
    def forward(ids, keep, x):
        signed = ids * 7 - torch.arange(12).view(3, 4)
        return (
            *(ids == 1, ids != 2, signed < 0, signed <= ids, signed > 3, signed >= ids[0]),
            *(~keep, keep & (ids > 1), keep | (ids > 1), keep ^ (ids > 1), ~signed, x > 0),
            *(torch.logical_and(keep, ids), torch.logical_xor(signed, ids), -signed, signed.abs()),
            *(
                signed % 3,
                signed % -3,
                signed // 3,
                signed // -ids,
                5 - signed,
                signed.clamp(min=1),
            ),
            *(signed.clamp(-1, 4), torch.minimum(signed, ids), torch.where(keep, signed, 9)),
            *(signed.masked_fill(keep, -1), signed.int(), signed.bool(), keep.long().cumsum(1)),
            *(signed.sum(0), keep.any(1), keep.all(-1, keepdim=True), keep.any(), signed.t()),
            *(signed[1:, ::2], signed[-1], signed[None].expand(2, 3, 4), signed.repeat(2, 1, 2)),
            *(torch.cat([signed, ids], -1), signed.gather(1, ids), signed.index_select(0, ids[0])),
            *(
                signed[ids],
                signed[:, -ids[0]],
                signed[ids[:, :1], ids],
                x.t(),
                torch.ones(2).long(),
            ),
        )

    inputs = torch.randint(1, 3, (3, 4)), torch.rand(3, 4) < 0.5, torch.randn(3, 4)
    decomposed = sw.decompose(plain(forward), inputs)
    program = sw.serialize(sw.lower(decomposed, target="xtensa"))
    program.bundle(tmp_path)
    require("xtensa")
    assert_identical(program.emulate(*inputs).outputs, forward(*inputs))
    assert self_test_passes(tmp_path)


def test_a_layers_name_stays_a_comment(tmp_path):
    model = nn.Sequential()
    model.add_module("*/ é /* ??/", nn.Linear(4, 4))
    run_stages(model.eval(), normal((1, 4)), target="portable").program.bundle(tmp_path)
    assert self_test_passes(tmp_path)


class WithLog(nn.Module):
    def forward(self, x):
        return x.abs().log()


def dense():
    return Apply(lambda m, x: m.layer(x), layer=nn.Linear(4, 4))


@pytest.mark.parametrize(
    ("model", "scheme"),
    [
        (WithLog().eval(), "int8"),
        (plain(lambda x: x + x), "float"),
        *((dense(), scheme) for scheme in ("float", "int8_dynamic", "fp16_dynamic")),
    ],
)
@pytest.mark.filterwarnings("ignore:.* in float")
def test_float_ops_and_layers_are_bundled(model, scheme, tmp_path):
    x = torch.randn(2, 4)
    fused = sw.quantize_pt2(model, (x,), sw.Quantizer(scheme), calibration=[x])
    program = sw.serialize(sw.lower(fused, target="cortex-m4"))
    torch.testing.assert_close(program(x), fused(x))
    program.bundle(tmp_path)
    assert self_test_passes(tmp_path)


def test_a_dynamic_shape_is_refused_for_a_device_alone(tmp_path):
    x, shapes = torch.randn(2, 4), (({0: Dim("batch", max=8)},),)
    fused = sw.quantize_pt2(dense(), (x,), calibration=[x], dynamic_shapes=shapes)
    reason = "an input has a dynamic shape. Compile without dynamic_shapes"
    with pytest.raises(sw.CompileError, match=f"cannot become firmware for cortex-m4: {reason}"):
        sw.lower(fused, target="cortex-m4")
    with warnings.catch_warnings(record=True, action="always") as caught:
        program = sw.serialize(sw.lower(fused, target="neon"))
    assert not any("firmware" in str(each.message) for each in caught)
    torch.testing.assert_close(program(x), fused(x))
    with pytest.raises(sw.CompileError, match=reason):
        program.bundle(tmp_path / "out")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "name", ["", "1st", "my model", "../up", "é", "string", "a_self_test", None]
)
def test_a_bad_name_is_refused(name, tmp_path):
    with pytest.raises(sw.CompileError, match="name"):
        program_of("streaming").bundle(tmp_path, name)


def test_names_that_differ_only_in_case_cannot_share_a_folder(tmp_path):
    (program := program_of("streaming")).bundle(tmp_path, "net")
    with pytest.raises(sw.CompileError, match="only in case"):
        program.bundle(tmp_path, "NET")


def test_writing_again_keeps_the_users_files_and_drops_its_own(tmp_path):
    program_of("lstm").bundle(tmp_path)
    own = {"main.c": b"mine", "model_kernels/notes.txt": b"mine too"}
    for file, text in own.items():
        (tmp_path / file).write_bytes(text)
    program_of("streaming").bundle(tmp_path)
    assert own.items() <= files_in(tmp_path).items()
    assert not any("recurrent" in file for file in files_in(tmp_path))

    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    before = files_in(tmp_path)
    with pytest.raises(sw.ProgramError, match=re.escape("CMakeLists.txt exists")):
        program_of("lstm").bundle(tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("failing", [3, 30])
def test_a_failed_write_leaves_the_earlier_bundle_whole(failing, tmp_path, monkeypatch):
    program_of("streaming").bundle(tmp_path)
    before, program, calls = files_in(tmp_path), program_of("lstm"), iter(range(1000))

    def replace(move, *paths):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        move(*paths)

    monkeypatch.setattr(os, "replace", partial(replace, os.replace))
    with pytest.raises(sw.ProgramError, match="No space left"):
        program.bundle(tmp_path)
    assert files_in(tmp_path) == before


def assigned(x):
    y = x * 2
    y[:, 1:3] = x[:, 2:4]
    y[:, :, 0] = x[:, :1, 1]
    return y


@pytest.mark.parametrize(
    "function", [assigned, lambda x: nn.functional.pad(x, (1, 2), mode="circular")]
)
def test_a_hosts_copy_into_a_slice_reads_its_source(function):
    require("neon")
    x = torch.randn(2, 4, 5)
    program = sw.compile(plain(function), (x,), sw.Quantizer("float"), target="neon")
    assert torch.equal(program.emulate(x).outputs, function(x))
