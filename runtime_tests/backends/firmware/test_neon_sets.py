"""Plain NEON and i8mm: the kernels that differ from `neon`'s, and which set a host takes."""

import functools
import itertools
import platform
import re
import shutil
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import NEON_VARIANTS, require
from runtime_tests.backends.firmware.test_costs import fused_model
from runtime_tests.backends.firmware.test_neon_host import GCC, own_kernels, require_gcc
from runtime_tests.backends.firmware.test_plans import network
from runtime_tests.backends.firmware.test_sweep import Sweep, run_sweep
from runtime_tests.backends.strategies import in_order, kernel_call
from runtime_tests.support import Apply, run
from stagewise.backends import write_cmake_library
from stagewise.backends.emulation import toolchain
from stagewise.backends.firmware.placement import select
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import build as host_build
from stagewise.backends.runtime.generate import host_files
from stagewise.backends.targets import TARGETS, host_targets, resolve_target
from stagewise.backends.targets.declaration import Host
from stagewise.backends.targets.neon import cpu
from stagewise.tools.bench.devices import emulate
from stagewise.tools.noise import sqnr

SETS = ["neon", *NEON_VARIANTS]


def library_for(machine):
    """Its files, and the flags that each of the targets' own is built with."""
    files, parts = host_files(host_targets(machine))
    return files, {name: each for part in parts for name, each in part.files.items()}


@pytest.mark.parametrize("machine", ["aarch64", "arm64"])
def test_a_host_tries_the_best_set_first_and_builds_shared_kernels_for_any_cpu(machine):
    files, flags = library_for(machine)
    offered = re.findall(r'\{(.+), false, "(sw_conv_neon\w*)"', files["registration.cpp"])
    assert offered == [
        ("sw_cpu_has_neon_i8mm() != 0", "sw_conv_neon_i8mm"),
        ("sw_cpu_has_neon() != 0", "sw_conv_neon"),
        ("true", "sw_conv_neon_plain"),
    ]
    sources = {each.symbol.removeprefix("sw_") + ".c" for each in TARGETS["neon-plain"].kernels}
    assert {flags[name] for name in sources & set(flags)} == {("-march=armv8-a",)}
    assert flags["conv_int16_neon.c"] == TARGETS["neon"].host.flags


@pytest.mark.parametrize(
    ("features", "name"),
    [([], "neon-plain"), (["FEAT_DotProd"], "neon"), (["FEAT_DotProd", "FEAT_I8MM"], "neon-i8mm")],
)
def test_host_is_the_best_set_that_the_cpu_has(features, name, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(cpu, "_has", lambda entry, bit, feature: feature in features)
    assert resolve_target("host").name == name


def older_compiler(folder, lacking, otherwise):
    """A command that refuses one extension, and hands any other call to `otherwise`."""
    script = folder / "cc"
    script.write_text(f"""#!/bin/sh
        case "$*" in *+{lacking}*) echo "invalid feature modifier" >&2; exit 1;; esac
        {otherwise}
    """)
    script.chmod(0o755)
    return script


def assert_builds_only(names, commands):
    assert set(re.findall(r"-DSW_HOST_(\w+)", commands)) == {name.upper() for name in names}
    assert set(re.findall(r"/conv_(neon\w*)\.c\b", commands)) == names
    assert set(re.findall(r"/cpu_(neon\w*)\.c\b", commands)) == names - {"neon_plain"}


LACKING = [("i8mm", {"neon_plain", "neon"}), ("dotprod", {"neon_plain"})]


@pytest.mark.parametrize(("lacking", "left"), LACKING)
def test_a_set_that_the_compiler_lacks_is_left_out(lacking, left, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    for name in ("neon", "neon-i8mm"):
        host = replace(TARGETS[name].host, is_present=lambda: True)
        monkeypatch.setitem(TARGETS, name, replace(TARGETS[name], host=host))
    log = tmp_path / "commands"
    monkeypatch.setenv("CXX", str(older_compiler(tmp_path, lacking, f'echo "$*" >> {log}')))
    host_build.build(tmp_path)
    assert_builds_only(left, log.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("lacking", "left"), LACKING)
def test_cmake_leaves_it_out_too(lacking, left, tmp_path):
    require_gcc()
    write_cmake_library(tmp_path / "kernels")
    compiler = older_compiler(tmp_path, lacking, f'exec {shutil.which(GCC)} "$@"')
    options = {
        **{"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": "aarch64"},
        **{"CMAKE_C_COMPILER": compiler, "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"},
        "EXECUTORCH_FOUND": "ON",
    }
    defined = (f"-D{name}={value}" for name, value in options.items())
    run("cmake", "-S", "kernels", "-B", "build", *defined, cwd=tmp_path)
    assert_builds_only(left, (tmp_path / "build" / "compile_commands.json").read_text())


@pytest.mark.parametrize(("instruction", "is_built"), [("nop", True), ("no_such v0", False)])
def test_a_set_needs_an_assembler_that_knows_its_instruction(instruction, is_built, tmp_path):
    host = Host(".*", instruction=instruction)
    assert host_build._can_build(host, host_build.find_compiler(), tmp_path) == is_built


@pytest.mark.slow
def test_a_macs_kernels_and_probes_compile_and_link(tmp_path):
    """Unoptimized, which is much sooner."""
    require("neon")
    files, flags = library_for("arm64")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    zig = [*toolchain.find_compiler("neon").command, "-target", "aarch64-macos"]
    strict = ["-std=c99", "-O0", "-fno-sanitize=undefined", "-Wall", "-Wextra", "-Werror"]
    names = ["cpu_neon.c", "cpu_neon_i8mm.c", "conv_neon_i8mm.c", "recurrent_neon.c"]
    names += ["float_conv_neon_plain.c", "float_conv_half_neon.c"]
    for name in names:
        core = "apple_m2" if flags[name] else "generic"
        toolchain._run([*zig, f"-mcpu={core}", *strict, "-c", name, "-o", f"{name}.o"], tmp_path)
    link = ["-shared", "-Wl,-undefined,error", "-o", "kernels.dylib"]
    toolchain._run([*zig, *link, *(f"{name}.o" for name in names)], tmp_path)
    library = (tmp_path / "kernels.dylib").read_bytes()
    assert b"hw.optional.arm.FEAT_DotProd" in library and b"hw.optional.arm.FEAT_I8MM" in library


@pytest.mark.slow
@pytest.mark.parametrize("target", NEON_VARIANTS)
def test_a_sets_own_kernels_match_the_reference(target):
    kernels = own_kernels(TARGETS[target])
    ran = run_sweep(dict.fromkeys(each.op for each in kernels), target)
    assert ran >= {each.symbol for each in kernels}


@pytest.mark.slow
@pytest.mark.parametrize("target", NEON_VARIANTS)
def test_the_greatest_products_are_exact_at_every_end_of_a_run_and_a_tile(target):
    """Two products of -128 by -128 overflow an int16."""
    require(target)
    sweep, op = Sweep(TARGETS[target]), OPS["linear"]
    for rows, inputs in enumerate(range(4, 33, 4), start=7):
        for weight in (-128, -127, 127):
            arguments = {
                "x": torch.full((rows, inputs), -128, dtype=torch.int8),
                "weight": torch.full((16, inputs), weight, dtype=torch.int8),
                "bias": torch.arange(16, dtype=torch.int32) + 128 * weight * inputs,
                "multiplier": torch.full((16,), 2**30, dtype=torch.int32),
                "shift": torch.zeros(16, dtype=torch.int8),
                **{"x_zero_point": 0, "out_zero_point": 0, "low": -128, "high": 127},
            }
            logical = op.logical.overload(*in_order(op.logical, arguments))
            assert 0 <= logical.min() < logical.max() < 127
            sweep.add(op, *kernel_call(op, arguments, logical, sweep.target), overlapping=False)
    assert sweep.kernels == {f"sw_linear_{sweep.target.identifier}"}
    sweep.check()


@pytest.mark.slow
@pytest.mark.parametrize(("target", "rows"), [("neon", 1), ("neon-plain", 3)])
def test_the_greatest_int16_products_are_exact(target, rows):
    """Two products of -32768 by -32768 overflow an int32."""
    require(target)
    sweep, op = Sweep(TARGETS[target]), OPS["linear"]
    for inputs, value in itertools.product((13, 16, 20, 35), (-32768, -32767, 32767)):
        x = torch.zeros(rows, inputs, dtype=torch.int16)
        x[-1] = value
        arguments = {
            "x": x,
            "weight": torch.full((9, inputs), -32768, dtype=torch.int16),
            "bias": torch.arange(9) * 2 + 32768 * value * inputs,
            "multiplier": torch.full((9,), 2**30, dtype=torch.int32),
            "shift": torch.zeros(9, dtype=torch.int8),
            **{"x_zero_point": 0, "out_zero_point": 0, "low": -32768, "high": 32767},
        }
        logical = op.logical.overload(*in_order(op.logical, arguments))
        assert logical[-1].tolist() == list(range(9))
        sweep.add(op, *kernel_call(op, arguments, logical, sweep.target), overlapping=False)
    assert sweep.kernels == {f"sw_linear_int16_{sweep.target.identifier}"}
    sweep.check()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [None, GCC])
@pytest.mark.parametrize(("target", "most"), [("neon-plain", 2.5), ("neon-i8mm", 0.75)])
def test_instructions_beside_those_of_the_dot_products(target, most, compiler):
    require(target)
    require_gcc()
    own, usual = (emulate(*network("resnet8"), x, compiler=compiler) for x in (target, "neon"))
    assert own.instructions <= most * usual.instructions


@functools.cache
def encoder(scheme):
    """Its layers apply an activation and add a residual."""
    torch.manual_seed(0)
    model = Apply(
        lambda m, x: m.head(F.gelu(m.cells(m.block(x))[0])),
        block=nn.TransformerEncoderLayer(24, 2, 40, activation="gelu", batch_first=True),
        cells=nn.GRU(24, 10, batch_first=True),
        head=nn.Linear(10, 7),
    )
    inputs = (torch.randn(1, 13, 24),)
    return sw.quantize_pt2(model.eval(), inputs, sw.Quantizer(scheme)), inputs


def are_tuned(calls):
    """Of pairs of an op's name and a kernel's symbol."""
    ours = [(OPS[op], symbol) for op, symbol in calls if op in OPS and not OPS[op].is_generated]
    return bool(ours) and all(symbol != op.portable.symbol for op, symbol in ours)


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "least"), [("int8_dynamic", 50), ("fp16_dynamic", 100)])
@pytest.mark.parametrize("target", SETS)
def test_a_dynamic_model_runs_on_tuned_kernels(target, scheme, least):
    require(target)
    fused, inputs = encoder(scheme)
    result = sw.serialize(sw.lower(fused, target=target)).emulate(*inputs)
    assert sqnr(fused(*inputs), result.outputs) > least
    assert are_tuned((each.op, each.kernel) for each in result.layers)
    wanted = {f"float_{name}" for name in ("conv", "attention", "norm", "gelu", "recurrent")}
    assert wanted <= {each.op for each in result.layers}


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "int16x8", "int16", "int8_dynamic", "fp16_dynamic"])
def test_a_file_for_one_set_runs_on_the_tuned_kernels_of_each(scheme):
    fused, _ = encoder(scheme) if "dynamic" in scheme else fused_model("segmenter", scheme)
    for made_for in SETS:
        placed = sw.serialize(sw.lower(fused, target=made_for))._firmware("bundle").placed
        calls = [each.instruction for each in placed if each.kernel]
        for machine in SETS:
            assert are_tuned((x.op, select(x, TARGETS[machine])[0].symbol) for x in calls)
