"""Each place where a converted model rounds, and the layers that decide its width."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch.fx import Graph, GraphModule, Node

from stagewise.backends.ops import moves_data
from stagewise.backends.ops.declaration import CLAMPS, Role
from stagewise.compiler.graph.meta import meta, scheme_of
from stagewise.compiler.graph.nodes import calls, is_static, is_tensor, readers
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import ACTIVATION_ROLES, Pattern, find_pattern
from stagewise.compiler.graph.quantized import DEQUANTIZE, QUANTIZE, qparams_of
from stagewise.compiler.graph.schemes import SCHEMES, Scheme
from stagewise.compiler.graph.state import is_state, state_nodes

#: The name of the scheme of each module that has a quantized layer.
Plan = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Unit:
    """The nodes that `fuse` makes one op of."""

    pattern: Pattern
    nodes: Sequence[Node]

    @property
    def follows_neighbours(self) -> bool:
        """It only passes values on, so its own scheme does not set its width."""
        return self.pattern.shares and not self.pattern.op.fixed_bits

    @property
    def paths(self) -> frozenset[str]:
        """A clamp takes the scheme of the layer that absorbs it."""
        own = self.nodes[0], *(x for x in self.nodes[1:] if x.target not in CLAMPS)
        return frozenset(() if self.follows_neighbours else (origin_of(x).path for x in own))


@dataclass(frozen=True, eq=False)
class Rounding:
    """Of a value on its way to one reader, or of a layer's constants."""

    #: A dequantize node, or the layer.
    node: Node
    reader: Node | None
    bits: int
    is_of_weights: bool
    #: The modules on either side. It goes once they are all wider.
    ends: frozenset[str]
    #: With those further on, that would round the value again.
    paths: frozenset[str]

    def is_spared_by(self, scheme: Scheme) -> bool:
        weight_bits = scheme.weights.bits if scheme.weights else 0
        return ((weight_bits if self.is_of_weights else scheme.bits) or 32) > self.bits

    def is_gone(self, plan: Plan, paths: Iterable[str]) -> bool:
        return all(self.is_spared_by(SCHEMES[plan[path]]) for path in paths)


def units_of(graph: Graph) -> dict[Node, Unit]:
    """The unit of each node that is in one."""
    units: dict[Node, Unit] = {}
    for node in graph.nodes:
        if node.op != "call_function" or node in units or not scheme_of(node).weights:
            continue
        pattern = find_pattern(node, keeps_float=not scheme_of(node).bits)
        if isinstance(pattern, str) or is_static(node):
            continue
        operands = list(pattern.operands(*ACTIVATION_ROLES)) * bool(scheme_of(node).bits)
        if all(calls(x, DEQUANTIZE) for x in operands) and (operands or has_weights(pattern)):
            chain = [*dict.fromkeys((node, pattern.result, *pattern.followers()))]
            units |= dict.fromkeys(chain, Unit(pattern, chain))
    return units


def has_weights(pattern: Pattern) -> bool:
    return any(pattern.operands(Role.WEIGHT))


def roundings_of(module: GraphModule, units: Mapping[Node, Unit]) -> list[Rounding]:
    reads = {write: read for read, write in state_nodes(module)}

    def paths_of(node: Node) -> frozenset[str]:
        return units[node].paths if node in units else frozenset()

    def onward(reader: Node) -> frozenset[str]:
        found, seen, stack = set[str](), {reader}, [reader]
        while stack:
            found |= paths_of(node := stack.pop())
            is_passing = node in units and units[node].follows_neighbours
            if is_passing or calls(node, QUANTIZE, DEQUANTIZE) or is_state(node):
                stack += (new := [x for x in readers(reads.get(node, node)) if x not in seen])
                seen.update(new)
        return frozenset(found)

    found: list[Rounding] = []
    for node in module.graph.nodes:
        qparams = qparams_of(node, DEQUANTIZE)
        if qparams and calls(node.args[0], QUANTIZE) and not is_static(node):
            before = paths_of(node.all_input_nodes[0].all_input_nodes[0])
            found += (
                Rounding(node, x, qparams.bits, False, before | paths_of(x), before | onward(x))
                for x in readers(node)
            )
        elif meta(node).exact_arguments and node in units:
            weights = scheme_of(node).weights if has_weights(units[node].pattern) else None
            bits = weights.bits if weights else meta(node).bits or 8
            found.append(Rounding(node, None, bits, bool(weights), paths_of(node), onward(node)))
    return found


def by_layer(
    module: GraphModule, roundings: Iterable[Rounding], units: Mapping[Node, Unit]
) -> dict[Node, list[Rounding]]:
    """A value's roundings count for the layer that makes it, wherever it has been moved since."""
    writes = dict(state_nodes(module))
    found = defaultdict[Node, list[Rounding]](list)
    for rounding in roundings:
        node, seen = rounding.node, set()
        while node not in seen:
            seen.add(node)
            sources = [x for x in writes.get(node, node).all_input_nodes if not is_static(x)]
            is_moved = node in units and units[node].follows_neighbours
            is_moved |= moves_data(node.target) or calls(node, QUANTIZE, DEQUANTIZE)
            if (is_moved or node in writes) and len(sources := [*filter(is_tensor, sources)]) == 1:
                node = sources[0]
        found[units[node].nodes[0] if node in units else node].append(rounding)
    return dict(found)
