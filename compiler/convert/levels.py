"""Where calibration shows that the integers which the quantizer asked for are the wrong ones."""

from collections import defaultdict

import torch
from torch.fx import Graph, Node

from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.sensitive import (
    NORMS,
    STEEP,
    WIDE_RANGE,
    around,
    is_unrounded,
    observed,
    sources_of,
)
from stagewise.compiler.convert.unrounding import (
    before_layers,
    is_integer,
    is_move,
    observer_at,
    reached,
    unround,
    users_of,
)
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    is_input,
    is_static,
    op_name,
    scaled_by,
    value_of,
)
from stagewise.compiler.graph.patterns import Pattern, find_pattern
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.state import is_state

#: A sample whose peak is fewer steps than this is quiet. An int16 table has an entry for every 16.
_QUIET_STEPS = {torch.int8: 16, torch.int16: 256}
_MOST_ANGLE_STEP = 1 / 16
_CASTS = ("to", "_to_copy", "type_as")
#: For each integer input: the type that holds all of its values, and the zero point there.
_HOLDERS = {
    torch.uint8: (torch.int8, -128),
    torch.int8: (torch.int8, 0),
    torch.int16: (torch.int16, 0),
}


@rewrite(optional=True)
def keep_wide_ranges(node: Node, editor: Editor) -> bool:
    """A root, power, exponential, sine, norm or quotient of a float value stays float, with the
    arithmetic around it, if integers would lose the quiet samples or the angle."""
    if "wide" not in editor.memory:
        editor.memory["wide"] = _wide_nodes(editor.graph)
    wide = editor.memory["wide"]
    needs_no_integers = node.op == "output" or is_state(node) or not _is_integer(node)
    if not wide or (node.op == "call_module" and not is_state(node)):
        return False
    changed = False
    for operand in node.all_input_nodes:
        source = observed(operand)
        is_float = source in wide or (node in wide and (is_unrounded(source) or is_static(source)))
        if source is not operand and is_float and (node in wide or needs_no_integers):
            node.replace_input_with(operand, source)
            editor.erase_unused(operand)
            changed = True
    if node in wide:
        meta(node).float_reason = meta(node).float_reason or WIDE_RANGE
    return changed and bool(node.users)


def _is_integer(node: Node) -> bool:
    return not is_unrounded(node) and not meta(node).float_reason


def _wide_nodes(graph: Graph) -> set[Node]:
    nodes = [x for x in graph.nodes if x.op == "call_function"]
    steep = [x for x in nodes if op_name(x) in STEEP and _is_integer(x) and _loses_samples(x)]
    steep += [x for x in nodes if any(_is_quiet(observer_at(y), y) for y in _normalized_by(x))]
    if not steep:
        return set()
    # After an integer layer the precision is gone already, and the table loses no more.
    fed = around(graph, {*steep})
    kept = {x for x in steep if all(y in fed or is_unrounded(y) for y in sources_of(x))}
    return around(graph, kept)


def _loses_samples(node: Node) -> bool:
    before, after = _nearest_observers(node)
    is_angle = op_name(node) in ("sin", "cos")
    if is_angle and any(each.step * gain > _MOST_ANGLE_STEP for each, gain in before):
        return True
    return any(_is_quiet(each, node) for each in [each for each, _ in before] + after)


def _is_quiet(observer: RangeObserver | None, node: Node) -> bool:
    if observer is None or is_static(observed(node)):
        return False
    # A sample of few values is often quiet by chance.
    size = value_of(observed(node)).numel()
    share = max(0.02, 0.5 / max(size, 1) if isinstance(size, int) else 0)
    return observer.share_under(observer.step * _QUIET_STEPS[observer.dtype]) > share


def _normalized_by(node: Node) -> list[Node]:
    """The operands whose level it may divide out, so that their quiet samples come out loud."""
    name, operands = op_name(node), node.all_input_nodes
    if name in NORMS or (name == "div" and len(sources_of(node)) == 2):
        return operands[:1]
    others = [x for x in operands if op_name(observed(x)) not in ("rsqrt", "reciprocal")]
    return others if name == "mul" and others != operands else []


def _nearest_observers(node: Node) -> tuple[list[tuple[RangeObserver, float]], list[RangeObserver]]:
    """At each end of the chain that one table stands for. The first has the chain's gain so far."""
    first, last, gain = node.all_input_nodes[0], node, 1.0
    while first.op == "call_function" and len(sources_of(first)) == 1 and _is_integer(first):
        first, gain = first.all_input_nodes[0], gain * (scaled_by(first) or 1)
    while last.op == "call_function" and len(last.users) == 1:
        last = next(iter(last.users))
    before, after = observer_at(first), observer_at(last)
    return [(before, gain)] if before else [], [after] if after else []


@rewrite(aten.mul.Tensor, optional=True)
def keep_quiet_results(node: Node, editor: Editor) -> bool:
    """A denoiser's last step, its input times a mask, stays float if int16 would lose the samples
    that the mask makes quiet. The result then has the input's range of levels."""
    results = [observer_at(x) for x in node.users] if is_integer(node) else []
    if not any(x and x.dtype == torch.int16 and _is_quiet(x, node) for x in results):
        return False
    paths = [reached([x], lambda y: sources_of(y) if is_move(y) else []) for x in sources_of(node)]
    signals = [path for path in paths if all(is_move(x) or is_input(x) for x in path)]
    if len(paths) != 2 or not signals or node in before_layers(editor.graph):
        return False
    ops = filter(is_integer, reached([node], users_of).union(*signals))
    return unround(editor, set(ops), WIDE_RANGE, "keep_quiet_results")


@rewrite(optional=True)
def keep_given_integers(node: Node, editor: Editor) -> bool:
    """PCM and pixels keep their own integers, so that they are not rounded a second time."""
    if "given" not in editor.memory:
        editor.memory["given"] = _given_integers(editor.graph)
    kinds = editor.memory["given"].pop(observer := observer_at(node), {None})
    if observer is None or len(kinds) != 1 or None in kinds:
        return False
    ((dtype, step),) = kinds
    if _HOLDERS[dtype][0] == observer.dtype:
        observer.fix(step, _HOLDERS[dtype][1])
    return _HOLDERS[dtype][0] == observer.dtype


def _given_integers(graph: Graph) -> dict[RangeObserver, set[tuple[torch.dtype, float] | None]]:
    """What each observer sees: integers of a type times a step, or None for any other values."""
    kinds: dict[Node, set[tuple[torch.dtype, float] | None]] = {}
    found = defaultdict[RangeObserver, set[tuple[torch.dtype, float] | None]](set)
    for node in graph.nodes:
        operands = [kinds[each] for each in node.all_input_nodes]
        is_cast = node.op == "call_function" and op_name(node) in _CASTS
        if is_cast and (dtype := value_of(node.all_input_nodes[0]).dtype) in _HOLDERS:
            kinds[node] = {(dtype, 1.0)}
        elif is_state(node) and not node.args:
            # Its writes pass the same observer.
            kinds[node] = {None} if attribute(node).initial.any() else set()
        elif not any(each - {None} or not each for each in operands):
            kinds[node] = {None}
        elif factor := scaled_by(node):
            kinds[node] = {kind and (kind[0], kind[1] * factor) for kind in operands[0] or {None}}
        else:
            kinds[node] = set().union(*operands) if observer_at(node) or _copies(node) else {None}
        if observer := observer_at(node):
            found[observer] |= kinds[node]
    return found


def _copies(node: Node) -> bool:
    pattern = find_pattern(node)
    return (
        isinstance(pattern, Pattern) and pattern.op.moves_data and pattern.op.copies(pattern.call)
    )
