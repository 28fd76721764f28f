"""Scores that are nearly all small, as a detector's are. The rare large ones are what matters, and
other data has larger ones than calibration saw."""

import math

from torch.fx import Node

from stagewise.compiler.convert.unrounding import observer_at, use_observer
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, attribute, readers
from stagewise.compiler.graph.rewrite import Editor, rewrite

#: Scores are rare where the greatest is this many times their RMS level.
_CREST = 5.0
#: The range grows by this times the root of the share of the energy that the greatest holds.
_ROOM = 12.0
#: A tail that asks for less loses less to clipping than it would to coarser steps.
_LEAST_GROWTH = 3.0
#: No range needs to grow past this score.
_SURE = 0.97


@rewrite(aten.sigmoid.default, optional=True)
def leave_room_for_rare_scores(node: Node, editor: Editor) -> bool:
    """If int8 is then too coarse, the score shows it. It cannot show the clipping."""
    rounding = next(filter(observer_at, readers(node)), None)
    if rounding is None or (observer := attribute(rounding)).is_fixed:
        return False
    call = meta(rounding).call
    if not (peak := observer.extents.get(call, (0.0, 0.0))[1]) or observer.is_idle:
        return False
    level, count = observer.level(call), observer.count(call)
    if not 0 < _CREST * level < peak:
        return False
    growth = 1 + _ROOM * peak / (level * math.sqrt(count))
    if growth < _LEAST_GROWTH or (wanted := min(growth * peak, _SURE)) <= observer.ends[1]:
        return False
    _extend(editor, rounding, wanted)
    if observer_at(logits := node.all_input_nodes[0]):
        _extend(editor, logits, math.log(wanted / (1 - wanted)))
    return True


def _extend(editor: Editor, rounding: Node, high: float) -> None:
    """As if calibration had seen such a value, so that no later rewrite gives it up."""
    observer, call = attribute(rounding), meta(rounding).call
    if observer.is_fixed or high <= 0:
        return
    own = observer.spanning(observer.ends[0], max(observer.ends[1], high))
    least, most = observer.extents[call]
    own.extents = observer.extents | {call: (least, max(most, high))}
    use_observer(editor, [x for x in editor.graph.nodes if observer_at(x) is observer], own)
