"""Small models shaped like public quantization and lowering bug reports.

Every builder returns a fresh model in eval mode. Weights and samples come from
torch's global generator, so seed it first for a repeatable case.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from runtime_tests.support import normal, trained


@dataclass(frozen=True)
class Case:
    """A model and a source of fresh positional inputs of fixed shapes."""

    model: nn.Module
    sample: Callable[[], tuple[Tensor, ...]]


CASES: dict[str, Callable[[], Case]] = {}


def case(build: Callable[[], Case]) -> Callable[[], Case]:
    """Register a builder under its own name."""
    CASES[build.__name__] = build
    return build


@case
def shared_conv_bn() -> Case:
    """One conv and BatchNorm pair serves two inputs. https://github.com/pytorch/ao/pull/2795"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tower = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
            self.head = nn.Conv2d(8, 4, 1)

        def forward(self, left: Tensor, right: Tensor) -> Tensor:
            return self.head(self.tower(left) + self.tower(right))

    return Case(
        trained(Model()), lambda: (torch.randn(1, 3, 10, 10), 2.0 * torch.randn(1, 3, 10, 10))
    )


@case
def inplace_residual() -> Case:
    """The residual add and its ReLU work in place. https://github.com/pytorch/executorch/pull/22159"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(inplace=True))
            self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
            self.head = nn.Conv2d(8, 4, 1)

        def forward(self, x: Tensor) -> Tensor:
            skip = self.stem(x)
            y = self.body(skip)
            y += skip
            return self.head(y.relu_())

    return Case(trained(Model()), normal((1, 3, 10, 10)))


@case
def add_with_alpha() -> Case:
    """Add and subtract scale an operand by alpha. https://github.com/pytorch/executorch/pull/22153"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.base = nn.Linear(12, 16)
            self.boost = nn.Linear(12, 16)
            self.damp = nn.Linear(12, 16)

        def forward(self, x: Tensor) -> Tensor:
            y = torch.add(self.base(x), self.boost(x), alpha=2.5)
            return torch.sub(y, self.damp(x), alpha=0.25)

    return Case(trained(Model()), normal((4, 12)))


@case
def integer_position_offset() -> Case:
    """Integer scalar arithmetic makes the indices. https://github.com/pytorch/executorch/issues/22062"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Linear(10, 16)
            self.positions = nn.Embedding(20, 16)
            self.head = nn.Linear(16, 6)

        def forward(self, x: Tensor) -> Tensor:
            index = torch.arange(x.shape[1]) * 2 + 1
            return self.head(self.project(x) + self.positions(index))

    return Case(trained(Model()), normal((1, 8, 10)))


@case
def two_way_broadcast_add() -> Case:
    """Both operands of an add are broadcast. https://github.com/pytorch/pytorch/issues/64660"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rows = nn.Linear(10, 12)
            self.columns = nn.Linear(6, 12)
            self.head = nn.Linear(12, 5)

        def forward(self, rows: Tensor, columns: Tensor) -> Tensor:
            return self.head(F.relu(self.rows(rows) + self.columns(columns)))

    return Case(trained(Model()), normal((1, 4, 1, 10), (3, 1, 7, 6)))


@case
def cat_relu6_with_bypass() -> Case:
    """A ReLU6 branch joins a wider signed bypass. https://github.com/pytorch/executorch/issues/20486"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.branch = nn.Sequential(
                nn.Conv2d(4, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU6()
            )
            self.head = nn.Conv2d(10, 4, 1)

        def forward(self, x: Tensor) -> Tensor:
            return self.head(torch.cat((self.branch(x), x), dim=1))

    return Case(trained(Model()), lambda: (4.0 * torch.randn(1, 4, 8, 8),))


@case
def same_padding_even_conv2d() -> Case:
    """An even kernel makes padding='same' lopsided. https://github.com/pytorch/executorch/issues/20517"""
    model = nn.Sequential(
        nn.Conv2d(2, 8, (4, 2), padding="same"),
        nn.ReLU(),
        nn.Conv2d(8, 4, (6, 1), padding="same"),
        nn.ReLU(),
    )
    return Case(trained(model), normal((1, 2, 9, 7)))


@case
def channel_slices_recombined() -> Case:
    """Slices of unlike range come from one tensor. https://github.com/pytorch/executorch/issues/21831"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.expand = nn.Conv1d(4, 18, 3)
            self.head = nn.Conv1d(6, 3, 1)

        def forward(self, x: Tensor) -> Tensor:
            y = self.expand(x)
            return self.head(y[:, :6] * y[:, 6:12] + y[:, 12:])

    model = Model()
    trained(model)
    with torch.no_grad():
        model.expand.weight[6:12] *= 0.4
    return Case(model, normal((1, 4, 20)))


@case
def max_pool_ceil_mode() -> Case:
    """The last max-pool window overhangs the input. https://github.com/pytorch/executorch/issues/3567"""
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.MaxPool2d(3, stride=2, ceil_mode=True),
        nn.Conv2d(8, 4, 1),
    )
    return Case(trained(model), normal((1, 3, 10, 8)))


@case
def dilated_grouped_conv1d() -> Case:
    """Conv1d layers use dilation, stride and groups. https://github.com/pytorch/executorch/pull/18323"""
    model = nn.Sequential(
        nn.Conv1d(6, 12, 3, dilation=3, padding=3, groups=3),
        nn.BatchNorm1d(12),
        nn.ReLU(),
        nn.Conv1d(12, 8, 3, stride=2, dilation=2, groups=2),
    )
    return Case(trained(model), normal((2, 6, 25)))


@case
def transposed_output_padding() -> Case:
    """A transposed conv pads its output unevenly. https://github.com/pytorch/executorch/pull/8462"""
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 5, 3, stride=(2, 3), padding=1, output_padding=(1, 2)),
    )
    return Case(trained(model), normal((1, 3, 10, 8)))


@case
def channels_last_spatial_mean() -> Case:
    """A channels_last batch ends in a spatial mean. https://github.com/pytorch/executorch/issues/19139"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2d(4, 10, 3)

        def forward(self, x: Tensor) -> Tensor:
            return self.conv(x).tanh().mean((-2, -1))

    return Case(
        trained(Model()),
        lambda: (torch.randn(3, 4, 6, 5).contiguous(memory_format=torch.channels_last),),
    )


@case
def lowest_float_padding_mask() -> Case:
    """The lowest float32 masks attention scores. https://github.com/pytorch/pytorch/issues/100051"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.query = nn.Linear(16, 16)
            self.key = nn.Linear(16, 16)
            self.value = nn.Linear(16, 16)

        def forward(self, x: Tensor, keep: Tensor) -> Tensor:
            scores = self.query(x) @ self.key(x).transpose(1, 2) * 0.25
            scores = scores + (1.0 - keep) * torch.finfo(torch.float32).min
            return scores.softmax(-1) @ self.value(x)

    def sample() -> tuple[Tensor, ...]:
        keep = torch.arange(8) < torch.randint(3, 9, (2, 1, 1))
        return torch.randn(2, 8, 16), keep.float()

    return Case(trained(Model()), sample)


@case
def bias_overflow_dead_channels() -> Case:
    """Near-zero gains push folded biases past int32. https://github.com/microsoft/onnxruntime/issues/11415"""
    norm = nn.BatchNorm2d(8)
    model = trained(
        nn.Sequential(nn.Conv2d(8, 8, 3, groups=8, bias=False), norm, nn.ReLU(), nn.Conv2d(8, 4, 1))
    )
    with torch.no_grad():
        norm.weight[::3] = 1e-9
        norm.bias[::3] = 1.5
    return Case(model, normal((1, 8, 8, 8)))


@case
def rank3_linear_then_batchnorm() -> Case:
    """BatchNorm acts on another axis of equal size. https://github.com/pytorch/ao/issues/4116"""
    model = nn.Sequential(
        nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 4)
    )
    return Case(trained(model), normal((2, 8, 10)))


@case
def dict_outputs_around_relu() -> Case:
    """A conv is read both before and after its ReLU. https://github.com/pytorch/executorch/pull/6894"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv = nn.Conv2d(3, 6, 3)
            self.head = nn.Conv2d(6, 2, 1)

        def forward(self, x: Tensor) -> dict[str, Tensor]:
            raw = self.conv(x)
            active = F.relu(raw)
            return {"scores": self.head(active), "raw": raw, "active": active}

    return Case(trained(Model()), normal((1, 3, 8, 8)))


@case
def functional_keyword_arguments() -> Case:
    """Functional ops take their tensors by keyword. https://github.com/pytorch/pytorch/issues/95492"""

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.kernel = nn.Parameter(0.2 * torch.randn(6, 3, 3, 3))
            self.matrix = nn.Parameter(0.1 * torch.randn(10, 96))
            self.offset = nn.Parameter(0.3 * torch.randn(10))

        def forward(self, x: Tensor) -> Tensor:
            y = F.conv2d(input=x, weight=self.kernel, padding=1, stride=2)
            y = F.gelu(input=y, approximate="tanh").flatten(start_dim=1)
            return F.linear(bias=self.offset, weight=self.matrix, input=y)

    return Case(trained(Model()), normal((2, 3, 8, 8)))


@case
def weight_norm_upsampler() -> Case:
    """Weights are computed by weight_norm on each call. https://github.com/pytorch/executorch/issues/3946"""
    first = nn.Conv1d(6, 12, 5, padding=2, padding_mode="reflect")
    second = nn.ConvTranspose1d(12, 4, 4, stride=2, padding=1)
    model = trained(nn.Sequential(first, nn.LeakyReLU(0.2), second))
    for layer in (first, second):
        nn.utils.parametrizations.weight_norm(layer)
        gain = layer.get_parameter("parametrizations.weight.original0")
        with torch.no_grad():
            gain.uniform_(0.5, 1.5)
    return Case(model.eval(), normal((1, 6, 16)))
