"""Hands the graph to ExecuTorch: its edge dialect, our memory plan, and its instructions."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import SymInt
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from stagewise.backends.firmware.frugal import frugal
from stagewise.backends.firmware.placement import place
from stagewise.backends.firmware.preparation import for_firmware
from stagewise.backends.firmware.schedule import read_schedule
from stagewise.backends.format.pairs import mark_pairs
from stagewise.backends.format.report import Place
from stagewise.backends.ops import float_forms, op_of, ops_covering
from stagewise.backends.support import executorch_private, torch_private
from stagewise.backends.support.errors import CompileError, StagewiseError, first_line
from stagewise.backends.targets.declaration import Target
from stagewise.compiler.graph.modules import (
    STORED_PREFIX,
    as_exported_program,
    fake_mode_of,
    inputs_of,
)
from stagewise.compiler.graph.nodes import aten, op_name, value_of
from stagewise.compiler.graph.origin import Origin, origin_of, set_origin
from stagewise.compiler.graph.state import state_nodes
from stagewise.compiler.lower.decompositions import DECOMPOSITIONS
from stagewise.compiler.lower.planner import Planner


class NoKernelError(CompileError):
    """ExecuTorch cannot run one of the graph's ATen ops."""


@dataclass(frozen=True)
class Emitted:
    """ExecuTorch's program, not yet serialized."""

    #: The `EdgeProgramManager`, and the `PTEFile` made from it.
    edge: Any
    file: Any
    #: The origin of each instruction.
    origins: list[Origin]
    arena_bytes: int
    weight_bytes: int
    #: The value that is being made when the arena is fullest, and its size.
    peak: Origin
    peak_bytes: int
    #: Why it cannot become firmware, if it cannot.
    refusal: str | None
    #: The limit that `frugal` put on the kernels.
    layer_bytes: int | None
    has_pairs: bool

    @property
    def places(self) -> list[Place]:
        return [origin.place for origin in self.origins]

    @property
    def unplanned_bytes(self) -> int:
        """What firmware adds to the plan: constant outputs, and a host target's scratch."""
        planned = sum(self.file.program.execution_plan[0].non_const_buffer_sizes)
        return max(self.arena_bytes - int(planned), 0)


def _check_custom_ops(module: GraphModule) -> None:
    for node in module.graph.nodes:
        for op in (*ops_covering(node.target), *ops_covering(node.target, keeps_float=True)):
            if not op.runs_in_float(node.target):
                raise CompileError(
                    "lower",
                    f"{op_name(node)} {origin_of(node)} stays in float, and the ExecuTorch runtime "
                    f"has no kernel for that. Give the op {op.name!r} an in_float function, or "
                    "give that layer a scheme and a call that the op takes.",
                )


def _check_no_while_loop(module: GraphModule) -> None:
    for node in module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.while_loop
    ):
        raise CompileError(
            "lower",
            f"while_loop {origin_of(node)} runs neither in the ExecuTorch runtime nor in firmware. "
            "Give it a fixed number of turns, as a Python `for`, and keep the last valid result "
            "with torch.where.",
        )


def _to_edge_program(module: GraphModule) -> Any:
    _check_no_while_loop(module)
    _check_custom_ops(module)
    # ExecuTorch's passes leave value-dependent sizes here, which would fail the next lowering.
    if shape_env := fake_mode_of(module.graph).shape_env:
        shape_env.pending_fresh_unbacked_symbols.clear()
    try:
        program = as_exported_program(module, keep_fixed_inputs=False)
        _name_reshaped(program.graph)
        for node in program.graph.find_nodes(op="placeholder"):
            # A retrace matches constants' notes by name, and fails where two names are crossed.
            if node.name.startswith(STORED_PREFIX):
                node.meta = {key: value for key, value in node.meta.items() if key != "custom"}
        calls = [node for node in program.graph.nodes if node.op == "call_function"]
        is_core = all(op_of(node.target) or isinstance(value_of(node), SymInt) for node in calls)
        if is_core:
            # Our kernels' results are contiguous, so reshaping one never copies.
            for node in calls:
                node.target = (
                    aten.view.default if node.target is aten.reshape.default else node.target
                )
            program.graph_module.recompile()
        decompositions = DECOMPOSITIONS | float_forms()
        if any(node.target in decompositions for node in calls):
            program = program.run_decompositions(decompositions)
        edge = executorch_private.to_edge(program, is_core=is_core)
    except Exception as error:
        raise NoKernelError(
            "lower", f"ExecuTorch cannot lower the model's float ops ({first_line(error)})."
        ) from error
    _tidy(edge.exported_program().graph_module)
    _check_kernels(edge.exported_program().graph_module)
    return edge


def _name_reshaped(graph: Graph) -> None:
    """A reshape has no instruction, so an unnamed op before it takes the name of its value."""
    for node in graph.find_nodes(op="call_function", target=aten.reshape.default):
        mapping, base = origin_of(node), node
        while base.target is aten.reshape.default:
            base = base.all_input_nodes[0]
        if mapping.value and not (
            origin_of(base).value or mapping.axes or mapping.gains or mapping.kept
        ):
            set_origin(base, replace(origin_of(base).holding(mapping), reshaped=True))


def _tidy(module: GraphModule) -> None:
    """Undoes three habits of torch's decomposition: it reads a size from a stride, which the
    runtime cannot; it makes a result channels-last after a permute, which the next kernel refuses;
    and it copies each operand of a matmul to the shape that it has already."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is aten.sym_stride.int:
            for source in inputs_of(graph):
                for axis, size in enumerate(value_of(source).shape):
                    if statically_known_true(size == value_of(node)):
                        node.target, node.args = aten.sym_size.int, (source, axis)
        elif order := node.kwargs.get("dim_order"):
            node.update_kwarg("dim_order", sorted(order))
        elif op_name(node) == "expand_copy" and graph.output_node() not in node.users:
            shapes = (tuple(value_of(each).shape) for each in (node, node.args[0]))
            if statically_known_true(sym_eq(*shapes)):
                node.replace_all_uses_with(node.all_input_nodes[0])
                graph.erase_node(node)
    module.recompile()


def _check_kernels(module: GraphModule) -> None:
    """The runtime would report a missing kernel only at load, and only as a number."""
    known = executorch_private.runtime().operator_registry.operator_names
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        if not hasattr(node.target, "to_out_variant") or node.target.namespace == "stagewise":
            continue
        try:
            schema = torch_private.schema(node.target.to_out_variant())
        except RuntimeError:
            schema = torch_private.schema(node.target)
        is_assertion = not schema.returns
        if not is_assertion and f"{schema.name}.{schema.overload_name}".rstrip(".") not in known:
            raise NoKernelError(
                "lower",
                f"{op_name(node)} {origin_of(node)} has no integer form here, and the ExecuTorch "
                "runtime has no float kernel for it. Write that layer with other ops, or "
                "bring an op for it with stagewise.backends.register_op.",
            )


def emit(
    module: GraphModule,
    target: Target,
    overlaps: bool,
    spare_bytes: int | None,
    layer_bytes: int | None,
) -> Emitted:
    edge, target = _to_edge_program(module), frugal(target, layer_bytes)
    planner = Planner(target, overlaps, spare_bytes)
    config = ExecutorchBackendConfig(
        # Without this pass, a state's initial value is dropped.
        passes=[InitializedMutableBufferPass([""])] if state_nodes(module) else [],
        memory_planning_pass=MemoryPlanningPass(
            planner, allow_lifetime_and_storage_overlap=target.bare_metal
        ),
    )
    try:
        manager = executorch_private.to_executorch(edge, config)
    except StagewiseError:
        raise
    except Exception as error:
        raise CompileError(
            "lower", f"ExecuTorch cannot plan and emit the model ({first_line(error)})."
        ) from error
    file = executorch_private.emitted(manager)
    (forward,) = file.program.execution_plan
    handles = manager.debug_handle_map["forward"]
    origins = [
        planner.origins[handles[index]] if index in handles else Origin()
        for index in range(len(forward.chains[0].instructions))
    ]
    firsts = [n for n in handles if (handles[n], handles.get(n + 1)) in planner.pairs]
    mark_pairs(forward, firsts)
    weight_bytes = sum(len(buffer.storage) for buffer in file.program.constant_buffer)
    schedule = read_schedule(file, [origin.place for origin in origins])
    firmware = for_firmware(schedule, target)
    refusal = firmware if isinstance(firmware, str) else None
    arena_bytes = (
        sum(forward.non_const_buffer_sizes)
        if isinstance(firmware, str)
        else place(firmware, target)[1]
    )
    peak = planner.peak, planner.peak_bytes
    return Emitted(
        edge, file, origins, arena_bytes, weight_bytes, *peak, refusal, layer_bytes, bool(firsts)
    )
