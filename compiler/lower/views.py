"""Where the elements of a reshaped, permuted, sliced or repeated tensor lie in the original."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch import SymInt
from torch.fx import Node

from stagewise.compiler.graph.nodes import aten, call_of, value_of

#: A size and a stride, each a sympy expression.
Run = tuple[Any, Any]
VIEWS = (
    *(aten.reshape.default, aten.permute.default, aten.slice.Tensor, aten.select.int),
    *(aten.repeat.default, aten.expand.default),
)


def sizes_of(node: Node) -> list[Any]:
    shape = value_of(node).shape
    return [size.node.expr if isinstance(size, SymInt) else sympy.Integer(size) for size in shape]


def joined(axes: Iterable[Sequence[Run]]) -> list[Run]:
    """The fewest runs that visit the elements of these axes in order."""
    runs: list[Run] = []
    for size, stride in (run for axis in axes for run in axis if run[0] != 1):
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


@dataclass(frozen=True)
class View:
    #: For each axis its runs, outermost first. An axis of size 1 has none.
    axes: list[list[Run]]
    offset: Any = sympy.S.Zero

    @classmethod
    def whole(cls, sizes: Sequence[Any]) -> "View":
        strides = (math.prod(sizes[axis + 1 :], start=sympy.S.One) for axis in range(len(sizes)))
        return cls([joined([[run]]) for run in zip(sizes, strides, strict=True)])

    def after(self, node: Node) -> "View | None":
        """Of one of `VIEWS`, whose operand this is. None if strides cannot describe it."""
        arguments, sizes = call_of(node).args, sizes_of(node)
        if node.target is aten.permute.default:
            return View([self.axes[dim] for dim in arguments["dims"]], self.offset)
        if node.target is aten.reshape.default:
            return self._reshaped(sizes)
        if node.target is aten.slice.Tensor:
            dim, start = arguments["dim"], arguments["start"] or 0
            return self._narrowed(dim, start, sizes[dim]) if arguments["step"] == 1 else None
        if node.target is aten.select.int:
            narrowed = self._narrowed(arguments["dim"], arguments["index"], 1)
            return narrowed and narrowed._reshaped(sizes)
        return self.repeated(sizes)

    def repeated(self, sizes: Sequence[Any]) -> "View":
        """Tiled, or broadcast, to that shape."""
        axes = [*[[]] * (len(sizes) - len(self.axes)), *self.axes]
        tiled = (
            joined([[(size / math.prod(n for n, _ in runs), sympy.S.Zero)], runs])
            for size, runs in zip(sizes, axes, strict=True)
        )
        return View(list(tiled), self.offset)

    def _narrowed(self, dim: int, start: Any, size: Any) -> "View | None":
        if not isinstance(start, int) or start < 0 or len(self.axes[dim]) != 1:
            return None
        axes, stride = list(self.axes), self.axes[dim][0][1]
        axes[dim] = joined([[(size, stride)]])
        return View(axes, self.offset + start * stride)

    def _reshaped(self, sizes: Sequence[Any]) -> "View | None":
        runs, axes = joined(self.axes), list[list[Run]]()
        for wanted in reversed(sizes):
            axes.insert(0, [])
            while wanted != 1:
                if not runs:
                    return None
                size, stride = runs.pop()
                if not (wanted / size).is_integer:
                    if not (size / wanted).is_integer:
                        return None
                    runs.append((size / wanted, stride * wanted))
                    size = wanted
                axes[0].insert(0, (size, stride))
                wanted /= size
        return None if runs else View(axes, self.offset)
