"""Ever wider plans, in the order of the noise that they remove for their cost on the target."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stagewise.backends.ops.declaration import Role, Tolerance
from stagewise.backends.ops.match import upper_bound
from stagewise.backends.targets.declaration import Costs
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.meta import scheme_of
from stagewise.compiler.graph.nodes import value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.schemes import SCHEMES, Scheme
from stagewise.compiler.widening.roundings import Plan, Rounding, Unit, has_weights

#: What a layer may be widened to, narrowest first.
_WIDER = ("int8", "int16x8", "int16", "fp16_dynamic", "float")
#: So many products of a depthwise layer take as long as one value of an elementwise op.
_DEPTHWISE_MACS = 3


def width_of(scheme: Scheme) -> tuple[int, int]:
    """The bits of its activations and of its weights."""
    return scheme.bits or 32, scheme.weights.bits if scheme.weights else 32


class Planner:
    """The choices that a converted model's layers have. Without `allows_float`, none leaves
    integers."""

    def __init__(self, units: Iterable[Unit], costs: Costs, allows_float: bool) -> None:
        self._costs = costs
        self._units = defaultdict[str, list[Unit]](list)
        self.macs, self._values, self._weights = (Counter[str]() for _ in range(3))
        #: The plan that the model has.
        self.present: dict[str, str] = {}
        for unit in dict.fromkeys(units):
            size = upper_bound(value_of(unit.nodes[-1]).numel())
            for node in (x for x in reversed(unit.nodes) if origin_of(x).path in unit.paths):
                self.present[origin_of(node).path] = scheme_of(node).name
            weights = sum(value_of(x).numel() for x in unit.pattern.operands(Role.WEIGHT))
            for path in unit.paths:
                self._weights[path] += weights
                self._units[path].append(unit)
                macs, is_depthwise = macs_of(unit.nodes[0]), _is_depthwise(unit)
                self.macs[path] += 0 if is_depthwise else macs
                self._values[path] += macs // _DEPTHWISE_MACS * is_depthwise
                self._values[path] += int(size) if math.isfinite(size) else 1
        self._choices = {path: self._wider(path, allows_float) for path in self.present}

    def _wider(self, path: str, allows_float: bool) -> list[str]:
        own = SCHEMES[self.present[path]]

        def fits(scheme: Scheme) -> bool:
            pairs = zip(width_of(scheme), width_of(own), strict=True)
            if width_of(scheme) == width_of(own) or any(new < old for new, old in pairs):
                return False
            # Narrow weights under float activations serve only a model that has them already.
            if own.bits and not scheme.bits and (scheme.weights or not allows_float):
                return False
            return all(_takes(unit, scheme) for unit in self._units[path])

        return [name for name in _WIDER if fits(SCHEMES[name])]

    def widest(self, only_inexact: bool = False) -> Plan:
        """With `only_inexact`, of the ops whose own arithmetic errs by more than a step."""
        return self.present | {
            path: choices[-1]
            for path, choices in self._choices.items()
            if choices
            and (
                not only_inexact
                or any(x.pattern.op.tolerance != Tolerance() for x in self._units[path])
            )
        }

    def cost(self, path: str, name: str) -> float:
        activations, weights = width_of(SCHEMES[name])
        column = 3 if activations == 32 else max(activations > 8, 2 * (weights > 8))
        # A wider layer takes more memory, so it never counts as cheaper, and a byte of weights
        # counts as a product.
        product, value = (
            max(each[: column + 1]) + each[0] * (activations + weights) / 64
            for each in (self._costs.product, self._costs.value)
        )
        stored = self._weights[path] * weights / 8 * self._costs.product[0]
        return self.macs[path] * product + self._values[path] * value + stored

    def total(self, plan: Plan) -> float:
        return sum(self.cost(path, name) for path, name in plan.items())

    def added_cost(self, plan: Plan) -> float:
        return sum(self.cost(x, name) - self.cost(x, self.present[x]) for x, name in plan.items())

    def narrower(self, path: str, name: str) -> list[str]:
        """The schemes that a module has or could have short of this one, narrowest first."""
        names = [self.present[path], *self._choices[path]]
        return names[: names.index(name)]

    def _move(self, plan: Plan, rounding: Rounding) -> Plan | None:
        """The least change that removes a rounding, if there is one."""
        move = {}
        for path in rounding.paths:
            if not rounding.is_spared_by(SCHEMES[plan[path]]):
                wider = (x for x in self._choices[path] if rounding.is_spared_by(SCHEMES[x]))
                if (name := next(wider, None)) is None:
                    return None
                move[path] = name
        return move or None

    def ordered(self, noises: Mapping[Rounding, float]) -> tuple[list[Plan], list[float]]:
        """The moves in order, and the noise that is left before each and after the last."""
        alike: dict[tuple[object, ...], Rounding] = {}
        left = defaultdict[Rounding, float](float)
        for each, noise in noises.items():
            left[alike.setdefault((each.paths, each.bits, each.is_of_weights), each)] += noise
        by_path = defaultdict[str, list[Rounding]](list)
        for each in left:
            for path in each.paths:
                by_path[path].append(each)
        plan = dict(self.present)

        def near(paths: Iterable[str]) -> list[Rounding]:
            return [*dict.fromkeys(x for path in sorted(paths) for x in by_path[path] if x in left)]

        def removed(move: Plan) -> list[Rounding]:
            after = plan | dict(move)
            return [x for x in near(move) if x.is_gone(after, x.paths)]

        def worth(rounding: Rounding) -> float:
            if (move := self._move(plan, rounding)) is None:
                return -1
            cost = sum(self.cost(x, name) - self.cost(x, plan[x]) for x, name in move.items())
            return sum(left[x] for x in removed(move)) / max(cost, 1e-9)

        worths = {each: worth(each) for each in left}
        moves, estimates = [], [sum(left.values())]
        while worths and (move := self._move(plan, max(worths, key=worths.__getitem__))):
            touched = {path for each in near(move) for path in each.paths}
            for each in removed(move):
                del left[each], worths[each]
            plan |= move
            worths |= {each: worth(each) for each in near(touched)}
            moves.append(move)
            estimates.append(sum(left.values()))
        return moves, estimates


def _is_depthwise(unit: Unit) -> bool:
    call = unit.pattern.call
    return call.args.get("groups", 1) > 1 and call.shape("weight")[1] == 1


def _takes(unit: Unit, scheme: Scheme) -> bool:
    op = unit.pattern.op
    if not scheme.weights:
        return op.runs_in_float(unit.pattern.node.target)
    return not has_weights(unit.pattern) or scheme.weights.dtype in op.weights.dtypes


def joined(plan: Plan, moves: Sequence[Plan]) -> Plan:
    return dict(plan) | {path: name for move in moves for path, name in move.items()}
