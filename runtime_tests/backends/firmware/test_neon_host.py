"""What the NEON kernels owe an AArch64 Linux host, beyond what firmware asks of them."""

import itertools
import math
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from runtime_tests.backends.firmware.test_older_layouts import older_int16
from runtime_tests.backends.firmware.test_sweep import (
    QuicklyBuilt,
    Sweep,
    examples,
    matches,
    strategies,
)
from runtime_tests.backends.strategies import in_order, kernel_call
from runtime_tests.support import missing
from stagewise.backends.emulation import toolchain
from stagewise.backends.firmware.schedule import Schedule
from stagewise.backends.kernels import Sources
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import build as host_build
from stagewise.backends.targets import TARGETS
from stagewise.backends.targets.declaration import Layout

NEON = TARGETS["neon"]
GCC = "aarch64-linux-gnu-gcc"
#: The sweep runs every example. One in so many is enough here, and builds much sooner.
THINNING = 3
#: Other targets' layouts, and ones that differ from NEON's in a single parameter.
FOREIGN = [
    *(each for each in TARGETS.values() if each.layout is not NEON.layout),
    *(
        replace(NEON, layout=lambda layer, layout=layout: layout)
        for layout in (Layout(32, 4), Layout(16, 4, run_taps=1), Layout(16, 4, weight_offset=128))
    ),
    replace(NEON, layout=lambda layer: Layout(8, 4, run_taps=math.prod(layer.kernel))),
    older_int16(NEON),
]


def require_gcc():
    for program, package in ((GCC, "gcc-aarch64-linux-gnu"), ("qemu-aarch64", "qemu-user")):
        if not shutil.which(program):
            missing(f"{program} is missing (on Debian: apt-get install {package})")


def build(directory, files, *flags):
    """By GCC, which most hosts have, with the host library's flags. Firmware's tests use Clang."""
    require_gcc()
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    strict = ["-std=c99", "-D_DEFAULT_SOURCE", "-Wall", "-Wextra", "-Werror"]
    sources = [name for name in files if name.endswith(".c")]
    command = [GCC, *host_build._FLAGS, *strict, *flags, *sources, "-static", "-o", "program"]
    toolchain._run(command, directory)
    return directory / "program"


def run(program, cpu, given=b""):
    """Through files, which are read and written in one call."""
    folder = program.parent
    (folder / "in").write_bytes(given)
    with (folder / "in").open() as stdin, (folder / "out").open("w") as stdout:
        command = ["qemu-aarch64", "-cpu", cpu, program]
        result = subprocess.run(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, cwd=folder
        )
    assert result.returncode == 0, result.stderr.decode()
    return (folder / "out").read_bytes()


def test_each_set_is_usable_only_on_a_cpu_that_has_it(tmp_path):
    main = """
        #include <stdio.h>
        int sw_cpu_has_neon(void), sw_cpu_has_neon_i8mm(void);
        int main(void) { return printf("%d%d", sw_cpu_has_neon(), sw_cpu_has_neon_i8mm()) != 2; }
    """
    sources = Sources([])
    for name in ("neon", "neon-i8mm"):
        sources.add(TARGETS[name].host.probe, f"{name}.c")
    program = build(tmp_path, {"main.c": main, **sources.files})
    found = [run(program, cpu) for cpu in ("cortex-a72", "cortex-a76", "max")]
    assert found == [b"00", b"10", b"11"]


def own_kernels(target):
    return [each for each in target.kernels if target is NEON or each not in NEON.kernels]


def as_on_a_host(source, placed, machine):
    """Moves each tensor to the end of a page, and has each call's plan confirm Python's choice."""
    kernels = {each.kernel.symbol: each.kernel for each in placed}

    def call(found):
        kernel = kernels[found[1]]
        offered = OPS[kernel.op].candidates(machine.kernels)
        checks = "(void)scratch; " + "".join(
            f"EXPECT({each.symbol}_plan(&p).items < 0); "
            for each in offered[: offered.index(kernel)]
        )
        if kernel not in machine.kernels:
            return f"  {checks}"
        parameters = OPS[kernel.op].kernel.parameters
        names = [x.name for x in parameters if x.kind == "Tensor" and not x.is_list]
        moves = "".join(f"p.{name} = moved(p.{name}); " for name in names)
        return f"  {checks}{moves}RUN_IN_PARTS({found[1]}, needed[layer]);"

    source, count = re.subn(r"^  (sw_\w+)\(&p, 0, .*$", call, source, flags=re.M)
    source = re.sub(r"^  model_after_layer.*$", "  ++layer;", source, flags=re.M)
    assert count >= len(kernels) and "moved(" in source
    needed = ", ".join(str(len(each.scratch)) for each in placed)
    source = f"static const long needed[] = {{{needed}}};\n{source}"
    return source.replace('sw_ops.h"\n', 'sw_ops.h"\n#include "neon_host.h"\n', 1)


def empty_inputs():
    """A dynamic shape may leave an input empty. The glue runs no kernel if the result is too."""
    for dtype in (torch.int8, torch.int16):
        empty, full = torch.zeros(3, 0, dtype=dtype), torch.arange(15, dtype=dtype).view(3, 5)
        scaling = {"multiplier": 2**30, "shift": 0, "out_zero_point": 0, "low": 7, "high": 99}
        yield "concat", {"parts": [empty, full, empty], "dim": 1}
        zeros = {"a_zero_point": 0, "b_zero_point": 0, "narrow": 0}
        yield "matmul", {"a": empty, "b": empty.reshape(0, 3), **zeros, **scaling}
        for x, dim in ((empty, 1), (empty.reshape(0, 20), 0), (empty.reshape(2, 0, 3), 1)):
            options = {"dims": [dim], "keepdim": False, "kind": 0, "x_zero_point": 0}
            yield "reduce", {"x": x, **options, **scaling}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cpu"), [("neon", "cortex-a76"), ("neon-plain", "cortex-a72"), ("neon-i8mm", "max")]
)
def test_kernels_take_any_range_and_alignment_and_read_nothing_past_a_buffer(name, cpu, tmp_path):
    machine = TARGETS[name]
    sweep, foreign = Sweep(machine), itertools.cycle(FOREIGN)
    ops = dict.fromkeys(each.op for each in own_kernels(machine))
    for op in map(OPS.get, ops):
        for strategy in strategies(op.name, "neon"):
            for arguments, logical in examples(op.name, strategy)[::THINNING]:
                for target in [NEON, next(foreign)] if op.lowering else [NEON]:
                    packed, expected = kernel_call(op, arguments, logical, target)
                    sweep.add(op, packed, expected.contiguous(), overlapping=False)
    for op_name, arguments in (each for each in empty_inputs() if each[0] in ops):
        op = OPS[op_name]
        expected = op.logical.overload(*in_order(op.logical, arguments))
        sweep.add(op, arguments, expected, overlapping=False)
    schedule = Schedule([each.instruction for each in sweep.placed], [], [], [], sweep.end)
    files = QuicklyBuilt(schedule, machine, sweep.placed, sweep.end, ((), ())).sources("model")
    files["model.c"] = as_on_a_host(files["model.c"], sweep.placed, machine)
    files["neon_host.h"] = Path(__file__).with_name("neon_host.h").read_text()
    arena = bytearray(sweep.end)
    for start, data in sweep.writes:
        arena[start : start + len(data)] = data
    actual = run(build(tmp_path, files, *machine.host.flags), cpu, arena)
    for each, (start, data) in zip(sweep.placed, sweep.results, strict=True):
        is_right = each.kernel not in machine.kernels or matches(
            each, actual[start : start + len(data)], data
        )
        assert is_right, f"wrong result of {each.kernel.symbol}({each.instruction.arguments})"
