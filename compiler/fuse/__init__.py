"""Stage 4: quantize and dequantize patterns become integer ops. Nothing here knows the target."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from torchao.quantization.pt2e.quantizer import Quantizer

from stagewise.backends.format.report import FloatOp, float_rows, sqnr_rows
from stagewise.compiler.accuracy.reference import Reference
from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.scores import Score, Scorer
from stagewise.compiler.convert import Converted
from stagewise.compiler.fuse import joins, rewrites
from stagewise.compiler.fuse.float_ops import float_nodes
from stagewise.compiler.graph.expansion import expand
from stagewise.compiler.graph.meta import scheme_of
from stagewise.compiler.graph.modules import clone, fresh_copy
from stagewise.compiler.graph.rewrite import check_skip, run_rewrites
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.stage import SavableStage, expect

REWRITES = (
    rewrites.drop_unsupported,
    rewrites.drop_rescaling,
    rewrites.fuse_op,
    rewrites.fuse_given_function,
    rewrites.fuse_weights_only,
    rewrites.fuse_state,
    rewrites.fuse_quantize,
    rewrites.fuse_dequantize,
    joins.dequantize_after_joining,
    rewrites.retype_uint8,
)


@dataclass(repr=False, eq=False)
class Fused(SavableStage):
    """Integer ops, run by their Python references. Every target computes the same integers."""

    quantizer: Quantizer
    float_ops: list[FloatOp]
    #: Of its worst output, against the float model on `reference`, which is not saved.
    score: Score | None = None
    reference: Reference | None = None
    #: It keeps what the score was made from.
    scorer: Scorer | None = None

    def _rows(self) -> list[tuple[str, str]]:
        return [
            *super()._rows(),
            *sqnr_rows(self.score.sqnr if self.score else None),
            *float_rows(self.float_ops),
        ]


@tracing_settings()
def fuse(converted: Converted, *, skip: Collection[str] = ()) -> Fused:
    """Replace each quantized pattern by its integer op. It reads the graph, not annotations."""
    expect("fuse", converted, Converted)
    module = fresh_copy(converted.module)
    fired = run_rewrites("fuse", module, REWRITES, check_skip("fuse", skip))
    listed = float_nodes(module)
    # A layer under a float scheme is left to ExecuTorch's kernels, which are faster on a host.
    in_float = expand("fuse", module, lambda node: bool(scheme_of(node).bits))
    fired += Counter(to_expressions=len(in_float))
    float_ops = [op for node, op in listed if in_float.get(node, True)]
    module, reference = clone(module, own_tensors=False), converted.reference
    scorer = Scorer(Replay(module), reference) if reference else None
    score = converted.score or (scorer.worst() if scorer else None)
    scoring = score, reference, scorer
    return Fused(module, converted.signature, fired, converted.quantizer, float_ops, *scoring)


Converted.scorer = lambda converted: fuse(converted).score
