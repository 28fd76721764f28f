"""The search behind `min_sqnr`, by itself: it returns the quantizer, and can serve any metric."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from stagewise.backends import CompileError, Program
from stagewise.backends.support.errors import holding_warnings
from stagewise.backends.support.progress import progress, working
from stagewise.backends.targets import resolve_target
from stagewise.compiler import Decomposed, Quantizer, advice, lower, serialize
from stagewise.compiler.accuracy.reference import reference_on
from stagewise.compiler.advice.spelling import PYTHON, as_code
from stagewise.compiler.annotate.given import own_scheme
from stagewise.compiler.capture.ties import Ties
from stagewise.compiler.floor import check_floor
from stagewise.compiler.graph.quantized import rounds_activations
from stagewise.compiler.load import loaded
from stagewise.compiler.shorthands import run_stages
from stagewise.compiler.widening import Search
from stagewise.compiler.widening.trials import Trial, builder, rereadable
from stagewise.tools.debugger import check_is_float
from stagewise.tools.samples import as_inputs, calls_of


def tune(
    model: Any,
    inputs: tuple[Any, ...],
    *,
    calibration: Any,
    min_sqnr: float | None = None,
    metric: Callable[[Program], float] | None = None,
    min_metric: float | None = None,
    samples: Any = None,
    allow_float: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    target: str = "host",
    skip: Collection[str] = (),
    verbose: bool = True,
) -> Quantizer:
    """A quantizer that meets the floor, with as little as possible widened on the target.

    The floor is `min_sqnr`, judged as `report.sqnr` is but on `samples` if they are given, or
    `min_metric` for `metric(program)`, where higher is better. The result is printed as code.
    If no choice meets the floor, a `CompileError` gives the best that was reached.
    """
    floor, costs = _floor(min_sqnr, metric, min_metric), resolve_target(target).costs
    check_is_float("tune", model := loaded(model))
    capturing = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "state": state}
    with working("capturing the model"):
        (decomposed,) = run_stages(model, inputs, last=Decomposed, skip=skip, **capturing)
    if calibration is None or decomposed.training:
        raise CompileError(
            "tune", "it needs calibration samples, and a model that is not training."
        )
    signature, reference = decomposed.signature, None
    if samples is not None:
        calls = (as_inputs(signature, x) for x in calls_of(signature, samples, "tune"))
        reference = reference_on(
            decomposed.module, signature, progress(calls, "running the float model", "call")
        )
    build = builder(decomposed, rereadable(calibration, signature), skip, reference)
    search = Search(decomposed, build, costs, allow_float)

    def measure(trial: Trial) -> float:
        if metric is None:
            return trial.least_sqnr(floor)
        with holding_warnings():
            program = serialize(lower(trial.fused, target=target, skip=skip), skip=skip)
        return _as_number(metric(program))

    with working("trying the plain quantizer"):
        found = first = build(Quantizer(own_scheme(decomposed.module.graph)))
        after = before = measure(first)
    if before < floor and rounds_activations(decomposed.module.graph):
        raise CompileError(
            "tune",
            f"the floor of {floor:g} cannot be met: the model reaches {before:.4g}, and "
            "came quantized, so its scales are fixed. Tune the float model that it came from.",
        )
    if before < floor and metric:
        found, after = search.for_metric(first, before, measure, floor)
    elif before < floor:
        after = measure(found := search.for_sqnr(first, floor))
    what = "the metric" if metric else "the SQNR in dB"
    if after < floor:
        raise CompileError(
            "tune",
            f"the floor of {floor:g} cannot be met{'' if allow_float else ' without float'}: "
            f"{what} reaches at most {after:.4g}, with\n{as_code(found.quantizer)}",
        )
    if verbose:
        print(advice.changes(found, what, (before, after, floor), PYTHON))
    return found.quantizer


def _floor(min_sqnr: Any, metric: Any, min_metric: Any) -> float:
    floor = min_metric if metric else min_sqnr
    if (
        (min_sqnr is None) == (min_metric is None)
        or floor is None
        or not (metric is None or callable(metric))
    ):
        raise CompileError(
            "tune", "give either min_sqnr, or a function as metric and its min_metric."
        )
    check_floor("tune", floor, "the floor")
    return float(floor)


def _as_number(result: Any) -> float:
    try:
        value = float(result)
    except (TypeError, ValueError, RuntimeError):
        raise CompileError(
            "tune", f"the metric must return one number, but returned {type(result).__name__}."
        ) from None
    return -math.inf if math.isnan(value) else value
