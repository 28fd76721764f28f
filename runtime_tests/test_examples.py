"""The scripts that users copy, and the code in the manual."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import stagewise.compiler as sw
from runtime_tests.backends.firmware import builds
from runtime_tests.backends.firmware.devices import require
from runtime_tests.op_table import PAGE, op_table
from stagewise.backends import register_kernels
from stagewise.compiler.listing import listing

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """In this process, since a new one spends most of its time importing torch."""

    def run(name, *arguments, returns_names=False):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        # The runtime logs as it starts, and pytest's sys.stderr gets past the filter for that.
        register_kernels()
        capfd.readouterr()
        names = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        printed = capfd.readouterr()
        assert printed.err == ""
        return (printed.out, names) if returns_names else printed.out

    return run


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


@pytest.mark.slow
def test_digits(tmp_path):
    """As `make demo` runs it."""
    command = [sys.executable, ROOT / "examples" / "digits.py"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    output = result.stdout
    scores = percentages(output)
    assert len(scores) == 7
    assert min(scores) > max(scores[0] - 1, 95)
    assert re.search(r"(?s)file +[\d,]+ bytes.*arena +[\d,]+ bytes.*Latency: \d+", output)


@pytest.mark.slow
def test_qat(run):
    with pytest.warns(sw.CompileWarning, match="inaccurate"):
        in_float, calibrated, trained = percentages(run("qat.py"))
    assert in_float - calibrated > 10
    assert trained - calibrated > 0.7 * (in_float - calibrated)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "emulate(" in page.read_text():
        require("cortex-m4")
    names = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text())), names)
    assert names["program"].report.float_ops == []
    if page.name == "tour.md":
        stages = ("decomposed", "annotated", "converted", "fused", "lowered")
        graphs = ("\n".join(line.text for line in listing(names[x].module)) for x in stages)
        printed = re.findall(r"(?s)```text\n(.*?)```", page.read_text())
        assert list(map(typed_ops, printed)) == list(map(typed_ops, graphs))


def typed_ops(graph):
    return re.findall(r": (\S+\[.*?\] = [\w.]+)\(", graph)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_manuals_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / file if file else page
        assert path.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles], anchor


def test_the_table_of_ops_is_current():
    assert op_table() in PAGE.read_text(), "run make record"


@pytest.mark.slow
def test_streaming(run):
    output = run("streaming.py")
    in_float, compiled = percentages(output)
    assert compiled > max(in_float - 3, 85)
    assert re.search("float ops +none", output)


@pytest.mark.slow
def test_pcm_to_keyword(run, tmp_path):
    require("cortex-m4")
    output, names = run("pcm_to_keyword.py", "firmware", returns_names=True)
    in_float, compiled = percentages(output)
    assert compiled > max(in_float - 2, 95)
    program, pcm = names["program"], names["pcm"][:1]
    assert program.report.exact and program.emulate(pcm).outputs == program(pcm)
    assert "keyword_run" in (tmp_path / "firmware/keyword.h").read_text()
    builds.check_self_test(builds.self_testing(program), builds.CLANG)


@pytest.mark.slow
def test_debugging(run, tmp_path):
    output = run("debugging.py")
    in_float, first, mended = percentages(output)[-3:]
    assert float(re.search(r"calibration data it has ([\d.]+) dB", output)[1]) > 30
    assert "Worst layer: hidden.0" in output and "Add data like these samples" in output
    assert 'class="inaccurate"' in (tmp_path / "report.html").read_text()
    assert first < in_float - 10 and mended > in_float - 1


@pytest.mark.slow
def test_encoder(run, tmp_path):
    """On a small model of the same class, so that the test needs no download."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "cat", "is", "on"]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path)
    output = run("encoder.py", tmp_path)
    assert float(re.search(r"([\d.]+) dB", output)[1]) > 30
