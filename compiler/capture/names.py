"""Lets a module have any name, though `torch.fx` pastes names into Python source unescaped."""

import keyword
import re
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule

from stagewise.backends.support import tracing_private
from stagewise.compiler.graph.nodes import attribute


def names_escaped() -> AbstractContextManager[Any]:
    """For as long as a graph has the model's own names."""
    return tracing_private.attribute_source(_access)


def rename_attributes(module: GraphModule) -> None:
    """Later stages, and users who copy a graph, then need no care. Origins keep the real names."""
    renamed: dict[str, str] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        if all(map(_is_plain, (target := str(node.target)).split("."))):
            continue
        if target not in renamed:
            name = f"renamed_{len(renamed)}_{re.sub(r'[^0-9A-Za-z]', '_', target)}"
            renamed[target], stored = name, attribute(node)
            if isinstance(stored, Tensor) and not isinstance(stored, nn.Parameter):
                module.register_buffer(name, stored)
            else:
                setattr(module, name, stored)
        node.target = renamed[target]


def _is_plain(name: str) -> bool:
    """Python normalizes an identifier that is not ASCII, so `self.µ` would read another name."""
    is_safe = name.isascii() and name.isprintable() and not {'"', "\\"} & set(name)
    return is_safe and not keyword.iskeyword(name)


def _access(base: str, target: str) -> str:
    for name in target.split("."):
        is_identifier = _is_plain(name) and name.isidentifier()
        base = f"{base}.{name}" if is_identifier else f"getattr({base}, {name!a})"
    return base
