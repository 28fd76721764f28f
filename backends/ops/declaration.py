"""What an op file declares. Annotation, fusion, lowering and the C glue all read it."""

import enum
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stagewise.backends.ops.match import Call, Match
from stagewise.backends.support import torch_private
from stagewise.backends.support.arithmetic import WeightType
from stagewise.backends.targets import declaration as targets
from stagewise.backends.targets.declaration import Kernel, Target

#: A torch op, as a graph node's target.
Overload = Any
Arguments = dict[str, Any]
#: Axis `i` of a stored tensor is axis `order[i]` of the model's.
Order = Sequence[int]

MAX_RANK = 8
#: The shared headers, and in portable/ the kernels of Stagewise's own ops.
KERNELS = Path(__file__).resolve().parent.parent / "kernels"
#: What each dtype of a schema admits, besides `any`. C tells them apart by their sizes.
TENSOR_TYPES = {
    "int8": (torch.int8,),
    "int16": (torch.int16,),
    "int32": (torch.int32,),
    "int64": (torch.int64,),
    "float32": (torch.float32,),
    "int": (torch.int8, torch.int16),
    "index": (torch.int32, torch.int64),
    "sum": (torch.int32, torch.int64),
    "mask": (torch.bool, torch.float32),
    "weight": (torch.int8, torch.float16, torch.float32),
}

aten = torch.ops.aten
_PARAMETER = re.compile(r"(\w+)(?:<(\w+)>)?(\[\]|\?)? (\w+)(?:=(.+))?")

#: Activations that an op folds into the bounds of its output.
CLAMPS = frozenset({aten.relu.default, aten.hardtanh.default, aten.clamp.default})


class Role(enum.Enum):
    """What quantization does with an operand. Operands with no role are left untouched."""

    OBSERVED = "an activation with its own scale and zero point"
    SHARED = "an activation whose scale and zero point pass through to the result"
    WEIGHT = "a constant, stored as the scheme's WeightType"
    BIAS = "a constant, int32 at the product of the input's and the weight's scales"
    CONSTANT = "a constant that the op reads in float, at compile time"


@dataclass(frozen=True)
class Parameter:
    """One entry of a schema, such as `Tensor<int> x` or `int[] stride`."""

    kind: str
    dtype: str | None
    #: `[]` for a list, `?` for a tensor that may be None.
    suffix: str
    name: str
    default: str | None

    @classmethod
    def parse(cls, text: str) -> "Parameter":
        found = _PARAMETER.fullmatch(text.strip())
        if not found:
            raise ValueError(f"cannot read the parameter {text!r}")
        kind, dtype, suffix, name, default = found.groups()
        return cls(kind, dtype, suffix or "", name, default)

    @property
    def is_list(self) -> bool:
        return self.suffix == "[]"


@dataclass
class Form:
    """A callable form of an op. Its two functions take the schema's arguments by name."""

    #: Parameters in torch's syntax, with each tensor's dtype in angle brackets.
    schema: str
    #: The plain integer definition. It never calls a kernel.
    reference: Callable[..., Tensor]
    #: The result's shape; sizes may be symbolic.
    shape: Callable[..., Sequence[Any]]
    #: The result's dtype. `int` (int8 or int16) and `any` follow a `bits` argument if there is
    #: one, and otherwise the first tensor.
    result: str = "int"
    #: Its torch op, once its `Op` is registered.
    overload: Any = field(init=False, default=None)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [Parameter.parse(text) for text in self.schema.split(",")]

    @cached_property
    def defaults(self) -> Arguments:
        declared = zip(self.parameters, torch_private.schema(self.overload).arguments, strict=False)
        return {ours.name: theirs.default_value for ours, theirs in declared}

    def bind(self, args: Sequence[Any]) -> Arguments:
        """A call's arguments by name. An older file leaves out those that came later."""
        return self.defaults | dict(zip(self.defaults, args, strict=False))


class Borrowed(Form):
    """An ATen op that serves unchanged on integers, so it has no kernel of ours."""

    def __init__(self, overload: Overload, schema: str) -> None:
        self.overload, self.schema = overload, schema


@dataclass
class Lowering:
    """How an op whose kernel needs its channels last, or packed weights, gets there."""

    kernel: Form
    #: From the logical form's arguments to the kernel's. `x` is there for its shape and dtype.
    pack: Callable[[Arguments, Target, WeightType], Arguments]
    #: The axis of `x`, and of the result, that the kernel needs last.
    channel_axis: Callable[[Arguments], int]


@dataclass(frozen=True, kw_only=True)
class Weights:
    """How a covered call stores its `WEIGHT` operand, and which types of it the op takes."""

    #: The axis that per-channel scales run along.
    axis: Callable[[Call], int] = lambda call: 0
    #: Rearranges a tensor shaped like the weight so that axis 0 is the output channel.
    filters: Callable[[Call, Tensor], Tensor] = lambda call, weight: weight
    #: A scheme is refused unless the `dtype` of its `WeightType` is one of these.
    dtypes: Collection[torch.dtype] = (torch.int8,)
    #: Where its `weight` is int16, its sums and its bias are int64, and the call goes only to
    #: kernels that declare `wide_weights`. Otherwise every sum must fit an int32.
    widens: bool = False

    def is_wide(self, dtype: torch.dtype) -> bool:
        return self.widens and dtype == torch.int16


#: Of the ops that have a variant for int16 weights.
INTEGER_WEIGHTS = Weights(dtypes=(torch.int8, torch.int16), widens=True)


@dataclass(frozen=True)
class Window:
    """Along one axis, result `i` reads `size` positions of `x`, from `i * stride - before` on."""

    size: int
    stride: int = 1
    #: The padding at each end.
    before: int = 0
    after: int = 0
    #: The integer that it pads with, if `lower` may change its `before` and `after` arguments.
    fill: int | None = None


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """How far the debugger lets an op's result be from that of the float ops that it stands for.
    The functions take the logical form's arguments, with real tensors."""

    #: In quantization steps, for all of the result or for each value.
    steps: Callable[[Arguments], int | Tensor] = lambda arguments: 1
    #: For an op whose rounding errors add up: the dB that will do instead.
    sqnr: float | None = None
    #: For a float op that quantizes its input at run time: its result without that rounding, and
    #: the most that the rounding moves each value.
    unrounded: Callable[[Arguments], tuple[Tensor, Tensor] | None] = lambda arguments: None
    #: For a float op that magnifies a last bit: the dB to which its kernels and references agree.
    kernel_sqnr: float | None = None


@dataclass
class Op:
    """All that Stagewise knows of one fused op. docs/adding-an-op.md goes through the fields."""

    name: str
    #: What `fuse` emits: the model's own axis order, and unpacked weights.
    logical: Form
    _: KW_ONLY

    # What `annotate` and `fuse` read.
    #: The torch ops that it stands for, and the role of each of their quantized operands.
    covers: Mapping[Overload, Mapping[str, Role]] = field(default_factory=dict)
    #: From a matched call to the logical form's arguments.
    arguments: Callable[[Match], Arguments] = lambda match: {}
    #: Why a covered call must stay in float, or None.
    declines: Callable[[Call], str | None] = lambda call: None
    #: One-input ops that it takes in when they follow it.
    absorbs: Collection[Overload] = frozenset()
    weights: Weights = Weights()
    #: It only moves values, so it is integer just where its neighbours are.
    moves_data: bool = False
    #: For an op with `SHARED` operands: whether each result is one of their values, or zero.
    copies: Callable[[Call], bool] = lambda call: True
    #: Its activations stay float32, and only its weights are narrow.
    keeps_float: bool = False

    # What `lower` reads.
    #: The logical form's parameters that are activations, not tables or weights.
    activations: tuple[str, ...] = ("x",)
    #: The covered op written with other torch ops, if ExecuTorch has no float kernel for it.
    in_float: Callable[..., Tensor] | None = None
    lowering: Lowering | None = None
    #: For an op that runs in any axis order: the arguments that change when its tensors are
    #: stored in `order`, and its result's order.
    reorder: Callable[[Arguments, Order], tuple[Arguments, Order]] | None = None
    #: For a call of either form: a window for each spatial axis, or None for an axis that has no
    #: regular one. An op that works value by value has an empty list.
    windows: Callable[[Call], Sequence[Window | None]] | None = None
    #: If each channel of the result comes from the same channel of `x` alone: where that axis of
    #: `x` is in the result, or else None. Both count from the end.
    keeps_apart: Callable[[Call, int], int | None] | None = None

    # What the report and the tools read.
    #: The multiply-accumulates of a covered call, or of a call of the logical form.
    macs: Callable[[Call], Any] | None = None
    tolerance: Tolerance = Tolerance()
    #: A model's Python that reaches it, on a float tensor `{0}` of any shape and perhaps a `{1}`
    #: that broadcasts to it. The fuzzer and the tests draw on these. Ops that need more than such
    #: a line have a recipe in tools/fuzz/layers.py.
    examples: tuple[str, ...] = ()

    # What the runtime and the firmware read.
    #: The C file of its check and its portable kernel. By default, kernels/portable/<name>.c.
    source: str | os.PathLike[str] | None = None
    #: That kernel's bytes of scratch and its overlap, as for any `Kernel`. It takes every call.
    scratch: Callable[[targets.Arguments], int] = lambda arguments: 0
    overlap: Callable[[targets.Arguments], Mapping[str, int]] = lambda arguments: {}
    #: Its kernel also takes a tensor whose memory order is channels-last.
    reads_channels_last: bool = False
    #: For `expression` alone: firmware has it as loops of its own, with no kernel or scratch.
    is_generated: bool = False

    @cached_property
    def fixed_bits(self) -> int | None:
        """The width of its activations under every static scheme, if its schema allows only one."""
        dtypes = (p.dtype for p in self.logical.parameters if p.name in self.activations)
        return {"int8": 8, "int16": 16}.get(next(dtypes) or "")

    def runs_in_float(self, covered: Overload) -> bool:
        """ExecuTorch has no float kernel for a user's own torch op, so that needs `in_float`."""
        return bool(self.in_float) or covered.namespace in ("aten", "stagewise")

    @property
    def kernel(self) -> Form:
        """What the `.pte` calls, as `stagewise::<name>.out`."""
        return self.lowering.kernel if self.lowering else self.logical

    @cached_property
    def portable(self) -> Kernel:
        source = Path(self.source or KERNELS / "portable" / f"{self.name}.c")
        symbol = f"sw_{self.name}_portable"
        return Kernel(self.name, source, self.scratch, self.overlap, symbol, wide_weights=True)

    def candidates(self, kernels: Sequence[Kernel]) -> list[Kernel]:
        """Its own among a table's kernels, in the order in which a call is offered to them."""
        return [*(each for each in kernels if each.op == self.name), self.portable]

    def select(self, kernels: Sequence[Kernel], arguments: targets.Arguments) -> tuple[Kernel, int]:
        """The first candidate that takes a call, and its bytes of scratch."""
        is_wide = self.weights.widens and self.weights.is_wide(arguments["weight"].dtype)
        able = (each for each in self.candidates(kernels) if each.wide_weights or not is_wide)
        offers = ((each, each.scratch(arguments)) for each in able)
        return next((kernel, scratch) for kernel, scratch in offers if scratch is not None)


def same_shape(x: Tensor, **_: Any) -> Sequence[Any]:
    """The `shape` of a form whose result is shaped like its `x`."""
    return x.shape


def elementwise(arguments: Arguments, order: Order) -> tuple[Arguments, Order]:
    """The `reorder` of an op with no argument that names an axis."""
    return {}, order


def along_dim(arguments: Arguments, order: Order) -> tuple[Arguments, Order]:
    """The `reorder` of an op whose `dim` argument names an axis."""
    return {"dim": order.index(arguments["dim"])}, order


def per_axis(*names: str) -> Callable[[Arguments, Order], tuple[Arguments, Order]]:
    """The `reorder` of an op whose named arguments hold one entry for each axis."""
    return lambda arguments, order: (
        {name: [arguments[name][axis] for axis in order] for name in names},
        order,
    )
