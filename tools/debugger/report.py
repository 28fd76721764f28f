"""What `debug` found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stagewise.backends import Program
from stagewise.backends.support import files
from stagewise.backends.support.tables import columns
from stagewise.compiler.accuracy.scores import FLOOR, Score
from stagewise.compiler.advice.spelling import PYTHON, Spelling
from stagewise.compiler.graph.quantized import rounds_activations
from stagewise.tools.debugger.contracts import StageMismatch
from stagewise.tools.debugger.judging import Remedy
from stagewise.tools.debugger.measurements import Layer
from stagewise.tools.debugger.page import page
from stagewise.tools.formatting import decibels, json_text

_FIGURES = ("own dB", "effect dB", "so far dB", "clipped", "MACs", "bytes", "µs")

_FIXED = "The model came quantized, so its scales are fixed. Compile the float model to choose."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    layers: list[Layer]
    #: Against the float model, in dB: of the worst output or part of one, as for `report.sqnr`.
    sqnr: float
    #: The first stage that breaks its contract, which is a fault of Stagewise's; or None.
    first_mismatch: StageMismatch | None
    #: Each stage's result, by the stage's name.
    stages: Mapping[str, Any]
    samples: int
    #: What `sqnr` is of.
    score: Score | None = None
    floor: float = FLOOR
    #: Those of the compile.
    warnings: Sequence[str] = ()
    #: For a result under the floor.
    remedy: Remedy | None = None
    #: How advice is put: as Python or as flags.
    spell: Spelling = PYTHON

    @property
    def holds(self) -> bool:
        return round(self.sqnr, 1) >= self.floor

    @property
    def program(self) -> Program:
        return self.stages["serialize"]

    @property
    def worst(self) -> Layer | None:
        """The layer whose own error costs the outputs the most. None if there are no layers."""
        return min(self.layers, key=lambda x: (x.effect_sqnr, x.own_sqnr), default=None)

    def summary(self) -> list[str]:
        lines = [
            f"Output SQNR: {decibels(self.sqnr)} dB against the float model, "
            f"over {self.samples} samples."
        ]
        if self.score and not self.holds:
            lines.append(f"That is under the floor of {self.floor:g} dB: {self.score}.")
        if (worst := self.worst) and worst.effect_sqnr < math.inf:
            share = 10 ** ((self.sqnr - worst.effect_sqnr) / 10)
            lines += [
                f"Worst layer: {worst.name}{f' ({worst.source})' * bool(worst.source)}, with "
                f"{100 * share:.0f} % of the noise. That alone would leave "
                f"{worst.effect_sqnr:.1f} dB.",
                worst.advice(),
            ]
        if self.remedy:
            lines.append(self.remedy.describe(self.floor, self.spell))
        elif rounds_activations(self.stages["decompose"].module.graph):
            lines.append(_FIXED)
        lines += [f"In float: {op}" for op in self.program.report.float_ops[:5]]
        mismatch = self.first_mismatch
        return [*lines, mismatch.describe() if mismatch else "Every stage keeps its contract."]

    def to_json(self) -> str:
        """An SQNR that is not finite is null."""
        return json_text(
            {
                "sqnr": self.sqnr,
                "samples": self.samples,
                "score": self.score and asdict(self.score),
                "floor": self.floor,
                "warnings": list(self.warnings),
                "remedy": self.remedy and self.remedy.describe(self.floor, self.spell),
                "worst": self.worst and self.worst.name,
                "first_mismatch": self.first_mismatch and vars(self.first_mismatch),
                "report": asdict(self.program.report),
                "layers": [asdict(layer) | {"bytes": layer.bytes} for layer in self.layers],
            }
        )

    def html(self, path: files.File) -> None:
        """Write the report as one page that needs no network."""
        text = page(self.layers, self.worst, self.stages, self.summary(), bool(self.first_mismatch))
        files.save(path, text.encode(), "write")

    def __repr__(self) -> str:
        worst = self.worst
        rows: list[tuple[str, ...]] = [("layer", "op", "scheme", *_FIGURES)]
        for x in self.layers:
            figures = (text for _, text in x.figures())
            rows.append((x.name + " <" * (x is worst), x.op, x.scheme, *figures))
        return "\n".join([columns(rows, "lllrrrrrrr"), "", *self.summary()])
