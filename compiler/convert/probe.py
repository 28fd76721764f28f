"""Running just a part of the observed graph on the calls that calibration kept."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import Reservoir
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.convert.unrounding import observer_at, reached
from stagewise.compiler.graph.nodes import is_static
from stagewise.compiler.graph.state import state_nodes


def probe(
    module: GraphModule,
    reservoir: Reservoir,
    wanted: Collection[Node],
    count: int,
    *,
    rounds: Collection[Node] = (),
) -> Iterator[dict[Node, Any]]:
    """The values of these nodes in each of the first `count` typical calls. The observers in
    `rounds` round their values, and so do those of the constants that such nodes read."""
    run = _Probe(module, wanted, rounds)
    calls = run.calls(reservoir.typical.windows[:count])
    try:
        for _, call in itertools.islice(calls, count):
            run.outputs(call)
            yield dict(run.values)
    finally:
        calls.close()  # type: ignore[attr-defined]


def rounded(x: Tensor, observer: RangeObserver) -> Tensor:
    return (x.clamp(*observer.ends) / observer.step).round() * observer.step


class _Probe(Replay):
    def __init__(
        self, module: GraphModule, wanted: Collection[Node], rounds: Collection[Node]
    ) -> None:
        super().__init__(module)
        writes = dict(state_nodes(module))
        self._needed = reached(wanted, lambda x: [writes[x]] if x in writes else x.all_input_nodes)
        self._wanted, self._rounds = wanted, rounds
        self.values: dict[Node, Any] = {}

    def run_node(self, node: Node) -> Any:
        if node.op not in ("placeholder", "output") and node not in self._needed:
            return None
        result = super().run_node(node)
        is_rounded = node in self._rounds or any(
            x in self._rounds for x in node.users if is_static(node)
        )
        if is_rounded and (observer := observer_at(node)):
            result = rounded(result, observer)
        if node in self._wanted:
            self.values[node] = result
        return result
