"""Attention in float32: both products and the masked softmax between them. `lower` makes it.

Each operand is read in place, through a view with its own sizes, strides and offset. The view's
last axis counts rows, each of `depth` or `value_depth` neighbouring values, and its other axes
count the heads. A stride of 0 lets several heads share their keys.

`scores` is the shape that the mask broadcasts to. The result has its leading axes, with the
queries' axis moved to `query_axis`. `most_keys` bounds a dynamic number of keys, for the scratch.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from stagewise.backends.ops.declaration import Form, Op
from stagewise.backends.ops.softmax import in_float

OPERANDS = ("query", "key", "value")
_VIEWS = ", ".join(
    f"Tensor<float32> {x}, SymInt[] {x}_sizes, SymInt[] {x}_strides, SymInt {x}_offset"
    for x in OPERANDS
)


def _reference(
    scores: Sequence[int],
    depth: int,
    value_depth: int,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    query_axis: int,
    **views: Any,
) -> Tensor:
    def read(name: str, width: int) -> Tensor:
        sizes, strides = views[f"{name}_sizes"], views[f"{name}_strides"]
        flat = views[name].contiguous().flatten()[views[f"{name}_offset"] :]
        rows = flat.as_strided([*sizes, width], [*strides, 1])
        return rows.reshape(*scores[:-2], sizes[-1], width)

    weights = in_float(read("query", depth) @ read("key", depth).mT, mask, scale, causal)
    return (weights @ read("value", value_depth)).movedim(-2, query_axis)


def _shape(scores: Sequence[Any], value_depth: int, query_axis: int, **_: Any) -> list[Any]:
    *heads, queries, _keys = scores
    return [*heads[:query_axis], queries, *heads[query_axis:], value_depth]


OP = Op(
    "float_attention",
    Form(
        f"{_VIEWS}, SymInt[] scores, int depth, int value_depth, Tensor<mask>? mask, float scale, "
        "bool causal, int query_axis, int most_keys",
        _reference,
        _shape,
        "float32",
    ),
    activations=OPERANDS,
    keeps_float=True,
    scratch=lambda arguments: 4 * arguments["most_keys"],
)
