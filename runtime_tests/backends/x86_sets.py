"""Runs the kernels of every x86 set on any CPU. SIMDe stands in for a set that it lacks."""

import ctypes
import functools
import itertools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch

from runtime_tests.backends import strategies
from runtime_tests.backends.single_call import single_call
from runtime_tests.support import missing
from stagewise.backends.kernels import Sources
from stagewise.backends.runtime import kernel_overrides
from stagewise.backends.runtime.build import EXACT_FLOATS, find_compiler
from stagewise.backends.targets import TARGETS

SETS = ["avx512", "avx-vnni", "avx512-vnni"]
GUARD = 512


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Ints = struct(count=ctypes.c_int32, at=ctypes.c_int32 * 8)
Floats = struct(count=ctypes.c_int32, at=ctypes.c_float * 8)
Tensor = struct(data=ctypes.c_void_p, shape=Ints, element_bytes=ctypes.c_int16, last=ctypes.c_int16)
Plan = struct(items=ctypes.c_int32, cost=ctypes.c_int64, scratch_bytes=ctypes.c_int64)


def in_c(value, kind="Tensor", is_list=False):
    if kind == "Tensor" and value is None:
        return Tensor()
    if kind == "Tensor":
        shape = in_c(value.shape, "int", True)
        return Tensor(value.data_ptr(), shape, value.element_size(), not value.is_contiguous())
    if is_list:
        return (Floats if kind == "float" else Ints)(len(value), tuple(value))
    return (ctypes.c_float if kind == "float" else ctypes.c_int32)(value)


def own_kernels(name, ops=None):
    target = TARGETS[name]
    own = (each for each in target.kernels if each.symbol.endswith(target.identifier))
    return [each for each in own if ops is None or each.op in ops]


def write_sources(folder, kernels):
    sources = Sources(kernels)
    sources.add_symbols(each.symbol for each in kernels)
    for name, text in sources.files.items():
        (folder / name).write_text(text)
    return [name for name in sources.files if name.endswith(".c")]


def compile_c(folder, *arguments):
    result = subprocess.run([*find_compiler(), *arguments], cwd=folder, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[-4000:]


@functools.cache
def library(name, *ops):
    """Of one set's own kernels for these ops."""
    host = TARGETS[name].host
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(os.cpu_count()) as pool:
        files = write_sources(folder := Path(directory), own_kernels(name, ops))
        flags = ["-x", "c", "-std=c99", "-fPIC", "-Werror=implicit-function-declaration"]
        flags += [*EXACT_FLOATS, *(("-O3", *host.flags) if host.is_present() else _emulate(folder))]
        list(pool.map(lambda file: compile_c(folder, *flags, "-c", file), files))
        compile_c(folder, "-shared", "-Wl,--no-undefined", *folder.glob("*.o"), "-o", "set.so")
        return ctypes.CDLL(str(folder / "set.so"))


def _emulate(folder):
    """Returns the flags."""
    if not Path("/usr/include/simde").is_dir():
        missing("SIMDe is missing (on Debian: apt-get install libsimde-dev)")
    # Unrolled and inlined, the emulation takes minutes to compile.
    for path in folder.iterdir():
        text = path.read_text().replace("__attribute__((always_inline))", "")
        path.write_text(text.replace("_Pragma(", "NO_PRAGMA("))
    (folder / "immintrin.h").write_text(Path(__file__).with_name("simde.h").read_text())
    return "-O1", "-Wno-psabi", "-I.", "-DSW_INTRINSICS", "-DNO_PRAGMA(text)="


def guarded(count, dtype=torch.int8):
    return torch.full((count + GUARD,), 85, dtype=dtype)


def is_intact(memory):
    return bool((memory[-GUARD:] == 85).all())


def run(library, name, op, arguments, layout=TARGETS["avx2"], **changes):
    """Checks each of the set's own kernels that takes the call, and returns their symbols.
    `changes` are to the arguments of a float op's kernel."""
    logical = op.logical.overload(*strategies.in_order(op.logical, arguments))
    packed, expected = strategies.kernel_call(op, arguments, logical, layout)
    if not expected.numel():
        return []
    packed, limits = packed | changes, {"rtol": 0, "atol": 0}
    if op.keeps_float:
        # Over int8 weights, the portable kernel gives the same bits. Others fuse their products.
        if packed.get("scales") is None or packed.get("activation"):
            limits = {"rtol": 1e-4, "atol": 5e-5}
        with kernel_overrides(portable=True):
            expected = single_call(op.name, strategies.in_order(op.kernel, packed), expected)()
    memory = guarded(expected.numel(), expected.dtype)
    call = packed | {"out": memory[:-GUARD].view(expected.shape)}
    fields = {x.name: in_c(call[x.name], x.kind, x.is_list) for x in op.kernel.parameters}
    fields["out"] = in_c(call["out"])
    params = ctypes.byref(struct(**{x: type(value) for x, value in fields.items()})(**fields))
    if torch.is_tensor(x := call.get("x")):
        call["x"] = SimpleNamespace(shape=x.shape, dtype=x.dtype, channels_last=fields["x"].last)
    is_wide = op.weights.widens and op.weights.is_wide(call["weight"].dtype)
    ran = []
    for kernel in (x for x in own_kernels(name, [op.name]) if x.wide_weights or not is_wide):
        planner = library[f"{kernel.symbol}_plan"]
        planner.restype = Plan
        plan = planner(params)
        assert kernel.scratch(call) == (plan.scratch_bytes if plan.items >= 0 else None)
        if plan.items < 0:
            continue
        ran.append(kernel.symbol)
        caches = [_cache(library, kernel, params)] if kernel.caches else []
        for cuts in ([0, plan.items], [0, plan.items // 3, plan.items // 2, plan.items]):
            memory.fill_(85)
            # Last part first, so that a store into the next part's results shows.
            for begin, end in reversed(list(itertools.pairwise(cuts))):
                scratch = guarded(plan.scratch_bytes)
                inputs = (*map(_pointer, caches), begin, end, _pointer(scratch))
                if begin < end:
                    library[kernel.symbol](params, *inputs)
                assert is_intact(scratch)
            torch.testing.assert_close(call["out"], expected, **limits, equal_nan=True)
            assert is_intact(memory)
    return ran


def _pointer(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def _cache(library, kernel, params):
    fill = library[f"{kernel.symbol}_cache"]
    fill.restype = ctypes.c_int64
    fill(params, _pointer(cache := guarded(fill(params, None))))
    assert is_intact(cache)
    return cache
