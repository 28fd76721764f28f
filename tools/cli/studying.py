"""The commands `debug` and `tune`."""

import contextlib
import inspect
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import stagewise.compiler as sw
from stagewise.backends.support import user_code
from stagewise.backends.support.errors import UsageError, holding_warnings
from stagewise.backends.support.progress import working
from stagewise.compiler.accuracy.scores import FLOOR
from stagewise.compiler.advice.spelling import FLAGS, as_flags
from stagewise.compiler.resuming import given_lowering
from stagewise.compiler.shorthands import run_stages, unsuited_rewrites
from stagewise.tools import debugger, tuner
from stagewise.tools.classes import Labelled, percent
from stagewise.tools.cli.results import Result, check_output
from stagewise.tools.cli.starting import flags_of, lowering_of, quantizer_of, start
from stagewise.tools.formatting import json_text, quantizer_facts

#: With labels and no floor, the accuracy may be this much under the float model's.
_ALLOWED_LOSS = 0.01


def _start(options: Any) -> tuple[Any, dict[str, Any], Labelled | None]:
    """The float model, the arguments that `debug` and `tune` share, and any labelled samples."""
    stage, data = start(options)
    calibration, samples = (data.samples(x, stage.signature) for x in ("calibration", "samples"))
    if calibration is None and samples is None:
        raise UsageError("debug needs data to measure on. Pass --calibration or --samples.")
    settings = {"calibration": calibration, "samples": samples, "allow_float": not options.no_float}
    settings |= {"target": options.target, "skip": options.skip}
    return stage, settings, data.labelled(samples or calibration, stage.signature, options.command)


def _inputs(options: Any) -> list[Any]:
    return [vars(options).get(x) for x in ("model", "calibration", "samples", "labels", "metric")]


def debug(options: Any) -> Result:
    check_output(options.html, *_inputs(options))
    stage, settings, labelled = _start(options)
    settings["min_sqnr"] = FLOOR if options.min_sqnr is None else options.min_sqnr
    settings["labels"] = labelled and labelled.labels
    report = debugger.debug(stage, (), quantizer_of(options, stage), **settings)
    report = replace(report, spell=FLAGS)
    if options.html:
        report.html(options.html)
    text = f"{report!r}\nWrote {options.html}." if options.html else repr(report)
    return Result(text, report.to_json(), status=int(report.first_mismatch is not None))


def tune(options: Any) -> Result:
    _check_floor(options)
    _check_program(options)
    metric = None if options.metric is None else _metric(options.metric)
    stage, settings, labelled = _start(options)
    settings["skip"] = {*options.skip, *unsuited_rewrites(lowering_of(options))}
    floor, facts = options.min_metric, dict[str, Any]()
    if labelled:
        facts["float_accuracy"] = labelled.accuracy(stage)
        if options.min_sqnr is None:
            metric, floor = labelled.accuracy, _accuracy_floor(floor, facts["float_accuracy"])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        quantizer = tuner.tune(
            stage, (), min_sqnr=options.min_sqnr, metric=metric, min_metric=floor, **settings
        )
    lines = [printed.getvalue().rstrip(), f"# For stagewise compile: {as_flags(quantizer)}"]
    program = _compiled(options, stage, quantizer, settings) if options.output or labelled else None
    if labelled and program:
        facts["accuracy"] = labelled.accuracy(program)
        lines.append(
            f"# Accuracy on {len(labelled.labels):,} samples: {percent(facts['float_accuracy'])} "
            f"in float, {percent(facts['accuracy'])} quantized."
        )
        if metric and options.min_metric is None:
            lines.append("# The floor is one point under float's. --min-metric sets another.")
    if options.output and program:
        program.save(options.output)
        lines.append(f"# Wrote {options.output}.")
    facts |= {"min_metric": floor} if metric else {"min_sqnr": options.min_sqnr}
    return Result("\n".join(lines), json_text(quantizer_facts(quantizer) | facts))


def _check_floor(options: Any) -> None:
    given = {
        x for x in ("min_sqnr", "metric", "min_metric", "labels") if vars(options)[x] is not None
    }
    for pair in (("min_sqnr", "metric"), ("min_sqnr", "min_metric"), ("metric", "labels")):
        if given >= set(pair):
            raise UsageError(
                f"tune searches for one floor, but {' and '.join(flags_of([x]) for x in pair)} "
                "each give one. Keep one."
            )
    if not given - {"min_metric"}:
        raise UsageError(
            "tune needs a floor. Pass --min-sqnr DB, or --labels FILE, or --metric "
            "FILE.py:FUNCTION with --min-metric NUMBER."
        )
    if given == {"metric"}:
        raise UsageError("--metric needs its floor. Pass --min-metric NUMBER.")
    if given == {"labels", "min_metric"} and not 0 <= options.min_metric <= 1:
        raise UsageError(
            f"with --labels, --min-metric is an accuracy from 0 to 1, not {options.min_metric:g}. "
            "Write 95 % as 0.95."
        )


def _check_program(options: Any) -> None:
    check_output(options.output, *_inputs(options))
    unused = [x for x in given_lowering(vars(options)) if x != "target"]
    unused += ["channels_last"] * options.channels_last
    if unused and not options.output:
        raise UsageError(f"only the compiled program has {flags_of(unused)}. Pass -o to write it.")
    if options.output and options.output.suffix.lower() == ".pt2":
        raise UsageError(f"this writes a .pte, but the output is named {options.output}.")


def _accuracy_floor(given: float | None, in_float: float) -> float:
    if given is None:
        # So that losing one sample of a hundred is within it.
        return max(in_float - _ALLOWED_LOSS - 1e-12, 0)
    if given > in_float:
        raise UsageError(
            f"--min-metric is {given:g}, but the float model's own accuracy on these labels is "
            f"{in_float:.4g}. Lower it, or check the labels."
        )
    return given


def _metric(argument: str) -> Callable[[sw.Program], Any]:
    file, _, name = argument.rpartition(":")
    if not file.endswith(".py") or not name:
        raise UsageError(f"--metric takes FILE.py:FUNCTION, not {argument!r}.")
    function: Any = getattr(user_code.import_file(Path(file), "_stagewise_metric_"), name, None)
    if not callable(function):
        raise UsageError(f"{file} has no function named {name!r}.")
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise UsageError(f"{argument} must take one argument, the Program.") from None

    def metric(program: sw.Program) -> Any:
        with user_code.running(file):
            return function(program)

    return metric


def _compiled(options: Any, stage: Any, quantizer: sw.Quantizer, settings: Any) -> sw.Program:
    """With no check of its own: it meets the floor that was asked for."""
    given = {name: settings[name] for name in ("calibration", "skip")} | lowering_of(options)
    with working("compiling"), contextlib.nullcontext() if options.output else holding_warnings():
        *_, program = run_stages(stage, (), quantizer, **given)
    return program
