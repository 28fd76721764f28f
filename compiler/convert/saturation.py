"""A range need not cover the values that make no difference to what reads them."""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from stagewise.backends.ops.softmax import masked_softmax
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.sensitive import observed
from stagewise.compiler.convert.masks import softmax_floor
from stagewise.compiler.convert.unrounding import (
    is_integer,
    observer_at,
    pattern_at,
    use_observer,
)
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import aten, attribute, call_of, calls, is_static, readers
from stagewise.compiler.graph.rewrite import Editor, rewrite

Bounds = tuple[float, float]

#: The steps must get this many times finer. More is asked where only calibration says that no
#: reader needs the rest, as for what a maximum passes over.
_LEAST_GAIN, _LEAST_SEEN_GAIN = 1.5, 4.0
#: A function is flat where it changes by less than this share of its result's step.
_FLAT = 0.25
_POINTS = 1025


@rewrite("output", optional=True)
def fit_ranges_to_readers(node: Node, editor: Editor) -> bool:
    """From the last value to the first, since a narrowed result is flat where it saturates."""
    calls_of = defaultdict[RangeObserver, list[Node]](list)
    for each in reversed(editor.graph.nodes):
        if (observer := observer_at(each)) and not observer.is_fixed:
            calls_of[observer].append(each)
    narrowed: dict[RangeObserver, Bounds] = {}
    for observer, nodes in calls_of.items():
        found = [each for x in nodes for each in _needs(x, editor, narrowed)]
        if not found or all(is_static(x) for x in nodes):
            continue
        bounds = min(low for (low, _), _ in found), max(high for (_, high), _ in found)
        gain = _LEAST_GAIN if any(is_sure for _, is_sure in found) else _LEAST_SEEN_GAIN
        low, high = observer.ends
        # Choosing a range takes time, so the bounds alone are tried first.
        if (min(high, max(bounds[1], 0)) - max(low, min(bounds[0], 0))) * gain > high - low:
            continue
        if (own := observer.within(*bounds)).step * gain < observer.step and any(bounds):
            use_observer(editor, nodes, own)
            narrowed[own] = bounds
            for each in nodes:
                least, most = observer.reach([meta(each).call])
                meta(observed(each)).needed = (
                    bounds[0] if bounds[0] > least else -math.inf,
                    bounds[1] if bounds[1] < most else math.inf,
                )
    return bool(narrowed)


def _needs(
    node: Node, editor: Editor, narrowed: dict[RangeObserver, Bounds]
) -> Iterator[tuple[Bounds, bool]]:
    """What each reader needs of the values, and whether its function alone shows that."""
    observer = attribute(node)
    seen = observer.reach([meta(node).call])
    functions = _functions_of(node)
    if functions:
        low, high = _varying(node, functions)
        yield (max(low, seen[0]), min(high, seen[1])), True
    for reader in (x for x in readers(node) if x not in functions):
        pattern = pattern_at(reader) if is_integer(reader) else None
        if pattern and pattern.shares and pattern.op.copies(pattern.call):
            continue  # Its result has this observer too.
        low, high = -math.inf, math.inf
        if pattern and calls(reader, aten.softmax.int, masked_softmax) and reader.args[0] is node:
            low = softmax_floor(reader, editor)
        elif pattern and calls(reader, aten.add.Tensor, aten.sub.Tensor):
            low, high = _before_sum(node, reader, narrowed)
        elif pattern and calls(reader, aten.mul.Tensor):
            low, high = _before_product(node, reader, narrowed)
        yield (max(low, seen[0]), min(high, seen[1])), (low, high) != (-math.inf, math.inf)


def _functions_of(start: Node) -> set[Node]:
    """The elementwise ops that depend on this value alone, with the observers among them."""
    found, waiting = {start}, readers(start)
    while waiting:
        node = waiting.pop()
        is_function = torch.Tag.pointwise in getattr(node.target, "tags", ()) and is_integer(node)
        is_ready = node not in found and found.issuperset(node.all_input_nodes)
        if is_ready and (is_function or observer_at(node)):
            found.add(node)
            waiting += readers(node)
    return found - {start}


def _varying(start: Node, functions: set[Node]) -> Bounds:
    """Outside these bounds, no result of the functions changes by a noticeable part of its step."""
    bounds = -math.inf, math.inf
    ends = attribute(start).reach([meta(start).call])
    # The second pass has finer points.
    for _ in range(2):
        points = torch.linspace(max(ends[0], bounds[0]), min(ends[1], bounds[1]), _POINTS)
        # Each end stands for all that lies past it.
        results = _in_steps(start, functions, torch.cat((torch.tensor(ends), points)))
        low, high = (
            ~((results[:, 2:] - results[:, [end]]).abs() <= _FLAT).all(0) for end in range(2)
        )
        if not low.any() or not high.any():
            break
        first, last = int(low.nonzero()[0]) - 1, int(high.nonzero()[-1]) + 1
        bounds = float(points[max(first, 0)]), float(points[min(last, _POINTS - 1)])
    return bounds


def _in_steps(start: Node, functions: set[Node], points: Tensor) -> Tensor:
    """A row for each result that other ops read."""
    values, rows = {start: points}, []
    for node in sorted(functions):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if (observer := observer_at(node)) is None:
            values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
            continue
        values[node] = args[0].clamp(*observer.ends)  # type: ignore[union-attr]
        if not functions.issuperset(readers(node)):
            # A part of a join may get a finer scale yet.
            own = observer.spanning(*observer.reach([meta(node).call]))
            rows.append(values[node] / min(observer.step, own.step))
    return torch.stack(rows or [points * math.inf])


def _before_sum(node: Node, total: Node, narrowed: dict[RangeObserver, Bounds]) -> Bounds:
    """Past these bounds the sum saturates, whatever its other term is."""
    first, second, alpha = call_of(total).args.values()
    results = [narrowed.get(observer_at(x)) for x in readers(total)]  # type: ignore[arg-type]
    other = second if node is first else first
    if len(results) != 1 or not results[0] or not isinstance(other, Node) or not alpha:
        return -math.inf, math.inf
    factor = -alpha if calls(total, aten.sub.Tensor) else alpha
    mine, theirs = (1, factor) if node is first else (factor, 1)
    added = sorted(theirs * end for end in attribute(other).reach([meta(other).call]))
    low, high = sorted(((results[0][0] - added[1]) / mine, (results[0][1] - added[0]) / mine))
    return low, high


def _before_product(node: Node, product: Node, narrowed: dict[RangeObserver, Bounds]) -> Bounds:
    """The same for a product with positive constants."""
    results = [narrowed.get(observer_at(x)) for x in readers(product)]  # type: ignore[arg-type]
    factors = [evaluate(observed(x)) for x in product.all_input_nodes if is_static(x)]
    if len(results) != 1 or not results[0] or not factors or (least := factors[0].min()) <= 0:
        return -math.inf, math.inf
    return min(results[0][0], 0) / float(least), max(results[0][1], 0) / float(least)
