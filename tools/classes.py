"""A classifier's decisions, and how many of them are right."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stagewise.backends import Program
from stagewise.backends.format.signature import Signature, TensorInfo
from stagewise.backends.support.errors import UsageError
from stagewise.backends.support.progress import progress
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.annotate.samples import as_samples, gather
from stagewise.compiler.stage import Stage
from stagewise.tools.samples import Call, as_inputs, as_real, calls_of


@dataclass(frozen=True)
class ClassOutput:
    """An output that has for each sample a score for each class, one score, or the class."""

    index: int
    info: TensorInfo
    #: The samples in one call, and whether they lie along the first input's first axis too.
    rows: int
    is_batched: bool

    @property
    def width(self) -> int:
        return math.prod(self.info.shape) // self.rows

    @property
    def is_index(self) -> bool:
        return self.width == 1 and not (self.info.affine or self.info.dtype.is_floating_point)

    @property
    def classes(self) -> int | None:
        return None if self.is_index and self.info.dtype != torch.bool else max(self.width, 2)

    def scores(self, output: Tensor) -> Tensor:
        """[samples, width]"""
        return output.reshape(-1, self.width)

    def threshold(self, scores: Tensor) -> float:
        """For one score: a probability's, or else a logit's. Rounding can pass 0 and 1 a little."""
        return 0.5 if bool(((scores > -0.01) & (scores < 1.01)).all()) else 0.0

    def decisions(self, scores: Tensor, threshold: float | None = None) -> Tensor:
        if self.width > 1:
            return scores.double().argmax(1)
        if self.is_index:
            return scores[:, 0].long()
        return (scores[:, 0] > (self.threshold(scores) if threshold is None else threshold)).long()


def class_outputs(signature: Signature) -> list[ClassOutput]:
    """Those whose shapes allow it."""
    first = signature.inputs[0].shape if signature.inputs else ()
    found = []
    for index, info in enumerate(signature.outputs):
        is_batched = len(first) > 1 and info.shape[:1] == first[:1]
        rows = info.shape[0] if is_batched or len(info.shape) > 1 else 1
        longest = max(info.shape[is_batched or len(info.shape) > 1 :], default=1)
        is_fixed = all(x.axis == 0 and is_batched for x in info.dynamic)
        if is_fixed and longest * rows == math.prod(info.shape) > 0 and not info.dtype.is_complex:
            found.append(ClassOutput(index, info, rows, is_batched))
    return found


def class_output(signature: Signature) -> ClassOutput:
    """The one that labels are held against: the first with several scores, or else the first."""
    if not (found := class_outputs(signature)):
        outputs = ", ".join(f"{x.name} {x}" for x in signature.outputs)
        raise UsageError(
            "labels need an output with a score for each class, or one value, for each sample, "
            f"but the model returns {outputs}. Leave the labels out."
        )
    return min(found, key=lambda each: each.width == 1)


def counted_calls(signature: Signature, samples: Any, stage: str) -> list[tuple[Call, int]]:
    """Each call, and how many samples it holds: a short last batch is filled up with repeats."""
    output, found = class_output(signature), []
    for sample in as_samples(samples, stage):
        calls = list(calls_of(signature, [sample], stage))
        left = len(gather(signature, sample)[0]) if output.is_batched else 0
        for call in calls:
            found.append((call, min(len(call[0]), left) if output.is_batched else output.rows))
            left -= found[-1][1]
    return found


@dataclass(frozen=True)
class Labelled:
    """Samples with their true classes."""

    output: ClassOutput
    calls: Sequence[Call]
    counts: Sequence[int]
    labels: Tensor

    def scores(self, outputs: Iterable[Tensor]) -> Tensor:
        """Of the samples, from that output of each call."""
        pairs = zip(outputs, self.counts, strict=True)
        return torch.cat([self.output.scores(x)[:count] for x, count in pairs])

    def accuracy_of(self, scores: Tensor, threshold: float | None = None) -> float:
        return float((self.output.decisions(scores, threshold) == self.labels).double().mean())

    def accuracy(self, subject: Stage | Program) -> float:
        """From its initial state."""
        subject.reset()
        calls = progress(self.calls, "measuring accuracy", "call")
        scores = self.scores([real_outputs(subject, call)[self.output.index] for call in calls])
        subject.reset()
        return self.accuracy_of(scores)


def with_labels(
    signature: Signature, calls: Sequence[tuple[Call, int]], labels: Any, where: str = "labels"
) -> Labelled:
    """`calls` are from `counted_calls`. `where` names the labels in an error."""
    output, count = class_output(signature), sum(n for _, n in calls)
    try:
        labels = torch.as_tensor(labels)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"{where} must be class numbers, one for each sample.") from None
    labels = labels.flatten() if labels.squeeze().dim() < 2 else labels
    if labels.dim() > 1 or not labels.double().equal(labels.long().double()):
        raise UsageError(f"{where} must be whole numbers from 0, one for each sample.")
    if len(labels) != count:
        raise UsageError(
            f"{where} has {len(labels):,} labels, but the data has {count:,} samples. "
            "Give one for each sample, in the same order."
        )
    labels, classes = labels.long(), output.classes
    if len(wrong := ((labels < 0) | (labels >= (classes or math.inf))).nonzero()):
        is_from_one = labels.min() == 1 and labels.max() == classes
        raise UsageError(
            f"{where} has the class {int(labels[wrong[0]])} for sample {int(wrong[0])}, but the "
            f"classes of {output.info.name}, {output.info}, go from 0"
            f"{f' to {classes - 1}' if classes else ''}. "
            + ("Count from 0, not from 1." if is_from_one else "Number them as the model does.")
        )
    return Labelled(output, [call for call, _ in calls], [n for _, n in calls], labels)


def real_outputs(subject: Stage | Program, call: Call) -> list[Tensor]:
    signature = subject.signature
    args, kwargs = signature.scatter(as_inputs(signature, call))
    leaves = pytree.tree_leaves(subject(*args, **kwargs))
    return as_real(signature.outputs, [x for x in leaves if isinstance(x, Tensor)])


def percent(share: float) -> str:
    """Only all is 100.0."""
    return f"{min(100 * share, 99.9) if share < 1 else 100:.1f} %"
