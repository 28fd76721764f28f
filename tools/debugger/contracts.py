"""Each stage against the one before, with every op fed that earlier stage's values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from stagewise.backends.ops import OPS, moves_data
from stagewise.compiler import Converted, Decomposed
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.constants import evaluate
from stagewise.compiler.graph.modules import fresh_copy
from stagewise.compiler.graph.nodes import as_list, calls, is_static, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import WEIGHTED, Pattern, find_pattern
from stagewise.compiler.stage import Stage
from stagewise.tools.noise import Noise
from stagewise.tools.samples import Call
from stagewise.tools.tracing import runner_of
from stagewise.tools.tracing.graphs import GraphRunner
from stagewise.tools.tracing.values import Seen, Trace

#: Two float results of one op, whose sums may run in another order, agree to this many dB.
_FLOAT_ROUNDING = 60.0
#: docs/arithmetic.md has these ops' wider bounds. Their fused form agrees to this many dB.
_APPROXIMATED = 20.0
_WIDER = ("recurrent", "float_conv", "float_recurrent")
_WIDER_IN_INT16 = ("softmax", "resize", "table")

#: What is wrong with a later stage's value, given the earlier one's in the model's terms.
Rule = Callable[[Seen, Tensor], str | None]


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


def _within(floor: float, expected: Tensor, actual: Tensor) -> str | None:
    if expected.shape != actual.shape:
        return f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
    noise = Noise()
    noise.add(expected, actual)
    # A result that cancels to nearly nothing has only rounding left in it.
    is_close = noise.sqnr >= floor or (
        noise.largest < 1e-6 and noise.signal < 1e-10 * expected.numel()
    )
    return None if is_close else f"agrees with the stage before to only {noise.sqnr:.1f} dB"


def _in_steps(most: int, seen: Seen, expected: Tensor) -> str | None:
    if not seen.held.affine or not expected.numel():
        return _within(_FLOAT_ROUNDING, expected, seen.real)
    wanted, actual = (
        seen.held.from_model(x, seen.held.affine.dtype) for x in (expected, seen.real)
    )
    steps = int((wanted.int() - actual).abs().max())
    return f"is up to {steps} steps from the stage before" if steps > most else None


def _same(seen: Seen, expected: Tensor) -> str | None:
    return _in_steps(0, seen, expected)


def _same_but_for_rows(seen: Seen, expected: Tensor) -> str | None:
    """A last bit of a float can move a value that is quantized at run time by a step."""
    is_dynamic = seen.op in ("float_conv", "float_recurrent")
    return _within(40, expected, seen.real) if is_dynamic else _same(seen, expected)


def _one_step(seen: Seen, expected: Tensor) -> str | None:
    is_wide = seen.held.affine and seen.held.affine.bits == 16
    problem = _in_steps(1, seen, expected)
    if problem and seen.op == "recurrent":
        return _within(_APPROXIMATED, *_unclipped(seen, expected))
    if problem and (seen.op in _WIDER or (is_wide and seen.op in _WIDER_IN_INT16)):
        return _within(_APPROXIMATED, expected, seen.real)
    return problem


def _unclipped(seen: Seen, expected: Tensor) -> tuple[Tensor, Tensor]:
    """The sequences whose state stays in its range. `Converted` clips only the states that it
    gives out, but the integer op also goes on from the clipped ones."""
    assert seen.held.affine
    peaks = seen.held.affine.quantize(expected).abs().amax((0, 2))
    inside = peaks < seen.held.affine.high
    return expected[:, inside], seen.real[:, inside]


def _twin(seen: Seen, earlier: Trace) -> Seen | None:
    """A step on the way to one of the model's tensors has no name, but its error would grow
    in the ops after it. So it is found by its grid and its shape, and then by its values."""
    if not seen.real.is_floating_point() or (seen.op in OPS and OPS[seen.op].moves_data):
        return None
    alike = (
        each
        for each in earlier.values
        if (each.key, each.held.affine) == ("", seen.held.affine)
        and (each.real.shape, each.real.dtype) == (seen.real.shape, seen.real.dtype)
    )
    return min(alike, key=lambda each: float((each.real - seen.real).abs().sum()), default=None)


def _is_settled(node: Node, fed: set[Node]) -> bool:
    """Whether both stages have the same bits here. After a float op whose result could not be fed,
    a last bit may differ, and quantizing can make that a step."""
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

    def mismatches(self, call: Call) -> Iterator[StageMismatch]:
        earlier = self.reference(call)
        known = {(each.key, each.held.affine): each for each in earlier.values}
        found, fed, exact = [], set[Node](), True

        def feed(node: Node, seen: Seen) -> Tensor | None:
            nonlocal exact
            other = known.get((seen.key, seen.held.affine)) if seen.key else None
            if not seen.key and (twin := _twin(seen, earlier)):
                # Another op's may be a mere lookalike. Then the next named value is the judge.
                other = twin if seen.op in _WIDER or not self.rule(seen, twin.real) else None
            if other is None or other.real.shape != seen.real.shape:
                exact &= seen.op not in (*_WIDER, *_WIDER_IN_INT16) or self.rule is not _one_step
                return None
            is_loose = seen.op == "quantize" and not _is_settled(node.all_input_nodes[0], fed)
            fed.add(node)
            if problem := (_one_step if is_loose else self.rule)(seen, other.real):
                where = f"{seen.op} {seen.place}"
                found.append(StageMismatch(self.stage, where, problem))
            return seen.held.from_model(other.real, seen.stored.dtype).clone()

        outputs = self.checked(call, feed).outputs
        yield from found
        floor = _FLOAT_ROUNDING if exact else _APPROXIMATED
        for index, (expected, actual) in enumerate(zip(earlier.outputs, outputs, strict=True)):
            if problem := _within(floor, expected, actual):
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

    def check(
        stage: str, reference: Callable[[Call], Trace], checked: GraphRunner, rule: Rule
    ) -> Iterator[StageMismatch]:
        each = _Check(stage, reference, checked, rule)
        for call in samples:
            yield from each.mismatches(call)

    def mismatches() -> Iterator[StageMismatch]:
        yield from check("decompose", run(model), run(decomposed), _same)
        yield from check("annotate", run(decomposed), run(annotated), _same)
        unrounded = fresh_copy(converted.module)
        yield from _restore_weights(unrounded, decomposed, converted)
        _skip_rounding(unrounded)
        yield from check(
            "convert", run(decomposed), GraphRunner(unrounded, converted.signature), _same
        )
        yield from check("fuse", run_all(converted), run_all(fused), _one_step)
        yield from check("lower", run(fused), run(lowered), _same_but_for_rows)
        # Kernels cannot be fed, so here the stage before is fed their values.
        yield from check("serialize", run(program), run(lowered), _same_but_for_rows)

    return next(mismatches(), None)


def _skip_rounding(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if calls(node, *quantized.ALL_DEQUANTIZE) and not is_static(node):
            node.replace_all_uses_with(node.all_input_nodes[0].all_input_nodes[0])
    module.graph.eliminate_dead_code()


def _restore_weights(
    module: GraphModule, decomposed: Decomposed, converted: Converted
) -> Iterator[StageMismatch]:
    """Checks each rounded constant against the float one, and puts that back in its place."""
    originals = {_identity(node): node for node in decomposed.module.graph.nodes}
    for node in list(module.graph.nodes):
        original = originals.get(_identity(node))
        if original is None or node.op != "call_function" or is_static(node):
            continue
        pattern = find_pattern(node) if node.target in WEIGHTED else None
        for position, operand in enumerate(_flat(node.args)):
            if not isinstance(operand, Node) or not is_static(operand):
                continue
            stored, before = evaluate(operand), _flat(original.args)[position : position + 1]
            if not isinstance(stored, Tensor) or not stored.is_floating_point():
                continue
            has_float = before and isinstance(before[0], Node)
            wanted = evaluate(before[0]) if has_float else torch.zeros_like(stored)
            allowed = _half_steps(operand, stored)
            if isinstance(pattern, Pattern):
                wanted, allowed = _as_equalized(pattern, operand, wanted, allowed)
            if wanted.shape != stored.shape or ((stored - wanted).abs() > allowed).any():
                where = f"a constant of {origin_of(node).path or 'the top level'}"
                yield StageMismatch(
                    "convert", where, "is further from its float value than rounding explains"
                )
                return
            module.register_buffer(name := f"restored_{node.name}_{position}", wanted.contiguous())
            with module.graph.inserting_before(node):
                node.replace_input_with(operand, module.graph.get_attr(name))


def _identity(node: Node) -> tuple[Any, ...]:
    """`convert` keeps the name and the op of each node that computes."""
    return node.name, node.target


def _flat(args: Sequence[Any]) -> list[Any]:
    return [x for each in args for x in as_list(each)]


def _half_steps(operand: Node, stored: Tensor) -> Tensor:
    """How far rounding can have moved each value. One at its range's end was perhaps clipped."""
    if not calls(operand, quantized.DEQUANTIZE, quantized.DEQUANTIZE_CHANNELS):
        return (stored.abs() * 2**-10 + 2**-24).masked_fill(
            stored.abs() == torch.finfo(torch.half).max, torch.inf
        )
    integers, (low, high) = evaluate(operand.all_input_nodes[0]), operand.args[-3:-1]
    allowed = (
        quantized.parameters_of(operand, stored.shape)[0].float() * 0.501 + stored.abs() * 1e-6
    )
    return allowed.masked_fill((integers == low) | (integers == high), torch.inf)


def _as_equalized(
    pattern: Pattern, operand: Node, wanted: Tensor, allowed: Tensor
) -> tuple[Tensor, Tensor]:
    """A layer's float weight or bias with its channels' gains, and for a bias the most that
    correcting it can add."""
    x, weight = pattern.call["input"], pattern.call["weight"]
    into, out = origin_of(x).gains, origin_of(pattern.node).gains
    if out:
        wanted = (wanted.movedim(0, -1) * torch.tensor(out[1])).movedim(-1, 0)
    if operand is weight:
        if into:
            groups = pattern.call.args.get("groups", 1)
            by_group = wanted.reshape(groups, -1, wanted.shape[1], wanted.shape[2:].numel())
            wanted = (by_group / torch.tensor(into[1]).reshape(groups, 1, -1, 1)).reshape(
                wanted.shape
            )
        return wanted, allowed
    affine = quantized.affine_of(x, quantized.DEQUANTIZE)
    if affine and (steps := quantized.filter_scales(pattern, weight)) is not None:
        taps = value_of(weight).numel() // len(steps)
        allowed = allowed + (affine.high - affine.low) * affine.scale * taps * steps.float() / 2
    return wanted, allowed
