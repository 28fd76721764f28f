"""State that feeds back on itself. Rounding it at each step would keep it from decaying."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from stagewise.compiler.annotate.sensitive import sources_of
from stagewise.compiler.convert.probe import probe
from stagewise.compiler.convert.unrounding import (
    is_absorbed,
    is_integer,
    is_layer,
    is_move,
    observer_at,
    pattern_at,
    reached,
    unround,
    users_of,
)
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.nodes import calls, is_float, op_name, value_of
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.state import is_state, state_nodes

_IN_LOOP = "integers would keep its state from decaying, so the rewrite widen_feedback left it"
_AROUND_LOOP = "it follows the level of a state, so the rewrite widen_around_feedback left it"

#: A state that keeps this much of itself at each step sticks over 3 steps away from its true value.
_SLOW = 0.85
#: A layer of at most so many MACs may be a state's only way back to itself, and is then float too.
_SMALL_LAYER = 1024
#: They bring new values into a loop, once or twice for each step of it.
_MERGES = ("add", "sub", "maximum", "minimum", "max", "min", "where", "lerp", "addcmul")
_CHOICES = ("where", "masked_fill", "slice_scatter", "select_scatter", "index_put", "roll", "flip")
#: The disturbances that are tried, against the state's size. Only a large one gets past a
#: `maximum`, and only a small one past a `tanh`.
_DISTURBANCES = (0.01, 100.0, -0.01, -100.0)
_CALLS, _LEAST_ROUNDS, _MOST_ROUNDS = 3, 8, 128


@rewrite("output", optional=True)
def widen_feedback(node: Node, editor: Editor) -> bool:
    """A slow loop is float, with the arithmetic that only makes its increments and its gates."""
    is_observed = any(map(observer_at, editor.graph.nodes))
    loops = (x for x in _loops(editor.module) if _is_slow(editor, x)) if is_observed else ()
    ops = {x for loop in loops for x in loop if not observer_at(x)}
    if not ops:
        return False
    editor.memory["loops"] = ops = _only_feeding(editor.graph, ops)
    return unround(editor, ops, _IN_LOOP, None)


@rewrite("output", optional=True)
def widen_around_feedback(node: Node, editor: Editor) -> bool:
    """A level that decays spans more than integers hold, and more than calibration saw. So the
    arithmetic from the inputs to such a loop, and from it to the next layer, is float too."""
    if not (loops := editor.memory.get("loops")):
        return False
    exact, after = set(loops), set(loops)
    for each in editor.graph.nodes:
        sources = sources_of(each)
        if each.op == "call_function" and not is_layer(each) and not is_absorbed(each):
            is_exact = not is_integer(each) or exact.issuperset(sources)
        else:
            is_exact = each.op == "placeholder" or (is_absorbed(each) and each.args[0] in exact)
        if is_exact:
            exact.add(each)
            after |= {each} if not after.isdisjoint(sources) else set()
    found = reached(after, lambda x: exact.intersection(sources_of(x)))
    ops = {x for x in found if x.op != "placeholder"}
    return unround(editor, ops, _AROUND_LOOP, "widen_around_feedback")


def _loops(module: GraphModule) -> Iterator[set[Node]]:
    """The nodes of each cycle that computes. A history only moves its values."""
    writes = dict(state_nodes(module))
    reads = {write: read for read, write in writes.items()}

    def cycle(read: Node, passes: Callable[[Node], bool]) -> set[Node]:
        ahead = reached([read], lambda x: [reads[x]] if x in reads else filter(passes, x.users))
        if writes[read] not in ahead:
            return set()
        return reached([read], lambda x: ahead & {*x.all_input_nodes, writes.get(x, x)})

    done = set[Node]()
    for read in (x for x in writes if is_float(x) and x not in done):
        for passes in (lambda x: not is_layer(x), lambda x: not is_layer(x) or _is_small(x)):
            if any(map(_computes, loop := cycle(read, passes))):
                done |= loop
                yield loop
                break


def _is_small(layer: Node) -> bool:
    return (calls(layer, *WEIGHTED) or op_name(layer) == "matmul") and (
        macs_of(layer) <= _SMALL_LAYER
    )


def _computes(node: Node) -> bool:
    if node.op != "call_function" or not is_float(node) or op_name(node) in _CHOICES:
        return False
    pattern = pattern_at(node)
    return not (pattern and pattern.shares) and op_name(node) != "getitem"


def _is_slow(editor: Editor, loop: set[Node]) -> bool:
    """Whether a disturbance of the state lasts, while all that comes from outside is held."""
    if editor.settings is None:
        return True
    nodes = sorted(loop)
    outside = {x for each in nodes for x in each.all_input_nodes} - loop
    reads = [x for x in nodes if is_state(x) and not x.args]
    steps: dict[Node, int] = {}
    for each in nodes:
        earlier = max((steps.get(x, 0) for x in each.all_input_nodes), default=0)
        steps[each] = earlier + (each.op == "call_function" and op_name(each) in _MERGES)
    least = _SLOW ** max(*steps.values(), 1)
    kept = list(probe(editor.module, editor.settings, {*outside, *reads}, 4 * _CALLS))[::-4]
    return any(
        _lasts(nodes, values, reads, size, least)
        for values, size in itertools.product(kept, _DISTURBANCES)
    )


def _lasts(
    nodes: list[Node], values: Mapping[Node, Any], reads: list[Node], size: float, least: float
) -> bool:
    """Power iteration, for long enough that what is only delayed has left the state."""
    rest = _advanced(nodes, values)
    size *= max(float(x.abs().max()) for x in (*rest.values(), *map(values.get, reads))) or 1  # type: ignore[union-attr]
    longest = max(max(value_of(x).shape, default=1) for x in reads)
    rounds, logs = min(max(longest, _LEAST_ROUNDS), _MOST_ROUNDS), []
    moved = {x: torch.full_like(values[x], size) for x in reads}
    for _ in range(2 * rounds):
        try:
            new = _advanced(nodes, {**values, **{x: values[x] + moved[x] for x in reads}})
        except (IndexError, RuntimeError):  # The state is a position, and this one is out of range.
            return False
        moved = {x: new[x.target] - rest[x.target] for x in reads}
        gain = max(float(x.abs().max()) for x in moved.values()) / abs(size)
        if not least / 4 < gain < math.inf:
            return False
        moved = {read: x / gain for read, x in moved.items()}
        logs.append(math.log(gain))
    return sum(logs[rounds:]) >= rounds * math.log(least)


@torch.no_grad()
def _advanced(nodes: list[Node], given: Mapping[Node, Any]) -> dict[Any, Tensor]:
    """The new value of each state, by its name."""
    values, written = dict(given), {}
    for node in nodes:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "call_function":
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        elif is_state(node) and args:
            written[node.target] = args[0]
        elif args:
            values[node] = args[0]
    return written


def _only_feeding(graph: Graph, loop: Collection[Node]) -> set[Node]:
    """Moves stay integer where nothing before them is float."""
    found = set(loop)
    for node in reversed(graph.nodes):
        is_light = is_move(node) or torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_light and (users := users_of(node)) and found.issuperset(users):
            found.add(node)
    for node in graph.nodes:
        if node not in loop and is_move(node) and found.isdisjoint(sources_of(node)):
            found.discard(node)
    return found
