"""Results whose parts or channels are of unlike size. One scale would lose the small ones."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.values import GAINS_PER_OCTAVE
from stagewise.backends.ops.declaration import Role
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.sensitive import observed, sources_of
from stagewise.compiler.convert.layers import Layer
from stagewise.compiler.convert.unrounding import (
    before_layers,
    converts,
    is_absorbed,
    is_affine,
    is_finer,
    is_integer,
    is_move,
    observe,
    observer_at,
    pattern_at,
    reached,
    unround_boundary,
    users_of,
)
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, attribute, calls, is_static, readers
from stagewise.compiler.graph.origin import origin_of, set_origin
from stagewise.compiler.graph.patterns import WEIGHTED
from stagewise.compiler.graph.rewrite import Editor, rewrite
from stagewise.compiler.graph.state import is_state

_REASON = "it reads values of such unlike sizes that one scale cannot hold them"
#: A part whose RMS level is fewer steps than this has under 28 dB...
_LEAST_RMS_STEPS = 7.25
#: ...and so has a channel whose peak is fewer than this.
_LEAST_PEAK_STEPS = 16
_MOST_GAIN = 2.0**20


@rewrite(aten.cat.default, aten.index_copy.default, optional=True)
def keep_part_scales(node: Node, editor: Editor) -> bool:
    """Parts of unlike size are joined in float, if the result is returned or taken apart."""
    if not is_integer(node) or (pattern := pattern_at(node)) is None:
        return False
    parts = list(pattern.operands(Role.SHARED))
    if not any(map(_is_coarse, parts)):
        return False
    after = _carrying(node, editor)
    if not _is_kept_apart(after):
        return False
    unround_boundary(editor, after, _REASON, "keep_part_scales")
    return True


def _is_coarse(part: Node) -> bool:
    shared, call = attribute(part), meta(part).call
    is_small = 0 < shared.level(call) < _LEAST_RMS_STEPS * shared.step
    return is_small and is_finer(part) and not is_state(observed(part))


def _carrying(start: Node, editor: Editor) -> set[Node]:
    """It and the ops after it that pass its values on: moves, and past the last layer a
    gain, an offset or a clamp on the whole of it."""
    if "inner" not in editor.memory:
        editor.memory["inner"] = before_layers(editor.graph)
    whole, found = {start}, {start}
    for node in sorted(reached([start], users_of)):
        sources = sources_of(node)
        keeps_whole = not whole.isdisjoint(sources) and not calls(node, aten.slice.Tensor)
        is_last = keeps_whole and converts(node) and node not in editor.memory["inner"]
        if (is_move(node) and not found.isdisjoint(sources)) or is_last:
            found.add(node)
            whole |= {node} if keeps_whole else set()
    return found


def _is_kept_apart(nodes: set[Node]) -> bool:
    """Whether some reader would get the small values with finer steps."""
    for node in (x for each in nodes for x in readers(each) if x not in nodes):
        others = [x for x in (users_of(node) if observer_at(node) else [node]) if x not in nodes]
        if any(is_finer(node) or not is_integer(x) for x in others if not is_state(x)):
            return True
    return False


@rewrite(aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor, optional=True)
def denormalize_after_dequantizing(node: Node, editor: Editor) -> bool:
    """`y * std + mean` on the way to an output is float if it makes the channels unlike, or
    takes them far from zero."""
    if not is_affine(node) or not is_integer(node) or is_absorbed(node):
        return False
    chain = [node]
    while len(users := users_of(chain[-1])) == 1 and is_affine(users[0]) and is_integer(users[0]):
        chain += users
    if not observer_at(first := next(x for x in node.all_input_nodes if not is_static(x))):
        return False
    low, high = attribute(first).extents.get(meta(first).call, (0.0, 0.0))
    size = swing = torch.tensor(max(-low, high))
    is_lost = False
    for each in chain:
        constant: Any = next(x for x in each.args if is_static(x))
        constant = evaluate(observed(constant)) if isinstance(constant, Node) else constant
        if sum(n > 1 for n in torch.as_tensor(constant).shape) > 1:
            return False
        is_product = calls(each, aten.mul.Tensor, aten.div.Tensor)
        power = -1 if calls(each, aten.div.Tensor) else 1
        size = size * abs(constant) ** power if is_product else size + abs(constant)
        swing = swing * abs(constant) ** power if is_product else swing
        for observer in filter(None, map(observer_at, each.users)):
            is_lost |= _has_small(size, observer.step)
            # An offset can leave what varies as few steps.
            is_lost |= not is_product and 0 < float(swing.max()) < _LEAST_PEAK_STEPS * observer.step
    if not is_lost:
        return False
    after = {*chain, *_carrying(chain[-1], editor)}
    if node in editor.memory["inner"] or not _is_kept_apart(after):
        return False
    unround_boundary(editor, after, _REASON, "denormalize_after_dequantizing")
    return True


def _has_small(sizes: Tensor, step: float) -> bool:
    sizes = sizes[sizes > 0]
    least = min(_LEAST_PEAK_STEPS * step, float(sizes.max()) / 8) if sizes.numel() else 0
    return bool((sizes < least).any())


@rewrite(*WEIGHTED, optional=True)
def scale_output_channels(node: Node, editor: Editor) -> bool:
    """A last layer's small channels grow to fill the range, and shrink as they are dequantized."""
    last = node
    while len(users := readers(last)) == 1 and calls(users[0], aten.relu.default):
        last = users[0]
    shared = observer_at(users[0]) if len(users) == 1 else None
    if shared is None or not shared.described:
        return False
    if "inner" not in editor.memory:
        editor.memory["inner"] = before_layers(editor.graph)
    if node in editor.memory["inner"] or (layer := Layer.at(node)) is None:
        return False
    rounding, axis = users[0], layer.pattern.channel_axis
    channels = shared.channels(meta(rounding).call, axis)
    given = attribute(layer.x).channels(meta(layer.x).call, axis)
    if channels is None or given is None or not layer.can_rescale:
        return False
    # A channel may be quiet in the samples by chance, but not if its weights are small too.
    weight = layer.by_channel(layer.real_weight)
    powers = (given.squares / given.count).reshape(len(weight), 1, -1, 1)
    expected = 3 * (weight.square() * powers).sum((2, 3)).flatten().sqrt().float()
    seen = channels.low.abs().maximum(channels.high.abs())
    sizes = (seen * (1.05 + 3 / channels.count**0.5)).maximum(expected)
    after = _carrying(last, editor) - {last}
    if not _has_small(sizes * (seen > 0), shared.step) or not _is_kept_apart({last, *after}):
        return False

    peak = float(seen.max())
    gains = (peak / sizes).clamp(1, _MOST_GAIN).nan_to_num(1)
    gains = torch.exp2((gains.log2() * GAINS_PER_OCTAVE).floor() / GAINS_PER_OCTAVE)
    layer.set_weight(editor, (layer.real_weight.movedim(0, -1) * gains).movedim(-1, 0))
    layer.change_bias(editor, gains)
    for each in dict.fromkeys((node, last)):
        set_origin(each, replace(origin_of(each), gains=(axis, tuple(gains.tolist()))))
    editor.visit(rounding)
    reach = float((sizes * gains).max().clamp(max=1.5 * peak))
    own = observe(
        editor, last, RangeObserver(shared.dtype).spanning(-reach * (last is node), reach)
    )
    restored = editor.call(aten.mul.Tensor, own, (1 / gains).reshape(-1, *[1] * (-1 - axis)))
    meta(restored).is_added = True
    rounding.replace_input_with(last, restored)
    set_origin(rounding, origin_of(restored))
    unround_boundary(editor, {restored, *after}, _REASON, "scale_output_channels")
    return True
