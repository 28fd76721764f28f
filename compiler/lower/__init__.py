"""Stage 5: layouts, packed weights, core ATen for what stayed float, and the memory plan."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor
from torch.fx import Node

from stagewise.backends.firmware.exactness import is_exact_aten
from stagewise.backends.firmware.schedule import read_schedule
from stagewise.backends.format.report import FloatOp, Report, first_few
from stagewise.backends.ops import op_of
from stagewise.backends.support.errors import CompileError, warn
from stagewise.backends.targets import resolve_target
from stagewise.compiler.convert import FLOAT_BOUNDARY, FLOAT_INSIDE
from stagewise.compiler.convert.feedback import AROUND_LOOP, IN_LOOP, widen_feedback
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.fuse import Fused
from stagewise.compiler.fuse.float_ops import find_float_ops
from stagewise.compiler.graph.constants import finish_folding, fold_constants
from stagewise.compiler.graph.costs import count_macs
from stagewise.compiler.graph.expansion import expand
from stagewise.compiler.graph.layers import names_of
from stagewise.compiler.graph.meta import module_meta
from stagewise.compiler.graph.modules import clone, fresh_copy
from stagewise.compiler.graph.nodes import (
    as_list,
    call_of,
    op_name,
    schema_of,
    value_of,
)
from stagewise.compiler.graph.rewrite import check_skip, optional_rewrite, run_rewrites
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.lower import (
    attention,
    bands,
    boundary,
    channels,
    epilogues,
    float_forms,
    layout,
    lookups,
    movement,
    pairs,
)
from stagewise.compiler.lower.budget import check_budget, fit
from stagewise.compiler.lower.emit import Emitted, NoKernelError, emit
from stagewise.compiler.lower.flash import within_spare_flash
from stagewise.compiler.lower.temporary import temporary_bytes
from stagewise.compiler.stage import Stage, expect

REWRITES = (
    attention.fuse_attention,
    float_forms.use_float_kernels,
    float_forms.use_faster_kernels,
    float_forms.use_float_convolution,
    layout.name_permuted,
    layout.fold_padding,
    channels.remove_constant_channels,
    # A layer that has lost filters may leave more of its inputs unused.
    channels.remove_constant_channels,
    bands.split_banded_layers,
    lookups.requantize_by_table,
    layout.pack_for_kernels,
    layout.cancel_permutes,
    layout.permutes_to_reshapes,
    layout.fold_permute_into_linear,
    movement.simplify_movement,
    epilogues.fuse_float_epilogues,
    float_forms.transpose_float_weights,
    boundary.copy_aliased_state,
)
OVERLAPS = optional_rewrite("overlap_buffers")
_ADVICE = "Replace them, or give their modules the scheme 'float' in the quantizer's overrides."


@dataclass(repr=False, eq=False)
class Lowered(Stage):
    """The ops as the target's kernels take them, run by their Python references."""

    target: str
    report: Report
    emitted: Emitted
    #: Those of the fused layers, by the keys of their results.
    layer_names: dict[str, str]

    @property
    def edge(self) -> Any:
        """The `EdgeProgramManager`."""
        return self.emitted.edge

    def _rows(self) -> list[tuple[str, str]]:
        return [*super()._rows(), ("target", self.target), *self.report.rows()]


@tracing_settings()
def lower(
    fused: Fused | Decomposed,
    *,
    target: str = "host",
    quantized_io: bool = False,
    ram_budget: int | None = None,
    strict: bool = False,
    skip: Collection[str] = (),
) -> Lowered:
    """Fit the model to a target. A `Decomposed` gives a float program.

    With `quantized_io`, inputs and outputs that the model quantizes are int8. `ram_budget` is
    the most that the arena may take, in bytes. `strict` makes any op in `float_ops` an error,
    or a warning if one of `convert`'s cures made it float.
    """
    expect("lower", fused, Fused, Decomposed)
    skip, machine = check_skip("lower", skip), resolve_target(target)
    check_budget(ram_budget)
    float_ops = _float_ops(fused) if isinstance(fused, Fused) else []
    if strict:
        _check_strict(fused, float_ops)

    module = fresh_copy(fused.module).requires_grad_(False).eval()
    module_meta(module).training = False
    training_only = (finish_folding, fold_constants) if fused.training else ()
    fired = run_rewrites("lower", module, training_only)
    boundary.check_bounded(fused.signature)
    score = fused.score if isinstance(fused, Fused) else None
    if quantized_io and boundary.round_cured_ends(module, fused.signature):
        score = None  # It was taken without those roundings.
    signature = boundary.quantize_io(module, fused.signature) if quantized_io else fused.signature
    boundary.read_channels_last(module, signature)
    macs = count_macs(module)
    expand("lower", module, partial(float_forms.needs_loops, target=machine))
    bounded = within_spare_flash(module, machine, skip)
    fired += run_rewrites("lower", module, REWRITES, skip, bounded)
    if machine.bare_metal:
        # A host then runs the firmware's own loops, and not ExecuTorch's kernels.
        expand("lower", module, lambda node: True)
    module = clone(module, own_tensors=False)

    spare = pairs.spare_bytes(machine, ram_budget, skip)
    emit_for_target = partial(
        emit, target=machine, overlaps=OVERLAPS not in skip, spare_bytes=spare
    )
    try:
        module, emitted = fit(module, emit_for_target, ram_budget)
    except NoKernelError:
        if not expand("lower", module, lambda node: True):
            raise
        module, emitted = fit(clone(module, own_tensors=False), emit_for_target, ram_budget)
    if machine.bare_metal and emitted.refusal:
        raise CompileError(
            "lower", f"this model cannot become firmware for {machine.name}: {emitted.refusal}"
        )
    if machine.bare_metal and OVERLAPS not in skip:
        module_meta(module).applied |= {OVERLAPS}
    if emitted.has_pairs:
        module_meta(module).applied |= {pairs.PAIRS}
    boundary.check_still_dynamic(module, signature)
    schedule = read_schedule(emitted.file, emitted.places)
    # A loop that was made float is as it should be, and no slower.
    if unwanted := [
        op for op in float_ops if op.reason not in (IN_LOOP, AROUND_LOOP) and not strict
    ]:
        warn(f"{_listing(unwanted)}\nreport.float_ops lists them. {_ADVICE}")
    report = Report(
        float_ops,
        emitted.arena_bytes,
        emitted.weight_bytes,
        macs,
        removed_channels=module_meta(module).removed_channels,
        sqnr=score.sqnr if score else None,
        temporary_bytes=temporary_bytes(schedule),
        exact=all(each.is_exact for each in schedule.instructions)
        and all(map(_is_exact, fused.module.graph.nodes)),
    )
    names = names_of(fused.module.graph) if isinstance(fused, Fused) else {}
    return Lowered(module, signature, fired, machine.name, report, emitted, names)


def _is_exact(node: Node) -> bool:
    """The file may spell an op with exact ones, and still round otherwise than torch does."""
    if node.op != "call_function" or not schema_of(node) or op_of(node.target):
        return True
    values = (x for each in (node, *node.all_input_nodes) for x in as_list(value_of(each)))
    dtypes = (x.dtype for x in values if isinstance(x, Tensor))
    return is_exact_aten(op_name(node), dtypes, call_of(node).args.get("alpha", 1))


def _check_strict(fused: Fused | Decomposed, float_ops: list[FloatOp]) -> None:
    """A cure could not know of `strict`, and the model passed before there was one."""
    cures = FLOAT_INSIDE | FLOAT_BOUNDARY
    causes = [{name for name in cures if name in op.reason} for op in float_ops]
    if others := [op for op, names in zip(float_ops, causes, strict=True) if not names]:
        raise CompileError("lower", f"strict=True, but {_listing(others)}\n{_ADVICE}")
    if float_ops:
        names = ", ".join(map(repr, sorted(set[str]().union(*causes))))
        warn(
            f"strict=True, but for accuracy {_listing(float_ops)}\nFor integers there, pass "
            f"skip={{{names}}} to convert."
        )
    notes = module_meta(fused.module)
    if notes.has_slow_state and widen_feedback.name not in notes.applied:
        warn(
            "A state feeds back on itself, and in integers it can stick instead of decaying. "
            "Without strict=True, the rewrite widen_feedback keeps it in float."
        )


def _listing(float_ops: list[FloatOp]) -> str:
    count = f"{len(float_ops)} op stays" if len(float_ops) == 1 else f"{len(float_ops)} ops stay"
    return "\n".join([f"{count} in float:", *(f"  {line}" for line in first_few(float_ops))])


def _float_ops(fused: Fused) -> list[FloatOp]:
    """A stage saved in format 1 may list too few, so its graph is asked. An expression does not
    say which ops it stands for."""
    has_loops = fused.rewrites.get("to_expressions")
    return fused.float_ops if has_loops else find_float_ops(fused.module)
