"""Keeps each layer's constants as they were before rounding, to tell later what that costs."""

from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from stagewise.compiler.annotate import observer_nodes
from stagewise.compiler.annotate.sensitive import observed
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import is_static


def note_exact_arguments(module: GraphModule) -> None:
    def exact(operand: Node) -> Any:
        return evaluate(observed(operand)) if is_static(operand) else ...

    for observer in filter(is_static, observer_nodes(module)):
        for reader in observer.users:
            if reader.op == "call_function":
                meta(reader).exact_arguments = tuple(map_arg(reader.args, exact))
