"""A PT2E quantizer such as a user would write."""

import torch
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantizer as specs

aten = torch.ops.aten
CONVS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
SHARING = (aten.max_pool2d.default, aten.hardtanh.default)


def bias_parameters(observers):
    scale = observers[0].calculate_qparams()[0] * observers[1].calculate_qparams()[0]
    return scale, torch.zeros_like(scale, dtype=torch.int32)


class UserQuantizer(specs.Quantizer):
    """Convolutions with a derived bias. A max-pool or a hardtanh after one shares its spec."""

    def __init__(self, dtype=torch.int8, weight_scheme=torch.per_tensor_symmetric, training=False):
        super().__init__()
        observer = pt2e.FakeQuantize if training else pt2e.MinMaxObserver
        info = torch.iinfo(dtype)
        self.activation = specs.QuantizationSpec(
            dtype, observer, info.min, info.max, torch.per_tensor_affine
        )
        weight_observer = observer.with_args(averaging_constant=1) if training else observer
        self.weight = specs.QuantizationSpec(torch.int8, weight_observer, -127, 127, weight_scheme)

    def annotate(self, model):
        for node in model.graph.nodes:
            if node.target in CONVS:
                x, weight, bias = node.args[:3]
                derived = specs.DerivedQuantizationSpec(
                    [(x, node), (weight, node)],
                    bias_parameters,
                    torch.int32,
                    -(2**31),
                    2**31 - 1,
                    torch.per_tensor_symmetric,
                )
                inputs, output = (
                    {x: self.activation, weight: self.weight, bias: derived},
                    self.activation,
                )
            elif node.target in SHARING:
                output = specs.SharedQuantizationSpec(node.args[0])
                inputs = {node.args[0]: output}
            else:
                continue
            node.meta["quantization_annotation"] = specs.QuantizationAnnotation(
                inputs, output, _annotated=True
            )
        return model

    def validate(self, model):
        pass
