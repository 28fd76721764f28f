"""One round of the search: what is known of a result's roundings, and the plan that follows."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

from stagewise.backends.targets.declaration import Costs
from stagewise.compiler.accuracy.scores import LIMIT, Finding, Scorer
from stagewise.compiler.widening.effects import Effects, call_work
from stagewise.compiler.widening.plans import Planner, joined
from stagewise.compiler.widening.roundings import Plan
from stagewise.compiler.widening.simulation import Simulation
from stagewise.compiler.widening.trials import Trial

#: So that the floor holds on other data too, it aims this many dB and standard errors higher...
_MARGIN, _ERRORS = 0.5, 2.0
#: ...but no more than this.
_MOST_MARGIN = 5.0
#: The work, in MACs, of the simulations that try to take moves back.
_PRUNING_WORK, _MOST_PRUNED = 3e11, 16
#: A first plan that widens this share of the products is tried in part: this share of its cost.
_MANY, _FIRST_SHARE = 1 / 3, 0.1
#: Past the goal, this share of the cost may go to moves that each remove so many times a greater
#: share of the noise.
_BARGAINS, _BARGAIN_RATIO, _MOST_BARGAINS = 0.02, 10, 32


def margin(finding: Finding) -> float:
    return min(_MARGIN + _ERRORS * finding.doubt, _MOST_MARGIN)


class Round:
    def __init__(self, trial: Trial, costs: Costs, floor: float) -> None:
        self.trial, self._costs, self._floor = trial, costs, floor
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
                scorer = Scorer(self._simulation, self.trial.scorer.reference)
                self._scores[gone] = scorer.findings()
            except (RuntimeError, IndexError):
                # Its values gave an index or a size that the rest of the model cannot take.
                return -LIMIT
        return min(x.sqnr - margins * margin(x) for x in self._scores[gone])

    def unsimulated(self) -> float:
        """The dB that the integer ops lose beyond the simulation, and beyond chance. If only the
        report's few calls fall short, the dB that those lack."""
        worst = self.trial.worst
        assert worst is not None
        simulated = self.sqnr(self.planner(False).present, 0)
        lacking = worst.sqnr - self.trial.sqnr if self.trial.sqnr < self._floor else 0
        return max(simulated - worst.sqnr - margin(worst), lacking, 0)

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

        count = least_count(lambda n: meets(joined(planner.present, moves[:n])), guess, len(moves))
        plan = joined(planner.present, moves[:count])
        if is_first and (part := _cheap_part(planner, moves[:count])):
            return part
        return self._with_bargains(planner, self._pruned(planner, plan, goal, meets), moves[count:])

    def _noise(self, plan: Plan) -> float:
        return sum(noise for x, noise in self.noises.items() if not x.is_gone(plan, x.paths))

    def _with_bargains(self, planner: Planner, plan: Plan, moves: Sequence[Plan]) -> Plan:
        """A score can rest on a few samples, so it makes moves that gain much for little."""
        total = planner.total(plan)
        most = planner.added_cost(plan) + _BARGAINS * total
        for move in moves[:_MOST_BARGAINS]:
            more = joined(plan, [move])
            cost = (planner.added_cost(more) - planner.added_cost(plan)) / total
            is_bargain = self._noise(more) < (1 - _BARGAIN_RATIO * cost) * self._noise(plan)
            plan = more if planner.added_cost(more) <= most and is_bargain else plan
        return plan

    def _pruned(
        self, planner: Planner, plan: Plan, goal: float, meets: Callable[[Plan], bool]
    ) -> Plan:
        """A late move may do more than is needed, and so make earlier ones needless."""
        calls = sum(len(x.calls) for x in self.trial.scorer.reference.thorough.windows)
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
            if self._noise(less := {**plan, path: name}) - self._noise(plan) <= 2 * spare:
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


def least_count(meets: Callable[[int], bool], guess: int, last: int) -> int:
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
