"""Splits `scaled_dot_product_attention` into matmul, softmax and matmul."""

import math

import torch
from torch.fx import Node

from stagewise.backends.errors import CompileError
from stagewise.compiler.graph.nodes import aten, call_of, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.sizes import is_dynamic, size_argument, size_arguments


@rewrite(aten.scaled_dot_product_attention.default)
def split_attention(node: Node, editor: Editor) -> Node:
    call = call_of(node)
    query, key, value, mask = (call[name] for name in ("query", "key", "value", "attn_mask"))
    *_, rows, depth = call.shape("query")
    if call["scale"] is None and is_dynamic(depth):
        raise CompileError(
            "decompose",
            f"the attention {origin_of(node)} has a dynamic head size. Pass its scale.",
        )
    if call["enable_gqa"]:
        key, value = (_repeat_heads(editor, x, call.shape("query")[-3]) for x in (key, value))

    scores = editor.call(aten.matmul.default, query, editor.call(aten.transpose.int, key, -2, -1))
    scale = 1 / math.sqrt(depth) if call["scale"] is None else call["scale"]
    scores = editor.call(aten.mul.Tensor, scores, scale)
    if call["is_causal"]:
        future = _future(editor, rows, call.shape("key")[-2])
        scores = editor.call(aten.masked_fill.Scalar, scores, future, -math.inf)
    if mask is None:
        return editor.call(aten.matmul.default, editor.call(aten.softmax.int, scores, -1), value)

    if value_of(mask).dtype == torch.bool:
        hidden = editor.call(aten.logical_not.default, mask)
        scores = editor.call(aten.masked_fill.Scalar, scores, hidden, -math.inf)
        visible = mask
    else:
        scores = editor.call(aten.add.Tensor, scores, mask)
        visible = editor.call(aten.ne.Scalar, mask, -math.inf)
    # A row with nothing to attend to gives zeros, as in torch, where softmax would give NaN.
    empty = editor.call(aten.logical_not.default, editor.call(aten.any.dim, visible, -1, True))
    weights = editor.call(aten.softmax.int, scores, -1)
    weights = editor.call(aten.masked_fill.Scalar, weights, empty, 0.0)
    return editor.call(aten.matmul.default, weights, value)


def _repeat_heads(editor: Editor, x: Node, heads: int) -> Node:
    *batch, own_heads, length, depth = size_arguments(editor, value_of(x).shape)
    split = editor.call(aten.unsqueeze.default, x, -3)
    repeats = [*[1] * len(batch), 1, heads // own_heads, 1, 1]
    repeated = editor.call(aten.repeat.default, split, repeats)
    return editor.call(aten.reshape.default, repeated, [*batch, heads, length, depth])


def _future(editor: Editor, rows: int, columns: int) -> Node:
    row, column = (
        editor.call(aten.arange.default, size_argument(editor, size), device=torch.device("cpu"))
        for size in (rows, columns)
    )
    return editor.call(aten.gt.Tensor, column, editor.call(aten.unsqueeze.default, row, 1))
