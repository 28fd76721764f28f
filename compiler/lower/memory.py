"""The memory plan: an offset in one arena for each tensor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from stagewise.backends.alignment import round_up

#: Orders that start near the peak are tried for this many blocks.
_PEAKS, _AFTER_PEAK = 4, 4


@dataclass(frozen=True)
class Block:
    """A tensor that is live from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int
    alignment: int = 1
    #: The blocks, by index, that it may overlap if it starts at least so many bytes before them.
    leads: Mapping[int, int] = field(default_factory=dict)

    def meets(self, other: "Block") -> bool:
        return self.first <= other.last and other.first <= self.last


def plan(blocks: Sequence[Block]) -> list[int]:
    """Offsets at which no live byte is overwritten: the best of a few greedy orders."""
    neighbours = _neighbours(blocks)
    plans = (_place(blocks, neighbours, order) for order in _orders(blocks))
    return min(plans, key=lambda offsets: extent(blocks, offsets))


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((at + block.size for block, at in zip(blocks, offsets, strict=True)), default=0)


def _orders(blocks: Sequence[Block]) -> Iterator[list[int]]:
    indices = range(len(blocks))
    by_time = sorted(indices, key=lambda each: blocks[each].first)
    by_size = sorted(indices, key=lambda each: -blocks[each].size)
    yield by_size
    yield sorted(indices, key=lambda n: -blocks[n].size * (blocks[n].last - blocks[n].first + 1))
    yield by_time
    if not any(block.leads for block in blocks):
        return
    # A result lies below the input that it overlaps, so a chain of overlaps is placed from its end.
    # Scratch, which lives for one step, fills the gaps afterwards.
    tensors = [n for n in by_time if blocks[n].first < blocks[n].last]
    scratch = [n for n in by_size if blocks[n].first == blocks[n].last]
    largest = sorted(range(len(tensors)), key=lambda at: (-blocks[tensors[at]].size, -at))[:_PEAKS]
    ends = {min(at + ahead, len(tensors) - 1) for at in largest for ahead in range(_AFTER_PEAK)}
    for end in sorted(ends):
        order = tensors[end::-1] + tensors[end + 1 :]
        yield order + scratch
        yield scratch + order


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
    blocks: Sequence[Block], neighbours: Sequence[Sequence[int]], order: Sequence[int]
) -> list[int]:
    def reach(lower: int, upper: int) -> int:
        return min(blocks[lower].leads.get(upper, blocks[lower].size), blocks[lower].size)

    offsets: dict[int, int] = {}
    for index in order:
        at, alignment = 0, blocks[index].alignment
        # Each placed neighbour rules out the offsets strictly between two bounds.
        for low, high in sorted(
            (offsets[n] - reach(index, n), offsets[n] + reach(n, index))
            for n in neighbours[index]
            if n in offsets
        ):
            if at <= low:
                break
            at = max(at, round_up(high, alignment))
        offsets[index] = at
    return [offsets[index] for index in range(len(blocks))]


def loads(blocks: Sequence[Block]) -> list[int]:
    """For each block, the bytes that are live when it is first written."""
    totals = []
    for block, others in zip(blocks, _neighbours(blocks), strict=True):
        live = block.size + sum(blocks[n].size for n in others if blocks[n].first <= block.first)
        shared = (min(block.size - lead, blocks[n].size) for n, lead in block.leads.items())
        totals.append(live - max([0, *shared]))
    return totals
