"""How a file marks two neighbouring instructions that a host may run as one job.

Both calls end with four more values: three Nones that they share, and whether the call is the
first. See runtime/pairs.h.
"""

from collections.abc import Sequence
from typing import Any

from executorch.exir import schema

_NONES = 3


def mark_pairs(plan: Any, firsts: Sequence[int]) -> None:
    """`plan` is an `ExecutionPlan`, and `firsts` has the index of each pair's first instruction."""
    if not firsts:
        return
    # One pair runs at a time, so all share the same values.
    added = [*(schema.Null() for _ in range(_NONES)), schema.Bool(True), schema.Bool(False)]
    *nones, is_first, is_second = range(len(plan.values), len(plan.values) + len(added))
    plan.values += map(schema.EValue, added)
    instructions = plan.chains[0].instructions
    for index in firsts:
        instructions[index].instr_args.args += [*nones, is_first]
        instructions[index + 1].instr_args.args += [*nones, is_second]


def unmarked(call: Any, plan: Any) -> Any:
    """An instruction's call, without the mark if it has one. It then ends with its result."""
    if not isinstance(call, schema.KernelCall):
        return call
    is_ours = plan.operators[call.op_index].name.startswith("stagewise::")
    is_marked = is_ours and isinstance(plan.values[call.args[-1]].val, schema.Bool)
    return schema.KernelCall(call.op_index, call.args[: -_NONES - 1]) if is_marked else call
