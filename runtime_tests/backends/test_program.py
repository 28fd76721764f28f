import copy
import importlib.metadata
import io
import json
import os
import pickle
import random
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from executorch.runtime import Runtime

import stagewise.backends
import stagewise.compiler as sw
import stagewise.tools
from runtime_tests.backends.firmware.devices import require
from runtime_tests.support import (
    NET_INPUT,
    Net,
    assert_identical,
    normal,
    plain,
    run_stages,
    trained,
)
from stagewise.backends import register_kernels
from stagewise.backends.format import manifest
from stagewise.backends.support import executorch_private
from stagewise.backends.support.errors import StagewiseError


@pytest.fixture(scope="module")
def stages():
    torch.manual_seed(0)
    return run_stages(trained(Net()), normal(NET_INPUT))


@pytest.fixture
def saved(stages, tmp_path):
    stages.program.save(tmp_path / "net.pte")
    return tmp_path / "net.pte"


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_loaded_program_is_the_saved_one(stages, saved):
    loaded, x = sw.Program.load(saved), torch.randn(NET_INPUT)
    assert saved.read_bytes() == loaded.buffer == stages.program.buffer
    assert (loaded.inputs, loaded.outputs) == (stages.program.inputs, stages.program.outputs)
    assert loaded.report == stages.lowered.report
    assert_identical(loaded(x), stages.fused(x))
    assert_identical(pickle.loads(pickle.dumps(loaded))(x), stages.fused(x))


@pytest.mark.parametrize(("name", "load"), [("program", sw.Program.load), ("fused", sw.load)])
def test_file_objects(stages, name, load, tmp_path):
    result, x, memory = getattr(stages, name), torch.randn(NET_INPUT), io.BytesIO()
    result.save(memory)
    with (tmp_path / "both").open("w+b") as file:
        file.write(b"a header")
        result.save(file)
        file.seek(len(b"a header"))
        for each in (file, io.BytesIO(memory.getvalue())):
            assert_identical(load(each)(x), stages.fused(x))
    with pytest.raises(sw.ProgramError, match=r"cannot save .*both: .*closed file"):
        result.save(file)
    for function in (result.save, load):
        with pytest.raises(sw.ProgramError, match="binary mode, but got StringIO"):
            function(io.StringIO())


def test_an_op_that_is_not_registered_is_named(stages, tmp_path):
    require("cortex-m4")
    data = sw.serialize(sw.lower(stages.fused, target="cortex-m4")).buffer
    for old in (b'"max_pool"', b"::max_pool"):
        data = data.replace(old, old.replace(b"max", b"odd"))
    program, x = sw.Program(manifest.seal(data[:-48])), torch.randn(NET_INPUT)
    stages.fused.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "odd.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"max_pool", b"odd_pool"))
    for use in (
        lambda: program(x),
        lambda: program.bundle(tmp_path),
        lambda: program.emulate(x),
        lambda: stagewise.tools.compare(stages.fused, program, x),
        lambda: sw.load(tmp_path / "odd.pt2"),
    ):
        with pytest.raises(sw.ProgramError, match=r"odd_pool, which is not registered.*import"):
            use()


def test_inputs_may_have_the_names_of_emulates_options():
    class Model(torch.nn.Module):
        def forward(self, compiler, *, time_limit):
            return compiler - time_limit

    require("cortex-m4")
    a, b = torch.randn(2, 1, 8)
    kwargs, sample = {"time_limit": b}, {"compiler": a, "time_limit": b}
    program = sw.compile(
        Model().eval(), (a,), kwargs=kwargs, calibration=[sample], target="cortex-m4"
    )
    for result in (
        program.emulate(**sample),
        program.emulate(a, compiler=None, **kwargs),
        program.emulator(time_limit=60)(**sample),
    ):
        assert_identical(result.outputs, program(**sample))
    with pytest.raises(sw.ProgramError, match="absent-cc"):
        program.emulate(a, compiler="absent-cc", **kwargs)


def test_each_package_has_the_version():
    versions = {each.__version__ for each in (sw, stagewise.backends, stagewise.tools)}
    assert versions == {importlib.metadata.version("stagewise")}


def test_inputs_outputs_and_report(stages):
    (x,), (y,), report = stages.program.inputs, stages.program.outputs, stages.program.report
    assert (x.name, x.shape, x.dtype, x.scale) == ("x", NET_INPUT, torch.float32, None)
    assert (y.shape, y.dtype) == ((1, 5), torch.float32)
    assert report.macs == 64 * 8 * 9 * (3 + 8 + 8) + 128 * 5
    assert report.arena_bytes == 3 * 8 * 64
    assert 8 * 9 * 19 + 128 * 5 < report.weight_bytes < len(stages.program.buffer)
    with pytest.raises(sw.ProgramError, match="not quantized"):
        x.quantize(torch.zeros(NET_INPUT))


def test_the_manifest_names_each_instructions_layer(stages):
    loaded = Runtime.get().load_program(stages.program.buffer)
    data = json.loads(loaded.load_method(manifest.METHOD).execute([])[0])
    forward = executorch_private.read_pte(stages.program.buffer).program.execution_plan[0]
    names = [forward.operators[i.instr_args.op_index].name for i in forward.chains[0].instructions]
    layers = [
        (name.removeprefix("stagewise::"), path)
        for name, (path, _, source) in zip(names, data["layers"], strict=True)
        if source.startswith("support.py:") and name not in ("stagewise::add", "stagewise::permute")
    ]
    assert data["format_version"] == 2
    assert data["ops"] == sorted({name.removeprefix("stagewise::") for name in names})
    assert data["ops"] == sorted({name.removeprefix("stagewise::") for name in names})
    assert layers == [
        *(("conv", "stem.0"), ("conv", "blocks.0"), ("conv", "blocks.1")),
        *(("max_pool", "pool"), ("linear", "head"), ("dequantize", "head")),
    ]


@pytest.mark.slow
def test_the_stock_runtime_runs_the_file_in_a_new_process(stages, saved):
    x = torch.linspace(-2, 2, 192).reshape(NET_INPUT)
    script = """
import sys, warnings, torch
warnings.filterwarnings("ignore", "This API is experimental")
from stagewise.backends import register_kernels
from executorch.runtime import Runtime
register_kernels()
register_kernels()
program = Runtime.get().load_program(sys.argv[1])
x = torch.linspace(-2, 2, 192).reshape(1, 3, 8, 8)
print(program.load_method("forward").execute([x])[0].tolist())
assert "stagewise.compiler" not in sys.modules
"""
    result = python(script, saved)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout) == stages.fused(x).tolist()


@pytest.mark.slow
def test_without_a_compiler_a_file_is_written_but_cannot_run(tmp_path):
    script = """
import sys, torch, stagewise.compiler as sw
x = torch.randn(1, 4)
sw.compile(torch.nn.Linear(4, 2).eval(), (x,), calibration=[x]).save(sys.argv[1])
try:
    sw.Program.load(sys.argv[1])(x)
except sw.ProgramError as error:
    print(error)
"""
    result = python(script, tmp_path / "a.pte", PATH=str(tmp_path), CXX="")
    assert (result.returncode, result.stderr) == (0, "")
    assert "needs a C++ compiler" in result.stdout


def test_a_failing_compiler_is_reported(monkeypatch):
    from stagewise.backends.runtime.build import cached_library

    monkeypatch.setenv("CXX", "false")
    with pytest.raises(sw.ProgramError, match="could not build"):
        cached_library()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: b"not a model at all", "not a .pte"),
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], "corrupted"),
        (
            lambda data: manifest.seal(data[:-48].replace(b'_version":2', b'_version":7')),
            "version 7",
        ),
        (lambda data: manifest.seal(data[:-48].replace(b'"target"', b'"tarxet"')), "manifest"),
    ],
)
def test_a_bad_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(sw.ProgramError, match=f"net.pte.*{message}"):
        sw.Program.load(saved)


def corrupted(data, rng):
    at, length = rng.randrange(len(data)), rng.randint(1, 64)
    return rng.choice(
        [
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:at] + rng.randbytes(length) + data[at + length :],
            data[:at] + bytes(length) + data[at + length :],
            data[:at] + rng.randbytes(length) + data[at:],
            data[:at] + data[at + length :],
            data[:at],
            data + data[at:],
        ]
    )


def test_no_corruption_reaches_native_code(saved, monkeypatch):
    whole, rng = saved.read_bytes(), random.Random(0)
    monkeypatch.setattr(
        executorch_private, "runtime", lambda: pytest.fail("the runtime saw the file")
    )
    files = {corrupted(whole, rng) for _ in range(1200)} - {whole}
    assert len(files) > 1000
    # And each byte of the header and of the trailer.
    for at in (*range(64), *range(len(whole) - 64, len(whole))):
        files.add(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
    for data in files:
        saved.write_bytes(data)
        with pytest.raises(sw.ProgramError):
            sw.Program.load(saved)


def test_another_compilers_file_is_refused(stages, saved):
    stock = executorch_private.write_pte(copy.deepcopy(stages.lowered.emitted.file))
    for data, message in ((stock, "did not write it"), (manifest.seal(stock), "manifest")):
        saved.write_bytes(data)
        with pytest.raises(sw.ProgramError, match=message):
            sw.Program.load(saved)


def test_saving_follows_a_link_and_replaces_no_pipe(stages, tmp_path):
    (tmp_path / "link").symlink_to("real")
    stages.program.save(tmp_path / "link")
    assert (tmp_path / "real").read_bytes() == stages.program.buffer
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        stages.program.save(tmp_path / "pipe")
        assert reader.read() == stages.program.buffer


def test_missing_paths(stages, tmp_path):
    with pytest.raises(sw.ProgramError, match="No such file"):
        sw.Program.load(tmp_path / "absent.pte")
    with pytest.raises(sw.ProgramError, match="No such file"):
        stages.program.save(tmp_path / "absent" / "net.pte")


@pytest.mark.parametrize("stage", ["program", "fused"])
@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(28, "No space left"), StagewiseError),
        (KeyboardInterrupt("No space"), KeyboardInterrupt),
    ],
)
def test_a_failed_save_keeps_the_earlier_file(stages, stage, error, raised, saved, monkeypatch):
    def full(descriptor):
        raise error

    saved.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(raised, match="No space"):
        getattr(stages, stage).save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("stage", ["decomposed", "fused", "program"])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((torch.zeros(1, 3, 8, 9),), r"x must be float32\[1, 3, 8, 8\].*\[1, 3, 8, 9\]"),
        ((torch.zeros(3, 8, 8),), "shape"),
        ((torch.zeros(NET_INPUT).double(),), "dtype float32, but has float64"),
        ((), r"takes 1 input \(x\), but got 0"),
        ((torch.zeros(NET_INPUT),) * 2, "but got 2"),
        (([1.0],), "must be a tensor"),
    ],
)
def test_a_bad_input_is_refused(stages, stage, inputs, message):
    with pytest.raises(sw.ProgramError, match=message):
        getattr(stages, stage)(*inputs)


def test_inputs_in_any_memory_order(stages):
    x = torch.randn(NET_INPUT)
    forms = (
        x.contiguous(memory_format=torch.channels_last),
        x.transpose(2, 3).contiguous().transpose(2, 3),
        x.repeat_interleave(2, -1)[..., ::2],
        x.clone().requires_grad_(),
        x.numpy(),
    )
    for form in forms:
        assert_identical(stages.program(form), stages.fused(x))
    assert_identical(stages.program(x=x), stages.fused(x))


def test_calls_from_several_threads_keep_their_results(stages):
    register_kernels()
    inputs = [torch.randn(NET_INPUT) for _ in range(32)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(stages.program, inputs))
    assert_identical(results, [stages.fused(x) for x in inputs])


def test_a_call_waits_for_one_that_is_running(stages):
    """The runtime holds the GIL today, which would hide a missing lock from the test above."""
    program, x, running = sw.Program(stages.program.buffer), torch.randn(NET_INPUT), []
    expected, forward = program(x), program._forward

    def slow(tensors):
        running.append(None)
        time.sleep(0.005)
        assert len(running) == 1
        running.pop()
        return forward(tensors)

    program._forward = slow
    with ThreadPoolExecutor(4) as pool:
        assert_identical(list(pool.map(program, [x] * 8)), [expected] * 8)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_100_000_calls_do_not_grow_memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    # A convolution takes scratch on each call.
    x = torch.randn(1, 2, 4, 4)
    program = sw.compile(torch.nn.Conv2d(2, 2, 3).eval(), (x,), calibration=[x])
    first = program(x)
    kept, before = first.clone(), resident()
    for _ in range(100_000):
        program(-x)
    # Under the smallest allocation for each call.
    assert resident() - before < 100_000 * 16
    assert_identical(first, kept)


def test_large_outputs_are_copies_of_their_own():
    model = plain(lambda x: (x * 2, x[:0], x.permute(0, 3, 1, 2) + 1, x > 0))
    x = torch.randn(1, 40, 40, 40)
    program = sw.compile(model, (x,), sw.Quantizer("float"))
    first, second = program(x), program(-x)
    assert_identical(first, model(x))
    assert_identical(second, model(-x))
