import re

import pytest
import torch

import stagewise.compiler as sw
from runtime_tests.backends.firmware.devices import require
from runtime_tests.support import assert_identical
from stagewise.backends import set_threads
from stagewise.tools.bench import workloads
from stagewise.tools.bench.__main__ import main
from stagewise.tools.bench.resnet import ResNet18
from stagewise.tools.measure import sqnr


def test_the_bench_prints_both_flows_and_their_ratios(capsys):
    main(["--models", "ad", "--seconds", "0", "--threads", "2", "--targets", "host"])
    rows = capsys.readouterr().out.splitlines()[-3:]
    figures = r"( +[\d,.]+){4} *"
    assert re.fullmatch(rf"ad\* +Stagewise{figures}", rows[0])
    assert re.fullmatch(rf"ad\* +XNNPACK{figures}", rows[1])
    assert re.fullmatch(r"ad\* +our lead +[\d.]+x +[+-][\d.]+ +[\d.]+x +[\d.]+x *", rows[2])


def test_the_bench_prints_a_devices_counts(capsys):
    require("cortex-m4")
    main(["--models", "ad", "--targets", "cortex-m4"])
    printed = capsys.readouterr().out
    assert "not cycles" in printed
    assert re.search(r"cortex-m4 +ad +[\d,]+ +570,442 +[\d.]+x( +[\d,]+){4}", printed)


def test_a_folder_without_the_models_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--models", "kws"])
    assert "has no kws.safetensors" in capsys.readouterr().err


@pytest.mark.parametrize("name", workloads.NAMES)
def test_the_networks_are_integer_and_exact_everywhere(name):
    if name == "resnet18":
        model, data = ResNet18().eval(), torch.randn(9, 3, 64, 64)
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
