"""LayerNorm and RMSNorm in float32, over the last `axes` axes. `lower` puts this in their place."""

from torch import Tensor
from torch.nn import functional as F

from stagewise.backends.ops.declaration import Form, Op, same_shape


def _reference(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: int, centred: bool, eps: float
) -> Tensor:
    if centred:
        return F.layer_norm(x, x.shape[-axes:], weight, bias, eps)
    scaled = F.rms_norm(x, list(x.shape[-axes:]), weight, eps)
    return scaled if bias is None else scaled + bias


OP = Op(
    "float_norm",
    Form(
        "Tensor<float32> x, Tensor<float32>? weight, Tensor<float32>? bias, "
        "int axes, bool centred, float eps",
        _reference,
        same_shape,
        "float32",
    ),
    keeps_float=True,
)
