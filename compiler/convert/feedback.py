"""State that feeds back on itself. Rounding it at each step would keep it from decaying."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.fx import Graph, Interpreter, Node

from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import Call, Reservoir
from stagewise.compiler.annotate.sensitive import sources_of
from stagewise.compiler.convert.loops import SMALL_LAYER, is_small, slow_loops
from stagewise.compiler.convert.unrounding import (
    is_absorbed,
    is_integer,
    is_layer,
    is_move,
    observer_at,
    reached,
    unround,
    users_of,
)
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.meta import module_meta
from stagewise.compiler.graph.nodes import aten, attribute, calls
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.state import is_state, reset_state

#: Why the ops in a loop, and around it, are float.
IN_LOOP = "integers would keep its state from decaying, so widen_feedback made it float"
AROUND_LOOP = "it follows the level of a slow state, so widen_around_feedback made it float"

#: With more than this left of its initial value, a state has not reached its level. With more than
#: the second, calibration says little about that level.
_UNSETTLED, _FAR_FROM_SETTLED = 0.1, 0.5
#: Calibration's calls are not made again if that runs more nodes than this.
_MOST_NODES = 50_000
#: A state that keeps this much of itself over all those calls is a sum, and has no level.
_SUM = 0.9999


class _Observing(Replay):
    call_module = Interpreter.call_module


def _slow_loops(editor: Editor) -> dict[frozenset[Node], float]:
    if "loops" not in editor.memory:
        is_observed = any(map(observer_at, editor.graph.nodes))
        editor.memory["loops"] = slow_loops(editor.module, editor.settings) if is_observed else {}
        module_meta(editor.module).has_slow_state = bool(editor.memory["loops"])
    return editor.memory["loops"]


def _first_calls(reservoir: Reservoir | None) -> list[Call]:
    """Those that follow each other from the initial state."""
    found, windows = list[Call](), reservoir.first.windows if reservoir else []
    for window in windows:
        found += window.calls if window.start == windows[0].start + len(found) else ()
    return found


def _is_gate(node: Node) -> bool:
    """The rate of a loop with one changes from call to call, and says nothing of its level."""
    return calls(node, aten.mul.Tensor) and len(sources_of(node)) == 2


def _unsettled(editor: Editor, left: float) -> set[Node]:
    count = len(_first_calls(editor.settings))
    rates = ((x, rate) for x, rate in _slow_loops(editor).items() if not any(map(_is_gate, x)))
    return {x for loop, rate in rates if count and min(rate, 1) ** count > left for x in loop}


@rewrite("output", optional=True)
def settle_state(node: Node, editor: Editor) -> bool:
    """If calibration ended while a state was still rising, the observers see its calls once more,
    from the level at which those calls would leave the state in the end."""
    loops, module = _unsettled(editor, _UNSETTLED), editor.module
    first_calls = _first_calls(editor.settings)
    is_read = any(map(is_layer, reached(loops, lambda x: x.users) - loops))
    if not is_read or len(first_calls) * len(editor.graph.nodes) > _MOST_NODES:
        return False
    states = [attribute(x) for x in sorted(loops) if is_state(x) and not x.args]

    def run(kind: type[Replay] = Replay) -> list[Tensor]:
        replay = kind(module)
        for call in first_calls:
            replay.outputs(call)
        return [each.value for each in states]

    changed = False
    for state, first, second in zip(states, run(), run(), strict=True):
        # Aitken's extrapolation, which is exact for a linear decay.
        kept = (second - first) / (first - state.initial)
        limit = (first + (second - first) / (1 - kept)).where((kept > 0) & (kept < _SUM), first)
        changed |= bool(limit.abs().max() > (1 + _UNSETTLED) * first.abs().max())
        state.value = limit
    if changed:
        run(_Observing)
    reset_state(module)
    return changed


@rewrite("output", optional=True)
def widen_feedback(node: Node, editor: Editor) -> bool:
    """A slow loop is float, with the arithmetic that only makes its increments and its gates."""
    ops = {x for loop in _slow_loops(editor) for x in loop if not observer_at(x)}
    if not ops:
        return False
    editor.memory["widened"] = ops = _only_feeding(editor.graph, ops)
    return unround(editor, ops, IN_LOOP, None)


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


@rewrite("output", optional=True)
def widen_around_feedback(node: Node, editor: Editor) -> bool:
    """A level that decays spans more than integers hold, and more than calibration saw. So the
    arithmetic from the inputs to such a loop, and from it to the next layer, is float too. So are
    the layers after it, if they are small and calibration ended long before it settled."""
    if not (loops := editor.memory.get("widened")):
        return False
    later = reached(loops & _unsettled(editor, _FAR_FROM_SETTLED), users_of)
    later -= reached(loops, sources_of)
    layers = [x for x in later if is_layer(x)]
    if layers and all(map(is_small, layers)) and sum(map(macs_of, layers)) <= 2 * SMALL_LAYER:
        loops = loops | {x for x in later if x.op == "call_function"}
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
    return unround(editor, ops, AROUND_LOOP, "widen_around_feedback")
