"""Reading and changing a weighted layer, while its observers are still in the graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.ops.conv import TRANSPOSED
from stagewise.backends.ops.declaration import Role
from stagewise.compiler.annotate.channels import Channels
from stagewise.compiler.annotate.observers import RangeObserver, WeightObserver
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta, scheme_of
from stagewise.compiler.graph.nodes import attribute, call_of
from stagewise.compiler.graph.patterns import WEIGHTED, Pattern, find_pattern
from stagewise.compiler.graph.rewrite import Editor

#: Fewer samples say too little about single channels.
_LEAST_SAMPLES = 16


@dataclass(frozen=True)
class Layer:
    """A convolution or a linear layer, with Stagewise's observers on its input and its weight."""

    pattern: Pattern
    x: Node
    weight: Node

    @classmethod
    def at(cls, node: Node) -> "Layer | None":
        pattern = find_pattern(node) if node.target in WEIGHTED and scheme_of(node).bits else None
        if not isinstance(pattern, Pattern):
            return None
        (x,), (weight,) = pattern.operands(Role.OBSERVED), pattern.operands(Role.WEIGHT)
        is_ours = is_observer(x) and is_observer(weight, WeightObserver)
        return cls(pattern, x, weight) if is_ours else None

    @property
    def channels(self) -> Channels | None:
        """Of its input, as the model had it."""
        return channels_at(self.x, self.pattern.channel_axis)

    @property
    def real_weight(self) -> Tensor:
        return evaluate(self.weight.all_input_nodes[0])

    @property
    def has_own_filters(self) -> bool:
        """Whether each row of its weight is a filter, which no other call reads."""
        return self.pattern.node.target not in TRANSPOSED and len(self.weight.users) == 1

    @property
    def can_rescale(self) -> bool:
        per_channel = attribute(self.weight).qscheme == torch.per_channel_symmetric
        return per_channel and self.has_own_filters

    def by_channel(self, weight: Tensor) -> Tensor:
        """As [group, output channel, input channel, tap]."""
        groups = self.pattern.call.args.get("groups", 1)
        return weight.reshape(groups, -1, weight.shape[1], weight.shape[2:].numel())

    def set_weight(self, editor: Editor, weight: Tensor) -> None:
        set_constant(editor, self.pattern.node, "weight", weight)

    def change_bias(self, editor: Editor, gains: Any = 1.0, offsets: Any = None) -> None:
        if (bias := constant_of(node := self.pattern.node, "bias")) is not None:
            offsets = bias * gains if offsets is None else bias * gains + offsets
        if offsets is not None:
            set_constant(editor, node, "bias", offsets)

    def run(self, x: Tensor, weight: Tensor, **changed: Any) -> Tensor:
        """With its own padding and strides, and no bias."""
        arguments = {**self.pattern.call.args, "input": x, "weight": weight, "bias": None}
        return self.pattern.call.target(*(arguments | changed).values())


def is_observer(node: Node, kind: type = RangeObserver) -> bool:
    return node.op == "call_module" and isinstance(attribute(node), kind)


def channels_at(node: Node, axis: int) -> Channels | None:
    observer = attribute(node)
    return observer.channels(meta(node).call, axis) if observer.samples >= _LEAST_SAMPLES else None


def constant_of(node: Node, name: str) -> Tensor | None:
    """A stored operand, from before any observer. None if the call has none."""
    operand = call_of(node).args.get(name)
    if operand is None:
        return None
    return evaluate(operand.all_input_nodes[0] if operand.op == "call_module" else operand)


def set_constant(editor: Editor, node: Node, name: str, value: Tensor) -> None:
    """For this call alone. An observer of the old value gets the new one."""
    arguments, new = dict(call_of(node).args), editor.constant(value, name)
    if (old := arguments[name]) is not None and old.op == "call_module":
        node, (old,) = old, old.all_input_nodes
        node.replace_input_with(old, new)
    else:
        node.args, node.kwargs = tuple((arguments | {name: new}).values()), {}
    node.prepend(new)
    if old is not None:
        editor.erase_unused(old)


def hint(size: Any) -> int:
    """The size in the example. `int()` would fix a symbolic size at it."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size
