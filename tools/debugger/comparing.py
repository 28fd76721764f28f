"""The program beside the float model, on the same calls."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch.fx import GraphModule

from stagewise.backends import Program
from stagewise.backends.format.signature import Signature
from stagewise.backends.format.values import ValueMapping
from stagewise.backends.support.progress import progress
from stagewise.compiler.accuracy.reference import Reference, reference_on, work_of
from stagewise.compiler.graph.modules import outputs_of
from stagewise.compiler.graph.nodes import is_tensor
from stagewise.compiler.graph.origin import origin_of
from stagewise.tools.classes import real_outputs
from stagewise.tools.debugger.channels import ChannelMeter, Channels, Grid
from stagewise.tools.debugger.outputs import Pair
from stagewise.tools.noise import Noise
from stagewise.tools.samples import Call, as_inputs, as_real
from stagewise.tools.tracing.graphs import GraphRunner
from stagewise.tools.tracing.values import Trace

#: The work of comparing the outputs alone, in MACs, and what a node in Python counts as.
_WORK, _NODE = 1e11, 1e6
_LEAST_CALLS, _MOST_CALLS = 32, 1024


@dataclass(frozen=True)
class Compared:
    #: By the key of each value that the program holds.
    sqnr: dict[str, float]
    channels: dict[str, Channels | None]
    of_outputs: list[Channels | None]

    def completed(self, other: "Compared") -> "Compared":
        channels = {key: x or other.channels[key] for key, x in self.channels.items()}
        return Compared(other.sqnr | self.sqnr, channels, self.of_outputs)


@torch.no_grad()
def compare_layers(
    module: GraphModule,
    signature: Signature,
    run: Callable[[Call], Trace],
    calls: Sequence[Call],
    by_channel: Collection[str],
) -> Compared:
    """`module` is the float model. The outputs, and the values in `by_channel`, get channels."""
    run_float = GraphRunner(module, signature)
    results = [origin_of(x).value or "" for x in outputs_of(module.graph) if is_tensor(x)]
    noises, meters = defaultdict[str, Noise](Noise), {x: ChannelMeter() for x in by_channel}
    outputs = [ChannelMeter() for _ in results]
    for call in progress(calls, "comparing layers", "call"):
        exact, actual = run_float(call), run(call)
        for key, traced in actual.by_key.items():
            if pair := traced.beside(exact.by_key.get(key)):
                noises[key].add(pair[1], pair[0])
                if key in meters:
                    meters[key].add(pair[1], pair[0], Grid.of(pair[1], traced.mapping, traced.op))
        for meter, key, x, y in zip(outputs, results, exact.outputs, actual.outputs, strict=True):
            held = actual.by_key.get(key)
            mapping, op = (held.mapping, held.op) if held else (ValueMapping(), "")
            if x.shape == y.shape:
                meter.add(x, y, Grid.of(x, mapping, op))
    return Compared(
        {key: noise.sqnr for key, noise in noises.items()},
        {key: meter.result() for key, meter in meters.items()},
        [meter.result() for meter in outputs],
    )


def affordable_calls(module: GraphModule) -> int:
    work = work_of(module) + _NODE * len(module.graph.nodes)
    return min(max(int(_WORK / work), _LEAST_CALLS), _MOST_CALLS)


def float_outputs(module: GraphModule, signature: Signature, calls: Sequence[Call]) -> Reference:
    inputs = (as_inputs(signature, x) for x in progress(calls, "running the float model", "call"))
    return reference_on(module, signature, inputs)


def compare_outputs(reference: Reference, program: Program) -> list[Pair]:
    """`reference` has all of its calls, in order."""
    program = Program(program.buffer)
    calls = [call for window in reference.thorough.windows for call in window.calls]
    return [
        (call, real_outputs(program, as_real(program.inputs, call.inputs)))
        for call in progress(calls, "comparing outputs", "call")
    ]
