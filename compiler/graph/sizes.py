"""Symbolic sizes as graph nodes, computed from the shapes of the model's inputs alone.

A size that is read from a layer's output would keep that output alive in float.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch.fx import Node

from stagewise.backends.format.conditions import UnknownSizeError, encode, evaluate
from stagewise.compiler.graph.modules import inputs_of
from stagewise.compiler.graph.nodes import aten, value_of
from stagewise.compiler.graph.rewrite import Editor

#: The arithmetic on sizes that the runtime has.
_AT_RUN_TIME = (
    *(operator.add, operator.mul, operator.floordiv, operator.mod),
    *(torch.sym_max, torch.sym_min, torch.sym_float, math.trunc),
)


def linear_form(size: Any) -> tuple[sympy.Symbol, int, int]:
    """An input's dynamic size as `factor * symbol + offset`."""
    (symbol,) = size.node.expr.free_symbols
    factor, offset = sympy.Poly(size.node.expr, symbol).all_coeffs()
    return symbol, int(factor), int(offset)


def is_dynamic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def size_argument(editor: Editor, size: Any) -> Any:
    """A number, or the node that computes the size, which may also be a sympy expression."""
    if not isinstance(size, torch.SymInt | sympy.Expr):
        return size

    def call(function: Any, *operands: Any) -> Node:
        if function not in _AT_RUN_TIME:
            raise UnknownSizeError(str(size))
        return editor.call(function, *operands)

    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return evaluate(encode(expression), functools.partial(_read, editor), call)


def size_arguments(editor: Editor, sizes: Iterable[Any]) -> list[Any]:
    return [size_argument(editor, size) for size in sizes]


def _read(editor: Editor, symbol: str) -> Node:
    for node in inputs_of(editor.graph):
        for axis, size in enumerate(value_of(node).shape):
            if is_dynamic(size) and [*map(str, size.node.expr.free_symbols)] == [symbol]:
                _, factor, offset = linear_form(size)
                read = editor.call(aten.sym_size.int, node, axis)
                read = editor.call(operator.sub, read, offset) if offset else read
                return editor.call(operator.floordiv, read, factor) if factor != 1 else read
    raise UnknownSizeError(symbol)
