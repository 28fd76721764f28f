"""An input that `convert` centres and scales by channel. Its integers are none of the model's
tensors, yet their rounding is the input's, and not that of the layer which reads them."""

from torch import Tensor
from torch.fx import Node

from stagewise.backends.ops import moves_data
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, calls, is_static, op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.quantized import DEQUANTIZE, qparams_of
from stagewise.tools.debugger.channels import ChannelMeter, Grid


def input_key(node: Node) -> str:
    """The key of the input that a node scales, or else nothing. It is the multiply of a
    `Converted`, or the expression of a `Fused`."""
    origin = origin_of(node)
    if calls(node, aten.mul.Tensor) and meta(node).is_added:
        node = node.all_input_nodes[0]
        if not calls(node, aten.sub.Tensor) or not meta(node).is_added:
            return ""
    elif op_name(node) != "expression" or origin.value or not origin.qparams:
        return ""
    while len(sources := [x for x in node.all_input_nodes if not is_static(x)]) == 1:
        node = sources[0]
        if node.op == "placeholder":
            return origin_of(node).value or ""
        if not moves_data(node.target):
            break
    return ""


def add_unscaled(meter: ChannelMeter, dequantize: Node, exact: Tensor, rounded: Tensor) -> None:
    """In the input's own units."""
    scaled = dequantize.all_input_nodes[0].all_input_nodes[0]
    factors, centres = (evaluate(x.all_input_nodes[1]) for x in (scaled, scaled.all_input_nodes[0]))
    qparams = qparams_of(dequantize, DEQUANTIZE)
    assert qparams
    low, high = (
        ((end - qparams.zero_point) * qparams.scale / factors + centres).flatten().tolist()
        for end in (qparams.low, qparams.high)
    )
    grid = Grid(exact.dim() - factors.dim(), low, high)
    meter.add(exact / factors + centres, rounded / factors + centres, grid)
