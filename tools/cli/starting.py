"""From a command's flags to the model's first stage, its quantizer and `lower`'s options."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import stagewise.compiler as sw
from stagewise.backends.support.errors import UsageError
from stagewise.backends.support.progress import working
from stagewise.backends.support.torch_private import pytree
from stagewise.backends.targets import resolve_target
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.compiler.resuming import LOWERING
from stagewise.compiler.shorthands import run_stages
from stagewise.compiler.stage import Stage
from stagewise.tools import debugger
from stagewise.tools.cli.data import Data
from stagewise.tools.cli.inputs import as_mapping
from stagewise.tools.cli.models import read_model
from stagewise.tools.data.settings import flag


def start(options: Any) -> tuple[Any, Data]:
    """The model's first stage or the saved one, and the command's data."""
    resolve_target(options.target)
    _check_no_float(options)
    with working("reading the model"):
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
    with working("capturing the model"):
        stage = next(run_stages(stage, inputs, skip=options.skip, **settings))
    if channels_last and all(len(info.shape) != 4 for info in stage.signature.inputs):
        raise UsageError("--channels-last is for 4-D inputs, and the model has none. Leave it out.")
    if options.command != "compile":
        debugger.check_is_float(options.command, stage)
    if options.calibration is not None and not isinstance(stage, sw.Decomposed):
        raise UsageError(f"{options.model} is calibrated already. Leave --calibration out.")
    return stage, data


def _check_no_float(options: Any) -> None:
    scheme = SCHEMES.get(vars(options).get("scheme") or "")
    if options.no_float and scheme and not scheme.bits:
        raise UsageError(f"--scheme {scheme.name} is float. Leave it or --no-float out.")


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def quantizer_of(options: Any, stage: Any) -> sw.Quantizer | None:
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


def lowering_of(options: Any) -> dict[str, Any]:
    return {name: getattr(options, name) for name in LOWERING}


def flags_of(names: Iterable[str]) -> str:
    return ", ".join(map(flag, names))
