"""The x86 sets beyond AVX2, on any CPU: SIMDe stands in for their instructions."""

import ctypes
import itertools
import platform
import re
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given

import runtime_tests.backends.sequence_strategies  # noqa: F401
from runtime_tests.backends import strategies
from runtime_tests.backends.single_call import single_call
from runtime_tests.support import missing
from stagewise.backends.kernels import Sources
from stagewise.backends.ops import OPS
from stagewise.backends.runtime import kernel_overrides
from stagewise.backends.runtime.build import find_compiler
from stagewise.backends.support.arithmetic import fixed_points
from stagewise.backends.targets import TARGETS

AVX2 = TARGETS["avx2"]
SETS = ["avx512", "avx-vnni", "avx512-vnni"]
#: In place of the compiler's own header. It also empties the attribute that enables a set.
IMMINTRIN = """
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#ifndef _MM_SHUFFLE
#define _MM_SHUFFLE SIMDE_MM_SHUFFLE
#endif
#define target(features)
"""
GUARD = 256
on_x86 = pytest.mark.skipif(
    not re.fullmatch(AVX2.host.machines, platform.machine()), reason="it needs an x86 compiler"
)


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Ints = struct(count=ctypes.c_int32, at=ctypes.c_int32 * 8)
Tensor = struct(data=ctypes.c_void_p, shape=Ints, element_bytes=ctypes.c_int16, last=ctypes.c_int16)
Plan = struct(items=ctypes.c_int32, cost=ctypes.c_int64, scratch_bytes=ctypes.c_int64)


def in_c(value):
    if torch.is_tensor(value):
        assert value.is_contiguous()
        return Tensor(value.data_ptr(), in_c(value.shape), value.element_size())
    return ctypes.c_int32(value) if isinstance(value, int) else Ints(len(value), tuple(value))


def own_kernels(name):
    return [each for each in TARGETS[name].kernels if each not in AVX2.kernels]


def build(folder, names, *flags, edit=lambda text: text):
    """A library of the sets' own kernels, and of what they call."""
    kernels = [kernel for name in names for kernel in own_kernels(name)]
    sources = Sources(kernels)
    files = [*sources.add_symbols(x.symbol for x in kernels), *map(sources.add, AVX2.sources)]
    for name, text in sources.files.items():
        (folder / name).write_text(edit(text))
    # Winograd's kernel has assembly, so the caller says whether its plan takes a call.
    (folder / "winograd.h").write_text("""
        #include "sw_ops.h"
        sw_plan sw_conv_winograd_avx2_plan(const sw_conv_params *p);
    """)
    (folder / "winograd.c").write_text("""
        int is_winograds;
        sw_plan sw_conv_winograd_avx2_plan(const sw_conv_params *p) {
          return p && is_winograds ? sw_work(1, 0) : sw_decline();
        }
    """)
    command = [*find_compiler(), "-std=c99", "-include", "winograd.h", *flags]
    command += [word for name in (*files, "winograd.c") for word in ("-x", "c", name)]
    command += ["-fPIC", "-shared", "-o", "sets.so"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return folder / "sets.so"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not Path("/usr/include/simde").is_dir():
        missing("SIMDe is missing (on Debian: apt-get install libsimde-dev)")
    folder = tmp_path_factory.mktemp("simde")
    (folder / "immintrin.h").write_text(IMMINTRIN)
    for header in ("avx512bwintrin.h", "avxvnniintrin.h", "avx512vnniintrin.h"):
        (folder / header).touch()
    flags = ("-O1", "-w", "-Wno-psabi", "-fwrapv", "-ffp-contract=off", "-I.")
    rolled = lambda text: text.replace('_Pragma("GCC unroll 12")', "")  # noqa: E731
    return ctypes.CDLL(str(build(folder, SETS, *flags, edit=rolled)))


def run(library, name, op, arguments):
    """The symbols of the set's own kernels that take the call, each checked against Python."""
    logical = op.logical.overload(*strategies.in_order(op.logical, arguments))
    packed, expected = strategies.kernel_call(op, arguments, logical, AVX2)
    if packed["weight"].dtype != torch.int8:
        return []
    if op.keeps_float:
        # The reference adds floats in another order. The portable kernel gives the same bits.
        with kernel_overrides(portable=True):
            expected = single_call(op.name, strategies.in_order(op.kernel, packed), expected)()
    memory = torch.full((expected.numel() + GUARD,), 85, dtype=expected.dtype)
    call = packed | {"out": memory[:-GUARD].view(expected.shape)}
    fields = {x: in_c(call[x]) for x in (*(each.name for each in op.kernel.parameters), "out")}
    params = ctypes.byref(struct(**{x: type(value) for x, value in fields.items()})(**fields))
    is_winograds = "winograd" in op.select(AVX2.kernels, call)[0].symbol
    ctypes.c_int.in_dll(library, "is_winograds").value = is_winograds
    (kernel,) = (each for each in own_kernels(name) if each.op == op.name)
    planner = library[f"{kernel.symbol}_plan"]
    planner.restype = Plan
    plan = planner(params)
    assert kernel.scratch(call) == (plan.scratch_bytes if plan.items >= 0 else None)
    if plan.items < 0:
        return []
    for cuts in ([0, plan.items], [0, plan.items // 3, plan.items // 2, plan.items]):
        memory.fill_(85)
        # Last part first, so that a store into the next part's results shows.
        for begin, end in reversed(list(itertools.pairwise(cuts))):
            scratch = torch.full((plan.scratch_bytes + GUARD,), 85, dtype=torch.int8)
            library[kernel.symbol](params, begin, end, ctypes.c_void_p(scratch.data_ptr()))
            assert (scratch[-GUARD:] == 85).all()
        torch.testing.assert_close(call["out"], expected, rtol=0, atol=0, equal_nan=True)
        assert (memory[-GUARD:] == 85).all()
    return [kernel.symbol]


@pytest.mark.slow
@pytest.mark.parametrize("op", ["conv", "linear", "float_conv"])
def test_kernels_match_the_reference(library, op):
    ran = set()

    @given(arguments=strategies.STRATEGIES[op])
    def sweep(arguments):
        ran.update(*(run(library, name, OPS[op], arguments) for name in SETS))

    sweep()
    assert ran == {f"sw_{op}_{TARGETS[name].identifier}" for name in SETS}


def linear(x, weight, factor):
    multiplier, shift = fixed_points(torch.full((len(weight),), factor).double())
    return {
        **{"x": x, "x_zero_point": 0, "weight": weight, "multiplier": multiplier, "shift": shift},
        **{"bias": torch.arange(len(weight)).int() * 99, "out_zero_point": 0},
        **{"low": torch.iinfo(x.dtype).min, "high": torch.iinfo(x.dtype).max},
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("dtype", [torch.int8, torch.int16])
def test_every_shape_of_tile_is_exact(library, name, dtype):
    torch.manual_seed(0)
    most = torch.iinfo(dtype).max
    for channels, rows in itertools.product((9, 24, 32, 40, 57, 72, 130), (8, 11, 55)):
        x = torch.randint(-most, most, (rows, channels % 11 + 3), dtype=dtype)
        weight = torch.randint(-127, 128, (channels, x.shape[1]), dtype=torch.int8)
        assert run(library, name, OPS["linear"], linear(x, weight, 2.0**-9))


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_a_sum_is_exact_though_its_unsigned_products_overflow(library, name):
    weight = torch.tensor([-127, 127] * 8).char()[:, None].repeat(1, 100_000)
    x = torch.tensor([-128, 127] * 4).char()[:, None].repeat(1, 100_000)
    assert run(library, name, OPS["linear"], linear(x, weight, 2.0**-24))


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_float_rows_of_any_range_are_exact_across_bands_and_panels(library, name):
    x = torch.randn(1, 150, 37)
    x[0, 1], x[0, 2], x[0, 3] = x[0, 1].abs(), -x[0, 2].abs(), 0
    x[0, 4:7, 5] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    weight = torch.randint(-127, 128, (130, 37), dtype=torch.int8)
    lists = ("stride", "dilation", "input_dilation", "before", "after")
    arguments = {"x": x, "weight": weight, "scales": torch.rand(130), "bias": torch.randn(130)}
    arguments |= {each: [] for each in lists} | {"groups": 1}
    assert run(library, name, OPS["float_conv"], arguments)


@on_x86
@pytest.mark.slow
def test_a_compiler_that_lacks_the_sets_builds_kernels_that_decline(tmp_path):
    flags = (*AVX2.host.flags, "-Wall", "-Wextra", "-Werror")
    older = lambda text: text.replace("__has_include(<", "__has_include(<no_")  # noqa: E731
    library = ctypes.CDLL(str(build(tmp_path, SETS, *flags, edit=older)))
    for name in SETS:
        planner = library[f"sw_conv_{TARGETS[name].identifier}_plan"]
        planner.restype = Plan
        assert planner(None).items < 0


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("avx512", "vpmaddwd.*zmm"),
        ("avx-vnni", "{vex}.vpdpbusd.*ymm"),
        ("avx512-vnni", "vpdpbusd.*zmm"),
    ],
)
def test_the_real_instructions_compile(tmp_path, name, instruction):
    flags = (*AVX2.host.flags, "-O3", "-Wall", "-Wextra", "-Werror", "-save-temps")
    build(tmp_path, [name], *flags)
    assert re.search(instruction, "".join(path.read_text() for path in tmp_path.glob("*.s")))


@on_x86
def test_c_and_python_agree_on_what_this_cpu_has(tmp_path):
    command = [*find_compiler(), "-x", "c", "-shared", "-fPIC", AVX2.host.probe, "-o", "cpu.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    probes = ctypes.CDLL(str(tmp_path / "cpu.so"))
    for target in (AVX2, *map(TARGETS.get, SETS)):
        assert bool(probes[f"sw_cpu_has_{target.identifier}"]()) == target.host.is_present()
