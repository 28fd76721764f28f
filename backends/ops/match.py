"""What the compiler shows an op of the call that it may replace."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from stagewise.backends.support.arithmetic import QuantParams, WeightType
from stagewise.backends.support.fake_values import fake_value


@dataclass(frozen=True)
class Call:
    """A call of a torch op in the graph, with every argument under its name, defaults included.
    A tensor argument is a graph node."""

    target: Any
    args: Mapping[str, Any]
    #: The width of its activations.
    bits: int = 8
    #: A fake tensor with its result's shape and dtype.
    result: Any = None

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def shape(self, name: str) -> torch.Size:
        """Of a tensor argument. A dynamic size is a `torch.SymInt`."""
        return fake_value(self.args[name]).shape

    def is_tensor(self, name: str) -> bool:
        value = self.args[name]
        return isinstance(value, Node) and isinstance(fake_value(value), Tensor)


@dataclass(frozen=True)
class Activation:
    """An integer value in the graph. `arguments` passes its `node` on."""

    node: Node
    qparams: QuantParams

    @property
    def scale(self) -> float:
        return self.qparams.scale

    @property
    def zero_point(self) -> int:
        return self.qparams.zero_point


@dataclass(frozen=True)
class Filters:
    """Stored weights, output channel first, with one scale and one bias for each. The bias is
    int32, or int64 where the op's `Weights` widens."""

    values: Tensor
    scales: Tensor
    bias: Tensor
    type: WeightType

    @property
    def float_scales(self) -> Tensor | None:
        """Float weights need none."""
        return None if self.type.is_float else self.scales.float()


@dataclass(frozen=True)
class Match:
    """A call whose operands and result are all quantized."""

    call: Call
    #: An `Activation`, or a list of them, for each observed or shared operand.
    inputs: Mapping[str, Any]
    #: The `Filters`, if it has a weight.
    filters: Any
    #: The result's `QuantParams`, unless it stays float.
    output: Any
    #: Runs the absorbed ops on float values.
    absorbed: Callable[[Tensor], Tensor]
    #: The value of an operand whose role is `CONSTANT`.
    constant: Callable[[str], Tensor]
    #: The size of one axis of the result: a number, or the node that computes it.
    result_size: Callable[[int], Any]

    def output_arguments(self) -> dict[str, int]:
        """The result's `out_zero_point`, and its bounds `low` and `high`, with absorbed clamps."""
        bounds = self.output.quantize(self.absorbed(torch.tensor([-torch.inf, torch.inf])))
        low, high = bounds.tolist()
        return {"out_zero_point": self.output.zero_point, "low": low, "high": high}


def is_one(size: Any) -> bool:
    """Whether a size is 1 for every input. A plain comparison would fix a symbolic size."""
    return statically_known_true(size == 1)


def upper_bound(size: Any) -> float:
    """The most that a size can be, or infinity."""
    if isinstance(size, int):
        return size
    bound = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(bound) if bound.is_Integer and bound < 2**62 else float("inf")
