"""Targets from outside the package. `register_op` is with the ops."""

import re

from stagewise.backends.ops import OPS, kernel_ops
from stagewise.backends.support.errors import CompileError
from stagewise.backends.targets import TARGETS
from stagewise.backends.targets.declaration import Target
from stagewise.backends.targets.movement import MOVES


def register_target(target: Target) -> Target:
    """Let `lower`, `bundle` and `emulate` take the target's name, in this process."""
    if problem := _problem(target):
        raise CompileError("register_target", problem)
    TARGETS[target.name] = target
    return target


def _problem(target: Target) -> str | None:
    if not isinstance(target, Target):
        return f"it takes a Target, but got {type(target).__name__}."
    if not isinstance(target.name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", target.name):
        return (
            f"the name {target.name!r} must be lower-case letters, digits, hyphens or underscores."
        )
    if target.identifier in ("host", *(each.identifier for each in TARGETS.values())):
        return f"the name {target.name!r} is taken. Choose another."
    if target.alignment < 16 or target.alignment.bit_count() != 1:
        return f"its alignment must be a power of two, at least 16, not {target.alignment}."
    if target.host and target.bare_metal:
        return "a bare-metal target has no host. Leave out one of the two."
    probes = [target.host.probe] if target.host and target.host.probe else []
    files = [*target.sources, *probes, *(target.board.sources if target.board else ())]
    files += filter(None, (target.moves, target.loop_vectors))
    files += [kernel.primitives for kernel in target.kernels if kernel.primitives]
    for path in (*(kernel.source for kernel in target.kernels), *files):
        if not path.is_file():
            return f"the file {path} does not exist."
    return _kernel_problem(target)


def _kernel_problem(target: Target) -> str | None:
    ops = [op.name for op in kernel_ops()]
    known = [OPS[name].portable for name in ops]
    known += [kernel for each in TARGETS.values() for kernel in each.kernels]
    for kernel in target.kernels:
        if kernel.op not in ops:
            return (
                f"{kernel.source.name} is a kernel for {kernel.op!r}, which is not an op. "
                f"Register that op first, or choose from: {', '.join(ops)}."
            )
        if kernel.caches and not target.host_only:
            return (
                f"{kernel.symbol} has caches=True, but firmware keeps no cache. Give the target "
                "host_only=True, or the kernel `prepare` instead."
            )
        if kernel.is_generated:
            if target.bare_metal and (kernel.op in MOVES or kernel in known):
                continue
            return (
                f"its kernel for {kernel.op!r} has is_generated, which needs bare_metal=True and "
                f"one of: {', '.join(MOVES)}. Leave that kernel out."
            )
        if not re.fullmatch(r"[A-Za-z_]\w*", kernel.symbol, re.ASCII):
            return (
                f"{kernel.symbol!r} is not a name in C. Give the kernel its function's, as symbol=."
            )
        text = kernel.source.read_text(errors="replace")
        name, plan = (
            ("SW_KERNEL", "SW_PLAN")
            if kernel.primitives
            else (kernel.symbol, f"{kernel.symbol}_plan")
        )
        if kernel not in known and not re.search(rf"\b{name}\b", text):
            return (
                f"{kernel.source} must define {name} and {plan}. "
                "Rename its functions, or give the kernel their name as symbol=."
            )
        if any(x.symbol == kernel.symbol and x.source != kernel.source for x in known):
            return f"another kernel has the symbol {kernel.symbol}. Rename its functions."
        known.append(kernel)
    return None
