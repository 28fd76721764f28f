"""The error that each layer adds by itself, and its share of the outputs' noise."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.backends.support.arithmetic import QuantParams
from stagewise.backends.support.progress import progress
from stagewise.compiler.accuracy.reservoir import Window
from stagewise.compiler.accuracy.scores import Finding, Scorer, decibels_of
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import calls, readers
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.quantized import DEQUANTIZE, qparams_of
from stagewise.compiler.widening.effects import Effects
from stagewise.compiler.widening.roundings import Rounding, by_layer
from stagewise.compiler.widening.simulation import Simulation
from stagewise.tools.debugger.channels import ChannelMeter
from stagewise.tools.debugger.measurements import MUCH_CLIPPING
from stagewise.tools.debugger.scaled_inputs import add_unscaled, input_key
from stagewise.tools.noise import Noise

#: About how many of a layer's values are kept for its histogram.
_KEPT = 16384


@dataclass
class Range:
    """One quantization that a layer makes."""

    qparams: QuantParams
    clipped: int = 0
    count: int = 0
    #: A sample of the values before it, with each call's extremes.
    kept: list[Tensor] = field(default_factory=list)

    @property
    def clipped_share(self) -> float:
        return self.clipped / self.count


@dataclass
class OwnError:
    #: That of each node which rounds for the layer, given the rounded values before it.
    noises: dict[Node, Noise] = field(default_factory=lambda: defaultdict(Noise))
    #: Its share of the judged output's noise, against that output's signal.
    effect: float = 0.0
    weight_share: float = 0.0
    ranges: dict[QuantParams, Range] = field(default_factory=dict)
    #: For an input that is scaled by channel, whose rounded values the program does not name.
    meter: ChannelMeter | None = None

    @property
    def range(self) -> Range | None:
        """The one that clips much, or else the coarsest."""
        return max(
            self.ranges.values(),
            key=lambda x: (x.clipped_share * (x.clipped_share > MUCH_CLIPPING), x.qparams.scale),
            default=None,
        )

    @property
    def sqnr(self) -> float:
        return decibels_of(1, sum(x.noise / x.signal for x in self.noises.values() if x.signal))


def own_errors(
    converted: GraphModule,
    keys: Collection[str],
    windows: Sequence[Window],
    scorer: Scorer,
    worst: Finding | None,
) -> dict[str, OwnError]:
    """By the key of each layer's result. Its effect is on what `worst` judges."""
    simulation, errors = Simulation(converted), defaultdict[str, OwnError](OwnError)
    groups = defaultdict[str, list[Rounding]](list)
    for layer, roundings in by_layer(
        simulation.module, simulation.roundings, simulation.units
    ).items():
        last = simulation.units[layer].nodes[-1] if layer in simulation.units else layer
        groups[key if (key := input_key(last)) in keys else _key_from(last, keys)] += roundings
    if worst:
        effects = Effects(simulation, scorer, [worst])
        halves = [
            [x for x in group if x.is_of_weights == is_of_weights]
            for is_of_weights in (True, False)
            for group in groups.values()
        ]
        wholes, parts = effects.shares([*groups.values()]), effects.shares(halves)
        for key, whole, weights, rest in zip(
            groups, wholes, parts, parts[len(groups) :], strict=False
        ):
            errors[key].effect, errors[key].weight_share = whole, weights / (weights + rest or 1)
    _measure(simulation, windows, {x: errors[key] for key, group in groups.items() for x in group})
    return errors


def _key_from(node: Node, keys: Collection[str]) -> str:
    """A value that is no layer's result, such as the first half of an LSTM, leads to one."""
    while origin_of(node).value not in keys and readers(node):
        node = readers(node)[0]
    return origin_of(node).value or ""


def _measure(
    simulation: Simulation, windows: Sequence[Window], owners: dict[Rounding, OwnError]
) -> None:
    # Of the readers of one rounded value, one stands for all.
    firsts = {*{each.node: each for each in owners}.values()}
    count = sum(len(window.calls) for window in windows)
    picks = _KEPT // count + 1
    random = torch.Generator().manual_seed(0)

    def note(
        rounding: Rounding, exact: Callable[[], Tensor], rounded: Callable[[], Tensor]
    ) -> Tensor:
        result = rounded()
        if rounding in firsts:
            error, wanted, origin = owners[rounding], exact(), origin_of(rounding.node)
            if calls(rounding.node, DEQUANTIZE):
                source = rounding.node.all_input_nodes[0].all_input_nodes[0]
                wanted = wanted.clamp(*meta(source).needed)
                if input_key(source):
                    error.meter = error.meter or ChannelMeter()
                    add_unscaled(error.meter, rounding.node, wanted, result)
            real = (origin.to_model(x) if origin.gains else x for x in (wanted, result))
            error.noises[rounding.node].add(*real)
            # What moves a rounded value on has nothing to show.
            qparams = qparams_of(rounding.node, DEQUANTIZE)
            if qparams and wanted.numel() and (not error.ranges or not wanted.equal(result)):
                where = torch.randint(wanted.numel(), (picks,), generator=random)
                _note_range(error.ranges.setdefault(qparams, Range(qparams)), wanted, where)
        return result

    simulation.choose = note
    for _, call in progress(simulation.calls(windows), "measuring each layer", "call", count):
        simulation.outputs(call)


def _note_range(found: Range, values: Tensor, where: Tensor) -> None:
    qparams = found.qparams
    low, high = (
        (end - qparams.zero_point) * qparams.scale
        for end in (qparams.low - 0.5, qparams.high + 0.5)
    )
    least, most = values.aminmax()
    found.count += values.numel()
    if least < low or most > high:
        found.clipped += int(((values < low) | (values > high)).count_nonzero())
    found.kept.append(torch.cat((values.reshape(-1)[where], least[None], most[None])))
