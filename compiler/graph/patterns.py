"""Which fused op stands for an ATen node. `annotate` and `fuse` ask the same questions."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from stagewise.backends.format.signature import dtype_name
from stagewise.backends.ops import OPS, ops_covering
from stagewise.backends.ops.conv import PLAIN, TRANSPOSED
from stagewise.backends.ops.declaration import MAX_RANK, Op, Role
from stagewise.backends.ops.match import Call, upper_bound
from stagewise.backends.ops.softmax import masked_softmax
from stagewise.backends.support.arithmetic import INT32_MAX
from stagewise.backends.support.torch_private import has_symbolic_sizes
from stagewise.compiler.graph.nodes import (
    as_list,
    aten,
    call_of,
    calls,
    is_input,
    is_static,
    op_name,
    readers,
    value_of,
)

ACTIVATION_ROLES = (Role.OBSERVED, Role.SHARED)
#: ATen's convolutions and linear layers.
WEIGHTED = frozenset({*PLAIN, *TRANSPOSED, aten.linear.default})


@dataclass(frozen=True)
class Pattern:
    op: Op
    node: Node
    call: Call
    #: The node that holds the tensor result: `node`, or the first item of its tuple.
    result: Node

    @property
    def roles(self) -> Mapping[str, Role]:
        return self.op.covers[self.node.target]

    @property
    def shares(self) -> bool:
        return Role.SHARED in self.roles.values()

    @property
    def channel_axis(self) -> int:
        """Of a weighted op's input and result, counted from the end."""
        return 1 - len(self.call.shape("weight"))

    def operands(self, *roles: Role) -> Iterator[Node]:
        for name, role in self.roles.items():
            value = self.call[name]
            if role in roles:
                yield from (n for n in as_list(value) if isinstance(n, Node))

    def followers(self) -> Iterator[Node]:
        """The chain of ops after it that it could absorb."""
        last = self.result
        while len(users := readers(last)) == 1 and users[0].target in self.op.absorbs:
            (follower,) = users
            arguments = list(call_of(follower).args.values())
            if arguments[0] is not last or any(isinstance(each, Node) for each in arguments[1:]):
                return
            if isinstance(find_pattern(follower), str):
                return
            yield follower
            last = follower


def find_pattern(node: Node, keeps_float: bool = False) -> Pattern | str:
    """The node's pattern, or why it has none."""
    reasons = []
    for op in ops_covering(node.target, keeps_float):
        result = _tensor_result(node)
        if result is None:
            return "its indices are used"
        pattern = Pattern(op, node, call_of(node), result)
        reason = _unsuitable(pattern) or op.declines(pattern.call)
        if reason is None:
            return pattern
        reasons.append(reason)
    return reasons[0] if reasons else f"Stagewise has no integer form of {op_name(node)}"


def mask_nodes(graph: Graph) -> set[Node]:
    """The nodes that only prepare a softmax's mask. They are never quantized."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        users = readers(node)
        feeds_masks = (
            user in found
            or (
                calls(user, masked_softmax, OPS["softmax"].logical.overload)
                and user.args[0] is not node
            )
            for user in users
        )
        if (
            users
            and all(feeds_masks)
            and not calls(node, *WEIGHTED, aten.matmul.default)
            and not is_input(node)
        ):
            found.add(node)
    return found


def _tensor_result(node: Node) -> Node | None:
    if not isinstance(value_of(node), tuple | list):
        return node
    users = list(node.users)
    is_first = len(users) == 1 and users[0].target is operator.getitem and users[0].args[1] == 0
    return users[0] if is_first else None


def _unsuitable(pattern: Pattern) -> str | None:
    if not all(map(is_static, pattern.operands(Role.WEIGHT, Role.BIAS, Role.CONSTANT))):
        return "its weight or bias is computed from the model's inputs"
    for node in (*pattern.operands(*Role), pattern.result):
        value = value_of(node)
        if not isinstance(value, torch.Tensor):
            return "one operand is a number that is known only at run time"
        if value.dtype != torch.float32:
            return f"it has a {dtype_name(value.dtype)} tensor, and only float32 is quantized"
        if value.dim() > MAX_RANK:
            return f"it has a tensor of more than {MAX_RANK} axes"
        if has_symbolic_sizes(value) and free_unbacked_symbols(value):
            return "its shape depends on a tensor's values"
        if upper_bound(value.numel()) == 0:
            return "it has an empty tensor"
        if INT32_MAX // 4 < upper_bound(value.numel()) < float("inf"):
            return "it has a tensor of 2 GiB or more"
    return None
