"""Finds the few layers that must leave int8 for a model to meet a floor.

The debugger's estimate of what each rounding costs the outputs puts the possible moves in order.
Real programs, compiled and run, then settle how many of those moves are needed.
"""

import math
import numbers
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree
from tqdm import tqdm

from stagewise.backends import CompileError, CompileWarning, Program
from stagewise.compiler import Decomposed, Fused, Quantizer
from stagewise.compiler.graph.nodes import op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.shorthands import run_stages
from stagewise.tools.debugger import check_is_float, count_samples, reusable, spread
from stagewise.tools.debugger.errors import ErrorMeter
from stagewise.tools.debugger.layers import CONVERSIONS, fused_layers, passes_values_on
from stagewise.tools.measure import Noise, decibels_of
from stagewise.tools.tracing import Call, GraphRunner, calls_of

_SCHEMES = ("int8", "int16x8", "float")
_INT8, _INT16, _FLOAT = range(3)
#: What a layer costs under each scheme, against int8.
_COSTS = (1.0, 2.0, 8.0)
#: From this many samples on, in at least so many calls, half calibrate and half measure.
_LEAST_TO_SPLIT, _LEAST_CALLS = 32, 8
_RANKING_SAMPLES = 32
#: The floor must hold for this share of resamplings of the measured calls.
_CONFIDENCE = 0.95

#: For each module path that has left int8, the index of its scheme.
Levels = Mapping[str, int]


@dataclass(frozen=True)
class _Rounding:
    """A source of noise, which goes once all its modules are at `level` or above."""

    paths: frozenset[str]
    level: int
    noise: float

    def is_gone(self, levels: Levels) -> bool:
        return all(levels.get(path, _INT8) >= self.level for path in self.paths)


def tune(
    model: Any,
    inputs: tuple[Any, ...],
    *,
    calibration: Any,
    min_sqnr: float | None = None,
    metric: Callable[[Program], float] | None = None,
    min_metric: float | None = None,
    samples: Any = None,
    allow_float: bool = True,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    skip: Collection[str] = (),
    verbose: bool = True,
) -> Quantizer:
    """A quantizer that meets the floor with as little as possible moved to int16x8 or float.

    The floor is `min_sqnr`, in dB against the float model on `samples` or on held-out calibration
    data, or `min_metric` for `metric(program)`, where higher is better. The result is printed as
    code. If no choice meets the floor, a `CompileError` gives the best that was reached.
    """
    floor = _floor(min_sqnr, metric, min_metric)
    check_is_float("tune", model)
    (decomposed,) = run_stages(
        model, inputs, last=Decomposed, kwargs=kwargs, dynamic_shapes=dynamic_shapes, skip=skip
    )
    fitted = list(calls_of(decomposed.signature, reusable(calibration), "calibrate"))
    measured = fitted if samples is None else list(calls_of(decomposed.signature, samples, "tune"))
    is_enough = count_samples(fitted) >= _LEAST_TO_SPLIT and len(fitted) >= _LEAST_CALLS
    if samples is None and metric is None and is_enough:
        has_state = bool(decomposed.module.graph.find_nodes(op="call_module"))
        half = len(fitted) // 2
        fitted, measured = (
            (fitted[:half], fitted[half:]) if has_state else (fitted[::2], fitted[1::2])
        )
    score = metric or _sqnr_on(decomposed, measured)
    data = list(map(decomposed.signature.as_keywords, fitted))

    def build(quantizer: Quantizer) -> list[Any]:
        with warnings.catch_warnings(action="ignore", category=CompileWarning):
            return list(run_stages(decomposed, (), quantizer, calibration=data, skip=skip))

    with tqdm(desc="tuning", unit="try", disable=None, leave=False) as bar:
        _, _, converted, fused, _, program = build(Quantizer())
        scores, paths = {0: _scored(score, program)}, _paths(decomposed)
        plans: list[Levels] = [{}]
        estimates = [0.0]
        if scores[0] < floor:
            calls = spread(measured, _RANKING_SAMPLES, decomposed)
            meter = ErrorMeter(decomposed, converted, fused, len(calls))
            for call in calls:
                meter.add(call)
            plans, estimates = _plans(fused, meter, paths, _FLOAT if allow_float else _INT16)

        def meets(index: int) -> bool:
            if index not in scores:
                scores[index] = _scored(score, build(_quantizer(plans[index], paths))[-1])
                bar.update()
            return scores[index] >= floor

        wanted = estimates[0] + floor - scores[0] if metric is None else estimates[0] + 3
        guess = next((n for n, each in enumerate(estimates) if each >= wanted), len(plans) - 1)
        chosen = _least(meets, guess, len(plans) - 1)

    what = "the metric" if metric else "a low estimate of the SQNR"
    if chosen is None:
        best = max(scores, key=scores.__getitem__)
        raise CompileError(
            "tune",
            f"the floor of {floor:g} cannot be met{'' if allow_float else ' without float'}: "
            f"{what} reaches at most {scores[best]:.4g}, with\n"
            f"{as_code(_quantizer(plans[best], paths))}",
        )
    quantizer = _quantizer(plans[chosen], paths)
    if verbose:
        counts = Counter(
            plans[chosen].get(x.origin.path, _INT8) for x in fused_layers(fused) if x.op != "input"
        )
        listed = ", ".join(f"{counts[level]} in {name}" for level, name in enumerate(_SCHEMES))
        print(
            f"# Layers: {listed}. With a floor of {floor:g}, "
            f"{what} goes from {scores[0]:.4g} to {scores[chosen]:.4g}."
        )
        print(as_code(quantizer))
    return quantizer


def as_code(quantizer: Quantizer) -> str:
    lines = "".join(f"    {path!r}: {scheme!r},\n" for path, scheme in quantizer.overrides.items())
    overrides = f", overrides={{\n{lines}}}" if lines else ""
    return f"quantizer = sw.Quantizer({quantizer.scheme!r}{overrides})"


def _floor(min_sqnr: Any, metric: Any, min_metric: Any) -> float:
    floor = min_metric if metric else min_sqnr
    if (
        (min_sqnr is None) == (min_metric is None)
        or floor is None
        or not (metric is None or callable(metric))
    ):
        raise CompileError(
            "tune", "give either min_sqnr, or a function as metric and its min_metric."
        )
    if not isinstance(floor, numbers.Real) or math.isnan(floor):
        raise CompileError("tune", f"the floor must be a number, not {floor!r}.")
    return float(floor)


def _scored(score: Callable[[Program], float], program: Program) -> float:
    value = float(score(program))
    return -math.inf if math.isnan(value) else value


@torch.no_grad()
def _sqnr_on(decomposed: Decomposed, calls: Sequence[Call]) -> Callable[[Program], float]:
    """A low estimate of the SQNR, so that the floor holds on other data too."""
    run = GraphRunner(decomposed.module, decomposed.signature)
    expected = [run(call).outputs for call in calls]
    picks = torch.randint(
        len(calls), (1000, len(calls)), generator=torch.Generator().manual_seed(0)
    )

    def score(program: Program) -> float:
        noises = [Noise() for _ in calls]
        for noise, call, wanted in zip(noises, calls, expected, strict=True):
            args, kwargs = program.signature.scatter(call)
            leaves = pytree.tree_leaves(program(*args, **kwargs))
            for pair in zip(wanted, filter(torch.is_tensor, leaves), strict=True):
                noise.add(*pair)
        energies = torch.tensor([(x.signal, x.noise) for x in noises], dtype=torch.float64)
        resampled = sorted(decibels_of(*pair) for pair in energies[picks].sum(1).tolist())
        return resampled[round(len(resampled) * (1 - _CONFIDENCE))]

    return score


def _paths(decomposed: Decomposed) -> dict[str, tuple[str, ...]]:
    """Each module that has an op of its own, with the modules that it runs inside."""
    nodes = [node for node in decomposed.module.graph.nodes if node.op == "call_function"]
    return {origin_of(node).path: origin_of(node).modules[:-1] for node in nodes}


def _quantizer(levels: Levels, paths: Mapping[str, Sequence[str]]) -> Quantizer:
    """An override covers all inside its module, so layers there that stay behind are named too."""
    default = min(levels.values(), default=_INT8)
    overrides: dict[str, int] = {}
    for path in sorted(paths, key=lambda each: len(paths[each])):
        outer = [key for key in overrides if key in paths[path] or path.startswith(f"{key}.")]
        inherited = overrides[max(outer, key=len)] if outer else default
        if (level := levels.get(path)) is not None and level != inherited:
            overrides[path] = level
    return Quantizer(
        _SCHEMES[default], {x: _SCHEMES[overrides[x]] for x in paths if x in overrides}
    )


def _readers(node: Node) -> set[str]:
    """The modules that compute on a value, past those that only convert it or pass it on."""
    found, stack, seen = set(), list(node.users), set()
    while stack:
        if (
            (user := stack.pop()) in seen
            or user.op != "call_function"
            or op_name(user) == "sym_size"
        ):
            continue
        seen.add(user)
        if passes_values_on(user) or op_name(user) in CONVERSIONS:
            stack += user.users
        else:
            found.add(origin_of(user).path)
    return found


def _plans(
    fused: Fused, meter: ErrorMeter, paths: Collection[str], top: int
) -> tuple[list[Levels], list[float]]:
    """Ever wider choices, each one move on from the last, and their estimated SQNR."""
    roundings, costs = [], Counter[str]()
    layers = [x for x in fused_layers(fused) if not passes_values_on(x.node)]
    total_macs = sum(layer.macs for layer in layers) or 1
    for layer in layers:
        error, own = meter.errors[layer.key], frozenset([layer.origin.path] * (layer.op != "input"))
        # Where no derivative reaches the outputs, a layer's own relative error stands in.
        blind = not meter.signal and error.noise.noise / (error.noise.signal or 1)
        roundings.append(
            _Rounding(own | _readers(layer.result), _INT16, error.result_effect + blind)
        )
        if top == _FLOAT and own:
            roundings.append(_Rounding(own, _FLOAT, error.weight_effect + blind / 4))
        for path in own:
            costs[path] += layer.macs / total_macs + 1 / len(layers)  # type: ignore[assignment]

    def moved(levels: Levels, move: _Rounding) -> Levels:
        return {
            **levels,
            **{path: max(levels[path], move.level) for path in move.paths if path in levels},
        }

    def worth(move: _Rounding) -> float:
        after = moved(plans[-1], move)
        cost = sum(
            costs[x] * (_COSTS[after[x]] - _COSTS[plans[-1][x]]) for x in move.paths if x in after
        )
        return sum(x.noise for x in left if x.paths & move.paths and x.is_gone(after)) / (
            cost or 1e-9
        )

    plans: list[Levels] = [{path: _INT8 for path in costs if path in paths}]
    left = [x for x in roundings if x.paths and x.paths <= plans[0].keys()]
    estimates = [decibels_of(meter.signal or 1, sum(x.noise for x in left))]
    while left:
        plans.append(moved(plans[-1], max(left, key=worth)))
        left = [x for x in left if not x.is_gone(plans[-1])]
        estimates.append(decibels_of(meter.signal or 1, sum(x.noise for x in left)))
    return [*plans, dict.fromkeys(paths, top)], [*estimates, math.inf]


def _least(meets: Callable[[int], bool], guess: int, last: int) -> int | None:
    """The least index that meets the floor: by growing steps from the guess, then by halves."""
    if meets(0):
        return 0
    failing, passing, step, at = 0, None, max(guess // 8, 1), max(guess, 1)
    while passing is None or passing - failing > 1:
        if meets(at):
            passing = at
        elif at == last:
            return None
        else:
            failing = at
        if passing is None:
            at = min(failing + step, last)
        else:
            at = (
                max(passing - step, (failing + passing) // 2)
                if at == passing
                else (failing + passing) // 2
            )
        step *= 2
    return passing
