"""Which stage, which layer, and what to do about it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from stagewise.backends import CompileError, Program
from stagewise.backends.support.errors import holding_warnings, warn
from stagewise.backends.support.progress import progress, working
from stagewise.compiler import Decomposed
from stagewise.compiler.accuracy.scores import FLOOR
from stagewise.compiler.capture.paths import is_path
from stagewise.compiler.capture.ties import Ties
from stagewise.compiler.floor import check_floor
from stagewise.compiler.load import loaded
from stagewise.compiler.shorthands import run_stages
from stagewise.compiler.stage import PIPELINE, Stage, stage_name
from stagewise.tools.classes import Labelled, counted_calls, with_labels
from stagewise.tools.debugger.contracts import first_mismatch
from stagewise.tools.debugger.judging import Adviser
from stagewise.tools.debugger.measuring import DEFAULT_SAMPLES, measured
from stagewise.tools.debugger.report import Diagnosis
from stagewise.tools.samples import Call, calls_of, reusable, subsample

#: The references are slow, so contracts are checked on two samples, or from this many MACs on one.
_LARGE = 10**8


def debug(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Any = None,
    *,
    calibration: Any = None,
    samples: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    target: str = "host",
    min_sqnr: float = FLOOR,
    allow_float: bool = True,
    skip: Collection[str] = (),
    labels: Any = None,
) -> Diagnosis:
    """Run every stage, check each against the one before, and find what each layer's error costs.

    The errors are measured on `samples`, or else on some of the calibration data. It studies
    the quantizer as given, int8 by default, and under `min_sqnr` tries a remedy. `labels` has
    the true class of each of `samples`, or else of each calibration sample.
    """
    check_floor("debug", min_sqnr)
    check_is_float("debug", model := loaded(model))
    calibration, samples = reusable(calibration), reusable(samples, "debug")
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    options["state"] = state
    steps = run_stages(model, inputs, quantizer, target=target, skip=skip, **options)
    with working("debugging"):
        with holding_warnings(given_on_error=True) as warnings:
            decomposed = next(steps)
            calls, labelled = _calls(
                decomposed, calibration if samples is None else samples, labels
            )
            results = [decomposed, *progress(steps, "compiling", "stage", len(PIPELINE) - 1)]
        for message in warnings:
            warn(message)
        report, trial = measured(results, calls, labelled, are_own=samples is not None)
        # A model that passes its state around takes other arguments; `decompose` has checked it.
        source = decomposed if state or is_path(model) else model
        checked = calls if samples is not None else subsample(calls, DEFAULT_SAMPLES, decomposed)
        checked = checked[: 2 if report.program.report.macs < _LARGE else 1]
        mismatch = first_mismatch(source, results, checked)
        report = replace(report, first_mismatch=mismatch, floor=min_sqnr, warnings=warnings)
        if report.holds or mismatch:
            return report
        given = None if samples is None else calls
        adviser = Adviser(decomposed, calibration, given, target, skip, allow_float)
        is_clipped = bool(report.worst and report.worst.is_clipped)
        return replace(report, remedy=adviser.remedy(trial, min_sqnr, is_clipped))


def _calls(decomposed: Decomposed, given: Any, labels: Any) -> tuple[list[Call], Labelled | None]:
    signature = decomposed.signature
    if given is None:
        given = [signature.as_keywords(x) for x in (decomposed.examples,) if x]
    if labels is None:
        return list(calls_of(signature, given, "debug")), None
    found = with_labels(signature, counted_calls(signature, given, "debug"), labels)
    return list(found.calls), found


def check_is_float(stage: str, model: Any) -> None:
    if isinstance(model, Stage | Program) and stage_name(model) != "decompose":
        raise CompileError(
            stage, f"it needs the float model or its Decomposed, but got {type(model).__name__}."
        )
