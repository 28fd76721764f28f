"""The one search for a quantizer that meets a floor: for `min_sqnr`, `tune` and all advice.

Each round weighs the roundings of the latest result, and puts the moves to wider schemes in order.
A simulation finds how many are needed, and a real compile checks it. The next round starts from
that result, so it sees the errors that larger ones hid. docs/quantization.md has the method.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from stagewise.backends.support.progress import progress
from stagewise.backends.targets.declaration import Costs
from stagewise.compiler.accuracy.scores import LIMIT, Finding, Scorer
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.widening.effects import Effects, call_work
from stagewise.compiler.widening.overrides import quantizer_for
from stagewise.compiler.widening.plans import Planner, joined
from stagewise.compiler.widening.roundings import Plan
from stagewise.compiler.widening.simulation import Simulation
from stagewise.compiler.widening.trials import Trial

#: So that the floor holds on other data too, it aims this many dB and standard errors higher...
_MARGIN, _ERRORS = 0.5, 2.0
#: ...but no more than this.
_MOST_MARGIN = 5.0
_ROUNDS = 5
#: The work, in MACs, of the simulations that try to take moves back.
_PRUNING_WORK, _MOST_PRUNED = 3e11, 16
#: A first plan that widens this share of the products is tried in part: this share of its cost.
_MANY, _FIRST_SHARE = 1 / 3, 0.1


def _margin(finding: Finding) -> float:
    return min(_MARGIN + _ERRORS * finding.doubt, _MOST_MARGIN)


class _Round:
    """What is known of one result's roundings."""

    def __init__(self, trial: Trial, costs: Costs, floor: float) -> None:
        self._trial, self._costs = trial, costs
        self._simulation = simulation = Simulation(trial.converted.module)
        top = max(floor, min(x.sqnr for x in trial.findings)) + _MOST_MARGIN
        near = [x for x in trial.findings if x.sqnr < top]
        effects = Effects(simulation, trial.scorer, near)
        shares = effects.shares([[each] for each in simulation.roundings])
        self.noises = dict(zip(simulation.roundings, shares, strict=True))
        self._scores: dict[frozenset[object], list[Finding]] = {}

    def planner(self, allows_float: bool) -> Planner:
        return Planner(self._simulation.units.values(), self._costs, allows_float)

    def sqnr(self, plan: Plan, margins: float) -> float:
        """The simulated score of a plan, less that many margins."""
        gone = frozenset(x for x in self._simulation.roundings if x.is_gone(plan, x.ends))
        if gone not in self._scores:
            self._simulation.leave_out(gone)
            try:
                scorer = Scorer(self._simulation, self._trial.scorer.reference)
                self._scores[gone] = scorer.findings()
            except (RuntimeError, IndexError):
                # Its values gave an index or a size that the rest of the model cannot take.
                return -LIMIT
        return min(x.sqnr - margins * _margin(x) for x in self._scores[gone])

    def plan(self, floor: float, allows_float: bool, is_first: bool = False) -> Plan | None:
        """The least that the simulation finds enough, or None if no plan reaches the floor.
        A first plan that is costly gives way to its cheap part."""
        planner = self.planner(allows_float)
        moves, noises = planner.ordered(self.noises)
        widest = joined(planner.present, moves)
        if not moves or self.sqnr(widest, 0) < floor:
            return None
        # A margin that no plan can keep is not worth all the moves.
        goal = min(floor, self.sqnr(widest, 1) - _MARGIN)
        allowed = 10 ** (-(goal + _MOST_MARGIN / 2) / 10)
        guess = next((n for n, noise in enumerate(noises) if noise <= allowed), len(moves))

        def meets(plan: Plan) -> bool:
            return self.sqnr(plan, 1) >= goal and self.sqnr(plan, 0) >= floor

        count = _least(lambda n: meets(joined(planner.present, moves[:n])), guess, len(moves))
        plan = joined(planner.present, moves[:count])
        if is_first and (part := _cheap_part(planner, moves[:count])):
            return part
        return self._pruned(planner, plan, goal, meets)

    def _pruned(
        self, planner: Planner, plan: Plan, goal: float, meets: Callable[[Plan], bool]
    ) -> Plan:
        """A late move may do more than is needed, and so make earlier ones needless."""

        def noise(plan: Plan) -> float:
            return sum(noise for x, noise in self.noises.items() if not x.is_gone(plan, x.paths))

        calls = sum(len(x.calls) for x in self._trial.scorer.reference.thorough.windows)
        tries = min(int(_PRUNING_WORK / (calls * call_work(self._simulation))), _MOST_PRUNED)
        steps = [
            (planner.cost(path, name) - planner.cost(path, wide), path, name)
            for path, wide in plan.items()
            for name in planner.narrower(path, wide)
        ]
        for _, path, name in sorted(steps):
            if not tries or name not in planner.narrower(path, plan[path]):
                continue
            # The estimates are rough, so they only rule out what is hopeless.
            spare = 10 ** (-goal / 10) - 10 ** (-self.sqnr(plan, 1) / 10)
            if noise(less := {**plan, path: name}) - noise(plan) <= 2 * spare:
                plan, tries = less if meets(less) else plan, tries - 1
        return plan


def _cheap_part(planner: Planner, moves: Sequence[Plan]) -> Plan | None:
    """Wider adds, norms and tables let `convert` even out the channels of the int8 layers between
    them, which the simulation cannot foresee. So before many products move, those go alone."""
    plan = joined({}, moves)
    light = {path: name for path, name in plan.items() if not planner.macs[path]}
    if not light or sum(planner.macs[path] for path in plan) <= _MANY * planner.macs.total():
        return None
    allowed = _FIRST_SHARE * planner.added_cost(plan)
    count = sum(cost <= allowed for cost in accumulate(map(planner.added_cost, moves)))
    return joined(planner.present, [*moves[:count], light])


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
                holds, known = trial.least_sqnr(floor) >= floor, _Round(trial, self.costs, floor)
                # What the integer ops lose beyond the simulation must be made up for.
                present = known.planner(False).present
                goal = floor + max(known.sqnr(present, 0) - trial.least_sqnr(floor) - _MARGIN, 0)
                plan = known.plan(goal, False, is_first=trial is first)
                if plan is None and self.allows_float and not holds:
                    plan = known.plan(goal, True)
                if plan is None:
                    break
                built = self._built(plan, trial)
                best, trial = max(best, built, key=lambda x: x.least_sqnr(floor)), built
                bar.update()
                is_safe = all(x.sqnr - _margin(x) / 2 >= floor for x in trial.findings)
                if (is_safe or holds) and best.least_sqnr(floor) >= floor:
                    break
            resorts = self._last_resorts(trial)
            while best.least_sqnr(floor) < floor and (resort := next(resorts, None)):
                best = max(best, resort, key=lambda x: x.least_sqnr(floor))
                bar.update()
        return best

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
            known, last = _Round(trial, self.costs, -math.inf), trial
        planner = known.planner(allows_float)
        moves, noises = planner.ordered(known.noises)

        def is_enough(count: int) -> bool:
            nonlocal last
            last = self._built(joined(planner.present, moves[:count]), trial)
            return meets(last)

        guess = next((n for n, noise in enumerate(noises) if noise <= noises[0] / 2), len(moves))
        if moves:
            _least(is_enough, guess, len(moves))
        return last

    def _last_resorts(self, trial: Trial) -> Iterator[Trial]:
        """For errors that the simulation does not have, such as those inside a recurrence."""
        for allows_float, only_inexact in ((False, False), (True, True), (True, False)):
            if allows_float and not self.allows_float:
                return
            units = Simulation(trial.converted.module).units.values()
            planner = Planner(units, self.costs, allows_float)
            if (plan := planner.widest(only_inexact)) != planner.present:
                yield (trial := self._built(plan, trial))

    def _built(self, plan: Plan, before: Trial) -> Trial:
        return self.build(quantizer_for(plan, before.quantizer, self.decomposed.module))


def _least(meets: Callable[[int], bool], guess: int, last: int) -> int:
    """The least count from 1 that meets the floor, or else `last`: by growing strides from the
    guess, and then by halves. Of many moves, one or two more are not worth a try."""
    meets, failing, passing = cache(meets), 0, last + 1
    stride, at = max(guess // 8, 1), max(guess, 1)
    while passing - failing > max(1, failing // 24 * (passing <= last)):
        failing, passing = (failing, at) if meets(at) else (at, passing)
        middle = (failing + passing) // 2
        at = max(at - stride, middle) if at == passing else min(at + stride, middle)
        stride *= 2
    return min(passing, last)
