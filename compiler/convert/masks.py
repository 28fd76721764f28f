"""Masks such as -100 or -1000. Unlike minus infinity, only calibration tells them from data."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.ops.softmax import added_by_masks, masked_softmax
from stagewise.compiler.annotate.sensitive import observed
from stagewise.compiler.convert.probe import probe
from stagewise.compiler.convert.unrounding import (
    before_layers,
    is_integer,
    is_layer,
    observer_at,
    reached,
    unround,
    users_of,
)
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.nodes import aten, call_of, calls, is_float, is_static, readers
from stagewise.compiler.graph.rewrite import Editor, rewrite

_REASON = "it carries a mask, whose values would take the range from the others"
#: A mask's value is at least this far from zero.
_LEAST_MASK = 30.0
#: How far under zero the scores of a softmax matter at least.
_DEPTH = 12.0
_CALLS = 8


def softmax_floor(softmax: Node, editor: Editor) -> float:
    """A score under this has no weight in any row, however much lower it is."""
    if "rows" not in editor.memory:
        nodes = [x for x in editor.graph.nodes if editor.settings and _reaches_deep(x)]
        rows = editor.memory["rows"] = {x: list[Tensor]() for x in nodes}
        wanted = {x for node in nodes for x in node.all_input_nodes}
        for values in probe(editor.module, editor.settings, wanted, _CALLS) if nodes else ():
            for node in nodes:
                rows[node].append(_floors(node, values))
    floors = torch.cat([torch.empty(0), *editor.memory["rows"].get(softmax, ())])
    if not len(floors):
        return -math.inf
    # Unseen rows may peak lower than those that were seen.
    doubt = (floors.max() - floors.min()) / 2
    return float(floors.min() - doubt) / call_of(softmax).args.get("scale", 1)


def _reaches_deep(node: Node) -> bool:
    if not calls(node, aten.softmax.int, masked_softmax) or not is_integer(node):
        return False
    scores = observer_at(node.all_input_nodes[0])
    low, high = (end * call_of(node).args.get("scale", 1) for end in scores.ends)  # type: ignore[union-attr]
    return bool(high - low > 2 * (high + _DEPTH))


def _floors(softmax: Node, values: dict[Node, Any]) -> Tensor:
    """For each row, the scaled score under which all its scores together weigh under half a step.
    A row that is all one value stays so when it is clipped."""
    given = call_of(softmax).args
    x = values[softmax.all_input_nodes[0]] * given.get("scale", 1)
    added = added_by_masks(x, values.get(given.get("mask")), given.get("causal", False))  # type: ignore[arg-type]
    peaks = (x + (added - added.amax(-1, keepdim=True))).amax(-1)
    (result,) = readers(softmax)
    step = observer.step if (observer := observer_at(result)) else 2.0**-24
    is_telling = peaks.isfinite() & (x.amax(-1) > x.amin(-1))
    return peaks[is_telling] - math.log(2 * x.shape[-1] / step)


@rewrite("output", optional=True)
def keep_masked_results(node: Node, editor: Editor) -> bool:
    """Past the last layer, values that still have a mask among them stay float, as logits that are
    returned or that a log-softmax reads."""
    masked = {x for x in editor.graph.nodes if _has_mask(x) and not is_layer(observed(x))}
    if masked:
        masked -= before_layers(editor.graph)
    if not masked:
        return False
    starts = [x for x in editor.graph.nodes if _brings_mask(x, masked)]
    carriers = reached(starts, lambda x: [] if is_layer(x) else users_of(x))
    masked = {x for x in masked if observed(x) in carriers and not _is_only_mask(x)}
    near = {x for each in masked for x in (observed(each), *users_of(each))}
    ops = {x for x in near if is_integer(x) and not is_layer(x)}
    if ops:
        unround(editor, ops, _REASON, "keep_masked_results")
    return bool(ops)


def _has_mask(node: Node) -> bool:
    """Whether most of its range is an empty gap under the other values."""
    observer = observer_at(node)
    if observer is None or observer.dtype != torch.int8 or observer.ends[0] > -_LEAST_MASK:
        return False
    low, high = observer.ends
    below, above = observer.widest_gap()
    return below < -_LEAST_MASK and 4 * (high - min(above, 0)) < high - low and above > below / 2


def _is_only_mask(node: Node) -> bool:
    """Zero and one other value are exact in integers."""
    observer = observer_at(node)
    return bool(observer and observer.widest_gap()[1] > observer.ends[1] - observer.step)


def _brings_mask(node: Node, masked: set[Node]) -> bool:
    if node.op == "placeholder":
        return not masked.isdisjoint(node.users)
    if node.op != "call_function" or is_layer(node) or not is_float(node):
        return False
    constants = (
        evaluate(observed(x)) if isinstance(x, Node) else x
        for x in node.args
        if isinstance(x, int | float) or (is_float(x) and is_static(x))
    )
    return any(bool((torch.as_tensor(x).float().abs() >= _LEAST_MASK).any()) for x in constants)
