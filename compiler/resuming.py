"""Going on from a stage's result. An option of a stage that has run must agree with what it did."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.export import Dim

from stagewise.backends.format.signature import Signature, TensorInfo
from stagewise.backends.support.errors import CompileError, ProgramError
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.annotate import Annotated
from stagewise.compiler.capture.examples import is_channels_last
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.graph.meta import module_meta
from stagewise.compiler.lower import Lowered
from stagewise.compiler.stage import Stage

#: The options of `lower`, and their defaults.
LOWERING = {"target": "host", "quantized_io": False, "ram_budget": None, "strict": False}


def given_lowering(options: Mapping[str, Any]) -> list[str]:
    """The options of `lower` that differ from their defaults, as a budget of 0 does."""
    return [name for name, default in LOWERING.items() if options.get(name, default) != default]


def resumed(
    stage: Stage,
    inputs: Any,
    quantizer: Any,
    calibration: Any,
    skip: frozenset[str],
    options: Mapping[str, Any],
) -> Stage:
    """The stage with all that still applies to it. `options` has `decompose`'s and `lower`'s."""
    name = type(stage).__name__
    agrees = {
        "dynamic_shapes": _has_shapes(stage.signature, options["dynamic_shapes"]),
        "state": not options["state"],
    }
    for option, is_harmless in agrees.items():
        if not is_harmless:
            raise CompileError(
                "compile",
                f"{option} cannot apply: this {name} is captured already. Pass it to decompose, "
                "with the model.",
            )
    applied = module_meta(stage.module).applied
    if late := ", ".join(map(repr, sorted(skip & applied))):
        raise CompileError(
            "compile",
            f"skip has {late}, which made this {name} what it is. Leave that out of skip, or go "
            "back to the model.",
        )
    examples = _examples(stage, inputs, options["kwargs"] or {})
    if isinstance(stage, Decomposed):
        return replace(stage, examples=examples) if examples else stage

    if isinstance(stage, Lowered):
        if quantizer is not None or given_lowering(options):
            raise CompileError("compile", f"a {name} takes no more options. Go on from its Fused.")
    elif quantizer not in (
        None,
        used := vars(stage)["quantizer"],
        getattr(used, "widened_from", None),
    ):
        raise CompileError(
            "fuse",
            f"the model was converted with {used!r}, but got a different quantizer, "
            f"{quantizer!r}. Leave it out, or convert again with it.",
        )
    if calibration is None:
        return stage
    if not isinstance(stage, Annotated):
        raise CompileError("compile", f"a {name} is calibrated already. Leave calibration out.")
    return copy.deepcopy(stage).calibrate(calibration)


def _has_shapes(signature: Signature, dynamic_shapes: Any) -> bool:
    """Whether `dynamic_shapes` asks for nothing, or for just the axes and bounds that there are."""
    if all(each is None for each in pytree.tree_leaves(dynamic_shapes)):
        return True
    arguments = signature.as_keywords(signature.inputs)  # type: ignore[arg-type]
    if isinstance(dynamic_shapes, tuple | list):
        dynamic_shapes = dict(zip(arguments, dynamic_shapes, strict=False))
    try:
        return all(pytree.tree_leaves(pytree.tree_map(_has_axes, arguments, dynamic_shapes)))
    except (ValueError, TypeError):
        return False


def _has_axes(info: Any, axes: Any) -> bool:
    dims = axes if isinstance(axes, Mapping) else dict(enumerate(axes or ()))
    asked = {n: x for n, x in dims.items() if hasattr(x, "max") and x != Dim.STATIC}
    have = {each.axis: each for each in info.dynamic} if isinstance(info, TensorInfo) else {}
    return asked.keys() == have.keys() and all(
        have[n].low <= (dim.min or 1) and dim.max in (None, have[n].high)
        for n, dim in asked.items()
    )


def _examples(stage: Stage, inputs: Any, kwargs: Mapping[str, Any]) -> tuple[Tensor, ...]:
    """Example inputs can no longer shape the program, so they must be a call that it takes."""
    try:
        if not isinstance(inputs, tuple | list):
            raise ProgramError(f"they must be a tuple, not a {type(inputs).__name__}.")
        if not inputs and not kwargs:
            return ()
        given = stage.signature.gather(inputs, kwargs)
        for info, x in zip(stage.signature.inputs, given, strict=True):
            if is_channels_last(x) and not info.channels_last:
                raise ProgramError(f"input {info.name} was not captured channels-last.")
        return tuple(stage.signature.check(given))
    except ProgramError as error:
        raise CompileError(
            "compile",
            f"this {type(stage).__name__} is captured already, and the example inputs do not fit "
            f"it: {error} Pass () and no kwargs, or go back to the model.",
        ) from None
