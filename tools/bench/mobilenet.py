"""MobileNetV2, with dense random weights."""

import torch
from torch import Tensor, nn

#: Each stage's expansion, channels, blocks and first stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _conv_bn(
    c_in: int, c_out: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(c_out, momentum=None)]


class InvertedResidual(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden = c_in * expansion
        expand = [*_conv_bn(c_in, hidden), nn.ReLU6()] if expansion > 1 else []
        depthwise = [*_conv_bn(hidden, hidden, 3, stride, hidden), nn.ReLU6()]
        self.layers = nn.Sequential(*expand, *depthwise, *_conv_bn(hidden, c_out))
        self.is_residual = stride == 1 and c_in == c_out

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.is_residual else self.layers(x)


def mobilenet_v2(images: Tensor) -> nn.Module:
    """Its batch norms take their statistics from `images`, so that no activation dies or grows."""
    layers, c_in = [*_conv_bn(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, c_out, blocks, stride in _STAGES:
        for index in range(blocks):
            layers.append(InvertedResidual(c_in, c_out, 1 if index else stride, expansion))
            c_in = c_out
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    model = nn.Sequential(*layers, *_conv_bn(c_in, 1280), nn.ReLU6(), *head)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Centred on the ReLU's corner, a deep random network amplifies every rounding error.
            nn.init.uniform_(layer.bias, 1, 2)
    with torch.no_grad():
        model.train()(images)
    return model.eval()
