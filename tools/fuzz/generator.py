"""From a seed to a small model, and the options to compile it with."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import torch

from stagewise.backends.targets import TARGETS
from stagewise.tools.fuzz import layers
from stagewise.tools.fuzz.case import Case, Input, Layer, Setup, unread
from stagewise.tools.fuzz.layers import Dice, Shape

#: A firmware build costs more than all the rest, so only every third seed is emulated.
EMULATE_EVERY = 3
#: Strips help only a model that is far larger inside than at its ends, which chance seldom makes.
BULGE_EVERY = 20

_MOST_VALUES, _MOST_WEIGHTS, _LARGEST = 12_000, 40_000, 1e12
#: At a dead end, where no further layer fits, it starts afresh after so many.
_MOST_TRIES = 300
_STATIC = ("int8", "int8_per_tensor", "int16x8")
_FLOAT = ("int8_dynamic", "fp16_dynamic", "float")


def generate(seed: int) -> Case:
    dice, emulate = Dice(seed), seed % EMULATE_EVERY == 0
    attempt = _bulge if seed % BULGE_EVERY == BULGE_EVERY - 1 else _any_model
    return next(case for _ in itertools.count() if (case := attempt(dice, emulate)))


def _any_model(dice: Dice, emulate: bool) -> Case | None:
    is_chain = dice.chance(0.35)
    if is_chain:
        dice.styles = (*dice.styles, *("dead", "unused", "stuck") * 5)
    first = _first_input(dice, is_chain, is_dynamic=not emulate and dice.chance(0.15))
    case = Case(("x0",), (), (), Setup((first,)))
    shapes, count = {"x0": first.shape}, dice.randint(3, 5 if is_chain else 7)
    for _ in range(_MOST_TRIES):
        longer = _with_layer(dice, case, shapes, is_chain)
        if found := shapes_in(longer):
            case, shapes = longer, found
        if len(case.layers) == count:
            break
    else:
        return None
    tapped = [each.name for each in case.layers if not is_chain and dice.chance(0.08)]
    outputs = (*unread(case.layers), *tapped)
    return replace(case, outputs=outputs, setup=_setup(dice, case, is_chain, emulate))


def _bulge(dice: Dice, emulate: bool) -> Case | None:
    sizes = dice.one((dice.randint(40, 99),), *[dice.each(2, 9, 12, 15)] * 3, (7, 5, 5))
    first = Input((dice.one(1, 1, 2), dice.randint(1, 3), *sizes))
    case = Case(("x0",), (), (), Setup((first,)))
    shapes, count = {"x0": first.shape}, dice.randint(3, 4)
    for _ in range(_MOST_TRIES):
        longer = _with_layer(dice, case, shapes, is_chain=True)
        if not (found := shapes_in(longer)):
            continue
        size, small = math.prod(found[longer.layers[-1].name]), 2 * math.prod(first.shape)
        is_last = len(longer.layers) == count
        if size <= small if is_last else size >= 2 * small:
            case, shapes = longer, found
            if is_last:
                break
    else:
        return None
    setup = replace(_setup(dice, case, True, emulate), quantized_io=True, budget=dice.one(0.9, 0.7))
    return replace(case, outputs=unread(case.layers), setup=setup)


def _first_input(dice: Dice, is_chain: bool, is_dynamic: bool) -> Input:
    rank = dice.one(3, 4, 4, 4, 4, 5) if is_chain else dice.one(2, 3, 3, 3, 4, 4, 4, 5)
    sizes = (6, 9, 12, 13, 16, 21) if is_chain else (1, 2, 3, 4, 5, 7, 8, 11)
    shape: Shape = (_MOST_VALUES,)
    while math.prod(shape) > _MOST_VALUES // 3:
        shape = (dice.one(1, 1, 1, 2, 3), dice.choice(layers.CHANNELS))
        shape += dice.each(rank - 2, *sizes)
    axis = dice.choice([0, *range(2, rank)])
    dynamic = (axis, max(shape[axis] - 2, 1), shape[axis] + 3) if is_dynamic else None
    values = dice.one(*["normal"] * 7, "small", "large", "offset")
    return Input(shape, values, rank == 4 and dice.chance(0.35), dynamic)


def _with_layer(dice: Dice, case: Case, shapes: dict[str, Shape], is_chain: bool) -> Case:
    names = ["x0", *(each.name for each in case.layers)]
    x = names[-1] if shapes[names[-1]] and (is_chain or dice.chance(0.8)) else dice.choice(names)
    x, name = x if shapes[x] else "x0", f"v{len(names)}"
    shareable = [each for each in case.layers if "(nn." in each.part]
    if shareable and dice.chance(0.12):
        shared = dice.choice(shareable)
        layer = replace(shared, name=name, operands=(x, *shared.operands[1:]))
        return replace(case, layers=(*case.layers, layer))

    recipes = layers.CHAIN if is_chain else layers.ANY
    (recipe,) = dice.choices(list(recipes), list(recipes.values()))
    draft = recipe(dice, shapes[x])
    operands, inputs = [x], dict(zip(case.arguments, case.setup.inputs, strict=True))
    for other in draft.others:
        operands.append(f"x{len(inputs)}" if other else dice.choice(names))
        if other:
            inputs[operands[-1]] = other
    layer = Layer(name, draft.code, tuple(operands), f"m{len(names)}", draft.part)
    return Case(tuple(inputs), (*case.layers, layer), (), Setup(tuple(inputs.values())))


def _at_every_size(setup: Setup) -> Iterator[Setup]:
    """The example's comes last. Broadcasting can let a model run at just some of the sizes."""
    for index, each in enumerate(setup.inputs):
        axis, least, most = each.dynamic or (0, 1, 0)
        for size in range(least, most + 1):
            sized = replace(each, shape=(*each.shape[:axis], size, *each.shape[axis + 1 :]))
            yield replace(setup, inputs=(*setup.inputs[:index], sized, *setup.inputs[index + 1 :]))
    yield setup


@torch.no_grad()
def shapes_in(case: Case) -> dict[str, Shape] | None:
    """Of each value, if torch runs the model at all its sizes, and it stays small and finite."""
    names = (*case.arguments, *(each.name for each in case.layers))
    try:
        with warnings.catch_warnings(action="ignore"):
            model = replace(case, outputs=names).model()
            if sum(x.numel() for x in model.parameters()) > _MOST_WEIGHTS:
                return None
            runs = [model(*setup.draw(0)) for setup in _at_every_size(case.setup)]
    except Exception:  # torch has no one type for a layer that does not fit.
        return None
    for values in runs:
        for x, example in zip(values, runs[-1], strict=True):
            fits = 0 < x.numel() <= _MOST_VALUES and x.dim() == example.dim() <= 6
            if not fits or not x.float().abs().max() < _LARGEST:
                return None
    return {name: tuple(x.shape) for name, x in zip(names, runs[-1], strict=True)}


def _setup(dice: Dice, case: Case, is_chain: bool, emulate: bool) -> Setup:
    schemes = _STATIC + _FLOAT
    # A BatchNorm may be folded away, and then its key would match nothing.
    modules = dict.fromkeys(
        each.attribute for each in case.layers if "(nn." in each.part and "Batch" not in each.part
    )
    is_mixed, on_device = dice.chance(0.3), emulate or dice.chance(0.5)
    is_dynamic = any(each.dynamic for each in case.setup.inputs)
    targets = [name for name, x in TARGETS.items() if not (is_dynamic and x.bare_metal)]
    setup = Setup(
        case.setup.inputs,
        scheme=dice.one(*["int8"] * 7, *schemes),
        overrides={name: dice.choice(schemes) for name in modules if is_mixed and dice.chance(0.5)},
        # Equalization and bias correction start at 16.
        samples=dice.one(1, 2, 2, 2, 16),
        target=dice.choice([name for name in targets if bool(TARGETS[name].board) == on_device]),
        quantized_io=dice.chance(0.6 if is_chain else 0.3),
        budget=dice.one(0.95, 0.8, 0.5) if dice.chance(0.5 if is_chain else 0.05) else None,
        emulate=emulate,
    )
    # Half of the models with int16 activations have int16 weights too.
    wider = {"int16x8": "int16"} if dice.chance(0.5) else {}
    overrides = {name: wider.get(x, x) for name, x in setup.overrides.items()}
    return replace(setup, scheme=wider.get(setup.scheme, setup.scheme), overrides=overrides)
