"""Keeps the cost of torchao's PT2E in proportion to the graph."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.fx import Node
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec

from stagewise.backends.support import torchao_private
from stagewise.compiler.graph.meta import meta

#: Two readers of a value share an observer when their specs agree in all of these.
_COMPARED = (
    *("dtype", "is_dynamic", "quant_min", "quant_max"),
    *("qscheme", "ch_axis", "scale", "zero_point"),
)


@contextmanager
def pt2e_settings() -> Iterator[None]:
    """Around `prepare_pt2e` and `convert_pt2e`. Their results are the same without it."""
    try:
        with (
            torchao_private.attribute_namer(_counting_namer()),
            torchao_private.observer_grouping(observer_groups),
        ):
            yield
    finally:
        torchao_private.clear_device_caches()


def _counting_namer() -> Callable[[str], Callable[[nn.Module], str]]:
    """Finds each free attribute name by counting on from the last one found."""
    counters = defaultdict[tuple[nn.Module, str], Iterator[int]](itertools.count)

    def free_name(module: nn.Module, prefix: str) -> str:
        names = (f"{prefix}{index}" for index in counters[module, prefix])
        return next(name for name in names if not hasattr(module, name))

    return lambda prefix: lambda module: free_name(module, prefix.replace(".", "_"))


def observer_groups(specs: Mapping[Any, Any]) -> dict[Any, int]:
    """The observer of each annotated node and edge, as a number. torchao compares every pair of a
    value's readers; this sorts them by spec."""
    parents = {key: key for key in specs}

    def root(key: Any) -> Any:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for key, spec in specs.items():
        if isinstance(spec, SharedQuantizationSpec):
            parents[root(key)] = root(spec.edge_or_node)

    alike = defaultdict[tuple[Any, ...], list[Any]](list)
    for key in specs:
        if isinstance(key, Node) or key[1] in key[0].users:
            value, spec = key if isinstance(key, Node) else key[0], specs[root(key)]
            alike[value, *(getattr(spec, name, ...) for name in _COMPARED)].append(key)
    for keys in alike.values():
        readers = (key[1] for key in keys if not isinstance(key, Node))
        if any(meta(each).quantization_annotation.allow_implicit_sharing for each in readers):
            for key in keys:
                parents[root(key)] = root(keys[0])

    numbers: dict[Any, int] = {}
    return {key: numbers.setdefault(root(key), len(numbers)) for key in specs}
