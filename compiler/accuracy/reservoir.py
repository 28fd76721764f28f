"""A bounded sample of the calibration calls, with the float model's outputs.

A stateless model's calls are kept by a hash of their bytes, so neither their order nor their
container changes the sample. A stateful model's are kept in windows of consecutive calls.
"""

import copy
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.accuracy.clipping import is_signal, unmasked
from stagewise.compiler.graph.nodes import attribute
from stagewise.compiler.graph.state import state_nodes

#: Levels are counted in bands of this many dB.
BAND = 5
#: Fewer values than this are small by chance, and have no level.
_LEAST_VALUES = 4
#: Only the first few inputs have their levels taken. Later ones are mostly masks and caches.
_LEVELED_INPUTS = 3
#: A stateful model's window, and the most calls from its start that are kept.
WINDOW, _FIRST_CALLS = 16, 2048
#: A pool holds no more bytes than this, unless it has too few calls.
_POOL_BYTES, _LEAST_CALLS = 4 << 20, 4

#: An input's position, and a band of its RMS level.
Level = tuple[int, int]


@dataclass(frozen=True)
class Call:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    #: For some inputs, the band of each sample in the batch, or None for one that is constant.
    bands: Mapping[int, Sequence[int | None]]
    #: torch's generator before the call, if the model draws from it.
    random_state: Tensor | None


@dataclass(frozen=True, eq=False)
class Window:
    """Consecutive calls, and the model's state before them."""

    start: int
    state: Mapping[str, Tensor]
    calls: Sequence[Call]

    @cached_property
    def bytes(self) -> int:
        tensors = (x for call in self.calls for x in (*call.inputs, *call.outputs))
        return sum(x.nbytes for x in (*tensors, *self.state.values()))


@dataclass(frozen=True)
class Pool:
    """The windows of least priority among those offered."""

    capacity: int
    entries: tuple[tuple[int, Window], ...] = ()
    #: The least priority that did not fit.
    cutoff: float = math.inf

    @property
    def windows(self) -> list[Window]:
        return [window for _, window in self.entries]

    def offered(self, priority: int, window: Window) -> "Pool":
        if priority >= self.cutoff or priority in (known := dict(self.entries)):
            return self
        entries = sorted((known | {priority: window}).items())
        size = calls = 0
        for count, (each, kept) in enumerate(entries):
            size += kept.bytes
            if count == self.capacity or (size > _POOL_BYTES and calls >= _LEAST_CALLS):
                return Pool(self.capacity, tuple(entries[:count]), each)
            calls += len(kept.calls)
        return replace(self, entries=tuple(entries))


class Reservoir:
    def __init__(self, module: GraphModule, *, keeps_all: bool = False) -> None:
        #: Every window, for a measurement on all the data.
        self.all: list[Window] | None = [] if keeps_all else None
        self.has_state = bool(state_nodes(module))
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            for node in module.graph.nodes
        )
        #: A stateful model's first calls, which show an error that builds up.
        self.first = Pool(_FIRST_CALLS // WINDOW * self.has_state)
        self.typical = Pool(8 if self.has_state else 128)
        self.by_level: dict[Level, Pool] = {}
        #: How many samples have each level.
        self.population = Counter[Level]()
        #: The least and the greatest value of each input that is a signal.
        self.ranges: dict[int, tuple[float, float]] = {}
        self.position = 0
        self._open: Window | None = None

    def continued(self) -> "Reservoir":
        """A copy for further calls. It shares the windows, which never change."""
        result = copy.copy(self)
        result.by_level, result.ranges = dict(self.by_level), dict(self.ranges)
        result.population = self.population.copy()
        # Each calibration starts from the initial state, so no window goes on from an earlier one.
        result.position += WINDOW
        return result

    def record(
        self, module: GraphModule, tensors: Sequence[Tensor], run: Callable[[], Any]
    ) -> None:
        """Make one call of `module`, through `run`."""
        inputs = [x.clone() for x in tensors]
        window = self._open or Window(
            self.position, _state_of(module) if self.has_state else {}, ()
        )
        random_state = torch.get_rng_state() if self._draws else None
        outputs = [x.clone() for x in pytree.tree_leaves(run()) if isinstance(x, Tensor)]
        call = Call(inputs, outputs, self._note_levels(inputs), random_state)
        self.position += 1
        self._open = replace(window, calls=(*window.calls, call))
        if len(self._open.calls) == (WINDOW if self.has_state else 1):
            self.close_window()

    def close_window(self) -> None:
        if (window := self._open) is None:
            return
        self._open, priority = None, window.start * self.has_state
        if self.all is not None:
            self.all.append(window)
        for x in (x for call in window.calls for x in call.inputs if x.numel()):
            priority = zlib.crc32(x.flatten().contiguous().view(torch.uint8).numpy().data, priority)
        self.first = self.first.offered(window.start, window)
        self.typical = self.typical.offered(priority, window)
        for index in window.calls[0].bands:
            # A batch stands for its quietest sample, and a window for its median call.
            quietest = (_least(call.bands.get(index, ())) for call in window.calls)
            if bands := sorted(band for band in quietest if band is not None):
                level = index, bands[len(bands) // 2]
                pool = self.by_level.get(level, Pool(2 if self.has_state else 8))
                self.by_level[level] = pool.offered(priority, window)

    def _note_levels(self, inputs: Sequence[Tensor]) -> dict[int, list[int | None]]:
        bands: dict[int, list[int | None]] = {}
        for index, x in enumerate(inputs):
            if not is_signal(x) or not x.numel():
                continue
            x = unmasked(x)
            ends = [*self.ranges.get(index, (0.0,)), *map(float, x.aminmax())]
            self.ranges[index] = min(ends), max(ends)
            if len(bands) < _LEVELED_INPUTS and x.numel() >= _LEAST_VALUES:
                rows = x.reshape(len(x) if x[0].numel() >= _LEAST_VALUES else 1, -1)
                # About its mean, since a signal can be quiet on top of an offset.
                norms = torch.linalg.vector_norm(rows - rows.mean(1, True), dim=1).tolist()
                bands[index] = [_band(norm**2 / rows.shape[1]) for norm in norms]
                self.population.update((index, band) for band in bands[index] if band is not None)
        return bands


def _state_of(module: GraphModule) -> dict[str, Tensor]:
    return {str(read.target): attribute(read).value for read, _ in state_nodes(module)}


def _band(power: float) -> int | None:
    return math.floor(10 * math.log10(power) / BAND) if 0 < power < math.inf else None


def _least(bands: Iterable[int | None]) -> int | None:
    return min((band for band in bands if band is not None), default=None)
