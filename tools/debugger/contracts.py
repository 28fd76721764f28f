"""Each stage against the one before, with every op fed that earlier stage's values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from stagewise.backends.ops import OPS, moves_data, op_of
from stagewise.backends.ops.declaration import Arguments, Tolerance
from stagewise.backends.support.progress import progress
from stagewise.compiler.graph.modules import fresh_copy
from stagewise.compiler.graph.nodes import call_of, calls
from stagewise.compiler.stage import Stage
from stagewise.tools.debugger.bounds import (
    FLOAT_ROUNDING,
    Rule,
    near_its_pattern,
    same,
    within,
)
from stagewise.tools.debugger.converted import (
    compute_sums_exactly,
    from_own_states,
    recurrences_of,
    restore_weights,
    skip_rounding,
)
from stagewise.tools.samples import Call
from stagewise.tools.tracing import runner_of
from stagewise.tools.tracing.graphs import GraphRunner
from stagewise.tools.tracing.values import Trace, TracedValue

#: A recurrence that drifts is held to this many dB at each time step, from its own state.
_FROM_OWN_STATE = 40.0


class StageMismatch(str):
    """The name of a stage that breaks its contract, such as "fuse", with where and how."""

    stage: str
    where: str
    problem: str

    def __new__(cls, stage: str, where: str = "", problem: str = "") -> "StageMismatch":
        mismatch = super().__new__(cls, stage)
        mismatch.stage, mismatch.where, mismatch.problem = stage, where, problem
        return mismatch

    def describe(self) -> str:
        return f"{self.stage} breaks its contract: {self.where} {self.problem}."


def _counterpart(node: Node, traced: TracedValue, earlier: Trace) -> TracedValue | None:
    """An intermediate value that is none of the model's tensors has no name, but its error would
    grow in later ops. So it is found by its quantization and its shape, and then by its values."""
    if not traced.real.is_floating_point() or moves_data(node.target):
        return None
    alike = (
        each
        for each in earlier.values
        if (each.key, each.mapping.qparams) == ("", traced.mapping.qparams)
        and (each.real.shape, each.real.dtype) == (traced.real.shape, traced.real.dtype)
    )
    return min(alike, key=lambda each: float((each.real - traced.real).abs().sum()), default=None)


def _is_settled(node: Node, fed: set[Node]) -> bool:
    """Whether both stages have the same bits here. If a float op's result was not replaced by the
    earlier stage's, its last bit may differ, and quantizing can turn that into a whole step."""
    while node not in fed and node.op == "call_function":
        if not moves_data(node.target):
            return calls(node, OPS["dequantize"].logical.overload)
        node = node.all_input_nodes[0]
    return True


@dataclass(frozen=True)
class _Check:
    stage: str
    reference: Callable[[Call], Trace]
    checked: GraphRunner
    rule: Rule
    #: For each integer recurrence of `checked`, the converted one.
    recurrences: Mapping[Node, Node] = field(default_factory=dict)

    def _operands(self, node: Node) -> Arguments:
        is_ours = node.op == "call_function" and op_of(node.target)
        return dict(map_arg(call_of(node).args, self.checked.env.__getitem__)) if is_ours else {}

    def mismatches(self, call: Call) -> Iterator[StageMismatch]:
        earlier = self.reference(call)
        known = {(each.key, each.mapping.qparams): each for each in earlier.values}
        found, fed = [], set[Node]()

        def feed(node: Node, traced: TracedValue) -> Tensor | None:
            operands = self._operands(node)
            other = known.get((traced.key, traced.mapping.qparams)) if traced.key else None
            tolerance = op.tolerance if (op := op_of(node.target)) else Tolerance()
            if not traced.key and (found_by_value := _counterpart(node, traced, earlier)):
                # One that breaks the rule may be another value that looks alike, so the next named
                # value is judged instead. An op that is bounded only in dB has no such doubt.
                is_sure = tolerance.sqnr or tolerance.kernel_sqnr
                if is_sure or not self.rule(traced, found_by_value.real, tolerance, operands):
                    other = found_by_value
            if other is None or other.real.shape != traced.real.shape:
                return None
            is_loose = calls(node, OPS["quantize"].logical.overload) and not _is_settled(
                node.all_input_nodes[0], fed
            )
            fed.add(node)
            rule = near_its_pattern if is_loose else self.rule
            problem = rule(traced, other.real, tolerance, operands)
            if problem and node in self.recurrences:
                # The two drift apart once the state clips, or where the layer magnifies rounding.
                x, first = (self.checked.env[each] for each in node.all_input_nodes[:2])
                wanted = from_own_states(self.recurrences[node], x, first, traced.stored)
                problem = within(_FROM_OWN_STATE, wanted, traced.real)
            if problem:
                where = f"{traced.op} {traced.place}"
                found.append(StageMismatch(self.stage, where, problem))
            return traced.mapping.from_model(other.real, traced.stored.dtype).clone()

        outputs = self.checked(call, feed).outputs
        yield from found
        for index, (expected, actual) in enumerate(zip(earlier.outputs, outputs, strict=True)):
            if problem := within(FLOAT_ROUNDING, expected, actual):
                yield StageMismatch(self.stage, f"output {index}", problem)


@torch.no_grad()
def first_mismatch(
    model: Any, results: Sequence[Any], samples: Sequence[Call]
) -> StageMismatch | None:
    """`results` has those of all six stages."""
    decomposed, annotated, converted, fused, lowered, program = results

    def run(subject: Any) -> Any:
        return runner_of(subject, decomposed.signature, "debug")

    def run_all(stage: Stage) -> GraphRunner:
        return GraphRunner(stage.module, stage.signature, unnamed=True)

    def check(*fields: Any) -> Iterator[StageMismatch]:
        each = _Check(*fields)
        for call in samples:
            yield from each.mismatches(call)
            bar.update()

    def mismatches() -> Iterator[StageMismatch]:
        yield from check("decompose", run(model), run(decomposed), same)
        yield from check("annotate", run(decomposed), run(annotated), same)
        unrounded = fresh_copy(converted.module)
        if path := restore_weights(unrounded, decomposed):
            problem = "is further from its float value than rounding explains"
            yield StageMismatch("convert", f"a constant of {path}", problem)
        skip_rounding(unrounded)
        yield from check(
            "convert", run(decomposed), GraphRunner(unrounded, converted.signature), same
        )
        patterns = replace(converted, module=fresh_copy(converted.module))
        compute_sums_exactly(patterns.module)
        integer = run_all(fused)
        recurrences = recurrences_of(integer.graph, converted.module.graph)
        yield from check("fuse", run_all(patterns), integer, near_its_pattern, recurrences)
        yield from check("lower", run(fused), run(lowered), same)
        # A running program cannot be given values, so here the stage before gets the program's.
        yield from check("serialize", run(program), run(lowered), same)

    with progress(None, "checking contracts", "check", len(results) * len(samples)) as bar:
        return next(mismatches(), None)
