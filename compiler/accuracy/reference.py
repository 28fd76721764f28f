"""Which of the kept calls a result is scored on. docs/quantization.md has the method."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.fx import GraphModule

from stagewise.backends.format.signature import Signature
from stagewise.backends.ops.match import upper_bound
from stagewise.compiler.accuracy.parts import Part, Parts
from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import BAND, WINDOW, Call, Level, Reservoir, Window
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.modules import fresh_copy
from stagewise.compiler.graph.nodes import value_of

#: A band is quiet when its middle is this many dB under the input's RMS level...
_QUIET = 9
#: ...and is judged when it and those below it have this share of the samples.
LEAST_SHARE = 0.05

#: A reference op spends as long on each value of its result as on this many MACs.
_MACS_PER_VALUE = 170
#: The work of the quick check, in MACs, and its most calls.
_WORK, _CALLS = 4.5e9, 8
#: It goes on until each output has this many values, and the thorough check has this much more.
_LEAST_VALUES, _THOROUGH = 16, 8
#: A stateful model's first calls are run up to this many nodes in all.
_FIRST_NODES = 12_000


@dataclass(frozen=True)
class Selection:
    #: The windows that stand for all the samples, and those that were picked for being quiet.
    typical: Sequence[Window]
    quiet: Sequence[Window]

    @property
    def windows(self) -> list[Window]:
        return list(dict.fromkeys((*self.typical, *self.quiet)))


@dataclass(frozen=True, eq=False)
class Reference:
    """What the float model gave on some calls, and how to judge another's outputs there."""

    quick: Selection
    thorough: Selection
    signature: Signature
    parts: Sequence[Sequence[Part]]
    #: By a call's `id`: for each output of several parts, the part of each value.
    labels: Mapping[int, Sequence[Tensor | None]]
    #: The share of the samples that each quiet level has.
    quiet_shares: Mapping[Level, float]


def reference_for(
    module: GraphModule,
    reservoir: Reservoir | None,
    signature: Signature,
    peaks: Mapping[int, float],
) -> Reference | None:
    """`module` is the float model. Calls with an input past its peak in `peaks` were set aside as
    outliers, and `convert` has said that they will be clipped."""
    if reservoir is None:
        return None

    def kept(windows: Sequence[Window]) -> list[Window]:
        return [
            window
            for window in windows
            if not any(
                bool((call.inputs[index].abs() > peak).any())
                for call in window.calls
                for index, peak in peaks.items()
            )
        ]

    first, typical = kept(reservoir.first.windows), kept(reservoir.typical.windows)
    if not typical:
        return None
    shares = _quiet_shares(reservoir.population)
    pools = (reservoir.by_level.get(x) for x in sorted(shares, key=lambda x: (-shares[x], x)))
    in_turn = itertools.zip_longest(*(kept(pool.windows) for pool in pools if pool))
    quiet = [window for windows in in_turn for window in windows if window]

    affordable = max(int(_WORK // work_of(module)), 1)
    if reservoir.all:
        quick = thorough = Selection(reservoir.all, ())
    elif reservoir.has_state:
        count = min(max(affordable // (4 * WINDOW), 1), 4)
        start = min(_FIRST_NODES // len(module.graph.nodes), affordable) // WINDOW + 1
        quick = Selection([*first[:start], *typical[:count]], quiet[: 2 * count])
        thorough = Selection([*first[:start], *typical[: 2 * count]], quiet[: 4 * count])
    else:
        values = min((x.numel() for x in typical[0].calls[0].outputs if x.numel()), default=1)
        count = max(min(affordable, _CALLS), math.ceil(_LEAST_VALUES / values))
        quick = Selection(typical[:count], quiet[: math.ceil(count / 2)])
        thorough = Selection(typical[: _THOROUGH * count], quiet[: _THOROUGH * count // 2])

    parts = Parts(module, signature.outputs)
    labels = {id(call): parts.labels(call) for _, call in parts.calls(thorough.windows)}
    return Reference(quick, thorough, signature, parts.of_outputs, labels, shares)


@torch.no_grad()
def reference_on(
    module: GraphModule, signature: Signature, calls: Iterable[Sequence[Tensor]]
) -> Reference:
    """For a score on all of these calls, in order, against the float `module`."""
    module = fresh_copy(module).eval()
    reservoir, replay = Reservoir(module, keeps_all=True), Replay(module)
    for tensors in calls:
        reservoir.record(module, tensors, partial(replay.outputs, Call(tensors, (), {}, None)))
    reservoir.close_window()
    reference = reference_for(module, reservoir, signature, {})
    assert reference is not None
    return reference


def _quiet_shares(population: Counter[Level]) -> dict[Level, float]:
    shares: dict[Level, float] = {}
    for index in sorted({index for index, _ in population}):
        counts = {band: n for (each, band), n in sorted(population.items()) if each == index}
        total = sum(counts.values())
        power = sum(n * 10 ** (band * BAND / 10) for band, n in counts.items()) / total
        quiet = {x: n for x, n in counts.items() if x * BAND <= 10 * math.log10(power) - _QUIET}
        if sum(quiet.values()) >= LEAST_SHARE * total:
            shares |= {(index, band): n / total for band, n in quiet.items()}
    return shares


def work_of(module: GraphModule) -> float:
    """Of one call in Python, in MACs."""
    layers = {node: macs for node in module.graph.nodes if (macs := macs_of(node))}
    values = sum(upper_bound(value_of(node).numel()) for node in layers)
    return sum(layers.values()) + _MACS_PER_VALUE * values + 1
