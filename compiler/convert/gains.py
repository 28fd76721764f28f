"""Chooses a region's gains, as those with the least estimated rounding noise at its readers."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.values import GAINS_PER_OCTAVE
from stagewise.backends.support.arithmetic import INT8_MAX, INT8_MIN
from stagewise.compiler.annotate.observers import RangeObserver, choose_qparams
from stagewise.compiler.convert.layers import Layer, channels_at, is_observer
from stagewise.compiler.convert.regions import PRODUCTS, Region
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import attribute, calls, readers

#: A channel that was quiet in calibration may be louder later: it keeps this much headroom,
#: with more the fewer of its values were seen...
_HEADROOM, _DOUBT = 1.15, 16.0
#: ...and is never raised, or lowered, by more than this.
_MOST_GAIN, _LEAST_GAIN = 8.0, 1 / 32
#: A step of a raised channel's result spans at least this many of its sums'.
_SUM_STEPS = 4
_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
#: A new range reaches this far past the channels, over the root of the number of their values.
_MARGIN = 4.0
#: The bulk's range is the one that holds this share of the channels.
_BULK = 0.9
#: The noise must fall this many times to be worth a new range, which the histogram has not
#: vouched for, or a multiply at run time.
_PRICE = 2.0
#: More is asked after a ReLU, whose sparse channels say little about their tails.
_SPARSE_PRICE = 8.0


@dataclass(frozen=True)
class Plan:
    gains: Tensor
    #: For the observers whose ranges change.
    ranges: dict[RangeObserver, tuple[float, float]]


@dataclass(frozen=True)
class _Extents:
    """For each of the source's channels, the least and the greatest value, about zero."""

    low: Tensor
    high: Tensor
    count: int

    def __or__(self, other: "_Extents") -> "_Extents":
        low, high = self.low.minimum(other.low), self.high.maximum(other.high)
        return _Extents(low, high, min(self.count, other.count))

    @property
    def headroom(self) -> float:
        return _HEADROOM + _DOUBT / self.count**0.5

    @property
    def margin(self) -> float:
        return 1 + _MARGIN / self.count**0.5

    @property
    def peaks(self) -> Tensor:
        return self.high.maximum(-self.low)

    def used(self, low: float, high: float) -> Tensor:
        """The share of a range that each channel reaches."""
        return (self.high / high).maximum(self.low / low).abs()

    def range_after(self, gains: Tensor, headroom: float) -> tuple[float, float]:
        return float((self.low * gains).min()) * headroom, float(
            (self.high * gains).max()
        ) * headroom


def best_plan(region: Region) -> Plan | None:
    calls_of = Counter(attribute(node) for node in region.owners if is_observer(node))
    narrow = [each for each in calls_of if each.dtype == torch.int8]
    # An observer that other tensors share, or whose integers are given, must keep its meaning.
    is_own = (each.calls_per_sample == n and not each.is_fixed for each, n in calls_of.items())
    if not narrow or not all(is_own) or (extents := _observed_extents(region)) is None:
        return None
    if not (estimates := list(_estimates(region, extents))):
        return None

    most = _most_useful(region.source, next(iter(calls_of)).step)

    def plan(gains: Tensor, keeps_ranges: bool) -> Plan:
        gains = _on_grid(gains.masked_fill(region.pinned, 1)).minimum(most)
        ranges = {
            observer: each.range_after(gains, each.margin if observer in narrow else 1)
            for observer, each in extents.items()
            if not (keeps_ranges and observer in narrow)
        }
        return Plan(gains, ranges)

    def noise(plan: Plan) -> float:
        steps = {each: each.step for each in extents}
        steps |= {each: float(choose_qparams(*x, each.dtype)[0]) for each, x in plan.ranges.items()}
        return sum(estimate(plan.gains, steps) for estimate in estimates)

    unchanged = Plan(torch.ones(len(region.pinned)), {})
    price = _PRICE if region.exits else 1.0
    room = torch.stack([_room(each, extents[each]) for each in narrow]).amin(0)
    choices = [(1.0, unchanged), *((price, plan(room**x, True)) for x in _STRENGTHS)]
    for observer in narrow:
        if (levelled := _levelling(extents[observer], observer.step)) is not None:
            price = _PRICE if extents[observer].low.any() else _SPARSE_PRICE
            for gains in (levelled, levelled.clamp(max=1)):
                choices += [(price, plan(gains**x, False)) for x in _STRENGTHS]
    _, best = min(choices, key=lambda choice: choice[0] * noise(choice[1]))
    return None if bool((best.gains == 1).all()) else best


def _most_useful(source: Node, step: float) -> Tensor:
    """A channel gains nothing once the steps of its sums are nearly as coarse as its result's, and
    the kernels rescale such sums more slowly."""
    if (layer := Layer.at(source)) is None:
        return torch.tensor(_MOST_GAIN)
    peaks = layer.real_weight.flatten(1).abs().amax(1)
    steps = attribute(layer.x).step * peaks / attribute(layer.weight).quant_max
    octaves = (step / _SUM_STEPS / steps).clamp(1, _MOST_GAIN).log2()
    return torch.exp2((octaves * GAINS_PER_OCTAVE).floor() / GAINS_PER_OCTAVE)


def _room(observer: RangeObserver, extents: _Extents) -> Tensor:
    """How far each channel can be raised within the present range."""
    scale, zero_point = (float(each) for each in observer.calculate_qparams())
    # Half a step further out, so that neither end of the range is zero, which is divided by.
    low, high = (INT8_MIN - 0.5 - zero_point) * scale, (INT8_MAX + 0.5 - zero_point) * scale
    return (1 / (extents.used(low, high) * extents.headroom)).clamp(1, _MOST_GAIN)


def _levelling(extents: _Extents, step: float) -> Tensor | None:
    """The gains that bring each channel to the bulk's range, if that is much the narrower."""
    low, high = -float((-extents.low).quantile(_BULK)), float(extents.high.quantile(_BULK))
    if not 0 < (high - low) * extents.margin < step * (INT8_MAX - INT8_MIN):
        return None
    step = (high - low) / (INT8_MAX - INT8_MIN)
    return (1 / extents.used(low - step, high + step)).clamp(_LEAST_GAIN, _MOST_GAIN)


def _on_grid(gains: Tensor) -> Tensor:
    return torch.exp2((gains.log2() * GAINS_PER_OCTAVE).round() / GAINS_PER_OCTAVE)


def _observed_extents(region: Region) -> dict[RangeObserver, _Extents] | None:
    """A node that was not described holds no more than its operand, and need hold no more than
    its readers do. None if that leaves an observer's values unknown."""
    known: dict[Node, _Extents] = {}
    for node in region.owners:
        if own := _described(region, node):
            known[node] = own
        elif not calls(node, *PRODUCTS) and (before := known.get(region.parents.get(node, node))):
            has = torch.isin(torch.arange(len(region.pinned)), region.owners[node].flatten())
            known[node] = _Extents(before.low * has, before.high * has, before.count)
    for node in reversed(region.owners):
        after = [known[x] for x in readers(node) if x in known and not calls(x, *PRODUCTS)]
        if node not in known and after and len(after) == len(readers(node)):
            known[node] = functools.reduce(_Extents.__or__, after)
    found: dict[RangeObserver, _Extents] = {}
    for node in filter(is_observer, region.owners):
        if node not in known:
            return None
        found[attribute(node)] = known[node] | found.get(attribute(node), known[node])
    return found


def _described(region: Region, node: Node) -> _Extents | None:
    for call, axis in sorted(attribute(node).described) if is_observer(node) else ():
        is_own = call == meta(node).call and region.has_channels_along(node, axis)
        if is_own and (channels := channels_at(node, axis)):
            zeros, owners = torch.zeros(len(region.pinned)), region.owners[node].flatten()
            # What lies past its bounds makes no difference to any reader.
            least, most = attribute(node).bounds
            low = zeros.scatter_reduce(0, owners, channels.low.clamp(min=least), "amin")
            high = zeros.scatter_reduce(0, owners, channels.high.clamp(max=most), "amax")
            return _Extents(low, high, channels.count)
    return None


#: From the gains and each observer's step, the noise at one reader as a share of its signal.
_Estimate = Callable[[Tensor, dict[RangeObserver, float]], float]


def _estimates(region: Region, extents: dict[RangeObserver, _Extents]) -> Iterator[_Estimate]:
    def estimate(x: Node, noise: Callable[[Tensor, float], float]) -> _Estimate:
        """Every rounding on the way to `x` adds to it. A product scales the noise before it about
        as it does the signal."""
        owners = region.owners[x].flatten()
        path = (attribute(each) for each in region.path_to(x) if is_observer(each))
        levels = {each: float(extents[each].peaks[owners].mean()) for each in path}
        shares = {each: levels[attribute(x)] / level for each, level in levels.items() if level}
        return lambda gains, steps: noise(
            gains[owners], sum((steps[each] * share) ** 2 for each, share in shares.items())
        )

    for layer in region.layers:
        if noise := _noise_of(layer):
            yield estimate(layer.x, noise)
    for x in filter(is_observer, (*region.exits, *region.dead_ends)):
        # A channel's RMS is about a quarter of its peak.
        peaks = extents[attribute(x)].peaks[region.owners[x]]
        if signal := float((peaks.double() / 4).square().sum()):
            yield estimate(x, functools.partial(_own_noise, signal))


def _own_noise(signal: float, gains: Tensor, squared_step: float) -> float:
    return squared_step * float(gains.pow(-2).sum()) / signal


def _noise_of(layer: Layer) -> Callable[[Tensor, float], float] | None:
    """Of the rounding of its input and of its weight, in its result."""
    if (channels := layer.channels) is None:
        return None
    weight, most = layer.by_channel(layer.real_weight), attribute(layer.weight).quant_max
    peaks, energies = weight.abs().amax(3), weight.square().sum((1, 3))[:, None].double()
    powers = (channels.squares / channels.count).reshape(len(weight), 1, -1)
    signal = float((energies * powers).sum())

    def noise(gains: Tensor, squared_step: float) -> float:
        gains = gains.reshape(len(weight), 1, -1)
        of_input = squared_step * (energies / gains.square()).sum()
        steps = (peaks / gains).amax(2) / most
        of_weight = steps.square() * weight.shape[3] * (powers * gains.square()).sum(2)
        return float(of_input + of_weight.sum()) / signal

    return noise if signal > 0 else None
