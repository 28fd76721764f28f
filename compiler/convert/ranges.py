"""Settling the activations' ranges, and saying when one loses part of the data."""

import warnings

from torch.fx import GraphModule, Node

from stagewise.backends.errors import CompileWarning
from stagewise.compiler.annotate import observer_nodes
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.graph.nodes import aten, attribute, calls, op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.rewrite import Editor, rewrite

#: A part of a concatenation that spans fewer steps than this is mostly rounding error.
_LEAST_STEPS = 4


@rewrite(optional=True)
def drop_outliers(node: Node, editor: Editor) -> bool:
    if node.op != "call_module" or not isinstance(observer := attribute(node), RangeObserver):
        return False
    observer.drops_outliers = True
    return observer.outliers > 0


def warn_of_lost_values(module: GraphModule) -> None:
    nodes = [node for node in observer_nodes(module) if isinstance(attribute(node), RangeObserver)]
    for node in [node for node in nodes if attribute(node).outliers][:1]:
        observer, source = attribute(node), node.all_input_nodes[0]
        what = f"input {source.name}" if source.op == "placeholder" else op_name(source)
        _warn(
            f"{observer.outliers} of {observer.samples} calibration samples are far larger than "
            f"the rest, first in {what} {origin_of(source)}, and inputs like them will be clipped. "
            "If they are not faulty, pass skip={'drop_outliers'}."
        )
    for cat in (node for node in module.graph.nodes if calls(node, aten.cat.default)):
        parts = [(attribute(n), n.meta["call"]) for n in cat.all_input_nodes if n in nodes]
        steps = [
            each.spans.get(call, 0) / float(each.calculate_qparams()[0]) for each, call in parts
        ]
        if any(0 < count < _LEAST_STEPS for count in steps):
            _warn(
                f"The cat {origin_of(cat)} joins tensors of such different ranges that one spans "
                f"under {_LEAST_STEPS} steps of their shared scale. Keep them apart, or give that "
                "module the scheme 'float'."
            )


def _warn(message: str) -> None:
    warnings.warn(message, CompileWarning, stacklevel=5)
