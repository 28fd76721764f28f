"""Several stages in one call. They compose the stages, and hold the result to a floor."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.program import Program
from stagewise.backends.support.errors import CompileError, holding_warnings, warn
from stagewise.backends.targets import resolve_target
from stagewise.compiler import advice
from stagewise.compiler.advice.spelling import PYTHON, Spelling
from stagewise.compiler.annotate import Annotated, annotate
from stagewise.compiler.capture.ties import Ties
from stagewise.compiler.convert import FLOAT_BOUNDARY, FLOAT_INSIDE, Converted, convert
from stagewise.compiler.decompose import Decomposed, decompose
from stagewise.compiler.floor import Floor, check_floor
from stagewise.compiler.fuse import Fused, fuse
from stagewise.compiler.graph.garbage import freeing_graphs
from stagewise.compiler.graph.rewrite import check_skip
from stagewise.compiler.listing import dump
from stagewise.compiler.load import loaded
from stagewise.compiler.lower import Lowered, lower
from stagewise.compiler.lower.budget import check_budget
from stagewise.compiler.resuming import LOWERING, resumed
from stagewise.compiler.serialize import serialize
from stagewise.compiler.stage import Stage, expect
from stagewise.compiler.widening.trials import Trial, rereadable


@freeing_graphs()
def convert_pt2(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    min_sqnr: float | None = None,
    skip: Collection[str] = (),
) -> Converted:
    """`decompose`, `annotate`, `calibrate` and `convert`."""
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    options |= {"state": state, "min_sqnr": min_sqnr}
    return run_checked(model, inputs, quantizer, last=Converted, skip=skip, **options)


def fuse_pt2(
    converted: Converted,
    quantizer: Quantizer | None = None,
    *,
    min_sqnr: float | None = None,
    skip: Collection[str] = (),
) -> Fused:
    """`fuse`. The quantizer travels with `converted`, so a different one is an error."""
    expect("fuse", converted := loaded(converted), Converted)
    return run_checked(converted, (), quantizer, last=Fused, min_sqnr=min_sqnr, skip=skip)


@freeing_graphs()
def quantize_pt2(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    min_sqnr: float | None = None,
    skip: Collection[str] = (),
) -> Fused:
    """`convert_pt2` and `fuse_pt2`."""
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    options |= {"state": state, "min_sqnr": min_sqnr}
    return run_checked(model, inputs, quantizer, last=Fused, skip=skip, **options)


@freeing_graphs()
def compile(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    min_sqnr: float | None = None,
    target: str = "host",
    quantized_io: bool = False,
    ram_budget: int | None = None,
    strict: bool = False,
    skip: Collection[str] = (),
    dump_dir: str | os.PathLike[str] | None = None,
) -> Program:
    """Every stage. `dump_dir` gets each one's graph as text, and the rewrites that fired.

    Layers are widened until the result has `min_sqnr` dB. That is 20 if no quantizer is given.
    """
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    options |= {"state": state, "min_sqnr": min_sqnr}
    options |= {"target": target, "quantized_io": quantized_io, "ram_budget": ram_budget}
    options |= {"strict": strict, "dump_dir": dump_dir}
    return run_checked(model, inputs, quantizer, skip=skip, **options)


def run_checked(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None,
    *,
    dump_dir: str | os.PathLike[str] | None = None,
    min_sqnr: float | None = None,
    allow_float: bool = True,
    spell: Spelling = PYTHON,
    last: type = Program,
    calibration: Any = None,
    skip: Collection[str] = (),
    **options: Any,
) -> Any:
    """The last result of `run_stages`, widened or with a warning if it is inaccurate."""
    if min_sqnr is not None:
        check_floor("compile", min_sqnr)
    lowering = {name: options[name] for name in LOWERING if name in options}

    def shown(result: Any) -> Any:
        if dump_dir is not None:
            dump(result, Path(dump_dir))
        return result

    if not isinstance(model := loaded(model), Stage):
        model, inputs = next(run_stages(model, inputs, skip=skip, **options)), ()
        options = lowering
    if isinstance(model, Decomposed | Annotated):
        skip = check_skip("compile", skip) | unsuited_rewrites(lowering)
    decomposed = model if isinstance(model, Decomposed) else None
    if decomposed:
        calibration = rereadable(calibration, decomposed.signature)
    stages = run_stages(
        model, inputs, quantizer, last=last, calibration=calibration, skip=skip, **options
    )
    converted = None
    with holding_warnings(given_on_error=True) as held:
        for result in map(shown, stages):
            converted = result if isinstance(result, Converted) else converted
            if isinstance(result, Fused) and last is not Converted:
                break
        # A `Converted` has the score of its integer ops.
        fused = fuse(result, skip=skip) if isinstance(result, Converted) else result
    if not isinstance(fused, Fused):
        for message in held:
            warn(message)
        return result

    first = Trial(converted, fused, held)  # type: ignore[arg-type]
    is_chosen, is_lowered = quantizer is not None, last in (Lowered, Program)
    allow_float = allow_float and not lowering.get("strict")
    settings = skip, lowering if is_lowered else None, spell
    floor = Floor(min_sqnr, decomposed, calibration, is_chosen, allow_float, *settings)
    trial, lowered = floor.held(first)
    if decomposed and dump_dir is not None and trial is not first:
        for each in (annotate(decomposed, trial.quantizer), trial.converted, trial.fused):
            shown(each)
    if last is Converted:
        trial.converted.score = trial.fused.score
        return trial.converted
    result = trial.fused
    # Their weights would stay in memory to the end.
    del stages, converted, fused, first, trial
    if is_lowered:
        result = shown(lowered or lower(result, skip=skip, **lowering))
    return shown(serialize(result, skip=skip)) if last is Program else result


def unsuited_rewrites(lowering: Mapping[str, Any]) -> set[str]:
    """The cures that add float ops where `lower`'s options allow none. Layers widen instead."""
    by_option = {"quantized_io": FLOAT_BOUNDARY, "strict": FLOAT_INSIDE}
    return {name for option, names in by_option.items() if lowering.get(option) for name in names}


def run_stages(
    model: Any,
    inputs: tuple[Any, ...] = (),
    quantizer: Quantizer | None = None,
    *,
    last: type = Program,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    state: Ties | None = None,
    skip: Collection[str] = (),
    **lowering: Any,
) -> Iterator[Any]:
    """Each stage's result as it is made, up to one of type `last`. `model` may be such a result
    itself, to go on from. `lowering` has `lower`'s options."""
    # A misspelt option should not cost a calibration first.
    resolve_target(lowering.get("target", "host"))
    check_budget(lowering.get("ram_budget"))

    def calibrated(decomposed: Decomposed) -> Annotated:
        annotated, examples = annotate(decomposed, quantizer, skip=skip), decomposed.examples
        has_ranges = annotated.needs_calibration
        if calibration is not None:
            annotated.calibrate(calibration)
            if has_ranges and examples:
                advice.warn_of_far_example(annotated, examples)
        elif has_ranges and examples:
            warn(
                "No calibration data was given, so the ranges come from the example inputs alone. "
                "Pass calibration= a hundred or so typical samples."
            )
            # A score on the one example that the ranges were fitted to would flatter the result.
            annotated.calibrate([annotated.signature.as_keywords(examples)]).reservoir = None
        return annotated

    following: dict[type, Callable[[Any], Any]] = {
        Decomposed: calibrated,
        Annotated: partial(convert, skip=skip),
        Converted: partial(fuse, skip=skip),
        Fused: partial(lower, skip=skip, **lowering),
        Lowered: partial(serialize, skip=skip),
    }
    capturing: dict[str, Any] = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "state": state}
    result: Any
    if isinstance(model := loaded(model), Stage):
        result = resumed(
            model, inputs, quantizer, calibration, check_skip("compile", skip), capturing | lowering
        )
    else:
        result = decompose(model, inputs, skip=skip, **capturing)
    yield result
    while not isinstance(result, last):
        if type(result) not in following:
            raise CompileError(
                "compile", f"{type(model).__name__} is past {last.__name__} already."
            )
        yield (result := following[type(result)](result))
