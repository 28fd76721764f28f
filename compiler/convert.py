"""Stage 3: fixes every scale and integer weight. None changes later."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.arithmetic import ACTIVATION_SPAN, INT32_MAX, INT32_MIN
from stagewise.backends.errors import CompileError
from stagewise.backends.ops import OPS
from stagewise.backends.ops._declaration import Role
from stagewise.backends.quiet import quiet_libraries
from stagewise.compiler.annotate import Annotated, observer_nodes
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.constants import evaluate, finish_folding, fold_constants
from stagewise.compiler.graph.modules import clone
from stagewise.compiler.graph.nodes import (
    attribute,
    call_of,
    calls,
    is_constant,
    is_static,
    op_name,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import Pattern, find_pattern
from stagewise.compiler.graph.quantized import ALL_DEQUANTIZE, DEQUANTIZE, DEQUANTIZE_CHANNELS
from stagewise.compiler.graph.rewrite import Editor, check_skip, rewrite, run_rewrites
from stagewise.compiler.stage import Stage, expect

_WEIGHTED = [t for op in OPS.values() for t, roles in op.covers.items() if Role.WEIGHT in roles.values()]


@dataclass(repr=False, eq=False)
class Converted(Stage):
    """Float ops between quantize and dequantize nodes, with integer weights."""

    quantizer: Quantizer


def convert(annotated: Annotated, *, skip: Collection[str] = ()) -> Converted:
    """Replace each observer by a quantize and a dequantize with the parameters that it chose."""
    expect("convert", annotated, Annotated)
    skip = check_skip("convert", skip)
    if annotated.needs_calibration:
        raise CompileError(
            "convert",
            "the model is not calibrated: its observers have seen no data. "
            "Call annotated.calibrate(samples) first"
            f"{', or train annotated.module in train mode' * annotated.training}.",
        )
    annotated.check_finite("convert", "in the data that the observers saw")
    module = clone(annotated.module).requires_grad_(False).eval()
    module.meta["training"] = False
    fired = run_rewrites("convert", module, (finish_folding, fold_constants), skip)
    _observe_constants(module)
    with quiet_libraries():
        module = convert_pt2e(module, fold_quantize=False)
    fired += run_rewrites("convert", module, (fit_accumulators, store_quantized), skip)
    module = clone(module, own_tensors=False).eval()
    return Converted(module, annotated.signature, fired, annotated.quantizer)


def _observe_constants(module: torch.fx.GraphModule) -> None:
    """Weights may have changed since they were last observed, or never have been."""
    for node in observer_nodes(module):
        if is_static(source := node.all_input_nodes[0]):
            value = evaluate(source)
            if not value.isfinite().all():
                reader = next(iter(node.users))
                raise CompileError(
                    "convert",
                    f"a weight of {op_name(reader)} {origin_of(reader)} is not finite: it holds "
                    "NaN or infinity. Mend the model, or give that layer the scheme 'float'.",
                )
            attribute(node).train()(value)


def _before_quantization(node: Node) -> Tensor:
    while calls(node, *quantized.ALL_QUANTIZE, *ALL_DEQUANTIZE):
        node = node.all_input_nodes[0]
    return evaluate(node).double()


@rewrite(*_WEIGHTED)
def fit_accumulators(node: Node, editor: Editor) -> bool:
    """Gives each call its own int32 bias, and widens weight scales until no sum can overflow."""
    pattern = find_pattern(node)
    if isinstance(pattern, str):
        return False
    (x,), (weight,) = pattern.operands(Role.OBSERVED), pattern.operands(Role.WEIGHT)
    affine = quantized.affine_of(x, DEQUANTIZE)
    if affine is None or quantized.filter_scales(pattern, weight) is None:
        return False
    bias = next(pattern.operands(Role.BIAS), None)
    biases = torch.zeros(()) if bias is None else _before_quantization(bias)
    values, scales, by_filter = _fit(pattern, weight, biases / affine.scale)

    options = dict(call_of(weight).args, input=values.to(torch.int8))
    del options["out_dtype"]
    if weight.target is DEQUANTIZE:
        options["scale"] = float(scales)
    else:
        options["scales"] = scales
    node.replace_input_with(weight, editor.call(weight.target, *options.values()))  # type: ignore[arg-type]
    if bias is not None:
        steps = by_filter.double() * affine.scale
        stored = (biases / steps).round().int(), steps.float(), torch.zeros(len(steps)).long()
        limits = INT32_MIN, INT32_MAX, torch.int32
        node.replace_input_with(bias, editor.call(DEQUANTIZE_CHANNELS, *stored, 0, *limits))
        editor.erase_unused(bias)
    editor.erase_unused(weight)
    return True


def _fit(pattern: Pattern, weight: Node, biases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The integer weight, its scales as they are stored, and the scale of each filter."""
    call, real = call_of(weight), _before_quantization(weight)
    if weight.target is DEQUANTIZE:
        scales, along = torch.tensor([call["scale"]]), [1] * real.dim()
    else:
        scales = attribute(call["scales"]).float()
        along = [-1 if axis == call["axis"] else 1 for axis in range(real.dim())]
    owners = torch.arange(len(scales)).reshape(along).expand(real.shape)
    owners = quantized.first_of_each_filter(pattern, owners)
    # Half of the accumulator is for the bias; the loop settles the products.
    scales = scales.scatter_reduce(0, owners, (biases.abs() / 2**30).float().expand(len(owners)), "amax")
    while True:
        values = (real / scales.reshape(along)).round_().clamp_(call["quant_min"], call["quant_max"])
        magnitudes = pattern.op.weights.filters(pattern.call, values).flatten(1).abs().sum(1)
        over = magnitudes * ACTIVATION_SPAN + (biases / scales[owners]).abs() + 1 > INT32_MAX
        if not over.any():
            return values, scales, scales[owners]
        scales[owners[over].unique()] *= 1.25


@rewrite(quantized.QUANTIZE, quantized.QUANTIZE_CHANNELS)
def store_quantized(node: Node, editor: Editor) -> Node | None:
    source = node.all_input_nodes[0]
    return editor.constant(evaluate(node), "quantized") if is_constant(source) else None
