"""float32 to int8."""

from stagewise.backends.arithmetic import quantize
from stagewise.backends.ops._declaration import Form, Op, elementwise, same_shape

OP = Op(
    "quantize",
    Form(
        "Tensor<float32> x, float reciprocal, int zero_point, int low, int high",
        quantize,
        same_shape,
    ),
    reorder=elementwise,
)
