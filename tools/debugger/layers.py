"""The layers of a fused model, as a user would count them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.report import Place
from stagewise.backends.ops import op_of
from stagewise.backends.ops.match import upper_bound
from stagewise.compiler import Fused
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.layers import layer_names, layers_of, main_part, names_of
from stagewise.compiler.graph.meta import scheme_of
from stagewise.compiler.graph.nodes import attribute, is_float, value_of
from stagewise.compiler.graph.origin import Origin, origin_of
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.tools.debugger.scaled_inputs import input_key


@dataclass(frozen=True)
class FusedLayer:
    #: That of the model's tensor which it makes.
    key: str
    name: str
    op: str
    #: The node that holds its result, and before it any that only lead to it.
    parts: Sequence[Node]

    @property
    def result(self) -> Node:
        return self.parts[-1]

    @property
    def node(self) -> Node:
        return main_part(self.parts)

    @property
    def origin(self) -> Origin:
        return origin_of(self.node)

    @property
    def macs(self) -> int:
        return sum(map(macs_of, self.parts))

    @property
    def scheme(self) -> str:
        """What it runs as, which for data movement is not always what it was given."""
        op, asked = op_of(self.node.target), scheme_of(self.node)
        if op is None or (op.is_generated and is_float(self.node)):
            return "float"
        if op.fixed_bits == 16:
            return asked.name
        bits = 0 if op.keeps_float else 16 if value_of(self.node).dtype == torch.int16 else 8
        alike = [scheme for scheme in SCHEMES.values() if scheme.bits == bits]
        return next((x for x in alike if x.weights == asked.weights), alike[0]).name

    @property
    def weight_bytes(self) -> int:
        stored = (
            attribute(x) for part in self.parts for x in part.all_input_nodes if x.op == "get_attr"
        )
        return sum(x.nbytes for x in stored if isinstance(x, Tensor))

    @property
    def output_bytes(self) -> int:
        size = upper_bound(value_of(self.result).numel())
        return int(size) * value_of(self.result).element_size() if math.isfinite(size) else 0


def fused_layers(fused: Fused) -> list[FusedLayer]:
    names, found = names_of(fused.module.graph), dict[str, FusedLayer]()
    for key, (op, parts) in layers_of(fused.module.graph).items():
        for scaled in [x for x in parts if input_key(x)]:
            own = input_key(scaled)
            (name,) = layer_names([(own, "input", Place())])
            found.setdefault(own, FusedLayer(own, name, "input", [scaled]))
            parts = [x for x in parts if x is not scaled]
        found.setdefault(key, FusedLayer(key, names[key], op, parts))
    return [*found.values()]
