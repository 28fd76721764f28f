"""One model, compiled again and again with other quantizers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import torch

from stagewise.backends.format.signature import Signature
from stagewise.backends.support.errors import holding_warnings
from stagewise.compiler.accuracy.reference import Reference
from stagewise.compiler.accuracy.scores import FLOOR, LIMIT, Finding, Scorer, worst_of
from stagewise.compiler.annotate import annotate
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.annotate.samples import as_samples, calls_for
from stagewise.compiler.convert import Converted, convert
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.fuse import Fused, fuse

#: Of data that can be read only once, this many bytes stay in memory, and this many are kept.
_IN_MEMORY, _KEPT = 1 << 24, 1 << 30


@dataclass(frozen=True, eq=False)
class Trial:
    """A result that has been scored."""

    converted: Converted
    fused: Fused
    #: Those of its compile, which have not been given.
    warnings: list[str]

    @property
    def quantizer(self) -> Any:
        return self.fused.quantizer

    @property
    def scorer(self) -> Scorer:
        assert self.fused.scorer is not None
        return self.fused.scorer

    @cached_property
    def findings(self) -> list[Finding]:
        return self.scorer.findings()

    @property
    def sqnr(self) -> float:
        """The report's."""
        return self.fused.score.sqnr if self.fused.score else LIMIT

    def least_sqnr(self, floor: float) -> float:
        """The report's figure, or near the floor that on more calls, if it is lower."""
        score = self.scorer.worst(floor) if self.fused.scorer and floor > FLOOR else None
        return min(self.sqnr, score.sqnr if score else LIMIT)

    @property
    def worst(self) -> Finding | None:
        return worst_of(self.findings)


def builder(
    decomposed: Decomposed,
    calibration: Any,
    skip: Collection[str],
    reference: Reference | None = None,
) -> Callable[[Quantizer], Trial]:
    """Each trial is what the user would get from its quantizer. It is scored on `reference`, or
    else as any result is."""

    def build(quantizer: Quantizer) -> Trial:
        with holding_warnings() as held:
            annotated = annotate(decomposed, quantizer, skip=skip)
            if calibration is not None:
                annotated.calibrate(calibration)
            converted = convert(annotated, skip=skip)
            converted = replace(converted, reference=reference or converted.reference)
            fused = fuse(converted, skip=skip)
        return Trial(converted, fused, held)

    return build


def rereadable(calibration: Any, signature: Signature) -> Any:
    """A generator can be read only once, and a loader may give other samples each time."""
    is_fixed = calibration is None or isinstance(as_samples(calibration), Sequence)
    return calibration if is_fixed else _Spool(calibration, signature)


class _Spool:
    """The first pass writes the samples to a temporary file for the later ones."""

    def __init__(self, samples: Iterable[Any], signature: Signature) -> None:
        self._file, self._calls = SpooledTemporaryFile(_IN_MEMORY), 0  # noqa: SIM115
        self._samples, self._signature = enumerate(samples), signature

    def __del__(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._calls):
            tensors = [torch.from_numpy(np.load(self._file)) for _ in self._signature.inputs]
            yield self._signature.as_keywords(tensors)
        for index, sample in self._samples:
            fits = self._file.tell() < _KEPT
            for tensors in calls_for(self._signature, sample, index) if fits else ():
                for x in tensors:
                    np.save(self._file, x.numpy(force=True))
                self._calls += 1
            yield sample
