"""Finds the pairs of calls that a host's threads may run as one job, and makes room for them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from executorch.exir import memory as exir_memory
from torch.fx import Graph, Node

from stagewise.backends import memory
from stagewise.backends.ops import OPS
from stagewise.backends.targets.declaration import Target
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import op_name
from stagewise.compiler.graph.rewrite import optional_rewrite

PAIRS = optional_rewrite("pair_layers")
#: What they may add to an arena that has no budget. Small models gain the most.
_SPARE_BYTES = 16384


class Pair(NamedTuple):
    first: Node
    second: Node
    #: The first's place in the graph, and the block of the second's result.
    time: int
    result: int


def spare_bytes(target: Target, ram_budget: int | None, skip: Collection[str]) -> int | None:
    """What pairs may add to the arena, or None if there are to be none."""
    if PAIRS in skip or target.bare_metal or not any(each.has_order for each in target.kernels):
        return None
    return _SPARE_BYTES if ram_budget is None else 0


def find_pairs(graph: Graph, blocks: Mapping[Any, int]) -> Iterator[Pair]:
    """Each is a convolution, and next the only reader of its result, which goes pixel by pixel.
    `blocks` has the index of each planned tensor."""
    calls = [(time, n) for time, n in enumerate(graph.nodes) if n.target is not exir_memory.alloc]
    taken = None
    for (time, first), (_, second) in pairwise(calls):
        is_pair = _is(first, "conv") and list(first.users) == [second] and _is_pointwise(second)
        if is_pair and first is not taken:
            taken = second
            yield Pair(first, second, time, blocks[meta(second).spec])


def _is(node: Node, op: str) -> bool:
    return getattr(node.target, "namespace", None) == "stagewise" and op_name(node) == op


def _is_pointwise(node: Node) -> bool:
    if not _is(node, "conv"):
        return _is(node, "add")
    given: dict[str, Any] = OPS["conv"].kernel.bind(node.args) | node.kwargs
    steps = {*given["kernel"], *given["stride"], *given["input_dilation"]}
    return steps == {1} and {*given["before"], *given["after"]} == {0}


def plan_pairs(
    blocks: Sequence[memory.Block], pairs: Sequence[Pair], spare: int
) -> tuple[list[int], Sequence[Pair]]:
    """Offsets, and the pairs whose result they keep apart from what the first call reads. The
    largest pairs give way until that costs at most `spare` bytes."""
    plain = memory.plan(blocks)
    while pairs:
        longer = list(blocks)
        for *_, time, result in pairs:
            longer[result] = replace(blocks[result], first=min(time, blocks[result].first))
        offsets = memory.plan(longer)
        if memory.extent(blocks, offsets) <= memory.extent(blocks, plain) + spare:
            return offsets, pairs
        largest = max(blocks[each.result].size for each in pairs)
        pairs = [each for each in pairs if 2 * blocks[each.result].size <= largest]
    return plain, pairs
