"""The fused ops: one file each, found by name. Files that start with `_` are shared parts."""

import importlib
import pkgutil

from stagewise.backends.ops._declaration import Op, Target

OPS: dict[str, Op] = {
    file.name: importlib.import_module(f"{__name__}.{file.name}").OP
    for file in pkgutil.iter_modules(__path__)
    if not file.name.startswith("_")
}

_BY_OVERLOAD = {form.overload: op for op in OPS.values() for form in (op.logical, op.kernel)}


def op_of(target: Target) -> Op | None:
    """The op whose logical or kernel form a graph node calls."""
    return _BY_OVERLOAD.get(target)


def ops_covering(target: Target, keeps_float: bool = False) -> list[Op]:
    return [op for op in OPS.values() if target in op.covers and op.keeps_float == keeps_float]
