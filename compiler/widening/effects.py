"""How much of the outputs' noise each rounding causes, with errors that compound counted.

A first run records the error that each rounding really adds, given the rounded values before it.
A second adds half of each to the exact values, and so lies midway between the float model and
the result. Its slopes, in random directions of the outputs, share the whole error out among the
roundings, as slopes of the float model do only while errors are small.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.support.progress import progress
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.accuracy.reference import work_of
from stagewise.compiler.accuracy.reservoir import Call, Window
from stagewise.compiler.accuracy.scores import Finding, Scorer, members
from stagewise.compiler.graph.nodes import as_list, calls, is_float, value_of
from stagewise.compiler.graph.quantized import ALL_QUANTIZE
from stagewise.compiler.widening.roundings import Rounding
from stagewise.compiler.widening.simulation import Simulation

#: The work that it may take, in MACs, and what running a node in Python counts as.
_WORK, _NODE = 1.5e10, 5e5
_LEAST_RUNS, _MOST_RUNS = 4, 32
#: Of all runs together. With 8, each effect is known to about 2 dB.
_LEAST_DIRECTIONS, _MOST_DIRECTIONS = 8, 32
#: Gradients go back through the calls of at most this many nodes in all.
_RUN_NODES = 40_000
#: Slopes that explain less of the noise than this have missed its path.
_EXPLAINED = 0.05
_ROUNDINGS = (torch.ops.aten.floor, torch.ops.aten.ceil, torch.ops.aten.round, torch.ops.aten.trunc)


class Effects:
    """Of each rounding, on what some findings judge. Together they give those findings' noise."""

    def __init__(self, simulation: Simulation, scorer: Scorer, findings: Sequence[Finding]) -> None:
        self._simulation, self._reference = simulation, scorer.reference
        self._index = {rounding: n for n, rounding in enumerate(simulation.roundings)}
        self._random = torch.Generator().manual_seed(0)
        self._total = sum(finding.noise for finding in findings)
        #: The noisiest runs of consecutive windows, which it measures on.
        self.runs = _noisiest(simulation, scorer, findings)
        longest = max(sum(len(window.calls) for window in run) for run in self.runs)
        affordable = _LEAST_RUNS * _WORK / (longest * call_work(simulation))
        count = min(max(affordable, _LEAST_DIRECTIONS), _MOST_DIRECTIONS)
        self._directions = math.ceil(count / len(self.runs))
        self._weights = {
            finding.scope: finding.noise / noise
            for finding in findings
            if finding.score.agreement is None
            and 0 < (noise := _noise(scorer, finding, chain(*self.runs))) < math.inf
        }
        self._energies = torch.zeros(len(self._index), 2, dtype=torch.float64)
        # A row for each direction, and a column for each rounding.
        self._slopes = slopes = self._measure(set())
        if max(slopes.square().sum(), slopes.sum(1).square().sum()) < _EXPLAINED * self._total:
            # The error goes through decisions, so what they decide on stands for the outputs.
            deciding = _deciding(simulation)
            slopes = self._measure(deciding) if deciding else slopes[:0]
            if not slopes.any():
                # With no slope to go by, each rounding's own relative error stands in.
                signal, noise = self._energies.T
                slopes = (noise / signal).nan_to_num(0, 0).sqrt().diag()
            self._slopes = slopes

    def shares(self, groups: Sequence[Sequence[Rounding]]) -> list[float]:
        """The noise of each group of roundings, as a share of the signal."""
        columns = ([self._index[rounding] for rounding in group] for group in groups)
        found = [float(self._slopes[:, each].sum(1).square().sum()) for each in columns]
        total = sum(found) or 1
        return [each / total * self._total for each in found]

    def _measure(self, deciding: set[Node]) -> Tensor:
        rows = [torch.zeros(len(self._index), dtype=torch.float64)]
        for run in progress(self.runs * bool(self._index), "weighing the roundings", "run"):
            errors = [self._errors(call) for _, call in self._simulation.calls(run)]
            rows += self._slopes_of(run, errors, deciding)
        return torch.stack(rows).nan_to_num(0, 1e100, -1e100)

    def _errors(self, call: Call) -> dict[Rounding, Tensor]:
        errors = {}

        def record(rounding: Rounding, exact: Callable[[], Any], rounded: Callable[[], Any]) -> Any:
            wanted, result = exact(), rounded()
            errors[rounding] = error = (result - wanted).nan_to_num(0, 0, 0)
            norms = torch.stack([x.norm() for x in (wanted.nan_to_num(0, 0, 0), error)])
            self._energies[self._index[rounding]] += norms.double().square()
            return result

        self._simulation.choose = record
        self._simulation.outputs(call)
        return errors

    @torch.enable_grad()
    def _slopes_of(
        self, run: Sequence[Window], errors: Sequence[dict[Rounding, Tensor]], deciding: set[Node]
    ) -> Iterator[Tensor]:
        simulation = self._simulation
        halves = {rounding: torch.tensor(0.5, requires_grad=True) for rounding in self._index}
        ends: list[tuple[Tensor, Tensor]] = []

        def watch(node: Node, operands: Any) -> None:
            for x in filter(is_float, pytree.tree_leaves(operands)) if node in deciding else ():
                ends.append((x, (1 / x.detach().nan_to_num(0, 0, 0).norm()).nan_to_num(0, 0)))

        simulation.watch = watch
        try:
            for (_, call), own in zip(simulation.calls(run), errors, strict=True):
                simulation.choose = lambda x, exact, _, own=own: exact() + halves[x] * own[x]  # type: ignore[misc]
                outputs = simulation.results(call)
                ends += () if deciding else self._weighted(call, outputs)
            ends = [(x, gain) for x, gain in ends if x.requires_grad]
            for _ in range(self._directions if ends else 0):
                signs = [self._signs(x) * gain for x, gain in ends]
                slopes = torch.autograd.grad(
                    [x for x, _ in ends], [*halves.values()], signs, True, materialize_grads=True
                )
                yield torch.stack(slopes).double() / self._directions**0.5
        except (RuntimeError, IndexError):
            # An op has no derivative, or the midway values give a size that the rest cannot take.
            return
        finally:
            simulation.watch = lambda node, x: None

    def _weighted(self, call: Call, outputs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        weights = defaultdict[int, Tensor](lambda: torch.zeros(()))
        for scope, weight in self._weights.items():
            inside = members(self._reference, scope, call) & call.outputs[scope.output].isfinite()
            weights[scope.output] = weights[scope.output] + weight * inside
        return [(outputs[index], weight.sqrt()) for index, weight in weights.items()]

    def _signs(self, x: Tensor) -> Tensor:
        signs = torch.randint(2, (*x.shape, 2), generator=self._random) * 2.0 - 1
        return (torch.view_as_complex(signs) if x.is_complex() else signs[..., 0]).to(x.dtype)


def call_work(simulation: Simulation) -> float:
    return work_of(simulation.module) + _NODE * len(simulation.graph.nodes)


def _noise(scorer: Scorer, finding: Finding, windows: Iterable[Window]) -> float:
    return sum(scorer.noise(window, finding.scope) for window in windows)


def _noisiest(
    simulation: Simulation, scorer: Scorer, findings: Sequence[Finding]
) -> list[list[Window]]:
    windows = sorted(scorer.reference.thorough.windows, key=lambda window: window.start)
    longest = _RUN_NODES // (len(simulation.graph.nodes) * len(windows[0].calls)) or 1
    runs: list[list[Window]] = []
    for before, window in zip([None, *windows], windows, strict=False):
        follows = before and window.state and window.start == before.start + len(before.calls)
        if follows and len(runs[-1]) < longest:
            runs[-1].append(window)
        else:
            runs.append([window])
    totals = [_noise(scorer, finding, windows) or 1 for finding in findings]

    def noise(run: list[Window]) -> float:
        pairs = zip(findings, totals, strict=True)
        share = sum(_noise(scorer, x, run) / total * x.noise for x, total in pairs)
        return math.inf if math.isnan(share) else share

    chosen, left = list[list[Window]](), _WORK / call_work(simulation)
    for run in sorted(runs, key=noise, reverse=True)[:_MOST_RUNS]:
        if left > 0 or len(chosen) < _LEAST_RUNS:
            chosen.append(run)
            left -= sum(len(window.calls) for window in run)
    return chosen


def _deciding(simulation: Simulation) -> set[Node]:
    """The nodes that make indices, flags or whole numbers of float values."""

    def decides(node: Node) -> bool:
        results = [x for x in as_list(value_of(node)) if isinstance(x, Tensor)]
        is_rounding = getattr(node.target, "overloadpacket", None) in _ROUNDINGS
        return is_rounding or (not all(map(is_float, results)) and not calls(node, *ALL_QUANTIZE))

    nodes = (x for x in simulation.graph.nodes if x.op == "call_function" and decides(x))
    return {node for node in nodes if any(map(is_float, node.all_input_nodes))}
