"""Bars, as a terminal shows them."""

import contextlib
import pty
import re
import sys
import threading
import warnings

import pytest
import torch
from torch import nn

from stagewise import tools
from stagewise.backends.runtime import build
from stagewise.backends.support import progress
from stagewise.backends.support.errors import warn


class Screen:
    def __init__(self):
        self.lines, self.row, self.column = [""], 0, 0
        #: The names of the bars that were ever shown together, from the top.
        self.shown = set()
        self.ticked = threading.Event()

    def write(self, text):
        for token in re.findall(r"\x1b\[A|\r|\n|[^\x1b\r\n]+", text):
            if token == "\r":
                self.column = 0
            elif token in ("\n", "\x1b[A"):
                self.row += 1 if token == "\n" else -1
                self.lines += [""] * (self.row + 1 - len(self.lines))
            else:
                line, start = self.lines[self.row].ljust(self.column), self.column
                self.column += len(token)
                self.lines[self.row] = line[:start] + token + line[self.column :]
                self.shown.add(tuple(re.split(r":| \[", x)[0] for x in self.left))
                if re.search(r"\[00:(?!00)\d\d", self.lines[self.row]):
                    self.ticked.set()

    @property
    def left(self):
        return [line.rstrip() for line in self.lines if line.strip()]


@contextlib.contextmanager
def terminal():
    """As standard error. It does not know its size, as a serial console does not."""
    (master, slave), screen = pty.openpty(), Screen()

    def read():
        with contextlib.suppress(OSError), open(master, newline="", errors="replace") as file:
            while text := file.read(1):
                screen.write(text + file.read(2) if text == "\x1b" else text)

    (reader := threading.Thread(target=read)).start()
    with open(slave, "w") as file, contextlib.redirect_stderr(file):
        yield screen
    reader.join()


def work():
    data = torch.randn(20, 16) * torch.tensor([1, 0.01]).repeat(10)[:, None]
    model = nn.Linear(16, 4, bias=False).eval()
    tools.debug(model, (data[:1],), calibration=data)
    tools.tune(model, (data[:1],), calibration=data, min_sqnr=25, verbose=False)


@pytest.mark.slow
def test_each_phase_has_a_bar_and_none_is_left(capfd):
    with terminal() as screen:
        work()
    assert screen.left == [] and screen.row == 0
    phases = ("weighing the roundings", "measuring each layer", "comparing layers")
    phases += ("comparing outputs", "checking contracts", "widening to 20 dB")
    assert screen.shown >= {
        *(("debugging", x) for x in phases),
        ("debugging", "compiling", "calibrating"),
        ("debugging", "compiling", "scoring"),
        ("widening to 25 dB", "calibrating"),
    }
    capfd.readouterr()
    work()
    assert capfd.readouterr() == ("", "")


def test_a_warning_stands_clear_of_the_bars_and_an_error_removes_them():
    with terminal() as screen, warnings.catch_warnings(action="always"), pytest.raises(KeyError):
        warnings.showwarning = lambda message, *_: print(message, file=sys.stderr)
        with progress.working("outer"):
            for _ in progress.progress(range(3), "inner", "step"):
                warn("careful")
                raise KeyError
    assert screen.left == ["careful"] and ("careful", "outer", "inner") in screen.shown


def test_the_clock_runs_during_one_long_step():
    with terminal() as screen, progress.working("waiting"):
        assert screen.ticked.wait(60)
    assert screen.left == []


def test_the_kernel_build_counts_its_files(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(build, "_run", commands.append)
    counted, update = [], progress.progress
    monkeypatch.setattr(build, "progress", lambda *x: counted.append(x[-1]) or update(*x))
    with terminal() as screen:
        build.build(tmp_path)
    compiled = [each for each in commands if "-c" in each and "trial.c" not in each[-1]]
    assert counted == [len(compiled)] and ("building the kernels",) in screen.shown
    assert screen.left == []
