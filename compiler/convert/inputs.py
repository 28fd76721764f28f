"""Inputs whose features have unlike ranges, or lie far from zero. One scale would lose them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.compiler.annotate.channels import Channels
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.sensitive import NORMS, observed, sources_of
from stagewise.compiler.convert.layers import Layer
from stagewise.compiler.convert.probe import probe, rounded
from stagewise.compiler.convert.unrounding import (
    before_layers,
    converts,
    is_integer,
    is_layer,
    is_move,
    observe,
    observer_at,
    reached,
    unround_boundary,
    users_of,
)
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.modules import inputs_of
from stagewise.compiler.graph.nodes import aten, attribute, is_float, is_static, op_name, readers
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.state import state_nodes

_REASON = "it reads an input whose values one scale cannot hold"
#: A value with more dB than this is left as it is, and so is one that would gain fewer than this.
_ENOUGH, _LEAST_GAIN = 27.0, 6.0
_CALLS, _MOST_CALLS = 16, 128
#: Fewer values say too little about a channel's range.
_LEAST_VALUES = 4
#: A channel's range is this much wider than what it held, and more the fewer values that was.
_HEADROOM, _DOUBT = 1.05, 3.0


@rewrite("output", optional=True)
def normalize_before_quantizing(node: Node, editor: Editor) -> bool:
    """`(x - mean) / std` on an input becomes a part of quantizing it, if rounding `x` would lose
    the result."""
    return _unround_lost(editor, "normalize_before_quantizing", _is_light)


@rewrite("output", optional=True)
def keep_input_arithmetic(node: Node, editor: Editor) -> bool:
    """The same for other ops with no weights, such as `x - x.mean()`. They stay float."""
    # Later, `equalize_channels` evens out a norm's channels for free.
    editor.memory["may_change"] = lambda x: op_name(x) not in NORMS
    return _unround_lost(editor, "keep_input_arithmetic", lambda x: True)


@rewrite("output", optional=True)
def keep_raw_residuals(node: Node, editor: Editor) -> bool:
    """An input that one scale cannot hold is not rounded for the ops after the last layer either,
    as in a forecast of `x + change`."""
    graph = editor.graph
    if not (cured := editor.memory.get("cured")):
        return False
    learnt = reached(filter(is_layer, graph.nodes), users_of)

    def is_raw(x: Node) -> bool:
        """What has been normalized is read through its observer alone."""
        return x not in learnt and not (x in cured and all(map(observer_at, readers(x))))

    inputs = cured.intersection(inputs_of(graph))
    raw = reached(inputs, lambda x: filter(is_raw, users_of(x)))
    last = learnt - before_layers(graph)
    joins = [x for each in raw for x in users_of(each) if x in last and not is_layer(x)]
    if not (joins := [*filter(is_integer, joins)]):
        return False
    nodes = reached(joins, lambda x: raw.intersection(sources_of(x))) | reached(joins, users_of)
    ops = [x for x in nodes if x.op == "call_function"]
    unround_boundary(editor, ops, _REASON, "keep_raw_residuals")
    return True


def _unround_lost(editor: Editor, name: str, may_change: Callable[[Node], bool]) -> bool:
    head = _head(editor.module, may_change)
    ends = [
        user
        for each in editor.graph.nodes
        if each in head and is_integer(each) and not is_move(each)
        for user in filter(observer_at, each.users)
    ]
    if not ends or not editor.settings or not any(map(is_layer, editor.graph.nodes)):
        return False
    exact, changed = list(probe(editor.module, editor.settings, ends, _CALLS)), False
    while ends:
        actual = list(probe(editor.module, editor.settings, ends, _CALLS, rounds=head))
        lost = next((x for x in ends if _is_lost(x, exact, actual)), None)
        if lost is None:
            break
        _unround_up_to(editor, lost, head, name)
        ends, changed = [x for x in ends[ends.index(lost) + 1 :] if x.users], True
    return changed


def _head(module: GraphModule, may_change: Callable[[Node], bool]) -> set[Node]:
    """What is computed from the inputs with no layer, the states that hold such values, and what
    joins them to other values or normalizes the result."""
    writes = dict(state_nodes(module))
    reads = {write: read for read, write in writes.items()}
    nodes = [x for x in module.graph.nodes if not is_static(x) and x.op != "output"]
    ends = (x for x in nodes if is_layer(x) or (not may_change(x) and is_integer(x)))
    later = reached(ends, lambda x: [reads[x]] if x in reads else x.users)
    starts = (x for x in nodes if x not in later and is_float(x))
    joined = reached(starts, lambda x: (y for y in x.users if observer_at(y) or _is_light(y)))
    return {x for x in nodes if x not in later} | joined


def _is_light(node: Node) -> bool:
    return is_move(node) or converts(node)


def _unround_up_to(editor: Editor, end: Node, head: set[Node], name: str) -> None:
    writes = dict(state_nodes(editor.module))

    def earlier(node: Node) -> set[Node]:
        return head.intersection([writes[node]] if node in writes else sources_of(node))

    nodes = reached([observed(end)], earlier)
    editor.memory.setdefault("cured", set()).update(nodes)
    unround_boundary(editor, [x for x in nodes if x.op != "placeholder"], _REASON, name)


def _is_lost(
    node: Node, exact: Sequence[Mapping[Node, Any]], actual: Sequence[Mapping[Node, Any]]
) -> bool:
    wanted, found = (torch.cat([x[node].flatten() for x in each]) for each in (exact, actual))
    signal = float((wanted - wanted.mean()).square().sum())
    # Rounding can leave a divisor zero.
    noises = (found.nan_to_num(torch.inf), rounded(wanted, attribute(node)))
    return _is_worth(signal, *(float((x - wanted).square().sum()) for x in noises))


def _is_worth(signal: float, noise: float, left: float) -> bool:
    return 0 < signal < noise * 10 ** (_ENOUGH / 10) and noise > left * 10 ** (_LEAST_GAIN / 10)


@rewrite(*WEIGHTED, optional=True)
def scale_input_channels(node: Node, editor: Editor) -> bool:
    """Each channel that a first layer reads is centred and scaled as it is quantized, and the
    layer's weights and bias take that back."""
    if "head" not in editor.memory:
        editor.memory["head"] = _head(editor.module, editor.memory.get("may_change", _is_light))
    head = editor.memory["head"]
    layer = Layer.at(node) if node.args[0] in head else None
    if layer is None or not layer.has_own_filters or is_static(layer.x):
        return False
    axis, old = layer.pattern.channel_axis, attribute(layer.x)
    channels = old.channels(meta(layer.x).call, axis)
    if channels is None or channels.count < _LEAST_VALUES:
        return False
    own = RangeObserver(old.dtype).spanning(-1.0, 1.0)
    centres, reach = _ranges(layer, channels, own.step)
    if not _gains_enough(layer, channels, reach, own.step):
        return False

    along = -1, *[1] * (-1 - axis)
    centred = editor.call(aten.sub.Tensor, layer.x, centres.float().reshape(along))
    scaled = editor.call(aten.mul.Tensor, centred, reach.reciprocal().float().reshape(along))
    meta(centred).is_added = meta(scaled).is_added = True
    rounding = observe(editor, scaled, own)
    node.replace_input_with(layer.x, rounding)
    head |= {centred, scaled}
    _unround_up_to(editor, rounding, head, "scale_input_channels")

    weight = layer.by_channel(layer.real_weight).double()
    gains, offsets = (weight * x.reshape(len(weight), 1, -1, 1) for x in (reach, centres))
    layer.set_weight(editor, gains.float().reshape(layer.real_weight.shape))
    layer.change_bias(editor, offsets=offsets.sum((2, 3)).flatten().float())
    # Later rewrites ask about its channels.
    own.described = {(0, axis)}
    if editor.settings:
        for values in probe(editor.module, editor.settings, [scaled], _MOST_CALLS):
            own(values[scaled])
    return True


def _gains_enough(layer: Layer, channels: Channels, reach: Tensor, step: float) -> bool:
    """By an estimate of the noise in the layer's result, against what varies in it."""
    weight, old = layer.by_channel(layer.real_weight).double(), attribute(layer.x)
    by_group, high = (len(weight), 1, -1, 1), attribute(layer.weight).quant_max
    spread = ((channels.high - channels.low).double() / 6).reshape(by_group)
    # Without enough samples, no bias makes up for what the weights' rounding does to the means.
    means = (channels.total / channels.count).reshape(by_group) * (layer.channels is None)
    reach = reach.reshape(by_group)
    # Nothing is gained if the result's own rounding is as coarse.
    later = _result_step(layer.pattern.node) ** 2 / 12 * len(layer.real_weight)
    noise = _noise(weight, spread.hypot(means), old.step * (not old.is_fixed), high)
    left = _noise(weight * reach, spread / reach, step, high)
    return _is_worth(float((weight * spread).square().sum()), noise + later, left + later)


def _ranges(layer: Layer, channels: Channels, step: float) -> tuple[Tensor, Tensor]:
    """The middle of each channel's range, and how far it reaches from there."""
    low, high = channels.low.double(), channels.high.double()
    # The values of one sample may be much alike, as a sensor's are over a short time.
    count = min(channels.count, max(attribute(layer.x).samples, _CALLS))
    # The zeros that a layer pads with must stay zeros.
    centres = (low + high) / 2 * (not any(layer.pattern.call.args.get("padding", ())))
    reach = (high - centres).maximum(centres - low) * (_HEADROOM + _DOUBT / count**0.5)
    # A channel that never changed gets as much room as costs the others nothing.
    peaks = layer.by_channel(layer.real_weight).abs().amax((1, 3)).flatten()
    free = ((peaks * reach).square().mean().sqrt() / 2 / peaks).nan_to_num(1.0, 1.0)
    whole = float(low.abs().maximum(high.abs()).max()) or 1.0
    reach = reach.where(reach > 0, free.clamp(whole * 2**-24, whole))
    # A flag or a count that was zero stays exact.
    return (centres / (reach * step)).round() * reach * step, reach


def _result_step(node: Node) -> float:
    while (observer := observer_at(node)) is None:
        node = readers(node)[0]
    return observer.step


def _noise(weight: Tensor, spread: Tensor, step: float, high: int) -> float:
    """What rounding a layer's input and its weights adds to its results."""
    steps = weight.abs().amax((2, 3), keepdim=True) / high
    of_weight = (steps * spread).square().sum() * weight.shape[3]
    return float(weight.square().sum() * step**2 + of_weight) / 12
