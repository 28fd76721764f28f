"""From a plan to the shortest quantizer that gives it."""

from collections import defaultdict
from functools import cache

from torch.fx import GraphModule

from stagewise.backends.ops.declaration import CLAMPS
from stagewise.compiler.annotate.overrides import assign_schemes
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.compiler.widening.roundings import Plan


def quantizer_for(plan: Plan, latest: Quantizer, model: GraphModule) -> Quantizer:
    """Each module of the float `model` gets its planned scheme. One that has no quantized layer
    stays float or integer, as it is under `latest`."""
    before = _schemes(latest, model)

    def suits(path: str, name: str) -> bool:
        if path in plan or path not in before:
            return plan.get(path, name) == name
        return name == before[path] or bool(SCHEMES[name].bits and SCHEMES[before[path]].bits)

    children = defaultdict[str, dict[str, None]](dict)
    for path in before:
        while path:
            parent = path.rpartition(".")[0]
            children[parent][path], path = None, parent
    used = {*plan.values(), *before.values()}
    names = [latest.scheme, *(name for name in SCHEMES if name in used)]

    @cache
    def fewest(path: str, inherited: str | None) -> tuple[tuple[str, str], ...]:
        """An override covers all inside its module, so layers there that differ are named too."""
        ways = (
            ((path, name),) * (name != inherited)
            + tuple(x for child in children[path] for x in fewest(child, name))
            for name in dict.fromkeys(filter(None, (inherited, *names)))
            if suits(path, name)
        )
        return min(ways, key=len)

    # The default stays, so that the overrides show what changed, unless that is far longer.
    shortest, kept = fewest("", None), (("", latest.scheme), *fewest("", latest.scheme))
    is_kept = len(shortest) > 1 and len(kept) <= 2 * len(shortest) and "" not in dict(kept[1:])
    (_, scheme), *overrides = kept if is_kept else shortest
    # A module also inherits from one that calls it without holding it, and a path may be a glob.
    while True:
        quantizer = Quantizer(scheme, dict(overrides))
        found = _schemes(quantizer, model).items()
        wrong = [(x, plan.get(x, before[x])) for x, name in found if not suits(x, name)]
        if set(wrong) <= set(overrides):
            return quantizer
        overrides += wrong


def _schemes(quantizer: Quantizer, model: GraphModule) -> dict[str, str]:
    """By module. Its other ops speak for it, since a clamp follows the layer before it."""
    found = assign_schemes(model, quantizer.scheme, quantizer.overrides)
    clamps = {origin_of(x).path: name for x, name in found.items()}
    return clamps | {origin_of(x).path: name for x, name in found.items() if x.target not in CLAMPS}
