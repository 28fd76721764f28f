"""The x86 sets beyond AVX2, on any CPU."""

import ctypes
import platform
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime_tests.backends import strategies, x86_sets
from runtime_tests.backends.x86_sets import SETS, compile_c, own_kernels, write_sources
from stagewise.backends.ops import OPS
from stagewise.backends.targets import TARGETS

AVX2 = TARGETS["avx2"]
on_x86 = pytest.mark.skipif(
    not re.fullmatch(AVX2.host.machines, platform.machine()), reason="it needs an x86 compiler"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize(
    "ops",
    [
        ("conv", "linear"),
        ("quantize", "dequantize", "table"),
        ("add", "mul"),
        ("avg_pool", "max_pool", "reduce"),
    ],
    ids="-".join,
)
def test_kernels_match_the_reference(name, ops):
    library, ran = x86_sets.library(name, *ops), set()

    @given(data=st.data())
    def sweep(op, data):
        arguments = data.draw(strategies.STRATEGIES[op])
        layout = TARGETS[data.draw(st.sampled_from(["avx2", "portable", "neon", "hexagon"]))]
        ran.update(x86_sets.run(library, name, OPS[op], arguments, layout))

    for op in ops:
        sweep(op)
    assert ran >= {x.symbol for x in own_kernels(name, ops) if x.source.stem in ops}


def assembly(folder, name, source, *flags):
    flags = (*TARGETS[name].host.flags, "-O3", "-Wall", "-Wextra", "-Werror", *flags)
    compile_c(folder, "-x", "c", "-std=c99", *flags, "-S", source, "-o", "out.s")
    return (folder / "out.s").read_text()


@on_x86
@pytest.mark.parametrize("name", ["avx2", *SETS])
def test_the_assembly_is_what_the_emulated_intrinsics_compile_to(tmp_path, name):
    write_sources(tmp_path, [x for x in TARGETS[name].kernels if x.op == "conv"])
    (tmp_path / "steps.c").write_text(f"""
        #include "{TARGETS[name].identifier}.h"
        sw_vector quads(sw_vector a, sw_vector b, sw_vector c) {{ return sw_dot_quads(a, b, c); }}
        sw_vector pairs(sw_vector a, sw_vector b, sw_vector c) {{ return sw_dot_pairs(a, b, c); }}
        sw_vector masked(sw_vector a, const sw_vector *b) {{ return sw_xor_with(a, b); }}
    """)

    def instructions(*flags):
        text = assembly(tmp_path, name, "steps.c", *flags)
        found = re.findall(r"\b(vpdp|vpmadd|vpadd|vp?xor)(\w*)\s+(.*)", text)
        # Only the products of bytes care about the order of their operands.
        return [(x, y, z) if "bus" in y else x.removeprefix("v").lstrip("p") for x, y, z in found]

    assert instructions() == instructions("-DSW_INTRINSICS") != []


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "product", "count"),
    [
        ("avx2", "vpmaddubsw", 20),
        ("avx512", "vpmaddubsw", 24),
        ("avx-vnni", "vpdpbusd", 24),
        ("avx512-vnni", "vpdpbusd", 48),
    ],
)
def test_the_largest_tile_keeps_its_sums_in_registers(tmp_path, name, product, count):
    write_sources(tmp_path, [x for x in TARGETS[name].kernels if x.op == "conv"])
    text = assembly(tmp_path, name, f"conv_{TARGETS[name].identifier}.c")
    blocks = re.finditer(r"^(\.L\w+):(?:(?!^\.L).)*?\bj\w+\s+\1$", text, re.DOTALL | re.MULTILINE)
    loops = [each[0] for each in blocks if each[0].count(product) == count]
    assert loops
    assert not any(re.search(r"\(%r[sb]p\).*mm|mm.*\(%r[sb]p\)", each) for each in loops)


@on_x86
def test_c_and_python_agree_on_what_this_cpu_has(tmp_path):
    compile_c(tmp_path, "-x", "c", "-shared", "-fPIC", AVX2.host.probe, "-o", "cpu.so")
    probes = ctypes.CDLL(str(tmp_path / "cpu.so"))
    for target in (AVX2, *map(TARGETS.get, SETS)):
        assert bool(probes[f"sw_cpu_has_{target.identifier}"]()) == target.host.is_present()
