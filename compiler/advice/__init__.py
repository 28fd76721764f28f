"""What the user is told of a result's accuracy: the figure, the likeliest layer and what to do."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node

from stagewise.backends.format.signature import Signature
from stagewise.backends.support.errors import warn
from stagewise.compiler.accuracy.clipping import Clipping
from stagewise.compiler.accuracy.scores import FLOOR, LIMIT, Score
from stagewise.compiler.advice.spelling import Spelling
from stagewise.compiler.annotate import Annotated
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.graph.costs import macs_of
from stagewise.compiler.graph.meta import scheme_of
from stagewise.compiler.graph.modules import inputs_of
from stagewise.compiler.graph.nodes import op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.quantized import DEQUANTIZE, QUANTIZE
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.compiler.widening.effects import Effects
from stagewise.compiler.widening.roundings import by_layer
from stagewise.compiler.widening.simulation import Simulation
from stagewise.compiler.widening.trials import Trial

#: An example is far outside when clipping it would leave under this many dB.
_FAR = 10.0
#: More overrides than this are too many for a sentence.
_MOST_SPELT = 8

CAME_QUANTIZED = (
    "The model came quantized, so its scales are fixed, and it magnifies differences in rounding. "
    "Compile the float model that it was made from."
)
_RESCALE = (
    "Bring that layer's channels and samples to like sizes before the model rounds them, return "
    "unlike results as separate outputs, or train with quantization (decompose's training=True)."
)


def warn_of_far_example(annotated: Annotated, examples: Sequence[Tensor]) -> None:
    for index, (low, high) in annotated.reservoir.ranges.items() if annotated.reservoir else ():
        clipping = Clipping(low, high)
        clipping.add(examples[index])
        # `convert` warns of an input that was always zero.
        if low < high and clipping.is_below(_FAR):
            warn(
                f"The example of input {annotated.signature.inputs[index].name} lies far outside "
                f"the calibrated range: it {clipping}. Scale the calibration data as real inputs "
                "are, or if the example is a placeholder, give a real sample in its place."
            )


def inaccurate(score: Score, floor: float) -> str:
    if score.sqnr < FLOOR:
        return f"The result is inaccurate: {score}. Under {FLOOR:g} dB, expect wrong answers."
    return f"The floor of {floor:g} dB is not met: {score}."


def go_back(floor: float, spell: Spelling) -> str:
    return (
        f"Compile the float model in one call with {spell.floor.format(floor)}, and with "
        "Stagewise's quantizer or none. That widens the layers to blame."
    )


def likeliest_cause(trial: Trial) -> list[str]:
    """One sentence, if any rounding is to blame."""
    simulation = Simulation(trial.converted.module)
    layers = by_layer(simulation.module, simulation.roundings, simulation.units)
    if not layers or not trial.worst:
        return []
    shares = Effects(simulation, trial.scorer, [trial.worst]).shares([*layers.values()])
    layer = max(zip(shares, layers, strict=True), key=lambda pair: pair[0])[1]
    return [f"The likeliest cause is the rounding of {_describe(layer, trial.fused.signature)}."]


def _describe(layer: Node, signature: Signature) -> str:
    if layer.op != "placeholder":
        return f"{op_name(layer)} {origin_of(layer)}"
    name, reader = signature.inputs[inputs_of(layer.graph).index(layer)].name, layer
    while reader.users and (reader is layer or reader.target in (QUANTIZE, DEQUANTIZE)):
        reader = next(iter(reader.users))
    return f"input {name}, which is read {origin_of(reader)}"


def remedy(
    quantizer: Quantizer,
    sqnr: float,
    floor: float,
    obstacle: str,
    spell: Spelling,
    spelt: bool = False,
    allows_float: bool = True,
) -> str:
    """What the search came to. `obstacle` says why it does not suit the user's other options."""
    what = spell.argument(quantizer)
    if sqnr < floor:
        among = "" if allows_float else " with float layers ruled out"
        cure = "No score is higher, so lower the floor." if sqnr >= LIMIT else _RESCALE
        return f"The best choice that was found{among}, {what}, reaches only {sqnr:.1f} dB. {cure}"
    if len(quantizer.overrides) > _MOST_SPELT and not spelt:
        what = spell.floor.format(floor)
    if obstacle:
        return (
            f"With {what} it reaches {sqnr:.1f} dB on these samples, but then {obstacle}. "
            f"Allow for that, or do as follows. {_RESCALE}"
        )
    return f"Pass {what}, which reaches {sqnr:.1f} dB on these samples{_of_float(quantizer)}."


def _of_float(quantizer: Quantizer) -> str:
    has_float = not all(SCHEMES[x].bits for x in (quantizer.scheme, *quantizer.overrides.values()))
    return ", though float layers are slow on a device" * has_float


def changes(found: Trial, what: str, values: Sequence[Any], spell: Spelling) -> str:
    """Comments, and then the quantizer to paste. `values` has the figure before and after the
    search, and the floor."""
    macs = Counter[str]()
    for node in found.converted.module.graph.nodes:
        macs[scheme_of(node).name] += macs_of(node) if node.op == "call_function" else 0
    shares = [f"{100 * macs[x] / macs.total():.0f} % in {x}" for x in SCHEMES if macs[x]]
    before, after, floor = values
    lines = [f"# For a floor of {floor:g}, {what} goes from {before:.4g} to {after:.4g}."]
    lines += [f"# Products: {', '.join(shares)}."] * bool(shares)
    return "\n".join([*lines, spell.pasted(found.quantizer)])
