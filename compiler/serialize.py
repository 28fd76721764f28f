"""Stage 6: the `.pte`, with its manifest and checksum."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from executorch.exir import schema
from torch.fx import Node

from stagewise.backends.format import manifest
from stagewise.backends.format.limits import MAX_FILE_BYTES
from stagewise.backends.program import Program
from stagewise.backends.support import executorch_private, torch_private
from stagewise.backends.support.errors import CompileError, first_line
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.graph.modules import inputs_of, outputs_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.rewrite import check_skip
from stagewise.compiler.lower import Lowered
from stagewise.compiler.stage import expect


def serialize(lowered: Lowered, *, skip: Collection[str] = ()) -> Program:
    """Write the program's bytes. This needs no C compiler; running them does."""
    expect("serialize", lowered, Lowered)
    check_skip("serialize", skip)
    _check_size("the weights take", lowered.report.weight_bytes)
    file = lowered.emitted.file
    (forward,) = file.program.execution_plan
    names = (op.name.partition("::") for op in forward.operators)
    ops = sorted({name for namespace, _, name in names if namespace == "stagewise"})
    text = manifest.Manifest(
        lowered.target,
        lowered.signature,
        lowered.report,
        lowered.emitted.places,
        needs_kernels=bool(ops),
        ops=ops,
        values=[*map(origin_of, inputs_of(lowered.module.graph)), *lowered.emitted.origins],
        layer_names=lowered.layer_names,
        layer_bytes=lowered.emitted.layer_bytes,
    ).dumps()
    methods = [forward, _constant_method(manifest.METHOD, text)]
    file = replace(file, program=replace(file.program, execution_plan=methods))

    fixed = [... if isinstance(leaf, Node) else leaf for leaf in outputs_of(lowered.module.graph)]
    spec: Any = torch_private.out_spec(lowered.module)

    def rebuild(outputs: Sequence[Any]) -> Any:
        tensors = iter(outputs)
        return pytree.tree_unflatten([next(tensors) if x is ... else x for x in fixed], spec)

    try:
        data = manifest.seal(executorch_private.write_pte(file))
    except Exception as error:
        raise CompileError(
            "serialize", f"ExecuTorch cannot write the program ({first_line(error)})."
        ) from error
    _check_size("the file takes", len(data))
    return Program(data, _rebuild=rebuild)


def _check_size(what: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise CompileError(
            "serialize",
            f"{what} {size:,} bytes, and a .pte must be under 2 GiB. "
            "Quantize more of the model, or compile it in parts.",
        )


def _constant_method(name: str, text: str) -> Any:
    """A method with no instructions, which reads back with no kernels registered."""
    return schema.ExecutionPlan(
        name=name,
        container_meta_type=schema.ContainerMetadata("", "$"),
        values=[schema.EValue(schema.String(text))],
        inputs=[],
        outputs=[0],
        chains=[schema.Chain(inputs=[], outputs=[], instructions=[], stacktrace=None)],
        operators=[],
        delegates=[],
        non_const_buffer_sizes=[0],
    )
