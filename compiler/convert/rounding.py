"""Makes up for the rounding of weights: in the other weights of a filter, and in its bias."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.backends.support.arithmetic import INT32_MAX, SPANS
from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import Pool, Reservoir, Window
from stagewise.compiler.convert.gptq import round_with_feedback
from stagewise.compiler.convert.layers import Layer, constant_of, hint, is_observer
from stagewise.compiler.graph.costs import count_macs
from stagewise.compiler.graph.nodes import attribute, readers, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.symbolic import one_thread

#: Rounding noise under this share of a layer's result is not worth any work.
_NEGLIGIBLE = 1e-6
#: The most rows of a layer's input that fit its weights, and that judge them; and the fewest.
_FITTING_ROWS, _JUDGING_ROWS, _LEAST_ROWS = 4096, 256, 16
#: The most values that are kept for all layers, and the most MACs that are run to get them.
_MOST_VALUES, _MOST_MACS = 1 << 27, 1e11
#: The noise on the judging rows must fall to this share.
_WORTHWHILE = 0.8
#: The share of an accumulator that is left for the weights that feedback moves.
_SPARE = 0.03


@rewrite(*WEIGHTED, optional=True)
def round_to_inputs(node: Node, editor: Editor) -> bool:
    """Rounds a layer's weights so that their errors cancel on typical inputs, as GPTQ does. The
    settings are the reservoir."""
    with one_thread():
        if "rows" not in editor.memory:
            editor.memory["rows"] = _gather_rows(editor.module, editor.settings)
        if node not in editor.memory["rows"] or (layer := Layer.at(node)) is None:
            return False
        fitting, judging = (torch.cat(each, 1) for each in editor.memory["rows"].pop(node))
        if min(fitting.shape[1], judging.shape[1]) < _LEAST_ROWS:
            return False
        weight, scales = layer.real_weight, _scales(layer)
        exact = layer.by_channel(weight / scales).flatten(2)
        integers = round_with_feedback(exact, fitting, attribute(layer.weight).quant_max)

        steps = scales.flatten().expand(len(weight)).reshape(len(exact), -1, 1)

        def noise(rounded: Tensor) -> float:
            # The bias takes the mean.
            return float((judging @ ((rounded - exact) * steps).mT).var(1).sum())

        if not noise(integers) < _WORTHWHILE * noise(exact.round()):
            return False
    editor.memory["exact", node] = weight
    layer.set_weight(editor, integers.reshape(weight.shape) * scales)
    attribute(layer.weight).least_scales = scales.flatten()
    return True


@rewrite(*WEIGHTED, optional=True)
def correct_biases(node: Node, editor: Editor) -> bool:
    """Rounding the weights shifts each output's mean. The bias takes that shift back."""
    layer = Layer.at(node)
    if layer is None or (channels := layer.channels) is None:
        return False
    weight, scales = layer.real_weight, _scales(layer)
    attribute(layer.weight).least_scales = scales.flatten()
    error = (weight / scales).round_().mul_(scales).sub_(editor.memory.pop(("exact", node), weight))

    means, axis = (channels.total / channels.count).float(), layer.pattern.channel_axis
    # Running the layer on a map of the means accounts for its padding, strides and groups.
    sizes = [hint(size) for size in value_of(layer.x).shape[axis:]]
    typical = (means * _gains(layer)).reshape(-1, *[1] * (-1 - axis)).expand(1, *sizes)
    shifts = layer.run(typical, error)[0]
    layer.change_bias(editor, offsets=-shifts.reshape(len(shifts), -1).mean(1))
    return True


def without_fitting_calls(reservoir: Reservoir) -> Reservoir:
    """A score on the calls that weights were fitted to would flatter them."""
    fitting, result = _split(reservoir)[0], copy.copy(reservoir)

    def rest(pool: Pool) -> Pool:
        return replace(pool, entries=tuple(x for x in pool.entries if x[1] not in fitting))

    result.typical = rest(reservoir.typical)
    result.by_level = {level: rest(pool) for level, pool in reservoir.by_level.items()}
    return result


def _split(reservoir: Reservoir) -> tuple[Sequence[Window], Sequence[Window]]:
    """The windows that weights are fitted to, and the others."""
    windows = reservoir.typical.windows
    half = (len(windows) + 1) // 2
    return windows[half:], windows[:half]


def _gains(layer: Layer) -> Tensor:
    gains = origin_of(layer.x).gains
    return torch.tensor(gains[1] if gains else 1.0)


def _scales(layer: Layer) -> Tensor:
    """So wide that every sum fits, or `fit_accumulators` would round the weights again."""
    weight, own, observer = layer.real_weight, attribute(layer.weight), attribute(layer.x)
    own(weight)
    along = [-1 if axis == own.ch_axis else 1 for axis in range(weight.dim())]
    scales = own.calculate_qparams()[0].reshape(along)
    if own.dtype != torch.int8 or not layer.has_own_filters or own.least_scales.dim():
        return scales
    bias = constant_of(layer.pattern.node, "bias")
    biases = torch.zeros(()) if bias is None else bias.abs() / observer.step
    magnitudes = torch.linalg.vector_norm(weight.flatten(1), 1, 1)
    sums = magnitudes * SPANS[8 * observer.dtype.itemsize] + biases
    needed = sums.maximum(2 * biases) / (INT32_MAX * (1 - _SPARE))
    return scales.maximum(needed.reshape(scales.shape) if scales.numel() > 1 else needed.max())


def _share_of_noise(layer: Layer) -> float:
    """What rounding its weights adds to its result, as a share of that. It is zero where the
    rounding of its input and its result adds more, since little could then be won."""
    if not layer.has_own_filters or (channels := layer.channels) is None:
        return 0.0
    weight = layer.by_channel(layer.real_weight)
    variances = (channels.variances * _gains(layer).square()).reshape(len(weight), -1)
    energies, filters = weight.square().sum((1, 3)), len(layer.real_weight)
    steps = _scales(layer).flatten().expand(filters).reshape(len(weight), -1)
    of_weight = float(steps.square().sum(1).double() @ variances.sum(1)) * weight.shape[3]
    of_activations = attribute(layer.x).step ** 2 * float(energies.sum())
    last = [layer.pattern.node, *layer.pattern.followers()][-1]
    for result in filter(is_observer, readers(last)):
        of_activations += attribute(result).step ** 2 * filters
    signal = 12 * float((energies * variances).sum())
    return of_weight / signal if of_weight > of_activations and signal else 0.0


def _gather_rows(
    module: GraphModule, reservoir: Reservoir | None
) -> dict[Node, list[list[Tensor]]]:
    """For the noisiest layers, the rows that fit and those that judge, call by call."""
    parts = _split(reservoir) if reservoir else ((), ())
    if not all(parts):
        return {}
    layers = filter(None, map(Layer.at, module.graph.nodes))
    shares = [(share, each) for each in layers if (share := _share_of_noise(each)) > _NEGLIGIBLE]
    if not shares:
        return {}
    affordable = max(int(_MOST_MACS / max(count_macs(module), 1)), 1)
    calls = min(sum(len(window.calls) for window in parts[0]), affordable)
    chosen, room = [], _MOST_VALUES
    for _, layer in sorted(shares, key=lambda pair: -pair[0]):
        weight, result = layer.real_weight, value_of(layer.pattern.node)
        rows = min(calls * hint(result.numel()) // len(weight), _FITTING_ROWS)
        values = rows * layer.by_channel(weight)[:, 0].numel()
        if rows >= _LEAST_ROWS and weight[0].numel() > 1 and values <= room:
            chosen.append(layer)
            room -= values
    found = defaultdict[Node, list[list[Tensor]]](list)
    for windows, count, rows in zip(
        parts, (calls, min(calls, 16)), (_FITTING_ROWS, _JUDGING_ROWS), strict=True
    ):
        replay = _Rows(module, chosen, math.ceil(rows / count))
        for index, (_, call) in enumerate(replay.calls(windows if chosen else ())):
            if index < count:
                replay.outputs(call)
        for node, each in replay.rows.items():
            found[node].append(each)
    return found


class _Rows(Replay):
    """Keeps some of the rows that each layer's filters meet, as [group, row, weight]."""

    def __init__(self, module: GraphModule, layers: Sequence[Layer], per_call: int) -> None:
        super().__init__(module)
        self._layers, self._per_call = {each.pattern.node: each for each in layers}, per_call
        self.rows: dict[Node, list[Tensor]] = {node: [] for node in self._layers}

    def run_node(self, n: Node) -> Any:
        if layer := self._layers.get(n):
            rows, kept = _patches(layer, self.env[layer.x]), self.rows[n]
            if len(rows) > self._per_call:
                order = torch.randperm(
                    len(rows), generator=torch.Generator().manual_seed(len(kept))
                )
                rows = rows[order[: self._per_call]]
            groups = layer.pattern.call.args.get("groups", 1)
            kept.append(rows.unflatten(1, (groups, -1)).transpose(0, 1).clone())
        return super().run_node(n)


def _patches(layer: Layer, x: Tensor) -> Tensor:
    """im2col, by a depthwise layer of the same geometry with a filter for each tap."""
    axis, taps = layer.pattern.channel_axis, layer.real_weight.shape[2:]
    if taps:
        filters = torch.eye(taps.numel()).repeat(x.shape[axis], 1).reshape(-1, 1, *taps)
        x = layer.run(x, filters, groups=x.shape[axis])
    return x.movedim(axis, -1).reshape(-1, x.shape[axis])
