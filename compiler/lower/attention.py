"""Float attention as one op, which reads its heads in place."""

import math
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.fx import Node

from stagewise.backends.format.conditions import UnknownSizeError
from stagewise.backends.ops import OPS
from stagewise.backends.ops.declaration import MAX_RANK, Arguments
from stagewise.backends.ops.float_attention import OPERANDS
from stagewise.backends.ops.match import upper_bound
from stagewise.backends.ops.softmax import masked_softmax
from stagewise.compiler.decompose.movement import reshape
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    call_of,
    calls,
    is_constant,
    readers,
    same_shape,
    scaled_by,
    value_of,
)
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.sizes import size_argument
from stagewise.compiler.lower.float_forms import may_use_kernels
from stagewise.compiler.lower.views import VIEWS, View, joined, sizes_of

_ATTENTION, _LINEAR = OPS["float_attention"].logical, OPS["float_conv"].logical


@dataclass(frozen=True)
class _Operand:
    """A matmul's operand, as the nodes that lead to it from a tensor in memory."""

    base: Node
    steps: list[Node]
    #: The matmul's leading sizes, to which it broadcasts.
    heads: list[Any]
    is_transposed: bool
    #: The base's place in a wider tensor that stands in for it: that tensor and the first column.
    part_of: tuple[Node, int] | None = None

    @property
    def factor(self) -> float:
        return math.prod(scaled_by(step) or 1.0 for step in self.steps)

    def view(self) -> View | None:
        """As the kernel takes it: the heads' axes, the rows' and the depth's."""
        view: View | None = View.whole(sizes_of(self.base))
        if self.part_of:
            *leading, _ = View.whole(sizes_of(self.part_of[0])).axes
            view = View([*leading, joined([[(sizes_of(self.base)[-1], 1)]])], self.part_of[1])
        for step in self.steps:
            view = view.after(step) if view and step.target in VIEWS else view
        if view is None:
            return None
        heads = View(view.axes[:-2]).repeated(self.heads).axes
        rows, depth = view.axes[-2:][:: -1 if self.is_transposed else 1]
        fits = len(rows) <= 1 and all(stride == 1 for _, stride in depth)
        runs = joined(heads)
        return View([runs, rows], view.offset) if fits and len(runs) < MAX_RANK else None


@rewrite(aten.matmul.default, aten.permute.default, optional=True)
def fuse_attention(node: Node, editor: Editor) -> Node | None:
    """On a host, with the permutes, slices and scaling around it."""
    if node.target is aten.permute.default:
        return _move_queries(node, editor)
    weights, value = call_of(node).args.values()
    softmax = _before_reshape(weights)
    is_plain = calls(softmax, aten.softmax.int) and may_use_kernels(editor)
    if editor.settings.bare_metal or not (is_plain or calls(softmax, masked_softmax)):
        return None
    scores = _before_reshape(softmax.all_input_nodes[0])
    if not calls(scores, aten.matmul.default) or not _is_attention(scores, softmax, node):
        return None
    query, key = call_of(scores).args.values()
    options: Arguments = {"mask": None, "scale": 1.0, "causal": False, **call_of(softmax).args}
    if is_constant(mask := options["mask"]) and _hides_nothing(attribute(mask)):
        options["mask"] = None
    operands = [
        _operand(editor, query, scores, scales=True),
        _operand(editor, key, scores, scales=True, is_transposed=True),
        _operand(editor, value, node, scales=False),
    ]
    arguments = {
        **{"mask": options["mask"], "causal": options["causal"]},
        "scale": options["scale"] * operands[0].factor * operands[1].factor,
        **{"depth": int(sizes_of(query)[-1]), "value_depth": int(sizes_of(value)[-1])},
        "query_axis": value_of(softmax).dim() - 2,
        "most_keys": upper_bound(value_of(softmax).shape[-1]),
    }
    try:
        arguments["scores"] = [_size(editor, size) for size in sizes_of(softmax)]
        for name, operand in zip(OPERANDS, _join_projections(editor, operands), strict=True):
            arguments |= _view_arguments(editor, name, operand)
        result = editor.call_form(_ATTENTION, arguments)
        return result if same_shape(result, node) else reshape(editor, result, value_of(node).shape)
    except UnknownSizeError:
        return None


def _before_reshape(node: Node) -> Node:
    """Heads may be merged into the batch, or split from it, between the steps."""
    if calls(node, aten.reshape.default) and len(readers(node)) == 1:
        source = node.all_input_nodes[0]
        return source if sizes_of(source)[-2:] == sizes_of(node)[-2:] else node
    return node


def _is_attention(scores: Node, softmax: Node, result: Node) -> bool:
    (query, key), (weights, value) = (call_of(x).args.values() for x in (scores, result))
    tensors = (query, key, value, softmax, result)
    if not all(
        value_of(x).dtype == torch.float32 and 2 <= value_of(x).dim() <= MAX_RANK for x in tensors
    ):
        return False
    rank = value_of(softmax).dim()
    return (
        len(readers(scores)) == len(readers(softmax)) == 1
        and weights is not value
        and call_of(softmax).args.get("dim", -1) % rank == rank - 1
        and sizes_of(weights)[:-1] == sizes_of(result)[:-1]
        and all(sizes_of(x)[-1].is_Integer for x in (query, value))
        and all(0 not in sizes_of(x) for x in tensors)
        and isinstance(upper_bound(value_of(softmax).shape[-1]), int)
    )


def _hides_nothing(mask: torch.Tensor) -> bool:
    return bool(mask.all() if mask.dtype == torch.bool else not mask.any())


def _operand(
    editor: Editor, x: Node, product: Node, *, scales: bool, is_transposed: bool = False
) -> _Operand:
    """From as far back as a view reaches. With `scales`, past products with numbers too."""
    heads = sizes_of(product)[:-2]
    choices = [_Operand(x, [], heads, is_transposed)]
    while calls(base := choices[0].base, *VIEWS) or (scales and scaled_by(base)):
        source = base.all_input_nodes[0]
        if value_of(source).dtype != torch.float32 or value_of(source).dim() > MAX_RANK:
            break
        choices.insert(0, replace(choices[0], base=source, steps=[base, *choices[0].steps]))
    if found := next((each for each in choices if each.view()), None):
        return found
    *order, row, column = range(value_of(x).dim())
    return _Operand(editor.call(aten.permute.default, x, [*order, column, row]), [], heads, False)


def _is_projection(operand: _Operand) -> bool:
    if not calls(operand.base, _LINEAR.overload) or call_of(operand.base)["stride"]:
        return False
    return all(len(readers(each)) == 1 for each in (operand.base, *operand.steps))


def _join_projections(editor: Editor, operands: list[_Operand]) -> list[_Operand]:
    """Linear layers on one input become one, which reads and quantizes it once."""

    def kind(operand: _Operand) -> Any:
        layer = call_of(operand.base) if _is_projection(operand) else None
        return layer and (layer["x"], value_of(layer["weight"]).dtype)

    # The keys and the values are of the same rows, and the queries may be of others.
    bases = [each.base for each in operands if kind(each) and kind(each) == kind(operands[-1])]
    if len(set(bases)) < max(len(bases), 2):
        return operands
    layers, visiting = [call_of(each).args for each in bases], editor.visiting
    constants = {
        name: torch.cat([attribute(layer[name]) for layer in layers])
        for name in ("weight", "scales", "bias")
        if layers[0][name] is not None
    }
    editor.visit(bases[0])
    wide = editor.call_form(_LINEAR, dict(layers[0]) | constants)
    editor.visit(visiting)
    widths = [int(sizes_of(each)[-1]) for each in bases]
    parts = {base: (wide, sum(widths[:index])) for index, base in enumerate(bases)}
    wider = [replace(each, part_of=parts.get(each.base)) for each in operands]
    return wider if all(each.view() for each in wider) else operands


def _size(editor: Editor, size: Any) -> Any:
    """One node computes it for all layers."""
    size = sympy.sympify(size)
    if size.is_Integer:
        return int(size)
    if size not in editor.memory:
        editor.memory[size] = size_argument(editor, size)
    return editor.memory[size]


def _view_arguments(editor: Editor, name: str, operand: _Operand) -> Arguments:
    view = operand.view()
    assert view is not None
    heads, rows = view.axes
    sizes, strides = zip(*heads, *(rows or [(1, 0)]), strict=True)
    return {
        name: operand.part_of[0] if operand.part_of else operand.base,
        f"{name}_sizes": [_size(editor, size) for size in sizes],
        f"{name}_strides": [_size(editor, stride) for stride in strides],
        f"{name}_offset": _size(editor, view.offset),
    }


def _move_queries(node: Node, editor: Editor) -> Node | None:
    x, dims = call_of(node).args.values()
    if not calls(x, _ATTENTION.overload) or len(readers(x)) > 1:
        return None
    arguments, order = dict(call_of(x).args), [dim % len(dims) for dim in dims]
    axis = order.index(arguments["query_axis"])
    others = order[:axis] + order[axis + 1 :]
    if others != sorted(others) or axis == len(others):
        return None
    return editor.call_form(_ATTENTION, arguments | {"query_axis": axis})
