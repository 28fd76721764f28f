"""Records today's interface, and writes the files of a new format version.

Run `python -m runtime_tests.compatibility.record` after adding to the interface. It never rewrites
the files of a format version that has some: those stand for what users have on disk.
"""

import argparse
import dataclasses
import inspect
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim

import stagewise.backends
import stagewise.compiler as sw
import stagewise.tools
from runtime_tests.backends.firmware.test_emulate import MODELS
from runtime_tests.support import flat, normal, trained
from stagewise.backends.manifest import FORMAT_VERSION
from stagewise.backends.runtime.generate import kernel_ops
from stagewise.tools.cli.arguments import parser
from stagewise.tools.comparison import Comparison, Difference, Mismatch
from stagewise.tools.debugger.report import Diagnosis, Layer
from stagewise.tools.profile import LayerTime

FOLDER = Path(__file__).parent
INTERFACE = FOLDER / "interface.json"
#: Fields of public classes that the manual does not describe.
_INTERNAL = {"signature", "emitted", "affine", "strides", "check_finite", "from_json", "rows"}


def _parameters(function):
    """Those that can be given by position, in order, and the keyword-only ones."""
    listed = inspect.signature(function).parameters.values()
    shown = [(p.kind == p.KEYWORD_ONLY, str(p.replace(annotation=p.empty))) for p in listed]
    return [[text for is_keyword, text in shown if is_keyword == each] for each in (False, True)]


def _python():
    found = {}
    classes = [Comparison, Difference, Mismatch, Diagnosis, Layer, LayerTime]
    for module in (stagewise.backends, sw, stagewise.tools):
        for name in module.__all__:
            value = getattr(module, name)
            is_made_by_users = not inspect.isclass(value) or value in (sw.Quantizer, sw.Program)
            found[f"{module.__name__}.{name}"] = (
                _parameters(value) if is_made_by_users else [[], []]
            )
            classes += [value] * (inspect.isclass(value) and not issubclass(value, BaseException))
    for kind in classes:
        ours = [base for base in kind.__mro__ if base.__module__.startswith("stagewise")]
        names = {name for base in ours for name in vars(base) if not name.startswith("_")}
        names |= (
            {x.name for x in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
        )
        for name in sorted(names - _INTERNAL):
            member = getattr(kind, name, None)
            found[f"{kind.__name__}.{name}"] = _parameters(member) if callable(member) else [[], []]
    return found


def _commands():
    (commands,) = (x for x in parser()._actions if isinstance(x, argparse._SubParsersAction))
    return {
        f"stagewise {name}": [
            [x.dest for x in command._actions if not x.option_strings],
            [flag + "=" * (not x.required) for x in command._actions for flag in x.option_strings],
        ]
        for name, command in commands.choices.items()
    }


def _header():
    model, x = nn.Linear(2, 2).eval(), torch.ones(1, 2)
    with tempfile.TemporaryDirectory() as folder:
        sw.compile(model, (x,), calibration=x, quantized_io=True).bundle(folder)
        text = Path(folder, "model.h").read_text()
    names = re.findall(
        r"(?m)^#define (MODEL_\w+)|^(?:static inline )?(\w+ \*?model_\w+\(.*\))", text
    )
    return {f"model.h: {macro or function}": [[], []] for macro, function in names}


def interface():
    """For each name: its parameters by position, and by keyword. One with `=` may be left out."""
    ops = {
        f"stagewise::{op.name}": [list(map(str, op.kernel.parameters)), []] for op in kernel_ops()
    }
    return _python() | _commands() | _header() | ops


def breaks(recorded, current):
    """The recorded names that are gone, or that no longer take every call that they did."""
    for name, (positional, keywords) in recorded.items():
        now, now_keywords = current.get(name, (None, None))
        if (
            now is None
            or now[: len(positional)] != positional
            or set(keywords) - set(now_keywords)
            or any(
                "=" not in x and "*" not in x
                for x in {*now[len(positional) :], *now_keywords} - set(keywords)
            )
        ):
            yield name


def _dynamic():
    model = trained(nn.Conv1d(2, 4, 3), nn.GELU(), nn.Conv1d(4, 2, 1))
    return model, normal((1, 2, 9))


#: The model, its scheme, its target and its dynamic shapes.
_CASES = {
    "convolutions": (MODELS["convolutions"], "int8", "hexagon", None),
    "cache": (MODELS["cache"], "int8", "cortex-m4", None),
    "masks": (MODELS["masks and indices"], "int16x8", "avx2", None),
    "lstm": (lambda: (nn.LSTM(4, 6).eval(), normal((5, 1, 4))), "int8", "neon", None),
    "dynamic": (_dynamic, "int8_dynamic", "portable", ({2: Dim("length", min=4, max=16)},)),
}


def _write_files(folder):
    folder.mkdir()
    for name, (build, scheme, target, shapes) in _CASES.items():
        torch.manual_seed(0)
        model, sample = build()
        data = [sample() for _ in range(16)]
        decomposed = sw.decompose(model, data[0], dynamic_shapes=shapes)
        converted = sw.convert(sw.annotate(decomposed, sw.Quantizer(scheme)).calibrate(data))
        fused = sw.fuse(converted)
        results = {f"{name}.pte": sw.serialize(sw.lower(fused, target=target))}
        for stage in (decomposed, converted, fused) if name in ("cache", "dynamic") else ():
            results[f"{name}.{type(stage).__name__.lower()}.pt2"] = stage
        arrays = {f"input_{n}": torch.stack(x) for n, x in enumerate(zip(*data[:3], strict=True))}
        for file, result in results.items():
            result.save(folder / file)
            arrays[file] = torch.stack([flat(result(*call)) for call in data[:3]])
        np.savez_compressed(folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    current = interface()
    if INTERFACE.exists() and (broken := list(breaks(json.loads(INTERFACE.read_text()), current))):
        raise SystemExit(f"These would break users' programs: {', '.join(broken)}")
    lines = (f" {json.dumps(name)}: {json.dumps(current[name])}" for name in sorted(current))
    INTERFACE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not (FOLDER / f"version_{FORMAT_VERSION}").exists():
        _write_files(FOLDER / f"version_{FORMAT_VERSION}")
