"""What a compiled model takes and returns, and the check of each call against it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagewise.backends.format.conditions import evaluate
from stagewise.backends.format.structure import Structure, rebuild, tensors_in
from stagewise.backends.support.arithmetic import QuantParams
from stagewise.backends.support.errors import ProgramError


@dataclass(frozen=True)
class DynamicAxis:
    """An axis whose size may vary. On an input it is `factor * symbol + offset`."""

    axis: int
    low: int
    high: int
    symbol: str = ""
    factor: int = 1
    offset: int = 0


@dataclass(frozen=True)
class TensorInfo:
    """One input or output. `shape` holds the upper bound of each dynamic axis."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    channels_last: bool = False
    dynamic: tuple[DynamicAxis, ...] = ()
    affine: QuantParams | None = None

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """In elements, at `shape`."""
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.empty(self.shape, device="meta", memory_format=order).stride()

    @property
    def scale(self) -> float | None:
        return self.affine.scale if self.affine else None

    @property
    def zero_point(self) -> int | None:
        return self.affine.zero_point if self.affine else None

    def quantize(self, x: Tensor) -> Tensor:
        """The integers that stand for the real values `x`."""
        affine, x = self._quantization(), torch.as_tensor(x)
        if x.dtype == self.dtype:
            raise ProgramError(
                f"quantize takes real values, but got {dtype_name(x.dtype)}, which {self.name} "
                "holds already. If they are real values, convert them with .float() first."
            )
        return affine.quantize(x)

    def dequantize(self, q: Tensor) -> Tensor:
        """The real values that the integers `q` stand for."""
        affine, q = self._quantization(), torch.as_tensor(q)
        if q.is_floating_point():
            raise ProgramError(f"dequantize takes integers, but got {dtype_name(q.dtype)}.")
        return affine.dequantize(q)

    def _quantization(self) -> QuantParams:
        if self.affine is None:
            raise ProgramError(
                f"{self.name} is {dtype_name(self.dtype)}, not quantized. "
                "Compile with quantized_io=True for integer inputs and outputs."
            )
        return self.affine

    def __str__(self) -> str:
        sizes = [str(size) for size in self.shape]
        for each in self.dynamic:
            sizes[each.axis] = f"{each.low}..{each.high}"
        return f"{dtype_name(self.dtype)}[{', '.join(sizes)}]"

    def to_data(self) -> dict[str, Any]:
        return asdict(self) | {"dtype": dtype_name(self.dtype)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "TensorInfo":
        return cls(
            data["name"],
            tuple(data["shape"]),
            getattr(torch, data["dtype"]),
            data["channels_last"],
            tuple(DynamicAxis(**axis) for axis in data["dynamic"]),
            data["affine"] and QuantParams(**data["affine"]),
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    #: Each argument's structure. The first `positional` of them may be given by position.
    arguments: Mapping[str, Structure] = field(default_factory=dict)
    positional: int = 0
    result: Structure = field(default_factory=dict)
    #: What dynamic sizes must satisfy besides their bounds: each as text and as an expression.
    conditions: Sequence[Sequence[Any]] = ()

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """A call's tensors, checked and ready to run."""
        # The usual call, for which `gather` and `check` would take as long as a small model.
        found = []
        for x in args:
            if type(x) is Tensor and x.is_cpu and x.layout is torch.strided:
                found.append((x.dtype, x.shape, x.stride()))
        if found == self._plain_inputs and len(found) == len(args) and not kwargs:
            return list(args)
        return self.check(self.gather(args, kwargs))

    @cached_property
    def _plain_inputs(self) -> list[tuple[Any, ...]] | None:
        """None unless the arguments are just tensors of fixed shapes, given by position."""
        flat = [{"tensor": index} for index in range(self.positional)]
        if list(self.arguments.values()) != flat or any(x.dynamic for x in self.inputs):
            return None
        return [(x.dtype, x.shape, x.strides) for x in self.inputs]

    def gather(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """A call's tensors in the order of `inputs`, with their shapes not yet checked."""
        given = dict(zip(self.arguments, args, strict=False), **kwargs)
        count = len(args) + len(kwargs)
        if (
            len(args) > self.positional
            or count != len(given)
            or given.keys() != self.arguments.keys()
        ):
            names = list(self.arguments)
            names[self.positional :] = [f"{name}=" for name in names[self.positional :]]
            keywords = f", with the keywords {', '.join(kwargs)}" if kwargs else ""
            raise ProgramError(
                f"the model takes {len(names)} input{'s' * (len(names) != 1)} "
                f"({', '.join(names)}), but got {count}{keywords}."
            )
        flat: list[Any] = [None] * len(self.inputs)
        for name, structure in self.arguments.items():
            for index, value in tensors_in(structure, given[name], name):
                flat[index] = value if isinstance(value, Tensor) else self._tensor(index, value)
        return flat

    def scatter(self, tensors: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The inverse of `gather`: a call's `args` and `kwargs`."""
        given = list(self.as_keywords(tensors).items())
        return tuple(x for _, x in given[: self.positional]), dict(given[self.positional :])

    def as_keywords(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        """The same call as one sample of calibration data."""
        return {name: rebuild(structure, tensors) for name, structure in self.arguments.items()}

    def _tensor(self, index: int, value: Any) -> Tensor:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
        info = self.inputs[index]
        raise ProgramError(
            f"input {info.name} must be a tensor, {info}, but got a {type(value).__name__}."
        )

    def check(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The tensors in the memory order that the model takes, once all of them fit it."""
        symbols: dict[str, tuple[int, str]] = {}
        arranged = []
        for info, tensor in zip(self.inputs, tensors, strict=True):
            if tensor.dtype != info.dtype:
                hint = " Its quantize() method converts real values." if info.affine else ""
                raise ProgramError(
                    f"input {info.name} must have dtype {dtype_name(info.dtype)}, "
                    f"but has {dtype_name(tensor.dtype)}.{hint}"
                )
            if not tensor.is_cpu or tensor.layout != torch.strided:
                raise ProgramError(f"input {info.name} must be a dense tensor on the CPU.")
            if info.dynamic or tensor.shape != info.shape:
                _check_shape(info, tensor.shape, symbols)
            is_ready = not info.dynamic and tensor.stride() == info.strides
            arranged.append(tensor if is_ready else _arrange(tensor, info.channels_last))
        for text, expression in self.conditions:
            if not evaluate(expression, lambda name: symbols[name][0]):
                named = [
                    f"{n} = {size} is {where}" for n, (size, where) in symbols.items() if n in text
                ]
                raise ProgramError(
                    f"the model was captured only for sizes with {text}, and {'; '.join(named)}."
                )
        return arranged

    def rows(self) -> list[tuple[str, str]]:
        rows = [
            (f"input {x.name}", f"{x}{', channels last' * x.channels_last}") for x in self.inputs
        ]
        return rows + [(f"output {x.name.removeprefix('output_')}", str(x)) for x in self.outputs]

    def to_data(self) -> dict[str, Any]:
        return {
            "inputs": [info.to_data() for info in self.inputs],
            "outputs": [info.to_data() for info in self.outputs],
            "arguments": self.arguments,
            "positional": self.positional,
            "result": self.result,
            "conditions": self.conditions,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Signature":
        inputs, outputs = (tuple(map(TensorInfo.from_data, data[k])) for k in ("inputs", "outputs"))
        return cls(**{**data, "inputs": inputs, "outputs": outputs})


def _arrange(tensor: Tensor, channels_last: bool) -> Tensor:
    """The runtime reads strides even on axes of size 1, which `contiguous()` leaves as they are."""
    if channels_last:
        return _arrange(tensor.permute(0, 2, 3, 1), False).permute(0, 3, 1, 2)
    return tensor.contiguous().view(-1).view(tensor.shape)


def _shape_advice(wanted: tuple[int, ...], given: tuple[int, ...]) -> str:
    if len(given) != len(wanted):
        is_short = len(given) == len(wanted) - 1
        return "Add the batch axis." if is_short else "The number of axes cannot vary."
    if len(given) > 2 and (given[-1], *given[1:-1]) == wanted[1:] != given[1:]:
        return "If it has its channels last, move them with movedim(-1, 1)."
    return "For sizes that vary, compile with dynamic_shapes."


def _check_shape(info: TensorInfo, shape: torch.Size, symbols: dict[str, tuple[int, str]]) -> None:
    dynamic = {each.axis: each for each in info.dynamic}
    if len(shape) != len(info.shape) or any(
        size != info.shape[axis] for axis, size in enumerate(shape) if axis not in dynamic
    ):
        raise ProgramError(
            f"input {info.name} must be {info}, but has the shape {list(shape)}. "
            f"{_shape_advice(info.shape, tuple(shape))}"
        )
    for axis, each in dynamic.items():
        where, size = f"dimension {axis} of input {info.name}", shape[axis]
        if not each.low <= size <= each.high:
            bound = f"upper bound {each.high}" if size > each.high else f"lower bound {each.low}"
            raise ProgramError(f"{where} is {size}, which is past its {bound}.")
        value, rest = divmod(size - each.offset, each.factor)
        if rest:
            raise ProgramError(f"{where} must be {each.factor} * n + {each.offset}, but is {size}.")
        known, source = symbols.setdefault(each.symbol, (value, where))
        if known != value:
            expected = known * each.factor + each.offset
            raise ProgramError(f"{where} must be {expected} to match {source}, but is {size}.")
