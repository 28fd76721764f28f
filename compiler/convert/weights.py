"""Integer weights and biases, whose sums provably fit their accumulators."""

import torch
from torch import Tensor
from torch.fx import Node

from stagewise.backends.ops.declaration import Role
from stagewise.backends.support.arithmetic import (
    INT16_MAX,
    INT32_MAX,
    INT32_MIN,
    SPANS,
    WIDE_SUM_MAX,
)
from stagewise.backends.support.errors import warn
from stagewise.compiler.decompose.stored_integers import is_stored, parts_of, stored
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.meta import meta, scheme_of
from stagewise.compiler.graph.nodes import attribute, call_of, calls, op_name
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import Pattern, find_pattern
from stagewise.compiler.graph.quantized import ALL_DEQUANTIZE, DEQUANTIZE, DEQUANTIZE_CHANNELS
from stagewise.compiler.graph.rewrite import Editor, rewrite


def _before_quantization(node: Node) -> Tensor:
    """For integers that the model brought, the values that they stand for."""
    while calls(node, *quantized.ALL_QUANTIZE, *ALL_DEQUANTIZE) and not is_stored(node):
        node = node.all_input_nodes[0]
    return evaluate(node).double()


@rewrite()
def fit_accumulators(node: Node, editor: Editor) -> bool:
    """Gives each call its own int32 bias, and widens weight scales until no sum can overflow."""
    pattern = find_pattern(node)
    if (
        isinstance(pattern, str)
        or Role.BIAS not in pattern.roles.values()
        or not scheme_of(node).bits
    ):
        return False
    (x,), (weight,) = pattern.operands(Role.OBSERVED), pattern.operands(Role.WEIGHT)
    qparams = quantized.qparams_of(x, DEQUANTIZE)
    if qparams is None or quantized.filter_scales(pattern, weight) is None:
        return False
    bias = next(pattern.operands(Role.BIAS), None)
    biases = torch.zeros(()) if bias is None else _before_quantization(bias)
    is_wide = pattern.op.weights.is_wide(call_of(weight)["dtype"])
    most, span = WIDE_SUM_MAX if is_wide else INT32_MAX, SPANS[qparams.bits]
    values, scales, by_filter = _fit(pattern, weight, biases / qparams.scale, span, most)

    options = dict(call_of(weight).args, input=values.to(call_of(weight)["dtype"]))
    del options["out_dtype"]
    if weight.target is DEQUANTIZE:
        options["scale"] = float(scales)
    else:
        options["scales"] = scales
    node.replace_input_with(weight, editor.call(weight.target, *options.values()))  # type: ignore[arg-type]
    if bias is not None:
        steps = by_filter.double() * qparams.scale
        if is_wide:
            # PT2E has no int64, so a large bias is an int32 at a power of two times that step.
            steps *= 2.0 ** ((biases / steps).abs() / INT32_MAX).log2().ceil().clamp(min=0)
        parts = (biases / steps).round().int(), steps.float(), torch.zeros(len(steps)).long()
        limits = INT32_MIN, INT32_MAX, torch.int32
        node.replace_input_with(bias, editor.call(DEQUANTIZE_CHANNELS, *parts, 0, *limits))
        editor.erase_unused(bias)
    editor.erase_unused(weight)
    return True


def _fit(
    pattern: Pattern, weight: Node, biases: Tensor, span: int, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The integer weight, its scales as they are stored, and the scale of each filter."""
    call, real = call_of(weight), _before_quantization(weight)
    if weight.target is DEQUANTIZE:
        scales, along = torch.tensor([call["scale"]]), [1] * real.dim()
    else:
        scales = attribute(call["scales"]).float()
        along = [-1 if axis == call["axis"] else 1 for axis in range(real.dim())]
    owners = torch.arange(len(scales)).reshape(along).expand(real.shape)
    owners = quantized.first_of_each_filter(pattern, owners)
    # A bias may take half of the sum's range. The loop widens scales until the products fit too.
    scales = scales.scatter_reduce(
        0, owners, (2 * biases.abs() / (most + 1)).float().expand(len(owners)), "amax"
    )
    # Kernels add two products in an int32, which a weight of -32768 could overflow.
    low = max(call["quant_min"], -INT16_MAX)
    while True:
        values = (real / scales.reshape(along)).round_().clamp_(low, call["quant_max"])
        magnitudes = (
            pattern.op.weights.filters(pattern.call, values).abs().reshape(len(owners), -1).sum(1)
        )
        over = magnitudes * span + (biases / scales[owners]).abs() + 1 > most
        if not over.any():
            return values, scales, scales[owners]
        scales[owners[over].unique()] *= 1.25


@rewrite()
def center_weights(node: Node, editor: Editor) -> bool:
    """Kernels take symmetric weights with a scale for each filter. A file's other weights
    keep their steps where those fit, and are rounded again where they do not."""
    if not meta(node).is_given or not (weights := scheme_of(node).weights):
        return False
    pattern = find_pattern(node, keeps_float=not scheme_of(node).bits)
    if isinstance(pattern, str):
        return False
    for weight in filter(is_stored, pattern.operands(Role.WEIGHT)):
        is_narrow = call_of(weight)["dtype"].itemsize <= weights.dtype.itemsize
        if is_narrow and quantized.filter_scales(pattern, weight) is not None:
            return False
        integers, scales, zero_points = parts_of(weight)
        real, axis = (integers - zero_points) * scales, pattern.op.weights.axis(pattern.call)
        others = [each for each in range(real.dim()) if each != axis]
        low = max(~weights.high, -INT16_MAX)
        needed = (real / weights.high).maximum(real / low).maximum(scales).amax(others, True)
        values = (real / needed).round()
        if not (values * needed).allclose(real, 1e-6, 0) and "warned" not in editor.memory:
            editor.memory["warned"] = True
            warn(
                f"The weights of {op_name(node)} {origin_of(node)}, and perhaps of later layers, "
                f"are not symmetric {weights} by output channel, so they are rounded again. For "
                f"the file's own integers, quantize it with symmetric {weights} weights."
            )
        centered = stored(
            editor, values.to(weights.dtype), needed.expand(real.shape), zero_points * 0
        )
        assert centered is not None
        node.replace_input_with(weight, centered)
        editor.erase_unused(weight)
        return True
    return False
