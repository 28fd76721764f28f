"""Taking the observers off some ops, so that those compute in float."""

import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import astuple

from torch.fx import Graph, Node

from stagewise.backends.ops import moves_data
from stagewise.backends.ops.declaration import CLAMPS, Role
from stagewise.backends.support.arithmetic import QuantParams
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.sensitive import observed, sources_of
from stagewise.compiler.graph.meta import meta, module_meta, scheme_of
from stagewise.compiler.graph.modules import inputs_of, outputs_of
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    calls,
    is_static,
    is_tensor,
    op_name,
    readers,
)
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.patterns import ACTIVATION_ROLES, WEIGHTED, Pattern, find_pattern
from stagewise.compiler.graph.rewrite import Editor
from stagewise.compiler.graph.state import is_state

_AFFINE = (aten.add.Tensor, aten.sub.Tensor, aten.rsub.Scalar, aten.mul.Tensor, aten.div.Tensor)
#: What is left of a shared scale gets its own when that is this many times finer.
_LEAST_GAIN = 1.5
#: Steps that are this many times finer are worth a conversion.
_FAR_FINER = 4
_DECISIONS = ("argmax", "argmin", "max", "min", "topk", "sort", "lt", "le", "gt", "ge")


def observer_at(node: Node) -> RangeObserver | None:
    is_one = node.op == "call_module" and isinstance(attribute(node), RangeObserver)
    return attribute(node) if is_one else None


def pattern_at(node: Node) -> Pattern | None:
    pattern = find_pattern(node) if node.op == "call_function" else None
    return pattern if isinstance(pattern, Pattern) else None


def is_layer(node: Node) -> bool:
    """An op with weights, or a product of matrices."""
    pattern = pattern_at(node)
    is_heavy = pattern and (pattern.op.macs or any(pattern.operands(Role.WEIGHT)))
    return bool(is_heavy) or calls(node, *WEIGHTED)


def is_affine(node: Node) -> bool:
    """Whether it only adds a constant to its operand, or multiplies it by one."""
    constants = node.args[1:2] if calls(node, aten.div.Tensor) else node.args[:2]
    return calls(node, *_AFFINE) and any(map(is_static, constants)) and len(sources_of(node)) == 1


def converts(node: Node) -> bool:
    """Whether it can be a part of quantizing or dequantizing, which scale, offset and clamp."""
    return is_affine(node) or (calls(node, *CLAMPS) and len(sources_of(node)) == 1)


def is_move(node: Node) -> bool:
    return node.op == "call_function" and moves_data(node.target)


def is_integer(node: Node) -> bool:
    """Whether it will be an integer op, or a part of one."""
    if node.op != "call_function" or meta(node).float_reason or not scheme_of(node).bits:
        return False
    if is_absorbed(node):
        return True
    pattern = pattern_at(node)
    return bool(pattern and all(map(observer_at, pattern.operands(*ACTIVATION_ROLES))))


def is_absorbed(node: Node) -> bool:
    """Whether the integer op before it takes it in, so that no observer lies between them."""
    source = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(source, Node) or (pattern := pattern_at(source)) is None:
        return False
    return (node.target is operator.getitem or bool(pattern_at(node))) and (
        readers(pattern.node) == [node] and is_integer(source)
    )


def users_of(node: Node) -> list[Node]:
    """The readers of its value, past any observers."""
    found = (users_of(x) if observer_at(x) else [x] for x in readers(node))
    return [each for users in found for each in users]


def reached(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The starts too."""
    found, waiting = set[Node](), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += neighbours(node)
    return found


def before_layers(graph: Graph) -> set[Node]:
    """The nodes whose values reach a layer, in this call or through a state."""
    writes = {x.target: x for x in graph.nodes if is_state(x) and x.args}

    def operands(node: Node) -> list[Node]:
        return [writes[node.target]] if is_state(node) and not node.args else node.all_input_nodes

    return reached((x for n in graph.nodes if is_layer(n) for x in n.all_input_nodes), operands)


def unround(editor: Editor, nodes: Collection[Node], reason: str, boundary: str | None) -> bool:
    """These ops, and the states that they hold, become float. `boundary` names the rewrite if it
    may turn the program's inputs and outputs float too. Returns whether anything changed."""
    graph, nodes = editor.graph, set(nodes)
    reason += f", so {boundary} made it float" * bool(boundary and boundary not in reason)
    # An integer op goes whole: with all that it absorbs, or not at all.
    for node in graph.nodes:
        if is_absorbed(node) and node.args[0] in nodes:
            nodes.add(node)
        elif is_absorbed(node):
            nodes.discard(node)
    for node in filter(is_integer, sorted(nodes, reverse=True)):
        meta(node).float_reason = reason
    integer = set(filter(is_integer, graph.nodes))
    states = {x.target for x in nodes if is_state(x)}
    before, touched = _integer_boundary(graph), set[RangeObserver]()

    def is_exact(source: Node) -> bool:
        if source.op == "placeholder":
            return boundary is not None
        return source.target in states if is_state(source) else source not in integer

    for node in [x for x in graph.nodes if observed(x) is x and x not in integer]:
        is_ours = node in nodes or (is_state(node) and node.target in states)
        if not is_ours and (is_state(node) or (node.op == "output" and not boundary)):
            continue
        for operand in node.all_input_nodes:
            source = observed(operand)
            if source is operand or (not is_ours and _decides_on_part(node, operand)):
                continue
            if source in nodes or (is_ours and is_exact(source)):
                touched.add(attribute(operand))
                node.replace_input_with(operand, source)
                editor.erase_unused(operand)
    _separate_ranges(editor, touched)
    if boundary:
        notes = module_meta(editor.module)
        lost = sorted(before.keys() - _integer_boundary(graph).keys())
        earlier = {place: (boundary, *astuple(_qparams(before[place]))) for place in lost}
        notes.float_boundary = {**notes.float_boundary, **earlier}
    return bool(touched)


def unround_boundary(editor: Editor, nodes: Collection[Node], reason: str, name: str) -> None:
    """The same next to an input or an output, where gains and offsets are no float ops."""
    for node in filter(converts, nodes):
        meta(node).converts = True
    unround(editor, nodes, reason, name)


def _decides_on_part(node: Node, operand: Node) -> bool:
    """An argmax or a comparison stays integer on a part that is about to get its own scale."""
    return op_name(node) in _DECISIONS and is_finer(operand)


def is_finer(node: Node) -> bool:
    """Whether what it observes would have far finer steps if it shared its scale with nothing."""
    if (shared := observer_at(node)) is None or shared.is_fixed:
        return False
    return shared.spanning(*shared.reach([meta(node).call])).step * _FAR_FINER < shared.step


def _integer_boundary(graph: Graph) -> dict[str, RangeObserver]:
    ends = {f"input {n}": readers(x) for n, x in enumerate(inputs_of(graph))}
    ends |= {f"output {n}": [x] for n, x in enumerate(filter(is_tensor, outputs_of(graph)))}
    found = {place: {*map(observer_at, nodes)} for place, nodes in ends.items()}
    return {place: one for place, each in found.items() if len(each) == 1 and (one := each.pop())}


def _qparams(observer: RangeObserver) -> QuantParams:
    scale, zero_point = (each.item() for each in observer.calculate_qparams())
    limits = observer.quant_min, observer.quant_max, 8 * observer.dtype.itemsize
    return QuantParams(scale, int(zero_point), *limits)


def sharing(start: Node) -> set[Node]:
    """The calls of an observer that integer ops or a state tie to this one."""

    def linked(node: Node) -> Iterable[Node]:
        for op in (*node.all_input_nodes, *node.users):
            if is_state(op):
                ends = op.graph.find_nodes(op="call_module", target=op.target)
            else:
                ends = [op] if is_integer(op) and (p := pattern_at(op)) and p.shares else []
                ends = [*ends, *(x for end in ends for x in end.users if is_absorbed(x))]
                ends += [op.all_input_nodes[0]] if is_absorbed(op) else []
            for end in ends:
                near = (*end.all_input_nodes, *end.users)
                yield from (x for x in near if observer_at(x) is observer_at(start))

    return reached([start], linked)


def _separate_ranges(editor: Editor, observers: Collection[RangeObserver]) -> None:
    """Values that shared a scale through ops which are now float need not."""
    done = set[Node]()
    for node in editor.graph.nodes:
        shared = observer_at(node)
        if shared is None or shared not in observers or node in done or shared.is_fixed:
            continue
        done |= (group := sharing(node))
        own = shared.spanning(*shared.reach(meta(each).call for each in group))
        if own.step * _LEAST_GAIN < shared.step:
            use_observer(editor, group, own)


def use_observer(editor: Editor, nodes: Iterable[Node], observer: RangeObserver) -> None:
    name = editor.submodule(observer, "own_range")
    for node in nodes:
        node.target = name


def observe(editor: Editor, node: Node, observer: RangeObserver) -> Node:
    rounding = editor.add("call_module", editor.submodule(observer, "own_range"), (node,))
    meta(rounding).val = meta(node).val
    set_origin(rounding, origin_of(node))
    return rounding
