"""Every use of the private names of torchao's PT2E, and every patch of it."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import nn

from stagewise.backends.support.patching import replaced


def new_annotation() -> Any:
    """Marked as made, so that a quantizer that runs later leaves its node alone."""
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

    return QuantizationAnnotation(_annotated=True)


@contextmanager
def attribute_namer(function: Callable[[str], Callable[[nn.Module], str]]) -> Iterator[None]:
    """PT2E finds each free attribute name by counting from 0, which is quadratic in the nodes."""
    from torchao.quantization.pt2e import utils

    # In its package, a function has this module's name.
    prepare = importlib.import_module("torch.ao.quantization.fx.prepare")
    name = "get_new_attr_name_with_prefix"
    with replaced(prepare, name, function), replaced(utils, name, function):
        yield


def observer_grouping(function: Callable[[Any], dict[Any, int]]) -> AbstractContextManager[None]:
    """To find which share an observer, PT2E compares every pair of a value's readers."""
    from torchao.quantization.pt2e import prepare

    return replaced(prepare, "_get_edge_or_node_to_group_id", function)


def clear_device_caches() -> None:
    """PT2E caches each module's device, and so would keep every graph and its weights for ever."""
    from torch.ao.quantization.fx.utils import assert_and_get_unique_device
    from torchao.quantization.pt2e import prepare

    prepare._assert_and_get_unique_device.cache_clear()
    assert_and_get_unique_device.cache_clear()
