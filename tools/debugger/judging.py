"""A program's score, as `report.sqnr` judges it, and advice that has been tried."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from stagewise.backends import Program
from stagewise.backends.support.torch_private import pytree
from stagewise.backends.targets import resolve_target
from stagewise.compiler import Converted, Decomposed, Fused, Quantizer, advice
from stagewise.compiler.accuracy import reservoir
from stagewise.compiler.accuracy.reservoir import Window
from stagewise.compiler.accuracy.scores import Scorer
from stagewise.compiler.advice.spelling import PYTHON, Spelling
from stagewise.compiler.annotate.given import own_scheme
from stagewise.compiler.graph.quantized import rounds_activations
from stagewise.compiler.widening import Search
from stagewise.compiler.widening.trials import Trial, builder
from stagewise.tools.debugger.comparing import float_outputs
from stagewise.tools.debugger.unrounded import unrounded
from stagewise.tools.samples import Call, as_real


class _ProgramReplay:
    """For windows that follow one another from the first call, on the real kernels."""

    def __init__(self, program: Program) -> None:
        self._program = Program(program.buffer)

    def calls(self, windows: Iterable[Window]) -> Iterator[tuple[Window, reservoir.Call]]:
        for window in sorted(windows, key=lambda window: window.start):
            yield from ((window, call) for call in window.calls)

    def outputs(self, call: reservoir.Call) -> list[Tensor]:
        args, kwargs = self._program.signature.scatter(call.inputs)
        leaves = pytree.tree_leaves(self._program(*args, **kwargs))
        return as_real(self._program.outputs, [x for x in leaves if isinstance(x, Tensor)])


def judged(
    decomposed: Decomposed, converted: Converted, fused: Fused, program: Program, calls: Any
) -> Trial:
    """The result as it scores on all of `calls`, or if that is None on the calibration samples.
    A model that came quantized is held against the float one that it stands for."""
    if calls is not None:
        reference = float_outputs(*unrounded(decomposed), calls)
        scorer = Scorer(_ProgramReplay(program), reference)
        fused = replace(fused, scorer=scorer, score=scorer.worst())
    return Trial(converted, fused, [])


@dataclass(frozen=True)
class Remedy:
    """What mends a score under the floor, as far as a try has shown."""

    #: What to do, if it is no change of quantizer.
    text: str = ""
    #: The best quantizer that was found, and what the try reached.
    quantizer: Quantizer | None = None
    sqnr: float | None = None

    def describe(self, floor: float, spell: Spelling = PYTHON) -> str:
        if self.quantizer is None or self.sqnr is None:
            return self.text
        # `min_sqnr` may judge on other samples, so the quantizer is always spelt out.
        return advice.remedy(self.quantizer, self.sqnr, floor, "", spell, spelt=True)


@dataclass(frozen=True)
class Adviser:
    decomposed: Decomposed
    calibration: Any
    #: The calls that are judged, if they are not the calibration's.
    samples: Sequence[Call] | None
    target: str
    skip: Collection[str]
    allows_float: bool

    def remedy(self, first: Trial, floor: float, is_clipped: bool) -> Remedy:
        if rounds_activations(self.decomposed.module.graph):
            return Remedy(advice.CAME_QUANTIZED)
        samples = [*map(self.decomposed.signature.as_keywords, self.samples or ())]
        reference = first.scorer.reference if samples else None
        if samples and is_clipped:
            data = [*(self.calibration or ()), *samples]
            found = builder(self.decomposed, data, self.skip, reference)(first.quantizer)
            if found.least_sqnr(floor) >= floor:
                text = "Add data like these samples to the calibration. With them it reaches"
                return Remedy(f"{text} {found.sqnr:.1f} dB.", None, found.sqnr)
        if self.calibration is None:
            return Remedy("Give calibration samples: no remedy can be tried without them.")
        build = builder(self.decomposed, self.calibration, self.skip, reference)
        if not isinstance(first.quantizer, Quantizer):
            first = build(Quantizer(own_scheme(self.decomposed.module.graph)))
        search = Search(
            self.decomposed, build, resolve_target(self.target).costs, self.allows_float
        )
        found = first if first.least_sqnr(floor) >= floor else search.for_sqnr(first, floor)
        return Remedy("", found.quantizer, found.least_sqnr(floor))
