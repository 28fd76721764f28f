"""The memory plan: an offset in one arena for each tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Block:
    """A tensor that is live from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int

    def meets(self, other: "Block") -> bool:
        return self.first <= other.last and other.first <= self.last


_ORDERS: tuple[Callable[[Block], Any], ...] = (
    lambda block: -block.size,
    lambda block: -block.size * (block.last - block.first + 1),
    lambda block: block.first,
)


def plan(blocks: Sequence[Block]) -> list[int]:
    """Offsets at which no two live blocks overlap: the best of a few greedy orders."""
    neighbours = _neighbours(blocks)
    plans = [_place(blocks, neighbours, order) for order in _ORDERS]
    return min(plans, key=lambda offsets: extent(blocks, offsets))


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((at + block.size for block, at in zip(blocks, offsets, strict=True)), default=0)


def _neighbours(blocks: Sequence[Block]) -> list[list[int]]:
    found: list[list[int]] = [[] for _ in blocks]
    live: list[int] = []
    for index in sorted(range(len(blocks)), key=lambda each: blocks[each].first):
        live = [other for other in live if blocks[other].meets(blocks[index])]
        for other in live:
            found[index].append(other)
            found[other].append(index)
        live.append(index)
    return found


def _place(
    blocks: Sequence[Block], neighbours: Sequence[Sequence[int]], order: Callable[[Block], Any]
) -> list[int]:
    offsets: dict[int, int] = {}
    for index in sorted(range(len(blocks)), key=lambda each: order(blocks[each])):
        at = 0
        for start, other in sorted((offsets[n], n) for n in neighbours[index] if n in offsets):
            if start >= at + blocks[index].size:
                break
            at = max(at, start + blocks[other].size)
        offsets[index] = at
    return [offsets[index] for index in range(len(blocks))]


def loads(blocks: Sequence[Block]) -> list[int]:
    """For each block, the bytes that are live when it is first written."""
    return [
        block.size + sum(blocks[n].size for n in others if blocks[n].first <= block.first)
        for block, others in zip(blocks, _neighbours(blocks), strict=True)
    ]
