"""What every stage's result has in common."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor
from torch.fx import GraphModule

from stagewise.backends.format.signature import Signature
from stagewise.backends.program import Program
from stagewise.backends.support import torch_private, tracing_private
from stagewise.backends.support.errors import CompileError
from stagewise.backends.support.files import File
from stagewise.backends.support.tables import table
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.archive import write_archive
from stagewise.compiler.graph.meta import module_meta
from stagewise.compiler.graph.modules import clone, flat_inputs
from stagewise.compiler.graph.nodes import is_tensor, op_name
from stagewise.compiler.graph.state import reset_state
from stagewise.compiler.graph.verifier import is_verifying, verify

#: Each stage and its result, in order.
PIPELINE = {
    "decompose": "Decomposed",
    "annotate": "Annotated",
    "convert": "Converted",
    "fuse": "Fused",
    "lower": "Lowered",
    "serialize": "Program",
}


@dataclass(repr=False, eq=False)
class Stage:
    """A stage's result. It is callable like the model, and prints as a short table."""

    #: The graph. Unlike the result itself, it does not check its inputs.
    module: GraphModule
    signature: Signature
    #: How often each of the stage's rewrites fired.
    rewrites: Mapping[str, int]

    _shown_ops: ClassVar[int] = 12

    def __post_init__(self) -> None:
        tracing_private.write_code(self.module)
        if is_verifying():
            verify(stage_name(self), self.module, self.signature)

    @property
    def training(self) -> bool:
        """Whether it was decomposed with `training=True`, and is not yet converted."""
        return module_meta(self.module).training

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = self.signature.tensors_of(args, kwargs)
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            return self._run(tensors)

    def reset(self) -> None:
        """Restore the model's state to its initial values."""
        reset_state(self.module)

    def _run(self, tensors: Sequence[Tensor]) -> Any:
        args, kwargs = self._arguments(tensors)
        return self.module(*args, **kwargs)

    def _arguments(self, tensors: Sequence[Tensor]) -> Any:
        """The module's `(args, kwargs)` around the flat tensor inputs."""
        leaves = flat_inputs(self.module.graph, tensors)
        return pytree.tree_unflatten(leaves, torch_private.in_spec(self.module))

    def _rows(self) -> list[tuple[str, str]]:
        nodes = [node for node in self.module.graph.nodes if node.op == "call_function"]
        counts = Counter(op_name(node) for node in nodes if is_tensor(node))
        ops = [f"{count} {name}" for name, count in counts.most_common(self._shown_ops)]
        ops += ["..."] * (len(counts) > self._shown_ops)
        return [
            *self.signature.rows(),
            ("ops", ", ".join(ops) or "none"),
        ]

    def __deepcopy__(self, memo: Any) -> Self:
        return replace(self, module=clone(self.module))

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError(
            f"{type(self).__name__} cannot be pickled. Use save() on a Decomposed, Converted, "
            "Fused or Program, or in training the module's state_dict."
        )

    def __repr__(self) -> str:
        return table(type(self).__name__, self._rows())


class SavableStage(Stage):
    def save(self, path: File) -> None:
        """Write a `.pt2` archive, from which `load` resumes. A path is written atomically."""
        write_archive(path, type(self).__name__, vars(self))


def stage_name(result: Any) -> str:
    """The stage that made a result, such as `fuse`."""
    return next(name for name, kind in PIPELINE.items() if kind == type(result).__name__)


S = TypeVar("S", bound=Stage)


def expect(stage: str, given: Any, *accepted: type[S]) -> None:
    """Refuse anything but the result that the stage takes, and say what to call instead."""
    if isinstance(given, accepted):
        return
    stages, results = list(PIPELINE), list(PIPELINE.values())
    name, wanted = type(given).__name__, accepted[0].__name__
    have = results.index(name) if isinstance(given, Stage | Program) else -1
    need = results.index(wanted)
    if have < need:
        advice = f"Call {', then '.join(stages[have + 1 : need + 1])} first."
    else:
        advice = f"That is past this stage: pass what {stages[need]} returned."
    takes = " or ".join(kind.__name__ for kind in accepted)
    raise CompileError(stage, f"expected {takes}, but got {name}. {advice}")
