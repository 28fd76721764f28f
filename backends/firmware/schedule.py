"""A static program as a list of calls on buffers, read from ExecuTorch's instructions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.exir import schema

from stagewise.backends.firmware.exactness import is_exact_aten, is_exact_kernel
from stagewise.backends.format.pairs import unmarked
from stagewise.backends.format.report import Place
from stagewise.backends.ops import OPS
from stagewise.backends.support import executorch_private, torch_private
from stagewise.backends.support.alignment import TENSOR_ALIGNMENT, round_up

#: ExecuTorch's names for copying a tensor, with a cast if the result has another dtype.
_COPIES = ("_to_dim_order_copy", "_clone_dim_order", "_to_copy", "clone", "alias_copy")


@dataclass(frozen=True)
class Buffer:
    shape: tuple[int, ...]
    dtype: torch.dtype
    #: In the arena. A constant has none.
    offset: int | None = None
    #: A constant's bytes, or a state's initial ones.
    data: bytes | None = field(default=None, repr=False)
    channels_last: bool = False
    is_dynamic: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> range:
        """Its bytes in the arena."""
        return range(0) if self.offset is None else range(self.offset, self.offset + self.nbytes)

    def meta(self) -> torch.Tensor:
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.empty(self.shape, dtype=self.dtype, device="meta", memory_format=order)

    def tensor(self, arena: bytearray) -> torch.Tensor:
        """Its values. Unless it is a constant, they share the arena's memory."""
        if not self.nbytes:
            return torch.empty(self.shape, dtype=self.dtype)
        memory = bytearray(self.data or b"") if self.offset is None else arena
        count, start = math.prod(self.shape), self.offset or 0
        flat = torch.frombuffer(memory, dtype=self.dtype, count=count, offset=start)
        return flat.as_strided(self.shape, self.meta().stride())


@dataclass(frozen=True)
class Instruction:
    #: One of our ops, such as `conv`, or with `is_ours` false one of ATen's, such as `where`.
    op: str
    is_ours: bool
    arguments: dict[str, Any]
    #: Its last result, or None for an instruction that makes no tensor.
    out: Buffer | None
    place: Place = field(default_factory=Place)
    #: For an ATen op that is no mere copy: the torch op, which takes `out`.
    overload: Any = None
    #: The results before `out`, of an ATen op that has several.
    earlier: tuple[Buffer, ...] = ()

    @property
    def results(self) -> tuple[Buffer, ...]:
        return (*self.earlier, self.out) if self.out else ()

    @property
    def is_plain_copy(self) -> bool:
        """It copies bytes, and does no more."""
        if self.op != "copy" or self.is_ours:
            return False
        forms = (
            (x.dtype, x.nbytes, x.channels_last) for x in (self.arguments["self"], self.result)
        )
        return len(set(forms)) == 1

    @property
    def result(self) -> Buffer:
        assert self.out is not None
        return self.out

    @property
    def is_exact(self) -> bool:
        """Whether Python, a host and a device all give it the same bits."""
        if self.is_ours:
            return is_exact_kernel(self.op)
        dtypes = (x.dtype for x in (*self.results, *(x for _, x in self.operands())))
        return is_exact_aten(self.op, dtypes, self.arguments.get("alpha", 1))

    @property
    def is_no_op(self) -> bool:
        """A permute onto its own input, whose bytes are in the result's order already."""
        if not self.is_ours or self.op != "permute":
            return False
        x, dims = self.arguments["x"], self.arguments["dims"]
        return x.span == self.result.span and x.meta().permute(dims).is_contiguous()

    def operands(self) -> Iterator[tuple[str, Buffer]]:
        for name, value in self.arguments.items():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Buffer):
                    yield name, each

    def __str__(self) -> str:
        return f"{self.op.removesuffix('_copy')} {self.place}"


@dataclass(frozen=True)
class Schedule:
    instructions: Sequence[Instruction]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    state: Sequence[Buffer]
    #: The planned tensors' extent.
    arena_bytes: int


def read_schedule(file: Any, places: Sequence[Place]) -> Schedule:
    """`file` is a `PTEFile`, and `places` has an entry for each instruction of `forward`."""
    plan = file.program.execution_plan[0]
    values: list[Any] = [_plain(value.val, file) for value in plan.values]
    for index, value in enumerate(plan.values):
        if isinstance(value.val, schema.IntList | schema.TensorList | schema.OptionalTensorList):
            values[index] = [values[item] if item >= 0 else None for item in value.val.items]
    instructions = [
        _instruction(unmarked(instruction.instr_args, plan), plan.operators, values, place)
        for instruction, place in zip(plan.chains[0].instructions, places, strict=True)
    ]
    arena_bytes = sum(plan.non_const_buffer_sizes)
    outputs = [values[index] for index in plan.outputs]
    for index, output in enumerate(outputs):
        # The caller finds every output in the arena, even one that is constant.
        if isinstance(output, Buffer) and output.offset is None:
            outputs[index] = Buffer(output.shape, output.dtype, arena_bytes)
            instructions.append(Instruction("copy", False, {"self": output}, outputs[index]))
            arena_bytes += round_up(output.nbytes, TENSOR_ALIGNMENT)
    state = {
        each.span: each
        for each in values
        if isinstance(each, Buffer) and each.offset is not None and each.data is not None
    }
    inputs = [values[index] for index in plan.inputs]
    return Schedule(instructions, inputs, outputs, list(state.values()), arena_bytes)


def _plain(value: Any, file: Any) -> Any:
    if isinstance(value, schema.Tensor):
        return _buffer(value, file)
    if isinstance(value, schema.Double):
        return float(value.double_val)
    if isinstance(value, schema.DoubleList | schema.BoolList):
        return list(value.items)
    return next(iter(vars(value).values()), None)


def _buffer(tensor: Any, file: Any) -> Buffer:
    shape, dtype = tuple(tensor.sizes), executorch_private.dtype_of(tensor)
    place, data = tensor.allocation_info, None
    if tensor.data_buffer_idx:
        stored = file.mutable_data if place else file.program.constant_buffer
        data = bytes(stored[tensor.data_buffer_idx].storage[: math.prod(shape) * dtype.itemsize])
    return Buffer(
        shape,
        dtype,
        place.memory_offset if place else None,
        data,
        channels_last=list(tensor.dim_order) == [0, 2, 3, 1],
        is_dynamic=tensor.shape_dynamism != schema.TensorShapeDynamism.STATIC,
    )


def _instruction(
    call: Any, operators: Sequence[Any], values: Sequence[Any], place: Place
) -> Instruction:
    if not isinstance(call, schema.KernelCall):
        return Instruction("control flow", False, {}, None, place)
    operator, given = operators[call.op_index], [values[index] for index in call.args]
    namespace, _, name = operator.name.partition("::")
    out = given[-1] if given and isinstance(given[-1], Buffer) else None
    if namespace == "stagewise":
        return Instruction(name, True, OPS[name].kernel.bind(given[:-2]), out, place)
    if name in _COPIES:
        return Instruction("copy", False, {"self": given[0]}, out, place)
    if name in ("copy", "copy_"):
        # Their first operand gives only the shape.
        return Instruction("copy", False, {"self": given[1]}, out, place)
    if name == "_empty_dim_order":
        return Instruction("zeros", False, {}, out, place, torch.ops.aten.zeros.out)
    if name == "et_view":
        return Instruction("copy", False, {"self": given[0]}, out, place)
    overload = getattr(getattr(torch.ops.aten, name, None), operator.overload or "default", None)
    if overload is None:
        return Instruction(name, False, {"operands": given}, None, place)
    declared = torch_private.schema(overload).arguments
    arguments = {each.name: x for each, x in zip(declared, given, strict=False) if not each.is_out}
    outs = [x for each, x in zip(declared, given, strict=False) if each.is_out] or [out]
    *earlier, out = (x for each in outs for x in (each if isinstance(each, list) else [each]))
    return Instruction(name, False, arguments, out, place, overload, tuple(earlier))
