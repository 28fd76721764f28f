"""What each command does."""

import contextlib
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import stagewise.compiler as sw
from stagewise.backends.support.errors import UsageError, warn
from stagewise.backends.support.torch_private import pytree
from stagewise.backends.targets import resolve_target
from stagewise.compiler.advice.spelling import FLAGS, as_flags
from stagewise.compiler.capture.files import importer_of
from stagewise.compiler.capture.paths import open_model
from stagewise.compiler.resuming import LOWERING, given_lowering
from stagewise.compiler.shorthands import run_checked, run_stages
from stagewise.compiler.stage import PIPELINE, Stage
from stagewise.tools import debugger, tuner
from stagewise.tools.cli.data import Data
from stagewise.tools.cli.inputs import as_mapping
from stagewise.tools.cli.models import check_data, read_model, read_result
from stagewise.tools.cli.results import Result, check_output, describe_file, facts_of
from stagewise.tools.cli.running import run_on_data
from stagewise.tools.data.settings import flag
from stagewise.tools.formatting import json_text


def _start(options: Any) -> tuple[Any, Data]:
    """The model's first stage or the saved one, and the command's data."""
    resolve_target(options.target)
    source = read_model(options.model, options, data := Data.of(options))
    stage, inputs, settings = source.model, source.inputs, dict(source.options)
    channels_last = getattr(options, "channels_last", False)
    if channels_last:
        if isinstance(stage, Stage):
            raise UsageError(
                "a saved stage's memory order is fixed. Pass --channels-last when you save it."
            )
        examples = inputs, settings.get("kwargs")
        inputs, settings["kwargs"] = pytree.tree_map_only(Tensor, _channels_last, examples)
    stage = next(run_stages(stage, inputs, skip=options.skip, **settings))
    if channels_last and all(len(info.shape) != 4 for info in stage.signature.inputs):
        raise UsageError("--channels-last is for 4-D inputs, and the model has none. Leave it out.")
    if options.command != "compile":
        debugger.check_is_float(options.command, stage)
    if options.calibration is not None and not isinstance(stage, sw.Decomposed):
        raise UsageError(f"{options.model} is calibrated already. Leave --calibration out.")
    return stage, data


def _subject(options: Any, data: Data) -> Any:
    """What `run`, `emulate` or `bundle` works on. For firmware, a model file is compiled first."""
    path, is_firmware = options.file, options.command != "run"
    if not importer_of(path):
        subject = sw.Program.load(path) if is_firmware else read_result(path)
        given = [x for x in ("state", "input_shape", "constant", "target") if vars(options).get(x)]
        if given:
            raise UsageError(
                f"{path} is captured already. Give {_flags(given)} when you compile it."
            )
        check_data(data)
        return subject
    if is_firmware and not options.target:
        raise UsageError(f"{path} is not compiled yet. Pass --target, such as cortex-m4.")
    source = read_model(path, options, data)
    stage = sw.decompose(source.model, source.inputs, **source.options)
    if not is_firmware:
        return stage
    if sw.annotate(stage).needs_calibration:
        raise UsageError(
            f"{path} is not quantized. Compile it to a .pte first, with --calibration."
        )
    return run_checked(stage, (), None, spell=FLAGS, target=options.target)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def _quantizer(options: Any, stage: Any) -> sw.Quantizer | None:
    overrides = as_mapping("--override", options.override)
    given = options.scheme or overrides
    quantizer = sw.Quantizer(options.scheme or "int8", overrides) if given else None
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


def _lowering(options: Any) -> dict[str, Any]:
    return {name: getattr(options, name) for name in LOWERING}


def _flags(names: Iterable[str]) -> str:
    return ", ".join(map(flag, names))


def _warn_of_later_options(options: Any) -> None:
    """No error, since a script may give the same flags before and after the saved stage."""
    later = given_lowering(vars(options)) * bool(options.stop_after)
    if options.stop_after == "decompose":
        later += [name for name in ("scheme", "override", "calibration") if vars(options)[name]]
    if later:
        flags = _flags(later)
        warn(f"The saved stage does not keep {flags}: give that again when you go on from it.")


def compile_(options: Any) -> Result:
    stem = Path(options.model.rpartition(":")[0] if ".py:" in options.model else options.model).stem
    kind = PIPELINE[options.stop_after or "serialize"]
    output = options.output or Path(
        f"{stem}.{kind.lower()}.pt2" if options.stop_after else f"{stem}.pte"
    )
    check_output(output, options.model, options.calibration)
    if output.suffix.lower() == (".pte" if options.stop_after else ".pt2"):
        what = (
            "--stop-after saves a stage, as a .pt2" if options.stop_after else "this writes a .pte"
        )
        raise UsageError(f"{what}, but the output is named {output}.")
    stage, data = _start(options)
    calibration = data.samples("calibration", stage.signature)
    _warn_of_later_options(options)
    result = run_checked(
        stage,
        (),
        _quantizer(options, stage),
        last=getattr(sw, kind),
        calibration=calibration,
        skip=options.skip,
        dump_dir=options.dump_dir,
        spell=FLAGS,
        **_lowering(options),
    )
    result.save(output)
    return Result(f"{result!r}\nWrote {output}.", json_text(facts_of(result, output)))


def inspect(options: Any) -> Result:
    if importer_of(options.file):
        return describe_file(open_model(options.file).model)
    result = read_result(options.file)
    return Result(repr(result), json_text(facts_of(result, options.file)))


def run(options: Any) -> Result:
    subject = _subject(options, data := Data.of(options))
    return run_on_data(options, data, subject, subject)


def emulate(options: Any) -> Result:
    program, emulations = _subject(options, data := Data.of(options)), []
    emulator = program.emulator(compiler=options.compiler, time_limit=options.time_limit)

    def call(*args: Any, **kwargs: Any) -> Any:
        emulations.append(emulator(*args, **kwargs))
        return emulations[-1].outputs

    outputs, first = run_on_data(options, data, program, call), emulations[0]
    facts = {each.name: getattr(first, each.name) for each in fields(first)} | json.loads(
        outputs.json
    )
    facts |= {"instructions": first.instructions, "layers": list(map(asdict, first.layers))}
    return Result(f"{first!r}\n{outputs.text}", json_text(facts))


def debug(options: Any) -> Result:
    check_output(options.html, options.model, options.calibration, options.samples)
    stage, data = _start(options)
    calibration = data.samples("calibration", stage.signature)
    samples = data.samples("samples", stage.signature)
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
    report = replace(report, spell=FLAGS)
    if options.html:
        report.html(options.html)
    text = f"{report!r}\nWrote {options.html}." if options.html else repr(report)
    return Result(text, report.to_json(), status=int(report.first_mismatch is not None))


def tune(options: Any) -> Result:
    check_output(options.output, options.model, options.calibration, options.samples)
    unused = [x for x in given_lowering(vars(options)) if x != "target"]
    unused += ["channels_last"] * options.channels_last
    if unused and not options.output:
        raise UsageError(f"only the compiled program has {_flags(unused)}. Pass -o to write it.")
    if options.output and options.output.suffix.lower() == ".pt2":
        raise UsageError(f"this writes a .pte, but the output is named {options.output}.")
    stage, data = _start(options)
    calibration = data.samples("calibration", stage.signature)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        quantizer = tuner.tune(
            stage,
            (),
            calibration=calibration,
            min_sqnr=options.min_sqnr,
            samples=data.samples("samples", stage.signature),
            skip=options.skip,
        )
    text = f"{printed.getvalue()}# For stagewise compile: {as_flags(quantizer)}"
    if options.output:
        settings = {"calibration": calibration, "skip": options.skip, **_lowering(options)}
        run_checked(stage, (), quantizer, spell=FLAGS, **settings).save(options.output)
        text += f"\n# Wrote {options.output}."
    return Result(
        text, json_text({"scheme": quantizer.scheme, "overrides": dict(quantizer.overrides)})
    )


def bundle(options: Any) -> Result:
    options.output = options.output or Path(f"{options.file.stem}_firmware")
    _subject(options, Data.of(options)).bundle(options.output, options.name)
    header = options.output / f"{options.name}.h"
    facts = {"directory": str(options.output), "header": str(header)}
    return Result(f"Wrote {options.output}. {header} has the interface.", json_text(facts))


COMMANDS: dict[str, Callable[[Any], Result]] = {
    each.__name__.rstrip("_"): each
    for each in (compile_, run, inspect, debug, tune, bundle, emulate)
}
