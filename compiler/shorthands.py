"""Several stages in one call. They only compose the stages."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.errors import CompileError, CompileWarning
from stagewise.backends.program import Program
from stagewise.backends.targets import resolve_target
from stagewise.compiler.annotate import annotate
from stagewise.compiler.convert import Converted, convert
from stagewise.compiler.decompose import decompose
from stagewise.compiler.fuse import Fused, fuse
from stagewise.compiler.lower import lower
from stagewise.compiler.serialize import serialize
from stagewise.compiler.stage import expect


def convert_pt2(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    skip: Collection[str] = (),
) -> Converted:
    """`decompose`, `annotate`, `calibrate` and `convert`."""
    decomposed = decompose(model, inputs, kwargs=kwargs, dynamic_shapes=dynamic_shapes, skip=skip)
    annotated = annotate(decomposed, quantizer, skip=skip)
    if calibration is None and annotated.needs_calibration:
        warnings.warn(
            "No calibration data was given, so the ranges come from the example inputs alone. "
            "Pass calibration= a hundred or so typical samples.",
            CompileWarning,
            stacklevel=2,
        )
        calibration = [
            dict(zip(decomposed.signature.arguments, inputs, strict=False), **(kwargs or {}))
        ]
    if calibration is not None:
        annotated.calibrate(calibration)
    return convert(annotated, skip=skip)


def fuse_pt2(
    converted: Converted, quantizer: Quantizer | None = None, *, skip: Collection[str] = ()
) -> Fused:
    """`fuse`. The quantizer travels with `converted`, so a different one is an error."""
    expect("fuse", converted, Converted)
    if quantizer is not None and quantizer != converted.quantizer:
        raise CompileError(
            "fuse",
            f"the model was converted with {converted.quantizer!r}, but fuse_pt2 got a different "
            f"quantizer, {quantizer!r}. Leave it out, or convert again with it.",
        )
    return fuse(converted, skip=skip)


def quantize_pt2(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    skip: Collection[str] = (),
) -> Fused:
    """`convert_pt2` and `fuse_pt2`."""
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    return fuse_pt2(convert_pt2(model, inputs, quantizer, skip=skip, **options), skip=skip)


def compile(
    model: Any,
    inputs: tuple[Any, ...],
    quantizer: Quantizer | None = None,
    *,
    calibration: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    target: str = "host",
    quantized_io: bool = False,
    ram_budget: int | None = None,
    strict: bool = False,
    skip: Collection[str] = (),
) -> Program:
    """Every stage."""
    resolve_target(target)  # A misspelt target should not cost a calibration first.
    options = {"calibration": calibration, "kwargs": kwargs, "dynamic_shapes": dynamic_shapes}
    lowered = lower(
        quantize_pt2(model, inputs, quantizer, skip=skip, **options),
        target=target,
        quantized_io=quantized_io,
        ram_budget=ram_budget,
        strict=strict,
        skip=skip,
    )
    return serialize(lowered, skip=skip)
