"""TorchScript's graphs and attributes, which Python reaches only through the C++ module."""

from typing import Any, NamedTuple

import torch


class Script(NamedTuple):
    """A script module's C++ side. As a tuple, it is also opaque to export."""

    native: Any

    @classmethod
    def of(cls, module: Any) -> "Script":
        return cls(module._c)

    def class_name(self) -> str:
        return str(self.native._type().qualified_name())

    def graph(self, method: str) -> Any:
        return self.native._get_method(method).graph

    def graphs(self) -> list[Any]:
        return [self.graph(method) for method in self.native._method_names()]


def script_children(module: Any) -> dict[str, Any]:
    """`named_children` leaves out a child's second name."""
    return dict(module._modules.items())


def script_hooks(module: Any) -> tuple[list[Any], list[Any]]:
    """The graphs of its forward pre-hooks and of its forward hooks, which have no getter."""
    pre, post = module._forward_pre_hooks, module._forward_hooks
    return [hook.graph for hook in pre.values()], [hook.graph for hook in post.values()]


def inlined_script_call(call: Any) -> Any:
    """The graph of a function or of an object's method, which Python can reach only by inlining a
    call of it."""
    graph: Any = torch._C.Graph()

    def operand(value: Any) -> Any:
        if value.type().kind() == "FunctionType":
            return graph.appendNode(graph.createClone(value.node(), None)).output()
        return graph.addInput().setType(value.type())

    clone = graph.create(call.kind(), [*map(operand, call.inputs())], 1).copyAttributes(call)
    graph.registerOutput(graph.appendNode(clone).output().setType(call.output().type()))
    torch._C._jit_pass_inline(graph)
    return graph
