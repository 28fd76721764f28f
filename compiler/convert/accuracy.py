"""Two uses of the calibration statistics that win accuracy and cost nothing at run time."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.values import GAINS_PER_OCTAVE
from stagewise.backends.ops.conv import TRANSPOSED
from stagewise.backends.ops.declaration import Role
from stagewise.backends.support.arithmetic import INT8_MAX, INT8_MIN
from stagewise.compiler.annotate.channels import Channels
from stagewise.compiler.annotate.observers import RangeObserver, WeightObserver
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta, scheme_of
from stagewise.compiler.graph.nodes import aten, attribute, call_of, calls, value_of
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.patterns import WEIGHTED, Pattern, find_pattern
from stagewise.compiler.graph.rewrite import Editor, rewrite

#: Fewer samples say too little about single channels.
_LEAST_SAMPLES = 16
#: A channel that was quiet in calibration may be louder later: it keeps this much headroom,
#: with more the fewer of its values were seen...
_HEADROOM, _DOUBT = 1.15, 16.0
#: ...and is never raised by more than this.
_MOST_GAIN = 8.0
_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class _Layer:
    """A convolution or a linear layer, with Stagewise's observers on its input and its weight."""

    pattern: Pattern
    x: Node
    weight: Node

    @classmethod
    def at(cls, node: Node) -> "_Layer | None":
        pattern = find_pattern(node) if node.target in WEIGHTED and scheme_of(node).bits else None
        if not isinstance(pattern, Pattern):
            return None
        (x,), (weight,) = pattern.operands(Role.OBSERVED), pattern.operands(Role.WEIGHT)
        is_ours = _observed_by(x, RangeObserver) and _observed_by(weight, WeightObserver)
        return cls(pattern, x, weight) if is_ours else None

    @property
    def channels(self) -> Channels | None:
        observer = attribute(self.x)
        enough = observer.samples >= _LEAST_SAMPLES
        return observer.channels(meta(self.x).call, self.pattern.channel_axis) if enough else None

    @property
    def real_weight(self) -> Tensor:
        return evaluate(self.weight.all_input_nodes[0])

    @property
    def can_rescale(self) -> bool:
        per_channel = attribute(self.weight).qscheme == torch.per_channel_symmetric
        is_int8 = attribute(self.x).dtype == torch.int8
        return per_channel and is_int8 and self.pattern.node.target not in TRANSPOSED

    def by_channel(self, weight: Tensor) -> Tensor:
        """As [group, output channel, input channel, tap]."""
        groups = self.pattern.call.args.get("groups", 1)
        return weight.reshape(groups, -1, weight.shape[1], weight.shape[2:].numel())

    def set_weight(self, editor: Editor, weight: Tensor) -> None:
        _set_source(editor, self.weight, weight)

    def change_bias(self, editor: Editor, gains: Any = 1.0, offsets: Any = None) -> None:
        bias = self.pattern.call["bias"]
        if bias is not None:
            changed = evaluate(bias.all_input_nodes[0]) * gains
            _set_source(editor, bias, changed if offsets is None else changed + offsets)
        elif offsets is not None:
            arguments = {
                **call_of(self.pattern.node).args,
                "bias": editor.constant(offsets, "bias"),
            }
            self.pattern.node.args = tuple(arguments.values())


def _observed_by(node: Node, kind: type) -> bool:
    return node.op == "call_module" and isinstance(attribute(node), kind)


def _set_source(editor: Editor, observer: Node, value: Tensor) -> None:
    (old,) = observer.all_input_nodes
    new = editor.constant(value, "weight")
    observer.prepend(new)
    observer.replace_input_with(old, new)
    editor.erase_unused(old)


def _keeps_gains(node: Node, axis: int) -> bool:
    """Whether scaling a channel before this node is the same as scaling it after."""
    if calls(node, aten.pad.default):
        pad = call_of(node)
        return not pad["value"] and len(pad["pad"]) < -2 * axis
    pools = (aten.max_pool1d.default, aten.max_pool2d.default, aten.max_pool3d.default)
    is_pool = node.target in pools[: -1 - axis]
    return is_pool or calls(node, aten.relu.default) or _observed_by(node, RangeObserver)


@rewrite(*WEIGHTED, optional=True)
def equalize_channels(node: Node, editor: Editor) -> bool:
    """Raises the quiet channels between two layers, so that they use more of the int8 range. The
    first layer's filters grow, and the second's weights for those channels shrink."""
    second = _Layer.at(node)
    if second is None or not second.can_rescale or (channels := second.channels) is None:
        return False
    axis, between, source = second.pattern.channel_axis, [], second.x
    while len(source.users) == 1 and _keeps_gains(source, axis):
        between.append(source)
        source = source.all_input_nodes[0]
    first = _Layer.at(source) if len(source.users) == 1 else None
    if first is None or not first.can_rescale or first.pattern.channel_axis != axis:
        return False
    if len({attribute(each) for each in between if each.op == "call_module"}) > 1:
        return False
    gains = _best_gains(second, channels)
    if bool((gains == 1).all()):
        return False

    first.set_weight(editor, (first.real_weight.movedim(0, -1) * gains).movedim(-1, 0))
    first.change_bias(editor, gains)
    weight = second.by_channel(second.real_weight)
    weight = weight / gains.reshape(len(weight), 1, -1, 1)
    second.set_weight(editor, weight.reshape(second.real_weight.shape))
    for each in (*between, source):
        set_origin(each, replace(origin_of(each), gains=(axis, tuple(gains.tolist()))))
    return True


def _best_gains(layer: _Layer, channels: Channels) -> Tensor:
    """The strength with the least rounding noise, of input and weight, in the layer's result."""
    scale, zero_point = (float(each) for each in attribute(layer.x).calculate_qparams())
    # Half a step further out, so that neither end of the range is zero, which is divided by.
    low, high = (INT8_MIN - 0.5 - zero_point) * scale, (INT8_MAX + 0.5 - zero_point) * scale
    used = (channels.high / high).maximum(channels.low / low).clamp(min=0)
    room = (1 / (used * (_HEADROOM + _DOUBT / channels.count**0.5))).clamp(1, _MOST_GAIN)
    weight = layer.by_channel(layer.real_weight)
    peaks, energies = weight.abs().amax(3), weight.square().sum(3)
    powers = (channels.squares / channels.count).reshape(len(weight), 1, -1)

    def noise(gains: Tensor) -> float:
        gains = gains.reshape(len(weight), 1, -1)
        of_input = scale**2 * (energies / gains.square()).sum(2)
        steps = (peaks / gains).amax(2) / attribute(layer.weight).quant_max
        of_weight = steps.square() * weight.shape[3] * (powers * gains.square()).sum(2)
        return float((of_input + of_weight).sum())

    return min((_on_grid(room**strength) for strength in _STRENGTHS), key=noise)


def _on_grid(gains: Tensor) -> Tensor:
    return torch.exp2((gains.log2() * GAINS_PER_OCTAVE).round() / GAINS_PER_OCTAVE)


@rewrite(*WEIGHTED, optional=True)
def correct_biases(node: Node, editor: Editor) -> bool:
    """Rounding the weights shifts each output's mean. The bias takes that shift back."""
    layer = _Layer.at(node)
    if layer is None or (channels := layer.channels) is None:
        return False
    weight, observer = layer.real_weight, attribute(layer.weight)
    observer(weight)
    along = [-1 if axis == observer.ch_axis else 1 for axis in range(weight.dim())]
    scales = observer.calculate_qparams()[0].reshape(along)
    error = (weight / scales).round_().mul_(scales).sub_(weight)

    means, axis = (channels.total / channels.count).float(), layer.pattern.channel_axis
    if gains := origin_of(layer.x).gains:
        means = means * torch.tensor(gains[1])
    # Running the layer on a map of the means accounts for its padding, strides and groups.
    sizes = [_hint(size) for size in value_of(layer.x).shape[axis:]]
    typical = means.reshape(-1, *[1] * (-1 - axis)).expand(1, *sizes)
    arguments = {**layer.pattern.call.args, "input": typical, "weight": error, "bias": None}
    shifts = node.target(*arguments.values())[0]  # type: ignore[operator]
    layer.change_bias(editor, offsets=-shifts.reshape(len(shifts), -1).mean(1))
    return True


def _hint(size: Any) -> int:
    """The size in the example. `int()` would fix a symbolic size at it."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size
