"""Stage 4: quantize and dequantize patterns become integer ops. Nothing here knows the target."""

from collections.abc import Collection
from dataclasses import dataclass

from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.report import FloatOp, float_rows
from stagewise.compiler.convert import Converted
from stagewise.compiler.fuse import rewrites
from stagewise.compiler.fuse.float_ops import find_float_ops
from stagewise.compiler.graph.modules import clone, fresh_copy
from stagewise.compiler.graph.rewrite import check_skip, run_rewrites
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.stage import SavableStage, expect

REWRITES = (
    rewrites.drop_unsupported,
    rewrites.fuse_op,
    rewrites.fuse_weights_only,
    rewrites.fuse_state,
    rewrites.fuse_quantize,
    rewrites.fuse_dequantize,
)


@dataclass(repr=False, eq=False)
class Fused(SavableStage):
    """Integer ops, run by their Python references. Every target computes the same integers."""

    quantizer: Quantizer
    float_ops: list[FloatOp]

    def _rows(self) -> list[tuple[str, str]]:
        return [*super()._rows(), *float_rows(self.float_ops)]


@tracing_settings()
def fuse(converted: Converted, *, skip: Collection[str] = ()) -> Fused:
    """Replace each quantized pattern by its integer op. It reads the graph, not annotations."""
    expect("fuse", converted, Converted)
    module = fresh_copy(converted.module)
    fired = run_rewrites("fuse", module, REWRITES, check_skip("fuse", skip))
    module = clone(module, own_tensors=False)
    return Fused(module, converted.signature, fired, converted.quantizer, find_float_ops(module))
