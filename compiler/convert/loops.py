"""Finding the states that feed back on themselves, and measuring how slowly each forgets."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from stagewise.compiler.accuracy.reservoir import WINDOW, Reservoir
from stagewise.compiler.convert.probe import probe
from stagewise.compiler.convert.unrounding import is_layer, pattern_at, reached
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.nodes import aten, calls, is_float, op_name, value_of
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.state import is_state, state_nodes

#: A state that keeps this much of itself at each step sticks over 3 steps from its true value.
_SLOW = 0.85
#: A layer of at most so many MACs takes little time in float.
SMALL_LAYER = 1024
#: They bring new values into a loop, once or twice for each step of it.
_MERGES = ("add", "sub", "maximum", "minimum", "max", "min", "where", "lerp", "addcmul")
_CHOICES = ("where", "masked_fill", "slice_scatter", "select_scatter", "index_put", "roll", "flip")
#: The disturbances that are tried, against the state's size. Only a large one gets past a
#: `maximum`, and only a small one past a `tanh`.
_DISTURBANCES = (0.01, 100.0, -0.01, -100.0)
_MOST_ROUNDS = 128


def slow_loops(module: GraphModule, reservoir: Reservoir | None) -> dict[frozenset[Node], float]:
    """The nodes of each, and how much of its state is left after a call. With no calls to measure
    on, every loop counts as slow."""
    rates = {x: _rate(module, reservoir, x) if reservoir else _SLOW for x in _loops(module)}
    return {loop: rate for loop, rate in rates.items() if rate}


def _loops(module: GraphModule) -> Iterator[frozenset[Node]]:
    """Each cycle that computes; a history only moves its values. Layers are left out, unless the
    only way back is through small ones."""
    writes = dict(state_nodes(module))
    reads = {write: read for read, write in writes.items()}

    def cycle(read: Node, passes: Callable[[Node], bool]) -> set[Node]:
        ahead = reached([read], lambda x: [reads[x]] if x in reads else filter(passes, x.users))
        if writes[read] not in ahead:
            return set()
        return reached([read], lambda x: ahead & {*x.all_input_nodes, writes.get(x, x)})

    done = set[Node]()
    for read in (x for x in writes if is_float(x) and x not in done):
        for passes in (lambda x: not is_layer(x), lambda x: not is_layer(x) or is_small(x)):
            if any(map(_computes, loop := cycle(read, passes))):
                done |= loop
                yield frozenset(loop)
                break


def is_small(layer: Node) -> bool:
    return calls(layer, *WEIGHTED, aten.matmul.default) and macs_of(layer) <= SMALL_LAYER


def _computes(node: Node) -> bool:
    if node.op != "call_function" or not is_float(node) or op_name(node) in _CHOICES:
        return False
    pattern = pattern_at(node)
    return not (pattern and pattern.shares) and op_name(node) != "getitem"


def _rate(module: GraphModule, reservoir: Reservoir, loop: frozenset[Node]) -> float:
    """Or zero for a loop that is not slow."""
    nodes = sorted(loop)
    outside = {x for each in nodes for x in each.all_input_nodes} - loop
    reads = [x for x in nodes if is_state(x) and not x.args]
    steps: dict[Node, int] = {}
    for each in nodes:
        earlier = max((steps.get(x, 0) for x in each.all_input_nodes), default=0)
        steps[each] = earlier + (each.op == "call_function" and op_name(each) in _MERGES)
    least = _SLOW ** max(*steps.values(), 1)
    kept = list(probe(module, reservoir, {*outside, *reads}, WINDOW))
    rates = (_lasting(nodes, kept, reads, size, least / 4) for size in _DISTURBANCES)
    return next((rate for rate in rates if rate >= least), 0.0)


def _lasting(
    nodes: list[Node],
    kept: Sequence[Mapping[Node, Any]],
    reads: list[Node],
    size: float,
    hopeless: float,
) -> float:
    """How much of a disturbance of the state is left after a call. It is a power iteration along
    the kept calls, for long enough that what is only delayed has left the state."""
    rest = [_advanced(nodes, values) for values in kept]
    size *= max(float(x.abs().max()) for written in rest for x in written.values()) or 1
    longest = max(max(value_of(x).shape, default=1) for x in reads)
    rounds, logs, lengths = min(max(longest, WINDOW), _MOST_ROUNDS), [], []
    moved = {x: torch.full_like(kept[0][x], size) for x in reads}
    for index in range(2 * rounds):
        values, written = kept[index % len(kept)], rest[index % len(kept)]
        try:
            new = _advanced(nodes, {**values, **{x: values[x] + moved[x] for x in reads}})
        except (IndexError, RuntimeError):  # The state is a position, and this one is out of range.
            return 0.0
        moved = {x: new[x.target] - written[x.target] for x in reads}
        gain = max(float(x.abs().max()) for x in moved.values()) / abs(size)
        if not hopeless < gain < math.inf:
            return 0.0
        moved = {read: x / gain for read, x in moved.items()}
        logs.append(math.log(gain))
        lengths.append(math.hypot(*(float(x.norm()) for x in moved.values())))
    # The greatest value of a state that rotates rises and falls, but its length does not.
    turned = max(lengths[-1] / lengths[rounds - 1], 1)
    return math.exp((sum(logs[rounds:]) + math.log(turned)) / rounds)


@torch.no_grad()
def _advanced(nodes: list[Node], given: Mapping[Node, Any]) -> dict[Any, Tensor]:
    """The new value of each state, by its name."""
    values, written = dict(given), dict[Any, Any]()
    for node in nodes:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "call_function":
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        elif is_state(node) and args:
            written[node.target] = args[0]
        elif args:
            values[node] = args[0]
    return written
