"""Stagewise's PT2E quantizer: a generic driver over the ops' declarations."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import quantizer as pt2e

from stagewise.backends.arithmetic import DTYPES, INT8_MAX, INT32_MAX, INT32_MIN
from stagewise.backends.errors import CompileError
from stagewise.backends.ops._declaration import CLAMPS, Role
from stagewise.compiler.annotate.observers import (
    HalfObserver,
    RangeObserver,
    WeightObserver,
    limits_of,
)
from stagewise.compiler.annotate.selection import Selected, select
from stagewise.compiler.annotate.simulators import RangeSimulator, WeightSimulator
from stagewise.compiler.graph.nodes import is_float, value_of
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.patterns import Pattern, find_pattern
from stagewise.compiler.graph.schemes import SCHEMES, Scheme
from stagewise.compiler.graph.state import state_nodes

Key = str | type[nn.Module]
_ANNOTATION = "quantization_annotation"


class Quantizer(pt2e.Quantizer):
    """Gives each layer a scheme: `scheme`, unless a key of `overrides` matches it.

    A key is a module path, a glob over paths, or a module type, and covers all that runs inside
    a module that it matches. The innermost match wins; for one module a path beats a glob, and a
    glob a type.
    """

    def __init__(self, scheme: str = "int8", overrides: Mapping[Any, str] | None = None) -> None:
        super().__init__()
        if overrides is not None and not isinstance(overrides, Mapping):
            raise CompileError("annotate", "overrides must map module paths or types to schemes.")
        self._scheme, self._overrides = scheme, dict(overrides or {})
        for name in (scheme, *self._overrides.values()):
            if not isinstance(name, str) or name not in SCHEMES:
                raise CompileError(
                    "annotate", f"unknown scheme {name!r}. Choose from: {', '.join(SCHEMES)}."
                )
        for key in self._overrides:
            if not isinstance(key, str) and not (
                isinstance(key, type) and issubclass(key, nn.Module)
            ):
                raise CompileError(
                    "annotate",
                    f"the override {key!r} is not a module path, a glob or a module type.",
                )

    @property
    def scheme(self) -> str:
        return self._scheme

    @property
    def overrides(self) -> Mapping[Key, str]:
        return MappingProxyType(self._overrides)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantizer):
            return NotImplemented
        return self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Any, ...]:
        """Types count by name, as in matching, so that a saved stage's quantizer is equal."""
        keys = (key if isinstance(key, str) else (qualified_name(key),) for key in self._overrides)
        return self._scheme, frozenset(zip(keys, self._overrides.values(), strict=True))

    def __repr__(self) -> str:
        entries = ", ".join(f"{_show(key)}: {scheme!r}" for key, scheme in self._overrides.items())
        return f"Quantizer({self._scheme!r}{f', overrides={{{entries}}}' if entries else ''})"

    def to_json(self) -> dict[str, Any]:
        overrides = [
            [key if isinstance(key, str) else [key.__module__, key.__qualname__], scheme]
            for key, scheme in self._overrides.items()
        ]
        return {"scheme": self._scheme, "overrides": overrides}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Quantizer":
        """A type comes back as an empty class of the same name, so that nothing is imported."""

        def key(saved: Any) -> Key:
            if isinstance(saved, str):
                return saved
            names = {"__module__": saved[0], "__qualname__": saved[1]}
            return type(saved[1].rpartition(".")[2], (nn.Module,), names)

        return cls(data["scheme"], {key(saved): scheme for saved, scheme in data["overrides"]})

    def annotate(self, model: GraphModule) -> GraphModule:
        schemes = {node: SCHEMES[name] for node, name in self._schemes(model).items()}
        for node, scheme in schemes.items():
            node.meta["scheme"] = scheme
        training = bool(model.meta.get("training"))
        selected = select(model.graph, schemes)
        for each in selected:
            _annotate(each, schemes[each.pattern.node], training)
        _annotate_state(model, [each for each in selected if not each.pattern.op.keeps_float])
        return model

    def validate(self, model: GraphModule) -> None:
        """`fuse` reports whatever stayed float."""

    def _schemes(self, model: GraphModule) -> dict[Node, str]:
        types = model.meta.get("module_types", {})
        used: set[Key] = set()
        schemes = {}
        for node in model.graph.nodes:
            if node.op == "call_function":
                stack = dict((node.meta.get("nn_module_stack") or {}).values())
                paths = _enclosing(origin_of(node).modules)
                ranked = [
                    (rank, key)
                    for depth, path in enumerate(paths)
                    for key in self._overrides
                    if (rank := _rank(key, depth, path, types.get(path) or [stack.get(path)]))
                ]
                used.update(key for _, key in ranked)
                best = max(ranked, key=lambda pair: pair[0], default=None)
                schemes[node] = self._overrides[best[1]] if best else self._scheme
                is_named = (
                    best and paths[best[0][0]] == paths[-1] and _is_activation(types.get(paths[-1]))
                )
                if not is_named and (layer := _clamped_layer(node)) in schemes:
                    schemes[node] = schemes[layer]
        for key in self._overrides:
            if key not in used:
                raise _unused_override(key, types)
        return schemes


def _clamped_layer(node: Node) -> Any:
    """The layer that would take in this ReLU or clamp, if there is one."""
    source = node.args[0] if node.target in CLAMPS else None
    pattern = find_pattern(source) if isinstance(source, Node) else None
    return source if isinstance(pattern, Pattern) and node in pattern.followers() else None


def _is_activation(classes: Sequence[str] | None) -> bool:
    return any(name.startswith("torch.nn.modules.activation.") for name in classes or ())


def _enclosing(modules: Sequence[str]) -> list[str]:
    """With the containers, such as a `ModuleList`, that hold a module but are never called."""
    parts = [path.split(".") for path in modules]
    return list(dict.fromkeys(".".join(p[: n + 1]) for p in parts for n in range(len(p))))


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _rank(key: Key, depth: int, path: str, classes: Sequence[Any]) -> tuple[Any, ...] | None:
    """How specifically a key matches a module, if it does. It never rests on the keys' order."""
    if isinstance(key, type):
        name = qualified_name(key)
        return (depth, 0, -classes.index(name), name) if name in classes else None
    return (
        (depth, 1 + (key == path), len(key), key) if key == path or fnmatchcase(path, key) else None
    )


def _unused_override(key: Key, types: Mapping[str, Sequence[str]]) -> CompileError:
    if any(_rank(key, 0, path, classes) for path, classes in types.items()):
        return CompileError(
            "annotate",
            f"the override {_show(key)} matches only modules that have no op left: they are "
            "never called, or decompose folded or removed them. Name the layer that computes.",
        )
    paths = [path for path in types if path]
    listed = ", ".join(paths[:12]) + (", ..." if len(paths) > 12 else "")
    return CompileError(
        "annotate",
        f"the override {_show(key)} matches no module. The model has: {listed or 'none'}.",
    )


def _show(key: Key) -> str:
    return repr(key) if isinstance(key, str) else key.__name__


def _note(node: Node) -> Any:
    return node.meta.setdefault(_ANNOTATION, pt2e.QuantizationAnnotation(_annotated=True))


def _activation(bits: int, training: bool) -> Any:
    qscheme, low, high = limits_of(DTYPES[bits])
    observer = RangeSimulator if training else RangeObserver
    return pt2e.QuantizationSpec(DTYPES[bits], observer, low, high, qscheme)


def _weight(pattern: Pattern, scheme: Scheme, training: bool) -> Any:
    if scheme.weights == torch.float16:
        return pt2e.QuantizationSpec(torch.float16, HalfObserver)
    qscheme = torch.per_channel_symmetric if scheme.per_channel else torch.per_tensor_symmetric
    axis = pattern.op.weights.axis(pattern.call)
    observer = (WeightSimulator if training else WeightObserver).with_args(axis=axis)
    return pt2e.QuantizationSpec(torch.int8, observer, -INT8_MAX, INT8_MAX, qscheme, axis)


def _annotate(selected: Selected, scheme: Scheme, training: bool) -> None:
    pattern, node = selected.pattern, selected.pattern.node
    inputs = _note(node).input_qspec_map
    if not pattern.op.keeps_float:
        output = own = _activation(node.meta["bits"], training)
        inputs.update(dict.fromkeys(pattern.operands(Role.OBSERVED), own))
        if shared := list(pattern.operands(Role.SHARED)):
            output = pt2e.SharedQuantizationSpec((shared[0], node))
            inputs.update(dict.fromkeys(shared, output) | {shared[0]: own})
        _note(selected.last).output_qspec = output
    for weight in pattern.operands(Role.WEIGHT):
        inputs[weight] = _weight(pattern, scheme, training)
        for bias in pattern.operands(Role.BIAS):
            inputs[bias] = pt2e.DerivedQuantizationSpec(
                [(next(pattern.operands(Role.OBSERVED)), node), (weight, node)],
                partial(_bias_parameters, channels=len(value_of(bias))),
                torch.int32,
                INT32_MIN,
                INT32_MAX,
                torch.per_channel_symmetric,
                ch_axis=0,
            )


def _annotate_state(model: GraphModule, selected: Sequence[Selected]) -> None:
    """A state is integer where an integer op writes it, or where only such ops read it. What is
    stored and what is read share one scale, so that it is rounded once."""
    results, ops = {each.last for each in selected}, {each.pattern.node for each in selected}
    for read, write in state_nodes(model):
        (value,) = write.all_input_nodes
        neighbours = [value] if value in results else list(read.users)
        if value in results or (neighbours and ops.issuperset(neighbours) and is_float(read)):
            bits = max(each.meta["bits"] for each in neighbours)
            _note(read).output_qspec = _activation(bits, bool(model.meta.get("training")))
            _note(write).input_qspec_map[value] = pt2e.SharedQuantizationSpec(read)


def _bias_parameters(observers: Sequence[Any], channels: int) -> tuple[Tensor, Tensor]:
    input_scale, weight_scales = (observer.calculate_qparams()[0] for observer in observers)
    scales = (input_scale * weight_scales).repeat(channels // len(weight_scales))
    return scales, torch.zeros(channels, dtype=torch.int64)
