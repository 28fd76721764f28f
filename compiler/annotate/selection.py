"""Decides which nodes become integer ops, and notes why each other one stays float."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch.fx import Graph, Node

from stagewise.backends.ops._declaration import Role
from stagewise.compiler.annotate.sensitive import sensitive_values
from stagewise.compiler.graph.nodes import is_static, readers
from stagewise.compiler.graph.patterns import ACTIVATION_ROLES, Pattern, find_pattern


@dataclass(frozen=True)
class Selected:
    pattern: Pattern
    #: The last node that the op absorbs. Its value is the one that is observed.
    last: Node


def select(graph: Graph, schemes: Mapping[Node, str]) -> list[Selected]:
    sensitive = sensitive_values(graph)
    chosen: dict[Node, Selected] = {}
    absorbed: set[Node] = set()
    for node, scheme in schemes.items():
        if scheme == "float" or node in absorbed or is_static(node):
            continue
        pattern = find_pattern(node)
        if isinstance(pattern, str):
            continue
        if node in sensitive:
            node.meta["float_reason"] = sensitive[node]
            continue
        last = pattern.result
        for follower in pattern.followers():
            if schemes[follower] == "float" or follower in sensitive:
                break
            absorbed.add(last := follower)
        chosen[node] = Selected(pattern, last)
    return _without_idle_movement(chosen)


def _without_idle_movement(chosen: dict[Node, Selected]) -> list[Selected]:
    """Data movement is integer only where that adds no rounding: its inputs are integers already,
    or all that read its result would quantize it."""
    integer = {each.last for each in chosen.values() if not each.pattern.op.moves_data}
    movers = [node for node, each in chosen.items() if each.pattern.op.moves_data]
    kept = set(chosen) - set(movers)

    def sources(node: Node) -> list[Node]:
        return [each for each in chosen[node].pattern.operands(Role.SHARED) if not is_static(each)]

    def quantizes(user: Node, node: Node) -> bool:
        return user in kept and node in chosen[user].pattern.operands(*ACTIVATION_ROLES)

    # With no float op before it, movement that ends at an output is integer too.
    from_inputs: set[Node] = set()
    for node in movers:
        if all(s.op == "placeholder" or s in from_inputs or s in integer for s in sources(node)):
            from_inputs.add(node)
    for node in reversed(movers):
        if all(
            quantizes(user, node) or (user.op == "output" and node in from_inputs)
            for user in readers(node)
        ):
            kept.add(node)
    for node in movers:
        if node in kept or all(source in integer for source in sources(node)):
            kept.add(node)
            integer.add(node)
    return [each for node, each in chosen.items() if node in kept]
