"""Parts with their own scales, dequantized straight into the tensor that joins them."""

import torch
from torch.fx import Node

from stagewise.backends.ops import OPS
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, call_of, calls, value_of
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.sizes import is_dynamic

#: Each position along the axis stores a scale and a zero point.
_LONGEST = 256


@rewrite(aten.cat.default)
def dequantize_after_joining(node: Node, editor: Editor) -> Node | None:
    """The integers are joined first, so that no part is ever held in float by itself."""
    parts, dim = call_of(node).args.values()
    if not meta(node).float_reason or any(map(is_dynamic, shape := value_of(node).shape)):
        return None
    if shape[dim] > _LONGEST or not all(
        calls(x, OPS["dequantize"].logical.overload) for x in parts
    ):
        return None
    integers, scales, zero_points = zip(*(call_of(x).args.values() for x in parts), strict=True)
    if len({value_of(x).dtype for x in integers}) > 1:
        return None
    dim %= len(shape)
    counts = torch.tensor([value_of(x).shape[dim] for x in parts])
    result = editor.call(OPS["concat"].logical.overload, list(integers), dim)
    result = editor.call(aten.to.dtype, result, torch.float32)
    for op, numbers in ((aten.sub.Tensor, zero_points), (aten.mul.Tensor, scales)):
        meta(result).converts = True
        along = torch.tensor(numbers, dtype=torch.float32).repeat_interleave(counts)
        result = editor.call(op, result, along.reshape(-1, *[1] * (len(shape) - 1 - dim)))
    meta(result).converts = True
    return result
