"""Symbolic sizes as graph nodes, computed from the shapes of the model's inputs alone.

A size that is read from a layer's output would keep that output alive in float.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch

from stagewise.compiler.graph.modules import inputs_of
from stagewise.compiler.graph.nodes import aten, value_of
from stagewise.compiler.graph.rewrite import Editor

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "ToFloat": torch.sym_float,
    "TruncToInt": math.trunc,
}


class UnknownSizeError(Exception):
    """The size depends on a tensor's values, or on arithmetic that the runtime lacks."""


def linear_form(size: Any) -> tuple[sympy.Symbol, int, int]:
    """An input's dynamic size as `factor * symbol + offset`."""
    (symbol,) = size.node.expr.free_symbols
    factor, offset = sympy.Poly(size.node.expr, symbol).all_coeffs()
    return symbol, int(factor), int(offset)


def is_dynamic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and bool(size.node.expr.free_symbols)


def size_argument(editor: Editor, size: Any) -> Any:
    """A number, or the node that computes the size."""
    return _build(editor, size.node.expr) if isinstance(size, torch.SymInt) else size


def size_arguments(editor: Editor, sizes: Iterable[Any]) -> list[Any]:
    return [size_argument(editor, size) for size in sizes]


def _build(editor: Editor, expression: sympy.Expr) -> Any:
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    if expression.is_Symbol:
        return _read(editor, expression)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        function, parts = operator.mul, [expression.base] * int(expression.exp)
    elif type(expression).__name__ in _FUNCTIONS:
        function, parts = _FUNCTIONS[type(expression).__name__], expression.args
    else:
        raise UnknownSizeError(str(expression))
    built = [_build(editor, part) for part in parts]
    if len(built) == 1:
        return editor.call(function, built[0])
    return functools.reduce(lambda left, right: editor.call(function, left, right), built)


def _read(editor: Editor, symbol: sympy.Symbol) -> Any:
    for node in inputs_of(editor.graph):
        for axis, size in enumerate(value_of(node).shape):
            if is_dynamic(size) and size.node.expr.free_symbols == {symbol}:
                _, factor, offset = linear_form(size)
                read = editor.call(aten.sym_size.int, node, axis)
                read = editor.call(operator.sub, read, offset) if offset else read
                return editor.call(operator.floordiv, read, factor) if factor != 1 else read
    raise UnknownSizeError(str(symbol))
