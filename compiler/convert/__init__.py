"""Stage 3: fixes every scale and integer weight. None changes later."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.support.errors import CompileError
from stagewise.backends.support.files import File
from stagewise.compiler.accuracy.reference import Reference, reference_for
from stagewise.compiler.accuracy.scores import Score
from stagewise.compiler.annotate import Annotated, observer_nodes
from stagewise.compiler.convert.equalize import equalize_channels
from stagewise.compiler.convert.exact import note_exact_arguments
from stagewise.compiler.convert.feedback import settle_state, widen_around_feedback, widen_feedback
from stagewise.compiler.convert.halves import store_halves
from stagewise.compiler.convert.inputs import (
    keep_input_arithmetic,
    keep_raw_residuals,
    normalize_before_quantizing,
    scale_input_channels,
)
from stagewise.compiler.convert.levels import (
    keep_given_integers,
    keep_quiet_results,
    keep_wide_ranges,
)
from stagewise.compiler.convert.masks import keep_masked_results
from stagewise.compiler.convert.outputs import (
    denormalize_after_dequantizing,
    keep_part_scales,
    scale_output_channels,
)
from stagewise.compiler.convert.ranges import (
    drop_outliers,
    keep_fine_scales,
    outlier_peaks,
    warn_of_lost_values,
)
from stagewise.compiler.convert.rare import leave_room_for_rare_scores
from stagewise.compiler.convert.rounding import (
    correct_biases,
    round_to_inputs,
    without_fitting_calls,
)
from stagewise.compiler.convert.saturation import fit_ranges_to_readers
from stagewise.compiler.convert.weights import center_weights, fit_accumulators
from stagewise.compiler.decompose.stored_integers import store_quantized
from stagewise.compiler.graph.constants import evaluate, finish_folding, fold_constants
from stagewise.compiler.graph.meta import forget_annotation, module_meta
from stagewise.compiler.graph.modules import allow_mode_changes, clone, fresh_copy
from stagewise.compiler.graph.nodes import (
    attribute,
    is_static,
    op_name,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.pt2e import pt2e_settings
from stagewise.compiler.graph.rewrite import check_skip, run_rewrites
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.stage import SavableStage, expect

_FROM_CALIBRATION = (
    settle_state,
    drop_outliers,
    keep_wide_ranges,
    keep_given_integers,
    widen_feedback,
    widen_around_feedback,
    normalize_before_quantizing,
    keep_input_arithmetic,
    keep_part_scales,
    denormalize_after_dequantizing,
    scale_output_channels,
    scale_input_channels,
    keep_raw_residuals,
    # What is added to a raw input has its unlike channels.
    denormalize_after_dequantizing,
    scale_output_channels,
    leave_room_for_rare_scores,
    fit_ranges_to_readers,
    keep_masked_results,
    keep_quiet_results,
    equalize_channels,
)
#: The rewrites that can leave an input or an output float, even under `quantized_io=True`.
FLOAT_BOUNDARY = frozenset(
    each.name
    for each in (
        *(widen_around_feedback, normalize_before_quantizing, scale_input_channels),
        *(keep_part_scales, denormalize_after_dequantizing, scale_output_channels),
        *(keep_input_arithmetic, keep_raw_residuals, keep_masked_results, keep_quiet_results),
    )
)
#: The rewrites that add to `float_ops`, and so would make `strict=True` fail.
FLOAT_INSIDE = frozenset(
    each.name
    for each in (
        *(widen_feedback, keep_input_arithmetic, keep_raw_residuals),
        *(keep_masked_results, keep_quiet_results),
    )
)
#: They make up for the weights' rounding, so they change what the float graph computes.
_FOR_ROUNDING = (round_to_inputs, correct_biases)


@dataclass(repr=False, eq=False)
class Converted(SavableStage):
    """Float ops between quantize and dequantize nodes, with integer weights."""

    quantizer: Quantizer
    #: What `fuse` scores its result on. A saved stage has the score instead.
    reference: Reference | None = None
    score: Score | None = None

    #: The score is that of the integer ops, so the next stage supplies this.
    scorer: ClassVar[Callable[["Converted"], Score | None]]

    def save(self, path: File) -> None:
        """Write a `.pt2` archive, from which `load` resumes. A path is written atomically."""
        # The file holds none of the user's data, yet must give the same report when it is resumed.
        if self.reference and not self.score:
            self.score = Converted.scorer(self)
        super().save(path)


@tracing_settings()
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
    module = fresh_copy(annotated.module).requires_grad_(False).eval()
    module_meta(module).training = False
    fired = run_rewrites("convert", module, (finish_folding, fold_constants), skip)
    reservoir = annotated.reservoir
    fired += run_rewrites("convert", module, _FROM_CALIBRATION, skip, reservoir)
    note_exact_arguments(module)
    fired += run_rewrites("convert", module, _FOR_ROUNDING, skip, reservoir)
    if reservoir and fired[round_to_inputs.name]:
        reservoir = without_fitting_calls(reservoir)
    warn_of_lost_values(module)
    reference = reference_for(module, reservoir, annotated.signature, outlier_peaks(module))
    fired += run_rewrites("convert", module, (keep_fine_scales,), skip)
    _observe_constants(module)
    fired += run_rewrites("convert", module, (store_halves,))
    for node in module.graph.nodes:
        # They name nodes of the graph that this one was copied from.
        forget_annotation(node)
    with pt2e_settings():
        module = convert_pt2e(module, fold_quantize=False)
    storing = center_weights, fit_accumulators, store_quantized
    fired += run_rewrites("convert", module, storing, skip)
    allow_mode_changes(module)
    module = clone(module, own_tensors=False).eval()
    return Converted(module, annotated.signature, fired, annotated.quantizer, reference)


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
