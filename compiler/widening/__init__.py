"""The one search for a quantizer that meets a floor: for `min_sqnr`, `tune` and all advice.

Each round weighs the roundings of the latest result, and puts the moves to wider schemes in order.
A simulation finds how many are needed, and a real compile checks it. The next round starts from
that result, so it sees the errors that larger ones hid. docs/quantization.md has the method.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stagewise.backends.support.progress import progress
from stagewise.backends.targets.declaration import Costs
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.widening.overrides import quantizer_for
from stagewise.compiler.widening.plans import Planner, joined
from stagewise.compiler.widening.roundings import Plan, units_of
from stagewise.compiler.widening.rounds import Round, least_count, margin
from stagewise.compiler.widening.trials import Trial

_ROUNDS = 5
#: A result this many dB over its simulation is narrowed, if that saves this share of its cost.
_SURPLUS, _SAVING = 1.0, 0.02


def is_safe(trial: Trial, floor: float) -> bool:
    return trial.sqnr >= floor and all(x.sqnr - margin(x) / 2 >= floor for x in trial.findings)


@dataclass(frozen=True)
class Search:
    decomposed: Decomposed
    build: Callable[[Quantizer], Trial]
    costs: Costs
    allows_float: bool = True

    def for_sqnr(self, first: Trial, floor: float) -> Trial:
        """The cheapest trial that it finds to hold, or else the best."""
        best = trial = first
        with tracing_settings(), progress(None, f"widening to {floor:g} dB", "try") as bar:
            for _ in range(_ROUNDS):
                holds, known = trial.least_sqnr(floor) >= floor, Round(trial, self.costs, floor)
                goal = floor + known.unsimulated()
                plan = known.plan(goal, False, is_first=trial is first)
                if plan is None and self.allows_float and not holds:
                    plan = known.plan(goal, True)
                if plan is None:
                    break
                built = self._built(plan, trial)
                best, trial = max(best, built, key=lambda x: x.least_sqnr(floor)), built
                bar.update()
                if (holds or is_safe(trial, floor)) and best.least_sqnr(floor) >= floor:
                    best = self._tightened(best, known, plan, floor) if best is built else best
                    break
            resorts = self._last_resorts(trial)
            while best.least_sqnr(floor) < floor and (resort := next(resorts, None)):
                best = max(best, resort, key=lambda x: x.least_sqnr(floor))
                bar.update()
        return best

    def _tightened(self, trial: Trial, known: Round, plan: Plan, floor: float) -> Trial:
        """`convert` may make more of a plan than the simulation did. Then a cheaper one will do."""
        # Where the score rests on a few samples, the surplus may be chance.
        if "float" in plan.values() or any(x.doubt > _SURPLUS for x in trial.findings):
            return trial
        surplus = min(x.sqnr - margin(x) for x in trial.findings) - known.sqnr(plan, 1)
        planner = known.planner(False)
        if surplus < _SURPLUS or not (less := known.plan(floor - surplus + _SURPLUS / 2, False)):
            return trial
        if planner.total(less) > (1 - _SAVING) * planner.total(plan):
            return trial
        cheaper = self._built(less, known.trial)
        return cheaper if is_safe(cheaper, floor) else trial

    def for_metric(
        self, first: Trial, before: float, metric: Callable[[Trial], float], floor: float
    ) -> tuple[Trial, float]:
        """No simulation can tell a metric, so here each plan is compiled."""
        best, trial = (first, before), first
        with progress(None, f"widening to a metric of {floor:g}", "try") as bar:

            def measured(built: Trial) -> bool:
                """Bisection ends on the last that holds."""
                nonlocal best
                bar.update()
                value = metric(built)
                best = (built, value) if value >= floor or value > best[1] else best
                return value >= floor

            for allows_float in (False, True)[: 1 + self.allows_float]:
                if best[1] < floor and trial.worst:
                    trial = self._bisected(trial, allows_float, measured)
            resorts = self._last_resorts(trial)
            while best[1] < floor and (built := next(resorts, None)):
                measured(built)
        return best

    def _bisected(self, trial: Trial, allows_float: bool, meets: Callable[[Trial], bool]) -> Trial:
        """Returns the last trial."""
        with tracing_settings():
            known, last = Round(trial, self.costs, -math.inf), trial
        planner = known.planner(allows_float)
        moves, noises = planner.ordered(known.noises)

        def is_enough(count: int) -> bool:
            nonlocal last
            last = self._built(joined(planner.present, moves[:count]), trial)
            return meets(last)

        guess = next((n for n, noise in enumerate(noises) if noise <= noises[0] / 2), len(moves))
        if moves:
            least_count(is_enough, guess, len(moves))
        return last

    def _last_resorts(self, trial: Trial) -> Iterator[Trial]:
        """For errors that the simulation does not have, such as those inside a recurrence."""
        for allows_float, only_inexact in ((False, False), (True, True), (True, False)):
            if allows_float and not self.allows_float:
                return
            units = units_of(trial.converted.module.graph).values()
            planner = Planner(units, self.costs, allows_float)
            if (plan := planner.widest(only_inexact)) != planner.present:
                yield (trial := self._built(plan, trial))

    def _built(self, plan: Plan, before: Trial) -> Trial:
        return self.build(quantizer_for(plan, before.quantizer, self.decomposed.module))
