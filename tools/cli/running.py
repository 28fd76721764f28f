"""Runs a program or a stage on a file of data, and joins and saves its outputs."""

import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagewise.backends.support import files
from stagewise.backends.support.errors import UsageError
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.annotate.samples import calls_for
from stagewise.tools.classes import percent
from stagewise.tools.cli.data import Data
from stagewise.tools.cli.results import Result, check_output
from stagewise.tools.cli.saturation import Saturation
from stagewise.tools.data.fitting import read_batches
from stagewise.tools.formatting import json_text
from stagewise.tools.samples import as_real


def run_on_data(options: Any, data: Data, subject: Any, call: Callable[..., Any]) -> Result:
    """Runs all of the data, and joins the calls' outputs."""
    signature = subject.signature
    check_output(options.output, options.file, options.data, options.labels)
    suffixes = (".npz", ".npy") if len(signature.outputs) == 1 else (".npz",)
    if options.output and options.output.suffix.lower() not in suffixes:
        raise UsageError(
            f"the outputs go to a {' or '.join(suffixes)} file, not to {options.output}."
        )
    columns: list[list[Tensor]] = [[] for _ in signature.outputs]
    saturation = Saturation(subject)
    batches = read_batches(data.found["data"], signature, data.settings, saturation.add)
    labelled = data.labelled(map(signature.as_keywords, batches), signature, options.command)
    saturation.warn()
    for number, batch in enumerate(batches):
        calls = calls_for(signature, signature.as_keywords(batch), number, options.command)
        cut = [(len(x), len(y)) for x, y in zip(batch, calls[0], strict=True) if x.shape != y.shape]
        total, rows = cut[0] if cut else (1, 1)
        for start, tensors in zip(range(0, total, rows), calls, strict=True):
            args, kwargs = signature.scatter(tensors)
            results = filter(torch.is_tensor, pytree.tree_leaves(call(*args, **kwargs)))
            for column, x in zip(columns, results, strict=True):
                column.append(x if start + rows <= total else _unfilled(x, total, rows))
    arrays = {
        name: x
        for info, column in zip(signature.outputs, columns, strict=True)
        for name, x in _joined(info.name, column)
    }
    lines = [f"{name}: {x.dtype}{list(x.shape)}\n{x}" for name, x in arrays.items()]
    facts: dict[str, Any] = {"outputs": {name: x.tolist() for name, x in arrays.items()}}
    if labelled:
        output = labelled.output
        column = as_real([output.info] * len(columns[output.index]), columns[output.index])
        facts["accuracy"] = labelled.accuracy_of(labelled.scores(column))
        lines.append(f"Accuracy on {len(labelled.labels):,} samples: {percent(facts['accuracy'])}.")
    if options.output:
        _save(options.output, arrays)
        lines.append(f"Wrote {options.output}.")
    return Result("\n".join(lines), json_text(facts))


def _unfilled(x: Tensor, total: int, rows: int) -> Tensor:
    """An output of a short last batch, which was filled up."""
    if x.shape[:1] != (rows,):
        raise UsageError(
            f"the data has {total} entries along its first axis, and the model takes {rows}. "
            "Its outputs do not have that axis first, so it is no batch that could be filled up."
        )
    return x[: total % rows]


def _joined(name: str, column: Sequence[Tensor]) -> list[tuple[str, Any]]:
    """One array, or one for each call where their shapes differ."""
    if len({x.shape[1:] for x in column}) > 1:
        return [(f"{name}_{index}", _array(x)) for index, x in enumerate(column)]
    return [(name, _array((torch.cat if column[0].dim() else torch.stack)(list(column))))]


def _array(x: Tensor) -> Any:
    """NumPy has no bfloat16 or float8, and float32 holds them exactly."""
    is_missing = x.is_floating_point() and x.dtype.itemsize < 4 and x.dtype != torch.float16
    return (x.float() if is_missing else x).numpy(force=True)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    data = io.BytesIO()
    if path.suffix.lower() == ".npz":
        # `savez` would take an output named `file` for its own argument.
        with zipfile.ZipFile(data, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        np.save(data, *arrays.values())
    else:
        raise UsageError(f"the outputs differ in shape, so they need a .npz file, not {path}.")
    files.save(path, data.getvalue(), "write")
