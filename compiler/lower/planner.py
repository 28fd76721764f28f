"""ExecuTorch's memory-planning hook: from its tensors to blocks, and from offsets back."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import memory as exir_memory
from executorch.exir.memory_planning import get_node_tensor_specs
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from stagewise.backends import memory
from stagewise.backends.ops import OPS
from stagewise.backends.support.alignment import round_up
from stagewise.backends.targets.declaration import Target
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.nodes import op_name
from stagewise.compiler.graph.origin import Origin, has_origin, origin_of
from stagewise.compiler.lower.pairs import find_pairs, plan_pairs

_ARENA = 1


class Planner:
    """It also numbers the nodes, to trace instructions back.

    For a bare-metal target it leaves room for each kernel's scratch, and lets a result overlap an
    input as far as that kernel allows. For a host it makes room for pairs of layers, if there are
    `spare_bytes`, which may be 0.
    """

    def __init__(self, target: Target, overlaps: bool, spare_bytes: int | None) -> None:
        self._target, self._overlaps, self._spare_bytes = target, overlaps, spare_bytes
        #: The numbers of each pair's nodes.
        self.pairs: set[tuple[int | None, int | None]] = set()
        self.origins: list[Origin] = []
        self.peak, self.peak_bytes = Origin(), 0

    def __call__(
        self, alignment: int, specs: Collection[Any], module: GraphModule, *_: Any
    ) -> list[int]:
        makers: dict[Any, Node] = {}
        specs = set(specs)
        for node in module.graph.nodes:
            meta(node).debug_handle = len(self.origins)
            self.origins.append(origin_of(node) if has_origin(node) else Origin())
            for spec in get_node_tensor_specs(node):
                if spec in specs and (spec not in makers or not has_origin(makers[spec])):
                    makers[spec] = node
        blocks, indices = [], {spec: index for index, spec in enumerate(makers)}
        for spec in makers:
            spec.realign(alignment)
            first, last = spec.lifetime
            blocks.append(memory.Block(spec.allocated_memory, first, last, alignment))
        if self._target.bare_metal:
            for time, node in enumerate(module.graph.nodes):
                self._fit_kernel(node, time, blocks, indices)
            alignment = self._target.alignment
        found = [] if self._spare_bytes is None else list(find_pairs(module.graph, indices))
        offsets, pairs = plan_pairs(blocks, found, self._spare_bytes or 0)
        self.pairs |= {(meta(x.first).debug_handle, meta(x.second).debug_handle) for x in pairs}
        # The branches of control flow are planned first, below these.
        base = (getattr(module, "input_mem_buffer_sizes", None) or [0, 0])[_ARENA]
        for spec, index in indices.items():
            spec.mem_id, spec.mem_offset = _ARENA, base + offsets[index]
        if makers:
            loads = memory.loads(blocks)
            index = max(range(len(makers)), key=lambda each: (loads[each], each))
            self.peak, self.peak_bytes = origin_of(list(makers.values())[index]), blocks[index].size
        return [0, round_up(base + memory.extent(blocks, offsets), alignment)]

    def _fit_kernel(
        self, node: Node, time: int, blocks: list[memory.Block], indices: dict[Any, int]
    ) -> None:
        if getattr(node.target, "namespace", None) != "stagewise":
            return
        specs = [meta(each).spec for each in node.all_input_nodes]
        if not all(getattr(spec, "is_static_shape_tensor", False) for spec in specs):
            return
        op = OPS[op_name(node)]
        given: dict[str, Any] = op.kernel.bind(node.args) | node.kwargs
        arguments = {name: map_arg(value, _shaped) for name, value in given.items()}
        kernel, scratch = op.select(self._target.firmware_kernels, arguments)
        if scratch and not op.is_generated:
            blocks.append(memory.Block(scratch, time, time, self._target.alignment))
        out = indices[meta(given["out"]).spec]
        # The result's memory is reserved by a node of its own, just before the call.
        blocks[out] = replace(blocks[out], first=time)
        if not self._overlaps:
            return
        read = {name: indices.get(_base(x)) for name, x in given.items() if isinstance(x, Node)}
        dying = {name: n for name, n in read.items() if n is not None and blocks[n].last == time}
        if op.name == "permute" and "x" in dying and _moves_nothing(given):
            blocks[dying["x"]] = replace(blocks[dying["x"]], last=blocks[out].last)
            blocks[out] = replace(blocks[out], size=0)
            indices[meta(given["out"]).spec] = dying["x"]
            return
        overlap = memory.overlaps(kernel.overlap(arguments), dying.items())
        blocks[out] = replace(blocks[out], overlap=overlap)


def _shaped(node: Node) -> torch.Tensor:
    spec = meta(node).spec
    return torch.empty(spec.shape, dtype=spec.dtype, device="meta")


def _base(node: Node) -> Any:
    """The spec that owns a value's memory."""
    while node.target is exir_memory.view:
        node = node.all_input_nodes[0]
    return meta(node).spec


def _moves_nothing(permute: Mapping[str, Any]) -> bool:
    """It reads a channels-last input in its memory order."""
    return list(meta(permute["x"]).spec.dim_order) == list(permute["dims"])
