"""The four MLPerf Tiny models."""

import itertools

import torch.nn.functional as F
from torch import Tensor, nn

_BN_EPS = 1e-3  # Keras's default, which the weights were trained with.


class ConvBN(nn.Module):
    """Convolution and batch norm; `pad` is (left, right, top, bottom)."""

    def __init__(
        self,
        c_in: int,
        c_out: int,
        kernel: int | tuple[int, int],
        stride: int = 1,
        pad: tuple[int, int, int, int] = (0, 0, 0, 0),
        groups: int = 1,
    ) -> None:
        super().__init__()
        left, right, top, bottom = pad
        symmetric = left == right and top == bottom
        self.pad = None if symmetric else pad
        padding = (top, left) if symmetric else (0, 0)
        self.conv = nn.Conv2d(c_in, c_out, kernel, stride, padding, groups=groups)
        self.bn = nn.BatchNorm2d(c_out, eps=_BN_EPS)

    def forward(self, x: Tensor) -> Tensor:
        if self.pad is not None:
            x = F.pad(x, self.pad)
        return self.bn(self.conv(x))


def _conv3x3(c_in: int, c_out: int, stride: int = 1, groups: int = 1) -> ConvBN:
    """TensorFlow's SAME padding: at stride 2, an even-sized map is padded at its end only."""
    pad = (1, 1, 1, 1) if stride == 1 else (0, 1, 0, 1)
    return ConvBN(c_in, c_out, 3, stride, pad, groups)


class Separable(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        self.depthwise = _conv3x3(c_in, c_in, stride, groups=c_in)
        self.pointwise = ConvBN(c_in, c_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.pointwise(F.relu(self.depthwise(x))))


class Residual(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        self.first = _conv3x3(c_in, c_out, stride)
        self.second = _conv3x3(c_out, c_out)
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(c_in, c_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class Classifier(nn.Module):
    """Stem, blocks, average pool and a linear head that returns logits."""

    def __init__(
        self, stem: ConvBN, blocks: list[nn.Module], pool: tuple[int, int], head: nn.Linear
    ) -> None:
        super().__init__()
        self.stem = stem
        self.blocks = nn.Sequential(*blocks)
        self.pool = nn.AvgPool2d(pool)
        self.head = head

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(F.relu(self.stem(x)))
        return self.head(self.pool(x).flatten(1))


def ds_cnn() -> nn.Module:
    stem = ConvBN(1, 64, (10, 4), stride=2, pad=(1, 1, 4, 5))
    return Classifier(stem, [Separable(64, 64) for _ in range(4)], (25, 5), nn.Linear(64, 12))


def resnet8() -> nn.Module:
    blocks: list[nn.Module] = [Residual(16, 16), Residual(16, 32, 2), Residual(32, 64, 2)]
    return Classifier(_conv3x3(3, 16), blocks, (8, 8), nn.Linear(64, 10))


def mobilenet_v1() -> nn.Module:
    widths = (8, 16, 32, 32, 64, 64, 128, 128, 128, 128, 128, 128, 256, 256)
    strides = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)
    blocks: list[nn.Module] = [
        Separable(*spec) for spec in zip(widths[:-1], widths[1:], strides, strict=True)
    ]
    return Classifier(_conv3x3(3, 8, 2), blocks, (3, 3), nn.Linear(256, 2))


def autoencoder() -> nn.Module:
    widths = (640, 128, 128, 128, 128, 8, 128, 128, 128, 128)
    layers: list[nn.Module] = []
    for n_in, n_out in itertools.pairwise(widths):
        layers += [nn.Linear(n_in, n_out), nn.BatchNorm1d(n_out, eps=_BN_EPS), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(128, 640))
