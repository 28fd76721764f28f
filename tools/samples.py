"""From a user's samples to the calls that the tools measure on."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stagewise.backends import CompileError, ProgramError
from stagewise.backends.format.signature import Signature, TensorInfo
from stagewise.compiler.annotate.samples import as_samples, calls_for, gather
from stagewise.compiler.graph.state import state_nodes
from stagewise.compiler.stage import Stage

#: One call's flat inputs, in real values.
Call = Sequence[Tensor]


def in_float(signature: Signature) -> Signature:
    """As the model had it, before `quantized_io`."""

    def plain(infos: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        return tuple(replace(x, dtype=torch.float32, affine=None) if x.affine else x for x in infos)

    return replace(signature, inputs=plain(signature.inputs), outputs=plain(signature.outputs))


def as_inputs(signature: Signature, call: Call) -> list[Tensor]:
    pairs = zip(signature.inputs, call, strict=True)
    return signature.check([info.quantize(x) if info.affine else x for info, x in pairs])


def as_real(infos: Sequence[TensorInfo], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        info.dequantize(x) if info.affine else x for info, x in zip(infos, tensors, strict=True)
    ]


def calls_of(signature: Signature, samples: Any, stage: str) -> Iterator[Call]:
    """The samples, in real values, cut into the calls that the model takes."""
    cut = (
        calls_for(in_float(signature), _real(signature, x), n, stage)
        for n, x in enumerate(as_samples(samples, stage))
    )
    calls = itertools.chain.from_iterable(cut)
    if (first := next(calls, None)) is None:
        raise CompileError(stage, "there are no samples.")
    return itertools.chain([first], calls)


def _real(signature: Signature, sample: Any) -> Any:
    """A quantized input may be given as its integers."""
    if not any(info.affine for info in signature.inputs):
        return sample
    try:
        pairs = zip(signature.inputs, gather(signature, sample), strict=True)
    except ProgramError:
        return sample
    real = [info.dequantize(x) if info.affine and x.dtype == info.dtype else x for info, x in pairs]
    return signature.as_keywords(real)


def reusable(samples: Any, stage: str = "calibrate") -> Iterable[Any] | None:
    """A generator can be read only once."""
    return None if samples is None else list(as_samples(samples, stage))


def count_samples(calls: Sequence[Call]) -> int:
    """By the first axis of the first input."""
    return sum(len(call[0]) if call and call[0].dim() else 1 for call in calls)


def subsample(calls: Sequence[Call], count: int, stage: Stage) -> list[Call]:
    """At most `count` of the calls. A model with state needs them in a row."""
    if state_nodes(stage.module) or len(calls) <= count:
        return list(calls[:count])
    return [calls[n * len(calls) // count] for n in range(count)]
