"""Floors, labels and metrics on the command line."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch import nn

import stagewise.compiler as sw
from stagewise.backends.support.errors import UsageError
from stagewise.tools import tuner
from stagewise.tools.cli import main
from stagewise.tools.data.finding import find_data
from stagewise.tools.data.labels import read_labels
from stagewise.tools.data.settings import Settings

SCRIPT = """
import numpy as np
import torch
from torch import nn

class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        names = "/a b/x=1[0]*", "it's?", "idle"
        self.parts = nn.ModuleDict({x: nn.Linear(8, 8, bias=False) for x in names})

    def forward(self, x, y):
        print("noise")
        first, second, idle = self.parts.values()
        return second(first(x)), idle(y)

def odd():
    torch.manual_seed(0)
    return Odd().eval(), (torch.zeros(1, 8), torch.zeros(1, 8))

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 3, bias=False)).eval(), (torch.zeros(4, 8),)

def right(program):
    print("noise")
    data = np.load("data.npz")
    scores = torch.cat([program(x) for x in torch.tensor(data["x"][:40]).split(4)])
    return (scores.argmax(1).numpy() == data["labels"][:40]).mean()

def raising(program):
    return 1 / 0

def of_two(program, data):
    return 0
"""
GIVEN = "m.py:build --calibration data.npz"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Half of the samples are too quiet for int8."""
    folder, names = tmp_path_factory.mktemp("case"), {}
    (folder / "m.py").write_text(SCRIPT)
    exec(SCRIPT, names)
    model, example = names["build"]()
    x = torch.randn(42, 8) * torch.tensor([1, 0.004]).repeat(21)[:, None]
    labels = model(x).argmax(1).numpy()
    np.savez(folder / "data.npz", x=x, labels=labels)
    np.savez(folder / "two.npz", x=x, y=torch.randn(42, 8))
    for name, wrong in {"short": labels[1:], "ones": labels + 1, "other": labels * 0}.items():
        np.savetxt(folder / f"{name}.txt", wrong)
    sw.decompose(model, example).save(folder / "float.pt2")
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        run.err = printed.err
        return (
            printed.err if status else json.loads(printed.out) if "--json" in line else printed.out
        )

    return run


def test_a_widened_quantizer_is_in_the_json_and_its_flags_can_be_pasted(command):
    line = "compile m.py:odd --calibration two.npz --json"
    facts = command(f"{line} --min-sqnr 25 --no-float -o a.pte")
    quantizer = facts["quantizer"]
    assert facts["sqnr"] >= 25 and quantizer["flags"] in command.err and quantizer["overrides"]
    assert "float" not in quantizer["flags"]
    assert "quantizer" not in command(f"{line} {quantizer['flags']} -o b.pte")
    assert Path("a.pte").read_bytes() == Path("b.pte").read_bytes()


@pytest.mark.slow
def test_any_path_survives_as_a_flag(command):
    overrides = {"parts./a b/x=1[0]*": "int16", "parts.it's?": "int16x8"}
    flags = sw.advice.spelling.as_flags(quantizer := sw.Quantizer(overrides=overrides))
    command(f"compile m.py:odd --calibration two.npz {flags} --stop-after fuse -o odd.pt2")
    assert sw.load("odd.pt2").quantizer == quantizer


@pytest.mark.slow
def test_no_float_keeps_the_search_in_integers(command):
    assert "--min-sqnr 120 cannot be met" in command(
        f"compile {GIVEN} --min-sqnr 120 --no-float", 1
    )
    assert "float" in command(f"compile {GIVEN} --min-sqnr 120 --json")["quantizer"]["flags"]
    assert "without float" in command(f"tune {GIVEN} --min-sqnr 120 --no-float", 1)
    report = command(f"debug {GIVEN} --min-sqnr 120 --no-float --json")
    assert report["floor"] == 120 and "float" not in report["quantizer"]["flags"]


@pytest.mark.slow
def test_debug_tune_and_run_agree_on_the_accuracy(command):
    top1 = command(f"debug {GIVEN} --labels data.npz --json")["top1"]
    assert top1["float_accuracy"] == 1 and top1["accuracy"] < 0.9 and top1["samples"] == 42
    command(f"compile {GIVEN} --scheme int8 --quantized-io -o int8.pte")
    assert command("run int8.pte data.npz --labels data.npz --json")["accuracy"] == top1["accuracy"]
    facts = command(f"tune {GIVEN} --labels data.npz:labels -o tuned.pte --json")
    assert facts["accuracy"] >= facts["min_metric"] == pytest.approx(0.99)
    assert (
        command("run tuned.pte data.npz --labels data.npz --json")["accuracy"] == facts["accuracy"]
    )
    printed = command(f"tune {GIVEN} --labels data.npz --min-sqnr 25")
    assert re.search(r"Accuracy on 42 samples: 100.0 % in float, [\d.]+ % quantized", printed)


@pytest.mark.slow
def test_tune_serves_a_metric_on_the_target(command, monkeypatch):
    targets, resolve = [], tuner.resolve_target
    monkeypatch.setattr(tuner, "resolve_target", lambda x: targets.append(x) or resolve(x))
    facts = command(f"tune {GIVEN} --metric m.py:right --min-metric 0.97 --target cortex-m4 --json")
    assert "int16" in facts["flags"] and targets == ["cortex-m4"]
    failure = command(f"tune {GIVEN} --metric m.py:raising --min-metric 1", 1)
    assert re.search(r"m.py:\d+ failed: ZeroDivisionError", failure)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune", "needs a floor"),
        ("tune --min-metric 1", "needs a floor"),
        ("tune --metric m.py:right", "Pass --min-metric"),
        ("tune --metric m.py:right --min-sqnr 1", "--min-sqnr and --metric each give one"),
        ("tune --labels data.npz --min-metric 1 --min-sqnr 1", "Keep one"),
        ("tune --labels data.npz --metric m.py:right --min-metric 1", "Keep one"),
        ("tune --labels data.npz --min-metric 95", "as 0.95"),
        ("tune --labels other.txt --min-metric 0.9", "float model's own accuracy"),
        ("tune --metric m.py --min-metric 1", "takes FILE.py:FUNCTION"),
        ("tune --metric no.py:right --min-metric 1", "no such file"),
        ("tune --metric m.py:absent --min-metric 1", "no function named 'absent'"),
        ("tune --metric m.py:of_two --min-metric 1", "must take one argument"),
        ("tune --labels short.txt", "41 labels, but the data has 42 samples"),
        ("debug --labels ones.txt", "Count from 0, not from 1"),
        ("debug --labels absent.txt", "no such file"),
        ("debug --labels m.py", "labels must be a .npy"),
        ("debug --labels data.npz:x", "a label is a class number"),
        ("debug --labels ones.txt --html ones.txt", "would be overwritten"),
        ("compile --scheme int8_dynamic --no-float", "Leave it or --no-float out"),
    ],
)
def test_a_mistake_gets_a_message_before_calibration(command, monkeypatch, line, message):
    monkeypatch.delattr(sw.Annotated, "calibrate")
    assert message in command(f"{line} float.pt2 --calibration data.npz", 1)


TEXTS = {
    "lines.txt": "2\n0\n1\n",
    "windows.txt": "\ufefflabel\r\n2\r\n0\r\n1\r\n\r\n",
    "numpy.txt": "# classes\n2.000e+00\n0.000e+00\n1.000e+00\n",
    "names.txt": "sea lion\ncat\ndog\n",
    "named.csv": "Class\nnone\ncat\ndog\n",
    "pandas.csv": ",label\n0,2\n1,0\n2,1\n",
    "german.csv": "Messung 3\n\nx;Label\n0,5;2,0\n1,5;0,0\n2,5;1,0\n",
    "picked.csv:Sorte": "x,sorte\n0.5,virginica\n1.5,setosa\n2.5,versicolor\n",
    "position.csv:1": "0.5,2\n1.5,0\n2.5,1\n",
    "files.csv": "file,kind\nb10.png,dog\nunused.png,cat\nb2.png,cat\n.\\a.png,eel\n",
    "files.txt": "data/b10.png 1\ndata/a.png 2\ndata/b2.png 0\n",
    "stems.csv": "id,label\nb2,0\nb10,1\na,2\n",
}


def labels_in(name, text, folder):
    (folder / "data").mkdir()
    for stem in ("a", "b2", "b10"):
        (folder / f"data/{stem}.png").touch()
    (folder / name.partition(":")[0]).write_bytes(text.encode())
    return read_labels(f"{folder}/{name}", find_data(folder / "data")).numbers(3, Settings())


@pytest.mark.parametrize("name", TEXTS)
def test_labels_as_people_write_them(name, tmp_path):
    assert labels_in(name, TEXTS[name], tmp_path).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("label\n", "no labels"),
        ("\u00e9 a\ne\u0301\u00a0a\nb\n", "names 2 classes"),
        ("file,label\nb2.jpg,0\na.jpg,1\nb10.jpg,1\n", "no row of its own"),
        ("0\n1.5\n1\n", "line 2, has '1.5'"),
        ("0\n1\ncat\n1\n", "line 3, has 'cat'"),
        ("x,label\n1,0\n2,\n3,1\n", "line 3, has no label"),
        ("a,b\n1,0\n2,1\n", r"l.csv:COLUMN, of a, b"),
        ("cat\ndog\ncat\n", "names 2 classes .* the model has 3"),
        ("a.png,0\nb2.png,1\n", "no row of its own for .*b10.png"),
        ("a.png,0\nb2.png,1\na.png,2\n", "lines 1 and 3"),
    ],
)
def test_unclear_labels_are_refused(text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        labels_in("l.csv", text, tmp_path)


class Above(nn.Module):
    """Class 1 is a mean above a quarter, by one logit."""

    def forward(self, x):
        return 10 * (x.flatten(1).mean(1, keepdim=True) - 0.25)


def accuracy(command, shape, line):
    sw.decompose(Above().eval(), (torch.zeros(shape),)).save("above.pt2")
    return command(f"run above.pt2 {line} --json")["accuracy"]


def test_class_folders_label_pictures_and_each_chunk_of_a_clip(command):
    for name, level, length in (("dim/a", 0.0, 8), ("dim/b", 0.5, 4), ("lit/a", 0.5, 20)):
        for kind in ("pictures", "clips"):
            Path(kind, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), int(255 * level)).save(f"pictures/{name}.png")
        soundfile.write(f"clips/{name}.wav", np.full(length, level), 8000)
    assert accuracy(command, (2, 1, 4, 4), "pictures --labels pictures") == pytest.approx(2 / 3)
    assert "0: dim, 1: lit" in command.err
    assert accuracy(command, (1, 4), "clips --labels clips") == 7 / 8
    assert "same folder" in command("run above.pt2 clips --labels pictures", 1)


def test_a_window_has_the_label_of_its_last_row(command):
    Path("log.csv").write_text("x,label\n0,1\n0,0\n1,0\n1,1\n1,1\n1,0\n0,0\n")
    assert accuracy(command, (1, 2), "log.csv --columns x --labels log.csv") == pytest.approx(2 / 3)


def test_one_hot_labels(command):
    np.save("hot.npy", np.eye(3)[np.load("data.npz")["labels"]])
    assert "Accuracy on 42 samples: 100.0 %" in command("run float.pt2 data.npz --labels hot.npy")
