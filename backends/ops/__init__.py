"""The fused ops: one file each, found by name. Files that start with `_` are shared parts."""

import importlib
import pkgutil

from stagewise.backends.ops._declaration import Op, Overload

OPS: dict[str, Op] = {
    file.name: importlib.import_module(f"{__name__}.{file.name}").OP
    for file in pkgutil.iter_modules(__path__)
    if not file.name.startswith("_")
}

_BY_OVERLOAD = {form.overload: op for op in OPS.values() for form in (op.logical, op.kernel)}


def op_of(target: Overload) -> Op | None:
    """The op whose logical or kernel form a graph node calls."""
    return _BY_OVERLOAD.get(target)


def ops_covering(target: Overload, keeps_float: bool = False) -> list[Op]:
    return [op for op in OPS.values() if target in op.covers and op.keeps_float == keeps_float]


def moves_data(target: Overload) -> bool:
    """Whether a node only moves values, as one of our ops or as an ATen op that one covers."""
    return any(op and op.moves_data for op in (op_of(target), *ops_covering(target)))
