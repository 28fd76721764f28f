"""Which stage, which layer, and what to do about it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch

from stagewise.backends import CompileError, Program
from stagewise.backends.support.errors import holding_warnings, warn
from stagewise.backends.support.progress import progress
from stagewise.compiler.accuracy.scores import FLOOR, LIMIT, decibels_of
from stagewise.compiler.capture.paths import is_path
from stagewise.compiler.capture.ties import Ties
from stagewise.compiler.floor import check_floor
from stagewise.compiler.graph.layers import passes_values_on
from stagewise.compiler.graph.quantized import rounds_activations
from stagewise.compiler.load import loaded
from stagewise.compiler.shorthands import run_stages
from stagewise.compiler.stage import Stage, stage_name
from stagewise.tools.debugger.contracts import first_mismatch
from stagewise.tools.debugger.errors import OwnError, own_errors
from stagewise.tools.debugger.judging import Adviser, judged
from stagewise.tools.debugger.layers import fused_layers
from stagewise.tools.debugger.measurements import Histogram, Layer
from stagewise.tools.debugger.report import Diagnosis
from stagewise.tools.debugger.unrounded import unrounded, with_real_outputs
from stagewise.tools.noise import Noise
from stagewise.tools.profile import layer_times, record_etdump
from stagewise.tools.samples import Call, as_inputs, calls_of, count_samples, reusable, subsample
from stagewise.tools.tracing.graphs import GraphRunner
from stagewise.tools.tracing.programs import ProgramRunner

#: Without `samples`, errors are measured on this many calibration samples, evenly spread.
_DEFAULT_SAMPLES = 32
#: The references are slow, so contracts are checked on two samples, or from this many MACs on one.
_LARGE = 10**8
_TIMED_RUNS = 9
_BINS = 48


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
) -> Diagnosis:
    """Run every stage, check each against the one before, and find what each layer's error costs.

    The errors are measured on `samples`, or else on some of the calibration data. It studies
    the quantizer as given, int8 by default, and under `min_sqnr` tries a remedy.
    """
    check_floor("debug", min_sqnr)
    check_is_float("debug", model := loaded(model))
    calibration = reusable(calibration)
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    options["state"] = state
    with holding_warnings(given_on_error=True) as warnings:
        results = list(run_stages(model, inputs, quantizer, target=target, skip=skip, **options))
    for message in warnings:
        warn(message)
    decomposed, _, converted, fused, _, program = results
    given = calibration if samples is None else samples
    if given is None:
        given = [decomposed.signature.as_keywords(x) for x in (decomposed.examples,) if x]
    calls = list(calls_of(decomposed.signature, given, "debug"))
    if samples is None:
        calls = subsample(calls, _DEFAULT_SAMPLES, decomposed)

    came_quantized = rounds_activations(decomposed.module.graph)
    own_calls = calls if samples is not None or came_quantized or not fused.scorer else None
    trial = judged(decomposed, converted, fused, program, own_calls)
    windows = trial.scorer.reference.thorough.windows

    run_float, run = GraphRunner(*unrounded(decomposed)), ProgramRunner(program)
    so_far: dict[str, Noise] = defaultdict(Noise)
    for call in progress(calls, "comparing layers", "call"):
        with torch.no_grad():
            exact, actual = run_float(call), run(call)
        for key, traced in actual.by_key.items():
            if pair := traced.beside(exact.by_key.get(key)):
                so_far[key].add(*reversed(pair))
    keys = {each.key for each in fused_layers(fused)}
    shown = windows if own_calls else windows[:_DEFAULT_SAMPLES]
    errors = own_errors(with_real_outputs(converted)[0], keys, shown, trial.scorer, trial.worst)

    layers, seconds = [], _seconds(program, calls[0])
    for each in fused_layers(fused):
        if passes_values_on(each.node) and each.key not in so_far:
            continue  # `lower` folded it away.
        own = errors[each.key]
        layers.append(
            Layer(
                *(each.name, each.op, each.origin.path, each.origin.source, each.scheme),
                own_sqnr=own.sqnr,
                effect_sqnr=decibels_of(1, own.effect),
                sqnr=so_far[each.key].sqnr if each.key in so_far else math.nan,
                clipped=own.clipped / max(own.count, 1),
                macs=each.macs,
                weight_bytes=each.weight_bytes,
                output_bytes=each.output_bytes,
                seconds=seconds[each.key],
                weight_share=own.weight_share,
                histogram=_histogram(own),
            )
        )
    # A model that passes its state around takes other arguments; `decompose` has checked it.
    source = decomposed if state or is_path(model) else model
    mismatch = first_mismatch(source, results, calls[: 2 if program.report.macs < _LARGE else 1])
    stages = {stage_name(result): result for result in results}
    score = trial.worst.score if trial.worst else None
    if score and samples is not None:
        score = replace(
            score, samples=(score.samples or "these samples").replace("calibration ", "")
        )
    is_exact = not score or score.sqnr >= LIMIT
    count = count_samples([call.inputs for window in windows for call in window.calls])
    sqnr = math.inf if not score or is_exact else score.sqnr
    report = Diagnosis(layers, sqnr, mismatch, stages, count, score, min_sqnr, warnings)
    if report.holds or mismatch:
        return report
    given = None if samples is None else calls
    adviser = Adviser(decomposed, calibration, given, target, skip, allow_float)
    is_clipped = bool(report.worst and report.worst.is_clipped)
    return replace(report, remedy=adviser.remedy(trial, min_sqnr, is_clipped))


def check_is_float(stage: str, model: Any) -> None:
    if isinstance(model, Stage | Program) and stage_name(model) != "decompose":
        raise CompileError(
            stage, f"it needs the float model or its Decomposed, but got {type(model).__name__}."
        )


def _seconds(program: Program, call: Call) -> dict[str, float]:
    """By value. An instruction on the way to a value counts for it."""
    etdump = record_etdump(program, as_inputs(program.signature, call), _TIMED_RUNS)
    mappings = program.manifest.values[len(program.inputs) :]
    seconds: Any = Counter()
    key = ""
    for time in reversed(layer_times(program, etdump)):
        key = mappings[time.instruction].value or key
        seconds[key] += time.seconds
    return seconds


def _histogram(error: OwnError) -> Histogram | None:
    if error.qparams is None or not error.kept:
        return None
    qparams, values = error.qparams, torch.cat(error.kept).nan_to_num(0, 0, 0).double()
    kept = [(end - qparams.zero_point) * qparams.scale for end in (qparams.low, qparams.high)]
    low, high = min(float(values.min()), kept[0]), max(float(values.max()), kept[1])
    return Histogram(low, high, values.histc(_BINS, low, high).int().tolist(), *kept)
