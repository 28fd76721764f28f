"""Each output against the float model's: part by part, and on the quieter samples by themselves."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from stagewise.backends.ops.softmax import MASKED
from stagewise.backends.support.progress import progress
from stagewise.compiler.accuracy.reference import LEAST_SHARE, Reference, Selection
from stagewise.compiler.accuracy.reservoir import Call, Level, Window

#: A result under this many dB is widened, or gets a warning.
FLOOR = 20.0
#: A quick score that is not this many dB over the floor is taken again, on more calls.
DOUBTFUL = 3
#: Scores are held within this, which is past float32's precision, since JSON has no infinity.
LIMIT = 150.0
#: Fewer values than this are too few to judge by themselves.
_FEW = 8


@dataclass(frozen=True)
class Score:
    sqnr: float
    #: Such as "output 0", and which samples if not all of them.
    subject: str
    samples: str = ""
    #: For an output that is judged by agreement, the share of its values that agree.
    agreement: float | None = None

    def __str__(self) -> str:
        figure = f"has an SQNR of {self.sqnr:.1f} dB against the float model"
        if self.agreement is not None:
            figure = (
                f"agrees with the float model in {100 * self.agreement:.1f} % of its values, "
                f"which counts as {self.sqnr:.1f} dB"
            )
        return f"{self.subject} {figure}, on {self.samples or 'the calibration samples'}"


class Scope(NamedTuple):
    """Values that are judged together."""

    output: int
    part: int
    #: None for all samples, or else the loudest of the quiet levels that count.
    level: Level | None


@dataclass(frozen=True)
class Finding:
    scope: Scope
    #: Not rounded.
    score: Score
    #: The standard error of the score, in dB, from how it differs between windows.
    doubt: float

    @property
    def sqnr(self) -> float:
        return self.score.sqnr

    @property
    def noise(self) -> float:
        """As a share of the signal."""
        return 10 ** (-self.sqnr / 10)


class Runner(Protocol):
    def calls(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Call]]: ...

    def outputs(self, call: Call) -> list[Tensor]: ...


#: For all samples or those of one level: for each part, its count, signal and noise.
_Sums = dict[Level | None, Tensor]


class Scorer:
    """Judges one model. It runs each window once."""

    def __init__(self, runner: Runner, reference: Reference) -> None:
        self._runner, self.reference = runner, reference
        self._commonest = [
            _commonest(reference.thorough, index) if parts[0].is_discrete else None
            for index, parts in enumerate(reference.parts)
        ]
        self._sums: dict[Window, list[_Sums]] = {}

    def worst(self, floor: float = FLOOR) -> Score | None:
        """The report's figure. None if no output has any value."""
        for selection in (self.reference.quick, self.reference.thorough):
            worst = worst_of(self.findings(selection))
            if worst is None or worst.sqnr >= floor + DOUBTFUL:
                break
        return replace(worst.score, sqnr=round(worst.sqnr, 1)) if worst else None

    def findings(self, selection: Selection | None = None) -> list[Finding]:
        selection = selection or self.reference.thorough
        new = set(selection.windows) - self._sums.keys()
        count = sum(len(window.calls) for window in new)
        calls = progress(self._runner.calls(new), "scoring", "call", count) if new else ()
        for window, call in calls:
            sums = self._sums.setdefault(window, [{} for _ in call.outputs])
            self._add(sums, call, self._runner.outputs(call))
        typical, found = set(selection.typical), list[Finding]()
        for index in range(len(self.reference.parts)):
            by_level = defaultdict[Level | None, list[Tensor]](list)
            for window in selection.windows:
                for level, each in self._sums[window][index].items():
                    by_level[level] += [each] * bool(level or window in typical)
            stacked = {level: torch.stack(each, 1) for level, each in by_level.items() if each}
            found += _judge(self.reference, index, stacked) if None in stacked else ()
        return found

    def noise(self, window: Window, scope: Scope) -> float:
        """The squared error that a window, which has been run, adds to a scope."""
        top = scope.level
        return sum(
            float(each[scope.part, 2])
            for level, each in self._sums[window][scope.output].items()
            if level == top or (level and top and level[0] == top[0] and level < top)
        )

    def _add(self, sums: Sequence[_Sums], call: Call, outputs: Sequence[Tensor]) -> None:
        reference = self.reference
        triples = zip(call.outputs, outputs, reference.labels[id(call)], strict=True)
        for index, (expected, actual, labels) in enumerate(triples):
            if not expected.numel():
                continue
            if (info := reference.signature.outputs[index]).affine:
                expected, actual = info.dequantize(expected), info.dequantize(actual)
            terms = _terms(expected, actual, self._commonest[index])
            rows = _by_row_and_part(terms, labels, len(reference.parts[index]))
            picked: list[tuple[Level | None, Tensor]] = [(None, rows.sum(0))]
            for position in call.bands:
                pairs = zip(_row_bands(call, position, len(rows)), rows, strict=True)
                picked += [
                    ((position, band), row)
                    for band, row in pairs
                    if band is not None and (position, band) in reference.quiet_shares
                ]
            for level, row in picked:
                sums[index][level] = sums[index].get(level, 0) + row


def worst_of(findings: Iterable[Finding]) -> Finding | None:
    return min(findings, key=lambda finding: finding.sqnr, default=None)


def members(reference: Reference, scope: Scope, call: Call) -> Tensor:
    """Which values of a call's output are in the scope."""
    output, labels = call.outputs[scope.output], reference.labels[id(call)][scope.output]
    found = torch.ones_like(output, dtype=torch.bool) if labels is None else labels == scope.part
    if scope.level is None:
        return found
    (position, top), rows = scope.level, len(output) if output.dim() else 1
    bands = _row_bands(call, position, rows) if position in call.bands else [None] * rows
    is_quiet = torch.tensor([band is not None and band <= top for band in bands], dtype=torch.bool)
    return found & is_quiet.reshape(output.shape[:1] + (1,) * (output.dim() - 1))


def _row_bands(call: Call, position: int, rows: int) -> Sequence[int | None]:
    """An input's level for each row of an output. Unless they are its batch, the loudest counts."""
    bands = call.bands[position]
    if len(bands) == rows:
        return bands
    return [max((band for band in bands if band is not None), default=None)] * rows


def _commonest(selection: Selection, index: int) -> Tensor:
    values = [call.outputs[index].flatten() for x in selection.windows for call in x.calls]
    distinct, counts = torch.cat(values).long().unique(return_counts=True)
    return distinct[counts.argmax()] if len(counts) else torch.zeros(())


def _terms(expected: Tensor, actual: Tensor, commonest: Tensor | None) -> Tensor:
    """For each value, on a new last axis: whether it counts, its signal and its noise."""
    if expected.is_complex():
        expected, actual = torch.view_as_real(expected), torch.view_as_real(actual)
    if expected.shape != actual.shape:
        actual = torch.full(expected.shape, math.nan)
    if commonest is not None:
        terms = torch.ones_like(expected), expected != commonest, expected != actual
        return torch.stack([x.double() for x in terms], -1)
    expected, actual = expected.double(), actual.double()
    # A mask that both have would outweigh the data. Where the model gives NaN, anything will do.
    is_kept = actual.isclose(expected, 1e-4) | (expected.isneginf() & (actual <= MASKED))
    counts = ~(expected.isnan() | (is_kept & ((expected <= MASKED) | expected.isinf())))
    noise = (actual - expected).square().nan_to_num(math.inf, math.inf)
    signal = expected.square().nan_to_num(0, 0)
    return torch.stack((counts.double(), signal.where(counts, 0), noise.where(counts, 0)), -1)


def _by_row_and_part(terms: Tensor, labels: Tensor | None, parts: int) -> Tensor:
    rows = terms.reshape(len(terms) if terms.dim() > 1 else 1, -1, 3)
    if labels is None:
        return rows.sum(1, keepdim=True)
    index = labels.long().reshape(len(rows), -1, 1)
    index = index.repeat_interleave(rows.shape[1] // index.shape[1], 1).expand(rows.shape)
    return rows.new_zeros(len(rows), parts, 3).scatter_add_(1, index, rows)


def _judge(reference: Reference, index: int, sums: _Sums) -> Iterator[Finding]:
    """Each of `sums` has, for each part, a row for each window."""
    whole = sums[None].sum((0, 1)).tolist()
    output = f"output {reference.signature.outputs[index].name.removeprefix('output_')}"
    parts = reference.parts[index]
    for number, part in enumerate(parts):
        subject = output
        if part.source:
            subject = f"part {number + 1} of {len(parts)} of {output}, from {part.source},"
        count, signal, _ = sums[None][number].sum(0).tolist()
        if not count:
            continue
        # What should be all zeros is judged beside the rest of its output, or else beside 1.
        power = signal / count or whole[1] / whole[0] or 1
        own = {level: each[number] for level, each in sums.items() if level}
        for level, samples, rows in ((None, "", sums[None][number]), *_quieter(reference, own)):
            count, signal, noise = rows.sum(0).tolist()
            against = max(signal / count, power if part.is_probability or not signal else 0)
            score = Score(_decibels(against * count, noise), subject, samples)
            if part.is_discrete:
                score = Score(_agreeing(count, signal, noise), subject, samples, 1 - noise / count)
            yield Finding(Scope(index, number, level), score, _doubt(rows))


def _quieter(
    reference: Reference, sums: dict[Level, Tensor]
) -> Iterator[tuple[Level, str, Tensor]]:
    """The rows up to each quiet level. A level weighs as its share of all the samples does."""
    shares = reference.quiet_shares
    for position, top in sorted(shares):
        levels = [x for x in shares if x[0] == position and x[1] <= top]
        counts = {x: n for x in levels if x in sums and (n := float(sums[x][:, 0].sum()))}
        count, share = sum(counts.values()), sum(shares[x] for x in levels)
        if share >= LEAST_SHARE and count >= _FEW and (position, top) in counts:
            rows = torch.cat([sums[x] / n * shares[x] for x, n in counts.items()])
            name = reference.signature.inputs[position].name
            yield (
                (position, top),
                f"the {100 * share:.0f} % of calibration samples where input {name} is quietest",
                rows * (count / rows[:, 0].sum()),
            )


def _doubt(rows: Tensor) -> float:
    """By the delta method, from each window's share of the signal and of the noise."""
    _, signal, noise = (rows / rows.sum(0)).nan_to_num(0, 0, 0).T
    return 10 / math.log(10) * float((noise - signal).norm())


def _agreeing(count: float, uncommon: float, differing: float) -> float:
    # If a tenth of the values differ, that scores the floor. Where most are equal to one value,
    # only the others matter.
    judged = min(count, 4 * uncommon) if uncommon >= _FEW else count
    sqnr = _decibels(judged**2, differing**2)
    # One or two differences may be near ties, which any rounding could flip.
    return max(sqnr, FLOOR) if differing <= 2 and 2 * differing <= count else sqnr


def _decibels(signal: float, noise: float) -> float:
    return min(max(decibels_of(signal, noise), -LIMIT), LIMIT)


def decibels_of(signal: float, noise: float) -> float:
    """The SQNR, from the two energies."""
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf
