"""A converted model in which each rounding can be left out, or scaled.

It runs in float32, so trying a plan costs a few calls and no calibration. A rounding that a wider
scheme would make far finer is left out altogether.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from stagewise.backends.ops import float_forms
from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import Call, Window
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import calls, is_static
from stagewise.compiler.graph.quantized import QUANTIZE, qparams_of
from stagewise.compiler.graph.state import is_state
from stagewise.compiler.widening.roundings import Rounding, roundings_of, units_of

#: From a rounding, and functions for the exact value and the rounded one, to the value to use.
Choice = Callable[[Rounding, Callable[[], Tensor], Callable[[], Tensor]], Tensor]


class Simulation(Replay):
    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.units = units_of(module.graph)
        self.roundings = roundings_of(module, self.units)
        self.choose: Choice = lambda rounding, exact, rounded: rounded()
        #: Sees each node's arguments.
        self.watch: Callable[[Node, Any], None] = lambda node, args: None
        self._at = {(each.node, each.reader): each for each in self.roundings}
        # Dequantizing weights would be most of each call.
        self._static = {x for x in module.graph.nodes if x.op == "call_function" and is_static(x)}
        self._constants: dict[Node, Any] = {}
        self._unrounded: dict[Node, Tensor] = {}
        self._state: dict[str, Tensor] = {}
        self._forms = float_forms()

    def calls(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Call]]:
        """The state is its own, so that gradients pass from one call to the one before."""
        position = None
        for window in sorted(windows, key=lambda window: window.start):
            if window.start != position:
                self._state = dict(window.state)
            yield from ((window, call) for call in window.calls)
            position = window.start + len(window.calls)

    def leave_out(self, roundings: Collection[Rounding]) -> None:
        self.choose = lambda each, exact, rounded: exact() if each in roundings else rounded()

    def run_node(self, node: Node) -> Any:
        if node in self._static:
            if node not in self._constants:
                self._constants[node] = super().run_node(node)
            return self._constants[node]
        args: Any
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: self._operand(x, node))
        if is_state(node):
            if args:
                self._state[str(node.target)] = args[0]
            return self._state[str(node.target)]
        if node.op != "call_function":
            return getattr(self, node.op)(node.target, args, kwargs)
        if calls(node, QUANTIZE):
            self._unrounded[node], args = _in_range(node, args[0]), (args[0].detach(), *args[1:])
        # A user's own torch op may have no derivative, but its op's `in_float` has.
        forms = self._forms if torch.is_grad_enabled() else {}
        function: Any = forms.get(node.target, node.target)
        if rounding := self._at.get((node, None)):
            exact = _merged(meta(node).exact_arguments, args)
            ways = (partial(function, *each, **kwargs) for each in (exact, args))
            result = self.choose(rounding, *ways)
        else:
            result = function(*args, **kwargs)
        self.watch(node, args)
        return result

    def _operand(self, node: Node, reader: Node) -> Any:
        if (rounding := self._at.get((node, reader))) is None:
            return self.env[node]
        exact = self._unrounded[node.all_input_nodes[0]]
        return self.choose(rounding, lambda: exact, lambda: self.env[node])


def _in_range(quantize: Node, x: Tensor) -> Tensor:
    """A file's range still clips, since converters drop a ReLU that a range does the work of."""
    if not meta(quantize).is_given or not (qparams := qparams_of(quantize, QUANTIZE)):
        return x
    return x.clamp(*((n - qparams.zero_point) * qparams.scale for n in (qparams.low, qparams.high)))


def _merged(exact: Any, given: Any) -> Any:
    if isinstance(exact, list | tuple):
        return [_merged(*pair) for pair in zip(exact, given, strict=False)]
    return given if exact is ... else exact
