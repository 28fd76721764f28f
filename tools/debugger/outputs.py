"""What the outputs show: each part's score, the top-1 agreement, and the error by input level."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.backends.format.signature import Signature
from stagewise.backends.ops import moves_data
from stagewise.backends.ops.softmax import MASKED
from stagewise.compiler.accuracy.reference import Reference
from stagewise.compiler.accuracy.reservoir import BAND, Call
from stagewise.compiler.accuracy.scores import Finding, Score, decibels_of, members
from stagewise.compiler.graph.modules import outputs_of
from stagewise.compiler.graph.nodes import is_static, is_tensor, op_name
from stagewise.tools.classes import ClassOutput, Labelled, class_outputs, percent
from stagewise.tools.debugger.channels import Channels
from stagewise.tools.noise import Noise

#: One call of the float model, and the program's outputs for it.
Pair = tuple[Call, Sequence[Tensor]]

_DECIDING = ("softmax", "log_softmax", "masked_softmax", "argmax")
_LOGITS = ("linear", "conv1d", "conv2d", "matmul")
#: Ops that may follow a classifier's last layer.
_PASSING = ("mean", "avg_pool", "adaptive_avg_pool", "clamp", "to", "_to_copy", "select", "slice")
_BY_CONSTANT = ("add", "mul", "div", "dequantize", "quantize")


@dataclass(frozen=True)
class Output:
    name: str
    #: Of each part, and of its quiet samples if they score lower.
    scores: list[Score]
    channels: Channels | None


@dataclass(frozen=True)
class Top1:
    """Each figure is a share of the samples."""

    output: str
    samples: int
    #: Those that the program puts in the float model's class.
    agreement: float
    #: With labels.
    float_accuracy: float | None = None
    accuracy: float | None = None

    def __str__(self) -> str:
        share = f"{percent(self.agreement)} of {self.samples:,} samples"
        text = f"Top-1 agreement with the float model: {share}."
        if self.accuracy is None or self.float_accuracy is None:
            return text
        in_float = percent(self.float_accuracy)
        return f"{text} Accuracy: {in_float} in float, {percent(self.accuracy)} quantized."


@dataclass(frozen=True)
class LevelBand:
    """The samples whose input has an RMS level, about its mean, from `low` to `high` dB over 1."""

    input: str
    low: float
    high: float
    samples: int
    #: Of the output, or the part of one, that the diagnosis judges.
    sqnr: float


def scores_of(findings: Sequence[Finding], output: int) -> list[Score]:
    found = []
    for whole in (x for x in findings if x.scope.output == output and x.scope.level is None):
        alike = (x for x in findings if x.scope[:2] == whole.scope[:2])
        worst = min(whole, *alike, key=lambda each: each.sqnr)
        found += [whole.score, *[worst.score] * (worst is not whole)]
    return found


def top1_of(
    module: GraphModule, signature: Signature, pairs: Sequence[Pair], labelled: Labelled | None
) -> Top1 | None:
    """`module` is the float model. With labels, `pairs` has all their calls."""
    results = [x for x in outputs_of(module.graph) if is_tensor(x)]
    likely = (x for x in class_outputs(signature) if _classifies(results[x.index], x, signature))
    if not (output := labelled.output if labelled else next(likely, None)):
        return None
    sides = [x.outputs[output.index] for x, _ in pairs], [y[output.index] for _, y in pairs]
    exact, actual = (
        labelled.scores(side) if labelled else torch.cat([*map(output.scores, side)])
        for side in sides
    )
    threshold = output.threshold(exact)
    agree = output.decisions(exact, threshold) == output.decisions(actual, threshold)
    accuracies = [labelled.accuracy_of(x, threshold) for x in (exact, actual)] if labelled else []
    return Top1(output.info.name, len(agree), float(agree.double().mean()), *accuracies)


def _classifies(node: Node, output: ClassOutput, signature: Signature) -> bool:
    """Whether it looks like class scores or one probability, and not like features or a signal."""
    while node.op == "call_function":
        name, sources = op_name(node), [x for x in node.all_input_nodes if not is_static(x)]
        is_passing = moves_data(node.target) or name.startswith(_PASSING + _BY_CONSTANT)
        if not is_passing or len(sources) != 1:
            break
        node = sources[0]
    name = op_name(node) if node.op == "call_function" else ""
    if output.width == 1:
        return name in ("sigmoid", "hardsigmoid", *_DECIDING)
    is_like_input = any(x.shape == output.info.shape for x in signature.inputs)
    return name in _DECIDING or (name in _LOGITS and not is_like_input)


def levels_of(reference: Reference, pairs: Sequence[Pair], worst: Finding) -> list[LevelBand]:
    """By the level of the input that `worst` names, or else of the first that has one."""
    scope, part = worst.scope, reference.parts[worst.scope.output][worst.scope.part]
    position = scope.level[0] if scope.level else min(pairs[0][0].bands, default=None)
    if position is None or part.is_discrete:
        return []
    noises, values, samples = defaultdict[int, Noise](Noise), Counter[int](), Counter[int]()
    for call, outputs in pairs:
        expected, actual = call.outputs[scope.output], outputs[scope.output]
        if expected.shape != actual.shape:
            continue
        bands = [x for x in call.bands.get(position, ()) if x is not None]
        left = expected.abs().isfinite() & ~(
            (expected.real <= MASKED) & actual.isclose(expected, 1e-4)
        )
        for band in sorted(set(bands)):
            found = left & members(reference, scope._replace(level=(position, band)), call)
            left &= ~found
            if found.any():
                noises[band].add(expected[found], actual[found])
                values[band] += int(found.sum())
                samples[band] += bands.count(band)
    # As in the score, a small probability is no quiet signal.
    power = sum(x.signal for x in noises.values()) / (values.total() or 1) * part.is_probability
    name = reference.signature.inputs[position].name
    return [
        LevelBand(
            *(name, band * BAND, (band + 1) * BAND, samples[band]),
            decibels_of(max(each.signal, power * values[band]), each.noise),
        )
        for band, each in sorted(noises.items())
    ]


def on_own_samples(score: Score) -> Score:
    """For a score on samples that are not the calibration's."""
    return replace(score, samples=(score.samples or "these samples").replace("calibration ", ""))
