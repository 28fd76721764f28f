"""Running a model, a stage's result or a program so that every value on the way is seen."""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from executorch.exir import schema
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.utils import _pytree as pytree

from stagewise.backends import CompileError, Program, ProgramError, private_api, register_kernels
from stagewise.backends.errors import first_line
from stagewise.backends.firmware.schedule import Place, round_up
from stagewise.backends.ops import OPS
from stagewise.backends.ops._declaration import MAX_RANK
from stagewise.backends.signature import Signature, TensorInfo
from stagewise.backends.values import Held
from stagewise.compiler.annotate import Annotated, observer_nodes
from stagewise.compiler.annotate.samples import as_samples, calls_for
from stagewise.compiler.decompose.capture import capture, eval_mode
from stagewise.compiler.graph import quantized
from stagewise.compiler.graph.modules import fresh_copy, inputs_of
from stagewise.compiler.graph.nodes import attribute, is_input, op_name, schema_of, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.symbolic import tracing_settings
from stagewise.compiler.stage import Stage

Call = Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class Seen:
    """One of the model's tensors, as a stage holds it."""

    #: Its `affine` is set just where the values have been rounded to that grid.
    held: Held
    place: Place
    op: str
    stored: Tensor

    @property
    def key(self) -> str:
        return self.held.value or ""

    @cached_property
    def real(self) -> Tensor:
        return self.held.to_model(self.stored)

    def beside(self, other: "Seen | None") -> tuple[Tensor, Tensor] | None:
        """Both real values, equal where either lacks a channel; None if they do not match."""
        if other is None or other.real.numel() != self.real.numel():
            return None
        ours = self.real.reshape(other.real.shape) if self.held.reshaped else self.real
        theirs = other.real.reshape(ours.shape) if other.held.reshaped else other.real
        if ours.shape != theirs.shape:
            return None
        ours = self.held.completed(ours, theirs)
        return ours, other.held.completed(theirs, ours)


@dataclass(frozen=True)
class Trace:
    values: list[Seen]
    #: Flat, and dequantized if they are quantized.
    outputs: list[Tensor]

    @cached_property
    def by_key(self) -> dict[str, Seen]:
        """Of several that hold one tensor, the last: what its readers get."""
        return {each.key: each for each in self.values}


#: Sees a node's value, and may return a tensor to go on with in its place.
Visit = Callable[[Node, Seen], Tensor | None]


def held_by(node: Node, unnamed: bool = False) -> Held | None:
    """A dequantize of PT2E's holds rounded values. Ours repeats the integers before it."""
    origin, value = origin_of(node), value_of(node)
    is_repeat = node.target in (*quantized.ALL_QUANTIZE, OPS["dequantize"].logical.overload)
    if is_repeat or not isinstance(value, Tensor) or node.op in ("call_module", "output"):
        return None
    if not origin.value and not unnamed:
        return None
    if value.is_floating_point():
        return replace(origin, affine=quantized.affine_of(node, quantized.DEQUANTIZE))
    return origin


class GraphRunner(Interpreter):
    """It has its own copy of the module, so its own state. With `unnamed` it also sees the steps on
    the way to the model's tensors, whose key is empty."""

    def __init__(
        self,
        module: GraphModule,
        signature: Signature,
        *,
        unobserved: bool = False,
        unnamed: bool = False,
    ) -> None:
        module = fresh_copy(module).eval()
        for node in observer_nodes(module) if unobserved else ():
            node.replace_all_uses_with(node.all_input_nodes[0])
            module.graph.erase_node(node)
        super().__init__(module)
        self.signature, self.extra_traceback = signature, False
        self._held = {node: held_by(node, unnamed) for node in module.graph.nodes}
        self._mutates = any(getattr(schema_of(node), "is_mutable", False) for node in self._held)
        # Dequantizing weights would be most of each call.
        self._constants: dict[Node, Any] = {}
        self._static: set[Node] = set()
        for node in () if self._mutates else module.graph.nodes:
            if (
                not is_input(node)
                and node.op != "output"
                and self._static >= set(node.all_input_nodes)
            ):
                self._static.add(node)
        self._visit: Visit = lambda node, seen: None
        self._values: list[Seen] = []

    def __call__(self, call: Call, visit: Visit = lambda node, seen: None) -> Trace:
        self._visit, self._values = visit, []
        given = dict(zip(inputs_of(self.graph), as_inputs(self.signature, call), strict=True))
        leaves = [
            given[node].clone() if node in given else value_of(node)
            for node in self.graph.find_nodes(op="placeholder")
        ]
        outputs = self.run(*leaves, enable_io_processing=False)
        tensors = [each for each in outputs if isinstance(each, Tensor)]
        return Trace(self._values, _as_real(self.signature.outputs, tensors))

    def run_node(self, node: Node) -> Any:
        if node in self._static:
            if node not in self._constants:
                self._constants[node] = super().run_node(node)
            return self._constants[node]
        result = super().run_node(node)
        if (held := self._held[node]) is None or not isinstance(result, Tensor):
            return result
        origin, op = origin_of(node), "input" if node.op == "placeholder" else op_name(node)
        stored = result.clone() if self._mutates else result
        self._values.append(Seen(held, (origin.path, origin.call, origin.source), op, stored))
        replacement = self._visit(node, self._values[-1])
        return result if replacement is None else replacement


class ModelRunner:
    """The values inside come from the model's capture, made anew for each shape of input. The
    outputs are the model's own, unless calling it would change its state."""

    def __init__(self, model: Any, signature: Signature) -> None:
        self._model, self.signature = model, in_float(signature)
        self._runners: dict[Any, GraphRunner] = {}
        #: As the latest call left it, in whichever capture that ran.
        self._state: dict[Any, Tensor] = {}

    def __call__(self, call: Call) -> Trace:
        args, kwargs = self.signature.scatter([x.clone() for x in call])
        is_exported = isinstance(self._model, ExportedProgram)
        shapes = None if is_exported else tuple(x.shape for x in call)
        if shapes not in self._runners:
            self._runners[shapes] = GraphRunner(*capture_quietly(self._model, args, kwargs))
        runner = self._runners[shapes]
        state = _written_buffers(runner)
        for name in state.keys() & self._state.keys():
            state[name].detach().copy_(self._state[name])
        self._state |= state
        trace = runner(runner.signature.gather(args, kwargs))
        if is_exported or state:
            return trace
        with eval_mode(self._model):
            leaves = pytree.tree_leaves(self._model(*args, **kwargs))
        outputs = [each for each in leaves if isinstance(each, Tensor)]
        return Trace(trace.values, outputs) if len(outputs) == len(trace.outputs) else trace


def capture_quietly(model: Any, args: Any, kwargs: Any) -> tuple[GraphModule, Signature]:
    """What `decompose` would warn of, it has warned of or will."""
    with tracing_settings(), warnings.catch_warnings(action="ignore"):
        return capture(model, args, kwargs, None, False)


def _written_buffers(runner: GraphRunner) -> dict[Any, Tensor]:
    found = {}
    for node in runner.graph.nodes:
        if getattr(schema_of(node), "is_mutable", False):
            written = node.all_input_nodes[0]
            while getattr(written.target, "is_view", False):
                written = written.all_input_nodes[0]
            if written.op == "get_attr":
                found[written.target] = attribute(written)
    return found


class ProgramRunner:
    """Runs the program's own instructions, in its own memory plan, on the real kernels. A copy
    after each one keeps its result as a further output."""

    def __init__(self, program: Program) -> None:
        self.signature, self._manifest = program.signature, program.manifest
        file = private_api.read_pte(program.buffer)
        self._probed = self._add_probes(file.program.execution_plan[0])
        register_kernels()
        self._loaded = private_api.runtime().load_program(private_api.write_pte(file))
        self._method = self._loaded.load_method("forward")

    def _add_probes(self, plan: Any) -> list[tuple[Held, Place, str]]:
        chain, probed = plan.chains[0], []
        calls = [instruction.instr_args for instruction in chain.instructions]
        # With control flow, not every instruction runs.
        if not all(isinstance(call, schema.KernelCall) for call in calls):
            return []
        copy_op = len(plan.operators)
        plan.operators.append(schema.Operator("stagewise::permute", "out"))

        def add(value: Any) -> int:
            plan.values.append(schema.EValue(value))
            return len(plan.values) - 1

        chain.instructions = []
        helds = self._manifest.values[len(self.signature.inputs) :]
        for call, held, place in zip(calls, helds, self._manifest.layers, strict=True):
            chain.instructions.append(schema.Instruction(call))
            op, result = (
                plan.operators[call.op_index].name.partition("::")[2],
                plan.values[call.args[-1]].val,
            )
            if not held.value or op in ("dequantize", "copy_") or not _can_copy(result):
                continue
            kept, start = copy.copy(result), plan.non_const_buffer_sizes[1]
            kept.allocation_info, kept.data_buffer_idx = (
                schema.AllocationDetails(1, start % 2**32, start >> 32),
                0,
            )
            dtype = private_api.dtype_of(result)
            plan.non_const_buffer_sizes[1] += round_up(
                torch.Size(result.sizes).numel() * dtype.itemsize, 16
            )
            dims = add(schema.IntList([add(schema.Int(axis)) for axis in range(len(result.sizes))]))
            plan.outputs.append(out := add(kept))
            chain.instructions.append(
                schema.Instruction(schema.KernelCall(copy_op, [call.args[-1], dims, out, out]))
            )
            probed.append(
                (replace(held, affine=None) if dtype.is_floating_point else held, place, op)
            )
        return probed

    def __call__(self, call: Call) -> Trace:
        inputs, count = as_inputs(self.signature, call), len(self.signature.outputs)
        try:
            results = self._method.execute(inputs)
        except RuntimeError as error:
            raise ProgramError(
                f"the runtime could not run the program ({first_line(error)})."
            ) from error
        given = zip(self._manifest.values, inputs, strict=False)
        values = [Seen(held, ("", 0, ""), "input", x) for held, x in given]
        values += [Seen(*each, x) for each, x in zip(self._probed, results[count:], strict=True)]
        # The pieces of a float op share its origin, though only the last has its shape and value.
        whole = [x for x in values if not x.held.axes or len(x.held.axes) == x.stored.dim()]
        return Trace(whole, _as_real(self.signature.outputs, results[:count]))


def _can_copy(value: Any) -> bool:
    is_tensor = isinstance(value, schema.Tensor)
    return (
        is_tensor
        and len(value.sizes) <= MAX_RANK
        and list(value.dim_order) == sorted(value.dim_order)
    )


Runner = GraphRunner | ModelRunner | ProgramRunner


def runner_of(subject: Any, signature: Signature, stage: str) -> Runner:
    """`signature` serves a model, which has none of its own."""
    if isinstance(subject, Program):
        return ProgramRunner(subject)
    if isinstance(subject, Stage):
        unobserved = isinstance(subject, Annotated) and not subject.training
        return GraphRunner(subject.module, subject.signature, unobserved=unobserved)
    if isinstance(subject, nn.Module | ExportedProgram):
        return ModelRunner(subject, signature)
    raise CompileError(
        stage, f"expected a model, a stage's result or a Program, but got {type(subject).__name__}."
    )


def in_float(signature: Signature) -> Signature:
    """As the model had it, before `quantized_io`."""

    def plain(infos: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        return tuple(replace(x, dtype=torch.float32, affine=None) if x.affine else x for x in infos)

    return replace(signature, inputs=plain(signature.inputs), outputs=plain(signature.outputs))


def as_inputs(signature: Signature, call: Call) -> list[Tensor]:
    pairs = zip(signature.inputs, call, strict=True)
    return signature.check([info.quantize(x) if info.affine else x for info, x in pairs])


def _as_real(infos: Sequence[TensorInfo], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        info.dequantize(x) if info.affine else x for info, x in zip(infos, tensors, strict=True)
    ]


def calls_of(signature: Signature, samples: Any, stage: str) -> Iterator[Call]:
    """The samples, in real values, cut into the calls that the model takes."""
    cut = (
        calls_for(in_float(signature), x, n, stage)
        for n, x in enumerate(as_samples(samples, stage))
    )
    calls = itertools.chain.from_iterable(cut)
    if (first := next(calls, None)) is None:
        raise CompileError(stage, "there are no samples.")
    return itertools.chain([first], calls)
