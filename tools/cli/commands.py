"""What each command does."""

import contextlib
import io
import json
import os
import shlex
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import stagewise.compiler as sw
from stagewise.backends.files import write_atomically
from stagewise.backends.signature import TensorInfo, dtype_name
from stagewise.backends.targets import resolve_target
from stagewise.compiler.annotate.samples import calls_for
from stagewise.compiler.listing import dump
from stagewise.compiler.shorthands import run_stages
from stagewise.compiler.stage import PIPELINE, Stage
from stagewise.tools import debugger, tuner
from stagewise.tools.cli.arrays import UsageError
from stagewise.tools.cli.fitting import read_batches, read_samples
from stagewise.tools.cli.models import read_model, read_result
from stagewise.tools.tables import json_text


@dataclass(frozen=True)
class Result:
    text: str
    json: str
    status: int = 0


def _start(options: Any) -> tuple[Any, list[Any] | None]:
    """The model's first stage or the saved one, and its calibration data."""
    resolve_target(options.target)
    source = read_model(options)
    stage, inputs, settings = source.model, source.inputs, dict(source.options)
    if getattr(options, "channels_last", False):
        if isinstance(stage, Stage):
            raise UsageError(
                "a saved stage's memory order is fixed. Pass --channels-last when you save it."
            )
        examples = inputs, settings.get("kwargs")
        inputs, settings["kwargs"] = pytree.tree_map_only(Tensor, _channels_last, examples)
    if not isinstance(stage, Stage):
        stage = sw.decompose(stage, inputs, skip=options.skip, **settings)
    if options.calibration is not None and not isinstance(stage, sw.Decomposed):
        raise UsageError(f"{options.model} is calibrated already. Leave --calibration out.")
    return stage, read_samples(options.calibration, stage.signature, options.nhwc)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def _quantizer(options: Any, stage: Any) -> sw.Quantizer | None:
    given = options.scheme or options.override
    quantizer = sw.Quantizer(options.scheme or "int8", dict(options.override)) if given else None
    needs_data = (
        isinstance(stage, sw.Decomposed) and getattr(options, "stop_after", None) != "decompose"
    )
    if (
        needs_data
        and options.calibration is None
        and sw.annotate(stage, quantizer).needs_calibration
    ):
        raise UsageError(
            "this scheme needs --calibration, a hundred or so typical inputs. "
            "int8_dynamic, fp16_dynamic and float need none."
        )
    return quantizer


def _check_output(path: Path | None, *sources: Any) -> None:
    """Before the work, not after it."""
    if path is None:
        return
    if path.is_dir() or not path.resolve().parent.is_dir():
        why = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise UsageError(f"cannot write {path}: {why}.")
    files = [file for each in sources if each for file in (str(each), str(each).rpartition(":")[0])]
    if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in files):
        raise UsageError(f"{path} is an input of this command, and would be overwritten.")


def _tensor_facts(info: TensorInfo) -> dict[str, Any]:
    facts = {"name": info.name, "shape": info.shape, "dtype": dtype_name(info.dtype)}
    return facts | {
        "channels_last": info.channels_last,
        "dynamic": [{"axis": x.axis, "low": x.low, "high": x.high} for x in info.dynamic],
        "scale": info.scale,
        "zero_point": info.zero_point,
    }


def _facts(result: Any, path: Path) -> dict[str, Any]:
    facts: dict[str, Any] = {"file": str(path), "file_bytes": path.stat().st_size}
    facts["kind"] = type(result).__name__
    facts["inputs"] = list(map(_tensor_facts, result.signature.inputs))
    facts["outputs"] = list(map(_tensor_facts, result.signature.outputs))
    if isinstance(result, sw.Program):
        return facts | {"target": result.target, **asdict(result.report)}
    return facts | {"float_ops": [asdict(op) for op in getattr(result, "float_ops", ())]}


def _lowering(options: Any) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name in ("target", "quantized_io", "ram_budget", "strict")
    }


def _warn_of_later_options(options: Any) -> None:
    later = [*_lowering(options)] * bool(options.stop_after)
    later += ["scheme", "override"] * (options.stop_after == "decompose")
    if given := [x for x in later if getattr(options, x) not in (None, False, "host", [])]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        message = f"The saved stage does not keep {flags}: give that again when you go on from it."
        warnings.warn(message, sw.CompileWarning, stacklevel=1)


def compile_(options: Any) -> Result:
    stem = Path(options.model.rpartition(":")[0] if ".py:" in options.model else options.model).stem
    kind = PIPELINE[options.stop_after or "serialize"]
    output = options.output or Path(
        f"{stem}.{kind.lower()}.pt2" if options.stop_after else f"{stem}.pte"
    )
    _check_output(output, options.model, options.calibration)
    stage, calibration = _start(options)
    _warn_of_later_options(options)
    stages = run_stages(
        stage,
        (),
        _quantizer(options, stage),
        last=getattr(sw, kind),
        calibration=calibration,
        skip=options.skip,
        **_lowering(options),
    )
    for result in stages:
        if options.dump_dir:
            dump(result, options.dump_dir)
    result.save(output)
    return Result(f"{result!r}\nWrote {output}.", json_text(_facts(result, output)))


def inspect(options: Any) -> Result:
    result = read_result(options.file)
    return Result(repr(result), json_text(_facts(result, options.file)))


def _outputs(options: Any, subject: Any, call: Callable[..., Any]) -> Result:
    """Runs all of the data, and joins the calls' outputs."""
    signature = subject.signature
    _check_output(options.output, options.file, options.data)
    suffixes = (".npz", ".npy") if len(signature.outputs) == 1 else (".npz",)
    if options.output and options.output.suffix not in suffixes:
        raise UsageError(
            f"the outputs go to a {' or '.join(suffixes)} file, not to {options.output}."
        )
    columns: list[list[Tensor]] = [[] for _ in signature.outputs]
    for number, batch in enumerate(read_batches(options.data, signature, options.nhwc)):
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
    if options.output:
        _save(options.output, arrays)
        lines.append(f"Wrote {options.output}.")
    return Result(
        "\n".join(lines), json_text({"outputs": {name: x.tolist() for name, x in arrays.items()}})
    )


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
        return [(f"{name}_{index}", x.numpy()) for index, x in enumerate(column)]
    return [(name, (torch.cat if column[0].dim() else torch.stack)(list(column)).numpy())]


def _save(path: Path, arrays: dict[str, Any]) -> None:
    data = io.BytesIO()
    if path.suffix == ".npz":
        np.savez(data, **arrays)
    elif len(arrays) == 1:
        np.save(data, *arrays.values())
    else:
        raise UsageError(f"the outputs differ in shape, so they need a .npz file, not {path}.")
    try:
        write_atomically(path, data.getvalue())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from error


def run(options: Any) -> Result:
    subject = read_result(options.file)
    return _outputs(options, subject, subject)


def emulate(options: Any) -> Result:
    program, emulations = sw.Program.load(options.file), []

    def call(*args: Any, **kwargs: Any) -> Any:
        emulations.append(
            program.emulate(
                *args, compiler=options.compiler, time_limit=options.time_limit, **kwargs
            )
        )
        return emulations[-1].outputs

    outputs, first = _outputs(options, program, call), emulations[0]
    facts = {each.name: getattr(first, each.name) for each in fields(first)} | json.loads(
        outputs.json
    )
    facts |= {"instructions": first.instructions, "layers": list(map(asdict, first.layers))}
    return Result(f"{first!r}\n{outputs.text}", json_text(facts))


def debug(options: Any) -> Result:
    _check_output(options.html, options.model, options.calibration, options.samples)
    stage, calibration = _start(options)
    debugger.check_is_float("debug", stage)
    samples = read_samples(options.samples, stage.signature, options.nhwc)
    if calibration is None and samples is None:
        raise UsageError("debug needs data to measure on. Pass --calibration or --samples.")
    quantizer = _quantizer(options, stage)
    report = debugger.debug(
        stage,
        (),
        quantizer,
        calibration=calibration,
        samples=samples,
        target=options.target,
        skip=options.skip,
    )
    if options.html:
        report.html(options.html)
    text = f"{report!r}\nWrote {options.html}." if options.html else repr(report)
    return Result(text, report.to_json(), status=int(report.first_mismatch is not None))


def tune(options: Any) -> Result:
    _check_output(options.output, options.model, options.calibration, options.samples)
    stage, calibration = _start(options)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        quantizer = tuner.tune(
            stage,
            (),
            calibration=calibration,
            min_sqnr=options.min_sqnr,
            samples=read_samples(options.samples, stage.signature, options.nhwc),
            allow_float=not resolve_target(options.target).bare_metal,
            skip=options.skip,
        )
    flags = [
        f"--scheme={quantizer.scheme}",
        *(f"--override={x}={y}" for x, y in quantizer.overrides.items()),
    ]
    text = f"{printed.getvalue()}# For stagewise compile: {shlex.join(flags)}"
    if options.output:
        settings = {"calibration": calibration, "skip": options.skip, **_lowering(options)}
        sw.compile(stage, (), quantizer, **settings).save(options.output)
        text += f"\n# Wrote {options.output}."
    return Result(
        text, json_text({"scheme": quantizer.scheme, "overrides": dict(quantizer.overrides)})
    )


def bundle(options: Any) -> Result:
    sw.Program.load(options.file).bundle(options.output, options.name)
    header = options.output / f"{options.name}.h"
    facts = {"directory": str(options.output), "header": str(header)}
    return Result(f"Wrote {options.output}. {header} has the interface.", json_text(facts))


COMMANDS: dict[str, Callable[[Any], Result]] = {
    each.__name__.rstrip("_"): each
    for each in (compile_, run, inspect, debug, tune, bundle, emulate)
}
