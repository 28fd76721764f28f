"""Holds a shorthand's result to its floor: by widening it, or else by saying why not."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stagewise.backends.support.errors import CompileError, holding_warnings, warn
from stagewise.backends.targets import resolve_target
from stagewise.compiler import advice
from stagewise.compiler.accuracy.scores import DOUBTFUL, FLOOR
from stagewise.compiler.advice.spelling import Spelling
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.graph.quantized import rounds_activations
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.lower import Lowered, lower
from stagewise.compiler.widening import Search, is_safe
from stagewise.compiler.widening.trials import Trial, builder


def check_floor(stage: str, floor: Any, name: str = "min_sqnr") -> None:
    if isinstance(floor, bool) or not isinstance(floor, numbers.Real) or math.isnan(floor):
        raise CompileError(stage, f"{name} must be a number, not {floor!r}.")


@dataclass(frozen=True)
class Floor:
    #: None if the user gave none.
    min_sqnr: float | None
    #: The float model, unless the user went on from a later stage.
    decomposed: Decomposed | None
    calibration: Any
    #: The user gave a quantizer.
    is_chosen: bool
    allows_float: bool
    skip: Any
    #: The options of `lower`, if it will run.
    lowering: Mapping[str, Any] | None
    spell: Spelling

    @property
    def sqnr(self) -> float:
        return FLOOR if self.min_sqnr is None else self.min_sqnr

    @tracing_settings()
    def held(self, first: Trial) -> tuple[Trial, Lowered | None]:
        """The result to go on with, lowered if that has been done. Its warnings are given."""
        fused, floor = first.fused, self.sqnr
        if not fused.score and not fused.scorer and self.min_sqnr is not None:
            raise CompileError(
                "compile",
                "there is no score to hold to a floor: that needs calibration samples, and a model "
                f"that is not being trained. Give those, or leave {self.spell.floor.format(floor)} "
                "out.",
            )
        if not fused.score or (first.least_sqnr(floor) >= floor and not self._is_narrow(first)):
            return self._given(first), None
        if self.decomposed and rounds_activations(self.decomposed.module.graph):
            return self._short(first, [advice.CAME_QUANTIZED]), None
        cause = advice.likeliest_cause if fused.scorer and first.converted else lambda _: []
        if not self.decomposed or not isinstance(first.quantizer, Quantizer):
            return self._short(first, [*cause(first), advice.go_back(floor, self.spell)]), None

        options = self.lowering or {}
        search = Search(
            self.decomposed,
            builder(self.decomposed, self.calibration, self.skip),
            resolve_target(options.get("target", "host")).costs,
            self.allows_float,
        )
        found, lowered, obstacle = search.for_sqnr(first, floor), None, ""
        widens = not self.is_chosen or self.min_sqnr is not None
        holds = found.least_sqnr(floor) >= floor
        can_refuse = any(options.get(name) for name in ("quantized_io", "ram_budget", "strict"))
        if holds and self.lowering is not None and (widens or can_refuse):
            try:
                with holding_warnings() as held:
                    lowered = lower(found.fused, skip=self.skip, **options)
                found.warnings.extend(held)
            except CompileError as error:
                obstacle = error.cause.splitlines()[0].split(". ")[0].rstrip(".:")
        if first.least_sqnr(floor) >= floor and (found is first or obstacle):
            return self._given(first), None
        if not (widens and holds and not obstacle):
            reached = found.quantizer, found.least_sqnr(floor), floor
            remedy = advice.remedy(*reached, obstacle, self.spell, allows_float=self.allows_float)
            return self._short(first, [*cause(first), remedy]), None
        found.quantizer.widened_from = first.quantizer
        figures = first.least_sqnr(floor), found.sqnr, floor
        self.spell.say(advice.changes(found, "the SQNR in dB", figures, self.spell))
        return self._given(found), lowered

    def _is_narrow(self, first: Trial) -> bool:
        """Whether it is within its own error of the default floor, and can be widened."""
        if self.min_sqnr is not None or self.is_chosen or first.sqnr >= FLOOR + DOUBTFUL:
            return False
        is_float = self.decomposed and not rounds_activations(self.decomposed.module.graph)
        is_signal = first.fused.score and first.fused.score.agreement is None
        return bool(is_float and is_signal and not is_safe(first, FLOOR))

    def _given(self, trial: Trial) -> Trial:
        for message in trial.warnings:
            warn(message)
        return trial

    def _short(self, trial: Trial, lines: list[str]) -> Trial:
        """A floor that the user gave is a requirement. The default only warns."""
        fused = self._given(trial).fused
        scores = fused.score, fused.scorer.worst(self.sqnr) if fused.scorer else None
        score = min(filter(None, scores), key=lambda each: each.sqnr)
        message = "\n".join([advice.inaccurate(score, self.sqnr), *lines])
        if self.min_sqnr is not None:
            floor = self.spell.floor.format(self.sqnr)
            raise CompileError("compile", f"{floor} cannot be met. {message}")
        warn(message)
        return trial
