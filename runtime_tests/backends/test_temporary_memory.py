"""Programs in a C++ application whose temporary pool has a fixed size."""

import subprocess

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.cpp_programs import build_runner
from runtime_tests.support import Apply, assert_identical, normal, plain, run_stages, trained
from stagewise.backends.runtime import KernelRun
from stagewise.backends.targets import resolve_target


@pytest.fixture(scope="module")
def in_pool(tmp_path_factory, at_most_avx2):
    """Runs a program and checks its result. Gives each kernel's run, or else the error log."""
    build_runner("pool_runner.cpp", folder := tmp_path_factory.mktemp("pool"))

    def run_program(program, pool_bytes, assert_same=assert_identical):
        x = torch.randn(program.inputs[0].shape)
        program.save(folder / "model.pte")
        x.numpy().tofile(folder / "in")
        command = ["./runner", "model.pte", "in", "out", str(pool_bytes)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            assert result.returncode == 1
            return result.stderr
        output = torch.frombuffer(bytearray((folder / "out").read_bytes()), dtype=torch.float32)
        assert_same(output, program(x).flatten())
        lines = map(str.split, result.stdout.splitlines())
        return {kernel: KernelRun(kernel, *map(int, counts)) for kernel, *counts in lines}

    return run_program


def test_a_smaller_pool_means_a_plainer_kernel(in_pool):
    if resolve_target("host").name != "avx2":
        pytest.skip("this CPU has no AVX2")
    layer = trained(nn.Conv2d(512, 64, 3, padding=1))
    program = run_stages(layer, normal((1, 512, 14, 14)), count=1).program
    pool = program.report.temporary_bytes
    for kernel in ("sw_conv_winograd_avx2", "sw_conv_avx2", "sw_conv_portable"):
        ran = in_pool(program, pool)[kernel]
        assert ran.threads == 4
        pool = ran.scratch_bytes - 1
    assert "Give it report.temporary_bytes" in in_pool(program, pool)


def test_attention_over_many_keys_runs_in_the_stock_runners_pool(in_pool):
    def attend(m, x):
        return torch.nn.functional.scaled_dot_product_attention(m.query(x[:, :2]), x, x)

    model = Apply(attend, query=trained(nn.Linear(64, 64)))
    program = sw.compile(model, (torch.randn(1, 2500, 64),), sw.Quantizer("fp16_dynamic"))
    assert "sw_float_attention_portable" in in_pool(program, 2**20, torch.testing.assert_close)


CASES = {
    "copies of overlapped inputs": (nn.Sigmoid(), "int8", "cortex-m4"),
    "a kernel of ExecuTorch's": (plain(lambda x: x.flatten().topk(3).values), "float", "host"),
    "softmax": (plain(lambda x: x.flatten().softmax(0)), "int8", "host"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_reported_pool_is_enough_and_half_of_it_is_not(name, in_pool):
    model, scheme, target = CASES[name]
    sample, quantizer = normal((1, 8, 16, 16)), sw.Quantizer(scheme)
    program = run_stages(model.eval(), sample, quantizer, count=1, target=target).program
    needed = sw.Program(program.buffer).report.temporary_bytes
    assert isinstance(in_pool(program, needed), dict)
    assert "alloc" in in_pool(program, needed // 2)


@pytest.mark.parametrize(("layer", "needed"), [(nn.Linear(4, 4), 1024), (nn.ReLU(), 0)])
def test_a_small_pool_still_lets_the_method_load(layer, needed, in_pool):
    program = run_stages(trained(layer), normal((1, 4)), count=1).program
    assert program.report.temporary_bytes == needed
    assert isinstance(in_pool(program, needed), dict)
