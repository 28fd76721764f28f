"""Makes a failing case as small as it can be while it still fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stagewise.tools.fuzz.case import Case, Input, Layer, Setup, unread
from stagewise.tools.fuzz.generator import shapes_in


def reduce(case: Case, fails: Callable[[Case], bool]) -> Case:
    while smaller := next((x for x in _smaller(case) if shapes_in(x) and fails(x)), None):
        case = smaller
    return case


def _smaller(case: Case) -> Iterator[Case]:
    """The largest cuts come first."""
    layers, shapes = case.layers, shapes_in(case) or {}
    inputs = dict(zip(case.arguments, case.setup.inputs, strict=True))
    for count in range(1, len(layers)):
        yield _of(case, layers[:count], inputs)
    for count in reversed(range(1, len(layers))):
        made = {each.name: Input(shapes[each.name]) for each in layers[:count]}
        yield _of(case, layers[count:], inputs | made)
    for dropped in layers if len(layers) > 1 else ():
        bypass = {dropped.name: dropped.operands[0]}
        rest = [
            replace(each, operands=tuple(bypass.get(x, x) for x in each.operands))
            for each in layers
            if each is not dropped
        ]
        yield _of(case, rest, inputs)
    plain = Setup(tuple(Input(x.shape, x.values) for x in case.setup.inputs))
    for name, value in vars(plain).items():
        if getattr(case.setup, name) != value:
            yield replace(case, setup=replace(case.setup, **{name: value}))


def _of(case: Case, layers: Sequence[Layer], inputs: dict[str, Input]) -> Case:
    """With just the inputs, outputs and overrides that these layers still have."""
    inputs = {name: x for name, x in inputs.items() if any(name in y.operands for y in layers)}
    names, attributes = {x.name for x in layers}, {x.attribute for x in layers}
    outputs = [name for name in case.outputs if name in names]
    outputs += [name for name in unread(layers) if name not in outputs]
    overrides = {key: x for key, x in case.setup.overrides.items() if key in attributes}
    setup = replace(case.setup, inputs=tuple(inputs.values()), overrides=overrides)
    return Case(tuple(inputs), tuple(layers), tuple(outputs), setup)
