"""A stage's result as a `.pt2` archive: torch's exported program, and the rest as JSON."""

import io
import json
import keyword
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from stagewise.backends.format import structure
from stagewise.backends.format.migrations import FORMAT_VERSION
from stagewise.backends.format.signature import Signature
from stagewise.backends.support import files, torch_private
from stagewise.backends.support.errors import CompileError, first_line
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.modules import as_exported_program, clone, fresh_copy
from stagewise.compiler.graph.nodes import aten, calls, is_tensor
from stagewise.compiler.graph.origin import Origin, origin_of, set_origin
from stagewise.compiler.graph.rewrite import run_rewrites
from stagewise.compiler.graph.schemes import SCHEMES
from stagewise.compiler.graph.state import State
from stagewise.compiler.graph.symbolic import tracing_settings

#: The name of the JSON among the archive's extra files.
NOTES = "stagewise.json"
#: What a stage notes on a node for a later one, besides its origin and its scheme.
_PLAIN_META = ("bits", "float_reason", "is_given", "converts", "is_added")


@tracing_settings()
def write_archive(path: files.File, kind: str, fields: Mapping[str, Any]) -> None:
    module = fresh_copy(fields["module"])
    if module_meta(module).training:
        raise CompileError(
            "save", "a stage made with training=True cannot be saved. Save its module's state_dict."
        )
    archive = io.BytesIO()
    try:
        program = as_exported_program(module, keep_fixed_inputs=True)
        notes = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "ops": _other_ops(program),
            "signature": fields["signature"].to_data(),
            "rewrites": fields["rewrites"],
            "quantizer": _quantizer_notes(fields.get("quantizer")),
            "float_ops": [asdict(op) for op in fields.get("float_ops", ())],
            "score": (score := fields.get("score")) and asdict(score),
            "applied": sorted(module_meta(module).applied),
            "float_boundary": module_meta(module).float_boundary,
            "module_types": module_meta(module).module_types,
            "eval_modules": sorted(module_meta(module).eval_modules),
            "arguments": _dumped(torch_private.in_spec(module)),
            "nodes": {node.name: _node_notes(node) for node in program.graph.nodes},
        }
        for each in program.graph_module.modules():
            for node in each.graph.nodes if isinstance(each, GraphModule) else ():
                # An op with several results comes back under a new name.
                node.meta = dict(node.meta)
                meta(node).custom = {"stagewise_name": node.name}
                # It has this machine's paths, and the origin has what is needed of it.
                meta(node).stack_trace = None
                _drop_unreadable_paths(node)
        torch.export.save(program, archive, extra_files={NOTES: json.dumps(notes)})
    except Exception as error:
        raise CompileError(
            "save", f"torch cannot serialize the graph ({first_line(error)})."
        ) from error
    files.save(path, archive.getvalue())


def _other_ops(program: ExportedProgram) -> list[str]:
    """Those outside ATen, which a process must have registered to load the stage."""
    names = {x.target.name() for x in program.graph.nodes if hasattr(x.target, "name")}
    return sorted({x.partition(".")[0] for x in names if "::" in x and not x.startswith("aten::")})


def _drop_unreadable_paths(node: Node) -> None:
    """torch joins module paths with these marks, unescaped. The node's origin has them all."""
    if stack := meta(node).nn_module_stack:
        meta(node).nn_module_stack = {
            key: entry for key, entry in stack.items() if not set(",;()[]") & set("".join(entry))
        }


def _quantizer_notes(quantizer: Any) -> Any:
    if type(quantizer).__module__.startswith("stagewise."):
        return quantizer.to_data()
    return quantizer and type(quantizer).__name__


def _dumped(spec: Any) -> str | None:
    try:
        return pytree.treespec_dumps(spec)
    except NotImplementedError:
        return None


def _node_notes(node: Node) -> dict[str, Any]:
    origin = origin_of(node)
    notes = {key: getattr(meta(node), key) for key in _PLAIN_META if key in node.meta}
    notes["origin"] = [origin.modules, origin.call, origin.source, origin.to_data()]
    if scheme := meta(node).scheme:
        notes["scheme"] = scheme.name
    return notes


def _restore_notes(node: Node, notes: Mapping[str, Any]) -> None:
    modules, call, source, mapping = notes["origin"]
    meta(node).custom = {}
    set_origin(node, Origin(tuple(modules), call, source, **Origin.fields_from_data(mapping)))
    node.meta.update({key: notes[key] for key in _PLAIN_META if key in notes})
    if "scheme" in notes:
        meta(node).scheme = SCHEMES[notes["scheme"]]


def restore_module(program: ExportedProgram, notes: Mapping[str, Any]) -> GraphModule:
    """The inverse of `as_exported_program`, with each node's notes back on it."""
    module, signature = program.graph_module, program.graph_signature
    graph = module.graph
    for node in graph.nodes:
        earlier = meta(node).custom.get("stagewise_name")
        names = (node.name, earlier) if is_tensor(node) else (earlier, node.name)
        if found := next((notes["nodes"][name] for name in names if name in notes["nodes"]), None):
            _restore_notes(node, found)

    output, placeholders = graph.output_node(), list(graph.find_nodes(op="placeholder"))
    start = next(node for node in graph.nodes if node.op != "placeholder")
    states = list(signature.buffers_to_mutate.values())
    reads: dict[Any, Node] = {}
    for spec, node in zip(signature.input_specs, placeholders, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            continue
        tensor: Tensor = program.state_dict[spec.target].detach().clone()
        with graph.inserting_before(start):
            if spec.target in states:
                module.add_module(name := f"state_{len(reads)}", State(tensor))
                stored = reads[spec.target] = graph.call_module(name)
            else:
                module.register_buffer(node.name, tensor)
                stored = graph.get_attr(node.name)
        stored.meta = node.meta
        node.replace_all_uses_with(stored)
        graph.erase_node(node)
    results: Any = output.args[0]
    with graph.inserting_before(output):
        for state, value in zip(states, results, strict=False):
            value = value.args[0] if calls(value, aten.alias.default) else value
            graph.call_module(str(reads[state].target), (value,)).meta = dict(reads[state].meta)

    tensors = [each for each in results[len(states) :] if isinstance(each, Node)]
    leaves, out_spec = pytree.tree_flatten(
        structure.rebuild(Signature.from_data(notes["signature"]).result, tensors)
    )
    output.args = (tuple(leaves),)
    in_spec, arguments = _arguments(notes, [x.name for x in graph.find_nodes(op="placeholder")])
    torch_private.set_specs(graph, arguments, in_spec, out_spec)
    module.meta = {}
    restored = module_meta(module)
    restored.range_constraints, restored.warned_of_mode = program.range_constraints, True
    restored.module_types = {path: tuple(names) for path, names in notes["module_types"].items()}
    restored.eval_modules = frozenset(notes["eval_modules"])
    restored.applied = frozenset(notes["applied"])
    restored.float_boundary = notes.get("float_boundary", {})
    module = clone(module, own_tensors=False).eval()
    # With no rewrites, this only computes the shapes that torch did not store.
    run_rewrites("load", module, ())
    return module


def _arguments(notes: Mapping[str, Any], flat: list[str]) -> tuple[Any, list[str]]:
    """The module's structure of inputs, and its arguments' names. If that structure has a class
    that this process does not know, the module takes flat inputs."""
    try:
        spec = pytree.treespec_loads(notes["arguments"] or "null")
    except (NotImplementedError, TypeError, ValueError, KeyError):
        return pytree.tree_structure((tuple(flat), {})), flat
    args, kwargs = pytree.tree_unflatten(flat, spec)
    names = [*list(notes["signature"]["arguments"])[: len(args)], *kwargs]
    # An imported file's names are any text, and these become Python source.
    is_plain = all(x.isascii() and x.isidentifier() and not keyword.iskeyword(x) for x in names)
    return spec, names if is_plain and "self" not in names else flat
