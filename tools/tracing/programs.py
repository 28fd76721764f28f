"""The values inside a `Program`."""

import copy
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import schema

from stagewise.backends import Program, ProgramError, register_kernels
from stagewise.backends.format.manifest import check_registered
from stagewise.backends.format.pairs import unmarked
from stagewise.backends.format.report import Place
from stagewise.backends.format.values import ValueMapping
from stagewise.backends.ops.declaration import MAX_RANK
from stagewise.backends.support import executorch_private
from stagewise.backends.support.alignment import TENSOR_ALIGNMENT, round_up
from stagewise.backends.support.errors import first_line
from stagewise.tools.samples import Call, as_inputs, as_real
from stagewise.tools.tracing.values import Trace, TracedValue


class ProgramRunner:
    """Runs the program's own instructions, in its own memory plan, on the real kernels. A copy
    after each one keeps its result as a further output."""

    def __init__(self, program: Program) -> None:
        self.signature, self._manifest = program.signature, program.manifest
        file = executorch_private.read_pte(program.buffer)
        self._probed = self._add_probes(file.program.execution_plan[0])
        check_registered(program.manifest.ops)
        register_kernels()
        self._loaded = executorch_private.runtime().load_program(executorch_private.write_pte(file))
        self._method = self._loaded.load_method("forward")

    def _add_probes(self, plan: Any) -> list[tuple[ValueMapping, Place, str]]:
        chain, probed = plan.chains[0], []
        # A probe comes between the calls of a pair.
        calls = [unmarked(instruction.instr_args, plan) for instruction in chain.instructions]
        # With control flow, not every instruction runs.
        if not all(isinstance(call, schema.KernelCall) for call in calls):
            return []
        copy_op = len(plan.operators)
        plan.operators.append(schema.Operator("stagewise::permute", "out"))

        def add(value: Any) -> int:
            plan.values.append(schema.EValue(value))
            return len(plan.values) - 1

        chain.instructions = []
        mappings = self._manifest.values[len(self.signature.inputs) :]
        for call, mapping, place in zip(calls, mappings, self._manifest.layers, strict=True):
            chain.instructions.append(schema.Instruction(call))
            op, result = (
                plan.operators[call.op_index].name.partition("::")[2],
                plan.values[call.args[-1]].val,
            )
            if not mapping.value or op in ("dequantize", "copy_") or not _can_copy(result):
                continue
            kept, start = copy.copy(result), plan.non_const_buffer_sizes[1]
            kept.allocation_info, kept.data_buffer_idx = (
                schema.AllocationDetails(1, start % 2**32, start >> 32),
                0,
            )
            dtype = executorch_private.dtype_of(result)
            plan.non_const_buffer_sizes[1] += round_up(
                torch.Size(result.sizes).numel() * dtype.itemsize, TENSOR_ALIGNMENT
            )
            dims = add(schema.IntList([add(schema.Int(axis)) for axis in range(len(result.sizes))]))
            plan.outputs.append(out := add(kept))
            chain.instructions.append(
                schema.Instruction(schema.KernelCall(copy_op, [call.args[-1], dims, out, out]))
            )
            probed.append(
                (replace(mapping, qparams=None) if dtype.is_floating_point else mapping, place, op)
            )
        return probed

    def __call__(self, call: Call) -> Trace:
        inputs, count = as_inputs(self.signature, call), len(self.signature.outputs)
        try:
            results = self._method.execute(inputs)
        except RuntimeError as error:
            raise ProgramError(
                f"the runtime could not run the program ({first_line(error)})."
            ) from error
        given = zip(self._manifest.values, inputs, strict=False)
        values = [TracedValue(mapping, Place(), "input", x) for mapping, x in given]
        values += [
            TracedValue(*each, x) for each, x in zip(self._probed, results[count:], strict=True)
        ]
        # The pieces of a float op share its origin, though only the last has its shape and value.
        whole = [x for x in values if not x.mapping.axes or len(x.mapping.axes) == x.stored.dim()]
        return Trace(whole, as_real(self.signature.outputs, results[:count]))


def _can_copy(value: Any) -> bool:
    is_tensor = isinstance(value, schema.Tensor)
    return (
        is_tensor
        and len(value.sizes) <= MAX_RANK
        and list(value.dim_order) == sorted(value.dim_order)
    )
