import dataclasses
import re
import sys

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import require
from runtime_tests.support import assert_identical
from stagewise.backends import set_threads
from stagewise.tools.bench import cases, litert, networks, peak, scaling, timing, workloads
from stagewise.tools.bench.__main__ import main
from stagewise.tools.bench.mobilenet import mobilenet_v2
from stagewise.tools.bench.resnet import ResNet18
from stagewise.tools.noise import sqnr


@pytest.fixture(autouse=True)
def restore_torchs_threads():
    yield
    torch.set_num_threads(1)


@pytest.fixture
def small_model(monkeypatch):
    """One convolution stands in for each of the benchmark's models."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()).eval()
    data = torch.randn(2, 32, 3, 8, 8)
    monkeypatch.setattr(workloads, "load", lambda name, _: workloads.Workload(name, model, *data))
    monkeypatch.setattr(timing, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(networks, "_warm_up", lambda flows: None)


def host_bench(capsys, *arguments):
    main(["--models", "kws", "--seconds", "0", "--targets", "host", *arguments])
    return capsys.readouterr().out


@pytest.mark.slow
def test_the_bench_prints_every_flow_at_each_thread_count(small_model, capsys):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    printed = host_bench(capsys, "--threads", "1", "2", "--skip", "correct_biases")
    notes, *tables = printed.split("Threads: ")
    assert "int8 channels-last" in notes and "softmax" in notes and "correct_biases" in notes
    assert re.match(r"CPU: .+\. Stagewise's kernels: [\w-]+\.", notes)
    assert [table[0] for table in tables] == ["1", "2"]
    share = r" +\d+ %" if peak.loop() else ""
    accuracy = r" +([\d.]+|inf) +[\d,]+ +[\d.]+\n"
    for table in tables:
        for flow in ("Stagewise", "Stagewise, skip"):
            speed = r" +[\d,.]+ +[\d.]+x +[\d.]+x +[\d,.]+ +[\d.]+x"
            assert re.search(rf"kws +{flow}{speed}{share}{accuracy}", table)
            assert re.search(rf"{flow} runs [\d.]+x as fast, and compiles [\d.]+x", table)
        for flow in ("XNNPACK int8", "XNNPACK fp32", "ONNX Runtime int8"):
            row = re.search(rf"kws +{flow}(?: +[\d,.]+(?: +fastest)?){{2}}{accuracy}", table)
            assert float(row[1]) > 5
        assert re.search(r"kws +LiteRT int8 +absent", table)
        assert len(re.findall(r"\d +fastest", table)) == 2
        assert len(re.findall(r"[\d.]+x as fast from Python, and [\d.]+x without", table)) == 2


def test_a_peer_that_is_not_installed_is_skipped(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    names = [flow.name for flow in networks.choose_flows(())]
    assert names == ["Stagewise", "XNNPACK int8", "XNNPACK fp32"]
    printed = capsys.readouterr().out
    assert "pip install onnxruntime onnx" in printed and "pip install ai-edge-litert" in printed


def test_litert_takes_only_a_published_file(tmp_path):
    workload = dataclasses.replace(workloads.load("ad", None), folder=tmp_path)
    assert litert.FLOW.build(workload) is None
    (tmp_path / "ad_int8.tflite").write_bytes(b"published")
    assert litert.FLOW.build(workload) == b"published"


def test_scaling_has_ten_times_the_layers_and_the_samples(monkeypatch, capsys):
    monkeypatch.setattr(scaling, "LAYERS", 1)
    monkeypatch.setattr(scaling, "SAMPLES", 8)
    main(["--scaling"])
    rows = [row.split() for row in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[:2] for row in rows] == [["1", "8"], ["10", "8"], ["1", "80"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--threads", "1", "0"], "at least 1"), (["--skip", "nothing"], "optional rewrites are")],
)
def test_a_bad_option_is_refused_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_mobilenets_activations_neither_die_nor_explode():
    x, *_ = images = torch.randn(2, 4, 3, 96, 96)
    for layer in mobilenet_v2(images[1])[:-3]:
        x = layer(x)
        assert 0.3 < x.std() < 4 and x.std((0, 2, 3)).min() > 0.05


def test_the_bench_prints_a_devices_counts(capsys):
    require("cortex-m4")
    assert main(["--models", "ad", "--targets", "cortex-m4"]) == 0
    printed = capsys.readouterr().out
    cycles, instructions = re.search(r"\n  ad +([\d,]+) +([\d,]+)( +[\d,]+){4}\n", printed).group(
        1, 2
    )
    assert int(cycles.replace(",", "")) > int(instructions.replace(",", "")) > 100_000
    assert "5 flash wait states" in printed and re.search(r"Plumerai.* 486,000\n", printed)
    assert "peer's cycles" not in printed and "pass --cmsis-nn FOLDER" in printed


def test_a_model_that_loses_channels_is_also_run_whole(monkeypatch):
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4)).eval()
    data = torch.randn(2, 32, 8)
    monkeypatch.setattr(workloads, "load", lambda name, _: workloads.Workload(name, model, *data))
    with torch.no_grad():
        model[2].weight[:, :16] = 0
    pruned, whole = cases.Cases(None, {}).of("ad")
    assert not pruned.skip and whole.skip == ["remove_constant_channels"] and whole.is_variant


def test_a_folder_without_the_models_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--models", "kws"])
    assert "has no kws.safetensors" in capsys.readouterr().err


@pytest.mark.parametrize("name", workloads.NAMES)
@pytest.mark.slow
def test_the_networks_are_integer_and_exact_everywhere(name):
    if name == "resnet18":
        model, data = ResNet18().eval(), torch.randn(9, 3, 64, 64)
    elif name == "mobilenet_v2":
        data = torch.randn(9, 3, 64, 64)
        model = mobilenet_v2(data)
    else:
        workload = workloads.load(name, None)
        model, data = workload.model, workload.calibration[:9]
    fused, x = sw.quantize_pt2(model, (data[:1],), calibration=data), data[:1]
    expected = fused(x)
    assert sqnr(model(x), expected) > 15
    for target in ("host", "portable"):
        lowered = sw.lower(fused, target=target, strict=True)
        assert_identical(lowered(x), expected)
        for threads in (1, 2):
            set_threads(threads)
            assert_identical(sw.serialize(lowered)(x), expected)
