"""The scripts that users copy, and the README's."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(script, folder):
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_digits(tmp_path):
    output = run(ROOT / "examples" / "digits.py", tmp_path)
    scores = percentages(output)
    assert len(scores) == 7
    assert min(scores) > max(scores[0] - 1, 95)
    assert re.search(r"(?s)file +[\d,]+ bytes.*arena +[\d,]+ bytes.*Latency: \d+", output)


def test_qat(tmp_path):
    in_float, calibrated, trained = percentages(run(ROOT / "examples" / "qat.py", tmp_path))
    assert in_float - calibrated > 10
    assert trained - calibrated > 0.7 * (in_float - calibrated)
